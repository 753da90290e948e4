"""Forecasts of the state distribution under one dense transition matrix."""

import numpy as np

from ..data.checks import Array
from ..data.limits import allocate

_ENOUGH_FOR_A_PRODUCT = 4096  # With this many numbers, NumPy's overhead no longer matters.


def propagated(first: Array, matrix: Array, steps: int) -> Array:
    """Return the distributions `first` (N, K) and those that follow them, as (N, steps, K).

    While the products are small, the matrix is squared repeatedly, so that each product gives twice
    as many steps as the one before.
    """
    n, k = first.shape
    ahead = allocate("the forecast", (steps, n, k))
    ahead[:1], rows = first, ahead.reshape(-1, k)
    done, stride, power = 1, 1, matrix
    while n and done < steps:
        more, source = min(stride, steps - done), done - stride
        np.matmul(rows[source * n :][: more * n], power, out=rows[done * n :][: more * n])
        done += more
        if done == 2 * stride and stride * first.size < _ENOUGH_FOR_A_PRODUCT and steps > k:
            stride, power = done, power @ power
    return ahead.swapaxes(0, 1)
