"""A fit's constraints and normal priors as the compiled driver takes them.

See kernels/fitting/restricted.py.
"""

from typing import Any

import numpy as np

from ..data.checks import Array
from ..inference import Model
from ..kernels.driver.job import NO_FLOATS, NO_INTEGERS
from ..kernels.families import proportions
from ..kernels.fitting import restricted
from ..kernels.fitting.compiled_model import RESTRICTED
from ..kernels.fitting.coordinates import COVARIANCE
from ..kernels.machine.jit import Callback
from ..kernels.transitions import stationary
from ..parameters.declaration import owners
from ..parameters.restricted import NewtonTask, newton_task
from .mstep import MStep
from .rows import Place, RowLayout

_NO_RECORDS = np.empty(0, RESTRICTED)
_MOST_VALUES = 300  # With more, Python's overhead is small beside Newton's method.


class CompiledRestrictions:
    """The parameters that the kernels' ordinary M-step must leave to Newton's method."""

    def __init__(self, model: Model, layout: RowLayout, m_step: MStep) -> None:
        self._model, self._layout = model, layout
        self._tasks: list[tuple[Place, NewtonTask, int, Callback]] = []
        self.kept = layout.fixed
        """For each entry of a row, whether the ordinary M-step must keep its value."""
        self.are_supported = not m_step.entries.pseudocount.arrays
        if m_step.entries:
            self._add_all(m_step)
        self.time = sum(
            (task.n_values + 5) * (200 + 20 * layout.width) for _, task, _, _ in self._tasks
        )
        """The approximate time that Newton's method adds to an M-step, in nanoseconds."""

    def _add_all(self, m_step: MStep) -> None:
        model, self.kept = self._model, self.kept.copy()
        for part, frozen in m_step.frozen_by_part(model).items():
            if not frozen.by_entry:
                continue
            may_hold = part != "transitions" or bool(model.start.parameters)
            for place, (name, leaf, own) in zip(
                self._layout.places[part], owners(model.parts[part])
            ):
                task = newton_task(leaf, own, frozen, name, may_hold)
                if name in frozen.constraints:
                    self.kept[place.entries] = frozen.constraints[name].held.ravel()
                if task is None:
                    continue
                self.kept[place.entries] |= task.numbers >= 0
                gradient = self._gradient(part, name, leaf)
                # Python whitens covariance matrices first.
                if (
                    gradient is None
                    or task.n_values > _MOST_VALUES
                    or task.range.code == COVARIANCE
                ):
                    self.are_supported = False
                else:
                    self._tasks.append((place, task, part == "emission", gradient))

    def _gradient(self, part: str, name: str, leaf: Any) -> Callback | None:
        if part == "emission":
            kernel: Callback | None = leaf._estimator.gradient
            return kernel
        if name == "end":
            return None
        return proportions.gradient if self._model.start.parameters else stationary.gradient

    def for_kernels(self, families: Array, n_scratch: int) -> tuple[tuple[Any, ...], int]:
        """The last fields of the kernels' `CompiledModel`, and the size of its scratch space.

        `n_scratch` is the size that the ordinary M-step needs.
        """
        if not self._tasks:
            return (self.kept, 0, 0, _NO_RECORDS, NO_INTEGERS, NO_INTEGERS, NO_FLOATS, 0), n_scratch
        width, records = self._layout.width, []
        (numbers, rows), precisions = np.zeros((2, width), np.intp), np.zeros(width)
        for place, task, is_emission, gradient in sorted(self._tasks, key=_is_not_location):
            entries = place.entries
            numbers[entries], rows[entries] = task.numbers, task.rows
            precisions[entries] = task.precisions
            family = families["parameters_at"].searchsorted(entries.start, "right") - 1
            sizes = entries.start, len(task.numbers), task.n_values, task.n_rows
            kernels = family if is_emission else -1, gradient.address()
            records.append((*sizes, task.range.code, *kernels, task.scratch_sizes[0], *task.extent))
        addresses = restricted.project.address(), restricted.update.address()
        own_at = n_scratch + 2 * width
        fields = (
            self.kept,
            *addresses,
            np.array(records, RESTRICTED),
            numbers,
            rows,
            precisions,
            own_at,
        )
        return fields, own_at + max(sum(task.scratch_sizes) for _, task, _, _ in self._tasks)


def _is_not_location(item: tuple[Place, NewtonTask, int, Callback]) -> bool:
    return not item[1].is_location
