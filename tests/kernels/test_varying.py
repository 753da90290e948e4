"""`end=` and `transitions=`, alone and together, against the oracle on every route."""

import functools

import numpy as np
import pytest

import fasthmm as fh
from tests import oracle
from tests.support import assert_logs, assert_probabilities

pytestmark = pytest.mark.usefixtures("route")


@functools.cache
def example(k, has_end, varies, is_hostile):
    """Hostile ones have zeros and 1e-200 among their moves and ends, and wild evidence."""
    rng = np.random.default_rng(k)
    end = rng.uniform(0.01, 0.5, k) * has_end
    if is_hostile:
        end[0] *= 1e-250
        end[1::2] = 0

    def matrices(*shape):
        weights = rng.uniform(0.1, 1, (*shape, k, k))
        if is_hostile:
            weights *= rng.choice([0, 1e-200, 1], weights.shape) + np.eye(k)
        return weights / weights.sum(axis=-1, keepdims=True) * (1 - end[:, None])

    model = fh.HMM(rng.dirichlet(np.ones(k)), matrices(), end=end if has_end else None)
    lengths = [130, 64, 1, 0, 65, 2, *rng.integers(0, 34, 30)]
    batch = [rng.normal(0, 300 if is_hostile else 1, (length, k)) for length in lengths]
    moves = [matrices(max(length - 1, 0)) if varies else model.transitions for length in lengths]
    answers = [oracle.solve(model.start, *pair, model.end) for pair in zip(moves, batch)]
    return model, batch, moves, oracle.Answer(*zip(*answers))


@pytest.mark.parametrize("is_hostile", [False, True])
@pytest.mark.parametrize(("has_end", "varies"), [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize("k", [1, 3, 18])
def test_every_method(k, has_end, varies, is_hostile):
    model, batch, moves, expected = example(k, has_end, varies, is_hostile)
    given = {"transitions": moves} if varies else {}
    assert_logs(model.log_likelihood(batch, **given), expected.log_likelihood)
    paths, log_probs = model.viterbi(batch, **given)
    assert_logs(log_probs, expected.viterbi_score)
    scores = [oracle.path_score(model.start, *own, model.end) for own in zip(moves, batch, paths)]
    assert_logs(scores, log_probs)
    for method, tables, check in [
        (model.posteriors, expected.gamma, assert_probabilities),
        (model.pair_posteriors, expected.xi, assert_probabilities),
        (model.filter, expected.filter, assert_probabilities),
        (model.log_alpha, expected.log_alpha, assert_logs),
        (model.log_beta, expected.log_beta, assert_logs),
    ]:
        check(np.concatenate(method(batch, **given)), np.concatenate(tables))
    if not varies:
        statistics = model.statistics(batch)
        assert_probabilities(statistics.transitions, sum(xi.sum(axis=0) for xi in expected.xi))
        assert_probabilities(statistics.end, sum(g[-1:].sum(axis=0) for g in expected.gamma))
