"""The memory layout of each piece's model, data and sums, and of a tile's scratch space."""

from numba.extending import register_jitable

from ..driver.tile import Tile
from ..machine.cpu import LANES
from ..machine.jit import inline, macro
from ..machine.structs import Floats, rest

MODEL, FIRST_ROW, HAS_GAPS, N_PLACES = range(4)
"""A piece's entries in `Models.places`."""

INTO, BACK, XI, EXPONENT, REST = range(5)
"""Indices of the squares of K * K rows at the head of `Tile.scratch`: the transition matrices,
their transposes, the sums of xi, and the power of two that alpha has been divided by. The families'
buffers begin at REST."""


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


@macro
def square(tile: Tile, n: int) -> Floats:
    return rest(tile.scratch, n * tile.rows * tile.rows * LANES)
