"""Redundant regressors, steps that lack their lags, and very many lags."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fasthmm as fh

A, B, NOISE = np.random.default_rng(0).normal(size=(3, 400))
DUMMIES = np.eye(3)[np.arange(400) % 3]
Y = A + NOISE + 6 * (np.arange(400) // 50 % 2)


@pytest.mark.parametrize(
    ("redundant", "plain"),
    [
        (np.c_[np.ones(400), A], A),
        (np.c_[A, np.zeros(400), np.full(400, 2020.1)], A),
        (np.c_[A, DUMMIES], np.c_[A, DUMMIES[:, 1:]]),
        *((np.c_[A + c, B, 0.1 * (A + c) + 0.3 * B], np.c_[A, B]) for c in (0, 300, 900, 1e6)),
    ],
)
@pytest.mark.parametrize("k", [1, 2])
def test_redundant_regressors_add_no_parameters(redundant, plain, k):
    data = fh.Sequences(Y, regressors=redundant)
    fit = fh.fit(data, k, fh.Regression, seed=0)
    expected = fh.fit(fh.Sequences(Y, regressors=plain), k, fh.Regression, seed=0)
    assert fit.n_parameters == fit.model.n_parameters == expected.n_parameters
    assert_allclose([fit.aic, fit.bic], [expected.aic, expected.bic], 1e-6)
    assert_allclose(fit.model.bic(data), expected.bic, 1e-6)
    assert abs(fit.model.emission.coefficients[..., 1:]).max() < 2


def test_powers_of_a_year_are_not_redundant():
    years = np.linspace(1990, 2020, 400)
    data = fh.Sequences(Y, regressors=np.c_[years, years**2, years**3])
    assert fh.fit(data, 1, fh.Regression).n_parameters == 5


def test_the_count_is_saved_and_follows_the_latest_fit(tmp_path):
    constant, varying = (fh.Sequences(Y, regressors=np.c_[A, own]) for own in (np.ones(400), B))
    model = fh.fit(constant, 1, fh.Regression).model
    model.save(tmp_path / "model.npz")
    for copy in fh.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert copy.n_parameters == 3
    assert model.fit(varying).n_parameters == 4
    assert model.fit(constant, frozen="coefficients").n_parameters == 1
    with pytest.raises(ValueError, match="n_redundant must be at most 1"):
        fh.Regression([[0, 1]], [1], n_redundant=2)


def test_redundancy_is_judged_on_all_batches_and_within_composites():
    lines = fh.Tied(fh.Regression([[0, 0, 0]], [1]), [0])
    model = fh.HMM([1], [[1]], fh.Independent(lines, fh.Gaussian([0], [1])))
    x, ones = np.c_[Y, B], np.ones(400)
    batches = fh.Batches([{"x": x, "regressors": np.c_[ones, group * ones]} for group in (0, 1)])
    assert model.fit(batches).n_parameters == 5


def test_each_series_has_its_own_redundant_regressors():
    regressors = [np.c_[A, own] for own in (np.zeros(400), B, 2 * A)]
    data = fh.Sequences([Y] * 3, regressors=regressors)
    fits = fh.fit_each(data, 2, fh.Regression, seed=0)
    assert [fit.n_parameters for fit in fits] == [9, 11, 9]
    assert [fit.n_parameters for fit in fits[0].model.fit_each(data)] == [9, 11, 9]


GAPPY = np.where(np.arange(400) % 10 == 9, np.nan, NOISE)


@pytest.mark.parametrize(
    ("data", "family", "lags", "message"),
    [
        (GAPPY, fh.Regression, 3, "33% of the observed .* lags or regressors is missing"),
        (fh.Batches([GAPPY, NOISE]), fh.Regression, 3, "16% of the observed"),
        (np.sign(GAPPY) / 2 + 0.5, fh.Categorical, 2, "22% of the observed"),
        (
            fh.Sequences(A, regressors=np.c_[GAPPY, GAPPY[::-1]]),
            fh.Regression,
            0,
            "20% of the observed",
        ),
        (np.c_[A, GAPPY], [fh.Gaussian, fh.Regression], 3, "by part 1 of the emission: 33%"),
        (
            NOISE.reshape(40, 10, 1),
            fh.Regression,
            4,
            "40% of the observed .* before the start of their",
        ),
    ],
)
def test_steps_that_are_not_scored_are_told(data, family, lags, message):
    with pytest.warns(fh.FitWarning, match=message):
        fh.fit(data, 1, family, lags=lags)


def test_each_series_is_told_of_its_own_unscored_steps():
    model = fh.HMM([1], [[1]], fh.Regression([[0, 0]], [1], lags=1))
    with pytest.warns(fh.FitWarning, match="sequence 1: some observed steps"):
        model.fit_each([NOISE, GAPPY])


@pytest.mark.filterwarnings("error")
def test_a_small_loss_of_steps_is_not_told():
    fh.fit(NOISE[:12], 1, fh.Regression, lags=4)
    fh.fit(np.where(np.arange(400) == 200, np.nan, NOISE), 1, fh.Regression, lags=4)
    fh.fit([NOISE, GAPPY], 1, fh.Regression, lags=4, weights=[1, 0])


@pytest.mark.parametrize(
    ("family", "options"),
    [
        (fh.Regression, {}),
        ([fh.Regression], {}),
        (fh.Tied, {"emission": fh.Regression, "index": [0]}),
    ],
)
def test_more_lags_than_the_usual_window_of_the_search(rng, family, options):
    x = rng.normal(size=20_000)
    fit = fh.fit(x, 1, family, lags=260, seed=0, **options)
    rows = np.lib.stride_tricks.sliding_window_view(x, 261)[:, ::-1]
    design = np.c_[np.ones(len(rows)), rows[:, 1:]]
    expected = np.linalg.solve(design.T @ design, design.T @ rows[:, 0])
    coefficients = next(iter(fit.model.emission._parameter_values().values()))
    assert_allclose(coefficients.ravel(), expected, atol=1e-9)
