"""Coefficients on centred, whitened features, which do not depend on origins or units."""

from typing import NamedTuple

import numpy as np

from ..data.checks import Array

# A residual variance under this share of the column's variance is only rounding error.
_CANCELLED = 1e-13
_ROUNDING = 1e-15  # the relative error of a stored value


def cholesky_in_order(means: Array, covariance: Array, errors: Array | float = 0.0) -> Array:
    """The lower Cholesky factor of the covariance of some columns, which may be singular.

    A column that is constant, or that follows from earlier ones, has 0 on the diagonal. `errors`
    bounds any further rounding error of the variances.
    """
    factor = np.zeros(covariance.shape)
    least = _CANCELLED * covariance.diagonal() + (_ROUNDING * means) ** 2 + errors
    for n in range(len(factor)):
        left = covariance[n:, n] - factor[n:, :n] @ factor[n, :n]
        if left[0] > least[n]:
            factor[n:, n] = left / np.sqrt(left[0])
    return factor


def design_factor(means: Array, covariance: Array, errors: Array | float = 0.0) -> Array:
    """The matrix W of `Parametric._whitening`, for an intercept and columns with these moments.

    A redundant column has 0 on the diagonal.
    """
    matrix = np.eye(1 + len(means))
    matrix[1:, 0], matrix[1:, 1:] = means, cholesky_in_order(means, covariance, errors)
    return matrix


def recentring(shift: Array) -> Array:
    """The matrix that takes the features [1, z] to [1, z + shift]."""
    matrix = np.eye(len(shift) + 1)
    matrix[1:, 0] = shift
    return matrix


def block_diagonal(n: int, block: Array) -> Array:
    """Return the matrix that has `n` copies of the square `block` on its diagonal."""
    return (np.eye(n)[:, None, :, None] * block[:, None]).reshape(n * len(block), n * len(block))


def without_redundant(
    matrix: Array, free: Array, basis: Array | None
) -> tuple[Array, Array | None]:
    """Return the `free` and `basis` of a `Span` without the entries that are not identifiable.

    `matrix` is a `design_factor`. If several entries are collinear, those of the earliest columns
    are kept.
    """
    cells = np.flatnonzero(free)
    changes = 1.0 * (cells[:, None] == np.arange(free.size)) if basis is None else basis.T
    effects = (changes.reshape(-1, len(matrix)) @ matrix).reshape(changes.shape)
    spanned, kept = np.empty((0, free.size)), np.zeros(free.shape, bool)
    for n in np.argsort(cells % len(matrix), kind="stable"):
        rest = effects[n]
        for _ in range(2):  # The second pass of Gram-Schmidt removes the rounding of the first.
            rest = rest - (spanned @ rest) @ spanned
        if (length := np.linalg.norm(rest)) > _CANCELLED * np.linalg.norm(effects[n]):
            spanned, kept.flat[cells[n]] = np.vstack([spanned, rest / length]), True
    return kept, None if basis is None else basis[:, kept[free]]


def _invertible(factor: Array) -> Array:
    """The factor, in which each redundant column is only rescaled by its root mean square."""
    sizes = np.hypot.reduce(factor, 1)
    return factor + np.diag(np.where(sizes > 0, sizes, 1.0) * (factor.diagonal() == 0))


def whitening_matrix(means: Array, covariance: Array) -> Array:
    """The `design_factor`, made invertible."""
    return _invertible(design_factor(means, covariance))


class _Rows(NamedTuple):
    """The rows of a parameter that have the same free entries."""

    places: Array
    """(rows, entries): the indices of these rows' free entries among all the parameter's."""
    factor: Array
    inverse: Array

    @classmethod
    def of(cls, places: Array, design: Array) -> "_Rows":
        """`design` has, for each entry, its effect on the coefficients of the whitened features."""
        upper = np.linalg.qr(design.T).R
        factor = upper.T * np.sign(upper.diagonal())
        return cls(places, factor, np.linalg.inv(factor.T).T)  # LU needs no pivoting on a triangle.


class Whitening:
    """The linear map from a parameter's free entries to coefficients on whitened features.

    Each row is whitened over its own free entries, so the fixed ones never move. All the methods
    work on the last axis. With the `basis` of a `Span`, all the rows are whitened together.
    """

    is_redundant: Array
    """For each coordinate, whether its feature is a linear combination of earlier, free ones."""

    def __init__(self, matrix: Array, free: Array, basis: Array | None = None) -> None:
        free = free.reshape(-1, len(matrix))
        self.is_redundant = (np.logical_and.accumulate(free, 1) & (matrix.diagonal() == 0))[free]
        matrix = _invertible(matrix)
        places = free.cumsum().reshape(free.shape) - 1
        if basis is not None:
            design = basis.T.reshape(-1, *free.shape) @ matrix
            self._groups = [_Rows.of(places[free][None], design.reshape(len(design), -1))]
            return
        self._groups = [
            _Rows.of(places[(free == pattern).all(1)][:, pattern], matrix[pattern])
            for pattern in np.unique(free[free.any(1)], axis=0)
        ]

    def whiten(self, entries: Array) -> Array:
        return self._times(entries, [rows.factor for rows in self._groups])

    def unwhiten(self, coordinates: Array) -> Array:
        return self._times(coordinates, [rows.inverse for rows in self._groups])

    def pull_back(self, gradient: Array) -> Array:
        """Convert a gradient with respect to the free entries into one for the whitened values."""
        return self._times(gradient, [rows.inverse.T for rows in self._groups])

    def _times(self, vector: Array, matrices: list[Array]) -> Array:
        product = np.empty(vector.shape)
        for rows, matrix in zip(self._groups, matrices):
            product[..., rows.places] = vector[..., rows.places] @ matrix
        return product
