"""Stages for a matrix of log-weights at each step, which `given.fill_scores` makes."""

from ..driver.tile import Tile
from ..io.folding import unfold
from ..io.writing import write_rows
from ..machine.jit import Callback
from ..machine.simd import load
from ..recursions.variants import load_row, store_row, unfolded_sum


@Callback
def add_matrix_peaks(tile: Tile) -> None:
    """Add to the block's gain what `fill_scores` has taken out of its matrices."""
    variant = tile.variant
    peaks = unfolded_sum(variant, load(tile.scratch, 0))
    store_row(variant, tile.gain, 0, load_row(variant, tile.gain, 0) + peaks)


@Callback
def write_own_xi(tile: Tile) -> None:
    """Copy the block's xi to `own.xi`. This runs after `xi.take_xi`."""
    own, lanes, xi = tile.job.inputs.own, tile.job.chain.lanes, tile.xi
    size, first = tile.job.chain.n_states**2, 1 if tile.t0 == 0 else 0
    if lanes == 1:
        unfold(tile, xi, tile.matrices, tile.matrix_rows)
        xi = tile.matrices
    for lane in range(lanes):
        n = tile.order[lane if tile.lengths[lane] else 0]
        tile.starts[lane] = n * own.xi_pitch + (tile.t0 + first - 1) * size
    write_rows(tile, xi, size, tile.matrix_rows, own.xi, size, first)
