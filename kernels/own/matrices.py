"""Stages for a transition matrix that belongs to one sequence, and serves all its steps.

The recursions are those of a chain that varies, but every step finds its matrix at one address.
"""

import math

import numpy as np

from ..driver.tile import Tile, fill
from ..machine.arrays import Floats, part_of, rest
from ..machine.jit import Callback, macro
from ..recursions.guard import MIXING
from ..recursions.variants import SCALED
from ..recursions.xi import add_xi_of_lanes
from .ends import largest_of, to_semiring

INTO, BACK, XI, N_SQUARES = range(4)
"""The squares in `tile.own_memory`: the matrices, their transposes, and the sums of xi."""

_LEAST_MIXING = math.log(MIXING)


@macro
def square(tile: Tile, n: int) -> Floats:
    return rest(tile.own_memory, n * tile.rows * tile.rows * tile.job.chain.lanes)


@Callback
def load_matrices(tile: Tile) -> None:
    variant, own, k, rows = tile.variant, tile.job.inputs.own, tile.job.chain.n_states, tile.rows
    into, back, lanes = square(tile, INTO), square(tile, BACK), variant.lanes
    fill(into, 2 * rows * rows * lanes, -np.inf)
    least = 0.0
    for lane in range(tile.live):
        logs = part_of(own.matrices, tile.order[lane] * own.matrix_pitch, k * k)
        peak = largest_of(tile, logs)
        for i in range(k):
            for j in range(k):
                weight = logs[np.uintp(i * k + j)] - peak
                into[np.uintp((i * rows + j) * lanes + lane)] = weight
                back[np.uintp((j * rows + i) * lanes + lane)] = weight
                least = min(least, weight)
        tile.log_scale[lane] += (tile.lengths[lane] - 1) * peak
    to_semiring(variant, into, (1 + tile.job.program.goes_back) * rows * rows)
    tile.is_mixing = least >= _LEAST_MIXING


@Callback
def use_forward_matrices(tile: Tile) -> None:
    tile.matrices = square(tile, INTO)


@Callback
def use_backward_matrices(tile: Tile) -> None:
    tile.matrices = square(tile, BACK)


@Callback
def sum_own_xi(tile: Tile) -> None:
    """Add up the block's xi, and at step 0 write each sequence's sum to `own.xi`."""
    variant, k, rows = tile.variant, tile.job.chain.n_states, tile.rows
    into, sums = square(tile, INTO), square(tile, XI)
    add_xi_of_lanes(variant, tile, into, sums)
    for lane in range(variant.lanes if tile.t0 == 0 else 0):
        if not tile.lengths[lane]:
            break
        xi = rest(tile.job.inputs.own.xi, tile.order[lane] * k * k)
        for i in range(k):
            for j in range(k):
                cell = np.uintp((i * rows + j) * variant.lanes + lane)
                factor = into[cell] if variant.semiring == SCALED else 1.0
                xi[np.uintp(i * k + j)] = sums[cell] * factor
