"""What standard errors and residuals are made of: gradients and marginals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fasthmm as fh
from fasthmm.emissions import Tied
from fasthmm.emissions.base import exact_gradient
from tests.emissions import oracle, test_shapes
from tests.emissions.test_regression import random_regression, simulated
from tests.emissions.test_symbols import lagged

NUMBERS = {
    **{name: oracle.random_emission(name, 2, 2) for name in oracle.FAMILIES[:-2]},
    **{name: test_shapes.random_emission(name, 2, 2) for name in test_shapes.RANGES},
    **{f"regression {own}": random_regression(own, 2, 2, 0, 0) for own in oracle.COVARIANCES},
    "tied": Tied(fh.Independent(fh.Poisson([2, 5]), fh.Gaussian([0, 1], [1, 2])), [1, 0, 1]),
}
ALL = {
    **NUMBERS,
    **{name: oracle.random_emission(name, 2, 2) for name in oracle.FAMILIES[-2:]},
    **{f"lags {own}": random_regression(own, 2, 2, 1, 0) for own in oracle.COVARIANCES},
    "lagged symbols": lagged(2, 3, 2),
}


def direction(declared, values, rng):
    """A change that keeps the values in their range."""
    change = rng.normal(size=values.shape) * values
    if type(declared.range).__name__ == "Distribution":
        return change - values * change.sum(-1, keepdims=True)
    is_matrix = type(declared.range).__name__ == "Covariance"
    return change + change.swapaxes(-1, -2) if is_matrix else change


@pytest.mark.parametrize("name", ALL)
def test_the_gradient_is_that_of_the_log_likelihood(name):
    emission, rng = ALL[name], np.random.default_rng(0)
    model = oracle.sticky_model(emission)
    x = model.sample(200, seed=0).observations.reshape(200, -1).astype(float)
    x[rng.random(200 if name == "multinomial" else x.shape) < 0.1] = np.nan
    gradient = exact_gradient(emission, model.statistics(x).emission)
    for own, values in emission._parameter_values().items():
        change = 1e-5 * direction(emission.parameters[own], values, rng)
        above, below = (
            oracle.sticky_model(emission._with_values({own: values + step})).log_likelihood(x)
            for step in (change, -change)
        )
        assert gradient[own].shape == values.shape
        assert_allclose((gradient[own] * change).sum(), (above - below) / 2, rtol=1e-5, atol=1e-11)


def test_a_subclass_with_another_density_has_no_gradient():
    class Tempered(fh.Poisson):
        def log_density(self, x):
            return super().log_density(x) / 2

    both = fh.Independent(Tempered([3]), fh.Poisson([3]))
    assert list(exact_gradient(both, both.statistics([[1, 2]], [[1]]))) == ["1.rates"]


@pytest.mark.parametrize("name", NUMBERS)
def test_marginals_are_those_of_samples(name):
    emission, rng = NUMBERS[name], np.random.default_rng(0)
    k, d = emission.n_states, emission.n_features
    x = np.stack([emission.sample([i] * 20_000, rng) for i in range(k)], axis=1).astype(float)
    marginals = emission.marginals(x[:9, 0])

    def unwrapped(values):
        """Each state cuts the circle opposite its own mean."""
        if name != "von mises":
            return values
        return emission.means + np.angle(np.exp(1j * (values - emission.means)))

    x = unwrapped(x)
    for values in unwrapped(x[:9, :1]), x[:9]:
        at_most, below = ((test(x[:, None], values)).mean(0) for test in (np.less_equal, np.less))
        assert_allclose(marginals.cdf(values), at_most, atol=0.015)
        assert_allclose(marginals.cdf_below(values), below, atol=0.015)
        assert_allclose(marginals.cdf(values) + marginals.survival(values), 1)
    assert (abs(marginals.mean - x.mean(0)) < 0.03 * x.std(0)).all()
    assert name == "t" or (abs(marginals.variance / x.var(0) - 1) < 0.1).all()
    assert (marginals.low <= x.min(0)).all() and (x.max(0) <= marginals.high).all()
    assert (np.broadcast_to(marginals.is_discrete, (k, d)) == (x % 1 == 0).all(0)).all()


@pytest.mark.parametrize("size", [1e15, 1e20, 1e100])
def test_a_negative_binomial_of_a_huge_size_has_a_poissons_marginals(size):
    means, x = np.array([0, 1e-9, 3, 1e4]), np.zeros((1, 1))
    found = fh.NegativeBinomial(means, [size] * 4).marginals(x)
    right, counts = fh.Poisson(means).marginals(x), np.floor(means)[:, None]
    assert_allclose(found.survival(counts), right.survival(counts), rtol=1e-8)
    assert_allclose(found.variance, right.variance, rtol=1e-8)


def test_the_marginals_of_a_regression_follow_its_predictors():
    emission = random_regression("full", 1, 2, 1, 1)
    x, z = simulated(emission, [20_000])
    marginals = emission.marginals(np.hstack([np.nan * x[1:], x[:-1], z[1:]]))
    shares = marginals.cdf(x[1:, None])[:, 0]
    assert_allclose(
        np.quantile(shares, [0.1, 0.5, 0.9], axis=0).T, [[0.1, 0.5, 0.9]] * 2, atol=0.01
    )


def test_a_model_with_no_emission_predicts_no_observations():
    with pytest.raises(TypeError, match="no emission"):
        fh.HMM([1], [[1]]).predictive(np.zeros((2, 1)))


def test_the_advice_for_predicting_symbols_works_in_continuous_time():
    probs = np.eye(2)
    model = fh.HMM([0.5, 0.5], fh.ContinuousTime([[0, 1], [1, 0]]), fh.Categorical(probs))
    x = fh.Sequences([0, 1, np.nan], times=[0, 1, 1.5])
    with pytest.raises(TypeError, match=r"append a missing step.*model.filter\(x\)\[-1\] @ probs"):
        model.residuals(x)
    assert (model.filter(x)[-1] @ probs)[1] == pytest.approx((1 + np.exp(-1)) / 2)


def test_symbols_have_no_marginals():
    with pytest.raises(TypeError, match="symbols have no order"):
        fh.Categorical([[0.5, 0.5]]).marginals(np.zeros((1, 1)))


@pytest.mark.parametrize("value", [1e100, -1e130, 1e150])
def test_a_student_t_density_is_right_where_the_square_overflows(value):
    family, dofs = fh.StudentT([0], [1e-30], [3]), 3
    log_square = 2 * (np.log(abs(value)) - np.log(1e-30)) - np.log(dofs)
    expected = family.log_density([0.0]) - (dofs + 1) / 2 * log_square
    assert np.allclose(family.log_density([value]), expected, rtol=1e-12)


def test_multinomial_trials_must_match_the_states():
    emission, rng = fh.Multinomial(np.eye(2)), np.random.default_rng(0)
    for states in [0, 1], [0]:
        with pytest.raises(ValueError, match=f"trials has 3 entries, but states has {len(states)}"):
            emission.sample(states, rng, trials=[4, 5, 6])
    assert emission.sample([0, 1], rng, trials=4).tolist() == [[4, 0], [0, 4]]
