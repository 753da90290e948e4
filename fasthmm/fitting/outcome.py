"""The result so far of optimising one model."""

from typing import NamedTuple

from ..data.checks import Array
from ..data.sources import Source
from ..inference import Model
from ..inference.expectation import e_step
from ..statistics import Statistics
from .mstep import MStep


class Starts(NamedTuple):
    """The results of the starts of a search."""

    shortfalls: Array
    """How far each start's objective is below the best one, in increasing order."""
    resolution: float
    """A start with at most this shortfall has reached the best maximum."""

    @property
    def n_best(self) -> int:
        return int(self.shortfalls.searchsorted(self.resolution, "right"))


class Outcome(NamedTuple):
    model: Model
    log_likelihood: float
    history: Array
    """The objective before each iteration and after the last."""
    converged: bool
    counts: Array
    """(3, K): the expected numbers of first steps, of last steps and of visits."""
    statistics: Statistics | None
    """See `Optimiser.statistics`."""
    source: Source
    m_step: MStep
    starts: Starts | None = None

    def reordered(self, order: Array) -> "Outcome":
        """The outcome with state order[i] as state i."""
        model = self.model.reordered(order)
        statistics = self.statistics and e_step(model, self.source)
        return self._replace(model=model, counts=self.counts[:, order], statistics=statistics)
