"""Student's t. A value at z scales from the mean has the weight u = (dofs + 1) / (dofs + z^2).

A sum of logarithms has no sufficient statistics, so the M-step raises a lower bound that touches
the objective. By Jensen's inequality, for any weights u and any s = dofs scale^2,

    mean log(1 + r^2 / s) <= log mean(u (1 + r^2 / s)) - mean log u,

with equality at the parameters that gave the weights. The bound is highest at the weighted mean
and variance (Kent, Tyler and Vardi, 1994), and at the root of one equation in the dofs.

`fill` and `count` run at each step, and the other kernels once in an iteration. Their `lengths`
are K and D.
"""

import math
from typing import Any

import numpy as np

from ..machine.elementary import log, log_of
from ..machine.jit import Callback, kernel
from ..machine.loops import Integer, Variable, lanes_of, when
from ..machine.simd import fma, maximum, minimum, where
from ..machine.tracing import Vector
from .estimation import INVALID, NEEDS_FLOOR, NO_DATA, Estimation, after_floor
from .layout import Layout
from .special import digamma_gap, divergence, invert_gap, stirling_error
from .termwise import add_terms, fill_terms
from .views import Block, traced

PARAMETERS = Layout(means="K, D", scales="K, D", dofs="K, D")
TABLE = Layout(means="K, D", inverse_scales="K, D", dofs="K, D", inverse_dofs="K, D", peaks="K, D")
SUMS = Layout(
    counts="K, D",
    weights="K, D",  # u
    first="K, D",  # u z
    second="K, D",  # u z^2
    squared_influences="K, D",  # (u z)^2
    weight_deviances="K, D",  # u - 1 - log u
    squares="K, D",  # z^2
    fourths="K, D",  # z^4
    sixths="K, D",  # z^6
)
STATISTICS = Layout(
    counts="K, D",
    weights="K, D",
    means="K, D",  # The means and the scatter about them are weighted by u.
    scatter="K, D",
    weight_deviances="K, D",
    squared_influences="K, D",  # These are in the data's units.
    powers="3, K, D",  # z^2, z^4 and z^6
    origin="2, K, D",  # These are the means and the scales that gave z.
)

_view_parameters, _view_table = PARAMETERS.viewer(), TABLE.viewer()
_view_sums, _view_statistics = SUMS.viewer(), STATISTICS.viewer()

MOST_DOFS = 1e6
"""A fit raises the dofs no higher. The density is then a Gaussian's to six digits."""

LEAST_WEIGHT = 1e-12
"""A state has collapsed onto one value if its other values' mean weight u is under this.

That mean is `squared_influences / scatter`.
"""

_MANY_DOFS = 25  # Over this, Jensen's bound changes the dofs only slowly.
_TRIAL_DOFS = np.geomspace(_MANY_DOFS, MOST_DOFS, 24)


@traced
def fill(block: Block) -> None:
    table = block.take_table(TABLE)

    def term(x: Vector, _: Vector, i: Integer, d: Integer) -> Any:
        offset, inverse_scale = x - table.means[i, d], table.inverse_scales[i, d]
        z = offset * inverse_scale
        excess = z * z * table.inverse_dofs[i, d]
        logarithm, is_far = Variable(log_of(1.0 + excess, excess)), excess > 1e300
        with when(lanes_of(is_far) != 0):  # The square may have overflowed.
            log_z = log(maximum(offset, 0.0 - offset)) + log(inverse_scale)
            logarithm.set(
                where(is_far, 2.0 * log_z + log(table.inverse_dofs[i, d]), logarithm.value)
            )
        return fma(fma(table.dofs[i, d], -0.5, -0.5), logarithm.value, table.peaks[i, d])

    fill_terms(block, term)


@traced
def count(block: Block) -> None:
    table = block.take_table(TABLE)

    def terms(x: Vector, _: Vector, i: Integer, d: Integer) -> Any:
        z, dofs = (x - table.means[i, d]) * table.inverse_scales[i, d], table.dofs[i, d]
        z = maximum(minimum(z, 1e150), -1e150)
        u, square = (dofs + 1.0) / fma(z, z, dofs), minimum(z * z, 1e50)
        influence, fourth = u * z, square * square
        weighted = u, influence, influence * z, influence * influence, u - 1.0 - log(u)
        return 1.0, *weighted, square, fourth, fourth * square

    add_terms(block, list(vars(block.take_sums(SUMS)).values()), terms)


@kernel
def _peak(dofs: float) -> float:
    """The log-density at the mean, for a scale of 1."""
    half = 0.5 * dofs
    stirling = stirling_error(half + 0.5) - stirling_error(half)
    return float(half * math.log1p(1 / dofs) + stirling - 0.5 * math.log(2 * math.pi * math.e))


@Callback
def pack(step: Estimation) -> None:
    k, width = step.lengths[0], step.lengths[1]
    given = _view_parameters(step.parameters, K=k, D=width)
    table, units = _view_table(step.table, K=k, D=width), _view_parameters(step.units, K=k, D=width)
    for at in np.ndindex(k, width):
        mean, scale, dofs = given.means[at], given.scales[at], given.dofs[at]
        if not (abs(mean) < math.inf and 0 < scale < math.inf and 0 < dofs < math.inf):
            step.status = INVALID
        table.means[at] = mean
        table.inverse_scales[at] = 1 / scale
        table.dofs[at] = dofs
        table.inverse_dofs[at] = 1 / dofs
        table.peaks[at] = _peak(dofs) - math.log(scale)
        units.means[at] = scale


@Callback
def read(step: Estimation) -> None:
    """Centre the weighted moments, and put them in the data's units."""
    k, width = step.lengths[0], step.lengths[1]
    given = _view_parameters(step.parameters, K=k, D=width)
    sums = _view_sums(step.sums, K=k, D=width)
    found = _view_statistics(step.statistics, K=k, D=width)
    for i, d in np.ndindex(k, width):
        mean, scale = given.means[i, d], given.scales[i, d]
        first, second = sums.first[i, d], sums.second[i, d]
        offset = first / max(sums.weights[i, d], NO_DATA)
        found.counts[i, d] = sums.counts[i, d]
        found.weights[i, d] = sums.weights[i, d]
        found.means[i, d] = mean + scale * offset
        # Far from the data this difference is only rounding, which the next iteration corrects.
        found.scatter[i, d] = scale * scale * max(second - first * offset, 1e-13 * second)
        found.weight_deviances[i, d] = sums.weight_deviances[i, d]
        found.squared_influences[i, d] = scale * scale * sums.squared_influences[i, d]
        found.powers[0, i, d] = sums.squares[i, d]
        found.powers[1, i, d] = sums.fourths[i, d]
        found.powers[2, i, d] = sums.sixths[i, d]
        found.origin[0, i, d] = mean
        found.origin[1, i, d] = scale


@kernel
def _best_dofs(before: float, log_gap: float, misfit: float) -> float:
    """The root of gap(dofs / 2) - gap((dofs + 1) / 2) = log_gap, where gap = log - digamma.

    `log_gap` is log mean u - mean log u. `misfit` is the weighted variance over the new squared
    scale. Unless `misfit` is 1, the bound has one more term. That term is convex in the dofs, so
    replacing it by its tangent still gives a lower bound.
    """
    target = log_gap + divergence(before + 1, before + misfit)
    dofs = 2 * invert_gap(max(target, 0.1 / MOST_DOFS**2), 0.5)
    return float(min(dofs, max(before, MOST_DOFS)))


@kernel
def _mean_log_density(dofs: float, growth: float, mean_log: float) -> float:
    """The mean log-density in units of the old scale, whose square is multiplied by `growth`.

    `mean_log` is the mean of log(1 + z^2 / dofs) under the new parameters, or a bound on it.
    """
    return float(_peak(dofs) - 0.5 * math.log(growth) - (dofs + 1) / 2 * mean_log)


@kernel
def _best_near_gaussian(
    z2: float, z4: float, z6: float, is_scale_fixed: bool
) -> tuple[float, float, float]:
    """The maximum of a lower bound for nearly Gaussian states, over a grid of dofs.

    With many dofs, log(1 + t) <= t - t^2 / 2 + t^3 / 3 is a far closer bound than Jensen's. `z2`,
    `z4` and `z6` are the means of the powers of z, about the old mean. The results are the bound's
    value, the dofs, and the factor by which the squared scale grows.
    """
    best = -math.inf, 0.0, 0.0
    for dofs in _TRIAL_DOFS:
        growth = 1.0 if is_scale_fixed else z2 * (1 - 2 / dofs)
        t = 1 / (dofs * growth)
        bound = _mean_log_density(dofs, growth, t * (z2 - t * (z4 / 2 - t * z6 / 3)))
        if bound > best[0]:
            best = bound, dofs, growth
    return best


@Callback
def update(step: Estimation) -> None:
    """Maximise Jensen's bound, or the bound for a nearly Gaussian state if that is higher."""
    k, width = step.lengths[0], step.lengths[1]
    old = _view_parameters(step.parameters, K=k, D=width)
    new = _view_parameters(step.updated, K=k, D=width)
    fixed = _view_parameters(step.fixed, K=k, D=width)
    found = _view_statistics(step.statistics, K=k, D=width)
    for i, d in np.ndindex(k, width):
        mean, scale, dofs = old.means[i, d], old.scales[i, d], old.dofs[i, d]
        new.means[i, d], new.scales[i, d], new.dofs[i, d] = mean, scale, dofs
        cell, count, weight = i * width + d, found.counts[i, d], found.weights[i, d]
        step.spreads[cell] = before = scale * scale

        # The mean and the squared scale are the weighted mean and variance.
        variance = squared_scale = before
        if weight > NO_DATA:
            data_mean, scatter = found.means[i, d], found.scatter[i, d]
            new.means[i, d] = mean if fixed.means[i, d] else data_mean
            offset = data_mean - new.means[i, d]
            variance = (scatter + weight * offset * offset) / weight
            if not fixed.scales[i, d]:
                squared_scale = after_floor(step, cell, variance, before, data_mean)
                new.scales[i, d] = math.sqrt(squared_scale)
                is_spike = found.squared_influences[i, d] < LEAST_WEIGHT * scatter
                if is_spike and len(step.floored) == 0:
                    step.status = NEEDS_FLOOR
        if fixed.dofs[i, d] or not count > NO_DATA:
            continue

        misfit, mean_weight = variance / squared_scale, max(weight / count, NO_DATA)
        log_gap = found.weight_deviances[i, d] / count - divergence(mean_weight, 1.0)
        new.dofs[i, d] = dofs = _best_dofs(dofs, log_gap, misfit)

        # The sums of powers are usable only if they were taken with the current mean and scale, and
        # if z is moderate, because the `count` kernel caps the powers of far values.
        z2 = found.powers[0, i, d] / count
        has_powers = found.origin[0, i, d] == mean and found.origin[1, i, d] == scale and z2 < 1e6
        if dofs > _MANY_DOFS and has_powers and (misfit == 1 or fixed.scales[i, d]):
            mean_log = log_gap + math.log1p(misfit / dofs)
            reached = _mean_log_density(dofs, squared_scale / before, mean_log)
            z4, z6 = found.powers[1, i, d] / count, found.powers[2, i, d] / count
            bound, dofs, growth = _best_near_gaussian(z2, z4, z6, fixed.scales[i, d])
            if bound > reached + 1e-13:
                new.means[i, d], new.dofs[i, d] = mean, dofs
                new.scales[i, d] = scale * math.sqrt(growth)


@Callback
def gradient(step: Estimation) -> None:
    k, width = step.lengths[0], step.lengths[1]
    given = _view_parameters(step.parameters, K=k, D=width)
    by = _view_parameters(step.gradient, K=k, D=width)
    found = _view_statistics(step.statistics, K=k, D=width)
    for at in np.ndindex(k, width):
        scale, dofs, count = given.scales[at], given.dofs[at], found.counts[at]
        weight, offset = found.weights[at], found.means[at] - given.means[at]
        by.means[at] = weight * offset / (scale * scale)
        scatter = found.scatter[at] + weight * offset * offset
        by.scales[at] = (scatter / (scale * scale) - count) / scale
        gap = digamma_gap(dofs / 2) - digamma_gap((dofs + 1) / 2)
        by.dofs[at] = (count * gap - found.weight_deviances[at]) / 2
