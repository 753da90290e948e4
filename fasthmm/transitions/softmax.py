"""The statistics of a softmax regression for each state, and a step that always improves it.

No statistics of bounded size determine the exact maximum. These statistics contain the objective's
gradient and curvature at one point, and the range of each covariate. A step that changes no
difference of two logits by more than R multiplies the curvature by at most exp(R) (Bach, 2010,
"Self-concordant analysis for logistic regression"). This gives a lower bound on the improvement.
Near the maximum, the step equals the Newton step.

The guarantee makes the step very short when a covariate is skewed or a slope is steep. A fit
therefore also takes quasi-Newton steps from the exact gradient, and checks each against the data.

`parameters.quadratic.Quadratic` plays the same role for other regressions. Its Newton step has no
such guarantee, so it does not need the ranges of the covariates.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data.checks import Array
from ..parameters.preconditioner import Preconditioner
from ..parameters.scalable import Scalable
from ..parameters.whitening import block_diagonal, recentring
from .spread import Spread

# `step` tries these ridges, as fractions of the total curvature.
_RIDGES = np.array([1e-13, 1e-9, 1e-6, 1e-4, 1e-2])[:, None, None]
_GROWTH = 4.0  # A preconditioned step is at most this many times the size of the coefficients.
# The information is at least this much for each transition in the data, in units of the
# coefficients' size.
_LEAST_INFORMATION = 1e-8
_ROUNDING = 1e-11  # This bounds the relative rounding error of the summed information.


@dataclass(frozen=True, eq=False)
class SoftmaxStatistics(Scalable):
    """The expected log-probability of the transitions, to second order about `coefficients`.

    Derivatives are for the F features [1, covariates - centres]. Centring keeps the sums precise.
    """

    moves: Array
    """(K, K): the expected number of each transition."""
    gradient: Array
    """(K, K, F): the gradient with respect to each transition's coefficients."""
    couplings: Array
    """(K, K, K, F, F): the mixed second derivatives for two different transitions from a state."""
    coefficients: Array
    """(K, K, F): the point of the expansion, with 0 for a forbidden transition."""
    centres: Array
    spread: Spread

    __array_ufunc__ = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        spread = state["spread"]
        if spread.covariance.ndim == 1:  # Older pickles contain variances, and no quantiles.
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
            raise ValueError(
                "the statistics come from another model: the shape of their coefficients is "
                f"{shapes}. Compute the statistics with the model that you are updating"
            )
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
        """Return the negative Hessian for the coefficients of each state, (K, K * F, K * F).

        With a `transform`, (F, F), the features are `transform @ [1, covariates - centres]`.
        """
        k, blocks = len(self.moves), -self.couplings
        blocks[:, range(k), range(k)] = self.couplings.sum(2)
        if transform is not None:
            blocks = transform @ blocks @ transform.T
        return blocks.swapaxes(2, 3).reshape(k, k * blocks.shape[-1], -1)

    def fitted_entries(self, is_free: Array) -> Array:
        """Return a mask, (K, K * F), of the free coefficients, excluding redundant slopes."""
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
        information += ridges[:, :, None] * block_diagonal(k, whitening @ whitening.T)
        information *= is_fitted[:, None] & is_fitted[:, :, None]
        diagonal = np.einsum("ijj->ij", information)
        diagonal += _ROUNDING * diagonal + ~is_fitted
        factors = np.linalg.cholesky(information)
        # LU factorisation of an upper triangular matrix needs no pivoting.
        inverses = np.linalg.inv(factors.swapaxes(1, 2)).swapaxes(1, 2)
        return Preconditioner(
            is_free.repeat(width, 1),
            block_diagonal(k, to_centred) @ factors,
            inverses @ block_diagonal(k, recentring(-self.centres)),
            (inverses @ gradient.reshape(k, -1, 1))[is_free.repeat(width, 1), 0],
        )

    def step(self, is_free: Array) -> Array:
        """Return a change in the coefficients that is guaranteed to increase the objective.

        Only the transitions marked in `is_free`, (K, K), change.
        """
        k, _, width = self.gradient.shape
        spread = self.spread
        reach = np.maximum(spread.high - self.centres, self.centres - spread.low)
        units = np.ones(width)  # In these units, no feature exceeds 1.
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
