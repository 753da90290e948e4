"""The categorical family.

The table and the sums both have a row of states for each symbol, and a last row for a missing
value. For `fill_small` the table is transposed, with rows of SMALL symbols.

With lags, the kernels read each symbol and its context as one code. The `lengths` are K, the number
of symbols, the first code that has a probability, and the code of a missing value.
"""

import math

from ..distributions import normalise
from ..machine.arrays import rest
from ..machine.cpu import LANES
from ..machine.jit import Callback, inline
from ..machine.lookup import SMALL, look_up
from ..machine.simd import load, minimum, store, store_integers
from ..machine.transposes import add_lanes_to_rows, rows_to_lanes
from .estimation import Estimation
from .protocol import Observed


@inline
def _find_rows(block: Observed, s: int, columns: int) -> None:
    """Write to `starts` the offset of each lane's row at step s, in the table or the sums."""
    # NaN becomes `size`, the code of a missing value.
    symbols = minimum(load(block.features, s * block.feature_stride), block.size)
    store_integers(block.starts, 0, symbols * columns)


@Callback
def fill(block: Observed) -> None:
    table, starts, likelihoods, stride = block.table, block.starts, block.likelihoods, block.stride
    columns = block.n_states + (block.n_states & 1)
    for s in range(block.steps):
        _find_rows(block, s, columns)
        rows_to_lanes(table, starts, columns, rest(likelihoods, s * stride * LANES))


@Callback
def fill_small(block: Observed) -> None:
    table, likelihoods, stride = block.table, block.likelihoods, block.stride
    for s in range(block.steps):
        symbols = minimum(load(block.features, s * block.feature_stride), block.size)
        for i in range(block.n_states):
            store(likelihoods, s * stride + i, look_up(table, i, symbols))


@Callback
def count(block: Observed) -> None:
    sums, starts, posteriors, stride = block.sums, block.starts, block.posteriors, block.stride
    columns = block.n_states + (block.n_states & 1)
    for s in range(block.steps):
        _find_rows(block, s, columns)
        add_lanes_to_rows(sums, starts, columns, rest(posteriors, s * stride * LANES))


@Callback
def pack(step: Estimation) -> None:
    k, first, missing = step.lengths[0], step.lengths[2], step.lengths[3]
    table, probs, n_codes = step.table, step.parameters, missing - first
    state_stride, code_stride = (SMALL, 1) if missing < SMALL else (1, k + (k & 1))
    for cell in range(len(table)):
        table[cell] = 1.0 if step.is_plain else 0.0
    for code in range(n_codes):
        for i in range(k):
            p = probs[i * n_codes + code]
            cell = i * state_stride + (first + code) * code_stride
            table[cell] = p if step.is_plain else math.log(p)


@Callback
def read(step: Estimation) -> None:
    k, first, missing = step.lengths[0], step.lengths[2], step.lengths[3]
    sums, counts, n_codes = step.sums, step.statistics, missing - first
    for code in range(n_codes):
        for i in range(k):
            counts[i * n_codes + code] = sums[(first + code) * (k + (k & 1)) + i]


@Callback
def update_with_lags(step: Estimation) -> None:
    """Normalise the counts of each context.

    A context with no data keeps its probabilities, but without the symbols that its state never
    emitted, so that those are not counted as parameters.
    """
    m, size = step.lengths[1], len(step.parameters) // step.lengths[0]
    totals, counts = step.scratch, rest(step.scratch, m)
    for first in range(0, len(step.parameters), size):
        for symbol in range(m):
            totals[symbol] = 0.0
        for row in range(first, first + size, m):
            for symbol in range(m):
                totals[symbol] += step.statistics[row + symbol]
        for row in range(first, first + size, m):
            n_seen = step.pseudocount
            for symbol in range(m):
                n_seen += step.statistics[row + symbol]
            for symbol in range(m):
                kept = step.parameters[row + symbol] if totals[symbol] else 0.0
                counts[row + symbol] = step.statistics[row + symbol] if n_seen else kept
    normalise(counts, step.parameters, step.fixed, step.pseudocount, m, step.updated)
