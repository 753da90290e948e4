"""A built-in estimator's native iterations give what its hooks give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fasthmm.hmmlearn import base, hmm, iterations, vhmm

KINDS = "diag", "spherical", "full", "tied"
CASES = [
    *[(hmm.GaussianHMM, {"covariance_type": kind}) for kind in KINDS],
    *[(hmm.GaussianHMM, {"covariance_type": kind, "covars_prior": 3.0}) for kind in KINDS[:2]],
    *[(hmm.GaussianHMM, {"params": params}) for params in ("st", "mc", "tc", "sm")],
    *[(hmm.GMMHMM, {"n_mix": 2, "covariance_type": kind}) for kind in KINDS],
    (hmm.GMMHMM, {"n_mix": 2, "covars_prior": 1.0, "covars_weight": 0.5, "params": "tcw"}),
    *[(kind, {}) for kind in (hmm.PoissonHMM, hmm.MultinomialHMM, hmm.CategoricalHMM)],
    (hmm.CategoricalHMM, {"params": "e"}),
    (hmm.PoissonHMM, {"params": "t"}),
]
ATTRIBUTES = "startprob_", "transmat_", "means_", "covars_", "weights_", "lambdas_", "emissionprob_"


@pytest.fixture
def native_iterations(monkeypatch):
    """The number of iterations in each native run."""
    counts, model = [], iterations.Iterations.model
    monkeypatch.setattr(
        iterations.Iterations, "model", lambda self: counts.append(self.n_done) or model(self)
    )
    return counts


def data_for(kind):
    rng = np.random.default_rng(0)
    levels = np.repeat(rng.integers(3, size=40), 10)[:, None]
    if kind in (hmm.GaussianHMM, hmm.GMMHMM):
        return rng.normal(3.0 * levels, size=(400, 2))
    return rng.poisson(1 + 3 * levels, (400, 1 if kind is hmm.CategoricalHMM else 3))


def assert_same_as_hooks(make, kind, X, lengths=None):
    """A subclass always takes the hooks."""
    found, expected = (make(own).fit(X, lengths) for own in (kind, type("Sub", (kind,), {})))
    assert_allclose(list(found.monitor_.history), list(expected.monitor_.history), rtol=1e-10)
    for name in ATTRIBUTES:
        if hasattr(expected, name):
            assert_allclose(getattr(found, name), getattr(expected, name), 1e-7, 1e-200)
            assert getattr(found, name).flags.writeable or name == "covars_"


@pytest.mark.parametrize("tol", [-np.inf, 0.05])
@pytest.mark.parametrize(("kind", "options"), CASES)
def test_they_agree_with_the_hooks(kind, options, tol, native_iterations):
    def make(own):
        return own(3, n_iter=70, tol=tol, random_state=1, **options)

    assert_same_as_hooks(make, kind, data_for(kind), [150, 250])
    assert len(native_iterations) == 1


@pytest.mark.parametrize(
    "options", [{"transmat_prior": 2.0}, {"means_weight": 1.0}, {"covars_weight": 4}]
)
def test_other_priors_take_the_hooks(options, native_iterations):
    hmm.GaussianHMM(3, random_state=1, **options).fit(data_for(hmm.GaussianHMM))
    assert not native_iterations


def test_variational_fits_take_the_hooks(native_iterations):
    vhmm.VariationalGaussianHMM(3, n_iter=9, random_state=1).fit(data_for(hmm.GaussianHMM))
    vhmm.VariationalCategoricalHMM(3, n_iter=9, random_state=1).fit(data_for(hmm.CategoricalHMM))
    assert not native_iterations


def test_the_hooks_take_over_when_a_state_loses_its_data(native_iterations):
    def make(own):
        model = own(2, n_iter=30, tol=-np.inf, init_params="", covars_prior=30.0)
        model.startprob_, model.transmat_ = [0.5, 0.5], [[0.99, 0.01], [0.5, 0.5]]
        model.means_, model.covars_ = [[0.0], [2.0]], [[1.0], [1.0]]
        return model

    assert_same_as_hooks(make, hmm.GaussianHMM, np.random.default_rng(0).normal(size=(300, 1)))
    assert 0 < native_iterations[0] < 29


def test_an_interrupted_fit_keeps_its_last_parameters(monkeypatch):
    X = data_for(hmm.PoissonHMM)
    expected = hmm.PoissonHMM(3, n_iter=6, tol=-np.inf, random_state=1).fit(X)

    def converged(monitor):
        if monitor.iter == 6:
            raise KeyboardInterrupt

    monkeypatch.setattr(base.ConvergenceMonitor, "converged", property(converged))
    model = hmm.PoissonHMM(3, n_iter=50, random_state=1)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    assert_allclose(model.lambdas_, expected.lambdas_, rtol=1e-12)
