"""Categorical and text columns of pandas, polars and pyarrow, as codes and levels.

Each library encodes its own text, which is far quicker than a loop in Python.
"""

from typing import Any, NamedTuple

import numpy as np

from .checks import Array
from .schema import Alphabet
from .symbols import distinct, in_order, joined_codes, places_in

_ARROW_TEXT = ("string", "large_string", "string_view", "binary", "large_binary", "binary_view")


class Categories(NamedTuple):
    codes: Array
    """The index of each row's level, or NaN where the value is missing."""
    levels: Alphabet
    """The declared levels of a categorical column, in order, or the sorted values of text."""
    is_ordered: bool = False
    """Whether the column declares that its levels run from the least to the greatest."""


def categories(column: Any) -> Categories | None:
    """Return the codes and levels of a categorical or text column, or None for any other."""
    if isinstance(dtype := getattr(column, "dtype", None), np.dtype) and dtype.kind != "O":
        return None
    if (array := as_arrow(column)) is not None:
        return _from_arrow(array)
    library = type(column).__module__.partition(".")[0]
    if library == "pandas":
        return _from_pandas(column)
    return _from_polars(column) if library == "polars" else None


def as_arrow(column: Any) -> Any:
    """Return the pyarrow array behind a pyarrow or pandas column, or None if there is none."""
    if hasattr(getattr(column, "dtype", None), "pyarrow_dtype"):
        return getattr(column, "array", column).__arrow_array__()
    return column if type(column).__module__.startswith("pyarrow") else None


def _encoded(indices: Array, values: list[Any], levels: Alphabet) -> tuple[Array, Alphabet]:
    """Convert indices into `values` to codes of `levels`, and return the codes and the levels.

    The code is NaN where the index is -1, or where the value itself is a missing value.
    """
    codes = places_in(levels, np.asarray(indices, np.intp), (*values, None))
    return np.where(codes < 0, np.nan, codes) if (codes < 0).any() else codes, levels


def _declared(indices: Array, values: list[Any], is_ordered: bool) -> Categories:
    """Return the categories of a column whose levels are `values`, in their declared order."""
    return Categories(*_encoded(indices, values, distinct(values)), bool(is_ordered))


def _text(indices: Array, values: list[Any]) -> Categories:
    """Return the categories of a column whose levels are `values`, sorted."""
    return Categories(*_encoded(indices, values, in_order(values)))


def _from_pandas(column: Any) -> Categories | None:
    dtype = column.dtype
    if dtype.name == "category":
        codes = getattr(column, "array", column).codes
        return _declared(codes, dtype.categories.tolist(), dtype.ordered)
    is_text = dtype.name in ("str", "string")
    if dtype.name == "object":
        is_text = set(map(type, column.to_numpy())) == {str}
    if not is_text:
        return None
    indices, values = column.factorize()
    return _text(indices, values.tolist())


def _from_polars(column: Any) -> Categories | None:
    kind = type(column.dtype).__name__
    if kind == "Enum":
        indices = column.to_physical().cast(int).fill_null(-1).to_numpy()
        return _declared(indices, column.dtype.categories.to_list(), is_ordered=True)
    if kind not in ("String", "Categorical"):
        return None
    # Polars may share one set of categories among all the Categorical columns of a process, so the
    # levels are taken from this column's values.
    text = column.cast(str)
    values = text.drop_nulls().unique().to_list()
    if not values:
        return _text(np.full(len(text), -1), values)
    indices = text.replace_strict(values, list(range(len(values))), return_dtype=int)
    return _text(indices.fill_null(-1).to_numpy(), values)


def _from_arrow(array: Any) -> Categories | None:
    kind = str(array.type)
    if kind in _ARROW_TEXT:
        array = array.cast("large_binary" if "binary" in kind else "large_string")
        array = array.combine_chunks() if hasattr(array, "chunks") else array
        return _text(*_dictionary(array.dictionary_encode()))
    if not kind.startswith("dictionary"):
        return None
    chunks = [
        _declared(*_dictionary(chunk), False)[:2] for chunk in getattr(array, "chunks", [array])
    ]
    if not chunks:
        return _text(np.empty(0), [])
    return Categories(*joined_codes(chunks), array.type.ordered)


def _dictionary(array: Any) -> tuple[Array, list[Any]]:
    return array.indices.cast("int64").fill_null(-1).to_numpy(), array.dictionary.to_pylist()
