"""Fitting each series from given starting values."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ...data.checks import Array
from ...data.limits import groups
from ...data.sources import Batch, Source
from ...inference import Model
from ...kernels.fitting.workspace import CONVERGED, CURRENT, FAILED
from ..constraints import reparametrised
from ..criteria import scored_steps
from ..diagnosis import concerns, never_left
from ..mstep import MStep
from ..optimiser import Optimiser
from ..point import feasible_start
from ..rows import RowLayout
from ..series import Series
from ..session import Order, Session, with_headers
from ..unscored import unscored_concerns_of_each
from ..workspace import Settings
from .results import Collector, Finished
from .running import fit_each

MOST_VALUES = 1 << 22
"""The most values of the data in a group of series that are fitted together."""

_MOST_MODELS = 4096
_MOST_PARAMETERS = 1 << 19  # The optimiser keeps about 35 numbers for each parameter of a group.


def refine_each(model: Model, source: Source, m_step: MStep, session: Session) -> Any:
    """Fit each sequence from `model`, for `HMM.fit_each`."""
    # This raises for invalid options before any work.
    m_step.frozen_by_part(m_step.feasible(model))
    work = partial(Refiner(session, m_step).each, model)
    return fit_each(work, source, model.schema, session.progress)


class Refiner:
    """Fits series from given starting values, and records each result in a `Collector`.

    Its methods are generators, which yield regularly so that the caller can show progress.
    """

    def __init__(self, session: Session, m_step: MStep) -> None:
        self.session, self.m_step = session, m_step

    def each(
        self, model: Model, batch: Batch, collector: Collector, per_series: int = 1
    ) -> Iterator[int]:
        """Fit each series of `per_series` sequences from `model`. Yields how many are done."""
        model = with_headers(model, batch.sequences.headers)
        sizes = batch.sequences.lengths.reshape(-1, per_series).sum(1) * model.emission._n_inputs
        most = min(_MOST_MODELS, _MOST_PARAMETERS // (RowLayout(model, self.m_step).width + 1))
        for first, stop in groups(sizes, max(most // per_series, 1), MOST_VALUES):
            data = Series(batch.part(first * per_series, stop * per_series), per_series)
            starts = self._starts(model, data, stop - first)
            for done in self.together(starts, data, np.arange(stop - first), first, collector):
                yield first + done

    def _starts(self, model: Model, data: Series, n_series: int) -> list[Model]:
        """The model itself if it meets the constraints, and otherwise a start for each series."""
        model = reparametrised(self.m_step.entries, model)
        if (nearest := self.m_step.feasible(model)) is model:
            return [model]
        starts = [nearest] * n_series
        for n in range(n_series):
            with suppress(ValueError):  # The fit of that series reports the error.
                starts[n] = feasible_start(model, data[n], self.m_step)
        return starts

    def together(
        self,
        models: Sequence[Model],
        data: Series,
        series: Array,
        first: int,
        collector: Collector,
        orders: Sequence[Order] | None = None,
    ) -> Iterator[int]:
        """Fit these series in one optimiser. Yields how many are done.

        `models` has a start for each series, or one for all. Series n is number `first + n` in the
        collector. `orders` has a function for each result, which sorts its states.
        """
        assert data.batch is not None
        settings = Settings(self.session.tol, is_one_of_many=True, max_iter=self.session.max_iter)
        optimiser = Optimiser(models, data, self.m_step, settings, series)
        optimiser.errors, states = {}, optimiser.states
        n_scored = scored_steps(models[0], data.batch).reshape(data.n_series, -1).sum(1)[series]
        record = partial(self._record, optimiser, first + series, n_scored, collector, orders)
        try:
            for _ in optimiser.run(self.session.max_iter):
                yield int(np.count_nonzero(states["status"] >= CONVERGED))
        except (KeyboardInterrupt, GeneratorExit):
            record(np.flatnonzero(states["status"] == CONVERGED))
            raise
        record(np.flatnonzero(states["status"] != FAILED))
        for number, concern in unscored_concerns_of_each(
            models[0], data.batch, data.per_series
        ).items():
            if number in series[states["status"] != FAILED]:
                collector.note(first + number, concern)
        for n, error in optimiser.errors.items():
            collector.fail(first + series[n], error)
        yield len(series)

    def alone(
        self, model: Model, source: Source, number: int, collector: Collector
    ) -> Iterator[None]:
        """Fit one series that is not in memory, and record it as `number`."""
        try:
            optimiser = self.session.begin(model, source, self.m_step)
            yield from optimiser.run(self.session.max_iter)
        except (ValueError, ArithmeticError) as error:
            collector.fail(number, error)
            return
        self._record_one(optimiser, 0, number, self.session.n_scored, collector, None)

    def _record(
        self,
        optimiser: Optimiser,
        numbers: Array,
        n_scored: Array,
        collector: Collector,
        orders: Sequence[Order] | None,
        which: Array,
    ) -> None:
        """Record the optimiser's models `which` in the collector.

        A fit that needs neither ordering nor a warning is stored as a row of numbers.
        """
        states, work = optimiser.states, optimiser.work
        converged = states["status"] == CONVERGED
        is_special = self.session.is_capped(converged) | (orders is not None)
        is_special |= work.layout(0).is_local
        is_special |= never_left(work.counts, optimiser.data.per_series).any(1)
        is_special[optimiser.python.evaluated_models()] = True
        for n in which[is_special[which]].tolist():
            order = orders[n] if orders else None
            self._record_one(optimiser, n, numbers[n], n_scored.item(n), collector, order)

        if len(which := which[~is_special[which]]):
            lengths = states["n_iterations"][which] + 1
            is_recorded = np.arange(lengths.max()) < lengths[:, None]
            finished = Finished(
                self.session.as_hmm,
                optimiser.python.like(which[0]),
                self.m_step,
                work.rows[which, CURRENT],
                states["log_likelihood"][which],
                work.history[: lengths.max(), which].T[is_recorded],
                np.append(0, lengths.cumsum()),
                converged[which],
                n_scored[which],
            )
            collector.keep(numbers[which], finished, np.arange(len(which)))

    def _record_one(
        self,
        optimiser: Optimiser,
        n: int,
        number: int,
        n_scored: float,
        collector: Collector,
        order: Order | None,
    ) -> None:
        outcome = optimiser.final_outcome(n)
        outcome = order(outcome) if order else outcome
        for concern in concerns(outcome, self.session.is_capped(outcome.converged)):
            collector.note(number, concern)
        collector.keep(number, [self.session.report(outcome, n_scored)])
