"""A graph for each sequence, against the oracle and against CTC's definition."""

import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import logsumexp

from fasthmm.scores import Graphs
from tests import oracle
from tests.kernels.conftest import route  # noqa: F401
from tests.support import assert_logs, assert_probabilities, solve_once


def random_graph(rng, k, width):
    band = sparse.diags_array(
        [rng.random(k - d) for d in range(min(k, 3))], offsets=range(min(k, 3))
    )
    matrix = 3 * (band.toarray() + rng.random((k, k)) * (rng.random((k, k)) < 2 / k))
    ends = rng.random((2, k)) * (rng.random((2, k)) < 0.6)
    return matrix, rng.integers(width, size=k), *ends


def check(parts, emissions, lengths):
    matrices, *others = zip(*parts)
    graphs = Graphs(list(map(sparse.csr_array, matrices)), *others)
    totals, gamma = graphs.log_likelihood(emissions, lengths), graphs.posteriors(emissions, lengths)
    paths, best = graphs.viterbi(emissions, lengths)
    for n, ((matrix, columns, start, end), length) in enumerate(zip(parts, lengths)):
        frames = emissions[n, :length, :][:, columns]
        answer = solve_once(start, matrix, frames, end)
        assert_logs([totals[n], best[n]], [answer.log_likelihood, answer.viterbi_score])
        by_class = np.nan_to_num(answer.gamma) @ np.eye(emissions.shape[2])[columns]
        assert_probabilities(gamma[n, :length], by_class)
        assert not gamma[n, length:].any() and (paths[n, length:] == -1).all()
        if length and best[n] > -np.inf:
            assert_logs(oracle.path_score(start, matrix, frames, paths[n, :length], end), best[n])
        else:
            assert (paths[n] == -1).all()


@pytest.mark.parametrize("scale", [1, 300])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_graphs(route, rng, scale, dtype):  # noqa: F811
    sizes, lengths = [1, 2, 5, 15, 16, 17, 33, 70, 3, 8], [4, 1, 40, 37, 2, 33, 45, 45, 0, 9]
    emissions = (scale * rng.normal(size=(10, 45, 7))).astype(dtype)
    emissions[rng.random(emissions.shape) < 0.1] = -np.inf
    emissions[np.arange(45) >= np.array(lengths)[:, None]] = np.nan
    check([random_graph(rng, k, 7) for k in sizes], emissions, lengths)


@pytest.mark.parametrize("blank", [None, 0, 2])
def test_labels_against_every_string_of_classes(rng, blank):
    a, b = (c for c in range(3) if c != (blank or 0))
    labels = [[a], [a, b], [a, a], [b, a, b], [a, a, a, a], [], [a, b] * 3, [], [b]]
    lengths, emissions = [5, 5, 5, 4, 5, 3, 5, 0, 0], rng.normal(size=(9, 5, 3))
    graphs = Graphs.from_labels(labels, blank)
    totals, (paths, best) = (
        graphs.log_likelihood(emissions, lengths),
        graphs.viterbi(emissions, lengths),
    )
    for n, (own, length) in enumerate(zip(labels, lengths)):
        if blank is None:
            every = itertools.combinations_with_replacement(range(len(own)), length)
            strings = [[own[i] for i in path] for path in every if len(set(path)) == len(own)]
        else:
            every = map(list, itertools.product(range(3), repeat=length))
            strings = [
                s for s in every if [c for c, _ in itertools.groupby(s) if c != blank] == own
            ]
        logs = [-np.inf] + [emissions[n, range(length), string].sum() for string in strings]
        assert_logs([totals[n], best[n]], [logsumexp(logs), max(logs)])
        if strings:
            assert graphs.columns[n][paths[n, :length]].tolist() == strings[np.argmax(logs) - 1]


def test_huge_scores_that_cancel_keep_the_small_ones():
    graphs = Graphs([2 * np.eye(2)], columns=[[2, 0]])
    emissions = np.array([[0, 0, -1e17], [0, 0, 0.5], [-1e17, 0, 0]])
    share = 1 / (1 + np.exp(-0.5))
    assert_probabilities(graphs.posteriors(emissions), np.tile([1 - share, 0, share], (3, 1)))
    assert graphs.viterbi(emissions)[0].tolist() == [0, 0, 0]


def test_memory_grows_with_the_arcs(rng):
    """A dense matrix of these 6,001 states would take 288 MB, and their trellis 380 MB."""
    labels, emissions = rng.integers(1, 5, (1, 3000)), np.full((1, 8000, 5), np.log(0.2))
    Graphs.from_labels([[1]], blank=0).posteriors(emissions[:, :5])  # It may compile.
    tracemalloc.start()
    gamma = Graphs.from_labels(labels, blank=0).posteriors(emissions)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    assert_allclose(gamma.sum(2), 1)


def test_graphs_are_picklable_and_may_be_none():
    graphs = pickle.loads(pickle.dumps(Graphs.from_labels([[1, 0]])))
    assert len(graphs) == 1 and graphs.log_likelihood(np.zeros((2, 2))) == 0
    for empty in Graphs.from_labels([], blank=0), Graphs([]):
        assert empty.posteriors(np.zeros((0, 3, 2))).shape == (0, 3, 2) and empty.columns == []


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Graphs.from_labels([[1], [2, 0]], blank=0), r"labels\[1\]\[1\] is the blank"),
        (lambda: Graphs.from_labels([[1], [2, -1]]), r"labels\[1\]\[1\] is -1"),
        (lambda: Graphs.from_labels([[1.5]]), r"labels\[0\]\[0\] is 1.5"),
        (lambda: Graphs.from_labels([1, 2]), r"labels\[0\] must be a list"),
        (lambda: Graphs.from_labels(["ab"]), r"labels\[0\] must contain real numbers"),
        (lambda: Graphs(sparse.eye_array(2)), r"pass \[transitions\]"),
        (lambda: Graphs([np.ones((2, 3))]), "must be a square matrix"),
        (lambda: Graphs([[[1, -2], [0, 1]]]), r"transitions\[0\]\[0, 1\] is -2.0.*not their log"),
        (lambda: Graphs([np.eye(2)], [[0]]), "1 entries for 2 states"),
        (lambda: Graphs([np.eye(2)], start=[[1, np.nan]]), r"start\[0\]\[1\] is nan"),
        (lambda: Graphs.from_labels([[4]]).viterbi(np.zeros((1, 3, 4))), "graph 0 reads class 4"),
        (lambda: Graphs.from_labels([[1]]).viterbi(np.zeros((3, 1, 4))), "swap the first two"),
        (
            lambda: Graphs.from_labels([[1]]).viterbi([[[np.nan, 0], [0, np.inf]]]),
            r"\[0, 1, 1\] is inf",
        ),
        (
            lambda: Graphs.from_labels([[1]]).posteriors([[0, np.nan]]),
            r"log_emissions\[0, 1\] is nan",
        ),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call()


@pytest.mark.parametrize("labels", [[[]], [[1, 2], [3], []], [[], [1, 2]]])
def test_an_empty_transcript_has_no_alignment(labels):
    graphs, table = Graphs.from_labels(labels), np.zeros((len(labels), 60, 30))
    (paths, best), is_empty = graphs.viterbi(table), np.array([not own for own in labels])
    assert (paths[is_empty] == -1).all() and (paths[~is_empty] >= 0).all()
    assert best.tolist() == np.where(is_empty, -np.inf, 0).tolist()
    assert not graphs.posteriors(table)[is_empty].any()


def test_a_pickle_that_names_the_old_class_of_the_arrays_loads():
    new, old = b"graph_building\nJoinedGraphs", b"graphs\n_Joined"
    data = pickle.dumps(Graphs.from_labels([[1, 0]]), protocol=2)
    assert new in data
    assert pickle.loads(data.replace(new, old)).columns[0].tolist() == [1, 0]
