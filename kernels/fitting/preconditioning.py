"""Choosing a quasi-Newton step in coordinates where the transitions have unit information.

The quasi-Newton method otherwise infers the gradient from the M-step, and takes the information to
be diagonal. Both are wrong for a regression whose M-step is a shortened Newton step.
"""

import math

from ..machine.jit import Callback, kernel
from ..machine.structs import Floats, rest
from .quasi_newton import FIRST_PAIR, GRADIENT, N_SCALARS
from .workspace import Preconditioner, Run


@kernel
def _multiply(own: Preconditioner, matrices: Floats, is_transposed: bool, vector: Floats) -> None:
    """Replace the free entries of each row by their product with that row's matrix."""
    m, vector = len(own.scratch), rest(vector, own.first_coordinate)
    for row in range(len(own.is_free) // m):
        is_free, matrix, n = rest(own.is_free, row * m), rest(matrices, row * m * m), 0
        for i in range(m):
            own.scratch[i] = vector[n] if is_free[i] else 0.0
            n += is_free[i]
        for j in range(m):
            if is_free[j]:
                vector[0] = 0.0
                for i in range(m):
                    vector[0] += own.scratch[i] * matrix[j * m + i if is_transposed else i * m + j]
                vector = rest(vector, 1)


@kernel
def _convert(run: Run, of_steps: Floats, of_gradients: Floats) -> None:
    """Change the coordinates of the point, and of every vector in the memory."""
    own, size = run.preconditioner, run.layout.n_coordinates
    for n in range(FIRST_PAIR + 2 * run.work.depth):
        is_gradient = n == GRADIENT or (n > FIRST_PAIR and (n - FIRST_PAIR) % 2 == 1)
        vector = rest(run.memory, N_SCALARS + n * size)
        _multiply(own, of_gradients if is_gradient else of_steps, is_gradient, vector)
    _multiply(own, of_steps, False, run.point)


@Callback
def enter(run: Run) -> None:
    """Go to the local coordinates, where the Newton step stands in for the M-step."""
    own = run.preconditioner
    _convert(run, own.factors, own.inverses)
    for n in range(len(own.newton_step)):
        at = own.first_coordinate + n
        run.updated_point[at] = run.point[at] + own.newton_step[n]
        run.information[at], run.spreads[at] = 1.0, math.inf


@Callback
def leave(run: Run) -> None:
    _convert(run, run.preconditioner.inverses, run.preconditioner.factors)
