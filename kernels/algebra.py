"""Arithmetic on probabilities, in whichever form a `Way` holds them."""

import math
from typing import Any

from .elementary import exp, exponent, log, rough_reciprocal
from .jit import inline
from .job import Links
from .simd import fma, maximum, minimum, where
from .structs import Floats
from .tracing import lanewise
from .ways import LOG, SCALED, Way, block_of, load_block, load_row, load_weights, peak_of, sum_of


@lanewise
def times(way: Way, a: Any, b: Any) -> Any:
    return a * b if way.algebra == SCALED else a + b


@lanewise
def to_plain(way: Way, x: Any) -> Any:
    return x if way.algebra == SCALED else exp(minimum(x, 0.0))


@lanewise
def from_plain(way: Way, x: Any) -> Any:
    return x if way.algebra == SCALED else log(x)


@lanewise
def to_log(way: Way, x: Any) -> Any:
    return log(x) if way.algebra == SCALED else x


@lanewise
def scale_for(way: Way, peak: Any) -> Any:
    """A finite factor that brings `peak` to about one."""
    if way.algebra == SCALED:
        return rough_reciprocal(peak)
    return where(peak > -math.inf, 0.0 - peak, 0.0)


@lanewise
def log_of_scale(way: Way, scale: Any) -> Any:
    return exponent(scale) * math.log(2) if way.algebra == SCALED else scale


@lanewise
def _gather_term(way: Way, total: Any, weight: Any, x: Any) -> Any:
    return fma(weight, x, total) if way.algebra == SCALED else maximum(weight + x, total)


@lanewise
def _gather_share(way: Way, shares: Any, weight: Any, x: Any, largest: Any) -> Any:
    return shares + exp(weight + x - largest) if way.algebra == LOG else shares


@inline
def product(way: Way, links: Links, weights: Floats, block: int, vector: Floats) -> Any:
    """One block of states of a matrix times a vector."""
    first, stop = links.bounds[block], links.bounds[block + 1]
    total = block_of(way, way.zero)
    for link in range(first, stop):
        x = load_row(way, vector, links.sources[link])
        total = _gather_term(way, total, load_weights(way, weights, link), x)
    if way.algebra != LOG:
        return total
    shares = block_of(way, 0.0)  # so far `total` is only the largest term
    for link in range(first, stop):
        x = load_row(way, vector, links.sources[link])
        shares = _gather_share(way, shares, load_weights(way, weights, link), x, total)
    return total + from_plain(way, shares)


@inline
def largest(way: Way, vector: Floats, rows: int) -> Any:
    peak = block_of(way, way.zero)
    for i in range(0, rows, way.states):
        peak = maximum(load_block(way, vector, i), peak)
    return peak_of(way, peak)


@inline
def weigh(way: Way, vector: Floats, rows: int) -> tuple[Any, Any]:
    """A scale that brings the vector's peak to about one, and its plain sum once scaled."""
    scale = scale_for(way, largest(way, vector, rows))
    mass = block_of(way, 0.0)
    for i in range(0, rows, way.states):
        mass = mass + to_plain(way, times(way, load_block(way, vector, i), scale))
    return scale, sum_of(way, mass)
