"""The backward recursion, with the posteriors and the expected counts that come of it.

    ahead[t] = beta[t] * frames[t]          gamma[t] = alpha[t] * beta[t]
    beta[t - 1] = transitions @ ahead[t]    xi[t - 1] = alpha[t - 1] x ahead[t] * transitions

The frames hold alpha's scales, so scaled gamma and xi need no normalising. Xi is never stored.
"""

from typing import Any

from .algebra import blocks_of, from_plain, product, times, to_plain, weigh
from .machine.cpu import WIDTH
from .machine.jit import Callback, inline
from .machine.simd import fma, where
from .machine.structs import Floats, rest
from .machine.tracing import lanewise
from .tile import Tile, vector_at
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
    """From beta at the block's last step to beta before its first. `ahead` replaces `frames`."""
    way, rows, steps, back = tile.way, tile.rows, tile.steps, tile.job.chain.back
    alpha, beta, gamma, ahead = tile.alpha, tile.beta, tile.gamma, tile.frames
    weights, stride, first_end = tile.back_weights, tile.back_stride, tile.shortest - tile.t0
    value = block_of(way, way.zero)
    for s in range(steps, -1, -1):
        vector = rest(ahead, s * rows * way.lanes)
        for block in range(blocks_of(way, rows)):
            i = block * way.states
            if s == steps:
                b = load_block(way, beta, i)
            else:
                b = product(way, back, rest(weights, s * stride), block, vector, value)
            if s == 0:
                store_block(way, beta, i, b)
                continue
            if s >= first_end:  # beta is zero in a lane until its piece's last step
                is_last = load_row(way, tile.last, 0) == tile.t0 + s - 1
                b = where(is_last, load_block(way, tile.exit, i), b)
            at = (s - 1) * rows + i
            store_block(way, gamma, at, times(way, load_block(way, alpha, at + rows), b))
            value = times(way, load_block(way, ahead, at), b)
            store_block(way, ahead, at, value)


@inline
def normalise(way: Way, tile: Tile, vector: Floats, target: Floats) -> Any:
    """Plain probabilities that add up to the piece's weight, or zeros. Returns the factor."""
    scale, mass = weigh(way, vector, tile.rows)
    factor = where(mass > 0.0, load_row(way, tile.weights, 0) / mass, 0.0)
    for i in range(0, tile.rows, way.states):
        plain = to_plain(way, times(way, load_block(way, vector, i), scale))
        store_block(way, target, i, plain * factor)
    return times(way, scale, from_plain(way, factor))


@Callback
def leave_log_space(tile: Tile) -> None:
    """Logarithms far from zero drift as they are rounded, so each step is normalised anew."""
    way = tile.way
    for s in range(tile.steps):
        gamma, ahead = vector_at(way, tile, tile.gamma, s), vector_at(way, tile, tile.frames, s)
        drift = normalise(way, tile, gamma, gamma)
        for i in range(0, tile.rows, way.states):
            store_block(way, ahead, i, load_block(way, ahead, i) + drift)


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
        return fma(alpha, ahead, total)  # the caller brings the weight in, once
    return total + to_plain(way, alpha + weight + ahead)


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
            ahead = load_block(way, rest(tile.frames, s * rows * way.lanes + lane), block * states)
            ta = _add_pairs(way, ta, load_row(way, alpha, ia), wa, ahead)
            tb = _add_pairs(way, tb, load_row(way, alpha, ib), wb, ahead)
            tc = _add_pairs(way, tc, load_row(way, alpha, ic), wc, ahead)
            td = _add_pairs(way, td, load_row(way, alpha, id_), wd, ahead)
    collect(way, counts, a * states, ta)
    if link + 1 < stop:
        collect(way, counts, b * states, tb)
    if link + 2 < stop:
        collect(way, counts, c * states, tc)
    if link + 3 < stop:
        collect(way, counts, d * states, td)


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
