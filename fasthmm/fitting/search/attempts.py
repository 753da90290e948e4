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
from .halving import ROUNDS, Candidate, HalvingResult
from .ordering import ordered
from .problem import Problem
from .scheduler import Round
from .split_merge import SplitMerge
from .views import Views

FEWEST_TO_IMPROVE = 3
"""With fewer starts than this, the search only ranks them, since the user wants a quick result."""
_FINALISTS = 3
_CONFIRMING_ROUNDS = (3, 6, 12, 40)
_SCREENING_ROUNDS = (5, 10, 20)  # for split-merge guesses, if a larger sample then decides
_AGREEING_SHARE, _AGREEING_ATTEMPTS = 0.4, 4
"""A search ends once the best objective has been reached by this share of one attempt's number of
starts, or by the winners of this many attempts."""
_MOST_TURNS = 20
_PROGRESS = 3e-5  # A turn of split-merge counts as progress if it gains this much per observation.


class Screening(NamedTuple):
    """The sample on which many candidates are compared."""

    problem: Problem
    views: Views
    rounds: tuple[int, ...] = ROUNDS
    """The iterations after which the candidates are halved."""
    most_splits: int | None = None
    """If this is set, a turn of split-merge tries only splits, and at most this many. The first
    turn without progress is then the last. This bounds the time on long windows."""


class LargeSample(NamedTuple):
    """A larger sample, on which the best few candidates of a `Screening` are compared."""

    deciding: Problem
    unusual: Problem
    """The most unusual windows, on which rare states are tried. On a small random sample, a state
    that fits the noise would gain more than a real but rare state."""
    resample: Callable[[], Screening]
    """Draws a new small sample, since each small sample favours some maxima by chance."""


class SearchResult(NamedTuple):
    model: Model
    starts: Starts


class Attempts:
    """The attempts of one search, with the best candidate so far (the leader).

    `is_outlier` marks the steps of the screening sample that have outliers. `grow` draws a larger
    sample, given the best model of the first starts. `note_leader` is called with each new leader,
    so that the leader is available after Ctrl-C.
    """

    def __init__(
        self,
        screening: Screening,
        max_iter: int,
        note_leader: Callable[[Candidate], None],
        is_outlier: Array | None = None,
        grow: Callable[[Model], LargeSample] | None = None,
    ) -> None:
        self.screening, self.max_iter, self._note_leader = screening, max_iter, note_leader
        self._is_outlier, self._grow = is_outlier, grow
        self._large: LargeSample | None = None
        self._leader: Candidate | None = None
        self._n_guesses, self._given_score = 0, -np.inf
        self._scores: list[Array] = []
        """For each attempt, the objective that each of its starts reached, best first."""

    def run(
        self, sizes: Sequence[int], may_stop: bool, given: Model | None = None
    ) -> Generator[Round, HalvingResult, SearchResult]:
        """Make one more attempt for each entry of `sizes`, which is its number of starts.

        With `may_stop`, the attempts end once they agree. The model `given` is one more start of
        the first attempt.
        """
        for size in sizes:
            if may_stop and self._leader and self._agree():
                break
            winner, leader = (yield from self._new_winner(size)), self._leader
            if leader is None and given is not None:
                winner = self._against(given, winner)
            is_known = leader is not None and abs(winner.score - leader.score) <= leader.resolution
            self._consider(winner)
            # The starts of a left-to-right model are similar, so all may miss a short state.
            is_agreed = self._agree() and not self.screening.problem.design.left_right
            is_settled = may_stop and (is_known or is_agreed)
            if not is_settled and sum(sizes) >= FEWEST_TO_IMPROVE:
                winner = yield from self._improved(winner)
                self._scores[-1][0] = winner.score
                self._consider(winner)
        leader = self._leader
        assert leader is not None
        shortfalls = np.sort(leader.score - np.concatenate(self._scores)).clip(0)
        # Sorting the states now gives callbacks and checkpoints the order of the result.
        model = ordered(leader.outcome, self.screening.problem.design).model
        return SearchResult(model, Starts(shortfalls, leader.resolution))

    @property
    def has_beaten_given(self) -> bool:
        assert self._leader is not None
        return self._leader.score > self._given_score + self._leader.resolution

    def _new_winner(self, size: int) -> Generator[Round, HalvingResult, Candidate]:
        """The best of `size` new starts. Their scores are recorded on the winner's scale."""
        if self._large:
            self.screening, self._is_outlier = self._large.resample(), None
        problem, first = self.screening.problem, self._n_guesses
        guesser = problem.design.guesser(problem.batch, self.screening.views, self._is_outlier)
        self._n_guesses += size
        finalists, scores = yield from self._best(
            problem.guesses(guesser, range(first, first + size))
        )
        if self._grow and not self._large:
            self._large = self._grow(finalists[0].outcome.model)
        winner = self._winner(finalists)
        scores = np.sort(scores)[::-1] - finalists[0].score + winner.score
        self._scores.append(np.append(winner.score, scores[1:]))
        return winner

    def _against(self, given: Model, winner: Candidate) -> Candidate:
        """The better of the latest winner and a fit from `given`, whose score is recorded."""
        problem = self._large.deciding if self._large else self.screening.problem
        (own,) = problem.best([given], self._limits(self.screening.rounds[-1:]))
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

    def _best(self, guesses: list[Array]) -> Generator[Round, HalvingResult, HalvingResult]:
        """The best candidates from these new guesses, on `screening.problem`.

        Other kinds of transitions are first fitted as a dense matrix, which is quicker, and only
        the finalists are converted.
        """
        problem, limits = self.screening.problem, self._limits(self.screening.rounds)
        keep = _FINALISTS if self._grow else 1
        simpler = problem.with_a_matrix
        if simpler is None:
            return (yield Round(problem, guesses, limits, keep))
        dense, scores = yield Round(simpler, guesses, limits, _FINALISTS)
        best = problem.best([problem.converted(each.outcome.model) for each in dense], limits, keep)
        return HalvingResult(best, scores - dense[0].score + best[0].score)

    def _winner(self, finalists: list[Candidate], goal: float = -np.inf) -> Candidate:
        """The best of the finalists on the larger sample, if there is one."""
        if not self._large:
            return finalists[0]
        models = [each.outcome.model for each in finalists]
        return self._large.deciding.best(models, self._limits(_CONFIRMING_ROUNDS), 1, goal)[0]

    def _split_and_merged(self, best: Candidate) -> Generator[Round, HalvingResult, Candidate]:
        """The winner of one turn of split-merge guesses from `best`, which may be `best` itself."""
        problem, views, rounds, most_splits = (
            self._large.resample() if self._large else self.screening
        )
        turn = SplitMerge(lifted(best.outcome.model, problem.m_step), problem, views)
        splits, pooling = turn.splits(most_splits), problem.least_pooling
        if not self._large:
            guesses = splits if most_splits else turn.rare_states(problem) + splits
            limits = self._limits(rounds)
            return (yield Round(problem, guesses, limits, 1, best.goal, pooling)).best[0]
        limits, unusual = self._limits(_SCREENING_ROUNDS), self._large.unusual
        finalists = (
            yield Round(unusual, turn.rare_states(unusual), limits, 1, pooling=pooling)
        ).best
        # The first guess is the path as it is. A split must beat that on the same sample.
        guesses, keep = [turn.path(problem), *splits], 1 + (problem.design.n_states > 4)
        result = yield Round(problem, guesses, limits, keep)
        finalists += takewhile(lambda candidate: candidate.n > 0, result.best)
        return self._winner(finalists, best.goal)

    def _improved(self, best: Candidate) -> Generator[Round, HalvingResult, Candidate]:
        """Try split-merge guesses, a turn at a time, until some turns have brought no progress."""
        k = self.screening.problem.design.n_states
        patience = 1 if self.screening.most_splits else min(1 + k // 4, 4)
        for _ in range(_MOST_TURNS):
            candidate = yield from self._split_and_merged(best)
            patience -= not candidate.is_better(best, _PROGRESS)
            best = candidate if candidate.is_better(best) else best
            if not patience:
                break
        return best
