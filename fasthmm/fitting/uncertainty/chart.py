"""The objective of a fit near its maximum, as a function of a step in the free coordinates.

By Fisher's identity, each E-step gives the exact gradient: it is that of the expected
log-probability of the states and the data. Some parameters, such as those of a class that is
written in NumPy, have no formula for the gradient. Their curvature comes from differences of the
objective.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...data.checks import Array
from ...data.sources import Batch, Source
from ...emissions.base import exact_gradient
from ...inference import Model
from ...inference.expectation import e_step
from ...parameters.restricted import penalty_gradient
from ...parameters.updating import with_prior
from ...statistics import Statistics
from ..mstep import MStep
from ..priors import with_pseudocounts
from ..space import Space

Gradients = dict[str, dict[str, Array]]
"""For each part and each of its parameters, a gradient by the values."""

_CORNERS = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])


class Neighbourhood(NamedTuple):
    """The models near one model. A step changes the coordinates `moved`."""

    model: Model
    space: Space
    origin: Array
    moved: Array

    def vector(self, step: Array) -> Array:
        vector = self.origin.copy()
        vector[self.moved] += step
        return vector

    def at(self, step: Array) -> Model:
        return self.space.decode(self.vector(step), self.model)


class LocalCoordinates:
    """Local coordinates around one model, in which the objective can be evaluated.

    A step is a change in the coordinates that `moved` lists; the others are held fixed. Each of the
    arrays below has an entry for each moved coordinate.
    """

    has_gradient: Array
    is_compiled: Array
    """Whether the coordinate is of a built-in part, whose log-likelihood is known to be smooth."""
    has_units: Array
    is_redundant: Array
    """Whether the coordinate is of a covariate or regressor that is collinear with the others."""
    spreads: Array
    """Roughly the standard error that one observation would give."""
    counts: Array
    """The expected number of observations that inform the coordinate."""

    def __init__(
        self,
        model: Model,
        statistics: Statistics,
        source: Source,
        m_step: MStep,
        space: Space,
        moved: Array,
    ) -> None:
        self.model, self._source, self._m_step = model, source, m_step
        self._space, self._moved = space, moved
        _whiten_covariances(space)
        self.neighbourhood = Neighbourhood(model, space, space.encode(model), moved)
        self.origin = self.neighbourhood.origin[moved]
        self.objective = m_step.objective(model, statistics)
        self.spreads = space.spreads(model, statistics)[moved]
        self.counts = space.counts(statistics)[moved]

        gradients = self._gradients(model, statistics, with_priors=True)
        flags, is_redundant = np.empty((space.size, 3), bool), np.zeros(space.size, bool)
        for part, name, span, place in space.spans():
            is_compiled = _is_compiled(model, part)
            flags[place] = name in gradients[part], is_compiled, span.range.has_units
            # A prior identifies the coefficient of a redundant feature.
            if span.whitening and name not in m_step.frozen_by_part(model)[part].precisions:
                is_redundant[place] = span.whitening.is_redundant
        self.has_gradient, self.is_compiled, self.has_units = flags[moved].T
        self.is_redundant = is_redundant[moved]

    def evaluate(self, steps: Array) -> tuple[Array, Array]:
        """The objective and its gradient after each step, in one pass over the data.

        The gradient is 0 in a coordinate with no gradient formula. Both are NaN after a step to
        a model that is invalid, or that rules out some of the data.
        """
        return self._source.sum(partial(self._evaluate_batch, steps), self.model.schema)

    def at_corners(self, steps: Array, pairs: Array) -> Array:
        """The objective after a + b, a - b, -a + b and -a - b, for pairs of rows of `steps`.

        This takes one pass over the data.
        """
        if not len(pairs):
            return np.empty((0, 4))
        return self._source.sum(partial(self._corners_of_batch, steps, pairs), self.model.schema)

    def _evaluate_batch(self, steps: Array, index: int, batch: Batch) -> tuple[Array, Array]:
        objectives, gradients = np.full(len(steps), np.nan), np.full(steps.shape, np.nan)
        with np.errstate(all="ignore"):  # a step that is too long may overflow
            for n, step in enumerate(steps):
                if found := self._e_step(step, batch):
                    objectives[n] = self._objective(*found, with_priors=index == 0)
                    by_values = self._gradients(*found, with_priors=index == 0)
                    gradients[n] = self._pulled_back(step, by_values)
        return objectives, gradients

    def _corners_of_batch(self, steps: Array, pairs: Array, index: int, batch: Batch) -> Array:
        objectives = np.full((len(pairs), 4), np.nan)
        with np.errstate(all="ignore"):
            for n, corner in np.ndindex(objectives.shape):
                if found := self._e_step(_CORNERS[corner] @ steps[pairs[n]], batch):
                    objectives[n, corner] = self._objective(*found, with_priors=index == 0)
        return objectives

    def _e_step(self, step: Array, batch: Batch) -> tuple[Model, Statistics] | None:
        try:
            model = self.neighbourhood.at(step)
            return model, e_step(model, batch)
        except (ValueError, ArithmeticError):
            return None

    def _objective(self, model: Model, statistics: Statistics, with_priors: bool) -> float:
        """One batch's share of the objective. The priors are counted with the first batch."""
        if with_priors:
            return self._m_step.objective(model, statistics)
        return statistics.log_likelihood

    def _gradients(self, model: Model, statistics: Statistics, with_priors: bool) -> Gradients:
        """The gradient of `_objective`, by the parameters for which there is a formula."""
        start, transitions, m_step = model.start, model.transitions, self._m_step
        if with_priors:
            statistics = with_pseudocounts(m_step.entries, model, statistics)
        gradients = {
            "start": start.gradient(
                statistics._read_by("start"), with_priors * m_step.start_pseudocount(model)
            ),
            "transitions": {},
            "emission": exact_gradient(model.emission, statistics.emission),
        }
        if transitions._is_compiled:
            gradients["transitions"] = start.transitions_gradient(transitions, statistics)
        for part, instance in model.parts.items() if with_priors else ():
            pseudocount = 0.0 if part == "start" else m_step.pseudocount  # The start has its own.
            gradients[part] = own = with_prior(instance, gradients[part], pseudocount)
            for name, precisions in m_step.frozen_by_part(model)[part].precisions.items():
                own[name] = own[name] + penalty_gradient(
                    instance._parameter_values()[name], precisions
                )
        return gradients

    def _pulled_back(self, step: Array, by_values: Gradients) -> Array:
        """The gradient in the moved coordinates, from that by the parameters (the chain rule)."""
        vector, gradient = self.neighbourhood.vector(step), np.zeros(self._space.size)
        for part, name, span, place in self._space.spans():
            if name in by_values[part]:
                of_part = vector[self._space.parts[part][1]]
                gradient[place] = span.pull_back(of_part, by_values[part][name])
        return np.where(self.has_gradient, gradient[self._moved], 0.0)


def _is_compiled(model: Model, part: str) -> bool:
    if part == "emission":
        return model.emission._is_compiled
    return part == "start" or model.transitions._is_compiled


def _whiten_covariances(space: Space) -> None:
    """Make the coordinates of each covariance matrix relative to its estimate, in place."""
    for part, name, span, _ in list(space.spans()):
        if span.free is None:
            relative = span._replace(range=span.range.about(span.origin))
            space.parts[part][0].spans[name] = relative
