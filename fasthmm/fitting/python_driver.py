"""The driver that runs the optimiser's E-steps and M-steps on `Model` objects.

It handles `Batches`, Dask, user-defined classes, every kind of transitions, and data that is large
enough for threads. It also takes the rare cases that the compiled driver hands over.
"""

from collections.abc import Sequence

import numpy as np

from ..data.checks import Array
from ..errors import ImpossibleSequenceError
from ..inference import Model
from ..kernels.fitting.optimiser import may_shorten
from ..kernels.fitting.quasi_newton import EM, QUASI_NEWTON
from ..kernels.fitting.workspace import (
    COMPONENTS,
    CONVERGED,
    CURRENT,
    LIFTED,
    MAY_BE_SADDLE,
    NEEDS_E_STEP,
    NEEDS_M_STEP,
    NO_MARKS,
    ORIGIN,
    RESTART,
    SECOND_COUNT,
    TRIAL,
    UNITS,
    UPDATED,
    marks_in,
)
from ..parameters.maximum import clipped_extrapolation
from ..parameters.preconditioner import Preconditioner
from ..statistics import Statistics
from . import restarts
from .collapse import collapsed_counts, guarded_update, is_on_a_floor
from .mstep import MStep
from .point import Point
from .restarts import Optimise, Restart
from .rows import RowLayout, lifted
from .series import Series
from .workspace import Workspace

_FLOOR_CHECKS = 8  # The check for a floor is slow, so it runs once in this many iterations.


class PythonDriver:
    """Runs the E-steps and M-steps that the optimiser asks for, on `Model` objects.

    The rows of the workspace hold each model's parameters. The objects that are kept here save
    rebuilding models from rows, and hold what a row cannot: the parts that declare no parameters.
    """

    def __init__(
        self,
        work: Workspace,
        models: Sequence[Model],
        data: Series,
        series_of: Array,
        m_step: MStep,
        optimise: Optimise,
    ) -> None:
        self._work, self._m_step = work, m_step
        self._models = list(models) * (len(series_of) // len(models))
        """For each fit, its starting model or the latest one that this driver evaluated."""
        self._data, self._series_of, self._optimise = data, series_of, optimise
        self.first_statistics: Statistics | None = None
        """The statistics of the only starting model, if the caller has them already."""
        self.most_collapsed = np.inf
        self.set_aside: set[int] = set()
        """The models that were stopped because they collapsed onto over `most_collapsed` values."""

        # Each entry is valid for one iteration only, since the compiled driver may advance the
        # model.
        self._accepted: dict[int, tuple[int, Point]] = {}
        self._next: dict[int, tuple[tuple[int, bool], Model]] = {}
        """For each model, a tag (iteration, whether it is a restart) and the next trial."""
        self._awaiting_m_step: dict[int, Point] = {}

    def evaluated_models(self) -> list[int]:
        """The numbers of the models whose best point this driver has evaluated."""
        return [n for n in self._accepted if self.current(n)]

    def current(self, n: int) -> Point | None:
        """Model n's best point, or None unless this driver has evaluated it."""
        iteration, point = self._accepted.get(n, (None, None))
        return point if iteration == self._work.states[n]["n_iterations"] else None

    def like(self, n: int) -> Model:
        """A template for model n, which supplies all that its row does not hold."""
        return self._models[n]

    def step(self, n: int) -> None:
        """Do what the model's status asks for."""
        status = self._work.states[n]["status"]
        if status == NEEDS_E_STEP:
            self._answer_e_step(n)
        elif status == NEEDS_M_STEP:
            self._answer_m_step(n)
        elif status == MAY_BE_SADDLE:
            self._test_for_maximum(n)

    # The E-step

    def _evaluate(self, n: int, model: Model) -> Point:
        known, self.first_statistics = self.first_statistics, None
        source = self._data[self._series_of[n]]
        # The optimiser keeps frozen entries exactly, but equal entries only approximately.
        if (feasible := self._m_step.feasible(model, self.like(n))) is not model:
            model = self._set_trial(n, feasible)
        if known is not None and model.has_parts_of(self._models[0]):
            return Point(model, known, source, self._m_step)
        return Point.of(model, source, self._m_step)

    def _model_of(self, n: int, row: int) -> Model:
        return self._work.layout(n).model(self._work.rows[n, row], self.like(n))

    def _set_trial(self, n: int, model: Model) -> Model:
        self._work.layout(n).write(model, self._work.rows[n, TRIAL])
        return model

    def _evaluate_valid_trial(self, n: int) -> Point | None:
        """Evaluate a trial that must be valid: a starting point, or the result of an M-step.

        An exception here is therefore an error of the whole fit. The result is None if a Newton
        step has made the data impossible.
        """
        state = self._work.states[n]
        tag, model = self._next.get(n, (None, None))
        is_shortened = state["trial"] == EM and state["n_tests"] > 0
        if (
            model is None
            or is_shortened
            or tag != (state["n_iterations"], state["trial"] == RESTART)
        ):
            model = self._model_of(n, TRIAL)
        is_slow = state["trial"] == EM and not (state["may_accelerate"] or is_shortened)
        if is_slow and (point := self._with_newton_step(n, model)):
            return point
        try:
            return self._evaluate(n, model)
        except ImpossibleSequenceError:
            if state["n_iterations"] < 0:
                raise
            if may_shorten(self._work.layout(n).is_checked, state):
                return None
        # An expected count has underflowed to 0, which made some observations impossible.
        return self._evaluate(n, self._set_trial(n, lifted(model, self._m_step)))

    def _with_newton_step(self, n: int, updated: Model) -> Point | None:
        """Evaluate the M-step's result with a full Newton step for the transitions.

        Returns None if the transitions offer no Newton step, or if the objective does not rise.
        """
        here = self.current(n)
        if not (here and (preconditioner := self._preconditioner(here))):
            return None
        if (transitions := here.model.transitions._after(preconditioner)) is None:
            return None
        model = updated.replaced(transitions=transitions)
        if point := here.if_over(here.objective, model):
            self._set_trial(n, model)
        return point

    @np.errstate(all="ignore")
    def _evaluate_speculative_trial(self, n: int) -> Point | None:
        """Evaluate a trial that may be outside some class's range, or return None if it fails."""
        try:
            point = self._evaluate(n, self._clipped(n, self._model_of(n, TRIAL)))
            if self._work.states[n]["trial"] != LIFTED and point.model.has_own_update:
                # A user's `update` may enforce a constraint, so only its results are known to be
                # feasible.
                point = self._evaluate(n, self._set_trial(n, guarded_update(*point)))
        except (ValueError, ArithmeticError):
            return None
        return point

    def _clipped(self, n: int, trial: Model) -> Model:
        """The trial, with a quasi-Newton step clipped in the parts that a user has defined.

        Far from the M-step's result, a user's formula may lose all precision, and show a false
        gain.
        """
        if trial.is_compiled or self._work.states[n]["trial"] != QUASI_NEWTON:
            return trial
        before, updated = self.like(n), self._next[n][1]
        transitions, emission = trial.transitions, trial.emission
        if not transitions._is_compiled:
            transitions = clipped_extrapolation(
                transitions, before.transitions, updated.transitions
            )
        if not emission._is_compiled:
            emission = clipped_extrapolation(emission, before.emission, updated.emission)
        return self._set_trial(n, trial.replaced(transitions=transitions, emission=emission))

    def _answer_e_step(self, n: int) -> None:
        state = self._work.states[n]
        kind, iteration = state["trial"], state["n_iterations"]
        must_be_valid = kind in (EM, RESTART, SECOND_COUNT)
        point = (
            self._evaluate_valid_trial(n) if must_be_valid else self._evaluate_speculative_trial(n)
        )
        state["trial_objective"] = -np.inf
        if point:
            if iteration < 0 and not point.statistics.n_observations:
                raise ValueError(
                    "x has no observations to fit: it is empty, or all its weights are 0"
                )
            state["trial_objective"] = point.objective
            state["trial_log_likelihood"] = point.statistics.log_likelihood
        self._work.make_room(iteration + 1)
        self._work.advance(n)

        if point and state["status"] == NEEDS_M_STEP:
            self._awaiting_m_step[n] = point
            self._note(n, point)
            if iteration < 0 and self._work.settings.is_thorough:
                self._restart(n, restarts.at_start(point, self._work.settings, self._optimise))
        # The trial was better, so the fit restarts from it.
        elif point and state["trial"] == RESTART:
            self._next[n] = (iteration, True), point.model
        else:
            self._ask_for_own_tests(n)

    def _note(self, n: int, point: Point) -> None:
        """Record an E-step that the optimiser has accepted."""
        state = self._work.states[n]
        if state["trial"] != LIFTED:
            self._accepted[n], statistics = (state["n_iterations"], point), point.statistics
            self._models[n] = point.model
            self._work.counts[n] = statistics.start, statistics.end, statistics.visits
            state["n_observations"] = statistics.n_observations

    # The M-step

    def _answer_m_step(self, n: int) -> None:
        work, state = self._work, self._work.states[n]
        point, is_handed_over = self._awaiting_m_step.pop(n, None), False
        if point is None:
            point, is_handed_over = self._evaluate(n, self._model_of(n, TRIAL)), True
            self._note(n, point)
        (model, statistics), updated = point[:2], guarded_update(*point)
        if state["trial"] != LIFTED:
            self._next[n] = (state["n_iterations"], False), updated
            self._check_floor(n, point, is_handed_over)

        layout = work.layout(n)
        if layout.width:
            layout.write(updated, work.rows[n, UPDATED])
            units = {
                part: own._units(statistics._read_by(part)) for part, own in model.parts.items()
            }
            layout.write_units(units, work.rows[n, UNITS])
        is_accelerated = state["may_accelerate"] and state["trial"] != LIFTED
        work.advance(n, self._preconditioner(point) if is_accelerated else None)
        self._ask_for_own_tests(n)

    def _preconditioner(self, point: Point) -> Preconditioner | None:
        transitions, m_step = point.model.transitions, self._m_step
        is_free = transitions._is_declared and "transitions" not in m_step.frozen
        is_free &= not m_step.frozen_by_part(point.model)["transitions"]
        is_free &= bool(point.model.start.parameters)  # A stationary start adds to the gradient.
        if not is_free or self._work.settings.tol is None:
            return None
        return transitions._preconditioner(point.statistics.transitions, m_step.pseudocount)

    def _check_floor(self, n: int, point: Point, is_suspected: bool) -> None:
        """Turn off acceleration if the model is on a variance floor.

        The likelihood has no maximum there, and a quasi-Newton step would go below the floor.
        `is_suspected` says that the compiled driver handed this M-step over. Such a model is set
        aside if it has collapsed onto more than `most_collapsed` values.
        """
        state = self._work.states[n]
        is_due = state["n_iterations"] % _FLOOR_CHECKS == 2
        is_accelerated = state["may_accelerate"] and self._work.settings.tol is not None
        if is_due and is_accelerated and is_on_a_floor(*point):
            state["may_accelerate"], self._work.memories[n] = False, 0.0
        may_stop = is_suspected and self.most_collapsed < np.inf
        if may_stop and collapsed_counts(*point).sum() > self.most_collapsed:
            self.set_aside.add(n)

    # The tests for a maximum that the kernels cannot make

    def _ask_for_own_tests(self, n: int) -> None:
        """Change CONVERGED to MAY_BE_SADDLE, so that `_test_for_maximum` runs.

        The kernels cannot compare the states of an emission that declares no parameters, nor tell
        whether the transitions are stuck on a plateau.
        """
        state = self._work.states[n]
        if state["status"] == CONVERGED and self._work.settings.is_thorough and self.current(n):
            state["status"], state["identical"] = MAY_BE_SADDLE, NO_MARKS

    def _test_for_maximum(self, n: int) -> None:
        work, state = self._work, self._work.states[n]
        point = self.current(n) or self._evaluate(n, self._model_of(n, CURRENT))
        marks = None if state["identical"] == NO_MARKS else marks_in(work.rows[n])
        identical, state["status"] = (marks, state["identical"] == COMPONENTS), CONVERGED
        assert work.settings.tol is not None
        # With every state labelled, one M-step has found the maximum.
        if state["is_labelled"] and state["n_iterations"] < 2:
            self._restart(n, restarts.at_maximum(point))
        else:
            tol, optimise = work.settings.tol, self._optimise
            self._restart(n, restarts.at_convergence(point, tol, *identical, optimise))

    def _restart(self, n: int, restart: Restart | None) -> None:
        """Make the restart's model the next trial, and clear the quasi-Newton memory."""
        if restart is None:
            return
        work, state, model = self._work, self._work.states[n], restart.model
        if restart.is_resized:
            work.begin_again(n, RowLayout(model, self._m_step, is_empty=not work.layout(n).width))
            work.layout(n).write(model, work.rows[n, ORIGIN])
            state["may_accelerate"] = model.is_declared
        self._next[n] = (state["n_iterations"], True), self._set_trial(n, model)
        self._awaiting_m_step.pop(n, None)
        state["status"], state["trial"], work.memories[n] = NEEDS_E_STEP, RESTART, 0.0
