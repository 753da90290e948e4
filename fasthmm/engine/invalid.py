"""The error for an invalid observation. The kernels detect one, but do not say where it is."""

from collections.abc import Sequence

import numpy as np

from ..data.checks import Array
from ..data.packed import PackedSequences
from .densities import Density

_ROWS_AT_A_TIME = 1 << 16


def name_value(sequences: PackedSequences, row: int, column: int) -> str:
    """Return the beginning of a message about one value of the data: what and where it is."""
    place = sequences.locate(row) + (f", column {column}" if sequences.values.shape[1] > 1 else "")
    return f"x has {sequences.values[row, column]} at {place}"


def _first_fault(density: Density, x: Array) -> tuple[int, int, str] | None:
    """Return the row, column and reason of the first invalid value in x, or None."""
    missing = np.isnan(x)
    is_valid = (x >= density.low) & (x <= density.high) & (not density.whole or x == np.floor(x))
    n_values = density.width - density.n_predictors
    is_valid[:, n_values:] = np.isfinite(x[:, n_values:])
    faults = ~(is_valid | missing)
    if density.indivisible:
        faults |= missing & ~missing.all(1, keepdims=True)
    if not faults.any():
        return None
    row, column = np.argwhere(faults)[0]
    if missing[row, column]:
        rule = "the columns of this distribution must be all observed or all missing at each step"
        return row, column, f"{rule}. Fill in the value, or set all those columns to NaN there"
    expects = density.expects if column < n_values else "a finite number"
    return row, column, f"it must be {expects}. A missing value is NaN"


def error(densities: Sequence[Density], sequences: PackedSequences) -> ValueError:
    """Return an error that names the first invalid value."""
    spans = list(zip(sequences.begins.tolist(), sequences.lengths.tolist()))
    if sequences.lengths.sum() == len(sequences.values):  # no padding between the sequences
        spans = [(0, len(sequences.values))]
    for begin, length in spans:
        for first in range(begin, begin + length, _ROWS_AT_A_TIME):
            rows = sequences.values[first : min(first + _ROWS_AT_A_TIME, begin + length)]
            faults, left = [], 0
            for density in densities:
                columns = rows[:, left : left + density.width].astype(np.float64)
                if fault := _first_fault(density, columns):
                    faults.append((fault[0], left + fault[1], fault[2]))
                left += density.width
            if faults:
                row, column, reason = min(faults)
                return ValueError(f"{name_value(sequences, first + row, column)}, but {reason}")
    return ValueError("x changed while it was being read. Do not modify it during the call")
