"""The values that a parameter may take, and its transformation to unconstrained coordinates.

Every method works on the last axes, so an array may contain the parameters of many models.
"""

from typing import Literal

import numpy as np

from ..data.checks import Array, numbers, require
from ..kernels.fitting import coordinates as kernels
from .checks import distributions, parameter

RangeName = Literal[
    "real", "angle", "positive", "non-negative", "probability", "distribution", "covariance"
]

_EXTENTS = {
    kernels.POSITIVE: (0.0, np.inf),
    kernels.NON_NEGATIVE: (0.0, np.inf),
    kernels.DISTRIBUTION: (0.0, 1.0),
    kernels.PROBABILITY: (0.0, 1.0),
}


class Range:
    """The range "real", of any finite number, and the base class of the other ranges."""

    code = kernels.REAL
    """Selects the transformation to coordinates in kernels/fitting/coordinates.py."""
    spread = 1.0
    """Roughly, the standard error of a coordinate from one observation."""
    is_distribution = False
    row_bounds: Array | None = None
    """For distributions of unequal lengths: where each begins, and where the last ends."""
    has_units = True
    """Whether the size of a coordinate depends on the units of the data, as a mean's does."""
    is_scale = False
    """Whether a value is like a variance, which tends to 0 in a degenerate state."""
    low, high = -np.inf, np.inf
    """The bounds that a declaration has added to the range's own."""

    @property
    def extent(self) -> tuple[float, float]:
        """The least and the greatest value of an entry, or the limits that it may approach."""
        least, most = _EXTENTS.get(self.code, (-np.inf, np.inf))
        return max(least, self.low), min(most, self.high)

    @property
    def has_absorbing_bound(self) -> bool:
        """Whether a value may reach a bound from which EM cannot move it."""
        return bool(kernels.has_absorbing_bound(self.code))

    def checked(self, name: str, value: object, axes: str) -> Array:
        """A read-only float64 copy."""
        return parameter(name, value, axes)

    def neutral(self, shape: list[int]) -> Array:
        """Values from which to start when nothing is known."""
        return self.from_coordinates(np.zeros(shape))

    def count(self, fixed: Array) -> int:
        """The degrees of freedom that the entries which are not `fixed` have."""
        return fixed.size - int(np.count_nonzero(fixed))

    def to_coordinates(self, values: Array, near: Array) -> Array:
        """The unconstrained coordinates of `values`, in the same shape.

        Where several coordinates give one value, as for an angle, those closest to `near` are
        chosen.
        """
        columns, coordinates = values.shape[-1] if values.ndim else 1, np.empty(values.shape)
        flat = _flat(values), _flat(np.broadcast_to(near, values.shape))
        fixed = np.zeros(values.size, bool)
        kernels.to_coordinates.compiled(self.code, columns, *flat, fixed, coordinates.ravel())
        return coordinates

    def from_coordinates(self, coordinates: Array) -> Array:
        columns, values = (
            coordinates.shape[-1] if coordinates.ndim else 1,
            np.empty(coordinates.shape),
        )
        fixed = np.zeros(values.size, bool)
        kernels.from_coordinates.compiled(
            self.code, columns, _flat(coordinates), fixed, values.ravel()
        )
        return values

    def pull_back(self, coordinates: Array, gradient: Array) -> Array:
        """Convert a gradient with respect to the values into one for the coordinates."""
        return gradient

    def about(self, origin: Array) -> "Range":
        """The same range, in the coordinates that are best conditioned near these values."""
        return self

    def of_one_entry(self) -> "Range":
        """Return the range of a single entry, ignoring any constraint that links the entries."""
        return self

    def entry_units(self, values: Array) -> Array | float:
        """A typical change in each coordinate of `of_one_entry`."""
        return 1.0

    def unwrapped(self, values: Array, near: Array) -> Array:
        """Equivalent values whose differences from `near` are the true distances."""
        return values

    def interval(self, values: Array, margins: Array) -> tuple[Array, Array]:
        """The ends of a confidence interval that is about `values` -+ `margins`.

        The interval is symmetric on a scale, such as the logarithm, that keeps it within the range.
        """
        return values - margins, values + margins

    def spare(self, values: Array) -> Array:
        """Mark the redundant coordinates, which can be fixed with no loss of generality."""
        return np.zeros(values.shape, bool)

    def room(self, values: Array) -> Array:
        """Return each value's distance from an absorbing bound: one that EM cannot leave."""
        return np.full(values.shape, np.inf)

    def is_absorbed(self, values: Array) -> Array:
        """The entries on a bound from which EM cannot move them, such as probabilities of 0."""
        return self.room(values) == 0


def _flat(array: Array) -> Array:
    return np.ascontiguousarray(array, np.float64).ravel()


class Angle(Range):
    code, has_units = kernels.ANGLE, False

    def unwrapped(self, values: Array, near: Array) -> Array:
        return self.to_coordinates(values, near)


class Positive(Range):
    spread = 1.4  # This is the value for the logarithm of a variance.
    code, has_units, is_scale = kernels.POSITIVE, False, True

    def checked(self, name: str, value: object, axes: str) -> Array:
        array = parameter(name, value, axes)
        require(name, array, array > 0, "greater than 0")
        return array

    def pull_back(self, coordinates: Array, gradient: Array) -> Array:
        return gradient * self.from_coordinates(coordinates)

    def interval(self, values: Array, margins: Array) -> tuple[Array, Array]:
        return _log_interval(values, margins)


class NonNegative(Range):
    code, spread, has_units = kernels.NON_NEGATIVE, 0.5, False

    def checked(self, name: str, value: object, axes: str) -> Array:
        array = parameter(name, value, axes)
        require(name, array, array >= 0, "0 or more")
        return array

    def neutral(self, shape: list[int]) -> Array:
        return self.from_coordinates(np.ones(shape))

    def pull_back(self, coordinates: Array, gradient: Array) -> Array:
        return 2 * coordinates * gradient

    def interval(self, values: Array, margins: Array) -> tuple[Array, Array]:
        return _log_interval(values, margins)

    def room(self, values: Array) -> Array:
        return values


class Probability(Range):
    code, spread, has_units = kernels.PROBABILITY, 0.5, False

    def checked(self, name: str, value: object, axes: str) -> Array:
        array = parameter(name, value, axes)
        require(name, array, (array >= 0) & (array <= 1), "a probability, from 0 to 1")
        return array

    def neutral(self, shape: list[int]) -> Array:
        return np.full(shape, 0.5)

    def pull_back(self, coordinates: Array, gradient: Array) -> Array:
        return np.sin(2 * coordinates) * gradient

    def interval(self, values: Array, margins: Array) -> tuple[Array, Array]:
        return _logit_interval(values, margins)

    def room(self, values: Array) -> Array:
        return np.minimum(values, 1 - values)


class Distribution(NonNegative):
    """Probabilities that sum to 1 along the last axis."""

    code, is_distribution = kernels.DISTRIBUTION, True

    def checked(self, name: str, value: object, axes: str) -> Array:
        return distributions(name, value, axes)

    def of_one_entry(self) -> Range:
        return NonNegative()

    def count(self, fixed: Array) -> int:
        return super().count(fixed) - int(np.count_nonzero(~fixed.all(-1)))

    def from_coordinates(self, coordinates: Array) -> Array:
        return _rescaled(super().from_coordinates(coordinates))

    def pull_back(self, coordinates: Array, gradient: Array) -> Array:
        totals = np.maximum((coordinates**2).sum(-1, keepdims=True), 1e-300)
        mean = (coordinates**2 * gradient).sum(-1, keepdims=True) / totals
        return 2 * coordinates * (gradient - mean) / totals

    def interval(self, values: Array, margins: Array) -> tuple[Array, Array]:
        return _logit_interval(values, margins)

    def spare(self, values: Array) -> Array:
        return np.arange(values.shape[-1]) == values.argmax(-1)[..., None]


@np.errstate(all="ignore")
def _log_interval(values: Array, margins: Array) -> tuple[Array, Array]:
    factors = np.where(margins == 0, 1.0, np.exp(margins / values))
    return values / factors, values * factors


@np.errstate(all="ignore")
def _logit_interval(values: Array, margins: Array) -> tuple[Array, Array]:
    factors = np.exp(margins / (values * (1 - values)))
    low, high = (values / (values + (1 - values) * own) for own in (factors, 1 / factors))
    return np.where(margins == 0, values, low), np.where(margins == 0, values, high)


def _rescaled(rows: Array) -> Array:
    return np.divide(rows, np.maximum(rows.sum(-1, keepdims=True), 1e-300), out=rows)


class Covariance(Range):
    """Positive definite matrices."""

    code, spread, has_units, is_scale = kernels.COVARIANCE, 0.8, False, True

    def about(self, origin: Array) -> Range:
        return _RelativeCovariance(origin)

    def of_one_entry(self) -> Range:
        return Range()

    def entry_units(self, values: Array) -> Array:
        sds = np.sqrt(values.diagonal(0, -1, -2))
        return sds[..., None] * sds[..., None, :]

    def checked(self, name: str, value: object, axes: str) -> Array:
        array = parameter(name, value, axes)
        scales = np.sqrt(abs(array.diagonal(0, -1, -2)))
        slack = 1e-5 * scales[..., None] * scales[..., None, :]
        require(
            name,
            array,
            abs(array - array.swapaxes(-1, -2)) <= slack,
            "equal to its transposed entry: the matrix must be symmetric",
        )
        least = np.linalg.eigvalsh(array)[..., 0]
        require(f"the smallest eigenvalue of {name}", least, least > 0, "greater than 0")
        return array

    def count(self, fixed: Array) -> int:
        return int(np.count_nonzero(np.tril(~fixed)))

    def pull_back(self, coordinates: Array, gradient: Array) -> Array:
        factors = _factors(coordinates)
        by_factors, scales = 2 * gradient @ factors, factors.diagonal(0, -1, -2)[..., None]
        by_logs = (by_factors * factors).sum(-1, keepdims=True)
        return np.tril(by_factors * scales, -1) + by_logs * np.eye(coordinates.shape[-1])

    def interval(self, values: Array, margins: Array) -> tuple[Array, Array]:
        is_variance = np.eye(values.shape[-1], dtype=bool)
        low, high = _log_interval(values, margins)
        low = np.where(is_variance, low, values - margins)
        high = np.where(is_variance, high, values + margins)
        return low, high

    def spare(self, values: Array) -> Array:
        return np.broadcast_to(~np.tri(values.shape[-1], dtype=bool), values.shape)


def _factors(coordinates: Array) -> Array:
    """The Cholesky factors of the covariance matrices that have these coordinates."""
    scales = np.exp(coordinates.diagonal(0, -1, -2).clip(-350, 350))[..., None]
    return scales * (np.tril(coordinates, -1) + np.eye(coordinates.shape[-1]))


class _RelativeCovariance(Covariance):
    """Covariance matrices, in the coordinates that they have after whitening by `origin`.

    The information in these coordinates is diagonal, however correlated the columns are.
    """

    def __init__(self, origin: Array) -> None:
        self._factors = np.linalg.cholesky(origin)

    def to_coordinates(self, values: Array, near: Array) -> Array:
        half = np.linalg.solve(self._factors, values).swapaxes(-1, -2)
        return super().to_coordinates(np.linalg.solve(self._factors, half), near)

    def from_coordinates(self, coordinates: Array) -> Array:
        whitened = super().from_coordinates(coordinates)
        return self._factors @ whitened @ self._factors.swapaxes(-1, -2)

    def pull_back(self, coordinates: Array, gradient: Array) -> Array:
        whitened = self._factors.swapaxes(-1, -2) @ gradient @ self._factors
        return super().pull_back(coordinates, whitened)


class OutOfBoundsError(ValueError):
    """A value lies beyond its parameter's `low` or `high`."""


class Bounded(Range):
    """The part of a range of single numbers that lies from `low` to `high`, both included.

    The coordinates are those of the whole range, and decoding clips them. So a bound that the fit
    does not reach changes neither the estimates nor their standard errors.
    """

    def __init__(self, whole: Range, low: float, high: float) -> None:
        self.whole, self.low, self.high = whole, low, high
        self.spread = whole.spread
        self.code = whole.code
        self.has_units = whole.has_units

    def checked(self, name: str, value: object, axes: str) -> Array:
        array = self.whole.checked(name, value, axes)
        try:
            require(name, array, array >= self.low, f"at least {self.low}, its declared `low`")
            require(name, array, array <= self.high, f"at most {self.high}, its declared `high`")
        except ValueError as error:
            raise OutOfBoundsError(*error.args) from None
        return array

    def neutral(self, shape: list[int]) -> Array:
        """Values strictly inside the bounds, as a density may be degenerate on one."""
        usual = self.whole.neutral(shape)
        if self.low < usual.item(0) < self.high:
            return usual
        low, high = self.extent
        if usual.item(0) <= low:
            return np.full(shape, min(low + max(abs(low), 1.0), (low + high) / 2))
        return np.full(shape, max(high - max(abs(high), 1.0), (low + high) / 2))

    def from_coordinates(self, coordinates: Array) -> Array:
        return np.clip(self.whole.from_coordinates(coordinates), self.low, self.high)

    def pull_back(self, coordinates: Array, gradient: Array) -> Array:
        return self.whole.pull_back(coordinates, gradient)

    def interval(self, values: Array, margins: Array) -> tuple[Array, Array]:
        low, high = self.whole.interval(values, margins)
        return np.maximum(low, self.low), np.minimum(high, self.high)

    def room(self, values: Array) -> Array:
        """Return the whole range's `room`, but 0 for a value on a declared bound.

        The distance to a declared bound is otherwise ignored, because EM is not slower near one.
        """
        gaps = np.minimum(values - self.low, self.high - values)
        # A round trip through the coordinates may move a value off its bound by rounding.
        return np.where(gaps <= 1e-12 * abs(values), 0.0, self.whole.room(values))

    def is_absorbed(self, values: Array) -> Array:
        return self.whole.is_absorbed(values)


def bounded(whole: Range, low: float | None, high: float | None) -> Range:
    """The range within these bounds. A bound that excludes nothing is dropped."""
    if low is None and high is None:
        return whole
    if type(whole) not in (Range, Positive, NonNegative, Probability):
        raise ValueError(
            'low and high are for the ranges "real", "positive", "non-negative" and "probability" '
            'only. For an angle with bounds, use the range "real". For a distribution or a '
            "covariance matrix with bounds, compute it from parameters that have one of these "
            "four ranges"
        )
    least, most = whole.extent
    low = least if low is None else _bound("low", low)
    high = most if high is None else _bound("high", high)
    if max(low, least) >= min(high, most):
        raise ValueError(
            f"low={low} and high={high} leave no interval of values to estimate. low must be less "
            "than high, and the interval between them must overlap the parameter's range, from "
            f"{least} to {most}. To fix a parameter at one value, name it in the fit's option "
            "`frozen`"
        )
    if low <= least and high >= most:
        return whole
    return Bounded(whole, low if low > least else -np.inf, high if high < most else np.inf)


def _bound(name: str, value: object) -> float:
    array = numbers(name, value)
    if array.ndim or np.isnan(array):
        raise ValueError(
            f"{name} must be one number, not {value!r}. Declare entries that have different "
            "bounds as different parameters"
        )
    return float(array)


RANGES: dict[str, Range] = {
    "real": Range(),
    "angle": Angle(),
    "positive": Positive(),
    "non-negative": NonNegative(),
    "probability": Probability(),
    "distribution": Distribution(),
    "covariance": Covariance(),
}
