"""Diagnostic plots of a fit: its progress, and its residuals."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import ScalarFormatter
from scipy.special import ndtri

from ..data.checks import Array, count
from ..data.packed import PackedSequences
from ..data.reading import as_packed
from ..data.schema import Schema
from ..data.types import Data, Lengths
from ..fitting.session import Fit
from .style import (
    MOST_NAMED,
    Colors,
    axes,
    labels_for,
    legend,
    literal,
    palette,
    place_of,
    whole_ticks,
)

_MOST_POINTS = 2000  # in a QQ plot


def history(fit: Fit, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the log-likelihood of a fit against the iteration number.

    To compare several fits, call this function for each of them with the same `ax`.

    Parameters
    ----------
    fit : the `Fit`. The plot shows `fit.history`, which includes the log-density of any priors.
    label : the name of the line in the legend.
    ax : the axes to draw on. By default, a new figure is created.

    Returns
    -------
    The Matplotlib axes.

    Examples
    --------
    >>> from fasthmm import plot
    >>> model = fh.HMM([1], [[1]], fh.Poisson([1.0]))
    >>> plot.history(model.fit([3, 4, 2])).get_ylabel()
    'log-likelihood'
    """
    ax, values = axes(ax, 6, 3.6), np.asarray(fit.history)
    (line,) = ax.plot(values, marker="." if len(values) <= 60 else "")
    if label is not None:
        line.set_label(literal(label))
        named = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
        legend(ax, named, [str(line.get_label()) for line in named])
    ax.set(xlabel="iterations", ylabel="log-likelihood")
    whole_ticks(ax.xaxis)
    if isinstance(ax.yaxis.get_major_formatter(), ScalarFormatter):
        ax.ticklabel_format(axis="y", useOffset=False, style="plain")
    return ax


def _quantiles(column: Array) -> tuple[Array, Array]:
    """The normal quantiles and the column's, for a QQ plot.

    A long column is thinned evenly along the horizontal axis, so that the tails keep their points.
    """
    ordered = np.sort(column[~np.isnan(column)])
    normal = ndtri((np.arange(len(ordered)) + 0.5) / len(ordered))
    if len(ordered) <= _MOST_POINTS:
        return normal, ordered
    kept = np.unique(normal.searchsorted(np.linspace(normal[0], normal[-1], _MOST_POINTS)))
    return normal[kept], ordered[kept]


def _autocorrelation(column: Array, sequences: PackedSequences, lags: int) -> tuple[Array, Array]:
    """The autocorrelation at lags 1, 2, ..., and its standard error under independence.

    Only pairs of steps within one sequence count.
    """
    is_known = np.isfinite(column)
    centred = np.where(is_known, column - column[is_known].mean(), 0.0)
    step = sequences.steps_within
    products, n_pairs = np.zeros((2, lags))
    for lag in range(1, lags + 1):
        is_pair = (step[lag:] >= lag) & is_known[lag:] & is_known[:-lag]
        products[lag - 1] = (centred[lag:] * is_pair) @ centred[:-lag]
        n_pairs[lag - 1] = np.count_nonzero(is_pair)
    return products / (centred @ centred or 1.0), np.sqrt(n_pairs) / is_known.sum()


def _split_off_right(ax: Axes) -> Axes:
    grid = place_of(ax).subgridspec(1, 2, width_ratios=(2, 3))
    ax.set_subplotspec(grid[0])
    return ax.figure.add_subplot(grid[1])


def residuals(
    residuals: Data,
    lengths: Lengths = None,
    *,
    lags: int = 30,
    names: Sequence[object] | None = None,
    colors: Colors | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a normal QQ plot of pseudo-residuals, and their autocorrelation function beside it.

    If the model is correct, the points lie close to the line, and about 95% of the bars lie within
    the shaded band.

    Parameters
    ----------
    residuals : the result of `model.residuals(x)`, of shape (T, D) or (N, T, D), or a list of
        arrays. NaN values are left out.
    lengths : the length of each sequence, if the residuals of several sequences are concatenated.
    lags : the largest lag of the autocorrelation. Only pairs of steps within a sequence are used.
    names : a name for each column, such as `model.columns`.
    colors : a colour for each column, as a list or as a dict keyed by name.
    ax : the axes whose area is divided between the two plots. By default, a new figure is created.

    Returns
    -------
    The axes of the QQ plot. The axes of the autocorrelation plot are `ax.figure.axes[-1]`.

    Notes
    -----
    The residuals of a long table are in the order of its rows, which may mix the sequences. Add the
    residuals to the table as new columns, and pass
    `fh.Sequences.from_table(table, new_columns, by=..., time=...)` as `residuals`.

    Examples
    --------
    >>> from fasthmm import plot
    >>> ax = plot.residuals(np.random.default_rng(0).normal(size=(200, 2)), names=["a", "b"])
    >>> ax.figure.axes[-1].get_ylabel()
    'autocorrelation'
    """
    sequences = as_packed(residuals, lengths, Schema(None))
    columns = sequences.as_floats().T
    names = sequences.columns if names is None else names
    labels = labels_for(names, len(columns), "columns")
    colours = palette(colors, names, len(columns))
    drawn = [n for n, column in enumerate(columns) if np.isfinite(column).any()]
    if not drawn:
        raise ValueError("residuals has no finite values, so there is nothing to draw")
    lags = min(count("lags", lags, 1), max(sequences.lengths.max() - 1, 1))

    ax = axes(ax, 10, 3.8)
    right = _split_off_right(ax)
    points, errors = [], []
    for place, n in enumerate(drawn):
        normal, own = _quantiles(columns[n])
        points += ax.plot(normal, own, ".", color=colours[n], markersize=4)
        for edge, marker, is_beyond in (1, "^", own == np.inf), (0, "v", own == -np.inf):
            if is_beyond.any():
                at_edge = normal[is_beyond], np.full(is_beyond.sum(), edge)
                band = ax.get_xaxis_transform()
                ax.plot(*at_edge, marker, color=colours[n], transform=band, clip_on=False)
        correlations, error = _autocorrelation(columns[n], sequences, lags)
        width = 0.7 / len(drawn)
        at = np.arange(1, lags + 1) + (place - (len(drawn) - 1) / 2) * width
        right.bar(at, correlations, width, color=colours[n])
        errors.append(error)

    ax.axline((0, 0), slope=1, color="0.4", linewidth=0.8, zorder=1)
    ax.set(xlabel="normal quantile", ylabel="residual")
    if (names is not None or len(columns) > 1) and len(drawn) <= MOST_NAMED:
        legend(ax, points, [labels[n] for n in drawn], frameon=False, markerscale=2)
    bound = 1.96 * np.max(errors, axis=0)
    edges = np.arange(lags + 1) + 0.5
    right.stairs(bound, edges, baseline=-bound, fill=True, color="0.88", zorder=0)
    right.axhline(0, color="0.4", linewidth=0.8)
    reach = 1.15 * max(1.5 * bound.max(), *np.abs(right.get_ylim()))
    right.set(xlabel="lag", ylabel="autocorrelation", xlim=edges[[0, -1]], ylim=(-reach, reach))
    whole_ticks(right.xaxis)
    return ax
