"""The M-step of a family whose parameter is rows of probabilities.

The statistics are expected counts of the same shape. `lengths[1]` is the length of a row.
"""

from ..distributions import count_ratio, log_sum, normalise
from ..machine.jit import Callback
from .estimation import Estimation


@Callback
def update(step: Estimation) -> None:
    columns = step.lengths[1]
    normalise(step.statistics, step.parameters, step.fixed, step.pseudocount, columns, step.updated)


@Callback
def gradient(step: Estimation) -> None:
    for cell, p in enumerate(step.parameters):
        step.gradient[cell] = count_ratio(step.statistics[cell] + step.pseudocount, p)


@Callback
def log_prior(step: Estimation) -> None:
    step.log_prior = log_sum(step.parameters)
