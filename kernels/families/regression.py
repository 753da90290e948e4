"""Gaussians about linear functions. A row is `size` (D) values, and then P predictors.

The moments are those of each state's residuals, so a close fit loses no digits to cancellation.
A step that lacks a predictor, or all of its values, is not scored.

The `lengths` are K, D, P, the number of lags and the number of predictors that the last fit found
redundant. The parameters are the coefficients and then the covariances. The M-step is in
least_squares.py.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..machine.algebra import Matrix, add_multiple, mirror_lower
from ..machine.arrays import Floats, Ints, rest
from ..machine.cpu import LANES
from ..machine.elementary import log
from ..machine.jit import Callback, Entry, kernel
from ..machine.loops import Integer, Variable, groups, lanes_of, span, when
from ..machine.simd import fma, fold_registers, where
from ..machine.tracing import Vector
from .correlated import add_scatter, log_density, pack_whitener, whitened
from .diagonal import normaliser
from .estimation import INVALID, NEEDS_RECOUNT, NO_DATA, ROUNDING, Estimation
from .layout import Layout
from .moments import CANCELLATION, is_worth_recount, view_matrices
from .views import Block, View, real, traced

TABLE = Layout(
    coefficients="K, D, C",  # C = 1 + P
    covariances="K, D, D",
    whiteners="K, D, D",
    peaks="K",
    centres="K, Q",  # Q = D + P: what the moments of residuals and predictors are taken about
)
SUMS = Layout(  # only the lower triangles
    products="K, S, S",  # S = Q + 1: of the residuals, the predictors and 1
    imputed="K, D, D",  # the conditional covariances of missing values
)
STATISTICS = Layout(
    coefficients="K, D, C",  # those under which the residuals were taken
    counts="K, Q",
    means="K, Q",
    scatter="K, Q, Q",
    imputed="K, D, D",
)
SCRATCH = Layout(
    # For `eliminate`, on one state at a time.
    least="Q",  # for each column, the remaining scatter under which it counts as 0
    reduced="Q, Q",
    reciprocals="Q",
    # For least squares, on one state at a time.
    changes="Q",  # of one feature's slopes
    sizes="Q",  # the root mean squares of the predictors
    # For the units and the covariances.
    sds="K, D",  # before the M-step
    means="K, D",  # of the observations
    scatter="K, D, D",  # of the residuals under the updated coefficients
    imputed="K, D, D",
    diagonals="4, N",  # N = K D
    matrix="D, D",
    # For residuals under other coefficients, and for the gradient. One state at a time.
    precision="D, D",
    products="D, Q",  # the residuals' sums, and then their centred products with the predictors
)

_view_table, _view_sums = TABLE.viewer(), SUMS.viewer()
view_statistics, view_scratch = STATISTICS.viewer(), SCRATCH.viewer()

_PREDICTOR_CANCELLATION = 100 * CANCELLATION
"""`CANCELLATION` for the predictors' scatter.

It is larger, because an error there only slows the convergence of the slopes.
"""

_COLLINEAR_CANCELLATION = 16
"""`CANCELLATION` for nearly collinear predictors, whose collinearity rounding could hide."""

_NEARLY_COLLINEAR = 1e-8
"""A predictor is nearly collinear if earlier ones leave under this share of its scatter."""


def _table(block: Block) -> Any:
    return block.take_table(TABLE, D=block.size, C=block.width - block.size + 1, Q=block.width)


def _n_seen(block: Block, x: View) -> Vector:
    """How many values a step has, or 0 if it lacks a predictor."""
    n = Variable(block.constant(0.0) + real(block.size))
    with when(block.missing):
        for d in span(block.size):
            n.add(where(x[d] == x[d], 0.0, -1.0))
        for p in span(block.size, block.width):
            n.set(where(x[p] == x[p], n.value, 0.0))
    return n.value


def _has_gaps(block: Block, n_seen: Vector) -> Integer:
    """Whether any lane lacks some of its values, but not all."""
    return lanes_of((n_seen > 0.0) & (n_seen < real(block.size))) != 0


def _residuals(block: Block, x: View, coefficients: View, residuals: View) -> None:
    for rows in groups(block.size, 2):
        # Starting from x, with the intercept last, lets a lag that is close to x cancel exactly.
        totals = [Variable(x[d]) for d in rows]
        for p in span(block.width - block.size):
            negated = 0.0 - x[block.size + p]
            for d, total in zip(rows, totals):
                total.add(coefficients[d, p + 1], negated)
        for d, total in zip(rows, totals):
            residuals[d] = total.value - coefficients[d, 0]


class _Conditional:
    """In each lane, the residuals' mean and covariance given the residuals that are observed."""

    def __init__(self, block: Block) -> None:
        self._block, d, take = block, block.size, block.scratch.take
        self.mean, self._column = take(d, item=LANES), take(d, item=LANES)
        self.covariance = take(d, d, item=LANES)

    def condition(self, covariance: View, residuals: View) -> Iterator[Vector]:
        """Condition on each residual in turn, and yield its log-density given the earlier ones."""
        n, zero, column = self._block.size, self._block.constant(0.0), self._column
        for a in span(n):
            self.mean[a] = zero
            for b in span(n):
                self.covariance[a, b] = zero + covariance[a, b]
        for p in span(n):
            is_seen, variance = residuals[p] == residuals[p], self.covariance[p, p]
            precision = where(is_seen, 1.0 / variance, 0.0)
            innovation = where(is_seen, residuals[p] - self.mean[p], 0.0)
            for a in span(n):
                column[a] = self.covariance[p, a]
            for a in span(n):
                gain = column[a] * precision
                self.mean[a] = fma(gain, innovation, self.mean[a])
                for b in span(n):
                    self.covariance[a, b] -= gain * column[b]
            misfit = fma(innovation * precision, innovation, log(variance * (2 * math.pi)))
            yield where(is_seen, -0.5 * misfit, 0.0)


@traced
def fill(block: Block) -> None:
    table, conditional = _table(block), _Conditional(block)
    residuals, values = block.scratch.take(block.size, item=LANES), replace(block, width=block.size)
    for s in span(block.steps):
        n_seen = _n_seen(block, block.features[s])
        has_gaps = _has_gaps(block, n_seen)
        for i in span(block.n_states):
            _residuals(block, block.features[s], table.coefficients[i], residuals)
            squares = block.total()
            for _, z in whitened(values, residuals, table.whiteners[i]):
                squares.add(z, z)
            block.likelihoods[s, i] = where(n_seen > 0.0, log_density(squares, table.peaks[i]), 0.0)
            with when(has_gaps):
                total = block.total()
                for term in conditional.condition(table.covariances[i], residuals):
                    total.add(term)
                partial = where(total.value < math.inf, total.value, -math.inf)
                block.likelihoods[s, i] = where(n_seen > 0.0, partial, 0.0)


def _complete(
    block: Block, conditional: _Conditional, residuals: View, weight: Vector, imputed: View
) -> None:
    """Set each missing residual to its conditional mean, and add its covariance to `imputed`."""
    for a in span(block.size):
        for b in span(a + 1):
            are_missing = (residuals[a] != residuals[a]) & (residuals[b] != residuals[b])
            term = where(are_missing & (weight > 0.0), weight * conditional.covariance[a, b], 0.0)
            imputed[a].collect(b, [Variable(fold_registers(Vector.__add__, term))])
    for a in span(block.size):
        residuals[a] = where(residuals[a] == residuals[a], residuals[a], conditional.mean[a])


@traced
def count(block: Block) -> None:
    table, conditional, q = _table(block), _Conditional(block), block.width
    sums = block.take_sums(SUMS, D=block.size, S=q + 1)
    n_seen, weights, rows = (block.scratch.take(block.steps, n, item=LANES) for n in (1, 1, q + 1))
    for s in span(block.steps):
        n_seen[s, 0], rows[s, q] = _n_seen(block, block.features[s]), block.constant(1.0)
    for i in span(block.n_states):
        for s in span(block.steps):
            x, row = block.features[s], rows[s]
            weights[s, 0] = weight = where(n_seen[s, 0] > 0.0, block.posteriors[s, i], 0.0)
            _residuals(block, x, table.coefficients[i], row)
            with when(_has_gaps(block, n_seen[s, 0])):
                for _ in conditional.condition(table.covariances[i], row):
                    pass
                _complete(block, conditional, row, weight, sums.imputed[i])
            for d in span(block.size):
                row[d] = where(weight > 0.0, row[d] - table.centres[i, d], 0.0)
            for p in span(block.size, q):
                row[p] = where(weight > 0.0, x[p] - table.centres[i, p], 0.0)
        add_scatter(replace(block, width=q + 1), weights, rows, sums.products[i])


@kernel
def _pack_coefficients(step: Estimation, table: Any) -> None:
    """Complete a table that has its covariances, and write the coefficients' units.

    A unit is the feature's standard deviation over the predictor's. The model does not know the
    sizes of its regressors, and takes them to be 1.
    """
    k, width, n_columns = table.coefficients.shape
    n_lagged, q = step.lengths[3] * width, table.centres.shape[1]
    for i in range(k):
        for j in range(q):
            table.centres[i, j] = step.centres[i * q + j] if len(step.centres) else 0.0
        for d in range(width):
            for c in range(n_columns):
                cell, lagged = (i * width + d) * n_columns + c, (c - 1) % width
                table.coefficients[i, d, c] = step.parameters[cell]
                if not abs(step.parameters[cell]) < math.inf:
                    step.status = INVALID
                size = math.sqrt(table.covariances[i, lagged, lagged]) if 0 < c <= n_lagged else 1.0
                step.units[cell] = math.sqrt(table.covariances[i, d, d]) / size


@Callback
def pack_diagonal(step: Estimation) -> None:
    k, width, n_predictors = step.lengths[0], step.lengths[1], step.lengths[2]
    table = _view_table(step.table, K=k, D=width, C=1 + n_predictors, Q=width + n_predictors)
    first = table.coefficients.size
    is_spherical = len(step.parameters) - first == k
    for i in range(k):
        table.peaks[i] = 0.0
        for a in range(width):
            variance = step.parameters[first + (i if is_spherical else i * width + a)]
            table.peaks[i] += normaliser(step, variance)
            for b in range(width):
                table.covariances[i, a, b] = variance if a == b else 0.0
                table.whiteners[i, a, b] = 1 / math.sqrt(variance) if a == b else 0.0
    _pack_coefficients(step, table)


@Callback
def pack_correlated(step: Estimation) -> None:
    k, width, n_predictors = step.lengths[0], step.lengths[1], step.lengths[2]
    table = _view_table(step.table, K=k, D=width, C=1 + n_predictors, Q=width + n_predictors)
    flat = rest(step.parameters, table.coefficients.size)
    given = view_matrices(flat, M=len(flat) // width**2, D=width).matrices
    work = view_matrices(step.scratch, M=1, D=width).matrices[0]
    for i in range(k):
        source = min(i, len(given) - 1)  # A tied covariance is factored only for state 0.
        if source == i:
            table.peaks[i] = pack_whitener(step, given[i], table.whiteners[i], work)
        table.peaks[i] = table.peaks[source]
        for a in range(width):
            for b in range(width):
                table.covariances[i, a, b] = given[source, a, b]
                table.whiteners[i, a, b] = table.whiteners[source, a, b]
    _pack_coefficients(step, table)


@kernel
def eliminate(scatter: Matrix, width: int, work: Any) -> bool:
    """Gaussian elimination of the predictors from one state's scatter. `work` views `SCRATCH`.

    The upper triangle of `reduced` has the predictors first, and ends in the scatter of the new
    residuals. A predictor whose remaining scatter is at most `least` is constant or collinear, and
    its pivot's reciprocal is taken as 0. Returns whether there is such a predictor.
    """
    q, reduced, is_singular = len(scatter), work.reduced, False
    n_predictors = q - width
    for j in range(q):
        own = (j + width) % q
        for column in range(j, q):
            other = column + width if column < n_predictors else column - n_predictors
            reduced[j, column] = scatter[own, other]
        for earlier in range(min(j, n_predictors)):
            multiple = reduced[earlier, j] * work.reciprocals[earlier]
            add_multiple(reduced[j], -multiple, reduced[earlier], j, q)
        is_real = reduced[j, j] > work.least[own]
        work.reciprocals[j] = 1 / reduced[j, j] if is_real else 0.0
        is_singular |= j < n_predictors and not is_real
    return is_singular


@Callback
def read(step: Estimation) -> None:
    """mean = centre + first / count, and scatter = second - first first' / count.

    If the sums are imprecise, the predictors' means become the `centres` that a fit keeps.
    """
    k, width, n_predictors = step.lengths[0], step.lengths[1], step.lengths[2]
    n_columns, q = 1 + n_predictors, width + n_predictors
    centres = _view_table(step.table, K=k, D=width, C=n_columns, Q=q).centres
    sums = _view_sums(step.sums, K=k, D=width, S=q + 1)
    found = view_statistics(step.statistics, K=k, D=width, C=n_columns, Q=q)
    for cell in range(found.coefficients.size):
        step.statistics[cell] = step.parameters[cell]
    work = view_scratch(step.scratch, K=k, D=width, Q=q, N=k * width)
    largest_count = imprecise_count = 0.0
    for i in range(k):
        totals, count, scatter = sums.products[i, q], sums.products[i, q, q], found.scatter[i]
        largest_count, is_imprecise, is_off_centre = max(largest_count, count), False, False
        for a in range(q):
            offset = totals[a] / max(count, NO_DATA)
            found.counts[i, a] = count
            found.means[i, a] = mean = centres[i, a] + offset
            for b in range(a + 1):
                scatter[a, b] = sums.products[i, a, b]
                if a < width:
                    found.imputed[i, a, b] = sums.imputed[i, a, b]
                    scatter[a, b] += sums.imputed[i, a, b]
            second = scatter[a, a]
            add_multiple(scatter[a], -offset, totals, 0, a + 1)
            work.least[a] = _NEARLY_COLLINEAR * scatter[a, a] + NO_DATA
            if a < width:
                is_imprecise |= second / CANCELLATION > scatter[a, a]
            # A predictor that fails this test is known to be constant, and needs no recount.
            elif second > count * (ROUNDING * mean) ** 2:
                is_imprecise |= second / _PREDICTOR_CANCELLATION > scatter[a, a]
                is_off_centre |= second / _COLLINEAR_CANCELLATION > scatter[a, a]
        mirror_lower(scatter)
        mirror_lower(found.imputed[i])
        if is_imprecise or (is_off_centre and eliminate(scatter, width, work)):
            imprecise_count = max(imprecise_count, count)
    if is_worth_recount(imprecise_count, largest_count):
        step.status = NEEDS_RECOUNT
        for cell in range(len(step.centres)):
            step.centres[cell] = found.means[cell // q, cell % q] if cell % q >= width else 0.0


@Entry
def add_lags(
    slopes: Floats,
    d: int,
    n_lags: int,
    n_given: int,
    lengths: Ints,
    states: Ints,
    levels: Floats,
    x: Floats,
) -> None:
    """Add the lags' terms to x (T, D), except in the first `n_given` steps of each sequence.

    `slopes` is (K, D, lags, D). Lags before a sequence's start are its first state's `levels`.
    """
    first = 0
    for length in lengths:
        for t in range(first + n_given, first + length):
            for row in range(d):
                at, total = (states[t] * d + row) * n_lags * d, 0.0
                for earlier in range(t - 1, t - 1 - n_lags, -1):
                    for j in range(d):
                        is_inside = earlier >= first
                        value = x[earlier * d + j] if is_inside else levels[states[first] * d + j]
                        total, at = total + slopes[np.uintp(at)] * value, at + 1
                x[t * d + row] += total
        first += length
