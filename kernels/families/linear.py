"""Poisson, Bernoulli and multinomial log-densities: linear in x, apart from the factorials.

The kernels that pack the tables and update the parameters are in counts.py.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..machine.elementary import log
from ..machine.lookup import SMALL, look_up
from ..machine.loops import Integer, Variable, either, groups, lanes_of, span, when
from ..machine.simd import fma, maximum, minimum, where
from ..machine.tracing import Vector
from .layout import Layout
from .sums import COUNTS, add_counts, add_products, seen_or_zero
from .views import Block, View, integer, integers, traced

LOG_ZERO = -1e200
"""Stands for log 0. It is finite, because -inf times a count of 0 would be NaN."""

LOG_FACTORIALS = np.array([math.lgamma(n + 1) for n in range(256)])
_LISTED = len(LOG_FACTORIALS) - 1.0
# Up to this total count, cancellation in the linear form leaves an error under 1e-10.
_HUGE = 2.0**16

BITS_TABLE = Layout(
    slopes="K, D",
    intercepts="K, D",
    intercept_sums="K",
    # This is 1 if some slope cancels an intercept of LOG_ZERO, so `intercept_sums` is unusable.
    cancels="1",
)
TABLE = Layout(log_factorials=str(len(LOG_FACTORIALS)), rates="K, D", **BITS_TABLE.arrays)
SUMS = Layout(totals="K, D", **COUNTS)


def _linear(block: Block, table: Any, s: Integer, start: Vector) -> None:
    """Write step s's log-densities: `start` plus each feature's slope * x + intercept."""
    slopes, intercepts, sums = table.slopes, table.intercepts, table.intercept_sums
    for is_termwise in either(block.missing | (integer(table.cancels[0]) > 0)):
        for states in groups(block.n_states):
            totals = [Variable(start if is_termwise else start + sums[i]) for i in states]
            for d in span(block.width):
                x = block.features[s, d]
                for i, total in zip(states, totals):
                    if is_termwise:
                        total.add(seen_or_zero(x, fma(x, slopes[i, d], intercepts[i, d]), True))
                    else:
                        total.add(x, slopes[i, d])
            for i, total in zip(states, totals):
                block.likelihoods[s, i] = where(total.value > LOG_ZERO / 2, total.value, -math.inf)


def _leading(n: Vector) -> Any:
    """n log n - n, the part of log n! that cancels against the linear terms."""
    return fma(n, log(maximum(n, 1.0)), 0.0 - n)


def _stirling(n: Vector) -> Any:
    """log n! - `_leading(n)` by Stirling's series, for n beyond `LOG_FACTORIALS`."""
    r = 1.0 / n
    return fma(log(n * (2 * math.pi)), 0.5, r * fma(r * r, -1 / 360, 1 / 12))


def log_factorial(listed: View, n: Vector) -> Vector:
    result = Variable(look_up(listed.memory, listed.offset, n))  # the list starts the table
    with when(lanes_of(n >= SMALL) != 0):
        result.set(listed.gathered(integers(minimum(n, _LISTED))))
        with when(lanes_of(n > _LISTED) != 0):
            result.set(where(n > _LISTED, _leading(n) + _stirling(n), result.value))
    return result.value


def _remainder(listed: View, n: Vector) -> Any:
    """log n! - `_leading(n)`, for any count n."""
    small = listed.gathered(integers(minimum(n, _LISTED))) - _leading(n)
    return where(n > _LISTED, _stirling(n), small)


def _factorials(
    block: Block, s: Integer, with_trials: bool, term: Callable[[Vector], Vector]
) -> tuple[Vector, Vector]:
    """The log of a step's combinatorial factor, and the sum of its counts."""
    factor, trials = block.total(), block.total()
    for d in span(block.width):
        x = maximum(block.features[s, d], 0.0)  # NaN becomes 0.
        factor.set(factor.value - term(x))
        trials.add(x)
    return factor.value + term(trials.value) if with_trials else factor.value, trials.value


def _fill_counts(block: Block, with_trials: bool) -> None:
    """Poisson log-densities, or multinomial ones if `with_trials`."""
    table = block.take_table(TABLE)
    listed, rates = table.log_factorials, table.rates
    for s in span(block.steps):
        start, trials = _factorials(block, s, with_trials, lambda n: log_factorial(listed, n))
        _linear(block, table, s, start)
        with when(lanes_of(trials > _HUGE) != 0):
            # Huge counts are scored again as deviances (Loader, 2000), which do not cancel. The
            # rounding of `ratio` has only a second-order effect on them.
            start, _ = _factorials(block, s, with_trials, lambda n: _remainder(listed, n))
            for i in span(block.n_states):
                total = Variable(start)
                for d in span(block.width):
                    x, rate = block.features[s, d], rates[i, d] * (trials if with_trials else 1.0)
                    ratio = where(x > 0.0, x / rate, 0.0)
                    term = fma(rate, ratio - 1.0, where(x > 0.0, 0.0 - x * log(ratio), 0.0))
                    total.add(seen_or_zero(x, term, True))
                is_better = (trials > _HUGE) & (total.value < math.inf)  # not where a rate is 0
                block.likelihoods[s, i] = where(is_better, total.value, block.likelihoods[s, i])


@traced
def fill_poisson(block: Block) -> None:
    _fill_counts(block, with_trials=False)


@traced
def fill_multinomial(block: Block) -> None:
    _fill_counts(block, with_trials=True)


@traced
def fill_bernoulli(block: Block) -> None:
    table = block.take_table(BITS_TABLE)
    for s in span(block.steps):
        _linear(block, table, s, block.constant(0.0))


@traced
def count(block: Block) -> None:
    sums = block.take_sums(SUMS)
    add_products(block, sums.totals, lambda x, i, d: maximum(x, 0.0))  # NaN becomes 0.
    add_counts(block, sums)


@traced
def count_misses(block: Block) -> None:
    """As `count`, but the totals are of the zeros."""
    totals = block.take_sums(SUMS).totals
    add_products(block, totals, lambda x, i, d: where(x == 0.0, 1.0, 0.0))
