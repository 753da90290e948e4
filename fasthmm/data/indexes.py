"""Aligns arguments that have a pandas index with the data, by index instead of by position."""

from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from .checks import Array
from .nesting import Column, is_list_of_sequences
from .schema import Spacing
from .symbols import listed, shown
from .times import Times, has_dates, times_in


def index_of(value: Any) -> Any:
    """Return the index of a pandas Series or DataFrame, or None for any other value."""
    return value.index if hasattr(value, "reindex") and hasattr(value, "iloc") else None


def is_list_of_pandas(x: Any) -> bool:
    is_list = isinstance(x, (list, tuple)) and len(x) > 0
    return is_list and all(index_of(part) is not None for part in x)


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
        if is_list_of_pandas(x):
            return cls(of_parts=[part.index for part in x])
        return cls(of_sequences=index_of(x))

    @property
    def of_rows(self) -> Any:
        """One index with an entry for each of the user's rows, or None if the rows have none."""
        return self.of_parts[0].append(self.of_parts[1:]) if self.of_parts else self.of_steps

    def times(self, every: Spacing) -> Any:
        """Return the level of the index that is named like the times or that has dates, if any."""
        index = self.of_rows
        return None if index is None else _level(index, every.column, every.is_in_days)

    def parts_lined_up(self, name: str, value: Any, may_lack: bool) -> Any:
        """Reorder each part of a list to match the index of its own sequence."""
        parts = self.of_parts
        if not (parts and is_list_of_sequences(value, 0) and len(value) == len(parts)):
            return value
        pairs = enumerate(zip(value, parts))
        return Column(by_index(f"{name}[{n}]", part, own, may_lack) for n, (part, own) in pairs)

    def shared(self, name: str, value: Any, rows: Array | slice, times: Times | None) -> Any:
        """Align a pandas object that has as many rows as each sequence, and that they all share.

        `rows` sorts the user's rows by sequence and time. If the object lacks some rows of the
        data, it is matched by position, unless its index contradicts that.
        """
        own = value.index
        if not len(own) or (self.of_parts and all(map(own.equals, self.of_parts))):
            return value
        index, places = self.of_rows, np.full(len(own), -1)
        if index is not None and own.nlevels == 1 < index.nlevels and not _is_default(own):
            level = _level(index, own.name, has_dates(own))
            index = index.get_level_values(-1) if level is None else level
        if index is not None and own.is_unique and own.nlevels == index.nlevels:
            found = own.get_indexer(index)
            places = found[rows].reshape(-1, len(own))
            # An index that is constant within a sequence contains ids, and does not name steps.
            if (found >= 0).all() and np.diff(places).all():
                return value.iloc[found]
        if times is not None and (has_dates(own) or own.name == times.column):
            value = value.sort_index(kind="stable")
            if _are_shifted(times_in([{name: value.index}], name), times):
                raise _mismatch(name)
            return value
        is_contradicted = ((places >= 0) & (places != np.arange(len(own)))).any()
        if is_contradicted and not (_is_default(own) or _is_default(index)):
            raise _mismatch(name)
        return value

    def chosen(self, which: Array, rows: Array) -> "RowIndex":
        """Return the index of the sequences `which`, whose steps are the data's `rows`."""
        return RowIndex(
            None if self.of_steps is None else self.of_steps[rows],
            None if self.of_parts is None else [self.of_parts[n] for n in which] or None,
            None if self.of_sequences is None else self.of_sequences[which],
        )


def _are_shifted(shared: Times, times: Times) -> bool:
    """Whether some sequence has one of the sorted `shared` times, but at another position."""
    if not (shared.is_measured and times.is_measured) or shared.are_levels or times.are_levels:
        return False
    wanted, found = (own.ticks / (own.ticks_per_day or 1) for own in (shared, times))
    found = found.reshape(-1, len(wanted))
    return bool((np.isin(found, wanted) & (found != wanted)).any())


def _level(index: Any, name: Any, may_be_dates: bool) -> Any:
    """Return the level of an index that has this name, or else its last level of dates, or None."""
    levels = [index.get_level_values(n) for n in range(index.nlevels)]
    found = [level for level in levels if name is not None and level.name == name]
    found = found or [level for level in levels if may_be_dates and has_dates(level)]
    return found[-1] if found else None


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
    # The data may repeat a date or a name. Repeated integers may only count each sequence's rows.
    can_look_up = own.is_unique and (own.dtype.kind not in "iu" or index.is_unique)
    if can_look_up and own.nlevels == index.nlevels:
        places = own.get_indexer(index)
        n_found = np.count_nonzero(places >= 0)
        if n_found == len(index):
            return value.iloc[places]
        if may_lack and n_found == len(own) and index.is_unique:
            return value.reindex(index)
        is_unrelated = not n_found and (_is_default(own) or _is_default(index))
    else:
        is_unrelated = _is_default(own) or (_is_default(index) and own.nlevels > 1)
    if is_unrelated:
        return value
    raise _mismatch(name)


def _mismatch(name: str) -> ValueError:
    return ValueError(
        f"the index of {name} does not match the index of the data, so their rows cannot be "
        "aligned. Give both the same index or, if the rows are already in the same order, pass "
        f"{name}.to_numpy()"
    )


def require_parts_in_order(name: str, parts: Any, index: Any) -> None:
    """Raise if a list of pandas objects has the rows of `index`, but in another order."""
    own = parts[0].index.append([part.index for part in parts[1:]])
    is_comparable = len(own) == len(index) and own.nlevels == index.nlevels
    if is_comparable and not own.equals(index) and own.is_unique and own.isin(index).all():
        raise ValueError(
            f"{name} is a list whose parts are not in the order of the sequences and steps of x, "
            f"according to their index. To align the rows by the index, pass "
            f"pandas.concat({name}). To match them by position, pass a list of arrays"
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
