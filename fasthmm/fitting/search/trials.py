"""The data on which the candidates of one search are compared, and their starting models."""

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np

from ...data.checks import Array
from ...data.schema import Schema
from ...data.sources import Batch
from ...inference import Model
from ..compiled_driver import form_of
from ..mstep import MStep
from ..optimiser import Optimiser
from ..series import Series
from .halving import SETTINGS, Candidate, Watch, halve
from .specification import Specification


class Trials:
    """The series `number` of `data`, with all that is needed to fit candidates to it.

    Other searches may use the other series of `data`.
    """

    def __init__(
        self,
        data: Series,
        number: int,
        batch: Batch,
        wanted: Specification,
        schema: Schema,
        m_step: MStep,
        allowance: float,
        rng: np.random.Generator,
        watch: Watch,
    ) -> None:
        self.data, self.number, self.wanted, self.schema = data, number, wanted, schema
        self.m_step, self.rng, self.watch = m_step, rng, watch
        self.batch = batch
        """The series itself, as floats."""
        self.allowance = allowance
        """The number of values onto which a candidate may collapse, since they are outliers."""

    def start(self, states: Array, blur: float) -> Model:
        """A starting model from a guess of the state at each step."""
        return self.wanted.model(self.batch, states, self.schema, self.rng, blur)

    @cached_property
    def pooled(self) -> Model:
        """A model in which every state is fitted to all the data."""
        return self.wanted.pooled(self.batch, self.schema, self.rng)

    @cached_property
    def form(self) -> Hashable | None:
        """A key that is equal for trials whose candidates can be rows of one optimiser.

        It is None if the candidates must be `Model` objects.
        """
        if not self.wanted.family._is_built_in or self.allowance:
            return None
        form = form_of(self.pooled, self.m_step)
        return form and (id(self.data), id(self.m_step), form)

    @cached_property
    def with_a_matrix(self) -> "Trials":
        """These trials with a dense transition matrix, or `self` if they have one already."""
        if (wanted := self.wanted.with_a_matrix(self.batch)) is self.wanted:
            return self
        sequences = self.batch.sequences.with_values(self.batch.sequences.values)
        sequences.covariates = None
        batch = Batch(sequences, self.batch.weights, self.batch.labels)
        rest = self.schema, self.m_step, self.allowance, self.rng, self.watch
        return Trials(Series(batch), 0, batch, wanted, *rest)

    def optimiser(self, models: Sequence[Model]) -> Optimiser:
        series = np.full(len(models), self.number)
        return Optimiser(models, self.data, self.m_step, SETTINGS, series)

    def best(
        self, models: Sequence[Model], rounds: Sequence[int], keep: int = 1
    ) -> list[Candidate]:
        """The best of these models, by successive halving."""
        return halve(self.optimiser(models), 1, rounds, keep, self.allowance, self.watch)[0].best
