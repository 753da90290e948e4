"""Finding better points from which to restart a fit, at its start and at apparent convergence.

These tests need `Model` objects. The tests that need only a row are in kernels/fitting/escapes.py.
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
_ITERATIONS_APART = 200  # Separated states must beat the saddle point within this many iterations.


class Optimise(Protocol):
    """The type of `optimiser.optimised`, which is passed in to avoid a circular import."""

    def __call__(
        self, model: Model, source: Source, m_step: MStep, tol: float, max_iter: int, goal: float
    ) -> tuple[Model, float]: ...


class Restart(NamedTuple):
    model: Model
    is_resized: bool = False
    """If True, the model's parameters have new shapes, and the history begins again."""


def _resized(point: Point) -> Model | None:
    """The model with resized transitions if the data requires another size, or None."""
    model, frozen = point.model, point.m_step.frozen_by_part(point.model)["transitions"]
    transitions = model.transitions._resized(
        point.statistics.transitions, {*frozen, *frozen.by_entry}
    )
    return None if transitions is None else model.replaced(transitions=transitions)


def _alternatives(point: Point) -> Iterator[Model]:
    """Yield the model with each perturbation of its transitions that changes nothing frozen."""
    model, transitions = point.model, point.model.transitions
    if "transitions" in point.m_step.frozen:
        return
    for other in transitions._perturbations(point.statistics.transitions):
        before, after = transitions._parameter_values(), other._parameter_values()
        frozen = point.m_step.frozen_by_part(model)["transitions"]
        if all(np.array_equal(before[name], after[name]) for name in frozen):
            yield point.m_step.feasible(model.replaced(transitions=other), model)


def _first_better(point: Point, tol: float) -> Point | None:
    """The first alternative that gains more than `tol` for each observation, or None."""
    better = (point.if_over(point.goal(tol), model) for model in _alternatives(point))
    return next(filter(None, better), None)


def at_start(point: Point, settings: Settings, optimise: Optimise) -> Restart | None:
    """A resized or better model to use in place of the starting point, or None."""
    if _resized(point):
        # A rough fit comes first, because it is quick at the small size and gives a better estimate
        # of the size that is needed.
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
    """A restart from a point where the fit seems to have converged, or None if it really has.

    This tries perturbed transitions, then separating identical states, and then resizing. `marks`
    are the states, or the components, that the kernels found to be identical.
    """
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
    """A restart with a resized model, or None. Nothing else can improve on a true maximum."""
    resized = _resized(point)
    return None if resized is None else Restart(resized, True)
