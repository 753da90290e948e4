"""Views of the data, for guessing its states. None depends on the units of the data.

A *view* is an array with a feature vector for each step, such as the step's values or their moving
average. Steps with similar features are guessed to share a state.
"""

from collections.abc import Iterator
from functools import cached_property
from math import hypot

import numpy as np

from ...data.checks import Array
from ...data.packed import Form, PackedSequences
from ...kernels.fitting.guesses import average
from ..clusters import Points
from .outliers import bulk
from .survey import window_bounds

_CLUSTERED = 2000  # the most steps on which k-means places its centres
_LLOYD_STEPS = 10
_JITTER = 0.03
"""Noise that breaks ties in k-means.

Rounded data has many ties. Rounding errors would otherwise break them, and those depend on the
units.
"""
_EMBEDDING = 12  # the most features that stand for a symbol
_BLOCK = 32  # the steps that share a row in a view of long regimes
_SIGNIFICANT = 4.0  # standard errors


def _standardised(values: Array) -> Array:
    """Columns of mean 0 and variance 1, with outliers clipped and missing values at 0."""
    columns = np.zeros(values.shape[::-1])
    for column, raw in zip(columns, values.T):
        is_known = np.isfinite(raw)
        if len(known := raw[is_known]):
            low, high = bulk(known)
            if low < high:
                kept = (known.clip(low, high) - low) / (high - low)
                kept -= np.add.reduce(kept) / len(kept)
                column[is_known] = kept * (len(kept) / np.add.reduce(kept * kept)) ** 0.5
    return columns.T


def _ranks(values: Array) -> Array:
    """The mid-ranks within each column, which separate small counts as well as large ones."""
    ranks = np.empty(values.shape)
    for own, column in zip(ranks.T, values.T):
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        own[:] = np.where(np.isnan(column), np.nan, (np.cumsum(counts) - counts / 2)[places])
    return ranks


def running_sums(points: Array) -> Array:
    """Row t is the sum of the first t points."""
    sums = np.zeros((len(points) + 1, points.shape[1]))
    points.cumsum(0, out=sums[1:])
    return sums


def moving_averages(sums: Array, lengths: Array, reach: int) -> Array:
    """The mean of the points within `reach` of each step, from their `running_sums`."""
    averages = np.empty((len(sums) - 1, sums.shape[1]))
    average.compiled(sums.ravel(), sums.shape[1], lengths, reach, averages.ravel())
    return averages


def _clusters(points: Array, k: int, is_careful: bool, rng: np.random.Generator) -> Array:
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
    return (found if sample is every else every.nearest(found.centres)).labels.astype(np.int16)


class Views:
    """Endless views of numbers: the values, their ranks, and their local levels and spreads."""

    def __init__(self, sequences: PackedSequences, k: int, rng: np.random.Generator) -> None:
        self.sequences, self.rng = sequences, rng
        self._widest = max(min(len(sequences.values) / (10 * k), sequences.lengths.max()), 1)
        self._views = self._each()

    def _each(self) -> Iterator[Array]:
        yield (points := self.points)
        ranks = _standardised(_ranks(self.sequences.values))
        spreads = running_sums(np.hstack([points, _standardised(abs(points))]))
        ranked = running_sums(np.hstack([ranks, _standardised(abs(ranks))]))
        levels = running_sums(points)
        while True:
            yield self.smoothed(spreads)
            yield ranks
            yield self.smoothed(ranked)
            yield self.smoothed(levels)
            yield points

    @cached_property
    def points(self) -> Array:
        return _standardised(self.sequences.values)

    def powers(self) -> list[Array]:
        """Each step's standardised values and their squares, or [] if there are no such values."""
        return [self.points, self.points**2]

    def smoothed(self, sums: Array) -> Array:
        """Moving averages of a random width, from running sums. Every time scale is as likely."""
        reach = round(self._widest ** self.rng.random())
        return moving_averages(sums, self.sequences.lengths, reach)

    def clusters(self, k: int, steps: Array | None = None, is_careful: bool = True) -> Array:
        """The cluster of each of these steps in the next view, by k-means++.

        With `is_careful`, each centre is the best of several draws, and Lloyd's iteration follows.
        """
        view = next(self._views)
        return _clusters(view if steps is None else view[steps], k, is_careful, self.rng)


class SymbolViews(Views):
    """Views of symbols, from a random embedding of each symbol.

    They take turns: the mean embedding of each symbol's neighbours, a moving average of the
    embeddings, and the embedding itself.
    """

    def powers(self) -> list[Array]:
        return []

    def _each(self) -> Iterator[Array]:
        column = self.sequences.values[:, 0]
        _, symbols, counts = np.unique(column, return_inverse=True, return_counts=True)
        while True:
            points = self.rng.standard_normal((len(counts), _EMBEDDING)).take(symbols, 0)
            points -= points.mean(0)
            neighbours = [*np.roll(points, 1, 0).T[::2], *np.roll(points, -1, 0).T[1::2]]
            contexts = np.stack([np.bincount(symbols, n) / (counts + 5) for n in neighbours], 1)
            yield (contexts / (contexts.std() or 1)).take(symbols, 0)
            yield self.smoothed(running_sums(points))
            yield points[:, :3]


class BlockViews(Views):
    """Views of long regimes: moving averages of the means of blocks of steps."""

    def __init__(
        self, sequences: PackedSequences, k: int, rng: np.random.Generator, of_symbols: bool
    ) -> None:
        owners, begins, self._sizes = window_bounds(sequences, _BLOCK)
        self._blocks = np.arange(len(begins)).repeat(self._sizes)
        sums = self._symbol_counts(sequences) if of_symbols else _moments(sequences.values, begins)
        means = sums / self._sizes[:, None]
        super().__init__(PackedSequences(means, np.bincount(owners), Form.CONCATENATED), k, rng)

    def _symbol_counts(self, sequences: PackedSequences) -> Array:
        """How often each symbol occurs in each block. Those of a large alphabet share columns."""
        symbols = np.fmax(sequences.values[:, 0], -1).astype(np.intp) % _EMBEDDING
        cells, size = self._blocks * _EMBEDDING + symbols, len(self._sizes) * _EMBEDDING
        counts = np.bincount(cells, minlength=size).reshape(-1, _EMBEDDING)
        return counts[:, counts.any(0)]

    def powers(self) -> list[Array]:
        return []

    def have_memory(self) -> bool:
        """Whether the means of 256 steps, or of any longer stretches, resemble their neighbours."""
        sums, size = running_sums(self.points), 256 // _BLOCK
        while len(means := np.diff(sums[::size], axis=0)) > _SIGNIFICANT**2:
            lagged, squares = (means[1:] * means[:-1]).sum(0), (means**2).sum(0)
            if (lagged * len(means) ** 0.5 > _SIGNIFICANT * squares).any():
                return True
            size *= 4
        return False

    def _each(self) -> Iterator[Array]:
        sums = running_sums(self.points)
        while True:
            view = self.smoothed(sums)
            yield view / (view.std() or 1)

    def clusters(self, k: int, steps: Array | None = None, is_careful: bool = True) -> Array:
        if steps is None:
            return super().clusters(k, None, is_careful).repeat(self._sizes)
        n_steps = np.bincount(self._blocks[steps])
        blocks = np.flatnonzero(n_steps)
        return super().clusters(k, blocks, is_careful).repeat(n_steps[blocks])


def _moments(values: Array, begins: Array) -> Array:
    """For each block, the sums of the deviations from the median, and of their magnitudes."""
    some = np.sort(values[:: len(values) // _CLUSTERED + 1], 0)
    medians = some[(some == some).sum(0) // 2, np.arange(values.shape[1])]
    deviations = values - np.where(np.isfinite(medians), medians, 0)
    deviations[~np.isfinite(deviations)] = 0
    return np.hstack([np.add.reduceat(own, begins) for own in (deviations, abs(deviations))])
