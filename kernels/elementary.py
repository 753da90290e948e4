"""exp and log on vectors, to about 1 ulp. Numba's own stay scalar."""

import math
from typing import Any

from .simd import fma, maximum, on_bits, where
from .tracing import lanewise

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_BIAS = 1023
_ROUNDER = 2.0**52 + 2.0**51 + _BIAS  # adding it leaves round(x) + bias in the low bits
_EXPONENT_BITS = 0x7FF << 52
_ONE_BITS, _ROOT_HALF_BITS, _TWO_TO_52_BITS = _BIAS << 52, 0x3FE6A09E667F3BCD, 0x433 << 52


def _polynomial(x: Any, coefficients: list[Any]) -> Any:
    """Estrin's scheme: a lone sequence waits on this chain of instructions, so keep it short."""
    while len(coefficients) > 1:
        pairs = [coefficients[i : i + 2] for i in range(0, len(coefficients), 2)]
        coefficients = [fma(x, pair[1], pair[0]) if pair[1:] else pair[0] for pair in pairs]
        x = x * x
    return coefficients[0]


@lanewise
def exp(x: Any) -> Any:
    """For x up to 709. It is 0 for NaN and under -708, where the result would be denormal."""
    shifted = fma(x, 1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    series = _polynomial(r, [1 / math.factorial(i) for i in range(13)])
    return where(x > -708.0, series * on_bits("shl", shifted, 52), 0.0)


@lanewise
def exponent(x: Any) -> Any:
    """floor(log2(x)) for positive x."""
    return on_bits("or_", on_bits("lshr", x, 52), _TWO_TO_52_BITS) - (2.0**52 + _BIAS)


@lanewise
def log(x: Any) -> Any:
    """For finite x. It is -inf for zero and denormals."""
    nudged = on_bits("add", x, _ONE_BITS - _ROOT_HALF_BITS)
    mantissa = on_bits("add", on_bits("and_", nudged, 2**52 - 1), _ROOT_HALF_BITS)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    series = _polynomial(s * s, [2 / (2 * i + 1) for i in range(10)])
    return where(x >= 2.0**-1022, fma(s, series, exponent(nudged) * math.log(2)), -math.inf)


@lanewise
def rough_reciprocal(x: Any) -> Any:
    """The power of two that brings x into [1, 2): no division, and scaling by it is exact."""
    return on_bits("sub", 2 * _ONE_BITS, on_bits("and_", maximum(x, 1e-290), _EXPONENT_BITS))
