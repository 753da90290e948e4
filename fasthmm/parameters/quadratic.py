"""The statistics of a part that is fitted by Newton steps on the coefficients of linear predictors.

See kernels/families/quadratic.py for the shapes.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..data.checks import Array
from ..kernels.families import quadratic as kernels
from ..kernels.families.estimation import NO_DATA
from .scalable import Scalable
from .whitening import block_diagonal, design_factor, recentring

_ROUNDING = 1e-13  # This is the relative rounding error of a sum of squares.
_WEAK = 0.01  # A direction is weak if it has under this share of the usual information.
# A Wald statistic is negligible under the first value, or under the second for each observation.
_NEGLIGIBLE, _NEGLIGIBLE_SHARE = 1.0, 3e-5
_INVOLVED = 0.05  # A coefficient is named if it has this share of the directions that diverge.


@dataclass(frozen=True, eq=False)
class Quadratic(Scalable):
    """The M-step's objective, to second order about `point`. Instances can be added with `+`."""

    point: Array
    gradient: Array
    information: Array
    centres: Array
    design: Array

    __array_ufunc__ = None

    @property
    def arrays(self) -> list[Array]:
        return [self.point, self.gradient, self.information, self.centres, self.design]

    def _for_each_predictor(self, matrix: Array) -> Array:
        """The block-diagonal matrix (N, N) that applies `matrix` to each linear predictor."""
        return block_diagonal(self.point.shape[1] // len(matrix), matrix)

    def about(self, point: Array, centres: Array) -> "Quadratic":
        """The same quadratic, expanded about another point and with other centres."""
        if np.array_equal(point, self.point) and np.array_equal(centres, self.centres):
            return self
        changes = np.subtract(point, self.point, np.zeros(point.shape), where=point != self.point)
        changes = changes @ self._for_each_predictor(recentring(self.centres))
        gradient = self.gradient - (self.information @ changes[..., None])[..., 0]
        shift = recentring(self.centres - centres)
        turn = self._for_each_predictor(shift)
        information, design = turn @ self.information @ turn.T, shift @ self.design @ shift.T
        return Quadratic(point, gradient @ turn.T, information, centres, design)

    def __add__(self, other: "Quadratic") -> "Quadratic":
        # The centres of a part with no data may be far from all the inputs.
        centres = (self if self.design[0, 0] > other.design[0, 0] else other).centres
        a, b = self.about(other.point, centres), other.about(other.point, centres)
        sums = a.gradient + b.gradient, a.information + b.information
        return Quadratic(other.point, *sums, centres, a.design + b.design)

    def __rmul__(self, factor: float) -> "Quadratic":
        names = "gradient", "information", "design"
        return replace(self, **{name: factor * getattr(self, name) for name in names})

    def _for_kernels(self, values: Array) -> tuple[Array, int, int, int]:
        if values.size != self.point.size:  # The kernels check no sizes.
            raise ValueError(
                f"the statistics come from another model: they have {self.point.size} "
                f"coefficients, not {values.size}. Compute them with the model that you are "
                "updating"
            )
        return np.concatenate(self.arrays, None), *self.point.shape, len(self.centres)  # type: ignore[return-value]

    def maximum(self, values: Array, fixed: Array) -> Array:
        """The coefficients after Newton's step, in which the `fixed` ones keep their `values`."""
        found, mask = np.array(values, np.float64, order="C"), np.ascontiguousarray(fixed).ravel()
        scratch = np.empty(kernels.SCRATCH.sized(N=self.point.shape[1]).size)
        kernels.maximise.compiled(*self._for_kernels(values), mask, found.ravel(), scratch)
        return found

    def gradient_at(self, values: Array) -> Array:
        flat, gradient = np.ascontiguousarray(values, np.float64).ravel(), np.empty(values.shape)
        kernels.write_gradient.compiled(*self._for_kernels(values), flat, gradient.ravel())
        return gradient

    @property
    def means(self) -> Array:
        """The mean of each input."""
        return self.centres + self.design[0, 1:] / max(self.design[0, 0], NO_DATA)

    @property
    def sizes(self) -> Array:
        """The root mean square of 1 and of each input. An input that is always 0 gets 1."""
        shift = recentring(self.centres)
        squares = (shift @ self.design @ shift.T).diagonal() / max(self.design[0, 0], NO_DATA)
        return np.sqrt(np.where(squares > 0, squares, 1.0))

    @property
    def sds(self) -> Array:
        """The standard deviation of each input."""
        return np.asarray(np.hypot.reduce(self.design_factor[1:, 1:], 1, initial=0))

    @property
    def design_factor(self) -> Array:
        """The matrix of `Parametric._whitening`."""
        moments = self.design / max(self.design[0, 0], NO_DATA)
        covariance = moments[1:, 1:] - np.outer(moments[0, 1:], moments[0, 1:])
        return design_factor(self.means, covariance, _ROUNDING * moments.diagonal()[1:])

    @property
    def n_redundant(self) -> int:
        """The number of inputs that are constant, or linear combinations of the others."""
        return int(np.count_nonzero(self.design_factor.diagonal() == 0))

    def diverging(self, fixed: Array, counts: Array) -> Array:
        """Return a mask (B, N) of the coefficients that have no finite estimate.

        Under separation, the likelihood increases towards a limit along some direction (Albert and
        Anderson, 1984), and a fit stops far along that direction. Both the information and the Wald
        statistic in that direction are then almost 0. `counts` contains the number of observations
        in each block.
        """
        factor, found = self.design_factor, np.zeros(self.point.shape, bool)
        n_predictors = self.point.shape[1] // len(factor)
        to_whitened, to_centred = map(self._for_each_predictor, (factor, recentring(self.centres)))
        is_fitted = ~fixed.reshape(found.shape) & np.tile(factor.diagonal() > 0, n_predictors)
        sizes = np.tile(np.append(1.0, self.sds), n_predictors)
        for b in np.flatnonzero(is_fitted.any(1) & (counts > 1e-6 * counts.sum())):
            free = is_fitted[b]
            # A unit step in a column of `basis` changes the linear predictors by 1 on average.
            upper = np.linalg.qr(to_whitened[free].T).R
            basis = to_centred[free].T @ np.linalg.inv(upper)
            values, vectors = np.linalg.eigh(basis.T @ self.information[b] @ basis)
            components = vectors.T @ upper @ self.point[b, free]
            least = max(_NEGLIGIBLE, _NEGLIGIBLE_SHARE * counts.sum())
            has_small_wald = values * components**2 < least
            # A coefficient whose true value is 0 also has a small Wald statistic, but its
            # information is as large as that of the other coefficients.
            usual = counts[b]
            if not has_small_wald.all():
                usual = min(usual, values.max(), max(values[~has_small_wald].min(), 1 / _WEAK))
            weak = (basis @ vectors)[:, has_small_wald & (values < _WEAK * usual)]
            if weak.size:
                shares = np.hypot.reduce(weak, 1, initial=0) * sizes
                found[b] = free & (shares > _INVOLVED * shares.max())
        return found
