"""The statistics of a regression, and least squares from them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..checks import Array
from ..kernels.families import regression
from ..kernels.families.variances import NO_DATA
from .gaussian.floor import ROUNDING, require_finite
from .gaussian.rows import CANCELLATION, Sums, is_precise, symmetric
from .moments import Moments

_CANCELLED = 1e-13  # the share of a scatter under which what is left of it is only rounding
_LENIENCE = 100  # times CANCELLATION: an error in the predictors' scatter only slows the slopes
_OFF_CENTRE = 16  # a second moment over its scatter, beyond which rounding can hide collinearity
_NEARLY_COLLINEAR = 1e-8  # the share of a predictor's scatter that the earlier ones leave


def predictions(coefficients: Array, predictors: Array) -> Array:
    """(..., D), from coefficients (..., D, 1 + P) and predictors (..., P)."""
    return coefficients[..., 0] + (coefficients[..., 1:] @ predictors[..., None])[..., 0]


@dataclass(frozen=True, eq=False)
class Residuals:
    """Each state's joint moments of its D residuals under `coefficients`, and of the predictors."""

    coefficients: Array
    moments: Moments
    guessed: Array
    """(K, D, D): the part of the residuals' scatter that is missing values' covariance."""

    def __add__(self, other: "Residuals") -> "Residuals":
        moments = self.about(other.coefficients).moments + other.moments
        return Residuals(other.coefficients, moments, self.guessed + other.guessed)

    def __rmul__(self, factor: float) -> "Residuals":
        return Residuals(self.coefficients, factor * self.moments, factor * self.guessed)

    def about(self, coefficients: Array) -> "Residuals":
        """The same data, as other coefficients see it."""
        if coefficients is self.coefficients or np.array_equal(coefficients, self.coefficients):
            return self
        (k, q), d = self.moments.means.shape, coefficients.shape[1]
        changes, means = self.coefficients - coefficients, self.moments.means.copy()
        means[:, :d] += predictions(changes, means[:, d:])
        turn = np.tile(np.eye(q), (k, 1, 1))
        turn[:, :d, d:] = changes[..., 1:]
        scatter = turn @ self.moments.scatter @ turn.swapaxes(1, 2)
        moments = Moments("full", self.moments.counts, means, scatter)
        return Residuals(coefficients, moments, self.guessed)

    def products(self) -> Array:
        """(K, D, Q): the sums of each residual times each residual and predictor."""
        return self.moments.scatter_about(np.zeros(()))[:, : self.coefficients.shape[1]]

    def need_pivots(self) -> Array:
        """Which means (K, Q) lie so far from 0 that moments about 0 have lost their digits."""
        joint, d = self.moments, self.coefficients.shape[1]
        moved = _at_stake(joint.counts * joint.means**2, d)
        return moved > 0.5 * CANCELLATION * joint.scatter.diagonal(0, 1, 2)

    def is_nearly_collinear(self) -> Array:
        """The states (K,) in which some predictor is constant, or almost follows from others."""
        return _is_nearly_collinear(self.moments.scatter, self.coefficients.shape[1])

    def predictor_sizes(self) -> Array:
        """Their root mean squares in each state, (K, P)."""
        joint, d = self.moments, self.coefficients.shape[1]
        variances = abs(joint.scatter.diagonal(0, 1, 2)) / np.maximum(joint.counts, NO_DATA)
        return np.hypot(joint.means, np.sqrt(variances))[:, d:]

    def pooled_predictors(self) -> tuple[Array, Array]:
        """The predictors' means (P,) and covariance (P, P) over all the states."""
        whole, d = self.moments.pooled(), self.coefficients.shape[1]
        return whole.means[0, d:], whole.scatter[0, d:, d:] / max(whole.counts[0, 0], NO_DATA)

    @cached_property
    def least_squares(self) -> tuple[Array, Array]:
        """The best coefficients, and the scatter (K, D, D) that they leave."""
        counts, means, d = self.moments.counts, self.moments.means, self.coefficients.shape[1]
        require_finite(self.moments.scatter)
        work, own = self.moments.scatter.copy(), self.moments.scatter.diagonal(0, 1, 2)
        least = _CANCELLED * own + counts * (ROUNDING * means) ** 2 + NO_DATA
        regression.eliminate.compiled(work.ravel(), least.ravel(), d, means.shape[1])
        coefficients, slopes = self.coefficients.copy(), work[:, d:, :d].swapaxes(1, 2)
        coefficients[..., 1:] += slopes
        coefficients[..., 0] += means[:, :d] - (slopes @ means[:, d:, None])[..., 0]

        terms = predictions(abs(coefficients), self.predictor_sizes())
        noise = least[:, :d] + counts[:, :d] * (ROUNDING * terms) ** 2
        scatter = work[:, :d, :d]
        is_real = scatter.diagonal(0, 1, 2) > noise
        return coefficients, scatter * (is_real[:, None] & is_real[..., None])


def _at_stake(squares: Array, d: int) -> Array:
    """Of the second moments (K, Q), the part whose rounding matters."""
    return np.concatenate([squares[:, :d], squares[:, d:] / _LENIENCE], axis=1)


def _is_nearly_collinear(scatter: Array, d: int) -> Array:
    work, least = scatter.copy(), _NEARLY_COLLINEAR * scatter.diagonal(0, 1, 2) + NO_DATA
    regression.eliminate.compiled(work.ravel(), least.ravel(), d, scatter.shape[1])
    return np.asarray((work.diagonal(0, 1, 2)[:, d:] == 0).any(1))


class Pivots:
    """What the kernels take moments about, (K, Q): D residuals, and then the predictors."""

    def __init__(self, pivots: Array, d: int) -> None:
        self.pivots, self._d = pivots, d
        self.sums = regression.SUMS.sized(K=len(pivots), D=d, S=pivots.shape[1] + 1)

    def about(self, pivots: Array) -> "Pivots":
        return Pivots(pivots, self._d)

    @np.errstate(over="ignore", invalid="ignore")  # the M-step says what overflowed
    def read(self, flat: Array) -> Sums:
        sums, d = self.sums.split(flat), self._d
        products, guessed = symmetric(sums.products), symmetric(sums.guessed)
        products[:, :d, :d] += guessed
        visits, first, second = products[:, -1, -1:], products[:, -1, :-1], products[:, :-1, :-1]
        offsets = first / np.maximum(visits, NO_DATA)
        scatter = second - first[..., None] * offsets[:, None]
        counts = visits.repeat(first.shape[1], 1)
        raw, centred = second.diagonal(0, 1, 2), scatter.diagonal(0, 1, 2)
        at_stake = _at_stake(raw, d)
        if np.count_nonzero(raw[:, d:] > _OFF_CENTRE * centred[:, d:]):
            # Only exact moments tell a collinear predictor from one that is nearly so.
            is_doubtful = _is_nearly_collinear(scatter, d)
            at_stake[is_doubtful, d:] = raw[is_doubtful, d:] * (CANCELLATION / _OFF_CENTRE)
        is_good = is_precise(counts, at_stake, centred)
        return Sums(visits[:, 0], counts, self.pivots + offsets, scatter, guessed, is_good)
