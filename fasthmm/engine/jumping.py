"""A chain that stays or jumps, for the kernels of transitions/jumping.py."""

import numpy as np

from ..data.checks import Array
from ..kernels.driver.job import NO_LINKS, Chain, MatrixMaker, Pool
from ..kernels.machine.cpu import LANES
from ..kernels.recursions.variants import MAX, SCALED, Variant
from ..kernels.transitions import jumping
from . import tuning
from .markov import logarithm
from .varying import StepTransitions, VaryingMarkov


class JumpingMarkov(VaryingMarkov):
    """The chain of `StayOrJump`.

    `rates` and `targets` are (K,). Its counts are the kernels' rows of sums, (4, K).
    """

    def __init__(self, start: Array, rates: Array, targets: Array) -> None:
        k, table = len(start), np.concatenate([rates, targets, logarithm(targets)])
        cost = k * tuning.JUMPING_STATE
        steps = StepTransitions(jumping.fill, jumping.count, table, 1, jumping.N_SUMS * k, cost, k)
        super().__init__(start, steps)
        self._rates, self._targets = rates, targets
        if k > tuning.MOST_VARYING_STATES:
            self.form, self.n_links = "pooled", 2 * k

    def pack(self, variant: Variant, whole: bool, goes_back: bool, counts: bool) -> Chain:
        if not variant.pooled:
            return super().pack(variant, whole, goes_back, counts)
        (start, end), in_logs = self.ends_for(variant), variant.semiring != SCALED
        k, rows = self.n_states, len(start)
        rates, targets = (np.append(a, np.zeros(rows - k)) for a in (self._rates, self._targets))
        is_shared = not np.ptp(self._rates) and not (
            variant.semiring == MAX and np.ptp(self._targets)
        )
        pool = Pool(1 if is_shared else rows, rates, logarithm(targets) if in_logs else targets)
        links = NO_LINKS, NO_LINKS._replace(is_back=True)
        maker = MatrixMaker(width=1, scratch_rows=variant.states * variant.lanes // LANES + 1)
        shape, n_sums = (k, rows, variant.lanes, in_logs), jumping.N_SUMS * rows
        return Chain(*shape, start, end, *links, n_sums, varies=True, maker=maker, pool=pool)

    def transition_counts(self, variant: Variant, sums: Array) -> Array:
        return sums.reshape(jumping.N_SUMS, -1)[:, : self.n_states]

    def no_counts(self) -> Array:
        return np.zeros((jumping.N_SUMS, self.n_states))
