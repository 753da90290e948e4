"""Frozen and equal entries, and priors, against a general optimiser and published fits."""

import pickle
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, stats
from scipy.special import expit

import fasthmm as fh
from tests.support import shared_data, shared_json

HALF, STICKY = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]
FIRST = np.array([True, False])
exp = np.exp


def hmm(emission, transitions=STICKY, start=HALF, end=None):
    return fh.HMM(start, transitions, emission, end)


def chain(a, b):
    return [[1 - expit(a), expit(a)], [expit(b), 1 - expit(b)]]


def logistic(a, b, slope_a, slope_b):
    return fh.Logistic([[[0, 0], [a, slope_a]], [[b, slope_b], [0, 0]]])


class Own(fh.Emission):
    parameters = {"means": fh.Parameter("K"), "sds": fh.Parameter("K", "positive")}

    def log_density(self, x):
        return np.where(np.isnan(x), 0.0, stats.norm.logpdf(x, self.means, self.sds))

    def sample(self, states, rng):
        return rng.normal(self.means[states], self.sds[states])


class Case(NamedTuple):
    """`make` builds the constrained model from free numbers. What it does not read is frozen."""

    make: Callable
    truth: list
    frozen: dict
    equal: dict | None = None

    def data(self, seed=0):
        model, rng = self.make(np.array(self.truth, float)), np.random.default_rng(seed)
        inputs = {}
        if getattr(model.transitions, "n_covariates", 0):
            inputs["covariates"] = rng.exponential(size=1200)
        if model.emission.n_regressors:
            inputs["regressors"] = 50 + rng.normal(size=1200)
        if model.end is not None:
            return model.sample([None] * 60, seed=seed).observations
        return fh.Sequences(model.sample([400] * 3, seed=seed, **inputs).observations, **inputs)


CHAIN = {"start": True, "transitions": True}
REST = {"start": True, "emission": True}
COUNTS, THREE = fh.Poisson([1, 7]), fh.Poisson([1, 7, 20])
CASES = {
    "a frozen mean": Case(
        lambda v: hmm(fh.Gaussian([0.5, v[0]], exp(v[1:]))), [3, 0, 0], CHAIN | {"means": FIRST}
    ),
    "a frozen variance": Case(
        lambda v: hmm(fh.Gaussian(v[:2], [2, exp(v[2])])), [0, 4, 0], CHAIN | {"covariances": FIRST}
    ),
    "equal means": Case(
        lambda v: hmm(fh.Gaussian([v[0]] * 2, exp(v[1:]))), [1, -1, 2], CHAIN, {"means": 1}
    ),
    "equal variances": Case(
        lambda v: hmm(fh.Gaussian(v[:2], exp(v[[2, 2]]))), [0, 3, 0], CHAIN, {"covariances": 1}
    ),
    "a group with a frozen entry": Case(
        lambda v: hmm(fh.Gaussian([[1, v[0]], [1, v[1]]], np.ones((2, 2)))),
        [0, 3],
        CHAIN | {"means": np.array([[True, False], [False, False]]), "covariances": True},
        {"means": [1, 0]},
    ),
    "one of two correlated means": Case(
        lambda v: hmm(fh.Gaussian([[0.3, v[0]], v[1:3]], [[1, v[3]], [v[3], 2]], "tied")),
        [0, 3, 3, 0.8],
        CHAIN | {"means": np.array([[True, False], [False, False]]), "covariances": np.eye(2) > 0},
    ),
    "an equal covariance": Case(
        lambda v: hmm(
            fh.Gaussian(
                [[0, 0], [3, 3]], [[[v[n], v[2]], [v[2], v[n + 3]]] for n in (0, 1)], "full"
            )
        ),
        [1, 2, 0.5, 1, 1.5],
        CHAIN | {"means": True},
        {"covariances": [[0, 1], [0, 0]]},
    ),
    "a shared slope": Case(
        lambda v: hmm(
            fh.Regression([[v[0] - 50 * v[2], v[2]], [v[1] - 50 * v[2], v[2]]], exp(v[3:]))
        ),
        [0, 4, 2, 0, 1],
        CHAIN,
        {"coefficients": [0, 1]},
    ),
    "a frozen slope": Case(
        lambda v: hmm(fh.Regression([[v[0] - 50, 1], [v[1] - 50 * v[2], v[2]]], exp(v[3:]))),
        [0, 4, 2, 0, 1],
        CHAIN | {"coefficients": np.array([[False, True], [False, False]])},
    ),
    "equal dofs": Case(
        lambda v: hmm(fh.StudentT(v[:2], exp(v[2:4]), exp(v[[4, 4]]))),
        [0, 5, 0, 0, 1.5],
        CHAIN,
        {"dofs": 1},
    ),
    "equal sizes": Case(
        lambda v: hmm(fh.NegativeBinomial(exp(v[:2]), exp(v[[2, 2]]))),
        [1, 3, 1],
        CHAIN,
        {"sizes": 1},
    ),
    "equal sds of gammas": Case(
        lambda v: hmm(fh.Gamma(exp(v[:2]), exp(v[[2, 2]]))), [0.5, 1.6, 0], CHAIN, {"sds": 1}
    ),
    "equal angles": Case(
        lambda v: hmm(fh.VonMises(v[[0, 0]], exp(v[1:]))), [3.1, 0, 2.5], CHAIN, {"means": 1}
    ),
    "equal errors of symbols": Case(
        lambda v: hmm(fh.Categorical(chain(v[0], v[0]))), [-2], CHAIN, {"probs": [[0, 1], [1, 0]]}
    ),
    "a frozen symbol": Case(
        lambda v: hmm(
            fh.Categorical([[0.2, 0.8 * expit(v[0]), 0.8 * expit(-v[0])], [0.1, 0.1, 0.8]])
        ),
        [2],
        CHAIN | {"probs": np.array([[True, False, False], [True, True, True]])},
    ),
    "a part of a composite": Case(
        lambda v: hmm(
            fh.Independent(fh.Bernoulli([0.5, expit(v[0])]), Own(v[1:3], exp(v[[3, 3]])))
        ),
        [2, 0, 3, 0],
        CHAIN | {"0.probs": FIRST},
        {"sds": 1},
    ),
    "a family of one's own": Case(
        lambda v: hmm(Own([0.2, v[0]], exp(v[[1, 1]]))),
        [3, 0],
        CHAIN | {"means": FIRST},
        {"sds": 1},
    ),
    "equal self-transitions": Case(
        lambda v: hmm(COUNTS, chain(v[0], v[0])), [-2], REST, {"transitions": np.eye(2)}
    ),
    "a frozen transition": Case(
        lambda v: hmm(
            THREE,
            [[0.9 * expit(v[0]), 0.9 * expit(-v[0]), 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]],
            [1, 0, 0],
        ),
        [2],
        REST | {"transitions": np.arange(9).reshape(3, 3) > 1},
    ),
    "a frozen row under a stationary start": Case(
        lambda v: hmm(COUNTS, chain(-2, v[0]), "stationary"),
        [-1],
        REST | {"transitions": FIRST[:, None]},
    ),
    "a sparse matrix": Case(
        lambda v: hmm(COUNTS, sparse.csr_array(chain(v[0], v[0]))),
        [-2],
        REST,
        {"transitions": [1, 0, 0, 1]},
    ),
    "equal ends": Case(
        lambda v: hmm(COUNTS, expit(-v[0]) * np.array(chain(*v[1:])), end=expit(v[[0, 0]])),
        [-3, -2, -1],
        REST,
        {"end": 1},
    ),
    "equal log-odds": Case(
        lambda v: hmm(COUNTS, logistic(v[0], v[1], v[2], v[2])),
        [-2, -1, 0.5],
        REST,
        {"transitions": [0, 1]},
    ),
    "one slope towards a state": Case(
        lambda v: hmm(COUNTS, logistic(v[0], v[1], v[2], -v[2])),
        [-2, -1, 0.5],
        REST,
        {"transitions": [[0, 0], [0, 1]]},
    ),
    "a frozen slope of log-odds": Case(
        lambda v: hmm(COUNTS, logistic(v[0], v[1], v[2], 0)),
        [-2, -1, 0.5],
        REST | {"coefficients": np.arange(8).reshape(2, 2, 2) == 5},
    ),
    "equal rates of jumping": Case(
        lambda v: hmm(COUNTS, fh.StayOrJump(exp(v[[0, 0]]), HALF)),
        [-1.5],
        REST | {"transitions.targets": True},
        {"transitions.rates": 1},
    ),
}
EACH = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def maximised(objective, first):
    """The maximum, its value, and the inverse of a Hessian by central differences."""
    best = optimize.minimize(lambda v: -objective(v), first, method="BFGS", jac="3-point").x
    steps = 1e-3 * np.eye(len(best))
    signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    hessian = [
        [sum(s * t * objective(best + s * a + t * b) for s, t in signs) / 4e-6 for a in steps]
        for b in steps
    ]
    return best, objective(best), np.linalg.inv(np.negative(hessian))


@EACH
def test_a_constrained_fit_is_the_constrained_maximum(case):
    x, first = case.data(), case.make(np.add(case.truth, 0.1))
    best, value, covariance = maximised(lambda v: case.make(v).log_likelihood(x).sum(), case.truth)
    fit = first.fit(x, frozen=case.frozen, equal=case.equal)
    assert fit.converged and np.diff(fit.history).min() > -1e-9
    assert fit.log_likelihood == pytest.approx(value, abs=1e-3)

    # The score of other data depends on every parameter, and not on how they are written.
    def summary(model):
        return model.log_likelihood(other).sum()

    other, found = case.data(1), fit.uncertainty(x)
    slopes = optimize.approx_fprime(best, lambda v: summary(case.make(v)), 1e-6)
    expected = np.sqrt(slopes @ covariance @ slopes)
    assert found.of(summary).standard_error == pytest.approx(expected, rel=0.01)
    assert fit.n_parameters == len(case.truth) == len(found.table()["name"])


@EACH
def test_a_constrained_fit_resumes_and_serves_batches_and_each_sequence(case, tmp_path):
    x, first = case.data(), case.make(np.add(case.truth, 0.1))
    options, path = {"frozen": case.frozen, "equal": case.equal}, tmp_path / "fit.npz"
    fit = pickle.loads(pickle.dumps(first.fit(x, **options)))
    first.fit(x, checkpoint=path, callback=lambda so_far: True, **options)
    assert_allclose(first.fit(x, checkpoint=path, **options).history, fit.history, rtol=1e-9)
    with pytest.raises(ValueError, match="does not belong to this fit"):
        first.fit(
            x, checkpoint=path, frozen=[name for name in case.frozen if case.frozen[name] is True]
        )
    batched = first.fit(fh.Batches([x[:1], x[1:]]), **options)
    assert batched.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-3)
    if first.end is None:
        each, alone = first.fit_each(x, **options)[1], first.fit(x[1], **options)
        assert each.log_likelihood == pytest.approx(alone.log_likelihood, abs=1e-3)
        assert each.model.log_likelihood(x[1]) == pytest.approx(each.log_likelihood)


@EACH
def test_a_search_keeps_the_constraints(case):
    x, options = case.data(), {"frozen": case.frozen, "equal": case.equal}
    expected = case.make(np.array(case.truth, float)).fit(x, **options)
    fit = case.make(np.add(case.truth, 0.1)).fit(x, restarts=4, seed=0, **options)
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-2)


def test_one_m_step_is_a_joint_least_squares(rng):
    z, states = rng.normal(size=300) + 1e4, rng.integers(2, size=300)
    y = 3 * states + 2 * z + rng.normal(size=300) * (1 + 2 * states)
    data, first = fh.Sequences(y, regressors=z), hmm(fh.Regression([[0, 1], [0, 3]], [1, 1]))
    found = first.update(first.statistics(data, labels=states), equal={"coefficients": [0, 1]})
    weights = found.emission.covariances[states, 0] ** -0.5
    design = np.c_[states == 0, states == 1, z - 1e4]
    (a, b, slope), *_ = np.linalg.lstsq(design * weights[:, None], y * weights)
    expected = [[a - 1e4 * slope, slope], [b - 1e4 * slope, slope]]
    assert_allclose(found.emission.coefficients[:, 0], expected, rtol=1e-6)
    squares = np.bincount(states, (y - design @ [a, b, slope]) ** 2) / np.bincount(states)
    assert_allclose(found.emission.covariances[:, 0], squares, rtol=1e-6)


@pytest.mark.parametrize("seed", range(60))
def test_one_m_step_of_probabilities_meets_the_conditions_for_a_maximum(seed):
    rng = np.random.default_rng(seed)
    k, n = rng.integers(2, 5), rng.integers(3, 7)
    groups = rng.integers(1, 4, (k, n)) * (rng.random((k, n)) < 0.6)
    groups[:, 0] = 0
    shared = rng.random(4) ** 4 / n
    probs = np.where(groups > 0, shared[groups], rng.random((k, n)) ** 4 / n)
    probs[:, 0] = 1 - probs[:, 1:].sum(1)
    mask = (groups == 0) & (rng.random((k, n)) < 0.2) & (np.arange(n) > 0)
    counts = np.exp(4 * rng.normal(size=(k, n))) * (rng.random((k, n)) < 0.7)
    model = fh.HMM(np.full(k, 1 / k), np.full((k, k), 1 / k), fh.Categorical(probs))
    statistics = replace(model.statistics([0, 1]), emission=counts)
    found = model.update(statistics, frozen={"probs": mask}, equal={"probs": groups}).emission.probs
    assert_allclose(found[mask], probs[mask], rtol=1e-12)
    assert all(np.ptp(found[groups == own]) == 0 for own in np.unique(groups[groups > 0]))

    # The objective is concave, so no feasible point gains more than its tangent plane does.
    labels = np.where(groups > 0, -groups, np.arange(k * n).reshape(k, n))
    members = np.array([labels == own for own in np.unique(labels[~mask])])
    slopes = np.divide(counts, found, out=np.zeros((k, n)), where=counts > 0) * ~mask
    best = optimize.linprog(
        -(members * slopes).sum((1, 2)), A_eq=members.sum(2).T, b_eq=1 - (probs * mask).sum(1)
    )
    assert -best.fun - (slopes * found).sum() < 1e-5 * counts.sum()


@pytest.mark.parametrize("sd", [0.01, 0.1, 0.4, 3, 100])
@pytest.mark.parametrize("shape", [0.5, 4, 400])
def test_the_mean_of_a_gamma_with_a_frozen_sd_is_the_better_of_two_maxima(rng, shape, sd):
    x = rng.gamma(shape, 4 / shape, 100)
    fit = fh.HMM([1], [[1]], fh.Gamma([3], [sd])).fit(x, frozen="sds")
    means = np.geomspace(1e-6, 1e3, 5000)[:, None]
    best = stats.gamma.logpdf(x, (means / sd) ** 2, scale=sd**2 / means).sum(1).max()
    assert fit.log_likelihood > best - 1e-6


@pytest.mark.parametrize(
    ("emission", "name"),
    [
        (fh.Gaussian([1.5, 2.5], [1, 1]), "covariances"),
        (fh.StudentT([1.5, 2.5], [1, 1], [5, 5]), "scales"),
        (fh.Gamma([1.5, 2.5], [1, 1]), "sds"),
        (fh.VonMises([1.5, 2.5], [1, 1]), "concentrations"),
    ],
)
def test_the_variance_floor_holds_a_shared_spread(emission, name):
    with pytest.warns(fh.FitWarning, match="variance floor"):
        fit = hmm(emission).fit(np.repeat([1.0, 3, 1, 3], 20), equal={name: 1})
    assert_allclose(fit.model.emission.means.ravel(), [1, 3], rtol=1e-5)
    assert fit.converged and 1e-20 < getattr(fit.model.emission, name).min() < 1e20


def test_the_variance_floor_holds_a_spread_beside_shared_ones(rng):
    x = np.r_[rng.normal(size=100), 4 + rng.normal(size=100), np.full(30, 9.0)]
    model = fh.HMM([1, 0, 0], 0.7 * np.eye(3) + 0.1, fh.Gaussian([0, 4, 8], [1, 1, 1]))
    with pytest.warns(fh.FitWarning, match="collapsed in state 2"):
        variances = model.fit(x, equal={"covariances": [1, 1, 0]}).model.emission.covariances
    assert variances[2] == pytest.approx(1e-6 * variances[0], rel=0.5)


def test_the_speed_and_accuracy_trade_off_with_one_slope():
    table = pd.read_csv(shared_data("speed_constrained/speed.csv"))
    table["series"] = np.repeat(range(3), [168, 134, 137])
    table["pacc"] = table.groupby("series").pacc.shift()  # It drives the transition out of its row.
    data = fh.Sequences.from_table(table, ["rt", "correct"], by="series", covariates="pacc")
    emission = fh.Independent(fh.Gaussian([5.5, 6.5], [0.1, 0.1]), fh.Bernoulli([0.5, 0.8]))
    fit = hmm(emission, logistic(-1, -1, 0, 0), [0, 1]).fit(
        data, frozen={"probs": FIRST}, equal={"transitions": [[0, 0], [0, 1]]}
    )
    assert fit.log_likelihood == pytest.approx(-250.51506, abs=1e-4) and fit.n_parameters == 8
    assert_allclose(fit.model.transitions.coefficients[:, 1, 1], 12.658, atol=5e-3)

    named = fit.reordered([1, 0], ["careful", "guessing"])
    rows, before = (pd.DataFrame(own.uncertainty(data).table()) for own in (named, fit))
    assert_allclose(np.sort(rows.standard_error), np.sort(before.standard_error), rtol=1e-3)
    assert rows.name.tolist() == [
        "careful -> careful against guessing: intercept",
        "careful -> careful against guessing = guessing -> careful: pacc",
        "guessing -> careful: intercept",
        "careful: rt mean",
        "guessing: rt mean",
        "careful: rt variance",
        "guessing: rt variance",
        "careful: correct probability",
    ]


def test_tinnitus_with_a_fixed_rate():
    x = pd.read_csv(shared_data("tinnitus/tinnitus.csv")).arousal
    expected = shared_json("tinnitus/reference.json")["published"]["rate_0_fixed_at_1"]
    fit = hmm(fh.Poisson([1, 3]), start="stationary").fit(x, frozen={"rates": FIRST})
    errors = fit.uncertainty(x).standard_errors
    assert_allclose(fit.model.emission.rates.ravel(), expected["rates"], rtol=1e-4)
    assert_allclose(fit.model.transitions, expected["transitions"], atol=1e-4)
    assert_allclose(errors["rates"].ravel(), expected["se_rates"], rtol=1e-3)
    assert_allclose(errors["transitions"], expected["se_transitions"], rtol=1e-3)


@pytest.mark.parametrize("switching_variance", [False, True])
def test_a_markov_regression_with_coefficients_that_do_not_switch(switching_variance):
    sm = pytest.importorskip("statsmodels.tsa.api")
    table = pd.read_csv(shared_data("fed_funds/fed_funds.csv"))
    y, z = (
        table.fedfunds.to_numpy()[4:],
        np.c_[table.fedfunds[3:-1], table.ogap[4:], table["inf"][4:]],
    )
    theirs = sm.MarkovRegression(
        y, 2, exog=z, switching_exog=[True, False, False], switching_variance=switching_variance
    )
    data, covariance = fh.Sequences(y, regressors=z), "diag" if switching_variance else "tied"
    fit = fh.fit(
        data,
        2,
        fh.Regression,
        covariance=covariance,
        start="stationary",
        equal={"coefficients": [0, 0, 1, 2]},
        seed=0,
    )
    coefficients = fit.model.emission.coefficients[:, 0]
    ours = [
        *fit.model.transitions[:, 0],
        *coefficients[:, :2].T.ravel(),
        *coefficients[0, 2:],
        *fit.model.emission.covariances.ravel(),
    ]
    polished = theirs.fit(ours, em_iter=0, cov_type="approx")
    assert fit.log_likelihood == pytest.approx(polished.llf, abs=1e-3)
    assert fit.log_likelihood > theirs.fit().llf - 1e-3 and fit.n_parameters == len(ours)
    errors = fit.uncertainty(data).standard_errors["coefficients"][0, 0, 2:]
    assert_allclose(errors, polished.bse[6:8], rtol=5e-3)


def test_the_states_are_sorted_only_if_that_keeps_the_constraints():
    x = hmm(fh.Gaussian([[0, 0], [4, 0]], np.ones((2, 2)))).sample(500, seed=0).observations
    for seed in range(4):
        shared = fh.fit(
            x, 2, fh.Gaussian, equal={"means": [0, 1]}, restarts=2, seed=seed
        ).model.emission
        assert shared.means[0, 0] < shared.means[1, 0] and np.ptp(shared.means[:, 1]) == 0
        own = fh.fit(x, 2, fh.Gaussian, equal={"means": [[0, 0], [1, 1]]}, restarts=6, seed=seed)
        assert np.ptp(own.model.emission.means[1]) == 0
        assert all(np.ptp(model.emission.means[1]) == 0 for model in own.bootstrap(x, 3, seed=0))


# Priors


def test_array_pseudocounts_are_hmmlearns_dirichlet_priors(rng):
    hmmlearn = pytest.importorskip("hmmlearn.hmm")
    model = hmm(fh.Categorical([[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]]))
    x = np.concatenate(model.sample([30] * 4, seed=0).observations)
    counts = {
        "start": [3, 0.5],
        "transitions": 20 * np.eye(2),
        "probs": rng.exponential(size=(2, 3)),
    }
    priors = (1 + np.array(own) for own in counts.values())
    theirs = hmmlearn.CategoricalHMM(
        2,
        *list(priors)[:2],
        emissionprob_prior=1 + counts["probs"],
        n_iter=7,
        tol=-np.inf,
        init_params="",
    )
    theirs.startprob_, theirs.transmat_, theirs.emissionprob_ = (
        np.array(HALF),
        np.array(STICKY),
        model.emission.probs,
    )
    theirs.fit(x[:, None], [30] * 4)
    ours = model.fit(x, [30] * 4, pseudocount=counts, max_iter=7, tol=None).model
    assert_allclose(ours.start, theirs.startprob_)
    assert_allclose(ours.transitions, theirs.transmat_)
    assert_allclose(ours.emission.probs, theirs.emissionprob_)


def test_the_objective_and_the_errors_include_both_priors(rng):
    def make(v):
        return hmm(
            fh.Independent(fh.Regression(v[:4].reshape(2, 2), [1, 1]), fh.Bernoulli(expit(v[4:6]))),
            chain(*v[6:]),
        )

    truth, z = np.array([0, 1, 3, -1, -1, 1, -2, -2.0]), rng.normal(size=80)
    x = fh.Sequences(make(truth).sample(80, seed=0, regressors=z).observations, regressors=z)

    def objective(v):
        model = make(v)
        prior = 30 * np.log(model.transitions.diagonal()).sum() - (v[[1, 3]] ** 2).sum() / 0.08
        return model.log_likelihood(x) + prior + [2, 5] @ np.log(expit(v[4:6]) * expit(-v[4:6]))

    best, value, covariance = maximised(objective, truth)
    fit = make(truth).fit(
        x,
        frozen=["start", "covariances"],
        pseudocount={"transitions": 30 * np.eye(2), "probs": [2, 5]},
        prior_sds={"coefficients": [np.inf, 0.2]},
    )
    assert fit.history[-1] == pytest.approx(value, abs=1e-4)
    errors = fit.uncertainty(x).standard_errors
    expected = np.sqrt(covariance.diagonal())
    assert_allclose(errors["0.coefficients"].ravel(), expected[:4], rtol=2e-3)
    assert_allclose(
        errors["transitions"][:, 0], expected[6:] * expit(best[6:]) * expit(-best[6:]), rtol=2e-3
    )
    assert "a normal prior on coefficients" in str(fit) and "pseudocounts on probs" in str(fit)


def test_a_normal_prior_gives_the_ridge_estimate_even_with_collinear_regressors(rng):
    z = rng.normal(size=(50, 2)) @ [[1, 0, 1], [0, 1, 1]]
    y, design = z[:, 0] + rng.normal(size=50), np.c_[np.ones(50), z]
    data, first = fh.Sequences(y, regressors=z), fh.HMM([1], [[1]], fh.Regression([[0] * 4], [2]))
    fit = first.fit(data, frozen="covariances", prior_sds={"coefficients": [np.inf, 0.1, 0.1, 0.1]})
    information = design.T @ design / 2 + np.diag([0, 100, 100, 100])
    expected = np.linalg.solve(information, design.T @ y / 2)
    assert_allclose(fit.model.emission.coefficients.ravel(), expected, atol=1e-7)
    errors = fit.uncertainty(data).standard_errors["coefficients"].ravel()
    assert_allclose(errors, np.sqrt(np.linalg.inv(information).diagonal()), rtol=1e-4)


@pytest.mark.filterwarnings("error")
def test_a_normal_prior_keeps_separated_log_odds_finite(rng):
    z = rng.normal(size=200)
    states = 1 * (z > 0)
    data = fh.Sequences(7 * states + 1, covariates=z)
    fit = fh.fit(data, 2, fh.Poisson, labels=states, prior_sds={"transitions": 2.0}, start="free")

    def objective(v):
        matrices = logistic(*v).matrices(z[1:])
        return np.log(matrices[range(199), states[:-1], states[1:]]).sum() - v @ v / 8

    best = maximised(objective, np.zeros(4))[0]
    assert_allclose(fit.model.transitions.coefficients, logistic(*best).coefficients, atol=2e-3)


class Updating(Own):
    def update(self, statistics):
        return self


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"frozen": {"rates": [1, 0]}}, "mask of True and False"),
        ({"frozen": {"rates": [True] * 3}}, r"shape \(3,\).*\(2, 1\)"),
        ({"frozen": {"rate": FIRST}}, "names 'rate'.*'rates'"),
        ({"equal": ["rates"]}, "must be a dict"),
        ({"equal": {"rates": [0.5, 1]}}, "whole number"),
        ({"equal": {"rates": 1}, "frozen": {"rates": [True, True]}}, "frozen entries that differ"),
        (
            {
                "equal": {"transitions": [[1, 1], [1, 0]]},
                "frozen": {"transitions": np.eye(2)[::-1] * [1, 0] > 0},
            },
            "cannot all sum to 1",
        ),
        ({"equal": {"rates": 1}, "frozen": ["rates"]}, "frozen entries that differ"),
        ({"pseudocount": {"rates": 1}}, "an array for 'rates' of Poisson"),
        ({"pseudocount": {"start": -1}}, "0 or more"),
        (
            {"pseudocount": {"start": "one"}},
            r"pseudocount\['start'\] must be a number, or an array",
        ),
        ({"pseudocount": {"start": {0: 1}}}, "must be a number, or an array"),
        ({"pseudocount": np.ones((2, 2))}, "must be a number, or a dict"),
        ({"frozen": np.array([True, False])}, "list of parameter names, or a dict"),
        ({"prior_sds": {"rates": 1}}, "Leave out 'rates' of Poisson"),
        ({"prior_sds": {"rates": 0}}, "inf for no prior"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        hmm(COUNTS).fit([0, 1, 8, 9], **options)


def test_the_error_for_frozen_coefficients_of_transitions_gives_their_name():
    model = fh.HMM([0.5, 0.5], fh.Logistic(np.zeros((2, 2, 2))), COUNTS)
    with pytest.raises(ValueError, match="coefficients of the transitions, use 'transitions'"):
        model.fit(fh.Sequences([0, 1, 8], covariates=[[0], [1], [2]]), frozen=["coefficients"])


def test_what_cannot_be_constrained_is_refused():
    with pytest.raises(ValueError, match="force another entry of probs to be 0"):
        model = hmm(fh.Categorical([[0.5, 0.5, 0], [0.3, 0.3, 0.4]]))
        model.fit([0, 1], equal={"probs": [1, 2, 0]})
    with pytest.raises(ValueError, match="has its own `update`"):
        hmm(Updating([0, 1], [1, 1])).fit([0.0, 1], equal={"sds": 1})
    with pytest.raises(ValueError, match='Add "end": True'):
        hmm(COUNTS, 0.9 * np.array(STICKY), end=[0.1, 0.1]).fit(
            [0, 1], equal={"transitions": np.eye(2)}
        )


def test_a_frozen_entry_of_a_large_alphabet(rng):
    probs, x = rng.dirichlet(np.ones(5000), 2), rng.integers(5000, size=20_000)
    mask = np.arange(5000) == 0
    for data in x, fh.Batches([x]):
        found = hmm(fh.Categorical(probs)).fit(data, frozen={"probs": mask}, max_iter=3, tol=None)
        assert_array_equal(found.model.emission.probs[:, 0], probs[:, 0])


def test_batches_from_a_start_that_breaks_the_constraint_and_scores_better():
    x = hmm(fh.Gaussian([0, 3], [1, 3])).sample([100, 60, 150, 30], seed=0).observations
    free = hmm(fh.Gaussian([0, 3], [1, 3])).fit(x).model
    whole, batched = (
        free.fit(data, equal={"covariances": 1}) for data in (x, fh.Batches([x[:2], x[2:]]))
    )
    assert_allclose(batched.log_likelihood, whole.log_likelihood, atol=1e-4)
    assert_allclose(batched.log_likelihood, batched.model.log_likelihood(x).sum())


def test_a_mask_that_matches_two_pairs_of_axes_is_refused(rng):
    x, z = rng.poisson(np.repeat([1, 6, 1, 6], 25)), rng.normal(size=(100, 2))
    mask, rates = np.array([[False, True], [False, False]]), fh.Poisson([1, 6])
    for kind, data in (
        (fh.Logistic(np.zeros((2, 2, 2))), fh.Sequences(x, covariates=z[:, 0])),
        (
            fh.ContinuousTime(STICKY, np.zeros((2, 2, 2))),
            fh.Sequences(x, covariates=z, times=np.arange(100)),
        ),
    ):
        model = fh.HMM(HALF, kind, rates)
        with pytest.raises(ValueError, match=r"ambiguous.*mask\[:, :, None\]"):
            model.fit(data, frozen={"coefficients": mask})
        for cured in mask[:, :, None], mask[None], np.zeros((2, 2), bool):
            fit = model.fit(data, max_iter=2, tol=None, frozen={"coefficients": cured})
            is_zero = fit.model.transitions.coefficients == 0
            assert_array_equal(is_zero, cured | np.eye(2, dtype=bool)[:, :, None].repeat(2, 2))


def test_a_mask_is_not_lost_when_a_baseline_moves(rng):
    z, model = rng.normal(size=400), hmm(COUNTS, logistic(-2, -2, 1, -1))
    data = fh.Sequences(model.sample(400, covariates=z, seed=0).observations, covariates=z)
    groups, mask = np.zeros((2, 2, 2), int), np.zeros((2, 2, 2), bool)
    groups[:, 1, 1], mask[1, 0, 0] = 1, True
    with pytest.raises(ValueError, match=r"baselines=\[0, 0\]"):
        model.fit(data, equal={"transitions": groups}, frozen={"transitions": mask})
    model = hmm(COUNTS, fh.Logistic(model.transitions.coefficients, baselines=[0, 0]))
    fit = model.fit(data, equal={"transitions": groups}, frozen={"transitions": mask[:, ::-1]})
    assert_allclose(fit.model.transitions.matrices([0])[0, 1], expit([-2, 2]))
    assert "state 1 -> state 1 against state 0" in str(fit.uncertainty(data))


@pytest.mark.parametrize("extra", [lambda z: 0 * z, lambda z: 1 + 0 * z, lambda z: 2 * z - 1])
@pytest.mark.parametrize("role", ["regressors", "covariates"])
def test_a_shared_redundant_column_changes_nothing(rng, extra, role):
    z = rng.normal(size=600)
    if role == "regressors":
        name, family, truth = (
            "coefficients",
            fh.Regression,
            hmm(fh.Regression([[0, 2], [4, 2]], [1, 1])),
        )
    else:
        name, family, truth = "transitions", fh.Poisson, hmm(COUNTS, logistic(-2, -2, 1, 1))
    x = truth.sample(600, seed=0, **{role: z}).observations
    plain, padded = (
        fh.fit(
            fh.Sequences(x, **{role: columns}), 2, family, equal={name: groups}, restarts=2, seed=0
        )
        for columns, groups in ((z, [0, 1]), (np.c_[z, extra(z)], [0, 1, 2]))
    )
    assert padded.n_parameters == plain.n_parameters
    assert_allclose(padded.log_likelihood, plain.log_likelihood, atol=1e-3)
    part = padded.model.emission if role == "regressors" else padded.model.transitions
    assert_allclose(part.coefficients[..., 2], 0, atol=1e-9)
    data = fh.Sequences([x], **{role: [np.c_[z, extra(z)]]})
    assert (
        padded.model.fit_each(data, equal={name: [0, 1, 2]})[0].n_parameters == plain.n_parameters
    )


def test_a_shared_slope_from_the_free_fit_when_the_regressor_is_far_from_0(rng):
    year = rng.uniform(1990, 2020, 600)
    truth = hmm(fh.Regression([[-200, 0.1], [-395, 0.2]], [1, 1]))
    x = truth.sample(600, seed=0, regressors=year).observations
    data, options = fh.Sequences([x], regressors=[year]), {"equal": {"coefficients": [0, 1]}}
    best = hmm(fh.Regression([[-300, 0.15], [-295, 0.15]], [1, 1])).fit(data, **options)
    free = truth.fit(data).model
    fits = free.fit(data, **options), free.fit(fh.Batches([data]), **options)
    for fit in *fits, free.fit_each(data, **options)[0]:
        assert fit.log_likelihood == pytest.approx(best.log_likelihood, abs=1e-3)


def test_a_shared_variance_that_is_too_small_for_a_starting_covariance():
    model = hmm(fh.Gaussian([[0, 0], [9, 9]], [np.eye(2) / 100, [[1, 0.9], [0.9, 1]]], "full"))
    x = model.sample(300, seed=0).observations
    fit = model.fit(x, equal={"covariances": [[1, 0], [0, 0]]})
    assert fit.converged and np.ptp(fit.model.emission.covariances[:, 0, 0]) == 0


def test_a_shared_variance_that_is_too_small_for_a_frozen_covariance():
    model = hmm(fh.Gaussian([[0, 0], [9, 9]], [[[1, 0.9], [0.9, 1]], np.eye(2) / 10], "full"))
    mask = np.arange(8).reshape(2, 2, 2) == 1
    options = {"equal": {"covariances": [[1, 0], [0, 2]]}, "frozen": {"covariances": mask}}
    found = model.fit(model.sample(300, seed=0).observations, **options).model.emission.covariances
    assert found[0, 0, 1] == 0.9 and found[0, 0, 0] == found[1, 0, 0]


@pytest.mark.parametrize("correlation", [0.999, 0.99999])
def test_equal_covariances_of_highly_correlated_columns_are_tied(correlation):
    matrix = np.array([[1, correlation], [correlation, 1]])
    model = hmm(fh.Gaussian([[0, 0], [4, 4]], [matrix, 3 * matrix], "full"))
    x = model.sample(400, seed=0).observations
    fit = model.fit(x, equal={"covariances": [[1, 3], [3, 2]]})
    tied = hmm(fh.Gaussian([[0, 0], [4, 4]], matrix, "tied")).fit(x)
    assert fit.log_likelihood == pytest.approx(tied.log_likelihood, abs=1e-3)
    assert len(fit.history) < 2 * len(tied.history)


@pytest.mark.parametrize("as_data", [np.asarray, lambda x: fh.Batches([x])])
def test_equal_angles_from_the_other_side_of_the_circle(rng, as_data):
    x = rng.vonmises(np.pi, np.repeat([1, 20, 1, 20], 100))
    near, far = (
        hmm(fh.VonMises([mean] * 2, [1, 2])).fit(as_data(x), equal={"means": 1}) for mean in (3, 0)
    )
    assert far.log_likelihood == pytest.approx(near.log_likelihood, abs=1e-3)


def test_an_absorbing_state_stays_out_of_a_group_of_self_transitions():
    model = hmm(THREE, [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]], [1, 0, 0])
    x = model.sample([40] * 20, seed=0).observations
    whole, without = (model.fit(x, equal={"transitions": np.diag([1, 1, n])}) for n in (1, 0))
    assert_array_equal(whole.model.transitions, without.model.transitions)
    assert whole.n_parameters == without.n_parameters


IN_PYTHON = {
    "an equal covariance",
    "one of two correlated means",
    "equal sizes",
    "a part of a composite",
    "a family of one's own",
    "equal ends",
}


@pytest.mark.parametrize("name", sorted(CASES.keys() - IN_PYTHON))
def test_a_dense_matrix_and_built_in_families_need_no_python(name, python_passes):
    case = CASES[name]
    model = case.make(np.add(case.truth, 0.1))
    model.fit(case.data(), frozen=case.frozen, equal=case.equal)
    assert bool(python_passes) != isinstance(model.transitions, np.ndarray)


@pytest.mark.filterwarnings("error")
def test_equal_dofs_of_light_tails_soon_stop_growing(rng):
    x = 4 * rng.integers(2, size=50).repeat(10) + rng.uniform(-1, 1, 500)
    model = hmm(fh.StudentT([0, 4], [1, 1], [5, 5]))
    fit = model.fit(x, equal={"dofs": 1})
    assert fit.converged and len(fit.history) < 50
    assert fit.log_likelihood == pytest.approx(model.fit(x).log_likelihood, abs=0.01)
