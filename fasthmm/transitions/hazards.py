"""Between a table of durations and the hazards: the chances of leaving at each age.

A table is (K, D + 1). Its last column is the probability of a dwell time of more than D steps.
"""

import numpy as np

from ..data.checks import Array, require
from ..parameters.checks import TYPED_ROUNDING, distributions


def log_hazards(log_table: Array) -> tuple[Array, Array]:
    """The logarithms of the chances of leaving and of staying. An age never reached leaves."""
    log_rest = np.logaddexp.accumulate(log_table[..., ::-1], -1)[..., ::-1]
    is_reached = log_rest[..., :-1] > -np.inf
    log_reached = np.where(is_reached, log_rest[..., :-1], 0.0)
    leaving = np.where(is_reached, log_table[..., :-1] - log_reached, 0.0)
    return leaving, log_rest[..., 1:] - log_reached


def log_extra_steps(log_leaving: Array, log_staying: Array) -> Array:
    """The logarithm of the mean dwell time less its first step, with the geometric tail."""
    log_survival = np.cumsum(log_staying, -1)
    log_survival[..., -1] -= log_leaving[..., -1]
    return np.asarray(np.logaddexp.reduce(log_survival, -1))


def from_hazards(hazards: Array) -> Array:
    """The table, from hazards (K, D)."""
    reached = np.cumprod(np.insert(1 - hazards, 0, 1.0, 1), 1)
    reached[:, :-1] *= hazards
    return reached


def later(table: Array) -> Array:
    """The sum of the entries to the right of each."""
    sums = np.zeros(table.shape)
    sums[:, :-1] = np.cumsum(table[:, :0:-1], 1)[:, ::-1]
    return sums


def with_tails(durations: Array) -> Array:
    """The table, from the argument `durations`."""
    require("durations", durations, durations >= 0, "a probability, 0 or more")
    sums = durations.sum(1)
    if sums.max() > 1 + TYPED_ROUNDING:
        row = sums.argmax()
        raise ValueError(f"row {row} of durations sums to {sums[row]:.6g}, which is over 1")
    # With a last hazard of 0, a tail that is only rounding would be a stay that never ends.
    least = np.where(durations[:, -1] > 0, 1e-14, 1e-6)
    table = np.column_stack([durations, np.where(1 - sums > least, 1 - sums, 0.0)])
    return distributions("durations", table, "K, N")
