"""Kernels for `StayOrJump`.

Across a gap d, state i jumps with probability 1 - exp(-rates[i] d) to one of the targets. Jumps are
the events of a Poisson process, and the last event in the gap decides the state. With x = rates[i]
d, a transition that jumps has had x / (1 - exp(-x)) events on average. The sums are four rows with
an entry for each state: the transitions that stay in it, the jumps into it, its events, and the
time spent in it.

Models with few states use `fill` and `count`, which work on whole matrices. Their table holds the
rates, the targets and the targets' logarithms. Models with many states use the stages further down,
with recursions/pool.py.
"""

from typing import Any

import numpy as np

from ..driver.tile import Tile, vector_at
from ..machine.arrays import rest
from ..machine.cpu import LANES
from ..machine.elementary import exp, log
from ..machine.jit import Callback, inline
from ..machine.simd import fma, lane_sum, load, minimum, splat, store, where
from ..machine.tracing import lanewise
from ..recursions.pool import JUMP, STAY, fill_pool, through, weights
from ..recursions.semirings import from_plain, plus, times, to_plain
from ..recursions.variants import (
    LOG,
    MAX,
    SCALED,
    Variant,
    collect,
    load_panel,
    load_row,
    panel_of,
    spread,
    store_panel,
    store_row,
)
from ..recursions.viterbi import LEAST, record_entry_state
from .protocol import TransitionBlock, cell
from .stages import read_covariates

STAYS, ARRIVALS, EVENTS, TIME, N_SUMS = range(5)
_LOGS = Variant(LOG, 1, LANES)
_MOST_EVENTS = 1e300


@lanewise
def _chance_of_jumping(x: Any) -> Any:
    """1 - exp(-x), by its series where that would cancel."""
    series = 1.0
    for n in range(8, 1, -1):
        series = fma(x * (-1 / n), series, 1.0)
    return where(x < 0.04, x * series, 1.0 - exp(0.0 - x))


@lanewise
def _log_sum(a: Any, b: Any) -> Any:
    return plus(_LOGS, a, b)


@Callback
def fill(block: TransitionBlock) -> None:
    k = block.n_states
    rates, targets, log_targets = block.table, rest(block.table, k), rest(block.table, 2 * k)
    for s in range(block.steps):
        for i in range(k):
            x = minimum(load(block.covariates, s) * rates[i], _MOST_EVENTS)
            jump = log(_chance_of_jumping(x)) if block.in_logs else _chance_of_jumping(x)
            for j in range(k):
                weight = jump + log_targets[j] if block.in_logs else jump * targets[j]
                if i == j:
                    weight = _log_sum(weight, 0.0 - x) if block.in_logs else weight + exp(0.0 - x)
                store(block.matrices, cell(block, s, i, j), weight)


@Callback
def count(block: TransitionBlock) -> None:
    k, sums, arrivals = block.n_states, block.sums, block.scratch
    rates, targets = block.table, rest(block.table, k)
    for j in range(k):
        store(arrivals, j, splat(0.0))
    for i in range(k):
        stays = events = time = splat(0.0)
        for s in range(block.steps):
            gap = load(block.covariates, s)
            x = minimum(gap * rates[i], _MOST_EVENTS)
            jump, jumped, stayed = _chance_of_jumping(x), splat(0.0), splat(0.0)
            for j in range(k):
                xi = load(block.xi, cell(block, s, i, j))
                if i == j:
                    back = jump * targets[j]
                    share = where(back > 0.0, back / (back + exp(0.0 - x)), 0.0)
                    stayed, xi = xi * (1.0 - share), xi * share
                jumped = jumped + xi
                store(arrivals, j, load(arrivals, j) + xi)
            stays, time = stays + stayed, fma(gap, stayed + jumped, time)
            events = events + where(jump > 0.0, jumped * (x / jump), 0.0)
        sums[STAYS * k + i] += lane_sum(stays)
        sums[EVENTS * k + i] += lane_sum(events)
        sums[TIME * k + i] += lane_sum(time)
    for j in range(k):
        sums[ARRIVALS * k + j] += lane_sum(load(arrivals, j))


@inline
def _gap(variant: Variant, tile: Tile, s: int) -> Any:
    """Return the gap before step s. A lone piece's covariates are stored folded."""
    row = s % tile.depth * LANES + s // tile.depth if variant.lanes == 1 else s
    return load_row(variant, tile.covariates, row)


@inline
def _expected_events(variant: Variant, tile: Tile, s: int, i: int) -> Any:
    rates = spread(variant, tile.job.chain.pool.rates, i)
    return minimum(rates * _gap(variant, tile, s), _MOST_EVENTS)


@Callback
def make_weights(tile: Tile) -> None:
    """Write each step's weights of staying and of jumping, in the tile's semiring."""
    variant, pool, n = tile.variant, tile.job.chain.pool, tile.job.chain.pool.n_weights
    read_covariates(tile)
    for s in range(tile.steps):
        for i in range(0, n, variant.states):
            x = _expected_events(variant, tile, s, i)
            stay = exp(0.0 - x) if variant.semiring == SCALED else 0.0 - x
            jump = from_plain(variant, _chance_of_jumping(x))
            if variant.semiring == MAX:
                stay = _log_sum(stay, jump + spread(variant, pool.targets, i))
            if n == 1:
                store_panel(variant, tile.scratch, 0, stay)
                store_row(variant, tile.matrices, 2 * s + STAY, load_row(variant, tile.scratch, 0))
                store_panel(variant, tile.scratch, 0, jump)
                store_row(variant, tile.matrices, 2 * s + JUMP, load_row(variant, tile.scratch, 0))
            else:
                store_panel(variant, tile.matrices, (2 * s + STAY) * n + i, stay)
                store_panel(variant, tile.matrices, (2 * s + JUMP) * n + i, jump)


@Callback
def count_jumps(tile: Tile) -> None:
    """Add the block's expected stays, arrivals, events and time to the sums."""
    variant, rows, pools, sums = tile.variant, tile.rows, tile.xi, tile.transition_sums
    for s in range(tile.steps):
        fill_pool(tile, s, vector_at(variant, tile, tile.alpha, s), False)
        store_row(variant, pools, 2 * s, load_row(variant, tile.pool, 0))
        fill_pool(tile, s, vector_at(variant, tile, tile.ahead, s), True)
        store_row(variant, pools, 2 * s + 1, load_row(variant, tile.pool, 0))
    for i in range(0, rows, variant.states):
        stays = arrivals = events = time = panel_of(variant, 0.0)
        targets = spread(variant, tile.job.chain.pool.targets, i)
        for s in range(tile.steps):
            alpha = load_panel(variant, tile.alpha, s * rows + i)
            ahead = load_panel(variant, tile.ahead, s * rows + i)
            stay, jump = weights(variant, tile, s, STAY, i), weights(variant, tile, s, JUMP, i)
            entering = times(variant, load_row(variant, pools, 2 * s), targets)
            leaving = times(variant, alpha, load_row(variant, pools, 2 * s + 1))
            stayed = to_plain(variant, times(variant, times(variant, alpha, stay), ahead))
            jumped = to_plain(variant, times(variant, leaving, jump))
            x = _expected_events(variant, tile, s, i)
            stays = stays + stayed
            arrivals = arrivals + to_plain(variant, times(variant, entering, ahead))
            events = events + (leaving * x if variant.semiring == SCALED else exp(leaving + log(x)))
            time = fma(_gap(variant, tile, s), stayed + jumped, time)
        collect(variant, sums, STAYS * rows + i, stays)
        collect(variant, sums, ARRIVALS * rows + i, arrivals)
        collect(variant, sums, EVENTS * rows + i, events)
        collect(variant, sums, TIME * rows + i, time)


@Callback
def backtrack(tile: Tile) -> None:
    """Trace the Viterbi path back through the block.

    The other states are searched only where the best jump is at least as good as staying.
    """
    variant, targets = tile.variant, tile.job.chain.pool.targets
    for s in range(tile.steps - 1, -1, -1):
        fill_pool(tile, s, vector_at(variant, tile, tile.alpha, s), False)
        for lane in range(variant.lanes):
            if tile.t0 + s >= tile.lengths[lane]:
                continue
            state = np.intp(tile.state[lane])
            tile.path[s * variant.lanes + lane] = state
            if through(variant, tile, s, lane, state, state) > tile.pool[lane] + targets[state]:
                continue
            best = LEAST
            for i in range(tile.job.chain.n_states):
                x = through(variant, tile, s, lane, i, state)
                if x >= best:
                    best, tile.state[lane] = x, i
    record_entry_state(tile)
