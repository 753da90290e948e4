"""Other points from which a fit goes on, at its start and where it seems to have converged.

These need `Model` objects. The tests that need only a row are in kernels/fitting/escapes.py.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from ..data.checks import Array
from ..data.sources import Source
from ..inference import Model
from .identical import separated
from .mstep import MStep
from .point import Point
from .workspace import Settings

_ROUGH_TOL, _ROUGH_ITERATIONS = 1e-5, 20
_ITERATIONS_APART = 200  # Within so many, separated states must get past the saddle point.


class Optimise(Protocol):
    """`optimiser.optimised`, which this module cannot import."""

    def __call__(
        self, model: Model, source: Source, m_step: MStep, tol: float, max_iter: int, goal: float
    ) -> tuple[Model, float]: ...


class Restart(NamedTuple):
    model: Model
    is_resized: bool = False
    """If so, its parameters have other shapes, and the history begins again."""


def _with_transitions(model: Model, transitions: object) -> Model:
    return model.with_parts([model.start, transitions, model.emission])


def _resized(point: Point) -> Model | None:
    model, frozen = point.model, point.m_step.frozen_by_part(point.model)["transitions"]
    transitions = model.transitions._resized(point.statistics.transitions, frozen)
    return None if transitions is None else _with_transitions(model, transitions)


def _alternatives(point: Point) -> Iterator[Model]:
    """The model with each alternative that its transitions propose, unless that is frozen."""
    model, own = point.model, point.model.transitions
    if "transitions" in point.m_step.frozen:
        return
    for other in own._perturbations(point.statistics.transitions):
        before, after = own._parameter_values(), other._parameter_values()
        frozen = point.m_step.frozen_by_part(model)["transitions"]
        if all(np.array_equal(before[name], after[name]) for name in frozen):
            yield _with_transitions(model, other)


def _first_better(point: Point, tol: float) -> Point | None:
    better = (point.if_over(point.goal(tol), model) for model in _alternatives(point))
    return next(filter(None, better), None)


def at_start(point: Point, settings: Settings, optimise: Optimise) -> Restart | None:
    if _resized(point):
        # A rough fit comes first, since it is quicker at the small size and picks a better one.
        limit = min(settings.max_iter, _ROUGH_ITERATIONS)
        rough, _ = optimise(point.model, point.source, point.m_step, _ROUGH_TOL, limit, np.inf)
        return Restart(_resized(Point.of(rough, point.source, point.m_step)) or rough, True)
    # Transitions must leave a plateau at once, before the emission has adapted to it.
    best = point
    while settings.tol is not None and (
        other := _first_better(best, max(settings.tol, _ROUGH_TOL))
    ):
        best = other
    return None if best is point else Restart(best.model)


def at_convergence(
    point: Point, tol: float, marks: Array | None, of_components: bool, optimise: Optimise
) -> Restart | None:
    """`marks` are the states, or the components, that the kernels found to be identical."""
    if better := _first_better(point, tol / 10):
        return Restart(better.model)
    if apart := separated(point, marks, of_components):
        goal, limit = point.goal(100 * tol), _ITERATIONS_APART
        try:
            with np.errstate(all="ignore"):
                model, reached = optimise(apart, point.source, point.m_step, tol / 100, limit, goal)
            if reached > goal:
                return Restart(model)
        except (ValueError, ArithmeticError):  # The model was only a guess, and may be invalid.
            pass
    return at_maximum(point)


def at_maximum(point: Point) -> Restart | None:
    """At a true maximum, only the size of the model may be wrong."""
    resized = _resized(point)
    return None if resized is None else Restart(resized, True)
