"""Reads arguments that are laid out like `x`, such as labels, matrices and covariates."""

from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from .categories import categories
from .checks import Array, is_missing_type, is_table, numbers
from .columns import (
    Columns,
    end_to_end,
    from_array,
    from_series,
    from_table,
    names_to_read,
    table_entries,
)
from .nesting import Column, column_contents, has_entries, is_list_of_sequences, is_series
from .schema import Names, common_names
from .symbols import entries, may_be_text

Reader = Callable[[str, Any], Array]


class Layout(Enum):
    """How an argument with an entry for each step was given. The values appear in an error."""

    ROWS = "has a row for each row of x"
    SPLIT = "is split into sequences"
    SHARED = "is shared by all the sequences"


def concatenated(arrays: list[Array]) -> Array:
    """Concatenate arrays without NumPy's unwanted conversions.

    NumPy would turn numbers into text if another array holds text, and would turn integers into
    floats if one array came from an empty list.
    """
    arrays = [array for array in arrays if len(array)] or arrays[:1]
    kinds = {array.dtype.kind: array for array in arrays}
    is_mixed = len(kinds) > 1 and any(map(may_be_text, kinds.values()))
    return np.concatenate(arrays, dtype=object if is_mixed else None)


def aligned(
    name: str, value: Any, lengths: Array, shape: tuple[int, ...] = (), read: Reader = numbers
) -> tuple[Array, Layout]:
    """Return an argument as one array of the shape (sum of lengths, *shape), and its layout.

    The argument may be one array, or a list with a part for each sequence. `shape` is the shape of
    the entry for one step, and `read` converts a part to an array.
    """
    value = column_contents(value)
    if is_list_of_sequences(value, len(shape)):
        return _from_parts(name, value, lengths, shape, read), Layout.SPLIT
    table, total = _read(name, value, read), int(lengths.sum())
    if not shape and (table.shape == (total, 1) or table.shape[2:] == (1,)):
        table = table[..., 0]
    if table.shape == (total, *shape):
        return table, Layout.ROWS
    if table.size == total == 0 or (table.shape[2:] == shape and _is_stack(table, lengths)):
        return table.reshape(total, *shape), Layout.SPLIT
    raise ValueError(
        f"{name} has the shape {table.shape}, which does not match x. It must have the shape "
        f"{(total, *shape)}, or be split into sequences in the same way as x"
    )


def _read(name: str, value: Any, read: Reader) -> Array:
    return read(name, table_entries(name, value, None)[0] if is_table(value) else value)


def _is_stack(table: Array, lengths: Array) -> bool:
    """Whether the array is (N, T, ...), for N sequences that all have the length T."""
    return table.ndim > 1 and len(table) == len(lengths) and bool((lengths == table.shape[1]).all())


def _require_a_part_for_each(name: str, parts: Any, lengths: Array) -> None:
    if len(parts) != len(lengths):
        raise ValueError(
            f"{name} has {len(parts)} sequences, but x has {len(lengths)}. Pass a list with one "
            "item for each sequence of x"
        )


def _from_parts(
    name: str, parts: Any, lengths: Array, shape: tuple[int, ...], read: Reader
) -> Array:
    _require_a_part_for_each(name, parts, lengths)
    arrays = []
    for n, (part, length) in enumerate(zip(parts, lengths.tolist())):
        array = _read(f"{name}[{n}]", part, read)
        if not array.size:
            array = array.reshape(0, *shape)
        elif not shape and array.shape[1:] == (1,):
            array = array[:, 0]
        if array.shape != (length, *shape):
            expected = f"it must have the shape {(length, *shape)} to match sequence {n} of x"
            raise ValueError(f"{name}[{n}] has the shape {array.shape}, but {expected}")
        arrays.append(array)
    return concatenated(arrays)


def with_unknowns(labels: Any, lengths: Array) -> Any:
    """Replace a None that stands for a whole sequence's labels by -1 at each of its steps."""
    labels = column_contents(labels)
    is_list = isinstance(labels, (list, tuple)) or getattr(labels, "dtype", None) == np.dtype("O")
    if not (is_list and has_entries(labels)) or len(labels) != len(lengths):
        return labels
    is_unknown = [
        is_missing_type(type(part)) or (isinstance(part, float) and part != part) for part in labels
    ]
    if not any(is_unknown) or not all(u or has_entries(p) for u, p in zip(is_unknown, labels)):
        return labels
    return Column(
        np.full(length, -1, np.intp) if unknown else part
        for part, unknown, length in zip(labels, is_unknown, lengths)
    )


def inputs(name: str, value: Any, lengths: Array, wanted: Names) -> tuple[Columns, Layout]:
    """Read covariates or regressors, with a row for each step and each factor as its codes.

    `wanted` names the columns to take from a table.
    """
    if columns := named_columns(name, value, wanted):
        values, layout = _for_each_step(name, columns.values, lengths)
        return columns._replace(values=values), layout
    value = column_contents(value)
    if has_a_part_for_each(value, lengths):
        return _inputs_from_parts(name, value, lengths, wanted), Layout.SPLIT
    array = entries(name, value)
    # An array (N, 1) for sequences of one step is a column, and not a stack.
    if array.ndim in (2, 3) and array.shape[1:] != (1,) and _is_stack(array, lengths):
        if array.ndim == 2 and array.shape[0] == array.shape[1] > 1:
            raise ValueError(
                f"{name} of shape {array.shape} is ambiguous. If it has a row for each sequence, "
                f"pass np.expand_dims({name}, 2). If it has a row for each step and all sequences "
                f"share these rows, pass np.tile({name}, ({len(array)}, 1, 1))"
            )
        width = array.shape[2] if array.ndim == 3 else 1
        return from_array(name, array.reshape(lengths.sum(), width)), Layout.SPLIT
    table, layout = _for_each_step(name, array[:, None] if array.ndim == 1 else array, lengths)
    return from_array(name, table), layout


def named_columns(name: str, value: Any, wanted: Names) -> Columns | None:
    """Read a table, or a Series of single values, as `Columns`. Return None for other input."""
    if is_table(value):
        return from_table(name, value, wanted)
    if is_series(value) and (categories(value) or not isinstance(column_contents(value), Column)):
        return from_series(name, value)
    return None


def has_a_part_for_each(value: Any, lengths: Array) -> bool:
    """Whether the value is a list with a part for each sequence, and not a list of rows."""
    if not is_list_of_sequences(value, 0):
        return False
    sizes = [len(part) if has_entries(part) else -1 for part in value]
    return sizes == lengths.tolist() or len(set(sizes)) > 1 or is_table(value[0])


def _inputs_from_parts(name: str, parts: Any, lengths: Array, wanted: Names) -> Columns:
    _require_a_part_for_each(name, parts, lengths)
    tables: list[Columns] = []
    other: Names = None
    for n, part in enumerate(parts):
        names = names_to_read(part, wanted, other)
        tables.append(inputs(f"{name}[{n}]", part, lengths[n : n + 1], names)[0])
        if is_table(part) and tables[-1].names != wanted:
            other = other or tables[-1].names
    if len(widths := {table.values.shape[1] for table in tables if len(table.values)}) > 1:
        raise ValueError(
            f"{name} must have the same number of columns in all sequences, but the numbers are "
            f"{sorted(widths)}"
        )
    found = [table.names for table in tables]
    return end_to_end(tables, common_names(wanted, found) if wanted or other else None)


def _for_each_step(name: str, table: Array, lengths: Array) -> tuple[Array, Layout]:
    """Return a row for each step, repeating a table that all the sequences share."""
    if table.ndim == 2 and len(table) == lengths.sum():
        return table, Layout.ROWS
    if table.ndim == 2 and (lengths == len(table)).all():
        return np.tile(table, (len(lengths), 1)), Layout.SHARED
    raise ValueError(
        f"{name} has the shape {table.shape}, but it must have a row for each of the "
        f"{lengths.sum()} steps and be laid out like x. To combine several variables as columns, "
        "use np.column_stack"
    )
