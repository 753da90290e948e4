"""A fast path for one short sequence with one matrix, whose parameters may change in each call.

For any unusual input it returns None. The general path then computes the result or raises an error.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy import ascontiguousarray, ndarray

from ..data.checks import READABLE, Array
from ..engine import Task, memory, shortcut, tuning
from ..engine.own_chains import EXPECTATIONS, matrices_solver
from ..engine.plan import Planner, Route
from ..kernels.driver.job import NO_FLOATS
from ..kernels.io.reading import reader
from ..kernels.own import single

_FLOAT = np.dtype(np.float64)


class _Prepared(NamedTuple):
    work: int
    template: Array
    reader: int
    no_end: Array
    longest: int
    """The most steps that the fast path accepts. Longer sequences are faster when cut in pieces."""
    keeps_alive: shortcut.Template


@lru_cache(256)
def _prepared(task: Task, start: tuple, matrix: tuple, ndim: int, *dtypes: Any) -> _Prepared | None:
    """Prepare calls with these shapes and dtypes, or return None if they need the general path."""
    is_square = (
        len(start) == 1 and matrix == 2 * start and 0 < start[0] <= tuning.MOST_SINGLE_STATES
    )
    if not (is_square and ndim == 2 and READABLE.issuperset(dtypes)):
        return None
    solver, semiring = matrices_solver(start[0]), task.first_semiring(False, False)
    own = solver.own_task(task)
    template = shortcut.template(solver, own, semiring, Route(1), Planner())
    longest = int(tuning.LONGEST_SHORTCUT / solver.cost(own, semiring).alone)
    return _Prepared(*template[:2], reader.address(dtypes[0]), np.zeros(start), longest, template)


def run(
    task: Task, start: Any, matrix: Any, emissions: Any, end: Any
) -> tuple[Any, Array, Array] | None:
    """Return the score, the table and xi, or None if the general path must be used."""
    if not (type(start) is type(matrix) is type(emissions) is ndarray):
        return None
    dtypes = emissions.dtype, start.dtype, matrix.dtype
    if (prepared := _prepared(task, start.shape, matrix.shape, emissions.ndim, *dtypes)) is None:
        return None
    work, template, read, no_end, longest, _ = prepared
    if end is None:
        end = no_end
    elif type(end) is ndarray and end.shape == start.shape and end.dtype in READABLE:
        end = ascontiguousarray(end, _FLOAT)
    else:
        return None
    if len(emissions) > longest:
        return None
    table = flat = xi = flat_xi = NO_FLOATS
    if task.result:
        table = np.empty(task.shape(*emissions.shape), task.dtype)
        flat = table.ravel()
    if task is EXPECTATIONS:
        xi = np.empty(matrix.shape)
        flat_xi = xi.ravel()
    values = read, ascontiguousarray(emissions)
    start, matrix = ascontiguousarray(start, _FLOAT), ascontiguousarray(matrix, _FLOAT)
    arena, kernel = memory.take_arena(), single.run.compiled
    while True:
        status, score = kernel(work, template, arena, values, start, end, matrix, flat, flat_xi)
        if status <= 0:
            memory.give_back(arena)
            return None if status or score == -math.inf else (score, table, xi)
        arena = memory.new_arena(status)
