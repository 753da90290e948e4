"""Viterbi's algorithm, in logarithms.

    delta[t, j] = max over i of (delta[t - 1, i] + transitions[i, j]) + likelihoods[t, j]
    path[T - 1] = argmax over j of (delta[T - 1, j] + end[j])
    path[t - 1] = argmax over i of (delta[t - 1, i] + transitions[i, path[t]])

The first line is `forward` in the MAX semiring, so delta is in `tile.alpha`. The argmax is taken
while backtracking, for the path's state alone, unless the transitions would have to be made again.
As in hmmlearn, ties go to the lowest state at the last step and to the highest at earlier steps.
"""

from typing import Any

import numpy as np

from ..driver.tile import Tile
from ..machine.arrays import rest
from ..machine.cpu import choose
from ..machine.jit import Callback, inline
from ..machine.lookup import TINY, look_up, look_up_tiny
from ..machine.simd import load, maximum, splat, store, store_integers, where
from ..machine.transposes import rows_to_lanes
from .product import links_back, weights_of
from .semirings import panels_in
from .variants import Variant, load_row, panel_of, store_panel

LEAST = np.finfo(np.float64).min  # so that an impossible predecessor never ties


@Callback
def choose_last(tile: Tile) -> None:
    """Set `tile.state` to the last state of each lane's best path."""
    lanes = tile.job.chain.lanes
    for lane in range(lanes):
        best, argbest = -np.inf, 0
        for i in range(tile.rows):
            x = tile.last_joint[i * lanes + lane]
            best, argbest = (x, i) if x > best else (best, argbest)
        tile.state[lane] = argbest


@inline
def record_entry_state(tile: Tile) -> None:
    """Record in beta the path's state just before the piece, for the previous piece to end in.

    Log beta is 0 for that state, and stays -inf for the others.
    """
    lanes = tile.job.chain.lanes
    if tile.t0 == 0 and tile.job.results.wants_beta:
        for lane in range(lanes):
            tile.beta[np.intp(tile.state[lane]) * lanes + lane] = 0.0


@inline
def _weight_into(tile: Tile, i: int, state: Any) -> Any:
    """transitions[i, state]"""
    chain = tile.job.chain
    if not chain.is_small:
        return load(tile.column, i)
    if chain.n_states <= TINY:
        return look_up_tiny(chain.small, i, state)
    return look_up(chain.small, i, state)


@Callback
def backtrack_dense(tile: Tile) -> None:
    """Trace the paths back through the block in all lanes at once, for a dense, constant matrix."""
    chain, k, rows, delta = tile.job.chain, tile.job.chain.n_states, tile.rows, tile.alpha
    state, last_step = load(tile.state, 0), load(tile.last_step, 0)
    for s in range(tile.steps - 1, -1, -1):
        store(tile.path, s, state)
        if not chain.is_small:
            store_integers(tile.starts, 0, state * k)
            rows_to_lanes(chain.back.weights, tile.starts, k, tile.column)
        best, argbest, i = splat(LEAST), splat(0.0), splat(0.0)
        for row in range(k):
            x = load(delta, s * rows + row) + _weight_into(tile, row, state)
            best, argbest, i = maximum(x, best), where(x >= best, i, argbest), i + 1.0
        state = where(last_step >= tile.t0 + s, argbest, state)
    store(tile.state, 0, state)
    record_entry_state(tile)


@inline
def _predecessor(variant: Variant, tile: Tile, s: int, lane: int, state: int) -> Any:
    """Return the best state before `state` at the block's step s, in one lane."""
    at = s * tile.rows * variant.lanes + lane
    if variant.varying:
        return np.intp(tile.predecessors[np.uintp(at + state * variant.lanes)])
    back, delta = links_back(variant, tile), rest(tile.alpha, at)
    best, argbest = LEAST, np.uint32(0)
    first = np.intp(back.bounds[np.uintp(state)])
    for n in range(variant.states if variant.held else back.bounds[np.uintp(state + 1)] - first):
        i = np.uint32(n) if variant.held else back.sources[np.uintp(first + n)]
        x = delta[i * variant.lanes] + back.weights[np.uintp(first + n)]
        best, argbest = max(x, best), choose(x >= best, i, argbest)
    return np.intp(argbest)


@Callback
def backtrack(tile: Tile) -> None:
    """Trace the paths back through the block one lane at a time, for any chain."""
    variant, path = tile.variant, tile.path
    for lane in range(variant.lanes):
        before, s = np.intp(tile.state[lane]), min(tile.steps, tile.lengths[lane] - tile.t0)
        while s > 0:
            state = before
            # While the state stays the same, branch prediction lets the CPU overlap the steps.
            while s > 0 and before == state:
                s -= 1
                path[s * variant.lanes + lane] = state
                before = _predecessor(variant, tile, s, lane, state)
        tile.state[lane] = before
    record_entry_state(tile)


@Callback
def note_predecessors(tile: Tile) -> None:
    """Store every state's best predecessor, while a varying chain's matrices are in memory."""
    variant, rows, into = tile.variant, tile.rows, tile.job.chain.into
    for s in range(tile.steps):
        for panel in range(panels_in(variant, rows)):
            best, argbest = panel_of(variant, LEAST), panel_of(variant, 0.0)
            for link in range(into.bounds[panel], into.bounds[panel + 1]):
                i = into.sources[link]
                delta = load_row(variant, tile.alpha, s * rows + i)
                x = delta + weights_of(variant, tile, into, s, panel, link)
                best, argbest = maximum(x, best), where(x >= best, i, argbest)
            store_panel(variant, tile.predecessors, s * rows + panel * variant.states, argbest)
