"""`fill` and `count` for any family whose features are independent, from its formulas."""

from collections.abc import Callable, Sequence
from typing import Any

from ..machine.cpu import LANES, WIDTH
from ..machine.loops import Integer, span
from ..machine.simd import where
from ..machine.tracing import Vector
from .views import Block, View

Formula = Callable[[Vector, Any, Integer, Integer], Any]
"""A function of a value x, the result of `shared(x)`, a state and a feature.

x is never NaN. `shared` does the work that is the same for all states, such as taking a logarithm.
"""

SCRATCH_ROWS = 3
"""What `add_terms` needs, for `Density.scratch_rows`."""


def _identity(x: Vector) -> Vector:
    return x


def fill_terms(block: Block, term: Formula, shared: Callable[[Vector], Any] = _identity) -> None:
    """Each state's log-density is the sum of `term` over the values that are not missing."""
    for s in span(block.steps):
        for i in span(block.n_states):
            block.likelihoods[s, i] = block.constant(0.0)
        for d in span(block.width):
            is_seen = block.features[s, d] == block.features[s, d]
            x = where(is_seen, block.features[s, d], 1.0)
            common = shared(x)
            for i in span(block.n_states):
                block.likelihoods[s, i] += where(is_seen, term(x, common, i, d), 0.0)


def add_terms(
    block: Block, sums: Sequence[View], terms: Formula, shared: Callable[[Vector], Any] = _identity
) -> None:
    """sums[n][i, d] += posterior[i] * terms(...)[n], over the values that are not missing.

    The terms must be finite, even at x = 0, which is what idle lanes hold.
    """
    column = block.scratch.take(block.steps, 3, item=LANES)
    for d in span(block.width):
        for s in span(block.steps):
            is_seen = block.features[s, d] == block.features[s, d]
            x = where(is_seen, block.features[s, d], 1.0)
            column[s, 0], column[s, 1], column[s, 2] = x, shared(x), where(is_seen, 1.0, 0.0)
        for i in span(block.n_states):
            totals = [block.total(WIDTH) for _ in sums]
            for own, posteriors in block.registers(column, block.posteriors):
                weight = posteriors[i] * own[2]
                for total, term in zip(totals, terms(own[0], own[1], i, d), strict=True):
                    total.add(weight, term)
            for view, total in zip(sums, totals):
                view[i].collect(d, [total])
