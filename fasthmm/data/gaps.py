"""The argument `times`, and the gaps between them for transitions that run in continuous time."""

from copy import copy
from typing import Any

import numpy as np

from .aligning import aligned
from .checks import Array
from .packed import PackedSequences
from .times import Times, as_times, raw_times


def read_times(value: Any, sequences: PackedSequences) -> Times:
    """Check the argument `times`, which is laid out like the observations."""
    if isinstance(value, Times):  # These are already in the order of the steps.
        return value
    lengths, value = sequences.lengths, sequences.lined_up("times", value)
    column = sequences.in_packed_order(aligned("times", value, lengths, read=raw_times))
    times = as_times(column, sequences.locate)
    is_later = np.append(True, times.ticks[1:] > times.ticks[:-1])
    is_later[sequences.first_rows] = True
    if not is_later.all():
        row = int(is_later.argmin())
        is_repeated = times.ticks[row] == times.ticks[row - 1]
        cure = (
            "repeats the one before. Drop or merge one of those steps"
            if is_repeated
            else "is earlier than the one before. Sort the steps, as fh.Sequences.from_table does"
        )
        raise ValueError(f"the time at {sequences.locate(row)} {cure}")
    return times


def with_gaps(sequences: PackedSequences) -> PackedSequences:
    """The sequences with a last covariate: the time since the step before, or NaN if none is."""
    times, n_steps = sequences.times, len(sequences.values)
    if times is None and n_steps:
        raise ValueError(
            "these transitions run in continuous time, but x has no times. Pass "
            "fh.Sequences(x, times=...), fh.Sequences.from_table(..., time=...) or "
            "model.sample(lengths, times=...)"
        )
    if times is not None and (times.are_levels or not times.is_measured):
        raise TypeError(
            f"the times in column {times.column!r} have an order, but no distances. Make them "
            "numbers or dates"
        )
    gaps = np.empty(n_steps)
    gaps[1:] = 0.0 if times is None else times.gaps()
    gaps[sequences.first_rows] = np.nan
    other, given = copy(sequences), sequences.covariates
    other.covariates, other.every = (
        np.column_stack([gaps] if given is None else [given, gaps]),
        None,
    )
    return other


def last_times(sequences: PackedSequences) -> Array:
    """Each sequence's last time, in days for dates. An empty one has NaN."""
    found, has_rows = np.full(len(sequences), np.nan), sequences.lengths > 0
    if sequences.times is not None:
        rows = (sequences.begins + sequences.lengths - 1)[has_rows]
        found[has_rows] = sequences.times.ticks[rows] / (sequences.times.ticks_per_day or 1)
    return found


def following(sequences: PackedSequences, before: Array) -> PackedSequences:
    """The result of `with_gaps`, for sequences that go on from the times `before`."""
    if sequences.times is None or sequences.covariates is None:
        return sequences
    rows, other = sequences.first_rows, copy(sequences)
    firsts = sequences.times.ticks[rows] / (sequences.times.ticks_per_day or 1)
    gaps = firsts - before[sequences.lengths > 0]
    if (gaps <= 0).any():
        place = sequences.locate(rows[(gaps <= 0).argmax()])
        raise ValueError(f"the time at {place} must be later than the last one that was given")
    other.covariates = sequences.covariates.copy()
    other.covariates[rows, -1] = gaps
    return other
