"""Angles, such as an animal's turns. The statistics are the moments of their unit vectors."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..checks import Array
from ..engine import Density
from ..kernels.families import diagonal, von_mises
from ..kernels.families.variances import NO_DATA
from ..parameters import Parameter
from . import exact
from .base import Recount, blended
from .builtin import averages, by_state, laid_out
from .circle import wrapped
from .floored import Floored, Spreads
from .gaussian.floor import FLOOR
from .gaussian.rows import CANCELLATION, Diagonal, read_precisely
from .marginals import Angles, Marginals
from .moments import Moments

_WIDEST = 6.3  # 2 pi, however it was rounded
_SHARP = 5000  # a concentration from which series are better than ratios of Bessel functions


def _unit_vectors(angles: Array) -> Array:
    """(K, 2 D): each cosine beside its sine."""
    return np.exp(1j * angles).view(np.float64)


def _dispersions(concentrations: Array) -> Array:
    """The mean of 1 - cos(x - mean), which is 1 - I1 / I0."""
    from scipy.special import i0e, i1e

    half = 0.5 / np.maximum(concentrations, _SHARP)
    series = half * (1 + half * (0.5 + half))
    return np.where(concentrations > _SHARP, series, 1 - i1e(concentrations) / i0e(concentrations))


def _concentrations(dispersions: Array) -> Array:
    """The reverse, by Newton's method from the guess of Banerjee and others (2005)."""
    from scipy.special import i0e, i1e

    lengths = (1 - dispersions).clip(1e-100, 1 - 0.5 / _SHARP)
    found = lengths * (2 - lengths**2) / (1 - lengths**2)
    for _ in range(4):
        reached = i1e(found) / i0e(found)
        found += (lengths - reached) / (1 - reached * (reached + 1 / found))
    series = 0.5 / dispersions + 0.25 + 0.375 * dispersions
    return np.where(dispersions < 0.5 / _SHARP, series, found * (dispersions < 1))


@dataclass(frozen=True, eq=False, repr=False, init=False)
class VonMises(Floored):
    """Independent angles, in radians from -2 pi to 2 pi.

    Parameters
    ----------
    means : (K, D), or (K,) for one feature. A fit gives them from -pi to pi
    concentrations : likewise. 0 is uniform, and a large one is about 1 / variance

    Examples
    --------
    >>> turns = fh.VonMises([0, np.pi], [4, 0])
    >>> np.exp(turns.log_density([0.1, 3.0])).round(3)
    array([[0.754, 0.159],
           [0.   , 0.159]])
    """

    means: Array
    concentrations: Array
    parameters = {
        "means": Parameter("K, D", "angle"),
        "concentrations": Parameter("K, D", "non-negative"),
    }

    def __init__(self, means: ArrayLike, concentrations: ArrayLike) -> None:
        vars(self).update(means=means, concentrations=concentrations)
        self._check()

    @classmethod
    def initial(cls, x: Array, posteriors: Array, rng: np.random.Generator) -> Self:
        """One update. Invalid values are left for the first E-step to find."""
        shape, x = (posteriors.shape[1], x.shape[1]), np.where(abs(x) <= _WIDEST, x, np.nan)
        guess = cls(np.zeros(shape), np.ones(shape))
        return guess.update(guess.statistics(x, blended(posteriors)))

    @cached_property
    def _rows(self) -> Diagonal:
        points = _unit_vectors(self.means)
        return Diagonal(points, np.ones(points.shape), points)

    def _spread_names(self) -> Collection[str]:
        return ["concentrations"]

    def _density(self) -> Density:
        return self._describe(self._rows)

    def _describe(self, rows: Diagonal) -> Density:
        from scipy.special import i0e

        (k, d), peaks = self.means.shape, -np.log(2 * math.pi * i0e(self.concentrations))
        layouts = diagonal.TABLE.sized(K=k, D=2 * d), diagonal.SUMS.sized(K=k, D=2 * d)
        table = layouts[0].pack(
            means=rows.means,
            pivots=rows.pivots,
            curvatures=(-0.5 * self.concentrations).repeat(2),
            normalisers=(0.5 * peaks).repeat(2),
            peaks=peaks.sum(1),
        )
        return laid_out(
            (von_mises.fill, von_mises.count),
            table,
            layouts,
            width=d,
            cost=(0.3 + 0.07 * k) * d,
            scratch_rows=2 * d + 1,
            expects="an angle in radians, from -2 pi to 2 pi. For degrees, pass np.radians(x)",
            low=-_WIDEST,
            high=_WIDEST,
            exact=partial(exact.von_mises, self.means, self.concentrations, peaks),
        )

    def from_sums(self, sums: Array, recount: Recount | None = None) -> Moments:
        found = read_precisely(self._rows, sums, recount, self._describe)
        return Moments("diag", found.counts, found.means, found.scatter)

    def _directions(self, moments: Moments) -> Array:
        found = np.arctan2(moments.means[:, 1::2], moments.means[:, ::2])
        return np.where(moments.counts[:, ::2] > NO_DATA, found, self.means)

    def _spreads(self, statistics: Moments, means: Array | None = None) -> Spreads:
        means = self._directions(statistics) if means is None else means
        scatter, counts = statistics.scatter_about(_unit_vectors(means)), statistics.counts[:, ::2]
        before = _dispersions(self.concentrations)
        new = averages(0.5 * (scatter[:, ::2] + scatter[:, 1::2]), counts, before)
        return Spreads(new, before, counts, 2 * np.pi + wrapped(means - means[0]))

    def collapsed(self, statistics: Moments) -> Array:
        """A state also counts if it is a thousand times narrower than the widest one.

        Angles are usually computed from positions. A straight stretch then gives angles that vary
        by the rounding of those positions, which is too much for the variance floor to act.
        """
        dispersions, _, counts, _ = self._spreads(statistics)
        widest = dispersions.max(0, where=counts > 1, initial=0.0)
        is_noise = (dispersions < FLOOR * widest) & (widest > FLOOR)
        return np.maximum(super().collapsed(statistics), (counts * is_noise).sum(1))

    def is_delicate(self, statistics: Moments) -> Array:
        is_far = statistics.scatter_about(self._rows.means) > CANCELLATION * statistics.scatter
        is_narrow = self._spreads(statistics).new < 2 * FLOOR
        return super().is_delicate(statistics) | by_state(is_far) | by_state(is_narrow)

    def update(
        self, statistics: Moments, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        values = {"means": self.means if "means" in frozen else self._directions(statistics)}
        if "concentrations" not in frozen:
            spreads = self._spreads(statistics, values["means"])
            held = self._held(spreads, statistics).values
            stays = self.fixed_entries["concentrations"] | (held == spreads.before)
            values["concentrations"] = np.where(stays, self.concentrations, _concentrations(held))
        return self.with_estimates(values)

    def gradient(self, statistics: Moments) -> dict[str, Array]:
        new, before, counts, _ = self._spreads(statistics, self.means)
        cosines, sines = statistics.means[:, ::2], statistics.means[:, 1::2]
        turns = sines * np.cos(self.means) - cosines * np.sin(self.means)
        return {
            "means": counts * self.concentrations * turns,
            "concentrations": counts * (before - new),
        }

    def parameter_units(self) -> dict[str, Array]:
        roots = np.sqrt(1 + self.concentrations)
        return {"means": 1 / roots, "concentrations": roots}

    def state_means(self) -> Array:
        """States are ordered by concentration, because a circle gives their means no order."""
        return self.concentrations[:, 0]

    def marginals(self, x: Array) -> Marginals:
        return Angles(self.means, self.concentrations)

    def sample(self, states: ArrayLike, rng: np.random.Generator) -> Array:
        states = self._states(states)
        return np.asarray(rng.vonmises(self.means[states], self.concentrations[states]))
