"""Newton's method for the M-step of one parameter, under constraints and a normal prior.

It needs only the gradient, which it gets by calling a kernel or a Python function. It moves the
distinct values themselves, since the constraints are linear in those. A distribution takes the
curvature of a multinomial likelihood, and any other parameter takes differences of the gradient.
"""

import math
from typing import Any

from ..driver.tile import copy, fill
from ..families.layout import Layout
from ..machine.algebra import factorise, solve
from ..machine.arrays import Floats
from ..machine.jit import SharedKernel, inline, kernel
from ..machine.structs import Struct, allocator, call
from .constraints import Constrained, prepare, set_entries, write_multipliers
from .coordinates import ANGLE, REAL

_MOST_STEPS, _MOST_SHORTENINGS = 30, 30
_DIFFERENCE = 1e-6  # in units
_LONGEST_STEP = 2.0  # in units, unless the objective is quadratic
_TO_BOUND = 0.99  # A step goes at most this share of the way to a bound, where there may be a pole.
_NEAR = 0.01  # After a step of under this share of the longest, the curvature is used again.
_LEAST_UNIT = 1e-200  # A value that is nearer than this to its bound stays there.
_LEAST_PIVOT = 1e-7  # Under this, differences of the gradient may have too few digits.
# Newton's method stops at a gain under these fractions of the information in one unit. The second
# applies once the gains have stopped decreasing.
_LEAST_GAIN, _ROUNDING_GAIN = 1e-20, 1e-10


class Problem(Struct):
    parameter: Constrained
    low: float
    high: float
    """The bounds of each entry."""
    units: Floats
    """A typical change in each entry. It is read only for real numbers and angles."""
    precisions: Floats
    """For each entry, 1 / variance of its normal prior about 0. It may be empty."""
    is_quadratic: bool
    """Whether the objective is a quadratic in real numbers, so that a step may have any length."""
    is_local: bool
    """Whether the gradient is right only near the first values, so that one step is taken."""
    gradient: Floats
    evaluate: int
    argument: int
    """`call(evaluate, argument)` writes the `gradient` at the parameter's `values`."""
    scratch: Floats


new_problem = allocator(Problem)

SCRATCH = Layout(
    point="N",
    trial="N",
    slopes="N",
    new_slopes="N",
    units="N",
    step="N",
    multipliers="N",
    weights="N",
    reciprocals="N",
    curvature="H, H",  # H is N, or 0 for a distribution.
)
_view = SCRATCH.viewer()


@kernel
def _evaluate(problem: Problem, slopes: Floats) -> None:
    """Write the objective's gradient by the distinct values."""
    own = problem.parameter
    call(problem.evaluate, problem.argument)
    fill(slopes, own.n_values, 0.0)
    for cell, value in enumerate(own.values):
        v = own.numbers[cell]
        if v >= 0:
            slopes[v] += problem.gradient[cell]
            slopes[v] -= problem.precisions[cell] * value if len(problem.precisions) else 0.0


@kernel
def _write_units(problem: Problem, units: Floats) -> None:
    """Write a typical change in each distinct value, or 0 if it must stay where it is."""
    own = problem.parameter
    fill(units, own.n_values, math.inf)
    for cell, value in enumerate(own.values):
        unit = min(value - problem.low, problem.high - value)
        if own.range in (REAL, ANGLE):
            unit = problem.units[cell]
        if own.numbers[cell] >= 0:
            units[own.numbers[cell]] = min(units[own.numbers[cell]], unit * (unit > _LEAST_UNIT))


@inline
def _longest_step(problem: Problem) -> float:
    return math.inf if problem.is_quadratic else _LONGEST_STEP


@kernel
def _write_curvature(problem: Problem, work: Any) -> float:
    """Write minus the Hessian, in units. Returns its trace.

    The diagonal is raised by enough to keep each step within its limits.
    """
    own, trace = problem.parameter, 0.0
    copy(work.point, work.trial, own.n_values)
    for v, value in enumerate(work.point):
        row, unit, slope = work.curvature[v], work.units[v], work.slopes[v]
        down, up = value - problem.low, problem.high - value
        work.trial[v] += math.copysign(max(_DIFFERENCE * unit, 1e-14 * abs(value)), up - down)
        set_entries(own, work.trial)
        _evaluate(problem, work.new_slopes)
        per_unit, work.trial[v] = unit / (work.trial[v] - value), value
        for other in range(own.n_values):
            change = (work.slopes[other] - work.new_slopes[other]) * work.units[other] * per_unit
            row[other] = change if math.isfinite(change) else 0.0
        if unit:
            longest = min(_longest_step(problem), _TO_BOUND * (up if slope > 0 else down) / unit)
            row[v] = abs(row[v]) + abs(slope) * unit / longest
        trace += row[v]
    return trace


@kernel
def _step_for_distribution(problem: Problem, work: Any, is_first: bool) -> float:
    """Write a primal-dual Newton step and its `multipliers`. Returns the total count.

    For sum(counts * log p), the gradient at the maximum equals the multipliers, so the curvature is
    multipliers / p. That stays usable where a count is 0, as counts / p^2 would not.
    """
    own, weights, total = problem.parameter, work.weights, 0.0
    for v, p in enumerate(work.point):
        total += abs(work.slopes[v]) * p
    if is_first:
        write_multipliers(own, work.slopes, work.point, work.multipliers)
    for v, p in enumerate(work.point):
        least = 1e-3 * abs(work.slopes[v]) + 1e-12 * total + 1e-280
        weights[v] = p / max(abs(work.multipliers[v]), least)
    write_multipliers(own, work.slopes, weights, work.multipliers)
    for v in range(own.n_values):
        work.step[v] = weights[v] * (work.slopes[v] - work.multipliers[v])
    return total


@kernel
def _take_step(problem: Problem, work: Any) -> float:
    """Move `point` by the step, shortened until it improves. Returns the first-order gain."""
    own, share = problem.parameter, 1.0
    for _ in range(_MOST_SHORTENINGS):
        for v, value in enumerate(work.point):
            down, up = _TO_BOUND * (problem.low - value), _TO_BOUND * (problem.high - value)
            work.trial[v] = value + min(max(share * work.step[v], down), max(up, 0.0))
        share /= 3
        if not set_entries(own, work.trial):
            continue
        _evaluate(problem, work.new_slopes)
        before = after = 0.0
        for v, value in enumerate(work.point):
            before += (work.slopes[v] - work.multipliers[v]) * (work.trial[v] - value)
            after += (work.new_slopes[v] - work.multipliers[v]) * (work.trial[v] - value)
        # On a parabola, a step gains if the slope at its end is over minus that at its start.
        if before >= 0 and after >= -0.5 * before:
            copy(work.trial, work.point, own.n_values)
            copy(work.new_slopes, work.slopes, own.n_values)
            return before
    set_entries(own, work.point)
    return 0.0


@SharedKernel
def maximise(problem: Problem) -> bool:
    """Move the parameter's `values` to the maximum.

    Returns False if that may not have been reached, because the problem is ill-conditioned or has
    no maximum.
    """
    own = problem.parameter
    n, is_far, is_sure, information, last_gain = own.n_values, True, True, 0.0, math.inf
    work = _view(problem.scratch, N=n, H=0 if own.n_rows else n)
    fill(work.multipliers, n, 0.0)
    prepare(own, work.point)
    set_entries(own, work.point)
    _evaluate(problem, work.slopes)
    for n_steps in range(_MOST_STEPS):
        if own.n_rows:
            information = _step_for_distribution(problem, work, n_steps == 0)
        else:
            if is_far:
                _write_units(problem, work.units)
                information = _write_curvature(problem, work)
                is_sure &= factorise(work.curvature, work.reciprocals, 1e-14) > _LEAST_PIVOT
            for v in range(n):
                work.step[v] = work.slopes[v] * work.units[v]
            solve(work.curvature, work.reciprocals, work.step)
            is_far = False
            for v in range(n):
                is_far |= abs(work.step[v]) > _NEAR * _longest_step(problem)
                work.step[v] *= work.units[v]
        gain = _take_step(problem, work)
        least = _LEAST_GAIN if gain < last_gain else _ROUNDING_GAIN
        if problem.is_local or gain <= least * information:
            return is_sure
        last_gain = gain
    return False
