"""Separating identical states, which is how a fit leaves a saddle point.

The kernels find such states: see kernels/fitting/escapes.py.
"""

import math
from functools import partial

import numpy as np

from ..data.checks import Array
from ..data.sources import Batch
from ..emissions import Emission
from ..emissions.base import checked_log_density
from ..inference import Model
from ..kernels.fitting.escapes import IDENTICAL
from ..parameters import Coordinates
from .collapse import is_on_a_floor
from .point import Point

_PERTURBATION = 0.5  # How far a state is perturbed, in standard errors from one observation.
_LOOKED_AT = 4096  # How many steps `_refitted` uses.


def perturbed(
    emission: Emission,
    units: dict[str, Array],
    frozen: frozenset[str],
    marks: Array,
    axes: tuple[str, ...],
    rng: np.random.Generator,
) -> Emission | None:
    """The emission with noise added to the marked states, or None if they have nothing free.

    `axes` are the leading axes of the parameters to perturb: ("K",) for states, or ("K", "C") for
    the components of a mixture, whose weights are left alone.
    """
    spreads, values = {}, emission._parameter_values()
    for name, declared in emission.parameters.items():
        is_weights = len(axes) > 1 and declared.axes == axes and declared.range.is_distribution
        if declared.axes[: len(axes)] == axes and not is_weights:
            spread = np.full(values[name].shape, declared.range.spread) * units.get(name, 1.0)
            spreads[name] = spread.reshape(math.prod(spread.shape[: len(axes)]), -1)
    coordinates = Coordinates(emission, frozen)
    if not (names := sorted(spreads.keys() & coordinates.spans.keys())):
        return None
    vector = coordinates.encode(emission)
    size = _PERTURBATION / math.sqrt(sum(scale.shape[1] for scale in spreads.values()))
    for name in names:
        span, scale = coordinates.spans[name], spreads[name]
        noise = size * rng.standard_normal(scale.shape) * scale * marks[: len(scale), None]
        vector[span.place] += span.gather(noise.reshape(span.origin.shape))
    return coordinates.decode(vector, emission)


def _have_identical_densities(log_densities: Array) -> Array:
    """Which states have nearly the log-densities (T, K) of another."""
    by_state = log_densities.T
    distances = np.array([((by_state - row) ** 2).mean(1) for row in by_state])
    return np.asarray((distances < IDENTICAL**2).sum(1) > 1)


def _refitted(emission: Emission, index: int, batch: Batch) -> Emission | None:
    """Separate the identical states of an emission that declares no parameters.

    The states are compared by their log-densities. One M-step then gives each identical state
    weights that favour a different part of the range of the data's first column. The result is None
    if no states are identical.
    """
    x = emission._inputs(batch.sequences)[:_LOOKED_AT].astype(np.float64)
    logs = checked_log_density(emission, x).clip(-1e6)
    if not (marks := _have_identical_densities(logs)).any():
        return None
    weights = np.exp(logs - logs.max(1, keepdims=True)) + 1e-3
    ranks = np.argsort(np.argsort(x[:, 0])) / len(x)
    weights[:, marks] *= np.exp(np.outer(ranks - 0.5, np.linspace(-2, 2, marks.sum())))
    return emission.update(emission.statistics(x, weights / weights.sum(1, keepdims=True)))


def separated(point: Point, marks: Array | None, of_components: bool) -> Model | None:
    """The model with its identical states perturbed, or None if it has none that may change.

    `marks` says which states, or which components, the kernels found to be identical.
    """
    model, statistics, source, m_step = point
    emission, frozen = model.emission, m_step.frozen_by_part(model)["emission"]
    if "emission" in m_step.frozen or (emission._is_declared and marks is None):
        return None
    if is_on_a_floor(*point):
        return None  # A perturbation could take a variance under the floor.
    if emission._is_declared and marks is not None:
        axes = ("K", "C") if of_components else ("K",)
        units, rng = emission._units(statistics.emission), np.random.default_rng(0)
        other = perturbed(emission, units, frozen, marks, axes, rng)
    else:
        other = None if frozen else source.first(partial(_refitted, emission), model.schema)
    return None if other is None else model.replaced(emission=other)
