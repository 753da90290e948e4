"""Chains that are given as a list of transitions, with no K x K array anywhere."""

import numpy as np

from ..data.checks import Array
from ..data.limits import require_room
from ..kernels.recursions.variants import Variant
from .markov import Form, Markov, Structure

_BYTES_A_WEIGHT = 24  # its cell, itself, and its count


class Pattern:
    """The allowed transitions origins[m] -> targets[m], without duplicates.

    A fit uses the same pattern in every iteration, so its structures are built only once.
    """

    def __init__(self, n_states: int, origins: Array, targets: Array) -> None:
        self.n_states, self.origins, self.targets = n_states, origins, targets
        self._structures: dict[tuple, Structure] = {}

    def __len__(self) -> int:
        return len(self.origins)

    def structure(self, states: int, is_into: bool, held: int) -> Structure:
        """Return the links for panels of `states` targets (if `is_into`) or origins.

        The result's `cells` are indices into this list of transitions.
        """
        if (key := (states, is_into, held)) not in self._structures:
            self._structures[key] = self._linked(*key)
        return self._structures[key]

    def _linked(self, states: int, is_into: bool, held: int) -> Structure:
        in_panel, other = (self.targets, self.origins) if is_into else (self.origins, self.targets)
        n_panels, n_sources = -(-self.n_states // states), held or self.n_states
        keys = in_panel.astype(np.int64) // states * n_sources + other
        if held:
            used, links = np.arange(n_panels * held), keys
        else:
            used, links = np.unique(keys, return_inverse=True)
        require_room(f"packing {len(self):,} transitions", _BYTES_A_WEIGHT * states * len(used))
        cells = np.full(states * len(used), len(self), np.uint32)
        cells[links * states + in_panel % states] = np.arange(len(self))
        bounds = used.searchsorted(np.arange(n_panels + 1) * n_sources)
        return Structure(bounds.astype(np.uint32), (used % n_sources).astype(np.uint32), cells)


class SparseMarkov(Markov):
    """A chain whose `transitions` and counts have one entry for each transition of a `Pattern`."""

    form: Form = "sparse"

    def __init__(
        self, start: Array, pattern: Pattern, transitions: Array, end: Array | None = None
    ) -> None:
        self._init_common(start, end)
        self.pattern, self.transitions, self.n_links = pattern, transitions, len(pattern)
        self.is_dense = False

    @property
    def stopping(self) -> Array:
        return 1 - np.bincount(self.pattern.origins, self.transitions, self.n_states)

    def _structure(self, variant: Variant, whole: bool, states: int, is_into: bool) -> Structure:
        return self.pattern.structure(states, is_into, variant.states if variant.held else 0)
