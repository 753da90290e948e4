"""Reads data, parameters and priors in the forms that hmmlearn accepts."""

from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from ..data.checks import Array, numbers, require, sequence_lengths
from ..data.packed import Form, PackedSequences

RandomState: TypeAlias = int | np.random.RandomState | None
"""A seed, a generator to draw from, or None for NumPy's global one."""

_JOIN = "pass np.concatenate(list(X)) as X, with lengths=[len(x) for x in X]"


def table(X: Any) -> Array:
    """Return X as a checked array of shape (n_samples, n_features)."""
    try:
        array = numbers("X", X)
    except (TypeError, ValueError):
        if _is_list_of_sequences(X):
            expected = "X must be one table of shape (n_samples, n_features)"
            raise ValueError(
                f"{expected}, but its items are sequences. To use several sequences, {_JOIN}"
            ) from None
        raise
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(
            (
                "X must have the shape (n_samples, n_features) with both sizes at least 1, not "
                f"{array.shape}"
            )
            + (f". If each item of X is a sequence, {_JOIN}" if array.ndim == 3 else "")
        )
    return array if array.ndim == 2 else array[:, None]


def _is_list_of_sequences(X: Any) -> bool:
    """Whether concatenating the items, as `_JOIN` advises, would give a table of numbers."""
    try:
        return len(X) > 0 and numbers("X", np.concatenate(list(X))).ndim in (1, 2)
    except (TypeError, ValueError):
        return False


def in_own_dtype(array: Array, X: Any) -> Array:
    """Undo `table`'s change of a type that the kernels do not read, such as bool or float16."""
    dtype = np.asarray(X).dtype
    is_lossless = dtype.kind == "f" or (dtype.kind == "b" and array.dtype.kind != "f")
    return array.astype(dtype, copy=False) if is_lossless else array


def checked_lengths(lengths: Any, n_samples: int) -> Array | None:
    if lengths is None:
        return None
    if np.ndim(lengths) != 1:  # one number, or a column
        lengths = np.atleast_1d(numbers("lengths", lengths).squeeze())
    lengths = sequence_lengths(lengths, least=1)
    if (total := lengths.sum(dtype=np.float64)) != n_samples:
        raise ValueError(f"lengths add up to {total:.0f}, but X has {n_samples} samples")
    return lengths


def largest_whole(X: Array, what: str) -> int:
    """Check that X contains whole numbers or NaN, and return the largest number.

    `what` describes one entry in the error message, as in "a count".
    """
    X = numbers("X", X)
    if X.dtype.kind == "f" or X.min() < 0:
        is_valid = (X >= 0) & (X < 2.0**53) & (np.floor(X) == X) | np.isnan(X)
        require("X", X, is_valid, f"{what}: a whole number, 0 or more. A missing value is NaN")
    return int(np.fmax.reduce(X, axis=None, initial=0) if X.dtype.kind == "f" else X.max())


def packed(rows: Array, lengths: Any = None) -> PackedSequences:
    """Return a table and its checked lengths in the form that the engine reads."""
    lengths = np.asarray([len(rows)] if lengths is None else lengths, np.intp)
    return PackedSequences(numbers("X", rows), lengths, Form.CONCATENATED)


def spans(lengths: Array | None) -> list[slice]:
    """Return a slice for the rows of each sequence."""
    if lengths is None:
        return [slice(None)]
    ends = np.cumsum(lengths).tolist()
    return list(map(slice, [0, *ends], ends))


def require_shape(name: str, array: Array, axes: str, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} must have shape ({axes}), here {shape}, not {array.shape}")


def prior(name: str, value: Any, shape: tuple[int, ...], axis: int = 0) -> Any:
    """Check a prior, and broadcast it to `shape`.

    A vector that cannot be broadcast by NumPy's rules is aligned with `axis`.
    """
    if type(value) in (int, float) and abs(value) < np.inf:
        return value
    array = numbers(name, value).astype(np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, not {value}")
    with suppress(ValueError):
        return np.broadcast_to(array, shape)
    if array.shape == shape[axis : axis + 1]:
        return np.broadcast_to(array.reshape(-1, *[1] * (len(shape) - axis - 1)), shape)
    raise ValueError(
        f"{name} must be a number or broadcast to {shape}, but it has the shape {array.shape}"
    )


def is_zero(value: Any) -> bool:
    return not (value if type(value) in (int, float) else np.any(value))


def is_one(concentration: Any) -> bool:
    """Whether a Dirichlet prior adds nothing to the counts."""
    return bool(np.all(np.equal(concentration, 1)))


def with_dirichlet(name: str, concentration: Any, counts: Array) -> Array:
    """Return the counts plus the pseudocounts of a Dirichlet prior."""
    extra = prior(name, concentration, counts.shape) - 1
    return counts if is_zero(extra) else np.maximum(counts + extra, 0)


def contents(values: list[Any]) -> list[Any]:
    """Return a snapshot of the values, which equals a later one unless a value has changed."""
    return [
        value
        if value is None or type(value) in (int, str)
        else ((array := np.asarray(value)).shape, array.dtype, array.tobytes())
        for value in values
    ]
