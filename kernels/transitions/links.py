"""Copying between a transition matrix and the list of its links."""

from ..machine.jit import SharedKernel
from ..machine.structs import Floats, Indices


@SharedKernel
def pick(matrix: Floats, cells: Indices, zero: float, weights: Floats) -> None:
    """The weights of `Links`."""
    for i, cell in enumerate(cells):
        weights[i] = matrix[cell] if cell < len(matrix) else zero


@SharedKernel
def scatter(counts: Floats, cells: Indices, factors: Floats, matrix: Floats) -> None:
    """The reverse, with a factor for each link if there are any."""
    for i, cell in enumerate(cells):
        if cell < len(matrix):
            matrix[cell] = counts[i] * factors[i] if len(factors) else counts[i]
