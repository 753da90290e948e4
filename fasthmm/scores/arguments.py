"""Checking the shapes and the values of scores."""

from typing import Any, NamedTuple

import numpy as np

from ..data.checks import Array, numbers, require, whole_numbers
from ..data.packed import Form, PackedSequences
from ..kernels.own.graphs import LARGEST_SCORE

_VALID_SCORE = "finite, or -inf"


class Padded(NamedTuple):
    """A batch of tables, of which sequence n is `table[n, :lengths[n]]`."""

    table: Array
    lengths: Array
    is_single: bool
    """Whether the user gave one sequence, with no axis for the batch."""

    @classmethod
    def checked(cls, log_emissions: Any, lengths: Any) -> "Padded":
        if isinstance(log_emissions, list) and len({*map(np.shape, log_emissions)}) > 1:
            raise ValueError(
                "the entries of log_emissions differ in shape. Pad the sequences to (N, T, K) with "
                "any value, and pass their lengths"
            )
        table = numbers("log_emissions", log_emissions)
        if table.ndim not in (2, 3) or not table.shape[-1]:
            raise ValueError(
                "log_emissions must have the shape (T, K), or (N, T, K) for a batch, with K at "
                f"least 1, not {table.shape}"
            )
        if table.ndim == 2 and lengths is not None:
            raise ValueError(
                f"log_emissions has the shape {table.shape}, which is one sequence, but lengths "
                "applies only to a padded batch of shape (N, T, K). Omit lengths, or add an axis "
                "for the batch"
            )
        batch = table[None] if table.ndim == 2 else table
        n, steps, _ = batch.shape
        if lengths is None:
            return cls(batch, np.full(n, steps, np.intp), table.ndim == 2)
        lengths = whole_numbers("lengths", lengths)
        if len(lengths) != n:
            raise ValueError(
                f"lengths has {len(lengths)} entries, but log_emissions has {n} sequences"
            )
        require(
            "lengths",
            lengths,
            lengths <= steps,
            f"at most {steps}, the number of steps in log_emissions",
        )
        # The caller may overwrite the lengths before PyTorch's backward pass reads them.
        return cls(batch, lengths.copy(), False)

    def packed(self) -> PackedSequences:
        n, steps, k = self.table.shape
        rows = self.table.reshape(n * steps, k)
        return PackedSequences(rows, self.lengths, Form.CONCATENATED, np.arange(n) * steps)

    def padding(self) -> Array:
        """A mask (N, T) of the steps past the end of their sequence."""
        return np.arange(self.table.shape[1]) >= self.lengths[:, None]

    def filled(self, rows: Array, scores: Array, filler: float) -> Array:
        """Reshape a result to (N, T, ...), with `filler` in padding and impossible sequences."""
        n, steps, _ = self.table.shape
        table = rows.reshape(n, steps, *rows.shape[1:])
        lengths = np.where(scores > -np.inf, self.lengths, 0)
        if lengths.min(initial=steps) < steps:
            table[self._replace(lengths=lengths).padding()] = filler
        return table

    def as_given(self, result: Array) -> Any:
        """Remove the batch axis from a result if the input had no batch axis."""
        if not self.is_single:
            return result
        return result.item() if result.ndim == 1 else result[0]

    def require_valid(self, is_unread: Array | bool = False) -> None:
        """Raise an error that names the first invalid score, if there is one."""
        is_free = self.padding()[:, :, None] | is_unread
        table, is_free = (self.table[0], is_free[0]) if self.is_single else (self.table, is_free)
        require("log_emissions", table, (table < np.inf) | is_free, _VALID_SCORE)
        require(
            "log_emissions",
            table,
            (table <= np.float64(LARGEST_SCORE)) | is_free,
            "less than 1e100",
        )


def require_scores(name: str, scores: Array, is_unread: Array | bool = False) -> None:
    require(name, scores, (scores < np.inf) | is_unread, _VALID_SCORE)


def without_repeats(array: Array, n_axes: int) -> Array:
    """Return a view in which each broadcast axis among the first `n_axes` has length 1."""
    return array[tuple(slice(None if stride else 1) for stride in array.strides[:n_axes])]


def state_scores(name: str, value: Any, emissions: Padded) -> Array:
    """Check the shape of `log_start` or `log_end`, and return it without broadcast repeats."""
    array, (n, _, k) = numbers(name, value), emissions.table.shape
    if array.shape != (k,) and (emissions.is_single or array.shape not in ((1, k), (n, k))):
        each = "" if emissions.is_single else f" or (N, K) = {(n, k)}"
        raise ValueError(
            f"{name} must have the shape (K,) = {(k,)}{each}, not {array.shape}. K is the last "
            "axis of log_emissions"
        )
    return without_repeats(array, array.ndim - 1)


def matrix_axes(shape: tuple[int, ...], emissions: Padded) -> tuple[int, int]:
    """Check the shape of `log_transitions`. Return its numbers of sequences and of steps."""
    n, steps, k = emissions.table.shape
    full, leading = (n, max(steps - 1, 0)), shape[:-2]
    axes = (1, *leading, 1)[:2] if emissions.is_single else (*leading, 1, 1)[:2]
    has_too_many = len(leading) > (1 if emissions.is_single else 2)
    if shape[-2:] == (k, k) and not has_too_many and all(a in (1, b) for a, b in zip(axes, full)):
        return axes[0], axes[1]
    if emissions.is_single:
        others = f"For time-varying transitions, it may be (T - 1, K, K) = {(full[1], k, k)}"
    else:
        others = (
            f"To give each sequence its own matrix, it may be (N, K, K) = {(n, k, k)}. For "
            f"time-varying transitions, it may be (N, T - 1, K, K) = {(*full, k, k)}"
        )
    raise ValueError(
        f"log_transitions must have the shape (K, K) = {(k, k)}, not {shape}. {others}"
    )
