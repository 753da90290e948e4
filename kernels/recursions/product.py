"""The transition matrix times a vector. Alpha, beta and the guard use a chain only through this.

    product[i] = the sum over the links (source, i) of weight * vector[source]

With the links `chain.into` that is vector @ transitions, and with `chain.back` it is
transitions @ vector. Callers take a step's panels in order, from the first. pool.py and ages.py
have faster products for chains with a special structure.
"""

import operator
from typing import Any

from ..driver.job import Links
from ..driver.tile import Tile
from ..machine.arrays import Floats, rest
from ..machine.cpu import WIDTH
from ..machine.elementary import exp, log
from ..machine.jit import inline, macro
from ..machine.simd import fma, maximum, where
from ..machine.tracing import Index, lanewise, primitive
from .ages import aged_product
from .pool import pooled_product
from .semirings import from_plain, times
from .variants import (
    LOG,
    MAX,
    SCALED,
    Variant,
    a_panel,
    held_row,
    load_panel,
    load_row,
    panel_of,
    spread,
)


@macro
def links_into(variant: Variant, tile: Tile) -> Links:
    return tile.own_into if variant.banded else tile.job.chain.into


@macro
def links_back(variant: Variant, tile: Tile) -> Links:
    return tile.own_back if variant.banded else tile.job.chain.back


@primitive(a_panel)
def _at_source(variant: Variant, vector: Any, source: Any, weights: Any) -> Any:
    """Return the entries of `vector` that a link's weights multiply: one, or a band of them.

    A band may reach past either end of the vector. Its weights are zero there, and what it loads
    is discarded, because that may be NaN.
    """
    if not variant.banded:
        return load_row(variant, vector, source)
    band = load_panel(variant, vector.unchecked(), source + -variant.states)
    return where(weights > variant.zero, band, variant.zero)


@inline
def weights_of(variant: Variant, tile: Tile, links: Links, s: int, panel: int, link: int) -> Any:
    """Return a link's weights, from its source to a panel, for the transition into step s."""
    if variant.varying:
        row = s * tile.matrix_rows + links.sources[link] * tile.rows + panel * variant.states
        return load_panel(variant, tile.matrices, row)
    return spread(variant, links.weights, link * variant.states)


@lanewise
def _add_term(variant: Variant, total: Any, weight: Any, x: Any, one: Any) -> Any:
    if variant.semiring == SCALED:
        return fma(weight, x, total)
    return maximum(fma(x, one, weight) if WIDTH == 8 else x + weight, total)


@lanewise
def _add_share(variant: Variant, total: Any, weight: Any, x: Any, largest: Any) -> Any:
    """Add one term of a log-sum-exp to `total`, relative to the largest term."""
    return total + exp(weight + x - largest) if variant.semiring == LOG else total


def _pairwise(combine: Any, terms: list[Any]) -> Any:
    while len(terms) > 1:
        terms = list(map(combine, terms[::2], terms[1::2]))
    return terms[0]


@primitive(a_panel)
def _held_product(variant: Variant, weights: Any, held: Any) -> Any:
    """Return the product for a vector that is held in registers.

    Each step of a lone sequence depends on the one before, so latency sets the speed. The terms are
    therefore combined in a tree, and the vector is never read from memory.
    """
    if not variant.held:
        return held  # Numba types the branches that it does not take
    terms = []
    for i in range(variant.states):
        row = load_panel(variant, weights, Index.constant(held.builder, i * variant.states))
        terms.append(times(variant, row, held_row(variant, held, i)))
    if variant.semiring == SCALED:
        return _pairwise(operator.add, terms)
    peak = _pairwise(maximum, terms)
    if variant.semiring == MAX:
        return peak
    return peak + log(_pairwise(operator.add, [exp(term - peak) for term in terms]))


@inline
def product(
    variant: Variant, tile: Tile, links: Links, s: int, panel: int, vector: Floats, held: Any
) -> Any:
    """Return one panel of the product for the transition into the block's step s.

    `held` is the last panel of `vector`. Only a held variant reads it, as its whole vector.
    """
    if variant.aged:
        return aged_product(variant, tile, panel * variant.states, vector, links.is_back)
    if variant.pooled:
        return pooled_product(variant, tile, s, panel * variant.states, vector, links.is_back)
    if variant.held:
        matrix = rest(tile.matrices, s * tile.matrix_rows) if variant.varying else links.weights
        return _held_product(variant, matrix, held)
    first, stop = links.bounds[panel], links.bounds[panel + 1]
    total = panel_of(variant, variant.zero)
    # On AMD CPUs with AVX-512, additions and comparisons compete for the same execution units.
    # Multiplying by a 1 that LLVM cannot fold away sends the additions to the FMA units. On older
    # CPUs the comparisons use the FMA units, so `_add_term` makes a plain addition there.
    one = 1.0 + links.bounds[0]
    for link in range(first, stop):
        weights = weights_of(variant, tile, links, s, panel, link)
        x = _at_source(variant, vector, links.sources[link], weights)
        total = _add_term(variant, total, weights, x, one)
    if variant.semiring != LOG:
        return total
    exp_sum = panel_of(variant, 0.0)  # so far `total` is only the largest term
    for link in range(first, stop):
        weights = weights_of(variant, tile, links, s, panel, link)
        x = _at_source(variant, vector, links.sources[link], weights)
        exp_sum = _add_share(variant, exp_sum, weights, x, total)
    return total + from_plain(variant, exp_sum)
