"""Attempts at the best model for one sample of the data, until several of them agree.

An *attempt* compares a number of new starts by successive halving, and then improves the winner by
split-merge guesses. The starts of different attempts are independent of each other.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...data.checks import Array
from ...inference import Model
from ..outcome import Starts
from ..rows import lifted
from . import split_merge
from .halving import ROUNDS, Candidate, Standing
from .ordering import ordered
from .rounds import Round
from .trials import Trials
from .views import Views

FEWEST_TO_IMPROVE = 3
"""With fewer starts, the user wants a quick answer, so the search only ranks them."""
_FINALISTS = 3
_CONFIRMING_ROUNDS = (5, 12, 40)
_SCREENING_ROUNDS = (5, 10, 20)  # for split-merge guesses, if a larger sample then decides
_AGREEING_SHARE, _AGREEING_ATTEMPTS = 0.4, 4
"""A search ends once the best objective has been reached by this share of one attempt's number of
starts, or by the winners of this many attempts."""
_MOST_TURNS = 20
_PROGRESS = 3e-5  # A turn of split-merge counts as progress if it gains this for each observation.


class Stage(NamedTuple):
    """The data on which one search runs."""

    trials: Trials
    """The sample on which many candidates are compared."""
    views: Views
    deciding: Trials
    """The sample on which the best few are compared. It is `trials`, or a larger one."""
    rounds: tuple[int, ...] = ROUNDS
    """The iterations on `trials` after which the candidates are halved."""
    most_guesses: int | None = None
    """If set, a turn of split-merge has only so many guesses, and one without progress is the last.
    It bounds the time on a large sample."""


class Found(NamedTuple):
    model: Model
    starts: Starts


class Attempts:
    """`is_far` marks the steps of `stage.trials` that have outliers.

    `grow` gives the stage to go on with, from the best of the first starts. `note_leader` is told
    of each new best candidate, so that Ctrl-C can recover it.
    """

    def __init__(
        self,
        stage: Stage,
        max_iter: int,
        note_leader: Callable[[Candidate], None],
        is_far: Array | None = None,
        grow: Callable[[Model], Stage] | None = None,
    ) -> None:
        self.max_iter, self._note_leader, self._grow = max_iter, note_leader, grow
        self._set_stage(stage, is_far)
        self._scores: list[Array] = []
        """For each attempt, the objective that each of its starts reached, best first."""

    def _set_stage(self, stage: Stage, is_far: Array | None) -> None:
        self.stage, trials = stage, stage.trials
        self._guesses = trials.design.guesses(trials.batch, stage.views, is_far)

    def run(
        self, sizes: Sequence[int], may_stop: bool, given: Model | None
    ) -> Generator[Round, Standing, Found]:
        """Make attempts with these numbers of starts. With `may_stop`, end once they agree.

        The model that is `given` is one more start of the first attempt.
        """
        leader = None
        for size in sizes:
            winner = yield from self._new_winner(size)
            if leader is None and given is not None:
                winner = self._against(given, winner)
            is_known = leader is not None and abs(winner.score - leader.score) <= leader.resolution
            leader = self._better(winner, leader)
            if not (is_known or self._agree(leader, sizes[0])) and sum(sizes) >= FEWEST_TO_IMPROVE:
                winner = yield from self._improved(winner)
                self._scores[-1][0], leader = winner.score, self._better(winner, leader)
            if may_stop and self._agree(leader, sizes[0]):
                break
        assert leader is not None
        shortfalls = np.sort(leader.score - np.concatenate(self._scores)).clip(0)
        # Sorting the states now gives callbacks and checkpoints the order of the result.
        model = ordered(leader.outcome, self.stage.trials.design).model
        return Found(model, Starts(shortfalls, leader.resolution))

    def _new_winner(self, size: int) -> Generator[Round, Standing, Candidate]:
        """The best of so many new starts. It records their scores, on the winner's scale."""
        finalists, scores = yield from self._best(islice(self._guesses, size), are_new=True)
        if self._grow:
            self._set_stage(self._grow(finalists[0].outcome.model), None)
            self._grow = None
        winner = self._winner(finalists)
        scores = np.sort(scores)[::-1] - finalists[0].score + winner.score
        self._scores.append(np.append(winner.score, scores[1:]))
        return winner

    def _against(self, given: Model, winner: Candidate) -> Candidate:
        """The better of the latest winner and a fit from `given`, whose score it records."""
        (own,) = self.stage.deciding.best([given], self._limits(self.stage.rounds[-1:]))
        is_better = own.is_better(winner)
        self._scores[-1] = np.insert(self._scores[-1], 0 if is_better else 1, own.score)
        return own if is_better else winner

    def _better(self, candidate: Candidate, leader: Candidate | None) -> Candidate:
        if leader is not None and not candidate.is_better(leader):
            return leader
        self._note_leader(candidate)
        return candidate

    def _agree(self, leader: Candidate, size: int) -> bool:
        least = leader.score - leader.resolution
        n_reached = [int(np.count_nonzero(scores >= least)) for scores in self._scores]
        is_common = sum(n_reached) >= max(_AGREEING_SHARE * size, _AGREEING_ATTEMPTS)
        return is_common or sum(n > 0 for n in n_reached) >= _AGREEING_ATTEMPTS

    def _limits(self, rounds: Sequence[int]) -> tuple[int, ...]:
        return tuple([min(limit, self.max_iter) for limit in rounds])

    def _best(
        self, guesses: Iterable[Array], are_new: bool
    ) -> Generator[Round, Standing, Standing]:
        """The best candidates from these guesses of the states, on `stage.trials`.

        For guesses that `are_new`, other kinds of transitions are first fitted as a dense matrix,
        which is quicker, and only the finalists are converted.
        """
        trials, limits = self.stage.trials, self._limits(self.stage.rounds)
        keep = _FINALISTS if self._grow or self.stage.deciding is not trials else 1
        if not are_new and keep > 1:
            limits, keep = self._limits(_SCREENING_ROUNDS), 1 + (trials.design.n_states > 4)
        listed = [trials.design.renumbered(trials.batch, states) for states in guesses]
        simpler = trials.with_a_matrix if are_new else None
        if simpler is None:
            return (yield Round(trials, listed, limits, keep))
        dense, scores = yield Round(simpler, listed, limits, _FINALISTS)
        best = trials.best([trials.converted(each.outcome.model) for each in dense], limits, keep)
        return Standing(best, scores - dense[0].score + best[0].score)

    def _winner(self, finalists: list[Candidate]) -> Candidate:
        """The best of the finalists on `stage.deciding`."""
        if self.stage.deciding is self.stage.trials:
            return finalists[0]
        models = [each.outcome.model for each in finalists]
        return self.stage.deciding.best(models, self._limits(_CONFIRMING_ROUNDS))[0]

    def _improved(self, best: Candidate) -> Generator[Round, Standing, Candidate]:
        """Try split-merge guesses, a turn at a time, until some turns have brought no progress."""
        trials, k = self.stage.trials, self.stage.trials.design.n_states
        patience = 1 if self.stage.most_guesses else min(1 + k // 4, 4)
        for _ in range(_MOST_TURNS):
            model = lifted(best.outcome.model, trials.m_step)
            guesses = split_merge.rearranged(model, trials.batch.sequences, self.stage.views)
            finalists, _ = yield from self._best(
                islice(guesses, self.stage.most_guesses), are_new=False
            )
            candidate = self._winner(finalists)
            patience -= not candidate.is_better(best, _PROGRESS)
            best = candidate if candidate.is_better(best) else best
            if not patience:
                break
        return best
