"""The M-step and the gradient of Gaussian covariances, from centred moments.

The covariances are a family's last parameter. Its `prior`, if it has one, is a scatter and then a
count for each of their entries.
"""

import math

from ..machine.algebra import Matrix, cholesky, gram_of_lower, invert_lower, multiply
from ..machine.arrays import Floats
from ..machine.jit import inline, kernel
from .estimation import (
    LEAST_VARIANCE,
    NEEDS_FLOOR,
    NO_DATA,
    ROUNDING,
    Estimation,
    after_floor,
    is_clear_of_floor,
)
from .layout import Layout

CANCELLATION = 1e4
"""A variance is imprecise if it is the difference of terms this many times larger than it."""

LEAST_OBSERVED = 1e-4
"""If observed values explain less than this share of a variance, it counts as collapsed. The
rest is the conditional variance of missing values, which shrinks only slowly."""

COLLINEAR = 1e-9
"""An eigenvalue of a correlation matrix under this is taken to be 0."""

view_matrices = Layout(matrices="M, D, D").viewer()


@inline
def is_worth_recount(imprecise_count: float, largest_count: float) -> bool:
    """Whether imprecise moments rest on enough data to justify another pass over it."""
    return imprecise_count > 1e-6 * min(largest_count, 1.0)


@inline
def is_observed_clear(observed: float, variance: float, before: float, mean: float) -> bool:
    """Whether the part of a variance that observed values explain is clear of the floor."""
    return observed > LEAST_OBSERVED * variance and is_clear_of_floor(observed, before, mean)


@kernel
def is_any_fixed(step: Estimation, first: int, size: int) -> bool:
    """Whether any of `size` consecutive parameters is fixed."""
    n_fixed = 0
    for cell in range(first, first + size):
        n_fixed += step.fixed[cell]
    return n_fixed > 0


@kernel
def update_variances(
    step: Estimation, first: int, counts: Floats, means: Floats, scatter: Floats, imputed: Floats
) -> None:
    """variance = scatter / count, summed over the consecutive features that share the variance.

    The variances begin at `first` among the parameters. The arrays have an entry for each state
    and feature, but `imputed`, the part of the scatter that missing values add, may be empty.
    """
    n_variances = len(step.parameters) - first
    n_sharing = len(counts) // n_variances
    for v in range(n_variances):
        before = step.parameters[first + v]
        count = total = total_imputed = largest_mean = 0.0
        for cell in range(v * n_sharing, (v + 1) * n_sharing):
            count += counts[cell]
            total += scatter[cell]
            total_imputed += imputed[cell] if len(imputed) else 0.0
            largest_mean = max(largest_mean, abs(means[cell]))
        if len(step.prior):
            total += step.prior[v]
            count += step.prior[n_variances + v]
        if step.fixed[first + v]:
            step.updated[first + v] = step.spreads[v] = before
            continue
        variance = total / count if count > NO_DATA else before
        step.updated[first + v] = after_floor(step, v, variance, before, largest_mean)
        if total_imputed > 0 and len(step.floored) == 0:
            observed = variance - total_imputed / max(count, NO_DATA)
            if not is_observed_clear(observed, variance, before, largest_mean):
                step.status = NEEDS_FLOOR


@kernel
def update_matrices(
    step: Estimation, first: int, counts: Matrix, means: Matrix, imputed: Matrix, work: Matrix
) -> None:
    """covariance = scatter / count, summed over the consecutive Gaussians that share it.

    The M matrices begin at `first` among the parameters, and the caller has put their scatter in
    `spreads`. `counts` and `means` have a row for each Gaussian. `imputed` (M, D, D) is the part of
    the scatter that missing values add, and `work` is (D, D). A matrix with any fixed entry is
    left unchanged.
    """
    n_matrices, width = len(imputed), len(work)
    n_members, size = len(counts) // n_matrices, width * width
    new = view_matrices(step.spreads, M=n_matrices, D=width).matrices
    for m in range(n_matrices):
        count, at = 0.0, m * size
        for i in range(m * n_members, (m + 1) * n_members):
            count += counts[i, 0]
        if len(step.prior):
            count += step.prior[n_matrices * size + at]
            for cell in range(at, at + size):
                step.spreads[cell] += step.prior[cell]
        is_fixed = is_any_fixed(step, first + at, size)
        for a in range(width):
            for b in range(a + 1):  # Merged statistics are symmetric only up to rounding.
                if is_fixed or not count > NO_DATA:
                    new[m, a, b] = step.parameters[first + at + a * width + b]
                else:
                    new[m, a, b] = (0.5 * new[m, a, b] + 0.5 * new[m, b, a]) / count
                new[m, b, a] = new[m, a, b]
        chosen = step.floored if len(step.floored) and not is_fixed else step.spreads
        for cell in range(at, at + size):
            step.updated[first + cell] = chosen[cell]
        if is_fixed or len(step.floored):
            continue

        # The floor may act if a variance collapses, or if the part of the matrix that observed
        # values explain is nearly singular.
        for a in range(width):
            largest_mean, variance = 0.0, new[m, a, a]
            for i in range(m * n_members, (m + 1) * n_members):
                largest_mean = max(largest_mean, abs(means[i, a]))
            for b in range(a + 1):
                work[a, b] = new[m, a, b] - imputed[m, a, b] / max(count, NO_DATA)
            before = step.parameters[first + at + a * width + a]
            if not is_observed_clear(work[a, a], variance, before, largest_mean):
                step.status = NEEDS_FLOOR
            work[a, a] -= (ROUNDING * largest_mean) ** 2 + LEAST_VARIANCE + COLLINEAR * variance
        if not cholesky(work, work):
            step.status = NEEDS_FLOOR


@inline
def variance_gradient(count: float, scatter: float, variance: float) -> float:
    return (scatter / variance - count) / (2 * variance)


@kernel
def write_precision(covariance: Matrix, precision: Matrix, work: Matrix) -> None:
    """Write the inverse of a covariance matrix, or NaN if that is not positive definite."""
    is_definite = cholesky(covariance, precision)
    invert_lower(precision, work)
    gram_of_lower(work, precision)
    if not is_definite:
        for a in range(len(precision)):
            precision[a, a] = math.nan


@kernel
def to_covariance_gradient(
    scatter: Matrix, count: float, covariance: Matrix, precision: Matrix, work: Matrix
) -> None:
    """Replace the scatter by precision (scatter - count covariance) precision / 2."""
    for a in range(len(scatter)):
        for b in range(len(scatter)):
            scatter[a, b] = (scatter[a, b] - count * covariance[a, b]) / 2
    multiply(precision, scatter, work)
    multiply(work, precision, scatter)
