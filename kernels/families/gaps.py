"""Corrections for missing values in correlated.py, which treats them as the group's centre.

With P the precision matrix, M the missing features and u = (P (x - mean))[M], the marginal's
squared distance is less by u' P[M, M]^-1 u, and its log determinant is more by that of P[M, M].
Given the rest, x[M] has the covariance P[M, M]^-1, and a mean that is less by P[M, M]^-1 u.

Each observation has its own M, so observations cannot share a register. Here a register holds a
*chunk* of WIDTH states instead. There are C chunks, and S sets of their matrices. S is C, or only 1
if all states form one group.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ..machine.algebra import Matrix, add_multiple, gram_of_lower
from ..machine.arrays import Floats
from ..machine.cpu import LANES, WIDTH
from ..machine.elementary import log
from ..machine.jit import inline, kernel
from ..machine.loops import Integer, Variable, each_lane, groups, lanes_of, span, when
from ..machine.simd import fma, where
from ..machine.tracing import Vector
from .layout import Layout
from .sums import any_seen, seen_or_zero
from .views import Block, View, bits, integer, real

TABLE = Layout(
    is_real="C, W",  # 0 for padding
    chunk_centres="C, D, W",
    chunk_moment_centres="C, D, W",
    weighted_means="C, D, W",  # P (mean - centre)
    precisions="S, D, D, W",
)
SUMS = Layout(
    missing_first="C, D, W",
    # [:, d, 0] is row d of a matrix which, with its transpose, completes the second moments.
    # [:, d, 1] is row d of the upper triangle of the conditional covariances.
    missing_second="S, D, 2, D, W",
)


class _Gap(NamedTuple):
    """One observation that lacks some values, and one chunk of states."""

    x: View
    likelihoods: View
    posteriors: View
    chunk: Integer
    m: Any
    places: View
    """The m missing features."""
    system: View
    """The lower triangle of P[M, M], bordered by u in row m."""
    column: View
    is_real: Vector
    centre: View
    moment_centre: View


def _lengths(block: Block, n_groups: Integer) -> dict[str, Integer]:
    return {"C": _n_chunks(block), "S": (n_groups > 1).choose(_n_chunks(block), 1)}


def _by_chunk(matrices: View, n_groups: Integer) -> View:
    """The S sets of matrices, indexed by chunk. With one group, every chunk gets the same set."""
    first, *others = matrices.strides
    return replace(matrices, strides=((n_groups > 1).choose(first, 0), *others))


def _n_chunks(block: Block) -> Integer:
    return (block.n_states + (WIDTH - 1)) // WIDTH


def _incomplete(block: Block, s: Integer, places: View) -> Iterator[tuple[Integer, Any]]:
    """Yield each lane that lacks some values but not all, with the number that it lacks.

    At each yield, `places` holds the missing features in descending order. Lanes that lack one
    value, or two, get unrolled code of their own.
    """
    count, last = block.total(), block.total()
    # A linked list: earlier[d] is the last missing feature before d, in each lane.
    earlier = block.scratch.take(block.width + 2, item=LANES)
    for d in span(block.width):
        x = block.features[s, d]
        count.add(where(x != x, 1.0, 0.0))
        earlier[d] = last.value
        last.set(where(x != x, bits(d), last.value))
    earlier[block.width], earlier[block.width + 1] = last.value, count.value
    n = where(count.value < real(block.width), count.value, 0.0)
    for known in (1, 2, None):
        for lane in each_lane(n == known if known else n > 2.0):
            chain, d = earlier.at_lane(lane), block.width
            m = known or integer(chain[d + 1])
            places[0] = chain[d]
            for a in span(1, m):
                places[a] = chain[places.whole(a - 1)]
            yield lane, m


def _gaps(block: Block, n_groups: Integer) -> Iterator[_Gap]:
    """Yield a `_Gap`, with its `system` filled in, for each incomplete observation and chunk."""
    n_chunks, d = _n_chunks(block), block.width
    table = block.take_table(TABLE, **_lengths(block, n_groups))
    centres, weighted_means = table.chunk_centres, table.weighted_means
    precisions = _by_chunk(table.precisions, n_groups)
    places, column, memory = (block.scratch.take(n, item=WIDTH) for n in (d, d, d * d))
    places = places.at_lane(0)
    for s in span(block.steps):
        for lane, m in _incomplete(block, s, places):
            views = block.features, block.likelihoods, block.posteriors
            x, likelihoods, posteriors = (view.at_lane(lane)[s] for view in views)
            system = replace(memory, strides=((m + 1) * WIDTH, WIDTH))
            for chunk in span(n_chunks):
                for some in groups(m):
                    rows = [precisions[chunk, places.whole(a)] for a in some]
                    totals = [Variable(weighted_means[chunk, places.whole(a)] * -1.0) for a in some]
                    for j in span(d):
                        offset = seen_or_zero(x[j], x[j] - centres[chunk, j], True)
                        for row, u in zip(rows, totals):
                            u.add(row[j], offset)
                    for a, u in zip(some, totals):
                        system[m, a] = u.value
                for a in span(m):
                    for b in span(a + 1):
                        system[a, b] = precisions[chunk, places.whole(a), places.whole(b)]
                system[m, m] = block.constant(0.0, WIDTH)
                own = table.is_real[chunk], centres[chunk], table.chunk_moment_centres[chunk]
                yield _Gap(x, likelihoods, posteriors, chunk, m, places, system, column, *own)


def _sweep(gap: _Gap, inverts: bool) -> Iterator[Vector]:
    """Eliminate each missing feature, and yield the reciprocal of its pivot.

    That leaves -u' P[M, M]^-1 u in the corner. With `inverts` (the sweep operator), it also leaves
    -P[M, M]^-1, bordered by P[M, M]^-1 u.
    """
    system, column, m = gap.system, gap.column, gap.m
    for p in span(m):
        first, inverse = 0 if inverts else p + 1, 1.0 / system[p, p]
        for a in span(first, m + 1):
            column[a] = system[_lower(a, p)]
        for a in span(first, m + 1):
            factor = column[a] * (inverse * -1.0)
            for b in span(first, a + 1):
                system[a, b] = fma(factor, column[b], system[a, b])
        if inverts:
            for a in span(m + 1):
                system[_lower(a, p)] = column[a] * inverse
            system[p, p] = inverse * -1.0
        yield inverse


def _lower(a: Any, b: Any) -> tuple[Any, Any]:
    """The index of entry (a, b) of a symmetric matrix that is stored as its lower triangle."""
    less = min(a, b) if isinstance(a, int) else a.at_most(b)
    return a + b - less, less


def correct_densities(block: Block, n_groups: Integer) -> None:
    """Turn the log-densities of incomplete observations into those of their observed values."""
    gains = block.scratch.take(1, item=WIDTH)
    for gap in _gaps(block, n_groups):
        logs = block.total(WIDTH)
        for inverse in _sweep(gap, inverts=False):
            logs.add(log(inverse * (2 * math.pi)))
        gain = logs.value - gap.system[gap.m, gap.m]
        gains[0] = where(gain < math.inf, 0.5 * gain, 0.0)
        first = gap.chunk * WIDTH
        for i in span(first, (first + WIDTH).at_most(block.n_states)):
            gap.likelihoods[i] = gap.likelihoods[i] + gains.at_lane(i - first)[0]
    for s in span(block.steps):
        is_seen = any_seen(block, block.features[s])
        with when(lanes_of(is_seen) != (1 << LANES) - 1):
            for i in span(block.n_states):
                block.likelihoods[s, i] = where(is_seen, block.likelihoods[s, i], 0.0)


def correct_moments(block: Block, n_groups: Integer) -> None:
    """Add the missing values' conditional moments to this file's `SUMS`."""
    sums = block.take_sums(SUMS, **_lengths(block, n_groups))
    first, second = sums.missing_first, _by_chunk(sums.missing_second, n_groups)
    for gap in _gaps(block, n_groups):
        x, chunk, m, system, values = gap.x, gap.chunk, gap.m, gap.system, gap.column
        for _ in _sweep(gap, inverts=True):
            pass
        states = [(chunk * WIDTH + i).at_most(block.n_states - 1) for i in range(WIDTH)]
        weight = gap.posteriors.gathered(states) * gap.is_real
        for a in span(m):
            d = gap.places.whole(a)
            values[a] = gap.centre[d] - gap.moment_centre[d] - system[m, a]
            row, imputed, weighted = second[chunk, d, 0], second[chunk, d, 1], weight * values[a]
            first[chunk, d] = first[chunk, d] + weighted
            for b in span(a + 1):  # `places` descends
                j = gap.places.whole(b)
                row[j] = fma(weighted, values[b], row[j])
                imputed[j] = imputed[j] - weight * system[a, b]
            row[d] = fma(weighted * values[a], -0.5, row[d])
        for some in groups(m):
            rows = [(second[chunk, gap.places.whole(a), 0], weight * values[a]) for a in some]
            for j in span(block.width):
                offset = seen_or_zero(x[j], x[j] - gap.moment_centre[j], True)
                for row, weighted in rows:
                    row[j] = fma(weighted, offset, row[j])


# The scalar kernels take views of `correlated`'s whole table, or of its whole sums.


@inline
def chunk_lengths(n_states: int, n_groups: int) -> tuple[int, int]:
    """C, the number of chunks, and S, the number of sets of matrices."""
    n_chunks = (n_states + WIDTH - 1) // WIDTH
    return n_chunks, n_chunks if n_groups > 1 else 1


@kernel
def pack_chunks(table: Any, n_matrices: int, precision: Matrix, weighted_mean: Floats) -> None:
    """Write this file's part of the table from the rest. The last two arguments are workspace.

    With W a whitener, P = W' W, and P (mean - centre) is W' times the whitened mean.
    """
    n_states, width = table.means.shape
    for place in range(table.is_real.size):
        chunk, lane, i = place // WIDTH, place % WIDTH, min(place, n_states - 1)
        group = i // (n_states // len(table.whiteners))
        whitener = table.whiteners[group]
        if place == i and i % (n_states // n_matrices) == 0:
            gram_of_lower(whitener, precision)
        for d in range(width):
            weighted_mean[d] = 0.0
            add_multiple(weighted_mean, table.means[i, d], whitener[d], 0, d + 1)
        table.is_real[chunk, lane] = 1.0 if place == i else 0.0
        for d in range(width):
            table.chunk_centres[chunk, d, lane] = table.centres[group, d]
            table.chunk_moment_centres[chunk, d, lane] = table.moment_centres[group, d]
            table.weighted_means[chunk, d, lane] = weighted_mean[d]
            if chunk < len(table.precisions):
                for j in range(width):
                    table.precisions[chunk, d, j, lane] = precision[d, j]


@kernel
def add_missing_moments(sums: Any, place: int, second: Matrix, imputed: Matrix) -> None:
    """Add the missing values' sums at `place`, a lane of a chunk, to two lower triangles.

    `second` gets the second moments, and `imputed` the part of them that is conditional covariance.
    """
    own, lane = sums.missing_second[place // WIDTH], place % WIDTH
    conditional_trace = 0.0
    for d in range(len(second)):
        conditional_trace += own[d, 1, d, lane]
    if conditional_trace == 0:  # Nothing was missing.
        return
    for a in range(len(second)):
        for b in range(a + 1):
            second[a, b] += own[a, 0, b, lane] + own[b, 0, a, lane] + own[b, 1, a, lane]
            imputed[a, b] += own[b, 1, a, lane]
