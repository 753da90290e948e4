"""Kernels for matrices that the user gives, one for each transition.

A transition's K * K entries are read as its covariates. They are the bulk of the data, so they are
checked as they are read. The table holds each state's probability of ending, by which its row's sum
falls short of 1. The sums are the totals of xi, (K, K).
"""

import math
from typing import Any

from ..machine.elementary import exp, log
from ..machine.jit import Callback, inline
from ..machine.simd import any_lane, lane_sum, load, maximum, minimum, on_bits, splat, store, where
from ..machine.tracing import lanewise
from .protocol import TransitionBlock, cell

_SLACK = 1e-6
"""A row whose sum is further than this from 1 stops the job, and Python then finds the cause."""


@lanewise
def _log_of_any(x: Any) -> Any:
    """Return log(x), even for a denormal x.

    Arithmetic flushes a denormal to zero, but its bits give its value in units of 2**-1074.
    """
    is_normal, units = x >= 2.0**-1022, on_bits("or_", x, 0x433 << 52) - 2.0**52
    return log(where(is_normal, x, units)) - where(is_normal, 0.0, 1074 * math.log(2))


@inline
def is_invalid(total: Any, least: Any) -> bool:
    """Whether any lane's row has a `total` that is NaN or not near 1, or a negative entry."""
    error = total - 1.0
    return any_lane((error != error) | (error * error > _SLACK**2) | (least < 0.0))


@inline
def log_share(x: Any, total: Any) -> Any:
    """log(x / total), for a total that is near to 1."""
    log_x = _log_of_any(x) if any_lane(x < 2.0**-1022) else log(x)
    return log_x - (total - 1.0) * (1.5 - 0.5 * total)


@Callback
def fill_probabilities(block: TransitionBlock) -> None:
    """Fill the matrices from given probabilities, and normalise away their rounding errors."""
    k, given = block.n_states, block.covariates
    for s in range(block.steps):
        is_transition = load(block.is_transition, s) > 0.0
        for i in range(k):
            row = (s * k + i) * k
            total, least = splat(block.table[i]), splat(0.0)
            for j in range(k):
                total, least = total + load(given, row + j), minimum(load(given, row + j), least)
            total = where(is_transition, total, 1.0)
            if is_invalid(total, least):
                block.is_refused = True
            factor = 1.0 / total
            for j in range(k):
                x = load(given, row + j)
                weight = log_share(x, total) if block.in_logs else x * factor
                store(block.matrices, cell(block, s, i, j), weight)


@Callback
def fill_scores(block: TransitionBlock) -> None:
    """Fill the matrices from given log-weights, each matrix divided by its largest weight.

    The first row of `scratch` gets the sum of the logarithms of those divisors.
    """
    k, total = block.n_states, splat(0.0)
    for s in range(block.steps):
        peak, has_nan = splat(-math.inf), splat(0.0) > 0.0
        for row in range(s * k * k, (s + 1) * k * k):
            x = load(block.covariates, row)
            peak, has_nan = maximum(x, peak), has_nan | (x != x)
        if any_lane(has_nan | (peak == math.inf)):
            block.is_refused = True
        peak = where(peak > -math.inf, peak, 0.0)
        total = total + peak
        for i in range(k):
            for j in range(k):
                x = load(block.covariates, (s * k + i) * k + j) - peak
                store(block.matrices, cell(block, s, i, j), x if block.in_logs else exp(x))
    store(block.scratch, 0, total)


@Callback
def count(block: TransitionBlock) -> None:
    k = block.n_states
    for i in range(k):
        for j in range(k):
            total = splat(0.0)
            for s in range(block.steps):
                total = total + load(block.xi, cell(block, s, i, j))
            block.sums[i * k + j] += lane_sum(total)
