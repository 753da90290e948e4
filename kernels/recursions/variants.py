"""The variants of a recursion: a semiring, and a layout of its numbers in registers.

Each recursion is written once, over *panels* and *rows*, and compiled for each `Variant` it meets.
A row holds one number for each sequence of a tile; a panel holds `states` rows. With LANES
sequences in a tile the vectors run across sequences; with one, they run across states, and a
panel of fewer than WIDTH states repeats to fill its register.
"""

import math
from typing import Any, NamedTuple

from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, typeof_impl

from ..machine.cpu import WIDTH
from ..machine.simd import fold_all, fold_registers, load_registers, maximum, store_registers
from ..machine.tracing import (
    ConstantType,
    Vector,
    VectorType,
    broadcast,
    effect,
    first_of,
    permuted,
    primitive,
    transposed,
)

SCALED, LOG, MAX = range(3)
"""Rescaled probabilities; their logarithms; logarithms with max in place of the sum (Viterbi)."""


class Variant(NamedTuple):
    """The compile-time constants of a stage: its semiring, vector layout and kind of chain."""

    semiring: int
    states: int
    """The number of states in a panel."""
    lanes: int
    varying: bool = False
    """Whether the transition matrix differs from step to step."""
    held: bool = False
    """Whether one panel is a lone sequence's whole vector, which then stays in registers."""
    narrow: bool = False
    """Whether a row covers only the WIDTH lanes of one register. See `narrowed`."""
    pooled: bool = False
    """Whether the chain stays or jumps, with no matrix: see pool.py."""
    aged: bool = False
    """Whether the chain is semi-Markov: see ages.py."""
    own: bool = False
    """Whether each piece has a start of its own: see kernels/own."""
    banded: bool = False
    """Whether the piece has links of its own, which are bands: see own/graphs.py."""

    def __str__(self) -> str:
        semiring = ("scaled", "log", "max")[self.semiring]
        flags = "v" * self.varying + "h" * self.held + "n" * self.narrow
        flags += "p" * self.pooled + "a" * self.aged + "o" * self.own + "b" * self.banded
        return f"{semiring}{self.states}x{self.lanes}{flags}"

    @property
    def zero(self) -> float:
        return 0.0 if self.semiring == SCALED else -math.inf

    @property
    def one(self) -> float:
        return 1.0 if self.semiring == SCALED else 0.0

    @property
    def row_size(self) -> int:
        """The number of registers that a row takes."""
        return 1 if self.lanes == 1 or self.narrow else self.lanes // WIDTH

    @property
    def panel_size(self) -> int:
        """The number of registers that a panel takes."""
        return -(-self.states // WIDTH) if self.lanes == 1 else self.states * self.row_size


typeof_impl.register(Variant)(lambda variant, _: ConstantType(variant))


@infer_getattr
class _Attributes(AttributeTemplate):
    """Lets Numba code read a `Variant`'s attributes as compile-time constants."""

    key = ConstantType

    def generic_resolve(self, kind: ConstantType, name: str) -> Any:
        return types.float64 if isinstance(getattr(kind.value, name), float) else types.intp


@lower_getattr_generic(ConstantType)
def _get(context: Any, builder: Any, kind: ConstantType, value: Any, name: str) -> Any:
    result = context.typing_context.resolve_getattr(kind, name)
    return context.get_constant(result, getattr(kind.value, name) + 0)  # a bool as an integer


def _a_row(variant: ConstantType, *_: Any) -> VectorType:
    return VectorType(variant.value.row_size)


def a_panel(variant: ConstantType, *_: Any) -> VectorType:
    """Return the Numba type of a panel, for use as the result type of a primitive."""
    return VectorType(variant.value.panel_size)


@primitive(lambda variant: ConstantType(variant.value._replace(narrow=True)))
def narrowed(variant: Variant) -> Any:
    """Return the variant on WIDTH lanes at a time, which leaves registers for several panels."""


@primitive(_a_row, broadcasts_integers=True)
def row_of(variant: Variant, number: Any) -> Any:
    return number


@primitive(a_panel, broadcasts_integers=True)
def panel_of(variant: Variant, number: Any) -> Any:
    return number


@primitive(_a_row)
def load_row(variant: Variant, array: Any, row: Any) -> Any:
    if variant.lanes == 1:
        return Vector(array.builder, [broadcast(array.builder, array.load(row, 1))])
    return load_registers(array, row * variant.lanes, range(0, variant.row_size * WIDTH, WIDTH))


@effect
def store_row(variant: Variant, array: Any, row: Any, x: Any) -> None:
    if variant.lanes == 1:
        array.store(row, first_of(x.builder, x.registers[0]))
    else:
        store_registers(array, row * variant.lanes, x)


@primitive(a_panel)
def load_panel(variant: Variant, array: Any, row: Any) -> Any:
    if variant.states * variant.lanes < WIDTH:
        states = array.load(row, variant.states)
        picks = (i % variant.states for i in range(WIDTH))
        return Vector(array.builder, [permuted(array.builder, states, picks)])
    if variant.lanes == 1:
        return load_registers(array, row, range(0, variant.states, WIDTH))
    offsets = (
        i * variant.lanes + r * WIDTH
        for i in range(variant.states)
        for r in range(variant.row_size)
    )
    return load_registers(array, row * variant.lanes, offsets)


@effect
def store_panel(variant: Variant, array: Any, row: Any, x: Any) -> None:
    if variant.states * variant.lanes < WIDTH:
        array.store(row, permuted(x.builder, x.registers[0], range(variant.states)))
    else:
        store_registers(array, row * variant.lanes, x)


def held_row(variant: Variant, x: Vector, state: int) -> Vector:
    """Return one state's entry of a held panel, broadcast over a register."""
    register = x.registers[state // WIDTH]
    picks = (i - i % variant.states + state % WIDTH for i in range(WIDTH))
    return Vector(x.builder, [permuted(x.builder, register, picks)])


@primitive(a_panel)
def spread(variant: Variant, array: Any, at: Any) -> Any:
    """Load a panel from one number for each state, which all sequences share."""
    if variant.lanes == 1:
        return load_panel(variant, array, at)
    numbers = [broadcast(array.builder, array.load(at + i, 1)) for i in range(variant.states)]
    return Vector(array.builder, [number for number in numbers for _ in range(variant.row_size)])


@effect
def collect(variant: Variant, array: Any, at: Any, x: Any) -> None:
    """Add each state's sum over the sequences to the array. This is the reverse of `spread`."""
    if variant.lanes == 1:
        store_panel(variant, array, at, load_panel(variant, array, at) + x)
        return
    builder, size = x.builder, variant.row_size
    rows = (Vector(builder, x.registers[i : i + size]) for i in range(0, len(x.registers), size))
    sums = [fold_registers(Vector.__add__, row).registers[0] for row in rows]
    # States are taken in pairs, so that one horizontal reduction serves two of them.
    for i in range(0, variant.states, 2):
        pairs = builder.fadd(*transposed(builder, sums[i : i + 2]))
        while (n := pairs.type.count // 2) > 1:
            pairs = builder.fadd(*(permuted(builder, pairs, range(j, j + n)) for j in (0, n)))
        array.store(at + i, builder.fadd(array.load(at + i, 2), pairs))


def _over_states(variant: Variant, combine: Any, x: Vector) -> Vector:
    if variant.lanes == 1:
        return fold_all(combine, x, variant.states)
    return fold_registers(combine, x, variant.row_size)


@primitive(_a_row)
def peak_of(variant: Variant, x: Any) -> Any:
    """Return a row with each sequence's maximum over the states of the panel."""
    return _over_states(variant, maximum, x)


@primitive(_a_row)
def partial_peak_of(variant: Variant, x: Any) -> Any:
    """Do the part of `peak_of` that needs no shuffles. `peak_of` completes it, after a loop."""
    return fold_registers(maximum, x, variant.row_size)


@primitive(_a_row)
def sum_of(variant: Variant, x: Any) -> Any:
    """Return a row with each sequence's sum over the states of the panel."""
    return _over_states(variant, Vector.__add__, x)


@primitive(_a_row)
def unfolded_sum(variant: Variant, x: Any) -> Any:
    """Turn LANES partial sums into a row with one total for each piece.

    A lone piece is folded over all lanes, so its lanes are added up. Otherwise each lane is already
    a piece's total.
    """
    return fold_all(Vector.__add__, x) if variant.lanes == 1 else x
