"""A separate search for starting values, and a fit, for each sequence."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...data.limits import groups
from ...data.schema import Schema
from ...data.sources import Batch, Source
from ...data.types import Seed
from ..compiled_driver import form_of
from ..search import STARTS, Search
from ..search.attempts import SearchResult
from ..search.scheduler import run_together
from ..series import Series
from .refining import Refiner
from .results import Collector
from .running import fit_each

_MOST_STARTS = 6144
_MOST_SEARCHED = 1 << 18  # the most values in a group; each needs a guess for every start


def search_each(search: Search, source: Source, schema: Schema) -> Any:
    """Fit each sequence from scratch, for `fh.fit_each`.

    Every sequence gets the same seed, so that its result does not depend on the others.
    """
    work = partial(_each, search, schema, search.repeatable_seed())
    return fit_each(work, source, schema, search.session.progress)


def _each(
    search: Search, schema: Schema, seed: Seed, batch: Batch, collector: Collector
) -> Iterator[int]:
    refiner = Refiner(search.session, search.m_step)
    sizes = batch.sequences.lengths * batch.sequences.values.shape[1]
    # Only built-in families are faster when searched together. Other families are searched one
    # series at a time, which lets the progress bar advance.
    most = (
        _MOST_STARTS // min(search.restarts or STARTS, STARTS) if search.design.is_built_in else 1
    )
    for first, stop in groups(sizes, most, _MOST_SEARCHED):
        data = Series(batch.part(first, stop), 1)
        searches = [
            search.series_search(
                data, n, schema, np.random.default_rng(seed), partial(collector.note, first + n)
            ).steps()
            for n in range(stop - first)
        ]
        by_form: dict[Hashable, dict[int, SearchResult]] = defaultdict(dict)
        for n, found in enumerate(run_together(searches)):
            if isinstance(found, Exception):
                collector.fail(first + n, found)
            else:
                by_form[form_of(found.model, search.m_step) or n][n] = found
        for starts in by_form.values():
            models, series = [found.model for found in starts.values()], np.array(list(starts))
            orders = [partial(search.finished, found.starts) for found in starts.values()]
            for _ in refiner.together(models, data, series, first, collector, orders):
                yield first
        yield stop
