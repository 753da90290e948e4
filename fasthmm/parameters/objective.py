"""The objective of the numerical M-step, and its derivatives by finite differences.

The objective is a weighted sum of *terms*, such as the log-density of one row in one state. A
coordinate's *difference* is the step size of its finite differences.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple

import numpy as np

from ..data.checks import Array, read_only
from .coordinates import Coordinates, P
from .scalable import Scalable

LONGEST_STEP = 2.0  # This limit applies to a coordinate with no units, such as a logarithm.
_CHANGE = 1e-3  # One difference should change a typical term by this much.
# That change is at least this share of the term, or rounding would hide the second difference.
_LEAST_RELATIVE_CHANGE = 1e-7
_HUGE_TERM = 1e8
# A term is ignored if its weight is under this fraction of the largest weight in its row.
_NEGLIGIBLE = 1e-14
# The largest change in a term whose square can be summed. LAPACK may hang on an infinity.
_STEEPEST = 1e140


class Rows(NamedTuple):
    """Some rows of data, and the weights of their terms, whose second axis is the state."""

    values: Array
    weights: Array
    terms: Array | None = None
    """The terms under the parameters of `scored_by`, if the E-step has computed them already."""
    scored_by: object = None


@dataclass(frozen=True, eq=False)
class WeightedRows(Scalable):
    """Statistics that are the data itself: pieces of rows, each with its posteriors."""

    pieces: tuple[Rows, ...]

    @classmethod
    def of(cls, values: Array, weights: Array) -> "WeightedRows":
        return cls((Rows(values, weights),))

    @classmethod
    def copy_of(cls, values: Array, weights: Array) -> "WeightedRows":
        """Statistics that stay valid if the caller reuses its arrays, as a generator may."""
        return cls.of(read_only(np.array(values)), np.array(weights))

    def with_terms(self, terms: Array, scored_by: object) -> "WeightedRows":
        """The statistics of one piece, with its terms. That saves the M-step one evaluation."""
        (rows,) = self.pieces
        return WeightedRows((rows._replace(terms=terms, scored_by=scored_by),))

    def __add__(self, other: "WeightedRows") -> "WeightedRows":
        return WeightedRows(self.pieces + other.pieces)

    def __rmul__(self, factor: float) -> "WeightedRows":
        return WeightedRows(
            tuple(own._replace(weights=factor * own.weights) for own in self.pieces)
        )

    def __setstate__(self, state: dict[str, tuple[Rows, ...]]) -> None:
        # Version 0.2 pickled each piece as a plain pair.
        vars(self).update(pieces=tuple(Rows(*own) for own in state["pieces"]))


def _by_state(table: Array) -> Array:
    """A view of terms or weights with a row for each state."""
    table = np.atleast_2d(table)
    return table.swapaxes(0, 1).reshape(table.shape[1], -1)


def _row_dots(a: Array, b: Array) -> Array:
    return np.asarray((a[:, None] @ b[:, :, None]).ravel())


class _Piece(NamedTuple):
    """`Rows` with a mask of the terms that enter the objective. Both have a row for each state."""

    rows: Rows
    is_used: Array

    @classmethod
    def of(cls, rows: Rows) -> "_Piece":
        """A piece without the terms of negligible weight.

        Each such term would otherwise stop the edge of a support from moving past its observation.
        """
        if rows.weights.ndim == 1:
            return cls(rows, _by_state(rows.weights > 0))
        by_row = np.moveaxis(rows.weights, 0, -1).copy()  # NumPy reduces a short last axis slowly.
        is_used = by_row > _NEGLIGIBLE * by_row.max(tuple(range(by_row.ndim - 1)))
        return cls(rows, _by_state(np.moveaxis(is_used, -1, 0)))

    def used(self, table: Array) -> Array:
        """A copy of terms or weights with a row for each state, and 0 for the unused terms."""
        result = np.zeros(self.is_used.shape)
        np.copyto(result, _by_state(table), where=self.is_used)
        return result


class Derivatives(NamedTuple):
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
    edges: Array
    """(2, n): whether one difference up, and one down, crosses the edge of the support."""
    noise: Array
    """The weighted sum of the rounding errors of the terms that the coordinate changes."""

    @property
    def one_nat(self) -> Array:
        """The distance over which a typical term changes by 1."""
        return np.asarray(np.sqrt(self.weights / self.products.diagonal()))

    @property
    def linear_distance(self) -> Array:
        """The distance over which the slope of a typical term changes by its own size."""
        return np.asarray(np.sqrt(self.products.diagonal() / self.squared_curvatures))

    @property
    def is_near_asymptote(self) -> Array:
        """Which coordinates are near an asymptote: their slopes change long before the terms do."""
        return ~(self.linear_distance >= self.one_nat / 4)

    @property
    def is_far(self) -> Array:
        """Which coordinates are far from the maximum, so that their curvature is unusable.

        The terms' slopes do not cancel there, and the terms are so large that rounding hides their
        second differences.
        """
        is_sloping = self.gradient**2 > 1e-3 * self.weights * self.products.diagonal()
        return np.asarray(is_sloping & (self.sizes > _HUGE_TERM * self.weights))


class Objective(Generic[P]):
    """The sum of weight * term, as a function of the coordinates."""

    def __init__(
        self,
        instance: P,
        coordinates: Coordinates[P],
        log_terms: Callable[[P, Array], Array],
        statistics: WeightedRows,
    ) -> None:
        self._instance, self._coordinates, self._log_terms = instance, coordinates, log_terms
        self._pieces = [_Piece.of(rows) for rows in statistics.pieces]
        self._weights = [piece.used(piece.rows.weights) for piece in self._pieces]
        self.origin = coordinates.encode(instance)
        self.weight = sum(weights.sum() for weights in self._weights)
        self.least_gain = 1e-13 * self.weight
        size = coordinates.size
        self.low, self.high = np.full(size, -np.inf), np.full(size, np.inf)
        self.has_units, self.is_root = coordinates.has_units, np.zeros(size, bool)
        for span in coordinates.spans.values():
            self.is_root[span.place] = span.range.has_absorbing_bound
            for limits, bound in (self.low, span.range.low), (self.high, span.range.high):
                if np.isfinite(bound):
                    limits[span.place] = span.encode(np.full(span.origin.shape, bound))

    @property
    def neutral(self) -> Array:
        """The coordinates of the uninformative values."""
        spans = self._coordinates.spans.values()
        return np.concatenate([own.encode(own.range.neutral([*own.origin.shape])) for own in spans])

    def has_data(self, groups: Array) -> Array:
        """Which coordinates belong to a state whose terms have some weight."""
        is_visited = sum(weights.sum(1) for weights in self._weights) > 0
        return (
            np.bincount(groups[:, is_visited].ravel() + 1, minlength=len(self.origin) + 1)[1:] > 0
        )

    def _terms(self, vector: Array, piece: _Piece) -> Array:
        values, _, known, scored_by = piece.rows
        if vector is self.origin and scored_by is self._instance and known is not None:
            return piece.used(known)
        try:
            trial = self._coordinates.decode(vector, self._instance)
            return piece.used(self._log_terms(trial, values))
        except (ValueError, ArithmeticError):  # The class rejects these values.
            return np.where(piece.is_used, -np.inf, 0.0)

    def __call__(self, vector: Array) -> float:
        pairs = zip(self._pieces, self._weights)
        total = sum(np.vdot(self._terms(vector, piece), weights) for piece, weights in pairs)
        return float(total) if np.isfinite(total) else -np.inf

    def worst_term(self) -> tuple[float, Array]:
        """Return the term of the greatest magnitude at the origin, where NaN counts as infinite.

        The second result is its row. An error in the class's own code is raised here.
        """
        worst = []
        for piece in self._pieces:
            if piece.is_used.any():
                rows = piece.rows.values
                terms = piece.used(self._log_terms(self._instance, rows))
                at = np.unravel_index(abs(terms).argmax(), terms.shape)  # This finds NaN first.
                worst.append((float(terms[at]), rows[at[1] * len(rows) // terms.shape[1]]))
        return worst[np.abs([term for term, _ in worst]).argmax()]

    def derivatives(
        self, vector: Array, differences: Array, groups: Array | None = None
    ) -> Derivatives:
        """The derivatives, from two evaluations for each group of coordinates that move together.

        `groups[g, k]` is the coordinate of group g that is taken to change the terms of state k, or
        -1 for none. Without groups, each coordinate moves alone, and the noise is measured too.
        """
        n, measures_noise = len(vector), groups is None
        if groups is None:
            groups = np.arange(n)[:, None].repeat(len(self._weights[0]), 1)
        # The index -1 selects a last entry, which is dropped.
        sums, products, edges = (
            np.zeros((6, n + 1)),
            np.zeros((n + 1, n + 1)),
            np.zeros((2, n + 1), bool),
        )
        for piece, weights in zip(self._pieces, self._weights):
            middle, slopes = self._terms(vector, piece), np.empty((len(groups), *weights.shape))
            errors = (
                self._rounding_errors(piece, vector, differences, middle)
                if measures_noise
                else None
            )
            for group, slope in zip(groups, slopes):
                above, below = (
                    self._change(piece, vector, middle, sign * differences, group, edges[side])
                    for side, sign in enumerate([1, -1])
                )
                # At a bound, or at the edge of the support, the difference is one-sided.
                if above is None:
                    above = np.zeros(middle.shape) if below is None else -below
                below = -above if below is None else below
                slope[:], second = (above - below) / 2, -(above + below)
                affected = weights * (slope != 0)
                by_state = (
                    _row_dots(slope, weights),
                    _row_dots(second, weights),
                    _row_dots(second**2, weights),
                    affected.sum(1),
                    _row_dots(abs(middle), affected),
                    np.zeros(len(group)) if errors is None else _row_dots(errors, affected),
                )
                np.add.at(sums.T, group, np.transpose(by_state))
            for state, own in enumerate(groups.T):
                block = (slopes[:, state] * weights[state]) @ slopes[:, state].T
                products[own[:, None], own] += block
            del slopes, slope  # Otherwise two pieces' slopes would be in memory at once.
        gradient, curvatures, squares, weights, sizes, noise = sums[:, :n]
        return Derivatives(
            gradient, products[:n, :n], curvatures, squares, weights, sizes, edges[:, :n], noise
        )

    def _change(
        self, piece: _Piece, vector: Array, middle: Array, shifts: Array, group: Array, edges: Array
    ) -> Array | None:
        """Return the change in the terms when a group of coordinates moves by its shifts.

        The result is None if the move crosses a bound or the edge of the support. In the second
        case, the group is also marked in `edges`.
        """
        moved, group = vector.copy(), group[group >= 0]
        moved[group] += shifts[group]
        if not ((self.low <= moved) & (moved <= self.high))[group].all():
            return None
        change = self._terms(moved, piece)
        change -= middle
        if max(change.max(initial=0), -change.min(initial=0)) < _STEEPEST:
            return change
        edges[group] = True
        return None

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
        self, vector: Array, differences: Array, found: Derivatives, pairs: Array
    ) -> Array:
        """The negative Hessian in units of the differences, with cross terms only at `pairs`."""
        matrix, middle, shifts = np.diag(found.curvatures), self(vector), np.diag(differences)
        for i, j in pairs:
            shift = shifts[i] + shifts[j]
            joint = 2 * middle - self(vector + shift) - self(vector - shift)
            matrix[i, j] = matrix[j, i] = (joint - matrix[i, i] - matrix[j, j]) / 2
        return matrix


def longest_steps(
    objective: Objective[P], vector: Array, differences: Array, found: Derivatives
) -> Array:
    """How far each coordinate may move in one step, in units of its difference."""
    own_scale = np.fmax(abs(vector) / differences / 2, found.one_nat)
    longest = np.maximum(np.where(objective.has_units, own_scale, 0.0), LONGEST_STEP / differences)
    # Near an asymptote, a coordinate that is a square root must not step to 0. One that is a
    # logarithm may always change by 1.
    cautious = np.fmax(
        0.75 * found.linear_distance, np.where(objective.is_root, 0.0, 1 / differences)
    )
    return np.where(found.is_near_asymptote, np.minimum(cautious, longest), longest)


def damped_solution(curvature: Array, gradient: Array, longest: Array) -> Array:
    """Newton's step with the curvature made definite, damped to about `longest` in each entry."""
    damping = abs(gradient) / longest
    scales = np.sqrt(abs(curvature.diagonal()) + damping)
    values, vectors = np.linalg.eigh(curvature / scales / scales[:, None])
    definite = (vectors * abs(values)) @ vectors.T + np.diag(damping / scales**2)
    return np.asarray(np.linalg.lstsq(definite, gradient / scales, 1e-12)[0] / scales)


def first_differences(objective: Objective[P], vector: Array) -> Array:
    differences = np.where(objective.has_units & (vector != 0), 1e-6 * abs(vector), 1e-5)
    return np.minimum(differences, 1e-2 * (objective.high - objective.low))


def better_differences(
    objective: Objective[P], vector: Array, differences: Array, found: Derivatives
) -> Array:
    """Differences that change a typical term by `_CHANGE`, as far as that is safe."""
    information = np.maximum(found.products.diagonal(), abs(found.curvatures))
    change = np.fmax(_CHANGE, _LEAST_RELATIVE_CHANGE * found.sizes / found.weights)
    growth = np.fmin(change * np.sqrt(found.weights / information), 1e3)
    growth[found.edges.all(0)] = 0.0  # Both sides have overflowed, or left the support.
    sizes = np.maximum(abs(vector), LONGEST_STEP)
    # A starting value of 0 gives no information about the units.
    sizes[objective.has_units & (vector == 0)] = 1e30
    widest = 1e-2 * np.minimum(sizes, objective.high - objective.low)
    return np.clip(np.maximum(growth, 1e-3) * differences, 1e-13 * abs(vector), widest)
