import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fasthmm as fh
from fasthmm.errors import TooLargeError
from tests.support import assert_probabilities
from tests.transitions import equivalence


def ring_matrix(k, offsets=None, seed=0):
    """A ring with two more transitions from each state: to these offsets, or to anywhere."""
    rng, origins = np.random.default_rng(seed), np.arange(k)[:, None]
    others = rng.integers(k, size=(k, 2)) if offsets is None else np.tile(offsets, (k, 1))
    targets = (origins + np.insert(others, 0, 1, 1)) % k
    probs = rng.dirichlet([3, 3, 3], k)
    return sparse.coo_array((probs.ravel(), (origins.repeat(3), targets.ravel())), (k, k)).tocsr()


def pair(k=19, start=None, has_end=False):
    rng = np.random.default_rng(0)
    start = np.full(k, 1 / k) if start is None else start
    end = rng.random(k) / 20 * (np.arange(k) != 1) if has_end else None
    matrix = ring_matrix(k) if end is None else ring_matrix(k).multiply(1 - end[:, None])
    emission = fh.Gaussian(rng.normal(size=k), np.full(k, 0.3))
    return fh.HMM(start, matrix, emission, end), fh.HMM(start, matrix.toarray(), emission, end)


X = pair()[1].sample(equivalence.LENGTHS, seed=0).observations


@pytest.mark.parametrize(("k", "has_end"), [(19, False), (19, True), (3, False)])
def test_every_method_agrees_with_the_dense_equivalent(route, k, has_end):
    model, dense = pair(k, has_end=has_end)
    equivalence.assert_same_answers(model, X, dense)
    equivalence.assert_same_paths(model, X, dense)
    equivalence.assert_same_fit(model, dense, X, sparse.csr_array.toarray, pseudocount=0.1)


@pytest.mark.parametrize(("start", "matrix", "table"), equivalence.hard_cases())
def test_hard_cases(start, matrix, table):
    model = fh.HMM(start, sparse.csr_matrix(matrix))
    equivalence.assert_same_answers(model, [table], fh.HMM(start, matrix))


@pytest.mark.filterwarnings("ignore::fasthmm.FitWarning")
def test_labels_weights_and_batches():
    model, dense = pair()
    labels = [np.where(np.arange(len(p)) % 3, -1, p) for p in dense.viterbi(X).path]
    options = {"labels": labels, "weights": np.arange(1, 7)}
    equivalence.assert_same_fit(model, dense, X, sparse.csr_array.toarray, **options)
    equivalence.assert_same_fit(
        model, dense, fh.Batches([X[:1], X[:1], X[3:4]]), sparse.csr_array.toarray, pseudocount=1
    )


@pytest.mark.parametrize("options", [{}, {"has_end": True}, {"start": "stationary"}])
def test_gradients_and_storage(options, tmp_path):
    for model in pair(**options):
        equivalence.assert_gradient(model, X)
        equivalence.assert_survives(model, X, tmp_path)


def test_a_stationary_start_is_fitted_as_the_dense_one():
    x = pair(5)[1].sample([6] * 100, seed=0).observations
    ours, dense = (own.fit(x, frozen="emission") for own in pair(5, "stationary"))
    assert_allclose(ours.log_likelihood, dense.log_likelihood, atol=1e-4)


def test_streams_forecasts_and_samples():
    model, dense = pair()
    equivalence.assert_streams(model, X[1])
    assert_probabilities(model.forecast(X, 4), dense.forecast(X, 4))
    for has_end, lengths in (False, [50, 9]), (True, [50, 9]), (True, [None] * 5):
        ours, theirs = (own.sample(lengths, seed=0).states for own in pair(has_end=has_end))
        assert_array_equal(np.concatenate(ours), np.concatenate(theirs))


@pytest.mark.parametrize("offsets", [None, [0, -1]])
def test_the_stationary_distribution_of_many_states(offsets):
    matrix = ring_matrix(600, offsets)
    expected = fh.HMM("stationary", matrix.toarray()).start
    assert_allclose(fh.HMM("stationary", matrix).start, expected, rtol=1e-8)
    with pytest.raises(ValueError, match="no unique stationary"):
        fh.HMM("stationary", sparse.block_diag([matrix, matrix]))


def test_memory_is_linear_in_the_transitions():
    k = 50_000
    matrix, emission = ring_matrix(k), fh.Poisson(np.linspace(1, 9, k))
    tracemalloc.start()
    model = fh.HMM("stationary", matrix, emission)
    x = model.sample([3] * 40, seed=0).observations
    fit = fh.HMM(model.start, matrix, emission).fit(x, max_iter=1, tol=None, frozen="emission")
    path = model.viterbi(x[0]).path
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.04 * 8 * k * k
    assert fit.history[1] > fit.history[0] and matrix[path[:-1], path[1:]].all()
    with pytest.raises(TooLargeError, match=r"pair posteriors .* GB"):
        model.pair_posteriors(np.ones(1000))


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.ones((2, 3)), r"shape \(K, K\)"),
        ([[1, 0], [2, -1]], r"transitions\[1, 1\] is -1.0"),
        ([[1, 0], [0, 0]], "row 1 of transitions sums to 0"),
        ([[1, 0.5], [0, 0.5]], "looks transposed"),
    ],
)
def test_a_bad_matrix_is_refused(matrix, message):
    with pytest.raises(ValueError, match=message):
        fh.HMM([0.5, 0.5], sparse.csr_array(np.array(matrix)))
