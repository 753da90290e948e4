"""The statistics of a softmax regression for each state, and a step that is sure to gain.

No statistics of bounded size determine the exact maximum. These hold the objective's gradient and
curvature at one point, and the range of each covariate. A step that changes no difference of two
logits by more than R multiplies the curvature by at most exp(R) (Bach, 2010, "Self-concordant
analysis for logistic regression"), which bounds the gain from below. Near the maximum, the step is
Newton's.

That guarantee makes the step very short when a covariate is skewed or a slope is steep. A fit
therefore also takes quasi-Newton steps from the exact gradient, and checks each against the data.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..data.checks import Array
from ..data.packed import PackedSequences
from ..parameters.preconditioner import Preconditioner
from ..parameters.whitening import cholesky_in_order, recentring, whitening_matrix

_CONSTANT = 1e-13  # of a covariate's size: a range under this is rounding
_FARTHEST, _LARGE, _HUGE = 1e5, 1e6, 1e150  # see _refuse_fill_values
_RIDGES = np.array([1e-13, 1e-9, 1e-6, 1e-4, 1e-2])[:, None, None]  # of the total curvature
_SAMPLE = 2000  # values of a covariate, from which its quantiles are taken
_GROWTH = 4.0  # a preconditioned step is at most this many times the size of the coefficients
_LEAST_INFORMATION = 1e-8  # for each transition in the data, about the coefficients' own size
_ROUNDING = 1e-11  # a bound on the relative error of the summed information


class _SpreadFields(NamedTuple):
    n: float
    low: Array
    high: Array
    means: Array
    covariance: Array
    n_rows: int = 0
    """How many transitions there are, whereas `n` adds up their weights."""
    bulk: Array = np.empty((3, 0))
    """(3, C): the low end, the median and the high end of each covariate, less its tails."""


class Spread(_SpreadFields):
    """The range, moments and quantiles of the covariates of `n` transitions.

    This subclass exists because a NamedTuple itself cannot have cached properties.
    """

    @classmethod
    def of(cls, covariates: Array, weights: Array | None = None) -> "Spread":
        columns = np.ascontiguousarray(covariates.T, np.float64)
        if not covariates.size:
            zeros = np.zeros(len(columns))
            return cls(0, zeros, zeros, zeros, np.diag(zeros), 0, np.stack([zeros] * 3))
        for n, column in enumerate(columns):
            _refuse_fill_values(n, column)
        means = np.average(columns, 1, weights)
        total = len(covariates) if weights is None else weights.sum()
        deviations = columns - means[:, None]
        weighted = deviations if weights is None else deviations * weights
        covariance = weighted @ deviations.T / total
        low, high = columns.min(1), columns.max(1)
        bulk = np.array([_bulk(*each) for each in zip(columns, low, high)]).T
        return cls(total, low, high, means, covariance, len(covariates), bulk)

    def joined(self, other: "Spread") -> "Spread":
        if not (self.n and other.n):
            return self if self.n else other
        share, gap = other.n / (self.n + other.n), other.means - self.means
        # The bulk must span both, since a covariate may vary only from one batch to the next.
        (low, median, high), (other_low, other_median, other_high) = self.bulk, other.bulk
        median = median + share * (other_median - median)
        bulk = np.stack([np.minimum(low, other_low), median, np.maximum(high, other_high)])
        return Spread(
            self.n + other.n,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.means + share * gap,
            (1 - share) * (self.covariance + share * np.outer(gap, gap)) + share * other.covariance,
            self.n_rows + other.n_rows,
            bulk,
        )

    @property
    def varies(self) -> Array:
        return self.high - self.low > _CONSTANT * abs(self.means)

    @property
    def scales(self) -> Array:
        """The standard deviations, with exactly 0 for a constant covariate."""
        return np.sqrt(self.covariance.diagonal()) * self.varies

    @cached_property
    def is_independent(self) -> Array:
        """Whether each covariate is more than a constant plus a combination of earlier ones."""
        return (cholesky_in_order(self.means, self.covariance).diagonal() > 0) & self.varies

    @cached_property
    def _whitening(self) -> Array:
        return whitening_matrix(self.means, self.covariance)

    def whitening(self, centres: Array | float = 0.0) -> Array:
        """The matrix that takes coefficients on [1, covariates - centres] to whitened ones."""
        matrix = self._whitening.copy()
        matrix[1:, 0] -= centres
        return matrix


def _bulk(column: Array, low: float, high: float) -> tuple[float, float, float]:
    """Return the low end, the median and the high end of a covariate, without its tails.

    Each end drops a tenth of the values on its own side of the median, so that an indicator's rare
    1 is kept.
    """
    sample = np.sort(column[:: len(column) // _SAMPLE + 1])
    median = sample[len(sample) // 2]
    below, above = sample[sample < median], sample[sample > median]
    return (
        below[len(below) // 10] if len(below) else low,
        median,
        above[-1 - len(above) // 10] if len(above) else high,
    )


def _refuse_fill_values(n: int, column: Array) -> None:
    """Raise if covariate n has a value so extreme that it is probably a fill value.

    The other values would be lost to rounding in the sums, and the fit would stall.
    """
    worst = column[abs(column).argmax()]
    if abs(worst) < _LARGE:
        return
    trimmed = min(len(column) // 100 + 1, (len(column) - 1) // 2)
    low, high = np.sort(column)[[trimmed, -1 - trimmed]]
    if abs(worst) > _HUGE or 0 < high - low < max(low - worst, worst - high) / _FARTHEST:
        raise ValueError(
            f"covariates has {worst:g} in column {n}, where nearly all lie from {low:g} to "
            f"{high:g}, which is too far out to fit. If it is a fill value, fill the gap with a "
            "likely one. If not, take that covariate's logarithm, or clip it"
        )


_spreads: WeakKeyDictionary[PackedSequences, tuple[Array | None, Spread]] = WeakKeyDictionary()


def spread_of(sequences: PackedSequences, weights: Array | None) -> Spread:
    """Return the `Spread` of the covariates. It is cached, as it costs more than an E-step."""
    known = _spreads.get(sequences)
    if known is None or known[0] is not weights:
        assert sequences.covariates is not None
        shares = (np.ones(len(sequences)) if weights is None else weights).repeat(sequences.lengths)
        shares[sequences.first_rows] = 0
        spread = Spread.of(sequences.covariates[shares > 0], shares[shares > 0])
        known = _spreads[sequences] = weights, spread
    return known[1]


def _block_diagonal(n: int, block: Array) -> Array:
    return (np.eye(n)[:, None, :, None] * block[:, None]).reshape(n * len(block), -1)


@dataclass(frozen=True, eq=False)
class SoftmaxStatistics:
    """The expected log-probability of the transitions, to second order about `coefficients`.

    Derivatives are for the F features [1, covariates - centres]. Centring keeps the sums precise.
    """

    moves: Array
    """(K, K): the expected number of each transition."""
    gradient: Array
    """(K, K, F): the first derivative by each transition's coefficients."""
    couplings: Array
    """(K, K, K, F, F): the second derivative by two different transitions out of one state."""
    coefficients: Array
    """(K, K, F): the point of the expansion, with 0 for a forbidden transition."""
    centres: Array
    spread: Spread

    __array_ufunc__ = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        spread = state["spread"]
        if spread.covariance.ndim == 1:  # older pickles hold the variances, and no quantiles
            bulk = np.stack([spread.low, spread.means, spread.high])
            state["spread"] = spread._replace(covariance=np.diag(spread.covariance), bulk=bulk)
        vars(self).update(state)

    def about(self, coefficients: Array, centres: Array) -> "SoftmaxStatistics":
        """Re-expand the same quadratic about other coefficients and centres.

        Only statistics that came from another model need this.
        """
        if coefficients is self.coefficients and centres is self.centres:
            return self
        if coefficients.shape != self.coefficients.shape:
            shapes = f"{self.coefficients.shape}, not {coefficients.shape}"
            raise ValueError(f"statistics are of another model: its coefficients are {shapes}")
        change = (coefficients - self.coefficients) @ recentring(self.centres)
        apart = change[:, :, None] - change[:, None]
        gradient = self.gradient - np.einsum("ijlcd,ijld->ijc", self.couplings, apart)
        turn = recentring(self.centres - centres)
        gradient, couplings = gradient @ turn.T, turn @ self.couplings @ turn.T
        return SoftmaxStatistics(
            self.moves, gradient, couplings, coefficients, centres, self.spread
        )

    def __add__(self, other: "SoftmaxStatistics") -> "SoftmaxStatistics":
        own = self.about(other.coefficients, other.centres)
        return replace(
            other,
            moves=own.moves + other.moves,
            gradient=own.gradient + other.gradient,
            couplings=own.couplings + other.couplings,
            spread=own.spread.joined(other.spread),
        )

    def __rmul__(self, factor: float) -> "SoftmaxStatistics":
        names = "moves", "gradient", "couplings"
        spread = self.spread._replace(n=factor * self.spread.n)
        return replace(
            self, spread=spread, **{name: factor * getattr(self, name) for name in names}
        )

    def information(self, transform: Array | None = None) -> Array:
        """(K, K F, K F): minus the second derivative by the coefficients out of each state.

        With a `transform`, (F, F), it is for the features `transform @ [1, covariates - centres]`.
        """
        k, blocks = len(self.moves), -self.couplings
        blocks[:, range(k), range(k)] = self.couplings.sum(2)
        if transform is not None:
            blocks = transform @ blocks @ transform.T
        return blocks.swapaxes(2, 3).reshape(k, k * blocks.shape[-1], -1)

    def fitted_entries(self, is_free: Array) -> Array:
        """Return a mask, (K, K F), of free transitions' coefficients, less redundant slopes."""
        is_needed = np.append(True, self.spread.is_independent)
        return (is_free[:, :, None] & is_needed).reshape(len(is_free), -1)

    def preconditioner(self, is_free: Array) -> Preconditioner:
        """The gradient and the information, with a ridge where the latter is nearly singular.

        The ridge is proportional to the gradient, so it bounds the step and vanishes at a maximum.
        The bound grows with the coefficients, so that steep slopes are reached in a few steps.
        """
        k, _, width = self.gradient.shape
        is_fitted, to_centred = self.fitted_entries(is_free), recentring(self.centres)
        gradient = self.gradient * is_fitted.reshape(k, k, width)
        whitening = self.spread.whitening(self.centres)
        sizes = 1 + np.linalg.norm(self.coefficients @ to_centred @ whitening, axis=2)
        steepness = np.linalg.norm(gradient @ np.linalg.inv(whitening.T), axis=2)
        least = _LEAST_INFORMATION * (self.moves.sum() or 1.0)
        ridges = (steepness / (_GROWTH * sizes) + least / sizes**2).repeat(width, 1)

        information = self.information()
        information += ridges[:, :, None] * _block_diagonal(k, whitening @ whitening.T)
        information *= is_fitted[:, None] & is_fitted[:, :, None]
        diagonal = np.einsum("ijj->ij", information)
        diagonal += _ROUNDING * diagonal + ~is_fitted
        factors = np.linalg.cholesky(information)
        inverses = np.linalg.inv(factors.swapaxes(1, 2)).swapaxes(1, 2)  # this needs no pivoting
        return Preconditioner(
            is_free.repeat(width, 1),
            _block_diagonal(k, to_centred) @ factors,
            inverses @ _block_diagonal(k, recentring(-self.centres)),
            (inverses @ gradient.reshape(k, -1, 1))[is_free.repeat(width, 1), 0],
        )

    def step(self, is_free: Array) -> Array:
        """Return a change in the coefficients that is sure to gain.

        Only the transitions marked in `is_free`, (K, K), change.
        """
        k, _, width = self.gradient.shape
        spread = self.spread
        reach = np.maximum(spread.high - self.centres, self.centres - spread.low)
        units = np.ones(width)  # in which no feature is over 1
        units[1:] = 1 / np.maximum(reach, 1e-300)
        scales = self.fitted_entries(is_free) * np.tile(units, k)

        values, vectors = np.linalg.eigh(self.information() * scales[:, None] * scales[:, :, None])
        gradient = ((self.gradient.reshape(k, -1) * scales)[:, None] @ vectors)[:, 0]

        # Newton's step may be long in a direction that gains little. So several ridges are tried,
        # and each state takes the one with the largest guaranteed gain.
        total = values.sum(1, keepdims=True) + 1e-6 * abs(gradient).sum(1, keepdims=True) + 1e-280
        values = np.maximum(values, 0) + _RIDGES[0] * total
        parts = gradient / (values + (_RIDGES - _RIDGES[0]) * total)
        steps = ((vectors @ parts[..., None])[..., 0] * scales).reshape(-1, k, k, width)
        slope, curvature = (parts * gradient).sum(2), (parts * parts * values).sum(2)

        steps[..., 0] -= steps[..., 1:] @ self.centres
        middle = steps[..., 0] + steps[..., 1:] @ ((spread.low + spread.high) / 2)
        apart = abs(steps[:, :, :, None, 1:] - steps[:, :, None, :, 1:])
        widest = middle[..., None] - middle[:, :, None] + apart @ ((spread.high - spread.low) / 2)
        largest, curvature = widest.max((2, 3)) + 1e-100, curvature + 1e-300
        lengths = np.log1p(largest * slope / curvature) / largest
        sure_gains = np.where(
            largest > 1e-4,
            lengths * slope - (slope - lengths * curvature) / largest,
            lengths * slope / 2,
        )
        return (steps * lengths[..., None, None])[sure_gains.argmax(0), range(k)]
