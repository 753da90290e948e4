"""Putting pieces into a tile's lanes, and taking their results out."""

import math

import numpy as np

from ..machine.arrays import Floats, rest
from ..machine.jit import inline, kernel
from ..machine.simd import splat, store
from .tile import Tile, fill


@inline
def assign_lanes(tile: Tile) -> None:
    """Put the pieces `tile.order[:tile.live]` into the lanes, longest first."""
    pieces, order, live = tile.job.pieces, tile.order, tile.live
    begins, lengths = pieces.begins, pieces.lengths
    # An insertion sort is fast here, because the pieces are nearly always sorted already.
    for i in range(1, live):
        while i and lengths[order[i]] > lengths[order[i - 1]]:
            order[i], order[i - 1] = order[i - 1], order[i]
            i -= 1
    for lane in range(tile.job.chain.lanes):
        piece = np.uintp(order[np.uintp(min(lane, live - 1))])
        length = lengths[piece] if lane < live else 0
        tile.begins[lane], tile.lengths[lane] = begins[piece], length
        tile.first_row[lane], tile.last_step[lane] = begins[piece], length - 1
        tile.transition_offsets[lane] = (
            pieces.transition_offsets[piece] if pieces.numbers_transitions else 0
        )
        tile.weights[lane] = pieces.weights[piece] if pieces.is_weighted else 1.0
        tile.shortest = length


@inline
def begin(tile: Tile) -> None:
    """Set alpha before each piece, and beta at its end."""
    chain, pieces = tile.job.chain, tile.job.pieces
    k, lanes, size = chain.n_states, chain.lanes, chain.rows * chain.lanes
    for vector in (tile.kept_alpha, tile.last_alpha, tile.last_beta, tile.beta):
        fill(vector, size, -np.inf if chain.in_logs else 0.0)
    fill(tile.last_error, size, 0.0)
    for i in range(k):
        fill(rest(tile.last_beta, i * lanes), lanes, chain.end[i])
    for row in (
        tile.log_scale,
        tile.rounding,
        tile.largest_scale,
        tile.underflowed,
        tile.magnitude,
    ):
        store(row, 0, splat(0.0))
    for row in (tile.opens, tile.closes):
        store(row, 0, splat(1.0))
    tile.ever_missing = False
    if not pieces.are_cut:
        return
    for lane in range(tile.live):
        piece = tile.order[lane]
        tile.opens[lane], tile.closes[lane] = pieces.opens[piece], pieces.closes[piece]
        if not pieces.opens[piece]:
            _copy_to_lane(tile, rest(pieces.alpha_in, piece * k), rest(tile.kept_alpha, lane))
        if not pieces.closes[piece]:
            _copy_to_lane(tile, rest(pieces.beta_in, piece * k), rest(tile.last_beta, lane))


@inline
def _copy_to_lane(tile: Tile, given: Floats, vector: Floats) -> None:
    for i in range(tile.job.chain.n_states):
        vector[np.uintp(i * tile.job.chain.lanes)] = given[i]


@inline
def save_last_alpha(tile: Tile) -> None:
    """Save the last alpha and error of each piece that ends in this block.

    A lane keeps running past the end of its piece, so these would be overwritten.
    """
    lanes, rows, live = tile.job.chain.lanes, tile.rows, tile.live
    alpha, error, last_alpha, last_error = tile.alpha, tile.error, tile.last_alpha, tile.last_error
    while live and tile.lengths[live - 1] <= tile.t0 + tile.steps:
        live -= 1
        at = (tile.lengths[live] - tile.t0) * rows * lanes
        for i in range(rows):
            cell, source = np.uintp(i * lanes + live), np.uintp(at + i * lanes + live)
            last_alpha[cell], last_error[cell] = alpha[source], error[source]
    tile.live = live


@kernel
def _copy_from_lane(tile: Tile, vector: Floats, target: Floats) -> float:
    """Copy one lane's vector to `target`, scaled to a peak of one, and return the old peak.

    If every entry is zero, any guess will do for the neighbouring piece, so `target` is all ones.
    """
    k, lanes, in_logs = tile.job.chain.n_states, tile.job.chain.lanes, tile.job.chain.in_logs
    zero, one = (-np.inf, 0.0) if in_logs else (0.0, 1.0)
    peak = zero
    for i in range(k):
        peak = max(peak, vector[np.uintp(i * lanes)])
    for i in range(k):
        x = vector[np.uintp(i * lanes)]
        if peak == zero:
            target[i] = one
        else:
            target[i] = x - peak if in_logs else x / peak
    return peak


@inline
def report(tile: Tile, n_pieces: int) -> None:
    """Copy each piece's score, flags and any wanted alpha or beta to `job.results`."""
    results, k = tile.job.results, tile.job.chain.n_states
    for lane in range(n_pieces):
        piece = np.uintp(tile.order[lane])
        results.scores[piece] = tile.score[lane]
        results.underflowed[piece] = tile.underflowed[lane] > 0.0
        results.magnitudes[piece] = tile.magnitude[lane]
        at = tile.order[lane] * k
        if results.wants_alpha:
            _copy_from_lane(tile, rest(tile.last_alpha, lane), rest(results.alpha_out, at))
        if results.wants_beta:
            peak = _copy_from_lane(tile, rest(tile.beta, lane), rest(results.beta_out, at))
            if results.wants_gains:
                results.beta_gains[piece] = tile.log_beta_scale[lane] + math.log(peak)
