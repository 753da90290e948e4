"""Long sequences as batches of their pieces.

A filter forgets where it started, so a short warm-up gives alpha at a seam, and beta likewise.
That is only a guess. It is then checked against what the neighbouring piece arrives at, and a
piece that was wrong is run again from the right value. See docs/numerics.md.
"""

from copy import copy
from functools import cache

import numpy as np

from ..checks import Array
from ..kernels.machine.cpu import LANES
from ..kernels.seams import count_unlike_pairs, mend
from ..kernels.ways import SCALED
from . import routes
from .programs import COUNTING, GOING_BACK, Task
from .sweeps import NO_FLOATS, Batch, Counts, Request, Sweeper

_FIRST_WARM_UP = 48
_MOST_RERUNS = 3  # times the whole length
_PAIRS = np.arange(LANES) // 2


class NeverForgets(Exception):
    """Cutting does not pay on this chain."""


@cache
def _unlike_starts(k: int, algebra: int) -> Array:
    """Pairs of alphas that favour opposite states."""
    logs = -7.0 * (np.add.outer(np.arange(LANES), np.arange(k)) % 2) * (k > 1)
    return np.exp(logs) if algebra == SCALED else logs


def _cut(begins: Array, lengths: Array, size: int) -> tuple[Batch, Array]:
    """Pieces of about this size, and how many each sequence has."""
    counts = [max(round(length / size), 1) for length in lengths.tolist()]
    edges = [np.arange(n + 1) * t // n + b for b, t, n in zip(begins, lengths, counts)]
    firsts, stops = np.concatenate([e[:-1] for e in edges]), np.concatenate([e[1:] for e in edges])
    return Batch(firsts, stops - firsts), np.array(counts)


class Seams:
    def __init__(self, sweeper: Sweeper, request: Request, algebra: int) -> None:
        self._sweeper, self._request, self._algebra = sweeper, request, algebra
        self._scoring = copy(request)
        self._scoring.task = Task.SCORE
        self._k = sweeper.markov.n_states
        self._zero, self._one = (0.0, 1.0) if algebra == SCALED else (-np.inf, 0.0)

    def _stretch(
        self, request: Request, begins: Array, length: int, entries: Array | None
    ) -> Batch:
        """Sweep stretches of one length that neither start nor end a sequence."""
        n = len(begins)
        batch = Batch(begins, np.full(n, length))
        batch.exits, batch.finals, batch.heads = np.empty((3, n * self._k))
        batch.exits.fill(self._one)
        batch.entries = batch.exits if entries is None else entries.ravel()
        time = n * length * self._sweeper.cost(request.task, self._algebra, False).in_lanes
        self._sweeper.launch(request, batch, self._algebra, (LANES, np.arange(n), time))
        return batch

    def _forgetting_time(self, begin: int, length: int, limit: int) -> int:
        """Run pairs of filters from unlike starts, at several places, until most pairs agree."""
        places = _PAIRS * ((length - limit) * 2 // LANES) + begin
        alphas, done, more = _unlike_starts(self._k, self._algebra), 0, _FIRST_WARM_UP
        while done + more <= limit:
            alphas = self._stretch(self._scoring, places + done, more, alphas).finals
            done = more = done + more
            if count_unlike_pairs.compiled(alphas, self._k, self._zero) <= LANES // 16:
                return done + done // 2
        raise NeverForgets

    def _guess(self, pieces: Batch, later: Array, warm_up: int) -> None:
        k, seams = self._k, pieces.begins[later]
        alphas = self._stretch(self._scoring, seams - warm_up, warm_up, None).finals
        pieces.entries.reshape(-1, k)[later] = alphas.reshape(-1, k)
        exits = pieces.exits.reshape(-1, k)
        if self._request.task in GOING_BACK:
            betas = self._stretch(self._request, seams, warm_up, alphas).heads
            exits[later - 1] = betas.reshape(-1, k)
        else:
            exits[later - 1] = self._one

    def _settle(self, pieces: Batch, later: Array) -> Counts | None:
        """Sweep until every seam holds, or until the guard doubts a piece."""
        request, algebra, scores = self._request, self._algebra, pieces.scores
        heads = pieces.heads if request.task in GOING_BACK else NO_FLOATS
        vectors = pieces.entries, pieces.finals, pieces.exits, heads
        stale, reruns = np.empty(len(scores), np.intp), 0
        counts = self._sweeper.sweep(request, pieces, algebra)
        while not np.isnan(least := scores[scores.argmin()]):
            if least == -np.inf:
                raise NeverForgets  # impossible, or only from a wrong guess: the exact route knows
            n_stale = mend.compiled(later, *vectors, self._zero, stale)
            if not n_stale:
                is_outdated = reruns and request.task in COUNTING
                return self._sweeper.sweep(request, pieces, algebra) if is_outdated else counts
            reruns += n_stale
            if reruns > _MOST_RERUNS * len(scores):
                raise NeverForgets
            self._sweeper.sweep(request, pieces, algebra, stale[:n_stale])
        scores.fill(np.nan)
        return None

    def solve(self, batch: Batch, which: Array) -> Counts | None:
        """Like `Sweeper.sweep`. If the guard doubts any piece, it doubts all these sequences."""
        k, begins, lengths = self._k, batch.begins[which], batch.lengths[which]
        total, longest = sum(lengths.tolist()), lengths.argmax()
        limit = min(routes.longest_warm_up(total), lengths.item(longest) // 4)
        warm_up = self._forgetting_time(begins.item(longest), lengths.item(longest), limit)

        size = routes.piece_length(total, warm_up, k, self._request.task in GOING_BACK)
        pieces, n_pieces = _cut(begins, lengths, max(size, 2 * warm_up))
        stops = np.add.accumulate(n_pieces)
        firsts, vectors = stops - n_pieces, np.full((4, len(pieces.begins) * k), np.nan)
        pieces.entries, pieces.exits, pieces.finals, pieces.heads = vectors
        if len(batch.weights):
            pieces.weights = batch.weights[which].repeat(n_pieces)
        if len(batch.entries):
            pieces.entries.reshape(-1, k)[firsts] = batch.entries.reshape(-1, k)[which]
            pieces.exits.reshape(-1, k)[stops - 1] = batch.exits.reshape(-1, k)[which]
        (later,) = (pieces.begins != begins.repeat(n_pieces)).nonzero()
        if len(later):
            self._guess(pieces, later, warm_up)

        counts = self._settle(pieces, later)
        batch.scores[which] = np.add.reduceat(pieces.scores, firsts)
        if len(batch.finals):
            batch.finals.reshape(-1, k)[which] = pieces.finals.reshape(-1, k)[stops - 1]
        return counts
