"""Stages that load each lane's start, transition and end probabilities, and count their use."""

import math

import numpy as np

from ..driver.tile import Tile
from ..machine.cpu import LANES
from ..machine.elementary import exponent, log
from ..machine.jit import Callback
from ..machine.simd import floor, fma, load, splat, store, where
from ..own.matrices import BACK, INTO, XI, square
from ..recursions.semirings import scale_and_sum
from ..recursions.xi import add_xi_of_lanes
from .layout import EXPONENT, offsets, parameters_of, sums_of


@Callback
def use_forward_matrices(tile: Tile) -> None:
    """Point `tile.matrices` at each lane's transition matrix. This runs before `forward`.

    The first block also loads the matrices. The chain's shared start vector is all ones, so each
    lane's start probabilities are multiplied into its first likelihoods.
    """
    k, into, back = tile.rows, square(tile, INTO), square(tile, BACK)
    tile.matrices = into
    if tile.t0 > 0:
        return
    transitions = offsets(k)[1]
    for lane in range(LANES):
        parameters = parameters_of(tile, lane)
        for i in range(k):
            tile.likelihoods[np.uintp(i * LANES + lane)] *= parameters[np.uintp(i)]
            for j in range(k):
                weight = parameters[np.uintp(transitions + i * k + j)]
                into[np.uintp((i * k + j) * LANES + lane)] = weight
                back[np.uintp((j * k + i) * LANES + lane)] = weight


@Callback
def set_scales_aside(tile: Tile) -> None:
    """Move the block's `gain` into an exact count of the powers of two that scaled alpha.

    The steps at which a lane is rescaled depend on the other lanes. A rounded sum of logarithms
    would therefore make its score depend on them too.
    """
    total = square(tile, EXPONENT)
    powers = floor(fma(load(tile.gain, 0), 1 / math.log(2), 0.5))
    store(total, 0, powers + load(total, 0) if tile.t0 else powers)
    store(tile.gain, 0, splat(0.0))


@Callback
def begin_backward(tile: Tile) -> None:
    """Set `last_beta` to each lane's end probabilities.

    This must run before the guard's final check, which reads `last_beta`.
    """
    k, ends = tile.rows, offsets(tile.rows)[0]
    for lane in range(LANES):
        parameters = parameters_of(tile, lane)
        for i in range(k):
            tile.last_beta[np.uintp(i * LANES + lane)] = parameters[np.uintp(ends + i)]


@Callback
def put_scales_back(tile: Tile) -> None:
    """Recompute each score with the powers of two that `set_scales_aside` counted.

    This runs after `forward.close`.
    """
    scale, mass = scale_and_sum(tile.variant, tile.last_joint, tile.rows)
    powers = load(square(tile, EXPONENT), 0) - exponent(scale)
    score = fma(powers, math.log(2), log(mass)) + load(tile.log_scale, 0)
    store(tile.score, 0, where(load(tile.score, 0) > -np.inf, score, -np.inf))


@Callback
def count_chains(tile: Tile) -> None:
    """Accumulate the block's xi, and at step 0 write each piece's expected counts.

    The counts are of starts, ends and transitions. The transition probability is a common factor of
    xi at all steps, so it is multiplied in once, at the end.
    """
    k, xi = tile.rows, square(tile, XI)
    add_xi_of_lanes(tile.variant, tile, square(tile, INTO), xi)
    if tile.t0 > 0:
        return
    into, (ends, transitions, _) = square(tile, INTO), offsets(k)
    for lane in range(LANES):
        if not tile.lengths[lane]:
            break
        sums = sums_of(tile, lane)
        for i in range(k):
            cell = np.uintp(i * LANES + lane)
            sums[np.uintp(i)] = tile.gamma[cell]
            sums[np.uintp(ends + i)] = tile.last_alpha[cell] * tile.last_beta[cell]
        for link in range(k * k):
            cell = np.uintp(link * LANES + lane)
            sums[np.uintp(transitions + link)] = xi[cell] * into[cell]
