"""The product for a semi-Markov chain, in K D + K^2 operations, and the sums of its xi.

A state's *age* is the number of steps since it was entered, and D ages are tracked.
Hidden state h = age * K + i is state i at that age. It goes on to h + K with `ages.staying[h]`, or
at the oldest age to itself, and jumps to j with `ages.leaving[h] * ages.jumps[i, j]`. So most of
a product is the vector shifted by K, and all jumps pass through a *pool* of K numbers.

Vectors have a spare panel, since a panel that is loaded at a shift may pass the last state.
"""

from typing import Any

from ..driver.tile import Tile, vector_at
from ..machine.arrays import Floats
from ..machine.jit import Callback, inline, kernel
from .semirings import plus, times, to_plain
from .variants import (
    Variant,
    collect,
    load_panel,
    load_row,
    panel_of,
    row_of,
    spread,
    store_panel,
    store_row,
)

OLDER, SAME, LEAVES, JUMPS = range(4)
"""The sections of the transition sums, which begin at these numbers times `rows`. The first three
count each hidden state's transitions to the next age, to its own age, and to another state. The
last counts the jumps, laid out like `ages.jumps`."""


@kernel
def _pool_leaving(tile: Tile, vector: Floats, pool: Floats) -> None:
    """Set pool[i] to the mass of `vector` that leaves visible state i, summed over its ages."""
    variant, chain, k = tile.variant, tile.job.chain, tile.n_visible
    for i in range(0, k, variant.states):
        # Two accumulators alternate, so that an addition need not wait for the previous one.
        total = other = panel_of(variant, variant.zero)
        for h in range(i, chain.n_states, k):
            leaving = spread(variant, chain.ages.leaving, h)
            term = times(variant, leaving, load_panel(variant, vector, h))
            total, other = other, plus(variant, total, term)
        store_panel(variant, pool, i, plus(variant, total, other))


@kernel
def _pool_ahead(tile: Tile, vector: Floats, pool: Floats) -> None:
    """Set pool[i] to the sum over j of jumps[i, j] * vector[j].

    The K entries are repeated for one more panel, so that a panel can be loaded at any state.
    """
    variant, ages, k = tile.variant, tile.job.chain.ages, tile.n_visible
    for i in range(k):
        total = row_of(variant, variant.zero)
        for j in range(k):
            term = times(variant, load_row(variant, vector, j), ages.jumps[i * ages.pitch + j])
            total = plus(variant, total, term)
        store_row(variant, pool, i, total)
    for i in range(k, k + variant.states):
        store_row(variant, pool, i, load_row(variant, pool, i - k))


@inline
def _edge_row(variant: Variant, tile: Tile, vector: Floats, h: int, is_back: bool) -> Any:
    """Return the product's row for hidden state h, by the general formula for any age."""
    ages, k, n = tile.job.chain.ages, tile.n_visible, tile.job.chain.n_states
    total = row_of(variant, variant.zero)
    if h >= n:
        return total
    if is_back:
        after = load_row(variant, vector, h + k if h + k < n else h)
        jumping = times(variant, load_row(variant, tile.pool, h % k), ages.leaving[h])
        return plus(variant, times(variant, after, ages.staying[h]), jumping)
    if h >= k:
        total = times(variant, load_row(variant, vector, h - k), ages.staying[h - k])
    else:
        for i in range(k):
            term = times(variant, load_row(variant, tile.pool, i), ages.jumps[i * ages.pitch + h])
            total = plus(variant, total, term)
    if h + k < n:
        return total
    return plus(variant, total, times(variant, load_row(variant, vector, h), ages.staying[h]))


@inline
def _is_edge(variant: Variant, tile: Tile, i: int, is_back: bool) -> bool:
    """Whether the panel at i has the oldest age or, going forward, the youngest."""
    k = tile.n_visible
    return i + variant.states + k > tile.job.chain.n_states or (i < k and not is_back)


@kernel
def _prepare(tile: Tile, vector: Floats, is_back: bool) -> None:
    """Fill the pool, and work out the panels at the edges row by row."""
    variant = tile.variant
    if is_back:
        _pool_ahead(tile, vector, tile.pool)
    else:
        _pool_leaving(tile, vector, tile.pool)
    for i in range(0, tile.rows, variant.states):
        if _is_edge(variant, tile, i, is_back):
            for h in range(i, i + variant.states):
                store_row(variant, tile.edges, h, _edge_row(variant, tile, vector, h, is_back))


@inline
def aged_product(variant: Variant, tile: Tile, i: int, vector: Floats, is_back: bool) -> Any:
    """Return the product's panel at hidden state i. The call for i = 0 prepares the step."""
    ages, k = tile.job.chain.ages, tile.n_visible
    if i == 0:
        _prepare(tile, vector, is_back)
    if _is_edge(variant, tile, i, is_back):
        return load_panel(variant, tile.edges, i)
    if not is_back:
        younger = load_panel(variant, vector, i - k)
        return times(variant, spread(variant, ages.staying, i - k), younger)
    older, pool = load_panel(variant, vector, i + k), load_panel(variant, tile.pool, ages.owners[i])
    staying = times(variant, spread(variant, ages.staying, i), older)
    return plus(variant, staying, times(variant, spread(variant, ages.leaving, i), pool))


@inline
def _sum_over_steps(
    variant: Variant, tile: Tile, i: int, weights: Floats, after: Floats, j: int
) -> Any:
    """Return the block's sum of alpha (panel at i) * weights (at i) * `after` (at j)."""
    total, weight = panel_of(variant, 0.0), spread(variant, weights, i)
    for s in range(tile.steps):
        alpha = times(variant, load_panel(variant, tile.alpha, s * tile.rows + i), weight)
        xi = times(variant, alpha, load_panel(variant, after, s * tile.rows + j))
        total = total + to_plain(variant, xi)
    return total


@Callback
def sum_xi(tile: Tile) -> None:
    """Add the block's expected transition counts to the OLDER, SAME, LEAVES and JUMPS sums."""
    variant, ages, rows, sums = tile.variant, tile.job.chain.ages, tile.rows, tile.transition_sums
    k, n, ahead = tile.n_visible, tile.job.chain.n_states, tile.ahead
    leaving, onward = tile.pools_leaving, tile.pools_ahead
    for s in range(tile.steps):
        alpha = vector_at(variant, tile, tile.alpha, s)
        _pool_leaving(tile, alpha, vector_at(variant, tile, leaving, s))
        _pool_ahead(tile, vector_at(variant, tile, ahead, s), vector_at(variant, tile, onward, s))
    for i in range(0, n, variant.states):
        if i + k < n:
            older = _sum_over_steps(variant, tile, i, ages.staying, ahead, i + k)
            collect(variant, sums, OLDER * rows + i, older)
        if i + variant.states + k > n:
            same = _sum_over_steps(variant, tile, i, ages.staying, ahead, i)
            collect(variant, sums, SAME * rows + i, same)
        leaves = _sum_over_steps(variant, tile, i, ages.leaving, onward, ages.owners[i])
        collect(variant, sums, LEAVES * rows + i, leaves)
    for i in range(k):
        for j in range(0, k, variant.states):
            total, jumps = panel_of(variant, 0.0), spread(variant, ages.jumps, i * ages.pitch + j)
            for s in range(tile.steps):
                pooled = times(variant, load_row(variant, leaving, s * rows + i), jumps)
                xi = times(variant, pooled, load_panel(variant, ahead, s * rows + j))
                total = total + to_plain(variant, xi)
            collect(variant, sums, JUMPS * rows + i * ages.pitch + j, total)
