import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fasthmm as fh
from fasthmm.transitions import (
    NegativeBinomialDurations,
    NegativeBinomialStays,
    PoissonDurations,
    PoissonStays,
    SemiMarkov,
)
from tests.support import assert_logs, assert_probabilities, shared_data, shared_json
from tests.transitions import equivalence

START, JUMPS = [0.5, 0.3, 0.2], np.array([[0, 0.4, 0.6], [1, 0, 0], [0.3, 0.7, 0]])
DURATIONS = np.array([[0.1, 0.2, 0.3, 0.2], [0, 0.5, 0.1, 0.4], [0.3, 0.1, 0.1, 0.05]])
EMISSION = fh.Gaussian([0, 2, 5], [1, 1, 2])
MODEL = fh.HMM(START, SemiMarkov(JUMPS, DURATIONS), EMISSION)
X = MODEL.sample(equivalence.LENGTHS, seed=0).observations
KINDS = {
    "free": MODEL.transitions,
    "poisson": PoissonStays(JUMPS, [1, 2, 4], 7),
    "negative_binomial": NegativeBinomialStays(JUMPS, [1, 2, 4], [0.5, 3, 20], 7),
}


def log_chance_of(path):
    """From the definition, stay by stay."""
    longer = np.zeros((3, 600))
    for row, own in zip(longer, DURATIONS):
        hazard = own[-1] / (1 - own[:-1].sum())
        row[:] = np.append(own[:-1], own[-1] * max(1 - hazard, 0) ** np.arange(597))
    states, lengths = zip(*((s, len(list(run))) for s, run in itertools.groupby(path)))
    chance = START[states[0]] * longer[states[-1], lengths[-1] - 1 :].sum()
    for state, length, after in zip(states, lengths, states[1:]):
        chance *= longer[state, length - 1] * JUMPS[state, after]
    return np.log(chance) if chance > 1e-14 else -np.inf


def expanded(start=START):
    """A dense chain with the state 4 * i + age."""
    hazards = DURATIONS / (1 - np.cumsum(DURATIONS, 1) + DURATIONS)
    matrix = np.zeros((3, 4, 3, 4))
    for i, age in np.ndindex(3, 4):
        matrix[i, age, :, 0] = hazards[i, age] * JUMPS[i]
        matrix[i, age, i, min(age + 1, 3)] = max(1 - hazards[i, age], 0)
    start = start if isinstance(start, str) else np.kron(start, [1, 0, 0, 0])
    emission = fh.Gaussian(EMISSION.means.repeat(4), EMISSION.covariances.repeat(4))
    return fh.HMM(start, matrix.reshape(12, 12), emission)


def by_state(tables):
    table = np.vstack(tables)
    return table.reshape(*table.shape[:-1], 3, 4).sum(-1)


@pytest.mark.parametrize("outlier", [0, 1e9])
def test_results_are_those_of_a_sum_over_all_paths(outlier):
    x, paths = X[1][:7, 0].copy(), np.array(list(itertools.product(range(3), repeat=7)))
    table = stats.norm.logpdf(x[:, None], [0, 2, 5], np.sqrt([1, 1, 2]))
    if outlier:  # it says that the state is 2, and its size must swallow nothing else
        x[3], table[3] = outlier, [-np.inf, -np.inf, 0]
    scores = table[np.arange(7), paths].sum(1) + [log_chance_of(path) for path in paths]
    shares, hot = special.softmax(scores), np.eye(3)[paths]
    assert_probabilities(MODEL.posteriors(x), np.einsum("p,pti->ti", shares, hot))
    pairs = np.einsum("p,pti,ptj->tij", shares, hot[:, :-1], hot[:, 1:])
    assert_probabilities(MODEL.pair_posteriors(x), pairs)
    assert_probabilities(MODEL.statistics(x).transitions["jumps"], pairs.sum(0) * (1 - np.eye(3)))
    assert_array_equal(MODEL.best_paths(x, 5).paths, paths[np.argsort(-scores)[:5]])
    assert_array_equal(MODEL.viterbi(x).path, paths[scores.argmax()])
    assert outlier or np.isclose(MODEL.log_likelihood(x), special.logsumexp(scores), 1e-7)


@pytest.mark.parametrize("start", [START, "stationary"])
def test_every_method_agrees_with_the_dense_equivalent(route, start):
    model, dense, x = (
        fh.HMM(start, MODEL.transitions, EMISSION),
        expanded(start),
        [*X, X[1] * np.nan],
    )
    assert_logs(model.log_likelihood(x), dense.log_likelihood(x))
    if start is START:  # Otherwise the dense model's paths also give the first state's age.
        assert_logs(model.best_paths(X, 3).log_probs, dense.best_paths(X, 3).log_probs)
        assert_array_equal(np.hstack(model.viterbi(X).path), np.hstack(dense.viterbi(X).path) // 4)
    assert_probabilities(np.vstack(model.filter(x)), by_state(dense.filter(x)))
    assert_probabilities(np.vstack(model.posteriors(x)), by_state(dense.posteriors(x)))
    pairs = np.vstack(dense.pair_posteriors(x)).reshape(-1, 3, 4, 3, 4).sum((2, 4))
    assert_probabilities(np.vstack(model.pair_posteriors(x)), pairs)
    assert_probabilities(np.vstack(model.forecast(x, 3)), by_state(dense.forecast(x, 3)))
    log_alpha = special.logsumexp(dense.log_alpha(X[1]).reshape(-1, 3, 4), 2)
    assert_logs(model.log_alpha(X[1]), log_alpha)
    joint = log_alpha + model.log_beta(X[1]) - model.log_likelihood(X[1])
    assert_probabilities(np.exp(joint), model.posteriors(X[1]))
    statistics, posteriors = model.statistics(X), np.vstack(model.posteriors(X))
    assert_probabilities(statistics.visits, posteriors.sum(0))
    means = posteriors.T @ np.vstack(X) / statistics.visits[:, None]
    assert_allclose(model.update(statistics).emission.means, means)


@pytest.mark.parametrize(("start", "matrix", "table"), equivalence.hard_cases())
def test_hard_cases_with_geometric_stays(start, matrix, table):
    k, staying = len(start), matrix.diagonal()[:, None]
    if k == 1:
        pytest.skip("one state has no jumps")
    others = matrix * (1 - np.eye(k))
    leaving = others.sum(1, keepdims=True)
    jumps = np.where(
        leaving > 0, others / np.where(leaving > 0, leaving, 1), np.roll(np.eye(k), 1, 1)
    )
    kind = SemiMarkov._from_arguments({"jumps": jumps, "durations": np.hstack([leaving, staying])})
    equivalence.assert_same_answers(fh.HMM(start, kind), [table], fh.HMM(start, matrix))


def test_best_paths_from_a_stationary_start_sum_over_the_first_age(route):
    model, dense, x = (
        fh.HMM("stationary", MODEL.transitions, EMISSION),
        expanded("stationary"),
        X[1][:6],
    )
    paths = np.array(list(itertools.product(range(3), repeat=6)))
    only_theirs = np.where(
        np.arange(12) // 4 == paths[..., None], dense.emission.log_density(x), -np.inf
    )
    scores = fh.HMM(dense.start, dense.transitions).log_likelihood(only_theirs)
    order = np.argsort(-scores)[:20]
    assert_array_equal(model.best_paths(x, 20).paths, paths[order])
    assert_logs(model.best_paths(x, 20).log_probs, scores[order])
    assert_array_equal(model.viterbi(x).path, paths[order[0]])
    assert_logs(model.viterbi(x).log_prob, scores[order[0]])


def test_drawn_paths_and_samples_have_the_right_stays():
    drawn = MODEL.sample_paths(X[4], 4000, seed=0)
    assert_allclose(np.eye(3)[drawn].mean(0), MODEL.posteriors(X[4]), atol=0.03)
    runs = [
        (s, len(list(run))) for s, run in itertools.groupby(MODEL.sample(60_000, seed=0).states)
    ]
    states, lengths = np.array(runs).T
    for state in range(3):
        own = lengths[states == state]
        assert_allclose(np.bincount(own)[1:5] / len(own), DURATIONS[state], atol=0.02)


def test_streams_labels_and_a_users_family():
    class Own(fh.Emission):
        n_states = 3

        def log_density(self, x):
            return EMISSION.log_density(x)

    equivalence.assert_streams(MODEL, X[1])
    own = fh.HMM(START, MODEL.transitions, Own())
    equivalence.assert_same_answers(own, X, MODEL)
    tallies = MODEL.statistics(np.zeros(6), labels=[0, 0, 1, 1, 1, 0]).transitions
    assert_allclose(tallies["leaves"], [[0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]])
    with pytest.raises(ValueError, match="cannot be used with SemiMarkov"):
        MODEL.log_likelihood([0, 1], transitions=[np.eye(3)])


@pytest.mark.filterwarnings("ignore:max_duration")  # these models have long tails by design
@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("start", [START, "stationary"])
def test_each_family_is_fitted_to_its_maximum(name, start, tmp_path):
    model = fh.HMM(start, KINDS[name], EMISSION)
    x = model.sample([12] * 100, seed=0).observations
    equivalence.assert_gradient(model, x)
    equivalence.assert_objective_rises(model, x, 5, pseudocount=1)
    equivalence.assert_survives(equivalence.assert_is_a_maximum(model, x).model, x, tmp_path)


def test_the_families_are_scipys():
    counts, sizes = np.arange(7), np.array([[0.5], [3], [20]])
    means = np.array([[1], [2], [4]])
    assert_allclose(KINDS["poisson"].durations, stats.poisson.pmf(counts, means))
    expected = stats.nbinom.pmf(counts, sizes, sizes / (sizes + means))
    assert_allclose(KINDS["negative_binomial"].durations, expected)


@pytest.mark.parametrize("max_duration", [1, 7, 300, None])
def test_means_are_those_of_the_model_itself(max_duration):
    means = [1.5, 12, 240]
    poisson = PoissonDurations(JUMPS, means, max_duration)
    for kind in poisson, NegativeBinomialDurations(JUMPS, means, [0.5, 3, 20], max_duration):
        # The time to leave a state of the hidden chain solves a linear system.
        matrix = kind._constant_matrix("a test").toarray()
        for state, mean in enumerate(means):
            within = matrix[state::3, state::3]
            steps = np.linalg.solve(np.eye(len(within)) - within, np.ones(len(within)))
            assert_allclose([steps[0], kind.means[state]], mean, rtol=1e-7)
        assert_allclose(SemiMarkov(JUMPS, kind.durations).means, means, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:max_duration")  # these models have long tails by design
def test_parameters_are_frozen_by_name():
    model = fh.HMM(START, KINDS["negative_binomial"], EMISSION)
    fit = equivalence.assert_objective_rises(
        model, X, 3, frozen=["transitions.sizes", "transitions.jumps"]
    )
    assert_array_equal(fit.model.transitions.sizes, model.transitions.sizes)
    assert_array_equal(fit.model.transitions.jumps, JUMPS)
    assert (model.n_parameters, fit.n_parameters) == (16, 11)


@pytest.mark.parametrize("durations", KINDS)
def test_durations_are_recovered_from_simulated_data(durations):
    truth = PoissonDurations([[0, 1], [1, 0]], [4, 12], 30)
    x = fh.HMM([1, 0], truth, fh.Gaussian([0, 3], [1, 1])).sample(10_000, seed=0).observations
    options = {"durations": durations, "max_duration": 30, "restarts": 1, "seed": 0, "tol": 1e-6}
    fit = fh.fit(x, 2, fh.Gaussian, transitions=SemiMarkov, **options)
    assert_allclose(fit.model.transitions.durations, truth.durations, atol=0.05)


@pytest.mark.parametrize(
    ("jumps", "durations", "message"),
    [
        ([[0.5, 0.5], [1, 0]], [[1], [1]], r"jumps\[0, 0\] is 0.5"),
        ([[0, 1], [1, 0]], [[1, 0], [0.7, 0.7]], "row 1 of durations sums to 1.4"),
        ([[0, 1], [1, 0]], [[1, 0]], r"must be \(K, K\) and \(K, D\)"),
    ],
)
def test_bad_parameters_are_refused(jumps, durations, message):
    with pytest.raises(ValueError, match=message):
        SemiMarkov(jumps, durations)


def test_earthquakes_have_the_likelihood_that_mhsmm_gives():
    known = shared_json("earthquakes/stationary.json")["computed"]["semi_markov"]
    x = np.loadtxt(shared_data("earthquakes/earthquakes.csv"), delimiter=",", skiprows=1)[:, 1]
    durations = stats.poisson.pmf(np.arange(len(x)), np.array(known["dwell"])[:, None])
    model = fh.HMM(
        known["start"], SemiMarkov((1 - np.eye(3)) / 2, durations), fh.Poisson(known["rates"])
    )
    assert_allclose(model.log_likelihood(x), known["log_likelihood_by_mhsmm_0_4_21"], atol=1e-8)


def test_a_musk_ox_reaches_the_published_fit():
    x = np.genfromtxt(shared_data("muskox/muskox.csv"), delimiter=",", skip_header=1)[:, 1]
    known = shared_json("muskox/reference.json")["published"]
    fit = fh.fit(
        x, 3, fh.Gamma, transitions=SemiMarkov, start="stationary", max_duration=20, seed=0
    )
    assert_allclose(fit.log_likelihood, known["log_likelihood"], atol=0.01)
    assert_allclose(fit.model.transitions.means - 1, known["dwell_mu"], rtol=0.02)


@pytest.mark.parametrize(("k", "longest"), [(2, 1), (2, 2), (5, 9), (11, 3)])
def test_any_shape_agrees_with_its_list_of_transitions(route, k, longest, rng):
    jumps = rng.random((k, k)) * (1 - np.eye(k))
    kind = SemiMarkov(jumps / jumps.sum(1, keepdims=True), rng.random((k, longest)) / longest)
    emission = fh.Gaussian(rng.normal(2, 2, k), np.ones(k))
    model = fh.HMM("stationary", kind, emission)
    tied = fh.Tied(emission, np.arange(k * longest) % k)
    dense = fh.HMM("stationary", kind._constant_matrix("a test"), tied)
    assert_logs(model.log_likelihood(X), dense.log_likelihood(X))
    afresh = np.eye(k * longest)[0]
    best = fh.HMM(afresh, dense.transitions, tied).viterbi(X).log_prob
    assert_logs(fh.HMM(afresh[:k], kind, emission).viterbi(X).log_prob, best)
    ours = model.statistics(X).transitions
    counts = dense.statistics(X).transitions.toarray().reshape(longest, k, longest, k)
    jumped = counts * (1 - np.eye(k))[:, None]
    assert_probabilities(ours["jumps"], jumped.sum((0, 2)))
    assert_probabilities(ours["leaves"], jumped.sum((2, 3)).T)
    assert_probabilities(ours["stays"], (counts - jumped).sum((2, 3)).T)


@pytest.mark.parametrize(("k", "longest"), [(2, 2), (3, 4), (5, 9), (11, 3)])
@pytest.mark.parametrize("outlier", [0, 1e6])
def test_lattices_and_predictions_agree_with_a_table_of_ages(route, k, longest, outlier, rng):
    jumps = rng.random((k, k)) * (1 - np.eye(k))
    kind = SemiMarkov(jumps / jumps.sum(1, keepdims=True), rng.random((k, longest)) / longest)
    emission = fh.Gaussian(rng.normal(2, 2, k), np.ones(k))
    model = fh.HMM(np.eye(k)[0], kind, emission)  # at first, the past rules out the other states
    tied = fh.Tied(emission, np.arange(k * longest) % k)
    dense = fh.HMM(np.eye(k * longest)[0], kind._constant_matrix("a test"), tied)
    x = [own.copy() for own in X]
    x[1][60] += outlier
    alpha = np.vstack(dense.log_alpha(x)).reshape(-1, longest, k)
    beta = np.vstack(dense.log_beta(x)).reshape(-1, longest, k)
    assert_logs(np.vstack(model.log_alpha(x)), special.logsumexp(alpha, 1))
    alpha[:, 0][alpha.max(1) == -np.inf] = 0
    expected = special.logsumexp(special.log_softmax(alpha, 1) + beta, 1)
    assert_allclose(
        np.vstack(model.log_beta(x)), expected, rtol=1e-9, atol=1e-3 if outlier else 1e-9
    )
    ours, theirs = (np.vstack(own.predictive(x).mean) for own in (model, dense))
    assert_allclose(ours, theirs, atol=1e-8)


@pytest.mark.parametrize("method", ["residuals", "predictive", "log_alpha", "log_beta"])
def test_no_result_keeps_a_table_of_ages(method):
    kind = SemiMarkov((1 - np.eye(4)) / 3, np.full((4, 100), 0.009))
    model = fh.HMM(np.ones(4) / 4, kind, fh.Gaussian([0, 1, 2, 3], [1] * 4))
    x = model.sample(20_000, seed=0).observations
    getattr(model, method)(x)  # the kernels and their working memory are made once
    tracemalloc.start()
    getattr(model, method)(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(x) * kind._n_hidden * 8 / 4
