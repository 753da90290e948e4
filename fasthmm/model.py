"""The hidden Markov model that users hold."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np

from .fitting.em import MAX_ITER, TOL, Callback, Climb, Fit
from .fitting.rule import Rule, require_own
from .fitting.session import Session
from .fitting.sources import Layout, Source, as_source
from .prediction import Prediction
from .statistics import Statistics


class HMM(Prediction):
    """`transitions[i, j]` is P(j | i). With no emission, `x` holds log-likelihoods, (T, K).

    With `end`, a sequence stops after state i with probability end[i].
    """

    def _summary(self) -> str:
        family = "no" if self.emission is None else type(self.emission).__name__
        return f"{self.n_states} state{'s' * (self.n_states != 1)} with {family} emissions"

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__}("]
        with np.printoptions(precision=4, suppress=True, threshold=200):
            for name in ("start", "transitions", "emission", "end"):
                if (value := getattr(self, name)) is not None:
                    text = repr(value).replace("\n", "\n" + " " * (len(name) + 5))
                    lines.append(f"    {name}={text},")
        return "\n".join([*lines, ")"])

    def statistics(
        self, x: Any, lengths: Any = None, *, weights: Any = None, labels: Any = None
    ) -> Statistics:
        """The E-step. `weights` has a number for each sequence; `labels` a state or -1 a step."""
        if isinstance(x, Source):
            return as_source(Layout.of(self), x, lengths, weights, labels).statistics(self)
        return super().statistics(x, lengths, weights=weights, labels=labels)

    def update(
        self, statistics: Statistics, *, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        """The M-step: the model that makes these statistics most likely."""
        rule = Rule(pseudocount, frozen)
        rule.check(self)
        require_own(self, statistics)
        return rule.update(self, statistics)

    def fit(
        self,
        x: Any,
        lengths: Any = None,
        *,
        max_iter: int = MAX_ITER,
        tol: float | None = TOL,
        weights: Any = None,
        labels: Any = None,
        pseudocount: float = 0.0,
        frozen: Collection[str] = (),
        progress: bool | None = None,
        callback: Callback | None = None,
    ) -> Fit:
        """Baum-Welch from this model, until an update gains less than `tol` an observation."""
        session, rule = Session(max_iter, tol, progress, callback), Rule(pseudocount, frozen)
        rule.check(self)
        source = as_source(Layout.of(self), x, lengths, weights, labels)
        return session.finish(Climb(self, source, rule))
