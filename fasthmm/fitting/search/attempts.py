"""Attempts at the best model for one sample of the data, until several of them agree.

An *attempt* compares a number of new starts by successive halving, and then improves the winner by
split-merge guesses. The starts of different attempts are independent of each other.
"""

from collections.abc import Callable, Generator, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from ...data.checks import Array
from ...inference import Model
from ..outcome import Starts
from ..rows import lifted
from .halving import ROUNDS, Candidate, Standing
from .ordering import ordered
from .rounds import Round
from .split_merge import SplitMerge
from .trials import Trials
from .views import Views

FEWEST_TO_IMPROVE = 3
"""With fewer starts, the user wants a quick answer, so the search only ranks them."""
_FINALISTS = 3
_CONFIRMING_ROUNDS = (3, 6, 12, 40)
_SCREENING_ROUNDS = (5, 10, 20)  # for split-merge guesses, if a larger sample then decides
_AGREEING_SHARE, _AGREEING_ATTEMPTS = 0.4, 4
"""A search ends once the best objective has been reached by this share of one attempt's number of
starts, or by the winners of this many attempts."""
_MOST_TURNS = 20
_PROGRESS = 3e-5  # A turn of split-merge counts as progress if it gains this for each observation.


class Stage(NamedTuple):
    """The sample on which many candidates are compared."""

    trials: Trials
    views: Views
    rounds: tuple[int, ...] = ROUNDS
    """The iterations after which the candidates are halved."""
    most_splits: int | None = None
    """If set, a turn of split-merge only splits, so many times, and one without progress is the
    last. It bounds the time on long windows."""


class Large(NamedTuple):
    """A larger sample, which decides among the best few candidates of a `Stage`."""

    deciding: Trials
    unusual: Trials
    """Its most unusual windows, on which rare states are tried. On a small random sample, a state
    that fits the noise would gain more than a real but rare one."""
    resample: Callable[[], Stage]
    """Draws a new small sample from it. Each small sample favours some maxima by chance."""


class Found(NamedTuple):
    model: Model
    starts: Starts


class Attempts:
    """`is_far` marks the steps of the stage's sample that have outliers.

    `grow` gives a larger sample, from the best of the first starts. `note_leader` is told of each
    new best candidate, so that Ctrl-C can recover it.
    """

    def __init__(
        self,
        stage: Stage,
        max_iter: int,
        note_leader: Callable[[Candidate], None],
        is_far: Array | None = None,
        grow: Callable[[Model], Large] | None = None,
    ) -> None:
        self.stage, self.max_iter, self._note_leader = stage, max_iter, note_leader
        self._is_far, self._grow = is_far, grow
        self._large: Large | None = None
        self._leader: Candidate | None = None
        self._n_guesses, self._given_score = 0, -np.inf
        self._scores: list[Array] = []
        """For each attempt, the objective that each of its starts reached, best first."""

    def run(
        self, sizes: Sequence[int], may_stop: bool, given: Model | None = None
    ) -> Generator[Round, Standing, Found]:
        """Make more attempts, with these numbers of starts. With `may_stop`, end once they agree.

        The model that is `given` is one more start of the first attempt.
        """
        for size in sizes:
            if may_stop and self._leader and self._agree():
                break
            winner, leader = (yield from self._new_winner(size)), self._leader
            if leader is None and given is not None:
                winner = self._against(given, winner)
            is_known = leader is not None and abs(winner.score - leader.score) <= leader.resolution
            self._consider(winner)
            # The starts of a left-to-right model are alike, so they may all miss a short state.
            is_agreed = self._agree() and not self.stage.trials.design.left_right
            is_settled = may_stop and (is_known or is_agreed)
            if not is_settled and sum(sizes) >= FEWEST_TO_IMPROVE:
                winner = yield from self._improved(winner)
                self._scores[-1][0] = winner.score
                self._consider(winner)
        leader = self._leader
        assert leader is not None
        shortfalls = np.sort(leader.score - np.concatenate(self._scores)).clip(0)
        # Sorting the states now gives callbacks and checkpoints the order of the result.
        model = ordered(leader.outcome, self.stage.trials.design).model
        return Found(model, Starts(shortfalls, leader.resolution))

    @property
    def has_beaten_given(self) -> bool:
        assert self._leader is not None
        return self._leader.score > self._given_score + self._leader.resolution

    def _new_winner(self, size: int) -> Generator[Round, Standing, Candidate]:
        """The best of so many new starts. It records their scores, on the winner's scale."""
        if self._large:
            self.stage, self._is_far = self._large.resample(), None
        trials, first = self.stage.trials, self._n_guesses
        guesser = trials.design.guesser(trials.batch, self.stage.views, self._is_far)
        self._n_guesses += size
        finalists, scores = yield from self._best(
            trials.guesses(guesser, range(first, first + size))
        )
        if self._grow and not self._large:
            self._large = self._grow(finalists[0].outcome.model)
        winner = self._winner(finalists)
        scores = np.sort(scores)[::-1] - finalists[0].score + winner.score
        self._scores.append(np.append(winner.score, scores[1:]))
        return winner

    def _against(self, given: Model, winner: Candidate) -> Candidate:
        """The better of the latest winner and a fit from `given`, whose score it records."""
        trials = self._large.deciding if self._large else self.stage.trials
        (own,) = trials.best([given], self._limits(self.stage.rounds[-1:]))
        is_better, self._given_score = own.is_better(winner), own.score
        self._scores[-1] = np.insert(self._scores[-1], 0 if is_better else 1, own.score)
        return own if is_better else winner

    def _consider(self, candidate: Candidate) -> None:
        if self._leader is None or candidate.is_better(self._leader):
            self._leader = candidate
            self._note_leader(candidate)

    def _agree(self) -> bool:
        assert self._leader is not None
        least = self._leader.score - self._leader.resolution
        n_reached = [int(np.count_nonzero(scores >= least)) for scores in self._scores]
        is_common = sum(n_reached) >= max(
            _AGREEING_SHARE * len(self._scores[0]), _AGREEING_ATTEMPTS
        )
        return is_common or sum(n > 0 for n in n_reached) >= _AGREEING_ATTEMPTS

    def _limits(self, rounds: Sequence[int]) -> tuple[int, ...]:
        return tuple([min(limit, self.max_iter) for limit in rounds])

    def _best(self, guesses: list[Array]) -> Generator[Round, Standing, Standing]:
        """The best candidates from these new guesses, on `stage.trials`.

        Other kinds of transitions are first fitted as a dense matrix, which is quicker, and only
        the finalists are converted.
        """
        trials, limits = self.stage.trials, self._limits(self.stage.rounds)
        keep = _FINALISTS if self._grow else 1
        simpler = trials.with_a_matrix
        if simpler is None:
            return (yield Round(trials, guesses, limits, keep))
        dense, scores = yield Round(simpler, guesses, limits, _FINALISTS)
        best = trials.best([trials.converted(each.outcome.model) for each in dense], limits, keep)
        return Standing(best, scores - dense[0].score + best[0].score)

    def _winner(self, finalists: list[Candidate], goal: float = -np.inf) -> Candidate:
        """The best of the finalists on the larger sample, if there is one."""
        if not self._large:
            return finalists[0]
        models = [each.outcome.model for each in finalists]
        return self._large.deciding.best(models, self._limits(_CONFIRMING_ROUNDS), 1, goal)[0]

    def _rearranged(self, best: Candidate) -> Generator[Round, Standing, Candidate]:
        """The winner of one turn of split-merge guesses from `best`, which may be `best` itself."""
        trials, views, rounds, most_splits = self._large.resample() if self._large else self.stage
        turn = SplitMerge(lifted(best.outcome.model, trials.m_step), trials, views)
        splits, pooling = turn.splits(most_splits), trials.least_pooling
        if not self._large:
            guesses = splits if most_splits else turn.rare_states(trials) + splits
            limits = self._limits(rounds)
            return (yield Round(trials, guesses, limits, 1, best.goal, pooling)).best[0]
        limits, unusual = self._limits(_SCREENING_ROUNDS), self._large.unusual
        finalists = (
            yield Round(unusual, turn.rare_states(unusual), limits, 1, pooling=pooling)
        ).best
        # The first guess is the path as it is. A split must beat that on the same sample.
        guesses, keep = [turn.path(trials), *splits], 1 + (trials.design.n_states > 4)
        standing = yield Round(trials, guesses, limits, keep)
        finalists += takewhile(lambda candidate: candidate.n > 0, standing.best)
        return self._winner(finalists, best.goal)

    def _improved(self, best: Candidate) -> Generator[Round, Standing, Candidate]:
        """Try split-merge guesses, a turn at a time, until some turns have brought no progress."""
        k = self.stage.trials.design.n_states
        patience = 1 if self.stage.most_splits else min(1 + k // 4, 4)
        for _ in range(_MOST_TURNS):
            candidate = yield from self._rearranged(best)
            patience -= not candidate.is_better(best, _PROGRESS)
            best = candidate if candidate.is_better(best) else best
            if not patience:
                break
        return best
