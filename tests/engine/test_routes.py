"""Inputs large enough to choose each route by themselves, against the same data taken plainly."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fasthmm as fh
from fasthmm.data.packed import Form, PackedSequences
from fasthmm.engine import Outputs, Shortcut, Task, shortcut
from fasthmm.engine.plan import Planner, Route, planning
from fasthmm.kernels.machine.cpu import LANES
from fasthmm.model import core_of
from tests import oracle
from tests.planners import PLANNERS, Whole
from tests.support import assert_logs, assert_probabilities, random_model


def sticky(k, leave, contrast, seed=0):
    """A chain that forgets slowly when `leave` and `contrast` are small."""
    rng = np.random.default_rng(seed)
    transitions = (1 - leave) * np.eye(k) + leave * rng.dirichlet(np.ones(k), k)
    probs = (1 - contrast) / 4 + contrast * rng.dirichlet(np.ones(4), k)
    return fh.HMM(np.full(k, 1 / k), transitions, fh.Categorical(probs))


def results(model, *data):
    counts = model.statistics(*data)
    scores = model.log_likelihood(*data), model.viterbi(*data).log_prob
    tables = model.posteriors(*data), model.filter(*data)
    return scores, (*tables, counts.start, counts.transitions, counts.emission)


def assert_same(found, expected):
    for check, actual, wanted in zip((assert_logs, assert_probabilities), found, expected):
        for pair in zip(actual, wanted):
            check(*pair)


@pytest.mark.parametrize("k", [2, 5])
@pytest.mark.parametrize(("leave", "contrast"), [(0.2, 1), (1e-3, 0.3), (1e-4, 0.1), (1e-12, 1e-3)])
@pytest.mark.parametrize("lengths", [[300_000], [7, 200_000, 0, 90_000, 300]])
def test_long_sequences_equal_the_serial_pass(k, leave, contrast, lengths):
    model = sticky(k, leave, contrast)
    x = np.concatenate(model.sample(lengths, seed=1)[0])
    x[50_000:70_000] = 0  # a stretch that behaves unlike the places that are probed
    found, (path, log_prob) = results(model, x, lengths), model.viterbi(x, lengths)
    with planning(Whole()):
        assert_same(found, results(model, x, lengths))

    n, first = np.argmax(lengths), sum(lengths[: np.argmax(lengths)])
    own, symbols = path[first:][: lengths[n]], x[first:][: lengths[n]]
    frames = oracle.categorical_frames(model.emission.probs, symbols)
    assert_logs(oracle.path_score(model.start, model.transitions, frames, own), log_prob[n])


class OnlyBy(Planner):
    """It cuts in one way alone, and fails the test if that is given up."""

    def __init__(self, guess):
        self.guess = guess

    def shortcuts(self, n, total, longest, cost):
        return ()

    def cuts(self, total, longest, cost):
        return (Route(LANES if cost.in_lanes < np.inf else 1, self.guess, 1000),)

    def groups(self, lengths, which, cost):
        pytest.fail("the sequence was run whole")


def test_a_wrong_guess_is_mended():
    """Missing values tell the filter nothing, so within a long gap it does not forget."""
    model = sticky(3, 1e-3, 1)
    x = model.sample(400_000, seed=0)[0].astype(float)
    x[3000:12_000] = np.nan
    with planning(OnlyBy("warm-ups")):
        found = results(model, x)
    with planning(Whole()):
        assert_same(found, results(model, x))


@pytest.mark.parametrize("k", [2, 3, 4])
@pytest.mark.parametrize("leave", [0.2, 1e-12])
def test_transfer_matrices_cut_a_chain_that_never_forgets(k, leave):
    model = sticky(k, leave, 1e-2)
    x = model.sample(100_000, seed=0)[0]
    with planning(OnlyBy("transfers")):
        found = results(model, x)
    with planning(Whole()):
        assert_same(found, results(model, x))


@pytest.mark.parametrize("method", ["log_alpha", "log_beta", "pair_posteriors"])
@pytest.mark.parametrize(
    ("k", "varies", "guess"),
    [(3, False, "warm-ups"), (3, True, "warm-ups"), (3, True, "transfers"), (13, True, "warm-ups")],
)
def test_lattices_pairs_and_given_transitions_are_cut(rng, method, k, varies, guess):
    model, lengths = sticky(k, 0.5, 1), [9000, 7000]
    x = rng.integers(4, size=sum(lengths))
    given = {"transitions": rng.dirichlet(np.ones(k), (len(x) - 2, k))} if varies else {}
    with planning(OnlyBy(guess)):
        found = getattr(model, method)(x, lengths, **given)
    with planning(Whole()):
        expected = getattr(model, method)(x, lengths, **given)
    (assert_logs if "log" in method else assert_probabilities)(found, expected)


def test_a_cut_gives_the_same_bits_on_any_number_of_threads():
    model, threads = sticky(3, 0.01, 1), numba.get_num_threads()
    x = model.sample(300_000, seed=0)[0]
    found = results(model, x)
    numba.set_num_threads(1)
    try:
        expected = results(model, x)
    finally:
        numba.set_num_threads(threads)
    for actual, wanted in zip(sum(found, ()), sum(expected, ())):
        assert np.array_equal(actual, wanted)


def test_many_short_sequences_keep_their_places(rng):
    lengths = rng.integers(0, 30, 9000)
    lengths[[17, 5000, 8999]] = 255, 256, 700
    model, x = random_model(3, 5), rng.integers(5, size=lengths.sum())
    batch = np.split(x, np.cumsum(lengths)[:-1])
    assert_logs(model.log_likelihood(x, lengths), [model.log_likelihood(s) for s in batch])
    assert_probabilities(
        model.posteriors(x, lengths), np.concatenate([model.posteriors(s) for s in batch])
    )


@pytest.mark.parametrize("task", [Task.SCORE, Task.FILTER, Task.POSTERIORS, Task.VITERBI], ids=str)
@pytest.mark.parametrize("k", [2, 5])
@pytest.mark.parametrize("lengths", [[1], [700], [4000], [9000], [30, 0, 7], [50] * 40, [900] * 3])
def test_shortcuts_are_taken_and_agree_with_the_general_way(rng, task, k, lengths):
    trellis = core_of(sticky(k, 0.5, 1)).trellis()
    x = rng.integers(4, size=(sum(lengths), 1))
    sequences = PackedSequences(x, np.array(lengths), Form.CONCATENATED)
    with planning(Whole()):
        expected = trellis.run(task, sequences)
    scores, table, _ = shortcut.batch(trellis, task, sequences, Planner())
    assert_logs(scores, expected.scores)
    if task is not Task.VITERBI:  # paths may tie
        assert_probabilities(table, expected.table)
    if len(lengths) == 1:
        score, own = Shortcut(trellis, task)(x)
        assert score == scores[0] and np.array_equal(own, table)


@pytest.mark.parametrize("route", ["lanes", "alone", "cut"])
@pytest.mark.parametrize(
    ("task", "dtype"),
    [(Task.VITERBI, "u1"), (Task.VITERBI, "i2"), (Task.POSTERIORS, "f4")],
    ids=str,
)
def test_results_are_written_in_the_callers_array(rng, route, task, dtype):
    trellis, lengths = core_of(sticky(5, 0.5, 1)).trellis(), rng.integers(0, 99, 40)
    sequences = PackedSequences(rng.integers(4, size=(lengths.sum(), 1)), lengths, Form.LIST)
    with planning(PLANNERS[route]):
        expected = trellis.run(task, sequences).table
    room = np.full((len(expected) + 2, *expected.shape[1:]), 99, dtype)
    with planning(PLANNERS[route]):
        trellis.run(task, sequences, outputs=Outputs(room[1:-1]))
    assert np.array_equal(room[1:-1], expected.astype(dtype)) and (room[[0, -1]] == 99).all()


@pytest.mark.parametrize(("k", "band"), [(130, 130), (300, 3)])
def test_many_states(rng, k, band):
    transitions = np.triu(np.tril(rng.random((k, k)) + 0.01, band), -band)
    model = fh.HMM(np.full(k, 1 / k), transitions / transitions.sum(1, keepdims=True))
    batch = [rng.normal(size=(length, k)) for length in [40, *[11] * 35]]
    gamma, counts = model.posteriors(batch), model.statistics(batch[:2])
    answers = [oracle.solve(model.start, model.transitions, table) for table in batch[:2]]
    assert_logs(model.viterbi(batch).log_prob[:2], [a.viterbi_score for a in answers])
    assert_probabilities(np.concatenate(gamma[:2]), np.concatenate([a.gamma for a in answers]))
    assert_probabilities(counts.transitions, sum(a.xi.sum(0) for a in answers))
    others = model.statistics(batch[2:]).transitions
    assert_probabilities(model.statistics(batch).transitions, counts.transitions + others)


def test_a_late_gap_does_not_change_the_steps_that_are_taken_twice(rng):
    """Families round differently around gaps, and these likelihoods sit on powers of two."""
    uniform = np.full((4, 4), 0.25)
    model = fh.HMM(uniform[0], uniform, fh.Bernoulli([[p, 0.1] for p in (0.6, 0.3, 0.15, 0.15)]))
    x = np.stack([np.ones((300, 9000)), rng.random((300, 9000)) < 0.1], -1)
    x[:, -5, 1] = np.nan
    assert abs(model.posteriors(x) - [0.5, 0.25, 0.125, 0.125]).max() < 1e-8


def test_a_results_memory_is_used_again_only_once_every_view_of_it_is_gone(rng):
    model, x = random_model(4, 3), rng.integers(3, size=(600, 1000))
    first = model.posteriors(x)
    address, expected, corner = first.ctypes.data, first.copy(), first[:2, :5].T
    del first
    other = model.posteriors(2 - x)
    assert np.array_equal(corner, expected[:2, :5].T)
    del corner
    again = model.posteriors(x)
    assert again.ctypes.data == address != other.ctypes.data
    assert np.array_equal(again, expected) and again.flags.writeable


@pytest.mark.parametrize("stay", [0.6, 1 - 1e-9])
@pytest.mark.parametrize("steps", [1, 700, 3000, 6000])
def test_one_sequence_is_counted_as_the_general_way_counts_it(rng, steps, stay):
    """With a sticky chain and like states, the warm-ups fail and a later route takes over."""
    matrix = stay * np.eye(4) + (1 - stay) / 4
    model = fh.HMM(np.full(4, 0.25), matrix, fh.Gaussian([0, 0.01, 0.02, 0.03], np.ones(4)))
    x = rng.normal(size=steps)
    found, expected = model.statistics(x), model.statistics([x], weights=[1.0])
    for name in "log_likelihood", "start", "transitions", "end", "visits":
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-8, atol=1e-12)
    assert_allclose(found.emission.means, expected.emission.means, rtol=1e-8, atol=1e-12)
