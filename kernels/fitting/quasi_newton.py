"""Quasi-Newton acceleration of EM.

In coordinates where the complete-data information W is nearly diagonal, the EM step d is the
gradient divided by W (Jamshidian and Jennrich, 1997). So each pass gives the gradient W d. From
these gradients, L-BFGS (Nocedal and Wright, 2006, algorithm 7.4) learns how far the observed
information falls short of W because the states are hidden. Lengths are measured in the norm of W,
so that nothing depends on units or on the amount of data.

A model's `memory` is one flat array: the scalars below, and then vectors of `size` coordinates.
Checkpoints store it, so its layout is part of the file format.
"""

import math

import numpy as np

from ..driver.tile import copy
from ..machine.arrays import Floats, rest, zeroed
from ..machine.jit import kernel

EM, QUASI_NEWTON, NO_GAIN = range(3)
"""The kinds of step: the M-step's result; a quasi-Newton step, which is kept only if it raises the
objective; or no step, because none would gain anything."""

OBJECTIVE, GAIN, SLOPE, LENGTH, N_POINTS, N_PAIRS, IS_ON, IS_CONVEX, KIND, RETREATS, N_SCALARS = (
    range(11)
)
POINT, GRADIENT, EM_STEP, STEP, FIRST_PAIR = range(5)
"""The indices of the vectors in a memory. The L-BFGS pairs begin at FIRST_PAIR, newest first. Each
pair is a step, and the decrease of the gradient along that step."""

MOST_PAIRS = 10
_FIRST_EM_STEPS = 2
_GROWTH = 4.0  # A step may be at most this many times as long as the previous one.
_COLLAPSING = 2.0  # An EM step of this many standard errors of one observation is a collapse.
_ROUNDING = 1e-14
_NEGLIGIBLE = 1e-2  # of the tolerance


@kernel
def _dot(a: Floats, b: Floats, size: int) -> float:
    total = 0.0
    for j in range(size):
        total += a[j] * b[j]
    return total


@kernel
def _add(target: Floats, factor: float, source: Floats, size: int) -> None:
    for j in range(size):
        target[j] += factor * source[j]


@kernel
def _square(vector: Floats, information: Floats, size: int, is_gradient: bool) -> float:
    """The squared length of a step in the norm of W, or of a gradient in that of W's inverse."""
    total = 0.0
    for j in range(size):
        total += vector[j] ** 2 * (1 / information[j] if is_gradient else information[j])
    return total


@kernel
def _store_point(
    memory: Floats, size: int, depth: int, point: Floats, updated: Floats, information: Floats
) -> None:
    """Store the new point with its gradient and its EM step.

    The step from the previous point becomes an L-BFGS pair if the objective is concave along it.
    """
    vectors = rest(memory, N_SCALARS)
    last, gradient = rest(vectors, POINT * size), rest(vectors, GRADIENT * size)
    pairs = rest(vectors, FIRST_PAIR * size)
    for j in range(size):  # The old point and gradient become their changes.
        last[j] = point[j] - last[j]
        gradient[j] -= information[j] * (updated[j] - point[j])
    if memory[N_POINTS] > 0:
        square = _square(last, information, size, False)
        least = 1e-4 * math.sqrt(square * _square(gradient, information, size, True))
        memory[LENGTH], memory[IS_CONVEX] = math.sqrt(square), _dot(last, gradient, size) <= least
        if not memory[IS_CONVEX]:
            memory[N_PAIRS] = min(memory[N_PAIRS] + 1, depth)
            for n in range(int(memory[N_PAIRS]) - 1, -1, -1):
                newer = rest(pairs, 2 * (n - 1) * size) if n else last
                copy(newer, rest(pairs, 2 * n * size), 2 * size)
    for j in range(size):
        last[j], vectors[EM_STEP * size + j] = point[j], updated[j] - point[j]
        gradient[j] = information[j] * (updated[j] - point[j])


@kernel
def _choose_step(memory: Floats, size: int, information: Floats) -> None:
    """Store STEP and its SLOPE, by the two-loop recursion of L-BFGS and a limit on the length."""
    factors, curvatures = zeroed(MOST_PAIRS, np.float64), zeroed(MOST_PAIRS, np.float64)
    vectors, n_pairs = rest(memory, N_SCALARS), int(memory[N_PAIRS])
    gradient, em_step = rest(vectors, GRADIENT * size), rest(vectors, EM_STEP * size)
    step, pairs = rest(vectors, STEP * size), rest(vectors, FIRST_PAIR * size)
    for j in range(size):
        step[j] = gradient[j]
    for n in range(n_pairs):
        s, y = rest(pairs, 2 * n * size), rest(pairs, (2 * n + 1) * size)
        curvatures[n] = _dot(s, y, size)
        factors[n] = _dot(s, step, size) / curvatures[n]
        _add(step, -factors[n], y, size)
    scale, y = 1.0, rest(pairs, size)
    if n_pairs:
        scale = min(max(_dot(pairs, y, size) / _square(y, information, size, True), 1), 100)
    for j in range(size):
        step[j] *= scale / information[j]
    for n in range(n_pairs - 1, -1, -1):
        s, y = rest(pairs, 2 * n * size), rest(pairs, (2 * n + 1) * size)
        _add(step, factors[n] - _dot(y, step, size) / curvatures[n], s, size)

    for j in range(size):
        if em_step[j] == 0:  # The M-step keeps this coordinate where it is.
            step[j] = 0.0
    length = math.sqrt(_square(step, information, size, False))
    # With no concave curvature to locate a maximum, the step is at least twice the previous one.
    if memory[IS_CONVEX] or not n_pairs:
        wanted = max(length, 2 * memory[LENGTH])
    else:
        wanted = min(
            length, _GROWTH * max(memory[LENGTH], math.sqrt(_dot(gradient, em_step, size)))
        )
    memory[SLOPE] = 0.0
    if length > 0:
        for j in range(size):
            step[j] *= wanted / length
        memory[SLOPE] = _dot(gradient, step, size)


@kernel
def _is_collapsing(memory: Floats, size: int, spreads: Floats) -> bool:
    """Whether the EM step is so long in some coordinate that a spread may be collapsing."""
    for j in range(size):
        if not abs(memory[N_SCALARS + EM_STEP * size + j]) < _COLLAPSING * spreads[j]:
            return True
    return False


@kernel
def propose(
    memory: Floats,
    size: int,
    depth: int,
    objective: float,
    n_observations: float,
    point: Floats,
    updated: Floats,
    information: Floats,
    spreads: Floats,
    tol: float,
    onset: float,
    may_diverge: bool,
) -> int:
    """Choose the step from `point`, at which the M-step gave `updated`, and return its kind.

    For a quasi-Newton step, the destination replaces `point`. Such steps begin once the gain for
    each observation is under `onset`. The memory holds `depth` pairs. With a `size` of 0, this only
    tests for convergence. Coefficients that `may_diverge` can take long steps that gain nothing.
    """
    _store_point(memory, size, depth, point, updated, information)
    change = objective - memory[OBJECTIVE]
    before, gain = memory[GAIN], abs(change)
    memory[OBJECTIVE], memory[GAIN] = objective, gain
    memory[N_POINTS] += 1
    rounding = _ROUNDING * abs(objective)
    slack, kind = max(tol * n_observations, rounding), EM
    negligible = max(rounding, _NEGLIGIBLE * slack * may_diverge)

    if _is_collapsing(memory, size, spreads) and not (may_diverge and gain <= negligible):
        memory[N_PAIRS], memory[LENGTH] = 0, 0.0
    elif memory[N_POINTS] > _FIRST_EM_STEPS:
        memory[IS_ON] = memory[IS_ON] or gain < onset * n_observations
        is_near = gain <= max(before, rounding)  # Increasing gains indicate a saddle point.
        if memory[IS_ON] and size:
            _choose_step(memory, size, information)
            is_near = memory[SLOPE] <= 2 * slack and (is_near or not memory[IS_CONVEX])
            kind = EM if is_near or not memory[SLOPE] > 0 else QUASI_NEWTON
        # Only rounding lets an EM step decrease the objective. It is larger for data far from 0.
        is_still = max(gain, before) <= negligible or change < -rounding
        if memory[KIND] == EM and max(gain, before) <= slack and (is_near or is_still):
            kind = NO_GAIN

    memory[KIND], memory[RETREATS] = kind, 0
    if kind == QUASI_NEWTON:
        _add(point, 1.0, rest(memory, N_SCALARS + STEP * size), size)
    return kind


@kernel
def retreat(memory: Floats, size: int, objective: float, point: Floats) -> int:
    """Choose the next step after a quasi-Newton step that gained nothing, and return its kind.

    `objective` is the value that the failed step reached. After the first failure, the next step is
    a shorter one, whose destination goes in `point`. After the second, it is the EM step.
    """
    memory[RETREATS] += 1
    if memory[RETREATS] > 1:
        memory[KIND], memory[N_PAIRS] = EM, 0
        return EM
    # The maximum of the parabola through both objectives, with the known slope at the first.
    best = memory[SLOPE] / (2 * (memory[SLOPE] + memory[OBJECTIVE] - objective))
    fraction, vectors = min(best, 0.5) if best > 0.1 else 0.1, rest(memory, N_SCALARS)
    for j in range(size):
        point[j] = vectors[POINT * size + j] + fraction * vectors[STEP * size + j]
    return QUASI_NEWTON
