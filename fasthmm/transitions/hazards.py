"""Conversions between a table of dwell-time probabilities and the corresponding hazards.

The hazard at an age is the probability of leaving the state at that age, given that the age is
reached. A table has the shape (K, D + 1), and its last column is the probability of a dwell time of
more than D steps.
"""

import numpy as np

from ..data.checks import Array, require
from ..parameters.checks import TYPED_ROUNDING, distributions


def log_hazards(log_table: Array) -> tuple[Array, Array]:
    """Return the log-probabilities of leaving and of staying at each age.

    An age that is never reached gets a hazard of 1.
    """
    log_rest = np.logaddexp.accumulate(log_table[..., ::-1], -1)[..., ::-1]
    is_reached = log_rest[..., :-1] > -np.inf
    log_reached = np.where(is_reached, log_rest[..., :-1], 0.0)
    leaving = np.where(is_reached, log_table[..., :-1] - log_reached, 0.0)
    return leaving, log_rest[..., 1:] - log_reached


def log_extra_steps(log_leaving: Array, log_staying: Array) -> Array:
    """Return log(mean dwell time - 1), where the mean includes the geometric tail."""
    log_survival = np.cumsum(log_staying, -1)
    log_survival[..., -1] -= log_leaving[..., -1]
    return np.asarray(np.logaddexp.reduce(log_survival, -1))


def from_hazards(hazards: Array) -> Array:
    """Return the table of durations, (K, D + 1), for the hazards (K, D)."""
    reached = np.cumprod(np.insert(1 - hazards, 0, 1.0, 1), 1)
    reached[:, :-1] *= hazards
    return reached


def sums_to_right(table: Array) -> Array:
    """Return, for each entry, the sum of the entries to its right."""
    sums = np.zeros(table.shape)
    sums[:, :-1] = np.cumsum(table[:, :0:-1], 1)[:, ::-1]
    return sums


def with_tails(durations: Array) -> Array:
    """Check the argument `durations`, and append the column of tail probabilities."""
    require("durations", durations, durations >= 0, "a probability, 0 or more")
    sums = durations.sum(1)
    if sums.max() > 1 + TYPED_ROUNDING:
        row = sums.argmax()
        raise ValueError(
            f"row {row} of durations sums to {sums[row]:.6g}, which is greater than 1. Each row "
            "must contain probabilities whose sum is at most 1"
        )
    # If the last hazard is 0, any tail makes the mean dwell time infinite. A larger remainder is
    # therefore treated as rounding error in that case.
    least = np.where(durations[:, -1] > 0, 1e-14, 1e-6)
    table = np.column_stack([durations, np.where(1 - sums > least, 1 - sums, 0.0)])
    return distributions("durations", table, "K, N")
