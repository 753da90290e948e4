"""The errors for values that are beyond float64. Each names the value and its step."""

from collections.abc import Sequence
from decimal import Decimal, localcontext

import numpy as np

from ...data.checks import Array
from ...data.packed import PackedSequences
from ..densities import Density
from ..invalid import name_value
from ..solver import Solver
from .evidence import exact_log_densities, log_densities, precision_for

_ROWS_AT_A_TIME = 1 << 12
_ADVICE = "If the value is a code for missing data (a fill value), replace it with NaN"


def lost_digits(sequences: PackedSequences, row: int) -> ValueError:
    """Return the error for a stream whose saved alpha is too coarse for the value at `row`."""
    column = int(np.nan_to_num(abs(sequences.values[row].astype(np.float64))).argmax())
    return ValueError(
        f"{name_value(sequences, row, column)}, and the stream cannot filter that step accurately. "
        "The value favours some states that, after an earlier call of update, were so improbable "
        "that float64 cannot compare them. Pass the earlier steps and this one in a single call of "
        "update, or use model.filter. Replace any code for missing data (a fill value) with NaN"
    )


def overflow(solver: Solver, sequences: PackedSequences, rows: range) -> str | None:
    """Return a message if these rows are impossible only because a logarithm passed -1.8e308."""
    densities, k = solver.describe(False), solver.markov.n_visible
    x = sequences.values[rows.start : rows.stop]
    # Two steps may be the cause: the last, which no path passes, or the largest outlier, which may
    # have left only states that cannot continue.
    suspects = [len(x) - 1, np.fmax.reduce(abs(x), axis=1, initial=0).argmax()]
    with localcontext(precision_for(0)):
        exact = exact_log_densities(solver, densities, k, x[suspects].astype(np.float64))
    floats = log_densities(solver, densities, k, x[suspects])
    has_overflowed = ((exact > Decimal("-inf")) & (floats == -np.inf)).any(1)
    if has_overflowed.any():
        row, what = rows[suspects[has_overflowed.argmax()]], "its log-density"
    else:
        lows = _lowest_log_densities(solver, x)
        if sum(lows.tolist()) > -np.inf:
            return None
        row, what = rows[lows.argmin()], "the sequence's log-likelihood"
    column = _worst_column(solver, densities, sequences.values[row].astype(np.float64))
    return (
        f"{name_value(sequences, row, column)}, which is so far from the model's states that "
        f"{what} is too low for a float. {_ADVICE}. Otherwise, rescale x and the model"
    )


def _lowest_log_densities(solver: Solver, x: Array) -> Array:
    densities, k = solver.describe(False), solver.markov.n_visible
    parts = np.split(x, range(_ROWS_AT_A_TIME, len(x), _ROWS_AT_A_TIME))
    tables = (log_densities(solver, densities, k, part) for part in parts)
    return np.concatenate([table.min(1, initial=0.0, where=table > -np.inf) for table in tables])


def _worst_column(solver: Solver, densities: Sequence[Density], x: Array) -> int:
    """Return the column of x that is least likely by itself. Ties go to the largest value."""
    lows = np.zeros(len(x))
    if not any(density.indivisible for density in densities):
        alone = np.where(np.eye(len(x), dtype=bool), x, np.nan)
        lows = log_densities(solver, densities, solver.markov.n_visible, alone).min(1)
    return int(np.lexsort((-np.nan_to_num(abs(x), posinf=0.0), lows))[0])
