"""Linear algebra on small C-ordered square matrices, for scalar kernels.

Every inner loop adds a multiple of one row to another, which LLVM can vectorise without changing
the order of a sum.
"""

import math

import numpy as np
from numpy.typing import NDArray

from .arrays import Floats
from .jit import inline, kernel

Matrix = NDArray[np.float64]

_EPSILON = 2.0**-52


@inline
def add_multiple(target: Floats, factor: float, source: Floats, start: int, stop: int) -> None:
    """target[start:stop] += factor * source[start:stop]"""
    # Numba tests a signed index for being negative, which prevents vectorisation.
    for j in range(np.uintp(start), np.uintp(stop)):
        target[j] += factor * source[j]


@kernel
def multiply(left: Matrix, right: Matrix, product: Matrix) -> None:
    """product = left @ right. `product` must be neither of them."""
    width = right.shape[1]
    for i in range(len(left)):
        for j in range(width):
            product[i, j] = 0.0
        for inner in range(len(right)):
            add_multiple(product[i], left[i, inner], right[inner], 0, width)


@kernel
def cholesky(matrix: Matrix, factor: Matrix) -> bool:
    """Write the lower-triangular L with L L' = `matrix`, of which the lower triangle is read.

    `factor` may be `matrix` itself. The result says whether the matrix is finite, and positive
    definite by more than rounding. A pivot that is not positive is replaced by the size of its
    rounding error, so that a nearly singular matrix still gets a usable factor.
    """
    n, is_definite = len(matrix), True
    for j in range(n):  # Column j of L is built in row j, where it is contiguous.
        column, rounding = factor[j], _EPSILON * abs(matrix[j, j])
        for i in range(j, n):
            column[i] = matrix[i, j]
        for earlier in range(j):
            add_multiple(column, -factor[earlier, j], factor[earlier], j, n)
        if not 4 * n * rounding < column[j] < math.inf:
            is_definite = False
        column[j] = root = math.sqrt(column[j] if column[j] > 0 else rounding)
        for i in range(j + 1, n):
            column[i] /= root
    for i in range(n):
        for j in range(i):
            factor[i, j] = factor[j, i]
            factor[j, i] = 0.0
    return is_definite


@kernel
def invert_lower(lower: Matrix, inverse: Matrix) -> None:
    """The inverse of a lower-triangular matrix, by forward substitution.

    `inverse` must not be `lower` itself.
    """
    n = len(lower)
    for i in range(n):
        row = inverse[i]
        for j in range(n):
            row[j] = 1.0 if j == i else 0.0
        for earlier in range(i):
            add_multiple(row, -lower[i, earlier], inverse[earlier], 0, earlier + 1)
        for j in range(i + 1):
            row[j] /= lower[i, i]


@kernel
def gram_of_lower(lower: Matrix, product: Matrix) -> None:
    """product = L' L, for a lower-triangular L. `product` must not be `lower` itself."""
    n = len(lower)
    for i in range(n):
        row = product[i]
        for j in range(i + 1):
            row[j] = 0.0
        for later in range(i, n):
            add_multiple(row, lower[later, i], lower[later], 0, i + 1)
    mirror_lower(product)


@kernel
def mirror_lower(matrix: Matrix) -> None:
    """Copy the lower triangle to the upper one."""
    for i in range(len(matrix)):
        for j in range(i):
            matrix[j, i] = matrix[i, j]


@kernel
def factorise(matrix: Matrix, reciprocals: Floats, tolerance: float) -> float:
    """Factorise a symmetric matrix as U' D U in place, for `solve`. The upper triangle is read.

    The matrix may be singular or indefinite. A pivot is replaced by its absolute value, and one
    under `tolerance` times its diagonal entry is skipped. Returns the least such ratio.
    """
    n, least = len(matrix), 1.0
    for j in range(n):
        reciprocals[j] = abs(matrix[j, j])
    for j in range(n):
        size, pivot = reciprocals[j], abs(matrix[j, j])
        least = min(least, pivot / size) if size else least
        reciprocals[j] = 1 / pivot if pivot > tolerance * size + 1e-305 else 0.0
        for i in range(j + 1, n):
            if matrix[j, i]:
                add_multiple(matrix[i], -matrix[j, i] * reciprocals[j], matrix[j], i, n)
    return least


@kernel
def solve(factor: Matrix, reciprocals: Floats, vector: Floats) -> None:
    """Solve in place with the results of `factorise`. The unknown of a skipped pivot becomes 0."""
    n = len(factor)
    for j in range(n):
        add_multiple(vector, -vector[j] * reciprocals[j], factor[j], j + 1, n)
    for j in range(n - 1, -1, -1):
        for later in range(j + 1, n):
            vector[j] -= factor[j, later] * vector[later]
        vector[j] *= reciprocals[j]
