"""Many models on their way up, each by the very steps that its own `Ascent` would take."""

from collections.abc import Iterator

import numpy as np

from ...checks import Array
from ...inference import Model
from .. import bounds
from ..acceleration import FLAT, LEAP, ONSET, PLAIN, Accelerator
from ..ascent import Ascent
from .space import Spaces
from .updates import Updater, Updates

LEFT = -1
"""In place of a kind of step: the model meets a floor or an error, so an `Ascent` must take it."""


class Ascents:
    """Model n starts from origins[n] and is fitted to series[n]. Arrays have a row for each."""

    def __init__(
        self,
        updater: Updater,
        origins: Array,
        series: Array,
        tol: float | None,
        onset: float = ONSET,
    ) -> None:
        n, self.updater, self.series, self.tol = len(origins), updater, series, tol
        self.spaces = Spaces(updater.stacker, updater.m_step)
        self.accelerator = Accelerator(0 if tol is None else n, self.spaces.size, onset)
        self.rows, self._updated, self._trials = origins.copy(), origins.copy(), origins.copy()
        self.objectives, self.log_likelihoods = np.full(n, -np.inf), np.zeros(n)
        self.counts, self._units = np.zeros((n, 3, updater.k)), np.ones(origins.shape)
        self.n_updates = np.full(n, -1)
        self.kinds = np.where(updater.is_unfit[series], LEFT, PLAIN)
        """Of each one's next step."""
        self._is_labelled = updater.sweeper.is_all_labelled[series] & (tol is not None)
        self._arrivals: list[tuple[Array, Array]] = []

    def onward(self, which: Array, max_iter: int) -> Iterator[int]:
        """Until these are flat or have had `max_iter` updates. Yields how many go on."""
        while len(which := self._busy(which, max_iter)):
            yield len(which)
            self._step(which)

    def _busy(self, which: Array, max_iter: int) -> Array:
        kinds = self.kinds[which]
        limits = 1 + self._is_labelled[which] if max_iter == 1 else max_iter  # to see it counted
        return np.asarray(
            which[(kinds != FLAT) & (kinds != LEFT) & (self.n_updates[which] < limits)]
        )

    def thoroughly(self, which: Array, max_iter: int) -> Iterator[int]:
        """The same, and onward from any place that only seems to be a top."""
        while len(which):
            for n_busy in self.onward(which, max_iter):
                if n_busy < len(which) // 8:  # those that escape may as well go on beside these
                    break
                yield n_busy
            is_flat = self.kinds[which] == FLAT
            if len(flat := which[is_flat & ~self._is_labelled[which]]):
                self._nudge(flat)
                self._part_twins(flat)
            which = self._busy(which, max_iter)

    def histories(self) -> tuple[Array, Array]:
        """All, end to end, and the bounds between them."""
        lengths = self.n_updates + 1
        edges = np.append(0, lengths.cumsum())
        flat, places = np.empty(edges[-1]), edges[:-1].copy()
        for which, objectives in self._arrivals:
            flat[places[which]] = objectives
            places[which] += 1
        return flat, edges

    def alone(self, n: int, row: Array | None = None) -> Ascent:
        """An ordinary ascent from where model n is, or from this row."""
        updater = self.updater
        model = updater.stacker.model(self.rows[n] if row is None else row)
        return Ascent(model, updater.series(self.series[n]), updater.m_step)

    def _update(self, trials: Array, which: Array) -> Updates:
        """Where the lanes are in doubt, the ordinary way. Any still doubtful must leave."""
        updates, stacker = self.updater.update(trials, self.series[which]), self.updater.stacker
        for at in np.flatnonzero(updates.is_doubtful):
            try:
                ascent = self.alone(which[at], trials[at])
                model, statistics, updates.objectives[at] = ascent.point
                updates.rows[at] = stacker.rows(ascent.m_step.update(model, statistics))
            except ValueError:
                updates.objectives[at] = -np.inf
                continue
            updates.log_likelihoods[at] = statistics.log_likelihood
            updates.counts[at] = statistics.start, statistics.end, statistics.visits
            updates.units[at] = stacker.units(model, statistics)
            has_other_settings = (
                model.emission._adapted_to(statistics.emission) is not model.emission
            )
            updates.is_doubtful[at] = has_other_settings or ascent.is_on_a_floor()
        return updates

    def _step(self, which: Array) -> None:
        trials = self._trials.take(which, 0)
        updates = self._update(trials, which)
        is_taken = (self.kinds[which] == PLAIN) | (updates.objectives > self.objectives[which])
        if np.count_nonzero(~is_taken):
            failed = which[~is_taken]
            self._aim(failed, *self.accelerator.retreat(failed, updates.objectives[~is_taken]))
        amounts = np.einsum("ij->i", updates.counts[:, 2])
        must_leave = is_taken & (updates.is_doubtful | (amounts == 0))
        self.kinds[which[must_leave]] = LEFT
        is_taken &= ~must_leave
        if self.updater.sweeper.is_labelled:
            is_taken &= ~self._stop_counted(which, updates.objectives, amounts)
        if np.count_nonzero(is_taken) < len(which):
            which, trials, amounts = which[is_taken], trials[is_taken], amounts[is_taken]
            updates = Updates(*(array[is_taken] for array in updates))
        if len(which):
            self._arrive(which, trials, updates, amounts)

    def _stop_counted(self, which: Array, objectives: Array, amounts: Array) -> Array:
        """With every state known, one update is all, unless the emission hides more of its own."""
        is_due = self._is_labelled[which] & (self.n_updates[which] == 1)
        slack = _slack(objectives, amounts, 1e-12)
        is_same = (abs(objectives - self.objectives[which]) <= slack) & (self.kinds[which] != LEFT)
        self.kinds[which[is_due]] = np.where(is_same, FLAT, LEFT)[is_due]
        return np.asarray(is_due)

    def _arrive(self, which: Array, rows: Array, updates: Updates, amounts: Array) -> None:
        self.rows[which], self._updated[which] = rows, updates.rows
        self.objectives[which], self.counts[which] = updates.objectives, updates.counts
        self.log_likelihoods[which], self._units[which] = updates.log_likelihoods, updates.units
        self.n_updates[which] += 1
        self._arrivals.append((which, updates.objectives))
        if self.tol is None:
            self._trials[which] = updates.rows
            return
        spaces = self.spaces
        points, spreads = spaces.encode(rows), spaces.spreads(updates.units)
        counts = spaces.counts(updates.counts[:, 0], updates.counts[:, 2], amounts)
        vectors = points, spaces.encode(updates.rows), spreads, counts
        kinds = self.accelerator.arrived(which, updates.objectives, amounts, *vectors, self.tol)
        self._aim(which, kinds, points)

    def _aim(self, which: Array, kinds: Array, destinations: Array) -> None:
        trials, is_leap = self._updated.take(which, 0), kinds == LEAP
        if np.count_nonzero(is_leap):
            trials[is_leap] = self.spaces.decode(destinations[is_leap], trials[is_leap])
        self.kinds[which], self._trials[which] = kinds, trials

    # Ways off a false top, as `Ascent` takes them

    def _restart(self, which: Array | int, rows: Array) -> None:
        self._trials[which], self.kinds[which] = rows, PLAIN
        self.accelerator.states[which] = 0.0

    def _nudge(self, which: Array) -> None:
        assert self.tol is not None
        stacker, n = self.updater.stacker, len(which)
        here = stacker.stack(self.rows[which])

        def update(other: Model) -> Model:
            rows, updated = stacker.rows(other, n), self._updated[which]
            if (is_lifted := (rows != stacker.rows(here, n)).any(1)).any():
                updated[is_lifted] = self._update(rows[is_lifted], which[is_lifted]).rows
            return stacker.stack(updated)

        slack = _slack(self.objectives[which], self.counts[which, 2].sum(1), self.tol / 10)
        for nudged in bounds.nudged(here, self.updater.m_step, update):
            rows = stacker.rows(nudged, n)
            is_moved = abs(rows - self.rows[which]) > 1e-9  # more than a lift
            if len(at := np.flatnonzero(is_moved.any(1) & (self.kinds[which] == FLAT))):
                reached = self._update(rows[at], which[at]).objectives
                at = at[reached > self.objectives[which[at]] + slack[at]]
                self._restart(which[at], rows[at])

    def _part_twins(self, which: Array) -> None:
        assert self.tol is not None
        for n in which[self.spaces.may_have_twins(self.rows[which], self._units[which])].tolist():
            if self.kinds[n] == FLAT and (point := self.alone(n).past_twins(self.tol)):
                self._restart(n, self.updater.stacker.rows(point.model)[0])


def _slack(objectives: Array, amounts: Array, tol: float) -> Array:
    """`Point.slack` of each."""
    return np.maximum(tol * amounts, 1e-14 * abs(objectives))
