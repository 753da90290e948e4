"""Alpha and beta as results: normalised, or as logarithms with their scales put back."""

from typing import Any

import numpy as np

from ..driver.tile import Tile, fill, vector_at
from ..machine.arrays import Floats
from ..machine.jit import Callback, inline
from ..machine.simd import maximum, minimum
from .backward import normalise
from .forward import log_divisor
from .guard import flag_unless
from .semirings import to_log
from .variants import SCALED, Variant, load_panel, load_row, row_of, store_panel, store_row

# While the scales pass `check_scales`, underflow cannot have touched an entry in these ranges.
_SOUND_ALPHA = (1e-180, np.inf)
_SOUND_BETA = (1e-80, 1e80)


@Callback
def take_filtered(tile: Tile) -> None:
    variant = tile.variant
    for s in range(tile.steps):
        alpha = vector_at(variant, tile, tile.alpha, s + 1)
        normalise(variant, tile, alpha, vector_at(variant, tile, tile.output, s))


@inline
def _take_log(
    variant: Variant, tile: Tile, vector: Floats, s: int, offset: Any, sound: Any
) -> None:
    """Output log(vector) + offset at step s.

    In the SCALED semiring, flag any piece with an entry outside the range `sound`.
    """
    if variant.semiring == SCALED:
        low, high = row_of(variant, np.inf), row_of(variant, 0.0)
        for i in range(tile.job.chain.n_states):
            x = load_row(variant, vector, i)
            low, high = minimum(x, low), maximum(x, high)
        is_over = load_row(variant, tile.last_step, 0) < tile.t0 + s
        flag_unless(variant, tile, is_over | ((low > sound[0]) & (high < sound[1])))
    for i in range(0, tile.rows, variant.states):
        logs = to_log(variant, load_panel(variant, vector, i)) + offset
        store_panel(variant, tile.output, s * tile.rows + i, logs)


@Callback
def take_log_alpha(tile: Tile) -> None:
    """Output log alpha with its scales put back.

    This must run before `forward.add_log_scales` adds the block's scales to `tile.log_scale`.
    """
    variant = tile.variant
    offset = load_row(variant, tile.log_scale, 0)
    for s in range(tile.steps):
        offset = offset + log_divisor(variant, tile, s)
        alpha = vector_at(variant, tile, tile.alpha, s + 1)
        _take_log(variant, tile, alpha, s, offset, _SOUND_ALPHA)


@Callback
def skip_forward(tile: Tile) -> None:
    """Replace `forward` by setting alpha and its scales to one.

    Log beta needs no scaling, and adding alpha's scales to it could only lose precision.
    """
    variant = tile.variant
    fill(tile.alpha, (tile.steps + 1) * tile.rows * variant.lanes, variant.one)
    fill(tile.scales, tile.steps * variant.lanes, variant.one)
    fill(tile.gain, variant.lanes, 0.0)


@Callback
def forget_alpha(tile: Tile) -> None:
    """Set the block's alpha to one, so that `backward` leaves beta in `tile.gamma`."""
    variant = tile.variant
    size = tile.steps * tile.rows * variant.lanes
    fill(vector_at(variant, tile, tile.alpha, 1), size, variant.one)


@Callback
def take_log_beta(tile: Tile) -> None:
    """Output log beta with its scales put back. `backward` must have run with alpha at one."""
    variant = tile.variant
    before, gain = load_row(variant, tile.log_beta_scale, 0), row_of(variant, 0.0)
    for s in range(tile.steps - 1, -1, -1):
        beta = vector_at(variant, tile, tile.gamma, s)
        _take_log(variant, tile, beta, s, before + gain, _SOUND_BETA)
        gain = gain + log_divisor(variant, tile, s)
    store_row(variant, tile.log_beta_scale, 0, before + gain)
