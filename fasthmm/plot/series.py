"""A plot of a time series, with the background shaded by state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from ..data.checks import Array, numbers, require, whole_numbers
from ..data.indexes import by_index, index_of
from .style import MOST_NAMED, Colors, axes, labels_for, legend, palette, place_of
from .times import own_time, places

# Long series are reduced to this many columns, which exceeds the width of a figure in pixels.
_COLUMNS = 2000


def _per_step(name: str, value: Any, steps: int) -> Array:
    array = numbers(name, value)
    if array.ndim not in (1, 2) or len(array) != steps:
        raise ValueError(
            f"{name} has the shape {array.shape}, but it must have a row for each of the path's "
            f"{steps} steps. Draw one sequence at a time"
        )
    return array.reshape(steps, -1)


def _split_off_below(ax: Axes) -> Axes:
    grid = place_of(ax).subgridspec(2, 1, height_ratios=(3, 1), hspace=0.08)
    ax.set_subplotspec(grid[0])
    return ax.figure.add_subplot(grid[1], sharex=ax)


def states(
    series: ArrayLike,
    path: ArrayLike,
    posteriors: ArrayLike | None = None,
    *,
    time: ArrayLike | Sequence[object] | None = None,
    names: Sequence[object] | None = None,
    colors: Colors | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a time series, with the background shaded by the decoded state.

    In a long series, many steps share one pixel of the time axis. The plot then shows the range of
    their values and the average of their colours.

    Parameters
    ----------
    series : the values to plot, of shape (T,) or (T, D). They need not be the model's observations:
        for example, you can plot prices for a model of returns. If `series` has a pandas index,
        other arguments that have an index are aligned with it.
    path : the state at each step, of shape (T,), such as a Viterbi path or labels. Steps with the
        state -1 are left white.
    posteriors : state probabilities of shape (T, K), from `HMM.posteriors` or `HMM.filter`. They
        are drawn in the lowest quarter of the area of `ax`, on the axes `ax.figure.axes[-1]`.
    time : T numbers, dates, periods or time differences, in increasing order. The default is the
        index of a pandas `series` if it contains such times, and otherwise the step numbers.
    names : a name for each state, such as `model.names`. There is a legend for up to 20 states.
    colors : a colour for each state, as a list or as a dict keyed by name.
    ax : the axes to draw on. By default, a new figure is created.

    Returns
    -------
    The Matplotlib axes of the series.

    Examples
    --------
    >>> from fasthmm import plot
    >>> ax = plot.states([0.1, 0.2, 3.0], [0, 0, 1], names=["low", "high"], colors=["C2", "red"])
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['low', 'high']
    """
    index = index_of(series)
    posteriors, time = by_index("posteriors", posteriors, index), by_index("time", time, index)
    path = whole_numbers("path", by_index("path", path, index), least=-1)
    steps, k = len(path), path.max(initial=0) + 1 if names is None else len(names)
    if not steps:
        raise ValueError("path is empty, so there is nothing to draw")
    time = own_time(series) if time is None else time
    series = _per_step("series", series, steps)
    if posteriors is not None:
        posteriors = _per_step("posteriors", posteriors, steps)
        k = posteriors.shape[1]
    labels, colours = labels_for(names, k), palette(colors, names, k)
    require("path", path, path < k, f"one of the {k} states, or -1")
    firsts = np.arange(columns := min(steps, _COLUMNS)) * steps // columns
    sizes = np.diff(firsts, append=steps)[:, None]

    ax = axes(ax, 10, 3 if posteriors is None else 4)
    at, edges, time_label = places(ax, time, firsts, steps)
    tints = np.vstack([1 - 0.4 * (1 - colours), np.ones(3)])  # white for -1
    shades = (np.add.reduceat(tints[path], firsts) / sizes).clip(0, 1)
    band = ax.get_xaxis_transform()
    limits = ax.dataLim.frozen()
    ax.pcolormesh(edges, [0, 1], shades[None], transform=band, rasterized=True, zorder=0)
    ax.dataLim.set(limits)
    ranges = np.stack([extreme.reduceat(series, firsts) for extreme in (np.fmin, np.fmax)], axis=1)
    lines = ax.plot(at.repeat(2), ranges.reshape(2 * columns, -1), linewidth=0.8)
    # A value with no neighbour to join is a line of length 0, which is invisible without a marker.
    is_drawn = np.pad(np.isfinite(ranges[:, 0]), ((1, 1), (0, 0)))
    is_alone = is_drawn[1:-1] & ~is_drawn[:-2] & ~is_drawn[2:]
    for line, grey, alone in zip(lines, np.linspace(0.2, 0.55, len(lines)), is_alone.T):
        line.set_color(str(grey))
        if alone.any():
            line.set(marker=".", markersize=4, markevery=alone.repeat(2))
    ax.set_xlim(edges[0], edges[-1])
    if k <= MOST_NAMED:
        handles = [Patch(facecolor=tint, edgecolor=c) for tint, c in zip(tints, colours)]
        place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "frameon": False}
        legend(ax, handles, labels, ncols=min(k, 10), borderaxespad=0, **place)

    lowest = ax
    if posteriors is not None:
        lowest = _split_off_below(ax)
        shares = (np.add.reduceat(posteriors, firsts) / sizes)[np.r_[:columns, -1]]
        lowest.stackplot(edges, shares.T, colors=colours, step="post", linewidth=0)
        lowest.set(ylim=(0, 1), yticks=[0, 1], ylabel="P(state)")
        ax.tick_params(labelbottom=False)
    if time_label:
        lowest.set_xlabel(time_label)
    return ax
