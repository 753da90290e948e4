"""The memory layout of each piece's model, data and sums, and of a tile's scratch space."""

from numba.extending import register_jitable

from ..driver.tile import Tile
from ..machine.arrays import Floats, rest
from ..machine.jit import inline, macro
from ..own.matrices import N_SQUARES

MODEL, FIRST_ROW, HAS_GAPS, N_PLACES = range(4)
"""A piece's entries in `Models.places`."""

EXPONENT, REST = N_SQUARES, N_SQUARES + 1
"""The squares of `Tile.own_memory` that follow those of own/matrices.py: the power of two that
alpha has been divided by, and from REST on, the families' buffers."""


@register_jitable(_nrt=False)
def offsets(k: int) -> tuple[int, int, int]:
    """Return where the end, transitions and emission begin in a row of parameters or of sums.

    The start probabilities come first, at offset 0.
    """
    return k, 2 * k, k * (k + 2)


@inline
def place(tile: Tile, lane: int, entry: int) -> int:
    """Return an entry of `Models.places` for a lane's piece. An idle lane uses lane 0's piece."""
    piece = tile.order[lane if tile.lengths[lane] else 0]
    return tile.job.models.places[piece * N_PLACES + entry]


@macro
def parameters_of(tile: Tile, lane: int) -> Floats:
    return rest(tile.job.models.parameters, place(tile, lane, MODEL) * tile.job.models.pitch)


@macro
def sums_of(tile: Tile, lane: int) -> Floats:
    return rest(tile.job.models.sums, tile.order[lane] * tile.job.models.n_sums)
