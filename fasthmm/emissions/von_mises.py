"""The von Mises distribution, whose statistics are the moments of the angles' unit vectors.

The density and the M-step are in kernels/families/von_mises.py, which defines the dispersion.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array
from ..engine.densities import Density, ScalarKernels
from ..engine.extreme.evidence import decimals
from ..kernels.driver.job import NO_FLOATS
from ..kernels.families import diagonal
from ..kernels.families import von_mises as kernels
from ..parameters import Parameter
from .arithmetic import bessel_complement
from .base import blended
from .circle import wrapped
from .compiled import Floored
from .exact import by_column
from .floor import FloorResult, floored_variances
from .marginals import Angles, Marginals
from .moments import Moments

_LARGEST_ANGLE = 6.3  # This limit accepts 2 pi even if it was rounded up.


@lru_cache
def _estimator_for(k: int, d: int) -> ScalarKernels:
    callbacks = kernels.pack, kernels.read, kernels.update
    table, statistics = diagonal.TABLE.sized(K=k, D=2 * d), diagonal.MOMENTS.sized(K=k, D=2 * d)
    return ScalarKernels(
        *callbacks,
        np.array([k, d]),
        table.size,
        statistics,
        n_spreads=k * d,
        gradient=kernels.gradient,
    )


@dataclass(frozen=True, eq=False, repr=False, init=False)
class VonMises(Floored):
    """The von Mises distribution, for angles such as the turning angles of an animal.

    With mean direction mu and concentration kappa,

        f(x | state k) = exp(kappa cos(x - mu)) / (2 pi I0(kappa))

    where I0 is the modified Bessel function of order 0. Angles are in radians, and must lie between
    -2 pi and 2 pi. The D features (columns) are independent given the state.

    Parameters
    ----------
    means : (K, D), or (K,) for one feature. The mean direction mu. Fitted values lie between -pi
        and pi.
    concentrations : kappa, with the same shape. A concentration of 0 gives the uniform
        distribution. For a large concentration, the variance is about 1 / kappa.

    Examples
    --------
    >>> turns = fh.VonMises([0, np.pi], [4, 0])
    >>> np.exp(turns.log_density([0.1, 3.0])).round(3)
    array([[0.754, 0.159],
           [0.   , 0.159]])
    """

    means: Array
    concentrations: Array
    _takes_angles = True
    parameters = {
        "means": Parameter("K, D", "angle"),
        "concentrations": Parameter("K, D", "non-negative"),
    }
    _with_units = ("means", "concentrations")
    _most_recounts = 4

    def __init__(self, means: ArrayLike, concentrations: ArrayLike) -> None:
        vars(self).update(means=means, concentrations=concentrations)
        self._check()

    @classmethod
    def initial(cls, x: Array, posteriors: Array, rng: np.random.Generator) -> Self:
        """Compute starting values by one M-step. See `Emission.initial`.

        Invalid values are ignored here, and the first E-step reports them.
        """
        shape, x = (posteriors.shape[1], x.shape[1]), np.where(abs(x) <= _LARGEST_ANGLE, x, np.nan)
        guess = cls(np.zeros(shape), np.ones(shape))
        return guess.update(guess.statistics(x, blended(posteriors)))

    def _spread_names(self) -> list[str]:
        return ["concentrations"]

    @property
    def _estimator(self) -> ScalarKernels:
        return _estimator_for(*self.means.shape)

    def _density(self, centres: Array = NO_FLOATS) -> Density:
        (k, d), table = self.means.shape, self._table(centres)
        return Density(
            kernels.fill,
            kernels.count,
            table,
            width=d,
            n_sums=diagonal.SUMS.sized(K=k, D=2 * d).size,
            cost=(0.3 + 0.07 * k) * d,
            scratch_rows=2 * d + 1,
            estimator=self._estimator,
            expects="an angle in radians, from -2 pi to 2 pi. For degrees, pass np.radians(x)",
            low=-_LARGEST_ANGLE,
            high=_LARGEST_ANGLE,
            exact=partial(_in_decimals, self.means, self.concentrations, table),
        )

    def _statistics_from(self, *arrays: Array) -> Moments:
        return Moments("diag", *arrays)

    def _arrays_of(self, statistics: Moments) -> list[Array]:
        return [statistics.counts, statistics.means, statistics.scatter]

    def _recount_centres(self, statistics: Moments) -> Array:
        return statistics.means

    def _apply_floor(self, spreads: Array, statistics: Moments) -> FloorResult:
        means = self._split(self._estimate(statistics).parameters)["means"]
        before, counts = bessel_complement(self.concentrations), statistics.counts[:, ::2]
        return floored_variances(spreads, before, counts, 2 * np.pi + wrapped(means - means[0]))

    def _dispersions(self, statistics: Moments) -> Array:
        """Return the dispersions of the data about its mean directions."""
        return self._estimate(statistics).spreads.reshape(self.means.shape)

    def _collapsed(self, statistics: Moments) -> Array:
        """As for `Floored`, but a state 1000 times narrower than the widest has also collapsed.

        Angles are usually computed from positions. Along a straight section of a track, the angles
        then vary only because the positions were rounded, but this variation is too large to
        trigger the variance floor.
        """
        dispersions, counts = self._dispersions(statistics), statistics.counts[:, ::2]
        widest = dispersions.max(0, where=counts > 1, initial=0.0)
        is_noise = (dispersions < kernels.NARROW * widest) & (widest > kernels.NARROW)
        return np.maximum(super()._collapsed(statistics), (counts * is_noise).sum(1))

    def _state_means(self) -> Array:
        """Return the concentrations, which order the states because angles have no order."""
        return self.concentrations[:, 0]

    def marginals(self, x: Array) -> Marginals:
        return Angles(self.means, self.concentrations)

    def sample(self, states: ArrayLike, rng: np.random.Generator) -> Array:
        states = self._states(states)
        return np.asarray(rng.vonmises(self.means[states], self.concentrations[states]))


def _in_decimals(means: Array, concentrations: Array, flat_table: Array, x: Array) -> Array:
    """Compute the log-densities of extreme observations. See exact.py.

    The sines are computed as floats. The terms are added as decimals, so that one column's term is
    not lost in the rounding of another's.
    """

    def terms(x: Array, means: Array, concentrations: Array, peaks: Array) -> Array:
        sines = decimals(np.sin((x - means).astype(np.float64) / 2))
        return peaks - 2 * concentrations * sines**2

    table = diagonal.TABLE.sized(K=len(means), D=2 * means.shape[1]).split(flat_table)
    return by_column(x, terms, means, concentrations, 2 * table.normalisers[:, ::2])
