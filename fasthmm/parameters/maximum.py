"""The numerical M-step, for a class that defines no `update`.

The M-step takes the cheap Newton steps of newton.py while their gains match the predicted gains.
Otherwise it continues with damped Newton steps and a line search that is projected onto the
declared bounds. The first damped steps use the BHHH curvature (Berndt, Hall, Hall and Hausman,
1974), which needs only the gradients. If convergence is slow, later steps use the Hessian.

A likelihood often increases towards an asymptote, as a beta-binomial likelihood does when the
concentration grows. Near that limit, cancellation makes the formula imprecise, and rounding errors
look like gains. Two rules keep the search out of that region. Each step has a bounded length, and a
coordinate changes only while its possible gain is well above the measured rounding noise.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from ..data.checks import Array
from .coordinates import Coordinates, P
from .newton import groups_of, newton_steps
from .objective import (
    LONGEST_STEP,
    Derivatives,
    Objective,
    WeightedRows,
    better_differences,
    damped_solution,
    first_differences,
    longest_steps,
)

_MOST_STEPS = 200
_MOST_EXTRAPOLATION = 1000.0  # This is a multiple of the M-step's own change.
_NOISE_MARGIN = 100.0

ROUGH_GAIN = 0.01  # Starting values need no step that gains less than this for each row.
_least_step_gain = ContextVar("least_step_gain", default=0.0)


@contextmanager
def stopping_early(gain: float) -> Iterator[None]:
    """Within this context, end each numerical M-step once a step gains under `gain` per row.

    An iteration of a fit passes inf, because generalised EM needs only an improvement.
    """
    token = _least_step_gain.set(gain)
    try:
        yield
    finally:
        _least_step_gain.reset(token)


def needs_only_a_gain() -> bool:
    return _least_step_gain.get() > 0


def _line_search(
    objective: Objective[P],
    vector: Array,
    value: float,
    direction: Array,
    slope: float,
    longest: float,
) -> tuple[Array, float]:
    """Return a better point within `longest` times the direction, if any, and its value."""

    def point(length: float) -> Array:
        return np.clip(vector + length * direction, objective.low, objective.high)

    length = min(1.0, longest)
    reached, shortest = objective(point(length)), 1e-9 * length
    while reached <= value and length > shortest:
        length /= 4
        reached = objective(point(length))
    if reached <= value:
        return vector, value
    # Interpolate by parabolas. If the curvature was wrong, the best length is far from the first.
    for _ in range(50):
        shortfall = slope * length - (reached - value)
        factor = slope * length / (2 * shortfall) if shortfall > 0 else np.inf
        factor = min(factor, 4.0, longest / length)
        if abs(factor - 1) < 0.1:
            break
        further = objective(point(factor * length))
        if further <= reached:
            break
        length, reached = factor * length, further
    return point(length), reached


def _back_from_asymptotes(
    objective: Objective[P], vector: Array, value: float, found: Derivatives
) -> tuple[Array, float]:
    """Try points between an asymptote and the neutral values, and return the best with its value.

    An earlier M-step may have taken a coordinate so near an asymptote that rounding hides its
    slope. If no trial is better, the result is `vector` itself.
    """
    best, best_value = vector, value
    for n in np.flatnonzero(found.is_near_asymptote):
        origin, margin = best, objective.least_gain + 10 * found.noise[n]
        for share in 0.001, 0.03, 0.3, 0.6:
            trial = origin.copy()
            trial[n] += share * (objective.neutral[n] - origin[n])
            if (reached := objective(trial)) > best_value + margin:
                best, best_value = trial, reached
    return best, best_value


def _maximum(objective: Objective[P], vector: Array, value: float) -> tuple[Array, float]:
    """Maximise the objective from `vector`, where it equals `value`. Return the point and value."""
    first_value = value
    differences = first_differences(objective, vector)
    widest = np.full(len(vector), np.inf)
    for n_steps in range(_MOST_STEPS):
        found, before = objective.derivatives(vector, differences), value
        gradient, longest = found.gradient, longest_steps(objective, vector, differences, found)
        is_clear = (
            abs(gradient) * np.minimum(found.linear_distance, longest) > _NOISE_MARGIN * found.noise
        )
        room = np.where(gradient > 0, objective.high - vector, vector - objective.low) / differences
        is_at_edge = np.where(gradient > 0, *found.edges)
        room[is_at_edge] = 0.0
        is_free = is_clear & (room >= 1)

        # The Hessian is computed once the steps so far have cost about as much as it does.
        curvature = found.products
        pairs = np.argwhere(np.triu(curvature * np.outer(is_free, is_free), 1))
        if n_steps >= 2 + len(pairs) / len(vector):
            hessian = objective.negative_hessian(vector, differences, found, pairs)
            curvature = hessian if np.isfinite(hessian).all() else curvature
        # Where the curvature is set to 0, a coordinate takes its longest step uphill.
        curvature = curvature * np.outer(~found.is_far, ~found.is_far)

        # A coordinate within one difference of its bound steps onto the bound.
        step = np.where(is_clear & ~is_free, np.sign(gradient) * room, 0.0)
        step[is_free] = damped_solution(
            curvature[np.ix_(is_free, is_free)], gradient[is_free], longest[is_free]
        )
        slope, noise = float(gradient @ step), found.noise[is_clear].max(initial=0)
        if slope > 1e-6 * min(value - first_value, 1.0) + objective.least_gain + 10 * noise:
            most = float((longest / abs(step))[step != 0].min())
            vector, value = _line_search(objective, vector, value, step * differences, slope, most)

        # A wider difference may reveal a slope that was lost in the noise. A narrower difference
        # lets a coordinate come closer to the edge of the support.
        can_approach = is_at_edge & (abs(gradient) > 1e-8 * found.weights)
        widest[can_approach] = differences[can_approach] / 100
        better = np.minimum(better_differences(objective, vector, differences, found), widest)
        if value == before and not (can_approach | (~is_clear & (better > 10 * differences))).any():
            vector, value = _back_from_asymptotes(objective, vector, value, found)
            # The first difference is far too wide for the coefficient of a large regressor, and a
            # slope over it may be wrong even in its sign.
            if value == before and (better > differences / 100).all():
                break
        differences = better
    return vector, value


@np.errstate(all="ignore")  # Trial values may overflow or be invalid.
def maximised(
    instance: P,
    log_terms: Callable[[P, Array], Array],
    statistics: WeightedRows,
    frozen: Collection[str] = (),
) -> P:
    """The parameters that maximise the weighted sum of log_terms(instance, rows)."""
    instance._require_declared("use the numerical M-step")
    coordinates = Coordinates(instance, instance._checked_frozen(frozen))
    objective = Objective(instance, coordinates, log_terms, statistics)
    if not coordinates.size or not objective.weight:
        return instance
    if (first_value := objective(objective.origin)) == -np.inf:
        value, row = objective.worst_term()
        raise ValueError(
            f"{type(instance).__name__} gives a log-density of {str(value).replace('nan', 'NaN')} "
            f"for the row {row.tolist()} at its starting values. Either the row is outside the "
            "support of the distribution, or the starting values are poor. In the first case, "
            "correct the row or replace it with NaN. In the second, define the classmethod "
            "`initial`, or build a starting model yourself and call its method fit"
        )
    enough = max(_least_step_gain.get() * objective.weight, objective.least_gain)
    groups = groups_of(instance, coordinates)
    vector, value, is_done = newton_steps(objective, groups, first_value, enough)
    if not is_done:
        vector, value = _maximum(objective, vector, value)
    return coordinates.decode(vector, instance) if value > first_value else instance


@np.errstate(all="ignore")
def moved_off_unbounded(
    instance: P,
    log_terms: Callable[[P, Array], Array],
    statistics: WeightedRows,
    frozen: Collection[str] = (),
) -> P:
    """Return the instance, moved slightly downhill along each coordinate that has no maximum.

    At a maximum, the slopes of the terms cancel. A coordinate is taken to have no maximum if all
    its terms have the same slope, that slope does not tend to 0, and no edge of the support is
    near.
    """
    coordinates = Coordinates(instance, frozen)
    objective = Objective(instance, coordinates, log_terms, statistics)
    vector = objective.origin
    differences = first_differences(objective, vector)
    for _ in range(3):
        found = objective.derivatives(vector, differences)
        uphill = 0.05 * np.sign(found.gradient) * found.one_nat * differences
        differences = better_differences(objective, vector, differences, found)
    have_same_slope = found.gradient**2 > 0.999 * found.weights * found.products.diagonal()
    result = vector.copy()
    for n in np.flatnonzero(have_same_slope & ~found.is_near_asymptote):
        ahead = vector.copy()
        ahead[n] += uphill[n]
        if objective(ahead) > -np.inf:
            result[n] -= uphill[n]
    return coordinates.decode(result, instance) if objective(result) > -np.inf else instance


def clipped_extrapolation(trial: P, before: P, updated: P) -> P:
    """Clip `trial`, which is an extrapolation of the M-step from `before` to `updated`.

    A user's formula may be imprecise at extreme values, and only the M-step measures that
    imprecision. Each coordinate of the trial is therefore kept within one longest step of
    `updated`, and a coordinate that the M-step left unchanged keeps its value.
    """
    coordinates = Coordinates(before)
    wanted, first, last = map(coordinates.encode, (trial, before, updated))
    limits = np.full(coordinates.size, LONGEST_STEP)
    for span in coordinates.spans.values():
        if span.range.has_units:
            limits[span.place] = np.maximum(abs(last[span.place]) / 4, LONGEST_STEP)
    limits = np.minimum(limits, _MOST_EXTRAPOLATION * abs(last - first))
    allowed = wanted.clip(last - limits, last + limits)
    for span in coordinates.spans.values():
        # A square root could reach its bound in one step, so it goes only halfway there.
        room, last_room = (span.range.room(span.decode(own)) for own in (allowed, last))
        is_near = span.gather(4 * room < last_room) & span.range.has_absorbing_bound
        allowed[span.place][is_near] = (allowed + last)[span.place][is_near] / 2
    return trial if np.array_equal(allowed, wanted) else coordinates.decode(allowed, trial)
