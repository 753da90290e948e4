"""Tests for three kinds of point at which EM gains nothing, although they are not maxima.

EM multiplies a probability or a rate, so one at 0 stays there, and one near 0 grows very slowly.
The M-step keeps states with identical emissions identical, so EM never separates them. And a state
that the data hardly tells from another puts the fit on a plateau, which EM crosses very slowly.
"""

from typing import Any

from ..machine.arrays import Flags, Floats, rest
from ..machine.jit import SharedKernel, inline, kernel
from .coordinates import ANGLE, PROBABILITY, has_absorbing_bound, wrapped
from .rows import RowLayout, group_bounds, make_valid, n_groups

TINY = 1e-40
"""A probability that is too small to change any score, and yet is far from underflow."""

SMALL = 1e-4
"""Nearer than this to its bound, an entry may be growing too slowly to show any gain."""

_GROWTH = 1 + 1e-4  # An entry is growing if the M-step multiplies it by more than this.
_LEAST_UNDER_ONE = 1e-12  # With less, 1 - p would have too few digits to show a change.
# States closer than this, in standard errors from one observation, count as identical.
IDENTICAL = 0.1
# A state is spare if the Wald statistic for its difference from another, with the states taken as
# known, is under this.
_SPARE = 1000.0
_MOST_COMPARED = 1024  # A state is compared with this many before it, which bounds the time.


@inline
def _distance_to_bound(slot: Any, value: float) -> float:
    """The distance from the nearest bound."""
    return min(value, 1 - value) if slot.range == PROBABILITY else value


@kernel
def has_small_entries(layout: RowLayout, row: Floats) -> bool:
    """Whether any free entry is within SMALL of a bound that EM cannot leave."""
    for slot in layout.slots:
        for cell in range(slot.at, slot.at + slot.size if has_absorbing_bound(slot.range) else 0):
            if _distance_to_bound(slot, row[cell]) < SMALL and not layout.fixed[cell]:
                return True
    return False


@kernel
def enlarge(
    layout: RowLayout, row: Floats, distance: float, updated: Floats, must_grow: bool
) -> bool:
    """Move the free entries that lie within `distance / 2` of a bound to `distance` from it.

    With `must_grow`, an entry is moved only if it is within SMALL of the bound and the M-step's
    result `updated` has it further away. Returns whether any entry changed.
    """
    is_changed = False
    for slot in layout.slots:
        for group in range(n_groups(layout, slot) if has_absorbing_bound(slot.range) else 0):
            (first, size), is_moved = group_bounds(layout, slot, group), False
            for cell in range(first, first + size):
                gap = _distance_to_bound(slot, row[cell])
                if gap >= distance / 2 or layout.fixed[cell]:
                    continue
                if not must_grow or (
                    gap < SMALL and _distance_to_bound(slot, updated[cell]) > _GROWTH * gap
                ):
                    row[cell] = (
                        distance if gap == row[cell] else 1 - max(distance, _LEAST_UNDER_ONE)
                    )
                    is_moved = is_changed = True
            if is_moved:  # Not even rounding may change the other groups.
                make_valid(layout, slot, group, row)
    return is_changed


@SharedKernel
def lift(layout: RowLayout, row: Floats) -> bool:
    """Raise the zeros that training reached to TINY. Returns whether there were any."""
    return enlarge(layout, row, TINY, row, False)


@kernel
def _are_within(
    layout: RowLayout,
    point: Floats,
    units: Floats,
    of_components: bool,
    i: int,
    j: int,
    limit: float,
) -> bool:
    """Whether states i and j, or components i and j, have a squared distance under `limit`."""
    square, n_compared = 0.0, 0
    for slot in layout.slots:
        size = (slot.per_component if of_components else slot.per_state) * slot.is_emission
        one, other = rest(point, slot.at + i * size), rest(point, slot.at + j * size)
        for cell in range(size):
            gap = one[cell] - other[cell]
            unit = max(units[slot.at + i * size + cell], units[slot.at + j * size + cell])
            square += ((wrapped(gap) if slot.range == ANGLE else gap) / (slot.spread * unit)) ** 2
            if not square < limit:
                return False
        n_compared += size
    return n_compared > 0


@kernel
def mark_identical(
    layout: RowLayout, point: Floats, units: Floats, of_components: bool, marks: Flags
) -> bool:
    """Mark each state whose emission is nearly that of another, and return whether any is.

    With `of_components`, mark each component that is nearly another one of the same state. `point`
    has a coordinate for every entry, fixed or not.
    """
    k, is_found = layout.n_states, False
    size = layout.n_components if of_components else k
    for i in range(k * size if of_components else k):
        marks[i] = False
        for j in range(i - 1, max(i - i % size, i - _MOST_COMPARED) - 1, -1):
            if _are_within(layout, point, units, of_components, i, j, IDENTICAL**2):
                marks[i] = marks[j] = is_found = True
    return is_found


@inline
def has_spare_state(layout: RowLayout, point: Floats, units: Floats, visits: Floats) -> bool:
    """Whether some state has too few visits to be told from the state that is most like it."""
    for i in range(layout.n_states):
        for j in range(max(i - _MOST_COMPARED, 0), i):
            if min(visits[i], visits[j]) < 1:  # The likelihood hardly depends on an unused state.
                continue
            limit = _SPARE * (1 / visits[i] + 1 / visits[j])
            if _are_within(layout, point, units, False, i, j, limit):
                return True
    return False
