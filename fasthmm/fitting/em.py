"""A fit as its user sees it: options, progress, callback, checkpoints, Ctrl-C and warnings."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..checks import count, flag, read_only
from ..data.schema import Headers
from ..data.sources import Batch, Source
from ..inference import Model
from ..statistics import Statistics
from ..storage import PathLike
from .ascent import Ascent
from .bounds import lifted
from .checkpoint import Checkpoint, fingerprints
from .counting import statistics_of
from .criteria import count_scored
from .diagnosis import concerns, warn
from .mstep import MStep, non_negative
from .progress import Progress
from .result import Fit

MAX_ITER = 1000
TOL = 1e-8

Callback = Callable[[Fit[Any]], object]


def _first_pass(model: Model, index: int, batch: Batch) -> tuple[Statistics, float, list[Headers]]:
    return statistics_of(model, index, batch), count_scored(model, batch), [batch.sequences.headers]


def with_headers(model: Model, found: Headers) -> Model:
    """A model remembers the columns of the first table that it is fitted on."""
    if not model.transitions.n_covariates:
        found = found._replace(covariates=None, covariate_levels=())
    if not model.emission.n_regressors:
        found = found._replace(regressors=None, regressor_levels=())
    headers = model.headers.after_a_fit_on(found)
    if headers == model.headers:
        return model
    return Model(model.start, model.transitions, model.emission, model.names, headers)


def warn_of_unread_inputs(model: Model, found: Headers) -> None:
    for name in model.unread_inputs(found):
        warn(
            f"x has {name}, but this model takes none, so the fit ignores them. Leave them out, or "
            f"fit a model with {'fh.Logistic' if name == 'covariates' else 'fh.Regression'}"
        )


@dataclass
class Session:
    as_hmm: Callable[[Model], Any]
    """Gives a model the face that the user sees."""
    max_iter: int
    tol: float | None
    progress: bool | None
    callback: Callback | None
    n_scored: float = np.nan
    data_headers: Headers = field(default_factory=Headers)

    def __post_init__(self) -> None:
        self.max_iter = count("max_iter", self.max_iter)
        self.tol = None if self.tol is None else non_negative("tol", self.tol)
        self.progress = None if self.progress is None else flag("progress", self.progress)
        if not (self.callback is None or callable(self.callback)):
            raise TypeError(f"callback must be a function of a Fit, not {self.callback!r}")

    def begin(self, model: Model, source: Source, m_step: MStep) -> Ascent:
        """The first pass over all the data, which also counts it."""
        m_step.frozen_by_part(model)  # a wrong name is refused before any work
        statistics, self.n_scored, found = source.sum(partial(_first_pass, model), model.schema)
        self.data_headers = found[0]
        named = with_headers(model, found[0])
        if named is not model and len(set(found)) > 1:  # later batches must be read by name
            return self.begin(named, source, m_step)
        if not statistics.n_observations:
            raise ValueError("x has no observations to fit: it is empty, or all its weights are 0")
        return Ascent(named, source, m_step, statistics)

    def refine(
        self, model: Model, source: Source, m_step: MStep, path: PathLike | None
    ) -> Fit[Any]:
        """`HMM.fit`."""
        checkpoint = ascent = None
        if path is not None:
            checkpoint = Checkpoint(path, m_step, fingerprints(model))
            ascent = checkpoint.resume(self.begin, source, self.max_iter)
        ascent = ascent or self.begin(lifted(model, m_step), source, m_step)
        warn_of_unread_inputs(model, self.data_headers)
        is_capped = self.climb(ascent, checkpoint)
        return self.conclude(ascent, is_capped)

    def report(self, ascent: Ascent) -> Fit[Any]:
        point, history = ascent.point, read_only(np.array(ascent.history))
        model, log_likelihood = point.model, point.statistics.log_likelihood
        emission = model.emission._adapted_to(point.statistics.emission)
        if emission is not model.emission:
            model = model.with_parts([model.start, model.transitions, emission])
        public = self.as_hmm(model)
        return Fit(public, log_likelihood, history, ascent.converged, ascent.m_step, self.n_scored)

    def hand_over(self, interrupt: KeyboardInterrupt, ascent: Ascent) -> None:
        """Ctrl-C still ends the program, but the work so far goes with it."""
        vars(interrupt)["fit"] = self.report(ascent)
        interrupt.add_note(
            "The last finished model is this exception's .fit.model. At a prompt or in a "
            "notebook: import sys; model = sys.last_value.fit.model"
        )

    def _is_stopped(self, ascent: Ascent) -> bool:
        """Only True stops a fit, not the count that `log.write` returns."""
        answer = self.callback and self.callback(self.report(ascent))
        return answer is True or answer is np.True_

    def climb(self, ascent: Ascent, checkpoint: Checkpoint | None) -> bool:
        """Returns whether `max_iter` stopped it short of the top."""
        first, is_capped = ascent.n_updates, False
        ascent.keeps_memory = checkpoint is not None
        with Progress(self.progress, "Fitting", self.max_iter) as progress:
            try:
                for _ in ascent.onward(self.max_iter, self.tol):
                    if checkpoint:
                        checkpoint.save(ascent)
                    progress.show(ascent.n_updates, ascent.point.statistics.log_likelihood)
                    if ascent.n_updates > first and self._is_stopped(ascent):
                        break
                else:
                    is_capped = self.tol is not None and not ascent.converged
            except KeyboardInterrupt as interrupt:
                self.hand_over(interrupt, ascent)
                raise
        return is_capped

    def conclude(self, ascent: Ascent, is_capped: bool) -> Fit[Any]:
        for concern in concerns(ascent, is_capped):
            warn(concern)
        if uneven_times := ascent.source.gaps.concern():
            warn(uneven_times)
        return self.report(ascent)
