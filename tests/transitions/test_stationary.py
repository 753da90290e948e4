"""The dense stationary distribution, its gradient and its M-step, against linear algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, optimize, special
from scipy.sparse import csgraph

from fasthmm.transitions.stationary import likeliest_stationary, stationary, stationary_gradient


def null_vectors(matrix):
    return linalg.null_space(matrix.T - np.eye(len(matrix)), 1e-11).T


def by_null_space(matrix):
    [vector] = null_vectors(matrix)
    return vector / vector.sum()


def with_zeros(rng, k, density):
    weights = rng.uniform(0.2, 1, (k, k)) * (rng.random((k, k)) < density)
    weights[np.arange(k), rng.integers(k, size=k)] += 1
    return weights / weights.sum(1, keepdims=True)


@pytest.mark.parametrize(("k", "n_chains"), [(2, 30), (3, 100), (7, 300), (70, 10), (150, 10)])
def test_any_pattern_of_zeros(k, n_chains):
    rng = np.random.default_rng(k)
    for _ in range(n_chains):
        matrix = with_zeros(rng, k, 0.5 / k)
        if len(null_vectors(matrix)) > 1:
            with pytest.raises(ValueError, match="no unique stationary"):
                stationary(matrix)
        else:
            shares, expected = stationary(matrix), by_null_space(matrix)
            assert_allclose(shares, expected, atol=1e-12)
            is_recurrent = np.isfinite(csgraph.shortest_path(matrix)).all(0)
            assert_array_equal(shares > 0, is_recurrent)


@pytest.mark.parametrize(("k", "rarity"), [(2, 1), (5, 1), (5, 1e-100), (140, 1)])
def test_the_gradient_is_that_of_differences(k, rarity):
    rng = np.random.default_rng(k)
    matrix, by_shares = rng.dirichlet(np.ones(k), k), rng.normal(size=k)
    matrix[:, 0] *= rarity
    matrix /= matrix.sum(1, keepdims=True)
    change = matrix * rng.normal(size=(k, k))
    change -= matrix * change.sum(1, keepdims=True)
    up, down = (by_null_space(matrix + h * change) @ by_shares for h in (1e-5, -1e-5))
    gradient = stationary_gradient(matrix, stationary(matrix), by_shares)
    assert (gradient * change).sum() == pytest.approx((up - down) / 2e-5, rel=1e-6)


def test_the_m_step_reaches_the_maximum_and_keeps_zeros():
    counts, firsts = np.array([[9.0, 2, 0], [1, 5, 3], [2, 0, 7]]), np.array([6.0, 0, 1])
    is_free = counts > 0

    def objective(matrix):
        return special.xlogy(counts, matrix).sum() + firsts @ np.log(by_null_space(matrix))

    def loss(logits):
        return -objective(special.softmax(np.where(is_free, logits.reshape(3, 3), -np.inf), 1))

    updated = likeliest_stationary(counts, firsts, is_free / is_free.sum(1, keepdims=True))
    assert objective(updated) == pytest.approx(-optimize.minimize(loss, np.zeros(9)).fun, abs=1e-7)
    assert_array_equal(updated > 0, is_free)


def test_the_m_step_leaves_a_chain_with_no_unique_distribution():
    assert_array_equal(likeliest_stationary(np.eye(2), np.ones(2), np.eye(2)), np.eye(2))


def test_the_m_step_of_a_chain_with_nearly_separate_parts():
    """The two rare transitions cost nothing to change, so they can match the first states."""
    before = np.array([[0.5, 0.5, 1e-30], [0.5, 0.5, 0], [1e-30, 0, 1]])
    counts = np.array([[90, 10, 1e-29], [10, 90, 0], [1e-29, 0, 50]])
    updated = likeliest_stationary(counts, np.array([1.0, 1, 8]), before)
    assert_allclose(updated, [[0.9, 0.1, 0], [0.1, 0.9, 0], [0, 0, 1]], atol=1e-5)
    assert_allclose(stationary(updated), [0.1, 0.1, 0.8], atol=1e-5)
