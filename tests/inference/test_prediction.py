"""Samples, streams, forecasts and paths through the public interface."""

import copy
import pickle
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fasthmm as fh
from tests import oracle
from tests.support import assert_logs, assert_probabilities, random_model, shared_data, shared_json

MODEL = random_model(3, 4)
LEFT_RIGHT = fh.HMM([1, 0], [[0.5, 0.5], [0, 1]], fh.Categorical([[0.5, 0.5, 0], [0, 0.5, 0.5]]))
ENDING = fh.HMM([0.7, 0.3], [[0.6, 0.35], [0.1, 0.5]], fh.Categorical(np.eye(2)), end=[0.05, 0.4])


class Uniform(fh.Emission):
    """Two numbers between 0 and 1 + the state."""

    n_states, n_features = 3, 2

    def log_density(self, x):
        upper_bounds = 1.0 + np.arange(3)
        return np.where(x.max(axis=1)[:, None] <= upper_bounds, -2 * np.log(upper_bounds), -np.inf)

    def sample(self, states, rng):
        return rng.random((len(states), 2)) * (1 + states[:, None])


def assert_counts(counts, probabilities):
    counts, probabilities = np.ravel(counts), np.ravel(probabilities)
    assert not counts[probabilities == 0].any()
    expected = probabilities[probabilities > 0] * counts.sum() / probabilities.sum()
    assert stats.chisquare(counts[probabilities > 0], expected).pvalue > 1e-4


def pair_counts(a, b, shape):
    return np.bincount(np.ravel_multi_index((a, b), shape), minlength=np.prod(shape)).reshape(shape)


@pytest.mark.parametrize("k", [3, 300])
def test_samples_follow_the_model(rng, k):
    transitions = rng.uniform(1, 2, (k, k)) * (np.add.outer(range(k), range(k)) % 3 != 1)
    model = fh.HMM(np.full(k, 1 / k), transitions / transitions.sum(axis=1, keepdims=True))
    observations, states = model.sample(2_000_000, seed=0)
    assert observations is None
    counts = pair_counts(states[:-1], states[1:], (k, k))
    assert_counts(counts, counts.sum(axis=1, keepdims=True) * model.transitions)


def test_each_sampled_sequence_starts_afresh_and_emits_from_its_states():
    x, states = (np.array(part) for part in MODEL.sample([2] * 20_000, seed=0))
    assert_counts(pair_counts(*states.T, (3, 3)), MODEL.start[:, None] * MODEL.transitions)
    emitted = pair_counts(states[:, 0], x[:, 0], (3, 4))
    assert_counts(emitted, MODEL.start[:, None] * MODEL.emission.probs)


@pytest.mark.parametrize("model", [MODEL, ENDING])
def test_the_forms_of_a_sample(model):
    assert [part.shape for part in model.sample(np.int64(5))] == [(5,), (5,)]
    assert [part.shape for part in model.sample(0)] == [(0,), (0,)]
    assert model.sample([]) == ([], [])
    for lengths in ([3, 0, 1], np.array([3, 0, 1]), (3.0, 0.0, 1.0)):
        assert [[len(s) for s in part] for part in model.sample(lengths)] == [[3, 0, 1]] * 2
    assert_array_equal(model.sample(50, seed=1), model.sample(50, np.random.default_rng(1)))
    assert not np.array_equal(model.sample(200), model.sample(200))


def test_sequences_that_end_by_themselves():
    states = ENDING.sample([None] * 30_000, seed=0).states
    assert len(states) == 30_000 and ENDING.sample(None).states.ndim == 1
    assert_counts(np.bincount([s[0] for s in states]), ENDING.start)
    ended = np.concatenate([np.append(s[1:], 2) for s in states])
    counts = pair_counts(np.concatenate(states), ended, (2, 3))
    rows = np.column_stack([ENDING.transitions, ENDING.end])
    assert_counts(counts, counts.sum(axis=1, keepdims=True) * rows)


def test_sequences_that_end_at_a_given_length():
    states = np.array(ENDING.sample([3] * 30_000, seed=0).states)
    scores = oracle.enumerate_paths(ENDING.start, ENDING.transitions, np.zeros((3, 2)), ENDING.end)
    assert_counts(np.bincount(states @ [4, 2, 1]), np.exp(scores[1]))


def test_a_left_right_sample_reaches_its_end_however_unlikely_the_length():
    model = fh.HMM([1, 0, 0], [[0.9, 0.1, 0], [0, 0.1, 0.9], [0, 0, 0.1]], end=[0, 0, 0.9])
    states = model.sample(20_000, seed=0).states
    assert (states[0], states[-1]) == (0, 2) and set(np.diff(states)) == {0, 1}
    with pytest.raises(ValueError, match="no sequence of this model can end after 2 steps"):
        model.sample([5, 2])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: MODEL.sample(-1), "lengths must be at least 0"),
        (lambda: MODEL.sample(2.5), "lengths must be an integer"),
        (lambda: MODEL.sample([3, -1]), r"lengths\[1\] is -1"),
        (lambda: MODEL.sample(10**13), "GB of memory"),
        (lambda: MODEL.sample(None), "sequences may never end"),
        (lambda: fh.HMM([1, 0], [[0, 0.5], [0, 1]], end=[0.5, 0]).sample(None), "may never end"),
        (lambda: fh.HMM([1], [[1]], end=[1e-30]).sample(None), "GB of memory"),
        (lambda: ENDING.sample([3, None]), "all be None"),
        (lambda: MODEL.sample_paths([0, 1], 0), "n must be at least 1"),
        (lambda: MODEL.best_paths([0, 1], 10**13), "GB of memory"),
        (lambda: MODEL.best_paths([0, 9], 2), "9 at sequence 0, step 1"),
        (lambda: MODEL.forecast([0, 1], -1), "steps must be at least 0"),
        (lambda: MODEL.forecast([0, 1], 10**13), "GB of memory"),
        (lambda: MODEL.stream(-1), "n must be at least 0"),
        (lambda: MODEL.stream().update([[0, 1], [1, 1]]), r"use model.stream\(2\)"),
        (lambda: MODEL.stream(3).update([0, 1]), "data for 2 streams, but there are 3"),
        (lambda: fh.HMM([0.5, 0.5], np.eye(2)).stream().update([0, 0, 0]), "2 numbers, not 3"),
        (lambda: ENDING.stationary(), "sequences end"),
        (
            lambda: fh.HMM([1, 0, 0], np.eye(3)).stationary(),
            "no unique stationary.* 3 closed classes",
        ),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call()


CALLS = {
    "sample_paths": lambda model, x, **k: model.sample_paths(x, 4, seed=0, **k),
    "best_paths": lambda model, x, **k: model.best_paths(x, 4, **k).paths,
    "log_probs": lambda model, x, **k: model.best_paths(x, 4, **k).log_probs,
    "forecast": lambda model, x, **k: model.forecast(x, 4, **k),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("model", [MODEL, fh.HMM(MODEL.start, MODEL.transitions, Uniform())])
def test_results_mirror_the_input(model, name):
    call, batch = CALLS[name], model.sample([6] * 5, seed=0).observations
    stacked = call(model, np.array(batch))
    assert stacked.shape[:2] == (5, 4)
    assert_allclose(call(model, batch), stacked)
    assert_allclose(call(model, batch[0]), stacked[0])
    joined = call(model, np.concatenate(batch), lengths=[6] * 5)
    assert_allclose(joined, np.hstack(stacked) if name.endswith("paths") else stacked)


def test_empty_sequences():
    batch = [np.array([0, 1]), np.array([], int)]
    assert [paths.shape for paths in MODEL.sample_paths(batch, 3)] == [(3, 2), (3, 0)]
    assert MODEL.sample_paths([], 3).shape == MODEL.best_paths([], 3).paths.shape == (3, 0)
    assert MODEL.best_paths(batch, 2).log_probs[1].tolist() == [0, -np.inf]
    assert_allclose(MODEL.forecast(batch, 2)[1], [MODEL.start, MODEL.start @ MODEL.transitions])
    assert MODEL.forecast(batch, 0).shape == (2, 0, 3)
    assert MODEL.forecast(np.empty((0, 5), int), 2).shape == (0, 2, 3)


@pytest.mark.parametrize("name", CALLS)
def test_an_impossible_sequence_is_named(name):
    with pytest.raises(fh.ImpossibleSequenceError, match=r"sequence 1 .* step 2\b"):
        CALLS[name](LEFT_RIGHT, [[0, 1, 2, 2], [0, 2, 0, 1], [1, 1, 1, 1]])


def test_paths_of_a_long_sequence():
    x = MODEL.sample(200_000, seed=0).observations
    paths, log_probs = MODEL.best_paths(x, 3)
    assert_logs(log_probs[0], MODEL.viterbi(x).log_prob)
    frames = oracle.categorical_frames(MODEL.emission.probs, x)
    assert_logs(
        [oracle.path_score(MODEL.start, MODEL.transitions, frames, p) for p in paths], log_probs
    )
    drawn = MODEL.sample_paths(x, 2, seed=0)
    assert_allclose(
        np.bincount(drawn.ravel()) / drawn.size, MODEL.posteriors(x).mean(0), atol=0.005
    )


@pytest.mark.parametrize("model", [MODEL, LEFT_RIGHT])
@pytest.mark.parametrize("steps", [1, 2, 3, 4, 77, 5000])
def test_a_forecast_is_the_filter_through_missing_steps(model, steps):
    x = model.sample(9, seed=0).observations
    expected = model.filter(np.append(x, np.full(steps, np.nan)))[9:]
    assert_probabilities(model.forecast(x, steps), expected)


def test_a_forecast_leaves_out_the_sequences_that_have_ended():
    assert_probabilities(ENDING.forecast([0, 1], 2), [[0.1, 0.5], [0.11, 0.285]])


def test_earthquake_predictions():
    """Zucchini and MacDonald's three-state model, whose parameters are printed to four places."""
    book = shared_json("earthquakes/reference.json")["published"]["three_state_stationary"]
    counts = np.loadtxt(shared_data("earthquakes/earthquakes.csv"), delimiter=",", skiprows=1)[:, 1]
    model = fh.HMM(book["start"], book["trans"], fh.Poisson(np.array(book["rates"])[:, None]))
    ahead = model.forecast(counts, 30)
    for year, expected in book["state_prediction"].items():
        assert_allclose(ahead[int(year) - 2007], expected, atol=8e-4)
    assert_allclose(model.stationary(), book["start"], atol=8e-4)


def stationary(transitions):
    return fh.HMM(np.eye(len(transitions))[0], transitions).stationary()


@pytest.mark.parametrize("k", [1, 2, 65, 66, 200])
def test_the_stationary_distribution_stays_as_it_is(rng, k):
    transitions = rng.dirichlet(np.ones(k), k)
    shares = stationary(transitions)
    assert_allclose(shares @ transitions, shares, rtol=1e-12)
    assert shares.sum() == pytest.approx(1, rel=1e-12)


def test_periodic_transient_and_nearly_separate_states():
    assert_allclose(stationary(np.roll(np.eye(5), 1, axis=1)), np.full(5, 0.2))
    assert_allclose(stationary([[0.5, 0.5, 0], [0, 0.9, 0.1], [0, 0.3, 0.7]]), [0, 0.75, 0.25])
    assert_allclose(stationary([[1, 1e-200], [3e-200, 1]]), [0.75, 0.25], rtol=1e-14)


@pytest.mark.parametrize("direction", [1, -1])
def test_every_share_of_a_steep_ladder_is_right(direction):
    """Each rung holds 9 times the one below, which spans more than a float's range."""
    ladder = 0.9 * np.eye(400, k=1) + 0.1 * np.eye(400, k=-1)
    ladder[0, 0], ladder[-1, -1] = 0.1, 0.9
    expected = [float(Fraction(8 * 9**i, 9**400 - 1)) for i in range(400)]
    shares = stationary(ladder[::direction, ::direction])[::direction]
    assert_allclose(shares, expected, rtol=1e-11, atol=1e-300)


@pytest.mark.parametrize(
    "model",
    [
        MODEL,
        LEFT_RIGHT,
        fh.HMM(MODEL.start, MODEL.transitions, Uniform()),
        fh.HMM(MODEL.start, MODEL.transitions, fh.Gaussian(np.eye(3), np.ones((3, 3)))),
    ],
)
def test_streams_take_single_steps_and_sequences(model):
    x = np.array(model.sample([9] * 4, seed=0).observations)
    expected, one, four = model.filter(x), model.stream(), model.stream(4)
    assert one.log_likelihood == 0 and four.log_likelihood.tolist() == [0] * 4
    for when in (0, 1, slice(2, 3), slice(3, 3), slice(3, 8), 8):
        assert_probabilities(one.update(x[0, when]), expected[0, when])
        assert_probabilities(four.update(x[:, when]), expected[:, when])
    assert_logs(one.log_likelihood, model.log_likelihood(x[0]))
    assert_logs(four.log_likelihood, model.log_likelihood(x))


def test_a_stream_takes_plain_numbers_and_missing_steps():
    stream, x = MODEL.stream(), [2, 1.0, float("nan"), np.uint8(3), np.ma.masked, True]
    filtered = [stream.update(observation) for observation in x]
    assert_probabilities(filtered, MODEL.filter([2, 1, np.nan, 3, np.nan, 1]))


def test_streams_take_concatenated_steps():
    filtered = MODEL.stream(3).update([0, 1, 2], lengths=[2, 0, 1])
    assert_probabilities(filtered, MODEL.filter([0, 1, 2], [2, 0, 1]))


def test_a_hundred_thousand_streams(rng):
    x, stream = rng.integers(0, 4, (100_000, 3)), MODEL.stream(100_000)
    assert_probabilities(np.stack([stream.update(step) for step in x.T], 1), MODEL.filter(x))
    assert_logs(stream.log_likelihood, MODEL.log_likelihood(x))


@pytest.mark.parametrize("model", [MODEL, LEFT_RIGHT])
def test_long_updates(model):
    x, stream = model.sample(600_000, seed=0).observations, model.stream()
    filtered = [stream.update(part) for part in np.split(x, [1, 300_000, 300_001])]
    assert_probabilities(np.concatenate(filtered), model.filter(x))
    assert_logs(stream.log_likelihood, model.log_likelihood(x))


@pytest.mark.parametrize("refused", [0, 7, -1, 0.5, "a", [2, 2, 0], [2, 2, 7]])
@pytest.mark.parametrize("transitions", [[[0.5, 0.5], [0, 1]], [[0.5, 0.5], [0.5, 0.5]]])
def test_a_refused_observation_changes_nothing(transitions, refused):
    model = fh.HMM([0.5, 0.5], transitions, fh.Categorical([[0, 0.9, 0.1], [0, 0.3, 0.7]]))
    one, two = model.stream(), model.stream(2)
    for _ in range(2):
        before = pickle.dumps(one), pickle.dumps(two)
        with pytest.raises((TypeError, ValueError)):
            one.update(refused)
        with pytest.raises((TypeError, ValueError)):
            two.update([np.ones(np.shape(refused), int).tolist(), refused])
        assert (pickle.dumps(one), pickle.dumps(two)) == before
        last = one.update(1), two.update([1, 1])[1]
    assert_probabilities(last, [model.filter([1, 1])[1]] * 2)


def test_a_stream_knows_what_its_past_rules_out():
    stream = LEFT_RIGHT.stream(2)
    stream.update([[0, 1], [0, 2]])
    with pytest.raises(fh.ImpossibleSequenceError, match=r"sequence 1 .* step 1\b") as caught:
        stream.update([[1, 0], [1, 0]])
    assert caught.value.sequences == [1]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copies_and_results_are_independent_of_the_stream(duplicate):
    stream = MODEL.stream()
    first = stream.update(0)
    other = duplicate(stream)
    stream.update(1)[:] = 0
    assert_probabilities([first, other.update(2)], MODEL.filter([0, 2]))
    assert_probabilities(stream.update(3), MODEL.filter([0, 1, 3])[2])
