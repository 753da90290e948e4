"""Going through a source: a bounded group of sequences at a time, with progress and Ctrl-C."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...data.checks import Array
from ...data.schema import Schema
from ...data.sources import Batch, Batches, Source
from ...data.times import Gaps
from ..diagnosis import warn
from ..progress import Progress
from .results import Ledger

Work = Callable[[Batch, Ledger], Iterator[int]]
"""Fits each sequence of a batch, and often yields how many are done."""


def groups(sizes: Array, most: int, most_values: int) -> Iterator[tuple[int, int]]:
    """The bounds of runs of at most `most` sequences, which have these numbers of values."""
    first, ends = 0, np.append(0, sizes.cumsum())
    while first < len(sizes):
        stop = int(ends.searchsorted(ends[first] + most_values, "right")) - 1
        stop = min(max(stop, first + 1), first + most)
        yield first, stop
        first = stop


def _partition(work: Work, index: int, batch: Batch) -> list[Any]:
    """A lazy collection has no end at which to raise, so an error takes its fit's place."""
    ledger = Ledger()
    ledger.open(len(batch.sequences), batch.sequences.ids)
    for _ in work(batch, ledger):
        pass
    failure = ledger.failure() if ledger.errors else None
    for message in filter(None, [batch.gaps.concern(), *ledger.warnings(), failure]):
        warn(f"batch {index}: {message}")
    return [fit or ledger.errors[n] for n, fit in enumerate(ledger.fits())]


def fit_each(work: Work, source: Source, schema: Schema, wants_progress: bool | None) -> Any:
    if not isinstance(source, Batch | Batches):
        return source.items(partial(_partition, work), schema)
    ledger, total = Ledger(), source.size and source.size.sequences

    def job(index: int, batch: Batch) -> Gaps:
        ledger.open(len(batch.sequences), batch.sequences.ids)
        for done in work(batch, ledger):
            progress.show(ledger.first + done)
        return batch.gaps

    with ledger, Progress(wants_progress, "Fitting each", total) as progress:
        if uneven_times := source.total(job, schema).concern():
            warn(uneven_times)
    return ledger.fits()
