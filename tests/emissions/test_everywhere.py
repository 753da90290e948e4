"""Each family with a shape, lags or sharing, through each way of fitting and checking a model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fasthmm as fh
from tests.emissions import oracle
from tests.emissions.test_shapes import TRUTHS
from tests.emissions.test_symbols import lagged
from tests.support import assert_logs

LINES = [[0, 0.5, 2], [4, 0.2, -1]]
EMISSIONS = {
    **{type(truth).__name__: truth for truth in TRUTHS},
    "Regression": fh.Regression(LINES, [1, 2], lags=1),
    "tied Regression": fh.Regression(LINES, [[1]], "tied", lags=1),
    "Tied": fh.Tied(TRUTHS[3], [1, 0]),
    "Independent": fh.Independent(TRUTHS[1], fh.Regression(LINES, [1, 2], lags=1)),
    "lagged symbols": lagged(2, 3, 1),
}
N, STEPS = 4, 300


@pytest.fixture(params=EMISSIONS)
def model(request):
    return oracle.sticky_model(EMISSIONS[request.param])


@pytest.fixture
def data(model):
    """A function from some of the sequences' numbers to their `Sequences`."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(N * STEPS, 1)) if model.emission.n_regressors else None
    x = np.array(model.sample([STEPS] * N, seed=0, regressors=z).observations, float)
    x[rng.random(x.shape) < 0.03] = np.nan

    def some(*which):
        which = list(which or range(N))
        regressors = None if z is None else z.reshape(N, STEPS, 1)[which]
        return fh.Sequences(x[which], regressors=regressors)

    return some


def test_batches_weights_and_checkpoints(model, data, tmp_path):
    options = {"max_iter": 4, "tol": None}
    whole = model.fit(data(0, 1, 2, 2, 3), **options).history
    assert_logs(model.fit(data(), weights=[1, 1, 2, 1], **options).history, whole)
    batches, path = fh.Batches([data(0, 1), data(2), data(2, 3)]), tmp_path / "fit.npz"
    model.fit(batches, max_iter=2, tol=None, checkpoint=path)
    assert_logs(model.fit(batches, checkpoint=path, **options).history, whole)


def test_each_sequence_is_fitted_as_it_would_be_alone(model, data):
    for n, fit in enumerate(model.fit_each(data(), max_iter=4, tol=None)):
        assert_logs(fit.history, model.fit(data(n), max_iter=4, tol=None).history)


def test_errors_and_residuals(model, data):
    fit = model.fit(data(), frozen="start")
    errors, truth = fit.uncertainty(data()).standard_errors, model.emission._parameter_values()
    for name, values in fit.model.emission._parameter_values().items():
        misses = abs(values - truth[name]) / errors[name]
        assert np.isfinite(misses).mean() >= 0.5 and np.nanmax(misses) < 4.5
    assert len(fit.bootstrap(data(), 2, seed=0)) == 2
    if not model.emission.takes_symbols:
        residuals = model.residuals(data(), seed=0)
        assert_allclose([np.nanmean(residuals), np.nanstd(residuals)], [0, 1], atol=0.1)
