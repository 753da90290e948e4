"""Arithmetic on probabilities, in whichever form a `Way` holds them."""

import math
import operator
from typing import Any

from .job import Links
from .machine.elementary import exp, exponent, log, rough_reciprocal
from .machine.jit import inline
from .machine.simd import fma, maximum, minimum, where
from .machine.structs import Floats
from .machine.tracing import lanewise, primitive
from .ways import (
    LOG,
    MAX,
    SCALED,
    Way,
    a_block,
    block_of,
    held_row,
    load_block,
    load_row,
    load_weights,
    peak_of,
    sum_of,
)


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
def _gather_term(way: Way, total: Any, weight: Any, x: Any, one: Any) -> Any:
    return fma(weight, x, total) if way.algebra == SCALED else maximum(fma(x, one, weight), total)


@lanewise
def _gather_share(way: Way, shares: Any, weight: Any, x: Any, largest: Any) -> Any:
    return shares + exp(weight + x - largest) if way.algebra == LOG else shares


def _pairwise(combine: Any, terms: list[Any]) -> Any:
    while len(terms) > 1:
        terms = list(map(combine, terms[::2], terms[1::2]))
    return terms[0]


@primitive(a_block)
def _held_product(way: Way, weights: Any, link: Any, held: Any) -> Any:
    """A lone sequence waits for each step, so this is a tree and never touches memory."""
    if not way.held:
        return held  # Numba types the branches that it does not take
    rows = [held_row(way, held, i) for i in range(way.states)]
    terms = [times(way, load_weights(way, weights, link + i), x) for i, x in enumerate(rows)]
    if way.algebra == SCALED:
        return _pairwise(operator.add, terms)
    top = _pairwise(maximum, terms)
    if way.algebra == MAX:
        return top
    return top + log(_pairwise(operator.add, [exp(term - top) for term in terms]))


@inline
def product(way: Way, links: Links, weights: Floats, block: int, vector: Floats, held: Any) -> Any:
    """One block of states of a matrix times a vector, whose last block is `held`."""
    if way.held:
        return _held_product(way, weights, 0, held)
    first, stop = links.bounds[block], links.bounds[block + 1]
    total = block_of(way, way.zero)
    # AMD adds and compares in the same units. Times a 1 that LLVM cannot see, the FMA units add.
    one = 1.0 + links.bounds[0]
    for link in range(first, stop):
        x = load_row(way, vector, links.sources[link])
        total = _gather_term(way, total, load_weights(way, weights, link), x, one)
    if way.algebra != LOG:
        return total
    shares = block_of(way, 0.0)  # so far `total` is only the largest term
    for link in range(first, stop):
        x = load_row(way, vector, links.sources[link])
        shares = _gather_share(way, shares, load_weights(way, weights, link), x, total)
    return total + from_plain(way, shares)


@inline
def blocks_of(way: Way, rows: int) -> int:
    return 1 if way.held else rows // way.states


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
