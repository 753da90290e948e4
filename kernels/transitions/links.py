"""Copying between a transition matrix and the list of its links."""

from ..machine.arrays import Floats, Indices
from ..machine.jit import SharedKernel


@SharedKernel
def pick(matrix: Floats, cells: Indices, zero: float, weights: Floats) -> None:
    """Gather the weights of `Links` from a flat matrix. A cell beyond its end gets `zero`."""
    for i, cell in enumerate(cells):
        weights[i] = matrix[cell] if cell < len(matrix) else zero


@SharedKernel
def scatter(counts: Floats, cells: Indices, matrix: Floats) -> None:
    """Write each link's count to its cell of a flat matrix. A cell beyond its end is skipped."""
    for i, cell in enumerate(cells):
        if cell < len(matrix):
            matrix[cell] = counts[i]
