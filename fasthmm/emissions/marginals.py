"""The distribution of each column in each state, for predictions and residuals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array
from .circle import arc_probability, tail_integral, wrapped

_AT_THE_CUT = 1e-4  # This tolerance, in radians, covers pi in float32 or rounded to four decimals.
_NO_DIRECTION = 1e-10  # A mean unit vector that is shorter than this is rounding error.
_LONG_TABLE = 256  # From this many steps on, it pays to look for repeated counts.
_NO_MASS = np.zeros(())


class Marginals:
    """The marginal distribution of each feature (column) in each state, at each time step.

    `Emission.marginals` returns it, for predictions and pseudo-residuals. Every argument and result
    broadcasts to (T, K, D), so pass a table of shape (T, D) as `x[:, None]`.

    Parameters
    ----------
    distribution : a frozen `scipy.stats` distribution whose parameters broadcast to (T, K, D)

    Attributes
    ----------
    mean, variance : the mean and the variance. They are inf or NaN where they do not exist
    low, high : the bounds of the support, which may be infinite
    is_discrete : whether a feature takes only whole numbers as values

    Examples
    --------
    >>> from scipy import stats
    >>> counts = fh.Marginals(stats.poisson([[1.0], [9.0]]))
    >>> counts.cdf(1).round(3), counts.cdf_below(1).round(3)
    (array([[0.736],
           [0.001]]), array([[0.368],
           [0.   ]]))
    """

    def __init__(self, distribution: Any) -> None:
        self._distribution = distribution

    @property
    def mean(self) -> Array:
        return np.asarray(self._distribution.mean())

    @property
    def variance(self) -> Array:
        return np.asarray(self._distribution.var())

    @property
    def low(self) -> Array:
        return np.asarray(self._distribution.support()[0], float)

    @property
    def high(self) -> Array:
        return np.asarray(self._distribution.support()[1], float)

    @property
    def is_discrete(self) -> Array:
        return np.asarray(hasattr(self._distribution, "pmf"))

    def cdf(self, values: ArrayLike) -> Array:
        """Return the cumulative distribution function, P(X <= values)."""
        return self._evaluated(self._distribution.cdf, values)

    def cdf_below(self, values: ArrayLike) -> Array:
        """Return P(X < values), which differs from `cdf` only at a point mass."""
        return self.cdf(np.ceil(values) - 1 if self.is_discrete else values)

    def survival(self, values: ArrayLike) -> Array:
        """Return P(X > values), which is more accurate than 1 - cdf in the upper tail."""
        return self._evaluated(self._distribution.sf, values)

    def _mass(self, values: ArrayLike) -> Array:
        """Return P(X = values)."""
        if type(self) is not Marginals:  # A subclass may define its own point masses.
            return np.maximum(self.cdf(values) - self.cdf_below(values), 0.0)
        return self._evaluated(self._distribution.pmf, values) if self.is_discrete else _NO_MASS

    def _evaluated(self, function: Callable[[ArrayLike], Array], values: ArrayLike) -> Array:
        """A SciPy function at these values. Counts repeat, so each is evaluated only once."""
        values = np.asarray(values)
        is_long_table = values.ndim == 3 and len(values) >= _LONG_TABLE
        # In a subclass, the shape of `low` may not show whether the parameters vary between steps.
        if is_long_table and type(self) is Marginals and self.is_discrete and self.low.ndim < 3:
            distinct, places = np.unique(values, return_inverse=True)
            if len(distinct) < len(values):
                table, places = function(distinct[:, None, None]), places.reshape(values.shape)
                return np.take_along_axis(table, places, 0)
        return np.asarray(function(values))

    def _for_mixing(self, weights: Array) -> Marginals:
        """These marginals in a form whose cdfs can be averaged with the state weights (T, K, 1).

        Only angles change, because all states must cut the circle at the same place.
        """
        scipy_family = getattr(getattr(self, "_distribution", None), "dist", None)
        if getattr(scipy_family, "name", None) != "vonmises":
            return self
        given = self._distribution
        named = {"loc": 0.0} | dict(zip(("kappa", "loc", "scale"), given.args)) | given.kwds
        if np.any(named.get("scale", 1.0) != 1.0):
            return self
        return Angles(np.asarray(named["loc"]), np.asarray(named["kappa"]))._for_mixing(weights)


def from_scipy(name: str, *parameters: Array) -> Marginals:
    from scipy import stats

    return Marginals(getattr(stats, name)(*parameters))


class Normal(Marginals):
    """Normal distributions. Calling `ndtr` directly takes a third of the time of `scipy.stats`."""

    def __init__(self, means: Array, sds: Array) -> None:
        self._means, self._sds = np.broadcast_arrays(means, sds)

    @property
    def mean(self) -> Array:
        return self._means.copy()

    @property
    def variance(self) -> Array:
        return self._sds**2

    @property
    def low(self) -> Array:
        return np.full(self._means.shape, -np.inf)

    @property
    def high(self) -> Array:
        return -self.low

    @property
    def is_discrete(self) -> Array:
        return np.asarray(False)

    def cdf(self, values: ArrayLike) -> Array:
        from scipy.special import ndtr

        return np.asarray(ndtr((values - self._means) / self._sds))

    def survival(self, values: ArrayLike) -> Array:
        from scipy.special import ndtr

        return np.asarray(ndtr((self._means - values) / self._sds))

    def _mass(self, values: ArrayLike) -> Array:
        return _NO_MASS


Question = Callable[[Marginals, Any], Array]
"""Reads one attribute of a `Marginals`, or calls one of its methods at some values."""


class Combined(Marginals):
    """Marginals whose attributes and methods each combine those of other marginals."""

    def _answer(self, question: Question, values: Any = 0.0) -> Array:
        raise NotImplementedError

    @property
    def mean(self) -> Array:
        return self._answer(lambda part, _: part.mean)

    @property
    def variance(self) -> Array:
        return self._answer(lambda part, _: part.variance)

    @property
    def low(self) -> Array:
        return self._answer(lambda part, _: part.low)

    @property
    def high(self) -> Array:
        return self._answer(lambda part, _: part.high)

    @property
    def is_discrete(self) -> Array:
        return self._answer(lambda part, _: part.is_discrete)

    def cdf(self, values: ArrayLike) -> Array:
        return self._answer(lambda part, own: part.cdf(own), values)

    def cdf_below(self, values: ArrayLike) -> Array:
        return self._answer(lambda part, own: part.cdf_below(own), values)

    def survival(self, values: ArrayLike) -> Array:
        return self._answer(lambda part, own: part.survival(own), values)

    def _mass(self, values: ArrayLike) -> Array:
        return self._answer(lambda part, own: part._mass(own), values)


def _spread(array: Any, shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(array, np.broadcast_shapes(np.shape(array), shape))


class SideBySide(Combined):
    """The marginals of `Independent`, in which each part has some of the columns."""

    def __init__(self, parts: Sequence[Marginals], columns: Sequence[slice]) -> None:
        self._parts, self._columns = parts, columns

    def _answer(self, question: Question, values: Any = 0.0) -> Array:
        values = _spread(values, (self._columns[-1].stop,))
        answers = [question(part, values[..., at]) for part, at in zip(self._parts, self._columns)]
        rows = np.broadcast_shapes(*(answer.shape[:-1] for answer in answers))
        shapes = ((*rows, at.stop - at.start) for at in self._columns)
        return np.concatenate(list(map(np.broadcast_to, answers, shapes)), axis=-1)

    def _for_mixing(self, weights: Array) -> Marginals:
        return SideBySide([part._for_mixing(weights) for part in self._parts], self._columns)


class Shared(Combined):
    """The marginals of `Tied`: state i has the distribution of the part's state index[i]."""

    def __init__(self, part: Marginals, n_shared: int, index: Array) -> None:
        self._part, self._n_shared, self._index = part, n_shared, index

    def _answer(self, question: Question, values: Any = 0.0) -> Array:
        values = _spread(values, (1, 1))
        if values.shape[-2] == 1:
            return _spread(question(self._part, values), (self._n_shared, 1))[..., self._index, :]
        each = (self._answer(question, values[..., [i], :]) for i in range(len(self._index)))
        return np.stack([answer[..., i, :] for i, answer in enumerate(each)], axis=-2)

    def _for_mixing(self, weights: Array) -> Marginals:
        totals = np.zeros((len(weights), self._n_shared, 1))
        np.add.at(totals.swapaxes(0, 1), self._index, weights.swapaxes(0, 1))
        return Shared(self._part._for_mixing(totals), self._n_shared, self._index)


class Mixed(Combined):
    """A mixture of continuous parts and perhaps a point mass. Its support is the last part's."""

    def __init__(self, weights: Sequence[Array], parts: Sequence[Marginals]) -> None:
        self._weights, self._parts = weights, parts

    def _answer(self, question: Question, values: Any = 0.0) -> Array:
        terms = (w * question(part, values) for w, part in zip(self._weights, self._parts))
        return sum(terms, np.zeros(()))

    @property
    def variance(self) -> Array:
        return self._answer(lambda part, mean: part.variance + (part.mean - mean) ** 2, self.mean)

    @property
    def low(self) -> Array:
        return self._parts[-1].low

    @property
    def high(self) -> Array:
        return self._parts[-1].high

    @property
    def is_discrete(self) -> Array:
        return np.asarray(False)


class Angles(Marginals):
    """Von Mises distributions on a circle that is cut opposite to a centre.

    Each angle is read as a number within pi of the centre, and `variance` is the mean squared
    distance from it. The centre is each state's own mean, or for mixing the mixture's circular
    mean. Rotating the means therefore rotates every answer with them.
    """

    def __init__(self, means: Array, concentrations: Array, centres: Array | None = None) -> None:
        self._means, self._concentrations = means, concentrations
        self._centres = wrapped(means) if centres is None else centres
        self._offsets = wrapped(self._centres - means)

    def _for_mixing(self, weights: Array) -> Marginals:
        from scipy.special import i0e, i1e

        directions = np.exp(1j * self._means)
        lengths = i1e(self._concentrations) / i0e(self._concentrations)
        resultants = (weights * (lengths * directions)).sum(1, keepdims=True)
        # If the states' mean vectors cancel, the first state's mean is as good a centre as any.
        of_first_state = np.atleast_2d(directions)[..., :1, :]
        centres = np.angle(np.where(abs(resultants) < _NO_DIRECTION, of_first_state, resultants))
        return Angles(self._means, self._concentrations, centres)

    @property
    def mean(self) -> Array:
        return self._centres

    @property
    def variance(self) -> Array:
        distances = abs(self._offsets)
        about_own_mean = 2 * tail_integral(np.zeros(()), self._concentrations, power=2)
        # An angle that lies beyond the cut is nearer to the centre the other way round.
        beyond_the_cut = tail_integral(np.pi - distances, self._concentrations, power=1)
        return about_own_mean + distances**2 - 4 * np.pi * beyond_the_cut

    @property
    def low(self) -> Array:
        return self._centres - np.pi

    @property
    def high(self) -> Array:
        return self._centres + np.pi

    @property
    def is_discrete(self) -> Array:
        return np.asarray(False)

    def _from_centre(self, values: ArrayLike) -> Array:
        distances = np.asarray(values, float) - self._centres
        with np.errstate(invalid="ignore"):  # An infinite value cannot be wrapped.
            return np.where(np.isinf(distances), np.sign(distances) * np.pi, wrapped(distances))

    def cdf(self, values: ArrayLike) -> Array:
        last = self._offsets + self._from_centre(values)
        return arc_probability(self._offsets - np.pi, last, self._concentrations)

    def cdf_below(self, values: ArrayLike) -> Array:
        """P(X < values). It is NaN at the cut, where an angle is both least and greatest."""
        is_at_the_cut = abs(self._from_centre(values)) > np.pi - _AT_THE_CUT
        return np.where(is_at_the_cut, np.nan, self.cdf(values))

    def survival(self, values: ArrayLike) -> Array:
        first = self._offsets + self._from_centre(values)
        return arc_probability(first, self._offsets + np.pi, self._concentrations)

    def _mass(self, values: ArrayLike) -> Array:
        return _NO_MASS
