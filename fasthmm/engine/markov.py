"""The Markov chain, packed for the kernels. Sparsity is found from the zeros."""

from collections.abc import Hashable
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from ..data.checks import Array
from ..data.limits import require_room
from ..kernels.driver.job import Chain, Links
from ..kernels.machine.lookup import SMALL
from ..kernels.recursions.guard import MIXING
from ..kernels.recursions.variants import MAX, SCALED, Variant
from ..kernels.transitions.links import pick, scatter
from . import tuning

_MOST_REMEMBERED = 1 << 20  # links
_BYTES_A_LINK = 64  # at the peak, with the model itself

Form = Literal["matrix", "sparse", "pooled", "aged"]
"""The form decides a chain's stages. The last three are in sparse.py, jumping.py and ageing.py."""


class Structure(NamedTuple):
    """The layout of `Links` without the weights, which depends only on where the zeros are."""

    bounds: Array
    sources: Array
    cells: Array
    """Where each weight is in the flat transition matrix; K * K for padding."""


def _structure(k: int, pattern: bytes | None, states: int, is_into: bool, held: int) -> Structure:
    """Return the links for panels of `states` targets (if `is_into`) or origins.

    `pattern` is the matrix's non-zero mask as packed bits, or None if there are no zeros. If `held`
    is not 0, the vector is held in registers, and every panel has a link from that many states.
    """
    used = np.zeros((k + -k % states, k), bool)
    if pattern is None:
        used[:k] = True
    else:
        allowed = np.unpackbits(np.frombuffer(pattern, np.uint8), count=k * k).reshape(k, k)
        used[:k] = allowed.T if is_into else allowed
    by_panel: Any = used.reshape(-1, states, k).any(1)
    if held:
        by_panel = np.ones((len(by_panel), held), bool)
    panels, sources = np.nonzero(by_panel)
    in_panel, other = panels[:, None] * states + np.arange(states), sources[:, None]
    cells = np.where(
        (in_panel < k) & (other < k),
        other * k + in_panel if is_into else in_panel * k + other,
        k * k,
    )
    bounds = np.append(0, np.cumsum(by_panel.sum(1)))
    return Structure(*(a.astype(np.uint32).ravel() for a in (bounds, sources, cells)))


# Structures are cached because the zeros stay in the same places throughout a fit.
_remembered = lru_cache(maxsize=32)(_structure)


def logarithm(probabilities: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


class Markov:
    """Start, transition and end weights, each at most 1; they need not sum to anything.

    Another kind of chain is a subclass that sets the same public attributes, and has its own
    `pack`, `transition_counts` and `no_counts`.
    """

    form: Form = "matrix"
    varies = False
    """Whether the transition matrix differs from step to step."""
    cost = 0.0
    """The nanoseconds that it takes to make one step's matrix, if the chain varies."""
    n_covariates, per_transition = 0, False
    """The shape of the covariates that the matrices are made from: see `StepTransitions`."""
    is_given = False
    """Whether the covariates are themselves the transition probabilities."""

    def __init__(self, start: Array, transitions: Array, end: Array | None = None) -> None:
        self._init_common(start, end)
        self.transitions = transitions
        self.is_mixing = transitions.item(transitions.argmin()) >= MIXING
        self._pattern: bytes | None = None
        if not self.is_mixing:
            self._find_links(transitions > 0)

    def _init_common(self, start: Array, end: Array | None) -> None:
        """Set the attributes that all kinds share, as for a dense chain that is not mixing."""
        self.n_states = self.n_visible = len(start)
        self.start, self.end = start, _filled(len(start), 1.0) if end is None else end
        self.n_links = self.n_states**2
        """How many transitions a step has to look at."""
        self.is_dense, self.is_mixing = True, False
        self._known_links: dict[tuple, Links] = {}

    def _find_links(self, allowed: Array) -> None:
        """Choose dense or sparse packing, from the mask of allowed transitions."""
        n_allowed = int(np.count_nonzero(allowed))
        self.is_dense = n_allowed >= tuning.DENSE * allowed.size
        if self.is_dense:
            self.n_links, self._pattern = allowed.size, None
        else:
            self.n_links, self._pattern = n_allowed, np.packbits(allowed).tobytes()

    def with_logs(self, log_start: Array, log_transitions: Array, log_end: Array) -> Self:
        """Take the weights' logarithms, which keep those too small for a float, and return self."""
        self.log_ends, self.log_transitions = (log_start, log_end), log_transitions
        if self.form == "matrix" and not self.is_mixing:
            self._find_links(log_transitions > -np.inf)
        return self

    @cached_property
    def log_ends(self) -> tuple[Array, Array]:
        return logarithm(self.start), logarithm(self.end)

    @property
    def stopping(self) -> Array:
        """For each state, 1 minus the sum of its transition probabilities."""
        return 1 - self.transitions.sum(1)

    @cached_property
    def log_transitions(self) -> Array:
        return logarithm(self.transitions)

    def visible(self, shares: Array) -> Array:
        """Probabilities or counts (..., n_states), added up by visible state."""
        if self.n_visible == self.n_states:
            return shares
        n_ages = self.n_states // self.n_visible
        return shares.reshape(*shares.shape[:-1], n_ages, self.n_visible).sum(-2)

    def ends_for(self, variant: Variant) -> tuple[Array, Array]:
        """The start, padded to whole panels, and the end, in the variant's semiring."""
        start, end = (self.start, self.end) if variant.semiring == SCALED else self.log_ends
        if padding := -self.n_states % variant.states:
            return np.concatenate((start, _filled(padding, variant.zero))), end
        return np.ascontiguousarray(start), end

    def _structure(self, variant: Variant, whole: bool, states: int, is_into: bool) -> Structure:
        k, pattern = self.n_states, None if whole or variant.held else self._pattern
        layout = k, pattern, states, is_into, variant.states if variant.held else 0
        if (k * k if pattern is None else self.n_links) <= _MOST_REMEMBERED:
            return _remembered(*layout)
        if layout not in self._large_structures:
            require_room(f"packing {k:,} states", _BYTES_A_LINK * k * k)
            self._large_structures[layout] = _structure(*layout)
        return self._large_structures[layout]

    @cached_property
    def _large_structures(self) -> dict[tuple, Structure]:
        return {}

    def _links(self, variant: Variant, whole: bool, states: int, is_into: bool) -> Links:
        is_plain = variant.semiring == SCALED
        key = is_plain, variant.held, variant.states, whole, states, is_into
        if (links := self._known_links.get(key)) is None:
            bounds, sources, cells = self._structure(variant, whole, states, is_into)
            matrix = self.transitions if is_plain else self.log_transitions
            weights = np.empty(len(cells))
            pick.compiled(matrix.ravel(), cells, variant.zero, weights)
            links = self._known_links[key] = Links(bounds, sources, weights)
        return links

    def pack(self, variant: Variant, whole: bool, goes_back: bool, counts: bool) -> Chain:
        """Return the chain in the variant's semiring and layout.

        With `whole`, zeros are kept as links.
        """
        k, (start, end) = self.n_states, self.ends_for(variant)
        into = back = self._links(variant, whole, variant.states, is_into=True)
        if variant.semiring == MAX:
            back = self._links(variant, whole, 1, is_into=True)
        elif goes_back:
            back = self._links(variant, whole, variant.states, is_into=False)
        in_logs = variant.semiring != SCALED
        shape, n_ages = (k, len(start), variant.lanes, in_logs), k // self.n_visible
        chain = Chain(*shape, start, end, into, back, len(into.weights), n_ages=n_ages)
        if variant.semiring == MAX and self.is_dense and k <= SMALL and variant.lanes > 1:
            small = np.zeros((k, SMALL))
            small[:, :k] = self.log_transitions
            return chain._replace(is_small=True, small=small.ravel())
        return chain

    def link_cells(self, variant: Variant) -> list[Array]:
        """Where the weights of `Chain.into`, and of `Chain.back`, are in the flat matrix."""
        return [
            self._structure(variant, False, variant.states, into).cells for into in (True, False)
        ]

    @property
    def structure_key(self) -> Hashable | None:
        """A key that is equal for chains that differ only in their weights; None for a subclass."""
        if type(self) is not Markov:
            return None
        return self.n_states, self.is_mixing, self.is_dense, self._pattern

    def transition_counts(self, variant: Variant, sums: Array) -> Array:
        """Return the expected counts from the kernels' sums for the links `Chain.into`."""
        counts = np.zeros(self.transitions.shape)
        cells = self._structure(variant, False, variant.states, is_into=True).cells
        scatter.compiled(sums, cells, counts.ravel())
        return counts

    def no_counts(self) -> Array:
        return np.zeros(self.transitions.shape)


@lru_cache
def _filled(size: int, value: float) -> Array:
    """Return a constant array. It is cached and shared, so callers must not write to it."""
    return np.full(size, value)
