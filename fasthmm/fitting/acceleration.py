"""The quickest safe way to the top, for one model or many. See kernels/quasi_newton.py."""

from collections.abc import Callable

import numpy as np

from ..checks import Array
from ..kernels import quasi_newton
from ..kernels.quasi_newton import FLAT, LEAP, PLAIN
from ..parameters.preconditioner import Preconditioner

__all__ = ["EAGER", "FLAT", "LEAP", "ONSET", "PLAIN", "Accelerator"]

ONSET = 2e-3
"""The gain for each observation under which leaps begin. Before that, EM is still choosing its
maximum, and a leap might land under another."""

EAGER = 0.1
"""The same for a search, to which one start's maximum is as good as another's."""

_LARGE = 100_000  # coordinates, beyond which fewer steps are remembered

Conversion = Callable[[Array], Array]


class Accelerator:
    """Chooses the steps of `n` models that have `size` coordinates each.

    After each pass, a model that took a PLAIN step, or whose LEAP raised its objective, has
    `arrived`. The others `retreat`. Arrays have a row for each of `rows`, and are C-ordered.
    """

    def __init__(self, n: int, size: int, onset: float = ONSET) -> None:
        self.size, self.onset = size, onset
        self._depth = quasi_newton.MOST_PAIRS if size <= _LARGE else 3
        vectors = quasi_newton.FIRST_PAIR + 2 * self._depth
        self.states = np.zeros((n, quasi_newton.N_SCALARS + vectors * size))
        """All that it remembers. A row of zeros starts afresh."""
        self._factors = np.empty(2 * quasi_newton.MOST_PAIRS)

    def arrived(
        self,
        rows: Array,
        objectives: Array,
        amounts: Array,
        points: Array,
        updates: Array,
        spreads: Array,
        counts: Array,
        tol: float,
        preconditioned: tuple[slice, Preconditioner] | None = None,
    ) -> Array:
        """The kind of each one's next step. The destination of a LEAP replaces its point.

        `amounts` are the numbers of observations, and `updates` the coordinates after the M-step.
        `counts` observations bear on each coordinate, and one alone would tell it to its `spreads`.
        For a single model, the coordinates in one slice may be `preconditioned`. The step is then
        chosen in the preconditioner's local coordinates, from its gradient instead of the M-step.
        """
        kinds, information = np.empty(len(rows), np.intp), counts / (spreads * spreads)
        if preconditioned:
            place, local = preconditioned
            self._convert(points, place, local.to_local, local.gradients_to_local)
            updates, spreads = updates.copy(), spreads.copy()
            updates[place] = points[place] + local.newton_step
            information[place], spreads[place] = 1.0, np.inf
        vectors = points.ravel(), updates.ravel(), information.ravel(), spreads.ravel()
        settings = self._depth, tol, self.onset, self._factors
        quasi_newton.propose.compiled(
            self.states.ravel(), rows, objectives, amounts, *vectors, *settings, kinds
        )
        if preconditioned:
            self._convert(points, place, local.from_local, local.gradients_from_local)
        return kinds

    def _convert(
        self, point: Array, place: slice, of_steps: Conversion, of_gradients: Conversion
    ) -> None:
        """Change some coordinates of the point and of all remembered vectors, in place."""
        vectors = self.states[0, quasi_newton.N_SCALARS :].reshape(-1, self.size)[:, place]
        is_gradient = np.zeros(len(vectors), bool)
        is_gradient[quasi_newton.GRADIENT] = is_gradient[quasi_newton.FIRST_PAIR + 1 :: 2] = True
        vectors[is_gradient] = of_gradients(vectors[is_gradient])
        vectors[~is_gradient] = of_steps(vectors[~is_gradient])
        point[place] = of_steps(point[None, place])[0]

    def retreat(self, rows: Array, objectives: Array) -> tuple[Array, Array]:
        """The kinds and the destinations of the steps to try instead."""
        kinds, points = np.empty(len(rows), np.intp), np.empty((len(rows), self.size))
        states = self.states.ravel()
        quasi_newton.retreat.compiled(states, rows, objectives, points.ravel(), self._depth, kinds)
        return kinds, points
