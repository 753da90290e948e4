"""Converts a column of times to numbers, which are used to sort rows and to measure gaps."""

import datetime
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .categories import Categories, as_arrow, categories
from .checks import Array, as_array, is_number, require_complete
from .symbols import occurring, own_codes, places_in, shown

_ISO_TIME = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?)?")
_ZONED_TIME = re.compile(
    r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(?:Z|UTC|([-+])(\d\d)(?::?(\d\d))?)"
)

_UNEVEN = 1.25
"""The ratio of the longest gap to the shortest above which times are uneven.

Months of different lengths and daylight saving time give smaller ratios.
"""


class Times(NamedTuple):
    ticks: Array
    """The time of each row as a number. Dates keep their own unit, which avoids rounding."""
    column: Any
    """The name of the column."""
    ticks_per_day: float | None = None
    """This is None if the times are numbers, and not dates or time differences."""
    is_measured: bool = True
    """Whether differences of the ticks mean anything. If not, the ticks only give the order."""
    are_levels: bool = False
    """Whether the ticks are the codes of an ordered factor, which count steps but not time."""

    def gaps(self) -> Array:
        """The time from each row to the next, in days for dates."""
        ticks = self.ticks if self.ticks.dtype.kind == "f" else np.asarray(self.ticks, np.int64)
        return np.diff(ticks) / np.float64(self.ticks_per_day or 1)


@dataclass(frozen=True)
class Gaps:
    """The shortest and the longest gap between times, in days for dates. `+` merges two ranges."""

    shortest: float = math.inf
    longest: float = 0.0

    def __add__(self, other: "Gaps") -> "Gaps":
        return Gaps(min(self.shortest, other.shortest), max(self.longest, other.longest))

    def concern(self) -> str | None:
        """Return the warning that a fit should give if the gaps are uneven, or else None."""
        if self.longest <= _UNEVEN * self.shortest:
            return None
        return (
            f"the times are uneven, with gaps from {self.shortest:.6g} to {self.longest:.6g} (in "
            "days, if the times are dates), but each row was treated as one step. To treat absent "
            "times as missing observations, pass the time between steps to from_table as every=. "
            'If each row is one step, pass every="row". For a Markov chain in continuous time, use '
            "fh.ContinuousTime"
        )


def times_in(tables: Sequence[Any], name: Any) -> Times:
    """Return the times in the column `name`, concatenated over one or more tables."""
    first, *others = (_times(table[name], name) for table in tables)
    if not others:
        return first
    each = [times for times in (first, *others) if len(times.ticks)] or [first]
    if any(times[2:] != each[0][2:] for times in each):
        raise TypeError(f"the times in column {name!r} must have the same type in all the tables")
    return each[0]._replace(ticks=np.concatenate([times.ticks for times in each]))


def has_dates(index: Any) -> bool:
    """Whether a pandas index contains dates, periods or time differences."""
    return index.inferred_type.startswith(("date", "period", "timedelta"))


def raw_times(name: str, value: Any) -> Array:
    """Convert the argument `times` to an array, without converting dates to numbers."""
    return (
        _values(value)
        if hasattr(value, "dtype") or as_arrow(value) is not None
        else np.array(value)
    )


def as_times(values: Array, locate: Callable[[int], str]) -> Times:
    """Convert the argument `times` to `Times`. `locate` describes a row for an error message."""
    is_missing = values != values
    if values.dtype.kind in "fO":
        is_missing |= np.isin(values, np.array([None, np.inf, -np.inf], values.dtype))
    if is_missing.any():
        place = locate(int(is_missing.argmax()))
        raise ValueError(f"the time at {place} is missing. Fill in the time, or drop that step")
    return _times(values, "times")


def _times(column: Any, name: Any) -> Times:
    found = categories(column)
    if found is None:
        values = _values(column)
        if values.dtype.kind not in "OSU":
            return _measured(values, name)
        found = Categories(*own_codes(values.tolist()))
    require_complete("time", name, np.isnan(found.codes))
    levels = occurring(found.codes, found.levels)
    places = places_in(levels, found.codes, found.levels)
    if (parsed := _parsed(levels)) is not None:
        return _measured(parsed[places], name)
    if found.is_ordered:
        return Times(found.codes, name, are_levels=True)
    if not all(_is_iso(level) for level in levels if isinstance(level, str | bytes)):
        example = next(level for level in levels if not _is_iso(level))
        raise TypeError(
            f"the times in column {name!r} are text, such as {shown(example)}, which would be "
            "sorted alphabetically. Parse them first, for example with pandas.to_datetime. Text is "
            "accepted only in ISO format, with a time zone in all rows or in none"
        )
    # The remaining values can be sorted but are not dates, such as the weeks 2024-09 and 2024-37.
    ranks = places_in(tuple(sorted(levels)), places, levels)  # type: ignore[type-var]
    return Times(ranks, name, is_measured=False)


def _values(column: Any) -> Array:
    """Return the column as an array. Dates that have a time zone are converted to UTC."""
    if (array := as_arrow(column)) is not None:
        return as_array("time", array)
    if hasattr(column.dtype, "tz"):
        return np.asarray(getattr(column, "dt", column).tz_convert(None))
    if str(column.dtype).startswith("period"):
        return np.asarray(getattr(column, "dt", column).start_time)
    return as_array("time", column)


def _match(pattern: re.Pattern[str], item: Any) -> re.Match[str] | None:
    text = item.decode("ascii", "replace") if isinstance(item, bytes) else item
    return pattern.fullmatch(text) if isinstance(text, str) else None


_is_iso, _zoned = partial(_match, _ISO_TIME), partial(_match, _ZONED_TIME)


def _in_utc(matches: Iterable[Any]) -> Array:
    """Convert matches of `_ZONED_TIME` to dates in UTC."""
    local, *zones = zip(*(match.groups("0") for match in matches))
    minutes = [int(sign + "1") * (60 * int(h) + int(m)) for sign, h, m in zip(*zones)]
    return np.array(local, "datetime64") - np.array(minutes, "m8[m]")


def _parsed(items: Sequence[Any]) -> Array | None:
    """Convert objects to numbers, dates or time differences; None unless all are of one kind."""
    if all(is_number(type(item)) for item in items):
        array = np.array(items)
        return array.astype(np.float64) if array.dtype.hasobject else array
    try:
        if all(map(_is_iso, items)):
            return np.array(items).astype("datetime64")
        if all(map(_zoned, items)):
            return _in_utc(map(_zoned, items))
    except ValueError:
        return None
    values = list(map(_as_numpy, items))
    return (
        np.array(values) if set(map(type, values)) in ({np.datetime64}, {np.timedelta64}) else None
    )


def _as_numpy(item: Any) -> Any:
    item = getattr(item, "start_time", item)  # a period of pandas
    if hasattr(item, "asm8"):  # a timestamp or a time difference of pandas, with its nanoseconds
        return item.asm8
    if isinstance(item, datetime.time):
        return _as_numpy(datetime.datetime.combine(datetime.date(1970, 1, 1), item))
    if isinstance(item, datetime.datetime) and item.tzinfo is not None:
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(item, datetime.date):
        return np.datetime64(item)
    return np.timedelta64(item) if isinstance(item, datetime.timedelta) else item


def _measured(values: Array, name: Any) -> Times:
    """Return the `Times` of an array of numbers, dates or time differences."""
    if values.dtype.kind not in "mM":
        require_complete("time", name, ~np.isfinite(values))
        return Times(values, name)
    require_complete("time", name, np.isnat(values))
    if np.datetime_data(values.dtype)[0] in ("Y", "M"):
        values = values.astype(f"{values.dtype.kind}8[D]")
    tick = np.ones((), values.dtype.str.replace("M8", "m8"))
    return Times(values.view(np.int64), name, float(np.timedelta64(1, "D") / tick))
