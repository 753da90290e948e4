"""Drawing paths from the posterior, last state first.

    P(state t is i | state t + 1 is j, x) is proportional to alpha[t, i] * transitions[i, j]

`paths.uniforms` holds a uniform number for each cell of `paths.states`, so that the draws do not
depend on the route or on the threads. The state drawn is the first whose running sum of weights
exceeds that fraction of their total.
"""

import math
from typing import Any

import numpy as np

from ..driver.tile import Tile
from ..machine.arrays import rest
from ..machine.cpu import LANES
from ..machine.jit import Callback, inline
from ..machine.simd import load, splat, store, store_integers, where
from ..machine.transposes import rows_to_lanes
from .choices import list_choices, steps_to_choose
from .variants import LOG


@inline
def _accumulate(tile: Tile, n: int) -> float:
    """Replace the first n choice weights by their plain running sums, and return the total."""
    weights, peak, total = tile.choice_weights, -np.inf, 0.0
    if tile.variant.semiring == LOG:
        for c in range(n):
            peak = max(peak, weights[c])
    for c in range(n):
        total += math.exp(weights[c] - peak) if tile.variant.semiring == LOG else weights[c]
        weights[c] = total
    return total


@inline
def _one_at_a_time(tile: Tile, n: int) -> None:
    """Draw the block's states of n paths for each lane, in scalar code."""
    paths, sums = tile.job.results.paths, tile.choice_weights
    for lane in range(tile.variant.lanes):
        for t in steps_to_choose(tile, lane):
            at, is_last = (tile.begins[lane] + t) * n, t == tile.lengths[lane] - 1
            row, uniforms = rest(paths.states, at), rest(paths.uniforms, at)
            listed, n_choices, total = -1, 0, 0.0
            for path in range(n):
                after = 0 if is_last else row[n + path]
                if after != listed:
                    listed, n_choices = after, list_choices(tile, lane, t, after)
                    total = _accumulate(tile, n_choices)
                target, chosen = uniforms[path] * total, 0
                for c in range(n_choices - 1):
                    chosen += sums[c] <= target
                row[path] = np.intp(tile.choices[chosen]) if n_choices else 0


@inline
def _fetch_columns(tile: Tile) -> None:
    """Load `tile.column` with transitions[:, j], where j is each lane's entry of `tile.starts`."""
    back, states, starts = tile.job.chain.back, tile.variant.states, tile.starts
    for lane in range(LANES):
        starts[lane] *= states
    for panel in range(len(back.bounds) - 1):
        weights = rest(back.weights, back.bounds[panel] * states)
        rows_to_lanes(weights, starts, states, rest(tile.column, panel * states * LANES))


@inline
def _first_over(tile: Tile, target: Any) -> Any:
    """Return each lane's first state whose running sum in `tile.column` exceeds `target`."""
    chosen = splat(0.0)
    for i in range(tile.job.chain.n_states - 1):
        chosen = where(load(tile.column, i) <= target, chosen + 1.0, chosen)
    return chosen


@inline
def _across_paths(tile: Tile, n: int) -> None:
    """Draw the block's states of n >= LANES paths, with one path in each vector lane."""
    lanes, paths, sums = tile.variant.lanes, tile.job.results.paths, tile.column
    for lane in range(lanes):
        for t in steps_to_choose(tile, lane):
            is_last = t == tile.lengths[lane] - 1
            alpha = rest(tile.alpha, (t + 1 - tile.t0) * tile.rows * lanes + lane)
            for first in range(0, n, LANES):
                at, total = (tile.begins[lane] + t) * n + min(first, n - LANES), splat(0.0)
                if not is_last:
                    for path in range(LANES):
                        tile.starts[path] = paths.states[np.uintp(at + n + path)]
                    _fetch_columns(tile)
                for i in range(tile.job.chain.n_states):
                    if is_last:
                        total = total + tile.last_joint[i * lanes + lane]
                    else:
                        total = total + load(sums, i) * alpha[np.uintp(i * lanes)]
                    store(sums, i, total)
                chosen = _first_over(tile, load(rest(paths.uniforms, at), 0) * total)
                store_integers(rest(paths.states, at), 0, chosen)


@inline
def _across_sequences(tile: Tile, n: int, path: int) -> None:
    """Draw the block's states of one of the n paths, for all of the tile's sequences at once.

    Row s of `cells` first holds the uniforms for step t0 + s - 1, and then the states drawn.
    """
    paths = rest(tile.job.results.paths.states, path)
    uniforms = rest(tile.job.results.paths.uniforms, path)
    t0, steps, cells, sums = tile.t0, tile.steps, tile.path, tile.column
    last = load(tile.last_step, 0)
    for lane in range(LANES):
        begin, goes_on = tile.begins[lane], tile.lengths[lane] > t0 + steps
        tile.state[lane] = paths[(begin + t0 + steps - 1) * n] if goes_on else 0
        for t in steps_to_choose(tile, lane):
            cells[np.uintp((t + 1 - t0) * LANES + lane)] = uniforms[np.uintp((begin + t) * n)]
    state = load(tile.state, 0)
    for s in range(steps, -1 if t0 else 0, -1):
        is_last, total = last == t0 + s - 1, splat(0.0)
        store_integers(tile.starts, 0, state)
        _fetch_columns(tile)
        for i in range(tile.job.chain.n_states):
            weight = load(sums, i) * load(tile.alpha, s * tile.rows + i)
            total = total + where(is_last, load(tile.last_joint, i), weight)
            store(sums, i, total)
        chosen = _first_over(tile, load(cells, s) * total)
        state = chosen if s < steps else where(is_last, chosen, state)
        store(cells, s, state)
    for lane in range(LANES):
        for t in steps_to_choose(tile, lane):
            cell = cells[np.uintp((t + 1 - t0) * LANES + lane)]
            paths[np.uintp((tile.begins[lane] + t) * n)] = np.intp(cell)


@Callback
def draw(tile: Tile) -> None:
    """Draw the block's states of every path, for any chain, from the lists of predecessors."""
    _one_at_a_time(tile, tile.job.results.paths.n)


@Callback
def draw_dense(tile: Tile) -> None:
    """Draw the block's states of every path, for a dense, constant matrix in the SCALED semiring.

    Draws are vectorised over paths if there are LANES or more, and otherwise over sequences if the
    tile has lanes.
    """
    n = tile.job.results.paths.n
    if n >= LANES:
        _across_paths(tile, n)
    elif tile.variant.lanes == LANES:
        for path in range(n):
            _across_sequences(tile, n, path)
    else:
        _one_at_a_time(tile, n)
