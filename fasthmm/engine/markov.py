"""The Markov chain, packed for the kernels. Sparsity is found from the zeros."""

from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..checks import Array, require_room
from ..kernels.guard import MIXING
from ..kernels.job import Chain, Links
from ..kernels.machine.lookup import SMALL
from ..kernels.tables import pick
from ..kernels.ways import MAX, SCALED, Way

_DENSE = 0.5  # a matrix with this share of non-zeros is packed whole
_MOST_REMEMBERED = 1 << 20  # links
_BYTES_A_LINK = 64  # at the peak, with the model itself
_NO_TABLE = np.empty(0)


class _Structure(NamedTuple):
    bounds: Array
    sources: Array
    cells: Array


def _structure(k: int, pattern: bytes | None, states: int, is_into: bool, held: int) -> _Structure:
    """Links for blocks of `states` targets (`is_into`) or origins. No pattern means no zeros.

    If the vector is `held`, every block has a link from each of that many states.
    """
    used = np.zeros((k + -k % states, k), bool)
    if pattern is None:
        used[:k] = True
    else:
        allowed = np.unpackbits(np.frombuffer(pattern, np.uint8), count=k * k).reshape(k, k)
        used[:k] = allowed.T if is_into else allowed
    by_block: Any = used.reshape(-1, states, k).any(1)
    if held:
        by_block = np.ones((len(by_block), held), bool)
    blocks, sources = np.nonzero(by_block)
    own, other = blocks[:, None] * states + np.arange(states), sources[:, None]
    cells = np.where(
        (own < k) & (other < k), other * k + own if is_into else own * k + other, k * k
    )
    bounds = np.append(0, np.cumsum(by_block.sum(1)))
    return _Structure(*(a.astype(np.uint32).ravel() for a in (bounds, sources, cells)))


_remembered = lru_cache(maxsize=32)(_structure)  # the zeros stay where they are throughout a fit


def logarithm(probabilities: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


class Markov:
    """Start, transition and end weights, each at most 1; they need not sum to anything."""

    def __init__(self, start: Array, transitions: Array, end: Array | None = None) -> None:
        self.n_states = len(start)
        self.plain = start, transitions, np.ones(len(start)) if end is None else end
        self.is_mixing = transitions.item(transitions.argmin()) >= MIXING
        self.n_links = self.n_states**2
        """How many transitions a step has to look at."""
        self._known_links: dict[tuple, Links] = {}
        self._pattern: bytes | None = None
        if not self.is_mixing:
            self._find_links(transitions > 0)

    def _find_links(self, allowed: Array) -> None:
        n_allowed = int(np.count_nonzero(allowed))
        if n_allowed < _DENSE * allowed.size:
            self.n_links, self._pattern = n_allowed, np.packbits(allowed).tobytes()
        else:
            self.n_links, self._pattern = allowed.size, None

    @classmethod
    def from_logs(cls, log_start: Array, log_transitions: Array) -> "Markov":
        """For weights that may be too small for a float."""
        markov = cls(np.exp(log_start), np.exp(log_transitions))
        markov.logs = log_start, log_transitions, np.zeros(len(log_start))
        markov._find_links(log_transitions > -np.inf)
        return markov

    @cached_property
    def logs(self) -> tuple[Array, ...]:
        return tuple(map(logarithm, self.plain))

    @property
    def is_dense(self) -> bool:
        return self._pattern is None

    def _links(self, way: Way, matrix: Array, whole: bool, states: int, is_into: bool) -> Links:
        k, pattern = self.n_states, None if whole or way.held else self._pattern
        layout = k, pattern, states, is_into, way.held * way.states
        if (links := self._known_links.get((way.zero, layout))) is None:
            is_small = (k * k if pattern is None else self.n_links) <= _MOST_REMEMBERED
            if not is_small:
                require_room(f"packing {k:,} states", _BYTES_A_LINK * k * k)
            bounds, sources, cells = (_remembered if is_small else _structure)(*layout)
            weights = np.empty(len(cells))
            pick.compiled(matrix.ravel(), cells, way.zero, weights)
            links = self._known_links[way.zero, layout] = Links(bounds, sources, weights, cells)
        return links

    def pack(self, way: Way, whole: bool, goes_back: bool) -> Chain:
        """With `whole`, zeros are kept as links."""
        k, rows = self.n_states, self.n_states + -self.n_states % way.states
        start, matrix, end = self.plain if way.algebra == SCALED else self.logs
        padded, small = np.empty(rows), _NO_TABLE
        padded[:k], padded[k:] = start, way.zero
        into = back = self._links(way, matrix, whole, way.states, is_into=True)
        if way.algebra == MAX:
            back = self._links(way, matrix, whole, 1, is_into=True)
            if k <= SMALL and way.lanes > 1:
                small = np.zeros(k * SMALL)
                small.reshape(k, SMALL)[:, :k] = matrix
        elif goes_back:
            back = self._links(way, matrix, whole, way.states, is_into=False)
        stopping = 1 - self.plain[1].sum(1) if way.varying else _NO_TABLE
        return Chain(k, rows, way.lanes, way.zero, padded, end, into, back, small, stopping)
