"""Aligns arguments that have a pandas index with the data, by index instead of by position."""

from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from .checks import Array
from .nesting import Column, column_contents, is_list_of_sequences
from .symbols import listed, shown


def index_of(value: Any) -> Any:
    """Return the index of a pandas Series or DataFrame, or None for any other value."""
    return value.index if hasattr(value, "reindex") and hasattr(value, "iloc") else None


class RowIndex(NamedTuple):
    """The pandas index of the data, in whichever form the data has one."""

    of_steps: Any = None
    """The index of one table or column whose rows are the steps."""
    of_parts: list[Any] | None = None
    """The index of each item in a list of tables or columns."""
    of_sequences: Any = None
    """The index of a column of lists, which has an entry for each sequence."""

    @classmethod
    def of(cls, x: Any, is_split: bool) -> "RowIndex":
        if not is_split:
            return cls(of_steps=index_of(x))
        if isinstance(x, (list, tuple)) and index_of(x[0]) is not None:
            parts = list(map(index_of, x))
            return cls(of_parts=parts if all(own is not None for own in parts) else None)
        return cls(of_sequences=index_of(x))

    def lined_up(self, name: str, value: Any, lengths: Array, may_lack: bool) -> Any:
        """Reorder the rows of an argument that is laid out like the data, to match this index.

        With `may_lack`, rows that the argument lacks become missing values.
        """
        if index_of(value) is None:
            return self._parts_lined_up(name, value, lengths, may_lack)
        if value.ndim == 1 and value.dtype == object and isinstance(column_contents(value), Column):
            return by_id(name, value, self.of_sequences)
        if self.of_steps is None and self.of_parts is None:
            return value
        if not may_lack and len(lengths) > 1 and (lengths == len(value)).all():
            return value  # all the sequences share these rows
        index = (
            self.of_steps if self.of_parts is None else self.of_parts[0].append(self.of_parts[1:])
        )
        return by_index(name, value, index, may_lack)

    def _parts_lined_up(self, name: str, value: Any, lengths: Array, may_lack: bool) -> Any:
        is_split = self.of_parts is not None and is_list_of_sequences(value, 0)
        if not (self.of_parts and is_split and len(value) == len(lengths)):
            return value
        pairs = enumerate(zip(value, self.of_parts))
        return Column(by_index(f"{name}[{n}]", part, own, may_lack) for n, (part, own) in pairs)

    def chosen(self, which: Array, rows: Array) -> "RowIndex":
        """Return the index of the sequences `which`, whose steps are the data's `rows`."""
        return RowIndex(
            None if self.of_steps is None else self.of_steps[rows],
            None if self.of_parts is None else [self.of_parts[n] for n in which] or None,
            None if self.of_sequences is None else self.of_sequences[which],
        )


def _is_default(index: Any) -> bool:
    """Whether the index is 0, 1, ..., which pandas gives to rows that were never named."""
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def by_index(name: str, value: Any, index: Any, may_lack: bool = False) -> Any:
    """Reorder a pandas object to have a row for each entry of the data's `index`.

    With `may_lack`, rows that the object lacks become missing values. The value is returned
    unchanged if it has no index, or if the two indexes are unrelated and one of them is the default
    index.
    """
    own = index_of(value)
    if own is None or index is None or own.equals(index):
        return value
    if own.is_unique and index.is_unique and own.nlevels == index.nlevels:
        places = own.get_indexer(index)
        n_found = np.count_nonzero(places >= 0)
        if n_found == len(index):
            return value.iloc[places]
        if may_lack and n_found == len(own):
            return value.reindex(index)
        is_unrelated = not n_found and (_is_default(own) or _is_default(index))
    else:
        is_unrelated = _is_default(own) or (_is_default(index) and own.nlevels > 1)
    if is_unrelated:
        return value
    raise ValueError(
        f"the index of {name} does not match the index of the data, so their rows cannot be "
        "aligned. Give both the same index or, if the rows are already in the same order, pass "
        f"{name}.to_numpy()"
    )


def require_one_order(axes: Mapping[str, Iterable[Any] | None]) -> None:
    """Raise if two axes have the same labels in different orders.

    Parameters are read by position, so such axes would be paired wrongly.
    """
    labelled = [(name, list(labels)) for name, labels in axes.items() if labels is not None]
    for (name, labels), (other_name, others) in combinations(labelled, 2):
        if labels != others and set(labels) == set(others):
            raise ValueError(
                f"the order of {name} is {listed(labels)}, but the order of {other_name} is "
                f"{listed(others)}. Parameters are read by position, so put both in the same "
                "order, for example with the reindex method of pandas"
            )


def by_id(name: str, value: Any, ids: Any) -> Any:
    """Put the entries of a Series or a dict in the order of `ids`. Leave other values alone."""
    own = index_of(value)
    if ids is None or (own is None and not isinstance(value, Mapping)):
        return value
    if own is None:
        places = np.array([0 if key in value else -1 for key in ids])
        if (places >= 0).all():
            return [value[key] for key in ids]
    elif own.tolist() == ids.tolist():
        return value
    else:
        places = own.get_indexer(ids) if own.is_unique else np.full(len(ids), -1)
        if (places >= 0).all():
            return value.iloc[places]
        if _is_default(own):
            return value
    raise ValueError(
        f"{name} must have exactly one entry for the id {shown(ids[places.argmin()])}, because its "
        "index or keys are matched to the sequence ids. To match by position instead, pass a list "
        "or an array"
    )
