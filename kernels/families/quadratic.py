"""An objective that is known to second order in the coefficients of some linear predictors.

The objective is a sum of B independent blocks. A block has N = J F coefficients: J linear
predictors, each with an intercept and R slopes, so F = 1 + R. The derivatives are for the features
[1, inputs - centres], which keeps them precise when the inputs are far from 0.
"""

from typing import Any

from ..driver.tile import copy
from ..machine.algebra import add_multiple, factorise, solve
from ..machine.arrays import Flags, Floats, rest
from ..machine.jit import SharedKernel, kernel
from .layout import Layout

EXPANSION = Layout(
    point="B, N",  # the coefficients at which the derivatives were taken
    gradient="B, N",
    information="B, N, N",
    centres="R",
    design="F, F",  # the weighted sums of the features' products
)
SCRATCH = Layout(matrix="N, N", reciprocals="N", step="N")

view_expansion, _view_scratch = EXPANSION.viewer(), SCRATCH.viewer()

LONGEST_RESPONSE = 4.0
"""An observation's curvature is raised to at least its score over this.

Far from the maximum the true curvature may vanish, and Newton's step would have no bound. Any
curvature leads to the same maximum, and standard errors use only the gradient.
"""

LEAST_CURVATURE = 1e-11
"""Newton's step takes each observation to have this much more curvature.

Under separation the information vanishes, and the steps would otherwise grow without bound.
"""

_COLLINEAR = 1e-11  # A feature is redundant if earlier ones leave this share of its information.


@kernel
def _centred_gradient(found: Any, b: int, values: Floats, slopes: Floats) -> None:
    """Write block b's gradient at its coefficients `values`."""
    size, f = found.point.shape[1], len(found.design)
    copy(found.gradient[b], slopes, size)
    for n in range(size):
        change = values[n] - found.point[b, n] if values[n] != found.point[b, n] else 0.0
        if change:
            add_multiple(slopes, -change, found.information[b, n], 0, size)
        if change and n % f:
            shift = change * found.centres[n % f - 1]
            add_multiple(slopes, -shift, found.information[b, n - n % f], 0, size)


@SharedKernel
def write_gradient(
    flat: Floats, n_blocks: int, size: int, r: int, values: Floats, gradient: Floats
) -> None:
    """Write the gradient at `values`, by the coefficients of the inputs as they are."""
    found = view_expansion(flat, B=n_blocks, N=size, R=r, F=r + 1)
    for b in range(n_blocks):
        slopes = rest(gradient, b * size)
        _centred_gradient(found, b, rest(values, b * size), slopes)
        for first in range(0, size, r + 1):
            add_multiple(rest(slopes, first + 1), slopes[first], found.centres, 0, r)


@kernel
def _uncentre(found: Any, first: int, work: Any) -> None:
    """Take the derivatives of the predictor that begins at `first` by its uncentred features."""
    size = len(work.step)
    for c, centre in enumerate(found.centres):
        work.step[first + 1 + c] += centre * work.step[first]
        add_multiple(work.matrix[first + 1 + c], centre, work.matrix[first], 0, size)
    for row in work.matrix:
        add_multiple(rest(row, first + 1), row[first], found.centres, 0, len(found.centres))


@SharedKernel
def maximise(
    flat: Floats, n_blocks: int, size: int, r: int, fixed: Flags, values: Floats, scratch: Floats
) -> None:
    """Move the `values` that are not `fixed` to the quadratic's maximum, which is Newton's step.

    The coefficient of a redundant feature keeps its value.
    """
    found = view_expansion(flat, B=n_blocks, N=size, R=r, F=r + 1)
    work = _view_scratch(scratch, N=size)
    for b in range(n_blocks):
        own, is_fixed = rest(values, b * size), rest(fixed, b * size)
        _centred_gradient(found, b, own, work.step)
        for n in range(size):
            copy(found.information[b, n], work.matrix[n], size)
            own_predictor = rest(work.matrix[n], n - n % (r + 1))
            add_multiple(own_predictor, LEAST_CURVATURE, found.design[n % (r + 1)], 0, r + 1)
        for first in range(0, size, r + 1):
            if is_fixed[first]:  # A fixed intercept is that at inputs of 0.
                _uncentre(found, first, work)
        for n in range(size):
            for other in range(size if is_fixed[n] else 0):
                work.matrix[n, other] = work.matrix[other, n] = 0.0
        factorise(work.matrix, work.reciprocals, _COLLINEAR)
        solve(work.matrix, work.reciprocals, work.step)
        for n in range(size):
            own[n] += work.step[n]
            if n % (r + 1) and not is_fixed[n - n % (r + 1)]:
                own[n - n % (r + 1)] -= work.step[n] * found.centres[n % (r + 1) - 1]
