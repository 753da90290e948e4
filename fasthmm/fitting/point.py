"""A model together with its E-step."""

from typing import NamedTuple

import numpy as np

from ..data.sources import Source
from ..errors import ImpossibleSequenceError
from ..inference import Model
from ..inference.expectation import e_step
from ..kernels.fitting.optimiser import slack
from ..parameters.maximum import stopping_early
from ..statistics import Statistics
from .constraints import reparametrised
from .mstep import MStep


class Point(NamedTuple):
    model: Model
    statistics: Statistics
    source: Source
    m_step: MStep

    @classmethod
    def of(cls, model: Model, source: Source, m_step: MStep) -> "Point":
        return cls(model, e_step(model, source), source, m_step)

    @property
    def objective(self) -> float:
        return self.m_step.objective(self.model, self.statistics)

    def goal(self, tol: float) -> float:
        """The objective that another point must exceed to gain `tol` per observation."""
        objective = self.objective
        return objective + float(slack(objective, self.statistics.n_observations, tol))

    def if_over(self, goal: float, model: Model) -> "Point | None":
        """Evaluate another model on the same data, and return None unless it exceeds `goal`."""
        try:
            other = Point.of(model, self.source, self.m_step)
        except ImpossibleSequenceError:
            return None
        return other if other.objective > goal else None


def feasible_start(model: Model, source: Source, m_step: MStep) -> Model:
    """The model if it meets the constraints, or else one constrained M-step on its posteriors.

    Replacing a group of equal entries by their mean can give a very poor start. If a regressor is
    far from 0, a small change in its slope moves the state's predictions away from all the data.
    """
    model = reparametrised(m_step.entries, model)
    nearest = m_step.feasible(model)
    if nearest is model:
        return model
    with stopping_early(np.inf):
        return m_step.update(nearest, e_step(model, source))
