"""Matching the states and the angles of refitted models to those of the model they estimate."""

from collections.abc import Iterator

import numpy as np

from ...data.checks import Array
from ...inference import Model
from ...inference.naming import can_reorder
from ...parameters import Parametric
from ...parameters.ranges import Angle
from ..mstep import MStep


def _distances(models: list[Model], target: Model) -> Array:
    """[n, i, j]: the squared distance between the emissions of two states.

    They are state i of the target and state j of model n.
    """
    n, k, emission = len(models), target.n_states, target.emission
    each, units = [m.emission._parameter_values() for m in models], emission._units()
    squares = np.zeros((n, k, k))
    for name, wanted in emission._parameter_values().items():
        axes, own = emission.parameters[name].axes, emission.parameters[name].range
        if axes[:1] != ("K",) or "K" in axes[1:]:
            continue
        values = np.array([values[name] for values in each])
        spreads = own.spread * np.broadcast_to(units.get(name, 1.0), wanted.shape)
        for i, state in enumerate(wanted):
            gaps = own.to_coordinates(values, state) - own.to_coordinates(state, state)
            squares[:, i] += ((gaps / spreads[i]) ** 2).reshape(n, k, -1).sum(2)
    return squares


def _keeps_fixed_values(target: Model, order: Array, m_step: MStep) -> bool:
    """Whether reordering the target leaves its structural zeros and frozen values in place.

    If not, those values identify the states, and the reordered model is a different model.
    """
    if not can_reorder(target, order):
        return False
    if not m_step.entries.are_alike_in(target, order):
        return False
    frozen = m_step.frozen_by_part(target)
    for part, before in target.parts.items():
        after = before.reordered(order)
        old, new = before._parameter_values(), after._parameter_values()
        for name, is_fixed in before._fixed_entries.items():
            constraint = frozen[part].constraints.get(name)
            is_given = constraint.held if constraint else is_fixed | (name in frozen[part])
            if (is_fixed != after._fixed_entries[name]).any():
                return False
            if not np.allclose(old[name][is_given], new[name][is_given], 1e-12, 0):
                return False
    return True


def label_switches(
    models: list[Model], target: Model, m_step: MStep
) -> Iterator[tuple[int, Array]]:
    """The index of each model with switched labels, and the order that matches the target's."""
    if not all(part._is_declared for part in target.parts.values()):
        return
    distances = _distances(models, target)
    is_nearest = distances.diagonal(0, 1, 2) <= distances.min(2)
    for n in np.flatnonzero(~is_nearest.all(1)).tolist():
        from scipy.optimize import linear_sum_assignment

        order = linear_sum_assignment(distances[n])[1]
        if (order != np.sort(order)).any() and _keeps_fixed_values(target, order, m_step):
            yield n, order


def _with_nearest_angles(part: Parametric, target: Parametric) -> Parametric:
    values, wanted = part._parameter_values(), target._parameter_values()
    nearest = {
        name: target.parameters[name].range.to_coordinates(values[name], wanted[name])
        for name in _angles(target)
    }
    return part._with_values(nearest) if nearest else part


def _angles(part: Parametric) -> list[str]:
    """The names of the parameters that are angles."""
    names = part._parameter_values() if part._is_declared else ()
    return [name for name in names if isinstance(part.parameters[name].range, Angle)]


def unwrapped(models: list[Model], target: Model) -> list[Model]:
    """The models with each angle moved to within pi of the target's, by whole turns.

    The spread of an angle over the models is then meaningful.
    """
    targets = target.parts.values()
    if not any(map(_angles, targets)):
        return models
    return [
        own.with_parts(map(_with_nearest_angles, own.parts.values(), targets)) for own in models
    ]
