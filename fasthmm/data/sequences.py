"""`Sequences`, which combines observations with their covariates, regressors and times."""

from __future__ import annotations

import datetime
from collections.abc import Hashable, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from .ambiguity import refuse_rows_of_symbols
from .checks import Array, is_table, read_only
from .columns import Columns, readable_names
from .factors import read_inputs
from .gaps import read_times
from .packed import Form, PackedSequences
from .reading import Readable, described, packed_with, read_observations, require_width
from .schema import Schema
from .selecting import chosen_sequences, chosen_tables, positions
from .spacing import checked_every

Steps = ArrayLike | Sequence[object]
Keys = Hashable | Sequence[Hashable]


class Table(Protocol):
    """A pandas, polars or pyarrow table."""

    @property
    def columns(self) -> object: ...


class Sequences(Readable):
    """Observations together with their covariates, regressors and times.

    Pass a `Sequences` to any function in place of `x`. To build one from a table with a row for
    each step and a column of sequence ids, use `Sequences.from_table`.

    `len(data)` is the number of sequences. `data[index]` selects sequences by a slice, a boolean
    mask or integer positions, for example to split the data for cross-validation.

    Parameters
    ----------
    x : array_like, list of array_like or table
        The observations: one sequence, a batch of equal-length sequences, a list of sequences or a
        table.
    lengths : array_like of int, optional
        The length of each sequence, if `x` contains concatenated sequences.
    covariates : array_like or table, optional
        The variables on which the transition probabilities depend. They have a row for each step,
        and are divided into sequences in the same way as `x`. Row t determines the transition into
        step t, so only the first row of a sequence may have missing values. If all sequences have
        the length T, they may share one array of shape (T, C).
    regressors : array_like or table, optional
        The variables on which the emission distributions depend, arranged like `covariates`. If a
        regressor is missing, the observation at that step does not contribute to the likelihood.
    times : array_like, optional
        The time of each step, for `ContinuousTime` transitions. The times are divided into
        sequences in the same way as `x`. Differences between dates are measured in days.

    Attributes
    ----------
    ids : ndarray or None
        The id of each sequence, if the object was made by `from_table` with `by`. The array is
        read-only.

    Notes
    -----
    A categorical or text column among the covariates or regressors is a factor. It is replaced by
    an indicator (dummy) variable for each level except the first.

    The data is read and checked once, when a model first uses it. Do not modify the arrays after
    that.

    Examples
    --------
    >>> data = fh.Sequences([[0, 1, 1], [1]], covariates=[[0.5, 0.1, 0.2], [0.7]])
    >>> model = fh.HMM([1], [[1]], fh.Categorical([[0.5, 0.5]]))
    >>> np.exp(model.log_likelihood(data)).round(3)
    array([0.125, 0.5  ])
    """

    ids: Array | None = None
    _times: Any = None

    def __init__(
        self,
        x: Steps,
        lengths: ArrayLike | None = None,
        covariates: Steps | None = None,
        regressors: Steps | None = None,
        times: Steps | None = None,
    ) -> None:
        self._x: Any = x
        self._lengths: Any = lengths
        self._covariates: Any = covariates
        self._regressors: Any = regressors
        self._times = times
        self._packed: dict[Schema, PackedSequences] = {}
        if isinstance(x, Sequences) and lengths is None:
            self._x, self._lengths, self.ids = x._x, x._lengths, x.ids
            self._covariates = x._covariates if covariates is None else covariates
            self._regressors = x._regressors if regressors is None else regressors
            self._times = x._times if times is None else times

    @classmethod
    def from_table(
        cls,
        table: Table,
        columns: Keys,
        by: Keys | None = None,
        time: Hashable | None = None,
        covariates: Keys | None = None,
        regressors: Keys | None = None,
        *,
        every: float | datetime.timedelta | np.timedelta64 | Literal["row"] | None = None,
    ) -> Self:
        """Build sequences from a table in long format, which has one row for each step.

        The rows are grouped by `by` and sorted by `time`, so they may be in any order.

        Parameters
        ----------
        table : pandas.DataFrame, polars.DataFrame or pyarrow.Table
            The data.
        columns : column name or list of names
            The columns that contain the observations.
        by : column name or list of names, optional
            The columns that identify a sequence. By default, the table is one sequence.
        time : column name, optional
            The column by which the rows of each sequence are sorted. `ContinuousTime` computes the
            time intervals from it. By default, the rows keep their order in the table.
        covariates : column name or list of names, optional
            The columns on which the transition probabilities depend. A categorical or text column
            is a factor.
        regressors : column name or list of names, optional
            The columns on which the emission distributions depend. A categorical or text column is
            a factor.
        every : float, timedelta or "row", optional
            The time between consecutive steps. If the times are dates, a number means days. Each
            time that has no row becomes a step with a missing observation. With "row", each row is
            one step regardless of its time. By default, the model uses the value of `every` with
            which it was fitted. If it has no such value, each row is one step, and a fit warns if
            the times are unevenly spaced.

        Returns
        -------
        Sequences
            The data, with the sorted sequence ids in its attribute `ids`.

        Notes
        -----
        Results that have a value for each step, such as a Viterbi path, follow the order of the
        table's rows, and `labels` must follow it too. Results that have a value for each sequence
        follow the order of `ids`, and `weights` must follow it too. A pandas Series may be in any
        order. The index of `labels` is then matched to the table's index, and the index of
        `weights` is matched to the ids.

        Examples
        --------
        >>> import pandas as pd
        >>> table = pd.DataFrame({"id": ["b", "a", "b"], "day": [2, 1, 1], "y": [9.0, 0.1, 0.2]})
        >>> data = fh.Sequences.from_table(table, "y", by="id", time="day")
        >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], fh.Gaussian([0, 9], [1, 1]))
        >>> model.viterbi(data).path.tolist(), data.ids.tolist()
        ([1, 0, 0], ['a', 'b'])
        """
        from .tables import LongTable  # Narwhals is slow to import

        rows = LongTable(table, by, time)
        observations = rows.read("columns", columns)
        if observations is None:
            raise ValueError("columns must name one or more columns of the table")
        layout = rows.layout(observations.values)
        layout.every = checked_every(every, layout.times)
        x: Any = _Table(layout, observations)
        data = cls(
            x, None, rows.read("covariates", covariates), rows.read("regressors", regressors)
        )
        data.ids, x.unread = rows.ids, tuple(rows.unread)
        # The result is discarded: packing reports invalid data at once.
        data.packed(Schema(None, is_open=True))
        return data

    def __repr__(self) -> str:
        parts = {"covariates": self._covariates, "regressors": self._regressors}
        extras = "".join(f", with {name}" for name, part in parts.items() if part is not None)
        count = "" if self.ids is None else f" of {len(self.ids):,} ids"
        return f"<Sequences{count}{extras}>"

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_as_given"}
        return state | {"_packed": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(self.ids, np.ndarray):
            read_only(self.ids)

    def __len__(self) -> int:
        """Return the number of sequences."""
        return len(self._as_given[0])

    def __getitem__(self, index: slice | ArrayLike) -> Self:
        """Select some of the sequences, with their ids, covariates, regressors and times.

        Parameters
        ----------
        index : slice, boolean mask, int or array_like of int
            The sequences to select. A single integer selects one sequence.

        Returns
        -------
        Sequences
            The selected sequences. If the data came from a long table, results for each step are in
            the order that the selected rows have in that table.

        Examples
        --------
        >>> data = fh.Sequences([[0, 1, 1], [1], [0, 0]])
        >>> coin = fh.HMM([1], [[1]], fh.Categorical([[0.5, 0.5]]))
        >>> len(data[1:]), np.exp(coin.log_likelihood(data[[2, 0]]))
        (2, array([0.25 , 0.125]))
        """
        sequences, *inputs = self._as_given
        which = positions(index, sequences)
        rows, layout = sequences.rows_of(which.ravel()), chosen_sequences(sequences, which)
        x: Any = _Table(layout, Columns(layout.values, layout.columns, layout.alphabets))
        x.unread = self._x.unread if isinstance(self._x, Readable) else ()
        x.tables = chosen_tables(self._tables, which.ravel(), rows)
        own: list[Any] = [each and each._replace(values=each.values[rows]) for each in inputs]
        data = type(self)(x, None, *own)
        data.ids = layout.ids
        return data

    def __array__(self, *_: object, **__: object) -> Array:
        # Without this, NumPy would index the object endlessly, as each item is another Sequences.
        raise TypeError(
            "a Sequences cannot be converted to an array. It can be passed only in place of the "
            "argument x"
        )

    @property
    def _tables(self) -> Any:
        return self._x.tables if isinstance(self._x, Readable) else self._x

    @cached_property
    def _as_given(self) -> tuple[PackedSequences, Columns | None, Columns | None]:
        """The observations, covariates and regressors, read without any model's schema."""
        try:
            sequences = read_observations(self._x, self._lengths, Schema(None))
        except TypeError:  # A table may have columns, such as dates, that cannot be observations.
            names = readable_names(self._x)
            if not names:
                raise
            sequences = read_observations(self._x, self._lengths, Schema(None, columns=names))
        if sequences.form is Form.ONE and not (is_table(self._x) or isinstance(self._x, _Table)):
            refuse_rows_of_symbols(sequences.values, any(sequences.alphabets))
        if self._times is not None:
            sequences.times = read_times(self._times, sequences)
        covariates, regressors = (
            None if value is None else read_inputs(name, value, sequences, None)
            for name, value in (("covariates", self._covariates), ("regressors", self._regressors))
        )
        return sequences, covariates, regressors

    def packed(self, schema: Schema) -> PackedSequences:
        """Convert the data to the internal format that a model needs. For internal use only."""
        key = schema._replace(n_states=0, names=None)
        if key in self._packed:
            return self._packed[key]
        inputs = self._covariates, self._regressors, self._times
        sequences = packed_with(self._x, self._lengths, schema, *inputs)
        if not schema.is_open:
            self._packed[key] = sequences
        return sequences


class _Table(Readable):
    """Observations that are already sorted, from which each model selects its columns."""

    def __init__(self, layout: PackedSequences, columns: Columns) -> None:
        self.layout, self.columns = layout, columns

    def packed(self, schema: Schema) -> PackedSequences:
        """Return the model's columns, with text as codes of the data's own alphabets."""
        columns = self.columns.chosen("x", schema.columns)
        require_width("x", columns, schema)
        return described(copy(self.layout), columns)
