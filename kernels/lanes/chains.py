"""Each lane's own start, transitions and end, and its counts of them."""

import math

import numpy as np

from ..driver.tile import Tile, fill
from ..machine.cpu import LANES
from ..machine.elementary import exponent, log
from ..machine.jit import Callback
from ..machine.simd import floor, fma, load, splat, store, where
from ..recursions.semirings import weigh
from .layout import BACK, EXPONENT, INTO, XI, offsets, parameters_of, square, sums_of

_STEPS_IN_CACHE = 8


@Callback
def use_forward_matrices(tile: Tile) -> None:
    """It comes before `forward`, whose start is all ones: the first likelihoods carry each own."""
    k, into, back = tile.rows, square(tile, INTO), square(tile, BACK)
    tile.matrices = into
    if tile.t0 > 0:
        return
    transitions = offsets(k)[1]
    for lane in range(LANES):
        own = parameters_of(tile, lane)
        for i in range(k):
            tile.likelihoods[np.uintp(i * LANES + lane)] *= own[np.uintp(i)]
            for j in range(k):
                weight = own[np.uintp(transitions + i * k + j)]
                into[np.uintp((i * k + j) * LANES + lane)] = weight
                back[np.uintp((j * k + i) * LANES + lane)] = weight


@Callback
def set_scales_aside(tile: Tile) -> None:
    """When a lane is rescaled depends on its neighbours, so count its powers of two exactly."""
    total = square(tile, EXPONENT)
    powers = floor(fma(load(tile.gain, 0), 1 / math.log(2), 0.5))
    store(total, 0, powers + load(total, 0) if tile.t0 else powers)
    store(tile.gain, 0, splat(0.0))


@Callback
def begin_backward(tile: Tile) -> None:
    """It comes before the guard's verdict."""
    k, ends = tile.rows, offsets(tile.rows)[0]
    for lane in range(LANES):
        own = parameters_of(tile, lane)
        for i in range(k):
            tile.last_beta[np.uintp(i * LANES + lane)] = own[np.uintp(ends + i)]
    fill(square(tile, XI), k * k * LANES, 0.0)


@Callback
def put_scales_back(tile: Tile) -> None:
    """It follows `close`."""
    scale, mass = weigh(tile.variant, tile.last_joint, tile.rows)
    powers = load(square(tile, EXPONENT), 0) - exponent(scale)
    score = fma(powers, math.log(2), log(mass)) + load(tile.log_scale, 0)
    store(tile.score, 0, where(load(tile.score, 0) > -np.inf, score, -np.inf))


@Callback
def use_backward_matrices(tile: Tile) -> None:
    tile.matrices = square(tile, BACK)


@Callback
def count_chains(tile: Tile) -> None:
    """The expected starts, ends and moves. Xi's factor of the transition comes in at the end."""
    k, alpha, ahead, xi = tile.rows, tile.alpha, tile.ahead, square(tile, XI)
    for first in range(0, tile.steps, _STEPS_IN_CACHE):
        stop = min(first + _STEPS_IN_CACHE, tile.steps)
        for i in range(k):
            for j in range(k):
                total = load(xi, i * k + j)
                for s in range(first, stop):
                    total = fma(load(alpha, s * k + i), load(ahead, s * k + j), total)
                store(xi, i * k + j, total)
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
