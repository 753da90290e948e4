"""The sources of a fit's data: a `Batch` in memory, or `Batches` that are read one at a time."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from functools import cached_property, partial, reduce
from itertools import chain, count
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from .ambiguity import is_a_pair_with_lengths, refuse_labels_as_lengths
from .checks import Array, flag
from .merging import merged
from .packed import Form, PackedSequences
from .reading import as_packed
from .schema import Alphabet, Names, Schema
from .sequences import Sequences
from .times import Gaps

T = TypeVar("T")

_INPUTS = ("covariates", "regressors", "times")
_KEYS = ("x", "lengths", "weights", "labels", *_INPUTS)
_ONE_AT_A_TIME = (
    "this method does not accept Batches. Call it on one batch at a time. Batches can be passed as "
    "x only to fit, fit_each, statistics, log_likelihood, aic, bic, compare, uncertainty and "
    "bootstrap"
)


class Size(NamedTuple):
    sequences: int
    steps: int
    labelled: int

    def __str__(self) -> str:
        labelled = f" ({self.labelled:,} labelled)" if self.labelled else ""
        return f"{self.sequences:,} sequences of {self.steps:,} steps in all{labelled}"


class IgnoringLabels(partial[T]):
    """A job that does not read the labels of a batch, which therefore need not suit the model."""


class Source(ABC):
    """Data that can be read repeatedly, one `Batch` at a time."""

    size: Size | None = None
    """The amount of data in the latest pass that read the labels."""
    gaps = Gaps()
    """The range of the time gaps that the model ignores, which is known after the first pass."""

    @property
    def is_labelled(self) -> bool:
        """Whether the state at every step is known."""
        return self.size is not None and self.size.labelled == self.size.steps

    @abstractmethod
    def total(self, job: Callable[[int, Batch], T], schema: Schema) -> T:
        """Return the sum, by `merged`, of job(index, batch) over the batches in order."""

    @abstractmethod
    def each(self, job: Callable[[int, Batch], T], schema: Schema) -> Iterator[T]:
        """Yield job(index, batch) for each batch, reading a batch only when it is needed."""

    def first(self, job: Callable[[int, Batch], T], schema: Schema) -> T | None:
        """Return job(index, batch) for the first batch that has steps, or None if none has."""
        return next(chain.from_iterable(self.each(partial(_if_any_steps, job), schema)), None)

    @cached_property
    def _sizes(self) -> dict[Hashable, Size]:
        """The size on the first pass, for each way of reading that can give another size."""
        return {}

    def sum(self, job: Callable[[int, Batch], T], schema: Schema) -> T:
        """Return `total`, and raise if the amount of data differs from that of earlier passes."""
        reads_labels = not isinstance(job, IgnoringLabels)
        counting = (partial if reads_labels else IgnoringLabels)(_with_size, job)
        result, (n_sequences, n_steps, n_labelled), self.gaps = self.total(counting, schema)
        size = Size(n_sequences, n_steps, n_labelled * reads_labels)
        expected = self._sizes.setdefault((schema.every, schema.reads_times, reads_labels), size)
        if size != expected:
            raise ValueError(
                f"the source gave {expected} on its first pass, but {size} on a later pass. Every "
                "pass must give the same data. If you changed the data on purpose, create a new "
                "Batches"
            )
        if reads_labels:
            self.size = size
        return result

    def alone(self, **arguments: Any) -> Self:
        """Return this source, and raise if any of these arguments is not None.

        Arguments such as `lengths` and `labels` cannot be aligned with batches from outside.
        """
        for name, value in arguments.items():
            if value is not None:
                advice = f"Make each batch a dict, such as {{'x': x, '{name}': {name}}}"
                advice = advice if name in _KEYS else "Call this method on one batch at a time"
                raise ValueError(f"{name} cannot be passed together with Batches. {advice}")
        return self

    def unlabelled(self, labels: object) -> Self:
        """Return this source, and raise if inference on it was given `labels`.

        Inference ignores the labels inside batches, because they may be the true states of a test
        set, with which the results are to be compared.
        """
        if labels is not None:
            raise ValueError(
                "labels cannot be passed together with Batches. Call this method on one batch at a "
                "time"
            )
        return self

    def scores(self, job: Callable[[int, Batch], Array], schema: Schema) -> Any:
        """Return a number for each sequence, from a job that returns the numbers of one batch."""
        return np.concatenate(self.sum(IgnoringLabels(_listed, job), schema))

    def items(self, job: Callable[[int, Batch], Sequence[T]], schema: Schema) -> Any:
        """Return an object for each sequence, from a job that returns the objects of one batch."""
        return list(chain.from_iterable(self.sum(partial(_listed, job), schema)))

    def paths(self, job: Callable[[int, Batch], tuple[Array, Array]], schema: Schema) -> Any:
        """Return `(paths, scores)`, from a job that returns those of one batch, concatenated."""
        raise TypeError(_ONE_AT_A_TIME)

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise TypeError(_ONE_AT_A_TIME)


def _with_size(job: Callable[[int, Batch], T], index: int, batch: Batch) -> tuple[T, tuple, Gaps]:
    return job(index, batch), tuple(batch.size), batch.sequences.gaps


def _listed(job: Callable[[int, Batch], T], index: int, batch: Batch) -> list[T]:
    return [job(index, batch)]


def _if_any_steps(job: Callable[[int, Batch], T], index: int, batch: Batch) -> list[T]:
    return [job(index, batch)] if len(batch.sequences.values) else []


class Batch(Source):
    """Checked data in memory."""

    label_names: Alphabet | None = None
    """If the schema is open, the names that the codes in `labels` represent."""
    label_error: Exception | None = None
    """Why the labels of a source's item could not be read. `named_job` raises this error."""

    def __init__(
        self, sequences: PackedSequences, weights: Array | None, labels: Array | None
    ) -> None:
        self.sequences, self.weights, self.labels = sequences, weights, labels
        self.gaps = sequences.gaps

    @classmethod
    def read(
        cls, schema: Schema, x: Any, lengths: Any = None, weights: Any = None, labels: Any = None
    ) -> Batch:
        sequences = as_packed(x, lengths, schema)
        batch = cls(sequences, None if weights is None else sequences.weights(weights), None)
        if labels is not None:
            batch.read_labels(labels, schema)
        return batch

    def read_labels(self, labels: Any, schema: Schema) -> None:
        if schema.is_open:
            self.labels, self.label_names = self.sequences.label_codes(labels)
        else:
            self.labels = self.sequences.labels(labels, schema)

    def part(self, first: int, stop: int) -> Batch:
        """Return a view of the sequences first..stop - 1."""
        if (first, stop) == (0, len(self.sequences)):
            return self
        sequences, begin = self.sequences.part(first, stop), self.sequences.begins[first]
        weights = None if self.weights is None else self.weights[first:stop]
        labels = None if self.labels is None else self.labels[begin:][: len(sequences.values)]
        return Batch(sequences, weights, labels)

    def gathered(self, rows: Array | slice, lengths: Array, weights: Array | None) -> Batch:
        """Return a new batch of the steps at `rows`, as floats, with these lengths and weights."""
        given = self.sequences
        values = given.values[rows].astype(np.float64, copy=False)
        sequences = PackedSequences(values, lengths, Form.CONCATENATED)
        sequences.covariates = None if given.covariates is None else given.covariates[rows]
        sequences.regressors = None if given.regressors is None else given.regressors[rows]
        sequences.alphabets = given.alphabets
        return Batch(sequences, weights, None if self.labels is None else self.labels[rows])

    def __sizeof__(self) -> int:
        """Return the data's size, so that a scheduler sends the model to the data instead."""
        sequences = self.sequences
        arrays = sequences.values, sequences.covariates, sequences.regressors, self.labels
        return sum(array.nbytes for array in arrays if array is not None) + 16 * len(sequences)

    @cached_property
    def size(self) -> Size:  # type: ignore[override]
        labelled = 0 if self.labels is None else int(np.count_nonzero(self.labels >= 0))
        return Size(len(self.sequences), len(self.sequences.values), labelled)

    def total(self, job: Callable[[int, Batch], T], schema: Schema) -> T:
        return job(0, self)

    def each(self, job: Callable[[int, Batch], T], schema: Schema) -> Iterator[T]:
        yield job(0, self)


def read_item(schema: Schema, item: Any) -> Batch:
    """Read one item of a `Batches` source: a dict, a pair (x, lengths), or any form of `x`."""
    if isinstance(item, Mapping):
        if "x" not in item or not set(item) <= set(_KEYS):
            found = f"its keys are {list(item)}"
            raise ValueError(f"{found}, but they must be 'x' and any of {list(_KEYS[1:])}")
        arguments = dict(item)
        inputs = {key: arguments.pop(key) for key in _INPUTS if key in item}
        if inputs:
            arguments["x"] = Sequences(arguments["x"], arguments.pop("lengths", None), **inputs)
        labels = arguments.pop("labels", None)
        batch = Batch.read(schema, **arguments)
        try:
            if labels is not None:
                batch.read_labels(labels, schema)
        except (TypeError, ValueError) as error:  # Dask keeps one batch for all kinds of job.
            batch.label_error = copy(error)  # The traceback would keep the batch in memory.
        return batch
    if isinstance(item, str | os.PathLike):
        raise TypeError(
            f"{item} is a path, not data. Load each file in the source, for example by yielding "
            "np.load(path, mmap_mode='r')"
        )
    if not (isinstance(item, tuple) and len(item) == 2) or hasattr(item, "observations"):
        return Batch.read(schema, item)
    try:
        return Batch.read(schema, *item)
    except ValueError as error:
        raise ValueError(
            f"{error}. A tuple of two items is read as (x, lengths). To pass two sequences, put "
            "them in a list"
        ) from None


@contextmanager
def named(index: int) -> Iterator[None]:
    """Prefix the batch's index to the message of a TypeError or ValueError raised inside."""
    try:
        yield
    except (TypeError, ValueError) as error:
        error.args = (f"batch {index}: {error}",)
        raise


class Batches(Source):
    """Data that is read one batch at a time, for data sets that do not fit in memory.

    Pass a `Batches` in place of `x` to `fit`, `fit_each`, `statistics`, `log_likelihood`, `aic`,
    `bic`, `compare`, `uncertainty` or `bootstrap`. A fit reads the source many times, and every
    pass must give the same data.

    Parameters
    ----------
    source : iterable or callable
        A collection of batches, or a function that returns a new iterator over the batches. A batch
        is any form of `x`, a pair `(x, lengths)`, or a dict with the key "x" and any of the keys
        "lengths", "weights", "labels", "covariates", "regressors" and "times".
    read_ahead : bool, default False
        Whether to read the next batch on another thread while the current batch is processed. Two
        batches are then in memory at once, so the source must not reuse one array for successive
        batches.

    Examples
    --------
    >>> model = fh.HMM([1], [[1]], fh.Categorical([[0.5, 0.5]]))
    >>> data = fh.Batches(lambda: (np.zeros((n, 10), int) for n in (2, 3)))
    >>> model.log_likelihood(data).shape
    (5,)
    """

    read_ahead = False

    def __init__(
        self, source: Iterable[Any] | Callable[[], Iterable[Any]], *, read_ahead: bool = False
    ) -> None:
        # Only built-in iterators are refused, because a user's class may rewind in __iter__. If it
        # does not, the second pass detects that.
        if isinstance(source, Iterator) and type(source).__module__ in ("builtins", "itertools"):
            raise TypeError(
                "source is a generator or an iterator, which can be read only once, but a fit "
                "reads its data many times. Pass the function that creates the iterator, without "
                "calling it"
            )
        if isinstance(source, str | bytes | Mapping | Sequences) or not (
            callable(source) or isinstance(source, Iterable) or hasattr(source, "__getitem__")
        ):
            raise TypeError(
                "source must be a collection of batches, or a function that yields them, not "
                f"{type(source).__name__}. To read files, pass a function that yields "
                "np.load(path, mmap_mode='r') for each file"
            )
        if is_a_pair_with_lengths(source):
            raise ValueError(
                "source is a pair that is ambiguous, because sum(source[1]) equals len(source[0]). "
                "If the pair is (x, lengths), pass [source]. If it is two batches, pass [*source]"
            )
        self.source, self.read_ahead = source, flag("read_ahead", read_ahead)

    def _batches(self, schema: Schema) -> Iterator[Batch]:
        index, orders = 0, dict[Hashable, Names]()
        for item in self.source() if callable(self.source) else self.source:
            with named(index):
                batch = _read_in_one_order(schema, item, orders)
            yield batch
            index += 1
            # This frees the batch before the next is read. `enumerate` would keep a reference to
            # the item.
            del item, batch
        if not index:
            raise ValueError(
                "the source gave no batches. It must give the same data on every pass. If the "
                "source is a function, it must return a fresh iterator each time, because a "
                "generator can be read only once"
            )

    def each(self, job: Callable[[int, Batch], T], schema: Schema) -> Iterator[T]:
        batches = self._batches(schema)
        return map(partial(named_job, job), count(), batches)

    def total(self, job: Callable[[int, Batch], T], schema: Schema) -> T:
        batches = _read_ahead(self._batches(schema)) if self.read_ahead else self._batches(schema)
        return reduce(merged, map(partial(named_job, job), count(), batches))


def _read_in_one_order(schema: Schema, item: Any, orders: dict[Hashable, Names]) -> Batch:
    """Read an item. If an earlier one had the same column names, their order there is used.

    A model that does not know the names would otherwise read each item by position. `orders`
    collects the first order of each set of names.
    """
    batch, earlier = read_item(schema, item), dict[str, Any]()
    own = batch.sequences
    for field, names in (
        ("columns", own.columns),
        ("covariates", own.covariate_names),
        ("regressors", own.regressor_names),
    ):
        if names and (first := orders.setdefault((field, frozenset(names)), names)) != names:
            earlier[field] = first
    return read_item(schema._replace(**earlier), item) if earlier else batch


def named_job(job: Callable[[int, Batch], T], index: int, batch: Batch) -> T:
    with named(index):
        if batch.label_error and not isinstance(job, IgnoringLabels):
            raise copy(batch.label_error)  # `named` changes the error that it is given.
        return job(index, batch)


def _read_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            yield batch


def as_source(
    schema: Schema, x: Any, lengths: Any, weights: Any = None, labels: Any = None
) -> Source:
    if isinstance(x, Source):
        return x.alone(lengths=lengths, weights=weights, labels=labels)
    batch = Batch.read(schema, x, lengths, weights, labels)
    if lengths is not None:
        refuse_labels_as_lengths(batch.sequences.lengths)
    return batch
