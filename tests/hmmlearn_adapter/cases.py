"""Data and estimators for the adapter's tests. Importing this skips without scikit-learn."""

import importlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("sklearn", reason="the adapter needs scikit-learn")
adapter = importlib.import_module("fasthmm.hmmlearn")
hmm, base = adapter.hmm, adapter.base

KINDS = ["diag", "spherical", "full", "tied"]
FAMILIES = ["CategoricalHMM", "MultinomialHMM", "PoissonHMM", "GaussianHMM", "GMMHMM"]
PARAMETERS = ["startprob_", "transmat_", "emissionprob_", "lambdas_", "weights_", "means_"]
LENGTHS = [150, 1, 49, 200]
STATES = np.repeat(np.random.default_rng(0).integers(3, size=40), 10)


def real(module="hmm"):
    return pytest.importorskip(f"hmmlearn.{module}", reason="hmmlearn is not installed")


def data(family, d=2):
    """400 steps from three overlapping states."""
    rng = np.random.default_rng(1)
    probs = rng.dirichlet(np.ones(4), 3)[STATES]
    if family == "CategoricalHMM":
        return rng.multinomial(1, probs).argmax(1)[:, None]
    if family == "MultinomialHMM":
        return rng.multinomial(6, probs)
    if family == "PoissonHMM":
        return rng.poisson(2 + 12 * probs[:, :d])
    return 3.0 * STATES[:, None] * rng.uniform(0.7, 1, d) + rng.normal(size=(len(STATES), d))


def make(family, module=hmm, **options):
    mixture = {"n_mix": 2} if family == "GMMHMM" else {}
    return getattr(module, family)(**{"n_components": 3, "random_state": 0, **mixture, **options})


def fitted(family, module=hmm, **options):
    return make(family, module, **options).fit(data(family), LENGTHS)


def parameters(estimator):
    covars = "_covars_" if hasattr(estimator, "_covars_") else "covars_"
    return {n: getattr(estimator, n) for n in [*PARAMETERS, covars] if hasattr(estimator, n)}


def assert_close(actual, expected, tolerance=1e-8, name=""):
    assert np.shape(actual) == np.shape(expected), name
    assert_allclose(actual, expected, tolerance, tolerance, equal_nan=False, err_msg=name)


def assert_same_parameters(ours, theirs, tolerance=1e-8):
    assert parameters(ours).keys() == parameters(theirs).keys()
    for name, value in parameters(theirs).items():
        assert_close(getattr(ours, name), value, tolerance, name)


def two_states(family="GaussianHMM", **options):
    """A model that is set by hand, and that `fit` starts from."""
    model = getattr(hmm, family)(2, **{"init_params": "", **options})
    model.startprob_, model.transmat_ = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]
    if family == "GaussianHMM":
        model.means_, model.covars_ = [[0.0, 0.0], [3.0, 3.0]], np.tile(np.eye(2), (2, 1, 1))
    elif family == "PoissonHMM":
        model.lambdas_ = [[1.0, 2.0], [5.0, 6.0]]
    else:
        model.emissionprob_ = [[0.5, 0.3, 0.2, 0.0], [0.1, 0.3, 0.6, 0.0]]
    return model
