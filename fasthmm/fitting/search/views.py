"""Views of the data, for guessing its states. None depends on the units of the data.

A *view* is an array with a feature vector for each step, such as the step's values or their moving
average. Steps with similar features are guessed to share a state.
"""

from functools import cached_property
from math import hypot

import numpy as np

from ...data.checks import Array
from ...data.packed import Form, PackedSequences
from ...kernels.fitting.guesses import average
from ..clusters import Points
from .outliers import bulk
from .windows import window_bounds

_CLUSTERED = 2000  # the most steps on which k-means places its centres
_DRAWS, _LLOYD_STEPS = 4, 10  # Each initial centre is the best of _DRAWS candidates.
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
    return np.ascontiguousarray(columns.T)


def _mid_ranks(values: Array) -> Array:
    """The mid-ranks within each column, which separate small counts as well as large ones."""
    ranks = np.empty(values.shape)
    for own, column in zip(ranks.T, values.T):
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        own[:] = np.where(np.isnan(column), np.nan, (np.cumsum(counts) - counts / 2)[places])
    return ranks


def _running_sums(points: Array) -> Array:
    """Row t is the sum of the first t points."""
    sums = np.zeros((len(points) + 1, points.shape[1]))
    points.cumsum(0, out=sums[1:])
    return sums


def _sums_with_spreads(points: Array) -> Array:
    return _running_sums(np.hstack([points, _standardised(abs(points))]))


def clusters_of(points: Array, k: int, rng: np.random.Generator) -> Array:
    """The cluster of each row, by k-means++."""
    uniforms = rng.random(1 + k * _DRAWS)
    sample = every = Points(points, _JITTER, uniforms.item(-1))
    if len(points) > _CLUSTERED:
        points = points[rng.integers(len(points), size=_CLUSTERED)]
        sample = Points(points, _JITTER, uniforms.item(-1))
    drawn = [int(uniform * len(points)) for uniform in uniforms[:_DRAWS].tolist()]
    # The most central row is the first centre. The norms are rounded so that the units of the data
    # cannot decide a tie.
    norms = [int(1e6 * hypot(*points[row].tolist()) ** 2 + 0.5) for row in drawn]
    first, others = drawn[norms.index(min(norms))], uniforms[_DRAWS:-1].reshape(-1, _DRAWS)
    found = sample.kmeans(first, others, _LLOYD_STEPS)
    return (found if sample is every else every.nearest(found.centres)).labels.astype(np.int16)


class Views:
    """Any number of views of numeric data: the values, their ranks, and local means and spreads."""

    def __init__(self, sequences: PackedSequences, k: int) -> None:
        self.sequences = sequences
        self._widest = max(min(len(sequences.values) / (10 * k), sequences.lengths.max()), 1)

    @cached_property
    def points(self) -> Array:
        return _standardised(self.sequences.values)

    @cached_property
    def _ranks(self) -> Array:
        return _standardised(_mid_ranks(self.sequences.values))

    @cached_property
    def _level_sums(self) -> Array:
        return _running_sums(self.points)

    @cached_property
    def _spread_sums(self) -> Array:
        return _sums_with_spreads(self.points)

    @cached_property
    def _rank_sums(self) -> Array:
        return _sums_with_spreads(self._ranks)

    def view(self, turn: int, rng: np.random.Generator) -> Array:
        """The view with the number `turn`. The kinds of view are used in rotation."""
        match turn % 5:
            case 0:
                return self.points
            case 1:
                return self._smoothed(self._spread_sums, rng)
            case 2:
                return self._ranks
            case 3:
                return self._smoothed(self._rank_sums, rng)
            case _:
                return self._smoothed(self._level_sums, rng)

    def _smoothed(self, sums: Array, rng: np.random.Generator) -> Array:
        """Moving averages from running sums. Their width is random and log-uniform."""
        averages, reach = (
            np.empty((len(sums) - 1, sums.shape[1])),
            round(self._widest ** rng.random()),
        )
        average.compiled(
            sums.ravel(), sums.shape[1], self.sequences.lengths, reach, averages.ravel()
        )
        return averages

    def clusters(
        self, k: int, turn: int, rng: np.random.Generator, steps: Array | None = None
    ) -> Array:
        """The cluster of each of these steps in one view."""
        view = self.view(turn, rng)
        return clusters_of(view if steps is None else view[steps], k, rng)


class SymbolViews(Views):
    """Views of symbols, from a random embedding of each symbol.

    Three kinds are used in rotation: the mean embedding of each symbol's neighbours, a moving
    average of the embeddings, and the embedding itself.
    """

    def __init__(self, sequences: PackedSequences, k: int) -> None:
        super().__init__(sequences, k)
        column = sequences.values[:, 0]
        _, self._symbols, self._counts = np.unique(column, return_inverse=True, return_counts=True)

    def view(self, turn: int, rng: np.random.Generator) -> Array:
        symbols, counts = self._symbols, self._counts
        embedding = rng.standard_normal((len(counts), _EMBEDDING))
        embedding -= counts @ embedding / len(symbols)
        if turn % 3 == 2:
            return embedding[:, :3].take(symbols, 0)
        if turn % 3 == 1:
            return self._smoothed(_running_sums(embedding.take(symbols, 0)), rng)
        neighbours = np.roll(symbols, 1), np.roll(symbols, -1)
        sums = [np.bincount(symbols, own[neighbours[j % 2]]) for j, own in enumerate(embedding.T)]
        contexts = np.stack(sums, 1) / (counts[:, None] + 5)
        return (contexts / (contexts.std() or 1)).take(symbols, 0)


class BlockViews(Views):
    """Views of long regimes: moving averages of the means of blocks of steps."""

    def __init__(self, sequences: PackedSequences, k: int, of_symbols: bool) -> None:
        owners, begins, self._sizes = window_bounds(sequences, _BLOCK)
        self._blocks = np.arange(len(begins)).repeat(self._sizes)
        sums = self._symbol_counts(sequences) if of_symbols else _moments(sequences.values, begins)
        means = sums / self._sizes[:, None]
        super().__init__(PackedSequences(means, np.bincount(owners), Form.CONCATENATED), k)

    def _symbol_counts(self, sequences: PackedSequences) -> Array:
        """How often each symbol occurs in each block. Symbols of a large alphabet share columns."""
        symbols = np.fmax(sequences.values[:, 0], -1).astype(np.intp) % _EMBEDDING
        cells, size = self._blocks * _EMBEDDING + symbols, len(self._sizes) * _EMBEDDING
        counts = np.bincount(cells, minlength=size).reshape(-1, _EMBEDDING)
        return counts[:, counts.any(0)]

    def have_memory(self) -> bool:
        """Whether the means of stretches of 256 or more steps are autocorrelated."""
        sums, size = self._level_sums, 256 // _BLOCK
        while len(means := np.diff(sums[::size], axis=0)) > _SIGNIFICANT**2:
            lagged, squares = (means[1:] * means[:-1]).sum(0), (means**2).sum(0)
            if (lagged * len(means) ** 0.5 > _SIGNIFICANT * squares).any():
                return True
            size *= 4
        return False

    def view(self, turn: int, rng: np.random.Generator) -> Array:
        view = self._smoothed(self._level_sums, rng)
        return view / (view.std() or 1)

    def clusters(
        self, k: int, turn: int, rng: np.random.Generator, steps: Array | None = None
    ) -> Array:
        if steps is None:
            return super().clusters(k, turn, rng).repeat(self._sizes)
        n_steps = np.bincount(self._blocks[steps])
        blocks = np.flatnonzero(n_steps)
        return super().clusters(k, turn, rng, blocks).repeat(n_steps[blocks])


def _moments(values: Array, begins: Array) -> Array:
    """For each block, the sums of the deviations from the median, and of their magnitudes."""
    some = np.sort(values[:: len(values) // _CLUSTERED + 1], 0)
    medians = some[(some == some).sum(0) // 2, np.arange(values.shape[1])]
    deviations = values - np.where(np.isfinite(medians), medians, 0)
    deviations[~np.isfinite(deviations)] = 0
    return np.hstack([np.add.reduceat(own, begins) for own in (deviations, abs(deviations))])
