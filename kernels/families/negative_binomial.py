"""The negative binomial. Small counts are looked up, and others use Loader's (2000) formula.

Throughout, u = (x - mean) / (mean + size), and gap(x) = log x - digamma(x). The `lengths` are K
and D.

The best mean is the data's, whatever the size. The size has no sufficient statistics, so its
M-step raises a lower bound that touches the objective. With s = 1 / size, that objective is a
Poisson's plus B(s) - A(s), where B sums the Poisson deviances of x + size from mean + size.
A and B are both positive mixtures of the curves s / (1 + t s) over t >= 0. So A lies under its
tangent and, by Jensen's inequality, B lies over the one multiple of such a curve that has B's
value and slope.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from ..machine.elementary import log, log_of
from ..machine.jit import Callback, inline, kernel
from ..machine.lookup import SMALL, look_up
from ..machine.loops import Integer, Variable, lanes_of, when
from ..machine.simd import fma, maximum, minimum, where
from ..machine.tracing import Vector
from .estimation import INVALID, NEEDS_RECOUNT, NO_DATA, Estimation
from .layout import Layout
from .moments import CANCELLATION, is_worth_recount
from .special import (
    LARGE,
    digamma_gap,
    digamma_series,
    divergence,
    log_ratio,
    stirling_error,
    stirling_series,
)
from .termwise import add_terms, fill_terms
from .views import Block, View, integers, traced

PARAMETERS = Layout(means="K, D", sizes="K, D")
TABLE = Layout(
    log_probs=f"K, D, {LARGE}",  # The three lists have an entry for each small count.
    listed_log_ratios=f"K, D, {LARGE}",  # log(1 + u)
    listed_drops=f"K, D, {LARGE}",
    means="K, D",
    sizes="K, D",
    inverses="K, D",  # 1 / (mean + size)
    peaks="K, D",
    centres="K, D",  # The sums are taken about these, which are usually the means.
    centre_inverses="K, D",
    gaps="K, D",  # gap(size)
)
SUMS = Layout(
    counts="K, D",
    totals="K, D",
    deviances="K, D",  # (x + size) log(1 + u) - (x - mean), whose sum is B
    slopes="K, D",  # u - log(1 + u), whose sum is -dB / d size
    drops="K, D",  # gap(size) - gap(size + x), whose sum is -dA / d size
)
STATISTICS = Layout(
    counts="K, D", means="K, D", sizes="K, D", deviances="K, D", slopes="K, D", drops="K, D"
)

_view_parameters, _view_table = PARAMETERS.viewer(), TABLE.viewer()
_view_sums, _view_statistics = SUMS.viewer(), STATISTICS.viewer()

LEAST_EXCESS = 1e-6
"""A fit stops raising a size once the variance exceeds the mean by only this fraction."""

LARGEST_MEAN, LEAST_SIZE, LARGEST_SIZE = 2.0**64, 1e-100, 1e100


def _listed(row: View, x: Vector) -> Any:
    """Look up the counts x in one of the table's lists. Lanes with x >= LARGE are meaningless."""
    if SMALL == LARGE:
        return look_up(row.memory, row.offset // LARGE, x)  # The lists begin the table.
    return row.gathered(integers(minimum(x, LARGE - 1.0)))


def of_count(x: Vector) -> tuple[Vector, Vector]:
    """1 / x, and log x! - (x log x - x). Both are valid only in lanes with x >= LARGE."""
    inverse, remainder = Variable(x), Variable(x)
    with when(lanes_of(x >= LARGE) != 0):
        inverse.set(1.0 / maximum(x, 1.0))
        remainder.set(fma(log(x * (2 * math.pi)), 0.5, stirling_series(inverse.value)))
    return inverse.value, remainder.value


def log_probability(table: Any, x: Vector, shared: Any, i: Integer, d: Integer) -> Any:
    """`shared` is the result of `of_count`."""
    result, (inverse, remainder) = Variable(_listed(table.log_probs[i, d], x)), shared
    with when(lanes_of(x >= LARGE) != 0):
        mean, size = table.means[i, d], table.sizes[i, d]
        u, ratio = (x - mean) * table.inverses[i, d], (x + size) * table.inverses[i, d]
        total = table.peaks[i, d] - remainder + stirling_series(1.0 / (x + size))
        total = fma(size - 0.5, log_of(ratio, u), total)
        total = fma(x, log_of(ratio * mean * inverse, 0.0 - size * u * inverse), total)
        result.set(where(x >= LARGE, total, result.value))
    return result.value


def drop(table: Any, x: Vector, i: Integer, d: Integer) -> Any:
    """gap(size) - gap(size + x)"""
    result = Variable(_listed(table.listed_drops[i, d], x))
    with when(lanes_of(x >= LARGE) != 0):
        large = table.gaps[i, d] - digamma_series(1.0 / (x + table.sizes[i, d]))
        result.set(where(x >= LARGE, large, result.value))
    return result.value


@traced
def fill(block: Block) -> None:
    fill_terms(block, partial(log_probability, block.take_table(TABLE)), of_count)


@traced
def count(block: Block) -> None:
    table, sums = block.take_table(TABLE), block.take_sums(SUMS)

    def terms(x: Vector, _: Vector, i: Integer, d: Integer) -> Any:
        offset, shifted = x - table.centres[i, d], x + table.sizes[i, d]
        u = offset * table.centre_inverses[i, d]
        logarithm = Variable(_listed(table.listed_log_ratios[i, d], x))
        with when(lanes_of(x >= LARGE) != 0):
            large = log_of(shifted * table.centre_inverses[i, d], u)
            logarithm.set(where(x >= LARGE, large, logarithm.value))
        deviance = fma(shifted, logarithm.value, 0.0 - offset)
        return 1.0, x, deviance, u - logarithm.value, drop(table, x, i, d)

    add_terms(block, [sums.counts, sums.totals, sums.deviances, sums.slopes, sums.drops], terms)


@kernel
def write_table(step: Estimation) -> None:
    """Write the table, and the units of the means.

    The lists follow from P(x + 1) / P(x) = (x + size) / (x + 1) * mean / (mean + size), and
    from gap(y) - gap(y + 1) = 1 / y - log(1 + 1 / y).
    """
    k, width = step.lengths[0], step.lengths[1]
    given = _view_parameters(step.parameters, K=k, D=width)
    table, units = _view_table(step.table, K=k, D=width), _view_parameters(step.units, K=k, D=width)
    for i, d in np.ndindex(k, width):
        mean, size = given.means[i, d], given.sizes[i, d]
        if not (0 <= mean <= LARGEST_MEAN and LEAST_SIZE <= size <= LARGEST_SIZE):
            step.status = INVALID
        centre = step.centres[i * width + d] if len(step.centres) else mean
        inverse, log_dispersion = 1 / (mean + size), math.log1p(mean / size)
        table.means[i, d] = mean
        table.sizes[i, d] = size
        table.inverses[i, d] = inverse
        table.peaks[i, d] = -0.5 * log_dispersion - stirling_error(size)
        table.centres[i, d] = centre
        table.centre_inverses[i, d] = 1 / (centre + size)
        table.gaps[i, d] = digamma_gap(size)
        units.means[i, d] = math.sqrt(1 + mean / size)

        log_prob, dropped = -size * log_dispersion, 0.0
        for x in range(LARGE):
            table.log_probs[i, d, x] = log_prob
            table.listed_log_ratios[i, d, x] = log_ratio(float(x), centre, size)
            table.listed_drops[i, d, x] = dropped
            log_prob += math.log((size + x) * (mean * inverse) / (x + 1))
            dropped += 1 / (size + x) - math.log1p(1 / (size + x))


@Callback
def pack(step: Estimation) -> None:
    write_table(step)


@kernel
def _offsets(count: float, data_mean: float, mean: float, size: float) -> tuple[float, float]:
    """How much larger the deviances and the slopes are about `mean` than about the data's own."""
    data, model = data_mean + size, mean + size
    return count * data * divergence(model, data), count * divergence(data, model)


@Callback
def read(step: Estimation) -> None:
    """Take the deviances and the slopes about the data's mean, in place of the centre."""
    k, width = step.lengths[0], step.lengths[1]
    table, sums = _view_table(step.table, K=k, D=width), _view_sums(step.sums, K=k, D=width)
    found = _view_statistics(step.statistics, K=k, D=width)
    largest_count = imprecise_count = 0.0
    for at in np.ndindex(k, width):
        count, centre, size = sums.counts[at], table.centres[at], table.sizes[at]
        mean = sums.totals[at] / count if count > NO_DATA else centre
        extra_deviance, extra_slope = _offsets(count, mean, centre, size)
        found.counts[at] = count
        found.means[at] = mean
        found.sizes[at] = size
        found.deviances[at] = max(sums.deviances[at] - extra_deviance, 0.0)
        found.slopes[at] = max(sums.slopes[at] - extra_slope, 0.0)
        found.drops[at] = sums.drops[at]

        largest_count = max(largest_count, count)
        if sums.deviances[at] / CANCELLATION > found.deviances[at] + size * sums.drops[at]:
            imprecise_count = max(imprecise_count, count)
    if is_worth_recount(imprecise_count, largest_count):
        step.status = NEEDS_RECOUNT


@inline
def _elasticity(size: float, deviance: float, slope: float) -> float:
    return min(max(size * slope / deviance, 1e-100), 1.0) if deviance > NO_DATA else 1.0


@kernel
def bound_slope(size: float, deviance: float, slope: float, drop: float, s: float) -> float:
    """The derivative by s of the lower bound which touches the objective at `size`."""
    factor = 1 + (1 - _elasticity(size, deviance, slope)) * (s * size - 1)
    return size * size * (slope / (factor * factor) - drop)


@kernel
def best_size(size: float, deviance: float, slope: float, drop: float) -> float:
    """The size that maximises the lower bound which touches the objective at `size`.

    With the elasticity e = d log B / d log s, which is in (0, 1], s grows by the factor
    1 + (sqrt(slope / drop) - 1) / (1 - e).
    """
    elasticity = _elasticity(size, deviance, slope)
    factor = 1 + (math.sqrt(slope / drop) - 1) / max(1 - elasticity, 1e-9)
    return size / min(max(factor, 1e-100), 1e9)


@Callback
def update(step: Estimation) -> None:
    """The mean is the data's, and the size maximises the lower bound."""
    k, width = step.lengths[0], step.lengths[1]
    old = _view_parameters(step.parameters, K=k, D=width)
    new = _view_parameters(step.updated, K=k, D=width)
    fixed = _view_parameters(step.fixed, K=k, D=width)
    found = _view_statistics(step.statistics, K=k, D=width)
    for at in np.ndindex(k, width):
        count, mean, size = found.counts[at], old.means[at], old.sizes[at]
        if count > NO_DATA and not fixed.means[at]:
            mean = found.means[at]
        if found.drops[at] > NO_DATA and not fixed.sizes[at]:
            extra_deviance, extra_slope = _offsets(count, found.means[at], mean, found.sizes[at])
            deviance, slope = found.deviances[at] + extra_deviance, found.slopes[at] + extra_slope
            most = max(size, max(mean, 1.0) / LEAST_EXCESS)
            size = min(best_size(found.sizes[at], deviance, slope, found.drops[at]), most)
        new.means[at], new.sizes[at] = mean, size
