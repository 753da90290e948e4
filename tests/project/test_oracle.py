"""The oracle's recursions against the definition: a sum over every path."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import oracle


@pytest.mark.parametrize("stops", [False, True])
@pytest.mark.parametrize("per_move", [False, True])
@pytest.mark.parametrize(("k", "steps"), [(1, 3), (2, 1), (2, 6), (3, 4)])
def test_recursions_equal_enumeration(rng, k, steps, per_move, stops):
    start, frames = rng.dirichlet(np.ones(k)), rng.normal(size=(steps, k))
    transitions = rng.dirichlet(np.ones(k), (steps - 1, k) if per_move else k)
    end = rng.random(k) if stops else None
    answer = oracle.solve(start, transitions, frames, end)

    paths, scores = oracle.enumerate_paths(start, transitions, frames, end)
    joint, visits = np.exp(scores), np.eye(k)[paths]
    assert_allclose(answer.log_likelihood, np.log(joint.sum()))
    assert_allclose(answer.viterbi_score, scores.max())
    assert_allclose(np.exp(answer.log_alpha + answer.log_beta), np.tensordot(joint, visits, 1))
    posterior = joint / joint.sum()
    assert_allclose(answer.gamma, np.tensordot(posterior, visits, 1))
    assert_allclose(
        answer.xi, np.einsum("p,pti,ptj->tij", posterior, visits[:, :-1], visits[:, 1:])
    )

    for t in range(steps):
        paths, scores = oracle.enumerate_paths(
            start, transitions[:t] if per_move else transitions, frames[: t + 1]
        )
        alpha = np.bincount(paths[:, -1], np.exp(scores))
        assert_allclose(np.exp(answer.log_alpha[t]), alpha)
        assert_allclose(answer.filter[t], alpha / alpha.sum())
