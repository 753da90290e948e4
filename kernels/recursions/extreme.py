"""The recursion on wide logarithms, which keep their last digits however large they grow.

A *wide number* is the sum of its limbs. Limb 0 is a fraction, limb 1 a whole number, and each
later one a multiple of RADIX times the unit of the one before. Whole limbs stay far under 2^53
units, so a few wide numbers add exactly, limb by limb. Only the last limb may be -inf.

A step costs an `exp` and a few additions of limbs for each link, in one lane: this is only for
sequences on which float64 has failed. See fasthmm/engine/extreme/lattice.py.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from ..driver.job import MatrixMaker
from ..machine.cpu import LANES
from ..machine.jit import Entry, inline, kernel
from ..machine.structs import Floats, Ints, call
from ..transitions.protocol import new_transition_block

RADIX = 2.0**48

Matrix = Annotated[NDArray[np.float64], types.float64[:, :]]
Cube = Annotated[NDArray[np.float64], types.float64[:, :, :]]
Paths = Annotated[NDArray[np.intp], types.intp[:, :]]
Endings = Annotated[NDArray[np.intp], types.intp[:, :, :]]


class Graph(NamedTuple):
    """The links into state j are bounds[j]:bounds[j + 1]. The last state begins and ends paths."""

    bounds: Ints
    sources: Ints
    weights: Cube
    """(moves, links, limbs)"""
    terms: Matrix
    """Room for a wide number for each state."""
    gaps: Floats
    """Room for a float for each state."""


@inline
def _difference(terms: Matrix, a: int, b: int) -> float:
    """From the top down, so that whatever cancels does so exactly."""
    total = 0.0
    for limb in range(terms.shape[1] - 1, -1, -1):
        total += terms[a, limb] - terms[b, limb]
    return total


@inline
def _carry(number: Floats) -> None:
    unit = 1.0
    for limb in range(len(number) - 1):
        excess = np.rint(number[limb] / unit) * unit
        number[limb] -= excess
        number[limb + 1] += excess
        unit *= RADIX


@kernel
def _compare(graph: Graph, alpha: Cube, t: int, state: int) -> int:
    """Weigh the ways from step t into `state`, and return the best, or -1 if there is none.

    Their weights are left in `graph.terms`, and how far each falls short in `graph.gaps`.
    """
    terms, first, best = graph.terms, graph.bounds[state], -1
    n_ways = graph.bounds[state + 1] - first
    for way in range(n_ways):
        source = graph.sources[first + way]
        for limb in range(terms.shape[1]):
            terms[way, limb] = alpha[t, source, limb] + graph.weights[t, first + way, limb]
        if terms[way, -1] > -math.inf and (best < 0 or _difference(terms, way, best) > 0):
            best = way
    for way in range(n_ways):
        graph.gaps[way] = math.inf if best < 0 else _difference(terms, best, way)
    return best


@inline
def _total_share(graph: Graph, state: int) -> float:
    """The sum of the ways just compared, over the best of them."""
    total = 0.0
    for way in range(graph.bounds[state + 1] - graph.bounds[state]):
        total += math.exp(-graph.gaps[way])
    return total


@Entry
def advance(graph: Graph, table: Cube, maximise: bool, predicted: Cube, alpha: Cube) -> None:
    """From row 1 on, predicted[t] = alpha[t - 1] @ weights and alpha[t] = predicted * table."""
    n_steps, n_states, n_limbs = table.shape
    for t in range(1, n_steps):
        for state in range(n_states):
            best = _compare(graph, alpha, t - 1, state)
            for limb in range(n_limbs):
                predicted[t, state, limb] = 0.0 if best < 0 else graph.terms[best, limb]
            if best < 0:
                predicted[t, state, -1] = -math.inf
            elif not maximise:
                predicted[t, state, 0] += math.log(_total_share(graph, state))
            _carry(predicted[t, state])
            for limb in range(n_limbs):
                alpha[t, state, limb] = predicted[t, state, limb] + table[t, state, limb]


@Entry
def draw(graph: Graph, alpha: Cube, uniforms: Matrix, paths: Paths) -> None:
    """Take the first way whose running sum exceeds the uniform's share of the total."""
    for path in range(paths.shape[1]):
        state = alpha.shape[1] - 1
        for t in range(len(paths) - 1, -1, -1):
            chosen = _compare(graph, alpha, t + 1, state)
            left = uniforms[t, path] * _total_share(graph, state)
            for way in range(graph.bounds[state + 1] - graph.bounds[state]):
                left -= math.exp(-graph.gaps[way])
                if left < 0:
                    chosen = way
                    break
            paths[t, path] = state = graph.sources[graph.bounds[state] + chosen]


@inline
def _insert(losses: Floats, endings: Paths, loss: float, state: int, column: int) -> None:
    """Keep the endings in order of loss, dropping the worst."""
    at = len(losses) - 1
    if not loss < losses[at]:
        return
    while at and losses[at - 1] > loss:
        losses[at] = losses[at - 1]
        endings[at, 0], endings[at, 1] = endings[at - 1, 0], endings[at - 1, 1]
        at -= 1
    losses[at], endings[at, 0], endings[at, 1] = loss, state, column


@Entry
def rank(graph: Graph, delta: Cube, losses: Matrix, endings: Endings, paths: Paths) -> None:
    """Keep the best endings from each step on, and then follow those of step 0.

    An ending is a state, and the column in which it goes on in the next row. Its loss is how far
    its best path falls short of the best of all. Both start with the empty ending, in a last row.
    """
    n_steps, n = paths.shape
    for t in range(n_steps - 1, -1, -1):
        for column in range(n):
            loss, after = losses[t + 1, column], endings[t + 1, column, 0]
            if not loss < losses[t, -1]:
                break
            first = graph.bounds[after]
            _compare(graph, delta, t + 1, after)
            for way in range(graph.bounds[after + 1] - first):
                state = graph.sources[first + way]
                _insert(losses[t], endings[t], loss + graph.gaps[way], state, column)
    for path in range(n):
        column = path
        for t in range(n_steps):
            paths[t, path] = endings[t, column, 0] if losses[0, path] < math.inf else -1
            column = endings[t, column, 1]


class MakerBuffers(NamedTuple):
    """The arrays of `TransitionBlock`. Each matrix is transposed, and is in logarithms."""

    is_transition: Floats
    covariates: Floats
    matrices: Floats
    xi: Floats
    sums: Floats
    scratch: Floats


@Entry
def call_maker(address: int, maker: MatrixMaker, n_states: int, buffers: MakerBuffers) -> None:
    """Run the `fill` or the `count` of varying transitions outside a sweep."""
    moves = new_transition_block()
    moves.n_states, moves.width, moves.table = n_states, maker.width, maker.table
    moves.steps, moves.in_logs = len(buffers.is_transition) // LANES, True
    moves.stride, moves.from_stride, moves.to_stride = n_states**2, 1, n_states
    moves.is_transition, moves.covariates = buffers.is_transition, buffers.covariates
    moves.matrices, moves.xi = buffers.matrices, buffers.xi
    moves.sums, moves.scratch = buffers.sums, buffers.scratch
    call(address, moves)
