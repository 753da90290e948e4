"""The options of a fit, and its progress bar, callback, checkpoints, Ctrl-C and warnings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..data.checks import count, flag, read_only
from ..data.schema import NO_HEADERS, Headers
from ..data.sources import Batch, Source
from ..inference import Model
from ..inference.expectation import e_step
from ..kernels.fitting.workspace import CONVERGED
from ..statistics import Statistics
from ..storage import PathLike
from .checkpoint import Checkpoint, fingerprints
from .criteria import count_scored
from .diagnosis import concerns, warn
from .mstep import MStep, non_negative
from .optimiser import Optimiser
from .outcome import Outcome
from .point import feasible_start
from .progress import Progress
from .result import Fit
from .rows import lifted
from .series import Series
from .unscored import unscored_concerns
from .workspace import Settings

MAX_ITER = 1000
TOL = 1e-8

Callback = Callable[[Fit[Any]], object]
Order = Callable[[Outcome], Outcome]
"""Gives a finished fit with its states in order."""


def _first_pass(model: Model, index: int, batch: Batch) -> tuple[Statistics, float, list[Headers]]:
    headers = [batch.sequences.headers] if batch.size.steps else []
    return e_step(model, batch), count_scored(model, batch), headers


def with_headers(model: Model, found: Headers) -> Model:
    """The model with the headers that it has after a fit on data with the headers `found`."""
    if found == NO_HEADERS:
        return model
    if not model.n_covariates:
        found = found._replace(covariates=None, covariate_levels=())
    if not model.emission.n_regressors:
        found = found._replace(regressors=None, regressor_levels=())
    headers = model.headers.after_a_fit_on(found)
    if headers == model.headers:
        return model
    return Model(model.start, model.transitions, model.emission, model.names, headers)


def warn_of_unread_inputs(model: Model, found: Headers) -> None:
    for name in model.unread_inputs(found):
        user = "fh.Logistic transitions" if name == "covariates" else "an fh.Regression emission"
        warn(
            f"x has {name}, but this model takes none, so the fit ignores them. Remove them from "
            f"x, or fit a model with {user}"
        )


@dataclass
class Session:
    """The options of one call to fit, and what that call has learnt about the data."""

    as_hmm: Callable[[Model], Any]
    """Wraps a model in the `HMM` that the user sees."""
    max_iter: int
    tol: float | None
    progress: bool | None
    callback: Callback | None
    n_scored: float = np.nan
    data_headers: Headers = NO_HEADERS

    def __post_init__(self) -> None:
        self.max_iter = count("max_iter", self.max_iter)
        self.tol = None if self.tol is None else non_negative("tol", self.tol)
        self.progress = None if self.progress is None else flag("progress", self.progress)
        if not (self.callback is None or callable(self.callback)):
            raise TypeError(f"callback must be a function that takes a Fit, not {self.callback!r}")

    def begin(
        self, model: Model, source: Source, m_step: MStep, saves_memory: bool = False
    ) -> Optimiser:
        """Create the optimiser of one fit. This also counts the data and records its columns."""
        statistics = None
        if isinstance(source, Batch):
            self.data_headers = source.sequences.headers
            model = with_headers(model, self.data_headers)
            self.n_scored = count_scored(model, source)
            model = feasible_start(model, source, m_step)
        else:  # Every pass reads the data again, so the first E-step does the counting too.
            model = feasible_start(lifted(model, m_step), source, m_step)
            model, statistics = self._first_pass(model, source)
        settings = Settings(self.tol, saves_memory=saves_memory, max_iter=self.max_iter)
        optimiser = Optimiser([model], Series(source), m_step, settings)
        optimiser.python.first_statistics = statistics
        return optimiser

    def _first_pass(self, model: Model, source: Source) -> tuple[Model, Statistics]:
        """Run the first E-step, count the scored steps and give the model the column names."""
        statistics, self.n_scored, found = source.sum(partial(_first_pass, model), model.schema)
        self.data_headers = model.headers.of_batches(found)
        named = with_headers(model, self.data_headers)
        if named is not model and len(set(found)) > 1:  # Later batches must be read by name.
            return self._first_pass(named, source)
        return named, statistics

    def refine(
        self, model: Model, source: Source, m_step: MStep, path: PathLike | None
    ) -> Fit[Any]:
        """Fit from the given model. This implements `HMM.fit`."""
        checkpoint = None if path is None else Checkpoint(path, m_step, fingerprints(model))
        return self.fit(lambda: model, source, m_step, checkpoint)

    def fit(
        self,
        find_start: Callable[[], Model],
        source: Source,
        m_step: MStep,
        checkpoint: Checkpoint | None,
        order: Order | None = None,
        checks_inputs: bool = True,
    ) -> Fit[Any]:
        """Fit from the checkpoint if it exists, and otherwise from the result of `find_start`.

        With `checks_inputs`, covariates and regressors that the model ignores cause a warning.
        """
        begin = partial(self.begin, saves_memory=checkpoint is not None)
        optimiser = checkpoint and checkpoint.resume(begin, source, self.max_iter)
        optimiser = optimiser or begin(find_start(), source, m_step)
        if checks_inputs:
            warn_of_unread_inputs(optimiser.python.like(0), self.data_headers)
        try:
            is_stopped = self._optimise(optimiser, checkpoint)
        except KeyboardInterrupt as interrupt:
            if optimiser.states[0]["n_iterations"] >= 0:
                self.hand_over(interrupt, optimiser.outcome())
            raise
        outcome = optimiser.final_outcome()
        outcome = order(outcome) if order else outcome  # Warnings must name the final states.
        for concern in concerns(outcome, self.is_capped(outcome.converged) and not is_stopped):
            warn(concern)
        for concern in unscored_concerns(outcome.model, source):
            warn(concern)
        if uneven_times := source.gaps.concern():
            warn(uneven_times)
        return self.report(outcome)

    def _optimise(self, optimiser: Optimiser, checkpoint: Checkpoint | None) -> bool:
        """Run the optimiser to its end. Returns whether the callback stopped the fit."""
        state = optimiser.states[0]
        limit = first = max(int(state["n_iterations"]), 0)
        with Progress(self.progress, "Fitting", self.max_iter) as progress:
            # The optimiser pauses after each iteration only for a checkpoint or a callback.
            while True:
                for _ in optimiser.run(limit if checkpoint or self.callback else self.max_iter):
                    progress.show(max(int(state["n_iterations"]), 0), state["log_likelihood"])
                if checkpoint:
                    checkpoint.save(optimiser)
                if limit > first and self._is_stopped(optimiser):
                    return True
                limit = int(state["n_iterations"]) + 1
                if state["status"] == CONVERGED or limit > self.max_iter:
                    return False

    def _is_stopped(self, optimiser: Optimiser) -> bool:
        """Call the callback, and return whether it asks to stop.

        Only True stops a fit. Other true values, such as the count that `log.write` returns, do
        not.
        """
        answer = self.callback and self.callback(self.report(optimiser.outcome()))
        return answer is True or answer is np.True_

    def is_capped(self, converged: Any) -> Any:
        """Whether `max_iter` ended a fit before it converged. `converged` may be an array."""
        return np.logical_not(converged) & (self.tol is not None)

    def report(self, outcome: Outcome, n_scored: float | None = None) -> Fit[Any]:
        """The `Fit` that the user gets for this outcome."""
        model, log_likelihood, history, converged = outcome[:4]
        n_redundant = 0
        if outcome.statistics:
            n_redundant = outcome.m_step.count_redundant(model, outcome.statistics)
            emission = model.emission._adapted_to(outcome.statistics.emission)
            if emission is not model.emission:
                model = model.replaced(emission=emission)
        n_scored = self.n_scored if n_scored is None else n_scored
        public, history = self.as_hmm(model), read_only(history)
        details = outcome.m_step, n_scored, outcome.starts, n_redundant
        return Fit(public, log_likelihood, history, converged, *details)

    def hand_over(self, interrupt: KeyboardInterrupt, outcome: Outcome) -> None:
        """Attach the fit so far to a KeyboardInterrupt, so that Ctrl-C does not lose the work."""
        vars(interrupt)["fit"] = self.report(outcome)
        interrupt.add_note(
            "This exception's attribute .fit.model contains the model from the last finished "
            "iteration. At a prompt or in a notebook, get it with: import sys; model = "
            "sys.last_value.fit.model"
        )
