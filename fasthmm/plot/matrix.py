"""A heat map of the transition matrix."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, PowerNorm
from numpy.typing import ArrayLike

from ..data.checks import Array
from ..data.factors import input_rows
from ..model import HMM, core_of
from .style import MOST_NAMED, axes, labels_for

_MOST_PRINTED = 10  # the most states for which each probability is printed


def _printed(p: float, digits: int) -> str:
    """A probability as text. Only exactly 1 prints as 1, and a tiny one as, say, "<.001"."""
    shown = min(max(round(p, digits), 10.0**-digits), 1 - 10.0**-digits * (p < 1))
    sign = "<" if round(p, digits) == 0 else ">" if round(p, digits) == 1 > p else ""
    return sign + f"{shown:.{digits}f}".removeprefix("0")


def _matrix(model: HMM, covariates: ArrayLike | Mapping[str, object] | None) -> Array:
    kind, headers = core_of(model).transitions, core_of(model).headers
    n_covariates = kind._n_user_covariates
    if covariates is None and not headers.has_covariates:
        covariates = kind.default_covariate
    row = np.empty(0)
    if covariates is not None:
        row = input_rows("covariates", covariates, headers.covariates, headers.covariate_levels)
        row = row.ravel()
    if len(row) != n_covariates:
        raise ValueError(
            f"this model's transitions depend on {n_covariates} covariates, but {len(row)} values "
            "were given. Pass covariates= with one value for each covariate"
        )
    return kind._plotted_matrix(row.astype(np.float64))


def transitions(
    model: HMM,
    *,
    covariates: ArrayLike | Mapping[str, object] | None = None,
    names: Sequence[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the transition matrix of a model as a heat map.

    Zeros are left blank. If the model has `end` probabilities, they are shown in an extra column.

    Parameters
    ----------
    model : the `HMM`. For a semi-Markov model, the matrix `jumps` is drawn.
    covariates : the C values at which to evaluate transitions that depend on covariates. To give
        them by name, pass a dict, a row of a table or a table with one row. A categorical covariate
        can then be given as one of its levels.
    names : a name for each state. The default is `model.names`.
    ax : the axes to draw on. By default, a new figure is created.

    Returns
    -------
    The Matplotlib axes.

    Examples
    --------
    >>> from fasthmm import plot
    >>> ax = plot.transitions(fh.HMM([1, 0], [[0.9, 0.1], [0, 1]]))
    >>> [text.get_text() for text in ax.texts]
    ['.900', '.100', '1.000']
    """
    matrix, k = _matrix(model, covariates), model.n_states
    origins = targets = labels_for(model.names if names is None else names, k)
    if model.end is not None:
        matrix, targets = np.column_stack([matrix, model.end]), [*origins, "end"]
    ax = axes(ax, 5.6, 4.6)
    norm = PowerNorm(0.5, vmin=0, vmax=1 if k <= _MOST_PRINTED else matrix.max())
    blues = ListedColormap(mpl.colormaps["Blues"](np.linspace(0.08, 1, 256)))
    image = ax.imshow(np.ma.masked_equal(matrix, 0), cmap=blues, norm=norm)
    ax.set(xlabel="to state", ylabel="from state")
    if k <= MOST_NAMED:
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
