"""What missing values change in `correlated`, which took them to lie at the group's centre.

With P the precision matrix, M the missing features and u = (P (x - mean))[M], the marginal's
squared distance is less by u' P[M, M]^-1 u, and its log determinant is more by that of P[M, M].
Given the rest, x[M] has the covariance P[M, M]^-1, and a mean that is less by P[M, M]^-1 u.

Each observation has its own M, so here a register holds a *chunk* of WIDTH states.
The table is, by chunk: 1 for a real state and 0 for padding; the centres, the centres of the
moments, and P (mean - centre), each (D,); then P (D, D).
The sums are, by chunk: the missing values' first moments and their conditional variances, each
(D,); then a matrix (D, D) which, with its transpose, completes the second moments.
When all states form one group, all chunks share one P and one such matrix.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ..cpu import LANES, WIDTH
from ..elementary import log
from ..simd import fma, where
from ..tracing import Vector
from .loops import Integer, each_lane, lanes_of, span, when
from .sums import any_seen, seen_or_zero
from .views import Block, View, integer, real


class _Gap(NamedTuple):
    """One observation that lacks some values, and one chunk of states."""

    x: View
    frames: View
    chunk: Integer
    m: Any
    places: View
    """The m missing features."""
    system: View
    """(m, m + 1): P[M, M], and u."""
    is_real: Vector
    centre: View
    pivot: View


def _matrices(shelf: Any, block: Block, n_groups: Integer) -> View:
    view = shelf.take(_n_chunks(block), block.width, block.width, item=WIDTH)
    is_apart = (n_groups - 1).at_most(n_groups // n_groups)
    return replace(view, strides=(view.strides[0] * is_apart, *view.strides[1:]))


def _n_chunks(block: Block) -> Integer:
    return (block.n_states + (WIDTH - 1)) // WIDTH


def _incomplete(block: Block, s: Integer, places: View) -> Iterator[tuple[Integer, Any]]:
    """The lanes that lack some values but not all, and how many; `places` then says which.

    Those that lack one, or two, are found in vectors and get unrolled code of their own.
    """
    count, last, before = (block.total() for _ in range(3))
    for d in span(block.width):
        x = block.features[s, d]
        count.add(where(x != x, 1.0, 0.0))
        before.set(where(x != x, last.value, before.value))
        last.set(where(x != x, real(d), last.value))
    found = block.scratch.take(3, item=LANES)
    found[0], found[1], found[2] = last.value, before.value, count.value
    n = where(count.value < real(block.width), count.value, 0.0)
    for m in (1, 2):
        for lane in each_lane(n == m):
            for a in range(m):
                places[a] = found.at_lane(lane)[a]
            yield lane, m
    for lane in each_lane(n > 2.0):
        listed = block.total(WIDTH)
        for d in span(block.width):
            x = block.features.at_lane(lane)[s, d]
            places[integer(listed.value)] = real(d)
            listed.add(where(x != x, 1.0, 0.0))
        yield lane, integer(found.at_lane(lane)[2])


def _gaps(block: Block, n_groups: Integer) -> Iterator[_Gap]:
    n_chunks, d, take = _n_chunks(block), block.width, block.table.take
    is_real = take(n_chunks, item=WIDTH)
    centres, pivots, pulls = (take(n_chunks, d, item=WIDTH) for _ in range(3))
    precisions = _matrices(block.table, block, n_groups)
    places, memory = block.scratch.take(d * WIDTH), block.scratch.take(d, d, item=WIDTH)
    for s in span(block.steps):
        for lane, m in _incomplete(block, s, places):
            x, frames = block.features.at_lane(lane)[s], block.frames.at_lane(lane)[s]
            system = replace(memory, strides=((m + 1) * WIDTH, WIDTH))
            for chunk in span(n_chunks):
                for a in span(m):
                    feature = integer(places[a])
                    row, u = precisions[chunk, feature], block.total(WIDTH)
                    for j in span(d):
                        u.add(row[j], seen_or_zero(x[j], x[j] - centres[chunk, j], True))
                    system[a, m] = u.value - pulls[chunk, feature]
                    for b in span(m):
                        system[a, b] = row[integer(places[b])]
                own = is_real[chunk], centres[chunk], pivots[chunk]
                yield _Gap(x, frames, chunk, m, places, system, *own)


def _subtract_row(gap: _Gap, a: Any, p: Any, factor: Vector, first: Any) -> None:
    for b in span(first, gap.m + 1):
        gap.system[a, b] = fma(factor * -1.0, gap.system[p, b], gap.system[a, b])


def correct_densities(block: Block, n_groups: Integer) -> None:
    gains = block.scratch.take(1, item=WIDTH)
    for gap in _gaps(block, n_groups):
        system, gain = gap.system, block.total(WIDTH)
        for p in span(gap.m):  # Gaussian elimination
            inverse, u = 1.0 / system[p, p], system[p, gap.m]
            gain.add(fma(u * inverse, u, log(inverse * (2 * math.pi))))
            for a in span(p + 1, gap.m):
                _subtract_row(gap, a, p, system[a, p] * inverse, p + 1)
        gains[0] = where(gain.value < math.inf, 0.5 * gain.value, 0.0)
        first = gap.chunk * WIDTH
        for i in span(first, (first + WIDTH).at_most(block.n_states)):
            gap.frames[i] = gap.frames[i] + gains.at_lane(i - first)[0]
    for s in span(block.steps):
        is_seen = any_seen(block, block.features[s])
        with when(lanes_of(is_seen) != (1 << LANES) - 1):
            for i in span(block.n_states):
                block.frames[s, i] = where(is_seen, block.frames[s, i], 0.0)


def _invert(block: Block, gap: _Gap) -> None:
    """Gauss-Jordan elimination in place, which leaves P[M, M]^-1 and its product with u."""
    system = gap.system
    for p in span(gap.m):
        inverse = 1.0 / system[p, p]
        system[p, p] = block.constant(1.0, WIDTH)
        for b in span(gap.m + 1):
            system[p, b] = system[p, b] * inverse
        for others in (span(p), span(p + 1, gap.m)):
            for a in others:
                factor, system[a, p] = system[a, p], block.constant(0.0, WIDTH)
                _subtract_row(gap, a, p, factor, 0)


def correct_moments(block: Block, n_groups: Integer) -> None:
    first, guessed = (block.sums.take(_n_chunks(block), block.width, item=WIDTH) for _ in range(2))
    second = _matrices(block.sums, block, n_groups)
    for gap in _gaps(block, n_groups):
        x, chunk, m, system = gap.x, gap.chunk, gap.m, gap.system
        _invert(block, gap)
        states = [(chunk * WIDTH + i).at_most(block.n_states - 1) for i in range(WIDTH)]
        weight = gap.frames.gathered(states) * gap.is_real
        for a in span(m):
            d = integer(gap.places[a])
            system[a, m] = gap.centre[d] - gap.pivot[d] - system[a, m]
        for a in span(m):
            d = integer(gap.places[a])
            row, weighted = second[chunk, d], weight * system[a, m]
            first[chunk, d] = first[chunk, d] + weighted
            guessed[chunk, d] = fma(weight, system[a, a], guessed[chunk, d])
            for j in span(block.width):
                row[j] = fma(weighted, seen_or_zero(x[j], x[j] - gap.pivot[j], True), row[j])
            for b in span(m):
                j = integer(gap.places[b])
                row[j] = fma(fma(weighted, system[b, m], weight * system[a, b]), 0.5, row[j])
