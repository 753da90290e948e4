"""Special functions, for scalar kernels. The series also serve traced ones.

Each is the remainder of a function after its leading terms. Formulas written with these remainders
lose no digits as a parameter, such as a shape, tends to infinity. Every loop ends, on any input.
"""

import math
from typing import Any

from numba.extending import register_jitable

from ..machine.arrays import Floats
from ..machine.jit import Entry, kernel

LARGE = 32
"""From this argument on, `stirling_series` and `digamma_series` are exact to rounding."""

_ASYMPTOTIC = 20  # From this argument on, the asymptotic series of I0 and I1 are exact to rounding.


@register_jitable
def stirling_series(inverse: Any) -> Any:
    """`stirling_error(1 / inverse)`, for a large argument."""
    square = inverse * inverse
    return inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680))))


@register_jitable
def digamma_series(inverse: Any) -> Any:
    """`digamma_gap(1 / inverse)`, for a large argument."""
    square = inverse * inverse
    tail = 1 / 12 - square * (1 / 120 - square * (1 / 252 - square * (1 / 240)))
    return 0.5 * inverse + square * tail


@kernel
def stirling_error(x: float) -> float:
    """log Gamma(x) - (x - 1/2) log x + x - log(2 pi) / 2"""
    if x < LARGE:
        return math.lgamma(x) - (x - 0.5) * math.log(x) + x - 0.5 * math.log(2 * math.pi)
    return float(stirling_series(1 / x))


@kernel
def digamma_gap(x: float) -> float:
    """gap(x) = log x - digamma(x)"""
    total, shifted = 0.0, x
    while 0 < shifted < LARGE:
        total, shifted = total + 1 / shifted, shifted + 1
    return float(total - math.log(shifted / x) + digamma_series(1 / shifted))


@kernel
def invert_gap(target: float, shift: float) -> float:
    """The x at which gap(x) - gap(x + shift) is the target, which must be over 0.

    The shift may be infinite. In logarithms the function is nearly a straight line, so the secant
    method needs few iterations.
    """
    x = min(0.5 / target, math.sqrt(0.5 * shift / target))
    step, error = 0.0, 0.0
    for iteration in range(20):
        gaps = digamma_gap(x) - (digamma_gap(x + shift) if shift < math.inf else 0.0)
        last_error, error = error, math.log(gaps / target)
        if abs(error) < 1e-14 or error == last_error:
            break
        step = step * error / (last_error - error) if iteration else 0.7 * error
        x *= math.exp(step)
        if abs(step) < 1e-8:
            break
    return x


@kernel
def log_ratio(x: float, mean: float, shift: float) -> float:
    """log((x + shift) / (mean + shift)), with all its digits when it is near 0."""
    excess = (x - mean) / (mean + shift)
    return math.log1p(excess) if excess > -0.5 else math.log((x + shift) / (mean + shift))


@kernel
def divergence(x: float, mean: float) -> float:
    """t - 1 - log t, for t = x / mean."""
    return float((x - mean) / mean - log_ratio(x, mean, 0.0))


@kernel
def bessel(x: float) -> tuple[float, float, float]:
    """log I0(x) - x, the ratio I1(x) / I0(x), and 1 less that ratio, for x >= 0.

    These are the series 9.6.10 and 9.7.1 of Abramowitz and Stegun. No sum has terms of both signs.
    """
    if x < _ASYMPTOTIC:
        term = i0 = i1 = 1.0  # I0 = i0, and I1 = i1 x / 2.
        for n in range(1, 50):
            term *= x / (2 * n) * (x / (2 * n))
            i0, i1 = i0 + term, i1 + term / (n + 1)
            if term < 1e-17 * i0:
                break
        ratio = 0.5 * x * i1 / i0
        return math.log(i0 * math.exp(-x)), ratio, 1 - ratio

    term0 = term1 = i0 = 1.0  # Both functions are divided by exp(x) / sqrt(2 pi x).
    difference = 0.0
    for n in range(1, 2 * _ASYMPTOTIC):
        odd_square = (2 * n - 1) * (2 * n - 1)
        term0 *= odd_square / (8 * n) / x
        term1 *= (odd_square - 4) / (8 * n) / x
        i0, difference = i0 + term0, difference + (term0 - term1)
        if term0 <= 1e-17 * difference:
            break
    log_i0 = math.log(i0 / math.sqrt(x) / math.sqrt(2 * math.pi))
    return log_i0, 1 - difference / i0, difference / i0


# Python calls these, for the variance floor and to merge statistics.


@Entry
def divergences(x: Floats, means: Floats, out: Floats) -> None:
    for cell in range(len(out)):
        out[cell] = divergence(x[cell], means[cell])


@Entry
def bessel_complements(x: Floats, out: Floats) -> None:
    for cell in range(len(out)):
        out[cell] = bessel(x[cell])[2]
