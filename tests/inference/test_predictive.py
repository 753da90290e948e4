"""One-step predictions and pseudo-residuals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fasthmm as fh
from tests import oracle

HALF, STICKY = [0.5, 0.5], np.array([[0.9, 0.1], [0.2, 0.8]])
LEVELS = fh.HMM([0.3, 0.7], STICKY, fh.Gaussian([0, 3], [1, 4]))
FAMILIES = {
    "gaussian": fh.Gaussian([[0, 1], [3, 0]], [[[1, 0.5], [0.5, 1]], np.eye(2)], "full"),
    "mixture": fh.GaussianMixture([HALF] * 2, [[[0], [4]], [[9], [1]]], np.ones((2, 2, 1))),
    "poisson": fh.Poisson([0.5, 6]),
    "bernoulli": fh.Bernoulli([0.1, 0.7]),
    "student": fh.StudentT([0, 4], [1, 2], [1.5, 8]),
    "gamma": fh.Gamma([1, 6], [1, 2], [0.3, 0.01]),
    "angles": fh.VonMises([0, 3], [4, 1]),
    "overdispersed": fh.NegativeBinomial([1, 12], [0.7, 5]),
    "lags": fh.Regression([[[0, 0.5]], [[2, -0.3]]], [1, 2], lags=1),
    "side by side": fh.Independent(fh.Poisson([1, 5]), fh.Gaussian([0, 2], [1, 1])),
}


def test_predictions_are_mixtures_under_the_oracles_filter():
    x = np.array([0.3, np.nan, 4.0, 2.2, -1.0])
    frames = np.nan_to_num(stats.norm.logpdf(x[:, None], [0, 3], [1, 2]))
    shares = np.vstack([LEVELS.start, oracle.solve(LEVELS.start, STICKY, frames).filter @ STICKY])
    shares = np.vstack([shares, shares[-1] @ STICKY])
    ahead, mean = LEVELS.predictive(x, steps=2), shares @ [0, 3]
    assert_allclose(ahead.mean[:, 0], mean)
    assert_allclose(ahead.variance[:, 0], shares @ [1, 13] - mean**2)
    assert_allclose(ahead.cdf(1.0)[:, 0], shares @ stats.norm.cdf(1, [0, 3], [1, 2]))
    for q in 1e-9, 0.01, 0.5, 1 - 1e-6:
        assert_allclose(ahead.cdf(ahead.quantile(q)), q, rtol=1e-8)
    levels = (shares[:5] * stats.norm.cdf(x[:, None], [0, 3], [1, 2])).sum(1)
    assert_allclose(LEVELS.residuals(x)[:, 0], stats.norm.ppf(levels))


@pytest.mark.parametrize("name", FAMILIES)
def test_under_the_true_model_residuals_are_white_and_quantiles_are_hit_at_their_rate(name):
    model = fh.HMM(HALF, STICKY, FAMILIES[name])
    x = model.sample(3000, seed=1).observations
    for column in model.residuals(x, seed=1)[1:].T:
        assert stats.kstest(column, "norm").pvalue > 0.003
        assert abs(np.corrcoef(column[1:], column[:-1])[0, 1]) < 0.06
    ahead = model.predictive(x)
    if name == "angles":  # Quantiles lie within pi of the predicted mean.
        x = ahead.mean + np.angle(np.exp(1j * (x - ahead.mean)))
    for q in 0.1, 0.8:
        bounds = ahead.quantile(q)
        assert ((x < bounds)[1:].mean(0) < q + 0.03).all()
        assert (ahead.cdf(bounds)[1:] >= q - 1e-9).all()
        assert_allclose((x <= bounds)[1:].mean(0), ahead.cdf(bounds)[1:].mean(0), atol=0.03)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_long_sequence_gets_the_same_answers_as_its_beginning(name):
    """Only a long one is split into blocks, and has its quantiles bracketed on a grid."""
    model = fh.HMM(HALF, STICKY, FAMILIES[name])
    x = model.sample(40_000, seed=2).observations.astype(float)
    x[7] = np.nan
    long, short = model.predictive(x), model.predictive(x[:200])
    levels = np.random.default_rng(0).uniform(1e-6, 0.99, x.shape)
    found = long.quantile(levels)
    assert_allclose(found[:200], short.quantile(levels[:200]), rtol=1e-9, atol=1e-9)
    assert not (long.cdf(found) < levels - 1e-9).any()
    assert not (long.cdf(found - 1e-6) > levels).any() or name == "angles"
    assert_allclose(long.quantile(1 - 1e-9)[:200], short.quantile(1 - 1e-9), rtol=1e-9)
    assert_allclose(long.variance[:200], short.variance)
    assert_allclose(model.residuals(x, seed=0)[:200], model.residuals(x[:200], seed=0))


def test_the_residual_of_a_large_count_lies_between_the_tails_on_either_side_of_it():
    found = fh.HMM([1], [[1]], fh.Poisson([2])).residuals([40] * 100, seed=0)
    low, high = stats.norm.isf(stats.poisson.sf([39, 40], 2))
    assert low < found.min() < low + 0.02 and high - 0.1 < found.max() < high


def test_quantiles_of_counts_and_of_zeros_are_exact():
    ahead = fh.HMM([1], [[1]], fh.Poisson([[0.2, 40]])).predictive(np.zeros((1, 2)))
    for q in 0.001, 0.5, 0.9999:
        assert_array_equal(ahead.quantile(q)[0], stats.poisson.ppf(q, [0.2, 40]))
    assert fh.HMM([1], [[1]], fh.Gamma([2], [1], [0.3])).predictive([1]).quantile(0.2) == 0


def test_residuals_keep_their_size_far_in_both_tails():
    found = fh.HMM([1], [[1]], fh.Gaussian([0], [1])).residuals([-30, 30, np.nan])
    assert_allclose(found[:, 0], [-30, 30, np.nan])


def test_results_have_the_form_of_the_input(rng):
    batch = LEVELS.sample([4, 0, 7], seed=0).observations
    together = LEVELS.predictive(batch, steps=1)
    for n, x in enumerate(batch):
        assert_allclose(together.mean[n], LEVELS.predictive(x, steps=1).mean)
    assert_allclose(np.concatenate(together.cdf(together.quantile(0.3))), 0.3)
    assert LEVELS.residuals(np.zeros((2, 5, 1))).shape == (2, 5, 1)

    rows = pd.DataFrame({"t": np.arange(7), "y": batch[2][:, 0]}).sample(frac=1, random_state=0)
    shuffled = LEVELS.residuals(fh.Sequences.from_table(rows, ["y"], time="t"))
    assert_allclose(shuffled, LEVELS.residuals(batch[2])[rows["t"]])


def test_what_cannot_be_predicted_is_refused_with_a_cure():
    lagged = fh.HMM(HALF, STICKY, FAMILIES["lags"])
    assert np.isfinite(lagged.predictive([1.0, 2.0], steps=2).mean[1:]).all()

    driven = fh.HMM(HALF, fh.Logistic(np.zeros((2, 2, 2))), LEVELS.emission)
    with pytest.raises(ValueError, match="Append those steps to x"):
        driven.predictive(fh.Sequences([1.0], covariates=[0]), steps=1)
    assert driven.predictive(fh.Sequences([1, np.nan], covariates=[0, 1])).mean[1] == 1.5


def test_a_median_of_zero_is_exact_in_a_long_sequence():
    model = fh.HMM([1], [[1]], fh.Gaussian([0], [1]))
    assert_array_equal(model.predictive(np.zeros(2100)).quantile(0.5), 0.0)


@pytest.mark.parametrize("n", [300, 2100, 66_000])
def test_own_marginals_may_have_constant_bounds_and_varying_parameters(n):
    class Counts(fh.Marginals):
        low, high = np.zeros(()), np.full((), np.inf)

    class Exposed(fh.Emission):
        parameters = {"rates": fh.Parameter("K", "positive")}
        n_regressors = 1

        def log_density(self, x):
            return stats.poisson.logpmf(x[:, :1], self.rates * x[:, 1:])

        def marginals(self, x):
            return Counts(stats.poisson(self.rates[:, None] * x[:, 1:, None]))

    exposures = np.random.default_rng(0).uniform(1, 5, (n, 1))
    counts, truth = np.round(exposures), stats.poisson(2 * exposures)
    model = fh.HMM([1], [[1]], Exposed([2]))
    predictive = model.predictive(fh.Sequences(counts, regressors=exposures))
    assert_allclose(predictive.cdf(counts), truth.cdf(counts))
    assert_array_equal(predictive.quantile(0.3), truth.ppf(0.3))


@pytest.mark.parametrize("n", [3, 2100])
def test_the_quantile_at_the_probability_of_zero_is_zero(n):
    model = fh.HMM([1], [[1]], fh.Gamma([1000], [1], zeros=[0.875]))
    assert_array_equal(model.predictive(np.zeros(n)).quantile(0.875), 0.0)


@pytest.mark.parametrize("name", ["mean", "variance"])
def test_changing_a_result_does_not_change_later_results(name):
    ahead = LEVELS.predictive([0.0, 1.0])
    before = getattr(ahead, name).copy()
    getattr(ahead, name)[:] = 7
    assert_array_equal(getattr(ahead, name), before)
