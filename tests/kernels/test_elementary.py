import numba
import numpy as np
from numpy.testing import assert_allclose

from fasthmm.kernels.machine.cpu import LANES
from fasthmm.kernels.machine.elementary import exp, log
from fasthmm.kernels.machine.simd import load, store


def applied(function, x):
    @numba.njit
    def apply(values):
        for row in range(len(values) // LANES):
            store(values, row, function(load(values, row)))
        return values

    return apply(np.resize(x, len(x) * LANES))[: len(x)]


def test_exp():
    x = np.concatenate([np.linspace(-707.9, 709, 5000), np.linspace(-2, 2, 5000)])
    found = applied(exp, np.array([0, -709, -1e300, -np.inf, np.nan, *x]))
    assert found[:5].tolist() == [1, 0, 0, 0, 0]
    assert (abs(found[5:] / np.exp(x) - 1) < 1e-15 + 5e-17 * abs(x)).all()


def test_log():
    x = np.concatenate([np.geomspace(1e-307, 1e308, 5000), np.linspace(0.5, 2, 5000)])
    found = applied(log, np.array([1, 0, *x]))
    assert found[:2].tolist() == [0, -np.inf]
    assert_allclose(found[2:], np.log(x), rtol=1e-15)
