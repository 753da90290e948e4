"""Keeps native statistics alongside the raw sums that hmmlearn stores in `stats`.

Subclasses may read and change the raw sums. However, raw sums lose precision for data far from 0,
and they do not record which values were missing. The M-step therefore uses the native statistics
unless the sums have been changed.
"""

from typing import Any, NamedTuple

import numpy as np

from ..data.checks import Array
from .builtin import BuiltInHMM
from .em import Stats
from .inputs import contents


class _Record(NamedTuple):
    """A snapshot of the sums as this package last wrote them, with the native statistics."""

    names: list[str]
    contents: list[Any] | None
    statistics: Any

    def matches(self, stats: Stats) -> bool:
        return self.contents == contents([stats.get(name) for name in self.names])


_CHANGED = _Record([], None, None)


class SummingHMM(BuiltInHMM):
    """An estimator that keeps native statistics alongside hmmlearn's sums."""

    _fh_sums_cache = _CHANGED

    def _fh_empty_sums(self) -> Stats:
        """The emission's entries of `stats` before any data is added."""
        raise NotImplementedError

    def _fh_to_sums(self, statistics: Any) -> Stats:
        raise NotImplementedError

    def _fh_from_sums(self, stats: Stats) -> Any:
        raise NotImplementedError

    def _fh_remember(self, stats: Stats, names: list[str], statistics: Any) -> None:
        self._fh_sums_cache = _Record(names, contents([stats.get(n) for n in names]), statistics)

    def _initialize_sufficient_statistics(self) -> Stats:
        sums = self._fh_empty_sums()
        self._fh_remember(sums, list(sums), None)
        return super()._initialize_sufficient_statistics() | sums

    def _fh_add_emission(self, stats: Stats, statistics: Any) -> None:
        record, sums = self._fh_sums_cache, self._fh_to_sums(statistics)
        is_unchanged = record.matches(stats)
        for name in self._fh_sums_wanted():
            stats[name] += sums[name]
        if not is_unchanged:
            self._fh_sums_cache = _CHANGED
        elif record.statistics is None:
            self._fh_remember(stats, record.names, statistics)
        else:
            self._fh_remember(stats, record.names, record.statistics + statistics)

    def _fh_statistics(self, stats: Stats) -> Any:
        """The native statistics for the M-step, rebuilt from the sums if those were changed."""
        record = self._fh_sums_cache
        if record.statistics is not None and record.matches(stats):
            return record.statistics
        return self._fh_from_sums(stats)


def mean_of(totals: Array, counts: Array) -> Array:
    return np.divide(totals, counts, out=np.zeros(totals.shape), where=counts > 0)
