"""The initial distribution: the distribution of the first state of a sequence."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Self

import numpy as np

from ..data.checks import Array, read_only
from ..parameters import Parameter, Parametric
from ..parameters.checks import distributions
from ..parameters.counts import count_ratios, log_sum, normalised
from ..statistics import Statistics
from .base import Transitions, gradient_with_ends


class Start(Parametric):
    """An initial distribution with a parameter for each state: P(state[0] = i) = probs[i]."""

    parameters = {"probs": Parameter("K", "distribution")}
    n_covariates = 0
    """If this is not 0, `probs` is uniform and `log_probabilities` gives each sequence's start."""

    def __init__(self, probs: object) -> None:
        self.probs = distributions("start", probs, "K")
        self.n_states = len(self.probs)

    def distribution(self, transitions: Transitions) -> Array:
        return self.probs

    def hidden_distribution(self, transitions: Transitions) -> Array:
        return transitions._hidden_start(self.probs)

    def log_probabilities(self, covariates: Array) -> Array:
        """Return the log initial probabilities, (n, K), given each sequence's first covariates."""
        raise NotImplementedError

    def statistics(self, covariates: Array, posteriors: Array) -> Any:
        """Return `Statistics.of_start`, given the covariates and posteriors of the first steps."""
        raise NotImplementedError

    def _as_given(self) -> Self:
        return self

    def _holds_entries(self, name: str) -> bool:
        return True

    def update(
        self, statistics: Array, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        fixed = self._fixed_entries["probs"]
        return self._with_estimates(
            {"probs": normalised(statistics, self.probs, pseudocount, fixed)}
        )

    def _log_prior(self) -> float:
        return log_sum(self.probs)

    def gradient(self, statistics: Array, pseudocount: float = 0.0) -> dict[str, Array]:
        return {"probs": count_ratios(statistics + pseudocount, self.probs)}

    def transitions_gradient(
        self, transitions: Transitions, statistics: Statistics
    ) -> dict[str, Array]:
        """Return the gradient of the log-likelihood with respect to the transition parameters.

        The gradient includes their effects through a stationary start and through `end`.
        """
        return gradient_with_ends(transitions, statistics.transitions, statistics.end)

    def update_transitions(
        self,
        transitions: Transitions,
        statistics: Statistics,
        pseudocount: float,
        frozen: Collection[str],
    ) -> Transitions:
        """Run the transitions' M-step, in the form that this kind of start requires."""
        counts, ends = statistics.transitions, statistics.end
        return transitions._updated_with_ends(counts, ends, pseudocount, frozen)


class StationaryStart(Start):
    """An initial distribution that equals the stationary distribution. It has no parameters."""

    parameters = {}

    def __init__(self) -> None:
        pass

    def distribution(self, transitions: Transitions) -> Array:
        return read_only(np.array(transitions.stationary()))  # The model caches and shows it.

    def hidden_distribution(self, transitions: Transitions) -> Array:
        return transitions._hidden_stationary()

    def reordered(self, order: object) -> Self:
        return self

    def update(self, statistics: Any, *_: object) -> Self:  # type: ignore[override]
        return self

    def _log_prior(self) -> float:
        return 0.0

    def gradient(self, statistics: Array, pseudocount: float = 0.0) -> dict[str, Array]:
        return {}

    def transitions_gradient(
        self, transitions: Transitions, statistics: Statistics
    ) -> dict[str, Array]:
        return transitions._gradient_as_stationary(statistics.transitions, statistics.start)

    def update_transitions(
        self,
        transitions: Transitions,
        statistics: Statistics,
        pseudocount: float,
        frozen: Collection[str],
    ) -> Transitions:
        counts, firsts = statistics.transitions, statistics.start
        return transitions._updated_as_stationary(counts, firsts, pseudocount, frozen)
