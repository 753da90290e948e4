import numpy as np
import pytest
from numpy.testing import assert_allclose

import fasthmm as fh
from fasthmm.transitions import StayOrJump
from tests.support import assert_logs, assert_probabilities
from tests.transitions import equivalence

MANY = 37  # states, which take no matrix in the kernels


def problem(k, is_shared, lengths=equivalence.LENGTHS, start=None, typical_gaps=None):
    rng = np.random.default_rng(0)
    targets = np.full(k, 1 / k) if is_shared == "evenly" else rng.dirichlet(np.full(k, 3))
    kind = StayOrJump(0.3 if is_shared else rng.uniform(0.1, 1, k), targets, typical_gaps)
    start = np.full(k, 1 / k) if start is None else start
    model = fh.HMM(start, kind, fh.Gaussian(rng.normal(size=k), np.full(k, 0.2)))
    gaps = [rng.choice([0, 1e-9, 0.02, 0.5, 1, 3], length) for length in lengths]
    return model, model.sample(lengths, seed=0, covariates=gaps).observations, gaps


def dense(kind, gaps):
    jumping = -np.expm1(-np.multiply.outer(gaps, np.broadcast_to(kind.rates, kind.n_states)))
    return jumping[..., None] * kind.targets + (1 - jumping[..., None]) * np.eye(kind.n_states)


@pytest.mark.parametrize(
    ("k", "is_shared"), [(3, False), (MANY, False), (MANY, True), (MANY, "evenly")]
)
def test_every_method_agrees_with_a_matrix_for_each_transition(route, k, is_shared):
    model, x, gaps = problem(k, is_shared)
    data, equivalent = (
        fh.Sequences(x, covariates=gaps),
        fh.HMM(model.start, np.eye(k), model.emission),
    )
    matrices = [dense(model.transitions, own[1:]) for own in gaps]
    equivalence.assert_same_answers(model, data, equivalent, x, transitions=matrices)
    equivalence.assert_same_paths(model, data, equivalent, x, transitions=matrices)
    equivalence.assert_gradient(model, data)
    assert_probabilities(model.statistics(data).visits, np.vstack(model.posteriors(data)).sum(0))


@pytest.mark.parametrize("rate", [0, 1e-200, 1e-3])
@pytest.mark.parametrize(("start", "matrix", "table"), equivalence.hard_cases())
def test_hard_cases_among_many_states(start, matrix, table, rate):
    start, table = np.resize(start, MANY), table[:300, np.arange(MANY) % len(start)]
    kind = StayOrJump(rate, np.full(MANY, 1 / MANY))
    model, equivalent = (fh.HMM(start / start.sum(), own) for own in (kind, dense(kind, 1.0)))
    if equivalent.log_likelihood(table) == -np.inf:
        assert model.log_likelihood(table) == -np.inf
    else:
        equivalence.assert_same_answers(model, [table], equivalent)


def test_a_fill_value_swallows_nothing():
    model, (x,), _ = problem(MANY, False, [9])
    equivalent = fh.HMM(model.start, dense(model.transitions, 1.0), model.emission)
    x[4] = 1e20
    assert_probabilities(model.posteriors(x), equivalent.posteriors(x))
    assert_probabilities(model.statistics(x).visits, equivalent.statistics(x).visits)


@pytest.mark.parametrize("k", [3, MANY])
def test_with_no_covariates_every_gap_is_one(k):
    model, x, gaps = problem(k, False)
    equivalent = fh.HMM(model.start, dense(model.transitions, 1.0), model.emission)
    assert_logs(model.log_likelihood(x), equivalent.log_likelihood(x))
    assert_probabilities(model.forecast(x, 3), equivalent.forecast(x, 3))
    assert_probabilities(model.stationary(), equivalent.stationary())
    equivalence.assert_streams(model, x[1])
    equivalence.assert_streams(model, x[1], gaps[1])


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("start", [None, "stationary"])
def test_a_fit_reaches_the_maximum(is_shared, start, tmp_path):
    model, x, gaps = problem(3, is_shared, [10] * 200, start, typical_gaps=[0.02, 0.5, 3])
    data = fh.Sequences(x, covariates=gaps)
    equivalence.assert_gradient(model, data)
    equivalence.assert_objective_rises(model, data, 5, pseudocount=1)
    equivalence.assert_survives(equivalence.assert_is_a_maximum(model, data).model, data, tmp_path)


def test_rates_are_recovered_from_scratch(rng):
    gaps, kind = rng.exponential(100, 20_000), StayOrJump([1e-3, 3e-3], [0.5, 0.5])
    x = (
        fh.HMM([1, 0], kind, fh.Poisson([1, 9]))
        .sample(20_000, seed=0, covariates=gaps)
        .observations
    )
    fit = fh.fit(
        fh.Sequences(x, covariates=gaps), 2, fh.Poisson, transitions=StayOrJump, seed=0, restarts=1
    )
    assert_allclose(fit.model.transitions.matrices([100]), kind.matrices([100]), atol=0.02)


def test_a_stream_with_lags_takes_gaps_of_one_too(rng):
    emission = fh.Categorical(rng.dirichlet([1, 1], (2, 2)))
    equivalence.assert_streams(
        fh.HMM([1, 0], StayOrJump(0.3, [0.4, 0.6]), emission), rng.integers(2, size=30)
    )


def test_a_negative_gap_is_refused():
    model = problem(3, True)[0]
    with pytest.raises(ValueError, match="-2.* at sequence 0, step 2.* 0 or more"):
        model.log_likelihood(fh.Sequences([0, 0, 0], covariates=[-1, 1, -2]))


@pytest.mark.parametrize("factor", [1e3, 1e6, 1e-3, 1e-9])
@pytest.mark.parametrize("rates", [0.1, [0.05, 0.2, 0.1]])
@pytest.mark.parametrize("unit", [None, 300])
def test_an_extreme_starting_rate_reaches_the_maximum(factor, rates, unit, rng):
    def model(factor):
        kind = StayOrJump(np.multiply(rates, factor / (unit or 1)), [0.3, 0.3, 0.4])
        return fh.HMM(np.ones(3) / 3, kind, fh.Gaussian([0, 1.5, 3], [1, 1, 1]))

    gaps = unit and unit * rng.uniform(0.5, 1.5, 1500)
    x = fh.Sequences(model(1).sample(1500, seed=0, covariates=gaps).observations, covariates=gaps)
    fit = model(factor).fit(x)
    assert fit.converged and np.diff(fit.history).min() > -1e-9
    assert_allclose(fit.log_likelihood, model(1).fit(x).log_likelihood, atol=0.02)


def test_a_frozen_rate_is_kept_however_extreme():
    model, x, _ = problem(3, True)
    model = fh.HMM(model.start, StayOrJump(1e3, model.transitions.targets), model.emission)
    frozen = ["transitions.rates", "emission"]
    assert model.fit(x, frozen=frozen).model.transitions.rates == 1e3


def test_a_stationary_start_does_not_depend_on_the_unit_of_the_gaps(rng):
    gaps = rng.exponential(300, (200, 8, 1))
    truth = fh.HMM([0.5, 0.5], StayOrJump([5e-4, 1e-2], [0.5, 0.5]), fh.Gaussian([0, 3], [1, 1]))
    x = np.array(truth.sample([8] * 200, seed=0, covariates=list(gaps)).observations)
    options = {"transitions": StayOrJump, "start": "stationary", "seed": 0, "restarts": 2}
    first, second = (
        fh.fit(fh.Sequences(x, covariates=gaps / unit), 2, fh.Gaussian, **options)
        for unit in (1, 86_400)
    )
    assert_allclose(first.log_likelihood, second.log_likelihood, atol=1e-3)
    assert_allclose(first.model.start, second.model.start, atol=1e-3)
    average = first.model.transitions.matrices(gaps[:, 1:].ravel()).mean(0)
    assert_allclose(first.model.start @ average, first.model.start, atol=1e-3)


def test_a_stationary_start_with_several_rates_needs_typical_gaps():
    def score(unit, **options):
        kind = StayOrJump(np.array([0.1, 1]) * unit, [0.5, 0.5], **options)
        x = fh.Sequences([0, 3, 3], covariates=np.array([0, 2, 4]) / unit)
        return fh.HMM("stationary", kind, fh.Poisson([1, 4])).log_likelihood(x)

    with pytest.raises(ValueError, match="typical_gaps=3 .the mean gap"):
        score(1)
    assert_allclose(score(1, typical_gaps=3), score(60, typical_gaps=3 / 60))
    with pytest.raises(ValueError, match="typical_gaps.* greater than 0"):
        score(1, typical_gaps=0)
