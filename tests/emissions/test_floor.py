"""Data on which a variance would collapse, and data on which it only seems to."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from tests.emissions import oracle

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def two_clusters(seed=0, steps=400):
    rng = np.random.default_rng(seed)
    states = np.arange(steps) // 20 % 2
    return rng.normal(size=(steps, 3)) + 6.0 * states[:, None], states


def spoiled(fault, seed=0):
    x, states = two_clusters(seed)
    match fault:
        case "constant":
            x[:, 1] = 0.1
        case "zero":
            x[:, 1] = 0
        case "all constant":
            x[:] = [0, 7, 1e9]
        case "collinear":
            x[:, 2] = 3 * x[:, 0] - x[:, 1] / 7
        case "rank one":
            x = x[:, :1] * [1, 1, -1e-3]
        case "repeats":
            x[(states == 0) & (np.arange(len(x)) % 40 < 15)] = 0
        case "rounded":
            x = np.round(x / 4)
        case "outlier":
            x[101] = 1e12
        case "outlier in a column":
            x[101, 0] = 1e12
        case "three steps":
            x, states = x[18:21], states[18:21]
    return x, states


FAULTS = [
    *["constant", "zero", "all constant", "collinear", "rank one", "repeats", "rounded"],
    *["outlier", "outlier in a column", "three steps"],
]


def start(family, x, states, k=2):
    name, covariance = family.split()
    kind = fh.Gaussian if name == "gaussian" else fh.GaussianMixture
    rng = np.random.default_rng(0)
    return oracle.sticky_model(kind.initial(x, np.eye(k)[states], rng, covariance=covariance))


def after_iterations(model, x, updates=25, slack=1e-8, **options):
    """The emission after some updates, none of which lowers the log-likelihood."""
    history = []
    for _ in range(updates):
        statistics = model.statistics(x)
        history.append(statistics.log_likelihood)
        model = model.update(statistics, **options)
    assert np.diff(history).min() > -slack * len(x) - 1e-12 * np.abs(history).max()
    return model.emission, model.statistics(x).emission


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("family", oracle.NORMALS)
def test_the_objective_never_falls(family, fault, missing):
    x, states = spoiled(fault)
    x[np.random.default_rng(1).random(x.shape) < missing] = np.nan
    emission, _ = after_iterations(start(family, x, states), x)
    assert np.isfinite(emission.log_density(x).max(1)).all()


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("family", oracle.NORMALS[:4])
def test_nor_from_a_model_that_knows_nothing_of_the_data(family, fault):
    x, _ = spoiled(fault)
    model = oracle.sticky_model(oracle.random_emission(family, 3, 3))
    after_iterations(model, x)
    held, _ = after_iterations(model, x, 8, frozen=["means"])
    assert_array_equal(held.means, model.emission.means)


@pytest.mark.parametrize(
    ("fault", "family", "seed", "least"),
    [
        ("zero", "gaussian full", 1, 1e-60),
        ("zero", "gaussian tied", 1, 1e-60),
        ("all constant", "gaussian full", 0, 1e-280),
        ("all constant", "mixture full", 231, 1e-280),
    ],
)
def test_missing_zeros_do_not_drive_a_variance_to_underflow(fault, family, seed, least):
    x, _ = spoiled(fault)
    x[np.random.default_rng(seed).random(x.shape) < 0.1] = np.nan
    model = oracle.sticky_model(oracle.random_emission(family, 2, 3, seed))
    emission, _ = after_iterations(model, x, 250)
    assert emission.covariances.diagonal(0, -2, -1).min() > least


def test_a_scatter_that_is_all_rounding_gives_a_symmetric_matrix():
    emission = fh.Gaussian([[0, 0]], [np.diag([1, 1e-20])], "full")
    statistics = emission.statistics(np.zeros((5, 2)), np.ones((5, 1)))
    lopsided = replace(statistics, scatter=np.array([[[9.0, 0], [1e-13, 0]]]))
    assert_allclose(emission.update(lopsided).covariances[0].diagonal(), [9 / 5, 1e-20], rtol=1e-6)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("family", ["gaussian full", "mixture full", "mixture tied"])
def test_nor_with_far_too_little_data(family, seed):
    x, _ = spoiled(["collinear", "rank one", "rounded"][seed % 3], seed)
    x = np.where(np.random.default_rng(seed).random((12, 3)) < 0.2, np.nan, x[14:26])
    after_iterations(oracle.sticky_model(oracle.random_emission(family, 4, 3, seed)), x, slack=1e-5)


@pytest.mark.parametrize("fault", ["constant", "zero", "collinear"])
@pytest.mark.parametrize("covariance", ["full", "tied"])
def test_a_redundant_column_changes_nothing(covariance, fault):
    x, states = spoiled(fault)
    x[:, 0] -= 4.5 * states
    x[:, 2] = 3 * x[:, 0] - x[:, 1] / 7 if fault == "collinear" else x[:, 2] - 4.5 * states
    kept = [0, 1] if fault == "collinear" else [0, 2]
    fewer, _ = after_iterations(start(f"gaussian {covariance}", x[:, kept], states), x[:, kept], 60)
    whole, statistics = after_iterations(start(f"gaussian {covariance}", x, states), x, 60)
    assert_allclose(whole.means[:, kept], fewer.means, atol=1e-4)
    assert_allclose(whole.covariances[..., kept, :][..., kept], fewer.covariances, atol=1e-4)
    assert whole._flat_directions(statistics) == 1 and not whole._collapsed(statistics).any()


@pytest.mark.parametrize("value", [0, 0.1, 1e9])
@pytest.mark.parametrize("covariance", ["diag", "spherical", "full"])
def test_a_state_on_repeated_values_is_held_and_named(covariance, value):
    x, states = two_clusters()
    x = np.where(states[:, None], x, 0) + value
    emission, statistics = after_iterations(start(f"gaussian {covariance}", x, states), x)
    variances = oracle.gaussians(emission)[2][:, 0].diagonal(0, 1, 2)
    assert_allclose(variances[1].mean(), x[states == 1].var(0).mean(), rtol=1e-6)
    assert_allclose(variances[0], 1e-6 * variances[1], rtol=1e-3)
    assert_allclose(emission._collapsed(statistics), [x[states == 0].size, 0])
    assert emission._flat_directions(statistics) == 0


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("fault", ["constant", "collinear", "repeats"])
@pytest.mark.parametrize("covariance", ["diag", "full"])
def test_the_floor_follows_each_features_units(covariance, fault, scale):
    (x, states), units = spoiled(fault), np.array([1, scale, 1 / scale])
    plain, other = (
        after_iterations(start(f"gaussian {covariance}", y, states), y)[0] for y in (x, x * units)
    )
    expected, found = (oracle.gaussians(emission)[2] for emission in (plain, other))
    assert_allclose(found / np.outer(units, units), expected, rtol=1e-6, atol=1e-13)


@pytest.mark.parametrize("outlier", [1e6, 1e12, 1e30])
@pytest.mark.parametrize("covariance", ["diag", "spherical", "full"])
def test_an_outlier_does_not_widen_the_honest_states(covariance, outlier):
    x, states = two_clusters()
    x[101], states[101] = outlier, 2
    rough = start(f"gaussian {covariance}", x, states, 3).emission
    expected = oracle.update(rough, x, np.eye(3)[states])[1].reshape(rough.covariances.shape)
    wide = np.eye(3) * np.ones((3, 1, 1)) if covariance == "full" else np.ones(expected.shape)
    for emission in rough, replace(rough, covariances=wide * (outlier / 100) ** 2):
        model = oracle.sticky_model(emission)
        for _ in range(1 if emission is rough else 12):
            model = model.update(model.statistics(x, labels=states))
        assert_allclose(model.emission.covariances[:2], expected[:2], rtol=1e-9)

    states[101] = 1  # now it swells a state that has half of the data
    model = start(f"gaussian {covariance}", x, states)
    found = model.update(model.statistics(x, labels=states)).emission
    assert_allclose(found.covariances[0], expected[0], rtol=1e-9)


@pytest.mark.parametrize("width", [1e-3, 1e-6, 1e-10])
@pytest.mark.parametrize("covariance", ["diag", "full"])
def test_an_honest_narrow_state_is_left_alone(covariance, width):
    x, states = two_clusters()
    x[states == 0] *= width
    before = np.ones((2, 3)) if covariance == "diag" else [np.eye(3)] * 2
    model = oracle.sticky_model(fh.Gaussian([[0] * 3, [6] * 3], before, covariance))
    emission, statistics = after_iterations(model, x)
    oracle.assert_parameters(emission, oracle.update(emission, x, np.eye(2)[states]), atol=0)
    assert not emission._collapsed(statistics).any()


@pytest.mark.parametrize("family", oracle.FAMILIES)
def test_a_state_or_a_feature_with_no_data_keeps_its_parameters(family):
    emission = oracle.random_emission(family, 3, 2)
    x, gamma = oracle.observations(emission, 200), np.tile([0.5, 0.5, 0], (200, 1))
    before = oracle.parameters(emission)
    updated = emission.update(emission.statistics(x, gamma))
    for old, new in zip(before, oracle.parameters(updated)):
        assert len(old) == 2 or np.array_equal(old[2], new[2])
    for nothing in x * np.nan, x[:0]:
        statistics = emission.statistics(nothing, gamma[: len(nothing)])
        oracle.assert_parameters(emission.update(statistics), before, 0, 0)
        assert not emission._collapsed(statistics).any()


@pytest.mark.parametrize("covariance", oracle.COVARIANCES)
def test_a_component_with_no_weight_stays_as_it_is(covariance):
    emission = oracle.random_emission(f"mixture {covariance}", 2, 2)
    emission = replace(emission, weights=[[0.5, 0.5, 0], [0, 0, 1]])
    x = oracle.observations(emission, 300, missing=0.1)
    assert_allclose(emission.log_density(x), oracle.log_density(emission, x), atol=1e-12)
    fitted, _ = after_iterations(oracle.sticky_model(emission), x, 3)
    is_unused = emission.weights == 0
    assert_array_equal(fitted.weights == 0, is_unused)
    assert_array_equal(fitted.means[is_unused], emission.means[is_unused])
