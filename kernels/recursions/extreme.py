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

from ..machine.arrays import Floats, Ints
from ..machine.jit import Entry, inline, kernel

RADIX = 2.0**48

Matrix = Annotated[NDArray[np.float64], types.float64[:, :]]
Cube = Annotated[NDArray[np.float64], types.float64[:, :, :]]
Paths = Annotated[NDArray[np.intp], types.intp[:, :]]
Endings = Annotated[NDArray[np.intp], types.intp[:, :, :]]


class Graph(NamedTuple):
    """A chain as a list of links, with scratch space.

    The links into state j are bounds[j]:bounds[j + 1]. The last state is an extra one, in which
    every path begins and ends.
    """

    bounds: Ints
    sources: Ints
    weights: Cube
    """(transitions, links, limbs)"""
    terms: Matrix
    """Room for a wide number for each state."""
    gaps: Floats
    """Room for a float for each state."""


@inline
def _difference(terms: Matrix, a: int, b: int) -> float:
    """Return terms[a] - terms[b] as a float, adding the highest limbs first to cancel exactly."""
    total = 0.0
    for limb in range(terms.shape[1] - 1, -1, -1):
        total += terms[a, limb] - terms[b, limb]
    return total


@inline
def _carry(number: Floats) -> None:
    """Normalise a wide number in place, by carrying each limb's excess into the next limb."""
    unit = 1.0
    for limb in range(len(number) - 1):
        excess = np.rint(number[limb] / unit) * unit
        number[limb] -= excess
        number[limb + 1] += excess
        unit *= RADIX


@kernel
def _compare(graph: Graph, alpha: Cube, t: int, state: int) -> int:
    """Weigh the links from step t into `state`, and return the best, or -1 if none is possible.

    The result counts from the state's first link. Each link's alpha + weight is left in
    `graph.terms`, and its distance below the best in `graph.gaps`.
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
    """Return the total probability of the links that `_compare` weighed, relative to the best."""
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
    """Draw paths from the posterior into `paths`, last state first.

    Each step takes the first link whose running sum exceeds the uniform number times the total.
    """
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
    """Insert an ending into a list that is sorted by loss, and drop the worst."""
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
    """Find the n best paths: keep the best endings from each step on, then follow those of step 0.

    An *ending* is the part of a path from some step on. It is stored as a state and the column in
    which it continues in the next row. Its *loss* is how far the best path with that ending scores
    below the best of all. The last rows of `losses` and `endings` must hold the empty ending.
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
