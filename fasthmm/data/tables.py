"""Reads a long table, with ids and times, as sequences.

The table's own library does the sorting, through Narwhals.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from .categories import categories
from .checks import Array, as_array, read_only, require_complete, require_list
from .columns import Columns, coded_column, text_names
from .indexes import RowIndex
from .nesting import has_entries
from .packed import Form, PackedSequences
from .schema import Alphabet
from .symbols import in_order, listed, own_codes, places_in, shown
from .times import times_in


class _Key(NamedTuple):
    """A column of ids, in a form that its library can sort."""

    column: nw.Series[Any]
    levels: Alphabet | None = None
    """If the column contains codes, the ids that the codes represent."""

    def at(self, rows: Array) -> Array:
        if self.levels is None:
            return as_array("ids", self.column[rows].to_native())
        return as_array("ids", self.listed_at(rows))

    def listed_at(self, rows: Array) -> list[Any]:
        items = self.column[rows].to_list()
        return items if self.levels is None else [self.levels[int(code)] for code in items]


class LongTable:
    """A table whose rows have been put in order, by id and then by time."""

    def __init__(self, table: Any, by: Any, time: Hashable | None) -> None:
        frame = nw.from_native(table, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            advice = ": pass table.collect()" if hasattr(table, "collect") else ""
            raise TypeError(
                f"table must be a pandas, polars or pyarrow table, not a {type(table).__name__}"
                f"{advice}"
            )
        self._frame = frame
        self.unread = dict.fromkeys(frame.columns)
        """The keys are the columns that no argument has named so far."""
        self._index = RowIndex.of(table, is_split=False)
        ids, times = list(map(_id_key, self._columns("by", by))), self._columns("time", time)
        if len(times) > 1:
            raise ValueError(
                "time must name one column. If the time is spread over several columns, combine "
                "them first"
            )
        self.form = Form.CONCATENATED if ids else Form.ONE
        self.times, ticks = None, []
        if times:
            self.times = times_in([table], times[0].name)
            # pandas sorts dates a third faster than their ticks.
            is_dates = times[0].dtype == nw.Datetime
            ticks = times if is_dates else [_series_like(times[0], self.times.ticks)]
        order, self.begins, ordered = _order([key.column for key in ids], ticks, len(frame))
        if self.times is not None and ordered is not None:
            self.times = self.times._replace(ticks=ordered)
            is_repeated = ordered[1:] == ordered[:-1]
            is_repeated[self.begins[1:] - 1] = False
            if is_repeated.any():
                rows = np.sort(order[is_repeated.argmax() :][:2])
                raise _repeated_time(ids, times[0], rows)
        self.lengths = np.diff(self.begins, append=len(frame))
        self.ids = read_only(_ids(ids, order[self.begins])) if ids else None
        self.order = None if (order[1:] > order[:-1]).all() else order

    def _columns(self, argument: str, keys: Any) -> list[nw.Series[Any]]:
        if keys is None:
            return []
        require_list(argument, keys)
        keys = list(keys) if has_entries(keys) else [keys]
        known = self._frame.columns
        for key in keys:
            if key not in known:
                raise ValueError(
                    f"{argument} names {shown(key)}, but the table has no such column. Its columns "
                    f"are {listed(known, 20)}. If the name belongs to the table's index, pass "
                    "table.reset_index()"
                )
            self.unread.pop(key, None)
        return [self._frame.get_column(key) for key in keys]

    def read(self, argument: str, keys: Any) -> Columns | None:
        """Return the columns named by `keys`, sorted by id and time, or None if there are none."""
        columns = self._columns(argument, keys)
        if not columns:
            return None
        arrays, alphabets = zip(
            *(coded_column("the table", c.name, c.to_native()) for c in columns)
        )
        values = np.stack(arrays, axis=1)
        values = values if self.order is None else values.take(self.order, axis=0)
        names = text_names([column.name for column in columns])
        return Columns(values, names, alphabets if any(alphabets) else ())

    def layout(self, values: Array) -> PackedSequences:
        sequences = PackedSequences(values, self.lengths, self.form, self.begins)
        sequences.order, sequences.ids = self.order, self.ids
        sequences.index, sequences.times = self._index, self.times
        return sequences


def _series_like(column: nw.Series[Any], values: Array) -> nw.Series[Any]:
    """Return `values` as a Series with the name and the library of `column`."""
    return nw.new_series(column.name, values, backend=column.implementation)


def _id_key(column: nw.Series[Any]) -> _Key:
    """Check a column of ids, and return it in a sortable form.

    Categorical ids are sorted by value, unless their levels are declared to be ordered.
    """
    found = categories(column.to_native())
    if found is None:
        is_missing = column.is_null()
        if column.dtype.is_float():
            is_missing = is_missing | column.is_nan().fill_null(True)
        require_complete("id", column.name, is_missing.to_numpy())
        return _Key(column)
    require_complete("id", column.name, np.isnan(found.codes))
    levels = found.levels if found.is_ordered else in_order(found.levels)
    return _Key(_series_like(column, places_in(levels, found.codes, found.levels)), levels)


def _sorted(keys: list[nw.Series[Any]]) -> nw.DataFrame[Any]:
    """Return a sorted table of the keys, named "0", "1", ..., with their original "row"."""
    names = [str(n) for n in range(len(keys))]
    first, *others = (key.alias(name) for key, name in zip(keys, names))
    return first.to_frame().with_columns(*others).with_row_index("row").sort(names)


def _sortable(key: nw.Series[Any]) -> nw.Series[Any]:
    """Replace a column of Python objects, such as UUIDs, by their ranks."""
    if key.dtype not in (nw.Object, nw.Unknown):
        return key
    return _series_like(key, own_codes(key.to_list())[0])


def _differs(column: nw.Series[Any]) -> Array:
    """Return, for each row except the first, whether it differs from the previous row."""
    return np.asarray((column[1:] != column[:-1]).to_numpy(), bool)


def _order(
    ids: list[nw.Series[Any]], times: list[nw.Series[Any]], n: int
) -> tuple[Array, Array, Array | None]:
    """Return the sorted row indices, where each sequence begins in them, and the sorted times."""
    if not n or not (ids or times):
        return np.arange(n, dtype=np.intp), np.zeros(0 if ids else 1, np.intp), None
    try:
        keys = _sorted([*ids, *times])
    except (TypeError, nw.exceptions.InvalidOperationError):
        keys = _sorted([*map(_sortable, ids), *times])
    order = keys["row"].to_numpy().astype(np.intp, copy=False)
    is_first = np.zeros(n, bool)
    is_first[0] = True
    for level in range(len(ids)):
        is_first[1:] |= _differs(keys[str(level)])
    if not times:
        return _in_table_order(order, is_first), np.flatnonzero(is_first), None
    return order, np.flatnonzero(is_first), times_in([keys.to_native()], str(len(ids))).ticks


def _in_table_order(order: Array, is_first: Array) -> Array:
    """Restore the table's order within each id, as the library's sort may not be stable."""
    if (is_first[1:] | (order[1:] > order[:-1])).all():
        return order
    offsets = np.cumsum(is_first, dtype=np.intp) * len(order)
    return np.sort(order + offsets) - offsets


def _repeated_time(ids: list[_Key], time: nw.Series[Any], rows: Array) -> ValueError:
    owner = f" for the id {shown(_ids(ids, rows)[0])}" if ids else ""
    value = time[int(rows[0]) : int(rows[0]) + 1].to_list()[0]
    return ValueError(
        f"the time {shown(value)} in column {time.name!r} is repeated{owner}, at rows {rows[0]} "
        f"and {rows[1]} of the table. Drop one of the two rows. If they belong to different "
        "sequences, name in by= every column that identifies a sequence"
    )


def _ids(keys: list[_Key], rows: Array) -> Array:
    """Return the id of each of these rows. An id that has several columns is a tuple."""
    if len(keys) == 1:
        return keys[0].at(rows)
    return np.fromiter(zip(*(key.listed_at(rows) for key in keys)), object, len(rows))
