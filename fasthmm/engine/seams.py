"""Long sequences as batches of their pieces.

A filter forgets where it started, so a short warm-up gives alpha at a seam, and beta likewise.
That is only a guess. It is then checked against what the neighbouring piece arrives at, and a
piece that was wrong is run again from the right value. See docs/numerics.md.
"""

from dataclasses import replace

import numpy as np

from ..checks import Array
from ..kernels.cpu import LANES
from ..kernels.guard import ALLOWANCE
from ..kernels.ways import SCALED
from . import routes
from .markov import logarithm
from .programs import COUNTING, GOING_BACK, Task
from .sweeps import NO_FLOATS, Batch, Counts, Request, Sweeper

_TOLERANCE = 1e-11
_FIRST_WARM_UP = 32
_MOST_RERUNS = 3  # times the whole length


class NeverForgets(Exception):
    """Cutting does not pay on this chain."""


class Seams:
    def __init__(self, sweeper: Sweeper, request: Request, algebra: int) -> None:
        self._sweeper, self._request, self._algebra = sweeper, request, algebra
        self._k = sweeper.markov.n_states
        self._one = 1.0 if algebra == SCALED else 0.0

    def _anything(self, n: int) -> Array:
        return np.full((n, self._k), self._one)

    def _run(self, task: Task, begins: Array, length: int, entries: Array) -> Batch:
        """Sweep stretches of one length that neither start nor end a sequence."""
        n = len(begins)
        batch = Batch(begins, np.full(n, length))
        batch.entries, batch.exits = entries.ravel(), self._anything(n).ravel()
        batch.finals, batch.heads = np.empty(n * self._k), np.empty(n * self._k)
        self._sweeper.sweep(replace(self._request, task=task), batch, self._algebra)
        return batch

    def _warm_up(self, begins: Array, length: int, entries: Array) -> Array:
        return self._run(Task.SCORE, begins, length, entries).finals.reshape(-1, self._k)

    def _alphas_differ(self, a: Array, b: Array) -> Array:
        """State by state, in relative terms: a state far behind may yet come back."""
        if self._algebra == SCALED:
            return (abs(a - b) > _TOLERANCE * a + ALLOWANCE).any(1)
        with np.errstate(invalid="ignore"):
            slack = _TOLERANCE + 1e-14 * np.minimum(abs(a), abs(b))
            return (abs(a - b) > slack).any(1)

    def _betas_differ(self, alpha: Array, a: Array, b: Array) -> Array:
        """Given the right alpha, a beta is as good as the posterior that it makes."""
        logs = logarithm(np.array([alpha, a, b])) if self._algebra == SCALED else [alpha, a, b]
        joint = logs[0] + np.array(logs[1:])
        with np.errstate(invalid="ignore"):
            joint = np.exp(joint - joint.max(2, keepdims=True))
            posteriors = joint / joint.sum(2, keepdims=True)
            return ~(abs(posteriors[0] - posteriors[1]).sum(1) < _TOLERANCE)

    def _forgetting_time(self, begin: int, length: int, limit: int) -> int:
        """Run pairs of filters from unlike starts, at several places, until most pairs agree."""
        places = begin + np.arange(LANES).repeat(2)[:LANES] * ((length - limit) * 2 // LANES)
        alphas = self._anything(LANES)
        alphas[::2, 1::2] = alphas[1::2, ::2] = 1e-3 if self._algebra == SCALED else -7.0
        alphas[:, 0] = alphas[:, 0] if self._k > 1 else self._one
        done, more = 0, _FIRST_WARM_UP
        while done + more <= limit:
            alphas = self._warm_up(places + done, more, alphas)
            done = more = done + more
            if self._alphas_differ(alphas[::2], alphas[1::2]).sum() <= LANES // 16:
                return done + done // 2
        raise NeverForgets

    def solve(self, batch: Batch, which: Array) -> Counts | None:
        """Like `Sweeper.sweep`. If the guard doubts any piece, it doubts all these sequences."""
        request, k = self._request, self._k
        begins, lengths = batch.begins[which], batch.lengths[which]
        total, longest = int(lengths.sum()), int(lengths.argmax())
        limit = min(routes.longest_warm_up(total), int(lengths[longest]) // 4)
        warm_up = self._forgetting_time(begins[longest], lengths[longest], limit)

        size = max(routes.piece_length(total, warm_up), 2 * warm_up)
        n_pieces = np.maximum(np.round(lengths / size), 1).astype(np.intp)
        firsts = np.cumsum(n_pieces) - n_pieces
        lasts, owner = firsts + n_pieces - 1, np.repeat(np.arange(len(which)), n_pieces)
        rank, n = np.arange(len(owner)) - firsts[owner], len(owner)
        edges = [(rank + i) * lengths[owner] // n_pieces[owner] for i in (0, 1)]
        later = np.flatnonzero(rank)

        entries, exits, finals, heads = np.full((4, n, k), np.nan)
        pieces = Batch(begins[owner] + edges[0], edges[1] - edges[0])
        pieces.weights = batch.weights[which][owner] if len(batch.weights) else NO_FLOATS
        pieces.entries, pieces.exits = entries.ravel(), exits.ravel()
        pieces.finals, pieces.heads = finals.ravel(), heads.ravel()
        if len(batch.entries):
            entries[firsts] = batch.entries.reshape(-1, k)[which]
            exits[lasts] = batch.exits.reshape(-1, k)[which]
        goes_back = request.task in GOING_BACK
        if len(later):
            seams = pieces.begins[later]
            entries[later] = self._warm_up(seams - warm_up, warm_up, self._anything(len(later)))
            exits[later - 1] = self._one
            if goes_back:
                ahead = self._run(request.task, seams, warm_up, entries[later]).heads.reshape(-1, k)
                exits[later - 1] = self._usable(ahead)

        counts = self._sweeper.sweep(request, pieces, self._algebra)
        reruns = 0
        while True:
            if np.isnan(pieces.scores).any():
                batch.scores[which] = np.nan
                return None
            if np.isinf(pieces.scores).any():
                raise NeverForgets  # impossible, or only from a wrong guess: the exact route knows
            wrong_entry = later[self._alphas_differ(entries[later], finals[later - 1])]
            wrong_exit = later[:0]
            if goes_back:
                wrong_exit = later[
                    self._betas_differ(finals[later - 1], exits[later - 1], heads[later])
                ]
            stale = np.union1d(wrong_entry, wrong_exit - 1)
            if not len(stale):
                break
            reruns += len(stale)
            if reruns > _MOST_RERUNS * n:
                raise NeverForgets
            entries[wrong_entry] = finals[wrong_entry - 1]
            exits[wrong_exit - 1] = self._usable(heads[wrong_exit])
            self._sweeper.sweep(request, pieces, self._algebra, stale)

        if reruns and request.task in COUNTING:
            counts = self._sweeper.sweep(request, pieces, self._algebra)
        batch.scores[which] = np.add.reduceat(pieces.scores, firsts)
        if len(batch.finals):
            batch.finals.reshape(-1, k)[which] = finals[lasts]
        return counts

    def _usable(self, betas: Array) -> Array:
        """A stretch that was doubted or impossible leaves no beta; any guess will do for it."""
        return np.where((betas == self._one).any(1, keepdims=True), betas, self._one)
