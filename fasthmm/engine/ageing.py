"""A semi-Markov chain, expanded to a Markov chain with a hidden state for each state and age."""

from functools import cached_property, lru_cache

import numpy as np

from ..data.checks import Array
from ..kernels.driver.job import NO_LINKS, Ages, Chain
from ..kernels.recursions.ages import JUMPS
from ..kernels.recursions.variants import SCALED, Variant
from .markov import logarithm
from .sparse import Pattern, SparseMarkov


class AgeingMarkov(SparseMarkov):
    """A chain whose hidden state age * K + i emits as state i.

    `log_staying` and `log_leaving` have an entry for each hidden state. The recursions use that
    structure directly, while the stages that find paths or pair posteriors use the list of
    transitions. The counts are flat: how often each hidden state continues its dwell, how often
    each ends it, and then the K x K jumps.
    """

    form = "aged"

    def __init__(self, start: Array, log_staying: Array, log_leaving: Array, jumps: Array) -> None:
        self._init_common(start, None)
        self.n_visible, self.is_dense = len(jumps), False
        self.n_links = 2 * len(start) + jumps.size
        self._logs = log_staying, log_leaving, logarithm(jumps)

    @cached_property
    def pattern(self) -> Pattern:  # type: ignore[override]
        return _pattern(self.n_visible, self.n_states)

    @cached_property
    def log_transitions(self) -> Array:
        (staying, leaving, jumps), n, k = self._logs, self.n_states, self.n_visible
        origins, targets = self.pattern.origins[n:], self.pattern.targets[n:]
        return np.append(staying, leaving[origins] + jumps[origins % k, targets])

    @cached_property
    def transitions(self) -> Array:  # type: ignore[override]
        return np.exp(self.log_transitions)

    def pack(self, variant: Variant, whole: bool, goes_back: bool, counts: bool) -> Chain:
        if not variant.aged:
            return super().pack(variant, whole, goes_back, counts)
        start, end = self.ends_for(variant)
        k, in_logs = self.n_visible, variant.semiring != SCALED
        start = np.append(start, np.full(variant.states, variant.zero))
        rows, pitch = len(start), k + -k % variant.states
        (staying, leaving), jumps = np.full((2, rows), -np.inf), np.full((k, pitch), -np.inf)
        staying[: self.n_states], leaving[: self.n_states], jumps[:, :k] = self._logs
        weights = (logs if in_logs else np.exp(logs) for logs in (staying, leaving, jumps.ravel()))
        ages = Ages(pitch, np.arange(rows) % k, *weights)
        into = back = NO_LINKS
        if goes_back and not counts:
            listed = super().pack(variant, whole, False, False)
            into, back = listed.into, listed.back
        shape, n_sums = (self.n_states, rows, variant.lanes, in_logs), JUMPS * rows + jumps.size
        links = into, back._replace(is_back=True)
        return Chain(*shape, start, end, *links, n_sums, n_ages=self.n_states // k, ages=ages)

    def transition_counts(self, variant: Variant, sums: Array) -> Array:
        n, k = self.n_states, self.n_visible
        if variant.aged:
            n_jumps = k * (k + -k % variant.states)
            older, same, leaves = sums[:-n_jumps].reshape(JUMPS, -1)[:, :n]
            jumps = sums[-n_jumps:].reshape(k, -1)[:, :k]
            return np.concatenate([older[: n - k], same[n - k :], leaves, jumps], None)
        stays, exits = np.split(super().transition_counts(variant, sums), [n])
        origins, targets = self.pattern.origins[n:], self.pattern.targets[n:]
        jumps = np.bincount(origins % k * k + targets, exits, k * k)
        return np.concatenate([stays, np.bincount(origins, exits, n), jumps])

    def no_counts(self) -> Array:
        return np.zeros(self.n_links)


@lru_cache(maxsize=8)
def _pattern(k: int, n_hidden: int) -> Pattern:
    """Return the transitions: first each hidden state's to its next age, then all the jumps."""
    hidden = np.arange(n_hidden)
    origins, targets = np.nonzero(hidden[:, None] % k != np.arange(k))
    older = np.where(hidden + k < n_hidden, hidden + k, hidden)
    return Pattern(n_hidden, np.append(hidden, origins), np.append(older, targets))
