"""Newton steps of the numerical M-step whose cost does not grow with the number of states.

A parameter with a K axis usually changes only the terms of its own state. One evaluation can then
perturb it in all the states at once, so p parameters in each state take 2 p evaluations.

That is assumed and not known, and so is the smoothness of the terms. One more evaluation tests
both: a step counts only if it gains about what the derivatives predict. Near a point where they
wrongly vanish, the true gain is linear in the step and the predicted one is quadratic, so the
test fails there.
"""

import numpy as np

from ..data.checks import Array
from .coordinates import Coordinates, P
from .objective import (
    Derivatives,
    Objective,
    better_differences,
    damped_solution,
    longest_steps,
)

_MOST_STEPS = 12  # They converge only linearly if the family does not fit the data.
_DIFFERENCE = 1e-4  # relative, for a coordinate with units
_TOLERATED_ERROR = 0.75  # of the gain, as a share of the predicted one
_LARGE_GAIN = 0.01  # for each row. Far from the maximum, no prediction is good.
_LEAST_STRAIGHT = 30
"""Rounding noise changes a slope within one difference. A true slope holds for at least so many."""


def groups_of(instance: P, coordinates: Coordinates[P]) -> Array:
    """The `groups` of `Objective.derivatives`. An entry that all states share is a group alone."""
    k, groups = instance.n_states, []
    for name, span in coordinates.spans.items():
        index, axes = np.full(span.origin.shape, -1), instance.parameters[name].axes
        index[... if span.free is None else span.free] = np.arange(coordinates.size)[
            span.place
        ].reshape(index.shape if span.free is None else -1)
        if "K" in axes and span.basis is None:
            groups.append(np.moveaxis(index, axes.index("K"), -1).reshape(-1, k))
        else:
            groups.append(index.reshape(-1, 1).repeat(k, 1))
    joined = np.concatenate(groups)
    return joined[joined.max(1) >= 0]


def _first_differences(objective: Objective[P], groups: Array) -> Array:
    """A value near 0 says nothing of its units, so a group goes by its largest value."""
    sizes = np.append(abs(objective.origin), 0.0)
    sizes[groups] = sizes[groups].max(1, keepdims=True)
    return _DIFFERENCE * np.where(objective.has_units & (sizes[:-1] > 0), sizes[:-1], 1.0)


def _curvature(found: Derivatives, groups: Array) -> Array:
    """The outer products of the gradients, scaled in each state to match the second differences.

    The products are the curvature only if the family fits the data. The second differences are
    always right, but are useless where they come from a few terms, as at a kink. One factor for a
    whole state keeps the step right for correlated coordinates.
    """
    is_reliable = found.curvatures > 0.1 * np.sqrt(found.weights * found.squared_curvatures)
    ratios = np.append(
        np.where(is_reliable, found.curvatures / found.products.diagonal(), 1.0), 0.0
    )
    own = groups[np.ptp(groups, axis=1) > 0] if groups.shape[1] > 1 else groups
    ratios[own] = ratios[own].max(0, initial=0)
    scales = np.sqrt(ratios[:-1])
    return np.asarray(found.products * scales * scales[:, None])


def _step(found: Derivatives, groups: Array, longest: Array) -> tuple[Array, float]:
    """The damped Newton step in units of the differences, and the gain that it predicts."""
    curvature, step, is_free = _curvature(found, groups), np.zeros(len(longest)), found.weights > 0
    free = damped_solution(
        curvature[np.ix_(is_free, is_free)], found.gradient[is_free], longest[is_free]
    )
    step[is_free] = free / (abs(free) / longest[is_free]).max(initial=1.0)
    return step, float(found.gradient @ step - step @ curvature @ step / 2)


def newton_steps(
    objective: Objective[P], groups: Array, value: float, enough: float
) -> tuple[Array, float, bool]:
    """Step from the origin, where the objective equals `value`, until a step gains under `enough`.

    Returns the point, its value, and False if the steps had to stop before that.
    """
    vector, differences = objective.origin, _first_differences(objective, groups)
    has_data = objective.has_data(groups)
    for _ in range(_MOST_STEPS):
        found = objective.derivatives(vector, differences, groups)
        if found.edges.any():
            break
        better = better_differences(objective, vector, differences, found)
        is_sound = (found.straight > _LEAST_STRAIGHT) & ~found.is_far & (better > differences / 30)
        if not is_sound[has_data].all():
            if np.allclose(better[has_data], differences[has_data], rtol=0.5, atol=0):
                break
            differences = better
            continue

        longest = longest_steps(objective, vector, differences, found)
        step, predicted = _step(found, groups, longest)
        trial = vector + step * differences
        if (np.minimum(trial - objective.low, objective.high - trial) < differences).any():
            break
        gain = (reached := objective(trial)) - value
        if gain > 0:
            vector, value = trial, reached
        is_as_predicted = (
            abs(gain - predicted) < _TOLERATED_ERROR * predicted + objective.least_gain
        )
        if not (is_as_predicted or gain > _LARGE_GAIN * objective.weight):
            break
        if gain < enough:
            return vector, value, True
    return vector, value, False
