"""Gaussians with independent features.

The table is: means, the centres that moments are taken about, -1 / (2 variances) and each
feature's log normaliser, all (K, D); then the sum of those last (K,).
The sums are: the first and the second moments, both (K, D), then those of `add_counts`.
"""

from ..machine.loops import Variable, either, groups, span
from .sums import add_counts, add_moments, seen_or_zero
from .views import Block, View, traced


def _table(block: Block) -> list[View]:
    k, take = block.n_states, block.table.take
    return [*(take(k, block.width) for _ in range(4)), take(k)]


def densities(block: Block) -> None:
    means, _, curvatures, normalisers, peaks = _table(block)
    zero = block.constant(0.0)
    for missing in either(block.missing):
        for s in span(block.steps):
            for states in groups(block.n_states):
                totals = [Variable(zero if missing else zero + peaks[i]) for i in states]
                for d in span(block.width):
                    x = block.features[s, d]
                    for i, total in zip(states, totals):
                        offset = seen_or_zero(x, x - means[i, d], missing)
                        total.add(offset * curvatures[i, d], offset)
                        if missing:
                            total.add(seen_or_zero(x, normalisers[i, d], True))
                for i, total in zip(states, totals):
                    block.frames[s, i] = total.value


def moments(block: Block) -> None:
    centres = _table(block)[1]
    first, second = (block.sums.take(block.n_states, block.width) for _ in range(2))
    for missing in either(block.missing):
        add_moments(block, first, second, centres, missing)
    add_counts(block)


fill, count = traced(densities), traced(moments)
