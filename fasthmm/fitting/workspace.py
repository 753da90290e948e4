"""The arrays in which the optimiser keeps N models. See kernels/fitting/workspace.py."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..data.checks import Array
from ..kernels.driver.job import NO_FLAGS, NO_FLOATS
from ..kernels.fitting import optimiser, preconditioning, quasi_newton
from ..kernels.fitting.workspace import N_ROWS, RESTART, STATE, UNITS
from ..parameters.preconditioner import Preconditioner
from .rows import RowLayout

ONSET = 2e-3
"""Quasi-Newton steps begin once the gain per observation is below this. While the gains are larger,
a long step might lead to a different local maximum from the one that EM would reach."""

_LARGE = 100_000  # With more coordinates, the quasi-Newton method remembers fewer steps.
_FIRST_HISTORY = 64  # iterations
_NO_PRECONDITIONER: tuple = 0, 0, 0, NO_FLAGS, *[NO_FLOATS] * 4
_NEW_STATE = np.zeros(1, STATE)
_NEW_STATE["trial"], _NEW_STATE["n_iterations"] = RESTART, -1
_NEW_STATE["objective"], _NEW_STATE["may_accelerate"] = -np.inf, True


class Settings(NamedTuple):
    tol: float | None
    """None means EM without acceleration or a test for convergence."""
    onset: float = ONSET
    is_thorough: bool = True
    """If False, a fit stops once the gain is under `tol`, and skips the checks for saddle points
    and for parameters that are stuck near 0."""
    is_one_of_many: bool = False
    """Whether this is a kind of fit that usually has many models, as in `fit_each` or a search. A
    model's route depends on this flag and on its own series, and not on the actual number of
    models, so that number never changes its result."""
    saves_memory: bool = False
    """Whether to keep a copy of the quasi-Newton memory, which a checkpoint needs."""
    max_iter: int = sys.maxsize
    """The user's limit, which also bounds any rough fit that is made to size a model."""


class Workspace:
    """The optimiser's arrays for n models. `layouts` has a layout for each, or one for all."""

    def __init__(
        self, n: int, n_states: int, layouts: Sequence[RowLayout], settings: Settings
    ) -> None:
        self.layouts, self.settings = layouts, settings
        width = max([layout.width for layout in layouts])
        size = max([layout.n_coordinates for layout in layouts])
        self._depth = quasi_newton.MOST_PAIRS if size <= _LARGE else 3
        self.states = _NEW_STATE.repeat(n)
        self.rows = np.empty((n, N_ROWS, width))
        self.rows[:, UNITS] = 1.0
        self.counts = np.zeros((n, 3, n_states))
        self.memories = np.zeros((n, 0 if settings.tol is None else self.memory_size(size)))
        self.saved_memories = np.zeros(self.memories.shape) if settings.saves_memory else NO_FLOATS
        self.history = np.empty((_FIRST_HISTORY, n))
        self._describe()

    def memory_size(self, n_coordinates: int) -> int:
        return quasi_newton.N_SCALARS + (quasi_newton.FIRST_PAIR + 2 * self._depth) * n_coordinates

    def _describe(self) -> None:
        """Rebuild `for_kernels`, which is needed whenever an array has been replaced."""
        tol, onset, is_thorough = self.settings[:3]
        self.for_kernels = (
            self.states,
            self.rows.ravel(),
            self.rows.shape[2],
            self.counts.ravel(),
            self.memories.ravel(),
            self.saved_memories.ravel(),
            self.memories.shape[1],
            self._depth,
            self.history.ravel(),
            -1.0 if tol is None else tol,
            onset,
            is_thorough,
        )
        """The fields of the kernels' `Workspace` struct."""

    def make_room(self, n_iterations: int) -> None:
        """Grow `history`, if need be, to hold at least this many iterations."""
        if n_iterations >= len(self.history):
            more = np.empty((n_iterations, len(self.states)))
            self.history = np.concatenate([self.history, more])
            self._describe()

    def begin_again(self, n: int, layout: RowLayout) -> None:
        """Forget model n's history, and give its rows another layout."""
        self.layouts = [
            layout if other == n else self.layout(other) for other in range(len(self.states))
        ]
        self.rows = _widened(self.rows, layout.width)
        if self.settings.tol is not None:
            self.memories = _widened(self.memories, self.memory_size(layout.n_coordinates))
        if self.settings.saves_memory:
            self.saved_memories = np.zeros(self.memories.shape)
        self.rows[n, UNITS], self.memories[n] = 1.0, 0.0
        for name in "status", "trial", "n_iterations", "objective":
            self.states[name][n] = _NEW_STATE[name][0]
        self._describe()

    def layout(self, n: int) -> RowLayout:
        return self.layouts[n % len(self.layouts)]

    def advance(self, n: int, preconditioner: Preconditioner | None = None) -> None:
        """Run the state machine on model n, after the driver has done what its status asked for."""
        layout, local = self.layout(n), _NO_PRECONDITIONER
        if preconditioner:
            kernels = preconditioning.enter.address(), preconditioning.leave.address()
            before = layout.fixed[: layout.places["transitions"][0].entries.start]
            arrays = (np.ascontiguousarray(array).ravel() for array in preconditioner)
            scratch = np.empty(preconditioner.is_free.shape[1])
            local = *kernels, np.count_nonzero(~before), *arrays, scratch
        turn = self.for_kernels, layout.for_kernels, local, n
        optimiser.call_with.compiled(optimiser.advance.address(), turn)

    def are_due(self, which: Array, max_iter: int) -> Array:
        """The models among `which` that have work left."""
        has_no_tol = self.settings.tol is None
        if len(which) == 1:  # Scalars take a fraction of the time of arrays.
            return which[: int(optimiser.is_due(self.states[which[0]], max_iter, has_no_tol))]
        return np.asarray(which[optimiser.is_due(self.states[which], max_iter, has_no_tol)])


def _widened(array: Array, width: int) -> Array:
    """A copy of the array, with its last axis padded with zeros to at least `width`."""
    more = np.zeros((*array.shape[:-1], max(width - array.shape[-1], 0)))
    return np.concatenate([array, more], axis=-1)
