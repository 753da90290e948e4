"""N models that are being fitted. `fit`, `fit_each`, the bootstrap and the search all use this.

The decisions are made by the state machine in kernels/fitting/optimiser.py. Two drivers run the
E-steps and M-steps that it asks for: a compiled one where the model and the data allow, and
otherwise one that works on `Model` objects.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ..data.checks import Array
from ..data.sources import Source
from ..inference import Model
from ..inference.expectation import e_step
from ..kernels.fitting.workspace import CONVERGED, CURRENT, FAILED, NEEDS_E_STEP, ORIGIN, TRIAL
from ..statistics import Statistics
from .compiled_driver import CompiledDriver
from .mstep import MStep
from .outcome import Outcome
from .python_driver import PythonDriver
from .rows import RowLayout, lifted
from .series import Series
from .workspace import Settings, Workspace

ONLY_SERIES = np.zeros(1, np.intp)


class Optimiser:
    """Fits N models at once. Model n is fitted to the series `series_of[n]` of the data.

    Model n starts from `models[n]`, or from `models[0]` if there is only one. With `rows`, it
    starts from that one model with the parameter values of `rows[n]`. Without `rows`, zeros that
    earlier training reached are first raised just above 0, so that EM can change them.
    """

    def __init__(
        self,
        models: Sequence[Model],
        data: Series,
        m_step: MStep,
        settings: Settings,
        series_of: Array = ONLY_SERIES,
        rows: Array | None = None,
    ) -> None:
        self.data, self.m_step, self.settings, self.series_of = data, m_step, settings, series_of
        self.everyone = np.arange(len(series_of))
        self.errors: dict[int, Exception] | None = None
        """If a caller sets this to a dict, a model's exception is stored there instead of being
        raised, and the other models continue."""
        self._last_built: dict[tuple[int, int], Model] = {}

        models = [m_step.feasible(model) for model in models]
        layouts = [RowLayout(model, m_step) for model in models]
        self._compiled = CompiledDriver.for_models(models, layouts, data, m_step, settings)
        if settings.tol is None and rows is None and not self._compiled:
            models = [lifted(model, m_step) for model in models]
            layouts = [RowLayout(models[0], m_step, is_empty=True)]
        self.work = Workspace(len(series_of), models[0].n_states, layouts, settings)
        self.states = self.work.states
        self._set_starts(models, rows)

        self.states["needs_python"] = ~self._compiled.takes[series_of] if self._compiled else True
        self.states["is_labelled"] = data.are_labelled[series_of]
        self.python = PythonDriver(self.work, models, data, series_of, m_step, optimised)

    def _set_starts(self, models: Sequence[Model], rows: Array | None) -> None:
        trials = self.work.rows[:, TRIAL]
        if rows is not None:
            trials[:] = rows
        else:
            for n, model in enumerate(models):
                self.work.layout(n).write(model, trials[n])
                self.work.layout(n).lift(trials[n])
                self.states["may_accelerate"][n :: len(models)] = model.is_declared
            if len(models) < len(trials):
                trials[1:] = trials[0]
        self.work.rows[:, ORIGIN] = trials

    def run(self, max_iter: int, which: Array | None = None) -> Iterator[None]:
        """Optimise the models `which` until each has converged or had `max_iter` iterations in all.

        It yields often, so that the caller can show progress.
        """
        work, which = self.work, self.everyone if which is None else which
        while len(which := self.unfinished(which, max_iter)):
            in_python = which[self.states["needs_python"][which] != 0]
            if len(in_python) < len(which):
                assert self._compiled is not None
                limit = min(max_iter, len(work.history) - 1)
                self._compiled.run(work, self.series_of, which, limit)
                n_iterations = self.states["n_iterations"]
                work.make_room(n_iterations.item(n_iterations.argmax()) + 1)
                yield
            for n in in_python.tolist():
                yield from self._run_in_python(n, max_iter)

    def unfinished(self, which: Array, max_iter: int) -> Array:
        """The models among `which` that `run` would optimise further."""
        if self.python.set_aside:
            which = which[~np.isin(which, list(self.python.set_aside))]
        return self.work.are_due(which, max_iter)

    def _run_in_python(self, n: int, max_iter: int) -> Iterator[None]:
        """Step model n in Python until it is done, or the compiled driver can take it back."""
        state, alone = self.states[n], self.everyone[n : n + 1]
        can_return = self._compiled is not None and self._compiled.takes[self.series_of[n]]
        while state["needs_python"] and len(self.unfinished(alone, max_iter)):
            try:
                self.python.step(n)
            except (ValueError, ArithmeticError) as error:
                if self.errors is None:
                    raise
                self.errors[n], state["status"] = error, FAILED
            # A model on the variance floor has `may_accelerate` off. It stays in Python, since the
            # compiled driver would hand it over again in every iteration.
            if can_return and state["status"] == NEEDS_E_STEP and state["may_accelerate"]:
                state["needs_python"] = False
            yield

    # Results

    def model(self, n: int = 0) -> Model:
        """Model n at its best point so far."""
        if point := self.python.current(n):
            return point.model
        key = n, self.states[n]["n_iterations"]
        if key not in self._last_built:
            row, like = self.work.rows[n, CURRENT], self.python.like(n)
            self._last_built = {key: self.work.layout(n).model(row, like, is_trusted=True)}
        return self._last_built[key]

    def statistics(self, n: int = 0) -> Statistics | None:
        """The statistics of model n's best point, or None if the compiled driver evaluated it.

        None therefore also means that the M-step met no rare case at that point.
        """
        point = self.python.current(n)
        return point and point.statistics

    def history(self, n: int = 0) -> Array:
        return self.work.history[: self.states[n]["n_iterations"] + 1, n].copy()

    def outcome(self, n: int = 0) -> Outcome:
        state = self.states[n]
        return Outcome(
            self.model(n),
            float(state["log_likelihood"]),
            self.history(n),
            bool(state["status"] == CONVERGED),
            self.work.counts[n].copy(),
            self.statistics(n),
            self.data[self.series_of[n]],
            self.m_step,
        )

    def final_outcome(self, n: int = 0) -> Outcome:
        """The `outcome`, with statistics if a part has coefficients that may have diverged."""
        outcome = self.outcome(n)
        if outcome.statistics is None and self.work.layout(n).is_local:
            return outcome._replace(statistics=e_step(outcome.model, outcome.source))
        return outcome


def optimised(
    model: Model, source: Source, m_step: MStep, tol: float, max_iter: int, goal: float
) -> tuple[Model, float]:
    """Fit a model, and return it with its objective.

    The fit stops early once the objective passes `goal`. It skips the checks for saddle points and
    for parameters that are stuck near 0.
    """
    optimiser = Optimiser([model], Series(source), m_step, Settings(tol, is_thorough=False))
    state = optimiser.states[0]
    for n_iterations in range(max_iter + 1):
        for _ in optimiser.run(n_iterations):
            pass
        if state["objective"] > goal or state["status"] == CONVERGED:
            break
    return optimiser.model(), float(state["objective"])
