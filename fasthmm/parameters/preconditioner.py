"""Local coordinates in which a part's complete-data information is the identity matrix."""

import numpy as np

from ..checks import Array


class Preconditioner:
    """A part's exact gradient and information at one point, for the quasi-Newton optimiser.

    The optimiser otherwise infers the gradient from the M-step, and takes the information to be
    diagonal. Both are wrong for a regression whose M-step is a shortened Newton step.

    The part has one "real" parameter, whose rows of M entries are independent of each other. The
    methods take and return arrays (n, free entries), which hold n vectors.

    Parameters
    ----------
    is_free : (rows, M)
    factors, inverses : (rows, M, M). A row's information is `factor @ factor.T`, and neither
        matrix mixes a free entry with a fixed one
    newton_step : (rows, M), in the local coordinates, where it equals the gradient
    """

    def __init__(self, is_free: Array, factors: Array, inverses: Array, newton_step: Array) -> None:
        self._is_free, self._factors, self._inverses = is_free, factors, inverses
        self.newton_step = newton_step[is_free]

    def to_local(self, values: Array) -> Array:
        return self._times(values, self._factors)

    def from_local(self, coordinates: Array) -> Array:
        return self._times(coordinates, self._inverses)

    def gradients_to_local(self, gradients: Array) -> Array:
        return self._times(gradients, self._inverses.swapaxes(1, 2))

    def gradients_from_local(self, gradients: Array) -> Array:
        return self._times(gradients, self._factors.swapaxes(1, 2))

    def _times(self, vectors: Array, matrices: Array) -> Array:
        rows = np.zeros((len(vectors), *self._is_free.shape))
        rows[:, self._is_free] = vectors
        return (rows.swapaxes(0, 1) @ matrices).swapaxes(0, 1)[:, self._is_free]
