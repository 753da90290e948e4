"""From given starting values to a finished fit of each series: in lanes, or else one by one."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from ...checks import Array
from ...data.sources import Batch, Source
from ...inference import Model
from ..acceleration import FLAT
from ..ascent import Ascent
from ..bounds import lifted
from ..criteria import scored_steps
from ..diagnosis import NOTHING, concerns
from ..em import Session, with_headers
from ..lanes import LEFT, Ascents, Stacker, Updater
from ..lanes.limits import most_models, suit_lanes
from ..mstep import MStep
from ..unscored import unscored_concerns_of_each
from .results import Finished, Ledger
from .running import fit_each, groups

MOST_VALUES = 1 << 22  # of the data in a group

Order = Callable[[Ascent], Model]


def refine_each(model: Model, source: Source, m_step: MStep, session: Session) -> Any:
    """`HMM.fit_each`."""
    m_step.frozen_by_part(model)  # a wrong name is refused before any work
    work = partial(Refiner(session, m_step).each, model)
    return fit_each(work, source, model.schema, session.progress)


class Refiner:
    def __init__(self, session: Session, m_step: MStep) -> None:
        self.session, self.m_step = session, m_step

    def each(
        self, model: Model, batch: Batch, ledger: Ledger, per_series: int = 1
    ) -> Iterator[int]:
        """Every series starts from `model`."""
        model = with_headers(lifted(model, self.m_step), batch.sequences.headers)
        lengths = batch.sequences.lengths.reshape(-1, per_series)
        is_short = suit_lanes(model, lengths)
        sizes = lengths.sum(1) * model.emission.n_inputs
        for first, stop in groups(sizes, max(most_models(model) // per_series, 1), MOST_VALUES):
            group = batch.part(first * per_series, stop * per_series)
            series, is_left = np.flatnonzero(is_short[first:stop]), ~is_short[first:stop]
            if len(series):
                updater = Updater(model, self.m_step, group, per_series)
                origins = updater.stacker.rows(model).repeat(len(series), 0)
                ascents = Ascents(updater, origins, series, self.session.tol)
                for n_busy in self.together(ascents, first + series, ledger):
                    yield first + len(series) - n_busy
                is_left[series] = ascents.kinds == LEFT
            n_left = int(is_left.sum())
            for n in np.flatnonzero(is_left).tolist():
                own = group.part(n * per_series, (n + 1) * per_series)
                for _ in self.alone(model, own, first + n, ledger):
                    yield stop - n_left
                n_left -= 1
            yield stop

    def alone(
        self, model: Model, source: Source, number: int, ledger: Ledger, order: Order | None = None
    ) -> Iterator[None]:
        """`order` gives the finished model with its states in order."""
        session = copy(self.session)  # it counts what is scored
        try:
            ascent = session.begin(model, source, self.m_step)
            yield from ascent.onward(session.max_iter, session.tol)
            if order:
                ascent.replace(order(ascent))
        except (ValueError, ArithmeticError) as error:
            ledger.fail(number, error)
            return
        for concern in concerns(ascent, session.tol is not None and not ascent.converged):
            ledger.note(number, concern)
        ledger.keep(number, [session.report(ascent)])

    def together(self, ascents: Ascents, numbers: Array, ledger: Ledger) -> Iterator[int]:
        """Yields how many are busy. Those that leave the lanes are not entered in the ledger."""
        try:
            yield from ascents.thoroughly(np.arange(len(numbers)), self.session.max_iter)
        except (KeyboardInterrupt, GeneratorExit):
            self._keep(ascents, numbers, np.flatnonzero(ascents.kinds == FLAT), ledger)
            raise
        done = np.flatnonzero(ascents.kinds != LEFT)
        finished = self._keep(ascents, numbers, done, ledger)
        is_capped = ~finished.converged & (self.session.tol is not None)
        for n in done[(is_capped | _has_idle_states(ascents))[done]].tolist():
            ascent = ascents.alone(n)
            ascent.history = finished.history(n).tolist()
            for concern in concerns(ascent, is_capped[n]):
                ledger.note(numbers[n], concern)
            yield 0
        updater = ascents.updater
        lost = unscored_concerns_of_each(
            updater.stacker.template, updater.batch, updater.per_series
        )
        for n in done[np.isin(ascents.series[done], list(lost))].tolist():
            ledger.note(numbers[n], lost[ascents.series[n]])

    def _keep(self, ascents: Ascents, numbers: Array, done: Array, ledger: Ledger) -> Finished:
        updater = ascents.updater
        scored = scored_steps(updater.stacker.template, updater.batch)
        finished = Finished(
            self.session.as_hmm,
            Stacker(updater.stacker.template),
            self.m_step,
            ascents.rows,
            ascents.log_likelihoods,
            *ascents.histories(),
            ascents.kinds == FLAT,
            scored.reshape(-1, updater.per_series).sum(1)[ascents.series],
        )
        ledger.keep(numbers[done], finished, done)
        return finished


def _has_idle_states(ascents: Ascents) -> Array:
    """It is true wherever `concerns` finds a state with no data, or none but at the end."""
    starts, ends, visits = ascents.counts.swapaxes(0, 1)
    return np.asarray((visits - ends <= 2 * NOTHING * starts.sum(1, keepdims=True)).any(1))
