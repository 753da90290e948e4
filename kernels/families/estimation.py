"""The argument of a family's scalar kernels, which run once an iteration, not once a step.

Each is a `Callback` that takes an `Estimation`. The fit loop and Python call the same ones.

| Kernel      | Reads                                        | Writes                |
|-------------|----------------------------------------------|-----------------------|
| `pack`      | `parameters`, `is_plain`, `centres`           | `table`, `units`      |
| `read`      | `parameters`, `table`, `sums`                | `statistics`          |
| `update`    | `parameters`, `statistics`, the options      | `updated`, `spreads`  |
| `gradient`  | `parameters`, `statistics`, `pseudocount`    | `gradient`            |
| `log_prior` | `parameters`                                 | `log_prior`           |

A kernel writes every entry of its results, since they may hold those of another model. It reports
a rare case by setting `status`, and Python then handles that case.
"""

import math

from ..machine.arrays import Flags, Floats, Ints
from ..machine.jit import Entry, inline
from ..machine.structs import Struct, allocator, call

OK, INVALID, NEEDS_RECOUNT, NEEDS_FLOOR, NEEDS_STATISTICS = range(5)
"""INVALID: `pack` cannot put these parameters in a table of this layout.
NEEDS_RECOUNT: `read` finds that the sums have lost too many digits to cancellation.
NEEDS_FLOOR: `update` finds that a spread may be collapsing.
NEEDS_STATISTICS: the result of `update` is right, but Python needs the statistics to describe the
fit."""

NO_DATA = 1e-250
"""An expected count under this is too near to underflow for its ratios to mean anything."""

COLLAPSE = 1e-8
"""A variance collapses if it falls under this share of its last value and of the typical one."""

ROUNDING = 16 * 2.0**-52
"""A bound on the relative rounding error of a mean."""

BELOW_ONE = 1 - 2.0**-53
"""The largest float under 1."""
LEAST_VARIANCE = 1e-270
"""The least variance whose reciprocal is safe to compute with."""


class Estimation(Struct):
    lengths: Ints
    """The lengths of the family's axes, and any other whole numbers that it needs."""
    parameters: Floats
    """The values of the declared parameters, one array after another."""
    scratch: Floats

    is_plain: bool
    """Whether the table must give probabilities, and not their logarithms."""
    centres: Floats
    """The centres about which a recount takes its sums, to avoid cancellation.

    Outside a recount it is empty, unless a fit keeps `ScalarKernels.n_centres` centres for each
    model. Those begin as zeros, and whenever `read` sets NEEDS_RECOUNT it improves them, so that
    later iterations need no recount.
    """
    table: Floats
    units: Floats
    """Laid out as `parameters`: a typical change in those that are in the data's units, such as
    the standard deviation for a mean. The entries of the other parameters are left alone. If a
    unit depends on the data, `update` writes it again."""

    sums: Floats
    statistics: Floats

    fixed: Flags
    """Laid out as `parameters`: the entries that keep their values. They are frozen, or were
    written on a bound. `update` maximises over the others."""
    pseudocount: float
    prior: Floats
    """Pseudo-statistics to add to the data's, in a layout of the family's. Usually empty."""
    spreads: Floats
    """The maximum-likelihood value of each spread, before the variance floor."""
    floored: Floats
    """After NEEDS_FLOOR, Python calls `update` again with the spreads to use. Otherwise empty."""
    updated: Floats
    """The result of the M-step, laid out as `parameters`."""
    gradient: Floats
    """The gradient of the M-step's objective, laid out as `parameters`. Those need not be the
    parameters that gave the statistics. It is NaN where they are invalid."""

    log_prior: float
    """The sum of the log-probabilities to which `update` adds the pseudocount."""
    status: int
    """OK, or the code of the rare case that the kernel has met."""


new_estimation = allocator(Estimation)


@Entry
def run(kernel: int, estimation: Estimation) -> tuple[int, float]:
    """Call the kernel at this address from Python. Returns `status` and `log_prior`."""
    call(kernel, estimation)
    return estimation.status, estimation.log_prior


@inline
def is_clear_of_floor(variance: float, before: float, mean: float) -> bool:
    """Whether a new variance is finite, and too large to be a collapse or the mean's rounding."""
    return COLLAPSE * before + (ROUNDING * mean) ** 2 + LEAST_VARIANCE < variance < math.inf


@inline
def after_floor(step: Estimation, cell: int, variance: float, before: float, mean: float) -> float:
    """The spread that `update` must use in place of the maximum-likelihood `variance`.

    A spread may be anything that behaves like a variance when it is small. `before` is its previous
    value, and `mean` is in the units of its square root. The function also records `variance` in
    `spreads[cell]`, and sets NEEDS_FLOOR if it may be collapsing.
    """
    step.spreads[cell] = variance
    if len(step.floored):
        return step.floored[cell]
    if not is_clear_of_floor(variance, before, mean):
        step.status = NEEDS_FLOOR
    return variance
