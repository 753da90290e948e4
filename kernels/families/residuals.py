"""A regression's residuals under any coefficients, and the gradient that follows from them.

See regression.py for the `lengths` and the statistics.
"""

from typing import Any

from ..machine.algebra import add_multiple
from ..machine.arrays import rest
from ..machine.jit import Callback, inline, kernel
from .estimation import Estimation
from .moments import to_covariance_gradient, variance_gradient, view_matrices, write_precision
from .regression import view_scratch, view_statistics


@inline
def _change(step: Estimation, found: Any, i: int, d: int, c: int) -> float:
    """What one unit of column c adds to a residual, now that its coefficient has changed."""
    _, width, n_columns = found.coefficients.shape
    return found.coefficients[i, d, c] - step.parameters[(i * width + d) * n_columns + c]


@kernel
def take_residuals(step: Estimation, found: Any, i: int, work: Any) -> None:
    """Write state i's `scatter` and `products` of `work`, for the residuals under the parameters.

    The statistics may have been taken under other coefficients.
    """
    (_, width, n_columns), count = found.coefficients.shape, found.counts[i, 0]
    joint, scatter, products = found.scatter[i], work.scatter[i], work.products
    for a in range(width):
        mean = found.means[i, a] + _change(step, found, i, a, 0)
        for c in range(1, n_columns):
            products[a, c] = joint[a, width + c - 1]
        for b in range(a + 1):
            scatter[a, b] = joint[a, b]
        for c in range(1, n_columns):
            change = _change(step, found, i, a, c)
            if change:
                own = joint[width + c - 1]
                mean += change * found.means[i, width + c - 1]
                add_multiple(products[a], change, rest(own, width - 1), 1, n_columns)
                add_multiple(scatter[a], change, own, 0, a + 1)
        products[a, 0] = count * mean
        for b in range(a + 1):
            scatter[a, b] += products[b, 0] * mean
            for c in range(1, n_columns):
                if _change(step, found, i, b, c):
                    scatter[a, b] += _change(step, found, i, b, c) * products[a, c]
            scatter[b, a] = scatter[a, b]


@kernel
def _take_products(step: Estimation, found: Any, i: int, work: Any) -> None:
    """As `take_residuals`, but the products are with the predictors as they are, not centred."""
    take_residuals(step, found, i, work)
    _, width, n_columns = found.coefficients.shape
    for d in range(width):
        means = rest(found.means[i], width - 1)
        add_multiple(work.products[d], work.products[d, 0], means, 1, n_columns)


@Callback
def gradient_diagonal(step: Estimation) -> None:
    k, width, n_predictors = step.lengths[0], step.lengths[1], step.lengths[2]
    q, n_columns = width + n_predictors, 1 + n_predictors
    found = view_statistics(step.statistics, K=k, D=width, C=n_columns, Q=q)
    work = view_scratch(step.scratch, K=k, D=width, Q=q, N=k * width)
    variances = rest(step.parameters, found.coefficients.size)
    by_variance = rest(step.gradient, found.coefficients.size)
    for v in range(len(variances)):
        by_variance[v] = 0.0
    for i in range(k):
        _take_products(step, found, i, work)
        for d in range(width):
            v = (i * width + d) * len(variances) // (k * width)
            for c in range(n_columns):
                step.gradient[(i * width + d) * n_columns + c] = work.products[d, c] / variances[v]
            count, scatter = found.counts[i, d], work.scatter[i, d, d]
            by_variance[v] += variance_gradient(count, scatter, variances[v])


@Callback
def gradient_correlated(step: Estimation) -> None:
    k, width, n_predictors = step.lengths[0], step.lengths[1], step.lengths[2]
    q, n_columns = width + n_predictors, 1 + n_predictors
    found = view_statistics(step.statistics, K=k, D=width, C=n_columns, Q=q)
    work = view_scratch(step.scratch, K=k, D=width, Q=q, N=k * width)
    first = found.coefficients.size
    n_matrices = (len(step.parameters) - first) // width**2
    given = view_matrices(rest(step.parameters, first), M=n_matrices, D=width).matrices
    scatter = view_matrices(rest(step.gradient, first), M=n_matrices, D=width).matrices
    for cell in range(len(step.parameters)):
        step.gradient[cell] = 0.0
    for m in range(n_matrices):
        count = 0.0
        write_precision(given[m], work.precision, work.matrix)
        for i in range(m * k // n_matrices, (m + 1) * k // n_matrices):
            count += found.counts[i, 0]
            _take_products(step, found, i, work)
            for a in range(width):
                row = rest(step.gradient, (i * width + a) * n_columns)
                add_multiple(scatter[m, a], 1.0, work.scatter[i, a], 0, width)
                for b in range(width):
                    add_multiple(row, work.precision[a, b], work.products[b], 0, n_columns)
        to_covariance_gradient(scatter[m], count, given[m], work.precision, work.matrix)
