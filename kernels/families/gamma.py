"""The gamma distribution, perhaps with a probability of exactly 0.

With t = x / mean and shape = (mean / sd)^2, the log-density of a positive value is

    peak - shape * (t - 1 - log t) - log x.

The term in brackets is called its deviance here. `fill` and `count` run at each step, and the
other kernels once in an iteration. Their `lengths` are K, D, and 1 if there are `zeros` or else 0.
"""

import math
import sys
from typing import Any

import numpy as np

from ..distributions import count_ratio
from ..machine.elementary import log
from ..machine.jit import Callback, kernel
from ..machine.loops import Integer, Variable, lanes_of, when
from ..machine.simd import fma, maximum, minimum, where
from ..machine.tracing import Vector
from .estimation import BELOW_ONE, INVALID, NEEDS_RECOUNT, NO_DATA, Estimation, after_floor
from .layout import Layout
from .moments import CANCELLATION, is_worth_recount
from .special import digamma_gap, divergence, invert_gap, stirling_error
from .termwise import add_terms, fill_terms
from .views import Block, traced

PARAMETERS = Layout(means="K, D", sds="K, D", zeros="K, D")
TABLE = Layout(
    inverse_means="K, D",
    log_means="K, D",
    shapes="K, D",
    peaks="K, D",
    log_zeros="K, D",
    centres="K, D",  # The deviances are summed about these, which are usually the means.
    inverse_centres="K, D",
    log_centres="K, D",
    is_careful="K, D",  # It is 1 where those deviances need every digit, and otherwise 0.
)
SUMS = Layout(counts="K, D", totals="K, D", deviances="K, D", zeros="K, D")
STATISTICS = Layout(counts="K, D", means="K, D", deviances="K, D", zeros="K, D")

_view_parameters, _view_table = PARAMETERS.viewer(), TABLE.viewer()
_view_sums, _view_statistics = SUMS.viewer(), STATISTICS.viewer()

LEAST, LARGEST = sys.float_info.min, 1e290
"""The range of the positive values."""

LARGEST_LOG_RATIO = 300
"""How far apart the logarithms of a mean and its sd may be."""

_LARGE_SHAPE = 1e3  # Over this shape, log x - log mean has too few digits.
_LOG_ROUNDING = 1e-4  # log x - log mean has the rounding error of a deviance of this size.
_LOG_RANGE = 1500.0  # No two floats have logarithms that differ by more.


def _log(x: Vector) -> Any:
    return log(maximum(x, LEAST))


def _deviance(ratio: Vector, rough_log: Vector, is_careful: Vector) -> Any:
    """t - 1 - log t, for t = `ratio`.

    `rough_log` is log t as a difference of logarithms, which is quick because all states share log
    x. With `is_careful`, log t is computed from the ratio instead.
    """
    ratio, log_ratio = minimum(ratio, LARGEST), Variable(rough_log)
    with when(lanes_of(is_careful) != 0):
        log_ratio.set(_log(ratio))
    return ratio - 1.0 - log_ratio.value


@traced
def fill(block: Block) -> None:
    table = block.take_table(TABLE)

    def term(x: Vector, log_x: Vector, i: Integer, d: Integer) -> Any:
        ratio, shape = x * table.inverse_means[i, d], table.shapes[i, d]
        deviance = _deviance(ratio, log_x - table.log_means[i, d], shape > _LARGE_SHAPE)
        positive = fma(deviance, 0.0 - shape, table.peaks[i, d] - log_x)
        return where(x > 0.0, positive, table.log_zeros[i, d])

    fill_terms(block, term, _log)


@traced
def count(block: Block) -> None:
    table, sums = block.take_table(TABLE), block.take_sums(SUMS)

    def terms(x: Vector, log_x: Vector, i: Integer, d: Integer) -> Any:
        ratio, is_positive = x * table.inverse_centres[i, d], where(x > 0.0, 1.0, 0.0)
        deviance = _deviance(ratio, log_x - table.log_centres[i, d], table.is_careful[i, d] > 0.0)
        return is_positive, x, is_positive * deviance, 1.0 - is_positive

    add_terms(block, [sums.counts, sums.totals, sums.deviances, sums.zeros], terms, _log)


@kernel
def peak(shape: float) -> float:
    """shape log shape - shape - log Gamma(shape)"""
    return float(0.5 * math.log(shape / (2 * math.pi)) - stirling_error(shape))


@Callback
def pack(step: Estimation) -> None:
    k, width, has_zeros = step.lengths[0], step.lengths[1], step.lengths[2]
    given = _view_parameters(step.parameters, K=k, D=width)
    table, units = _view_table(step.table, K=k, D=width), _view_parameters(step.units, K=k, D=width)
    is_recount = len(step.centres) > 0
    for at in np.ndindex(k, width):
        mean, sd, zero = given.means[at], given.sds[at], given.zeros[at] if has_zeros else 0.0
        if not (abs(math.log(sd) - math.log(mean)) < LARGEST_LOG_RATIO and 0 <= zero <= 1):
            step.status = INVALID
        shape = (mean / sd) * (mean / sd)
        table.inverse_means[at] = 1 / mean
        table.log_means[at] = math.log(mean)
        table.shapes[at] = shape
        table.peaks[at] = peak(shape) + math.log(1 - zero)
        table.log_zeros[at] = math.log(zero)
        units.means[at] = min(sd / mean, 1.0)  # The optimiser works with the mean's logarithm.

        centre = step.centres[at[0] * width + at[1]] if is_recount else mean
        table.centres[at] = centre
        table.inverse_centres[at] = 1 / centre
        table.log_centres[at] = math.log(centre)
        table.is_careful[at] = is_recount or shape > _LARGE_SHAPE


@Callback
def read(step: Estimation) -> None:
    """Write the statistics, with the deviances taken about the data's mean.

    Those are the deviances about the centre, minus count times the deviance of the mean from it.
    """
    k, width = step.lengths[0], step.lengths[1]
    table, sums = _view_table(step.table, K=k, D=width), _view_sums(step.sums, K=k, D=width)
    found = _view_statistics(step.statistics, K=k, D=width)
    largest_count = imprecise_count = 0.0
    for at in np.ndindex(k, width):
        count, centre = sums.counts[at], table.centres[at]
        mean = max(sums.totals[at] / count if count > NO_DATA else centre, LEAST)
        found.counts[at] = count
        found.means[at] = mean
        found.deviances[at] = max(sums.deviances[at] - count * divergence(mean, centre), 0.0)
        found.zeros[at] = sums.zeros[at]

        largest_count = max(largest_count, count)
        rounding = 0.0 if table.is_careful[at] else _LOG_ROUNDING * count
        if (sums.deviances[at] + rounding) / CANCELLATION > found.deviances[at]:
            imprecise_count = max(imprecise_count, count)
    if is_worth_recount(imprecise_count, largest_count):
        step.status = NEEDS_RECOUNT


@kernel
def _objective(mean: float, sd: float, data_mean: float, deviance: float) -> tuple[float, float]:
    """The mean log-density, without terms free of the parameters, and its slope in log(mean).

    `deviance` is the average about `data_mean`.
    """
    shape, deviance = (mean / sd) * (mean / sd), deviance + divergence(data_mean, mean)
    slope = shape * ((data_mean - mean) / mean + 2 * (digamma_gap(shape) - deviance))
    return peak(shape) - shape * deviance, slope


@kernel
def _mean_for_fixed_sd(before: float, sd: float, data_mean: float, deviance: float) -> float:
    """The best mean for a fixed sd, or `before` if that is no worse.

    The shape changes with the mean, so there is no closed form. If the sd is small, there is a
    local maximum on each side of half the data's mean. Bisection finds each of them.
    """
    best, most = before, _objective(before, sd, data_mean, deviance)[0]
    for side in range(2):
        low = data_mean / 2 if side else 1e-9 * min(data_mean, sd)
        high = 1e2 * max(data_mean, sd) if side else data_mean / 2
        value = 0.0
        for _ in range(64):
            middle = math.sqrt(low) * math.sqrt(high)
            value, slope = _objective(middle, sd, data_mean, deviance)
            low, high = (middle, high) if slope > 0 else (low, middle)
        if value > most:
            best, most = low, value
    return best


@Callback
def update(step: Estimation) -> None:
    """The mean is the data's, and the shape solves log shape - digamma(shape) = mean deviance.

    The spread that the variance floor sees is 1 / shape, the squared coefficient of variation.
    """
    k, width, has_zeros = step.lengths[0], step.lengths[1], step.lengths[2]
    old = _view_parameters(step.parameters, K=k, D=width)
    new = _view_parameters(step.updated, K=k, D=width)
    fixed = _view_parameters(step.fixed, K=k, D=width)
    found = _view_statistics(step.statistics, K=k, D=width)
    for cell, at in enumerate(np.ndindex(k, width)):
        mean, sd, count, data_mean = old.means[at], old.sds[at], found.counts[at], found.means[at]
        step.spreads[cell] = before = (sd / mean) * (sd / mean)
        deviance = found.deviances[at] / count
        if count > NO_DATA and not fixed.sds[at]:
            mean = mean if fixed.means[at] else data_mean
            shape = invert_gap(max(deviance + divergence(data_mean, mean), 1e-100), math.inf)
            sd = mean * math.sqrt(after_floor(step, cell, 1 / shape, before, _LOG_RANGE))
        elif count > NO_DATA and not fixed.means[at]:
            mean = _mean_for_fixed_sd(mean, sd, data_mean, deviance)
        new.means[at], new.sds[at] = mean, sd

        if has_zeros:
            total = found.zeros[at] + count
            # Rounding must not make the positive values that were seen impossible.
            most = BELOW_ONE if count > NO_DATA else 1.0
            is_kept = fixed.zeros[at] or total <= NO_DATA
            new.zeros[at] = old.zeros[at] if is_kept else min(found.zeros[at] / total, most)


@Callback
def gradient(step: Estimation) -> None:
    k, width, has_zeros = step.lengths[0], step.lengths[1], step.lengths[2]
    given = _view_parameters(step.parameters, K=k, D=width)
    by = _view_parameters(step.gradient, K=k, D=width)
    found = _view_statistics(step.statistics, K=k, D=width)
    for at in np.ndindex(k, width):
        mean, sd, count = given.means[at], given.sds[at], found.counts[at]
        shape = (mean / sd) * (mean / sd)
        deviance = found.deviances[at] + count * divergence(found.means[at], mean)
        by_log_shape = shape * (count * digamma_gap(shape) - deviance)
        by_log_mean = shape * count * (found.means[at] - mean) / mean
        by.means[at] = (by_log_mean + 2 * by_log_shape) / mean
        by.sds[at] = -2 * by_log_shape / sd
        if has_zeros:
            zero = given.zeros[at]
            by.zeros[at] = count_ratio(found.zeros[at], zero) - count_ratio(count, 1 - zero)
