"""One parameter with frozen and equal entries, and the projection onto those constraints.

The entries that may move have N *distinct values*. A distribution also has M rows that sum to 1.
"""

from typing import Any

from ..distributions import ROUNDING
from ..driver.tile import fill
from ..families.layout import Layout
from ..machine.algebra import add_multiple, factorise, solve
from ..machine.arrays import Floats, Ints
from ..machine.jit import SharedKernel, kernel
from ..machine.structs import Struct, allocator
from .coordinates import ANGLE, wrapped

_MOST_ROUNDS = 60


class Constrained(Struct):
    range: int
    """See coordinates.py."""
    numbers: Ints
    """For each entry, the number of its distinct value, or -1 if the entry does not move."""
    rows: Ints
    """For each entry of a distribution, the number of its row."""
    n_values: int
    n_rows: int
    """It is 0 unless the parameter is a distribution."""
    values: Floats
    """The entries. They are changed in place."""
    scratch: Floats


new_constrained = allocator(Constrained)

SCRATCH = Layout(
    distinct="N",
    sizes="N",  # how many entries have each value
    offsets="N",
    weights="N",
    by_row="M",
    counts="N, M",  # A', where A has the number of times that each row holds each value
    system="M, M",
    reciprocals="M",
)
_view = SCRATCH.viewer()


@kernel
def prepare(own: Constrained, distinct: Floats) -> None:
    """Fill the scratch space for the other kernels, and set each value to its entries' mean."""
    work = _view(own.scratch, N=own.n_values, M=own.n_rows)
    for v in range(own.n_values):
        work.sizes[v] = work.offsets[v] = 0.0
        fill(work.counts[v], own.n_rows, 0.0)
    # The mean is taken of offsets from the first entry, so that equal entries are not rounded.
    for cell, value in enumerate(own.values):
        v = own.numbers[cell]
        if v < 0:
            continue
        if not work.sizes[v]:
            distinct[v] = value
        work.offsets[v] += (
            wrapped(value - distinct[v]) if own.range == ANGLE else value - distinct[v]
        )
        work.sizes[v] += 1
        if own.n_rows:
            work.counts[v, own.rows[cell]] += 1
    for v in range(own.n_values):
        distinct[v] += work.offsets[v] / work.sizes[v]


@kernel
def _spread_over_values(own: Constrained, work: Any) -> None:
    """Set `offsets` to A' inverse(A W A') `by_row`, where W is the diagonal matrix of `weights`.

    Of all the changes that add `by_row` to the rows' sums, W times this one is the least.
    """
    m = own.n_rows
    for r in range(m):
        fill(work.system[r], m, 0.0)
    for v in range(own.n_values):
        for r in range(m):
            if work.counts[v, r]:
                factor = work.weights[v] * work.counts[v, r]
                add_multiple(work.system[r], factor, work.counts[v], r, m)
    factorise(work.system, work.reciprocals, 1e-14)
    solve(work.system, work.reciprocals, work.by_row)
    for v in range(own.n_values):
        work.offsets[v] = 0.0
        for r in range(m):
            work.offsets[v] += work.counts[v, r] * work.by_row[r]


@kernel
def write_multipliers(own: Constrained, slopes: Floats, weights: Floats, found: Floats) -> None:
    """Write the part of `slopes` that the Lagrange multipliers of the rows' sums account for.

    The step `weights` * (`slopes` - `found`) then keeps those sums.
    """
    work = _view(own.scratch, N=own.n_values, M=own.n_rows)
    fill(work.by_row, own.n_rows, 0.0)
    for v in range(own.n_values):
        work.weights[v] = weights[v]
        add_multiple(work.by_row, weights[v] * slopes[v], work.counts[v], 0, own.n_rows)
    _spread_over_values(own, work)
    for v in range(own.n_values):
        found[v] = work.offsets[v]


@kernel
def set_entries(own: Constrained, distinct: Floats) -> bool:
    """Write the entries. In a distribution, `distinct` is first changed so that the rows sum to 1.

    A probability changes in proportion to its size, so it stays positive. Returns False if the rows
    cannot sum to 1.
    """
    work = _view(own.scratch, N=own.n_values, M=own.n_rows)
    for _ in range(_MOST_ROUNDS):
        fill(work.by_row, own.n_rows, 1.0)
        for cell in range(len(own.values)):
            v = own.numbers[cell]
            if v >= 0:
                own.values[cell] = wrapped(distinct[v]) if own.range == ANGLE else distinct[v]
            if own.n_rows:
                work.by_row[own.rows[cell]] -= own.values[cell]
        is_done = True
        for lacking in work.by_row:
            is_done &= abs(lacking) <= ROUNDING
        if is_done:
            return True
        for v in range(own.n_values):
            work.weights[v] = distinct[v] + 1e-300
        _spread_over_values(own, work)
        for v in range(own.n_values):
            distinct[v] = work.weights[v] * max(1 + work.offsets[v], 0.1)
    return False


@SharedKernel
def project(own: Constrained) -> bool:
    """Move the entries to nearby values that meet the constraints. Returns False on failure."""
    distinct = _view(own.scratch, N=own.n_values, M=own.n_rows).distinct
    prepare(own, distinct)
    return set_entries(own, distinct)
