"""Arithmetic on probabilities, in whichever form a `Variant` holds them."""

import math
from typing import Any

from ..machine.arrays import Floats
from ..machine.elementary import exp, exponent, log, power_of_two_scale
from ..machine.jit import inline
from ..machine.simd import maximum, minimum, where
from ..machine.tracing import lanewise
from .variants import MAX, SCALED, Variant, load_panel, panel_of, peak_of, sum_of


@lanewise
def times(variant: Variant, a: Any, b: Any) -> Any:
    return a * b if variant.semiring == SCALED else a + b


@lanewise
def plus(variant: Variant, a: Any, b: Any) -> Any:
    """Add two probabilities in the variant's semiring."""
    if variant.semiring == SCALED:
        return a + b
    larger = maximum(a, b)
    return larger if variant.semiring == MAX else larger + log(exp(a - larger) + exp(b - larger))


@lanewise
def to_plain(variant: Variant, x: Any) -> Any:
    return x if variant.semiring == SCALED else exp(minimum(x, 0.0))


@lanewise
def from_plain(variant: Variant, x: Any) -> Any:
    return x if variant.semiring == SCALED else log(x)


@lanewise
def to_log(variant: Variant, x: Any) -> Any:
    return log(x) if variant.semiring == SCALED else x


@lanewise
def scale_for(variant: Variant, peak: Any) -> Any:
    """Return a finite factor that brings `peak` to about one: a power of two, if SCALED."""
    if variant.semiring == SCALED:
        return power_of_two_scale(peak)
    return where(peak > -math.inf, 0.0 - peak, 0.0)


@lanewise
def log_of_scale(variant: Variant, scale: Any) -> Any:
    """Return the natural logarithm of a factor from `scale_for`."""
    return exponent(scale) * math.log(2) if variant.semiring == SCALED else scale


@inline
def panels_in(variant: Variant, rows: int) -> int:
    return 1 if variant.held else rows // variant.states


@inline
def largest(variant: Variant, vector: Floats, rows: int) -> Any:
    peak = panel_of(variant, variant.zero)
    for i in range(0, rows, variant.states):
        peak = maximum(load_panel(variant, vector, i), peak)
    return peak_of(variant, peak)


@inline
def scale_and_sum(variant: Variant, vector: Floats, rows: int) -> tuple[Any, Any]:
    """Return a scale that brings the vector's peak to about one, and the scaled vector's sum.

    The scale is in the variant's semiring, but the sum is always plain.
    """
    scale = scale_for(variant, largest(variant, vector, rows))
    mass = panel_of(variant, 0.0)
    for i in range(0, rows, variant.states):
        mass = mass + to_plain(variant, times(variant, load_panel(variant, vector, i), scale))
    return scale, sum_of(variant, mass)
