"""Reads an array, or a table of any library, as numeric columns with a row for each step."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from .categories import categories
from .checks import Array, columns_of, has_one_dtype, is_date, is_table
from .nesting import Column, column_contents
from .schema import Alphabet, Names
from .symbols import coded, entries, joined_codes, listed, may_be_text


class Columns(NamedTuple):
    values: Array
    """The values as a numeric array of shape (T, D)."""
    names: Names = None
    alphabets: tuple[Alphabet | None, ...] = ()
    """The symbols that each column's codes represent. It is empty if all columns are numeric."""

    def each(self) -> list[tuple[Array, Alphabet | None]]:
        """Return a (values, alphabet) pair for each column."""
        return list(zip(self.values.T, self.alphabets or (None,) * self.values.shape[1]))

    def chosen(self, name: str, wanted: Names) -> "Columns":
        """Return the `wanted` columns in that order, or all of them if either side has no names."""
        if self.names is None or wanted in (None, self.names):
            return self
        places = _places(name, self.names, wanted)
        alphabets = tuple(self.alphabets[n] for n in places) if self.alphabets else ()
        return Columns(self.values[:, places], tuple(self.names[n] for n in places), alphabets)


def column_key(names: Names, place: int) -> str | int:
    """Return a column's name for an error message, or its position if it has no name."""
    return names[place] if names else place


def _places(name: str, names: Sequence[Any], wanted: Names) -> list[int]:
    """Return the positions of the wanted columns among `names`.

    A table with the right number of columns, but none of the wanted names, is read by position.
    """
    if wanted is None or (len(names) == len(wanted) and not set(names) & set(wanted)):
        return list(range(len(names)))
    for column in wanted:
        if names.count(column) != 1:
            found = "more than one column" if column in names else "no column"
            raise ValueError(
                f"{name} has {found} {column!r}. The model reads the columns {listed(wanted)}, and "
                f"{name} has the columns {listed(names, 20)}. Add or rename columns so that each "
                "required name occurs once"
            )
    return [names.index(column) for column in wanted]


def from_row(name: str, row: Any, wanted: Names) -> Array:
    """Read one step as an array (1, D). A row of a table, or a dict, is read by column name."""
    if hasattr(row, "items"):
        keys, values = zip(*row.items())
        row = [values[n] for n in _places(name, keys, wanted)]
    return entries(name, row).reshape(1, -1)


def is_named_row(x: Any, wanted: Names) -> bool:
    """Whether `x` is a dict, or one row of a table, with some of the wanted columns."""
    return hasattr(x, "keys") and not is_table(x) and any(name in x for name in wanted or ())


def by_column(name: str, value: Any, wanted: Names) -> Any:
    """Select the wanted columns of a table, a dict or a row. Return other values unchanged."""
    if is_named_row(value, wanted):
        return from_row(name, value, wanted)[0]
    if wanted is None or not is_table(value):
        return value
    keys = names_in(value)
    chosen = [keys[n] for n in _places(name, keys, wanted)]
    if chosen == keys:
        return value
    return value.select(chosen) if hasattr(type(value), "select") else value[chosen]


class Row:
    """Presents a dict, or one row of a table, as a table with a single row."""

    def __init__(self, row: Any) -> None:
        self._row = row

    @property
    def columns(self) -> list[Any]:
        return list(self._row.keys())

    def __getitem__(self, key: Any) -> Array:
        return np.fromiter([self._row[key]], object)

    def __array__(self, *_: Any, **__: Any) -> Array:
        return np.stack([self[key] for key in self.columns], axis=1)


def side_by_side(parts: Sequence[tuple[Array, Alphabet | None]], names: Names = None) -> Columns:
    """Stack (values, alphabet) pairs as the columns of one table."""
    arrays, alphabets = zip(*parts)
    values = arrays[0][:, None] if len(arrays) == 1 else np.stack(arrays).T
    return Columns(values, names, alphabets if any(alphabets) else ())


def end_to_end(parts: Sequence[Columns], names: Names) -> Columns:
    """Concatenate tables of one width, recoding each column into a single alphabet."""
    parts = [part for part in parts if len(part.values)] or parts[:1]
    if not any(part.alphabets for part in parts):
        return Columns(np.concatenate([part.values for part in parts]), names)
    columns: list[tuple[Array, Alphabet | None]] = []
    for pieces in zip(*(part.each() for part in parts)):
        arrays, alphabets = zip(*pieces)
        columns.append(joined_codes(pieces) if any(alphabets) else (np.concatenate(arrays), None))
    return side_by_side(columns, names)


def from_array(name: str, array: Array, names: Names = None) -> Columns:
    """Convert a (T, D) array to `Columns`, and encode any columns that hold text."""
    if not may_be_text(array) or not array.shape[1]:
        return Columns(array, names)
    return side_by_side([coded(name, column) for column in array.T], names)


def _column_entries(name: str, key: Any, column: Any) -> Array:
    """Return one column of a table as an array. Each row must contain a number or a symbol."""
    array = column_contents(column)
    if isinstance(array, Column):
        raise TypeError(
            f"column {key!r} of {name} contains lists, but each row of a table must be one step. "
            f"If each list is a sequence, pass only that column: {name}[{key!r}]"
        )
    array = np.asarray(array)
    kinds = set(map(type, array[:100])) if array.dtype.hasobject else {array.dtype.type}
    if any(is_date(kind) and kind.__name__ != "NaTType" for kind in kinds):
        raise TypeError(
            f"column {key!r} of {name} contains dates or times, but it must contain numbers or "
            "symbols. To use it as the time column, pass fh.Sequences.from_table(table, columns, "
            f"time={key!r}), where columns names the observations. To use its values, convert them "
            "to numbers, for example to days with (times - times.min()) / np.timedelta64(1, 'D')"
        )
    return entries(f"column {key!r} of {name}", array)


def text_names(keys: Sequence[Any]) -> Names:
    """Return the keys as names if they are distinct strings, and otherwise None.

    A model remembers only such names, and selects the columns of later tables by them.
    """
    is_text = all(isinstance(key, str) for key in keys) and len(set(keys)) == len(keys)
    return tuple(map(str, keys)) if is_text else None


def coded_column(name: str, key: Any, column: Any) -> tuple[Array, Alphabet | None]:
    """Return one column of a table as numbers, with its alphabet if those are codes."""
    if found := categories(column):
        return found.codes, found.levels
    return coded(f"column {key!r} of {name}", _column_entries(name, key, column))


def _wanted_columns(name: str, table: Any, wanted: Names) -> tuple[list[tuple[Any, Any]], Names]:
    columns = columns_of(table)
    if not columns:
        raise ValueError(f"{name} is a table with no columns")
    keys = [key for key, _ in columns]
    columns = [columns[n] for n in _places(name, keys, wanted)]
    return columns, text_names([key for key, _ in columns]) or wanted


def from_table(name: str, table: Any, wanted: Names) -> Columns:
    if has_one_dtype(table) and (names := text_names(table.columns.tolist())) == (wanted or names):
        return Columns(np.asarray(table), names)
    return column_by_column(name, table, wanted)


def column_by_column(name: str, table: Any, wanted: Names) -> Columns:
    """Read the wanted columns of a table one at a time, into a copy.

    For a small table this is quicker than `from_table`, which first asks for the dtypes.
    """
    columns, names = _wanted_columns(name, table, wanted)
    return side_by_side([coded_column(name, *column) for column in columns], names)


def from_series(name: str, series: Any) -> Columns:
    """Read a Series of any library as one column, which keeps the name of the Series."""
    key = getattr(series, "name", None) or 0
    return side_by_side([coded_column(name, key, series)], text_names([key]))


def names_in(table: Any) -> list[Any]:
    """Return the column names of a table, or of one row of a table."""
    if hasattr(table, "keys"):
        return list(table.keys())
    return list(table.column_names if hasattr(table, "column_names") else table.columns)


def _first(x: Any) -> Any:
    return x[0] if isinstance(x, (list, tuple)) and x else x


def names_in_first(x: Any) -> list[Any]:
    """Return the column names of a table or of the first in a list. Other input has no names."""
    return names_in(first) if is_table(first := _first(x)) else []


def has_any(x: Any, names: Names) -> bool:
    """Whether `x` is a table, or a list of tables, with any of these columns."""
    return not set(names).isdisjoint(names_in_first(x)) if names else False


def readable_names(x: Any) -> Names:
    """Return the names of the columns of numbers or symbols in a table, or in a list of tables."""
    first, names = _first(x), []
    for key, column in columns_of(first) if is_table(first) else ():
        with suppress(TypeError):
            coded_column("x", key, column)
            names.append(key)
    return text_names(names)


def names_to_read(table: Any, known: Names, earlier: Names) -> Names:
    """Return the model's `known` names if the table has any, or else those of `earlier` data."""
    is_known = earlier in (None, known) or has_any(table, known) or is_named_row(table, known)
    return known if is_known else earlier


def table_entries(name: str, table: Any, wanted: Names) -> tuple[Array, Names]:
    """Return a table as a (T, D) array, with its names.

    Text is not encoded yet, so that the array can be joined to others first.
    """
    columns, names = _wanted_columns(name, table, wanted)
    arrays = [_column_entries(name, *column) for column in columns]
    return np.stack(arrays, axis=1, dtype=object if any(map(may_be_text, arrays)) else None), names
