"""The M-step of a built-in part under frozen entries, equal entries and normal priors.

A part's own `update` serves if it can hold single entries. Otherwise the restricted parameters are
maximised together by Newton's method, in the coordinates that the constraints leave free, and
`update` then sets the others given those. This needs only the part's gradient: for fixed
statistics, it is the gradient of the M-step's objective at any values.
"""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ..data.checks import Array
from .constraints import Restrictions
from .coordinates import Coordinates, P
from .maximum import needs_only_a_gain
from .objective import LONGEST_STEP, damped_solution

Update = Callable[[P, Collection[str]], P]
"""The part's own M-step, with these parameters frozen."""
Gradient = Callable[[P], dict[str, Array]]

_MOST_STEPS, _MOST_CYCLES = 60, 200
_DIFFERENCE = 1e-6  # in spreads
_LEAST_GAIN = 1e-20  # as a share of the information in one spread


def restricted_update(
    part: P,
    statistics: Any,
    frozen: Restrictions,
    update: Update[P],
    gradient: Gradient[P],
    may_hold: bool = True,
) -> P:
    """The part that maximises the M-step's objective. It must meet the constraints already.

    Without `may_hold`, `update` is not trusted to hold single entries.
    """
    held = {
        name: constraint.held
        for name, constraint in frozen.constraints.items()
        if may_hold and part._holds_entries(name) and not constraint.has_ties
    }
    joint, fixed = frozen.by_entry - held.keys() | frozen.precisions.keys(), part._fixed_entries
    others = Restrictions.of(part.parameters.keys() - joint, frozen.constraints, frozen.precisions)

    def by_update(own: P) -> P:
        if joint | frozen == own.parameters.keys():
            return own
        return update(own._with_fixed(fixed | held), {*frozen, *joint})._with_fixed(fixed)

    def by_newton(own: P) -> P:
        return _newton(own, statistics, others, gradient) if joint else own

    # A spread is estimated last, so that it is taken about the new centre.
    has_spread = any(part.parameters[name].range.is_scale for name in joint)
    first, second = (by_update, by_newton) if has_spread else (by_newton, by_update)
    for _ in range(1 if needs_only_a_gain() or not joint or part._is_local else _MOST_CYCLES):
        before, part = part._parameter_values(), second(first(part))
        if all(
            np.allclose(before[name], own, 1e-11, 0)
            for name, own in part._parameter_values().items()
        ):
            break
    return part


def penalty_gradient(values: Array, precisions: Array) -> Array:
    return -precisions * np.where(precisions > 0, values, 0.0)


@np.errstate(all="ignore")
def _newton(part: P, statistics: Any, frozen: Restrictions, gradient: Gradient[P]) -> P:
    """Maximise over the parameters that are not frozen, with BFGS updates of the first Hessian."""
    without_prior = frozen.constraints.keys() - frozen.precisions.keys()
    coordinates = Coordinates(part, frozen, part._whitening(statistics), without_prior)
    if not coordinates.size:
        return part
    spreads = coordinates.spreads(part, part._units(statistics))

    def evaluated(vector: Array) -> tuple[P, Array]:
        """The part at a point, and the gradient there in units of the spreads; NaN if invalid."""
        try:
            trial = coordinates.decode(vector, part)
            by_values = gradient(trial)
        except (ValueError, ArithmeticError):
            return part, np.full(len(vector), np.nan)
        for name, precisions in frozen.precisions.items():
            by_values[name] = by_values[name] + penalty_gradient(
                trial._parameter_values()[name], precisions
            )
        return trial, coordinates.pull_back(vector, by_values) * spreads

    vector, best = coordinates.encode(part), part
    slopes = evaluated(vector)[1]
    curvature = _curvature(
        lambda at: evaluated(at)[1], vector, slopes, spreads, coordinates.room(vector)
    )
    longest = np.where(coordinates.has_units & (not part._is_local), 1e12, LONGEST_STEP)
    is_free = (curvature.diagonal() > 0) | (abs(slopes) > 0)
    for _ in range(1 if part._is_local else _MOST_STEPS):
        # A square root must not step over its bound, where the objective has a pole.
        room = coordinates.room(vector) / spreads
        limits = np.where(room * slopes > 0, np.minimum(0.9 * abs(room), longest), longest)
        step, free = np.zeros(len(vector)), np.ix_(is_free, is_free)
        step[is_free] = damped_solution(curvature[free], slopes[is_free], limits[is_free])
        step = np.where(step / room > 0.9, 0.9 * room, step)
        if not slopes @ step > _LEAST_GAIN * curvature.trace():
            break
        # On a parabola, the step gains if the slope at its end is over minus that at its start.
        for _ in range(30):
            trial, new_slopes = evaluated(vector + step * spreads)
            if new_slopes @ step > -0.5 * slopes @ step:
                break
            step /= 3
        else:
            break
        change, expected = slopes - new_slopes, curvature @ step
        if change @ step > 0.1 * expected @ step > 0:
            curvature += np.outer(change, change) / (change @ step) - np.outer(
                expected, expected
            ) / (expected @ step)
        vector, best, slopes = vector + step * spreads, trial, new_slopes
    return best


def _curvature(
    slopes_at: Callable[[Array], Array], vector: Array, slopes: Array, spreads: Array, room: Array
) -> Array:
    """Minus the Hessian in units of the spreads, by forward differences of the gradient."""
    differences = np.maximum(_DIFFERENCE * np.minimum(spreads, abs(room)), 1e-11 * abs(vector))
    rows = np.array([slopes - slopes_at(vector + shift) for shift in np.diag(differences)])
    rows = np.nan_to_num(rows * (spreads / differences)[:, None], posinf=0, neginf=0)
    return np.asarray(rows + rows.T) / 2
