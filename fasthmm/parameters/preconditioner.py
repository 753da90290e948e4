"""A part's exact gradient and information at one point, for the quasi-Newton method."""

from typing import NamedTuple

import numpy as np

from ..data.checks import Array


class Preconditioner(NamedTuple):
    """The factored information matrix and the Newton step of a part, in its coordinates.

    The coordinates form rows of M entries, and the information between different rows is 0. A row
    times its factor is in *local coordinates*, where the complete-data information is the identity
    matrix. See kernels/fitting/preconditioning.py.
    """

    is_free: Array
    """(rows, M): which entries a fit may change."""
    factors: Array
    """(rows, M, M). A row's information is `factor @ factor.T`."""
    inverses: Array
    """The inverses of `factors`. Neither matrix mixes a free entry with a fixed one."""
    newton_step: Array
    """The Newton step of each free entry in local coordinates, where it equals the gradient."""

    @classmethod
    def of(cls, gradient: Array, information: Array) -> "Preconditioner":
        """One row of coordinates that are all free. The information may be singular."""
        diagonal = information.diagonal()
        factor = np.linalg.cholesky(
            information + np.diag(np.where(diagonal > 0, 1e-10 * diagonal, 1.0))
        )
        inverse = np.linalg.inv(factor.T).T  # LU needs no pivoting on a triangle.
        return cls(np.ones((1, len(factor)), bool), factor[None], inverse[None], inverse @ gradient)

    def change(self) -> Array:
        """The Newton step as a change in the parameter's rows."""
        rows = np.zeros(self.is_free.shape)
        rows[self.is_free] = self.newton_step
        return np.where(self.is_free, (rows[:, None] @ self.inverses)[:, 0], 0.0)
