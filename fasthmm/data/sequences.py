"""`Sequences`: observations with their covariates and regressors, which are checked once."""

from __future__ import annotations

import datetime
from collections.abc import Hashable, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from .ambiguity import refuse_rows_of_symbols
from .checks import Array, is_table
from .columns import Columns
from .factors import read_inputs
from .gaps import read_times
from .packed import Form, PackedSequences
from .reading import Readable, described, packed_with, read_observations, require_width
from .schema import Schema
from .selecting import chosen_sequences, positions
from .spacing import checked_every

Steps = ArrayLike | Sequence[object]
Keys = Hashable | Sequence[Hashable]


class Table(Protocol):
    """A pandas, polars or pyarrow table."""

    @property
    def columns(self) -> object: ...


class Sequences(Readable):
    """Observations with their covariates and regressors, to be passed in place of `x`.

    It is read and checked when a model first uses it, and only then. So do not change its arrays
    afterwards.

    Parameters
    ----------
    x : one sequence, a batch, a list of sequences or a table
    lengths : where `x` holds sequences end to end, the length of each
    covariates : a row for each step, laid out like `x`
        They drive the transition into that step, so only a sequence's first row may have missing
        values. Sequences of one length may share one (T, C) array.
    regressors : a row for each step, laid out like `x`
        They drive the emissions. A step with a missing one is not scored.
    times : each step's time, laid out like `x`, for `ContinuousTime`. Dates count in days

    A categorical or text column among the covariates or the regressors is a factor: it stands for
    an indicator of each level but the first. `len(data)` is the number of sequences, and
    `data[index]` holds some of them, chosen by a slice, a mask or positions.

    Attributes
    ----------
    ids : the id of each sequence, from `from_table`; otherwise None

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
        """The sequences in a long table, which has a row for each step, in any order.

        Parameters
        ----------
        table : a pandas, polars or pyarrow table
        columns : the column, or the columns, of the observations
        by : the column or columns of a sequence's id. With None, the table is one sequence
        time : the column that orders a sequence's rows. With None, they keep the table's order.
            `ContinuousTime` reads its gaps from it
        covariates, regressors : the columns that drive the transitions, and the emissions. A
            categorical or text column is a factor
        every : the time between steps, as a number or a time difference; dates count in days
            A time that has no row is a step whose observation is missing. With "row", each row is
            one step whatever its time. The default is the spacing that the model was fitted with.
            If it has none, each row is one step, and a fit warns if the times are uneven.

        Returns
        -------
        Sequences
            Results for each step are one array in the table's row order, and labels are read in
            that order. Results for each sequence, and weights, follow `ids`, which are sorted.
            A pandas Series of labels is read by the table's index, and one of weights by the ids.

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
        data.ids = rows.ids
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

    def __len__(self) -> int:
        """The number of sequences."""
        return len(self._as_given[0])

    def __getitem__(self, index: slice | ArrayLike) -> Self:
        """Some of the sequences, with their ids, covariates and regressors.

        Parameters
        ----------
        index : a slice, a mask or positions. One position gives one sequence

        Returns
        -------
        Sequences
            From a long table, results for each step follow the rows that these sequences have.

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
        own: list[Any] = [each and each._replace(values=each.values[rows]) for each in inputs]
        data = type(self)(x, None, *own)
        data.ids = layout.ids
        return data

    def __array__(self, *_: object, **__: object) -> Array:
        # Without this, NumPy would index the object endlessly, as each item is another Sequences.
        raise TypeError("a Sequences stands for x alone, and cannot be made an array")

    @cached_property
    def _as_given(self) -> tuple[PackedSequences, Columns | None, Columns | None]:
        """The observations, covariates and regressors, read without any model's schema."""
        sequences = read_observations(self._x, self._lengths, Schema(None))
        if sequences.form is Form.ONE and not (is_table(self._x) or isinstance(self._x, _Table)):
            refuse_rows_of_symbols(sequences.values, any(sequences.alphabets))
        if self._times is not None:
            sequences.times = read_times(self._times, sequences)
        covariates = read_inputs("covariates", self._covariates, sequences, None)
        return sequences, covariates, read_inputs("regressors", self._regressors, sequences, None)

    def packed(self, schema: Schema) -> PackedSequences:
        """The form that the engine reads, for a model with this schema."""
        key = schema._replace(n_states=0, names=None)
        if key in self._packed:
            return self._packed[key]
        inputs = self._covariates, self._regressors, self._times
        sequences = packed_with(self._x, self._lengths, schema, *inputs)
        if not schema.is_open:
            self._packed[key] = sequences
        return sequences


class _Table(Readable):
    """Observations that are in order already, from which each model takes its columns."""

    def __init__(self, layout: PackedSequences, columns: Columns) -> None:
        self.layout, self.columns = layout, columns

    def packed(self, schema: Schema) -> PackedSequences:
        """Return the model's columns, with text as codes of the data's own alphabets."""
        columns = self.columns.chosen("x", schema.columns)
        require_width("x", columns, schema)
        return described(copy(self.layout), columns)
