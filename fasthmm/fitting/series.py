"""The data of N fits."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from ..data.checks import Array
from ..data.sources import Batch, Source


class Series:
    """Data that is divided into *series*. Each model is fitted to one series, which it may share.

    In memory, each run of `per_series` sequences is a series. By default, all the data is one
    series.
    """

    def __init__(self, source: Source, per_series: int | None = None) -> None:
        self.source = source
        self.batch = source if isinstance(source, Batch) else None
        n_sequences = len(self.batch.sequences) if self.batch else 1
        self.per_series = per_series or n_sequences
        self.n_series = n_sequences // per_series if per_series else 1
        self.prepared: dict[Hashable, Any] = {}
        """A cache of the compiled driver's plans for this data, which later fits use again."""

    @cached_property
    def are_labelled(self) -> Array:
        """For each series, whether the state at every step is known."""
        if self.batch is None or self.batch.labels is None or self.n_series == 1:
            return np.array([self.source.is_labelled]).repeat(self.n_series)
        n_unknown = np.append(0, np.cumsum(self.batch.labels < 0))
        bounds = np.append(self.batch.sequences.begins[:: self.per_series], len(self.batch.labels))
        return np.asarray(np.diff(n_unknown[bounds]) == 0)

    def __getitem__(self, n: int) -> Source:
        if self.batch is None:
            return self.source
        return self.batch.part(n * self.per_series, (n + 1) * self.per_series)
