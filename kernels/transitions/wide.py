"""Stages for given transition probabilities, when a lone piece has panels of LANES states.

The rows of a matrix then fill the vectors as they are, and need no folding or unfolding.
"""

import numpy as np

from ..driver.tile import Tile, copy, refuse
from ..machine.arrays import Floats, array_at, rest
from ..machine.cpu import LANES
from ..machine.jit import Callback, kernel
from ..machine.simd import lane_sum, load, minimum, splat, store, where
from ..machine.tracing import prefetch
from ..machine.transposes import rows_to_lanes
from .given import is_invalid, log_share

_EXACT = 1e-15
"""A row whose sum is this near to 1 is not normalised, as dividing would bring it no nearer."""


@kernel
def _make_matrix(tile: Tile, s: int, target: Floats) -> None:
    """Check and normalise the matrix of the transition into step s, and write it to `target`.

    A sequence's first step has no transition, so any matrix serves for it.
    """
    chain, table = tile.job.chain, tile.job.inputs.covariates.table
    k, n_panels = chain.n_states, tile.rows // LANES
    transition = max(tile.begins[0] + tile.transition_offsets[0] + tile.t0 + s, 0)
    matrix = rest(array_at(table.ctypes.data, len(table) * k * k, np.float64), transition * k * k)
    if len(matrix) < k * k + LANES:  # whole vectors are loaded, which must not pass the end
        copy(matrix, tile.covariates, k * k)
        matrix = tile.covariates
    for lane in range(LANES):
        tile.scratch[lane] = k - lane
    room = load(tile.scratch, 0)
    for i in range(k):
        total, least, row = splat(0.0), splat(0.0), rest(target, i * tile.rows)
        for at in range((k + i) * k, (k + i + 1) * k, 8):
            prefetch(matrix, at)
        for panel in range(n_panels):
            x = where(room > panel * LANES, load(rest(matrix, i * k), panel), 0.0)
            store(row, panel, x)
            total, least = total + x, minimum(x, least)
        whole = lane_sum(total) + chain.maker.table[i]
        if is_invalid(splat(whole), least):
            refuse(tile)
        if abs(whole - 1.0) < _EXACT and not chain.in_logs:
            continue
        for panel in range(n_panels):
            x = load(row, panel)
            store(row, panel, log_share(x, splat(whole)) if chain.in_logs else x * (1.0 / whole))


@Callback
def make_matrices(tile: Tile) -> None:
    for s in range(tile.steps):
        _make_matrix(tile, s, rest(tile.matrices, s * tile.matrix_rows))


@Callback
def make_transposed(tile: Tile) -> None:
    """Write the transposed matrices for the backward pass.

    Only the SCALED semiring uses this stage, so the last panel is padded with zeros.
    """
    k, rows, upright = tile.job.chain.n_states, tile.rows, tile.folded_matrices
    for panel in range(rows // LANES):
        store(rest(upright, k * rows), panel, splat(0.0))
    for s in range(tile.steps):
        _make_matrix(tile, s, upright)
        for i in range(0, rows, LANES):
            for lane in range(LANES):
                tile.starts[lane] = min(i + lane, k) * rows
            target = rest(tile.matrices, s * tile.matrix_rows + i)
            rows_to_lanes(upright, tile.starts, k, target, rows)
