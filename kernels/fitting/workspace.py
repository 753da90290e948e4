"""The optimiser's state for N models. optimiser.py describes how it changes."""

from typing import Annotated

import numba
import numpy as np
from numpy.typing import NDArray

from ..machine.arrays import Flags, Floats, part_of, rest
from ..machine.jit import kernel
from ..machine.structs import Struct, allocator
from .quasi_newton import NO_GAIN
from .rows import RowLayout

NEEDS_E_STEP, NEEDS_M_STEP, MAY_BE_SADDLE, CONVERGED, FAILED = range(5)

RESTART, SECOND_COUNT, LIFTED, ENLARGED = range(NO_GAIN + 1, NO_GAIN + 5)
"""The kinds of trial, beside EM and QUASI_NEWTON.

RESTART is a starting point, or a point that is known to be better. Like EM, it is always accepted.
The other three only test whether the current point is a maximum. They do not count as iterations:

SECOND_COUNT is a second M-step on fully labelled data. If it leaves the objective unchanged,
the first M-step has already found the maximum.
LIFTED is the current point with its zeros just above 0, to see which of them would grow.
ENLARGED is that point with the small entries that grow moved further from their bound.
"""

STATES, COMPONENTS, NO_MARKS = range(3)
"""What the kernels have marked as identical: states, components of a mixture, or nothing."""

STATE = np.dtype(
    [
        ("status", np.intp),
        ("trial", np.intp),  # The kind of the trial.
        ("n_iterations", np.intp),  # It is -1 until the starting point has been evaluated.
        ("n_tests", np.intp),  # This point's tests for a maximum, or shortenings of its M-step.
        ("identical", np.intp),  # For MAY_BE_SADDLE: STATES, COMPONENTS or NO_MARKS.
        ("is_labelled", np.intp),  # Whether the state at every step is known.
        ("may_accelerate", np.intp),
        ("needs_python", np.intp),  # Whether the next step is for the Python driver.
        ("objective", np.float64),
        ("log_likelihood", np.float64),
        ("n_observations", np.float64),
        ("trial_objective", np.float64),
        ("trial_log_likelihood", np.float64),
    ]
)
States = Annotated[NDArray[np.void], numba.from_dtype(STATE)[::1]]

ORIGIN, CURRENT, TRIAL, UPDATED, UNITS, _POINT, _SPREADS, _INFORMATION, N_ROWS = range(9)
"""The indices of each model's rows: its starting point, its best point so far, the point to
evaluate, the M-step's result and the parameters' units. The other rows are working space."""


class Workspace(Struct):
    """The state of N models that are being optimised. Each array has a slice for each model."""

    states: States
    rows: Floats
    """(N, N_ROWS, width)"""
    width: int
    counts: Floats
    """(N, 3, K): the expected numbers of first steps, of last steps and of visits."""
    memories: Floats
    """(N, memory_size): see quasi_newton.py."""
    saved_memories: Floats
    """For checkpoints, each memory as it was before the current point. It may be empty."""
    memory_size: int
    depth: int
    """How many L-BFGS pairs each memory holds."""
    history: Floats
    """(iterations + 1, N): the objective at each accepted point."""
    tol: float
    """A negative `tol` asks for unaccelerated EM, with no test of convergence."""
    onset: float
    """The gain for each observation under which quasi-Newton steps begin."""
    is_thorough: bool
    """If False, a fit stops once the gain is under `tol`, without the checks of escapes.py."""


class Preconditioner(Struct):
    """The exact gradient and information of the transitions. See preconditioning.py."""

    enter: int
    """`enter` and `leave` are the addresses of kernels, or 0 if there is no preconditioner."""
    leave: int
    first_coordinate: int
    """The index of the transitions' first coordinate in a point."""
    is_free: Flags
    """(rows, M). `factors` and `inverses` are (rows, M, M)."""
    factors: Floats
    inverses: Floats
    newton_step: Floats
    scratch: Floats
    """M numbers."""


class Turn(Struct):
    """The argument of `advance`: model `n` of a workspace, and the layout of its rows."""

    work: Workspace
    layout: RowLayout
    preconditioner: Preconditioner
    n: int


class Run:
    """One model's slice of each array of the workspace."""

    work: Workspace
    layout: RowLayout
    preconditioner: Preconditioner
    n: int
    origin: Floats
    current: Floats
    trial: Floats
    updated: Floats
    units: Floats
    point: Floats
    """The coordinates of `current`, and then those of a quasi-Newton step's destination."""
    updated_point: Floats
    """The coordinates of `updated`. They use the memory of `trial` until the next trial is set."""
    spreads: Floats
    """For each coordinate, roughly its standard error from one observation."""
    information: Floats
    """For each coordinate, its complete-data information."""
    counts: Floats
    memory: Floats


new_turn, new_run = allocator(Turn), allocator(Run)


@kernel
def open_run(turn: Turn, run: Run) -> None:
    """Point the fields of `run` at the model that `turn` names."""
    work, n, width = turn.work, turn.n, len(turn.layout.fixed)
    rows = rest(work.rows, n * N_ROWS * work.width)
    run.work, run.layout, run.preconditioner, run.n = work, turn.layout, turn.preconditioner, n
    run.origin = part_of(rows, ORIGIN * work.width, width)
    run.current = part_of(rows, CURRENT * work.width, width)
    run.trial = part_of(rows, TRIAL * work.width, width)
    run.updated = part_of(rows, UPDATED * work.width, width)
    run.units = part_of(rows, UNITS * work.width, width)
    run.point = part_of(rows, _POINT * work.width, width)
    run.updated_point = run.trial
    run.spreads = part_of(rows, _SPREADS * work.width, width)
    run.information = part_of(rows, _INFORMATION * work.width, width)
    run.counts = rest(work.counts, n * 3 * turn.layout.n_states)
    run.memory = part_of(work.memories, n * work.memory_size, work.memory_size)


def marks_in(rows: NDArray[np.float64]) -> NDArray[np.bool_]:
    """For MAY_BE_SADDLE: which states or components are identical, from a model's rows."""
    return rows[_SPREADS].view(np.bool_)
