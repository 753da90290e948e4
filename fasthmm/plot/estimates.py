"""Plots of a fit's estimates: the emission densities, and curves with confidence bands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ..data.checks import Array, count, numbers
from ..data.reading import as_packed
from ..data.types import Data, Lengths
from ..emissions import Marginals
from ..engine import Task
from ..fitting.uncertainty.report import Derived
from ..inference.answers import solve
from ..model import HMM, core_of
from ..parameters.ranges import RANGES
from .style import MOST_NAMED, Colors, axes, labels_for, legend, literal, palette, whole_ticks

_POINTS, _MOST_ROWS, _MOST_COUNTS = 200, 300, 100


def densities(
    model: HMM[Any],
    x: Data,
    column: int | str = 0,
    *,
    lengths: Lengths = None,
    bins: int = 40,
    colors: Colors | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a histogram of one column of the data, with the emission density of each state.

    Each density is weighted by the state's mean posterior probability, and a dashed line shows the
    sum of the weighted densities. Extreme outliers are left outside the range of the plot.

    Parameters
    ----------
    model : the `HMM`.
    x, lengths : the data, as for `HMM.log_likelihood`.
    column : the number or the name of the column to plot.
    bins : the number of bars. Counts that span fewer than 100 values get one bar for each value.
    colors : a colour for each state, as a list or as a dict keyed by name.
    ax : the axes to draw on. By default, a new figure is created.

    Returns
    -------
    The Matplotlib axes.

    Examples
    --------
    >>> from fasthmm import plot
    >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Gaussian([0, 3], [1, 1]))
    >>> plot.densities(model, model.sample(500, seed=0).observations).get_ylabel()
    'density'
    """
    core = core_of(model)
    sequences, k = as_packed(x, lengths, core.schema), core.n_states
    names = model.columns or sequences.columns or ()
    number = _column_number(column, names, sequences.values.shape[1])
    inputs = core.emission._inputs(sequences).astype(float)
    values = np.where(core.emission._is_unscored(inputs), np.nan, sequences.values[:, number])
    if not len(rows := np.flatnonzero(np.isfinite(values))):
        raise ValueError(f"column {column!r} of x has no values, so there is nothing to draw")
    gamma, values = solve(core, Task.POSTERIORS, sequences)[1][rows], values[rows]

    # With lags, regressors or numbers of trials, a density is an average over the steps.
    some = _representative_rows(values)
    marginals, weights = core.emission.marginals(inputs[rows[some]]), gamma[some] + 1e-12
    shape = len(weights), k, sequences.values.shape[1]
    is_discrete = bool(np.broadcast_to(marginals.is_discrete, shape)[0, 0, number])
    edges, grid = _edges(values, is_discrete, count("bins", bins, 1))
    masses = _masses(marginals, grid, shape, number)
    if np.isnan(masses).all():
        raise TypeError(
            f"column {column!r} contains symbols, which have no density to draw. Choose a numeric "
            "column"
        )
    weights = weights * ~np.isnan(masses[0])
    heights = (
        np.nansum(masses * weights, 1) / weights.sum(0) * gamma.mean(0) / np.diff(grid)[:, None]
    )

    ax, middles = axes(ax, 6, 3.8), (grid[1:] + grid[:-1]) / 2
    bars = np.histogram(values, edges)[0] / len(values) / np.diff(edges)
    ax.stairs(bars, edges, fill=True, color="0.85")
    marker = "." if is_discrete and len(middles) <= _MOST_COUNTS else ""
    lines = [
        ax.plot(middles, own, color=colour, marker=marker)[0]
        for own, colour in zip(heights.T, palette(colors, model.names, k))
    ]
    lines += ax.plot(middles, heights.sum(1), "k--", linewidth=1)
    if k <= MOST_NAMED:
        legend(
            ax,
            lines,
            [*labels_for(model.names or [f"state {n}" for n in range(k)], k), "all states"],
            frameon=False,
        )
    top = min(1.05 * max(bars.max(), heights.sum(1).max()), 2 * bars.max())
    ax.set(xlabel=literal(names[number]) if names else "observation", ylim=(0, top))
    ax.set_ylabel("probability" if is_discrete else "density")
    if is_discrete:
        whole_ticks(ax.xaxis)
    return ax


def _column_number(column: int | str, names: Sequence[str], width: int) -> int:
    if column in names:
        return names.index(column)
    if isinstance(column, str) or not 0 <= column < width:
        raise ValueError(f"column must be one of {[*names] or [*range(width)]}, not {column!r}")
    return column


def _representative_rows(values: Array) -> Array:
    """Choose at most `_MOST_ROWS` rows, at evenly spaced quantiles of a random sample of values.

    Rows at regular intervals of time could all fall in one phase of a periodic regressor.
    """
    n = len(values)
    rows = np.random.default_rng(0).choice(n, min(n, 100 * _MOST_ROWS), replace=False)
    stride = len(rows) // _MOST_ROWS + 1
    return rows[values[rows].argsort(kind="stable")[stride // 2 :: stride]]


def _edges(values: Array, is_discrete: bool, bins: int) -> tuple[Array, Array]:
    """Return the edges of the histogram's bars, and a finer grid for evaluating the densities."""
    first, last = np.quantile(values, [0.01, 0.99])
    shown = (
        values[abs(values - (first + last) / 2) <= 1.25 * (last - first)]
        if first < last
        else values
    )
    low, high = shown.min(), shown.max()
    if is_discrete:
        step = 1 if high - low < _MOST_COUNTS else np.ceil((high - low) / bins)
        edges = np.arange(low, high + 1 + step, step) - 0.5
        return edges, edges
    low, high = (low, high) if low < high else (low - 0.5, high + 0.5)
    return np.linspace(low, high, bins + 1), np.linspace(low, high, _POINTS + 1)


def _masses(marginals: Marginals, grid: Array, shape: tuple[int, ...], column: int) -> Array:
    """(intervals, T, K): the probability between each point of the grid and the next."""
    cdfs = [marginals.cdf_below(grid[0, ...]), *(marginals.cdf(np.array(own)) for own in grid[1:])]
    below = [np.broadcast_to(own, shape)[..., column] for own in cdfs]
    masses = np.diff(below, axis=0)
    return np.where(masses < -1e-9, masses + 1, masses)  # The cdf of an angle wraps around.


def curve(
    values: ArrayLike,
    estimate: Derived,
    *,
    level: float = 0.95,
    names: Sequence[object] | None = None,
    colors: Colors | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot an estimated quantity against a covariate, with a pointwise confidence band.

    Parameters
    ----------
    values : the values of the covariate, of shape (n,).
    estimate : a result of `Uncertainty.of`, of shape (n,), or (n, m) for m curves. If each row
        contains probabilities that sum to 1, the bands are computed on the logit scale.
    level : the confidence level.
    names : a name for each curve. The curves are numbered by default, because they need not
        correspond to states. If they do, pass `model.names`.
    colors : a colour for each curve, as a list or as a dict keyed by name.
    ax : the axes to draw on. By default, a new figure is created.

    Returns
    -------
    The Matplotlib axes.

    Examples
    --------
    >>> from fasthmm import plot
    >>> x, days = [3, 5, 4, 4], np.arange(10)
    >>> totals = fh.fit(x, 1, fh.Poisson).uncertainty(x).of(lambda m: m.emission.rates[0] * days)
    >>> len(plot.curve(days, totals).lines)
    1
    """
    if not isinstance(estimate, Derived):
        raise TypeError(
            f"estimate must be a result of uncertainty.of, not {type(estimate).__name__}"
        )
    points, heights = numbers("values", values), np.asarray(estimate.value)
    points = points[:, 0] if points.shape[1:] == (1,) else points
    if points.ndim != 1 or heights.ndim not in (1, 2) or len(heights) != len(points):
        raise ValueError(
            f"values has the shape {points.shape} and the estimate has the shape {heights.shape}, "
            "but values must be (n,), and the estimate must be (n,) or (n, m)"
        )
    low, high = estimate.interval(level)
    if heights.ndim == 2 and (heights >= 0).all() and np.allclose(heights.sum(1), 1):
        low, high = RANGES["probability"].interval(heights, high - heights)
    ax, order = axes(ax, 6, 3.8), points.argsort()
    curves = np.stack([own[order].reshape(len(points), -1).T for own in (heights, low, high)], 1)
    labels, lines = labels_for(names, len(curves), "curves"), []
    for (middle, under, over), colour in zip(curves, palette(colors, names, len(curves))):
        lines += ax.plot(points[order], middle, color=colour)
        ax.fill_between(points[order], under, over, color=colour, alpha=0.2, linewidth=0)
    if (names is not None or len(curves) > 1) and len(curves) <= MOST_NAMED:
        legend(ax, lines, labels, frameon=False)
    if (name := getattr(values, "name", None)) is not None:
        ax.set_xlabel(literal(name))
    ax.margins(x=0)
    return ax
