"""Choosing a quasi-Newton step in coordinates where the transitions have unit information.

The quasi-Newton method otherwise infers the gradient from the M-step, and takes the information to
be diagonal. Both are wrong for a regression whose M-step is a shortened Newton step.
"""

import math

from ..machine.arrays import Floats, rest
from ..machine.jit import Callback, kernel
from .quasi_newton import FIRST_PAIR, GRADIENT, N_SCALARS
from .workspace import Preconditioner, Run


@kernel
def _multiply(local: Preconditioner, matrices: Floats, is_transposed: bool, vector: Floats) -> None:
    """Replace the free entries of each row by their product with that row's matrix."""
    m, vector = len(local.scratch), rest(vector, local.first_coordinate)
    for row in range(len(local.is_free) // m):
        is_free, matrix, n = rest(local.is_free, row * m), rest(matrices, row * m * m), 0
        for i in range(m):
            local.scratch[i] = vector[n] if is_free[i] else 0.0
            n += is_free[i]
        for j in range(m):
            if is_free[j]:
                vector[0] = 0.0
                for i in range(m):
                    vector[0] += (
                        local.scratch[i] * matrix[j * m + i if is_transposed else i * m + j]
                    )
                vector = rest(vector, 1)


@kernel
def _convert(run: Run, of_steps: Floats, of_gradients: Floats) -> None:
    """Change the coordinates of the point, and of every vector in the memory.

    Points and steps are multiplied by `of_steps`, and gradients by `of_gradients` transposed.
    """
    local, size = run.preconditioner, run.layout.n_coordinates
    for n in range(FIRST_PAIR + 2 * run.work.depth):
        is_gradient = n == GRADIENT or (n > FIRST_PAIR and (n - FIRST_PAIR) % 2 == 1)
        vector = rest(run.memory, N_SCALARS + n * size)
        _multiply(local, of_gradients if is_gradient else of_steps, is_gradient, vector)
    _multiply(local, of_steps, False, run.point)


@Callback
def enter(run: Run) -> None:
    """Change to the local coordinates, and use the Newton step in place of the M-step's."""
    local = run.preconditioner
    _convert(run, local.factors, local.inverses)
    for n in range(len(local.newton_step)):
        at = local.first_coordinate + n
        run.updated_point[at] = run.point[at] + local.newton_step[n]
        run.information[at], run.spreads[at] = 1.0, math.inf


@Callback
def leave(run: Run) -> None:
    """Change back from the local coordinates."""
    _convert(run, run.preconditioner.inverses, run.preconditioner.factors)
