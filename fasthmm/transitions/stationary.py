"""The stationary distribution of a dense chain. See kernels/transitions/stationary.py."""

from typing import Any

import numpy as np

from ..data.checks import Array
from ..kernels.driver.job import NO_FLOATS
from ..kernels.machine.jit import Callback
from ..kernels.transitions import stationary as kernels


def closed_labels(matrix: Any) -> tuple[Array, Array]:
    """Return the label of each state's communicating class, and the labels of closed classes."""
    from scipy.sparse import csgraph, csr_array

    n, labels = csgraph.connected_components(csr_array(matrix > 0), connection="strong")
    origins, targets = (labels[states] for states in matrix.nonzero())
    return labels, np.setdiff1d(np.arange(n), origins[origins != targets])


def closed_classes(transitions: Array) -> list[Array]:
    """The sets of states that all lead to one another, and to no other state."""
    if transitions.min() > 0:
        return [np.arange(len(transitions))]
    labels, closed = closed_labels(transitions)
    return sorted((np.flatnonzero(labels == label) for label in closed), key=lambda s: s[0])


def stationary(matrix: Array) -> Array:
    """The distribution p for which p @ matrix = p. It is an error if there are several."""
    k = len(matrix)
    shares = np.empty(k)
    chain = k, _flat(matrix), _scratch(k), shares, NO_FLOATS, NO_FLOATS, NO_FLOATS, 0
    if kernels.run.compiled(kernels.solve.address(), chain):
        raise ValueError(_why_not_unique(matrix))
    return shares


def _why_not_unique(matrix: Array) -> str:
    first, *others = closed_classes(matrix)
    if not others:
        return "this chain has no stationary distribution: its matrix must hold probabilities"
    return (
        f"this chain has no unique stationary distribution: it has {len(others) + 1} sets of "
        f"states that it never leaves, one with state {first[0]} and another with state "
        f"{others[0][0]}. Where it settles depends on where it starts: see forecast"
    )


def stationary_gradient(matrix: Array, shares: Array, by_shares: Array) -> Array:
    """A function's gradient by a matrix, from its gradient by the stationary distribution `shares`.

    Only the differences within a row have a meaning, since each row must still sum to 1.
    """
    k, potentials = len(matrix), np.array(by_shares, np.float64)
    kernels.find_potentials(_flat(matrix), k, _flat(shares), _scratch(k), potentials)
    return np.outer(shares, potentials)


def likeliest_stationary(counts: Array, firsts: Array, before: Array) -> Array:
    """The matrix A that maximises sum(counts * log A) + firsts @ log(stationary(A)).

    The search starts from `before`, and stays there if that has no unique stationary distribution.
    """
    return _run(kernels.update, counts, firsts, before)[0]


def gradient_as_stationary(counts: Array, firsts: Array, matrix: Array) -> Array:
    """The gradient of what `likeliest_stationary` maximises, up to a constant in each row."""
    gradient, has_trouble = _run(kernels.gradient, counts, firsts, matrix)
    if has_trouble:
        raise ValueError(_why_not_unique(matrix))
    return gradient


def _run(kernel: Callback, counts: Array, firsts: Array, matrix: Array) -> tuple[Array, int]:
    k = len(matrix)
    if (found := (counts.shape, firsts.shape)) != ((k, k), (k,)):  # The kernel checks no sizes.
        raise ValueError(f"statistics are of another model: their shapes are {found}")
    result = np.empty((k, k))
    statistics = _flat(counts), _flat(firsts)
    chain = k, _flat(matrix), _scratch(k), np.empty(k), *statistics, result.ravel(), 0
    return result, kernels.run.compiled(kernel.address(), chain)


def _flat(array: Array) -> Array:
    return np.ascontiguousarray(array, np.float64).ravel()


def _scratch(k: int) -> Array:
    return np.empty(kernels.scratch_size(k))
