"""Sums over a block's observations, weighted by each state's posteriors."""

from collections.abc import Callable
from typing import Any

from ..machine.cpu import LANES, WIDTH
from ..machine.loops import BLOCK, Variable, either, groups, span
from ..machine.simd import maximum, where
from ..machine.tracing import Vector
from .views import Block, View

COUNTS = {"complete": "K", "partial": "K", "seen": "K, D"}
"""The sums of posteriors from which counts follow.

`complete` is over the blocks with nothing missing. For the other blocks, `partial` is over the
steps that have any value, and `seen` over those that have feature d. A count is thus a sum of
these, and never a difference that could cancel.
"""


def seen_or_zero(x: Vector, value: Any, missing: bool) -> Any:
    """`value` where x is not NaN, and 0 elsewhere. Unless `missing`, x is not tested."""
    return where(x == x, value, 0.0) if missing else value


def any_seen(block: Block, features: View) -> Vector:
    """A mask of the lanes in which this step has at least one value that is not missing."""
    largest = Variable(block.constant(float("-inf"), features.item))
    for d in span(block.width):
        largest.set(maximum(features[d], largest.value))
    return largest.value > float("-inf")


def add_visits(block: Block, sums: View, missing: bool) -> None:
    """sums[i] += the posteriors of the steps that are not wholly missing."""
    seen = block.branch().scratch.take(block.steps, 1, item=LANES)
    for s in span(block.steps if missing else 0):
        seen[s, 0] = where(any_seen(block, block.features[s]), 1.0, 0.0)
    for states in groups(block.n_states):
        totals = [block.total(WIDTH) for _ in states]
        for posteriors, factor in block.registers(block.posteriors, seen):
            for i, total in zip(states, totals):
                total.add(posteriors[i], factor[0] if missing else None)
        sums.collect(states[0], totals)


def add_products(block: Block, sums: View, term: Callable[[Vector, Any, Any], Vector]) -> None:
    """sums[i, d] += posterior[i] * term(x[d], i, d)"""
    for states in groups(block.n_states):
        for columns in groups(block.width):
            totals = [[block.total(WIDTH) for _ in columns] for _ in states]
            for x, posteriors in block.registers(block.features, block.posteriors):
                for i, row in zip(states, totals):
                    for d, total in zip(columns, row):
                        total.add(posteriors[i], term(x[d], i, d))
            for i, row in zip(states, totals):
                sums[i].collect(columns[0], row)


def add_counts(block: Block, sums: Any) -> None:
    """Add the block's posteriors to the sums that `COUNTS` declares."""
    for missing in either(block.missing):
        add_visits(block, sums.partial if missing else sums.complete, missing)
        if missing:
            add_products(block, sums.seen, lambda x, i, d: seen_or_zero(x, 1.0, True))


def add_moments(block: Block, first: View, second: View, centres: View, missing: bool) -> None:
    """Add the weighted sums of x - centres[i] to `first`, and of its square to `second`."""
    for states in groups(block.n_states, BLOCK // 2):
        for columns in groups(block.width):
            totals = [[[block.total(WIDTH) for _ in columns] for _ in range(2)] for _ in states]
            for x, posteriors in block.registers(block.features, block.posteriors):
                for i, rows in zip(states, totals):
                    for d, linear, squared in zip(columns, *rows):
                        offset = seen_or_zero(x[d], x[d] - centres[i, d], missing)
                        weighted = posteriors[i] * offset
                        linear.add(weighted)
                        squared.add(weighted, offset)
            for i, rows in zip(states, totals):
                first[i].collect(columns[0], rows[0])
                second[i].collect(columns[0], rows[1])
