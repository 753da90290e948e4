"""Generalised linear models, against scipy.stats, statsmodels and a published GLM-HMM."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import fasthmm as fh
from tests.support import shared_data, shared_json

HALF, STICKY = [0.5, 0.5], [[0.97, 0.03], [0.04, 0.96]]
LINES = np.array([[[-0.5, 1.0, 0.2], [1.0, -0.3, 0.0]], [[2.0, -0.8, 0.4], [-1.0, 0.5, 0.6]]])
TRUTHS = {
    "bernoulli": fh.GLM(LINES, "bernoulli"),
    "poisson": fh.GLM(LINES + [2, 0, 0], "poisson"),
    "negative_binomial": fh.GLM(LINES + [2, 0, 0], "negative_binomial", [[0.5, 0.1], [0.2, 1]]),
    "gamma": fh.GLM(LINES, "gamma", [[0.5, 0.1], [0.2, 2]]),
    "categorical": fh.GLM(np.insert(LINES, 0, 0, axis=1), "categorical"),
}
EACH = pytest.mark.parametrize("name", TRUTHS)


def hmm(emission):
    return (
        fh.HMM(HALF, STICKY, emission) if emission.n_states == 2 else fh.HMM([1], [[1]], emission)
    )


def draw(emission, n=1500, seed=0):
    z = np.random.default_rng(seed).normal(size=(n, emission.n_regressors))
    return hmm(emission).sample(n, regressors=z, seed=seed).observations.astype(float), z


def log_densities(emission, y, z):
    linear = np.einsum("kdf,tf->tkd", emission.coefficients, np.insert(z, 0, 1, axis=1))
    y, mean, name = y[:, None], np.exp(linear), emission.distribution
    if name == "categorical":
        terms = special.log_softmax(linear, 2) * (y == np.arange(linear.shape[2]))
    elif name == "bernoulli":
        terms = special.log_expit((2 * y - 1) * linear)
    elif name == "poisson":
        terms = stats.poisson.logpmf(y, mean)
    elif name == "gamma":
        terms = stats.gamma.logpdf(y, 1 / emission.dispersions, scale=mean * emission.dispersions)
    else:
        size = 1 / emission.dispersions
        terms = stats.nbinom.logpmf(y, size, size / (size + mean))
    return np.nansum(terms, 2)


def first_column(emission):
    """One state, and unless it is categorical one feature."""
    rows = slice(None if emission.distribution == "categorical" else 1)
    dispersions = None if emission.dispersions is None else emission.dispersions[:1, :1]
    return fh.GLM(emission.coefficients[:1, rows], emission.distribution, dispersions)


@EACH
def test_the_density_with_missing_values_and_regressors(name):
    y, z = draw(TRUTHS[name], 301)
    y[::7, 0], z[::11, 1] = np.nan, np.nan
    expected = log_densities(TRUTHS[name], y, z)
    assert_allclose(TRUTHS[name].log_density(np.c_[y, z]), expected, rtol=1e-11, atol=1e-12)


@EACH
def test_samples_have_the_right_distribution(name):
    y, z = draw(truth := first_column(TRUTHS[name]), 20_000)
    fit = hmm(truth).fit(data := fh.Sequences(y, regressors=z))
    assert 2 * (fit.log_likelihood - fit.history[0]) < stats.chi2.isf(1e-3, fit.n_parameters)
    if name != "categorical":
        assert stats.kstest(hmm(truth).residuals(data, seed=1).ravel(), "norm").pvalue > 1e-3


@EACH
@pytest.mark.parametrize("origin", [0, 2020])
def test_one_state_is_statsmodels_glm(name, origin):
    sm = pytest.importorskip("statsmodels.api")
    y, z = draw(first_column(TRUTHS[name]))
    design, data = sm.add_constant(z), fh.Sequences(y, regressors=z + origin)
    fit = fh.fit(data, 1, fh.GLM, distribution=name, tol=1e-12)
    emission, errors = fit.model.emission, fit.uncertainty(data).standard_errors
    if name == "gamma":
        family = sm.families.Gamma(sm.families.links.Log())
        theirs = sm.GLM(y[:, 0], design, family).fit(
            method="newton", scale=emission.dispersions.item()
        )
    else:
        kinds = {"bernoulli": sm.Logit, "poisson": sm.Poisson, "categorical": sm.MNLogit}
        theirs = kinds.get(name, sm.NegativeBinomial)(y[:, 0], design)
        theirs = theirs.fit(method="newton", maxiter=100, disp=False)
    first = int(name == "categorical")
    expected, expected_errors = (own[:3].T.reshape(-1, 3) for own in (theirs.params, theirs.bse))
    assert fit.log_likelihood == pytest.approx(theirs.llf, abs=1e-6)
    assert_allclose(emission.coefficients[0, first:, 1:], expected[:, 1:], atol=1e-5)
    columns = slice(1 if origin else 0, None)
    assert_allclose(errors["coefficients"][0, first:, columns], expected_errors[:, columns], 1e-3)
    if name == "negative_binomial":
        assert emission.dispersions.item() == pytest.approx(theirs.params[3], rel=1e-4)
        assert errors["dispersions"].item() == pytest.approx(theirs.bse[3], rel=1e-3)


@EACH
@pytest.mark.filterwarnings("error")
def test_every_way_to_fit_finds_the_maximum(name, tmp_path, python_passes):
    truth, (y, z) = hmm(TRUTHS[name]), draw(TRUTHS[name])
    y[::9, -1] = np.nan
    data = fh.Sequences(y, [700, 800], regressors=z)
    fit = truth.fit(data)
    assert len(python_passes) <= 1

    def loss(vector):
        coefficients, logs = np.split(vector, [emission.coefficients.size])
        dispersions = np.exp(logs).reshape(2, 2) if logs.size else None
        other = fh.GLM(coefficients.reshape(2, -1, 3), name, dispersions)
        return -fh.HMM(fit.model.start, fit.model.transitions, other).log_likelihood(data).sum()

    emission = fit.model.emission
    logs = [] if emission.dispersions is None else np.log(emission.dispersions)
    polished = optimize.minimize(loss, np.append(emission.coefficients, logs))
    assert -polished.fun == pytest.approx(fit.log_likelihood, abs=2e-3)

    for other in (
        truth.fit(fh.Batches([data[:1], data[1:]])),
        truth.fit(data, tol=None, max_iter=300),
        fh.fit(data, 2, fh.GLM, distribution=name, start="free", seed=0),
    ):
        assert other.log_likelihood == pytest.approx(fit.log_likelihood, abs=5e-3)
    alone = truth.fit(data[1]).log_likelihood
    assert truth.fit_each(data)[1].log_likelihood == pytest.approx(alone, abs=1e-3)

    fit.model.save(tmp_path / "model.npz")
    loaded = fh.load(tmp_path / "model.npz")
    assert_array_equal(loaded.log_likelihood(data), fit.model.log_likelihood(data))
    assert loaded.n_parameters == fit.n_parameters


@EACH
@pytest.mark.parametrize("options", [{}, {"tol": None, "max_iter": 400}])
@pytest.mark.parametrize("in_batches", [False, True])
def test_a_poor_start_and_a_skewed_regressor_never_lower_the_objective(name, options, in_batches):
    truth, rng = first_column(TRUTHS[name]), np.random.default_rng(0)
    z = rng.lognormal(sigma=1.5, size=(400, 2)) / 10
    data = fh.Sequences(hmm(truth).sample(400, regressors=z, seed=0).observations, regressors=z)
    poor = hmm(fh.GLM(-3 * truth.coefficients - [6, 0, 0], name))
    fit = poor.fit(fh.Batches([data]) if in_batches else data, **options)
    assert np.diff(fit.history).min() > -1e-8
    assert fit.log_likelihood == pytest.approx(hmm(truth).fit(data).log_likelihood, abs=1e-3)


def test_an_offset_is_a_frozen_coefficient(rng, python_passes):
    sm = pytest.importorskip("statsmodels.api")
    z, exposure = 300 + rng.normal(size=500), rng.lognormal(5, 1, 500)
    y = rng.poisson(exposure * np.exp(-3 + 0.3 * (z - 300)))
    data = fh.Sequences(y, regressors=np.c_[z, np.log(exposure)])
    fit = hmm(fh.GLM([[0, 0, 1]], "poisson")).fit(
        data, frozen={"coefficients": [False, False, True]}, tol=1e-12
    )
    theirs = sm.GLM(y, sm.add_constant(z), sm.families.Poisson(), exposure=exposure).fit()
    assert_allclose(fit.model.emission.coefficients.ravel(), [*theirs.params, 1], rtol=1e-6)
    errors = fit.uncertainty(data).standard_errors["coefficients"].ravel()
    assert_allclose(errors, [*theirs.bse, 0], rtol=1e-3)


def test_a_frozen_intercept_is_that_at_regressors_of_0(rng):
    sm = pytest.importorskip("statsmodels.api")
    z = [1000, 0] + rng.normal(size=(500, 2))
    y = rng.poisson(np.exp(z @ [0.001, 0.5]))
    fit = hmm(fh.GLM([[0, 0, 0]], "poisson")).fit(
        fh.Sequences(y, regressors=z), frozen={"coefficients": [True, False, False]}, tol=1e-12
    )
    expected = sm.GLM(y, z, sm.families.Poisson()).fit().params
    assert_allclose(fit.model.emission.coefficients.ravel(), [0, *expected], rtol=1e-6)


@pytest.mark.parametrize("name", ["negative_binomial", "gamma"])
def test_shared_slopes_and_dispersions_under_a_prior(name):
    def make(v):
        return hmm(fh.GLM([[v[0], v[2]], [v[1], v[2]]], name, np.exp(v[[3, 3]])))

    truth = np.array([0.5, 2.5, 0.5, -1])
    y, z = draw(make(truth).emission)
    data = fh.Sequences(y, regressors=z)
    best = optimize.minimize(lambda v: v[2] ** 2 / 0.1**2 - make(v).log_likelihood(data), truth)
    fit = make(truth).fit(
        data,
        frozen=["start", "transitions"],
        equal={"coefficients": [0, 1], "dispersions": 1},
        prior_sds={"coefficients": [np.inf, 0.1]},
    )
    assert fit.history[-1] == pytest.approx(-best.fun, abs=1e-3) and fit.n_parameters == 4


@pytest.mark.parametrize("name", ["bernoulli", "poisson", "categorical"])
@pytest.mark.parametrize("n", [300, 100_000])
def test_separation_ends_soon_is_named_and_spoils_no_other_error(name, n):
    truth = first_column(TRUTHS[name])
    y, z = draw(truth, n)
    table = pd.DataFrame({"y": y[:, 0], "a": z[:, 0], "b": z[:, 1], "drug": np.arange(n) < 30})
    table.loc[table.drug, "y"] = 0
    data = fh.Sequences.from_table(table, "y", regressors=["a", "b", "drug"])
    with pytest.warns(
        fh.FitWarning, match="separation in state 0, in the coefficients of drug( for class 1, 2)?:"
    ):
        fit = fh.fit(data, 1, fh.GLM, distribution=name)
    others = fh.Sequences(y[30:], regressors=z[30:])
    expected = hmm(truth).fit(others).uncertainty(others).standard_errors["coefficients"]
    errors = fit.uncertainty(data).standard_errors["coefficients"]
    assert fit.converged and len(fit.history) < 40
    assert_allclose(errors[..., :3], expected, rtol=2e-3)
    assert not (errors[0, -1, 3] < 30)

    cured = fh.fit(data, 1, fh.GLM, distribution=name, prior_sds={"coefficients": 2.5})
    assert abs(cured.model.emission.coefficients).max() < 8


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("coefficients", [[-7, 0.5, 0], [0, 12, 0], [0, 0, 0]])
def test_rare_events_and_steep_slopes_are_no_separation(coefficients):
    y, z = draw(fh.GLM([coefficients], "bernoulli"), 20_000)
    assert fh.fit(fh.Sequences(y, regressors=z), 1, fh.GLM, distribution="bernoulli").converged


@pytest.mark.parametrize("extra", [lambda z: 0 * z, lambda z: 0.1 + 0 * z, lambda z: 2 * z - 70])
def test_a_redundant_regressor_changes_nothing(extra):
    y, z = draw(TRUTHS["poisson"])
    plain, padded = (
        fh.fit(fh.Sequences(y, regressors=own), 2, fh.GLM, distribution="poisson", seed=0)
        for own in (z, np.c_[z, extra(z[:, 0])])
    )
    assert padded.bic == pytest.approx(plain.bic, abs=1e-2)
    assert_allclose(padded.model.emission.coefficients[..., 3], 0, atol=1e-9)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: fh.GLM([[0, 1]], "gaussian"), "use fh.Regression"),
        (lambda: fh.GLM([[0, 1]], "poisson", [1]), "has no dispersions"),
        (lambda: fh.GLM([[0, 1]], "categorical"), "two or more classes"),
        (lambda: fh.fit([0, 1, 1], 1, fh.GLM), "needs distribution="),
        (lambda: fh.fit([0, 1, 2], 1, fh.GLM, distribution="bernoulli"), "2.* step 2.*0 or 1"),
        (lambda: fh.fit([1, 0, 2], 1, fh.GLM, distribution="gamma"), "step 1.*greater than 0"),
        (lambda: fh.fit([0, 1.5, 2], 1, fh.GLM, distribution="categorical"), "1.5 at .* step 1"),
        (lambda: fh.fit([0, 1, 9999], 1, fh.GLM, distribution="categorical"), "Number them"),
        (
            lambda: fh.fit([0, 1], 1, fh.GLM, distribution="categorical", n_classes=300),
            "n_classes is 300",
        ),
        (lambda: fh.GLM([0, 1], "poisson"), r"shape \(2,\), .* or \(K, 1 \+ R\)"),
        (lambda: fh.GLM([0, 1], "categorical"), r"shape \(2,\), .*\(K, M, 1 \+ R\)"),
        (lambda: fh.Regression([0, 1], [1, 1]), r"shape \(2,\), .*\(K, 1 \+ lags \+ R\)"),
        (
            lambda: fh.GLM([[0, 1]], "bernoulli").sample([0], np.random.default_rng(0), [[np.nan]]),
            r"predictors\[0, 0\] is nan",
        ),
        (lambda: fh.GLM([[0, 1]], "poisson").log_density([[1, np.inf]]), "column 1.*finite"),
    ],
)
def test_bad_input_is_named(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()


def bolkan():
    table = pd.read_csv(shared_data("bolkan_glm_hmm/choices.csv.gz"))
    table["cues"] /= 6.5
    return fh.Sequences.from_table(table, "right", by="session", regressors=list(table)[3:])


@pytest.mark.parametrize(("key", "sd"), [("ridge_1", 1.0), ("maximum_likelihood", np.inf)])
def test_the_glm_hmm_of_bolkan_and_others(key, sd):
    data, expected = bolkan(), shared_json("bolkan_glm_hmm/reference.json")["computed"][key]
    options = {"prior_sds": {"coefficients": sd}} if sd < np.inf else {}
    found = fh.fit(data, 3, fh.GLM, distribution="bernoulli", seed=0, **options)
    found = found.reordered(np.argsort(-found.model.emission.coefficients[:, 0, 1])).model
    even = fh.HMM(np.full(3, 1 / 3), found.transitions, found.emission)
    fit = even.fit(data, frozen="start", tol=1e-11, **options)
    errors = fit.uncertainty(data).standard_errors["coefficients"]
    assert fit.history[-1] == pytest.approx(expected["objective"], abs=1e-3)
    assert_allclose(fit.model.emission.coefficients[:, 0], expected["coefficients"], atol=1e-3)
    assert_allclose(errors[:, 0], expected["se_coefficients"], rtol=5e-3)


def one_state(y, regressors, distribution, **options):
    data = fh.Sequences(y, regressors=regressors)
    return fh.fit(data, 1, fh.GLM, distribution=distribution, seed=0, **options)


@pytest.mark.filterwarnings("error")
def test_coefficients_that_are_truly_0_are_not_taken_for_separation():
    rng, group = np.random.default_rng(0), np.arange(2000) % 2
    fit = one_state(rng.poisson(np.where(group, 150, 1)), group, "poisson")
    assert_allclose(fit.model.emission.expected_values([0, 1]).ravel(), [1, 150], rtol=0.1)
    for _ in range(10):
        classes = rng.choice(3, 20_000, p=[0.5, 0.498, 0.002])
        one_state(classes, rng.normal(size=(20_000, 2)), "categorical")


def test_a_prior_on_other_coefficients_does_not_hide_separation(rng):
    y, z = rng.poisson(1, (500, 2)), np.c_[rng.normal(size=500), np.arange(500) < 30]
    y[:30, 1] = 0
    with pytest.warns(fh.FitWarning, match="coefficients of regressor 1 for column 1:"):
        one_state(y, z, "poisson", prior_sds={"coefficients": [np.inf, 1, np.inf]})


def test_spare_states_that_separate_the_classes_converge():
    rng = np.random.default_rng(0)
    z, classes = rng.normal(size=(300, 2)), rng.integers(0, 3, 300)
    with pytest.warns(fh.FitWarning, match="separation"):
        fit = fh.fit(
            fh.Sequences(classes, regressors=z), 3, fh.GLM, distribution="categorical", seed=0
        )
    assert fit.converged and len(fit.history) < 300


def test_the_error_for_text_classes_says_how_to_number_them():
    table = pd.DataFrame({"choice": ["left", "right"] * 10, "dose": np.arange(20.0)})
    trials = fh.Sequences.from_table(table, "choice", regressors="dose")
    with pytest.raises(TypeError, match=r"classes.index\(name\) for name in column\]$"):
        fh.fit(trials, 1, fh.GLM, distribution="categorical")


def test_expected_values_reads_a_table_by_its_names(rng):
    table = pd.DataFrame({"a": rng.normal(size=200), "soil": ["clay", "sand"] * 100})
    data = fh.Sequences(rng.poisson(np.exp(table.a)), regressors=table)
    emission = fh.fit(data, 1, fh.GLM, distribution="poisson").model.emission
    intercept, of_a, of_sand = emission.coefficients.ravel()
    found = emission.expected_values(pd.DataFrame({"soil": ["sand"], "a": [2.0]}))
    assert found.item() == pytest.approx(np.exp(intercept + 2 * of_a + of_sand))
