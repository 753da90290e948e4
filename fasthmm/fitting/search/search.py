"""The entry point of the search for starting values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...data.checks import count
from ...data.schema import Schema
from ...data.sources import Source
from ...data.types import Seed
from ...inference import Model
from ...storage import PathLike
from ..checkpoint import Checkpoint
from ..diagnosis import warn
from ..mstep import MStep
from ..optimiser import Optimiser
from ..outcome import Outcome, Starts
from ..progress import Progress
from ..result import Fit
from ..series import Series
from ..session import Session
from .attempts import SearchResult
from .design import Design
from .halving import Watch
from .ordering import ordered
from .scheduler import run_together
from .series_search import STARTS, SeriesSearch


class Search:
    """The search settings of one call to `fh.fit`, `fh.fit_each` or `HMM.fit`."""

    def __init__(
        self, design: Design, restarts: int | None, seed: Seed, m_step: MStep, session: Session
    ) -> None:
        self.design, self.m_step, self.session = design, m_step, session
        self.restarts = None if restarts is None else count("restarts", restarts, 1)
        self.seed = count("seed", seed) if np.isscalar(seed) else None
        self.rng, self._given_seed = np.random.default_rng(seed), seed

    def repeatable_seed(self) -> Seed:
        """Return a seed that gives the same random numbers each time that it is used."""
        if isinstance(self._given_seed, np.random.Generator | np.random.BitGenerator | None):
            return int(self.rng.integers(2**63))
        return self._given_seed

    def fit(self, source: Source, schema: Schema, path: PathLike | None) -> Fit[Any]:
        """Find starting values and fit from them. `path` is the checkpoint file."""
        checkpoint, starts = None, None
        if path is not None:
            own = {"restarts": self.restarts or STARTS, "seed": self.seed}
            discovered = schema if self.design.given is None else None
            checkpoint = Checkpoint(path, self.m_step, self.design.settings() | own, discovered)

        def find_start() -> Model:
            nonlocal starts
            model, starts = self._find(Series(source), schema)
            if checkpoint:
                checkpoint.starts = starts
            return model

        def finish(outcome: Outcome) -> Outcome:
            return self.finished(checkpoint.starts if checkpoint else starts, outcome)

        # A `Specification` raises its own error for covariates or regressors that it cannot use.
        checks_inputs = self.design.given is not None
        return self.session.fit(find_start, source, self.m_step, checkpoint, finish, checks_inputs)

    def series_search(
        self,
        data: Series,
        number: int,
        schema: Schema,
        rng: np.random.Generator,
        warn: Callable[[str], None],
        watch: Watch = lambda optimiser: None,
    ) -> SeriesSearch:
        """The search on the series `number` of the data."""
        effort = self.restarts, self.session.max_iter
        return SeriesSearch(
            self.design, self.m_step, *effort, data, number, schema, rng, warn, watch
        )

    def _find(self, data: Series, schema: Schema) -> SearchResult:
        with _Watcher(self.session.progress, "Trying starting values", None) as watcher:
            series_search = self.series_search(data, 0, schema, self.rng, warn, watcher.watch)
            try:
                (found,) = run_together([series_search.steps()])
            except KeyboardInterrupt as interrupt:
                if best := series_search.leader.outcome if series_search.leader else watcher.best():
                    self.session.hand_over(interrupt, best)
                raise
        if isinstance(found, Exception):
            raise found
        return found

    def finished(self, starts: Starts | None, outcome: Outcome) -> Outcome:
        """Attach `starts` to the outcome, and sort its states unless their order is fixed."""
        return ordered(outcome._replace(starts=starts), self.design)


class _Watcher(Progress):
    """A progress bar that also keeps the best current candidate, in case of Ctrl-C."""

    _latest: Optimiser | None = None
    _n_seen = 0

    def watch(self, optimiser: Optimiser) -> None:
        self._latest, self._n_seen = optimiser, self._n_seen + 1
        states = optimiser.states
        self.show(self._n_seen, states[states["objective"].argmax()]["log_likelihood"])

    def best(self) -> Outcome | None:
        if self._latest is None or self._latest.states["n_iterations"].max() < 0:
            return None
        return self._latest.outcome(int(self._latest.states["objective"].argmax()))
