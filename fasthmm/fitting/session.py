"""A fit as its user sees it: options, progress, callback, Ctrl-C and warnings."""

import sys
import time
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..checks import count
from .checkpoint import Checkpoint
from .diagnosis import FitWarning, concerns
from .em import Callback, Climb, Fit
from .rule import non_negative

_LONG = 2.0  # seconds


class Progress:
    """A bar that appears only once the work has turned out to be long."""

    def __init__(self, wanted: bool | None, title: str, total: int | None) -> None:
        is_watched = "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())
        delay = 0.0 if wanted else _LONG if wanted is None and is_watched else np.inf
        self.due, self.title, self.total = time.monotonic() + delay, title, total
        self.bar: Any = None

    def show(self, done: int, log_likelihood: float) -> None:
        if self.bar is None:
            if time.monotonic() < self.due:
                return
            from tqdm import tqdm

            self.bar = tqdm(desc=self.title, total=self.total, initial=done)
        self.bar.set_postfix_str(f"log-likelihood {log_likelihood:,.2f}", refresh=False)
        self.bar.update(done - self.bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar is not None:
            self.bar.close()


def hand_over(interrupt: KeyboardInterrupt, climb: Climb) -> None:
    """Ctrl-C still ends the program, but the work so far goes with it."""
    vars(interrupt)["fit"] = climb.fit()
    interrupt.add_note(
        "The last finished model is this exception's .fit.model. At a prompt or in a notebook: "
        "import sys; model = sys.last_value.fit.model"
    )


@dataclass
class Session:
    max_iter: int
    tol: float | None
    progress: bool | None
    callback: Callback | None

    def __post_init__(self) -> None:
        self.max_iter = count("max_iter", self.max_iter)
        self.tol = None if self.tol is None else non_negative("tol", self.tol)
        if not (self.callback is None or callable(self.callback)):
            raise TypeError(f"callback must be a function of a Fit, not {self.callback!r}")

    def _is_stopped(self, climb: Climb) -> bool:
        """Only True stops a fit, not the count that `log.write` returns."""
        answer = self.callback and self.callback(climb.fit())
        return answer is True or answer is np.True_

    def finish(self, first: Climb, checkpoint: Checkpoint | None) -> Fit:
        if not first.statistics.n_observations:
            raise ValueError("x has no observations to fit: it is empty, or all its weights are 0")
        climb, is_capped = first, False
        with Progress(self.progress, "Fitting", self.max_iter) as progress:
            try:
                for climb in first.onward(self.max_iter, self.tol):
                    if checkpoint:
                        checkpoint.save(climb)
                    progress.show(climb.n_updates, climb.statistics.log_likelihood)
                    if climb is not first and self._is_stopped(climb):
                        break
                else:
                    is_capped = self.tol is not None and not climb.converged
            except KeyboardInterrupt as interrupt:
                hand_over(interrupt, climb)
                raise
        for concern in concerns(climb, is_capped):
            warnings.warn(concern, FitWarning, stacklevel=3)
        return climb.fit()
