"""Pictures of a decoded series, of a model's transitions and of a fit's progress."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, PowerNorm
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from .checks import Array, numbers, require, whole_numbers

__all__ = ["history", "states", "transitions"]

_COLUMNS = 2000  # more than a figure has pixels across
_MOST_NAMED = 20  # states
_MOST_PRINTED = 10  # states


def _axes(ax: Axes | None, width: float, height: float) -> Axes:
    return ax or plt.subplots(figsize=(width, height), layout="constrained")[1]


def _names(names: Sequence[Any] | None, k: int) -> list[str]:
    if names is not None and len(names) != k:
        raise ValueError(f"names has {len(names)} entries, but there are {k} states")
    return [str(name).replace("$", r"\$") for name in (range(k) if names is None else names)]


def _legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], **options: Any) -> None:
    legend = ax.legend(handles, ["-"] * len(labels), **options)
    for text, label in zip(legend.get_texts(), labels):  # it would drop a label like "_x"
        text.set_text(label)


def _colours(k: int) -> Array:
    if k > 20:
        return mpl.colormaps["turbo"](np.linspace(0.05, 0.95, k))[:, :3]
    return mpl.colormaps["tab20"](np.r_[0:20:2, 1:20:2][:k])[:, :3]


def _per_step(name: str, value: Any, steps: int) -> Array:
    array = numbers(name, value)
    if array.ndim not in (1, 2) or len(array) != steps:
        raise ValueError(
            f"{name} has the shape {array.shape}, but it must have a row for each of the path's "
            f"{steps} steps. Draw one sequence at a time"
        )
    return array.reshape(steps, -1)


def _places(ax: Axes, time: Any, firsts: Array, steps: int) -> tuple[Array, Array]:
    """Where on the axis each column's first step is, and the edges between the columns."""
    wanted = np.concatenate([firsts, np.maximum(firsts - 1, 0), [steps - 1, max(steps - 2, 0)]])
    if time is not None:
        if len(time) != steps:
            raise ValueError(f"time has {len(time)} entries, but the path has {steps} steps")
        wanted = np.asarray(time.take(wanted) if hasattr(time, "take") else np.take(time, wanted))
        if wanted.dtype.kind in "SU" or isinstance(wanted[0], str):
            raise TypeError("time must hold numbers or dates, not text: parse it first")
        ax.xaxis.update_units(wanted)
    at, before, (last, previous) = np.split(
        np.asarray(ax.convert_xunits(wanted), float), [len(firsts), 2 * len(firsts)]
    )
    edges = np.append((at + before) / 2, last + ((last - previous) / 2 or 0.5))
    edges[0] -= (edges[1] - at[0]) * (len(firsts) == steps)
    if not (np.diff(edges) >= 0).all():
        raise ValueError("time must run forward, with no entry missing")
    return at, edges


def _split_off_below(ax: Axes) -> Axes:
    figure, place = ax.figure, ax.get_subplotspec()
    if place is None:
        sides = dict(zip(("left", "bottom", "right", "top"), ax.get_position().extents))
        place = figure.add_gridspec(1, 1, **sides)[0]
    grid = place.subgridspec(2, 1, height_ratios=(3, 1), hspace=0.08)
    ax.set_subplotspec(grid[0])
    return figure.add_subplot(grid[1], sharex=ax)


def states(
    series: Any,
    path: Any,
    posteriors: Any = None,
    *,
    time: Any = None,
    names: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A series, (T,) or (T, D), shaded by its path of states, with the posteriors (T, K) beneath.

    Where a column of pixels holds many steps, it shows their range and their average colour.
    """
    path = whole_numbers("path", path, least=-1)
    steps, k = len(path), path.max(initial=0) + 1 if names is None else len(names)
    if not steps:
        raise ValueError("path is empty, so there is nothing to draw")
    series = _per_step("series", series, steps)
    if posteriors is not None:
        posteriors = _per_step("posteriors", posteriors, steps)
        k = posteriors.shape[1]
    labels, colours = _names(names, k), _colours(k)
    require("path", path, path < k, f"one of the {k} states, or -1")
    firsts = np.arange(columns := min(steps, _COLUMNS)) * steps // columns
    sizes = np.diff(firsts, append=steps)[:, None]

    ax = _axes(ax, 10, 3 if posteriors is None else 4)
    at, edges = _places(ax, time, firsts, steps)
    tints = np.vstack([1 - 0.4 * (1 - colours), np.ones(3)])  # white for -1
    shades = (np.add.reduceat(tints[path], firsts) / sizes).clip(0, 1)
    band = ax.get_xaxis_transform()
    limits = ax.dataLim.frozen()
    ax.pcolormesh(edges, [0, 1], shades[None], transform=band, rasterized=True, zorder=0)
    ax.dataLim.set(limits)
    ranges = np.stack([extreme.reduceat(series, firsts) for extreme in (np.fmin, np.fmax)], axis=1)
    lines = ax.plot(at.repeat(2), ranges.reshape(2 * columns, -1), linewidth=0.8)
    for line, grey in zip(lines, np.linspace(0.2, 0.55, len(lines))):
        line.set_color(str(grey))
    ax.set_xlim(edges[0], edges[-1])
    if k <= _MOST_NAMED:
        handles = [Patch(facecolor=tint, edgecolor=c) for tint, c in zip(tints, colours)]
        place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "frameon": False}
        _legend(ax, handles, labels, ncols=min(k, 10), borderaxespad=0, **place)

    lowest = ax
    if posteriors is not None:
        lowest = _split_off_below(ax)
        shares = (np.add.reduceat(posteriors, firsts) / sizes)[np.r_[:columns, -1]]
        lowest.stackplot(edges, shares.T, colors=colours, step="post", linewidth=0)
        lowest.set(ylim=(0, 1), yticks=[0, 1], ylabel="P(state)")
        ax.tick_params(labelbottom=False)
    if time is None:
        lowest.set_xlabel("step")
        lowest.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    return ax


def _printed(p: float, digits: int) -> str:
    """Never 0 for what may happen, nor 1 for what may not."""
    shown = min(max(round(p, digits), 10.0**-digits), 1 - 10.0**-digits * (p < 1))
    sign = "<" if round(p, digits) == 0 else ">" if round(p, digits) == 1 > p else ""
    return sign + f"{shown:.{digits}f}".removeprefix("0")


def transitions(model: Any, *, names: Sequence[Any] | None = None, ax: Axes | None = None) -> Axes:
    """A model's transition matrix, with a last column for its `end`. Zeros are left blank."""
    matrix, k = model.transitions, len(model.transitions)
    origins = targets = _names(names, k)
    if model.end is not None:
        matrix, targets = np.column_stack([matrix, model.end]), [*origins, "end"]
    ax = _axes(ax, 5.6, 4.6)
    norm = PowerNorm(0.5, vmin=0, vmax=1 if k <= _MOST_PRINTED else matrix.max())
    blues = ListedColormap(mpl.colormaps["Blues"](np.linspace(0.08, 1, 256)))
    image = ax.imshow(np.ma.masked_equal(matrix, 0), cmap=blues, norm=norm)
    ax.set(xlabel="to state", ylabel="from state")
    if k <= _MOST_NAMED:
        ax.set_yticks(range(k), origins)
        is_wide = max(map(len, targets)) * k > 45
        ax.set_xticks(range(len(targets)), targets, rotation=90 * is_wide)
    if k > _MOST_PRINTED:
        ax.figure.colorbar(image, ax=ax, label="probability")
        return ax
    for i, j in np.argwhere(matrix):
        p = matrix[i, j]
        colour, size = "white" if norm(p) > 0.6 else "black", "medium" if k <= 6 else "x-small"
        ax.text(
            j, i, _printed(p, 3 if k <= 6 else 2), ha="center", va="center", color=colour, size=size
        )
    return ax


def history(fit: Any, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """A fit's log-likelihood after each update. Calls on the same axes add a line each."""
    ax, values = _axes(ax, 6, 3.6), np.asarray(fit.history)
    (line,) = ax.plot(values, marker="." if len(values) <= 60 else "")
    if label is not None:
        line.set_label(_names([label], 1)[0])
        named = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
        _legend(ax, named, [str(line.get_label()) for line in named])
    ax.set(xlabel="updates", ylabel="log-likelihood")
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    ax.ticklabel_format(axis="y", useOffset=False, style="plain")
    return ax
