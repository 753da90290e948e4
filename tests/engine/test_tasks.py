"""A task's record says all that the engine needs, and models of one form share a job."""

import re
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fasthmm as fh
from fasthmm.engine import Task, stages
from fasthmm.engine.extreme import results
from fasthmm.inference.answers import answer
from fasthmm.model import core_of
from tests import oracle
from tests.support import ROOT


def test_no_other_file_asks_which_task_it_has():
    asks = re.compile(r"\b(is|is not|==|!=) Task\.|(?<!for )task (not )?in\b.*Task\.")
    paths = (ROOT / "fasthmm").rglob("*.py")
    assert not [path.name for path in paths if asks.search(path.read_text(encoding="utf-8"))]


def test_a_task_must_say_how_it_follows_from_a_wide_lattice():
    with pytest.raises(TypeError, match="needs from_wide"):
        Task("new", "states", record=stages.filtered)
    with pytest.raises(TypeError, match="only be the posteriors"):
        replace(Task.COUNTS, from_wide=results.filtered)


def test_a_new_record_is_all_that_an_extreme_sequence_needs():
    calls = []

    def from_wide(sequence):
        calls.append(len(sequence.table))
        results.filtered(sequence)

    task = Task("new", "states", record=stages.filtered, from_wide=from_wide, uses_end=False)
    model = fh.HMM([0.5, 0.5], np.eye(2), fh.Gaussian([-1, 1], [1, 1]))
    found = answer(core_of(model), task, np.array([1e17, 0.5, -1e17]), None, None)[1]
    last = 1 / (1 + np.exp(-1.0))  # The outliers cancel, which leaves the odds of the 0.5.
    assert_allclose(found, [[0, 1], [0, 1], [1 - last, last]], atol=1e-12)
    assert calls == [3]


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("has_end", [False, True])
@pytest.mark.parametrize("k", [2, 3, 5, 17])
def test_each_model_of_one_form_gets_its_own_results(rng, k, has_end, has_zeros):
    x = rng.integers(4, size=40)
    allowed = np.eye(k) + np.eye(k, k=1) if has_zeros else 1
    for _ in range(3):
        start, probs = rng.dirichlet(np.ones(k)), rng.dirichlet(np.ones(4), k)
        end = rng.uniform(0.1, 0.2, k) if has_end else None
        matrix = rng.uniform(0.1, 1, (k, k)) * allowed
        matrix *= ((1 - end if has_end else 1) / matrix.sum(1))[:, None]
        model = fh.HMM(start, matrix, fh.Categorical(probs), end=end)
        expected = oracle.solve(start, matrix, oracle.categorical_frames(probs, x), end)
        assert_allclose(model.log_likelihood(x), expected.log_likelihood, rtol=1e-12)
        assert_allclose(model.posteriors(x), expected.gamma, atol=1e-12)
        assert_allclose(model.statistics(x).transitions, expected.xi.sum(0), atol=1e-11)


def test_a_task_with_an_unknown_result_is_refused():
    with pytest.raises(TypeError, match="no table"):
        Task("new", "number", is_stepwise=True)
