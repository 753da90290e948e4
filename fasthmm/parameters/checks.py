"""Validation of the arrays that users pass as parameters."""

from typing import Any

import numpy as np

from ..data.checks import Array, numbers, read_only, require
from ..kernels.distributions import ROUNDING, are_distributions

TYPED_ROUNDING = 0.005
"""The tolerance on a sum of probabilities. 3 * 0.333 is accepted, and 3 * 0.33 is not."""


def _shaped(name: str, value: Any, axes: str) -> Array:
    array = numbers(name, value).astype(np.float64, "C")
    if array.ndim != axes.count(",") + 1 or not array.size:
        raise ValueError(
            f"{name} must have the shape ({axes}), with no axis of length 0, not {array.shape}"
        )
    return array


def parameter(name: str, value: Any, axes: str) -> Array:
    """Return a finite, read-only float64 copy that has the named axes, such as "K, D"."""
    array = _shaped(name, value, axes)
    require(name, array, np.isfinite(array), "finite")
    return read_only(array)


def row_sums(name: str, array: Array, elsewhere: Array | float = 0.0) -> Array:
    """Check that rows are distributions, and return the divisors that normalise them.

    Each row, together with the probability `elsewhere` (such as `end`), must sum to about 1. The
    divisor is exactly 1 for a row whose sum differs from 1 only by floating-point rounding.
    """
    require(name, array, array >= 0, "a probability, 0 or more")
    sums: Array = array.sum(-1) + elsewhere
    errors = abs(sums - 1)
    worst = errors.max(initial=0)
    if worst > 1e-6 and array.ndim > 1:
        by_columns = abs(array.sum(-2) + (elsewhere if np.ndim(elsewhere) else 0) - 1).max()
        if by_columns <= (TYPED_ROUNDING if worst > TYPED_ROUNDING else 1e-9):
            cure = f"np.transpose({name})"
            if array.ndim > 2:
                cure = (
                    f"np.swapaxes({name}, -1, -2). If {name} is a list, swap the axes of each item"
                )
            raise ValueError(
                f"the columns of {name} sum to 1, but its rows must sum to 1, so it looks "
                f"transposed. Row i is the distribution for state i. Pass {cure}"
            )
    if worst > TYPED_ROUNDING:
        place = np.unravel_index(np.argmax(errors > TYPED_ROUNDING), errors.shape)
        what = f"row {', '.join(map(str, place))} of {name}" if place else name
        what += ", together with its `end` probability," if np.ndim(elsewhere) else ""
        raise ValueError(f"{what} sums to {sums[place]:.6g}, but it must sum to 1: normalise it")
    return np.where(errors > ROUNDING, sums, 1.0)


def checked_end(end: Any, k: int) -> Array:
    """Check the argument `end` of `HMM`, for transitions with k states."""
    stops = parameter("end", end, "K")
    if len(stops) != k:
        raise ValueError(f"transitions has {k} states, but end has {len(stops)}")
    require("end", stops, stops >= 0, "a probability, 0 or more")
    return stops


def distributions(name: str, value: Any, axes: str) -> Array:
    """Return a checked, read-only copy whose last axis contains probabilities that sum to 1."""
    array = _shaped(name, value, axes)
    if not are_distributions.compiled(array.ravel(), array.shape[-1]):
        array /= row_sums(name, parameter(name, array, axes))[..., None]
    return read_only(array)


def require_redundant(n_redundant: int, most: int, inputs: str) -> None:
    """Check the argument `n_redundant` against the number of `inputs`, such as "covariates"."""
    if n_redundant > most:
        raise ValueError(
            f"n_redundant must be at most {most}, the number of {inputs}, not {n_redundant}"
        )


def require_unambiguous_mask(
    name: str, mask: Array, axes: tuple[str, ...], shape: tuple[int, ...]
) -> None:
    """Raise an error if a (K, K) mask was broadcast to the last two axes of a (K, K, C) parameter.

    That is possible only when C equals K, and the user probably meant the first two axes.
    """
    is_by_transition = len(axes) == 3 and axes[:2] == ("K", "K")
    if is_by_transition and mask.shape == shape[:2] == shape[1:] and mask.any() and not mask.all():
        raise ValueError(
            f"frozen[{name!r}] has the shape {mask.shape}, which is ambiguous, because it matches "
            f"both the first two and the last two axes of the parameter, {shape}. To freeze all "
            "the coefficients of the marked transitions, pass mask[:, :, None]. To apply the mask "
            "to the last two axes, pass mask[None]"
        )
