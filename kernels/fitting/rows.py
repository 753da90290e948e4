"""A model as one flat row of parameters, and that row as a point in the optimiser's coordinates."""

from typing import Annotated, Any

import numba
import numpy as np
from numpy.typing import NDArray

from ..distributions import normalise
from ..machine.arrays import Flags, Floats, Ints, part_of, rest
from ..machine.jit import inline, kernel
from ..machine.structs import Struct
from .coordinates import DISTRIBUTION, from_coordinates, to_coordinates

FIRST_STEPS, ALL_STEPS = -1, 0
"""Values of `per_state` for a parameter that does not belong to single states. They say which
observations inform it: the first of each sequence, or all."""

SLOT = np.dtype(
    [
        ("at", np.intp),
        ("size", np.intp),
        ("range", np.intp),  # See coordinates.py.
        ("columns", np.intp),  # The length of the last axis, or 0 for the rows of a sparse matrix.
        ("per_state", np.intp),  # How many consecutive entries belong to each state.
        ("per_component", np.intp),  # How many belong to each component of a mixture, or 0.
        ("is_emission", np.intp),
        ("spread", np.float64),  # Roughly, a coordinate's standard error from one observation.
        ("low", np.float64),
        ("high", np.float64),
    ]
)
"""One parameter's place in the row."""
Slots = Annotated[NDArray[np.void], numba.from_dtype(SLOT)[::1]]


class RowLayout(Struct):
    """Where each parameter lies in a row, and which entries a fit may change."""

    slots: Slots
    fixed: Flags
    """For each entry of the row, whether it is frozen or the user gave it a value on a bound."""
    sparse_bounds: Ints
    """Where each row of a sparse transition matrix begins in its slot, and where the last ends."""
    n_coordinates: int
    """The number of entries that are not fixed."""
    n_states: int
    n_components: int
    """The number of components in the emission's mixtures, or 0."""
    is_checked: bool
    """Whether the M-step takes Newton steps, which may decrease the objective."""


@inline
def n_groups(layout: RowLayout, slot: Any) -> int:
    """The number of groups in a slot.

    A group is one probability distribution, or the whole of a parameter of any other range.
    """
    if slot.range != DISTRIBUTION:
        return 1
    return slot.size // slot.columns if slot.columns else len(layout.sparse_bounds) - 1


@inline
def group_bounds(layout: RowLayout, slot: Any, n: int) -> tuple[int, int]:
    """Where the slot's group n begins in the row, and its size."""
    if slot.range != DISTRIBUTION:
        return slot.at, slot.size
    if slot.columns:
        return slot.at + n * slot.columns, slot.columns
    first = layout.sparse_bounds[n]
    return slot.at + first, layout.sparse_bounds[n + 1] - first


@kernel
def make_valid(layout: RowLayout, slot: Any, group: int, row: Floats) -> None:
    """Normalise a group if it is a distribution, and otherwise keep it within declared bounds."""
    first, size = group_bounds(layout, slot, group)
    values = part_of(row, first, size)
    if slot.range == DISTRIBUTION and size:
        normalise(values, values, rest(layout.fixed, first), 0.0, size, values)
        return
    for cell in range(size):
        if not slot.low <= values[cell] <= slot.high:
            values[cell] = slot.low if values[cell] < slot.low else slot.high


@kernel
def encode(layout: RowLayout, row: Floats, near: Floats, point: Floats) -> None:
    """Write the coordinates of the row's free entries to `point`.

    Each angle gets the coordinate that is nearest to its value in the row `near`.
    """
    n = 0
    for slot in layout.slots:
        values, fixed = part_of(row, slot.at, slot.size), rest(layout.fixed, slot.at)
        target = rest(point, n)
        n += to_coordinates(slot.range, slot.columns, values, rest(near, slot.at), fixed, target)


@kernel
def decode(layout: RowLayout, point: Floats, row: Floats) -> None:
    """Write the free entries of the row from the coordinates `point`, and make them valid."""
    n = 0
    for slot in layout.slots:
        values, fixed = part_of(row, slot.at, slot.size), rest(layout.fixed, slot.at)
        n += from_coordinates(slot.range, slot.columns, rest(point, n), fixed, values)
        for group in range(n_groups(layout, slot)):
            make_valid(layout, slot, group, row)


@kernel
def write_information(
    layout: RowLayout, units: Floats, counts: Floats, spreads: Floats, information: Floats
) -> None:
    """Write each coordinate's standard error from one observation, and its information.

    `counts` are the expected numbers of first steps, of last steps and of visits in each state.
    """
    k, n_firsts, n_steps, n = layout.n_states, 0.0, 0.0, 0
    for i in range(k):
        n_firsts += counts[i]
        n_steps += counts[2 * k + i]
    for slot in layout.slots:
        stretch = slot.per_state if slot.per_state > 0 else slot.size
        for state in range(slot.size // stretch):
            shared = n_firsts if slot.per_state == FIRST_STEPS else n_steps
            count = (counts[2 * k + state] if slot.per_state > 0 else shared) + 1e-9 * n_steps
            for cell in range(slot.at + state * stretch, slot.at + (state + 1) * stretch):
                if not layout.fixed[cell]:
                    spreads[n] = spread = slot.spread * units[cell]
                    information[n] = count / (spread * spread)
                    n += 1
