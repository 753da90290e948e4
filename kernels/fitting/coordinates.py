"""Coordinates in which a parameter has no bounds, for each range of values.

| Range               | Coordinate                                                              |
|---------------------|-------------------------------------------------------------------------|
| REAL                | The value                                                               |
| ANGLE               | The value, plus the whole turns that bring it nearest to a given angle  |
| POSITIVE            | Its logarithm                                                           |
| NON_NEGATIVE        | Its square root, which stabilises a count's variance and is finite at 0 |
| DISTRIBUTION        | The square root too. Each row is normalised when it is decoded          |
| PROBABILITY         | The arcsine of its square root                                          |
| COVARIANCE          | The rows of the Cholesky factor over their diagonal entries, and on the |
|                     | diagonal the logarithms of those. A change of units only shifts these   |

Arrays are flat. `columns` is the length of a parameter's last axis. A fixed entry has no
coordinate, and a covariance is either wholly fixed or wholly free.
"""

import math

import numpy as np
from numba.extending import register_jitable

from ..machine.arrays import Flags, Floats, rest
from ..machine.jit import SharedKernel, inline, kernel

REAL, ANGLE, POSITIVE, NON_NEGATIVE, DISTRIBUTION, PROBABILITY, COVARIANCE = range(7)

_LARGEST_LOG = 700.0


@register_jitable(_nrt=False)
def has_absorbing_bound(kind: int) -> bool:
    """Whether values of this range may reach 0, which EM's multiplications cannot leave."""
    return NON_NEGATIVE <= kind <= PROBABILITY


@inline
def wrapped(angle: float) -> float:
    """The equivalent angle between -pi and pi."""
    return angle - 2 * math.pi * np.rint(angle / (2 * math.pi))


@inline
def _bounded_exp(x: float, largest: float) -> float:
    return math.exp(min(max(x, -largest), largest))


@kernel
def _factorise(matrix: Floats, d: int, coordinates: Floats) -> None:
    """Write the coordinates of one covariance. They are NaN if it is not positive definite."""
    for i in range(d):
        row = rest(coordinates, i * d)
        for j in range(i + 1):
            left = matrix[i * d + j]
            for m in range(j):
                left -= row[m] * coordinates[j * d + m]
            row[j] = math.sqrt(left) if i == j else left / coordinates[j * d + j]
    for i in range(d):
        row, scale = rest(coordinates, i * d), coordinates[i * d + i]
        for j in range(d):
            row[j] = row[j] / scale if j < i else math.log(scale) if j == i else 0.0


@kernel
def _multiply_out(coordinates: Floats, d: int, matrix: Floats) -> None:
    """Write the covariance that has these coordinates. This inverts `_factorise`."""
    for i in range(d):
        scale = _bounded_exp(coordinates[i * d + i], _LARGEST_LOG / 2)
        for j in range(i + 1):
            total = coordinates[i * d + j] if j < i else 1.0
            for m in range(j):
                total += coordinates[i * d + m] * coordinates[j * d + m]
            total *= scale * _bounded_exp(coordinates[j * d + j], _LARGEST_LOG / 2)
            matrix[i * d + j] = matrix[j * d + i] = total


@SharedKernel
def to_coordinates(
    kind: int, columns: int, values: Floats, near: Floats, fixed: Flags, coordinates: Floats
) -> int:
    """Write the coordinates of the free entries, and return how many they are."""
    n = 0
    if kind == COVARIANCE:
        while n < len(values) and not fixed[0]:
            _factorise(rest(values, n), columns, rest(coordinates, n))
            n += columns * columns
        return n
    for cell in range(len(values)):
        if fixed[cell]:
            continue
        x = values[cell]
        if kind == ANGLE:
            x = near[cell] + wrapped(x - near[cell])
        elif kind == POSITIVE:
            x = math.log(x)
        elif kind == PROBABILITY:
            x = math.asin(math.sqrt(x))
        elif kind != REAL:
            x = math.sqrt(x)
        coordinates[n] = x
        n += 1
    return n


@SharedKernel
def from_coordinates(
    kind: int, columns: int, coordinates: Floats, fixed: Flags, values: Floats
) -> int:
    """Write the free entries, and return how many they are. The caller normalises distributions."""
    n = 0
    if kind == COVARIANCE:
        while n < len(values) and not fixed[0]:
            _multiply_out(rest(coordinates, n), columns, rest(values, n))
            n += columns * columns
        return n
    for cell in range(len(values)):
        if fixed[cell]:
            continue
        x = coordinates[n]
        if kind == ANGLE:
            x = wrapped(x)
        elif kind == POSITIVE:
            x = _bounded_exp(x, _LARGEST_LOG)
        elif kind == PROBABILITY:
            x = math.sin(x) ** 2
        elif kind != REAL:
            x = x * x
        values[cell] = x
        n += 1
    return n
