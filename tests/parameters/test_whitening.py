"""Coordinates in which regressors are centred and whitened."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from fasthmm.fitting.mstep import MStep
from fasthmm.fitting.space import Space
from fasthmm.parameters import Coordinates
from fasthmm.parameters.whitening import cholesky_in_order, whitening_matrix

YEARS = np.linspace(1990, 2020, 50)
REGRESSORS = np.c_[YEARS, YEARS**2]
DESIGN = np.c_[np.ones(50), REGRESSORS]
MATRIX = whitening_matrix(REGRESSORS.mean(0), np.cov(REGRESSORS.T, bias=True))


def test_a_unit_step_changes_the_predictions_by_one_and_keeps_fixed_entries():
    fixed = np.array([[[0, 0, 0]], [[0, 1, 0]], [[1, 1, 1]]], bool)
    lines = fh.Regression(np.ones((3, 3)), np.ones(3))
    lines = lines._with_fixed({**lines._fixed_entries, "coefficients": fixed})
    coordinates = Coordinates(lines, ["covariances"], {"coefficients": MATRIX})
    vector = coordinates.encode(lines)
    moved = np.array([coordinates.decode(vector + step, lines).coefficients for step in np.eye(5)])
    assert_array_equal(moved[:, fixed], 1)
    changes = ((moved - 1) @ DESIGN.T).reshape(5, -1)
    assert_allclose(changes @ changes.T / 50, np.eye(5), atol=1e-4)


def test_a_gradient_is_pulled_back_by_the_chain_rule(rng):
    lines = fh.Regression(np.zeros((2, 3)), np.ones(2))
    span = Coordinates(lines, (), {"coefficients": MATRIX}).spans["coefficients"]
    gradient = rng.normal(size=(2, 1, 3))
    expected = [(span.decode(step) * gradient).sum() for step in np.eye(6)]
    assert_allclose(span.pull_back(np.zeros(6), gradient), expected)


def test_redundant_columns_are_found_and_leave_the_matrix_invertible(rng):
    a, b = rng.normal(size=(2, 50))
    columns = np.c_[a, np.full(50, 0.1), b, a - b + 3, np.zeros(50)]
    moments = columns.mean(0), np.cov(columns.T, bias=True)
    assert_array_equal(cholesky_in_order(*moments).diagonal() > 0, [1, 0, 1, 0, 0])
    assert np.linalg.cond(whitening_matrix(*moments)) < 1e3


def test_a_space_whitens_the_regressions_within_composites(rng):
    lines = fh.Tied(fh.Regression([[0, 0, 0]], [4]), [0])
    model = fh.HMM([1], [[1]], fh.Independent(fh.Poisson([1]), lines))
    data = fh.Sequences(np.c_[np.ones(50), rng.normal(size=50)], regressors=REGRESSORS)
    statistics = model.statistics(data)
    space = Space(model._core, MStep(frozen=["start", "transitions", "rates"]), statistics)
    moved = space.decode(space.encode(model._core) + np.array([0, 0, 1, 0]), model._core)
    predictions = DESIGN @ moved.emission._parameter_values()["1.coefficients"].ravel()
    assert_allclose([predictions.mean(), predictions.std()], [0, 1], atol=1e-5)
    assert_allclose(space.spreads(model._core, statistics)[:3], 2)
