"""Loading each sequence's weights of starting and of ending in each state."""

import numpy as np

from ..driver.tile import Tile, fill, refuse
from ..machine.arrays import Floats, part_of
from ..machine.elementary import exp
from ..machine.jit import Callback, inline, kernel
from ..recursions.variants import SCALED, Variant, load_panel, store_panel


@kernel
def largest_of(tile: Tile, logs: Floats) -> float:
    """Return the largest log-weight, or 0 if all are -inf. NaN and +inf stop the job."""
    peak, is_valid = -np.inf, True
    for x in logs:
        peak, is_valid = max(peak, x), is_valid & (x < np.inf)
    if not is_valid:
        refuse(tile)
    return peak if peak > -np.inf else 0.0


@inline
def to_semiring(variant: Variant, logs: Floats, n_rows: int) -> None:
    """Convert so many rows of logarithms to the variant's semiring, in place."""
    for row in range(0, n_rows if variant.semiring == SCALED else 0, variant.states):
        store_panel(variant, logs, row, exp(load_panel(variant, logs, row)))


@kernel
def _put(tile: Tile, logs: Floats, vector: Floats, lane: int) -> None:
    peak, lanes = largest_of(tile, logs), tile.job.chain.lanes
    for i in range(len(logs)):
        vector[np.uintp(i * lanes + lane)] = logs[i] - peak
    tile.log_scale[lane] += peak


@inline
def load_ends_of(variant: Variant, tile: Tile, k: int, first: int) -> None:
    """Set `own_start` and `last_beta`, for k states. The weights of sequence 0 begin at `first`."""
    own = tile.job.inputs.own
    for vector in (tile.own_start, tile.last_beta):
        fill(vector, tile.rows * variant.lanes, -np.inf)
    for lane in range(tile.live):
        n = tile.order[lane]
        _put(tile, part_of(own.starts, first + n * own.start_pitch, k), tile.own_start, lane)
        _put(tile, part_of(own.ends, first + n * own.end_pitch, k), tile.last_beta, lane)
    to_semiring(variant, tile.own_start, tile.rows)
    to_semiring(variant, tile.last_beta, tile.rows)


@Callback
def load_ends(tile: Tile) -> None:
    load_ends_of(tile.variant, tile, tile.job.chain.n_states, 0)
