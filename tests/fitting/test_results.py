"""Summaries, tables, the delta method and the comparison of fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import fasthmm as fh
from tests.support import shared_data

HALF, STICKY = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]
TRUTH = fh.HMM(HALF, STICKY, fh.Poisson([1, 7]))
X = TRUTH.sample([100] * 10, seed=0).observations


def test_a_summary_names_the_default_prior():
    fit = fh.fit(X, 2, fh.Poisson, seed=0)
    lines = str(fit).splitlines()
    cells = dict(line.split() for line in lines[1:6])
    assert (
        cells["Observations"] == "1,000" == f"{fit.n_observations:,}" and cells["Parameters"] == "5"
    )
    for heading, value in (
        ("Log-likelihood", fit.log_likelihood),
        ("AIC", fit.aic),
        ("BIC", fit.bic),
    ):
        assert cells[heading] == f"{value:,.3f}"
    assert "converged" in lines[6] and "of 24 starting points" in lines[7]
    for printed in fit, fit.uncertainty(X):
        assert "include a prior: a pseudocount of 1/2 on the initial" in str(printed)
    assert "prior" not in str(fh.fit(X, 2, fh.Poisson, seed=0, start="free"))


@pytest.mark.parametrize("unit", [1, 1e-12, 1e9])
def test_a_table_prints_the_digits_that_its_errors_allow(unit):
    x = unit * (1234.56789 + stats.norm.ppf((np.arange(400) + 0.5) / 400))
    row = str(fh.fit(x, 1, fh.Gaussian).uncertainty(x)).splitlines()[1].split()[3:]
    estimate, error, low, _, high = row
    assert [own.split("e")[0].replace(".", "").lstrip("0") for own in row[:2]] == [
        "12345679",
        "499",
    ]
    assert_allclose(
        np.array([estimate, error, low, high], float) / unit,
        [1234.5679, 0.0499, 1234.47, 1234.666],
        atol=1e-3,
    )


def test_the_elk_are_tabled_in_their_own_names():
    table = pd.read_csv(next(shared_data("elk").glob("*.csv"))).rename(columns={"step_km": "step"})
    table["site"] = np.where(table.ID > "elk-200", "south", "north")
    data = fh.Sequences.from_table(
        table, ["step", "angle"], by="ID", covariates=["dist_water", "site"]
    )
    fit = fh.fit(data, 2, [fh.Gamma, fh.VonMises], seed=0).reordered(
        [0, 1], ["encamped", "exploring"]
    )
    found = pickle.loads(pickle.dumps(fit.uncertainty(data)))
    rows = pd.DataFrame(found.table()).set_index("name")
    assert len(rows) == fit.n_parameters and rows.index.is_unique
    assert {
        "start: exploring",
        "exploring -> encamped: site[south]",
        "encamped: step P(0)",
        "exploring: angle concentration",
    } < set(rows.index)
    slope = rows.loc["encamped -> exploring: dist_water"]
    assert slope.estimate == fit.model.transitions.coefficients[0, 1, 1]
    assert slope.standard_error == found.standard_errors["transitions"][0, 1, 1]
    assert all(name in str(found) for name in rows.index)

    grid = pd.DataFrame({"site": "north", "dist_water": [0, 1000, 3000]})
    shares = found.of(lambda model: model.stationary(covariates=grid))
    leaving = fit.model.transitions.matrices(grid)[:, [1, 0], [0, 1]]
    assert_allclose(shares.value, leaving / leaving.sum(1, keepdims=True))
    assert_allclose(*shares.standard_error.T, rtol=1e-6)


class Own(fh.Emission):
    parameters = {"centres": fh.Parameter("K"), "width": fh.Parameter("", "positive")}

    def log_density(self, x):
        return np.where(np.isnan(x), 0.0, stats.norm.logpdf(x, self.centres, self.width))

    def sample(self, states, rng):
        return rng.normal(self.centres[states], self.width)


@pytest.mark.parametrize(
    ("transitions", "emission", "name"),
    [
        (STICKY, fh.Categorical([[0.9, 0.1], [0.1, 0.9]], "ab"), "state 1: P(b)"),
        (
            STICKY,
            fh.Gaussian([[0, 0], [4, 4]], np.eye(2), "tied"),
            "all states: column 0, column 1 covariance",
        ),
        (
            STICKY,
            fh.GaussianMixture([HALF] * 2, [[[0], [9]], [[20], [29]]], np.ones((2, 2, 1))),
            "state 0, component 1: weight",
        ),
        (STICKY, fh.Regression([[0, 0.5], [5, 0]], [1, 1], lags=1), "state 1: lag 1"),
        (STICKY, fh.Tied(fh.Poisson([3]), [0, 0]), "state 0, state 1: rate"),
        (STICKY, Own([0, 4], 1), "all states: width"),
        (sparse.csr_array(STICKY), TRUTH.emission, "state 0 -> state 1"),
        (fh.StayOrJump([0.1, 0.2], HALF), TRUTH.emission, "state 1: rate of the transitions"),
        (
            fh.SemiMarkov([[0, 1], [1, 0]], [[0.2, 0.3, 0.4]] * 2),
            TRUTH.emission,
            "state 0: duration[2] of the transitions",
        ),
    ],
)
def test_each_free_parameter_has_one_row(transitions, emission, name):
    model = fh.HMM(HALF, transitions, emission)
    x = model.sample([100] * 10, seed=0).observations
    fit = model.fit(x)
    names = fit.uncertainty(x).table()["name"]
    assert name in names and len(set(names)) == len(names) == fit.n_parameters


def test_intervals_of_derived_quantities_cover_the_truth():
    def derived(model):
        return [*1 / (1 - model.transitions.diagonal()), model.stationary()[0]]

    x = TRUTH.sample([1500] * 600, seed=1).observations
    found = (
        fit.uncertainty(own).of(derived) for fit, own in zip(TRUTH.fit_each(x, frozen="start"), x)
    )
    low, high = np.moveaxis([own.interval(0.9) for own in found], 1, 0)
    assert_allclose(((low < derived(TRUTH)) & (derived(TRUTH) < high)).mean(0), 0.9, atol=0.04)


def test_a_function_of_what_is_not_identified_has_no_error(rng):
    z = rng.normal(size=100)
    data = fh.Sequences(z + rng.normal(size=100), regressors=np.c_[z, 2 * z])
    found = fh.fit(data, 1, fh.Regression).uncertainty(data)
    errors = found.of(
        lambda m: m.emission.coefficients[0, 0] @ [[0, 0], [1, 1], [0, 2]]
    ).standard_error
    assert np.isnan(errors[0]) and errors[1] == pytest.approx(0.1, rel=0.2)


def test_the_choice_of_lags_does_not_depend_on_the_unit():
    y, tables = pd.read_csv(shared_data("fed_funds/fed_funds.csv")).fedfunds.to_numpy(), []
    for x in y, 100 * y:
        fits = {lags: fh.fit(x, 1, fh.Regression, lags=lags) for lags in (1, 2, 11)}
        tables.append(fh.compare(fits, x))
        (intercept, slope), variance = (
            fits[1].model.emission.coefficients[0, 0],
            fits[1].model.emission.covariances.item(),
        )
        expected = stats.norm.logpdf(x[11:], intercept + slope * x[10:-1], variance**0.5).sum()
        assert_allclose(tables[-1]["log_likelihood"][[0, 2]], [expected, fits[11].log_likelihood])
        assert tables[-1]["bic"][2] == pytest.approx(fits[11].bic)
    assert_allclose(*(np.diff(own["bic"]) for own in tables))
    assert list(tables[0]) == ["log_likelihood", "n_parameters", "aic", "bic"]
    assert str(tables[0]).splitlines()[3].split()[::2] == ["11", "13", f"{tables[0]['bic'][2]:.3f}"]
    assert_allclose(fh.compare(fits, fh.Batches([x]))["aic"], tables[1]["aic"])


def test_fits_with_other_regressors_are_compared_on_their_common_rows(rng):
    table = pd.DataFrame(rng.normal(size=(60, 3)), columns=["y", "a", "b"])
    table.loc[:9, "a"] = table.loc[55:, "b"] = np.nan
    fits = [
        fh.fit(fh.Sequences.from_table(table, "y", regressors=own), 1, fh.Regression)
        for own in "ab"
    ]
    expected = [fit.model.log_likelihood(table.dropna()) for fit in fits]
    assert_allclose(fh.compare(fits, table)["log_likelihood"], expected)
    with pytest.raises(ValueError, match="different columns"):
        fh.compare([fits[0], fh.fit(table[["a"]], 1, fh.Gaussian)], table)


@pytest.mark.parametrize(
    ("emission", "equal", "label"),
    [
        (
            fh.Categorical([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]]),
            {"probs": [0, 1, 0]},
            "all states: P(1)",
        ),
        (TRUTH.emission, {"transitions": np.eye(2)}, "state 0 -> state 0 = state 1 -> state 1"),
        (
            fh.GaussianMixture([HALF] * 2, [[[0], [9]], [[20], [29]]], np.ones((2, 2, 1))),
            {"covariances": 1},
            "all states: variance",
        ),
    ],
)
def test_a_shared_value_has_a_row(emission, equal, label):
    model = fh.HMM("stationary", STICKY, emission)
    x = model.sample(500, seed=0).observations
    assert label in model.fit(x, equal=equal).uncertainty(x).table()["name"]


def test_a_fit_that_is_compared_on_other_values_is_named():
    x = np.concatenate(X)
    fits = {"once": fh.fit(x, 1, fh.Poisson), "twice": fh.fit(2 * x, 1, fh.Poisson)}
    with pytest.warns(fh.FitWarning, match="fit 'twice' has the log-likelihood"):
        fh.compare(fits, x)
