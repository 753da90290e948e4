"""Selects some of the sequences, for `data[index]`."""

from typing import Any

import numpy as np

from .checks import Array, as_array, is_table, read_only
from .columns import names_in_first
from .packed import Form, PackedSequences


def positions(index: Any, sequences: PackedSequences) -> Array:
    """Convert a slice, a mask or positions to an array of positions, 0-D for one integer."""
    n = len(sequences)
    if isinstance(index, slice):
        return np.arange(*index.indices(n))
    which = as_array("index", index) if not isinstance(index, tuple) else np.empty((0, 0))
    if which.dtype.kind == "b" and which.ndim == 1:
        mask = as_array("index", sequences.for_each("the mask", index))
        if len(mask) != n:
            raise IndexError(f"the mask has {len(mask)} entries, but there are {n} sequences")
        return np.flatnonzero(mask)
    if which.ndim > 1 or (which.dtype.kind not in "iu" and which.size):
        raise TypeError(
            "index must be a slice, a boolean mask or integer positions of sequences. To select "
            "sequences by id, pass the mask np.isin(data.ids, ids)"
        )
    which = which.astype(np.intp)
    if (is_beyond := (which < -n) | (which >= n)).any():
        raise IndexError(
            f"index {which[is_beyond][0]} is out of range, because there are {n} sequences"
        )
    return np.where(which < 0, which + n, which)


def chosen_tables(x: Any, which: Array, rows: Array) -> Any:
    """Return the sequences `which` of a list of tables, or their `rows` of one table.

    The result is None if `x` has no columns that a model could leave out of its observations.
    """
    if len(names_in_first(x)) < 2:
        return None
    if is_table(x):
        return x.take(rows) if hasattr(type(x), "take") else x[rows]
    return [x[n] for n in which] or x[0][:0]


def chosen_sequences(given: PackedSequences, which: Array) -> PackedSequences:
    """Return a copy of the observations of the sequences `which`, a result of `positions`.

    The rows of a long table keep their relative order.
    """
    form = Form.CONCATENATED if given.form is Form.ONE and which.size != 1 else given.form
    form, which = form if which.ndim else Form.ONE, which.ravel()
    rows = given.rows_of(which)
    sequences = PackedSequences(given.values[rows], given.lengths[which], form)
    sequences.columns, sequences.alphabets = given.columns, given.alphabets
    sequences.every = given.every
    if given.times is not None:
        sequences.times = given.times._replace(ticks=given.times.ticks[rows])
    if given.ids is not None:
        sequences.ids = read_only(given.ids[which])
    # The data is a long table.
    if given.ids is not None or given.order is not None:
        table_rows = rows if given.order is None else given.order[rows]
        order = table_rows.argsort(kind="stable")
        sequences.order, rows = order.argsort(), table_rows[order]
    sequences.index = given.index.chosen(which, rows)
    return sequences
