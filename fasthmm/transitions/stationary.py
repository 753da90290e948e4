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
    """Return the closed classes: the sets of communicating states that the chain never leaves."""
    if transitions.min() > 0:
        return [np.arange(len(transitions))]
    labels, closed = closed_labels(transitions)
    return sorted((np.flatnonzero(labels == label) for label in closed), key=lambda s: s[0])


def stationary(matrix: Array) -> Array:
    """Return the distribution p for which p @ matrix = p. Raise an error if it is not unique."""
    k = len(matrix)
    shares = np.empty(k)
    chain = k, _flat(matrix), _scratch(k), shares, NO_FLOATS, NO_FLOATS, NO_FLOATS, 0
    if kernels.run.compiled(kernels.solve.address(), chain):
        raise ValueError(_why_not_unique(matrix))
    return shares


def _why_not_unique(matrix: Array) -> str:
    first, *others = closed_classes(matrix)
    if not others:
        return (
            "this chain has no stationary distribution, because the entries of its transition "
            "matrix are not probabilities"
        )
    return not_unique(len(others) + 1, first[0], others[0][0])


def not_unique(n_classes: int, first: int, second: int) -> str:
    """Return the message for a chain with several closed classes, given a state of two of them."""
    return (
        f"this chain has no unique stationary distribution, because it has {n_classes:,} closed "
        f"classes (sets of states that it never leaves). One contains state {first} and another "
        f"contains state {second}. Use forecast for the distribution that follows from a given "
        "start"
    )


def stationary_gradient(matrix: Array, shares: Array, by_shares: Array) -> Array:
    """Convert a gradient with respect to the stationary distribution to one for the matrix.

    `shares` is the stationary distribution, and `by_shares` is the gradient with respect to it.
    Only the differences within a row of the result are meaningful, because each row must sum to 1.
    """
    k, potentials = len(matrix), np.array(by_shares, np.float64)
    kernels.find_potentials(_flat(matrix), k, _flat(shares), _scratch(k), potentials)
    return np.outer(shares, potentials)


def likeliest_stationary(counts: Array, firsts: Array, before: Array) -> Array:
    """Return the matrix A that maximises sum(counts * log A) + firsts @ log(stationary(A)).

    The search starts from the matrix `before`, which is returned unchanged if it has no unique
    stationary distribution.
    """
    return _run(kernels.update, counts, firsts, before)[0]


def gradient_as_stationary(counts: Array, firsts: Array, matrix: Array) -> Array:
    """Return the gradient of the objective of `likeliest_stationary`, up to a constant per row."""
    gradient, status = _run(kernels.gradient, counts, firsts, matrix)
    if status:
        raise ValueError(_why_not_unique(matrix))
    return gradient


def _run(kernel: Callback, counts: Array, firsts: Array, matrix: Array) -> tuple[Array, int]:
    k = len(matrix)
    if (found := (counts.shape, firsts.shape)) != ((k, k), (k,)):  # The kernel checks no sizes.
        raise ValueError(
            f"the statistics come from another model: their shapes are {found}, but this model has "
            f"{k} states. Compute the statistics with the model that you are updating"
        )
    result = np.empty((k, k))
    statistics = _flat(counts), _flat(firsts)
    chain = k, _flat(matrix), _scratch(k), np.empty(k), *statistics, result.ravel(), 0
    return result, kernels.run.compiled(kernel.address(), chain)


def _flat(array: Array) -> Array:
    return np.ascontiguousarray(array, np.float64).ravel()


def _scratch(k: int) -> Array:
    return np.empty(kernels.scratch_size(k))
