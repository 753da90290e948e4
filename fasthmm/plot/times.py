"""Converts steps, numbers, dates, periods and time differences to positions on the x-axis."""

import datetime
from typing import Any

import matplotlib.dates as mdates
import numpy as np
from matplotlib.axes import Axes

from ..data.checks import Array, is_date
from .style import literal, whole_ticks

_UNITS = {"days": "D", "hours": "h", "minutes": "m", "seconds": "s", "milliseconds": "ms"}


def own_time(series: Any) -> Any:
    """Return a pandas object's index if it contains increasing times, other than 0, 1, 2, ..."""
    index = getattr(series, "index", None)
    if index is None or not getattr(index, "is_monotonic_increasing", False):
        return None
    if index.dtype.kind in "iuf":
        return None if np.array_equal(index, np.arange(len(index))) else index
    return index if is_date(type(index[0])) and not isinstance(index[0], datetime.time) else None


def _plottable(times: Array) -> tuple[Array, str | None]:
    """Convert times to numbers or dates, and return them with the unit of any time differences."""
    first = times[0]
    if isinstance(first, str | bytes):
        raise TypeError(
            "time must contain numbers or dates, not text. Convert it first, for example with "
            "pd.to_datetime"
        )
    # A period is drawn at its midpoint, so that the shading covers the whole period.
    if hasattr(first, "start_time"):
        return np.array([p.start_time + (p.end_time - p.start_time) / 2 for p in times]), None
    if isinstance(first, datetime.timedelta | np.timedelta64):
        times = times if times.dtype.kind == "m" else times.astype("timedelta64[us]")
        for unit, code in _UNITS.items():
            counts = times / np.timedelta64(1, code)  # type: ignore[call-overload]
            if np.ptp(counts) >= 3:
                return counts, unit
        return counts, unit
    return times, None


def places(ax: Axes, time: Any, firsts: Array, steps: int) -> tuple[Array, Array, str]:
    """Return the position of each column's first step, the columns' edges, and the axis label."""
    wanted = np.concatenate([firsts, np.maximum(firsts - 1, 0), [steps - 1, max(steps - 2, 0)]])
    if time is None:
        label = "step"
        whole_ticks(ax.xaxis)
    elif len(time) != steps:
        raise ValueError(f"time has {len(time)} entries, but the path has {steps} steps")
    else:
        chosen = time.take(wanted) if hasattr(time, "take") else np.asarray(time)[wanted]
        wanted, unit = _plottable(np.asarray(chosen))
        name = getattr(time, "name", None) or ""
        label = literal(f"{name} ({unit})" if name and unit else unit or name)
        ax.xaxis.update_units(wanted)
        if isinstance(locator := ax.xaxis.get_major_locator(), mdates.DateLocator):
            ax.xaxis.set_major_formatter(mdates.ConciseDateFormatter(locator, ax.xaxis.get_units()))
    at, before, (last, previous) = np.split(
        np.asarray(ax.convert_xunits(wanted), float), [len(firsts), 2 * len(firsts)]
    )
    edges = np.append((at + before) / 2, last + ((last - previous) / 2 or 0.5))
    edges[0] -= (edges[1] - at[0]) * (len(firsts) == steps)
    if not (np.diff(edges) >= 0).all():
        raise ValueError("time must be in increasing order, with no missing values")
    return at, edges, label
