"""First guesses of the state at each step. None depends on the units of the data.

Most guesses cluster a *view* of the data: an array with one feature vector for each step.
"""

from collections.abc import Iterator
from math import hypot

import numpy as np

from ...data.checks import Array
from ...data.packed import PackedSequences
from ...emissions.circle import from_mean_direction
from ...kernels.fitting.guesses import average
from ..clusters import Points

_CLUSTERED = 2000  # the most steps on which k-means places its centres
_LLOYD_STEPS = 10
_JITTER = 0.03
"""Noise that breaks ties in k-means.

Rounded data has many ties. Rounding errors would otherwise break them, and those depend on the
units.
"""
_BINS = 256  # the bins of a sequence's relative time, for finding change points
_EMBEDDING = 12  # the dimension of a symbol's random embedding
# An outlier lies more than _FAR times the width of the `_bulk` outside it. A column with fewer than
# _ENOUGH values has no outliers.
_FAR, _ENOUGH = 30, 30


def _bulk(known: Array) -> Array:
    """The range of all but the most extreme values."""
    known, tail = np.sort(known), min(1 + len(known) // 500, (len(known) - 1) // 2)
    return known[[tail, -1 - tail] if known[tail] < known[-1 - tail] else [0, -1]]


def outliers(values: Array) -> Array:
    """Which values lie very far from the rest of their column."""
    is_far = np.zeros(values.shape, bool)
    for own, column in zip(is_far.T, values.T):
        if len(known := column[~np.isnan(column)]) >= _ENOUGH:
            low, high = _bulk(known)
            own[:] = np.maximum(low - column, column - high) / _FAR > high - low
    return is_far


def _standardised(values: Array) -> Array:
    """Columns of mean 0 and variance 1, with outliers clipped and missing values at 0."""
    columns = np.zeros(values.shape[::-1])
    for column, raw in zip(columns, values.T):
        is_known = ~np.isnan(raw)
        if len(known := raw[is_known]) and known.min() < known.max():
            low, high = _bulk(known)
            kept = (known.clip(low, high) - low) / (high - low)
            column[is_known] = (kept - kept.mean()) / kept.std()
    return columns.T


def clusters(points: Array, k: int, is_careful: bool, rng: np.random.Generator) -> Array:
    """Each point's cluster, by k-means++.

    With `is_careful`, each centre is the best of several draws, and Lloyd's iteration follows.
    """
    n_draws = 4 if is_careful else 1
    uniforms = rng.random(1 + k * n_draws)
    sample = every = Points(points, _JITTER, uniforms.item(-1))
    if len(points) > _CLUSTERED:
        points = points[rng.integers(len(points), size=_CLUSTERED)]
        sample = Points(points, _JITTER, uniforms.item(-1))
    drawn = [int(uniform * len(points)) for uniform in uniforms[:n_draws].tolist()]
    # The most central of them comes first. The rounding keeps the units from deciding a tie.
    norms = [int(1e6 * hypot(*points[row].tolist()) ** 2 + 0.5) for row in drawn]
    first, others = drawn[norms.index(min(norms))], uniforms[n_draws:-1].reshape(-1, n_draws)
    found = sample.kmeans(first, others, _LLOYD_STEPS * is_careful)
    return (found if sample is every else every.nearest(found.centres)).labels.astype(np.intp)


def moving_averages(sums: Array, sequences: PackedSequences, rng: np.random.Generator) -> Array:
    """Moving averages from running `sums`, with a random width. They reveal persistent states."""
    (n, d), longest = sums.shape, min(max(len(sums) / 20, 1), 50)
    averages, reach = np.empty((n - 1, d)), round(longest ** rng.random())
    average.compiled(sums.ravel(), d, sequences.lengths, reach, averages.ravel())
    return averages


def running_sums(points: Array) -> Array:
    sums = np.zeros((len(points) + 1, points.shape[1]))
    points.cumsum(0, out=sums[1:])
    return sums


def _ranks(values: Array) -> Array:
    """The mid-ranks within each column, which separate small counts as well as large ones."""
    ranks = np.empty(values.shape)
    for own, column in zip(ranks.T, values.T):
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        own[:] = np.where(np.isnan(column), np.nan, (np.cumsum(counts) - counts / 2)[places])
    return ranks


def with_unit_vectors(values: Array, is_angle: Array) -> Array:
    """Each column of angles replaced by a cosine and a sine, about its mean direction.

    Rotating all the angles of a column therefore does not change the result.
    """
    angles = from_mean_direction(values[:, is_angle])
    return np.hstack([values[:, ~is_angle], np.cos(angles), np.sin(angles)])


def vector_views(sequences: PackedSequences, rng: np.random.Generator) -> Iterator[Array]:
    """Endless views of numbers: the values, their ranks, and their local levels and spreads."""
    points, ranks = _standardised(sequences.values), _standardised(_ranks(sequences.values))
    spreads = running_sums(np.hstack([points, _standardised(abs(points))]))
    ranked = running_sums(np.hstack([ranks, _standardised(abs(ranks))]))
    levels = running_sums(points)
    while True:
        yield points
        yield moving_averages(spreads, sequences, rng)
        yield ranks
        yield moving_averages(ranked, sequences, rng)
        yield moving_averages(levels, sequences, rng)


def symbol_views(sequences: PackedSequences, rng: np.random.Generator) -> Iterator[Array]:
    """Endless views of symbols, from a random embedding of each symbol.

    They take turns: the mean embedding of each symbol's neighbours, a moving average of the
    embeddings, and the embedding itself.
    """
    _, symbols, counts = np.unique(sequences.values[:, 0], return_inverse=True, return_counts=True)
    while True:
        points = rng.standard_normal((len(counts), _EMBEDDING)).take(symbols, 0)
        points -= points.mean(0)
        neighbours = [*np.roll(points, 1, 0).T[::2], *np.roll(points, -1, 0).T[1::2]]
        contexts = np.stack([np.bincount(symbols, n) / (counts + 5) for n in neighbours], 1)
        yield (contexts / (contexts.std() or 1)).take(symbols, 0)
        yield moving_averages(running_sums(points), sequences, rng)
        yield points[:, :3]


def clustered(
    views: Iterator[Array], k: int, is_far: Array | None, rng: np.random.Generator
) -> Iterator[Array]:
    """Endless guesses of the states, each a clustering of the next view.

    Converged k-means tends to give the same clusters each time, so every fourth guess uses only the
    random seeding. The views hide outliers, so every second guess gives the steps that `is_far`
    marks a state of their own.
    """
    for turn, points in enumerate(views):
        if turn % 2 == 0 and is_far is not None:
            yield np.where(is_far, k - 1, clusters(points, k - 1, True, rng))
        else:
            yield clusters(points, k, turn % 4 != 3, rng)


def _change_points(points: Array, elapsed: Array, k: int) -> Array:
    """The k - 1 fractions of a sequence at which the mean changes most, by binary segmentation."""
    bins = (elapsed * (n_bins := max(_BINS, 2 * k))).astype(np.intp)
    columns = [np.ones(len(bins)), *points.T]
    sums = running_sums(np.column_stack([np.bincount(bins, own, n_bins) for own in columns]))

    def explained(first: Array, stop: Array) -> Array:
        between = sums[stop] - sums[first]
        return (between[:, 1:] ** 2).sum(1) / np.maximum(between[:, 0], 1)

    edges = np.array([0, n_bins])
    for _ in range(k - 1):
        cuts = np.setdiff1d(np.arange(n_bins), edges)
        before, after = edges[edges.searchsorted(cuts) - 1], edges[edges.searchsorted(cuts)]
        gains = explained(before, cuts) + explained(cuts, after) - explained(before, after)
        edges = np.sort(np.append(edges, cuts[gains.argmax()]))
    return edges[1:-1] / n_bins


def in_order(
    sequences: PackedSequences, k: int, views: Iterator[Array], rng: np.random.Generator
) -> Iterator[Array]:
    """Endless guesses for a left-to-right model, which cut each sequence into k stretches.

    The first guess has equal stretches, the second cuts at change points, and the rest at random.
    """
    steps = sequences.steps_within
    elapsed = steps / np.repeat(sequences.lengths, sequences.lengths)
    yield (np.arange(1, k) / k).searchsorted(elapsed, "right")
    yield _change_points(next(views), elapsed, k).searchsorted(elapsed, "right")
    while True:
        yield np.cumsum(rng.dirichlet(np.full(k, 3.0)))[:-1].searchsorted(elapsed, "right")
