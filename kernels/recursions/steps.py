"""The log-likelihood of each step, given the steps before it.

    log(sum(alpha[t]) / sum(alpha[t - 1])) + the logarithm of what step t divided alpha by

No running total enters it, so a step with a huge logarithm leaves the later ones exact.
"""

from typing import Any

import numpy as np

from ..driver.tile import Tile, vector_at
from ..machine.arrays import Floats, array_at
from ..machine.elementary import log
from ..machine.jit import Callback, inline
from ..machine.simd import maximum, where
from .forward import log_divisor
from .semirings import log_of_scale, scale_and_sum
from .variants import SCALED, Variant, load_panel, load_row, panel_of, row_of, store_row, sum_of

# A missing step should score exactly 0, but rows of transitions sum to 1 only up to rounding. A
# smaller result than this is therefore set to 0.
_ROUNDING = 1e-14


@inline
def _mass(variant: Variant, vector: Floats, rows: int) -> tuple[Any, Any]:
    """Return the sum of a vector of alpha, as a plain number and the logarithm of its scale."""
    if variant.semiring != SCALED:
        scale, mass = scale_and_sum(variant, vector, rows)
        return mass, scale
    total = panel_of(variant, 0.0)
    for i in range(0, rows, variant.states):
        total = total + load_panel(variant, vector, i)
    return sum_of(variant, total), row_of(variant, 0.0)


@Callback
def take_step_scores(tile: Tile) -> None:
    """Output a row for each step. An impossible step gets -inf."""
    variant = tile.variant
    before, scale_before = _mass(variant, tile.alpha, tile.rows)
    if tile.t0 == 0:
        before = where(load_row(variant, tile.opens, 0) > 0.0, 1.0, before)
    for s in range(tile.steps):
        mass, scale = _mass(variant, vector_at(variant, tile, tile.alpha, s + 1), tile.rows)
        score = log(mass / before) + (scale_before - scale) + log_divisor(variant, tile, s)
        score = where((score < _ROUNDING) & (score > -_ROUNDING), 0.0, score)
        store_row(variant, tile.output, s, maximum(score, -np.inf))
        before, scale_before = mass, scale


@Callback
def add_ending(tile: Tile) -> None:
    """Add the log-probability that each sequence ends to the result of its last step."""
    variant, table = tile.variant, tile.job.results.table
    ending_scale, ending = scale_and_sum(variant, tile.last_joint, tile.rows)
    scale, mass = scale_and_sum(variant, tile.last_alpha, tile.rows)
    scales = log_of_scale(variant, scale) - log_of_scale(variant, ending_scale)
    store_row(variant, tile.output, 0, maximum(log(ending / mass) + scales, -np.inf))
    scores: Floats = array_at(table.ctypes.data, len(table), np.float64)
    for lane in range(variant.lanes):
        if tile.lengths[lane] and tile.closes[lane]:
            scores[tile.begins[lane] + tile.lengths[lane] - 1] += tile.output[lane]
