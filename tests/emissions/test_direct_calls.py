"""The methods of a model's parts, when a user calls them directly."""

import copy
import pickle
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import fasthmm as fh

HALF, STICKY = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]
P = fh.Poisson


class Exponential(fh.Emission):
    parameters = {"means": fh.Parameter("K", "positive")}

    def log_density(self, x):
        return np.where(np.isnan(x), 0.0, -x / self.means - np.log(self.means))


def rates(emission):
    return [own.item() for own in emission._parameter_values().values()]


@pytest.mark.parametrize(
    ("name", "expected"), [("1.rates", [4, 6, 1]), ("0.1.rates", [4, 1, 8]), ("rates", [1, 1, 1])]
)
def test_frozen_names_in_nested_parts(name, expected):
    emission = fh.Independent(fh.Independent(P([1]), P([1])), P([1]))
    x = np.tile([4, 6, 8], (5, 1))
    for data in x, fh.Batches([x]):
        fit = fh.HMM([1], [[1]], emission).fit(data, frozen=[name])
        assert_allclose(rates(fit.model.emission), expected)
        assert fit.n_parameters == 3 - expected.count(1)
    statistics = emission.statistics(x, np.ones((5, 1)))
    for frozen in [name], name:
        assert_allclose(rates(emission.update(statistics, frozen=frozen)), expected)


EMISSIONS = [
    P([1, 9]),
    fh.Gaussian([1, 9], [1, 1]),
    fh.Gamma([1, 9], [1, 1]),
    fh.StudentT([1, 9], [1, 1], [5, 5]),
    fh.NegativeBinomial([1, 9], [3, 3]),
    fh.GaussianMixture([HALF, HALF], [[[1], [2]], [[8], [9]]], np.ones((2, 2))),
    fh.GLM([[0], [2]], "poisson"),
    fh.Regression([[0], [2]], [1, 1]),
    fh.Tied(P([1, 9]), [0, 1]),
    fh.Independent(P([1, 9])),
    Exponential([1, 9]),
]
TRANSITIONS = [
    fh.StayOrJump(0.3, [0.4, 0.6]),
    fh.SemiMarkov([[0, 1], [1, 0]], [[0.2, 0.5, 0.2], [0.1, 0.1, 0.5]]),
    fh.Logistic(np.zeros((2, 2, 2))),
]
X = np.array([[1.0], [2], [4], [7], [9], [12]])
WEIGHTS = np.eye(2).repeat(3, 0)


def class_name(part):
    return type(part).__name__


@pytest.mark.parametrize("part", EMISSIONS + TRANSITIONS, ids=class_name)
def test_update_refuses_an_unknown_name(part):
    if isinstance(part, fh.Emission):
        statistics = part.statistics(X, WEIGHTS)
    else:
        data = fh.Sequences(X, covariates=np.arange(6.0)) if part.n_covariates else X
        statistics = fh.HMM(HALF, part, P([1, 9])).statistics(data).transitions
    with pytest.raises(ValueError, match="frozen names 'rate', .* valid names"):
        part.update(statistics, frozen=["rate"])
    with pytest.raises(TypeError, match="frozen must be a list of names"):
        part.update(statistics, frozen={next(iter(part.parameters)): [True, False]})


@pytest.mark.parametrize("part", EMISSIONS + TRANSITIONS, ids=class_name)
def test_reordered_takes_only_a_permutation(part):
    assert repr(part.reordered((1, 0)).reordered([1, 0])) == repr(part)
    for order in [0, 0], [0], [0, 1, 2], [0, 2]:
        with pytest.raises(ValueError, match=r"each of the states 0..1 once"):
            part.reordered(order)


@pytest.mark.parametrize("emission", EMISSIONS, ids=class_name)
def test_statistics_may_be_multiplied_from_either_side(emission):
    first, second = (emission.statistics(x, WEIGHTS) for x in (X, X + 1))
    expected = emission.update(first + first + second).log_density(X)
    for twice in first * 2, first * 2.0, np.float64(2) * first, first * np.float64(2):
        assert type(twice) is type(first)
        assert_allclose(emission.update(twice + second).log_density(X), expected, 1e-4)


def test_statistics_do_not_share_memory_with_their_arguments():
    def source():
        buffer = np.empty(50)
        for value in 1.0, 9.0:
            buffer[:] = value
            yield buffer

    emission = Exponential([2])
    fit = fh.HMM([1], [[1]], emission).fit(fh.Batches(source))
    assert_allclose(fit.model.emission.means, [5], 1e-3)
    x, weights = np.ones((1, 1)), np.ones((1, 1))
    first = emission.statistics(x, weights)
    x[:], weights[:] = 9, 3
    assert_allclose(emission.update(first + emission.statistics(x, weights)).means, [7], 1e-3)


def test_the_statistics_of_transitions_do_not_share_memory_either():
    class Switch(fh.Transitions):
        parameters = {"chance": fh.Parameter("", "probability")}
        n_states, n_covariates = 2, 1

        def matrices(self, covariates):
            chances = self.chance * covariates[:, :, None]
            return np.where(np.eye(2), 1 - chances, chances)

    covariates, pairs = np.ones((1, 1)), np.array([[[3.0, 1], [0, 0]]])
    statistics = Switch(0.5).statistics(covariates, pairs)
    covariates[:], pairs[:] = 0.5, 1
    assert_allclose(Switch(0.5).update(statistics).chance, 0.25, 1e-3)


NORMAL = fh.Gaussian([[0, 10], [0, 10]], np.ones((2, 2)))


@pytest.mark.parametrize(
    "given", [NORMAL, fh.Tied(NORMAL, [0, 1]), fh.Independent(NORMAL)], ids=class_name
)
def test_an_emission_and_its_copies_read_a_table_by_name(given):
    table = pd.DataFrame({"a": [-1.0, 1.0], "b": [9.0, 11.0]})
    fit = fh.HMM(HALF, STICKY, given).fit(table, frozen=["emission"], max_iter=0, tol=None)
    emission, swapped = fit.model.emission, table[["b", "a"]]
    for own in (
        emission,
        emission.update(emission.statistics(swapped, np.ones((2, 2)))),
        emission.reordered([1, 0]),
        copy.deepcopy(emission),
        pickle.loads(pickle.dumps(emission)),
    ):
        assert_allclose(own.log_density(swapped), 2 * stats.norm.logpdf(1))


def test_tied_marginals_read_regressors_by_name():
    table = pd.DataFrame({"y": [1.0, 2, 4], "u": [1.0, 2, 3], "v": [0.0, 1, 0]})
    model = fh.HMM([1], [[1]], fh.Tied(fh.Regression([[0, 1, 10]], [1]), [0]))
    data = fh.Sequences.from_table(table, "y", regressors=["u", "v"])
    emission = model.fit(data, frozen=["emission"], max_iter=0, tol=None).model.emission
    assert_allclose(emission.marginals(table[["v", "u", "y"]]).mean.ravel(), [1, 12, 3])


def test_copies_of_transitions_read_covariates_by_name():
    table = pd.DataFrame(np.random.default_rng(0).poisson(3, (60, 3)), columns=["y", "u", "v"])
    data = fh.Sequences.from_table(table, "y", covariates=["u", "v"])
    model = fh.HMM(HALF, fh.Logistic(np.zeros((2, 2, 3))), P([2, 4]))
    model = model.fit(data, max_iter=2, tol=None).model
    kind = model.transitions
    for own in kind.update(model.statistics(data).transitions), kind.reordered([1, 0]):
        assert_allclose(own.matrices(table[["v", "u"]]), own.matrices(table[["u", "v"]].values))


def test_independent_splits_its_predictors_among_its_parts():
    second_lag = fh.Regression([[0, 0, 1]], [1e-20], lags=2)
    lag_and_regressor = fh.Regression([[0, 1, 100]], [1e-20], lags=1)
    emission, rng = fh.Independent(second_lag, P([0]), lag_and_regressor), np.random.default_rng(0)
    assert_allclose(emission.sample([0], rng, [[1, 2, 3, 4, 5, 6, 7]]), [[4, 0, 703]])
    with pytest.raises(ValueError, match=r"predictors must have the shape \(1, 7\)"):
        emission.sample([0], rng)


@pytest.mark.parametrize(
    "transitions", [STICKY, sparse.csr_array(STICKY), *TRANSITIONS[:2]], ids=class_name
)
def test_a_stationary_start_is_read_only(transitions):
    model = fh.HMM("stationary", transitions, P([1, 5]))
    with pytest.raises(ValueError, match="read-only"):
        model.start[0] = 100
    model.stationary()[:] = 100
    assert_allclose([model.start.sum(), model.stationary().sum()], 1)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_a_sparse_matrix_cannot_change_its_model():
    model = fh.HMM([1, 0], sparse.csr_array([[0, 1.0], [1, 0]]), P([1, 5]))
    with suppress(ValueError):  # SciPy 1.12 writes in place, which the read-only arrays refuse.
        model.transitions.setdiag(0.5)
    matrix = model.transitions
    matrix.data = 3 * matrix.data
    assert_allclose(model.log_likelihood([np.nan] * 3), 0, atol=1e-12)
    assert model.forecast([1], 1).tolist() == [[0, 1]]
    assert model.transitions.toarray().tolist() == [[0, 1], [1, 0]]


def test_one_number_is_not_a_spherical_variance_for_each_state():
    with pytest.raises(ValueError, match=r"must have the shape \(2,\), not \(\)"):
        fh.Gaussian([0, 1], 1.0, "spherical")
