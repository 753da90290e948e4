"""The M-step of a regression, which is least squares in each state.

See regression.py for the `lengths` and the statistics.
"""

import math
from typing import Any

from ..machine.arrays import rest
from ..machine.jit import Callback, kernel
from .estimation import NEEDS_FLOOR, NEEDS_STATISTICS, NO_DATA, ROUNDING, Estimation
from .moments import (
    is_any_fixed,
    update_matrices,
    update_variances,
    view_matrices,
)
from .regression import eliminate, view_scratch, view_statistics
from .residuals import take_residuals

_CANCELLED = 1e-13  # A remaining scatter under this share of the original is only rounding error.


@kernel
def _eliminate_predictors(step: Estimation, found: Any, i: int, work: Any) -> None:
    width, n_predictors = found.imputed.shape[1], found.coefficients.shape[2] - 1
    for j in range(width + n_predictors):
        of_mean = found.counts[i, j] * (ROUNDING * found.means[i, j]) ** 2
        work.least[j] = _CANCELLED * found.scatter[i, j, j] + of_mean + NO_DATA
    eliminate(found.scatter[i], width, work)
    for p in range(n_predictors):  # Python counts the redundant predictors.
        if not (step.status or work.reciprocals[p]):
            step.status = NEEDS_STATISTICS


@kernel
def _least_squares(step: Estimation, found: Any, i: int, work: Any) -> None:
    """Write state i's least-squares coefficients, and the scatter of their residuals.

    The coefficients change by the regression of the old residuals on the predictors, which must be
    eliminated already.
    """
    width, n_predictors = found.imputed.shape[1], found.coefficients.shape[2] - 1
    reduced, changes, scatter = work.reduced, work.changes, work.scatter[i]
    for a in range(width):
        for b in range(a, width):
            scatter[a, b] = scatter[b, a] = reduced[n_predictors + a, n_predictors + b]
    for d in range(width):
        at, shift = (i * width + d) * (1 + n_predictors), found.means[i, d]
        for p in range(n_predictors - 1, -1, -1):
            total = reduced[p, n_predictors + d]
            for later in range(p + 1, n_predictors):
                total -= reduced[p, later] * changes[later]
            changes[p] = total * work.reciprocals[p]
            step.updated[at + 1 + p] = found.coefficients[i, d, 1 + p] + changes[p]
            shift -= changes[p] * found.means[i, width + p]
        step.updated[at] = found.coefficients[i, d, 0] + shift


@kernel
def _clear_exact_fits(step: Estimation, found: Any, i: int, work: Any) -> None:
    """Set the scatter to exactly 0 in each feature that state i fits to within rounding."""
    (_, width, n_columns), scatter = found.coefficients.shape, work.scatter[i]
    for d in range(width):
        at = (i * width + d) * n_columns
        terms = abs(step.updated[at])
        for p in range(n_columns - 1):
            terms += abs(step.updated[at + 1 + p]) * work.sizes[p]
        of_terms = found.counts[i, d] * (ROUNDING * terms) ** 2
        if scatter[d, d] <= work.least[d] + of_terms:
            for other in range(width):
                scatter[d, other] = scatter[other, d] = 0.0


@kernel
def _fit_states(step: Estimation, found: Any, work: Any) -> None:
    """Write the coefficients and their units, and the `means` and `scatter` of `work`.

    The predictors couple a state's coefficients, so if any is fixed, all keep their values.
    """
    k, width, n_columns = found.coefficients.shape
    # Predictors that the last fit found redundant may not be redundant in this one.
    if step.lengths[4] and not step.status:
        step.status = NEEDS_STATISTICS
    for i in range(k):
        count, first = found.counts[i, 0], i * width * n_columns
        is_kept = is_any_fixed(step, first, width * n_columns) or not count > NO_DATA
        for p in range(n_columns - 1):
            variance = abs(found.scatter[i, width + p, width + p]) / max(count, NO_DATA)
            work.sizes[p] = math.hypot(found.means[i, width + p], math.sqrt(variance))
            if not (variance < math.inf or is_kept):
                step.status = NEEDS_FLOOR  # Python then reports the overflow.
        for d in range(width):
            at, sd = first + d * n_columns, work.sds[i, d]
            mean = found.coefficients[i, d, 0] + found.means[i, d]
            step.units[at] = sd
            for p in range(n_columns - 1):
                mean += found.coefficients[i, d, 1 + p] * found.means[i, width + p]
                step.units[at + 1 + p] = sd / work.sizes[p] if work.sizes[p] else sd
            work.means[i, d] = mean
        if count > NO_DATA:
            _eliminate_predictors(step, found, i, work)
        if is_kept:
            for cell in range(first, first + width * n_columns):
                step.updated[cell] = step.parameters[cell]
            take_residuals(step, found, i, work)
        else:
            _least_squares(step, found, i, work)
        if count > NO_DATA:
            _clear_exact_fits(step, found, i, work)


@Callback
def update_diagonal(step: Estimation) -> None:
    k, width, n_predictors = step.lengths[0], step.lengths[1], step.lengths[2]
    q = width + n_predictors
    found = view_statistics(step.statistics, K=k, D=width, C=1 + n_predictors, Q=q)
    work, first = (
        view_scratch(step.scratch, K=k, D=width, Q=q, N=k * width),
        found.coefficients.size,
    )
    is_spherical = len(step.parameters) - first == k
    for i in range(k):
        for d in range(width):
            work.sds[i, d] = math.sqrt(
                step.parameters[first + (i if is_spherical else i * width + d)]
            )
    _fit_states(step, found, work)
    flat = work.diagonals
    counts, means, scatter, imputed = flat[0], flat[1], flat[2], flat[3]
    for i in range(k):
        for d in range(width):
            cell = i * width + d
            counts[cell], means[cell] = found.counts[i, d], work.means[i, d]
            scatter[cell], imputed[cell] = work.scatter[i, d, d], found.imputed[i, d, d]
    update_variances(step, first, counts, means, scatter, imputed)


@Callback
def update_correlated(step: Estimation) -> None:
    k, width, n_predictors = step.lengths[0], step.lengths[1], step.lengths[2]
    q, n_matrices = width + n_predictors, len(step.spreads) // width**2
    found = view_statistics(step.statistics, K=k, D=width, C=1 + n_predictors, Q=q)
    work, first = (
        view_scratch(step.scratch, K=k, D=width, Q=q, N=k * width),
        found.coefficients.size,
    )
    given = view_matrices(rest(step.parameters, first), M=n_matrices, D=width).matrices
    for i in range(k):
        for d in range(width):
            work.sds[i, d] = math.sqrt(given[i % n_matrices, d, d])
    _fit_states(step, found, work)
    scatter = view_matrices(step.spreads, M=n_matrices, D=width).matrices
    imputed = view_matrices(work.imputed, M=n_matrices, D=width).matrices
    for i in range(k):
        m = i % n_matrices  # A tied covariance pools all the states.
        for a in range(width):
            for b in range(width):
                if i == m:
                    scatter[m, a, b] = imputed[m, a, b] = 0.0
                scatter[m, a, b] += work.scatter[i, a, b]
                imputed[m, a, b] += found.imputed[i, a, b]
    update_matrices(step, first, found.counts, work.means, imputed, work.matrix)
