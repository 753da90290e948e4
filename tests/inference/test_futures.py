"""Futures of a sequence, forecasts of an autoregression, and messages that name a cure."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fasthmm as fh

HALF, STICKY = [0.5, 0.5], np.array([[0.9, 0.1], [0.3, 0.7]])
LINES = fh.Regression([[0, 0.9, -0.2], [3, 0.2, 0.3]], [0.5, 2], lags=2)
MODEL = fh.HMM(HALF, STICKY, LINES)
X = MODEL.sample(50, seed=0).observations.ravel()
RISING = fh.Logistic([[[0, 0], [-2, 1]], [[-1, -1], [0, 0]]])


def enumerated(steps):
    """The weight, mean and standard deviation of the last step on each path of states."""
    found = []
    for path in itertools.product(range(2), repeat=steps):
        weight = (MODEL.filter(X)[-1] @ STICKY)[path[0]] * STICKY[path[:-1], path[1:]].prod()
        terms = [np.append(value, np.zeros(steps)) for value in X[-2:]]  # a mean, and each noise
        for step, state in enumerate(path):
            intercept, first, second = LINES.coefficients[state, 0]
            terms.append(first * terms[-1] + second * terms[-2])
            terms[-1][[0, 1 + step]] += intercept, LINES.covariances[state, 0] ** 0.5
        found.append((weight, terms[-1][0], np.linalg.norm(terms[-1][1:])))
    return np.transpose(found)


@pytest.mark.parametrize("steps", [2, 3, 9])
def test_an_autoregression_is_forecast_many_steps_ahead(steps):
    (weights, means, sds), ahead = enumerated(steps), MODEL.predictive(X, steps)
    assert_allclose(ahead.mean[-1], weights @ means)
    assert_allclose(ahead.variance[-1], weights @ (sds**2 + means**2) - (weights @ means) ** 2)
    interval = ahead.quantile([0.025, 0.975])
    assert interval.shape == (2, 50 + steps, 1)
    assert_allclose(
        stats.norm.cdf(interval[:, -1], means, sds) @ weights, [0.025, 0.975], atol=1.5e-3
    )
    assert_allclose(ahead.cdf(2)[-1], stats.norm.cdf(2, means, sds) @ weights, atol=3e-3)


def test_a_forecast_far_from_zero_keeps_its_digits():
    shifted = LINES.coefficients.copy()
    shifted[:, 0, 0] += 1e9 * (1 - shifted[:, 0, 1:].sum(1))
    far = fh.HMM(HALF, STICKY, fh.Regression(shifted, LINES.covariances, lags=2))
    assert_allclose(
        far.predictive(X + 1e9, 5).variance[-5:], MODEL.predictive(X, 5).variance[-5:], rtol=1e-4
    )


VECTORS = fh.Regression(
    [[[0, 0.5, 0.3], [1, -0.2, 0.6]], [[2, 0.1, 0], [0, 0.4, 0.4]]], [[1, 0.5], [0.5, 1]], "tied", 1
)
DURATIONS = fh.SemiMarkov([[0, 1], [1, 0]], [[0, 0.1, 0.8], [0.1, 0.6, 0.2]])


@pytest.mark.parametrize(
    "transitions", [STICKY, DURATIONS, RISING, fh.StayOrJump([0.2, 0.5], HALF)]
)
@pytest.mark.parametrize(
    "emission",
    [
        VECTORS,
        fh.Independent(fh.Poisson([1, 5]), fh.Tied(LINES, [1, 0])),
        fh.Regression([[0, 0.7, 1], [2, 0.2, -1]], [1, 1], lags=1),
    ],
)
def test_futures_agree_with_the_forecast(rng, transitions, emission):
    model, n, z = fh.HMM(HALF, transitions, emission), 4000, rng.exponential(size=(26, 1))
    names = ["covariates"] * isinstance(transitions, fh.Logistic | fh.StayOrJump) + [
        "regressors"
    ] * emission.n_regressors
    past = model.sample(20, seed=0, **dict.fromkeys(names, z[:20])).observations
    given = fh.Sequences(past, **dict.fromkeys(names, z[:20]))
    futures = np.array(
        model.sample(
            [6] * n, seed=1, given=given, **dict.fromkeys(names, np.tile(z[20:], (n, 1)))
        ).observations
    )
    longer = np.vstack([past, np.full((6, past.shape[1]), np.nan)])
    ahead = model.predictive(fh.Sequences([longer[:0], longer], **dict.fromkeys(names, z)))
    errors = np.sqrt(ahead.variance[1][20:] / n)
    assert_allclose((futures.mean(0) - ahead.mean[1][20:]) / errors, 0, atol=4)
    assert_allclose(futures.var(0), ahead.variance[1][20:], rtol=0.15)
    high = ahead.quantile([0.1, 0.9])[1][1][20:, -1]
    assert_allclose((futures[..., -1] <= high).mean(0), 0.9, atol=0.02)


def test_futures_of_symbols_with_lags_and_of_a_sequence_that_ends():
    rhythm = fh.fit(list("aab" * 20), 1, fh.Categorical, lags=2).model
    assert "".join(rhythm.sample(5, given=list("aaba")).observations) == "abaab"
    word = fh.HMM([1, 0], [[0.5, 0.5], [0, 0.75]], fh.Categorical(np.eye(2)), [0, 0.25])
    rests = word.sample([None] * 5000, seed=0, given=[0, 1]).states
    assert (
        np.mean(list(map(len, rests))) == pytest.approx(3, rel=0.06) and np.concatenate(rests).all()
    )
    with pytest.raises(ValueError, match="no missing value"):
        MODEL.sample(3, given=[1.0, 2, np.nan])
    with pytest.raises(ValueError, match="one sequence"):
        MODEL.sample(3, given=[X, X])


def test_a_column_of_symbols_leaves_the_others_their_residuals():
    both = fh.Independent(fh.Categorical([[0.9, 0.1], [0.1, 0.9]]), fh.Gaussian([0, 3], [1, 1]))
    model = fh.HMM(HALF, STICKY, both)
    x = model.sample(3000, seed=0).observations
    residuals = model.residuals(x)
    assert np.isnan(residuals[:, 0]).all() and stats.kstest(residuals[:, 1], "norm").pvalue > 0.01
    assert np.isnan(model.predictive(x).quantile(0.5)).all(0).tolist() == [True, False]


DRIVEN = fh.HMM(HALF, RISING, fh.Poisson([1, 5]))
WITH_COVARIATES = fh.Sequences([1, 5, 2, 6], covariates=[0.0, 1, 2, 3])


@pytest.mark.parametrize(
    ("call", "cure"),
    [
        (lambda: fh.fit(WITH_COVARIATES, 2, fh.Poisson, start="stationary"), "omit start"),
        (lambda: fh.HMM("stationary", RISING), "pass initial probabilities"),
        (DRIVEN.stationary, r"stationary\(covariates="),
        (lambda: MODEL.stationary([1.0]), "take no covariates"),
        (lambda: DRIVEN.forecast(WITH_COVARIATES, 2), "append NaN steps"),
        (
            lambda: fh.HMM([1], [[1]], fh.Gamma([1], [1])).log_likelihood([0.0]),
            "If a zero means a missing value, replace it with NaN",
        ),
        (lambda: fh.fit(X, 3, fh.Gaussian, transitions=np.eye(3)), r"\.fit\(x, restarts=24\)"),
        (lambda: fh.HMM([1, 0], np.eye(2)).viterbi([[-np.inf, 0]]), "log-densities of -inf"),
        (lambda: fh.HMM([1, 0], [[0, 1], [0, 0]], LINES, [0, 1]).viterbi([0.0]), "too short"),
    ],
)
def test_an_error_names_a_cure(call, cure):
    with pytest.raises((TypeError, ValueError), match=cure) as caught:
        call()
    assert "pseudocount" not in str(caught.value)


def test_one_covariate_may_be_a_flat_list():
    assert RISING.matrices([0, 17, 289]).shape == (3, 2, 2) and DRIVEN.stationary(
        [0, 17]
    ).shape == (2, 2)
    with pytest.raises(ValueError, match=r"must have the shape \(n, 2\)"):
        fh.Logistic(np.zeros((2, 2, 3))).matrices([0, 17, 289])


def test_a_list_of_levels_gives_an_interval_for_two_columns_too():
    ahead = fh.HMM([1], [[1]], fh.Gaussian([[0, 10]], [[1, 1]])).predictive(np.zeros((2, 2)))
    low, high = ahead.quantile([0.025, 0.975])
    assert_allclose([low[0], high[0]], [[-1.96, 8.04], [1.96, 11.96]], atol=1e-3)
    assert_allclose(ahead.quantile(np.array([0.025, 0.975]))[0], [-1.96, 11.96], atol=1e-3)
