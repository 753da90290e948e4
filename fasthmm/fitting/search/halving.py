"""Ranking candidates by successive halving.

Every candidate gets a few iterations, the worse half is dropped, and these two steps are repeated.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...data.checks import Array
from ...kernels.fitting.optimiser import slack
from ...kernels.fitting.workspace import FAILED
from ..collapse import collapsed_counts
from ..optimiser import Optimiser
from ..outcome import Outcome
from ..workspace import Settings
from .outliers import Outliers

ROUNDS = (6, 12, 24, 48, 96, 200)
"""The iterations after which the candidates are halved."""

SETTINGS = Settings(tol=3e-7, onset=0.1, is_thorough=False, is_one_of_many=True)
"""Quasi-Newton steps begin early, since it does not matter which maximum a start leads to."""

TIE = 2e-6
"""Objectives that differ by less than this per observation count as equal."""

_GAIN_FACTOR = 10
"""The future gain of a candidate is assumed to be at most this many times its gain in the later
half of its iterations."""

_SAME_MAXIMUM = 0.5  # nats, in a sample whose steps have a mean weight of 1

# The penalty in nats for each value onto which a state has collapsed. It exceeds what the value can
# gain at the variance floor. A state that holds the outliers is penalised by half of this, once.
_COLLAPSE_PENALTY = 20

Watch = Callable[[Optimiser], None]


def settings_for(n_candidates: int) -> Settings:
    """The settings for so many candidates. With few, each E-step must fill the cores by itself."""
    return SETTINGS._replace(is_one_of_many=n_candidates > 3)


class Candidate(NamedTuple):
    """One start that is being optimised, which is model `n` of an optimiser."""

    optimiser: Optimiser
    n: int
    has_collapsed: bool
    score: float
    """The objective, minus a penalty for collapsed values."""

    @property
    def outcome(self) -> Outcome:
        return self.optimiser.outcome(self.n)

    @property
    def resolution(self) -> float:
        """A score within this of the candidate's counts as the same maximum."""
        state, optimiser = self.optimiser.states[self.n], self.optimiser
        size = optimiser.data[optimiser.series_of[self.n]].size
        assert size is not None
        return float(state["n_observations"] * max(_SAME_MAXIMUM / size.steps, TIE))

    @property
    def goal(self) -> float:
        """The score that another candidate must exceed to be better."""
        return -np.inf if self.has_collapsed else self.score

    def is_better(self, other: "Candidate", margin: float = TIE) -> bool:
        """Whether this candidate beats `other` by more than `margin` for each observation.

        A collapsed candidate loses to any that has not collapsed.
        """
        n_observations = self.optimiser.states[self.n]["n_observations"]
        # A candidate that has only converged further to the same maximum is not better.
        own = self.score - max(slack(self.score, n_observations, margin), self.resolution / 50)
        return (not self.has_collapsed, own) > (not other.has_collapsed, other.score)


class HalvingResult(NamedTuple):
    """The result for one series."""

    best: list[Candidate]
    """The best candidates, best first. No two have the same score."""
    scores: Array
    """Every candidate's latest score, or -inf if it has collapsed."""


class _Halving:
    """Successive halving for S series at once, with R candidates for each.

    The optimiser's models are ordered by series. `chosen` is always a mask (S, R) of candidates.
    """

    def __init__(
        self, optimiser: Optimiser, goals: Array, outliers: Outliers, watch: Watch
    ) -> None:
        self.optimiser, self.goals, self.outliers, self.watch = optimiser, goals, outliers, watch
        self.numbers = optimiser.everyone.reshape(len(goals), -1)
        self._is_earlier = np.tri(self.numbers.shape[1], k=-1, dtype=bool)

    def advance(self, chosen: Array, n_iterations: int) -> None:
        for _ in self.optimiser.run(n_iterations, self.numbers[chosen]):
            self.watch(self.optimiser)

    def scores(self) -> tuple[Array, Array]:
        """Each candidate's score, and whether it has collapsed. Both are (S, R)."""
        optimiser, states = self.optimiser, self.optimiser.states
        collapsed = np.zeros((len(states), optimiser.work.counts.shape[-1]))
        for n in optimiser.python.evaluated_models():
            point = optimiser.python.current(n)
            assert point is not None
            collapsed[n] = collapsed_counts(*point)
        scores = states["objective"].copy()
        for n in range(len(states)) if self.outliers.n_steps else ():
            visits = optimiser.work.counts[n, 2]
            is_own, excess = self.outliers.own_states(optimiser.model(n).emission, visits)
            is_own &= (excess > 0) | (collapsed[n] > 0)
            scores[n] -= (visits * excess + _COLLAPSE_PENALTY / 2)[is_own].sum()
            collapsed[n, is_own] = 0.0
        scores -= _COLLAPSE_PENALTY * collapsed.sum(1)
        if optimiser.errors:
            scores[states["status"] == FAILED] = -np.inf
        return scores.reshape(self.numbers.shape), collapsed.sum(1)[self.numbers] > 0

    def best(self, chosen: Array, size: int) -> tuple[Array, Array]:
        """The indices (S, size) of the best chosen candidates, and a mask of the valid indices.

        An index is invalid where a series has fewer than `size` distinct candidates left. Of tied
        candidates only the earliest counts, so that rounding errors do not pick the winner.
        """
        scores, has_collapsed = self.scores()
        own = np.where(chosen & (scores > -np.inf), scores, np.nan)
        margins = slack(own, self.optimiser.states["n_observations"][self.numbers], TIE)
        ties = abs(own[:, :, None] - own[:, None]) <= margins[:, :, None]
        is_out = np.isnan(own) | (ties & self._is_earlier).any(2)
        order = np.lexsort((-scores, has_collapsed, is_out))[:, :size]
        return order, ~is_out[np.arange(len(order))[:, None], order]

    def may_reach_goal(self) -> Array:
        """(S, R): whether a candidate's recent gains suggest that it may reach its goal."""
        optimiser = self.optimiser
        objectives, halfway = optimiser.states["objective"], optimiser.states["n_iterations"] // 2
        with np.errstate(invalid="ignore"):
            gains = objectives - optimiser.work.history[halfway, optimiser.everyone]
        return ~((objectives + _GAIN_FACTOR * gains)[self.numbers] < self.goals[:, None])

    def halve(self, chosen: Array, rounds: Sequence[int], keep: int) -> Array:
        """Run the rounds, halving down to `keep`. Returns the mask of the remaining candidates."""
        size, rows = chosen.shape[1], np.arange(len(chosen))[:, None]
        self.advance(chosen, rounds[0])
        for n_iterations in rounds[1:]:
            may_reach_goal = self.may_reach_goal()
            if not len(
                self.optimiser.unfinished(self.numbers[chosen & may_reach_goal], rounds[-1])
            ):
                break
            order, is_chosen = self.best(chosen, size := max((size + 1) // 2, keep))
            chosen = np.zeros(chosen.shape, bool)
            chosen[rows, order] = is_chosen
            self.advance(chosen & may_reach_goal, n_iterations)
        return chosen

    def have_all_collapsed(self, chosen: Array) -> Array:
        """(S, R): true throughout the series all of whose chosen candidates have collapsed."""
        is_usable = chosen & ~self.scores()[1]
        return np.broadcast_to(~is_usable.any(1, keepdims=True), chosen.shape)


def halve(
    optimiser: Optimiser,
    goals: Sequence[float],
    rounds: Sequence[int],
    keep: int,
    outliers: Outliers,
    watch: Watch,
) -> list[HalvingResult]:
    """The best `keep` candidates for each series. The models are in equal blocks, by series.

    Each series has a goal, which is the score to beat, or -inf. A candidate has collapsed if one of
    its states is at the variance floor, unless that state holds the outliers.
    """
    halving = _Halving(optimiser, np.array(goals), outliers, watch)
    optimiser.python.most_collapsed = 2 * outliers.n_steps * outliers.examples.shape[1]
    chosen = halving.halve(np.ones(halving.numbers.shape, bool), rounds, keep)
    # Where every survivor has collapsed, the dropped candidates are run to the end too.
    if (again := halving.have_all_collapsed(chosen)).any():
        halving.advance(again, rounds[-1])
        chosen = chosen | again
        # Where every candidate has collapsed, the best of the collapsed ones has to win.
        if (again := halving.have_all_collapsed(chosen)).any():
            optimiser.python.most_collapsed, optimiser.python.set_aside = np.inf, set()
            chosen = chosen & ~again | halving.halve(again, rounds, keep)

    (order, is_chosen), (scores, has_collapsed) = halving.best(chosen, keep), halving.scores()
    results, usable_scores = [], np.where(has_collapsed, -np.inf, scores)
    for series, places in enumerate(order):
        numbers = halving.numbers[series, places[is_chosen[series]]].tolist()
        best = [Candidate(optimiser, n, has_collapsed.item(n), scores.item(n)) for n in numbers]
        results.append(HalvingResult(best, usable_scores[series]))
    return results
