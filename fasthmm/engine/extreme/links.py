"""Any kind of chain as one list of links, with state K for where paths begin and end."""

from collections.abc import Iterable

import numpy as np

from ...data.checks import Array
from ...kernels.machine.cpu import LANES
from ...kernels.recursions.variants import LOG, Variant
from ...kernels.transitions import standalone
from ..markov import Markov
from ..varying import in_lanes
from . import wide

_ONE_BY_ONE = Variant(LOG, states=1, lanes=1)


class LinkList:
    """The chain's own links, followed by K links for the start and K for the end.

    `covariates` has a row for each step of one sequence, and `is_transition` says which steps have
    a transition into them.
    """

    def __init__(
        self, markov: Markov, counts: bool, covariates: Array, is_transition: Array
    ) -> None:
        self._markov, self._covariates, self._is_transition = markov, covariates, is_transition
        self._chain = chain = markov.pack(_ONE_BY_ONE, False, False, counts)
        k, into = chain.n_states, chain.into
        states, outside = np.arange(k), np.full(k, k)
        self.n_own = len(into.sources)
        self.sources = np.concatenate([into.sources, outside, states])
        self.targets = np.concatenate([states.repeat(np.diff(into.bounds)), states, outside])
        self.weights = wide.empty(
            (len(is_transition) + 1 if chain.varies else 1, len(self.sources))
        )
        """Logarithms: one row, or if the chain varies, one for each of the T + 1 transitions."""
        self.weights[:, self.n_own :] = np.concatenate([chain.start, chain.end])
        own = self.weights[:, : self.n_own]
        if chain.varies:
            by_lane = self._filled(slice(None)).matrices.reshape(-1, self.n_own, LANES)
            matrices = by_lane.swapaxes(1, 2).reshape(-1, self.n_own)
            steps = np.flatnonzero(is_transition)
            own[:] = -np.inf
            own[steps] = matrices[steps]
        else:
            own[:] = into.weights

    def _filled(self, steps: slice) -> standalone.MakerBuffers:
        """Return buffers with the log transition matrices into these steps, made by the kernel."""
        chain, is_transition = self._chain, self._is_transition[steps, None]
        covariates = in_lanes(np.where(is_transition, self._covariates[steps], 0.0))
        flags = in_lanes(is_transition)
        matrices, xi = wide.empty((2, len(flags) * self.n_own))
        sums, scratch = np.zeros(chain.n_sums), np.empty(chain.maker.scratch_rows * LANES)
        buffers = standalone.MakerBuffers(flags, covariates, matrices, xi, sums, scratch)
        standalone.call_maker(chain.maker.fill, chain.maker, chain.n_states, buffers)
        return buffers

    def counts(self, posteriors: Iterable[tuple[slice, Array]]) -> Array:
        """The transitions' counts, from `Lattice.link_posteriors`."""
        chain = self._chain
        sums = np.zeros(chain.n_sums)
        for steps, shares in posteriors:
            xi = shares[:, : self.n_own]
            if chain.varies:
                buffers = self._filled(steps)._replace(xi=in_lanes(xi), sums=sums)
                standalone.call_maker(chain.maker.count, chain.maker, chain.n_states, buffers)
            else:
                sums += xi.sum(0)
        return self._markov.transition_counts(_ONE_BY_ONE, sums)
