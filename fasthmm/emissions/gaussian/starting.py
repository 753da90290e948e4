"""Starting values that are robust to outliers, and whose variances are never degenerate."""

from typing import Any

import numpy as np

from ...data.checks import Array
from ...kernels.families.estimation import NO_DATA
from ..floor import FLOOR, require_finite
from ..moments import Moments
from .noise import GaussianNoise

_MOST_SAMPLED_STEPS = 512  # the most steps that `robust_moments` samples


def _medians(values: Array) -> Array:
    """Return each column's lower median, ignoring NaNs. It is NaN if the column is all NaN."""
    n = np.count_nonzero(values == values, axis=0)
    return np.sort(values, axis=0)[np.maximum(n - 1, 0) // 2, np.arange(values.shape[1])]


def robust_moments(x: Array) -> tuple[Array, Array, Array]:
    """Return for each column a robust centre, a robust variance, and whether it is constant."""
    some = x[:: len(x) // _MOST_SAMPLED_STEPS + 1] if len(x) else np.zeros((1, x.shape[1]))
    if not (np.fmax.reduce(some) > np.fmin.reduce(some)).all() and len(x):
        some = np.vstack([some, np.fmin.reduce(x), np.fmax.reduce(x)])
    centre = np.nan_to_num(_medians(some))
    distances = abs(some - centre)
    distance = _medians(np.where(distances > 1e-14 * abs(centre), distances, np.nan))
    is_constant = np.isnan(distance)
    with np.errstate(over="ignore"):
        spread = np.where(is_constant, FLOOR * np.where(centre, centre, 1) ** 2, 2 * distance**2)
    if not ((spread > 1e-250) & (spread < 1e290)).all():
        raise ValueError(
            "x has values so large or so small that their variance cannot be computed: rescale the "
            "data"
        )
    return centre, spread, is_constant


def typical_variances(moments: Moments) -> Array:
    """Return the geometric mean of the within-state variances, or inf where all are zero."""
    kind, scatter, counts = moments.kind, moments.scatter, moments.counts
    if kind.is_matrix:
        scatter = kind.variances(scatter)
        counts = np.broadcast_to(kind.shared(scatter, counts)[1][..., 0], scatter.shape)
    is_real = (scatter > 1e-28 * counts * abs(moments.means).min(0) ** 2) & (counts > NO_DATA)
    logs = np.log(np.divide(scatter, counts, out=np.ones(counts.shape), where=is_real))
    total = counts.sum(0, where=is_real)
    return np.where(total, np.exp((counts * logs).sum(0) / np.maximum(total, NO_DATA)), np.inf)


def smoothed_values(
    guess: GaussianNoise, statistics: Any, typical: Array, weight: float
) -> dict[str, Array]:
    """Return the parameters after an M-step that uses a prior on the covariances, and no floor.

    The prior adds `weight` pseudo-observations that have the `typical` covariances.
    """
    estimate = guess._estimate(statistics, prior=guess._flat_prior((weight * typical, weight)))
    require_finite(estimate.spreads)
    values = guess._split(estimate.parameters)
    moments = guess._noise_moments(statistics, estimate.spreads)
    means = values.get("means", moments.means).reshape(-1, guess.n_features)
    is_constant = (means == means[0]).all(0)
    covariances = guess._kind.for_start(values["covariances"], typical, is_constant)
    return values | {"covariances": covariances}
