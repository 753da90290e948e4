import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

import fasthmm as fh
from fasthmm.transitions import Logistic
from tests.support import assert_probabilities, shared_data
from tests.transitions import equivalence

THIRDS, EMISSION = np.full(3, 1 / 3), fh.Gaussian([0, 2, 5], [1, 1, 1])


def softmax(coefficients, covariates):
    logits = coefficients[:, :, 0] + np.einsum("ijc,tc->tij", coefficients[:, :, 1:], covariates)
    return special.softmax(logits, 2)


def problem(lengths=equivalence.LENGTHS, width=2, steepness=1.0):
    rng = np.random.default_rng(0)
    coefficients = steepness * rng.normal(size=(3, 3, 1 + width))
    coefficients[0, 2, 0] = coefficients[1, 1, 0] = -np.inf
    model = fh.HMM(THIRDS, Logistic(coefficients), EMISSION)
    covariates = [rng.normal(size=(length, width)) for length in lengths]
    return model, model.sample(lengths, seed=1, covariates=covariates).observations, covariates


def flat(width):
    return fh.HMM(THIRDS, Logistic(np.zeros((3, 3, 1 + width))), EMISSION)


def test_every_method_agrees_with_a_matrix_for_each_transition(route):
    model, x, covariates = problem()
    x[1][5:8] = covariates[1][0] = np.nan
    data, equivalent = fh.Sequences(x, covariates=covariates), fh.HMM(THIRDS, np.eye(3), EMISSION)
    matrices = [softmax(model.transitions.coefficients, own[1:]) for own in covariates]
    equivalence.assert_same_answers(model, data, equivalent, x, transitions=matrices)
    equivalence.assert_same_paths(model, data, equivalent, x, transitions=matrices)
    equivalence.assert_gradient(model, data)
    visits = model.statistics(data).visits
    assert_probabilities(visits, np.vstack(model.posteriors(data)).sum(0))


def test_a_transition_too_unlikely_for_a_float_is_still_exact():
    model = fh.HMM(
        [1, 0], Logistic([[[0, 0], [0, 1]], [[0, 0], [0, 0]]]), fh.Categorical(np.eye(2))
    )
    data = fh.Sequences([0, 1], covariates=[0, -5000])
    assert model.log_likelihood(data) == model.viterbi(data).log_prob == -5000


@pytest.mark.parametrize("width", [1, 3])
def test_labelled_transitions_reach_the_maximum_of_the_regression(width, rng):
    covariates, states = rng.normal(size=(400, width)), rng.integers(3, size=400)
    data = fh.Sequences(np.zeros(400), covariates=covariates)
    fit = flat(width).fit(data, labels=states, frozen="emission", max_iter=8, tol=None)

    def loss(vector):
        matrices = softmax(vector.reshape(3, 3, -1), covariates[1:])
        return -np.log(matrices[np.arange(399), states[:-1], states[1:]]).sum()

    best = optimize.minimize(loss, np.zeros(9 * (1 + width))).x.reshape(3, 3, -1)
    assert_allclose(
        fit.model.transitions.coefficients, best - best[np.eye(3, dtype=bool), None], atol=1e-4
    )
    assert fit.n_parameters == 2 + 6 * (1 + width)


@pytest.mark.parametrize("pseudocount", [0, 2])
@pytest.mark.filterwarnings("ignore:.*separation")
def test_no_update_falls_even_from_far_away(pseudocount):
    _, x, covariates = problem()
    far = problem(steepness=-30)[0]
    data = fh.Sequences(x, covariates=covariates)
    start = far.update(far.statistics(data))
    fit = equivalence.assert_objective_rises(start, data, 40, pseudocount=pseudocount)
    assert_array_equal(fit.model.transitions.coefficients[[0, 1], [2, 1], 0], -np.inf)
    assert not fit.model.transitions.coefficients[[0, 2], [0, 2]].any()


@pytest.mark.parametrize(
    "columns",
    [
        lambda a, b: [1e9 + 100 * a, 1e-9 * b],
        lambda a, b: [a, b, np.full_like(a, 0.1), np.zeros_like(a)],
        lambda a, b: [a, b, 3 * a - b + 7],
    ],
)
def test_units_and_redundant_covariates_change_no_fit(columns):
    _, (x,), (covariates,) = problem([3000], steepness=0.5)
    other = np.column_stack(columns(*covariates.T))
    plain, awkward = (
        flat(own.shape[1]).fit(fh.Sequences(x, covariates=own), frozen="emission", pseudocount=1e-3)
        for own in (covariates, other)
    )
    assert_allclose(awkward.log_likelihood, plain.log_likelihood, atol=0.02)


def test_a_transition_that_is_predicted_perfectly_gives_a_finite_model(rng):
    covariates = rng.normal(size=300)
    states = (covariates > 0).astype(int)
    data = fh.Sequences(states, covariates=covariates)
    model = fh.HMM([0.5, 0.5], Logistic(np.zeros((2, 2, 2))), fh.Categorical(np.eye(2)))
    with pytest.warns(fh.FitWarning, match="separation"):
        fit = equivalence.assert_objective_rises(model, data, 300)
    assert np.isfinite(fit.model.transitions.coefficients).all() and fit.log_likelihood > -1


def test_a_far_covariate_is_fitted_and_a_fill_value_refused():
    truth, (x,), (covariates,) = problem([500], 1)
    covariates[7] = -999
    x[7] = np.nan
    data = fh.Sequences(x, covariates=covariates)
    assert flat(1).fit(data, pseudocount=1e-9).log_likelihood > truth.log_likelihood(data)
    covariates[7] = 1e20
    with pytest.raises(ValueError, match=r"covariates has 1e\+20 in column 0"):
        fh.fit(fh.Sequences(x, covariates=covariates), 2, fh.Gaussian)


def test_statistics_merge_scale_and_are_weighted():
    model, x, covariates = problem([200, 300])
    first, second = (fh.Sequences(a, covariates=b) for a, b in zip(x, covariates))
    apart = model.update(np.float64(0.25) * model.statistics(first) + model.statistics(second))
    weighted = model.statistics(fh.Sequences(x, covariates=covariates), weights=[0.25, 1])
    together = model.update(weighted).transitions
    assert_allclose(apart.transitions.coefficients, together.coefficients, atol=1e-9)
    repeated = np.vstack([covariates[0][1:], *[covariates[1][1:]] * 4])
    assert_allclose([apart.transitions.scales, together.scales], [repeated.std(0)] * 2)


def test_online_updates_recover_the_coefficients():
    truth, x, covariates = problem([2000] * 30, steepness=0.5)
    allowed = truth.transitions.coefficients[:, :, :1] > -np.inf
    model = fh.HMM(THIRDS, Logistic(np.where(allowed, 0, [-np.inf, 0, 0])), EMISSION)
    total = 0
    for part, own in zip(x, covariates):
        total = 0.8 * total + model.statistics(fh.Sequences(part, covariates=own))
        model = model.update(total, frozen=["emission", "start"])
    probe = covariates[0][:50]
    assert abs(model.transitions.matrices(probe) - truth.transitions.matrices(probe)).max() < 0.1


def test_a_stream_follows_covariates():
    model, (x,), (covariates,) = problem([40])
    equivalence.assert_streams(model, x, covariates)
    stream = model.stream()
    stream.update(fh.Sequences(x, covariates=covariates))
    with pytest.raises(ValueError, match="covariates has .* step 0"):
        stream.update(fh.Sequences([1.0], covariates=[[np.nan, 0]]))


def test_it_is_saved_pickled_and_reordered(tmp_path):
    model, x, covariates = problem()
    data = fh.Sequences(x, covariates=covariates)
    equivalence.assert_survives(model, data, tmp_path)
    equivalence.assert_survives(model.update(model.statistics(data)), data, tmp_path)


@pytest.mark.parametrize(
    ("coefficients", "message"),
    [
        (np.zeros((2, 2)), r"shape \(K, K, 1 \+ C\)"),
        ([[[0, -np.inf]]], r"coefficients\[0, 0, 1\] is -inf"),
        ([[[-np.inf, 0]]], "forbids every transition from state 0"),
    ],
)
def test_bad_coefficients_are_refused(coefficients, message):
    with pytest.raises(ValueError, match=message):
        Logistic(coefficients)


@pytest.mark.parametrize("seed", [0, 1])
def test_response_times_reach_the_published_fits(seed):
    _, times, correct, payoff = np.loadtxt(
        shared_data("speed/speed.csv"), delimiter=",", skiprows=1
    ).T
    before = np.roll(payoff, 1)  # depmixS4 reads the row that is left
    fit = fh.fit(fh.Sequences(times, covariates=before), 2, fh.Gaussian, start="free", seed=seed)
    assert_allclose(fit.log_likelihood, -44.1995, atol=2e-3)
    three = fh.Sequences(np.column_stack([times, correct]), [168, 134, 137], covariates=before)
    fit = fh.fit(three, 2, [fh.Gaussian, fh.Bernoulli], start="free", seed=seed)
    assert_allclose(fit.log_likelihood, -248.9722, atol=2e-3)
    assert_allclose(fit.model.transitions.coefficients[0, 1], [-4.2228, 9.1338], rtol=0.01)


# Convergence

HALF, LEVELS = [0.5, 0.5], fh.Gaussian([0, 3], [1, 1])


def two_states(leaving_0, leaving_1, emission=LEVELS):
    zeros = np.zeros(len(leaving_0))
    return fh.HMM(HALF, Logistic([[zeros, leaving_0], [leaving_1, zeros]]), emission)


def simulated(model, covariates, seed=0):
    x = model.sample(len(covariates), seed=seed, covariates=covariates).observations
    return x, fh.Sequences(x, covariates=covariates)


def log_normals(n, seed=0):
    return np.exp(3 * np.random.default_rng(seed).normal(size=n))


def quietly(fit, *arguments, **options):
    with warnings.catch_warnings(action="error", category=fh.FitWarning):
        return fit(*arguments, **options)


@pytest.mark.parametrize("seed", range(3))
def test_a_skewed_covariate_reaches_the_direct_numerical_maximum(seed):
    truth = two_states([-3, 1], [-2, -1])
    _, data = simulated(truth, log_normals(2000, seed), seed)
    fit = quietly(two_states([0, 0], [0, 0]).fit, data, frozen=["start", "emission"])
    best = optimize.minimize(
        lambda vector: -two_states(vector[:2], vector[2:]).log_likelihood(data), [-3, 1, -2, -1]
    )
    assert_allclose(fit.log_likelihood, -best.fun, atol=1e-3)
    assert len(fit.history) < 60 and np.diff(fit.history).min() > -1e-9


@pytest.mark.parametrize("seed", [102, 120, 127])
def test_far_covariates_do_not_hold_a_slope_at_a_local_maximum(seed):
    truth = two_states([-3, -0.7], [-2, -0.7])
    _, data = simulated(truth, log_normals(2000, [seed, 9]), seed)
    fit = quietly(fh.fit, data, 2, fh.Gaussian, start="free", seed=0)
    assert fit.log_likelihood > truth.fit(data).log_likelihood - 0.05


def test_a_skewed_covariate_is_fitted_while_the_emission_is_on_its_floor():
    covariates, truth = log_normals(2000), two_states([-3, 1], [-2, -1])
    x, data = simulated(truth, covariates)
    wider = fh.Sequences(np.column_stack([x, np.ones(2000)]), covariates=covariates)
    start = two_states([0, 0], [0, 0], fh.Gaussian([[0, 1], [3, 1]], np.ones((2, 2))))
    with pytest.warns(fh.FitWarning, match="does not vary"):
        fit = start.fit(wider, max_iter=100)
    expected = truth.fit(data).model.transitions.coefficients
    assert fit.converged
    assert_allclose(fit.model.transitions.coefficients, expected, atol=0.01)


def test_batches_and_a_resumed_checkpoint_reach_the_same_maximum(tmp_path):
    covariates, start = log_normals(2000), two_states([0, 0], [0, 0])
    x, _ = simulated(two_states([-3, 1], [-2, -1]), covariates)
    data = fh.Sequences(x, [1000, 1000], covariates)
    parts = [fh.Sequences(a, covariates=b) for a, b in zip(np.split(x, 2), np.split(covariates, 2))]
    whole, path = start.fit(data), tmp_path / "fit.npz"
    assert_allclose(start.fit(fh.Batches(parts)).log_likelihood, whole.log_likelihood, atol=1e-3)
    start.fit(data, checkpoint=path, callback=lambda fit: len(fit.history) > 12)
    assert_allclose(start.fit(data, checkpoint=path).history, whole.history, rtol=1e-12)


@pytest.mark.parametrize("seed", range(4, 10))
def test_random_problems_converge_soon_and_steep_slopes_are_named(seed):
    rng = np.random.default_rng([seed, 5])
    k = int(rng.integers(2, 5))
    coefficients = rng.normal(0, 1, (k, k, 3)) - [3, 0, 0]
    coefficients[range(k), range(k)] = 0
    covariates = rng.normal(size=(2000, 2))
    emission = fh.Gaussian(rng.normal(0, 1.5, k), rng.uniform(0.4, 1.5, k))
    truth = fh.HMM(np.full(k, 1 / k), Logistic(coefficients), emission)
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = truth.fit(simulated(truth, covariates, seed)[1], max_iter=200)
    assert fit.converged and np.diff(fit.history).min() > -1e-9
    is_named = any("separation" in str(warning.message) for warning in caught)
    assert is_named == (abs(fit.model.transitions.coefficients).max() > 12)


def test_the_objective_does_not_fall_when_a_first_fit_places_the_pseudocounts(rng):
    truth = two_states([-3, 2], [-2, -2])
    _, data = simulated(truth, rng.normal(size=1000))
    fit = quietly(truth.fit, data, pseudocount=20)
    assert np.diff(fit.history).min() > -1e-9


# Separation


def separated(kind, rng, n=1000):
    covariates, sharp = rng.normal(size=n), fh.Gaussian([0, 8], [1, 1])
    if kind == "quasi-complete":
        dummy = (covariates > 1).astype(float)
        return simulated(two_states([-2, -99], [-2, 0], sharp), dummy)[1]
    states = covariates > 0 if kind == "complete" else np.arange(n) > n / 2
    return fh.Sequences(8 * states + rng.normal(size=n), covariates=covariates)


@pytest.mark.parametrize("weight", [1e-4, 1, 1e4])
@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("complete", "separation in the transitions from state 0 to 1, 1 to 0:.*pseudocount=1"),
        ("quasi-complete", "separation in the transition from state 0 to 1:.*pseudocount=1"),
        ("absent", r"never contains the transition from state 1 to 0\..*pseudocount=1"),
    ],
)
def test_separation_ends_soon_and_is_named_with_its_cure(kind, message, weight, rng):
    data, start = separated(kind, rng), two_states([0, 0], [0, 0], fh.Gaussian([0, 8], [1, 1]))
    with pytest.warns(fh.FitWarning, match=message) as caught:
        fit = start.fit(data, weights=[weight])
    assert len(caught) == 1 and len(fit.history) < 60
    cured = quietly(start.fit, data, weights=[weight], pseudocount=weight)
    assert abs(cured.model.transitions.coefficients).max() < 30


def test_separation_by_a_covariate_that_is_constant_in_each_batch_is_named():
    truth = two_states([-2, -99], [-2, 0], fh.Gaussian([0, 8], [1, 1]))
    parts = [simulated(truth, np.full(200, float(n == 0)), n)[1] for n in range(8)]
    with pytest.warns(fh.FitWarning, match="separation in .* from state 0 to 1"):
        fit = two_states([0, 0], [0, 0], truth.emission).fit(fh.Batches(parts))
    assert fit.converged and fit.n_parameters == 9


def test_a_forbidden_transition_is_not_called_separation(rng):
    start = two_states([0, 0], [-np.inf, 0], fh.Gaussian([0, 8], [1, 1]))
    assert quietly(start.fit, separated("absent", rng)).converged


@pytest.mark.parametrize("seed", [100, 110, 114])
def test_an_outlier_among_the_covariates_is_not_called_separation(seed):
    covariates = np.random.default_rng([seed, 9]).normal(size=2000)
    covariates[5] = -999
    truth = two_states([-3, 0], [-2, 0])
    assert quietly(truth.fit, simulated(truth, covariates, seed)[1]).converged


def test_a_covariate_that_was_constant_at_first_gets_its_pseudocounts_later(rng):
    start = two_states([0, 0], [0, 0], fh.Gaussian([0, 8], [1, 1]))
    first = start.fit(simulated(start, np.zeros(100))[1]).model
    fit = first.fit(separated("quasi-complete", rng), pseudocount=1)
    assert (first.n_parameters, fit.n_parameters) == (7, 9)
    assert abs(fit.model.transitions.coefficients).max() < 8


# Redundant covariates


@pytest.mark.parametrize("pseudocount", [0, 1e-3])
@pytest.mark.parametrize(
    "columns",
    [
        lambda a, dummies: [np.ones_like(a), a, *dummies[1:]],
        lambda a, dummies: [a, *dummies],
        lambda a, dummies: [2000 + a, *dummies[1:], 0.1 * a - dummies[1], 0 * a],
    ],
)
def test_redundant_covariates_add_no_parameters(columns, pseudocount, rng, tmp_path):
    a, dummies = rng.normal(size=1500), np.eye(3)[:, rng.integers(3, size=1500)]
    truth = two_states([-2, 1, 0.5, 0], [-2, -1, 0, 0.5])
    x, data = simulated(truth, np.column_stack([a, *dummies[1:]]))
    padded = fh.Sequences(x, covariates=np.column_stack(columns(a, dummies)))
    lean, fit = (
        quietly(fh.fit, own, 2, fh.Gaussian, seed=0, pseudocount=pseudocount)
        for own in (data, padded)
    )
    assert fit.n_parameters == lean.n_parameters == 1 + 8 + 4
    assert_allclose(
        [fit.aic, fit.bic, fit.model.bic(padded)], [lean.aic, *[lean.bic] * 2], atol=0.01
    )
    equivalence.assert_survives(fit.model, padded, tmp_path)


def test_too_many_redundant_covariates_are_refused():
    with pytest.raises(ValueError, match="n_redundant must be at most 1"):
        Logistic(np.zeros((2, 2, 2)), n_redundant=2)


def test_whitened_coefficients_give_the_mean_and_variance_of_the_log_odds(rng):
    covariates = rng.normal(size=(200, 2)) @ [[1, 50], [0, 2]] + [2000, -7]
    model = two_states([0, 0, 0], [0, 0, 0])
    statistics = model.statistics(simulated(model, covariates)[1])
    whitening = model.transitions._whitening(pickle.loads(pickle.dumps(statistics)).transitions)
    coefficients = rng.normal(size=3)
    log_odds = coefficients[0] + covariates[1:] @ coefficients[1:]
    intercept, *slopes = coefficients @ whitening["coefficients"]
    assert_allclose([intercept, np.linalg.norm(slopes)], [log_odds.mean(), log_odds.std()])


def test_reordering_keeps_the_baselines_where_self_transitions_are_forbidden(rng):
    coefficients, mask = np.zeros((3, 3, 2)), np.zeros((3, 3, 2), bool)
    coefficients[range(3), range(3), 0], mask[0, 2, 1] = -np.inf, True
    model, z = fh.HMM(THIRDS, Logistic(coefficients), EMISSION), rng.normal(size=(300, 1))
    data = fh.Sequences(model.sample(300, seed=0, covariates=z).observations, covariates=z)
    fit = model.fit(data, frozen={"transitions": mask})
    other, cells = fit.reordered([0, 2, 1]), np.ix_([0, 2, 1], [0, 2, 1])
    assert other.n_parameters == fit.n_parameters
    errors = (own.uncertainty(data).standard_errors["transitions"] for own in (other, fit))
    assert_allclose(next(errors), next(errors)[cells], rtol=1e-2)


def test_an_update_keeps_frozen_coefficients(rng):
    model = fh.HMM(fh.LogisticStart(np.zeros((3, 2))), Logistic(np.zeros((3, 3, 2))), EMISSION)
    data = fh.Sequences(rng.normal(size=40), [4] * 10, covariates=rng.normal(size=40))
    statistics = model.statistics(data)
    for part, own in (
        (model.transitions, statistics.transitions),
        (model.start, statistics.of_start),
    ):
        assert part.update(own).coefficients.any()
        assert not part.update(own, frozen=["coefficients"]).coefficients.any()
