"""Arrays of wide numbers, whose last axis holds the limbs. See kernels/recursions/extreme.py."""

import math

import numpy as np
from numpy.typing import DTypeLike

from ...data.checks import Array
from ...data.limits import allocate
from ...kernels.recursions.extreme import RADIX


def empty(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    return allocate("the working memory for extreme values", shape, dtype)


def size_of(values: Array) -> float:
    """The largest finite magnitude."""
    return float(np.abs(values).max(initial=0.0, where=values > -np.inf))


def limbs_for(size: float, n_terms: int) -> int:
    """How many limbs hold a sum of so many terms of this size."""
    return 2 + int((math.log2(size + 1) + math.log2(n_terms)) // math.log2(RADIX))


def widen(values: Array, n_limbs: int) -> Array:
    """Floats as wide numbers, exactly."""
    numbers = empty((*values.shape, n_limbs))
    rest = np.where(values > -np.inf, values, 0.0)
    for limb in range(n_limbs - 1, 0, -1):
        unit = RADIX ** (limb - 1)
        numbers[..., limb] = np.trunc(rest / unit) * unit
        rest -= numbers[..., limb]
    numbers[..., 0] = rest
    numbers[values == -np.inf, -1] = -np.inf
    return numbers


def rounded(numbers: Array) -> Array:
    """Return wide numbers as floats, adding the highest limbs first so that they cancel exactly."""
    total = numbers[..., -1].copy()
    for limb in range(numbers.shape[-1] - 2, -1, -1):
        total += numbers[..., limb]
    return total


def below_peak(numbers: Array) -> Array:
    """Return wide numbers (T, K, limbs) as floats (T, K), minus the largest of each row."""
    rows, floats = np.arange(len(numbers)), rounded(numbers)
    # Rounding may pick the wrong maximum, but each iteration resolves about 50 more bits.
    while True:
        numbers = numbers - numbers[rows, floats.argmax(1), None]
        floats = rounded(numbers)
        if not (floats > 0).any():
            return floats
