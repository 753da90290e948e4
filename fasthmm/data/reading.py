"""Converts every accepted form of `x` to one table of steps."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from . import ambiguity
from .aligning import concatenated
from .categories import categories
from .checks import READABLE, Array, has_masks, is_number, is_table, numbers, sequence_lengths
from .columns import (
    Columns,
    column_by_column,
    column_key,
    end_to_end,
    from_array,
    from_table,
    has_any,
    names_in_first,
    names_to_read,
    side_by_side,
)
from .factors import add_inputs
from .gaps import read_times, with_gaps
from .indexes import RowIndex
from .nesting import Column, column_contents, is_list_of_sequences, is_series
from .packed import Form, PackedSequences, one_sequence
from .schema import Alphabet, Names, Schema, Spacing, common_names
from .spacing import with_absent_steps
from .symbols import as_numbers, entries, listed, occurring, recoded, shown
from .times import Times, times_in


class Readable:
    """Data that has its own method of conversion to `PackedSequences`."""

    tables: Any = None
    """The user's table or list of tables, if a model may look there for its inputs and times."""
    unread: tuple[Any, ...] = ()
    """The columns of a long table that the call of `from_table` did not name."""

    def packed(self, schema: Schema) -> PackedSequences:
        raise NotImplementedError


def as_packed(x: Any, lengths: Any, schema: Schema) -> PackedSequences:
    """Read `x` for a model with this schema."""
    if type(x) is np.ndarray and x.dtype in READABLE and not schema.reads_times:
        sequences = _from_array(x, lengths, schema)
        return in_alphabets(sequences, schema) if schema.alphabets else sequences
    if isinstance(x, PackedSequences):
        return x
    if isinstance(x, Readable):
        if lengths is not None:
            raise ValueError(
                "x is a Sequences, which already contains its lengths, so lengths must be left out"
            )
        return x.packed(schema)
    return packed_with(x, lengths, schema, None, None)


def packed_with(
    x: Any, lengths: Any, schema: Schema, covariates: Any, regressors: Any, times: Any = None
) -> PackedSequences:
    """Read `x` with its covariates and regressors, which a table may also hold itself."""
    sequences = in_alphabets(read_observations(x, lengths, schema), schema)
    tables = x.tables if isinstance(x, Readable) else x
    if covariates is None and has_any(tables, schema.covariates):
        covariates = tables
    if regressors is None and has_any(tables, schema.regressors):
        regressors = tables
    every = schema.every
    if times is not None:
        sequences.times = read_times(times, sequences)
    elif isinstance(every, Spacing) and sequences.times is None and sequences.every is None:
        sequences.times = _remembered_times(x, sequences, schema, every)
    add_inputs(sequences, covariates, regressors, schema)
    if schema.reads_times:
        return sequences if schema.is_open else with_gaps(sequences)
    # Only the fit itself needs the range of the gaps, so discovery of the schema skips it.
    if schema.is_open and sequences.every is None:
        return sequences
    return with_absent_steps(sequences, every)


def _remembered_times(
    x: Any, sequences: PackedSequences, schema: Schema, every: Spacing
) -> Times | None:
    """Find the times for a model that was fitted with `every=`, in a column or in the index."""
    tables, unread = (x.tables, x.unread) if isinstance(x, Readable) else (x, ())
    if every.column and has_any(tables, (every.column,)):
        return times_in([tables] if is_table(tables) else tables, every.column)
    cure = (
        'Pass fh.Sequences.from_table(table, columns, by, time={}), or pass every="row" to '
        "from_table to treat each row as one step"
    )
    problem = f"the model was fitted with every= on the times in column {every.column!r}, but "
    if every.column in unread:
        raise ValueError(f"{problem}x was made without time=. {cure.format(repr(every.column))}")
    if (index := sequences.index.times(every)) is not None:
        return times_in([{every.column: index[sequences.given_rows]}], every.column)
    n_read = sequences.values.shape[1] + len(
        {*(schema.covariates or ()), *(schema.regressors or ())}
    )
    if unread or len(names_in_first(tables)) > n_read:
        warnings.warn(
            f"{problem}x has no column {every.column!r}, so absent times cannot be detected. "
            f"{cure.format('...')}",
            stacklevel=2,
        )
    return None


def read_observations(x: Any, lengths: Any, schema: Schema) -> PackedSequences:
    """Read `x` without its covariates or regressors.

    Text and categorical columns become codes of the data's own alphabets, not the model's.
    """
    if type(x) is np.ndarray and x.dtype in READABLE:
        return _from_array(x, lengths, schema)
    if isinstance(x, Readable):
        return as_packed(x, lengths, schema)
    sequences = _read(x, lengths, schema)
    sequences.index = RowIndex.of(x, is_split=sequences.form is Form.LIST)
    return sequences


def _read(x: Any, lengths: Any, schema: Schema) -> PackedSequences:
    if columns := _table_columns("x", x, schema):
        return described(_end_to_end(columns.values, lengths), columns)
    _refuse_lookalikes(x)
    x = column_contents(x)
    is_vector = schema.width not in (1, None) or not schema.may_be_scalar
    if is_list_of_sequences(x, step_ndim=int(is_vector)):
        if lengths is not None:
            raise ValueError("x is a list of sequences, so lengths must be left out")
        return _from_list(x, schema)
    sequences = _from_array(entries("x", x), lengths, schema)
    return described(sequences, from_array("x", sequences.values))


def _table_columns(
    name: str, x: Any, schema: Schema, read: Callable[[str, Any, Names], Columns] = from_table
) -> Columns | None:
    """Read a table, or a Series of symbols, as `Columns`. Return None for other input."""
    if is_table(x):
        columns = read(name, x, schema.columns)
    elif is_series(x) and (found := categories(x)):
        columns = side_by_side([(found.codes, found.levels)])
    else:
        return None
    require_width(name, columns, schema)
    return columns


def _refuse_lookalikes(x: Any) -> None:
    """Refuse input that would be mistaken for a list of steps or of sequences."""
    if isinstance(x, (str, bytes)):
        raise TypeError(
            "x must be an array or a list, not a single string. To use its characters as symbols, "
            "pass list(x). To use its words, pass x.split()"
        )
    if not isinstance(x, (list, tuple)) or not x:
        return
    if hasattr(x, "observations"):
        raise TypeError(
            "x is a whole sample, which contains states as well as observations. Pass "
            "x.observations"
        )
    ambiguity.refuse_a_pair_with_lengths(x)
    if isinstance(x[0], Readable):
        raise TypeError(
            "x is a list of Sequences. Pass fh.Batches(x), or pass one Sequences at a time"
        )
    if isinstance(x[0], dict):
        raise TypeError(
            "x is a list of dicts. If each dict is a step, pass pandas.DataFrame(x). If each dict "
            "is a batch, pass fh.Batches(x)"
        )


def described(sequences: PackedSequences, columns: Columns) -> PackedSequences:
    """Give the sequences the values, names and alphabets of `columns`, in place."""
    sequences.values, sequences.columns, sequences.alphabets = columns
    return sequences


def require_width(name: str, table: Columns, schema: Schema) -> None:
    """Raise unless the table has as many columns as the model's observations.

    A table's rows are always steps, even where an array of its shape would be read as a batch.
    """
    found = table.values.shape[1]
    if schema.width in (found, None):
        return
    names = f" ({listed(table.names)})" if table.names else ""
    problem = f"{name} is a table of {found} columns{names} with a row for each step"
    advice = "Select the columns with fh.Sequences.from_table(table, columns, by=..., time=...)"
    if schema.takes_symbols:
        raise ValueError(
            f"{problem}, but an observation of this model is one symbol. {advice}. To model all "
            f"the columns, fit the family [fh.Categorical] * {found}. If each row is a sequence, "
            "pass np.asarray(x)"
        )
    raise ValueError(
        f"{problem}, but the number of columns that this model expects is {schema.width}. {advice}"
    )


def _steps(name: str, array: Array, width: int | None) -> Array:
    """Return one sequence as an array (T, D)."""
    if array.ndim == 1 and (width in (1, None) or not len(array)):
        return array.reshape(len(array), width or 1)
    if array.ndim == 2 and width in (array.shape[1], None):
        return array
    advice = (
        "For several sequences, pass a list of sequences or an array (N, T, 1)"
        if width == 1
        else "For several sequences, pass a list of sequences or an array (N, T, D)"
    )
    raise ValueError(
        f"{name} has the shape {array.shape}, but a sequence for this model must have the shape "
        f"(T, {width or 'D'}), with one row for each step and one column for each of the model's "
        f"features. {advice}"
    )


def _from_array(array: Array, lengths: Any, schema: Schema) -> PackedSequences:
    width, shape = schema.width, array.shape
    if schema.takes_symbols and array.ndim == 2 and shape[1] != 1:
        array = array[:, :, None]
    if array.ndim == 3 and width in (array.shape[2], None):
        if lengths is not None:
            raise ValueError(
                f"x of shape {shape} is already a batch of sequences, but lengths requires the "
                "sequences to be concatenated, with one row for each step. If the sequences in x "
                "are padded, pass [row[:n] for row, n in zip(x, lengths)]. Otherwise, leave "
                "lengths out"
            )
        n, length, columns = array.shape
        lengths = np.empty(n, np.intp)
        lengths.fill(length)
        values = array.reshape(n * length, columns)
        return PackedSequences(values, lengths, Form.STACK, np.arange(n, dtype=np.intp) * length)
    if width is None and schema.is_open and schema.may_be_scalar and lengths is None:
        ambiguity.refuse_long_rows(array)
    return _end_to_end(_steps("x", array, width), lengths)


def _end_to_end(values: Array, lengths: Any) -> PackedSequences:
    if lengths is None:
        return one_sequence(values)
    try:
        checked = sequence_lengths(lengths)
        if (total := checked.sum(dtype=np.float64)) != len(values):
            raise ValueError(f"lengths add up to {total:.0f}, but x has {len(values)} steps")
    except (TypeError, ValueError) as error:
        if hasattr(lengths, "__len__") and len(lengths) == len(values) > 1:
            error.args = (f"{error}. {ambiguity.LABELS_OR_IDS}",)
        raise
    return PackedSequences(values, checked, Form.CONCATENATED)


def _from_list(x: Any, schema: Schema) -> PackedSequences:
    columns = _numeric_arrays(x, schema.width) or _tables(x, schema) or _one_at_a_time(x, schema)
    lengths = np.fromiter(map(len, x), np.intp, len(x))
    if schema.width is None and schema.is_open and not isinstance(x, Column):
        ambiguity.refuse_short_sequences(x, lengths)
    return described(PackedSequences(columns.values, lengths, Form.LIST), columns)


def _numeric_arrays(x: Any, width: int | None) -> Columns | None:
    """Read a list of numeric arrays with one concatenation, or return None if that fails.

    This fast path avoids checking each of perhaps a million sequences in Python.
    """
    kinds = set(map(type, x))
    if kinds == {np.ndarray} or (kinds <= {np.ndarray, list} and not has_masks(x)):
        with suppress(TypeError, ValueError):
            if len(x[0]) == 0 or not isinstance(x[0][0], str):
                return Columns(_steps("x", numbers("x", np.concatenate(x)), width))
    return None


def _tables(x: Any, schema: Schema) -> Columns | None:
    """Read a list that has tables or categorical columns, and keep their names and levels.

    The result is None if the list has neither.
    """
    if not any(is_table(item) or (is_series(item) and categories(item)) for item in x):
        return None
    tables, known, other = [], schema.columns, None
    for n, item in enumerate(x):
        name = f"x[{n}] (sequence {n})"
        if (wanted := names_to_read(item, known, other)) != schema.columns:
            schema = schema._replace(columns=wanted)
        table = _table_columns(name, item, schema, column_by_column)
        table = table or from_array(name, _steps(name, entries(name, item), schema.width))
        if schema.width is None and len(table.values):
            schema = schema._replace(width=table.values.shape[1])
        if table.names != known:
            other = other or table.names
        tables.append(table)
    return end_to_end(tables, common_names(known, [table.names for table in tables]) or known)


def _one_at_a_time(x: Any, schema: Schema) -> Columns:
    """Read a list of sequences one item at a time, so that an error can name the sequence."""
    arrays = [
        entries(f"x[{n}] (sequence {n})", list(column_contents(item)) if _is_nested(item) else item)
        for n, item in enumerate(x)
    ]
    width = schema.width or next((array.shape[1] for array in arrays if array.ndim == 2), 1)
    if isinstance(x, Column) and all(array.shape == (width,) for array in arrays) and width > 1:
        raise ValueError(
            f"each item of x must be a whole sequence of shape (T, {width}), because a column of "
            "lists is read as a batch of sequences. If each item is one step, pass "
            "np.stack(np.asarray(x))"
        )
    steps = [_steps(f"x[{n}] (sequence {n})", array, width) for n, array in enumerate(arrays)]
    return from_array("x", concatenated(steps), schema.columns)


def _is_nested(item: Any) -> bool:
    return not isinstance(item, (list, np.ndarray)) and isinstance(column_contents(item), Column)


def in_alphabets(sequences: PackedSequences, schema: Schema) -> PackedSequences:
    """Recode the sequences from the data's own alphabets to those of the model."""
    if not (any(sequences.alphabets) or any(schema.alphabets)) or schema.is_open:
        return sequences
    width = sequences.values.shape[1]
    owns, alphabets = sequences.alphabets or (None,) * width, schema.alphabets or (None,) * width
    columns = list(sequences.values.T)
    for n, (own, alphabet) in enumerate(zip(owns, alphabets)):
        if alphabet:
            columns[n] = recoded(columns[n], own, alphabet, partial(_locate, sequences, n))
        elif own:
            columns[n] = as_numbers(columns[n], own)
            if columns[n] is None:
                raise text_error(sequences, n, own, schema.takes_symbols)
    result = sequences.with_values(columns[0][:, None] if width == 1 else np.stack(columns, axis=1))
    result.alphabets = schema.alphabets
    return result


def _locate(sequences: PackedSequences, column: int, row: int) -> str:
    if sequences.columns is None and sequences.values.shape[1] == 1:
        return sequences.locate(row)
    return f"{sequences.locate(row)}, column {column_key(sequences.columns, column)!r}"


def text_error(
    sequences: PackedSequences, column: int, alphabet: Alphabet, takes_symbols: bool
) -> TypeError:
    """Return the error for text in a column that must hold numbers."""
    symbols = occurring(sequences.values[:, column], alphabet)
    code = alphabet.index(next(symbol for symbol in symbols if not is_number(type(symbol))))
    place = _locate(sequences, column, int(np.argmax(sequences.values[:, column] == code)))
    problem = f"x must contain real numbers, not {shown(alphabet[code])} at {place}"
    if takes_symbols:
        return TypeError(
            f"{problem}, because this model's symbols have no names. Fit a model to the text, or "
            "name the symbols with fh.Categorical(probs, symbols=[...])"
        )
    advice = (
        "If the text represents numbers, parse it first. If it represents symbols, use "
        "fh.Categorical. For fh.GLM, number the classes from 0, which is the reference class: "
        "list their names in `classes`, and pass [classes.index(name) for name in column]"
    )
    # A table's only column must be the observations, so it cannot contain ids.
    if sequences.columns and len(sequences.columns) > 1:
        advice += (
            ". If the column contains sequence ids, pass fh.Sequences.from_table(table, columns, "
            f"by={sequences.columns[column]!r}), where columns names the observations"
        )
    return TypeError(f"{problem}. {advice}")
