"""Stores sequences as one table of steps, and converts results back to the form of the input."""

from __future__ import annotations

from enum import Enum
from itertools import pairwise
from typing import Any

import numpy as np

from .aligning import Layout, aligned, with_unknowns
from .checks import Array, first_invalid, is_number, numbers, read_only, require
from .columns import column_key
from .indexes import RowIndex, by_id, by_index, index_of, is_list_of_pandas, require_parts_in_order
from .limits import allocate
from .nesting import Column, column_contents
from .schema import Alphabet, Every, Headers, Levels, Names, Schema
from .symbols import coded, entries, listed, shown, translated
from .times import Gaps, Times

_ORIGIN = np.zeros(1, np.intp)


class Form(Enum):
    """The form in which the user gave the data, and in which results are returned."""

    ONE = "one sequence"
    STACK = "an array of sequences of one length"
    LIST = "a list of sequences"
    CONCATENATED = "one array, with lengths"


class PackedSequences:
    """Sequences stored in one table: `values[begins[n]:][:lengths[n]]` is sequence n.

    `values` is 2-D, in the user's dtype. An absent step is one that `every=` inserted for a time
    that has no row in the user's table.
    """

    covariates: Array | None = None
    """The inputs of the transitions, with a row for each row of `values`."""
    regressors: Array | None = None
    """The inputs of the emissions, with a row for each row of `values`."""
    first = 0
    """In a `part`, the index of its first sequence in the user's data, for error messages."""
    order: Array | None = None
    """For each row of `values`, its row in the user's table; None if they are the same.

    It is -1 at an absent step, for which the table has no row.
    """
    rows_of_each: Array | None = None
    """If some steps are absent, how many rows the user's table has for each sequence."""
    index = RowIndex()
    """The pandas index of the user's data, by which other arguments are aligned with the data."""
    times: Times | None = None
    """The time of each step that is not absent."""
    every: Every = None
    gaps = Gaps()
    """The range of the gaps between times, if neither `every` nor a covariate accounts for them."""
    columns: Names = None
    """The names of the columns of `values`, if they came from a table."""
    alphabets: tuple[Alphabet | None, ...] = ()
    """The symbols that each column's codes represent, or None for a numeric column."""
    covariate_names: Names = None
    regressor_names: Names = None
    covariate_levels: Levels = ()
    regressor_levels: Levels = ()
    ids: Array | None = None
    """The user's id for each sequence."""

    def __init__(
        self, values: Array, lengths: Array, form: Form, begins: Array | None = None
    ) -> None:
        # The kernels take intp, and NumPy 1 on Windows makes int32 by default.
        lengths = np.asarray(lengths, np.intp)
        self.values, self.lengths, self.form = values, lengths, form
        self.begins = (
            np.add.accumulate(lengths) - lengths if begins is None else np.asarray(begins, np.intp)
        )

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def headers(self) -> Headers:
        names = self.columns, self.covariate_names, self.regressor_names
        return Headers(*names, self.covariate_levels, self.regressor_levels, self.every)

    @property
    def first_rows(self) -> Array:
        """The row of the first step of each sequence that is not empty."""
        return np.asarray(self.begins[self.lengths > 0])

    @property
    def steps_within(self) -> Array:
        """For each row, the number of its step within its sequence."""
        return np.arange(len(self.values)) - np.repeat(self.begins, self.lengths)

    @property
    def given_lengths(self) -> Array:
        """The lengths without the absent steps."""
        return self.lengths if self.rows_of_each is None else self.rows_of_each

    @property
    def given_rows(self) -> Array | slice:
        """An index that sorts the user's rows by sequence and then by time."""
        return slice(None) if self.order is None else self.order[self.order >= 0]

    def with_values(self, values: Array) -> PackedSequences:
        """Return a shallow copy in which `values` is replaced by a table with the same rows."""
        other = object.__new__(type(self))  # `copy.copy` takes several times as long.
        vars(other).update(vars(self), values=values)
        return other

    def part(self, first: int, stop: int) -> PackedSequences:
        """Return a view of the sequences first..stop - 1. The range must not be empty."""
        begins, lengths = self.begins[first:stop], self.lengths[first:stop]
        rows = slice(begins[0], begins[-1] + lengths[-1])
        part = PackedSequences(self.values[rows], lengths, Form.CONCATENATED, begins - begins[0])
        part.covariates = None if self.covariates is None else self.covariates[rows]
        part.regressors = None if self.regressors is None else self.regressors[rows]
        part.columns, part.alphabets = self.columns, self.alphabets
        part.ids = None if self.ids is None else self.ids[first:stop]
        part.first = self.first + first
        return part

    def extended(self, steps: int) -> PackedSequences:
        """Return a copy with `steps` missing steps after each sequence.

        Results for the copy are ordered by sequence, whatever the row order of the user's table.
        """
        n, width = self.values.shape
        values = allocate("the predictions", (n + steps * len(self), width))
        values.fill(np.nan)
        rows = np.arange(n) + steps * np.arange(len(self)).repeat(self.lengths)
        values[rows] = self.values
        longer = PackedSequences(values, self.lengths + steps, self.form)
        longer.columns = self.columns
        if self.order is not None and self.rows_of_each is not None:
            is_given = np.ones(len(values), bool)
            is_given[rows] = self.order >= 0
            longer.order = np.where(is_given, is_given.cumsum() - 1, -1)
            longer.rows_of_each = self.rows_of_each + steps
        return longer

    def rows_of(self, which: Array) -> Array:
        """Return the row indices of the sequences `which`, end to end."""
        lengths = self.lengths[which]
        shifts = self.begins[which] - (lengths.cumsum() - lengths)
        return np.arange(lengths.sum()) + shifts.repeat(lengths)

    def locate(self, row: int) -> str:
        """Describe where a row of `values` lies in the user's data, for an error message."""
        n = np.searchsorted(self.begins, row, side="right") - 1
        place = f"sequence {self.first + n}, step {row - self.begins[n]}"
        notes = [] if self.ids is None else [f"id {shown(self.ids[n])}"]
        if self.order is not None and self.order[row] >= 0:
            notes.append(f"row {self.order[row]} of the table")
        return f"{place} ({', '.join(notes)})" if notes else place

    def require(
        self, name: str, table: Array, is_valid: Array, expected: str, names: Names = None
    ) -> None:
        """Raise a ValueError that names the sequence, step and column of the first invalid entry.

        `table` has a row for each row of `values`. If it is 2-D, `names` may name its columns.
        """
        if (index := first_invalid(is_valid)) is not None:
            column = f", column {column_key(names, index[1])!r}" if table.ndim == 2 else ""
            raise ValueError(
                f"{name} has {table[index]} at {self.locate(index[0])}{column}, but {expected}"
            )

    def per_sequence(self, results: Array) -> Any:
        """Return results that have a row for each sequence, without that axis for one sequence."""
        if self.form is not Form.ONE:
            return results
        return results.item() if results.ndim == 1 else results[0]

    def per_step(self, table: Array, lengths: Array | None = None) -> Any:
        """Return a table with a row for each step in the form and row order of the input.

        Pass `lengths` if the rows are not steps, as when there is one for each transition. Such
        rows remain in the order of the sequences, since the user's table has no rows for them.
        """
        if lengths is None or lengths is self.lengths:
            return self.split(self.in_given_order(table), self.given_lengths)
        return self.split(table, lengths)

    def split(self, table: Array, lengths: Array) -> Any:
        """Split a table whose sequences lie end to end into the form of the input."""
        if self.form in (Form.ONE, Form.CONCATENATED):
            return table
        if self.form is Form.STACK:
            return table.reshape(len(self), lengths[0] if len(self) else 0, *table.shape[1:])
        return [table[a:b] for a, b in pairwise([0, *np.cumsum(lengths).tolist()])]

    def as_floats(self) -> Array:
        """Return the values as read-only float64, which is how a user's family gets them."""
        return read_only(self.values.astype(np.float64, copy=False).view())

    def n_transitions(self) -> Array:
        return np.maximum(self.lengths - 1, 0)

    def align(self, name: str, value: Any, lengths: Array, shape: tuple[int, ...] = ()) -> Array:
        """Convert an argument that is laid out like a result to one table, reversing `per_step`."""
        if lengths is not self.lengths:
            return aligned(name, value, lengths, shape)[0]
        table, layout = aligned(name, self.lined_up(name, value), self.given_lengths, shape)
        return self.in_packed_order(name, table, layout)

    def lined_up(self, name: str, value: Any, may_lack: bool = False) -> Any:
        """Align an argument with the user's rows by its pandas index, if it has one.

        With `may_lack`, rows that the argument lacks become missing values.
        """
        index, lengths = self.index, self.given_lengths
        if index_of(value) is None:
            if index.of_steps is not None and is_list_of_pandas(value):
                require_parts_in_order(name, value, index.of_steps[self.given_rows])
            return index.parts_lined_up(name, value, may_lack)
        if value.ndim == 1 and value.dtype == object and isinstance(column_contents(value), Column):
            return self.for_each(name, value)
        if not may_lack and len(lengths) > 1 and (lengths == len(value)).all():
            return index.shared(name, value, self.given_rows, self.times)
        return by_index(name, value, index.of_rows, may_lack)

    def _require_one_order(self, name: str, layout: Layout) -> None:
        """Raise if an argument that is split or shared could be in either of two orders.

        Its steps could be sorted by time or follow the table's rows. Its sequences could follow the
        ids, or the order in which the table first lists them.
        """
        rows, lengths = np.asarray(self.given_rows), self.given_lengths
        firsts = (lengths.cumsum() - lengths)[lengths > 0]
        is_later = np.diff(rows, prepend=-1) > 0
        is_later[firsts] = layout is Layout.SHARED or (np.diff(rows[firsts]) > 0).all()
        if not is_later.all():
            raise ValueError(
                f"{name} {layout.value}, but x is a long table whose rows are not sorted by "
                f"sequence and time, so the order of {name} is ambiguous. Pass {name} as one array "
                "or column, in the order of the table's rows, or sort the table by id and time"
            )

    def in_packed_order(self, name: str, table: Array, layout: Layout) -> Array:
        """Reorder an argument's rows to match the rows of `values`. Absent steps get NaN."""
        if self.order is None:
            return table
        if layout is Layout.ROWS or len(self) < 2:
            table = table.take(self.order, 0)
        else:
            self._require_one_order(name, layout)
            table = table.take((self.order >= 0).cumsum() - 1, 0)
        if self.rows_of_each is not None:
            table = table.astype(np.float64, copy=False)
            table[self.order < 0] = np.nan
        return table

    def in_given_order(self, table: Array) -> Array:
        """Reorder a table from the rows of `values` to the user's rows."""
        if self.order is None:
            return table
        # NumPy gathers rows several times faster than it scatters them, so the order is inverted.
        given = np.flatnonzero(self.order >= 0)
        inverse = np.empty_like(given)
        inverse[self.order[given]] = given
        return table.take(inverse, 0)

    def weights(self, weights: Any) -> Array:
        """Check the argument `weights`, and return a float for each sequence."""
        array = np.atleast_1d(numbers("weights", self.for_each("weights", weights)))
        if array.shape != (len(self),):
            expected = f"one number for each of the {len(self)} sequences"
            raise ValueError(f"weights must contain {expected}, but it has the shape {array.shape}")
        require("weights", array, np.isfinite(array) & (array >= 0), "finite, and 0 or more")
        return array.astype(np.float64)

    def for_each(self, name: str, value: Any) -> Any:
        """Put an argument that has an entry for each sequence in the order of the sequences."""
        return by_id(name, value, self.index.of_sequences if self.ids is None else self.ids)

    def label_codes(self, labels: Any) -> tuple[Array, Alphabet | None]:
        """Return a number for each step's label, and the alphabet if the labels are text."""
        labels = with_unknowns(self.lined_up("labels", labels, may_lack=True), self.given_lengths)
        table, layout = aligned("labels", labels, self.given_lengths, read=entries)
        codes, alphabet = coded("labels", table)
        return self.in_packed_order("labels", codes, layout), alphabet

    def labels(self, labels: Any, schema: Schema) -> Array:
        """Check the argument `labels`, and return each step's state, or -1 if it is unknown.

        NaN, None and masked entries also mean that the state is unknown.
        """
        n_states = schema.n_states
        array, alphabet = self.label_codes(labels)
        if alphabet is not None:
            array = self._named_states(array, alphabet, schema.names)
        if array.dtype.kind == "f":
            array = np.where(np.isnan(array), -1, array)
        is_whole = array.dtype.kind != "f" or (array == np.floor(array)).all()
        if array.size and not (is_whole and array.min() >= -1 and array.max() < n_states):
            expected = f"a label must be a state in 0..{n_states - 1}, or -1 if it is unknown"
            self.require("labels", array, np.isin(array, np.arange(-1, n_states)), expected)
        return array.astype(np.int16 if n_states <= 2**15 else np.int32, copy=False)

    def _named_states(self, codes: Array, alphabet: Alphabet, names: Names) -> Array:
        """Convert the codes of text labels to states, by the states' `names`."""
        states = {name: state for state, name in enumerate(names or ())}
        meanings: list[Any] = []
        for code, label in enumerate(alphabet):
            if not is_number(type(label)) and str(label) not in states:
                known = (
                    (
                        f"the states' names are {listed(names)}. Use one of them, or None for "
                        "an unknown state"
                    )
                    if names
                    else "the states have no names. Name them with model.reordered(order, names). "
                    "For fh.fit or fh.fit_each on Batches, put a batch with text labels first"
                )
                place = self.locate(int(np.argmax(codes == code)))
                raise ValueError(f"labels has {label!r} at {place}, but {known}")
            meanings.append(label if is_number(type(label)) else states[str(label)])
        return translated(codes, np.array(meanings))


def one_sequence(values: Array) -> PackedSequences:
    return PackedSequences(values, np.array([len(values)], np.intp), Form.ONE, _ORIGIN)
