"""k-means with a point in each lane (Arthur and Vassilvitskii, 2007; Lloyd, 1982).

`points` is tiles of d + 1 rows: the features, then a weight that is 0 for padding. `n_ambiguous`
counts the near ties, which rounding may have decided, and the clusters that were empty.
"""

from typing import Any

import numpy as np

from ..machine.arrays import Floats
from ..machine.cpu import LANES
from ..machine.jit import Entry, inline, kernel
from ..machine.simd import any_lane, fma, lane_sum, load, maximum, minimum, splat, store, where

CLOSE = 1e-10
"""Two totals count as tied if they differ by less than this fraction."""
GIVEN_CENTRES = -1
"""Passed as `first`, to say that `centres` already holds the starting centres."""

_GOLDEN = (5**0.5 - 1) / 2


@Entry
def fold(rows: Floats, d: int, jitter: float, phase: float, points: Floats) -> None:
    """Lay out C-ordered rows as `points`. The padding repeats the first row.

    Each value is raised by up to `jitter`, in a low-discrepancy pattern that begins at `phase`.
    """
    n = len(rows) // d
    for j in range(d):
        turn = _GOLDEN * np.sqrt(j + 1.0)
        for first in range(0, n, LANES):
            for lane in range(LANES):
                is_real = first + lane < n
                row = first + lane if is_real else 0
                angle = phase + turn * row
                jittered = rows[np.uintp(row * d + j)] + jitter * (angle - np.floor(angle))
                points[np.uintp(first * (d + 1) + j * LANES + lane)] = jittered
                points[np.uintp(first * (d + 1) + d * LANES + lane)] = 1.0 if is_real else 0.0


@inline
def _distance(points: Floats, d: int, tile: int, centres: Floats, k: int) -> Any:
    """The squared distance from each point of a tile to centre k."""
    total = splat(0.0)
    for j in range(d):
        gap = load(points, tile * (d + 1) + j) - centres[k * d + j]
        total = fma(gap, gap, total)
    return total


@inline
def _place(points: Floats, d: int, point: int, centres: Floats, k: int) -> None:
    """Make this point centre k."""
    for j in range(d):
        centres[k * d + j] = points[(point // LANES * (d + 1) + j) * LANES + point % LANES]


@inline
def _potential(points: Floats, d: int, centres: Floats, k: int, nearest: Floats, keep: bool) -> Any:
    """The sum of squared distances to the nearest centre, once centre k is added.

    `nearest` holds each point's squared distance without centre k. With `keep`, it is updated.
    """
    total = splat(0.0)
    for tile in range(len(nearest) // LANES):
        square = _distance(points, d, tile, centres, k) * load(points, tile * (d + 1) + d)
        square = minimum(square, load(nearest, tile))
        total = total + square
        if keep:
            store(nearest, tile, square)
    return lane_sum(total)


@inline
def _reach(nearest: Floats, target: float) -> int:
    """The first point at which the running sum of `nearest` reaches `target`."""
    point = 0
    while point + LANES < len(nearest):
        whole_tile = lane_sum(load(nearest, point // LANES))
        if whole_tile >= target:
            break
        point, target = point + LANES, target - whole_tile
    while point + 1 < len(nearest) and nearest[point] < target:
        point, target = point + 1, target - nearest[point]
    return point


@kernel
def _seed(
    points: Floats, d: int, first: int, uniforms: Floats, centres: Floats, nearest: Floats
) -> int:
    """Choose the starting centres by greedy k-means++, and return the number of near ties.

    Each centre after the first is the best of a few points, which are drawn with probabilities
    proportional to their squared distances from the nearest centre.
    """
    n_centres = len(centres) // d
    trials = len(uniforms) // max(n_centres - 1, 1)
    for tile in range(len(nearest) // LANES):
        store(nearest, tile, splat(np.inf))
    best, potential, n_ambiguous = first, 0.0, 0
    for k in range(n_centres):
        least = np.inf
        for trial in range(trials if k else 0):
            point = _reach(nearest, uniforms[(k - 1) * trials + trial] * potential)
            _place(points, d, point, centres, k)
            total = _potential(points, d, centres, k, nearest, False)
            if abs(total - least) <= CLOSE * potential and point != best:
                n_ambiguous += 1
            if total < least:
                best, least = point, total
        _place(points, d, best, centres, k)
        potential = _potential(points, d, centres, k, nearest, True)
    return n_ambiguous


@inline
def _assign(
    points: Floats, d: int, margin: float, centres: Floats, sums: Floats, labels: Floats
) -> Any:
    """Label the points, and add up each cluster's rows lane by lane.

    Returns the inertia, and whether some point's two least squared distances differ by less than
    `margin`.
    """
    n_centres = len(centres) // d
    for row in range(len(sums) // LANES):
        store(sums, row, splat(0.0))
    inertia, least_gap = splat(0.0), splat(np.inf)
    for tile in range(len(labels) // LANES):
        least, next_least, label = splat(np.inf), splat(np.inf), splat(0.0)
        for k in range(n_centres):
            square = _distance(points, d, tile, centres, k)
            label = where(square < least, splat(float(k)), label)
            next_least, least = minimum(next_least, maximum(square, least)), minimum(square, least)
        weight = load(points, tile * (d + 1) + d)
        inertia = fma(least, weight, inertia)
        least_gap = minimum(next_least - least, least_gap)
        store(labels, tile, label)
        for k in range(n_centres):
            share = where((label > k - 0.5) & (label < k + 0.5), weight, splat(0.0))
            for j in range(d + 1):
                row = k * (d + 1) + j
                store(sums, row, fma(share, load(points, tile * (d + 1) + j), load(sums, row)))
    return lane_sum(inertia), any_lane(least_gap < margin)


@Entry
def cluster(
    points: Floats,
    d: int,
    first: int,
    uniforms: Floats,
    max_steps: int,
    tolerance: float,
    margin: float,
    centres: Floats,
    sums: Floats,
    labels: Floats,
) -> tuple[float, int]:
    """Run k-means as `Points.kmeans` describes. Returns the inertia and `n_ambiguous`."""
    moved, steps, n_ambiguous = np.inf, 0, 0
    if first != GIVEN_CENTRES:
        n_ambiguous = _seed(points, d, first, uniforms, centres, labels)
    while True:
        inertia, is_close = _assign(points, d, margin, centres, sums, labels)
        if is_close:
            n_ambiguous += 1
        if moved <= tolerance or steps == max_steps:
            return inertia, n_ambiguous
        moved, steps = 0.0, steps + 1
        for k in range(len(centres) // d):
            size = lane_sum(load(sums, k * (d + 1) + d))
            if size == 0:
                n_ambiguous += 1
                continue
            for j in range(d):
                mean = lane_sum(load(sums, k * (d + 1) + j)) / size
                moved += (mean - centres[k * d + j]) ** 2
                centres[k * d + j] = mean
