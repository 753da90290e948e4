"""The special functions of the families' scalar kernels, against scipy.special."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special as reference

from fasthmm.kernels.families import special
from fasthmm.kernels.machine.arrays import Floats
from fasthmm.kernels.machine.jit import Entry


@Entry
def bessel(x: float) -> tuple[float, float, float]:
    return special.bessel(x)


@Entry
def gamma_functions(x: float, out: Floats) -> None:
    gap = special.digamma_gap(x)
    out[0], out[1], out[2] = special.stirling_error(x), gap, special.invert_gap(gap, math.inf)


def test_bessel_functions():
    x = np.concatenate([np.linspace(0, 40, 801), np.geomspace(1e-300, 1e300, 601)])
    log_i0, ratios, complements = np.transpose([bessel(own) for own in x])
    expected = reference.i1e(x) / reference.i0e(x)
    assert_allclose(log_i0, np.log(reference.i0e(x)), rtol=1e-15, atol=1e-15)
    assert_allclose(ratios, expected, rtol=2e-15)
    assert_allclose(complements, 1 - expected, rtol=0, atol=2e-15)
    half = 0.5 / x[x > 1e6]
    assert_allclose(complements[x > 1e6], half * (1 + half * (0.5 + half)), rtol=1e-15)


@pytest.mark.parametrize("x", [1e-100, 1e-3, 0.5, 1.0, 7.3, 31.9, 32.0, 100.0])
def test_gamma_functions(x):
    gamma_functions(x, found := np.empty(3))
    stirling = (x - 0.5) * np.log(x) - x + np.log(2 * np.pi) / 2
    assert found[0] == pytest.approx(reference.gammaln(x) - stirling, abs=2e-13)
    assert_allclose(found[1:], [np.log(x) - reference.digamma(x), x], rtol=1e-11)
