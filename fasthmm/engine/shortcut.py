"""One short sequence with no options, at a third of the cost of the general way in."""

import math
from typing import Any

import numpy as np

from ..checks import READABLE, Array
from ..kernels import launch
from ..kernels.reading import reader
from ..kernels.sweep import work
from ..kernels.ways import SCALED
from . import programs, routes
from .memory import spare_arenas
from .programs import Task
from .sweeps import NO_FLOATS, Sweeper


class Shortcut:
    """It gives up on anything unusual, which `Trellis.run` then solves or explains.

    With `continues`, sequences go on from an alpha and are left open, as with `entries` there.
    """

    def __init__(self, sweeper: Sweeper, task: Task, continues: bool = False) -> None:
        markov = sweeper.markov
        algebra = programs.first_algebra(task, markov.is_mixing, continues)
        self._sweeper, self._key = sweeper, (task, algebra, 1, False, False, markov.is_mixing)
        self._longest = routes.longest_shortcut(sweeper.cost(task, algebra, False))
        self._width = sum(density.width for density in sweeper.describe(algebra == SCALED))
        self._k, self._task = markov.n_states, task
        self._job: tuple[Any, ...] = ()
        self._exit = np.full(self._k, float(markov.is_mixing)) if continues else NO_FLOATS

    def __call__(self, x: Any) -> tuple[float, Array] | None:
        """The score and the table, if x is plainly one sequence."""
        if type(x) is not np.ndarray or x.dtype not in READABLE or not x.flags.c_contiguous:
            return None
        values = x[:, None] if x.ndim == 1 else x
        if values.shape[1:] != (self._width,) or not 0 < (steps := len(x)) < self._longest:
            return None
        if not self._task:
            table = flat = NO_FLOATS
        elif self._task is Task.VITERBI:
            table = flat = np.empty(steps, np.intp)
        else:
            flat = (table := np.empty((steps, self._k))).ravel()
        score = self.run(values, flat)
        return (score, table) if score > -math.inf else None

    def run(
        self, values: Array, flat: Array, entry: Array = NO_FLOATS, final: Array = NO_FLOATS
    ) -> float:
        """Fill `flat` and `final` from values (T, D). Unless the score is finite, they are junk."""
        if not self._job:
            self._job = work.address(), *self._sweeper.packed(self._key)[:3]
        try:
            arena = spare_arenas.pop()
        except IndexError:
            return math.nan
        source = reader.address(values.dtype), values
        score: float = launch.single.compiled(
            *self._job, source, flat, entry, self._exit, final, arena
        )
        spare_arenas.append(arena)
        return score
