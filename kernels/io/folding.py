"""Folding a lone piece, so that each lane holds `depth` consecutive steps, and unfolding it."""

from ..driver.tile import Tile
from ..machine.arrays import Floats
from ..machine.cpu import LANES, WIDTH
from ..machine.jit import Callback, kernel
from ..machine.transposes import lanes_to_rows, rows_to_lanes


@kernel
def unfold(tile: Tile, folded: Floats, target: Floats, numbers_a_step: int) -> None:
    """Transpose a folded block into `target`, with its steps in order."""
    columns = tile.depth * numbers_a_step
    for lane in range(LANES):
        tile.starts[lane] = lane * columns
    for lane in range(0, LANES, WIDTH):
        lanes_to_rows(target, tile.starts, columns, folded, lane)


@kernel
def fold(tile: Tile, trellis: Floats, folded: Floats) -> None:
    """Transpose a lone piece's block into lanes of `depth` consecutive steps.

    Positions past the block's last step get whatever the buffer holds there.
    """
    columns = tile.depth * tile.rows
    for lane in range(LANES):
        tile.starts[lane] = lane * columns
    rows_to_lanes(trellis, tile.starts, columns, folded)


@Callback
def unfold_likelihoods(tile: Tile) -> None:
    unfold(tile, tile.folded_likelihoods, tile.likelihoods, tile.rows)
    if tile.job.program.is_shifted:
        depth, shifts, folded = tile.depth, tile.shifts, tile.folded_shifts
        for s in range(depth):
            for lane in range(LANES):
                shifts[lane * depth + s] = folded[s * LANES + lane]


@Callback
def fold_gamma(tile: Tile) -> None:
    for cell in range(tile.steps * tile.rows, LANES * tile.depth * tile.rows):
        tile.gamma[cell] = 0.0
    fold(tile, tile.gamma, tile.folded_gamma)


@Callback
def fold_alpha_and_ahead(tile: Tile) -> None:
    fold(tile, tile.alpha, tile.folded_alpha)
    fold(tile, tile.ahead, tile.folded_ahead)
