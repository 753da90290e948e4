"""The scalar kernels of the Poisson, Bernoulli and multinomial families. See linear.py.

The `lengths` are K and D.
"""

import math

from ..distributions import count_ratio
from ..machine.jit import Callback, inline, kernel
from .estimation import BELOW_ONE, NEEDS_RECOUNT, NO_DATA, Estimation
from .layout import Layout
from .linear import BITS_TABLE, LOG_FACTORIALS, LOG_ZERO, SUMS, TABLE

TOTALS = Layout(counts="K, D", totals="K, D")
BIT_TOTALS = Layout(**TOTALS.arrays, misses="K, D")

_LOST = 1e-10  # count - total may be only rounding error if it is under this share of the count.

_view_table, _view_bits_table, _view_sums = TABLE.viewer(), BITS_TABLE.viewer(), SUMS.viewer()
_view_totals, _view_bit_totals = TOTALS.viewer(), BIT_TOTALS.viewer()


@inline
def _log(x: float) -> float:
    return math.log(x) if x > 0 else LOG_ZERO


@kernel
def _pack_counts(step: Estimation, has_intercepts: bool) -> None:
    k, width = step.lengths[0], step.lengths[1]
    table = _view_table(step.table, K=k, D=width)
    for n in range(len(LOG_FACTORIALS)):
        table.log_factorials[n] = LOG_FACTORIALS[n]
    table.cancels[0] = 0.0
    for i in range(k):
        table.intercept_sums[i] = 0.0
        for d in range(width):
            table.rates[i, d] = rate = step.parameters[i * width + d]
            table.slopes[i, d] = _log(rate)
            table.intercepts[i, d] = -rate if has_intercepts else 0.0
            table.intercept_sums[i] += table.intercepts[i, d]


@kernel
def _read_totals(step: Estimation) -> None:
    k, width = step.lengths[0], step.lengths[1]
    sums, found = _view_sums(step.sums, K=k, D=width), _view_totals(step.statistics, K=k, D=width)
    for i in range(k):
        for d in range(width):
            found.counts[i, d] = sums.complete[i] + sums.seen[i, d]
            found.totals[i, d] = sums.totals[i, d]


# Poisson


@Callback
def pack_poisson(step: Estimation) -> None:
    _pack_counts(step, True)


@Callback
def read_poisson(step: Estimation) -> None:
    _read_totals(step)


@Callback
def update_poisson(step: Estimation) -> None:
    rates = step.parameters
    found = _view_totals(step.statistics, K=1, D=len(rates))
    for cell in range(len(rates)):
        count, total = found.counts[0, cell], found.totals[0, cell]
        step.updated[cell] = rates[cell] if step.fixed[cell] or count <= NO_DATA else total / count


@Callback
def gradient_of_poisson(step: Estimation) -> None:
    found = _view_totals(step.statistics, K=1, D=len(step.parameters))
    for cell, rate in enumerate(step.parameters):
        step.gradient[cell] = count_ratio(found.totals[0, cell], rate) - found.counts[0, cell]


# Multinomial, whose M-step is in proportions.py


@Callback
def pack_multinomial(step: Estimation) -> None:
    _pack_counts(step, False)


@Callback
def read_multinomial(step: Estimation) -> None:
    totals = _view_sums(step.sums, K=step.lengths[0], D=step.lengths[1]).totals
    for cell, total in enumerate(totals.flat):
        step.statistics[cell] = total


# Bernoulli


@Callback
def pack_bernoulli(step: Estimation) -> None:
    k, width = step.lengths[0], step.lengths[1]
    table = _view_bits_table(step.table, K=k, D=width)
    table.cancels[0] = 0.0
    for i in range(k):
        table.intercept_sums[i] = 0.0
        for d in range(width):
            p = step.parameters[i * width + d]
            table.intercepts[i, d] = log_miss = math.log1p(-p) if p < 1 else LOG_ZERO
            table.slopes[i, d] = _log(p) - log_miss
            table.intercept_sums[i] += log_miss
            if p == 1:
                table.cancels[0] = 1.0


@Callback
def read_bernoulli(step: Estimation) -> None:
    _read_totals(step)
    probs = step.parameters
    found = _view_bit_totals(step.statistics, K=1, D=len(probs))
    for cell in range(len(probs)):
        count = found.counts[0, cell]
        found.misses[0, cell] = misses = max(count - found.totals[0, cell], 0.0)
        if misses < _LOST * count and probs[cell] < 1:
            step.status = NEEDS_RECOUNT


@Callback
def update_bernoulli(step: Estimation) -> None:
    probs, pseudocount = step.parameters, step.pseudocount
    found = _view_bit_totals(step.statistics, K=1, D=len(probs))
    for cell in range(len(probs)):
        count, total = found.counts[0, cell] + 2 * pseudocount, found.totals[0, cell] + pseudocount
        # Rounding must not rule out a 0 that was seen.
        most = BELOW_ONE if found.misses[0, cell] + pseudocount > 0 else 1.0
        is_kept = step.fixed[cell] or count <= NO_DATA
        step.updated[cell] = probs[cell] if is_kept else min(total / count, most)


@Callback
def gradient_of_bernoulli(step: Estimation) -> None:
    found = _view_bit_totals(step.statistics, K=1, D=len(step.parameters))
    for cell, p in enumerate(step.parameters):
        hits = found.totals[0, cell] + step.pseudocount
        misses = found.misses[0, cell] + step.pseudocount
        step.gradient[cell] = count_ratio(hits, p) - count_ratio(misses, 1 - p)


@Callback
def log_prior_of_bernoulli(step: Estimation) -> None:
    step.log_prior = 0.0
    for p in step.parameters:
        step.log_prior += math.log(p * (1 - p)) if 0 < p < 1 else 0.0
