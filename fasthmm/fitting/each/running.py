"""Running `fit_each` over a source in bounded groups of sequences, with progress and Ctrl-C."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ...data.schema import Schema
from ...data.sources import Batch, Batches, Source
from ...data.times import Gaps
from ..diagnosis import warn
from ..progress import Progress
from .results import Collector

Work = Callable[[Batch, Collector], Iterator[int]]
"""Fits each sequence of a batch, and regularly yields how many are done."""


def _partition(work: Work, index: int, batch: Batch) -> list[Any]:
    """The fits of one partition of a lazy collection.

    There is no final point at which to raise, so a failed sequence's error replaces its fit.
    """
    collector = Collector()
    collector.open(len(batch.sequences), batch.sequences.ids)
    for _ in work(batch, collector):
        pass
    failure = collector.failure() if collector.errors else None
    for message in filter(None, [batch.gaps.concern(), *collector.warnings(), failure]):
        warn(f"batch {index}: {message}")
    return [fit or collector.errors[n] for n, fit in enumerate(collector.fits())]


def fit_each(work: Work, source: Source, schema: Schema, wants_progress: bool | None) -> Any:
    """Run `work` on every batch. Returns `Fits`, or a lazy collection for a source on Dask."""
    if not isinstance(source, Batch | Batches):
        return source.items(partial(_partition, work), schema)
    collector, total = Collector(), source.size and source.size.sequences

    def job(index: int, batch: Batch) -> Gaps:
        collector.open(len(batch.sequences), batch.sequences.ids)
        for done in work(batch, collector):
            progress.show(collector.first + done)
        return batch.gaps

    with collector, Progress(wants_progress, "Fitting each sequence", total) as progress:
        if uneven_times := source.total(job, schema).concern():
            warn(uneven_times)
    return collector.fits()
