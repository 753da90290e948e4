"""The product for a `StayOrJump` chain, in K operations.

    transitions[i, j] = stay[i] * (i == j) + jump[i] * targets[j]

All jumps pass through one sum over the states, the *pool*. For each step, `tile.matrices` holds
`pool.n_weights` stays and then as many jumps: one of each if all states have the same
probabilities. In the MAX semiring a stay is the whole diagonal entry, since a path of states does
not say whether it jumped back to where it was.
"""

import math
from typing import Any

import numpy as np

from ..driver.tile import Tile
from ..machine.arrays import Floats, rest
from ..machine.elementary import exp, log
from ..machine.jit import inline, kernel
from ..machine.simd import fma, maximum
from .semirings import plus, times
from .variants import (
    LOG,
    MAX,
    SCALED,
    Variant,
    load_panel,
    load_row,
    panel_of,
    peak_of,
    spread,
    store_row,
    sum_of,
)

STAY, JUMP = range(2)


@inline
def weights(variant: Variant, tile: Tile, s: int, which: int, i: int) -> Any:
    """Return the panel at state i of the STAY or JUMP weights of the transition into step s."""
    n = tile.job.chain.pool.n_weights
    if n == 1:
        return panel_of(variant, load_row(variant, tile.matrices, 2 * s + which))
    return load_panel(variant, tile.matrices, (2 * s + which) * n + i)


@inline
def _term(variant: Variant, tile: Tile, s: int, i: int, vector: Floats, is_back: bool) -> Any:
    x = load_panel(variant, vector, i)
    if is_back:
        return times(variant, spread(variant, tile.job.chain.pool.targets, i), x)
    return times(variant, weights(variant, tile, s, JUMP, i), x)


@kernel
def fill_pool(tile: Tile, s: int, vector: Floats, is_back: bool) -> None:
    """Set tile.pool to jumps @ vector, or in the backward pass to targets @ vector."""
    variant = tile.variant
    total = panel_of(variant, variant.zero)
    for i in range(0, tile.rows, variant.states):
        term = _term(variant, tile, s, i, vector, is_back)
        total = total + term if variant.semiring == SCALED else maximum(term, total)
    pool = sum_of(variant, total) if variant.semiring == SCALED else peak_of(variant, total)
    if variant.semiring == LOG:
        exp_sum = panel_of(variant, 0.0)
        for i in range(0, tile.rows, variant.states):
            exp_sum = exp_sum + exp(_term(variant, tile, s, i, vector, is_back) - pool)
        pool = pool + log(sum_of(variant, exp_sum))
    store_row(variant, tile.pool, 0, pool)


@inline
def pooled_product(
    variant: Variant, tile: Tile, s: int, i: int, vector: Floats, is_back: bool
) -> Any:
    """Return the product's panel at state i. The call for the first panel fills the pool."""
    if i == 0:
        fill_pool(tile, s, vector, is_back)
    if is_back:
        pool_weights = weights(variant, tile, s, JUMP, i)
    else:
        pool_weights = spread(variant, tile.job.chain.pool.targets, i)
    pool = load_row(variant, tile.pool, 0)
    stayed = times(variant, weights(variant, tile, s, STAY, i), load_panel(variant, vector, i))
    if variant.semiring == SCALED:
        return fma(pool_weights, pool, stayed)
    return plus(variant, pool_weights + pool, stayed)


@inline
def through(variant: Variant, tile: Tile, s: int, lane: int, i: int, j: int) -> Any:
    """Return alpha[i] * transitions[i, j] in one lane, for the transition into step s."""
    pool, lanes = tile.job.chain.pool, variant.lanes
    cell = rest(tile.matrices, (2 * s * pool.n_weights + min(i, pool.n_weights - 1)) * lanes + lane)
    stay, jump, target = cell[0], cell[np.uintp(pool.n_weights * lanes)], pool.targets[np.uintp(j)]
    alpha = tile.alpha[np.uintp((s * tile.rows + i) * lanes + lane)]
    if variant.semiring == SCALED:
        return alpha * (jump * target + (stay if i == j else 0.0))
    if i != j:
        return alpha + (jump + target)
    if variant.semiring == MAX:
        return alpha + stay
    low, high = min(stay, jump + target), max(stay, jump + target)  # a stay is never -inf
    return alpha + high + math.log1p(math.exp(low - high))
