"""The numerical M-step, for a class that defines no `update`.

It takes damped Newton steps, with derivatives by finite differences, and a line search that is
projected onto the declared bounds. The first steps use the curvature of Berndt, Hall, Hall and
Hausman (1974), which follows from the gradients alone. If that is slow, the Hessian takes its
place.

The objective is a weighted sum of *terms*, such as the log-density of one row in one state. A
coordinate's *difference* is the step size of its finite differences.

A likelihood often rises towards an asymptote, as a beta-binomial's does when its concentration
grows. Close to that limit the formula loses its digits to cancellation, and rounding errors look
like gains. Two rules keep the search out of that region: each step has a bounded length, and a
coordinate moves only while what it can gain is well above the rounding noise, which is measured.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import reduce
from typing import Generic, NamedTuple

import numpy as np

from ..data.checks import Array
from .coordinates import Coordinates, P

_MOST_STEPS = 200
_CHANGE = 1e-3  # how much one difference should change a typical term
# That change is at least this share of the term, or rounding would hide the second difference.
_LEAST_RELATIVE_CHANGE = 1e-7
_HUGE_TERM = 1e8
_LONGEST_STEP = 2.0  # in a coordinate with no units, such as a logarithm
_MOST_EXTRAPOLATION = 1000.0  # as a multiple of the M-step's own change
_NOISE_MARGIN = 100.0
_NEGLIGIBLE = 1e-14  # as a share of the largest weight in a row
# The largest change in a term whose square can be summed. LAPACK may hang on an infinity.
_STEEPEST = 1e140


@dataclass(frozen=True, eq=False)
class WeightedRows:
    """Statistics that are the data itself: pieces of rows, each with its posteriors."""

    pieces: tuple[tuple[Array, Array], ...]

    def __add__(self, other: "WeightedRows") -> "WeightedRows":
        return WeightedRows(self.pieces + other.pieces)

    def __rmul__(self, factor: float) -> "WeightedRows":
        return WeightedRows(tuple((rows, factor * weights) for rows, weights in self.pieces))


class _Piece(NamedTuple):
    """Some rows of data, a mask of the terms that enter the objective, and those terms' weights."""

    rows: Array
    is_used: Array
    weights: Array

    @classmethod
    def of(cls, rows: Array, weights: Array) -> "_Piece":
        """A piece without the terms of negligible weight.

        Each such term would otherwise stop the edge of a support from moving past its observation.
        """
        largest = weights.max(tuple(range(1, weights.ndim)), keepdims=True)
        is_used = weights > _NEGLIGIBLE * largest
        return cls(rows, is_used, weights[is_used])


class _Derivatives(NamedTuple):
    """The objective's derivatives along each coordinate, as weighted sums over the terms.

    Distances are in units of the coordinate's difference, so that a tiny scale causes no overflow.
    """

    gradient: Array
    products: Array
    """The outer products of the terms' gradients."""
    curvatures: Array
    """The diagonal of the negative Hessian."""
    squared_curvatures: Array
    weights: Array
    """The weight of the terms that the coordinate changes."""
    sizes: Array
    """The weighted sum of the absolute values of the terms that the coordinate changes."""
    noise: Array
    """The weighted sum of the rounding errors of the terms that the coordinate changes."""
    edges: Array
    """(2, n): whether one difference up, and one down, crosses the edge of the support."""

    @property
    def one_nat(self) -> Array:
        """The distance over which a typical term changes by 1."""
        return np.asarray(np.sqrt(self.weights / self.products.diagonal()))

    @property
    def straight(self) -> Array:
        """The distance over which the slope of a typical term changes by its own size."""
        return np.asarray(np.sqrt(self.products.diagonal() / self.squared_curvatures))

    @property
    def is_level(self) -> Array:
        """Which coordinates are near an asymptote: their slopes change long before the terms do."""
        return ~(self.straight >= self.one_nat / 4)

    @property
    def is_far(self) -> Array:
        """Which coordinates are far from the maximum, so that their curvature is unusable.

        The terms' slopes do not cancel there, and the terms are so large that rounding hides their
        second differences.
        """
        is_sloping = self.gradient**2 > 1e-3 * self.weights * self.products.diagonal()
        return np.asarray(is_sloping & (self.sizes > _HUGE_TERM * self.weights))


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
        self._pieces = [_Piece.of(*piece) for piece in statistics.pieces]
        self.weight = sum(piece.weights.sum() for piece in self._pieces)
        self.least_gain = 1e-13 * self.weight
        size = coordinates.size
        self.low, self.high, self.neutral = np.full((3, size), [[-np.inf], [np.inf], [0.0]])
        self.has_units, self.is_root = np.zeros((2, size), bool)
        for span in coordinates.spans.values():
            self.has_units[span.place] = span.range.has_units
            self.is_root[span.place] = span.range.has_absorbing_bound
            self.neutral[span.place] = span.encode(span.range.neutral(list(span.origin.shape)))
            for limits, bound in (self.low, span.range.low), (self.high, span.range.high):
                if np.isfinite(bound):
                    limits[span.place] = span.encode(np.full(span.origin.shape, bound))

    def _terms(self, vector: Array, piece: _Piece) -> Array:
        try:
            trial = self._coordinates.decode(vector, self._instance)
            return self._log_terms(trial, piece.rows)[piece.is_used]
        except (ValueError, ArithmeticError):  # The class refuses these values.
            return np.full(len(piece.weights), -np.inf)

    def __call__(self, vector: Array) -> float:
        total = sum(self._terms(vector, piece) @ piece.weights for piece in self._pieces)
        return float(total) if np.isfinite(total) else -np.inf

    def derivatives(self, vector: Array, differences: Array) -> _Derivatives:
        each = (self._derivatives_of(piece, vector, differences) for piece in self._pieces)
        return reduce(lambda total, other: _Derivatives(*map(np.add, total, other)), each)

    def _derivatives_of(self, piece: _Piece, vector: Array, differences: Array) -> _Derivatives:
        middle, weights = self._terms(vector, piece), piece.weights
        errors = self._rounding_errors(piece, vector, differences, middle)
        slopes = np.zeros((len(vector), len(weights)))
        curvatures, squares, affected_weights, sizes, noise = np.zeros((5, len(vector)))
        edges = np.zeros((2, len(vector)), bool)
        for n, shift in enumerate(np.diag(differences)):
            changes = []  # At a bound, or at the edge of the support, the difference is one-sided.
            for side, sign in enumerate([1, -1]):
                if self.low[n] <= vector[n] + sign * shift[n] <= self.high[n]:
                    change = sign * (self._terms(vector + sign * shift, piece) - middle)
                    edges[side, n] = not (abs(change) < _STEEPEST).all()
                    if not edges[side, n]:
                        changes.append(change)
            if changes:
                slopes[n], second = (changes[0] + changes[-1]) / 2, changes[-1] - changes[0]
                curvatures[n], squares[n] = second @ weights, second**2 @ weights
                affected = np.where(slopes[n] != 0, weights, 0.0)
                affected_weights[n], sizes[n], noise[n] = (
                    affected.sum(),
                    abs(middle) @ affected,
                    errors @ affected,
                )
        products = (slopes * weights) @ slopes.T
        gradient = slopes @ weights
        return _Derivatives(
            gradient, products, curvatures, squares, affected_weights, sizes, noise, edges
        )

    def _rounding_errors(
        self, piece: _Piece, vector: Array, differences: Array, middle: Array
    ) -> Array:
        """Each term's rounding error, from a second difference too short to show curvature."""
        shift = 1e-5 * differences
        shift[(vector - shift < self.low) | (vector + shift > self.high)] = 0.0
        shift = (vector + shift) - vector  # Both neighbours are then exactly as far away.
        above, below = (self._terms(vector + offset, piece) for offset in (shift, -shift))
        errors = abs(above + below - 2 * middle)
        return np.where(np.isfinite(errors), errors, 0.0) + 1e-16 * abs(middle)

    def negative_hessian(
        self, vector: Array, differences: Array, found: _Derivatives, pairs: Array
    ) -> Array:
        """The negative Hessian in units of the differences, with cross terms only at `pairs`."""
        matrix, middle, shifts = np.diag(found.curvatures), self(vector), np.diag(differences)
        for i, j in pairs:
            shift = shifts[i] + shifts[j]
            joint = 2 * middle - self(vector + shift) - self(vector - shift)
            matrix[i, j] = matrix[j, i] = (joint - matrix[i, i] - matrix[j, j]) / 2
        return matrix


def _longest_steps(
    objective: _Objective[P], vector: Array, differences: Array, found: _Derivatives
) -> Array:
    """How far each coordinate may move in one step, in units of its difference."""
    own_scale = np.fmax(abs(vector) / differences / 2, found.one_nat)
    longest = np.maximum(np.where(objective.has_units, own_scale, 0.0), _LONGEST_STEP / differences)
    # Near an asymptote, a coordinate that is a square root must not step to 0. One that is a
    # logarithm may always change by 1.
    cautious = np.fmax(0.75 * found.straight, np.where(objective.is_root, 0.0, 1 / differences))
    return np.where(found.is_level, np.minimum(cautious, longest), longest)


def _damped_solution(curvature: Array, gradient: Array, longest: Array) -> Array:
    """Newton's step with the curvature made definite, damped to about `longest` in each entry."""
    damping = abs(gradient) / longest
    scales = np.sqrt(abs(curvature.diagonal()) + damping)
    values, vectors = np.linalg.eigh(curvature / scales / scales[:, None])
    definite = (vectors * abs(values)) @ vectors.T + np.diag(damping / scales**2)
    return np.asarray(np.linalg.lstsq(definite, gradient / scales, 1e-12)[0] / scales)


def _line_search(
    objective: _Objective[P],
    vector: Array,
    value: float,
    direction: Array,
    slope: float,
    longest: float,
) -> tuple[Array, float]:
    """A better point within `longest` times the direction, if there is one, and its value."""

    def point(length: float) -> Array:
        return np.clip(vector + length * direction, objective.low, objective.high)

    length = min(1.0, longest)
    reached, shortest = objective(point(length)), 1e-9 * length
    while reached <= value and length > shortest:
        length /= 4
        reached = objective(point(length))
    if reached <= value:
        return vector, value
    # Interpolate by parabolas. If the curvature was wrong, the best length is far from the first.
    for _ in range(50):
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


def _back_from_limits(
    objective: _Objective[P], vector: Array, value: float, found: _Derivatives
) -> tuple[Array, float]:
    """The best point found between an asymptote and the neutral values, and its value.

    An earlier M-step may have taken a coordinate so near an asymptote that rounding hides its
    slope. If no trial is better, the point is `vector` itself.
    """
    best, best_value = vector, value
    for n in np.flatnonzero(found.is_level):
        origin, margin = best, objective.least_gain + 10 * found.noise[n]
        for share in 0.001, 0.03, 0.3, 0.6:
            trial = origin.copy()
            trial[n] += share * (objective.neutral[n] - origin[n])
            if (reached := objective(trial)) > best_value + margin:
                best, best_value = trial, reached
    return best, best_value


def _first_differences(objective: _Objective[P], vector: Array) -> Array:
    differences = np.where(objective.has_units & (vector != 0), 1e-6 * abs(vector), 1e-5)
    return np.minimum(differences, 1e-2 * (objective.high - objective.low))


def _better_differences(
    objective: _Objective[P], vector: Array, differences: Array, found: _Derivatives
) -> Array:
    """Differences that change a typical term by `_CHANGE`, as far as that is safe."""
    information = np.maximum(found.products.diagonal(), abs(found.curvatures))
    change = np.fmax(_CHANGE, _LEAST_RELATIVE_CHANGE * found.sizes / found.weights)
    growth = np.fmin(change * np.sqrt(found.weights / information), 1e3)
    growth[found.edges.all(0)] = 0.0  # Both sides have overflowed, or left the support.
    sizes = np.maximum(abs(vector), _LONGEST_STEP)
    sizes[objective.has_units & (vector == 0)] = 1e30  # A neutral 0 says nothing of the units.
    widest = 1e-2 * np.minimum(sizes, objective.high - objective.low)
    return np.clip(np.maximum(growth, 1e-3) * differences, 1e-13 * abs(vector), widest)


def _maximum(objective: _Objective[P], vector: Array, value: float) -> tuple[Array, float]:
    """Maximise the objective from `vector`, where it equals `value`. Returns a point and value."""
    first_value = value
    differences = _first_differences(objective, vector)
    widest = np.full(len(vector), np.inf)
    for n_steps in range(_MOST_STEPS):
        found, before = objective.derivatives(vector, differences), value
        gradient, longest = found.gradient, _longest_steps(objective, vector, differences, found)
        is_clear = abs(gradient) * np.minimum(found.straight, longest) > _NOISE_MARGIN * found.noise
        room = np.where(gradient > 0, objective.high - vector, vector - objective.low) / differences
        is_at_edge = np.where(gradient > 0, *found.edges)
        room[is_at_edge] = 0.0
        is_free = is_clear & (room >= 1)

        # The Hessian is computed once the steps so far have cost about as much as it does.
        curvature = found.products
        pairs = np.argwhere(np.triu(curvature * np.outer(is_free, is_free), 1))
        if n_steps >= 2 + len(pairs) / len(vector):
            hessian = objective.negative_hessian(vector, differences, found, pairs)
            curvature = hessian if np.isfinite(hessian).all() else curvature
        # Where the curvature is set to 0, a coordinate takes its longest step uphill.
        curvature = curvature * np.outer(~found.is_far, ~found.is_far)

        # A coordinate within one difference of its bound steps onto the bound.
        step = np.where(is_clear & ~is_free, np.sign(gradient) * room, 0.0)
        step[is_free] = _damped_solution(
            curvature[np.ix_(is_free, is_free)], gradient[is_free], longest[is_free]
        )
        slope, noise = float(gradient @ step), found.noise[is_clear].max(initial=0)
        if slope > 1e-6 * min(value - first_value, 1.0) + objective.least_gain + 10 * noise:
            most = float((longest / abs(step))[step != 0].min())
            vector, value = _line_search(objective, vector, value, step * differences, slope, most)

        # A slope that was lost in the noise may still show over a wider difference, and a narrower
        # one lets a coordinate come closer to an edge.
        can_approach = is_at_edge & (abs(gradient) > 1e-8 * found.weights)
        widest[can_approach] = differences[can_approach] / 100
        better = np.minimum(_better_differences(objective, vector, differences, found), widest)
        if value == before and not (can_approach | (~is_clear & (better > 10 * differences))).any():
            vector, value = _back_from_limits(objective, vector, value, found)
            # The first difference is far too wide for the coefficient of a large regressor, and a
            # slope over it may be wrong even in its sign.
            if value == before and (better > differences / 100).all():
                break
        differences = better
    return vector, value


@np.errstate(all="ignore")  # Trial values may be absurd.
def maximised(
    instance: P,
    log_terms: Callable[[P, Array], Array],
    statistics: WeightedRows,
    frozen: Collection[str] = (),
) -> P:
    """The parameters that maximise the weighted sum of log_terms(instance, rows)."""
    instance._require_declared("be fitted with no `update` of its own")
    coordinates = Coordinates(instance, frozen)
    objective = _Objective(instance, coordinates, log_terms, statistics)
    if not coordinates.size or not objective.weight:
        return instance
    first = coordinates.encode(instance)
    if (first_value := objective(first)) == -np.inf:
        for rows, _ in statistics.pieces:  # An error in the class's own code is raised here.
            log_terms(instance, rows)
        raise ValueError(
            f"{type(instance).__name__} rules out some of the data at its starting values. Define "
            "the classmethod `initial`, or fit from a model of your own"
        )
    vector, value = _maximum(objective, first, first_value)
    return coordinates.decode(vector, instance) if value > first_value else instance


@np.errstate(all="ignore")
def moved_off_unbounded(
    instance: P,
    log_terms: Callable[[P, Array], Array],
    statistics: WeightedRows,
    frozen: Collection[str] = (),
) -> P:
    """The instance, moved slightly to a lower objective along each coordinate with no maximum.

    At a maximum, the slopes of the terms cancel. Along these coordinates, every term has the same
    slope, which is not levelling off, and no edge of the support lies ahead.
    """
    coordinates = Coordinates(instance, frozen)
    objective = _Objective(instance, coordinates, log_terms, statistics)
    vector = coordinates.encode(instance)
    differences = _first_differences(objective, vector)
    for _ in range(3):
        found = objective.derivatives(vector, differences)
        uphill = 0.05 * np.sign(found.gradient) * found.one_nat * differences
        differences = _better_differences(objective, vector, differences, found)
    is_unanimous = found.gradient**2 > 0.999 * found.weights * found.products.diagonal()
    result = vector.copy()
    for n in np.flatnonzero(is_unanimous & ~found.is_level):
        ahead = vector.copy()
        ahead[n] += uphill[n]
        if objective(ahead) > -np.inf:
            result[n] -= uphill[n]
    return coordinates.decode(result, instance) if objective(result) > -np.inf else instance


def clipped_extrapolation(trial: P, before: P, updated: P) -> P:
    """`trial`, an extrapolation of the M-step from `before` to `updated`, clipped for safety.

    A user's formula may lose its precision at extreme values, and only the M-step measures that. So
    each coordinate of the trial stays within one longest step of `updated`, and a coordinate that
    the M-step left unchanged keeps its value.
    """
    coordinates = Coordinates(before)
    wanted, first, last = map(coordinates.encode, (trial, before, updated))
    limits = np.full(coordinates.size, _LONGEST_STEP)
    for span in coordinates.spans.values():
        if span.range.has_units:
            limits[span.place] = np.maximum(abs(last[span.place]) / 4, _LONGEST_STEP)
    limits = np.minimum(limits, _MOST_EXTRAPOLATION * abs(last - first))
    allowed = wanted.clip(last - limits, last + limits)
    return trial if np.array_equal(allowed, wanted) else coordinates.decode(allowed, trial)
