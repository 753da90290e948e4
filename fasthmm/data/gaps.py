"""Reads the argument `times`, and computes the time gaps for continuous-time transitions."""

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
    column = sequences.in_packed_order("times", *aligned("times", value, lengths, read=raw_times))
    times = as_times(column, sequences.locate)
    is_later = np.append(True, times.ticks[1:] > times.ticks[:-1])
    is_later[sequences.first_rows] = True
    if not is_later.all():
        row = int(is_later.argmin())
        is_repeated = times.ticks[row] == times.ticks[row - 1]
        advice = (
            "repeats the previous time. Drop one of the two steps, or merge them"
            if is_repeated
            else (
                "is earlier than the previous time. Sort the steps by time, or use "
                "fh.Sequences.from_table, which sorts them"
            )
        )
        raise ValueError(f"the time at {sequences.locate(row)} {advice}")
    return times


def with_gaps(sequences: PackedSequences) -> PackedSequences:
    """Return the sequences with the time since the previous step appended as a covariate.

    This covariate is NaN at the first step of each sequence.
    """
    times, n_steps = sequences.times, len(sequences.values)
    if times is None and n_steps:
        raise ValueError(
            "the model's transitions are in continuous time, but x has no times. Supply them with "
            "fh.Sequences(x, times=...), fh.Sequences.from_table(..., time=...) or "
            "model.sample(lengths, times=...)"
        )
    if times is not None and (times.are_levels or not times.is_measured):
        raise TypeError(
            f"the times in column {times.column!r} can be sorted, but the intervals between them "
            "are not defined. Convert them to numbers or dates"
        )
    gaps = np.empty(n_steps)
    gaps[1:] = 0.0 if times is None else times.gaps()
    gaps[sequences.first_rows] = np.nan
    other, given = copy(sequences), sequences.covariates
    other.covariates = np.column_stack([gaps] if given is None else [given, gaps])
    other.every = None
    return other


def last_times(sequences: PackedSequences) -> Array:
    """Return the last time of each sequence, in days for dates, or NaN for an empty sequence."""
    found, has_rows = np.full(len(sequences), np.nan), sequences.lengths > 0
    if sequences.times is not None:
        rows = (sequences.begins + sequences.lengths - 1)[has_rows]
        found[has_rows] = sequences.times.ticks[rows] / (sequences.times.ticks_per_day or 1)
    return found


def following(sequences: PackedSequences, before: Array) -> PackedSequences:
    """Fill in the first gaps that `with_gaps` left as NaN, for sequences that continue others.

    `before` contains the last time of each earlier sequence.
    """
    if sequences.times is None or sequences.covariates is None:
        return sequences
    rows, other = sequences.first_rows, copy(sequences)
    firsts = sequences.times.ticks[rows] / (sequences.times.ticks_per_day or 1)
    gaps = firsts - before[sequences.lengths > 0]
    if (gaps <= 0).any():
        place = sequences.locate(rows[(gaps <= 0).argmax()])
        raise ValueError(
            f"the time at {place} must be later than the last time in the earlier data of that "
            "sequence"
        )
    other.covariates = sequences.covariates.copy()
    other.covariates[rows, -1] = gaps
    return other
