"""Evenly spaced steps. A time that has no row becomes a step with a missing observation."""

import datetime
import math
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from .checks import Array, is_number
from .limits import require_room
from .packed import PackedSequences
from .schema import Every, Spacing
from .times import Gaps, Times

TOLERANCE = 1 / 8
"""How far, in steps, a gap may be from a whole number of steps.

It allows for months of different lengths and for daylight saving time.
"""


def checked_every(every: Any, times: Times | None) -> Every:
    """Check the argument `every` of `from_table`, and convert a time step to a `Spacing`."""
    if every is None:
        return None
    if isinstance(every, str) and every == "row":
        return "row"
    is_difference = isinstance(every, datetime.timedelta | np.timedelta64)
    if not is_difference and (not is_number(type(every)) or isinstance(every, bool | np.bool_)):
        raise TypeError(
            'every must be a number, a time difference such as np.timedelta64(1, "D"), or "row", '
            f"not {every!r}"
        )
    if times is None:
        raise ValueError(
            "every is the time between steps, so it requires a column of times. Name that column "
            "in time="
        )
    is_in_days = times.ticks_per_day is not None
    if is_difference and not is_in_days and len(times.ticks):
        raise TypeError(
            f"every is a time difference, but the times in column {times.column!r} are not dates. "
            "Pass every as a number, in the unit of the times"
        )
    size = _in_days(every) if is_difference else float(every)
    if not 0 < size < math.inf:
        raise ValueError(f"every must be finite and greater than 0, not {every}")
    return Spacing(size, is_in_days, times.column if isinstance(times.column, str) else None)


def _in_days(difference: Any) -> float:
    """Convert a time difference to days. A month or a year counts at its average length."""
    difference = np.timedelta64(getattr(difference, "asm8", difference))
    if np.datetime_data(difference.dtype)[0] in ("Y", "M"):
        difference = difference.astype("m8[s]")
    return float(difference / np.timedelta64(1, "D"))


def with_absent_steps(sequences: PackedSequences, default: Every) -> PackedSequences:
    """Return the sequences with a missing step inserted for each time that has no row.

    `default` is the model's spacing, which applies if the data gives none. If there is no spacing
    at all, nothing is inserted, and the range of the gaps is recorded for a fit's warning.
    """
    times = sequences.times
    if times is None or not len(sequences.values):
        return sequences
    sequences = copy(sequences)
    sequences.every = every = sequences.every or default
    if every == "row" or (every is None and not times.is_measured):
        return sequences
    has_gap = np.ones(len(sequences.values), bool)  # all rows but the first of each sequence
    has_gap[sequences.first_rows] = False
    gaps = times.gaps()[has_gap[1:]]
    if isinstance(every, Spacing):
        _require_measured(times, every)
        advances = np.ones(len(has_gap))
        advances[has_gap] = gaps / every.size
        return _insert_absent_steps(sequences, _whole_steps(advances, sequences, every))
    if len(gaps) and not _is_a_covariate(gaps, sequences.covariates, has_gap):
        sequences.gaps = Gaps(float(gaps.min()), float(gaps.max()))
    return sequences


class Clock(NamedTuple):
    """The expected time of each stream's next step, which reveals steps that an update skips."""

    every: Spacing
    due: Array
    """The time of each stream's next step; NaN if the stream has not been given a time yet."""


def continued(
    sequences: PackedSequences, clock: Clock | None
) -> tuple[PackedSequences, Clock | None]:
    """Insert the steps that streams skipped since their last update, and advance the clock."""
    times, every = sequences.times, sequences.every
    if times is not None and isinstance(every, Spacing):
        due = np.full(len(sequences), np.nan) if clock is None else clock.due.copy()
        has_rows, given = sequences.lengths > 0, sequences.given_lengths
        stops, unit = given.cumsum()[has_rows], times.ticks_per_day or 1
        firsts = times.ticks[stops - given[has_rows]] / unit
        advances = np.ones(len(sequences.values))
        advances[sequences.begins[has_rows]] += np.nan_to_num(firsts - due[has_rows]) / every.size
        due[has_rows] = times.ticks[stops - 1] / unit + every.size
        whole = _whole_steps(advances, sequences, every)
        if sequences.covariates is not None:  # A stream cannot know that they will stay constant.
            _refuse_absent_covariates(sequences, whole > 1)
        return _insert_absent_steps(sequences, whole), Clock(every, due)
    if clock is None:
        return sequences, None
    return sequences, Clock(clock.every, clock.due + sequences.lengths * clock.every.size)


def _is_a_covariate(gaps: Array, covariates: Array | None, has_gap: Array) -> bool:
    """Whether some covariate is proportional to the gaps, so the transitions allow for them."""
    for column in () if covariates is None else covariates.T:
        ratios = column[has_gap] / gaps
        if np.ptp(ratios) < 0.01 * ratios.min():
            return True
    return False


def _require_measured(times: Times, every: Spacing) -> None:
    """Raise unless the times have distances, and are dates exactly if `every` is in days."""
    if not times.is_measured:
        raise TypeError(
            f"the times in column {times.column!r} can be sorted, but the intervals between them "
            "are not defined, so every= cannot be applied. Convert them to numbers or dates, or "
            'pass every="row" to from_table'
        )
    if every.is_in_days != (times.ticks_per_day is not None):
        kind = "dates" if every.is_in_days else "numbers"
        raise TypeError(
            f"the model was fitted on times that were {kind}, but the times in column "
            f"{times.column!r} are not {kind}. Pass the time between steps to from_table as every="
        )


def _whole_steps(advances: Array, sequences: PackedSequences, every: Spacing) -> Array:
    """Round `advances`, each row's number of steps since the row before, to integers.

    It is an error if one is not near a positive integer, or if the steps would not fit in memory.
    """
    whole = np.rint(advances)
    is_valid = (whole >= 1) & (abs(advances - whole) <= TOLERANCE)
    if not is_valid.all():
        row, unit = int(is_valid.argmin()), " days" * every.is_in_days
        advice = (
            "Round the times, or pass another value of every= to from_table. To treat each row as "
            'one step, pass every="row" to from_table, or pass arrays that have no times'
        )
        if advances[row] <= 0:
            advice = (
                "Sort the rows by time, or use fh.Sequences.from_table(table, columns, by, time), "
                "which sorts them"
            )
        raise ValueError(
            f"the time at {sequences.locate(row)} is {advances[row] * every.size:.6g}{unit} after "
            "the previous time, which is not a positive multiple of the time between steps, "
            f"{every.size:.6g}{unit}. {advice}"
        )
    inputs = sequences.values, sequences.covariates, sequences.regressors
    width = sum(table.shape[1] for table in inputs if table is not None)
    steps = f"the {whole.sum():,.0f} steps that result from every={every.size:.6g}"
    require_room(steps, 8 * whole.sum() * (2 * width + 4))
    return whole.astype(np.intp)


def _insert_absent_steps(given: PackedSequences, advances: Array) -> PackedSequences:
    """Insert `advances[row] - 1` absent steps before each row."""
    bounds = np.append(0, advances.cumsum())
    steps, n_steps = bounds[1:] - 1, bounds[-1]
    if n_steps == len(advances):
        return given

    def spread(table: Array, absent: float) -> Array:
        result = np.full((n_steps, *table.shape[1:]), absent)
        result[steps] = table
        return result

    sequences = given.with_values(spread(given.values, np.nan))
    sequences.begins = bounds[given.begins]
    sequences.lengths = bounds[given.begins + given.lengths] - sequences.begins
    sequences.rows_of_each = given.given_lengths
    order = np.arange(len(steps)) if given.order is None else given.order
    sequences.order = spread(order, np.intp(-1))  # type: ignore[arg-type]
    if given.regressors is not None:
        sequences.regressors = spread(given.regressors, np.nan)
    if given.covariates is not None:
        _refuse_absent_covariates(given, (advances > 1) & _covariates_vary(given, given.covariates))
        sequences.covariates = given.covariates.repeat(advances, axis=0)
    return sequences


def _covariates_vary(sequences: PackedSequences, covariates: Array) -> Array:
    """Return, for each row, whether the covariates change within its sequence.

    Absent steps can copy a sequence's covariates only if those are constant.
    """
    owners = np.arange(len(sequences)).repeat(sequences.lengths)
    lasts = (sequences.begins + sequences.lengths - 1)[owners]
    differs = (abs(covariates - covariates[lasts]) > 0).any(1)  # a first row may be missing
    return np.isin(owners, owners[differs])


def _refuse_absent_covariates(sequences: PackedSequences, is_unknown: Array) -> None:
    if is_unknown.any():
        raise ValueError(
            "the table has no row for the step before "
            f"{sequences.locate(int(is_unknown.argmax()))}, but the transition into that step "
            "depends on covariates that may change over time. Add a row for each absent time, with "
            "its covariates and with NaN for its observations"
        )
