"""Chains whose transition matrix differs from step to step, and is made inside the sweep."""

from dataclasses import dataclass

import numpy as np

from ..data.checks import Array
from ..data.limits import allocate
from ..kernels.driver.job import NO_FLOATS, Chain, Links, MatrixMaker
from ..kernels.machine.cpu import LANES
from ..kernels.machine.jit import Callback
from ..kernels.recursions.variants import SCALED, Variant
from ..kernels.transitions import given, standalone
from . import tuning
from .markov import Markov


@dataclass(slots=True)
class StepTransitions:
    """The kernels and parameters that make each step's matrix. See transitions/protocol.py."""

    fill: Callback
    count: Callback
    table: Array
    width: int
    """The number of covariates of one transition."""
    n_sums: int
    cost: float
    """Roughly, the nanoseconds that `fill` takes for one transition."""
    scratch_rows: int = 0
    per_transition: bool = False
    """Whether the covariates have a row for each transition, not for each step."""

    def maker(self, counts: bool) -> MatrixMaker:
        return MatrixMaker(
            fill=self.fill.address(),
            count=self.count.address() if counts else 0,
            table=np.ascontiguousarray(self.table, np.float64).ravel(),
            width=self.width,
            scratch_rows=self.scratch_rows,
            per_transition=self.per_transition,
        )


def given_probabilities(stopping: Array) -> StepTransitions:
    """Describe matrices that the caller gives for each transition. Rows sum to 1 - `stopping`."""
    return _given(given.fill_probabilities, stopping, len(stopping))


def given_scores(n_states: int) -> StepTransitions:
    """Describe matrices of log-weights that the caller gives for each transition."""
    return _given(given.fill_scores, NO_FLOATS, n_states)


def _given(fill: Callback, table: Array, k: int) -> StepTransitions:
    cost = tuning.GIVEN_WEIGHT * k * k
    return StepTransitions(fill, given.count, table, k * k, k * k, cost, 1, per_transition=True)


def made_matrices(steps: StepTransitions, k: int, covariates: Array) -> Array:
    """The matrices (n, K, K) that the kernel makes for these rows of covariates."""
    flags, scratch = in_lanes(np.ones((len(covariates), 1))), np.empty(steps.scratch_rows * LANES)
    logs = allocate("the matrices", (len(flags) // LANES, k, k, LANES))
    buffers = standalone.MakerBuffers(
        flags, in_lanes(covariates), logs.ravel(), NO_FLOATS, NO_FLOATS, scratch
    )
    maker = steps.maker(counts=False)
    standalone.call_maker(maker.fill, maker, k, buffers)
    return np.exp(logs.swapaxes(1, 3).reshape(-1, k, k)[: len(covariates)])


def in_lanes(table: Array) -> Array:
    """Rows of a table as the kernels take them: LANES side by side, padded with zeros."""
    n_rows, width = table.shape
    padded = np.pad(table.astype(np.float64), ((0, -n_rows % LANES), (0, 0)))
    return padded.reshape(len(padded) // LANES, LANES, width).swapaxes(1, 2).ravel()


class VaryingMarkov(Markov):
    """A chain with a matrix for each step.

    Its transition counts are the flat sums of `steps.count`.

    `is_mixing` promises that no weight will be under `guard.MIXING`, and saves a pass.
    """

    varies = True

    def __init__(
        self,
        start: Array,
        steps: StepTransitions,
        end: Array | None = None,
        is_mixing: bool = False,
    ) -> None:
        self._init_common(start, end)
        self.steps, self.cost, self.is_mixing = steps, steps.cost, is_mixing
        self.n_covariates, self.per_transition = steps.width, steps.per_transition
        self.is_given = steps.fill is given.fill_probabilities

    @property
    def stopping(self) -> Array:
        return np.where((self.end == 1).all(), 0.0, self.end)

    def in_place_of(self, markov: Markov) -> "VaryingMarkov":
        """Take the log start and end weights of `markov`, and return self.

        They cannot be recomputed from the probabilities, which may have underflowed.
        """
        self.log_ends = markov.log_ends
        return self

    def pack(self, variant: Variant, whole: bool, goes_back: bool, counts: bool) -> Chain:
        k, steps, in_logs = self.n_states, self.steps, variant.semiring != SCALED
        start, end = self.ends_for(variant)
        n_panels, n_sources = len(start) // variant.states, variant.states if variant.held else k
        bounds = np.arange(n_panels + 1, dtype=np.uint32) * np.uint32(n_sources)
        sources = np.arange(n_panels * n_sources, dtype=np.uint32) % np.uint32(n_sources)
        links = Links(bounds, sources, NO_FLOATS)
        maker = steps.maker(counts)
        shape = k, len(start), variant.lanes, in_logs
        return Chain(*shape, start, end, links, links, steps.n_sums, varies=True, maker=maker)

    def transition_counts(self, variant: Variant, sums: Array) -> Array:
        return sums

    def no_counts(self) -> Array:
        return np.zeros(self.steps.n_sums)
