"""A bounded sample from across a source. It does not depend on how the data is batched."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..checks import Array
from ..sequences import Form, Sequences
from .sources import Batch, Layout, Source

_WINDOW = 256  # steps


class Survey(NamedTuple):
    """What one pass finds out about a batch."""

    n_windows: int
    n_steps: int
    width: int
    extremes: Array
    """Steps that hold each column's least and greatest value."""


def _used_lengths(batch: Batch) -> Array:
    lengths = batch.sequences.lengths
    return lengths if batch.weights is None else np.where(batch.weights > 0, lengths, 0)


def _window_counts(batch: Batch, whole: bool) -> Array:
    lengths = _used_lengths(batch)
    return np.minimum(lengths, 1) if whole else -(-lengths // _WINDOW)


def _extremes(values: Array) -> Array:
    rows = []
    for column in values.T if len(values) else ():
        for bound in (np.fmin.reduce(column), np.fmax.reduce(column)):
            rows.append(np.argmax(column == bound))
    return values[np.unique(np.array(rows, np.intp))].astype(np.float64)


def _survey(whole: bool, index: int, batch: Batch) -> list[Survey]:
    sequences, lengths = batch.sequences, _used_lengths(batch)
    values = sequences.values
    if lengths.sum() < len(values):
        values = values[np.repeat(lengths > 0, sequences.lengths)]
    extremes = _extremes(values)
    if np.isinf(extremes).any():
        row, column = np.argwhere(np.isinf(sequences.values))[0]
        raise ValueError(
            f"x has {sequences.values[row, column]} at {sequences.locate(row)}, column {column}, "
            "but no model can be fitted to infinite values. A missing value is NaN"
        )
    return [Survey(int(_window_counts(batch, whole).sum()), len(values), values.shape[1], extremes)]


def _pick(
    chosen: Array, firsts: Array, longest: int | None, index: int, batch: Batch
) -> list[Batch]:
    """The chosen windows that lie in this batch. With `longest`, whole sequences, thinned."""
    sequences, counts = batch.sequences, _window_counts(batch, longest is not None)
    own = chosen[(chosen >= firsts[index]) & (chosen < firsts[index] + counts.sum())]
    own, ends = own - firsts[index], np.cumsum(counts)
    n = np.searchsorted(ends, own, side="right")
    skipped = (own - (ends - counts)[n]) * _WINDOW
    spans = sequences.lengths[n] - skipped
    lengths = np.minimum(spans, longest or _WINDOW)
    steps = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    if longest:
        steps = steps * np.repeat(spans, lengths) // np.repeat(lengths, lengths)
    rows = np.repeat(sequences.begins[n] + skipped, lengths) + steps
    return [_part(batch, rows, n, lengths)]


def _part(batch: Batch, rows: Array, owners: Array, lengths: Array) -> Batch:
    values = batch.sequences.values[rows].astype(np.float64, copy=False)
    weights = np.ones(len(owners)) if batch.weights is None else batch.weights[owners]
    labels = np.full(len(rows), -1, np.int16) if batch.labels is None else batch.labels[rows]
    return Batch(Sequences(values, lengths, Form.CONCATENATED), weights, labels)


def _everything(index: int, batch: Batch) -> list[Batch]:
    lengths = _used_lengths(batch)
    rows, owners = np.repeat(lengths > 0, batch.sequences.lengths), np.flatnonzero(lengths)
    return [_part(batch, np.flatnonzero(rows), owners, lengths[owners])]


def _joined(parts: list[Batch]) -> Batch:
    columns = ((p.sequences.values, p.sequences.lengths, p.weights, p.labels) for p in parts)
    values, lengths, weights, labels = map(np.concatenate, zip(*(c for c in columns if len(c[0]))))
    return Batch(
        Sequences(values, lengths, Form.CONCATENATED),
        None if (weights == 1).all() else weights,
        None if (labels < 0).all() else labels,
    )


class Sample(NamedTuple):
    batch: Batch
    share: float
    """Of the source's steps. At 1, the sample is the data."""


def _require_enough(n_observations: int, layout: Layout) -> None:
    if n_observations < layout.n_states:
        raise ValueError(
            f"n_states is {layout.n_states}, but x has only {n_observations} steps that are not "
            "missing or of weight 0: there cannot be more states than observations"
        )


def draw(
    source: Source, layout: Layout, limit: int, whole: bool, rng: np.random.Generator
) -> Sample:
    """About `limit` steps, in windows or, with `whole`, in sequences from beginning to end."""
    surveys = source.sum(partial(_survey, whole), layout)
    widths = {survey.width: index for index, survey in enumerate(surveys) if survey.n_steps}
    if len(widths) > 1:
        found = " and ".join(f"batch {index} has {width}" for width, index in widths.items())
        raise ValueError(f"every batch must have the same number of columns, but {found}")
    firsts = np.cumsum([0, *(survey.n_windows for survey in surveys)])
    n_steps, n_windows = sum(survey.n_steps for survey in surveys), int(firsts[-1])
    _require_enough(
        n_steps if any((s.extremes == s.extremes).any() for s in surveys) else 0, layout
    )
    if n_steps <= limit:
        batch = _joined(source.sum(_everything, layout))
        _require_enough(n_steps - np.isnan(batch.sequences.values).all(1).sum(), layout)
        return Sample(batch, 1.0)
    wanted = min(max(limit * n_windows // n_steps, 16), n_windows)
    strata = np.arange(wanted + 1) * n_windows // wanted
    chosen = rng.integers(strata[:-1], strata[1:])
    pick = partial(_pick, chosen, firsts, max(limit // 16, 4 * limit // wanted) if whole else None)
    # The extremes come along as sequences of one step: they hold the last symbol, or a rare event.
    extremes = _extremes(np.concatenate([s.extremes for s in surveys if s.n_steps]))
    parts, n = source.sum(pick, layout), len(extremes)
    weight = np.concatenate([part.weights for part in parts]).mean()
    lone = Sequences(extremes, np.ones(n, np.intp), Form.CONCATENATED)
    batch = _joined([*parts, Batch(lone, np.full(n, weight), np.full(n, -1, np.int16))])
    return Sample(batch, min(batch.size.steps / n_steps, 0.999))
