"""Computing standard errors, and finding the parameters that cannot have one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...data.checks import Array
from ...data.sources import Source
from ...inference import Model
from ...inference.expectation import e_step
from ...parameters.coordinates import Span
from ...parameters.ranges import RANGES, Range
from ...statistics import Statistics
from ..diagnosis import warn
from ..mstep import MStep
from ..optimiser import optimised
from ..point import Point
from ..printing import prior_notes
from ..space import Space
from .chart import LocalCoordinates
from .delta import DeltaMethod
from .information import observed_information
from .report import Details, Estimate, Uncertainty
from .rows import free_rows

MAX_PARAMETERS = 3000

_POLISHING = 60  # the most iterations spent on reaching the exact maximum
_NEARLY_NONE = 1e-4  # An expected count under this puts a parameter on its boundary.


def assess(
    model: Model, source: Source, m_step: MStep, as_hmm: Callable[[Model], Any]
) -> Uncertainty:
    """The standard errors of a fitted model, with a warning if it is not at a maximum."""
    frozen = m_step.frozen
    for part, instance in model.parts.items():
        if part not in frozen:
            instance._require_declared("have standard errors")
    if (n := m_step.count_free(model)) > MAX_PARAMETERS:
        raise ValueError(
            f"the fit has {n:,} free parameters, and the limit for standard errors is "
            f"{MAX_PARAMETERS:,}. Refit with some of them frozen, or use fit.bootstrap"
        )
    maximum, statistics, gain = _polished(model, source, m_step)
    space = Space(maximum, m_step, statistics)
    counts, is_held, at_bounds = space.counts(statistics), np.zeros(space.size, bool), {}
    for part, name, span, place in space.spans():
        is_on_bound = span.gather(span.range.room(span.origin)) * counts[place] < _NEARLY_NONE
        # The parameters of a state with no data are not identified, rather than on a boundary.
        is_on_bound &= counts[place] > 100 * _NEARLY_NONE
        is_held[place] = is_on_bound | span.gather(span.range.spare(span.origin))
        at_bounds[model.public_name(part, name)] = _bound_entries(span, is_on_bound)
    chart = LocalCoordinates(maximum, statistics, source, m_step, space, np.flatnonzero(~is_held))
    information = observed_information(chart)
    # The optimiser may have stalled, so the gain that the curvature predicts is checked too.
    if max(gain, information.gain) > _negligible_gain(statistics.n_observations):
        warn(
            "the fit stopped short of a maximum, so the standard errors are only approximate. The "
            f"log-likelihood can still increase by about {max(gain, information.gain):.3g}. "
            "Continue the fit with fit.model.fit(x, tol=1e-12), and call uncertainty on the result"
        )

    delta, estimates = DeltaMethod(chart.neighbourhood, information), {}
    ranges = _ranges(model)
    found = delta.of(partial(_reported, ranges=ranges, near=_reported(maximum)))
    for name, values in _reported(model).items():
        root, is_unidentified = found[name]
        is_on_bound = at_bounds.get(name, np.zeros(values.shape, bool))
        estimates[name] = Estimate(values, ranges[name], root, is_on_bound, is_unidentified)
    # The estimates lie about sqrt(2 * gain) standard errors from the exact maximum.
    digits = 3 if gain + information.gain < 1e-4 else 2
    details = Details(
        free_rows(model, m_step), digits, prior_notes(model, m_step), model, delta, as_hmm
    )
    return Uncertainty(estimates, details)


def _negligible_gain(n_observations: float) -> float:
    return 0.05 + 1e-6 * n_observations


def _polished(model: Model, source: Source, m_step: MStep) -> tuple[Model, Statistics, float]:
    """The exact maximum near the model, its statistics, and its gain over the model.

    Boundaries and flat directions can be detected reliably only at the exact maximum. If the model
    is far from a maximum, the result is the model itself, its statistics, and a lower bound on the
    gain from further iterations.
    """
    given = Point.of(model, source, m_step)
    goal = given.objective + _negligible_gain(given.statistics.n_observations)
    maximum, objective = optimised(model, source, m_step, 1e-15, _POLISHING, goal)
    if objective > goal:
        return model, given.statistics, objective - given.objective
    return maximum, e_step(maximum, source), objective - given.objective


def _bound_entries(span: Span, is_on_bound: Array) -> Array:
    """The mask `is_on_bound` of the free coordinates, in the shape of the parameter.

    If all the other entries of a distribution are 0, the entry that is 1 is on a bound too.
    """
    free = np.ones(span.origin.shape, bool) if span.free is None else span.free
    found = np.zeros(free.shape, bool)
    found[free] = is_on_bound
    # An entry that depends only on boundary entries is on a boundary too.
    if span.basis is not None:
        is_moved = span.basis[:, ~is_on_bound].any(1)
        return np.reshape(span.basis.any(1) & ~is_moved, free.shape)
    if span.range.is_distribution and span.range.row_bounds is None:
        is_alone = (free & ~found).sum(-1, keepdims=True) == 1
        found |= free & is_alone & found.any(-1, keepdims=True)
    return found


def _ranges(model: Model) -> dict[str, Range]:
    found = {"start": RANGES["distribution"]}
    for part in model.parts:
        found |= {
            model.public_name(part, name): own.range
            for name, own in model.parts[part].parameters.items()
        }
    return found


def _reported(
    model: Model, ranges: dict[str, Range] | None = None, near: dict[str, Array] | None = None
) -> dict[str, Array]:
    """The parameters as the user sees them, by name. Angles lie within pi of those of `near`."""
    found = {"start": model.start_probs}
    for part in model.parts:
        for name, values in model.parts[part]._parameter_values().items():
            found[model.public_name(part, name)] = values
    # The stored matrix is conditional on the sequence not ending, unlike the one that users see.
    if model.transitions._is_dense_matrix:
        found["transitions"] = model.transitions._as_given()
    if ranges and near:
        return {name: ranges[name].unwrapped(own, near[name]) for name, own in found.items()}
    return found
