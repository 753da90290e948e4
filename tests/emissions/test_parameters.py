"""Constructors and their errors, copies, starting values, `frozen` and `pseudocount`."""

import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from tests.emissions import oracle

MEANS, EYE = np.zeros((3, 2)), np.eye(2)


@pytest.mark.parametrize(
    ("family", "arguments", "message"),
    [
        (fh.Gaussian, ([[0, np.nan]], [[1, 1]]), r"means\[0, 1\] is nan"),
        (fh.Gaussian, (np.zeros((1, 1, 1)), 1), r"means must have the shape \(K, D\)"),
        (fh.Gaussian, (MEANS, np.zeros((3, 2))), r"covariances\[0, 0\] is 0.0.*a variance"),
        (fh.Gaussian, (MEANS, [1, -1, 1], "spherical"), r"covariances\[1\] is -1"),
        (fh.Gaussian, (MEANS, [1, 1, np.inf], "spherical"), r"covariances\[2\] is inf"),
        (fh.Gaussian, (MEANS, [EYE] * 3), r'\(3, 2\), not \(3, 2, 2\).*mean covariance="full"'),
        (fh.Gaussian, (MEANS, EYE, "diagonal"), "covariance must be .*, not 'diagonal'"),
        (fh.Gaussian, (MEANS, [[1, 0.5], [0, 1]], "tied"), "must be symmetric"),
        (fh.Gaussian, (MEANS, [[1, np.nan], [np.nan, 1]], "tied"), "must be finite"),
        (fh.Gaussian, (MEANS, [[1, 1], [1, 1]], "tied"), "covariances must be positive definite"),
        (fh.Gaussian, (MEANS, [EYE, -EYE, EYE], "full"), r"covariances\[1\] must be.*is -1"),
        (fh.GaussianMixture, ([[0.5, 0.4]], [[[0], [1]]], [[1, 1]]), "weights sums to 0.9"),
        (fh.GaussianMixture, ([[1]], [[[0], [1]]], [[1, 1]]), r"\(K, C, D\), where C is 1"),
        (fh.Poisson, ([[1, -1]],), r"rates\[0, 1\] is -1"),
        (fh.Poisson, ([],), "no axis of length 0"),
        (fh.Bernoulli, ([[0.5, 1.5]],), r"probs\[0, 1\] is 1.5"),
        (fh.Multinomial, ([[0.5, 0.6]],), "sums to 1.1"),
        (fh.Independent, (), "at least one"),
        (fh.Independent, (fh.Poisson([1]), fh.Poisson([1, 2])), "part 1 .* 2 states"),
    ],
)
def test_bad_parameters(family, arguments, message):
    with pytest.raises(ValueError, match=message):
        family(*arguments)


@pytest.mark.parametrize(
    ("emission", "step", "message"),
    [
        (fh.Gaussian([[0, 0]], [[1, 1]]), [0, np.inf], "inf at sequence 0, step 40, column 1"),
        (fh.Poisson([[1, 1]]), [0.5, 1], "0.5 at .*column 0, but it must be a count"),
        (fh.Poisson([[1, 1]]), [1, -1], "must be a count"),
        (fh.Bernoulli([[0.5, 0.5]]), [1, 2], "must be 0 or 1"),
        (fh.Multinomial([[0.5, 0.5]]), [np.nan, 1], "must be all observed or all missing"),
        (fh.Independent(fh.Poisson([1]), fh.Categorical([[0.5, 0.5]])), [9, 2], "a symbol"),
    ],
)
def test_bad_observations(emission, step, message):
    x = np.vstack([np.ones((40, 2)), [step]])
    with pytest.raises(ValueError, match=message):
        oracle.sticky_model(emission).log_likelihood(x)


def test_other_bad_arguments():
    emission, rng = fh.Gaussian([0, 1], [1, 1]), np.random.default_rng(0)
    x, gamma = np.arange(4.0)[:, None], np.full((4, 2), 0.5)
    with pytest.raises(TypeError, match="part 0 of Independent is list"):
        fh.Independent([emission])
    with pytest.raises(ValueError, match=r"states\[0\] is 2"):
        emission.sample([2], rng)
    with pytest.raises(ValueError, match=r"posteriors\[0, 0\] is -0.5"):
        emission.statistics(x, -gamma)
    with pytest.raises(ValueError, match="from another model"):
        emission.update(fh.Gaussian([0, 1], [1, 1], "spherical").statistics(x, gamma))
    with pytest.raises(ValueError, match="overflows: rescale"):
        emission.update(emission.statistics(x * 1e200, gamma))
    with pytest.raises(ValueError, match="name each family and its columns"):
        fh.fit(x, 2, fh.Independent)
    with pytest.raises(ValueError, match="2 columns in total, but x has 1"):
        fh.fit(x, 2, fh.Independent, parts=[(fh.Poisson, 2)])
    with pytest.raises(TypeError, match=r"parts\[0\] is .* must be \(family, columns\)"):
        fh.fit(x, 2, fh.Independent, parts=[fh.Poisson])
    with pytest.raises(ValueError, match="If the numbers are names"):
        fh.Categorical.initial(x * 1e12, gamma, rng)


@pytest.mark.parametrize(
    ("emission", "advice"),
    [
        (fh.Poisson([1e19]), "smaller rates"),
        (fh.NegativeBinomial([1.5e19], [1e4]), "smaller means"),
        (fh.GLM([[100]], "poisson"), "the coefficients"),
    ],
)
def test_a_rate_that_is_too_large_to_sample_is_named(emission, advice):
    with pytest.raises(ValueError, match=rf"the rate \d.*e\+\d+, .*less than 9.2e18.*{advice}"):
        fh.HMM([1], [[1]], emission).sample(3, seed=0)


def test_one_feature_needs_no_axis():
    assert fh.Poisson([1, 2]).rates.shape == fh.Bernoulli([0, 1]).probs.shape == (2, 1)
    emission = fh.Gaussian([1, 2], [3, 4])
    assert emission.means.shape == emission.covariances.shape == (2, 1)


def test_a_matrix_that_is_symmetric_to_rounding_is_accepted():
    matrix = fh.Gaussian(MEANS, [[1, 0.3333333], [1 / 3, 1]], "tied").covariances
    assert_array_equal(matrix, matrix.T)


@pytest.mark.parametrize("family", oracle.FAMILIES)
def test_an_emission_is_a_value(family):
    emission = oracle.random_emission(family, 3, 2)
    emission._densities(True)
    before = oracle.parameters(emission)
    oracle.assert_parameters(pickle.loads(pickle.dumps(emission)), before, 0, 0)
    assert not any(array.flags.writeable for array in before)
    with pytest.raises(dataclasses.FrozenInstanceError):
        emission.n_states = 1
    typed = eval(repr(emission), {**vars(fh), "array": np.array})
    oracle.assert_parameters(typed, before, 1e-3, 1e-3)


def test_parameters_are_copied():
    means, variances = np.zeros((1, 1)), np.ones((1, 1))
    emission = fh.Gaussian(means, variances)
    means[:], variances[:] = 5, 5
    assert (emission.means.item(), emission.covariances.item()) == (0, 1)


def test_free_parameters():
    counts = [oracle.random_emission(family, 2, 4).n_parameters for family in oracle.FAMILIES]
    gaussians = [8 + 8, 8 + 2, 8 + 20, 8 + 10]
    mixtures = [4 + 24 + n for n in (24, 6, 60, 20)]
    assert counts == [*gaussians, *mixtures, 8, 8, 6, 30, 30 + 8 + 28]


@pytest.mark.parametrize("family", oracle.FAMILIES[:-1])
def test_frozen(family):
    emission = oracle.random_emission(family, 2, 3)
    x, gamma = oracle.observations(emission, 99), np.random.default_rng(0).dirichlet([1, 1], 99)
    statistics = emission.statistics(x, gamma)
    for frozen in emission.parameters:
        updated = emission.update(statistics, frozen=[frozen])
        for name in emission.parameters:
            is_same = np.array_equal(getattr(updated, name), getattr(emission, name))
            assert is_same == (name == frozen)


def test_variances_about_frozen_means():
    emission, rng = oracle.random_emission("gaussian full", 2, 3), np.random.default_rng(0)
    x, gamma = rng.normal(5, 1, (99, 3)), rng.dirichlet([1, 1], 99)
    offsets = x[:, None] - emission.means
    expected = np.einsum("tk,tki,tkj->kij", gamma / gamma.sum(0), offsets, offsets)
    updated = emission.update(emission.statistics(x, gamma), frozen=["means"])
    assert_allclose(updated.covariances, expected, rtol=1e-12)


def test_pseudocounts():
    x, gamma = np.array([[1, 0], [1, 0], [1, np.nan]]), np.ones((3, 1))
    bits, shares = fh.Bernoulli([[0.5, 0.25]]), fh.Multinomial([[0.5, 0.5]])
    assert_allclose(bits.update(bits.statistics(x, gamma), 1).probs, [[4 / 5, 1 / 4]])
    assert_allclose(shares.update(shares.statistics(x[:2], gamma[:2]), 1).probs, [[3 / 4, 1 / 4]])
    both = fh.Independent(bits, fh.Poisson([1]), shares)
    assert_allclose(both._log_prior(), np.log(0.5**4 * 0.25 * 0.75))


@pytest.mark.parametrize("family", [fh.Categorical, fh.Poisson, fh.Bernoulli, fh.Multinomial])
def test_starting_values_rule_nothing_out(family):
    x = np.array([[0, 1, 0], [0, 1, 0], [np.nan] * 3, [0, 1, 1]])
    x, options = (x[:, 2:], {"n_symbols": 5}) if family is fh.Categorical else (x, {})
    emission = family.initial(x, np.eye(3)[[0, 0, 0, 1]], np.random.default_rng(0), **options)
    unseen = np.full((1, x.shape[1]), 4 if family is fh.Categorical else 1)
    assert np.isfinite(emission.log_density(np.vstack([unseen, unseen * 0]))).all()


@pytest.mark.parametrize("family", oracle.FAMILIES)
def test_samples_give_the_parameters_back(family):
    emission, rng = oracle.random_emission(family, 2, 2), np.random.default_rng(0)
    states = rng.integers(2, size=60_000)
    x = emission.sample(states, rng)
    assert x.shape == ((len(states),) if family == "categorical" else (len(states), x.shape[1]))
    assert emission.sample(states[:0], rng).shape == (0, *x.shape[1:])
    updated = emission.update(emission.statistics(x, np.eye(2)[states]))
    oracle.assert_parameters(updated, oracle.parameters(emission), 0.05, 0.04)


def test_a_symbol_of_probability_zero_is_never_drawn():
    emission = fh.Categorical([[0, 0.5, 0, 0.5, 0], [0, 0, 0, 0, 1], [1, 0, 0, 0, 0]])
    symbols = emission.sample(np.arange(3000) % 3, np.random.default_rng(0)).reshape(-1, 3)
    assert [set(column) for column in symbols.T.tolist()] == [{1, 3}, {4}, {0}]
