"""Units, far means, merged statistics, and the edges of the count families."""

import math
from dataclasses import replace
from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from tests.emissions import oracle
from tests.support import assert_logs


def moved(emission, scale, shift):
    """The emission of x * scale + shift."""
    is_matrix = emission.covariance in ("full", "tied")
    squares = np.multiply.outer(scale, scale) if is_matrix else np.square(scale)
    means, covariances = emission.means * scale + shift, emission.covariances * squares
    return replace(emission, means=means, covariances=covariances)


def one_hot(states):
    return np.eye(states.max() + 1)[states]


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize(
    ("scale", "shift"), [(1e-6, 0), (1e6, 0), (1, 1e9), (np.array([1e-60, 1, 1e60]), 0)]
)
@pytest.mark.parametrize("family", oracle.NORMALS)
def test_units(family, scale, shift, missing):
    scale = np.max(scale) if "spherical" in family else scale  # one variance has one unit
    emission = oracle.random_emission(family, 3, 3)
    emission = replace(emission, means=emission.means + shift - shift)
    x = oracle.observations(emission, 500, missing) + shift - shift
    plain = oracle.sticky_model(emission)
    other, y = oracle.sticky_model(moved(emission, scale, shift)), x * scale + shift

    jacobian = (np.log(scale) * ~np.isnan(x)).sum()
    assert_logs(other.log_likelihood(y) + jacobian, plain.log_likelihood(x))
    expected = moved(plain.update(plain.statistics(x)).emission, scale, shift)
    found = other.update(other.statistics(y)).emission
    assert_allclose(found.covariances, expected.covariances, rtol=1e-9)
    assert_allclose((found.means - expected.means) / scale, 0, atol=1e-10 + 3e-16 * shift)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("family", ["gaussian diag", "gaussian full", "poisson"])
def test_arithmetic_is_float64(family, dtype):
    emission, rng = oracle.random_emission(family, 2, 3), np.random.default_rng(0)
    x, gamma = rng.integers(250, 256, (5000, 3)), rng.dirichlet([1, 1], 5000)
    updated = emission.update(emission.statistics(x.astype(dtype), gamma))
    oracle.assert_parameters(updated, oracle.update(emission, x.astype(float), gamma))


@pytest.mark.parametrize("places", [[1e9, 1e9], [0, 1e9], [-1e12, 1e5]])
@pytest.mark.parametrize("covariance", oracle.COVARIANCES)
def test_means_far_from_the_data(covariance, places):
    gaussian = oracle.random_emission(f"gaussian {covariance}", 2, 3)
    emission = fh.Independent(fh.Poisson([1, 2]), fh.Independent(gaussian, fh.Bernoulli([0.5] * 2)))
    rng = np.random.default_rng(0)
    states = rng.integers(2, size=400)
    offsets = np.array(places)[states, None]
    values = rng.normal(size=(400, 3)) + offsets
    x = np.column_stack([states + 1, values, states])

    model = oracle.sticky_model(emission)
    updated = model.update(model.statistics(x, labels=states)).emission
    means, covariances = oracle.update(gaussian, values - offsets, one_hot(states))
    expected = [[1, 2], means[:, 0] + np.array(places)[:, None], covariances, [0, 1]]
    oracle.assert_parameters(updated, expected, rtol=1e-10)


@pytest.mark.parametrize("missing", [0, 0.2])
def test_tied_states_far_apart(missing):
    near = oracle.random_emission("gaussian tied", 3, 3)
    emission = replace(near, means=near.means + np.array([[0], [0], [1e11]]))
    x = oracle.observations(emission, 200, missing)
    assert_logs(emission.log_density(x), oracle.log_density(emission, x))


@pytest.mark.parametrize("family", oracle.FAMILIES)
def test_statistics_add_up(family):
    emission = oracle.random_emission(family, 3, 3)
    x = oracle.observations(emission, 300, missing=0.1)
    gamma = np.random.default_rng(0).dirichlet(np.ones(3), len(x))
    gamma[:100, 0] = 0
    a, b, c, d = map(emission.statistics, *(np.split(v, [1, 1, 100]) for v in (x, gamma)))
    oracle.assert_parameters(emission.update(a + b + (c + d)), oracle.update(emission, x, gamma))


@pytest.mark.parametrize("family", oracle.FAMILIES)
def test_em_with_missing_values_never_falls(family):
    x = oracle.observations(oracle.random_emission(family, 2, 4), 600, missing=0.3)
    model = oracle.sticky_model(oracle.random_emission(family, 2, 4, seed=1))
    gains = np.diff(model.fit(x, max_iter=30, tol=None).history)
    assert gains.min() > -1e-9 and gains.sum() > 1


@pytest.mark.parametrize("family", oracle.NORMALS)
def test_a_value_whose_square_overflows(family):
    emission = oracle.random_emission(family, 2, 3)
    x = np.array([[1.7e308, -1.7e308, 1.7e308], [1e200, np.nan, 0]])
    assert_array_equal(emission.log_density(x), -np.inf)


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize(
    "emission",
    [
        fh.Poisson([[0, 2, 1e-300], [3, 0, 0], [1, 1, 300]]),
        fh.Bernoulli([[0, 1, 0.3], [1, 1, 1], [1e-300, 1 - 1e-16, 0.5], [0, 0, 0]]),
        fh.Multinomial([[0, 0.4, 0.6], [1, 0, 0], [0.2, 0.3, 0.5]]),
    ],
    ids=lambda emission: type(emission).__name__,
)
def test_impossible_and_certain_outcomes(emission, missing):
    x = oracle.observations(emission, 300, missing)
    assert_logs(emission.log_density(x), oracle.log_density(emission, x))
    (before,) = oracle.parameters(emission)
    fit = oracle.sticky_model(emission).fit(x, max_iter=3, tol=None, pseudocount=0.5)
    (after,) = oracle.parameters(fit.model.emission)
    is_sure = (before == 0) | ((before == 1) & (before.max() == 1))
    assert_array_equal(after[is_sure], before[is_sure])


def test_a_bit_that_is_always_set_gets_probability_one():
    gamma = np.random.default_rng(0).dirichlet(np.ones(7), 1000)
    emission = fh.Bernoulli(np.full((7, 7), 0.5))
    assert_array_equal(emission.update(emission.statistics(np.ones((1000, 7)), gamma)).probs, 1)


def log_factorial(n):
    if n < 1000:
        return Decimal(math.factorial(n)).ln()
    n = Decimal(n)
    return n * n.ln() - n + (2 * Decimal(math.pi) * n).ln() / 2 + 1 / (12 * n) - 1 / (360 * n**3)


@pytest.mark.parametrize("size", [30, 255, 3e4, 1e6, 1e10, 1e15])
def test_large_counts(size):
    """scipy.stats loses all its digits here, so the oracle is in 50-digit decimals."""
    rates = np.array([[size, 3 * size, 2], [size + size**0.5, 3 * size, 0]])
    probs = np.array([[0.25, 0.75 - 2**-30, 2**-30], [0.25, 0.75, 0]])
    x = np.vstack([np.random.default_rng(0).poisson(rates[0], (8, 3)), [[0, 1, 0], [0, 0, 0]]])
    x[:4, 2] = 0

    def power(base, n):
        return n * Decimal(base).ln() - log_factorial(n) if n else 0

    with localcontext(prec=50):
        steps = x.tolist()
        poisson = [[sum(map(power, r, n)) - sum(map(Decimal, r)) for r in rates] for n in steps]
        shares = [[sum(map(power, p, n)) + log_factorial(sum(n)) for p in probs] for n in steps]
    tolerance = {"rtol": 1e-10, "atol": 2e-15 * size**0.5}
    assert_allclose(fh.Poisson(rates).log_density(x), np.array(poisson, float), **tolerance)
    assert_allclose(fh.Multinomial(probs).log_density(x), np.array(shares, float), **tolerance)


def test_rounding_does_not_rule_out_a_zero_that_was_seen():
    model, batch = oracle.sticky_model(fh.Bernoulli([0.6, 0.9])), [np.ones(20), np.array([0, 1, 1])]
    fitted = model.fit(batch, weights=[1, 1e-17]).model
    looped = model.update(model.statistics(batch[0]) + 1e-17 * model.statistics(batch[1]))
    for found in fitted, looped:
        assert np.isfinite(found.log_likelihood(batch)).all()


@pytest.mark.parametrize("family", oracle.FAMILIES)
def test_known_states_are_counted_as_the_kernels_would(family):
    emission, rng = oracle.random_emission(family, 3, 2), np.random.default_rng(0)
    x = oracle.observations(emission, 200, missing=0.1)
    path, weights = rng.integers(3, size=200), rng.random(200)
    total, statistics = emission._along_path(x, path, weights)
    gamma = one_hot(path) * weights[:, None]
    assert_logs(total, (gamma * oracle.log_density(emission, x)).sum())
    oracle.assert_parameters(emission.update(statistics), oracle.update(emission, x, gamma))
