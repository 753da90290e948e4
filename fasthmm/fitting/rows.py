"""A model as one flat row of parameters, laid out by the declarations of its parts."""

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..data.checks import Array
from ..inference import Model
from ..kernels.driver.job import NO_FLAGS, NO_FLOATS, NO_INTEGERS
from ..kernels.fitting import escapes
from ..kernels.fitting.rows import ALL_STEPS, FIRST_STEPS, SLOT
from ..parameters import Parameter, Parametric
from ..parameters.constraints import Restrictions
from ..parameters.declaration import leaves
from ..parameters.ranges import Covariance
from .mstep import MStep


class Place(NamedTuple):
    """Where one parameter is in a row."""

    name: str
    shape: tuple[int, ...]
    entries: slice


class RowLayout:
    """The layout of the rows of one model, and of any other with its shapes and fixed entries.

    A part that declares no parameters has no entries. With `is_empty`, no part has any, which
    saves copying a large model when the optimiser has no use for its values.
    """

    def __init__(self, model: Model, m_step: MStep, is_empty: bool = False) -> None:
        self.places: dict[str, list[Place]] = {"start": [], "transitions": [], "emission": []}
        self.width, self._n_states = 0, model.n_states
        self._slots: list[tuple[Any, ...]] = []
        self._masks: list[Array] = [NO_FLAGS]
        self._sparse_bounds, self._component_counts = NO_INTEGERS, set[int]()
        frozen = m_step.frozen_by_part(model)
        self.is_local = any(
            leaf._is_local for part in model.parts.values() for leaf in leaves(part)
        )
        self.is_checked = self.is_local or bool(m_step.entries)  # Newton's method may overshoot.
        for part, instance in model.parts.items():
            if instance._is_declared and (self.is_checked or not is_empty):
                self._add(part, instance, frozen[part])

        self.fixed = np.concatenate(self._masks, None)
        self.n_coordinates = self.width - int(np.count_nonzero(self.fixed))
        n_components = self._component_counts.pop() if len(self._component_counts) == 1 else 0
        self.has_components = bool(n_components or self._component_counts)
        self._table = np.array(self._slots, SLOT)
        sizes = self.n_coordinates, self._n_states, n_components, self.is_checked
        self.for_kernels = self._table, self.fixed, self._sparse_bounds, *sizes
        """The fields of the `RowLayout` struct in kernels/fitting/rows.py."""

    def _add(self, part: str, instance: Parametric, frozen: Restrictions) -> None:
        for name, declared in instance.parameters.items():
            fixed = instance._fixed_entries[name]
            # A covariance's coordinates are not its entries, so the driver must restore those.
            if name in frozen.constraints and not isinstance(declared.range, Covariance):
                fixed = frozen.constraints[name].held
            self._masks.append(fixed | True if name in frozen else fixed)
            entries = slice(self.width, self.width + fixed.size)
            self.places[part].append(Place(name, fixed.shape, entries))
            if fixed.size:
                self._slots.append(self._slot(part, declared, fixed.shape))
            self.width += fixed.size

    def _slot(self, part: str, declared: Parameter, shape: tuple[int, ...]) -> tuple[Any, ...]:
        """The SLOT record of a parameter that begins at the current end of the row."""
        size, kind, axes = math.prod(shape), declared.range, declared.axes
        columns, per_state, per_component = shape[-1] if shape else 1, ALL_STEPS, 0
        if kind.row_bounds is not None:
            columns, self._sparse_bounds = 0, kind.row_bounds
        if part == "start":
            per_state = FIRST_STEPS
        elif axes[:1] == ("K",) and shape[0] == self._n_states:
            per_state = size // shape[0]
            if axes[1:2] == ("C",) and not (len(axes) == 2 and kind.is_distribution):
                per_component = per_state // shape[1]
                self._component_counts.add(shape[1])
        places = self.width, size, kind.code, columns, per_state, per_component
        return *places, part == "emission", kind.spread, kind.low, kind.high

    @property
    def key(self) -> Hashable:
        """A key that is equal for equal layouts."""
        return self._table.tobytes(), self.fixed.tobytes()

    def each_place(self) -> Iterator[tuple[str, Place]]:
        return ((part, place) for part, places in self.places.items() for place in places)

    def write(self, model: Model, row: Array) -> None:
        """Copy the model's parameter values into the row."""
        arrays = [NO_FLOATS]
        for places, instance in zip(self.places.values(), model.parts.values()):
            arrays += instance._parameter_values().values() if places else ()
        np.concatenate(arrays, None, row[: self.width])

    def write_units(self, units: Mapping[str, Mapping[str, Array]], row: Array) -> None:
        """Write `units[part][name]` into the row. Other parameters' entries are left alone."""
        for part, (name, shape, entries) in self.each_place():
            if name in units.get(part, ()):
                row[entries].reshape(shape)[...] = units[part][name]

    def model(self, row: Array, like: Model, is_trusted: bool = False) -> Model:
        """A model like `like`, with the values of this row. Unchanged parts are shared with it.

        The values are checked unless `is_trusted`, which suits a row that has had an E-step.
        """
        parts, is_changed = list(like.parts.values()), False
        for n, places in enumerate(self.places.values()):
            before = parts[n]._parameter_values() if places else {}
            for name, _, entries in places:
                if row[entries].tobytes() != before[name].tobytes():
                    break
            else:
                continue
            values = {name: row[entries].reshape(shape).copy() for name, shape, entries in places}
            parts[n] = (parts[n]._with_estimates if is_trusted else parts[n]._with_values)(values)
            is_changed = True
        return like.with_parts(parts) if is_changed else like

    def lift(self, row: Array) -> bool:
        """Raise the estimated zeros just above 0. Returns whether there were any."""
        return bool(escapes.lift.compiled(self.for_kernels, row))


def lifted(model: Model, m_step: MStep) -> Model:
    """The model with its estimated zeros raised just above 0, so that EM can change them.

    Structural zeros are kept. If there are no estimated zeros, the model itself is returned.
    """
    layout = RowLayout(model, m_step)
    layout.write(model, row := np.empty(layout.width))
    return layout.model(row, model) if layout.lift(row) else model
