"""The guard: checks of whether the scaled recursion lost probability that mattered.

Underflow only ever loses mass, at most LEAK * scale from a cell. The checks run before the backward
pass, so a piece that fails adds nothing to the counts, and is run again in log space.
docs/architecture.md derives the bounds.
"""

from typing import Any

from ..driver.tile import Tile, copy, vector_at
from ..machine.arrays import Floats
from ..machine.jit import Callback, inline
from ..machine.simd import fma, maximum, where
from ..machine.tracing import lanewise
from .product import links_into, product
from .semirings import largest, panels_in
from .variants import (
    Variant,
    load_panel,
    load_row,
    panel_of,
    partial_peak_of,
    peak_of,
    row_of,
    store_panel,
    store_row,
    sum_of,
)

LEAK = 1e-290
"""An upper bound on what underflow takes from one entry of alpha in one step, before scaling."""
NEGLIGIBLE = 1e-14
"""The largest fraction of the likelihood that may be lost."""
_LARGEST_ERROR = 1e10
"""Beyond this, what underflow takes from the error itself could be more than LEAK."""

ALLOWANCE = 1e-220
"""The absolute error allowed in an entry of alpha, scaled to a peak of one, that is passed to the
next piece."""

MIXING = 1e-60
MAX_SCALE = 1e100
"""If no transition is under MIXING and no scale over MAX_SCALE, a step loses at most a fraction K *
LEAK * MAX_SCALE / MIXING of the likelihood, and the error need not be followed."""

COARSE = 2.0**21
"""The largest magnitude at which a piece's results are trusted. Rounding a logarithm causes an
error of 1e-16 times its size, and the magnitude is the total size of those rounded."""

ORDINARY = 1e4
"""A logarithm of this size keeps 12 decimals, so that it may be rounded at every step."""


@lanewise
def excess(logarithm: Any) -> Any:
    """Return what a logarithm adds to its piece's magnitude: its size beyond ORDINARY, or 0."""
    return maximum(maximum(logarithm, 0.0 - logarithm) - ORDINARY, 0.0)


@inline
def add_magnitude(variant: Variant, tile: Tile, more: Any) -> None:
    store_row(variant, tile.magnitude, 0, load_row(variant, tile.magnitude, 0) + more)


@inline
def flag_unless(variant: Variant, tile: Tile, is_fine: Any) -> None:
    """Mark the lanes in which `is_fine` is false as underflowed."""
    before = load_row(variant, tile.underflowed, 0)
    store_row(variant, tile.underflowed, 0, where(is_fine, before, 1.0))


@inline
def _dot(variant: Variant, a: Floats, b: Floats, rows: int) -> Any:
    total = panel_of(variant, 0.0)
    for i in range(0, rows, variant.states):
        total = fma(load_panel(variant, a, i), load_panel(variant, b, i), total)
    return sum_of(variant, total)


@inline
def _check_scales(variant: Variant, tile: Tile) -> None:
    total = _dot(variant, tile.last_alpha, tile.last_beta, tile.rows)
    has_small_scales = load_row(variant, tile.largest_scale, 0) < MAX_SCALE
    flag_unless(variant, tile, has_small_scales & (total > 1 / MAX_SCALE))


@Callback
def check_scales(tile: Tile) -> None:
    """For a mixing chain, flag pieces with too large a scale or too small a final likelihood."""
    _check_scales(tile.variant, tile)


@Callback
def follow_error(tile: Tile) -> None:
    """Propagate the bound on what underflow has taken from alpha through the block.

    error[t] = (error[t - 1] @ transitions) * likelihoods[t] + LEAK * scales[t]
    """
    variant, rows, into = tile.variant, tile.rows, links_into(tile.variant, tile)
    error, likelihoods = tile.error, tile.likelihoods
    if tile.is_mixing:
        return
    if tile.t0 > 0:
        copy(vector_at(variant, tile, error, tile.job.spans.block), error, rows * variant.lanes)
    else:
        opens = load_row(variant, tile.opens, 0) > 0.0
        for i in range(0, rows, variant.states):
            store_panel(variant, error, i, where(opens, panel_of(variant, 0.0), 4 * ALLOWANCE))
    last_step, worst = load_row(variant, tile.last_step, 0), row_of(variant, 0.0)
    value = load_panel(variant, error, 0)
    for s in range(tile.steps):
        before = vector_at(variant, tile, error, s)
        leak, peak = load_row(variant, tile.scales, s) * LEAK, row_of(variant, 0.0)
        for panel in range(panels_in(variant, rows)):
            at = s * rows + panel * variant.states
            carried = product(variant, tile, into, s, panel, before, value)
            value = fma(carried, load_panel(variant, likelihoods, at), leak)
            store_panel(variant, error, at + rows, value)
            peak = maximum(partial_peak_of(variant, value), peak)
        worst = where(last_step >= tile.t0 + s, maximum(peak, worst), worst)
    flag_unless(variant, tile, peak_of(variant, worst) < _LARGEST_ERROR)


@Callback
def check_each_step(tile: Tile) -> None:
    """Flag pieces whose error bound matters at any step. Filtering returns every step's alpha."""
    variant, rows = tile.variant, tile.rows
    for s in range(tile.steps):
        error = panel_of(variant, 0.0)
        for i in range(0, rows, variant.states):
            error = error + load_panel(variant, tile.error, (s + 1) * rows + i)
        peak = largest(variant, vector_at(variant, tile, tile.alpha, s + 1), rows)
        is_over = load_row(variant, tile.last_step, 0) < tile.t0 + s
        flag_unless(variant, tile, is_over | (sum_of(variant, error) < NEGLIGIBLE * peak))


@Callback
def check_error(tile: Tile) -> None:
    """For a chain that is not mixing, flag pieces whose final error bound is not negligible.

    If the last alpha is passed to another piece, each of its entries must also be accurate.
    """
    variant, rows, alpha, error = tile.variant, tile.rows, tile.last_alpha, tile.last_error
    if tile.is_mixing:
        _check_scales(variant, tile)
        return
    lost = _dot(variant, error, tile.last_beta, rows)
    flag_unless(variant, tile, lost < NEGLIGIBLE * _dot(variant, alpha, tile.last_beta, rows))
    allowed = largest(variant, alpha, rows) * ALLOWANCE
    closes = load_row(variant, tile.closes, 0) > 0.0
    for i in range(min(tile.job.chain.n_states, rows)):
        limit = fma(load_row(variant, alpha, i), NEGLIGIBLE, allowed)
        flag_unless(variant, tile, closes | (load_row(variant, error, i) <= limit))
