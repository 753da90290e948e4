"""Every method against the oracle, on seeded models that are made to be awkward."""

import functools

import numpy as np
import pytest

import fasthmm as fh
from tests import oracle
from tests.support import (
    assert_logs,
    assert_matches_oracle,
    assert_probabilities,
    frames_of,
    memoised,
    random_model,
    solve_once,
)

pytestmark = pytest.mark.usefixtures("route")

N_SYMBOLS = 5

categorical_counts = memoised(oracle.categorical_counts)


def thinned(rng, shape, filler):
    """Positive weights, with about half of each row, but never all of it, replaced by `filler`."""
    draws = rng.random(shape)
    kept = (draws > 0.5) | (draws == draws.max(axis=-1, keepdims=True))
    return np.where(kept, rng.random(shape) + 0.01, filler)


def hostile_model(rng, kind, k):
    shapes = (k,), (k, k), (k, N_SYMBOLS)
    start, transitions, probs = (rng.random(shape) + 0.01 for shape in shapes)
    match kind:
        case "zeros":
            start, transitions, probs = (thinned(rng, shape, 0) for shape in shapes)
        case "tiny":
            start, transitions, probs = (thinned(rng, shape, 1e-300) for shape in shapes)
        case "every_scale":
            start, transitions, probs = (
                thinned(rng, s, 10 ** rng.uniform(-330, 0, s)) for s in shapes
            )
        case "left_right":
            start, transitions = np.eye(k)[0], np.triu(np.tril(transitions, 1))
            probs = thinned(rng, probs.shape, 1e-60)
        case "periodic":
            transitions, probs = np.roll(np.eye(k), 1, axis=1), thinned(rng, probs.shape, 1e-90)
        case "sticky":
            transitions = np.eye(k) + 1e-12
    start, transitions, probs = (
        p / p.sum(axis=-1, keepdims=True) for p in (start, transitions, probs)
    )
    return fh.HMM(start, transitions, fh.Categorical(probs))


def unlikely_sequence(rng, model, length):
    """Symbols that the model can produce, with no regard for how seldom it would."""
    symbols, allowed = np.empty(length, int), model.start
    for t in range(length):
        state = rng.choice(np.flatnonzero(allowed))
        symbols[t] = rng.choice(np.flatnonzero(model.emission.probs[state]))
        allowed = model.transitions[state]
    return symbols


KINDS = ["dense", "zeros", "tiny", "every_scale", "left_right", "periodic", "sticky"]
each_kind = pytest.mark.parametrize("kind", KINDS)


@functools.cache
def problem(kind, k, lengths=(0, 1, 2, 40, 7, 0, 1, 65, 16, 3, 33)):
    rng = np.random.default_rng([KINDS.index(kind), k, len(lengths)])
    model = hostile_model(rng, kind, k)
    batch = [unlikely_sequence(rng, model, length) for length in lengths]
    answers = [oracle.solve(model.start, model.transitions, frames_of(model, s)) for s in batch]
    return model, batch, answers


@each_kind
@pytest.mark.parametrize("k", [1, 2, 3, 4, 5, 8, 9, 16, 17, 33])
def test_ragged_batches(kind, k):
    model, batch, answers = problem(kind, k)
    assert_matches_oracle(model, batch, answers=answers)


@each_kind
@pytest.mark.parametrize("k", [2, 7])
def test_long_sequences(kind, k):
    model, batch, answers = problem(kind, k, (1500, 257))
    assert_matches_oracle(model, batch, answers=answers)


@pytest.mark.parametrize("kind", ["dense", "every_scale"])
@pytest.mark.parametrize("count", [1, 2, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129])
def test_batch_sizes_around_the_lane_count(kind, count):
    model, batch, answers = problem(kind, 3, (9,) * 129)
    assert_matches_oracle(model, np.array(batch[:count]), answers=answers[:count])


@each_kind
def test_sequences_of_one_step(kind):
    model, batch, answers = problem(kind, 4, (1,) * 35)
    assert_matches_oracle(model, batch, answers=answers)


@each_kind
@pytest.mark.parametrize(("k", "spread"), [(1, 1e3), (2, 1), (3, 300), (6, 30), (11, 1e4)])
def test_precomputed_log_likelihoods_of_any_size(rng, kind, k, spread):
    symbolic, batch, _ = problem(kind, k)
    tables = [frames_of(symbolic, s) + rng.normal(0, spread, (len(s), k)) for s in batch]
    assert_matches_oracle(fh.HMM(symbolic.start, symbolic.transitions), tables)


@each_kind
def test_missing_symbols_are_marginalised(rng, kind):
    model, batch, _ = problem(kind, 3)
    gappy = [np.where(rng.random(len(s)) < 0.3, np.nan, s) for s in batch]
    assert_matches_oracle(model, [*gappy, np.full(5, np.nan)])


@each_kind
@pytest.mark.parametrize("k", [1, 2, 5, 9])
def test_one_update(kind, k):
    model, batch, _ = problem(kind, k)
    updated = model.update(model.statistics(batch))
    old = model.start, model.transitions, model.emission.probs
    new = updated.start, updated.transitions, updated.emission.probs
    for before, after, counts in zip(old, new, categorical_counts(*old, batch)[1:]):
        assert_probabilities(after.sum(axis=-1), np.ones(after.shape[:-1]))
        assert not after[before == 0].any()
        # Compared as counts, since that is what the guarantee is about.
        assert_probabilities(after * counts.sum(axis=-1, keepdims=True), counts)


@each_kind
@pytest.mark.filterwarnings("ignore:no observations are assigned")
@pytest.mark.parametrize("k", [2, 6])
def test_training_never_loses_likelihood(kind, k):
    model, batch, _ = problem(kind, k)
    fit = model.fit(batch, max_iter=25, tol=None)
    history = np.array(fit.history)
    assert len(history) == 26
    assert (np.diff(history) >= -1e-10 * np.abs(history[:-1]) - 1e-11).all()
    assert_logs(fit.log_likelihood, history[-1])
    assert_logs(fit.log_likelihood, fit.model.log_likelihood(batch).sum())
    assert_matches_oracle(fit.model, batch)


@pytest.mark.parametrize("k", [2, 3, 5])
def test_impossible_sequences_are_exactly_those_of_the_oracle(rng, k):
    model = problem("zeros", k)[0]
    batch = [rng.integers(N_SYMBOLS, size=length) for length in rng.integers(1, 12, 50)]
    expected = [solve_once(model.start, model.transitions, frames_of(model, s)) for s in batch]
    assert_logs(model.log_likelihood(batch), [answer.log_likelihood for answer in expected])
    for answer, alpha, beta in zip(expected, model.log_alpha(batch), model.log_beta(batch)):
        assert_logs(alpha, answer.log_alpha)
        assert_logs(beta, answer.log_beta)

    impossible = [n for n, answer in enumerate(expected) if answer.log_likelihood == -np.inf]
    step = np.isneginf(expected[impossible[0]].log_alpha).all(axis=1).argmax()
    for method in (model.viterbi, model.posteriors, model.filter, model.statistics):
        with pytest.raises(fh.ImpossibleSequenceError, match=rf"step {step}\b") as caught:
            method(batch)
        assert list(caught.value.sequences) == impossible


def test_a_state_that_gets_no_data_keeps_its_parameters(rng):
    transitions = [[0.6, 0.4, 0], [0.3, 0.7, 0], [0.2, 0.3, 0.5]]
    model = fh.HMM([0.5, 0.5, 0], transitions, random_model(3, 4).emission)
    updated = model.update(model.statistics(rng.integers(4, size=(40, 20))))
    assert_probabilities(updated.transitions[2], transitions[2])
    assert_probabilities(updated.emission.probs[2], model.emission.probs[2])


@each_kind
def test_statistics_of_parts_add_up(kind):
    model, batch, _ = problem(kind, 4)
    whole = model.statistics(batch)
    merged = sum(model.statistics(part) for part in (batch[:4], batch[4:8], batch[8:]))
    assert_logs(merged.log_likelihood, whole.log_likelihood)
    assert_probabilities(merged.start, whole.start)
    assert_probabilities(merged.transitions, whole.transitions)


@pytest.mark.parametrize("varies", [False, True])
@pytest.mark.parametrize(("k", "group"), [(2, 2), (4, 4), (6, 2), (40, 40)])
def test_the_lowest_of_tied_states_ends_the_path_and_the_highest_precedes(rng, k, group, varies):
    """Every path that stays within one group of states is as good as any other."""
    transitions = np.kron(np.eye(k // group), np.full((group, group), 1 / group))
    model = fh.HMM(np.full(k, 1 / k), transitions, fh.Categorical(np.full((k, 2), 0.5)))
    given = {"transitions": np.broadcast_to(transitions, (5, 49, k, k))} if varies else {}
    paths = model.viterbi(rng.integers(2, size=(5, 50)), **given).path
    assert paths.tolist() == [[group - 1] * 49 + [0]] * 5


@pytest.mark.parametrize("kind", ["dense", "left_right", "zeros"])
def test_an_outlier_costs_the_other_steps_no_digits(rng, kind):
    """Adding a constant to one step changes no posterior and no path, however large it is."""
    chain = problem(kind, 4)[0]
    model, x = fh.HMM(chain.start, chain.transitions), rng.normal(0, 3, (3, 90, 4))
    x[:, 20], x[:, 40:43] = 0, [0, 0, 0, -2000]
    moved = x.copy()
    moved[:, 20] = -1e18
    assert_probabilities(model.posteriors(moved), model.posteriors(x))
    assert_probabilities(model.statistics(moved).transitions, model.statistics(x).transitions)
    assert np.array_equal(model.viterbi(moved).path, model.viterbi(x).path)


def test_log_beta_is_not_touched_by_an_outlier_that_it_does_not_pass(rng):
    chain, x = problem("left_right", 3)[0], rng.normal(size=(5, 3))
    x[1, :2] -= 1e18
    expected = oracle.solve(chain.start, chain.transitions, x).log_beta
    assert_logs(fh.HMM(chain.start, chain.transitions).log_beta(x), expected)


def test_counts_add_up_after_a_comeback_from_far_behind():
    model = fh.HMM([0.5, 0.5], np.eye(2), fh.Categorical([[0.99, 0.01], [0.01, 0.99]]))
    x = np.repeat([0, 1], [100_000, 100_100])
    assert model.statistics(x).transitions.sum() == pytest.approx(len(x) - 1, rel=1e-10)
