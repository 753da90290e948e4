"""One model's way up: EM's own steps, longer ones where they gain, and ways off a false top."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..checks import Array
from ..data.sources import Source
from ..errors import ImpossibleSequenceError
from ..inference import Model
from ..parameters import Coordinates
from ..parameters.maximum import restrained
from ..parameters.preconditioner import Preconditioner
from ..statistics import Statistics
from . import bounds, twins
from .acceleration import FLAT, LEAP, ONSET, Accelerator
from .collapse import collapsed_counts, guarded_update, has_free_spread
from .counting import e_step
from .mstep import MStep
from .space import Space

_ONLY_ROW = np.zeros(1, np.intp)
_NO_COORDINATES = np.empty(0)
_FLOOR_CHECKS = 8  # updates apart
_ROUGH_UPDATES, _ROUGH_TOL = 20, 1e-5
_PARTING = 200  # updates, within which parted twins must pass the saddle


class Point(NamedTuple):
    """A model, with its E-step done."""

    model: Model
    statistics: Statistics
    objective: float

    def slack(self, tol: float) -> float:
        """`tol` for each observation, or what rounding alone may change."""
        return max(tol * self.statistics.n_observations, 1e-14 * abs(self.objective))


class NextStep(NamedTuple):
    """The kind of the next step; the M-step's model; and where a leap would go instead."""

    kind: int
    updated: Model
    destination: Array


def _with_own_parts_restrained(trial: Model, before: Model, updated: Model) -> Model:
    """Far from its M-step's result, a user's formula may have no digits, and seem to gain."""
    if trial.is_compiled:
        return trial
    transitions, emission = trial.transitions, trial.emission
    if not transitions.is_compiled:
        transitions = restrained(transitions, before.transitions, updated.transitions)
    if not emission.is_compiled:
        emission = restrained(emission, before.emission, updated.emission)
    return trial.with_parts([trial.start, transitions, emission])


class Ascent:
    """`history` has the objective before each update and after the last. It never falls.

    Unless it `is_thorough`, any place where nothing gains passes for the top.
    """

    def __init__(
        self,
        model: Model,
        source: Source,
        m_step: MStep,
        statistics: Statistics | None = None,
        onset: float = ONSET,
        is_thorough: bool = True,
    ) -> None:
        self.source, self.m_step, self.onset, self.is_thorough = source, m_step, onset, is_thorough
        self.keeps_memory = False
        """Whether `memory` will be asked for."""
        self._begin_at(self.evaluate(model, statistics))

    def _begin_at(self, point: Point) -> None:
        self.point, model = point, point.model
        vars(self).pop("space", None)
        self.history, self.converged = [self.point.objective], False
        self.may_leap = model.emission.is_declared and model.transitions.is_declared
        self.accelerator: Accelerator | None = None
        self._plan: NextStep | None = None
        self._last_encoded: tuple[Model | None, Array] = None, _NO_COORDINATES
        self._earlier_memory: Array | None = None

    @property
    def n_updates(self) -> int:
        return len(self.history) - 1

    @cached_property
    def space(self) -> Space:
        return Space(self.point.model, self.m_step)

    def evaluate(self, model: Model, statistics: Statistics | None = None) -> Point:
        statistics = statistics or e_step(model, self.source)
        return Point(model, statistics, self.m_step.objective(model, statistics))

    def replace(self, model: Model) -> None:
        """End with the same model in another form, such as with its states in order."""
        if model is not self.point.model:
            self.point = self.evaluate(model)

    def onward(self, max_iter: int, tol: float | None) -> Iterator[None]:
        """Pause now and after each update, until convergence or `max_iter` updates in all."""
        while True:
            escape = None
            while self.is_thorough and not self.n_updates and self._resized(self.point):
                self._resize_at_the_start(max_iter)
            if tol is not None and self.is_thorough and not self.n_updates:
                escape = self._better_start(tol)
            if tol is not None and not escape and self._is_at_a_top(tol):
                escape = self._escape(tol) if self.is_thorough else None
                self.converged = escape is None
            if self.is_thorough and self.converged and (resized := self._resized(self.point)):
                self._begin_at(self.evaluate(resized))
                continue
            yield
            if self.converged or self.n_updates >= max_iter:
                return
            point = escape or self._step(tol)
            self.accelerator = None if escape or tol is None else self.accelerator
            self.point, self._plan, self._earlier_memory = point, None, None
            self.history.append(point.objective)

    # The model's size

    def _resized(self, point: Point) -> Model | None:
        model, frozen = point.model, self.m_step.frozen_by_part(point.model)["transitions"]
        transitions = model.transitions._resized(point.statistics.transitions, frozen)
        if transitions is None:
            return None
        return model.with_parts([model.start, transitions, model.emission])

    def _resize_at_the_start(self, max_iter: int) -> None:
        """A rough fit comes first, since it is quicker at the small size and picks a better one."""
        model, statistics, _ = self.point
        rough = Ascent(model, self.source, self.m_step, statistics, is_thorough=False)
        for _ in rough.onward(min(max_iter, _ROUGH_UPDATES), _ROUGH_TOL):
            pass
        resized = self._resized(rough.point)
        self._begin_at(self.evaluate(resized) if resized else rough.point)

    # Steps

    def _updated(self) -> Model:
        if self._plan:
            return self._plan.updated
        return guarded_update(self.point.model, self.point.statistics, self.source, self.m_step)

    def _plain_step(self) -> Point:
        updated = self._updated()
        try:
            return self.evaluate(updated)
        except ImpossibleSequenceError:  # a count has underflowed, and ruled out its own data
            return self.evaluate(bounds.lifted(updated, self.m_step))

    def _step(self, tol: float | None) -> Point:
        if tol is None or self._plan is None:
            return self._plain_step()
        kind, _, destination = self._plan
        while kind == LEAP:
            assert self.accelerator
            reached = self._leap(destination)
            if reached and reached.objective > self.point.objective:
                return reached
            objective = reached.objective if reached else -np.inf
            (kind,), (destination,) = self.accelerator.retreat(_ONLY_ROW, np.array([objective]))
        if not self.may_leap and (reached := self._newton_step()):
            return reached
        return self._plain_step()

    def _newton_step(self) -> Point | None:
        """The M-step, but with a full Newton step for the transitions, if that gains."""
        if not (preconditioner := self._preconditioner()):
            return None
        transitions, updated = self.point.model.transitions, self._updated()
        coordinates = Coordinates(transitions)
        step = preconditioner.from_local(preconditioner.newton_step[None])[0]
        stepped = coordinates.decode(coordinates.encode(transitions) + step, updated.transitions)
        try:
            reached = self.evaluate(updated.with_parts([updated.start, stepped, updated.emission]))
        except ImpossibleSequenceError:
            return None
        return reached if reached.objective > self.point.objective else None

    def _leap(self, destination: Array) -> Point | None:
        here, updated = self.point.model, self._updated()
        try:
            model = _with_own_parts_restrained(self.space.decode(destination, here), here, updated)
        except ValueError:  # out of some family's range
            return None
        if updated.emission is here.emission:  # so that not even rounding moves it
            model = here.with_parts([model.start, model.transitions, here.emission])
        try:
            return self.evaluate(model)
        except ImpossibleSequenceError:
            return None

    # The accelerator

    def is_on_a_floor(self) -> bool:
        """There the likelihood has no top, and a leap would go through the floor."""
        model, statistics, _ = self.point
        can_be_flat = has_free_spread(model, self.m_step)
        if can_be_flat and model.emission.flat_directions(statistics.emission):
            return True
        return bool(collapsed_counts(model, statistics, self.source, self.m_step).any())

    def _encoded(self, model: Model) -> Array:
        """After a plain step, the model is the last M-step's, whose coordinates are known."""
        if self._last_encoded[0] is not model:
            self._last_encoded = model, self.space.encode(model)
        return self._last_encoded[1]

    def _preconditioner(self) -> Preconditioner | None:
        model, statistics, _ = self.point
        if "transitions" in self.m_step.frozen or not model.transitions.is_declared:
            return None
        return model.transitions._preconditioner(statistics.transitions, self.m_step.pseudocount)

    def _make_plan(self, tol: float) -> NextStep:
        (model, statistics, objective), updated = self.point, self._updated()
        if self.may_leap and self.n_updates % _FLOOR_CHECKS == 2 and self.is_on_a_floor():
            self.may_leap, self.accelerator = False, None
        vectors: tuple[Array, Array, Array, Array] = (_NO_COORDINATES,) * 4
        preconditioned = None
        if self.may_leap:
            space = self.space
            if preconditioner := self._preconditioner():
                preconditioned = space.parts["transitions"][1], preconditioner
            vectors = (
                self._encoded(model),
                self._encoded(updated),
                space.spreads(model, statistics),
                space.counts(statistics),
            )
        self.accelerator = self.accelerator or Accelerator(1, len(vectors[0]), self.onset)
        self._earlier_memory = self.accelerator.states.copy() if self.keeps_memory else None
        scores = np.array([objective]), np.array([statistics.n_observations])
        kinds = self.accelerator.arrived(_ONLY_ROW, *scores, *vectors, tol, preconditioned)
        return NextStep(kinds.item(), updated, vectors[0])

    def memory(self) -> dict[str, Array]:
        """What a checkpoint needs beside the model and the history, to take the very same steps."""
        if self._earlier_memory is None:
            return {}
        may_leap, origins = np.array(self.may_leap), self.space.origins()
        return {"memory": self._earlier_memory, "may_leap": may_leap, "origins": origins}

    def restore(self, history: list[float], memory: dict[str, Array]) -> None:
        """Go on from a checkpoint of the present model."""
        self.history[:0] = history[:-1]
        if memory:
            self.may_leap = bool(memory["may_leap"])
            self.space.take_origins(memory["origins"])
            self.accelerator = Accelerator(1, self.space.size if self.may_leap else 0, self.onset)
            self.accelerator.states[:] = memory["memory"]

    # The top

    def _is_at_a_top(self, tol: float) -> bool:
        if self.source.is_labelled and self.n_updates < 2:
            return self.n_updates == 1 and self._is_counted()
        self._plan = self._plan or self._make_plan(tol)
        return self._plan.kind == FLAT

    def _is_counted(self) -> bool:
        """With every state known, one update is all, unless the emission hides more of its own."""
        return abs(self._plain_step().objective - self.point.objective) <= self.point.slack(1e-12)

    def _escape(self, tol: float) -> Point | None:
        """A better point, if this one only seems to be a maximum."""
        if self.source.is_labelled and self.n_updates < 2:
            return None
        model = self.point.model

        def update(other: Model) -> Model:
            if other is model:
                return self._updated()
            return guarded_update(other, self.evaluate(other).statistics, self.source, self.m_step)

        perturbations = self._perturbations(self.point)
        for nudged in chain(bounds.nudged(model, self.m_step, update), perturbations):
            reached = self.evaluate(nudged)
            if reached.objective > self.point.objective + self.point.slack(tol / 10):
                return reached
        return self.past_twins(tol)

    def _better_start(self, tol: float) -> Point | None:
        """Leave a plateau of the transitions at once, before the emission has adapted to it."""
        best = self.point
        while True:
            trials = map(self.evaluate, self._perturbations(best))
            least = best.objective + best.slack(max(tol, _ROUGH_TOL))
            if (better := next((own for own in trials if own.objective > least), None)) is None:
                return None if best is self.point else best
            best = better

    def _perturbations(self, point: Point) -> Iterator[Model]:
        model, statistics, _ = point
        if "transitions" in self.m_step.frozen:
            return
        frozen = self.m_step.frozen_by_part(model)["transitions"]
        before = model.transitions.parameter_values()
        for transitions in model.transitions._perturbations(statistics.transitions):
            after = transitions.parameter_values()
            if all(np.array_equal(before[name], after[name]) for name in frozen):
                yield model.with_parts([model.start, transitions, model.emission])

    def past_twins(self, tol: float) -> Point | None:
        if "emission" in self.m_step.frozen or self.is_on_a_floor():  # a jolt would go through it
            return None
        frozen = self.m_step.frozen_by_part(self.point.model)["emission"]
        if (model := twins.parted(*self.point[:2], frozen, self.source)) is None:
            return None
        try:
            rival = Ascent(model, self.source, self.m_step, is_thorough=False)
        except ImpossibleSequenceError:
            return None
        for _ in rival.onward(_PARTING, tol / 100):
            if rival.point.objective > self.point.objective + self.point.slack(100 * tol):
                return rival.point
        return None
