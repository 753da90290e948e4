"""Chains in continuous time, against scipy.linalg.expm and the fits of R's msm."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, optimize, special

import fasthmm as fh
from fasthmm.engine.plan import planning
from tests.planners import PLANNERS
from tests.support import memoised, shared_data, shared_json

RATES = np.array([[0, 0.5, 0.1, 0.05], [0.3, 0, 0.4, 0.1], [0, 0.2, 0, 0.6], [0, 0, 0, 0]])
SLOPES = np.random.default_rng(0).normal(0, 0.3, (4, 4, 2))
RECORDS = np.array([[0.9, 0.1, 0, 0], [0.1, 0.8, 0.1, 0], [0, 0.1, 0.9, 0], [0, 0, 0, 1]])
START = [0.6, 0.3, 0.1, 0]
SWITCHING = fh.HMM([0.5, 0.5], fh.ContinuousTime([[0, 0.2], [0.3, 0]]), fh.Poisson([1, 8]))


def generator(rates):
    return rates - np.diag(rates.sum(1))


def disease(rates=RATES, slopes=SLOPES, exact=()):
    return fh.HMM(START, fh.ContinuousTime(rates, slopes, exact), fh.Categorical(RECORDS))


def visits(n=40, length=6, seed=0):
    """The records, times and covariates of some patients, up to their deaths."""
    rng = np.random.default_rng(seed)
    times, z = rng.exponential(size=(n, length)).cumsum(1), rng.normal(size=(n, length, 2))
    x = disease().sample([length] * n, seed=seed, times=times, covariates=z).observations
    stops = [np.append(own == 3, True).argmax() + 1 for own in x]
    return [[own[:stop].astype(float) for own, stop in zip(each, stops)] for each in (x, times, z)]


def by_expm(model, x, times, z):
    """One sequence's log-likelihood."""
    kind, alpha, total = model.transitions, model.start, 0.0
    for t, symbol in enumerate(x):
        if t:
            rates = kind.rates * np.exp(kind.coefficients @ z[t])
            matrix = linalg.expm(generator(rates) * (times[t] - times[t - 1]))
            if kind.exact and not np.isnan(symbol):
                matrix[:3, 3] = matrix[:3] @ rates[:, 3]
                matrix[3, 3] = not np.isnan(x[t - 1])
            alpha = alpha @ matrix
        alpha = alpha * (1 if np.isnan(symbol) else model.emission.probs[:, int(symbol)])
        alpha, total = alpha / alpha.sum(), total + np.log(alpha.sum())
    return total


@pytest.mark.parametrize("rates", [RATES, np.eye(7, k=1), 1 - np.eye(3), [[0, 1e6], [1e-3, 0]]])
def test_matrices_for_gaps_from_1e_minus_9_to_1e6_dwell_times(rates):
    gaps = np.append(0, np.geomspace(1e-9, 1e6, 61)) / np.max(rates)
    found = fh.ContinuousTime(rates).matrices(gaps)
    # The padding avoids a formula for 2 x 2 matrices that overflows in SciPy 1.12.
    padded = np.pad(generator(np.array(rates, float)), (0, 1))
    expected = [linalg.expm(padded * gap)[:-1, :-1] for gap in gaps]
    assert_allclose(found, expected, rtol=1e-9, atol=1e-13)
    assert_allclose(found.sum(2), 1, rtol=1e-13)


def test_equal_rates_give_poisson_probabilities_to_full_relative_precision():
    gaps, jumps = np.geomspace(1e-9, 500, 30)[:, None], np.arange(6)
    found = fh.ContinuousTime(np.eye(7, k=1)).matrices(gaps)
    expected = np.exp(jumps * np.log(gaps) - gaps - special.gammaln(jumps + 1))
    assert_allclose(found[:, 0, :6], expected, rtol=1e-10)
    assert not np.tril(found, -1).any()


def visits_with_missing_records():
    x, times, z = visits()
    x[0][-1] = x[1][0] = np.nan
    for own in x[2::3]:
        own[-2:-1] = np.nan
    return x, times, z


@memoised
def expected_scores_and_gradient(exact):
    """The log-likelihoods from `by_expm`, and the gradient from central differences."""
    model, (x, times, z) = disease(exact=exact), visits_with_missing_records()
    data = fh.Sequences(x, covariates=z, times=times)

    def score(v):
        v = v.reshape(4, 4, 3)
        other = disease(RATES * np.exp(v[..., 0]), SLOPES + v[..., 1:], exact)
        return other.log_likelihood(data).sum()

    gradient = [(score(step) - score(-step)) / 2e-5 for step in 1e-5 * np.eye(48)]
    return [by_expm(model, *own) for own in zip(x, times, z)], gradient


@pytest.mark.parametrize("route", PLANNERS)
@pytest.mark.parametrize("exact", [(), [3]])
def test_the_likelihood_and_its_gradient_on_every_route(route, exact):
    model, (x, times, z) = disease(exact=exact), visits_with_missing_records()
    data = fh.Sequences(x, covariates=z, times=times)
    with planning(PLANNERS[route]):
        scores, statistics = model.log_likelihood(data), model.statistics(data)
    expected_scores, gradient = expected_scores_and_gradient(exact)
    assert_allclose(scores, expected_scores, 1e-11, 1e-12)
    assert_allclose(statistics.transitions.quadratic.gradient.ravel(), gradient, atol=1e-6)
    assert statistics.n_observations == pytest.approx(sum(map(len, x)))


@pytest.mark.parametrize("exact", [(), [1]])
def test_a_stay_whose_probability_underflows(exact):
    model = fh.HMM(
        [1, 0], fh.ContinuousTime([[0, 2], [0, 0]], exact=exact), fh.Categorical(np.eye(2))
    )
    data = fh.Sequences([0, 0, 1], times=[0, 5000, 5001])
    last = np.log(2) - 2 if exact else np.log1p(-np.exp(-2))
    assert model.log_likelihood(data) == pytest.approx(last - 10_000, rel=1e-12)
    assert model.fit(data, tol=1e-12).model.transitions.rates[0, 1] == pytest.approx(2e-4, rel=1e-3)


def test_a_blank_row_before_an_exact_death_changes_nothing():
    kind = fh.ContinuousTime([[0, 0.5], [0, 0]], exact=[1])
    model, expected = fh.HMM([1, 0], kind, fh.Categorical(np.eye(2))), np.log(0.5) - 2
    x, times = [0, np.nan, np.nan, 1, 1], [0, 1, 3, 4, 6]
    data = fh.Sequences(x, times=times)
    assert model.log_likelihood(data) == pytest.approx(expected)
    assert_allclose(model.posteriors(data)[:, 1], [0, 0, 0, 1, 1])
    stream = model.stream()
    for value, time, filtered in zip(x, times, model.filter(data)):
        stream, before = pickle.loads(pickle.dumps(stream)), stream.log_likelihood
        assert_allclose(stream.update(fh.Sequences([value], times=[time]))[0], filtered)
        assert stream.step_log_likelihoods[0] == pytest.approx(stream.log_likelihood - before)
    assert stream.log_likelihood == pytest.approx(expected)


def test_times_that_are_ordered_categories_are_refused():
    visits = pd.Categorical(["base", "month 1", "month 24"], ordered=True)
    data = fh.Sequences.from_table(pd.DataFrame({"x": [0, 0, 1], "t": visits}), "x", time="t")
    with pytest.raises(TypeError, match="intervals between them are not defined"):
        disease(slopes=None).log_likelihood(data)


def test_an_exact_density_over_1_and_a_death_that_only_a_label_shows():
    model = fh.HMM([1, 0], fh.ContinuousTime([[0, 1e8], [0, 0]], exact=[1]), fh.Poisson([1, 1]))
    data = fh.Sequences([np.nan, np.nan], times=[0, 1e-8])
    assert model.log_likelihood(data, labels=[0, 1]) == pytest.approx(np.log(1e8) - 1)
    assert_allclose(model.filter(data)[1], [np.exp(-1), 1 - np.exp(-1)])


def test_a_visit_that_does_not_show_whether_the_patient_is_dead_is_refused():
    kind = fh.ContinuousTime([[0, 0.5], [0, 0]], exact=[1])
    model, times = fh.HMM([1, 0], kind, fh.Poisson([2, 2])), [0, 1, 2, 4]
    data = fh.Sequences([1, 3, np.nan, np.nan], times=times)
    for call in (
        lambda: model.log_likelihood(data, labels=[0, -1, -1, 1]),
        lambda: model.fit(data, labels=[0, -1, -1, 1]),
        lambda: model.fit(data),
        lambda: model.fit(data, restarts=2, seed=0),
        lambda: model.viterbi(data),
        lambda: model.stream().update(data),
        lambda: fh.HMM([1, 0], kind).posteriors(fh.Sequences(np.zeros((4, 2)), times=times)),
    ):
        with pytest.raises(ValueError, match="step 1 has no label .* is in state 1"):
            call()
    # A first step needs no label, and neither does a step with no observation.
    fit = model.fit(data, labels=[-1, 0, -1, 1], tol=1e-12)
    assert fit.model.transitions.rates[0, 1] == pytest.approx(1 / 4, rel=1e-4)
    errors = fit.uncertainty(data, labels=[-1, 0, -1, 1]).standard_errors["transitions"]
    assert errors[0, 1] == pytest.approx(1 / 4, rel=1e-2)


def test_a_code_for_death_that_is_far_from_the_measurements_needs_no_label():
    kind = fh.ContinuousTime([[0, 0.5], [0, 0]], exact=[1])
    model = fh.HMM([1, 0], kind, fh.Gaussian([90, 999], [400, 1]))
    data = fh.Sequences([80, 70, 999], times=[0, 1, 2])
    assert model.log_likelihood(data) == pytest.approx(model.log_likelihood(data, labels=[0, 0, 1]))


def test_the_guesses_of_a_search_need_not_show_whether_the_patient_is_dead(rng):
    kind = fh.ContinuousTime([[0, 0.3, 0.05], [0.1, 0, 0.3], [0, 0, 0]], exact=[2])
    model = fh.HMM([1, 0, 0], kind, fh.Gaussian([100, 50, 999], [200, 200, 1]))
    times = rng.exponential(size=(80, 6)).cumsum(1)
    x = model.sample([6] * 80, seed=0, times=times).observations
    stops = [np.append(own > 900, True).argmax() + 1 for own in x]
    x, times = ([own[:stop] for own, stop in zip(each, stops)] for each in (x, times))
    data = fh.Sequences(x, times=times)
    for source in data, fh.Batches([data[:40], data[40:]]):
        found = model.fit(source, restarts=4, seed=0).log_likelihood
        assert found == pytest.approx(model.fit(data).log_likelihood, abs=0.01)


@pytest.mark.parametrize("exact", [(), [3]])
@pytest.mark.filterwarnings("error")
def test_every_way_to_fit_finds_the_maximum(exact, tmp_path):
    truth, (x, times, z) = disease(exact=exact), visits(1500)
    data, options = fh.Sequences(x, covariates=z, times=times), {"frozen": ["start", "emission"]}
    fit = truth.fit(data, **options)
    kind = fit.model.transitions

    def loss(v):
        v = v.reshape(4, 4, 3)
        other = disease(kind.rates * np.exp(v[..., 0]), kind.coefficients + v[..., 1:], exact)
        return -other.log_likelihood(data).sum()

    polished = optimize.minimize(loss, np.zeros(48), options={"maxiter": 5})
    assert -polished.fun < fit.log_likelihood + 0.01 and fit.n_parameters == 24
    assert np.diff(fit.history).min() > -1e-8
    halves = [{"x": x[at], "covariates": z[at], "times": times[at]} for at in np.s_[:700, 700:]]
    for other in (
        truth.fit(fh.Batches(halves), **options),
        disease(300 * RATES, 0 * SLOPES, exact).fit(data, **options),
        disease(1e-4 * RATES, 0 * SLOPES, exact).fit(data, restarts=3, seed=0, **options),
    ):
        assert other.log_likelihood == pytest.approx(fit.log_likelihood, abs=0.01)

    turned = fit.model.reordered([3, 1, 0, 2])
    turned.save(tmp_path / "model.npz")
    for other in fh.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(turned)):
        assert_allclose(other.log_likelihood(data), fit.model.log_likelihood(data), 1e-10, 1e-12)
        assert other.n_parameters == fit.model.n_parameters


def test_a_shared_coefficient_of_an_uncentred_covariate_under_a_prior(rng):
    def make(v):
        rates = np.exp([[-np.inf, v[0] - 50 * v[2]], [v[1] - 50 * v[2], -np.inf]])
        return fh.HMM(
            [0.5, 0.5], fh.ContinuousTime(rates, np.full((2, 2), v[2])), fh.Poisson([1, 8])
        )

    truth, age, times = (
        np.array([-1.5, -1, 0.05]),
        rng.normal(50, 5, 2000),
        rng.random(2000).cumsum(),
    )
    x = make(truth).sample(2000, seed=0, covariates=age, times=times).observations
    data = fh.Sequences(x, covariates=age, times=times)
    best = optimize.minimize(lambda v: (v[2] / 0.02) ** 2 - make(v).log_likelihood(data), truth)
    options = {"equal": {"coefficients": 1}, "prior_sds": {"coefficients": 0.02}}
    fit = make(truth * 0).fit(data, frozen=["start", "emission"], **options)
    assert fit.history[-1] == pytest.approx(-best.fun, abs=1e-3) and len(fit.history) < 30


def test_a_search_a_stationary_start_each_series_and_the_bootstrap(rng):
    times = rng.exponential(size=(30, 50)).cumsum(1)
    x = SWITCHING.sample([50] * 30, seed=0, times=times).observations
    data = fh.Sequences(x, times=times)

    def make(v):
        return fh.HMM(
            "stationary", fh.ContinuousTime(np.exp([[0, v[0]], [v[1], 0]])), fh.Poisson(v[2:])
        )

    best = optimize.minimize(lambda v: -make(v).log_likelihood(data).sum(), [-1.5, -1.5, 1, 8])
    fit = fh.fit(data, 2, fh.Poisson, transitions=fh.ContinuousTime, start="stationary", seed=0)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-3)
    rates = fit.model.transitions.rates
    assert_allclose(fit.model.start @ generator(rates), 0, atol=1e-14)
    spread = np.std([own.transitions.rates for own in fit.bootstrap(data, 60, seed=0)], axis=0)
    assert_allclose(spread, fit.uncertainty(data).standard_errors["transitions"], rtol=0.3)
    each = SWITCHING.fit_each(data[:3])[2]
    assert each.log_likelihood == pytest.approx(SWITCHING.fit(data[2]).log_likelihood, abs=1e-3)
    assert abs(np.concatenate(fit.model.residuals(data, seed=0)).std() - 1) < 0.06


def test_a_stream_and_a_future_go_on_from_the_last_time(rng):
    times = rng.exponential(size=9).cumsum()
    x, stream = SWITCHING.sample(9, seed=0, times=times).observations, SWITCHING.stream()
    found = [stream.update(fh.Sequences(x[at], times=times[at])) for at in np.s_[:1, 1:4]]
    stream = pickle.loads(pickle.dumps(stream))
    found.append(stream.update(fh.Sequences(x[4:], times=times[4:])))
    past = fh.Sequences(x, times=times)
    assert_allclose(np.vstack(found), filtered := SWITCHING.filter(past))
    with pytest.raises(ValueError, match="must be later"):
        stream.update(fh.Sequences([1], times=times[-1:]))
    futures = SWITCHING.sample([1] * 5000, seed=0, times=np.full(5000, times[-1] + 2), given=past)
    expected = filtered[-1] @ SWITCHING.transitions.matrices(2)[0]
    assert np.mean(futures.states) == pytest.approx(expected[1], abs=0.025)


def test_dates_count_in_days_in_any_container():
    x, days = [0, 9, 7, 1], [0, 1.5, 2, 10]
    dates = pd.Timestamp("2020-02-25") + pd.to_timedelta(days, "D")
    table = pd.DataFrame({"x": x, "when": dates}).iloc[::-1]
    expected = SWITCHING.log_likelihood(fh.Sequences(x, times=days))
    forms = (
        dates,
        dates.to_numpy(),
        list(dates),
        pd.Series(dates.tz_localize("UTC")),
        dates.astype(str),
    )
    each = [fh.Sequences(x, times=own) for own in forms]
    for data in *each, fh.Sequences.from_table(table, "x", time="when"):
        assert SWITCHING.log_likelihood(data) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: fh.Sequences([1, 2, 3], times=[0, np.nan, 2]), "step 1 is missing"),
        (lambda: fh.Sequences([1, 2, 3], times=[0, None, 2]), "step 1 is missing"),
        (lambda: fh.Sequences([[1], [2, 3]], times=[[5], [2, 2]]), "sequence 1, step 1 repeats"),
        (lambda: fh.Sequences([1, 2, 3], times=[0, 2, 1]), "step 2 is earlier"),
        (lambda: fh.Sequences([1, 2, 3], times=[0, 2]), "times has the shape"),
        (lambda: fh.Sequences([1, 2], times=[0, 2], covariates=[1, 1]), "take 0 covariates"),
        (lambda: np.array([1, 2, 3]), "x has no times"),
        (lambda: SWITCHING.sample(3), "x has no times"),
        (lambda: SWITCHING.forecast(fh.Sequences([1], times=[0]), 1), "append NaN steps"),
        (lambda: fh.ContinuousTime([[0, -1], [1, 0]]), "0 or more"),
        (lambda: fh.ContinuousTime([[0, 1], [1, 0]], exact=[1]), "an absorbing state"),
        (lambda: disease().transitions.matrices(1), "pass covariates="),
    ],
)
def test_bad_input_is_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        SWITCHING.log_likelihood(make())


def test_a_jump_that_never_happens_is_named():
    model = fh.HMM([1, 0], fh.ContinuousTime(1 - np.eye(2)), fh.Categorical(np.eye(2)))
    data = fh.Sequences([[0, 0, 1, 1], [0, 1, 1, 1]], times=[[0, 1, 2, 3], [0, 2, 3, 9]])
    with pytest.warns(fh.FitWarning, match="no jump from state 1 to 0"):
        assert model.fit(data).converged


# The examples of Jackson (2011), "Multi-state models for panel data: the msm package for R"

FOUR_STATES = [[0, 0.25, 0, 0.25], [0.166, 0, 0.166, 0.166], [0, 0.25, 0, 0.25], [0, 0, 0, 0]]
WORSENING = [[0, 0.148, 0, 0.0171], [0, 0, 0.202, 0.081], [0, 0, 0, 0.126], [0, 0, 0, 0]]


def cav(covariate=None):
    table = pd.read_csv(shared_data("cav_covariates/cav.csv"))
    table["record"] = (table.state - 1).where(table["first"] == 0)  # The first state is known.
    # In msm, the covariates of a row act over the gap that follows it.
    table[["sex", "age"]] = table.groupby("patient")[["sex", "age"]].shift()
    return fh.Sequences.from_table(table, "record", "patient", "years", covariates=covariate)


def cav_model(rates, records, covariate=None):
    kind = fh.ContinuousTime(rates, np.zeros((4, 4)) if covariate else None, exact=[3])
    return fh.HMM([1, 0, 0, 0], kind, fh.Categorical(records))


def test_the_likelihood_of_cav_at_given_values():
    score = cav_model(WORSENING, RECORDS).log_likelihood(cav()).sum()
    assert -2 * score == pytest.approx(4165.84711809, abs=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("key", "rates", "records"),
    [("observed", FOUR_STATES, np.eye(4)), ("misclassified", WORSENING, RECORDS)],
)
def test_cav_with_exact_deaths(key, rates, records):
    data, reference = cav(), shared_json("cav/reference.json")
    fit = cav_model(rates, records).fit(data)
    expected = reference["computed"][key]["minus_2_log_likelihood"]
    assert -2 * fit.log_likelihood == pytest.approx(expected, abs=2e-3)
    low, high = fit.uncertainty(data).intervals()["transitions"]
    for i, j in np.argwhere(np.array(rates) > 0):
        found = fit.model.transitions.rates[i, j], low[i, j], high[i, j]
        assert_allclose(found, reference["published"][key][f"q{i + 1}{j + 1}"], rtol=0.02)


def test_cav_with_hazard_ratios_of_which_one_runs_to_0():
    data, reference = cav("sex"), shared_json("cav_covariates/reference.json")["published"]
    with pytest.warns(fh.FitWarning, match="ratio of sex for the jump from state 1 to 3") as caught:
        fit = cav_model(FOUR_STATES, np.eye(4), "sex").fit(data)
    assert len(caught) == 1 and fit.converged and len(fit.history) < 100 and fit.n_parameters == 14
    assert -2 * fit.log_likelihood == pytest.approx(3954.777, abs=5e-3)
    uncertainty = fit.uncertainty(data)
    logs = fit.model.transitions.coefficients, *uncertainty.intervals()["transitions.coefficients"]
    for name, expected in reference["observed_sex"]["hazard_ratios_95"].items():
        if name != "q24":
            found = np.array(logs)[:, int(name[1]) - 1, int(name[2]) - 1, 0]
            assert_allclose(np.exp(found), expected, rtol=0.02)
    assert "state 0 -> state 1: sex (log hazard ratio)" in str(uncertainty)


@pytest.mark.filterwarnings("error")
def test_cav_with_age():
    data, expected = cav("age"), shared_json("cav_covariates/reference.json")["computed"]
    fit = cav_model(FOUR_STATES, np.eye(4), "age").fit(data)
    assert fit.converged and 3933 < -2 * fit.log_likelihood < 3933.095
    errors = fit.uncertainty(data).standard_errors["transitions.coefficients"]
    assert_allclose(errors[0, :, 0], expected["observed_age"]["se_log_hazard_ratio_age"][0], 0.05)


@pytest.mark.filterwarnings("ignore::fasthmm.FitWarning")
@pytest.mark.parametrize(("n", "seed", "covariate"), [(30, 5, None), (100, 1, "sex")])
def test_few_patients_among_whom_some_jumps_never_occur(n, seed, covariate):
    data = cav(covariate)
    data = data[np.random.default_rng(seed).choice(len(data), n, replace=False)]
    with pytest.warns(fh.FitWarning, match="tends to 0"):
        fit = cav_model(FOUR_STATES, np.eye(4), covariate).fit(data)
    assert fit.converged and len(fit.history) < 200
    assert abs(fit.model.transitions._linear).max() < 200
    errors = next(own for own in fit.uncertainty(data).standard_errors.values() if own.ndim == 2)
    assert 0.01 < errors[0, 1] < 0.1


def test_fev_with_a_shared_slope():
    table = pd.read_csv(shared_data("fev/fev.csv"))
    table = table.assign(dead=table.fev == 999, fev=table.fev.where(table.fev != 999))
    table["acute"] = table.acute.fillna(0) - 0.26769717196557175
    data = fh.Sequences.from_table(table, ["fev", "dead"], "ptnum", "days", regressors="acute")
    lungs = fh.Tied(fh.Regression([[100, -8], [54, -8]], [16**2, 18**2]), [0, 1, 1])
    kind = fh.ContinuousTime(np.exp([[0, -6, -9], [-np.inf, 0, -6], [-np.inf] * 3]), exact=[2])
    model = fh.HMM([1, 0, 0], kind, fh.Independent(lungs, fh.Bernoulli([0, 0, 1])))
    fit = model.fit(data, equal={"coefficients": [0, 1]})
    assert -2 * fit.log_likelihood == pytest.approx(51597.8909, abs=5e-3) and fit.n_parameters == 8
    uncertainty = fit.uncertainty(data)
    assert_allclose(
        np.array(uncertainty.intervals()["0.coefficients"])[:, 0, 0, 1], [-9.95, -7.63], 2e-3
    )
    stays = uncertainty.of(lambda model: model.transitions.mean_dwell_times()[:2])
    assert_allclose(stays.value, [1421, 1249], rtol=2e-3)
    assert_array_equal(stays.standard_error.round(), [122, 149])


@pytest.mark.parametrize("probs", [[[0.9, 0.1, 0], [0, 0.5, 0.5]], [[0.9, 0.1, 0], [0, 0, 1]]])
def test_a_symbol_that_the_living_and_the_dead_share_is_refused_in_any_block(probs, monkeypatch):
    monkeypatch.setattr("fasthmm.inference.portions._MOST_NUMBERS", 4)
    model = fh.HMM([1, 0], fh.ContinuousTime([[0, 1], [0, 0]], exact=[1]), fh.Categorical(probs))
    data = fh.Sequences([0, 0, np.nan, 0, 0, 0, 0, 1], times=np.arange(8))
    if probs[1][1]:
        with pytest.raises(ValueError, match="step 7 has no label"):
            model.log_likelihood(data)
    else:
        assert model.log_likelihood(data) == pytest.approx(-7 + np.log(0.9**6 * 0.1))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("unit", [365, 1 / 365])
def test_starting_rates_in_another_unit_of_time_reach_the_maximum(unit, seed):
    x, times, z = visits(200, seed=seed)
    data, rng = fh.Sequences(x, times=times, covariates=z), np.random.default_rng(seed)
    rates, frozen = RATES * unit * rng.lognormal(0, 2, (4, 4)), ["start", "emission"]
    options = {"frozen": frozen, "prior_sds": {"transitions.coefficients": 1}}
    with warnings.catch_warnings(action="ignore", category=fh.FitWarning):
        expected = disease().fit(data, **options).history[-1]
        # With the seed 0, the objective has two regular local maxima that are 0.04 apart.
        assert disease(rates, 0 * SLOPES).fit(data, **options).history[-1] > expected - 0.05


@pytest.mark.filterwarnings("ignore:the hazard ratio of sex for the jump from state 1 to 3")
@pytest.mark.parametrize(("rate", "slope"), [(1e-55, 0.0), (0.05, -60.0)])
def test_a_rate_or_a_hazard_ratio_leaves_0_if_the_likelihood_rises(rate, slope):
    rates, slopes = np.array(WORSENING), np.zeros((4, 4))
    rates[0, 3], slopes[0, 3] = rate, slope
    kind, data = fh.ContinuousTime(rates, slopes, exact=[3]), cav("sex")
    fit = fh.HMM([1, 0, 0, 0], kind, fh.Categorical(RECORDS)).fit(data)
    expected = cav_model(WORSENING, RECORDS, "sex").fit(data).log_likelihood
    assert fit.log_likelihood == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("unused_mean", [0, 999])
def test_the_prediction_of_a_visit_is_conditional_on_being_alive(unused_mean):
    rates = np.array([[0, 0.4, 0.1, 0], [0, 0, 0, 0.5], [0, 0, 0, 0], [0, 0, 0, 0]])
    measured = fh.Gaussian([100, 60, unused_mean, unused_mean], [1e4] * 4)
    causes = fh.Bernoulli([[0, 0], [0, 0], [1, 0], [1, 1]])
    kind = fh.ContinuousTime(rates, exact=[2, 3])
    model = fh.HMM([1, 0, 0, 0], kind, fh.Independent(measured, causes))
    rows = [[100, 0, 0], [90, 0, 0]], [[100, 0, 0], [np.nan, 1, 0]], [[100, 0, 0], [np.nan] * 3]
    visit, death, blank = model.predictive(fh.Sequences(np.array(rows), times=[[0, 2]] * 3)).mean[
        :, 1
    ]
    shares = linalg.expm(2 * generator(rates))[0]
    assert_allclose(visit, [shares[:2] @ [100, 60] / shares[:2].sum(), 0, 0])
    densities = shares @ rates[:, 2:]
    assert_allclose(death[1:], [1, densities[1] / densities.sum()])
    assert_allclose(blank[1:], [shares[2:].sum(), shares[3]])


def test_direct_calls_check_their_arguments():
    x, times, z = visits()
    kind, data = disease().transitions, fh.Sequences(x, times=times, covariates=z)
    statistics = disease().statistics(data).transitions
    assert_allclose((statistics * 2).counts, 2 * statistics.counts)
    with pytest.raises(ValueError, match="frozen names 'rate'"):
        kind.update(statistics, frozen=["rate"])
    with pytest.raises(ValueError, match="each of the states 0..3 once"):
        kind.reordered([0, 0, 1, 2])
