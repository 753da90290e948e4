"""Turning what users pass into checked arrays, or into errors that name the cause."""

import math
import operator
import os
import reprlib
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import TooLargeError
from .kernels.tables import ROUNDING, are_distributions

Array = NDArray[Any]

TYPED_ROUNDING = 0.005
"""How far from 1 a sum of probabilities may be: 0.333 three times is fine, 0.33 is not."""

READABLE = frozenset(map(np.dtype, np.typecodes["AllInteger"] + "fd"))

_MASKLESS = frozenset({int, float, bool, np.ndarray, *(dtype.type for dtype in READABLE)})
_ENCODE = "Encode text or categories as integers first, as np.unique(..., return_inverse=True) does"

_MEMORY = (
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
)


def has_masks(value: Any) -> bool:
    """NumPy drops the masks of arrays within a list."""
    if not isinstance(value, (list, tuple)):
        return isinstance(value, np.ma.MaskedArray)
    return not set(map(type, value)) <= _MASKLESS and any(map(has_masks, value))


def _unmasked(name: str, value: Any) -> Any:
    if not isinstance(value, np.ma.MaskedArray):
        return [numbers(name, item) for item in value]
    if not np.ma.is_masked(value):
        return value
    return np.ma.filled(value.astype(np.result_type(value.dtype, np.float32)), np.nan)


def _from_objects(name: str, array: Array) -> Array:
    if pandas := sys.modules.get("pandas"):  # its NA is no float
        array = np.where(pandas.isna(array), np.nan, array)
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        item = next((x for x in array.flat if _is_no_float(x)), array)
    if not array.ndim and isinstance(item, Iterable):
        found = f"a {type(item).__name__}"
        raise TypeError(f"{name} must be an array or a list, not {found}: pass list({name})")
    raise TypeError(f"{name} must hold real numbers, not {reprlib.repr(item)}. {_ENCODE}")


def _is_no_float(item: Any) -> bool:
    try:
        float(item)
    except (TypeError, ValueError, OverflowError):
        return True
    return False


def numbers(name: str, value: Any) -> Array:
    """An array that the kernels can read, copied only if need be. Missing values become NaN."""
    if type(value) is np.ndarray and value.dtype in READABLE:
        return value
    value = _unmasked(name, value) if has_masks(value) else value
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"{name} must be a rectangular array: its rows differ in length"
        ) from error
    kind = array.dtype.kind
    if kind == "b":
        return array.view(np.uint8)
    if kind in "iuf":
        return array if array.dtype in READABLE else array.astype(np.float64)
    if kind == "O":
        return _from_objects(name, array)
    found = f"{array.dtype} values" if array.ndim else type(value).__name__
    raise TypeError(f"{name} must hold real numbers, not {found}. {_ENCODE}")


def require(name: str, array: Array, is_valid: Array, expected: str) -> None:
    if is_valid.size and not is_valid.item(is_valid.argmin()):  # quicker than all()
        place = np.unravel_index(np.argmin(is_valid), is_valid.shape)
        index = f"[{', '.join(map(str, place))}]" if place else ""
        raise ValueError(f"{name}{index} is {array[place]}, but it must be {expected}")


def read_only(array: Array) -> Array:
    array.setflags(write=False)
    return array


def _shaped(name: str, value: Any, axes: str) -> Array:
    array = numbers(name, value).astype(np.float64, "C")
    if array.ndim != axes.count(",") + 1 or not array.size:
        raise ValueError(f"{name} must have the shape ({axes}), none of it 0, not {array.shape}")
    return array


def parameter(name: str, value: Any, axes: str) -> Array:
    """A finite, read-only float64 copy with the named axes, such as "K, D"."""
    array = _shaped(name, value, axes)
    require(name, array, np.isfinite(array), "finite")
    return read_only(array)


def row_sums(name: str, array: Array, elsewhere: Array | float = 0.0) -> Array:
    """Check that each row, with the probability that lies `elsewhere`, sums to about 1."""
    require(name, array, array >= 0, "a probability, 0 or more")
    sums: Array = array.sum(-1) + elsewhere
    errors = abs(sums - 1)
    worst = errors.max(initial=0)
    if worst > 1e-6 and array.ndim > 1:
        by_columns = abs(array.sum(-2) + (elsewhere if np.ndim(elsewhere) else 0) - 1).max()
        if by_columns <= (TYPED_ROUNDING if worst > TYPED_ROUNDING else 1e-9):
            raise ValueError(
                f"the columns of {name} sum to 1, but its rows must: it looks transposed. "
                f"Pass {name}.T, so that row i is the distribution for state i"
            )
    if worst > TYPED_ROUNDING:
        place = np.unravel_index(np.argmax(errors > TYPED_ROUNDING), errors.shape)
        what = f"row {', '.join(map(str, place))} of {name}" if place else name
        what += ", with its `end`," if np.ndim(elsewhere) else ""
        raise ValueError(f"{what} sums to {sums[place]:.6g}, but it must sum to 1: normalise it")
    return np.where(errors > ROUNDING, sums, 1.0)


def distributions(name: str, value: Any, axes: str) -> Array:
    """A `parameter` whose last axis holds probabilities that sum to 1."""
    array = _shaped(name, value, axes)
    if not are_distributions.compiled(array.ravel(), array.shape[-1]):
        array /= row_sums(name, parameter(name, array, axes))[..., None]
    return read_only(array)


def count(name: str, value: Any, least: int = 0) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def whole_numbers(name: str, value: Any, least: int = 0) -> Array:
    """A one-dimensional array of integers."""
    array = numbers(name, value)
    if array.ndim != 1:
        raise ValueError(f"{name} must be a list of whole numbers, not of shape {array.shape}")
    is_valid = array >= least
    if array.dtype.kind != "i":
        is_valid &= (array < 2.0**53) & (array == np.floor(array))
    require(name, array, is_valid, f"a whole number, {least} or more")
    return np.ascontiguousarray(array, dtype=np.intp)


def require_room(what: str, size: float) -> None:
    """Refuse at once what would get the process killed."""
    if size > _MEMORY:
        raise TooLargeError(
            f"{what} would take {size / 1e9:,.1f} GB, and this machine has "
            f"{_MEMORY / 1e9:,.1f} GB of memory. Ask for less at a time"
        )


def allocate(what: str, shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """An empty array of 8-byte items."""
    if (size := 8 * math.prod(shape)) > _MEMORY:
        require_room(f"{what} of shape {shape}", size)
    return np.empty(shape, dtype)
