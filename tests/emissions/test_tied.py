"""Tied, against the equivalent model that repeats each shared state."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from fasthmm.emissions import Tied
from tests.emissions import oracle
from tests.emissions.test_own_family import Arrivals
from tests.support import assert_logs

INDEX = np.array([2, 0, 0, 1, 2, 0, 1])


@pytest.mark.parametrize("lengths", [[300], [7] * 40 + [20]])
@pytest.mark.parametrize("family", ["gaussian diag", "mixture full", "categorical", "independent"])
def test_an_e_step_and_an_update(family, lengths):
    shared = oracle.random_emission(family, 3, 2)
    x, rng = oracle.observations(shared, 300, missing=0.1), np.random.default_rng(0)
    chain = rng.dirichlet([1] * 7), rng.dirichlet([1] * 7, 7)
    model, table = fh.HMM(*chain, Tied(shared, INDEX)), oracle.log_density(shared, x)[:, INDEX]
    assert_logs(model.log_likelihood(x, lengths), fh.HMM(*chain).log_likelihood(table, lengths))
    gamma = fh.HMM(*chain).posteriors(table, lengths) @ np.eye(3)[INDEX]
    updated = model.update(model.statistics(x, lengths)).emission.emission
    oracle.assert_parameters(updated, oracle.update(shared, x, gamma), 1e-8, 1e-9)


def test_means_far_from_the_data():
    x = np.random.default_rng(0).normal(1e9, 1, 200)
    model = oracle.sticky_model(Tied(fh.Gaussian([0], [1e18]), [0, 0]))
    assert_allclose(model.update(model.statistics(x)).emission.emission.covariances, x.var())


def test_an_own_family_is_shared():
    x = oracle.observations(fh.Poisson([1, 4, 9]), 200)
    own, built_in = (oracle.sticky_model(Tied(f([1, 3, 8]), INDEX)) for f in (Arrivals, fh.Poisson))
    assert_logs(*(model.fit(x, max_iter=3, tol=None).history for model in (own, built_in)))


def test_it_is_counted_frozen_reordered_and_saved(tmp_path):
    model = oracle.sticky_model(Tied(fh.Gaussian([0, 4, 9], [1, 1, 2]), INDEX))
    x, states = model.sample(500, seed=0)
    assert model.emission.n_parameters == 6
    assert_allclose(x[INDEX[states] == 1].mean(), 4, atol=0.3)
    fitted = model.fit(x, frozen="means", max_iter=3, tol=None).model
    assert_array_equal(fitted.emission.emission.means.ravel(), [0, 4, 9])
    fitted.save(tmp_path / "model.npz")
    backwards = fitted.reordered(np.arange(7)[::-1])
    for other in fh.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(fitted)), backwards:
        assert_logs(other.log_likelihood(x), fitted.log_likelihood(x))


def test_from_scratch():
    cycle = np.roll(np.eye(3), 1, 1) * 0.85 + 0.05
    truth = fh.HMM([1, 0, 0], cycle, Tied(fh.Poisson([1, 9]), [0, 0, 1]))
    x = truth.sample(2000, seed=0).observations
    fit = fh.fit(x, 3, Tied, emission=fh.Poisson, index=[0, 0, 1], seed=0)
    assert -2 < fit.log_likelihood - truth.log_likelihood(x) < 15


def test_errors():
    with pytest.raises(ValueError, match=r"index\[1\] is 2.*in 0..1"):
        Tied(fh.Poisson([1, 2]), [0, 2])
    with pytest.raises(TypeError, match="emission must be an Emission"):
        Tied(fh.Poisson, [0])
    with pytest.raises(TypeError, match="emission=fh.Gaussian"):
        fh.fit([1, 2, 3], 2, Tied)


def test_a_density_that_no_state_shares_has_no_free_parameters():
    plane = fh.Gaussian(np.eye(3, 2), np.eye(2), "tied")
    both = Tied(fh.Independent(fh.Categorical(np.full((3, 4), 0.25)), plane), [0, 2, 2])
    assert both.n_parameters == 2 * 3 + 2 * 2 + 3
    assert both._count_free(["1.means"]) == 2 * 3 + 3


def test_an_unused_distribution_and_a_redundant_regressor_add_no_parameters(rng):
    lines = fh.Regression(np.zeros((3, 1, 3)), np.ones(3), n_redundant=1)
    assert lines.n_parameters == 9 and Tied(lines, [0, 2, 2]).n_parameters == 6
    model = fh.HMM([1], [[1]], Tied(fh.Gaussian(np.zeros((3, 2)), np.ones((3, 2))), [1]))
    mask = np.array([[False, False], [True, False], [False, False]])
    assert model.fit(rng.normal(size=(40, 2)), frozen={"means": mask}).n_parameters == 3


SPARE = fh.Tied(fh.Poisson([1, 5, 9, 9]), [0, 1])


@pytest.mark.parametrize(
    ("emission", "options", "expected"),
    [
        (SPARE, {}, 2),
        (SPARE, {"frozen": {"rates": [True, False, False, False]}}, 1),
        (SPARE, {"equal": {"rates": [1, 1, 0, 0]}}, 1),
        (fh.Tied(fh.Regression(np.ones((3, 3)), [1, 1, 1], n_redundant=1), [0, 1]), None, 6),
        (fh.Tied(fh.Independent(fh.Tied(fh.Poisson([1, 2]), [0, 0, 1])), [0, 1]), None, 1),
        (
            fh.Tied(fh.Categorical([[0.3, 0.3, 0.4], [0.5, 0.3, 0.2], [0.2, 0.2, 0.6]]), [0, 1]),
            {},
            2,
        ),
    ],
)
def test_an_unused_distribution_adds_no_parameters(emission, options, expected):
    model, x = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], emission), [0, 1, 1, 0, 1] * 20
    counted = model if options is None else model.fit(x, max_iter=3, tol=None, **options)
    assert counted.n_parameters == 3 + expected


def test_an_unused_state_of_a_users_family_is_not_counted():
    class Own(fh.Emission):
        parameters = {"means": fh.Parameter("K")}

    own = Own([1, 2, 3])
    assert own.n_parameters == 3
    assert fh.Tied(fh.Independent(own), [0, 1]).n_parameters == 2
