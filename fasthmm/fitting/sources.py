"""Where a fit's data comes from: memory, or batch after batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..checks import Array
from ..inference import Inference
from ..sequences import Sequences, as_sequences
from ..statistics import Statistics, merged

T = TypeVar("T")

_KEYS = ("x", "lengths", "weights", "labels")


class Layout(NamedTuple):
    """What must be known of a model to read its data."""

    width: int | None
    takes_symbols: bool
    n_states: int

    @classmethod
    def of(cls, model: Inference) -> "Layout":
        return cls(*model._observation, model.n_states)


class Size(NamedTuple):
    sequences: int
    steps: int
    labelled: int

    def __str__(self) -> str:
        labelled = f" ({self.labelled:,} labelled)" if self.labelled else ""
        return f"{self.sequences:,} sequences of {self.steps:,} steps in all{labelled}"


class Source(ABC):
    """Data that can be gone through again and again, a `Batch` at a time."""

    size: Size | None = None
    """Known after the first pass."""

    @abstractmethod
    def total(self, job: Callable[[int, "Batch"], T], layout: Layout) -> T:
        """The `merged` results of job(index, batch), in the order of the batches."""

    def sum(self, job: Callable[[int, "Batch"], T], layout: Layout) -> T:
        """A `total` that is refused if the amount of data is not that of earlier passes."""
        result, counts = self.total(partial(_with_size, job), layout)
        size = Size(*counts)
        if self.size not in (None, size):
            raise ValueError(
                f"the source gave {self.size} on its first pass, but {size} on a later one. Every "
                "pass must give the same data; after a change on purpose, make a new Batches"
            )
        self.size = size
        return result

    def statistics(self, model: Inference) -> Statistics:
        return self.sum(partial(_statistics, model), Layout.of(model))


def _with_size(job: Callable[[int, "Batch"], T], index: int, batch: "Batch") -> tuple[T, tuple]:
    return job(index, batch), tuple(batch.size)


def _statistics(model: Inference, index: int, batch: "Batch") -> Statistics:
    return batch.statistics(model)


class Batch(Source):
    """Checked data in memory."""

    def __init__(self, sequences: Sequences, weights: Array | None, labels: Array | None) -> None:
        self.sequences, self.weights, self.labels = sequences, weights, labels

    @classmethod
    def read(
        cls, layout: Layout, x: Any, lengths: Any = None, weights: Any = None, labels: Any = None
    ) -> "Batch":
        sequences = as_sequences(x, lengths, layout.width, layout.takes_symbols)
        if labels is not None:
            labels = sequences.labels(labels, layout.n_states).astype(np.int16, copy=False)
        return cls(sequences, None if weights is None else sequences.weights(weights), labels)

    @cached_property
    def size(self) -> Size:  # type: ignore[override]
        labelled = 0 if self.labels is None else int(np.count_nonzero(self.labels >= 0))
        return Size(len(self.sequences), len(self.sequences.values), labelled)

    def total(self, job: Callable[[int, "Batch"], T], layout: Layout) -> T:
        return job(0, self)

    def statistics(self, model: Inference) -> Statistics:
        return model.statistics(self.sequences, weights=self.weights, labels=self.labels)


def _arguments(item: Any) -> Mapping[str, Any]:
    if isinstance(item, tuple) and len(item) == 2:
        return {"x": item[0], "lengths": item[1]}
    if not isinstance(item, Mapping):
        return {"x": item}
    if "x" not in item or not set(item) <= set(_KEYS):
        raise ValueError(f"its keys are {list(item)}, but they must be 'x' and any of {_KEYS[1:]}")
    return item


def on_batch(job: Callable[[int, Batch], T], layout: Layout, index: int, item: Any) -> T:
    """Read one item of a source and do the job on it. Errors name the batch."""
    try:
        return job(index, Batch.read(layout, **_arguments(item)))
    except (TypeError, ValueError) as error:
        is_pair = isinstance(item, tuple) and len(item) == 2 and "lengths" in str(error)
        hint = ". A pair is read as (x, lengths); two sequences go in a list" if is_pair else ""
        error.args = (f"batch {index}: {error}{hint}",)
        raise


class Batches(Source):
    """Data that is read a batch at a time, in place of `x` in `fit` and `statistics`.

    `source` can be iterated again and again, or is a function that returns a fresh iterator. An
    item is any form of `x`, a pair `(x, lengths)`, or a dict of "x" and any of "lengths",
    "weights" and "labels".
    """

    def __init__(self, source: Iterable[Any] | Callable[[], Iterable[Any]]) -> None:
        if isinstance(source, Iterator):
            raise TypeError(
                "source is a generator or an iterator, which can be read only once, and a fit "
                "reads its data many times. Pass the function that makes it, without calling it"
            )
        if isinstance(source, str | bytes | Mapping) or not (
            callable(source) or isinstance(source, Iterable) or hasattr(source, "__getitem__")
        ):
            raise TypeError(
                "source must be a collection of batches, or a function that yields them, not "
                f"{type(source).__name__}. For files: fh.Batches(lambda: map(np.load, paths))"
            )
        self.source = source

    def total(self, job: Callable[[int, Batch], T], layout: Layout) -> T:
        index, total = 0, None
        for item in self.source() if callable(self.source) else self.source:
            result = on_batch(job, layout, index, item)
            total = merged(total, result) if index else result
            index += 1
            del item  # or it would stay while the next is read; `enumerate` holds on to it too
        if not index:
            raise ValueError(
                "the source gave no batches. It must give the same data on every pass: a "
                "function must return a fresh iterator each time, as a generator is read only once"
            )
        return total  # type: ignore[return-value]


def as_source(layout: Layout, x: Any, lengths: Any, weights: Any, labels: Any) -> Source:
    if not isinstance(x, Source):
        return Batch.read(layout, x, lengths, weights, labels)
    for name, value in zip(_KEYS[1:], (lengths, weights, labels)):
        if value is not None:
            raise ValueError(
                f"with Batches, {name} must come with each batch: let the source give dicts such "
                f"as {{'x': x, '{name}': {name}}}"
            )
    return x
