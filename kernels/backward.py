"""The backward recursion, with the posteriors and the expected counts that come of it.

    ahead[t] = beta[t] * frames[t] * scales[t]        gamma[t] = alpha[t] * beta[t]
    beta[t - 1] = transitions @ ahead[t]              xi[t - 1] = alpha[t - 1] x ahead[t] * transitions

With alpha's own scales, gamma and xi need no normalising. Xi is summed and never stored.
"""

from typing import Any

from .algebra import product, times, to_plain, weigh
from .cpu import WIDTH
from .jit import Callback, inline
from .simd import fma, where
from .structs import Floats, rest
from .tile import Tile, copy, vector_at
from .tracing import lanewise
from .ways import (
    SCALED,
    Way,
    block_of,
    collect,
    load_block,
    load_row,
    narrowed,
    spread,
    store_block,
)

_SOURCES_IN_CACHE = 64


@Callback
def backward(tile: Tile) -> None:
    way, rows, t0, back = tile.way, tile.rows, tile.t0, tile.job.chain.back
    alpha, beta, gamma, ahead, frames = tile.alpha, tile.beta, tile.gamma, tile.ahead, tile.frames
    copy(beta, vector_at(way, tile, beta, tile.steps), rows * way.lanes)
    for s in range(tile.steps - 1, -1, -1):
        here, after = s * rows, (s + 1) * rows
        if t0 + s >= tile.shortest - 1:  # beta is zero in a lane until its piece's last step
            is_last = load_row(way, tile.last, 0) == t0 + s
            for i in range(0, rows, way.states):
                b = where(is_last, load_block(way, tile.exit, i), load_block(way, beta, after + i))
                store_block(way, beta, after + i, b)
        scale = load_row(way, tile.scales, s)
        for i in range(0, rows, way.states):
            b = load_block(way, beta, after + i)
            store_block(way, gamma, here + i, times(way, load_block(way, alpha, after + i), b))
            frame = times(way, load_block(way, frames, here + i), scale)
            store_block(way, ahead, here + i, times(way, frame, b))
        weights = rest(tile.back_weights, s * tile.back_stride)
        vector = vector_at(way, tile, ahead, s)
        for block in range(len(back.bounds) - 1):
            value = product(way, back, weights, block, vector)
            store_block(way, beta, here + block * way.states, value)


@inline
def normalise(way: Way, tile: Tile, vector: Floats, target: Floats) -> None:
    """Plain probabilities that add up to the piece's weight, or zeros."""
    scale, mass = weigh(way, vector, tile.rows)
    factor = where(mass > 0.0, load_row(way, tile.weights, 0) / mass, 0.0)
    for i in range(0, tile.rows, way.states):
        plain = to_plain(way, times(way, load_block(way, vector, i), scale))
        store_block(way, target, i, plain * factor)


@Callback
def leave_log_space(tile: Tile) -> None:
    for s in range(tile.steps):
        gamma = vector_at(tile.way, tile, tile.gamma, s)
        normalise(tile.way, tile, gamma, gamma)


@Callback
def count_ends(tile: Tile) -> None:
    """The expected numbers of sequences that start, and that end, in each state."""
    way, rows = tile.way, tile.rows
    if tile.t0:
        return
    opens, closes = load_row(way, tile.opens, 0) > 0.0, load_row(way, tile.closes, 0) > 0.0
    for i in range(0, rows, way.states):
        collect(way, tile.counts, i, where(opens, load_block(way, tile.gamma, i), 0.0))
        joint = times(way, load_block(way, tile.final, i), load_block(way, tile.exit, i))
        collect(way, tile.counts, rows + i, where(closes, to_plain(way, joint), 0.0))


@lanewise
def _add_pairs(way: Way, total: Any, alpha: Any, weight: Any, ahead: Any) -> Any:
    if way.algebra == SCALED:
        return fma(alpha, ahead, total)  # `_weighted` brings the weight in, once
    return total + to_plain(way, alpha + weight + ahead)


@lanewise
def _weighted(way: Way, total: Any, weight: Any) -> Any:
    return total * weight if way.algebra == SCALED else total


@inline
def _count_four_links(tile: Tile, counts: Floats, block: int, link: int, stop: int) -> None:
    """Four at once share their loads of `ahead`. Any at or past `stop` are dropped."""
    way, rows, into = narrowed(tile.way), tile.rows, tile.job.chain.into
    states = way.states
    a, b, c, d = link, min(link + 1, stop - 1), min(link + 2, stop - 1), min(link + 3, stop - 1)
    ia, ib, ic, id_ = into.sources[a], into.sources[b], into.sources[c], into.sources[d]
    wa, wb = spread(way, into.weights, a * states), spread(way, into.weights, b * states)
    wc, wd = spread(way, into.weights, c * states), spread(way, into.weights, d * states)
    ta = tb = tc = td = block_of(way, 0.0)
    for s in range(tile.steps):
        for lane in range(0, way.lanes, WIDTH):
            alpha = rest(tile.alpha, s * rows * way.lanes + lane)
            ahead = load_block(way, rest(tile.ahead, s * rows * way.lanes + lane), block * states)
            ta = _add_pairs(way, ta, load_row(way, alpha, ia), wa, ahead)
            tb = _add_pairs(way, tb, load_row(way, alpha, ib), wb, ahead)
            tc = _add_pairs(way, tc, load_row(way, alpha, ic), wc, ahead)
            td = _add_pairs(way, td, load_row(way, alpha, id_), wd, ahead)
    collect(way, counts, a * states, _weighted(way, ta, wa))
    if link + 1 < stop:
        collect(way, counts, b * states, _weighted(way, tb, wb))
    if link + 2 < stop:
        collect(way, counts, c * states, _weighted(way, tc, wc))
    if link + 3 < stop:
        collect(way, counts, d * states, _weighted(way, td, wd))


@Callback
def count_links(tile: Tile) -> None:
    """The expected number of times that each transition is taken, into the steps of the block."""
    bounds, counts = tile.job.chain.into.bounds, rest(tile.counts, 2 * tile.rows)
    done, is_more = 0, True
    while is_more:  # a few sources at a time, whose alpha stays in cache from block to block
        is_more = False
        for block in range(len(bounds) - 1):
            first = bounds[block] + done
            stop = min(first + _SOURCES_IN_CACHE, bounds[block + 1])
            for link in range(first, stop, 4):
                _count_four_links(tile, counts, block, link, stop)
            is_more |= stop < bounds[block + 1]
        done += _SOURCES_IN_CACHE
