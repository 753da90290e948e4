"""One sequence's trellis in wide logarithms, from which any result follows with no loss.

State K is the boundary. Every path leaves it before the first step and enters it after the last,
so start and end weights are links like any other, and the trellis has T + 2 rows.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ...data.checks import Array
from ...kernels.recursions import extreme
from . import wide
from .links import LinkList

_AT_A_TIME = 1 << 20  # limbs of links


class Lattice:
    """The forward variables (alpha) under `links`, or Viterbi's delta if `maximise` is true.

    The log-likelihoods (T, K) are the exact sum of `terms`. With `entry`, the sequence goes on
    from that log alpha.
    """

    def __init__(
        self, links: LinkList, terms: list[Array], maximise: bool, entry: Array | None = None
    ) -> None:
        n_steps, k = terms[0].shape
        outside = np.append(np.full(k, -np.inf), 0.0)
        first = outside if entry is None else np.append(entry, -np.inf)
        size = max(map(wide.size_of, [*terms, links.weights, first]))
        n_limbs = wide.limbs_for(size, 4 * (n_steps + 2))

        self._links, self._k, self._maximise = links, k, maximise
        self._weights = wide.widen(links.weights, n_limbs)
        self._table = wide.empty((n_steps + 2, k + 1, n_limbs))
        self._table[0], self._table[1:] = wide.widen(first, n_limbs), wide.widen(outside, n_limbs)
        self._table[1:-1, :k] = sum(wide.widen(term, n_limbs) for term in terms)
        self._table[1:-1, k, -1] = -np.inf

        self._graph = self._pack(links.sources, links.targets, self._weights)
        self._alpha = self._recurse(self._graph, self._table)[1]

    def _pack(self, sources: Array, targets: Array, weights: Array) -> extreme.Graph:
        """Return the links as a `Graph`, sorted by target."""
        # The order breaks ties as Viterbi does: to the lowest state at the last step, and to the
        # highest at earlier steps.
        is_reversed = self._maximise & (targets < self._k)
        order = np.lexsort((np.where(is_reversed, -sources, sources), targets))
        bounds = np.searchsorted(targets[order], np.arange(self._k + 2))
        n_rows, n_states, n_limbs = self._table.shape
        weights = np.broadcast_to(weights[:, order], (n_rows - 1, len(order), n_limbs))
        room = np.empty((n_states, n_limbs)), np.empty(n_states)
        return extreme.Graph(bounds, sources[order], weights, *room)

    def _stretches(self, n_transitions: int) -> Iterator[slice]:
        """Yield slices of a few transitions each, to bound memory and let Ctrl-C interrupt."""
        step = _AT_A_TIME // self._weights[0].size + 1
        return (
            slice(first, min(first + step, n_transitions))
            for first in range(0, n_transitions, step)
        )

    def _recurse(self, graph: extreme.Graph, table: Array) -> tuple[Array, Array]:
        """Run the recursion, and return its rows before and after their likelihoods are added."""
        before, after = wide.empty((2, *table.shape))
        before[0], after[0] = 0.0, table[0]
        for stretch in self._stretches(len(table) - 1):
            rows = slice(stretch.start, stretch.stop + 1)
            part = graph._replace(weights=graph.weights[stretch])
            extreme.advance(part, table[rows], self._maximise, before[rows], after[rows])
        return before, after

    @cached_property
    def _backward(self) -> tuple[Array, Array]:
        """Beta, and beta times the likelihoods: the same recursion, on the reversed chain."""
        graph = self._pack(self._links.targets, self._links.sources, self._weights[::-1])
        beta, ahead = self._recurse(graph, self._table[::-1])
        return beta[::-1], ahead[::-1]

    @property
    def score(self) -> float:
        return float(wide.rounded(self._alpha[-1])[self._k])

    @property
    def log_peak(self) -> float:
        """The largest entry of log alpha at the last step."""
        return float(wide.rounded(self._alpha[-2]).max())

    def log_final(self) -> Array:
        """Return log alpha at the last step, minus its largest entry."""
        return wide.below_peak(self._alpha[-2:-1, : self._k])[0]

    def step_scores(self) -> Array:
        """The log-likelihood of each step given those before. The last includes the ending."""
        alpha = np.delete(self._alpha, -2, 0)
        below = wide.below_peak(alpha)
        peaks = alpha[np.arange(len(alpha)), below.argmax(1)]
        return wide.rounded(np.diff(peaks, axis=0)) + np.diff(np.log(np.exp(below).sum(1)))

    def filtered(self) -> Array:
        return _normalised(self._alpha[1:-1, : self._k])

    def posteriors(self) -> Array:
        return _normalised((self._alpha + self._backward[0])[1:-1, : self._k])

    def link_posteriors(self) -> Iterator[tuple[slice, Array]]:
        """Yield slices of steps, each with the posterior of every link into each of its steps."""
        sources, targets = self._links.sources, self._links.targets
        weights = np.broadcast_to(self._weights, self._graph.weights.shape)
        alpha, ahead, total = self._alpha, self._backward[1][1:], self._alpha[-1, self._k]
        for steps in self._stretches(len(alpha) - 2):
            joint = alpha[steps, sources] + weights[steps] + ahead[steps, targets]
            shares = np.exp(wide.rounded(joint - total))
            yield steps, shares / shares.sum(1, keepdims=True)

    def draw(self, uniforms: Array, paths: Array) -> None:
        """Fill `paths` (T, n) from the posterior, with a uniform number for each cell."""
        extreme.draw(self._graph, self._alpha, uniforms, paths)

    def rank(self, paths: Array) -> Array:
        """Fill `paths` (T, n) with the n best paths. Return how far each scores below the best."""
        n_steps, n = paths.shape
        losses = wide.empty((n_steps + 1, n))
        endings = wide.empty((n_steps + 1, n, 2), np.intp)
        losses[:], endings[:] = np.inf, 0
        losses[-1, 0], endings[-1, 0, 0] = 0.0, self._k
        extreme.rank(self._graph, self._alpha, losses, endings, paths)
        return losses[0]


def _normalised(numbers: Array) -> Array:
    shares = np.exp(wide.below_peak(numbers))
    return shares / shares.sum(1, keepdims=True)
