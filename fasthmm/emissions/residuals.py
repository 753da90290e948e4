"""The statistics of a regression."""

from dataclasses import dataclass

import numpy as np

from ..data.checks import Array
from ..kernels.families.estimation import NO_DATA
from ..parameters.scalable import Scalable
from .moments import Moments


def predictions(coefficients: Array, predictors: Array) -> Array:
    """(..., D), from coefficients (..., D, 1 + P) and predictors (..., P)."""
    return coefficients[..., 0] + (coefficients[..., 1:] @ predictors[..., None])[..., 0]


@dataclass(frozen=True, eq=False)
class Residuals(Scalable):
    """Each state's joint moments of its D residuals under `coefficients`, and of the predictors."""

    coefficients: Array
    moments: Moments
    guessed: Array
    """(K, D, D): the part of the residuals' scatter that is imputed for missing values."""

    def __add__(self, other: "Residuals") -> "Residuals":
        moments = self.about(other.coefficients).moments + other.moments
        return Residuals(other.coefficients, moments, self.guessed + other.guessed)

    def __rmul__(self, factor: float) -> "Residuals":
        return Residuals(self.coefficients, factor * self.moments, factor * self.guessed)

    def about(self, coefficients: Array) -> "Residuals":
        """The statistics of the same data, with the residuals taken under other coefficients."""
        if coefficients is self.coefficients or np.array_equal(coefficients, self.coefficients):
            return self
        (k, q), d = self.moments.means.shape, coefficients.shape[1]
        changes, means = self.coefficients - coefficients, self.moments.means.copy()
        means[:, :d] += predictions(changes, means[:, d:])
        transform = np.tile(np.eye(q), (k, 1, 1))
        transform[:, :d, d:] = changes[..., 1:]
        scatter = transform @ self.moments.scatter @ transform.swapaxes(1, 2)
        moments = Moments("full", self.moments.counts, means, scatter)
        return Residuals(coefficients, moments, self.guessed)

    def pooled_predictors(self) -> tuple[Array, Array]:
        """The predictors' means (P,) and covariance (P, P) over all the states."""
        whole, d = self.moments.pooled(), self.coefficients.shape[1]
        return whole.means[0, d:], whole.scatter[0, d:, d:] / max(whole.counts[0, 0], NO_DATA)
