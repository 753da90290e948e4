"""Generalised linear models. A row is D values, and then R regressors.

Each value has J linear predictors: one for each class if it is categorical, and otherwise one.
`count` adds up the gradient and the information of the coefficients, and the M-step is one Newton
step (see quadratic.py). A step that lacks a regressor is not scored.

The `lengths` are K, D, J, R and the size of the distribution's own table, which begins the table.
The parameters are the coefficients, and then any dispersions.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..driver.tile import copy
from ..machine.algebra import factorise, mirror_lower
from ..machine.arrays import rest
from ..machine.cpu import LANES, WIDTH
from ..machine.elementary import exp, log, log_of
from ..machine.jit import Callback, inline, kernel
from ..machine.loops import Integer, Variable, groups, span
from ..machine.simd import fma, fold_registers, maximum, minimum, where
from ..machine.tracing import Vector
from . import gamma, linear, negative_binomial, quadratic
from .correlated import add_scatter
from .estimation import (
    INVALID,
    NEEDS_RECOUNT,
    NO_DATA,
    ROUNDING,
    Estimation,
    after_floor,
    new_estimation,
)
from .layout import Layout
from .quadratic import LONGEST_RESPONSE
from .special import digamma_gap, invert_gap
from .views import Block, View, real, traced

TABLE = Layout(coefficients="K, D, J, F", centres="R")
_OF_FEATURES = {
    "counts": "K, D",
    # For a dispersion. See gamma.py and negative_binomial.py.
    "deviances": "K, D",
    "slopes": "K, D",
    "drops": "K, D",
}
SUMS = Layout(  # only the lower triangles, of the blocks and within each
    **_OF_FEATURES, gradient="K, D, J, F", information="K, D, J, J, F, F", design="F, F"
)
_OWN_STATISTICS = Layout(**_OF_FEATURES, dispersions="K, D")
STATISTICS = Layout(**_OWN_STATISTICS.arrays, **quadratic.EXPANSION.arrays)

_view_table, _view_sums, _view_statistics = TABLE.viewer(), SUMS.viewer(), STATISTICS.viewer()
_N_OWN_STATISTICS = len(_OWN_STATISTICS.arrays)

LEAST_DISPERSION = 1e-10
"""A fit takes a negative binomial no nearer than this to a Poisson."""

LEAST_LOG_SD = 3e7
"""In units of ROUNDING, the least spread of log x that a gamma's deviances can show."""

_LARGEST_LOG = 300.0  # The squares of means up to this size are finite.
_LARGEST_UNIT = 30.0  # Under separation the information vanishes, but the scale does not change.
# The centres are improved if the regressors' sums of squares are this many times their scatter.
_CANCELLATION, _COLLINEAR_CANCELLATION = 1e5, 16.0


def _mean(predictor: Vector) -> Any:
    return exp(minimum(predictor, _LARGEST_LOG))


class Distribution:
    """The formulas of one distribution, for traced code. i is a state and d is a feature."""

    table: Layout = Layout()
    first = 0
    """The first of the linear predictors that is not always 0."""

    def __init__(self, block: Block) -> None:
        self.n_features: Any = block.size
        self.n_predictors: Any = 1
        self.own = block.take_table(self.table, D=block.size)

    def shared(self, x: Vector) -> Any:
        """The work on a value that is the same for all states."""
        return x

    def log_density(self, x: Vector, shared: Any, predictors: View, i: Integer, d: Integer) -> Any:
        raise NotImplementedError

    def derivatives(self, x: Vector, predictor: Vector, i: Integer, d: Integer) -> tuple[Any, ...]:
        """The score and the information, and then the terms of a dispersion's sums."""
        raise NotImplementedError

    def differentiate(self, x: Vector, scores: View, work: View, i: Integer, d: Integer) -> Any:
        """Replace the predictors in `scores` by their scores, and fill `work` for `curvature`.

        Returns the terms of a dispersion's sums.
        """
        score, information, *terms = self.derivatives(x, scores[0], i, d)
        size = maximum(score, 0.0 - score)
        scores[0], work[0] = score, maximum(information, size * (1 / LONGEST_RESPONSE))
        return terms

    def curvature(self, work: View, a: Any, b: Any) -> Any:
        """Minus the second derivative by the predictors a and b."""
        return work[0]


class Bernoulli(Distribution):
    def log_density(self, x: Vector, shared: Any, predictors: View, i: Integer, d: Integer) -> Any:
        log_odds = where(x > 0.0, predictors[0], 0.0 - predictors[0])
        return minimum(log_odds, 0.0) - log(1.0 + exp(minimum(log_odds, 0.0 - log_odds)))

    def derivatives(self, x: Vector, predictor: Vector, i: Integer, d: Integer) -> tuple[Any, ...]:
        sign = fma(x, 2.0, -1.0)
        odds = _mean(sign * predictor)
        miss = 1.0 / (1.0 + odds)
        return sign * miss, odds * miss * miss


class Poisson(Distribution):
    table = Layout(log_factorials=str(len(linear.LOG_FACTORIALS)))

    def shared(self, x: Vector) -> Any:
        return linear.log_factorial(self.own.log_factorials, x)

    def log_density(self, x: Vector, shared: Any, predictors: View, i: Integer, d: Integer) -> Any:
        return fma(x, predictors[0], 0.0 - shared) - _mean(predictors[0])

    def derivatives(self, x: Vector, predictor: Vector, i: Integer, d: Integer) -> tuple[Any, ...]:
        mean = _mean(predictor)
        return x - mean, mean


class NegativeBinomial(Distribution):
    """Its table is that of negative_binomial.py for a mean of 1. The formulas adjust for that."""

    table = negative_binomial.TABLE

    def shared(self, x: Vector) -> Any:
        return negative_binomial.of_count(x)

    def log_density(self, x: Vector, shared: Any, predictors: View, i: Integer, d: Integer) -> Any:
        predictor = minimum(predictors[0], _LARGEST_LOG)
        mean, size, inverse = exp(predictor), self.own.sizes[i, d], self.own.inverses[i, d]
        growth = log_of((mean + size) * inverse, (mean - 1.0) * inverse)
        at_one = negative_binomial.log_probability(self.own, x, shared, i, d)
        return fma(x, predictor, at_one) - (x + size) * growth

    def derivatives(self, x: Vector, predictor: Vector, i: Integer, d: Integer) -> tuple[Any, ...]:
        mean, size = _mean(predictor), self.own.sizes[i, d]
        inverse = 1.0 / (mean + size)
        u = (x - mean) * inverse
        logarithm = log_of((x + size) * inverse, u)
        deviance, drop = (
            (x + size) * logarithm - (x - mean),
            negative_binomial.drop(self.own, x, i, d),
        )
        # This is the observed information. The expected one converges slowly at small sizes.
        information = (mean * inverse) * (size * inverse) * (x + size)
        return size * u, information, deviance, u - logarithm, drop


class Gamma(Distribution):
    table = Layout(shapes="K, D", peaks="K, D")

    def shared(self, x: Vector) -> Any:
        return log(x)

    def log_density(self, x: Vector, shared: Any, predictors: View, i: Integer, d: Integer) -> Any:
        log_ratio = minimum(shared - predictors[0], _LARGEST_LOG)
        deviance = exp(log_ratio) - 1.0 - log_ratio
        return self.own.peaks[i, d] - shared - self.own.shapes[i, d] * deviance

    def derivatives(self, x: Vector, predictor: Vector, i: Integer, d: Integer) -> tuple[Any, ...]:
        log_ratio, shape = minimum(log(x) - predictor, _LARGEST_LOG), self.own.shapes[i, d]
        ratio = exp(log_ratio)
        return shape * (ratio - 1.0), shape * maximum(ratio, 0.25), ratio - 1.0 - log_ratio


class Categorical(Distribution):
    """The block's `size` is the number of classes."""

    first = 1

    def __init__(self, block: Block) -> None:
        self.n_features, self.n_predictors = 1, block.size
        self._block = block

    def _log_total(self, predictors: View) -> tuple[Vector, Vector]:
        """The largest predictor, and the logarithm of the sum of the odds against that class."""
        largest, total = self._block.total(), self._block.total()
        for j in span(self.n_predictors):
            largest.set(maximum(largest.value, predictors[j]))
        for j in span(self.n_predictors):
            total.add(exp(predictors[j] - largest.value))
        return largest.value, log(total.value)

    def log_density(self, x: Vector, shared: Any, predictors: View, i: Integer, d: Integer) -> Any:
        (largest, log_total), chosen = self._log_total(predictors), self._block.total()
        for j in span(self.n_predictors):
            chosen.set(where(x == real(j), predictors[j], chosen.value))
        return chosen.value - largest - log_total

    def differentiate(self, x: Vector, scores: View, work: View, i: Integer, d: Integer) -> Any:
        """`work` gets the probabilities, of which the observed one may be raised, and their sum."""
        (largest, log_total), total = self._log_total(scores), self._block.total()
        for j in span(self.n_predictors):
            p, is_chosen = exp(scores[j] - largest - log_total), x == real(j)
            scores[j] = where(is_chosen, 1.0, 0.0) - p
            work[j] = where(is_chosen, maximum(p, 1 / LONGEST_RESPONSE), p)
            total.add(work[j])
        work[self.n_predictors] = total.value
        return []

    def curvature(self, work: View, a: Any, b: Any) -> Any:
        own = real((a == b).choose(1, 0)) * work[self.n_predictors]
        return work[a] * (own - work[b])


def scratch_rows(n_predictors: int, n_regressors: int) -> int:
    return 2 * n_predictors + n_regressors + 5


def _lengths_of(block: Block, kind: Distribution) -> dict[str, Any]:
    r = block.width - kind.n_features
    return {"D": kind.n_features, "J": kind.n_predictors, "R": r, "F": r + 1}


def _value(x: Vector, least: float = 1.0) -> Any:
    """x, with a valid value in place of a missing one."""
    return where(x == x, x, least)


def _predict(block: Block, kind: Distribution, row: View, coefficients: View, out: View) -> Any:
    """Write the linear predictors, with 0 for a missing one. Returns the mask of the others."""
    n, last = kind.n_features, Variable(block.constant(0.0))
    for j in span(kind.n_predictors):
        total = Variable(block.constant(0.0) + coefficients[j, 0])
        for p in span(block.width - n):
            total.add(coefficients[j, p + 1], row[n + p])
        last.set(total.value)
        out[j] = where(
            total.value == total.value, minimum(maximum(total.value, -1e100), 1e100), 0.0
        )
    return last.value == last.value


def _fill(block: Block, kind: Distribution) -> None:
    table = block.take_table(TABLE, **_lengths_of(block, kind))
    predictors = block.scratch.take(kind.n_predictors, item=LANES)
    for s in span(block.steps):
        row = block.features[s]
        for i in span(block.n_states):
            block.likelihoods[s, i] = block.constant(0.0)
        for d in span(kind.n_features):
            x = _value(row[d])
            shared = kind.shared(x)
            for i in span(block.n_states):
                is_seen = _predict(block, kind, row, table.coefficients[i, d], predictors)
                term = kind.log_density(x, shared, predictors, i, d)
                block.likelihoods[s, i] += where(is_seen & (row[d] == row[d]), term, 0.0)


def _add_derivatives(
    block: Block, kind: Distribution, views: Any, gradient: View, information: View
) -> None:
    """Add one state's and one feature's derivatives. The block's `width` is F."""
    weights, features, scores, work, products = views
    for a in span(kind.first, kind.n_predictors):
        for columns in groups(block.width):
            totals = [block.total(WIDTH) for _ in columns]
            for weight, score, z in block.registers(weights, scores, features):
                weighted = weight[0] * score[a]
                for column, total in zip(columns, totals):
                    total.add(weighted, z[column])
            gradient[a].collect(columns[0], totals)
        for b in span(kind.first, a + 1):
            for s in span(block.steps):
                products[s, 0] = weights[s, 0] * kind.curvature(work[s], a, b)
            add_scatter(block, products, features, information[a, b])


def _count(block: Block, kind: Distribution) -> None:
    lengths, n = _lengths_of(block, kind), kind.n_features
    table, sums = block.take_table(TABLE, **lengths), block.take_sums(SUMS, **lengths)
    sizes = 1, lengths["F"], kind.n_predictors, kind.n_predictors + 1, 1, 1
    *views, pooled = (block.scratch.take(block.steps, size, item=LANES) for size in sizes)
    weights, features, scores, work, _ = views
    for s in span(block.steps):
        features[s, 0], pooled[s, 0] = block.constant(1.0), block.constant(0.0)
        for p in span(lengths["R"]):
            features[s, p + 1] = _value(block.features[s, n + p] - table.centres[p], 0.0)
    for i in span(block.n_states):
        for d in span(n):
            totals = [block.total() for _ in _OF_FEATURES]
            for s in span(block.steps):
                row = block.features[s]
                is_seen = _predict(block, kind, row, table.coefficients[i, d], scores[s])
                weight = where(is_seen & (row[d] == row[d]), block.posteriors[s, i], 0.0)
                weights[s, 0], pooled[s, 0] = weight, pooled[s, 0] + weight
                # An idle lane holds 0, which may be invalid.
                terms = kind.differentiate(
                    where(weight > 0.0, row[d], 1.0), scores[s], work[s], i, d
                )
                for total, term in zip(totals, [1.0, *terms]):
                    total.add(weight, term)
            for name, total in zip(_OF_FEATURES, totals):
                folded = Variable(fold_registers(Vector.__add__, total.value))
                getattr(sums, name)[i].collect(d, [folded])
            own = replace(block, width=lengths["F"])
            _add_derivatives(own, kind, views, sums.gradient[i, d], sums.information[i, d])
    add_scatter(replace(block, width=lengths["F"]), pooled, features, sums.design)


def _kernels_of(distribution: type[Distribution]) -> tuple[Callback, Callback]:
    def fill(block: Block) -> None:
        _fill(block, distribution(block))

    def count(block: Block) -> None:
        _count(block, distribution(block))

    # A kernel's name is its key in the cache.
    for function in fill, count:
        function.__name__ += f"_{distribution.__name__}"
    return traced(fill), traced(count)


FILL_AND_COUNT: dict[type[Distribution], tuple[Callback, Callback]] = {
    distribution: _kernels_of(distribution)
    for distribution in (Bernoulli, Poisson, NegativeBinomial, Gamma, Categorical)
}


# The scalar kernels


@inline
def _lengths(step: Estimation) -> tuple[int, int, int, int]:
    return step.lengths[0], step.lengths[1], step.lengths[2], step.lengths[3]


@inline
def _n_coefficients(step: Estimation) -> int:
    k, width, n, r = _lengths(step)
    return k * width * n * (r + 1)


@kernel
def _pack_coefficients(step: Estimation) -> None:
    first, n = step.lengths[4], _n_coefficients(step)
    for cell in range(n):
        step.table[first + cell], step.units[cell] = step.parameters[cell], 1.0
        if not abs(step.parameters[cell]) < math.inf:
            step.status = INVALID
    for p in range(step.lengths[3]):
        step.table[first + n + p] = step.centres[p] if len(step.centres) else 0.0


@Callback
def pack(step: Estimation) -> None:
    """For a distribution whose own table is empty, or is the Poisson's."""
    for n in range(step.lengths[4]):
        step.table[n] = linear.LOG_FACTORIALS[n]
    _pack_coefficients(step)


@Callback
def pack_negative_binomial(step: Estimation) -> None:
    dispersions, at_one = rest(step.parameters, _n_coefficients(step)), new_estimation()
    n = len(dispersions)
    at_one.lengths, at_one.table = step.lengths, step.table
    at_one.parameters, at_one.units = step.scratch, rest(step.scratch, 2 * n)
    for cell, dispersion in enumerate(dispersions):
        step.scratch[cell], step.scratch[n + cell] = 1.0, 1 / dispersion
    negative_binomial.write_table(at_one)
    step.status = at_one.status or step.status
    _pack_coefficients(step)


@Callback
def pack_gamma(step: Estimation) -> None:
    dispersions = rest(step.parameters, _n_coefficients(step))
    for cell, dispersion in enumerate(dispersions):
        step.table[cell] = 1 / dispersion
        step.table[len(dispersions) + cell] = gamma.peak(1 / dispersion)
        if not 1e-100 <= dispersion <= 1e100:
            step.status = INVALID
    _pack_coefficients(step)


@kernel
def _check_centres(step: Estimation, found: Any, work: Any) -> None:
    """Ask for a recount about the regressors' means, if their scatter has lost too many digits."""
    design, count, most = found.design, max(found.design[0, 0], NO_DATA), 0.0
    for p, centre in enumerate(found.centres):
        offset, squares = design[0, p + 1] / count, design[p + 1, p + 1]
        if squares > count * (ROUNDING * (centre + offset)) ** 2:  # It is not known to be constant.
            most = max(most, squares / max(squares - count * offset * offset, 1e-16 * squares))
    for n in range(len(design)):
        copy(design[n], work.matrix[n], len(design))
    # Rounding could hide that regressors are collinear.
    is_collinear = factorise(work.matrix, work.reciprocals, 0.0) < 1e-12 * most
    if most > (_COLLINEAR_CANCELLATION if is_collinear else _CANCELLATION):
        step.status = NEEDS_RECOUNT
        for p in range(len(step.centres)):
            step.centres[p] = found.centres[p] + design[0, p + 1] / count


_view_square = Layout(matrix="F, F", reciprocals="F").viewer()


@Callback
def read(step: Estimation) -> None:
    k, width, n, r = _lengths(step)
    f, n_cells, n_coefficients = r + 1, k * width, _n_coefficients(step)
    sums = _view_sums(step.sums, K=k, D=width, J=n, F=f)
    found = _view_statistics(step.statistics, K=k, D=width, B=n_cells, N=n * f, R=r, F=f)
    copy(step.sums, step.statistics, (_N_OWN_STATISTICS - 1) * n_cells)
    for b, (i, d) in enumerate(np.ndindex(k, width)):
        has_dispersion = len(step.parameters) > n_coefficients
        found.dispersions[i, d] = step.parameters[n_coefficients + b] if has_dispersion else 0.0
        copy(rest(step.parameters, b * n * f), found.point[b], n * f)
        for row in range(n * f):
            found.gradient[b, row] = sums.gradient[i, d, row // f, row % f]
            for column in range(row + 1):
                block, one, other = (
                    sums.information[i, d, row // f, column // f],
                    row % f,
                    column % f,
                )
                found.information[b, row, column] = block[max(one, other), min(one, other)]
        mirror_lower(found.information[b])
    copy(rest(step.table, step.lengths[4] + n_coefficients), found.centres, r)
    for row in range(f):
        copy(sums.design[row], found.design[row], row + 1)
    mirror_lower(found.design)
    _check_centres(step, found, _view_square(step.scratch, F=f))


@kernel
def _update_coefficients(step: Estimation) -> None:
    """Take Newton's step, and write each coefficient's unit.

    That is the unit of its linear predictor, divided by the root mean square of its feature.
    """
    k, width, n, r = _lengths(step)
    f, n_cells = r + 1, k * width
    found = _view_statistics(step.statistics, K=k, D=width, B=n_cells, N=n * f, R=r, F=f)
    expansion = rest(step.statistics, _N_OWN_STATISTICS * n_cells)
    copy(step.parameters, step.updated, len(step.parameters))
    quadratic.maximise(expansion, n_cells, n * f, r, step.fixed, step.updated, step.scratch)

    design = found.design
    for cell in range(n_cells * n * f):
        b, first, c = cell // (n * f), cell % (n * f) - cell % f, cell % f
        information = found.information[b, first, first] / max(step.statistics[b], NO_DATA)
        centre = found.centres[c - 1] if c else 0.0
        squares = design[c, c] + centre * (2 * design[0, c] + centre * design[0, 0])
        size = math.sqrt(squares / design[0, 0]) if squares > 0 else 1.0
        step.units[cell] = 1 / math.sqrt(max(information, _LARGEST_UNIT**-2)) / size


@kernel
def _write_gradient(step: Estimation) -> None:
    k, width, n, r = _lengths(step)
    expansion = rest(step.statistics, _N_OWN_STATISTICS * k * width)
    quadratic.write_gradient(expansion, k * width, n * (r + 1), r, step.parameters, step.gradient)


_view_own = _OWN_STATISTICS.viewer()


@Callback
def update(step: Estimation) -> None:
    _update_coefficients(step)


@Callback
def gradient(step: Estimation) -> None:
    _write_gradient(step)


@Callback
def update_negative_binomial(step: Estimation) -> None:
    """The dispersions maximise the bound of negative_binomial.py, at the old coefficients."""
    _update_coefficients(step)
    first, found = _n_coefficients(step), _view_own(step.statistics, K=1, D=len(step.spreads))
    for b in range(len(step.spreads)):
        step.spreads[b] = before = step.parameters[first + b]
        if found.drops[0, b] > NO_DATA and not step.fixed[first + b]:
            deviance, slope, drop = found.deviances[0, b], found.slopes[0, b], found.drops[0, b]
            size = negative_binomial.best_size(1 / found.dispersions[0, b], deviance, slope, drop)
            step.updated[first + b] = max(1 / size, min(before, LEAST_DISPERSION))


@Callback
def gradient_negative_binomial(step: Estimation) -> None:
    _write_gradient(step)
    first, n = _n_coefficients(step), step.lengths[0] * step.lengths[1]
    found = _view_own(step.statistics, K=1, D=n)
    for b in range(n):
        deviance, slope, drop = found.deviances[0, b], found.slopes[0, b], found.drops[0, b]
        size, dispersion = 1 / found.dispersions[0, b], step.parameters[first + b]
        step.gradient[first + b] = negative_binomial.bound_slope(
            size, deviance, slope, drop, dispersion
        )


@Callback
def update_gamma(step: Estimation) -> None:
    """The dispersions are the best for the old coefficients."""
    _update_coefficients(step)
    first, found = _n_coefficients(step), _view_own(step.statistics, K=1, D=len(step.spreads))
    for b in range(len(step.spreads)):
        step.spreads[b] = before = step.parameters[first + b]
        if found.counts[0, b] > NO_DATA and not step.fixed[first + b]:
            deviance = max(found.deviances[0, b] / found.counts[0, b], 1e-100)
            dispersion = 1 / invert_gap(deviance, math.inf)
            step.updated[first + b] = after_floor(step, b, dispersion, before, LEAST_LOG_SD)


@Callback
def gradient_gamma(step: Estimation) -> None:
    _write_gradient(step)
    first, n = _n_coefficients(step), step.lengths[0] * step.lengths[1]
    found = _view_own(step.statistics, K=1, D=n)
    for b in range(n):
        shape = 1 / step.parameters[first + b]
        by_shape = found.counts[0, b] * digamma_gap(shape) - found.deviances[0, b]
        step.gradient[first + b] = -shape * shape * by_shape
