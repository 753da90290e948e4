"""Vectorised exp and log, as exact as their arguments' rounding allows. Numba's are scalar."""

import math
from functools import cache, reduce
from typing import Any

from .cpu import HAS_FMA
from .simd import fma, maximum, on_bits, where
from .tracing import lanewise

# Without a fused multiply-add, ln(2) is split in two parts to keep the range reduction exact.
_LN2 = (math.log(2),) if HAS_FMA else (0.6931471803691238, 1.9082149292705877e-10)
_BIAS = 1023
_ROUNDER = 2.0**52 + 2.0**51  # adding it leaves round(x) in the low bits
_EXPONENT_BITS = 0x7FF << 52
_ONE_BITS, _ROOT_HALF_BITS, _TWO_TO_52_BITS = _BIAS << 52, 0x3FE6A09E667F3BCD, 0x433 << 52


def _polynomial(x: Any, coefficients: list[float]) -> Any:
    """The polynomial with these coefficients, lowest power first, at x.

    The even and odd terms are evaluated separately, which halves the chain of dependent
    instructions. That chain's latency limits the speed of a lone sequence.
    """
    square = x * x
    even, odd = (
        reduce(lambda total, term: fma(square, total, term), coefficients[parity::2][::-1])
        for parity in (0, 1)
    )
    return fma(x, odd, even)


def _economised(taylor: list[float], low: float, high: float, n_terms: int) -> list[float]:
    """Shorten a Taylor series for use from `low` to `high`, by Chebyshev economisation."""
    from numpy.polynomial import Chebyshev, Polynomial

    shorter = Polynomial(taylor).convert(kind=Chebyshev, domain=[low, high]).truncate(n_terms)
    return [*map(float, shorter.convert(kind=Polynomial).coef)]


@cache
def _exp_series() -> list[float]:
    """The coefficients of exp within ln(2) / 2 of 0."""
    return [1.0, *_economised([1 / math.factorial(i) for i in range(1, 18)], -0.347, 0.347, 10)]


@lanewise
def exp(x: Any) -> Any:
    """e ** x, for x up to 709. It is 0 for NaN, and under -708, where it would be denormal."""
    shifted = fma(x, 1 / math.log(2), _ROUNDER)
    remainder = reduce(lambda rest, part: fma(shifted - _ROUNDER, -part, rest), _LN2, x)
    series = _polynomial(remainder, _exp_series())
    return where(x > -708.0, on_bits("add", series, on_bits("shl", shifted, 52)), 0.0)


@lanewise
def exponent(x: Any) -> Any:
    """floor(log2(x)) for positive x."""
    return on_bits("or_", on_bits("lshr", x, 52), _TWO_TO_52_BITS) - (2.0**52 + _BIAS)


@cache
def _log_series() -> list[float]:
    """The coefficients of 2 atanh(s) / s as a polynomial in s^2, for s^2 up to 0.0295."""
    return [2.0, *_economised([2 / (2 * i + 3) for i in range(14)], 0.0, 0.0295, 7)]


def log_of(x: Any, excess: Any = None) -> Any:
    """log(x), for traced code. `excess` is x - 1 computed separately, to keep its digits near 1."""
    rebased = on_bits("add", x, _ONE_BITS - _ROOT_HALF_BITS)
    mantissa = on_bits("add", on_bits("and_", rebased, 2**52 - 1), _ROOT_HALF_BITS)
    above_one = mantissa - 1.0 if excess is None else where(mantissa == x, excess, mantissa - 1.0)
    s = above_one / (mantissa + 1.0)
    series = _polynomial(s * s, _log_series())
    return where(x >= 2.0**-1022, fma(s, series, exponent(rebased) * math.log(2)), -math.inf)


@lanewise
def log(x: Any) -> Any:
    """The natural logarithm of finite x. It is -inf for zero and denormals."""
    return log_of(x)


@lanewise
def power_of_two_scale(x: Any) -> Any:
    """The power of two that scales x into [1, 2). It needs no division, and scaling is exact."""
    return on_bits("sub", 2 * _ONE_BITS, on_bits("and_", maximum(x, 1e-290), _EXPONENT_BITS))
