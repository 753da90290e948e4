"""Converts arguments to checked arrays, and raises errors that name what is invalid."""

import datetime
import operator
import reprlib
from collections.abc import Callable, Iterator, Mapping, MappingView, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

READABLE = frozenset(map(np.dtype, np.typecodes["AllInteger"] + "fd"))

_MASKLESS = frozenset({int, float, bool, str, np.ndarray, *(dtype.type for dtype in READABLE)})
_DATES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def has_masks(value: Any) -> bool:
    """Whether the value is a masked array, or a list with one, whose mask NumPy would drop."""
    if not isinstance(value, (list, tuple)):
        return isinstance(value, np.ma.MaskedArray)
    return not set(map(type, value)) <= _MASKLESS and any(map(has_masks, value))


def _unmasked(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_unmasked(item) for item in value]
    if not np.ma.is_masked(value):
        return value
    if value.dtype.kind in "biuf":
        return np.ma.filled(value.astype(np.result_type(value.dtype, np.float32)), np.nan)
    return np.where(value.mask, None, value.data) if value.dtype.kind in "OSU" else value


def is_table(value: Any) -> bool:
    return hasattr(type(value), "columns") and hasattr(value, "__array__")


def has_one_dtype(table: Any) -> bool:
    """Whether all the table's columns share one `READABLE` dtype, so that it needs no copy."""
    dtypes = set(getattr(table, "dtypes", ()))
    return len(dtypes) == 1 and dtypes <= READABLE


def columns_of(table: Any) -> list[tuple[Any, Any]]:
    """Return the (name, column) pairs of a table.

    Columns are read one at a time, because converting a whole table may turn dates and missing
    values into numbers.
    """
    if hasattr(table, "items"):  # pandas, whose names may repeat
        return list(table.items())
    return [(name, table[name]) for name in getattr(table, "column_names", table.columns)]


def _advice_for_container(name: str, value: Any) -> str | None:
    """Return advice on converting a container that is not an array, or None if there is none."""
    if hasattr(value, "toarray"):
        return f"pass {name}.toarray()"
    if "GroupBy" in type(value).__name__:
        return "pass fh.Sequences.from_table(table, columns, by=...), where by names the id column"
    if hasattr(value, "collect"):
        return f"pass {name}.collect()"
    if isinstance(value, Mapping):
        return _advice_for_mapping(name, next(iter(value.values()), None))
    if isinstance(value, (Iterator, Set, MappingView)):
        return f"pass list({name})"
    return None


def _advice_for_mapping(name: str, first: Any) -> str:
    if isinstance(first, Mapping):
        return (
            f"pass [[{name}[i][j] for j in columns] for i in rows], where rows and columns are "
            "lists of its keys"
        )
    if not hasattr(first, "__len__"):
        return f"pass list({name}.values())"
    return (
        f"if its values are sequences or rows, pass [np.array(v) for v in {name}.values()]. If "
        f"they are columns, pass np.column_stack(list({name}.values()))"
    )


def as_array(name: str, value: Any) -> Array:
    """Convert a value to an array of any dtype, in which masked entries are NaN or None."""
    is_array_like = isinstance(value, (list, tuple, int, float)) or hasattr(value, "__array__")
    if not is_array_like and (advice := _advice_for_container(name, value)):
        raise TypeError(
            f"{name} must be an array or a list, not a {type(value).__name__}: {advice}"
        )
    value = _unmasked(value) if has_masks(value) else value
    if hasattr(type(value), "combine_chunks") and value.null_count:
        # Converting a chunked pyarrow array would give a missing category a value.
        value = value.combine_chunks()
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"{name} must be a rectangular array, but its rows differ in length"
        ) from error
    if array.dtype.kind in "SU" and isinstance(value, (list, tuple)):
        # In an array of strings, any numbers and NaNs in the list would become text too.
        return np.array(value, object)
    return array


def is_date(kind: type) -> bool:
    return issubclass(kind, _DATES) or kind.__name__ == "Period"


def is_number(kind: type) -> bool:
    """Whether this type holds a real number.

    Text and dates do not count, although Python or NumPy would convert some of them to floats.
    """
    is_other = issubclass(kind, (str, bytes, complex, np.ndarray)) or is_date(kind)
    return hasattr(kind, "__float__") and not is_other


def is_missing_type(kind: type) -> bool:
    """Whether this is the type of None, or of one of pandas' missing values."""
    return kind.__name__ in ("NoneType", "NAType", "NaTType")


def _not_a_number_error(name: str, item: Any) -> TypeError:
    """Return the error for an item that is not a real number."""
    shown = reprlib.repr(item.item() if isinstance(item, (np.str_, np.bytes_)) else item)
    if is_date(type(item)):
        return TypeError(
            f"{name} must contain real numbers, not dates or times such as {item}. Leave them out, "
            "or convert them to numbers, for example to days with (dates - dates.min()) / "
            "np.timedelta64(1, 'D')"
        )
    if isinstance(item, (str, bytes)):
        return TypeError(
            f"{name} must contain real numbers, not {shown}. If the text represents numbers, parse "
            "it first. If it represents symbols, encode them as integers, using the same dict for "
            "all data: [codes[s] for s in text]"
        )
    return TypeError(f"{name} must contain real numbers, not {shown}")


def _from_objects(name: str, array: Array) -> Array:
    kinds = set(map(type, array.flat))
    if others := {kind for kind in kinds if not (is_number(kind) or is_missing_type(kind))}:
        raise _not_a_number_error(name, next(item for item in array.flat if type(item) in others))
    if any(map(is_missing_type, kinds - {type(None)})):
        array = np.where(
            np.vectorize(lambda item: is_missing_type(type(item)))(array), np.nan, array
        )
    try:
        return array.astype(np.float64)
    except OverflowError:
        raise _not_a_number_error(
            name, max((n for n in array.flat if type(n) is int), key=abs)
        ) from None


def numbers(name: str, value: Any) -> Array:
    """Return a numeric array that the kernels can read, with NaN for missing values.

    The data is copied only if necessary.
    """
    if type(value) is np.ndarray and value.dtype in READABLE:
        return value
    if is_table(value) and not has_one_dtype(value) and (columns := columns_of(value)):
        return np.stack([numbers(f"column {key!r} of {name}", c) for key, c in columns]).T
    array = as_array(name, value)
    kind = array.dtype.kind
    if kind == "b":
        return array.view(np.uint8)
    if kind in "iuf":
        return array if array.dtype in READABLE else array.astype(np.float64)
    if kind == "O":
        return _from_objects(name, array)
    if not array.size:
        return np.empty(array.shape)
    raise _not_a_number_error(name, array.flat[0])


def first_invalid(is_valid: Array) -> tuple[int, ...] | None:
    """Return the index of the first entry that is false, or None if all entries are true."""
    if not is_valid.size or is_valid.item(first := is_valid.argmin()):  # quicker than all()
        return None
    return tuple(map(int, np.unravel_index(first, is_valid.shape)))


def require(name: str, array: Array, is_valid: Array, expected: str) -> None:
    """Raise a ValueError that names the first entry of `array` where `is_valid` is false."""
    if (place := first_invalid(is_valid)) is not None:
        index = f"[{', '.join(map(str, place))}]" if place else ""
        raise ValueError(f"{name}{index} is {array[place]}, but it must be {expected}")


def require_log_densities(name: str, table: Array, locate: Callable[[int], str]) -> None:
    """Raise a ValueError if a user's log-densities, (T, K), contain NaN or +inf.

    `locate` describes where a row of the table lies in the data.
    """
    if not table.max(initial=0) < np.inf:
        row = int(np.argmin((table < np.inf).all(1)))
        raise ValueError(
            f"{name} is {table[row]} at {locate(row)}, but it must be finite or -inf. Return 0 "
            "for a missing observation (NaN)"
        )


def require_complete(what: str, column: Any, is_missing: Array) -> None:
    """Raise a ValueError that names the first row of a table whose id or time is missing."""
    if is_missing.any():
        raise ValueError(
            f"the {what} in column {column!r} is missing at row {is_missing.argmax()} of the "
            f"table. Fill in the missing {what}s, or drop those rows"
        )


def read_only(array: Array) -> Array:
    array.setflags(write=False)
    return array


def count(name: str, value: Any, least: int = 0) -> int:
    """Check that an argument is an integer of at least `least`, and return it."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def flag(name: str, value: Any) -> bool:
    """Check that an argument is True or False, since `bool` would take "no" for True."""
    if not (isinstance(value, (int, np.integer, np.bool_)) and value in (0, 1)):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def require_list(name: str, value: Any) -> None:
    """Refuse a dict or a set: iterating loses the values of a dict, and a set has no order."""
    if isinstance(value, Mapping) or (isinstance(value, (set, frozenset)) and len(value) > 1):
        raise TypeError(
            f"{name} must be a list, not a {type(value).__name__}, because the order of its items "
            "matters"
        )


def whole_numbers(name: str, value: Any, least: int = 0) -> Array:
    """Check that an argument is a 1-D array of integers of at least `least`, and return it."""
    array = numbers(name, value)
    if array.ndim != 1:
        raise ValueError(
            f"{name} must be a list of whole numbers, but it has the shape {array.shape}"
        )
    is_valid = array >= least
    if array.dtype.kind != "i":
        is_valid &= (array < 2.0**53) & (array == np.floor(array))
    require(name, array, is_valid, f"a whole number, {least} or more")
    return np.ascontiguousarray(array, dtype=np.intp)


def sequence_lengths(lengths: Any, least: int = 0) -> Array:
    """Check the argument `lengths`, and refuse counts that may be out of the sequences' order."""
    array = whole_numbers("lengths", lengths, least)
    if getattr(lengths, "name", None) == "count" and len(array) and np.ptp(array):
        # pandas sorts value_counts by size. Polars, whose Series has no index, shuffles them.
        is_by_size = (np.diff(array) <= 0).all()
        if is_by_size or not hasattr(lengths, "index"):
            raise ValueError(
                "lengths looks like the result of value_counts(), which is not in the order of the "
                "rows, so the data would be split at the wrong places. If the rows of each id are "
                "adjacent, pass ids.value_counts(sort=False).to_numpy() with pandas. If the rows "
                "are in any other order, use fh.Sequences.from_table(table, columns, by=...)"
            )
    return array
