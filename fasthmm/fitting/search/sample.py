"""Bounded samples of windows from across a source. They do not depend on how it is batched.

This is priority sampling (Duffield, Lund and Thorup, 2007). Each window's priority is its
importance divided by a uniform number. The windows of highest priority are kept, and weighted to
represent the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...data.checks import Array
from ...data.packed import Form, PackedSequences
from ...data.schema import Schema
from ...data.sources import Batch, Source
from .design import Design
from .windows import Summary, extreme_rows, summarise, window_length, windows_of

_FEWEST_WINDOWS = 16
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples modulo 1 are more evenly spread than random numbers.
_ALWAYS = 1e200  # the importance of a window that every sample must include

ImportanceMeasure = Callable[[Batch], Array]


def _chosen(batch: Batch, which: Array) -> Batch:
    assert batch.weights is not None
    sequences = batch.sequences
    return batch.gathered(sequences.rows_of(which), sequences.lengths[which], batch.weights[which])


def _joined(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]

    def join(arrays: list[Array | None]) -> Array | None:
        return None if arrays[0] is None else np.concatenate(arrays)  # type: ignore[arg-type]

    each = [batch.sequences for batch in batches]
    values, lengths = (np.concatenate(own) for own in zip(*((s.values, s.lengths) for s in each)))
    sequences = PackedSequences(values, lengths, Form.CONCATENATED)
    for name in ("covariates", "regressors"):
        tables = [getattr(own, name) for own in each]
        widths = {0 if table is None else table.shape[1] for table in tables}
        if len(widths) > 1:
            raise ValueError(
                f"x has {min(widths)} columns of {name} in one batch and {max(widths)} in another. "
                f"Pass the same {name} in every batch"
            )
        setattr(sequences, name, join(tables))
    labels = None
    if any(batch.labels is not None for batch in batches):
        labels = join(
            [np.full(b.size.steps, -1) if b.labels is None else b.labels for b in batches]
        )
    return Batch(sequences, join([batch.weights for batch in batches]), labels)


def thinned(batch: Batch, longest: int, n_lags: int) -> Batch:
    """The batch with each sequence subsampled at a regular stride, to about `longest` steps.

    Each column's extreme values are kept. Sequences stay long enough for most of their steps to
    have `n_lags` earlier ones.
    """
    sequences = batch.sequences
    longest = max(longest, window_length(n_lags)) if n_lags else longest
    if sequences.lengths.max(initial=0) <= longest:
        return batch
    weights = np.ones(len(sequences)) if batch.weights is None else batch.weights
    strides = -(-sequences.lengths // longest)
    steps = sequences.steps_within
    is_kept = steps % strides.repeat(sequences.lengths) == 0
    is_kept[extreme_rows(sequences.values)] = True
    lengths = np.add.reduceat(is_kept, sequences.begins, dtype=np.intp)
    return batch.gathered(np.flatnonzero(is_kept), lengths, weights)


class _Windows(NamedTuple):
    batch: Batch
    priorities: Array
    importances: Array


@dataclass
class Reservoir:
    """The windows of highest priority, about `budget` steps in all. Reservoirs merge with `+`."""

    pieces: list[_Windows]
    budget: int
    threshold: float = 0.0
    """The highest priority that was left out."""

    def __add__(self, other: "Reservoir") -> "Reservoir":
        both = Reservoir(
            self.pieces + other.pieces, self.budget, max(self.threshold, other.threshold)
        )
        is_large = sum(piece.batch.size.steps for piece in both.pieces) > 1.5 * self.budget
        return _highest(both.pieces, both.budget, both.threshold) if is_large else both

    def batch(self, schema: Schema) -> Batch:
        """The sample, weighted to represent all the data."""
        sample = _highest(self.pieces, self.budget, self.threshold) if self.pieces[1:] else self
        ((batch, _, importances),) = sample.pieces
        assert batch.weights is not None
        weights = batch.weights * np.maximum(sample.threshold / importances, 1)
        has_labels = batch.labels is not None and (batch.labels >= 0).any()
        batch.sequences.alphabets = schema.alphabets
        return Batch(
            batch.sequences,
            None if (weights == 1).all() else weights,
            batch.labels if has_labels else None,
        )


def _highest(pieces: list[_Windows], budget: int, threshold: float) -> Reservoir:
    """A reservoir of the windows of highest priority above `threshold` that fit in `budget`.

    Forced windows are not charged to the budget, and `_FEWEST_WINDOWS` others may exceed it.
    """
    priorities = np.concatenate([piece.priorities for piece in pieces])
    importances = np.concatenate([piece.importances for piece in pieces])
    lengths = np.concatenate([piece.batch.sequences.lengths for piece in pieces])
    order = np.argsort(-priorities, kind="stable")[: np.count_nonzero(priorities > threshold)]
    n_forced = np.count_nonzero(importances == _ALWAYS)
    steps = np.cumsum(lengths[order[n_forced:]])
    n = n_forced + max(int(steps.searchsorted(budget, "right")), _FEWEST_WINDOWS)
    which = np.sort(order[:n])
    # Choosing before joining copies only the windows that are kept.
    chosen, first = [], 0
    for piece in pieces:
        stop = first + len(piece.priorities)
        chosen.append(_chosen(piece.batch, which[(first <= which) & (which < stop)] - first))
        first = stop
    kept = _Windows(_joined(chosen), priorities[which], importances[which])
    return Reservoir([kept], budget, float(priorities[order[n]]) if n < len(order) else threshold)


class _Draw(NamedTuple):
    """The job that samples one batch."""

    found: Summary
    window: int | None
    """None for whole sequences."""
    design: Design
    offset: float
    budget: int
    importance: ImportanceMeasure | None

    def __call__(self, index: int, batch: Batch) -> Reservoir:
        if not batch.size.steps:  # Such a batch may lack the columns of the others.
            return Reservoir([], self.budget)
        windows = windows_of(batch, self.window)
        counts = self.found.n_windows
        assert windows.weights is not None
        is_used = windows.weights > 0
        numbers = sum(counts[:index]) + np.cumsum(is_used) - 1
        importances = self.importance(windows) if self.importance else np.ones(len(numbers))
        importances[np.isin(numbers, self.found.rare_windows()) & is_used] = _ALWAYS
        uniforms = np.maximum((self.offset + numbers * _GOLDEN) % 1, 1e-12)
        sample = _highest(
            [_Windows(windows, is_used * importances / uniforms, importances)], self.budget, 0.0
        )
        # Thinning might break a labelled path.
        may_thin = self.design.may_thin and batch.labels is None
        if may_thin and self.window is None and self.found.n_steps > self.budget:
            (kept,), longest = sample.pieces, 4 * self.budget // min(sum(counts), _FEWEST_WINDOWS)
            sample.pieces = [kept._replace(batch=thinned(kept.batch, longest, self.design.n_lags))]
        return sample


def as_own_sample(source: Source, schema: Schema, budget: int) -> Batch | None:
    """The whole data as a sample of floats, or None if it cannot serve as one.

    The data must be in memory, fit the budget, and have no empty sequence and no weight of 0.
    """
    if not (isinstance(source, Batch) and 0 < source.size.steps <= budget):
        return None
    sequences, weights = source.sequences, source.weights
    if not sequences.lengths.all() or not (weights is None or weights.all()):
        return None
    sample = source.gathered(slice(None), sequences.lengths, weights)
    if np.isinf(sample.sequences.values).any():  # `summarise` raises the error for infinite values.
        return None
    sample.sequences.alphabets = schema.alphabets
    return sample if source.size.labelled else Batch(sample.sequences, weights, None)


class Sampler:
    """Draws samples of windows of `window` steps, or of whole sequences if that is None.

    The constructor takes one pass over the data. Every sample includes what a random one might
    miss: each column's extremes, and examples of each label.
    """

    def __init__(self, source: Source, schema: Schema, window: int | None, design: Design) -> None:
        self.source, self.schema, self.window = source, schema, window
        self._design, self._found = design, summarise(source, schema, window, design.given is None)
        self.n_steps, self.width = self._found.n_steps, self._found.extremes.shape[1]
        self.longest = self._found.longest

    def draw(
        self, budget: int, offset: float, importance: ImportanceMeasure | None = None
    ) -> Batch:
        """Sample about `budget` steps, in one pass. Data that fits in the budget is kept whole.

        `offset` is a uniform random number.
        """
        if self.n_steps <= budget:
            job = _Draw(self._found, None, self._design, offset, budget, None)
        else:
            job = _Draw(self._found, self.window, self._design, offset, budget, importance)
        sample: Reservoir = self.source.sum(job, self.schema)  # type: ignore[arg-type]
        return sample.batch(self.schema)


def most_unusual(
    sample: Batch, window: int | None, measure: ImportanceMeasure, budget: int
) -> Batch:
    """The windows for which `measure` is highest, about `budget` steps in all, without weights."""
    windows = windows_of(sample, window)
    order = np.argsort(-measure(windows), kind="stable")
    n = np.cumsum(windows.sequences.lengths[order]).searchsorted(budget, "right")
    chosen = _chosen(windows, np.sort(order[: max(n, 1)]))
    return Batch(chosen.sequences, None, chosen.labels if chosen.size.labelled else None)
