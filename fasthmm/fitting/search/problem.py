"""The data on which the candidates of one search are compared, and their starting models."""

from collections.abc import Hashable, Sequence
from functools import cached_property, partial

import numpy as np

from ...data.checks import Array
from ...data.schema import Schema
from ...data.sources import Batch
from ...engine import threads
from ...engine.tuning import WORTH_OWN_THREADS
from ...inference import Model
from ...transitions import Matrix
from ..compiled_driver import form_of
from ..mstep import MStep
from ..optimiser import Optimiser
from ..series import Series
from .design import Design
from .guesses import Guesser
from .halving import Candidate, Watch, halve, settings_for
from .outliers import Outliers
from .rare_states import Gains
from .specification import Specification

_TIME_PER_VALUE = 2.0  # nanoseconds


class Problem:
    """The series `number` of `data`, with all that is needed to fit candidates to it.

    Other searches may use the other series of `data`.
    """

    def __init__(
        self,
        data: Series,
        number: int,
        batch: Batch,
        design: Design,
        schema: Schema,
        m_step: MStep,
        outliers: Outliers,
        rng: np.random.Generator,
        watch: Watch,
    ) -> None:
        self.data, self.number, self.design, self.schema = data, number, design, schema
        self.m_step, self.rng, self.watch = m_step, rng, watch
        self.batch = batch
        """The series itself, as floats."""
        self.outliers = outliers

    def guesses(self, guesser: Guesser, turns: range) -> list[Array]:
        """The guesses of these turns, with their states numbered to suit the design."""

        def guess(turn: int, rng: np.random.Generator) -> Array:
            return self.design.renumbered(self.batch, guesser(turn, rng))

        time = len(turns) * self.guess_time
        if time <= WORTH_OWN_THREADS:
            return [guess(turn, self.rng) for turn in turns]
        # Each guess has its own generator, so that no result depends on the number of threads.
        rngs = map(np.random.default_rng, self.rng.integers(1 << 62, size=len(turns)))
        return threads.results_of([partial(guess, *pair) for pair in zip(turns, rngs)], time)

    @property
    def guess_time(self) -> float:
        """The approximate time to make a guess, or a start from a guess, in nanoseconds."""
        n_steps, width = self.batch.sequences.values.shape
        return _TIME_PER_VALUE * n_steps * (width + self.design.n_states)

    @cached_property
    def gains(self) -> Gains:
        return Gains(self.design, self.batch.sequences)

    @property
    def least_pooling(self) -> float:
        """The `pooling` for a guess in which a small state must keep its narrow spread.

        Models of symbols or of many columns keep the usual pooling, because a few steps are not
        enough to estimate them.
        """
        sequences, design = self.batch.sequences, self.design
        n_regressors = 0 if sequences.regressors is None else sequences.regressors.shape[1]
        width = sequences.values.shape[1] * (1 + design.n_lags) + n_regressors
        return 1.0 if design.takes_symbols or width > 3 else 1e-6

    def start(self, states: Array, pooling: float = 1.0) -> Model:
        """A starting model from a guess of the state at each step.

        Each state is also fitted to all the data, with a total weight of `pooling` observations.
        """
        design = self.design
        model = design.model(self.batch, states, self.schema, self.rng)
        model = design.first_m_step.feasible(model, design.given)
        if pooling == 1 and (design.given or not design.first_m_step.entries):
            return model
        emission = self.design.refitted(model, self.batch, states, pooling)
        return model.replaced(emission=emission)

    @cached_property
    def template(self) -> Model:
        """See `Design.template`."""
        return self.design.template(self.batch, self.schema, self.rng)

    @cached_property
    def form(self) -> Hashable | None:
        """A key that is equal for problems whose candidates can be rows of one optimiser.

        It is None if the candidates must be `Model` objects.
        """
        if not self.design.is_built_in or self.outliers.n_steps:
            return None
        form = form_of(self.template, self.m_step)
        return form and (id(self.data), id(self.m_step), form)

    @cached_property
    def with_a_matrix(self) -> "Problem | None":
        """This problem with a dense matrix in place of slower transitions, or None."""
        design, covariates = self.design, self.batch.sequences.covariates
        # With more states, some may differ only in their response to covariates.
        has_covariates = covariates is not None and covariates.shape[1] > self.schema.reads_times
        is_needed = (
            has_covariates and design.n_states > 2 and getattr(design, "kind", None) is not Matrix
        )
        if (
            is_needed
            or self.m_step.frozen
            or self.m_step.entries
            or not isinstance(design, Specification)
        ):
            return None
        if (dense := design.with_a_matrix(self.batch)) is design:
            return None
        sequences = self.batch.sequences.with_values(self.batch.sequences.values)
        sequences.covariates = None
        batch = Batch(sequences, self.batch.weights, self.batch.labels)
        rest = self.schema, self.m_step, self.outliers, self.rng, self.watch
        simpler = Problem(Series(batch), 0, batch, dense, *rest)
        return simpler if simpler.form else None

    def converted(self, dense: Model) -> Model:
        """A starting model with the wanted transitions, from one fitted `with_a_matrix`."""
        assert isinstance(self.design, Specification)
        return self.design.converted(self.batch, dense, self.schema, self.rng)

    def optimiser(self, models: Sequence[Model]) -> Optimiser:
        series = np.full(len(models), self.number)
        return Optimiser(models, self.data, self.m_step, settings_for(len(models)), series)

    def best(
        self, models: Sequence[Model], rounds: Sequence[int], keep: int = 1, goal: float = -np.inf
    ) -> list[Candidate]:
        """The best of these models, by successive halving."""
        (result,) = halve(self.optimiser(models), [goal], rounds, keep, self.outliers, self.watch)
        return result.best
