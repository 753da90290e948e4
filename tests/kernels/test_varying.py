"""`end=` and `transitions=`, alone and together, against the oracle on every route."""

import functools

import numpy as np
import pytest

import fasthmm as fh
from tests import oracle
from tests.support import assert_logs, assert_probabilities, assert_tables_match

pytestmark = pytest.mark.usefixtures("route")


@functools.cache
def example(k, has_end, varies, is_hostile):
    """Hostile ones have zeros and 1e-200 among their transitions and ends, and wild evidence."""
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
    lengths = [70, 32, 1, 0, 33, 2, *rng.integers(0, 2 + 64 // k, 30)]
    batch = [rng.normal(0, 300 if is_hostile else 1, (length, k)) for length in lengths]
    transitions = [
        matrices(max(length - 1, 0)) if varies else model.transitions for length in lengths
    ]
    answers = [oracle.solve(model.start, *pair, model.end) for pair in zip(transitions, batch)]
    return model, batch, transitions, oracle.Answer(*zip(*answers))


@pytest.mark.parametrize("is_hostile", [False, True])
@pytest.mark.parametrize(("has_end", "varies"), [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize("k", [1, 2, 39])
def test_every_method(k, has_end, varies, is_hostile):
    model, batch, transitions, expected = example(k, has_end, varies, is_hostile)
    given = {"transitions": transitions} if varies else {}
    assert_logs(model.log_likelihood(batch, **given), expected.log_likelihood)
    paths, log_probs = model.viterbi(batch, **given)
    assert_logs(log_probs, expected.viterbi_score)
    scores = [
        oracle.path_score(model.start, *own, model.end) for own in zip(transitions, batch, paths)
    ]
    assert_logs(scores, log_probs)
    assert_tables_match(model, batch, expected, **given)
    if not varies:
        statistics = model.statistics(batch)
        assert_probabilities(statistics.transitions, sum(xi.sum(axis=0) for xi in expected.xi))
        assert_probabilities(statistics.end, sum(g[-1:].sum(axis=0) for g in expected.gamma))


@pytest.mark.parametrize("k", [2, 39])
@pytest.mark.parametrize("error", [9e-7, -9e-7, 4e-3])
def test_rows_that_nearly_sum_to_one_are_renormalised(rng, k, error):
    model, batch, transitions, expected = example(k, False, True, False)
    rounded = [own * (1 + error * rng.random((len(own), k, 1))) for own in transitions]
    assert_logs(model.log_likelihood(batch, transitions=rounded), expected.log_likelihood)
    assert_logs(model.viterbi(batch, transitions=rounded).log_prob, expected.viterbi_score)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e-9, 0.6])
@pytest.mark.parametrize("place", [(0, 0), (1, 77), (1, 98)])
def test_no_matrix_escapes_the_check(value, place):
    model, transitions = fh.HMM([0.5, 0.5], np.eye(2)), np.tile(np.eye(2), (2, 99, 1, 1))
    transitions[place][1, 0] = value
    for method in (model.log_likelihood, model.viterbi, model.log_beta):
        with pytest.raises(ValueError, match=rf"\b{place[0] * 99 + place[1]}, 1\b"):
            method(np.zeros((2, 100, 2)), transitions=transitions)


def test_a_transition_may_be_as_unlikely_as_the_smallest_float():
    model, x = fh.HMM([1, 0], np.eye(2)), np.array([[0, 0], [-np.inf, 0]])
    for least in (5e-324, 1e-310, 2.0**-1022):
        transitions = np.array([[[1, least], [-0.0, 1]]])
        assert_logs(model.log_likelihood(x, transitions=transitions), np.log(least))
        assert_logs(model.viterbi(x, transitions=transitions).log_prob, np.log(least))
