"""The variance floor, which acts only on a collapse and never decreases the M-step's objective.

When a state collapses onto repeated values, one M-step takes its variance many orders of magnitude
below both its previous value and the variances of the other states. The floor replaces such a
variance by a fraction of the other states' variances, or by its previous value if that is smaller.
Any value between the previous value and the maximum-likelihood value improves the objective, so the
floor may change between iterations without breaking the monotonicity of EM.

A covariance matrix is bounded in the same way, in the directions in which it has become singular.
The `update` kernels test whether the floor may be needed, and this code runs only if it may.
"""

from typing import NamedTuple

import numpy as np

from ..data.checks import Array
from ..kernels.families.estimation import COLLAPSE, LEAST_VARIANCE, NO_DATA, ROUNDING
from ..kernels.families.moments import COLLINEAR, LEAST_OBSERVED

FLOOR = 1e-6
"""A collapsed variance is set to this fraction of the typical within-state variance."""

_EPSILON = 2.0**-52


class SpreadEstimate(NamedTuple):
    """N sets of D variances, or N covariance matrices, before the floor is applied.

    Set n is shared by the M Gaussians whose means are `means[n]`, of shape (M, D).
    """

    new: Array
    """The maximum-likelihood values, or those of `before` where there is no data."""
    before: Array
    counts: Array
    means: Array
    member_counts: Array


class FloorResult(NamedTuple):
    """Variances or covariances after the floor has been applied."""

    values: Array
    n_directions: Array | None = None
    """For each covariance, the number of directions at the floor, excluding constant columns.

    It is None if the floor was not needed.
    """
    n_constant: int = 0


def _rounding_variance(estimate: SpreadEstimate) -> Array:
    """Return the variance that could result from the rounding error of the means alone."""
    means = estimate.means
    return (
        ROUNDING * (means[:, 0] if means.shape[1] == 1 else abs(means).max(1))
    ) ** 2 + LEAST_VARIANCE


def _range_of_means(estimate: SpreadEstimate) -> Array:
    """Return the difference between the largest and the smallest mean of each feature."""
    means, is_used = estimate.means, estimate.member_counts > NO_DATA
    highest = means.max((0, 1), where=is_used, initial=-np.inf)
    return np.maximum(highest - means.min((0, 1), where=is_used, initial=np.inf), 0.0)


def _floor_levels(
    estimate: SpreadEstimate, seen: Array, before: Array
) -> tuple[Array, Array, Array]:
    """Return a mask of the collapsed variances, the floors, and a mask of the constant columns.

    `seen` is the part of the new variances that is due to observed values, and `before` contains
    the previous variances.
    """
    noise, squared_ranges = _rounding_variance(estimate), _range_of_means(estimate) ** 2
    if seen.shape != noise.shape:  # spherical
        noise, squared_ranges = noise.mean(1, keepdims=True), squared_ranges.mean(keepdims=True)
    is_used = np.broadcast_to(estimate.counts > NO_DATA, seen.shape)
    is_real = is_used & (seen > noise)
    # The imputed values of an all-zero column shrink towards 0, but never reach it.
    negligible = noise.max(0, where=is_used, initial=0) + ROUNDING**2 * before.min(0)
    is_constant = ~is_real.any(0) & (squared_ranges <= negligible)

    # The mean is geometric, so that a state with an outlier has influence only in proportion to its
    # share of the data.
    weights = np.where(is_real & (seen > COLLAPSE * before), estimate.counts, 0.0)
    total = weights.sum(0)
    logs = np.log(seen, out=np.zeros(seen.shape), where=is_real)
    typical = np.exp((weights * logs).sum(0) / np.maximum(total, NO_DATA))
    # The reference is the typical variance. If all variances shrink at once, there is no typical
    # variance, and the squared range of the means is used instead. The exception is a variance that
    # was about as large as that squared range, because it is converging from a broad starting value
    # and is not collapsing.
    spread = np.where(
        total > 0, typical, np.where(is_real & (16 * before > squared_ranges), seen, squared_ranges)
    )

    collapses = is_used & (~is_real | (seen < COLLAPSE * np.minimum(before, spread)))
    # A variance that is not yet zero may belong to a state that really is narrow, so it is allowed
    # to decrease further.
    floors = FLOOR * np.where(collapses & is_real, np.minimum(spread, before), spread)
    floors = np.where(is_constant, before.min(0), np.maximum(floors, 100 * noise))
    return collapses, np.where(floors > 0, floors, before), is_constant


def _observed(variances: Array, seen: Array) -> Array:
    """Return `seen`, or 0 where nearly all of a variance comes from missing values."""
    return np.where(seen > LEAST_OBSERVED * variances, seen, 0.0)


def bound_variances(estimate: SpreadEstimate, imputed: Array | None = None) -> FloorResult:
    """Apply the floor to variances.

    `imputed` is the part of `estimate.new` that comes from missing values.
    """
    new, before = estimate.new, estimate.before
    seen = new if imputed is None else _observed(new, new - imputed)
    collapses, floors, is_constant = _floor_levels(estimate, seen, before)
    held = np.where(collapses, np.maximum(new, np.minimum(floors, before)), new)
    if imputed is not None:
        collapses &= new < floors * (1 + 1e-9)
    return FloorResult(held, (collapses & ~is_constant).sum(1), int(is_constant.sum()))


def bound_matrices(estimate: SpreadEstimate, imputed: Array) -> FloorResult:
    """Apply the floor to covariance matrices.

    `imputed` is the part of `estimate.new` that comes from missing values.
    """
    new, before = estimate.new, estimate.before.diagonal(0, 1, 2)
    seen, variances = new - imputed, new.diagonal(0, 1, 2)
    observed = _observed(variances, seen.diagonal(0, 1, 2))
    n_held, identity = np.zeros(len(new), int), np.eye(new.shape[-1])
    noise = _rounding_variance(estimate)
    seen -= identity * noise[:, None]
    collapses, floors, is_constant = _floor_levels(estimate, observed, before)
    collapses &= variances < floors * (1 + 1e-9)
    held = new.copy()
    for n in np.flatnonzero(estimate.counts[:, 0] > NO_DATA):
        held[n], n_held[n] = _bound_null_space(
            new[n], seen[n], estimate.before[n], collapses[n], floors[n]
        )
    return FloorResult(held, n_held - collapses[:, is_constant].sum(1), int(is_constant.sum()))


def require_finite(scatter: Array) -> None:
    if np.count_nonzero(np.isfinite(scatter)) < scatter.size:
        raise ValueError("x has values so large that their variance overflows: rescale the data")


@np.errstate(over="ignore")
def may_act(new: Array, before: Array, sizes: Array) -> Array:
    """Return a mask of the variances that may need the floor. `sizes` are their means' sizes."""
    return ~((COLLAPSE * before + (ROUNDING * sizes) ** 2 + LEAST_VARIANCE < new) & (new < np.inf))


def floored_variances(new: Array, before: Array, counts: Array, means: Array) -> FloorResult:
    """Apply the floor to one spread for each state and feature. All arguments are (K, D)."""
    if not may_act(new, before, means).any():
        return FloorResult(new)
    require_finite(new)
    return bound_variances(SpreadEstimate(new, before, counts, means[:, None], counts[:, None]))


# Singular matrices


def are_definite(matrices: Array) -> bool:
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    return True


def null_space(matrix: Array, variances: Array, is_flat: Array, least: float = COLLINEAR) -> Array:
    """Return, as columns, the linear combinations of features with no variance under `matrix`.

    The first columns are the features marked by `is_flat`. The rest are the eigenvectors of the
    other features' correlation matrix whose eigenvalues are below `least`.
    """
    rest = np.flatnonzero(~is_flat)
    scales = np.sqrt(variances[rest])
    values, vectors = np.linalg.eigh(matrix[np.ix_(rest, rest)] / scales / scales[:, None])
    others = np.zeros((len(matrix), np.count_nonzero(values < least)))
    others[rest] = vectors[:, values < least] / scales[:, None]
    return np.hstack([np.eye(len(matrix))[:, is_flat], others])


def _objective(matrix: Array, new: Array, margin: float) -> float:
    """Return the part of the M-step's objective that depends on the covariance `matrix`.

    `new` is the maximum-likelihood covariance. The result is -inf if a variance is too small, or if
    an eigenvalue of the correlation matrix is below `margin` plus rounding error.
    """
    if matrix.diagonal().min() < LEAST_VARIANCE:
        return -np.inf
    scales = np.sqrt(matrix.diagonal())
    values, vectors = np.linalg.eigh(matrix / scales / scales[:, None])
    if values[0] < margin + 10 * _EPSILON * len(matrix):
        return -np.inf
    vectors = vectors / scales[:, None]
    misfit = ((vectors * (new @ vectors)).sum(0) / values).sum()
    return float(-2 * np.log(scales).sum() - np.log(values).sum() - misfit)


def _bound_null_space(
    new: Array, seen: Array, before: Array, is_flat: Array, floors: Array
) -> tuple[Array, int]:
    """Apply the floor to one covariance matrix. Also return the number of directions increased.

    The variance in each direction of the null space of `seen` is increased to the floor, or to its
    value in `before` if that is smaller.
    """
    own = np.where(is_flat, floors, new.diagonal())
    floors = np.where(is_flat, floors, floors.clip(1e-10 * own, 1e-2 * own))
    null = null_space(seen, own, is_flat)
    if not null.size:
        return new, 0
    null = null / np.sqrt(floors @ null**2)
    null = null @ np.linalg.inv(np.linalg.cholesky((null.T * floors) @ null)).T
    last, rotation = np.linalg.eigh(null.T @ before @ null)
    # In this basis the floor is the identity matrix, and the previous covariance is diagonal.
    null = null @ rotation
    rounding = 50 * _EPSILON * len(new) * (np.where(is_flat, before.diagonal(), own) @ null**2)
    wanted = np.where(last > rounding, np.minimum(last, 1.0), 100 * rounding)
    lacking = np.maximum(wanted - (null * (new @ null)).sum(0), 0.0)
    rows = null.T * own / np.sqrt(own @ null**2)[:, None]
    duals = np.linalg.solve(rows @ null, rows)
    held = new + (duals.T * lacking) @ duals
    # A ridge is added to a result that is still nearly singular. If no candidate is as good as the
    # previous covariance, that covariance is kept.
    ridge = np.diag(10 * COLLINEAR * np.maximum(held.diagonal(), 0.0))
    least = max(_objective(before, new, 0.0) - COLLINEAR, np.finfo(float).min)
    candidates = (held, COLLINEAR / 100), (held + ridge, 0.0), (held, 0.0)
    best = next(
        (own for own, margin in candidates if _objective(own, new, margin) >= least), before
    )
    return best, int(np.count_nonzero(lacking))
