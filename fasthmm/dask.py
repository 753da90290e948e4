"""Fitting and decoding on Dask. Only models and statistics are sent between workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from operator import getitem
from typing import Any, Self, TypeVar

import dask
import dask.array as da
import dask.bag as db
import dask.threaded
import numba
import numpy as np
from dask.base import get_scheduler
from dask.delayed import Delayed, delayed
from distributed import Future

from .data.checks import Array
from .data.merging import merged
from .data.nesting import Column
from .data.packed import Form, PackedSequences
from .data.schema import Schema
from .data.sources import Batch, IgnoringLabels, Source, named, named_job, read_item

__all__ = ["Batches"]

T = TypeVar("T")

_FAN_IN = 8


class _ComputedOnClient:
    """A mixin for lazy results, which computes them on the client that holds their batches.

    No other scheduler has access to those batches.
    """

    client: Any = None

    def on(self, client: Any) -> Self:
        self.client = client
        return self

    def compute(self, **options: Any) -> Any:
        if self.client is not None:
            options["scheduler"] = self.client
        return dask.compute(self, **options)[0]


class _Array(_ComputedOnClient, da.Array):
    pass


class _Bag(_ComputedOnClient, db.Bag):
    """A bag that runs on threads by default.

    An ordinary bag starts processes, which fail in a script without a `__main__` guard.
    """

    __dask_scheduler__ = staticmethod(dask.threaded.get)

    def reduction(self, *arguments: Any, **options: Any) -> Any:
        """Make reductions such as `sum` run on threads too. Their results are not `_Bag`s."""
        result = super().reduction(*arguments, **options)
        result.__dask_scheduler__ = dask.threaded.get
        return result


class Batches(Source):
    """Data in a Dask collection, for distributed fitting, log-likelihoods and decoding.

    Pass it as `x` to `fit`, `fit_each`, `statistics`, `log_likelihood` or `viterbi`. The last two
    return lazy Dask collections. With a `distributed.Client`, the batches are read once, and stay
    in the workers' memory for as long as this object exists.

    Parameters
    ----------
    collection : a Dask array, a Dask bag, or a list of delayed batches or of futures.
        - An array has the shape (N, T) or (N, T, D), for N sequences of T steps.
        - Each item of a bag is a sequence, or a dict with the key "x" and any of "weights",
          "labels", "covariates", "regressors" and "times".
        - Each delayed object or future gives one batch, in a form that `fh.Batches` accepts.

    Examples
    --------
    >>> import dask.array as da
    >>> import fasthmm.dask
    >>> data = fasthmm.dask.Batches(da.zeros((6, 10), chunks=3))
    >>> model = fh.HMM([1], [[1]], fh.Categorical([[0.5, 0.5]]))
    >>> model.log_likelihood(data).compute().shape
    (6,)
    """

    def __init__(self, collection: da.Array | db.Bag | Sequence[Delayed | Future]) -> None:
        self._array: Any = None
        self._read: Callable[[Schema, Any], Batch] = read_item
        if isinstance(collection, da.Array):
            if collection.ndim not in (2, 3):
                raise ValueError(
                    "a Dask array must be N sequences of T steps, with the shape (N, T) or "
                    f"(N, T, D), not {collection.shape}. One sequence cannot be split between "
                    "workers"
                )
            self._array = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
            self._read, parts = _read_block, self._array.to_delayed().ravel().tolist()
        elif isinstance(collection, db.Bag):
            self._read, parts = _read_partition, collection.to_delayed()
        else:
            parts = list(collection) if isinstance(collection, list | tuple) else []
            if not parts or not all(isinstance(part, Delayed | Future) for part in parts):
                raise TypeError(
                    "collection must be a Dask bag of sequences, a Dask array (N, T, ...) or a "
                    "list of one or more delayed batches or futures, not this "
                    f"{type(collection).__name__}"
                )
        self._parts = parts
        self._kept: tuple[Any, list[Future]] = None, []

    def _read_lazily(self, schema: Schema) -> list[Delayed]:
        read = delayed(partial(_checked, self._read, schema))
        return [read(index, part) for index, part in enumerate(self._parts)]

    def _batches(self, schema: Schema) -> list[Delayed] | list[Future]:
        """The checked batches: read once and kept under a `Client`, and otherwise lazy."""
        client = _client()
        if client is None:
            return self._read_lazily(schema)
        key, futures = self._kept
        # A restart cancels every future, and a read that failed may succeed on a second try.
        if key != (schema, client) or any(f.status in ("cancelled", "error") for f in futures):
            futures = client.compute(self._read_lazily(schema))
            self._kept = (schema, client), futures
        return futures

    def _map(self, job: Callable[[int, Batch], Any], schema: Schema) -> list[Delayed]:
        shared = delayed(job)  # As a separate task, the job is sent to each worker only once.
        return [delayed(_work)(shared, *pair) for pair in enumerate(self._batches(schema))]

    def total(self, job: Callable[[int, Batch], T], schema: Schema) -> T:
        level = self._map(job, schema)
        while len(level) > 1:
            level = [delayed(_add)(*level[n : n + _FAN_IN]) for n in range(0, len(level), _FAN_IN)]
        return dask.compute(level[0], optimize_graph=False)[0]

    def each(self, job: Callable[[int, Batch], T], schema: Schema) -> Iterator[T]:
        # Batches read under an open (not yet complete) schema cannot be reused, so they are not
        # kept.
        batches = self._read_lazily(schema) if schema.is_open else self._batches(schema)
        for index, batch in enumerate(batches):
            yield dask.compute(delayed(_work)(job, index, batch))[0]

    def _collection(self, results: list[Delayed], ndim: int, dtype: type) -> Any:
        """A Dask array if the data is one, and otherwise a bag with an item for each sequence."""
        if self._array is None:
            return _bag(results)
        shapes = [(n, self._array.shape[1])[:ndim] for n in self._array.chunks[0]]
        array = da.concatenate([da.from_delayed(*pair, dtype) for pair in zip(results, shapes)])
        return _Array(array.dask, array.name, array.chunks, dtype).on(_client())

    def scores(self, job: Callable[[int, Batch], Array], schema: Schema) -> Any:
        return self._collection(self._map(IgnoringLabels(job), schema), 1, float)

    def items(self, job: Callable[[int, Batch], Sequence[T]], schema: Schema) -> Any:
        return _bag(self._map(job, schema))

    def paths(self, job: Callable[[int, Batch], tuple[Array, Array]], schema: Schema) -> Any:
        pairs = self._map(IgnoringLabels(_split_paths, job), schema)
        paths, log_probs = ([delayed(getitem)(pair, n) for pair in pairs] for n in (0, 1))
        return self._collection(paths, 2, np.intp), self._collection(log_probs, 1, float)


def _client() -> Any:
    """The active `Client`, or None. Under a client, Dask's scheduler is a bound method of it."""
    return getattr(get_scheduler(), "__self__", None)


def _bag(results: list[Delayed]) -> db.Bag:
    bag = db.from_delayed([delayed(list)(result) for result in results])
    return _Bag(bag.dask, bag.name, bag.npartitions).on(_client())


def _read_block(schema: Schema, block: Array) -> Batch:
    return Batch.read(schema, block if block.ndim == 3 else block[:, :, None])


def _read_partition(schema: Schema, partition: Any) -> Batch:
    items = [item if isinstance(item, Mapping) else {"x": item} for item in partition]
    if not items:
        return Batch.read(schema, np.zeros((0, 0, schema.width or 1)))
    if any(item.keys() != items[0].keys() for item in items):
        raise ValueError(
            f"every item of the bag must have the same keys as the first, {list(items[0])}"
        )
    columns: dict[str, Any] = {key: Column(item[key] for item in items) for key in items[0]}
    if "weights" in columns:
        columns["weights"] = np.array(columns["weights"])
    return read_item(schema, columns)


def _checked(read: Callable[[Schema, Any], Batch], schema: Schema, index: int, part: Any) -> Batch:
    with named(index):
        return read(schema, part)


def _work(job: Callable[[int, Batch], T], index: int, batch: Batch) -> T:
    """Run the job on one thread, because Dask counts a task as one core.

    Numba's thread count is thread-local, so other tasks are not affected.
    """
    before = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        return named_job(job, index, batch)
    finally:
        numba.set_num_threads(before)


def _add(*results: Any) -> Any:
    return reduce(merged, results)


def _split_paths(
    job: Callable[[int, Batch], tuple[Array, Array]], index: int, batch: Batch
) -> tuple[Any, Array]:
    """Run a Viterbi job, and split its result into one path for each sequence."""
    sequences = batch.sequences
    form = Form.STACK if sequences.form is Form.STACK else Form.LIST
    states, scores = job(index, batch)
    if sequences.order is not None:
        states = states[sequences.order >= 0]  # Absent steps have no row in the user's table.
    return PackedSequences(states, sequences.given_lengths, form).per_step(states), scores
