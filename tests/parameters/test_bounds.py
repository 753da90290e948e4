"""`fh.Parameter(..., low=, high=)`: constructors check the bounds, and fits keep them."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import fasthmm as fh

HALF, STICKY = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]
X = fh.HMM(HALF, STICKY, fh.Gaussian([0, 4], [0.25, 4])).sample(300, seed=0).observations


def normal(centres=None, spreads=None):
    class Normal(fh.Emission):
        parameters = {
            "centres": fh.Parameter("K", **centres or {}),
            "spreads": fh.Parameter("K", "positive", **spreads or {}),
        }

        def log_density(self, x):
            return -0.5 * ((x - self.centres) / self.spreads) ** 2 - np.log(self.spreads)

    return Normal


Held = normal({"high": 3.5}, {"low": 0.7, "high": 10})


def test_a_constructor_checks_the_bounds():
    with pytest.raises(ValueError, match=r"centres\[1\] is 4.0, but it must be at most 3.5"):
        Held([0, 4], [1, 1])
    with pytest.raises(ValueError, match=r"spreads\[0\] is 0.5, but it must be at least 0.7"):
        Held([0, 3], [0.5, 1])


@pytest.mark.parametrize(
    ("range", "bounds", "message"),
    [
        ("real", {"low": 2, "high": 2}, "leave no interval.*frozen"),
        ("probability", {"low": 3}, "leave no interval"),
        ("positive", {"high": -1}, "leave no interval"),
        ("real", {"low": [0, 1]}, "one number"),
        ("real", {"high": np.nan}, "one number"),
        ("distribution", {"low": 0.1}, "are for the ranges"),
        ("angle", {"low": 0}, 'use the range "real"'),
    ],
)
def test_bounds_that_mean_nothing_are_refused(range, bounds, message):
    with pytest.raises(ValueError, match=message):
        fh.Parameter("K", range, **bounds)


@pytest.mark.parametrize("first", [([1, 2], [1, 1]), ([2, 3.5], [0.7, 10])])
def test_a_fit_reaches_the_maximum_within_the_bounds(first):
    def loss(free):
        return -fh.HMM(HALF, STICKY, fh.Gaussian(free[:2], free[2:] ** 2)).log_likelihood(X)

    bounds = [(None, 3.5)] * 2 + [(0.7, 10)] * 2
    best = optimize.minimize(loss, [0, 3, 1, 2], bounds=bounds, tol=1e-12).x
    seen = []
    fit = fh.HMM(HALF, STICKY, Held(*first)).fit(
        X, frozen=["start", "transitions"], callback=lambda fit: seen.append(fit.model.emission)
    )
    found = fit.model.emission
    assert_allclose(np.r_[found.centres, found.spreads], best, atol=2e-3)
    assert_allclose([found.centres[1], found.spreads[0]], [3.5, 0.7], rtol=1e-12)
    assert all(own.centres.max() <= 3.5 and own.spreads.min() >= 0.7 for own in seen)
    assert fit.n_parameters == 4


def test_an_estimate_on_a_bound_has_no_standard_error():
    fit = fh.fit(X, 2, Held, restarts=2, seed=0)
    uncertainty = fit.uncertainty(X)
    errors = uncertainty.standard_errors
    assert_array_equal(np.isnan([errors["centres"], errors["spreads"]]), [[0, 1], [1, 0]])
    assert "boundary" in str(uncertainty)


def test_bounds_that_are_not_reached_change_nothing():
    families = normal(), normal({"low": -1e6, "high": 1e6}, {"low": 1e-6, "high": 1e6})
    free, wide = (fh.HMM(HALF, STICKY, family([1, 2], [1, 1])).fit(X) for family in families)
    assert_allclose(wide.log_likelihood, free.log_likelihood, atol=1e-6)
    expected, found = (fit.uncertainty(X).standard_errors for fit in (free, wide))
    for name in "centres", "spreads":
        assert_allclose(found[name], expected[name], rtol=1e-3)


class Coin(fh.Emission):
    parameters = {"heads": fh.Parameter("K", "probability", low=0.6)}

    def log_density(self, x):
        return stats.bernoulli.logpmf(x, self.heads)


def test_only_a_bound_of_the_range_itself_fixes_a_value():
    coin = pickle.loads(pickle.dumps(Coin([0.6, 1])))
    assert coin.n_parameters == 1
    x = np.array([[1.0], [1], [1], [0]])
    assert_allclose(coin.update(coin.statistics(x, [[1, 0]] * 4)).heads, [0.75, 1], atol=1e-3)
    assert_allclose(fh.fit(1 - x, 1, Coin).model.emission.heads, 0.6)


def test_transitions_keep_their_bounds():
    class Switch(fh.Transitions):
        parameters = {"chance": fh.Parameter("", "probability", high=0.05)}
        n_states = 2

        def matrices(self, covariates):
            return np.tile(abs(np.eye(2) - self.chance), (len(covariates), 1, 1))

    fit = fh.HMM(HALF, Switch(0.01), fh.Gaussian([0, 4], [1, 1])).fit(X)
    assert_allclose(fit.model.transitions.chance, 0.05, rtol=1e-12)


def test_an_update_that_leaves_the_bounds_is_named():
    class Capped(fh.Poisson):
        parameters = {"rates": fh.Parameter("K, D", "non-negative", high=5)}

    with pytest.raises(ValueError, match="Capped.update returned .* declared bounds: .* np.clip"):
        fh.HMM([1], [[1]], Capped([2])).fit([7, 8, 9])
