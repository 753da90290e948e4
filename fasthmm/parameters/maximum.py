"""The M-step of a class that has none of its own: a numerical maximum.

The method is Berndt, Hall, Hall and Hausman's (1974), whose steps do not depend on units, with a
line search that is projected onto the declared bounds.

A likelihood often rises towards a limit, as a beta-binomial's does when its concentration grows.
Far along, the formula loses its digits to cancellation, and its errors look like gains. Two rules
keep the search out of that region: each step has a bounded length, and a coordinate moves only
while its slope stands clear of the rounding noise, which is measured.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Generic, NamedTuple

import numpy as np

from ..checks import Array
from .coordinates import Coordinates, P

_MOST_STEPS = 200
_DIFFERENCE = 1e-4  # of the change in a coordinate that one observation could just detect
_WIDEST_DIFFERENCE = 1e-2  # of a coordinate's longest step
_LONGEST_STEP = 2.0  # in a coordinate with no units, such as a logarithm
_STEEPEST = 1e140  # change in a term whose square can be summed; LAPACK may hang on an infinity


@dataclass(frozen=True, eq=False)
class WeightedRows:
    """Statistics that are the data itself: pieces of rows, each with its posteriors."""

    pieces: tuple[tuple[Array, Array], ...]

    def __add__(self, other: "WeightedRows") -> "WeightedRows":
        return WeightedRows(self.pieces + other.pieces)

    def __rmul__(self, factor: float) -> "WeightedRows":
        return WeightedRows(tuple((rows, factor * weights) for rows, weights in self.pieces))


class _Derivatives(NamedTuple):
    """Their unit is each coordinate's difference, so that a tiny scale does not overflow them."""

    gradient: Array
    products: Array
    """The weighted outer products of the terms' gradients, which stand in for the curvature."""
    curvatures: Array
    """The true curvature along each coordinate, which is positive at a maximum."""
    noise: Array
    """The rounding error in the terms that each coordinate changes."""


class _Objective(Generic[P]):
    """The sum of weight * log term, as a function of the coordinates."""

    def __init__(
        self,
        instance: P,
        coordinates: Coordinates[P],
        log_terms: Callable[[P, Array], Array],
        statistics: WeightedRows,
    ) -> None:
        self._instance, self._coordinates, self._log_terms = instance, coordinates, log_terms
        self._pieces = [(rows, w > 0, w[w > 0]) for rows, w in statistics.pieces]
        self.weight = sum(weights.sum() for *_, weights in self._pieces)
        self.low, self.high = np.full(coordinates.size, -np.inf), np.full(coordinates.size, np.inf)
        self.has_units = np.zeros(coordinates.size, bool)
        for span in coordinates.spans.values():
            self.has_units[span.place] = span.range.has_units
            for limits, bound in (self.low, span.range.low), (self.high, span.range.high):
                if np.isfinite(bound):
                    limits[span.place] = span.encode(np.full(span.origin.shape, bound))

    def _terms(self, vector: Array, rows: Array, used: Array) -> Array:
        try:
            return self._log_terms(self._coordinates.decode(vector, self._instance), rows)[used]
        except (ValueError, ArithmeticError):  # The class refuses these values.
            return np.full(np.count_nonzero(used), -np.inf)

    def __call__(self, vector: Array) -> float:
        total = sum(self._terms(vector, rows, used) @ w for rows, used, w in self._pieces)
        return float(total) if np.isfinite(total) else -np.inf

    def longest_steps(self, vector: Array) -> Array:
        """A coordinate with units has no natural length, so its own size stands in for one."""
        return np.maximum(np.where(self.has_units, abs(vector), 0.0), _LONGEST_STEP)

    def derivatives(self, vector: Array, differences: Array) -> _Derivatives:
        size = len(vector)
        gradient, curvatures, noise = np.zeros((3, size))
        products = np.zeros((size, size))
        for rows, used, weights in self._pieces:
            scores, middle = np.empty((size, len(weights))), self._terms(vector, rows, used)
            errors = self._rounding_errors(vector, differences, rows, used, middle)
            for n, shift in enumerate(np.diag(differences)):
                changes = [
                    sign * (self._terms(vector + sign * shift, rows, used) - middle)
                    for sign in (1, -1)
                    if self.low[n] <= vector[n] + sign * shift[n] <= self.high[n]
                ]
                # At a bound, or at the edge of the density's support, one side has to do.
                changes = [own for own in changes if (abs(own) < _STEEPEST).all()]
                scores[n] = sum(changes) / max(len(changes), 1)
                if len(changes) == 2:
                    curvatures[n] += (changes[1] - changes[0]) @ weights
                noise[n] += (errors * (scores[n] != 0)) @ weights
            gradient += scores @ weights
            products += (scores * weights) @ scores.T
        return _Derivatives(gradient, products, curvatures, noise)

    def _rounding_errors(
        self, vector: Array, differences: Array, rows: Array, used: Array, middle: Array
    ) -> Array:
        """For each term, a second difference over so short a distance that only noise is in it."""
        shift = 1e-4 * differences
        shift[(vector - shift < self.low) | (vector + shift > self.high)] = 0.0
        shift = (vector + shift) - vector  # Both neighbours are then exactly as far away.
        above, below = (self._terms(vector + own, rows, used) for own in (shift, -shift))
        errors = abs(above + below - 2 * middle)
        return np.where(np.isfinite(errors), errors, 0.0) + 1e-15 * abs(middle)


def _newton_step(found: _Derivatives, is_moved: Array) -> Array:
    """The step of the coordinates that move, in units of their differences."""
    products, curvatures = found.products[np.ix_(is_moved, is_moved)], found.curvatures[is_moved]
    scales = np.sqrt(products.diagonal())
    correlations = products / scales / scales[:, None]
    # The products mislead where one outlier makes them up, or far from the maximum.
    is_curved = curvatures > 10 * found.noise[is_moved]
    is_misled = is_curved & (abs(np.log10(curvatures / scales**2)) > 1)
    correlations[is_misled] = correlations[:, is_misled] = 0.0
    correlations[is_misled, is_misled] = 1.0
    scales[is_misled] = np.sqrt(curvatures[is_misled])
    step = np.zeros(len(is_moved))
    solution = np.linalg.lstsq(correlations, found.gradient[is_moved] / scales, 1e-10)[0]
    step[is_moved] = solution / scales
    return step


def _line_search(
    objective: _Objective[P], vector: Array, value: float, direction: Array, slope: float
) -> tuple[Array, float]:
    """A better point along the direction, if there is one, and its value."""

    def point(length: float) -> Array:
        return np.clip(vector + length * direction, objective.low, objective.high)

    limits = objective.longest_steps(vector) / abs(direction)
    length, longest = min(1.0, limits.min()), limits[~objective.has_units].min(initial=np.inf)
    reached, shortest = objective(point(length)), 1e-9 * length
    while reached <= value and length > shortest:
        length /= 4
        reached = objective(point(length))
    if reached <= value:
        return vector, value
    for _ in range(50):  # The parabola's maximum is far away if the curvature was wrong.
        shortfall = slope * length - (reached - value)
        factor = slope * length / (2 * shortfall) if shortfall > 0 else np.inf
        factor = min(factor, 4.0, longest / length)
        if abs(factor - 1) < 0.1:
            break
        further = objective(point(factor * length))
        if further <= reached:
            break
        length, reached = factor * length, further
    return point(length), reached


def _better_differences(
    objective: _Objective[P], vector: Array, differences: Array, found: _Derivatives
) -> Array:
    """Differences that change a typical term by `_DIFFERENCE`, as far as that is safe."""
    information = np.maximum(found.products.diagonal(), abs(found.curvatures))
    growth = np.clip(_DIFFERENCE * np.sqrt(objective.weight / information), 1e-2, 1e3)
    widest = np.minimum(objective.longest_steps(vector), objective.high - objective.low)
    return np.clip(growth * differences, 1e-13 * abs(vector), _WIDEST_DIFFERENCE * widest)


@np.errstate(all="ignore")  # Trial values may be absurd.
def maximised(
    instance: P,
    log_terms: Callable[[P, Array], Array],
    statistics: WeightedRows,
    frozen: Collection[str] = (),
) -> P:
    """The parameters that maximise the weighted sum of log_terms(instance, rows)."""
    instance.require_declared("be fitted with no `update` of its own")
    coordinates = Coordinates(instance, frozen)
    objective = _Objective(instance, coordinates, log_terms, statistics)
    if not coordinates.size or not objective.weight:
        return instance
    vector = coordinates.encode(instance)
    value = first_value = objective(vector)
    if value == -np.inf:
        for rows, _ in statistics.pieces:  # An error in the class's own code is the likelier cause.
            log_terms(instance, rows)
        raise ValueError(
            f"{type(instance).__name__} rules out some of the data at its starting values. Define "
            "the classmethod `initial`, or fit from a model of your own"
        )
    differences = np.where(objective.has_units & (vector != 0), 1e-6 * abs(vector), 1e-5)
    differences = np.minimum(differences, _WIDEST_DIFFERENCE * (objective.high - objective.low))
    for _ in range(_MOST_STEPS):
        found, before = objective.derivatives(vector, differences), value
        is_clear = (abs(found.gradient) > found.noise) & (found.products.diagonal() > 0)
        room = np.where(found.gradient > 0, objective.high - vector, vector - objective.low)
        is_blocked = is_clear & (room < differences)
        step = _newton_step(found, is_clear & ~is_blocked)
        step[is_blocked] = (np.sign(found.gradient) * room / differences)[is_blocked]
        slope = float(found.gradient @ step)
        if slope > 1e-6 * min(value - first_value, 1.0) + 1e-13 * objective.weight:
            vector, value = _line_search(objective, vector, value, step * differences, slope)
        better = _better_differences(objective, vector, differences, found)
        # A slope that was lost in the noise may still show over a wider difference.
        if value == before and not (~is_clear & (better > 10 * differences)).any():
            break
        differences = better
    return coordinates.decode(vector, instance) if value > first_value else instance
