"""Standard errors against published ones, closed forms and a Hessian of the plain likelihood."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import fasthmm as fh
from fasthmm.fitting.uncertainty import chart
from tests.parameters.test_declarations import Fading, Normal
from tests.support import shared_data, shared_json

HALF, STICKY = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]
LEVELS = fh.HMM(HALF, STICKY, fh.Gaussian([0, 3], [1, 2]))
X = LEVELS.sample([60] * 12, seed=0).observations


class Laplace(fh.Emission):
    parameters = {"centres": fh.Parameter("K"), "scales": fh.Parameter("K", "positive")}

    def log_density(self, x):
        return -abs(x - self.centres) / self.scales - np.log(self.scales)


class Linear(fh.Emission):
    """A user's own regression on two regressors."""

    parameters = {"coefficients": fh.Parameter("K, 3"), "scales": fh.Parameter("K", "positive")}
    n_regressors = 2

    def standardised(self, x):
        means = self.coefficients[:, 0] + x[:, 1:] @ self.coefficients[:, 1:].T
        return (x[:, :1] - means) / self.scales

    def log_density(self, x):
        return -0.5 * self.standardised(x) ** 2 - np.log(self.scales)


class Median(Linear):
    def log_density(self, x):
        return -abs(self.standardised(x)) - np.log(self.scales)


class Counts(fh.Emission):
    parameters = {"coefficients": fh.Parameter("K, 3")}
    n_regressors = 2

    def log_density(self, x):
        log_rates = self.coefficients[:, 0] + x[:, 1:] @ self.coefficients[:, 1:].T
        return x[:, :1] * log_rates - np.exp(log_rates)


def one_state(emission, data):
    return fh.HMM([1], [[1]], emission).fit(data).uncertainty(data)


def least_squares_errors(regressors, weights=1.0):
    """By QR, for residuals with a variance of 1 / weights."""
    design = np.c_[np.ones(len(regressors)), regressors] * np.sqrt(np.c_[weights])
    return np.linalg.norm(np.linalg.inv(np.linalg.qr(design, "r")), axis=1)


def table(name):
    return pd.read_csv(shared_data(f"{name}/{name}.csv"))


def assert_errors(found, expected):
    assert_allclose(np.squeeze(found), np.squeeze(expected), rtol=1e-3, atol=1e-9)


def test_tinnitus():
    x, published = table("tinnitus")["arousal"], shared_json("tinnitus/reference.json")["published"]
    fit = fh.fit(x, 2, fh.Poisson, start="stationary", seed=0)
    assert_allclose([fit.log_likelihood, fit.aic, fit.bic], [-168.5361, 345.0721, 354.9357], 1e-6)
    for name, errors in fit.uncertainty(x).standard_errors.items():
        assert_errors(errors, published["fit"][f"se_{name}"])


@pytest.mark.parametrize(("k", "entry"), [(2, "two_states"), (3, "three_states")])
def test_earthquakes_and_a_transition_on_the_boundary(k, entry):
    x = table("earthquakes")["count"]
    expected = shared_json("earthquakes/stationary.json")["computed"][entry]
    fit = fh.fit(x, k, fh.Poisson, start="stationary", seed=0)
    assert_allclose(fit.log_likelihood, expected["log_likelihood"], atol=1e-4)
    found = fit.uncertainty(x)
    assert found.undetermined == ({"transitions[2, 0]": "on a boundary"} if k == 3 else {})
    for name, errors in found.standard_errors.items():
        assert_errors(np.nan_to_num(errors), expected[f"se_{name}"])
    assert ("on a boundary" in repr(found)) == (k == 3)


@pytest.mark.parametrize(
    ("entry", "lags", "regressors"),
    [("intercept", 0, None), ("lag", 1, None), ("taylor_rule", 1, ["ogap", "inf"])],
)
def test_federal_funds(entry, lags, regressors):
    expected = shared_json("fed_funds/reference.json")["published"][entry]
    rows = table("fed_funds")[max(expected["first_row"] - lags, 0) :]
    data = fh.Sequences(rows["fedfunds"], regressors=regressors and rows[regressors])
    fit = fh.fit(data, 2, fh.Regression, lags=lags, covariance="tied", start="stationary", seed=0)
    assert_allclose(fit.log_likelihood, expected["log_likelihood"], atol=1e-4)
    errors = fit.uncertainty(data).standard_errors
    order = np.argsort(fit.model.emission.coefficients[:, 0, 0])
    theirs = np.argsort(np.array(expected["coefficients"])[:, 0])
    assert_errors(errors["coefficients"][order], np.array(expected["se_coefficients"])[theirs])
    assert_errors(
        errors["transitions"][order, 0], np.array(expected["se_transitions_to_state_0"])[theirs]
    )


def test_response_times_with_a_covariate():
    rows = table("speed")
    expected = shared_json("speed/reference.json")["computed"]["rt_with_covariate"]
    z = (rows["pacc"] - rows["pacc"].mean()) / rows["pacc"].std()
    data = fh.Sequences(rows["rt"], covariates=z.shift(1))
    fit = fh.fit(data, 2, fh.Gaussian, start="free", seed=0)
    errors, sds = fit.uncertainty(data).standard_errors, np.sqrt(fit.model.emission.covariances)
    assert_errors(errors["means"], expected["se_means"])
    assert_errors(errors["covariances"] / (2 * sds), expected["se_sds"])
    assert_errors(errors["transitions"][[0, 1], [1, 0]], expected["se_logits"])
    assert np.isnan(errors["start"]).all() and not errors["transitions"][[0, 1], [0, 1]].any()


def test_elk():
    rows, expected = table("elk"), shared_json("elk/intervals.json")["computed"]["as_in_csv"]
    rows["z"] = (rows["dist_water"] - rows["dist_water"].mean()) / rows["dist_water"].std()
    data = fh.Sequences.from_table(rows, ["step_km", "angle"], by="ID", covariates=["z"])
    fit = fh.fit(data, 2, [fh.Gamma, fh.VonMises], start="free", seed=0)
    assert_allclose(fit.log_likelihood, expected["log_likelihood"], atol=1e-3)
    found = fit.uncertainty(data)
    errors, values = found.standard_errors, found.estimates
    for ours, theirs in (
        ("0.means", "step_mean"),
        ("0.sds", "step_sd"),
        ("1.concentrations", "concentration"),
    ):
        assert_errors(errors[ours] / values[ours], expected[f"se_log_{theirs}"])
    assert_errors(errors["1.means"], expected["se_angle_mean"])
    assert_errors(errors["transitions"][0, 1], expected["se_logit_0_to_1"])
    assert found.undetermined == {"0.zeros[1, 0]": "on a boundary"}


def test_one_state_has_the_textbook_errors(rng):
    x = rng.multivariate_normal([1, 1e6], [[2, 900], [900, 1e6]], 400)
    fit = fh.fit(x, 1, fh.Gaussian, covariance="full")
    found, (matrix,) = fit.uncertainty(x), fit.model.emission.covariances
    assert_errors(found.standard_errors["means"], np.sqrt(matrix.diagonal() / 400))
    wishart = (matrix**2 + np.outer(matrix.diagonal(), matrix.diagonal())) / 400
    assert_errors(found.standard_errors["covariances"], np.sqrt(wishart))
    assert_allclose(found.covariance[2:4, 2:4], matrix / 400, 1e-4)


def test_a_model_with_ends_labels_and_pseudocounts_has_the_multinomials_errors():
    truth = fh.HMM(HALF, [[0.7, 0.2], [0.3, 0.5]], fh.Categorical(STICKY), [0.1, 0.2])
    x, states = truth.sample([None] * 60, seed=0)
    fit = truth.fit(x, labels=states, pseudocount=2)
    errors, counts = (
        fit.uncertainty(x, labels=states).standard_errors,
        truth.statistics(x, labels=states),
    )
    exits, totals = np.c_[fit.model.transitions, fit.model.end], counts.visits[:, None]
    assert_errors(
        np.c_[errors["transitions"], errors["end"]], np.sqrt(exits * (1 - exits) / (totals + 6))
    )
    probs = fit.model.emission.probs
    assert_errors(errors["probs"], np.sqrt(probs * (1 - probs) / (totals + 4)))


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_errors_follow_the_units_in_built_in_and_users_families(scale):
    plain = LEVELS.fit(X).uncertainty(X).standard_errors
    x, centres = [scale * part for part in X], np.array([0, 3]) * scale
    for emission, name in [
        (fh.Gaussian(centres, [scale**2] * 2), "means"),
        (Normal(centres, [scale] * 2), "centres"),
    ]:
        errors = fh.HMM(HALF, STICKY, emission).fit(x).uncertainty(x).standard_errors
        assert_errors(errors[name] / scale, plain["means"])
        assert_errors(errors["transitions"], plain["transitions"])


def test_means_far_from_zero_keep_their_errors():
    x = [part + 1e12 for part in X]
    errors = fh.HMM(HALF, STICKY, fh.Gaussian([1e12, 1e12 + 3], [1, 2])).fit(x).uncertainty(x)
    expected = LEVELS.fit(X).uncertainty(X).standard_errors["means"]
    assert_allclose(errors.standard_errors["means"], expected, 0.02)


def test_a_users_transitions_against_the_curvature_of_the_likelihood(rng):
    gaps = rng.exponential(size=400)
    truth = fh.HMM(HALF, Fading(0.5, [0.3, 0.7]), LEVELS.emission)
    data = fh.Sequences(truth.sample(400, seed=0, covariates=gaps)[0], covariates=gaps)
    fit = truth.fit(data, frozen=["start", "emission", "transitions.shares"])
    rate = fit.model.transitions.rate
    scores = [
        fh.HMM(HALF, Fading(rate + h, [0.3, 0.7]), LEVELS.emission).log_likelihood(data)
        for h in (-1e-3, 0, 1e-3)
    ]
    errors = fit.uncertainty(data).standard_errors
    assert_errors(errors["transitions.rate"], 1e-3 / np.sqrt(-np.diff(scores, 2)))
    assert not any(errors[name].any() for name in ("start", "means", "transitions.shares"))


def test_batches_and_weights():
    whole, parts = LEVELS.fit(X).uncertainty(X), fh.Batches([X[:5], X[5:]])
    assert_allclose(LEVELS.fit(parts).uncertainty(parts).covariance, whole.covariance, 1e-3, 1e-8)
    weights = np.full(12, 4)
    fourfold = LEVELS.fit(X, weights=weights).uncertainty(X, weights=weights)
    assert_errors(2 * fourfold.standard_errors["means"], whole.standard_errors["means"])


def test_what_is_not_identified_is_named_and_spoils_nothing_else():
    transitions = [[0.9, 0.1, 0], [0.2, 0.8, 0], [0.3, 0.3, 0.4]]
    spare = fh.HMM([0.5, 0.5, 0], transitions, fh.Gaussian([0, 3, 9], [1, 2, 1]))
    with pytest.warns(fh.FitWarning, match="no observations are assigned"):
        found = spare.fit(X).uncertainty(X)
    assert (
        found.undetermined["means[2, 0]"]
        == found.undetermined["transitions[2, 0]"]
        == "not identified"
    )
    assert_errors(
        found.standard_errors["means"][:2], LEVELS.fit(X).uncertainty(X).standard_errors["means"]
    )


def test_collinear_regressors_lose_only_their_own_errors(rng):
    a, b = rng.normal(size=(2, 300))
    y = 1 + a - b + rng.normal(size=300)
    plain, doubled = (fh.Sequences(y, regressors=r) for r in (np.c_[a, b], np.c_[a, b, 2 * b]))
    errors, expected = (
        fh.fit(data, 1, fh.Regression).uncertainty(data).standard_errors["coefficients"].ravel()
        for data in (doubled, plain)
    )
    assert_errors(errors[:2], expected[:2])
    assert np.isnan(errors[2:]).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("role", ["covariates", "regressors"])
def test_a_column_that_is_redundant_but_for_rounding_has_no_error(rng, role):
    other, celsius = rng.normal([[0], [10]], [[1], [5]], (2, 1500))
    columns = np.c_[other, celsius, 1.8 * celsius + 32].astype(np.float32)
    truth = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Gaussian([0, 3], [1, 1]))
    x = truth.sample(1500, seed=0).observations
    family, name = fh.Gaussian, "transitions"
    if role == "regressors":
        family, name = fh.Regression, "coefficients"
    errors, expected = (
        fh.fit(data, 2, family, seed=0).uncertainty(data).standard_errors
        for data in (fh.Sequences(x, **{role: own}) for own in (columns, columns[:, :2]))
    )
    assert np.isnan(errors[name][0, -1, [0, 2, 3]]).all()
    assert_errors(errors[name][..., 1], expected[name][..., 1])
    assert_errors(errors["covariances"], expected["covariances"])


@pytest.mark.parametrize(("scale", "offset"), [(1e9, 0), (1e-9, 0), (1, 500), (1, 1e7)])
def test_a_regressors_units_and_offset(rng, scale, offset):
    a = rng.normal(size=300)
    y, design = 1 + a + rng.normal(size=300), np.c_[np.ones(300), a]
    data = fh.Sequences(y, regressors=scale * (a + offset))
    fit = fh.fit(data, 1, fh.Regression)
    errors = fit.uncertainty(data).standard_errors["coefficients"]
    change = np.array([[1, -offset], [0, 1 / scale]])
    textbook = change @ np.linalg.inv(design.T @ design) @ change.T * fit.model.emission.covariances
    assert_allclose(errors.ravel(), np.sqrt(textbook.diagonal()), 1e-3)


def test_intervals_keep_to_each_range():
    x = X[0][:25]
    found = fh.fit(x, 2, fh.Gaussian, seed=0).uncertainty(x)
    for name, (low, high) in found.intervals(0.999).items():
        is_known = ~np.isnan(low)
        assert_array_equal(is_known, ~np.isnan(found.standard_errors[name]))
        assert ((low < found.estimates[name]) & (found.estimates[name] < high))[is_known].all()
        assert name == "means" or (low[is_known] >= 0).all()
        assert name in ("means", "covariances") or (high[is_known] <= 1).all()


def test_other_data_is_refused_and_an_unfinished_fit_is_told():
    with pytest.raises(ValueError, match="not the data of this fit"):
        LEVELS.fit(X).uncertainty(X[1:])
    with pytest.warns(fh.FitWarning, match="short of a maximum"):
        LEVELS.fit(X, max_iter=0, tol=None).uncertainty(X)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_curvature_that_overflows_is_taken_again_over_a_wider_step():
    x = np.zeros(30)
    assert 0 < fh.fit(x, 1, Laplace, seed=0).uncertainty(x).standard_errors["centres"] < 1e-100


YEARS = np.linspace(1990, 2020, 400)
A, B = np.random.default_rng(1).normal(size=(2, 400))


@pytest.mark.parametrize(
    "regressors",
    [np.c_[YEARS, YEARS**2], np.c_[A + 3e5, 1e-9 * B], np.c_[1e12 * A, A + 1e-4 * B]],
    ids=["square", "origin", "correlation"],
)
def test_errors_of_regressions_are_those_of_least_squares(rng, regressors):
    data = fh.Sequences(A + rng.normal(size=400), regressors=regressors)
    fit = fh.fit(data, 1, fh.Regression)
    sd = np.sqrt(fit.model.emission.covariances.item())
    own = Linear(fit.model.emission.coefficients[:, 0], [sd])
    for found in fit.uncertainty(data), one_state(own, data):
        assert_errors(found.standard_errors["coefficients"] / least_squares_errors(regressors), sd)


@pytest.mark.parametrize("origin", [2020, 3e5])
def test_the_origin_of_covariates_and_regressors_changes_only_the_intercepts_errors(rng, origin):
    c = rng.normal(size=1500)
    rising = fh.Logistic([[[0, 0], [-3, 1]], [[-2, -1], [0, 0]]])
    truth = fh.HMM(HALF, rising, fh.Regression([[0, 1], [5, -1]], [1, 1]))
    x = truth.sample(1500, seed=0, covariates=c, regressors=c).observations

    def errors(shift):
        data = fh.Sequences(x, covariates=c + shift, regressors=c + shift)
        fit = fh.fit(data, 2, fh.Regression, seed=0)
        found = fit.uncertainty(data).standard_errors
        order = np.argsort(fit.model.emission.coefficients[:, 0, 1])
        slopes = found["transitions"][..., 1].sum(1), found["coefficients"][:, 0, 1]
        return np.c_[*slopes, found["covariances"]][order]

    assert_errors(errors(origin), errors(0))


def test_a_var_in_levels_against_statsmodels(rng):
    statsmodels = pytest.importorskip("statsmodels.tsa.api")
    walk = rng.normal(size=(600, 1)).cumsum(0)
    x = walk + 0.01 * rng.normal(size=(600, 2))
    fit = fh.fit(x + 1e6, 1, fh.Regression, lags=2, covariance="full", max_iter=5, tol=None)
    expected = statsmodels.VAR(x).fit(2).stderr.T * np.sqrt((598 - 5) / 598)
    assert_errors(
        fit.uncertainty(x + 1e6).standard_errors["coefficients"][..., 1:], expected[:, 1:]
    )


def test_a_switching_regression_on_years_against_statsmodels():
    statsmodels = pytest.importorskip("statsmodels.tsa.api")
    truth = fh.HMM("stationary", STICKY, fh.Regression([[-200, 0.1], [405, -0.2]], [0.2, 0.4]))
    x = truth.sample(400, seed=0, regressors=YEARS).observations
    data = fh.Sequences(x, regressors=YEARS)
    fit = truth.fit(data)
    lines, errors = fit.model.emission, fit.uncertainty(data).standard_errors
    peer = statsmodels.MarkovRegression(x, 2, exog=YEARS - 2005, switching_variance=True)
    levels, slopes = lines.coefficients[:, 0] @ [1, 2005], lines.coefficients[:, 0, 1]
    point = np.r_[fit.model.transitions[:, 0], levels, slopes, lines.covariances[:, 0]]
    expected = np.sqrt(np.linalg.inv(-peer.hessian(point)).diagonal())
    assert_errors(errors["transitions"][:, 0], expected[:2])
    assert_errors(np.r_[errors["coefficients"][..., 1], errors["covariances"]], expected[4:])


def test_strongly_correlated_columns_have_the_textbook_errors():
    x = np.c_[A, A + 1e-4 * B, 1e6 * YEARS]
    fit = fh.fit(x, 1, fh.Gaussian, covariance="full")
    errors, (matrix,) = fit.uncertainty(x).standard_errors, fit.model.emission.covariances
    assert_errors(errors["means"], np.sqrt(matrix.diagonal() / 400))
    wishart = (matrix**2 + np.outer(matrix.diagonal(), matrix.diagonal())) / 400
    assert_errors(errors["covariances"], np.sqrt(wishart))


def test_a_full_set_of_dummies_spoils_the_intercept_but_no_other_slope(rng):
    dummies = np.eye(3)[rng.integers(3, size=400)]
    data = fh.Sequences(A, regressors=np.c_[dummies, YEARS + 1e6])
    fit = fh.fit(data, 1, fh.Regression)
    errors = fit.uncertainty(data).standard_errors["coefficients"].ravel()
    expected = least_squares_errors(np.c_[dummies[:, 1:], YEARS])[-1]
    assert np.isnan(errors[:4]).all()
    assert_errors(errors[4], expected * np.sqrt(fit.model.emission.covariances))


@pytest.mark.parametrize("is_baseline", [False, True])
def test_a_coefficient_at_infinity_spoils_no_other_error(rng, is_baseline):
    is_silent = rng.random(400) < 0.1
    x = rng.poisson(np.exp(1 + 0.3 * A) * ~is_silent)
    data = fh.Sequences(x, regressors=np.c_[is_silent != is_baseline, A])
    found = one_state(Counts([[0, 0, 0]]), data)
    (errors,), (coefficients,) = (
        own["coefficients"] for own in (found.standard_errors, found.estimates)
    )
    rates = np.exp(np.c_[np.ones(400), is_silent != is_baseline, A] @ coefficients)
    # At the maximum, the residuals are orthogonal to the regressors.
    assert_allclose((x - rates) @ np.c_[np.ones(400), A], 0, atol=0.05)
    intercept, slope = least_squares_errors(A[~is_silent], rates[~is_silent])
    assert_errors(errors, [np.nan if is_baseline else intercept, np.nan, slope])


def test_a_coefficient_that_stopped_on_its_way_to_infinity_has_no_error():
    is_silent = np.arange(400) % 10 == 0
    data = fh.Sequences(3 * ~is_silent, regressors=np.c_[is_silent, A])

    class Stopped(Counts):
        def update(self, statistics):
            return self

    found = one_state(Stopped([[np.log(3), -10, 0]]), data)
    assert found.undetermined == {"coefficients[0, 1]": "not identified"}


@pytest.mark.filterwarnings("ignore::fasthmm.FitWarning")
def test_separation_spoils_only_its_own_slope(rng):
    covariates = np.c_[rng.normal(size=2000), rng.random(2000) < 0.1]
    blocked = fh.Logistic([[[0, 0, 0], [-2, 1, -30]], [[-2, -1, 0], [0, 0, 0]]])
    truth = fh.HMM(HALF, blocked, fh.Gaussian([0, 12], [1, 1]))
    x, states = truth.sample(2000, seed=0, covariates=covariates)
    covariates[:, 0] += 2020
    data = fh.Sequences(x, covariates=covariates)
    fit = fh.fit(data, 2, fh.Gaussian, seed=0)
    found = fit.uncertainty(data)
    assert found.undetermined == {"transitions[0, 1, 2]": "not identified"}
    rows = covariates[1:][(states[:-1] == 0) & (covariates[1:, 1] == 0)]
    chances = fit.model.transitions.matrices(rows)[:, 0, 1]
    expected = least_squares_errors(rows[:, 0], chances * (1 - chances))
    assert_errors(found.standard_errors["transitions"][0, 1, :2], expected)


def test_a_curved_ridge_is_not_identified():
    class Product(fh.Emission):
        parameters = {"terms": fh.Parameter("K, 2"), "sds": fh.Parameter("K", "positive")}

        def log_density(self, x):
            return -0.5 * ((x - self.terms.prod(1)) / self.sds) ** 2 - np.log(self.sds)

    errors = one_state(Product([[1, 2]], [1]), 3 + A).standard_errors
    assert np.isnan(errors["terms"]).all()
    assert_errors(errors["sds"], A.std() / np.sqrt(800))


def test_a_parameter_on_the_edge_of_the_support_has_no_error(rng):
    class Uniform(fh.Emission):
        parameters = {"ends": fh.Parameter("K", "positive")}

        def log_density(self, x):
            return np.where(x <= self.ends, -np.log(self.ends), -np.inf)

    x = rng.random(100)
    assert one_state(Uniform([x.max()]), x).undetermined == {"ends[0]": "not identified"}


def test_a_density_with_a_kink_has_its_asymptotic_errors(rng):
    """The error of a median of n Laplace values is their scale over the root of n."""
    ratios = []
    for x in rng.laplace(size=(20, 301)):
        errors = one_state(Laplace([0], [1]), x).standard_errors
        ratios.append(np.r_[errors["centres"], errors["scales"]] * np.sqrt(301))
    assert_allclose(ratios, 1, atol=0.45)
    assert_allclose(np.mean(ratios, 0), 1, atol=0.1)


@pytest.mark.parametrize("origin", [0, 2020])
def test_a_median_regression_has_its_asymptotic_errors(rng, origin):
    statsmodels = pytest.importorskip("statsmodels.api")
    y, regressors = 1 + A + rng.laplace(size=400), np.c_[A + origin, B]
    best = statsmodels.QuantReg(y, np.c_[np.ones(400), A, B]).fit(p_tol=1e-9).params
    start = Median([best - [origin * best[1], 0, 0]], [1])
    errors = one_state(start, fh.Sequences(y, regressors=regressors)).standard_errors
    assert_allclose(errors["coefficients"][0], least_squares_errors(regressors), 0.35)


def test_a_fit_whose_update_stalls_is_told_by_the_curvature():
    class Stalled(Normal):
        def update(self, statistics):
            return self

    with pytest.warns(fh.FitWarning, match="short of a maximum"):
        one_state(Stalled([0.3], [1]), A)


@pytest.mark.parametrize(
    ("transitions", "end", "emission"),
    [
        ([[0.7, 0.2], [0.3, 0.5]], [0.1, 0.2], fh.Categorical(STICKY)),
        (csr_array([[0.7, 0.2], [0, 0.8]]), [0.1, 0.2], fh.Bernoulli([0.1, 0.8])),
        (fh.StayOrJump([0.1, 0.2], HALF), None, fh.Tied(fh.Categorical(STICKY), [1, 0])),
        (fh.Logistic([[[0, 0], [-2, 1]], [[-2, -1], [0, 0]]]), None, fh.Categorical(STICKY)),
        (STICKY, None, fh.Independent(fh.Categorical(STICKY), fh.Gaussian([0, 3], [1, 1]))),
    ],
)
def test_a_pseudocount_needs_no_differences_of_the_objective(
    monkeypatch, transitions, end, emission
):
    """Those take a time that grows as the square of the number of parameters."""
    truth = fh.HMM(HALF, transitions, emission, end)
    if isinstance(transitions, fh.Logistic):
        x = fh.Sequences(truth.sample(400, seed=0, covariates=A).observations, covariates=A)
    else:
        x = truth.sample([20 if end is None else None] * 30, seed=0).observations
    fit, pairs = truth.fit(x, pseudocount=3), []
    at_corners = chart.LocalCoordinates.at_corners

    def counted(self, steps, own):
        pairs.extend(own)
        return at_corners(self, steps, own)

    monkeypatch.setattr(chart.LocalCoordinates, "at_corners", counted)
    exact = fit.uncertainty(x).covariance
    assert not pairs
    for part in fit.model._core.transitions, emission:
        monkeypatch.setattr(type(part), "_prior_gradient", lambda self: {})
    assert_allclose(exact, fit.uncertainty(x).covariance, 2e-3, 1e-6)
    assert pairs


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("level", [1e11, 1e13])
def test_rounding_of_huge_counts_does_not_look_like_an_unfinished_fit(level, rng):
    z = rng.normal(size=(2000, 1))
    counts = rng.poisson(level * np.exp(0.3 * z[:, 0]))
    data, design = fh.Sequences(counts, regressors=z), np.c_[np.ones(len(z)), z]
    found = fh.fit(data, 1, fh.GLM, distribution="poisson").uncertainty(data)
    expected = np.linalg.inv(design.T * counts @ design).diagonal() ** 0.5
    assert_allclose(found.standard_errors["coefficients"].ravel(), expected, rtol=1e-2)
