"""Distinguishes a list of sequences from a single array that is written as a nested list."""

from typing import Any

import numpy as np

from .checks import as_array, is_table


class Column(list):
    """The entries of a column of lists. Each is a sequence, even if all have the same length."""


def has_entries(item: Any) -> bool:
    """Whether the item is a container with a length, and not a scalar or a string."""
    is_sized = hasattr(item, "__len__") and getattr(item, "ndim", 1) > 0
    return is_sized and not isinstance(item, (str, bytes))


def _rows(item: Any) -> Any:
    """Convert an array of arrays, which is how Arrow and polars give rows, to a list."""
    is_nested = isinstance(item, np.ndarray) and item.dtype.hasobject and item.ndim == 1
    return item.tolist() if is_nested else item


def is_series(x: Any) -> bool:
    """Whether `x` is one column of pandas, polars or pyarrow."""
    is_column = hasattr(x, "to_list") or hasattr(x, "to_pylist") or hasattr(x, "categories")
    return is_column and not is_table(x)


def column_contents(x: Any) -> Any:
    """Convert a column of lists to a `Column`, and any other column to an array."""
    if not (type(x) is np.ndarray or is_series(x)):
        return x
    array = as_array("a column", x)
    if type(x) is not np.ndarray and array.ndim > 1:  # lists of a fixed size
        return Column(array)
    if array.dtype.hasobject and array.ndim == 1:
        examples = dict(zip(map(type, array), array)).values()
        if any(map(has_entries, examples)):
            return Column(map(_rows, array))
    return array


def is_list_of_sequences(x: Any, step_ndim: int) -> bool:
    """Whether `x` is a list with an item for each sequence, and not one array.

    A rectangular nested list, or a list of single steps, counts as one array. `step_ndim` is the
    number of axes of one step.
    """
    if isinstance(x, Column):
        return True
    if not isinstance(x, (list, tuple)) or not x or not has_entries(x[0]):
        return False
    if not isinstance(x[0], (list, tuple)):
        ndim = 2 if is_table(x[0]) else np.ndim(x[0])
        return ndim > step_ndim or len(x[0]) == 0
    if not all(hasattr(item, "__len__") for item in x):
        return False
    sizes = set(map(len, x))
    if len(sizes) > 1 or (step_ndim > 0 and sizes == {0}):
        return True
    return any(hasattr(item, "shape") for item in x)
