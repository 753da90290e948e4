"""No result depends on how the data is written down.

Each family is fitted with each kind of transitions to one table, and again to the same table in
other units, from other origins, with other codes, and with its rows and columns in another order.
A new family joins by an entry in `FAMILIES`, and a new kind by one in `KINDS`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fasthmm as fh

LENGTHS = [300, 200, 1, 99]
N_STEPS = sum(LENGTHS)
UNITS, ORIGINS = np.array([1e-3, 250.0]), np.array([40.0, -3e6])
DOSE_UNIT, DOSE_ORIGIN, GAP_UNIT = 0.01, 2020.0, 86_400.0


def unchanged(values):
    return values


def times(factor):
    return lambda errors: errors * factor


@dataclass
class Family:
    """A true emission of two states, and another way to write its observations."""

    truth: fh.Emission
    rewrite: Callable = unchanged
    """From the observations (T, D) to their other form."""
    units: object = 1.0
    """The factor by which `rewrite` multiplies each column, for the Jacobian."""
    errors: dict = field(default_factory=dict)
    """By name, how a parameter's standard errors follow. Any others must stay as they are."""
    options: dict = field(default_factory=dict)
    regressors: tuple = ()
    has_residuals: bool = True


@dataclass
class Kind:
    """True transitions of two states, and the columns that they read."""

    truth: object
    covariates: tuple = ()
    errors: dict = field(default_factory=dict)


def in_other_units(x):
    return x * UNITS + ORIGINS


def rotated(angles):
    return (angles + 2.5) % (2 * np.pi)


def slope_errors(errors):
    """Of coefficients for an intercept, the dose, and the second and third soils.

    The other table names the dose last, and swaps the first two soils. The intercept and the third
    soil's coefficient are other quantities there, and NaN leaves them out of the comparison.
    """
    return errors[..., [0, 2, 3, 1]] * [np.nan, 1, np.nan, 1 / DOSE_UNIT]


MEANS, SPREADS = [[0, 1], [4, 6]], [[1, 0.5], [0.7, 1.5]]
FAMILIES = {
    fh.Bernoulli: Family(fh.Bernoulli([[0.1, 0.1, 0.85], [0.9, 0.8, 0.1]])),
    fh.Categorical: Family(
        fh.Categorical([[0.6, 0.22, 0.1, 0.08], [0.08, 0.1, 0.22, 0.6]]),
        lambda x: np.array(["d", "a", "b", "c"])[x],
        errors={"probs": lambda errors: errors[:, [1, 2, 3, 0]]},
        has_residuals=False,
    ),
    fh.GLM: Family(
        fh.GLM([[0, 0.5, 0.5, -0.5], [3, -0.3, 0.4, 0]], "gamma", [0.3, 0.1]),
        times(UNITS[1]),
        UNITS[1],
        {"coefficients": slope_errors},
        {"distribution": "gamma"},
        ("dose", "soil"),
    ),
    fh.Gamma: Family(
        fh.Gamma([[1, 2], [8, 9]], SPREADS),
        times(UNITS),
        UNITS,
        {"means": times(UNITS), "sds": times(UNITS)},
    ),
    fh.Gaussian: Family(
        fh.Gaussian(MEANS, [[[1, 0.5], [0.5, 1]], [[1, -0.3], [-0.3, 2]]], "full"),
        in_other_units,
        UNITS,
        {"means": times(UNITS), "covariances": times(np.outer(UNITS, UNITS))},
        {"covariance": "full"},
    ),
    fh.GaussianMixture: Family(
        fh.GaussianMixture(
            [[0.3, 0.7], [0.4, 0.6]], [[[0, 0], [4, 5]], [[14, 13], [18, 19]]], np.ones((2, 2, 2))
        ),
        in_other_units,
        UNITS,
        {"means": times(UNITS), "covariances": times(UNITS**2)},
    ),
    fh.Independent: Family(
        fh.Independent(fh.Gaussian([0, 4], [1, 2]), fh.VonMises([3, 1], [2, 5])),
        lambda x: np.c_[in_other_units(x)[:, 0], rotated(x[:, 1])],
        UNITS[0],
        {"0.means": times(UNITS[0]), "0.covariances": times(UNITS[0] ** 2)},
        {"parts": [(fh.Gaussian, 1), (fh.VonMises, 1)]},
    ),
    fh.Multinomial: Family(fh.Multinomial([[0.05, 0.85, 0.1], [0.7, 0.05, 0.25]])),
    fh.NegativeBinomial: Family(fh.NegativeBinomial([3, 40], [2, 5])),
    fh.Poisson: Family(fh.Poisson([[1, 6], [9, 2]])),
    fh.Regression: Family(
        fh.Regression([[0, 1, 0.5, -0.5], [7, -1, 1, 0]], [1, 0.5]),
        lambda x: x * UNITS[1] + ORIGINS[1],
        UNITS[1],
        {
            "coefficients": lambda errors: UNITS[1] * slope_errors(errors),
            "covariances": times(UNITS[1] ** 2),
        },
        regressors=("dose", "soil"),
    ),
    fh.StudentT: Family(
        fh.StudentT(MEANS, SPREADS, np.full((2, 2), 3)),
        in_other_units,
        UNITS,
        {"means": times(UNITS), "scales": times(UNITS)},
    ),
    fh.Tied: Family(
        fh.Tied(fh.Gaussian(MEANS, SPREADS), [0, 1]),
        in_other_units,
        UNITS,
        {"means": times(UNITS), "covariances": times(UNITS**2)},
        {"emission": fh.Gaussian, "index": [0, 1]},
    ),
    fh.VonMises: Family(fh.VonMises([3.1, 0.3], [3, 12]), rotated),
}

KINDS = {
    None: Kind([[0.9, 0.1], [0.2, 0.8]]),
    fh.ContinuousTime: Kind(
        fh.ContinuousTime([[0, 0.08], [0.1, 0]], [[[0, 0], [0.3, 0]], [[0, 0.3], [0, 0]]]),
        ("soil",),
        # The rates are those at the first soil, which the other table swaps with the second.
        {"transitions.rates": times(np.nan), "transitions.coefficients": times([1, np.nan])},
    ),
    fh.Logistic: Kind(
        fh.Logistic([[[0, 0, 0, 0], [-2, 0.5, 0.3, 0]], [[-1.3, -0.5, 0, 0.3], [0, 0, 0, 0]]]),
        ("dose", "soil"),
        {"transitions": slope_errors},
    ),
    fh.SemiMarkov: Kind(
        fh.SemiMarkov([[0, 1], [1, 0]], stats.nbinom.pmf(np.arange(40), 3, [[0.22], [0.3]]))
    ),
    fh.StayOrJump: Kind(
        fh.StayOrJump([0.2, 0.4], [0.5, 0.5]),
        ("gap",),
        {"transitions.rates": times(1 / GAP_UNIT)},
    ),
}


def simulate(family, kind):
    """A table of the design, and the observations (T, D) that the true model draws for it."""
    rng = np.random.default_rng(0)
    design = pd.DataFrame(
        {
            "id": np.repeat(range(len(LENGTHS)), LENGTHS),
            "time": np.concatenate([np.arange(length) for length in LENGTHS]),
            "dose": rng.normal(size=N_STEPS),
            "soil": rng.choice(["clay", "loam", "sand"], N_STEPS),
            "gap": rng.exponential(size=N_STEPS),
        }
    )

    def numbers(names):
        if not names:
            return None
        columns = pd.get_dummies(design[list(names)], drop_first=True).to_numpy(float)
        return np.split(columns, np.cumsum(LENGTHS)[:-1])

    x, _ = fh.HMM([0.5, 0.5], kind.truth, family.truth).sample(
        LENGTHS,
        seed=1,
        times=design.time,
        covariates=numbers(kind.covariates),
        regressors=numbers(family.regressors),
    )
    return design, np.concatenate(x).reshape(N_STEPS, -1)


def rewritten(design):
    return design.assign(
        id="subject " + design.id.astype(str),
        time=pd.Timestamp("1999-12-31") + pd.to_timedelta(6 * design.time, "h"),
        dose=design.dose * DOSE_UNIT + DOSE_ORIGIN,
        soil=pd.Categorical(design.soil.map({"clay": 7, "loam": 30, "sand": 2}), [30, 7, 2]),
        gap=design.gap * GAP_UNIT,
    )


def with_observations(design, x):
    """The whole table, in which every 25th observation is missing, and the names of x's columns."""
    observations = pd.DataFrame(x).add_prefix("x")
    return design.join(observations[design.index % 25 != 24]), list(observations)


def analyse(table, columns, family, kind, order):
    """A fit and its data. `order` is 1 or -1, for the order of the covariates and regressors."""
    data = fh.Sequences.from_table(
        table,
        columns,
        by="id",
        time="time",
        covariates=list(kind.covariates[::order]) or None,
        regressors=list(family.regressors[::order]) or None,
    )
    options = dict(family.options)
    if isinstance(kind.truth, fh.Transitions):
        options["transitions"] = type(kind.truth)
    return fh.fit(data, 2, type(family.truth), seed=0, restarts=4, tol=1e-11, **options), data


def name_of(key):
    return "matrix" if key is None else key.__name__


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS.values(), ids=map(name_of, KINDS))
@pytest.mark.parametrize("family", FAMILIES.values(), ids=map(name_of, FAMILIES))
def test_results_do_not_depend_on_how_the_data_is_written(family, kind):
    design, x = simulate(family, kind)
    table, columns = with_observations(design, x)
    other_table, _ = with_observations(rewritten(design), family.rewrite(x))
    rows = np.random.default_rng(2).permutation(N_STEPS)
    fit, data = analyse(table, columns, family, kind, 1)
    other, other_data = analyse(other_table.iloc[rows, ::-1], columns, family, kind, -1)

    log_jacobian = table.x0.count() * np.log(family.units).sum()
    assert fit.converged and other.converged
    assert other.n_parameters == fit.n_parameters
    assert_allclose(other.log_likelihood + log_jacobian, fit.log_likelihood, rtol=0, atol=1e-3)
    assert_allclose(other.aic - 2 * log_jacobian, fit.aic, rtol=0, atol=2e-3)
    assert_allclose(other.bic - 2 * log_jacobian, fit.bic, rtol=0, atol=2e-3)
    assert_allclose(other.model.posteriors(other_data), fit.model.posteriors(data)[rows], atol=2e-3)

    if family.has_residuals:
        expected = fit.model.residuals(data, seed=0)[rows]
        assert np.isfinite(expected).mean() > 0.9
        assert_allclose(other.model.residuals(other_data, seed=0), expected, atol=2e-3)

    errors = fit.uncertainty(data).standard_errors
    other_errors = other.uncertainty(other_data).standard_errors
    rules = {**family.errors, **kind.errors}
    assert rules.keys() <= errors.keys() == other_errors.keys()
    for name, own in errors.items():
        rule = rules.get(name, unchanged)
        is_compared = ~np.isnan(rule(np.ones_like(own)))
        found, expected = other_errors[name][is_compared], rule(own)[is_compared]
        assert np.isfinite(expected).all(), name
        assert_allclose(found, expected, rtol=0.01, err_msg=name)


@pytest.mark.filterwarnings("error")
def test_a_logistic_start_does_not_depend_on_how_the_data_is_written():
    design, _ = simulate(FAMILIES[fh.Poisson], KINDS[None])
    design = design.assign(id=design.index // 3, time=design.index % 3)
    covariates = pd.get_dummies(design[["dose", "soil"]], drop_first=True).to_numpy(float)
    start = fh.LogisticStart([[0, 0, 0, 0], [0, 1, 0.5, -0.5]])
    truth = fh.HMM(start, KINDS[None].truth, FAMILIES[fh.Poisson].truth)
    x, _ = truth.sample([3] * (N_STEPS // 3), seed=1, covariates=covariates)
    table, columns = with_observations(design, np.concatenate(x))
    rows = np.random.default_rng(2).permutation(N_STEPS)

    def fitted(own, names):
        data = fh.Sequences.from_table(own, columns, by="id", time="time", covariates=names)
        options = {"start": "logistic", "transitions": "matrix", "restarts": 4, "tol": 1e-11}
        fit = fh.fit(data, 2, fh.Poisson, seed=0, **options)
        return fit, fit.model.posteriors(data), fit.uncertainty(data).standard_errors["start"][1]

    fit, posteriors, errors = fitted(table, ["dose", "soil"])
    other, other_posteriors, other_errors = fitted(rewritten(table).iloc[rows], ["soil", "dose"])
    assert fit.converged and other.converged and other.n_parameters == fit.n_parameters
    assert_allclose(other.log_likelihood, fit.log_likelihood, rtol=0, atol=1e-3)
    assert_allclose(other_posteriors, posteriors[rows], atol=2e-3)
    assert np.isfinite(errors).all()
    assert_allclose(other_errors[1::2], slope_errors(errors)[1::2], rtol=0.01)


@pytest.mark.parametrize(("base", "listed"), [(fh.Emission, FAMILIES), (fh.Transitions, KINDS)])
def test_every_exported_family_and_kind_is_listed(base, listed):
    classes = [item for item in map(vars(fh).get, fh.__all__) if isinstance(item, type)]
    exported = {item for item in classes if issubclass(item, base) and item is not base}
    assert exported == set(listed) - {None}
    assert all(type(case.truth) is key for key, case in listed.items() if key)
