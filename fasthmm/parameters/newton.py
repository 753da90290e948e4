"""Newton steps of the numerical M-step whose cost does not grow with the number of states.

A parameter with a K axis usually changes only the terms of its own state. One evaluation can then
perturb the parameter in all the states at once, so p parameters per state take 2 p evaluations.

The method assumes this structure, and also assumes that the terms are smooth. One more evaluation
tests both assumptions: a step is trusted only if its gain is near the gain that the derivatives
predict. Near a point where the computed derivatives wrongly vanish, the true gain is linear in the
step and the predicted gain is quadratic, so the test fails there.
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

_MOST_STEPS = 12  # Convergence is only linear if the family does not fit the data.
_DIFFERENCE = 1e-4  # For a coordinate with units, the difference is relative to the value.
_TOLERATED_ERROR = 0.75  # The gain may differ from the predicted gain by this fraction.
# A step that gains this much per row is trusted, because no prediction is accurate far from the
# maximum.
_LARGE_GAIN = 0.01
_WIDEST_RATIOS = 10  # Factors of the curvature that differ by more are not shared.
_LEAST_LINEAR_DISTANCE = 30
"""A slope is trusted if it stays about constant over at least this many differences.

A slope that is only rounding noise changes within one difference.
"""


def groups_of(instance: P, coordinates: Coordinates[P]) -> Array:
    """Return the `groups` of `Objective.derivatives`. An entry with no K axis is its own group."""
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
    """Scale each group's differences by its largest value, as a value near 0 has no clear scale."""
    sizes = np.append(abs(objective.origin), 0.0)
    sizes[groups] = sizes[groups].max(1, keepdims=True)
    return _DIFFERENCE * np.where(objective.has_units & (sizes[:-1] > 0), sizes[:-1], 1.0)


def _curvature(found: Derivatives, groups: Array) -> Array:
    """Return the outer products of the gradients, scaled per state to match second differences.

    The outer products estimate the curvature only if the family fits the data. The second
    differences need no such assumption, but are unreliable if a few terms dominate them, as at a
    kink. Using one factor for a whole state preserves the direction of the step for correlated
    coordinates. A coordinate with a far larger factor, such as one that tends to infinity, keeps
    its own, because sharing it would stop the state's other coordinates.
    """
    is_reliable = found.curvatures > 0.1 * np.sqrt(found.weights * found.squared_curvatures)
    ratios = np.append(
        np.where(is_reliable, found.curvatures / found.products.diagonal(), 1.0), 0.0
    )
    own = groups[np.ptp(groups, axis=1) > 0] if groups.shape[1] > 1 else groups
    by_state = ratios[own]
    least = by_state.min(0, initial=np.inf, where=(own >= 0) & (by_state > 0))
    is_shared = ~(by_state > _WIDEST_RATIOS * least)
    ratios[own] = np.where(is_shared, by_state.max(0, initial=0, where=is_shared), by_state)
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
    """Step from the origin, where the objective equals `value`, until a gain is under `enough`.

    Return the point, its value, and whether that criterion was met.
    """
    vector, differences = objective.origin, _first_differences(objective, groups)
    has_data = objective.has_data(groups)
    for _ in range(_MOST_STEPS):
        found = objective.derivatives(vector, differences, groups)
        if found.edges.any():
            break
        better = better_differences(objective, vector, differences, found)
        is_sound = (
            (found.linear_distance > _LEAST_LINEAR_DISTANCE)
            & ~found.is_far
            & (better > differences / 30)
        )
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
