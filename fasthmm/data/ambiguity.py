"""Refuses input that has two sensible meanings, and tells the user how to write each."""

from typing import Any

from .checks import Array, as_array, is_table
from .nesting import has_entries

_WIDEST_ROW = 16
"""A list of arrays of equal length, up to this length, may be either steps or sequences."""

_FEWEST_LABELS = 20
"""With fewer sequences than this, real lengths may well have a mean of 1 by chance."""

LABELS_OR_IDS = (
    "lengths has an entry for each step. If these entries are states, pass them as labels=. If "
    "they are sequence ids, pass fh.Sequences.from_table(table, columns, by=...) in place of x and "
    "lengths"
)


def refuse_long_rows(array: Array) -> None:
    """Refuse a 2-D array with more columns than rows, which may be a batch of sequences.

    A fit does not yet know the width of a step, and few series are wider than they are long.
    """
    if array.ndim == 2 and 0 < len(array) < array.shape[1]:
        rows, columns = array.shape
        raise ValueError(
            f"x of shape {array.shape} is ambiguous. For {rows} sequences of {columns} steps, pass "
            f"np.expand_dims(x, 2). For one sequence of {rows} steps with {columns} numbers each, "
            "pass np.expand_dims(x, 0)"
        )


def refuse_short_sequences(x: Any, lengths: Array) -> None:
    """Refuse a list of many short arrays of one length, which may be one sequence's rows.

    A model that knows its width would read such a list as one sequence.
    """
    n, length = len(lengths), lengths[0]
    could_be_rows = 0 < length < n and length <= _WIDEST_ROW and (lengths == length).all()
    if could_be_rows and all(len(getattr(item, "shape", [0])) == 1 for item in x):
        raise ValueError(
            f"x, a list of {n} arrays of {length} numbers, is ambiguous. For one sequence of {n} "
            f"steps, pass np.array(x). For {n} sequences of {length} steps, pass "
            "np.expand_dims(x, 2)"
        )


def _add_up_to(lengths: Any, n_steps: int) -> bool:
    """Whether `lengths` could be the lengths of sequences that have `n_steps` steps in all."""
    if not (has_entries(lengths) and 0 < len(lengths) < n_steps):
        return False
    if has_entries(next(iter(lengths))) or is_table(lengths):
        return False
    array = as_array("lengths", lengths)
    return array.dtype.kind in "iuf" and array.sum() == n_steps


def is_a_pair_with_lengths(x: Any) -> bool:
    is_pair = isinstance(x, tuple) and len(x) == 2 and has_entries(x[0])
    return is_pair and _add_up_to(x[1], len(x[0]))


def refuse_a_pair_with_lengths(x: Any) -> None:
    """Refuse the tuple (x, lengths), which would otherwise be read as two sequences.

    The mistake is likely because `Batches` accepts such a tuple as a batch.
    """
    if is_a_pair_with_lengths(x):
        raise ValueError(
            "x is a pair that is ambiguous, because sum(x[1]) equals len(x[0]). If the pair is (x, "
            "lengths), pass fh.Sequences(*x). If it is two sequences, pass [*x]"
        )


def refuse_lengths_as_seed(seed: Any, lengths: Array) -> None:
    """Refuse a seed that looks like the argument `lengths`.

    Some methods take a seed in the position where most take `lengths`, and a list of integers is a
    valid seed.
    """
    if len(lengths) == 1 and _add_up_to(seed, lengths[0]):
        raise ValueError(
            "seed is a list that adds up to the length of x, which is ambiguous. If the list "
            "contains sequence lengths, pass it as lengths=. If it is a seed, pass "
            "np.random.default_rng(seed)"
        )


def refuse_rows_of_symbols(values: Array, has_text: bool) -> None:
    """Refuse a 2-D array of symbols when there is no model to say what its rows are.

    It could be a batch (N, T) or one sequence (T, D).
    """
    if values.shape[1] > 1 and (has_text or not (values % 1 > 0).any()):
        raise ValueError(
            f"x of shape {values.shape} is ambiguous, so its sequences cannot be counted or "
            "selected. If each row is a sequence of symbols, pass np.expand_dims(x, 2) to "
            "fh.Sequences. If each row is a step, pass np.expand_dims(x, 0)"
        )


def refuse_labels_as_lengths(lengths: Array) -> None:
    """Refuse `lengths` that look like labels passed in the wrong position.

    Labels whose mean is 1 add up to the number of steps, so the usual check would accept them.
    """
    if len(lengths) >= _FEWEST_LABELS and lengths.sum() == len(lengths) and not lengths.all():
        raise ValueError(
            f"lengths is ambiguous: {LABELS_OR_IDS}. If they are sequence lengths, remove the zeros"
        )
