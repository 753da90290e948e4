"""Some of the sequences, as `data[index]` gives them."""

from typing import Any

import numpy as np

from .checks import Array, as_array
from .packed import Form, PackedSequences


def positions(index: Any, sequences: PackedSequences) -> Array:
    """The positions that a slice, a mask or positions choose. One integer gives no axis."""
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
            "index must be a slice, a mask or positions of sequences. To choose by id, pass "
            "np.isin(data.ids, ids)"
        )
    which = which.astype(np.intp)
    if (is_beyond := (which < -n) | (which >= n)).any():
        raise IndexError(f"index has {which[is_beyond][0]}, but there are {n} sequences")
    return np.where(which < 0, which + n, which)


def chosen_sequences(given: PackedSequences, which: Array) -> PackedSequences:
    """A copy of the observations at these `positions`. The user's rows keep their order."""
    form = Form.CONCATENATED if given.form is Form.ONE and which.size != 1 else given.form
    form, which = form if which.ndim else Form.ONE, which.ravel()
    rows = given.rows_of(which)
    sequences = PackedSequences(given.values[rows], given.lengths[which], form)
    sequences.columns, sequences.alphabets = given.columns, given.alphabets
    sequences.every = given.every
    if given.times is not None:
        sequences.times = given.times._replace(ticks=given.times.ticks[rows])
    if given.ids is not None:
        sequences.ids = given.ids[which]
    if given.ids is not None or given.order is not None:  # it is a long table
        table_rows = rows if given.order is None else given.order[rows]
        order = table_rows.argsort(kind="stable")
        sequences.order, rows = order.argsort(), table_rows[order]
    sequences.index = given.index.chosen(which, rows)
    return sequences
