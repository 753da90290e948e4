"""Fits of semi-Markov models: the choice of `max_duration`, and absorbing states."""

import pickle
import warnings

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
)
from tests.transitions import equivalence

SWAP, LEVELS = [[0, 1], [1, 0]], fh.Gaussian([0, 5], [1, 1])
KINDS = ["negative_binomial", "poisson", "free"]
pytestmark = pytest.mark.filterwarnings("error::fasthmm.FitWarning", "error::RuntimeWarning")


def alternating(means, n, size=None, level=5.0):
    """Observations, and the n finished dwell times of each of two states."""
    rng, extra = np.random.default_rng(0), np.tile(means, (n, 1)) - 1.0
    counts = rng.negative_binomial(size, size / (size + extra)) if size else rng.poisson(extra)
    states = np.resize([0, 1], 2 * n).repeat(1 + counts.ravel())
    return rng.normal(level * np.append(states, 0)), 1 + counts


def fitted(x, n_states=2, **options):
    return fh.fit(x, n_states, fh.Gaussian, transitions=fh.SemiMarkov, seed=0, **options)


def explicit_duration_log_likelihood(model, x, counts):
    """Ferguson's recursion over the step at which each dwell time began, with no limit on it."""
    totals = np.insert(model.emission.log_density(x[:, None]).cumsum(0), 0, 0.0, 0)
    extra = np.arange(len(x))[::-1, None]
    with np.errstate(divide="ignore"):
        log_ending, log_lasting = counts.logpmf(extra), counts.logsf(extra - 1)
        entering = np.tile(np.log(model.start), (len(x), 1))
        for t in range(1, len(x)):
            ending = special.logsumexp(entering[:t] + totals[t] - totals[:t] + log_ending[-t:], 0)
            entering[t] = special.logsumexp(ending[:, None] + np.log(model.transitions.jumps), 0)
    return special.logsumexp(entering + totals[-1] - totals[:-1] + log_lasting)


@pytest.mark.parametrize("means", [[2, 5], [120, 240], [3, 400]])
@pytest.mark.parametrize("durations", KINDS)
def test_a_fit_has_the_mean_dwell_times_of_the_data(means, durations):
    size = None if durations == "poisson" else 20
    level = 8.0 if durations == "free" else 5.0  # a free table would take outliers for visits
    x, dwell_times = alternating(means, 300 if means[1] < 10 else 8, size, level)
    fit = fitted(x, durations=durations, restarts=2)
    kind = fit.model.transitions
    assert fit.converged and np.diff(fit.history).min(initial=0) > -1e-8
    assert kind.max_duration >= dwell_times.max()
    assert_allclose(kind.means, dwell_times.mean(0), rtol=0.03)
    if durations == "free":
        return
    extra = kind.means - 1
    counts = stats.poisson(extra)
    if size:
        counts = stats.nbinom(kind.sizes, kind.sizes / (kind.sizes + extra))
    expected = explicit_duration_log_likelihood(fit.model, x, counts)
    assert_allclose(fit.log_likelihood, expected, atol=2e-3)
    if means[0] > 100:  # every dwell time is then seen almost exactly
        errors = fit.uncertainty(x).standard_errors["transitions.means"]
        assert_allclose(errors, np.sqrt(counts.var() / 8), rtol=0.15)


def test_free_durations_keep_no_visits_from_the_short_table_that_a_fit_begins_with():
    x, dwell_times = alternating([60, 200], 15, size=20, level=3.0)
    kind = fitted(x, durations="free", restarts=2).model.transitions
    assert type(kind) is fh.SemiMarkov
    assert_allclose(kind.means, dwell_times.mean(0), rtol=0.03)


def test_an_unfinished_dwell_time_that_is_the_longest_leaves_a_free_mean_finite():
    x = np.append(alternating([20, 40], 20)[0][:-1], np.random.default_rng(1).normal(size=80))
    assert 20 < fitted(x, durations="free", restarts=2).model.transitions.means[0] < 28


def test_a_refit_follows_longer_dwell_times_and_resumes(tmp_path):
    model = fh.HMM([1, 0], NegativeBinomialDurations(SWAP, [5, 5], [2, 2]), LEVELS)
    model.save(tmp_path / "model.npz")
    x, dwell_times = alternating([300, 1500], 2, size=200)
    fit = fh.load(tmp_path / "model.npz").fit(x)
    assert model.transitions.max_duration == 100
    assert fit.model.transitions.max_duration > dwell_times.max()
    assert_allclose(fit.model.transitions.means, dwell_times.mean(0), rtol=0.05)

    x, path = alternating([30, 150], 5, size=20)[0], tmp_path / "fit.npz"
    model.fit(x, checkpoint=path, callback=lambda fit: True)
    assert_array_equal(model.fit(x, checkpoint=path).history, model.fit(x).history)


def test_sequences_shorter_than_the_dwell_times_give_the_familys_mean():
    truth = fh.HMM("stationary", NegativeBinomialDurations(SWAP, [90, 120], [8, 8]), LEVELS)
    x = truth.sample([95] * 60, seed=0).observations
    kind = fitted(x, start="stationary", restarts=2).model.transitions
    counts = stats.nbinom(kind.sizes, kind.sizes / (kind.sizes + kind.means - 1))
    assert_allclose(kind.durations.T, counts.pmf(np.arange(kind.max_duration)[:, None]), atol=1e-5)
    assert_allclose(kind.means, [90, 120], rtol=0.25)


@pytest.mark.parametrize("durations", KINDS)
def test_a_given_max_duration_is_kept_and_told_if_too_short(durations):
    x, dwell_times = alternating([60, 150], 10)
    with pytest.warns(fh.FitWarning, match="max_duration=40 is too short: .*% of the dwell"):
        short = fitted(x, durations=durations, max_duration=40, restarts=2).model.transitions
    ample = fitted(x, durations=durations, max_duration=250, restarts=2).model.transitions
    assert (short.max_duration, ample.max_duration) == (40, 250)
    assert_allclose(short.means, dwell_times.mean(0), rtol=0.15)
    assert_allclose(ample.means, dwell_times.mean(0), rtol=0.05)


@pytest.mark.parametrize("durations", KINDS)
def test_an_absurd_max_duration_is_refused(durations):
    with pytest.raises(ValueError, match="max_duration is 1,000,000,000, and the limit is 100,000"):
        fitted(alternating([3, 4], 20)[0], durations=durations, max_duration=10**9)


def test_frozen_durations_do_not_grow():
    model = fh.HMM([1, 0], PoissonDurations(SWAP, [50, 50]), LEVELS)
    fit = model.fit(alternating([60, 130], 3)[0], frozen="transitions")
    assert_array_equal(fit.model.transitions.durations, model.transitions.durations)


def test_bootstrap_replicates_of_free_durations_share_their_shape():
    x = alternating([4, 25], 30, size=3)[0]
    fit = fitted(x, durations="free", restarts=2)
    with warnings.catch_warnings(action="ignore"):
        shapes = {model.transitions.durations.shape for model in fit.bootstrap(x, 4, seed=0)}
    assert shapes == {fit.model.transitions.durations.shape}


def test_the_classes_of_format_2_keep_their_likelihood():
    """The expected values are from the release that wrote that format."""
    x = np.random.default_rng(0).normal(1, 2, 60)
    kinds = PoissonStays(SWAP, [3, 11], 7), NegativeBinomialStays(SWAP, [3, 11], [0.5, 20], 7)
    models = [fh.HMM("stationary", kind, fh.Gaussian([0, 3], [1, 1])) for kind in kinds]
    expected = [-151.56074340071413, -143.3880947603694]
    assert_allclose([model.log_likelihood(x) for model in models], expected, rtol=1e-12)


# Absorbing states

ONWARD = [[0, 1, 0], [0, 0, 1], [0, 0, 1]]
THREE_LEVELS = fh.Gaussian([0, 4, 8], [1, 1, 1])


@pytest.mark.parametrize("durations", KINDS)
def test_a_left_right_chain_is_fitted(durations, tmp_path):
    rng = np.random.default_rng(0)
    dwell_times = 1 + rng.poisson([8, 14, 9], (40, 3))
    x = [rng.normal(4.0 * np.repeat([0, 1, 2], row)) for row in dwell_times]
    fit = fitted(x, 3, durations=durations, left_right=True, restarts=2)
    kind = fit.model.transitions
    assert_allclose(kind.means, [*dwell_times.mean(0)[:2], np.inf], rtol=0.02)
    assert_array_equal(kind.jumps, ONWARD)
    per_state = {"poisson": 1, "negative_binomial": 2, "free": kind.max_duration}[durations]
    assert fit.n_parameters == 6 + 2 * per_state
    equivalence.assert_survives(fit.model, x, tmp_path)
    if durations == "poisson":
        uncertainty = fit.uncertainty(x)
        errors = uncertainty.standard_errors["transitions.means"]
        assert_allclose(errors, [*np.sqrt((kind.means[:2] - 1) / 40), 0], rtol=0.05)
        assert "state 1: mean dwell time" in str(uncertainty)


@pytest.mark.parametrize("last_row", [[0, 0, 1], [0, 0, 0]])
@pytest.mark.parametrize("start", [[1, 0, 0], "stationary"])
def test_an_absorbing_state_is_that_of_a_matrix(route, last_row, start):
    kind = fh.SemiMarkov([*ONWARD[:2], last_row], [[0.2, 0.16], [0.1, 0.09], [0.5, 0.5]])
    model = fh.HMM(start, kind, THREE_LEVELS)
    equivalent = fh.HMM(start, [[0.8, 0.2, 0], [0, 0.9, 0.1], [0, 0, 1]], THREE_LEVELS)
    x = equivalent.sample([40, 3, 25], seed=0).observations
    equivalence.assert_same_answers(model, x, equivalent)
    assert_allclose(kind.means, [5, 10, np.inf])
    assert_allclose(model.forecast(x[1], 4), equivalent.forecast(x[1], 4), atol=1e-12)
    assert (np.diff(model.sample(300, seed=0).states) >= 0).all()


def test_one_state_is_absorbing():
    assert fitted(np.random.default_rng(0).normal(size=50), 1).model.transitions.means == np.inf


@pytest.mark.parametrize(
    ("means", "message"),
    [([0.5, 3], "1 or more"), ([np.inf, 3], "put 1 on the diagonal"), ([np.nan, 3], "finite")],
)
def test_bad_means_are_refused(means, message):
    with pytest.raises(ValueError, match=message):
        PoissonDurations(SWAP, means)


def test_a_mean_dwell_time_has_the_coordinates_and_bound_that_the_optimiser_uses():
    own, means = PoissonDurations.parameters["means"].range, np.array([1.0, 2.5, 40.0])
    assert_allclose(own.to_coordinates(means, means), np.log(means))
    assert_allclose(own.from_coordinates(np.log([0.5, 2.5, 40.0])), means)
    assert own.low == 1


@pytest.mark.parametrize("kind", [PoissonStays, NegativeBinomialStays])
def test_pickles_of_format_2_find_their_classes(kind):
    assert pickle.loads(f"cfasthmm.transitions.stays\n{kind.__name__}\n.".encode()) is kind


def test_a_mean_dwell_time_of_1_is_on_a_boundary():
    steps = np.arange(120)
    x = (steps * 7 % 5) * (steps // 15 % 2) + steps % 2
    model = fh.HMM([1, 0], PoissonDurations(SWAP, [1.001, 1.16], 20), fh.Poisson([0.5, 2.3]))
    errors = model.fit(x).uncertainty(x).standard_errors
    # Version 0.2 gave these values, with the count mean as its parameter.
    assert_allclose(errors["transitions.means"], [np.nan, 0.0665], atol=1e-3)
    assert_allclose(errors["rates"][:, 0], [0.1069, 0.1935], atol=1e-3)
