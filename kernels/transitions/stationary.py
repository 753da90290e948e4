"""The stationary distribution p of a dense transition matrix A, and the M-step of A when p is
also the distribution of the first state.

Both rest on the elimination of Grassmann, Taksar and Heyman (1985), which takes about K^3 / 3
multiplications. It never subtracts, so even a state that is left once in 1e100 steps gets its
correct probability. Matrices are flat, in C order.
"""

import math
import sys
from typing import Any

from ..distributions import count_ratio
from ..machine.arrays import Floats, part_of, rest
from ..machine.cpu import LANES, WIDTH
from ..machine.jit import Callback, Entry, SharedKernel, inline, kernel
from ..machine.loops import BLOCK, Integer, Variable, span
from ..machine.simd import load_registers, store_registers
from ..machine.structs import Struct, allocator, call
from ..machine.tracing import Vector, broadcast, effect

_PANEL = 64  # The number of states that are eliminated together. LANES and BLOCK divide it.
_LEAST_EXIT = sys.float_info.min  # This stands for a probability that has underflowed to 0.
_LEAST_DIVISOR = 1e-280  # Dividing by less could make a potential overflow.
_MOST_ITERATIONS = 100
_STEP_LENGTHS = (1.0, 0.5, 0.25, 0.1, 1e-2, 1e-3, 1e-4)
_ROUNDING = 1e-14  # This bounds the relative rounding error of a sum.


class Stationary(Struct):
    """The arguments of the kernels `solve`, `update` and `gradient`.

    `solve` reads `matrix` and writes `shares`. `update` reads `matrix`, `counts` and `firsts`, and
    writes `updated`, which must be a different array from `matrix`. `gradient` reads the same, and
    writes `shares` and, in `updated`, the gradient of what `update` maximises.
    """

    n_states: int
    matrix: Floats
    scratch: Floats
    """It holds `scratch_size(n_states)` numbers, and carries nothing from one call to the next."""
    shares: Floats
    """The stationary distribution."""
    counts: Floats
    """The expected number of each transition, with any pseudocount, and 0 at a fixed entry."""
    firsts: Floats
    """The expected number of sequences that begin in each state."""
    updated: Floats
    status: int
    """Each kernel sets it: to 1 if `matrix` has no unique stationary distribution, or else to 0."""


new_stationary = allocator(Stationary)


def scratch_size(k: int) -> int:
    """Return how many numbers `scratch` must hold for k states.

    An elimination takes the first K^2 + K. `update` needs two more matrices and two more vectors.
    """
    return 3 * k * (k + 1)


@Entry
def run(kernel: int, chain: Stationary) -> int:
    """Call the kernel at this address from Python. Returns `status`."""
    call(kernel, chain)
    return chain.status


# The elimination


@kernel
def _recurrent_state(matrix: Floats, k: int, scratch: Floats) -> int:
    """A state that every state leads to. If there is none, p is not unique and the result is -1.

    Breadth-first searches follow the transitions backwards, each from a state that is not yet
    found. Only the root of the last search can be the answer, and a second pass tests it.
    """
    is_found, queue, root = scratch, rest(scratch, k), 0
    for _ in range(2):
        for i in range(k):
            is_found[i] = 0.0
        first, n_found, n_visited = root, 0, 0
        for candidate in range(first, k):
            if is_found[candidate]:
                continue
            root, is_found[candidate], queue[n_found] = candidate, 1.0, candidate
            n_found += 1
            while n_visited < n_found < k:
                target = int(queue[n_visited])
                n_visited += 1
                for i in range(k):
                    if not is_found[i] and matrix[i * k + target] > 0:
                        is_found[i], queue[n_found] = 1.0, i
                        n_found += 1
        if root == first and n_found == k:
            return root
    return -1


@kernel
def _add_multiple(row: Floats, factor: float, other: Floats, length: int) -> None:
    if factor != 0:
        for j in range(length):
            row[j] += factor * other[j]


@effect
def _add_product(work: Any, k: Any, first_row: Any, low: Any, high: Any) -> None:
    """work[rows, :low] += work[rows, low:high] @ work[low:high, :low], for BLOCK rows.

    A large chain spends nearly all its time here, so the sums are held in vector registers.
    """
    builder, offsets = work.builder, range(0, LANES, WIDTH)
    k, first_row, low, high = (Integer(builder, n.value) for n in (k, first_row, low, high))
    rows = [(first_row + n) * k for n in range(BLOCK)]
    for j in span(0, low, LANES):
        totals = [Variable(load_registers(work, row + j, offsets)) for row in rows]
        for i in span(low, high):
            eliminated = load_registers(work, i * k + j, offsets)
            for row, total in zip(rows, totals):
                total.add(Vector(builder, [broadcast(builder, work.load(row + i, 1))]), eliminated)
        for row, total in zip(rows, totals):
            store_registers(work, row + j, total.value)


@inline
def _swap(array: Floats, i: int, j: int) -> None:
    array[i], array[j] = array[j], array[i]


@kernel
def _eliminate(matrix: Floats, k: int, root: int, work: Floats) -> None:
    """Exchange the recurrent state `root` with state 0, and eliminate states K - 1 down to 1.

    Consider the chain as it is seen only while it is in states 0 to i. Afterwards work[i, i] is
    its probability of leaving i. For j < i, work[i, j] is the probability that it then goes to j,
    and work[j, i] is its probability of a transition from j to i.
    """
    for cell in range(k * k):
        work[cell] = matrix[cell]
    for j in range(k):
        _swap(work, j, root * k + j)
    for i in range(k):
        _swap(work, i * k, i * k + root)

    high = k
    while high > 1:
        low = (high - 1) // _PANEL * _PANEL
        for i in range(high - 1, low - 1, -1):
            row, leaving = rest(work, i * k), 0.0
            for j in range(i):
                leaving += row[j]
            row[i] = leaving = _LEAST_EXIT if leaving == 0 else leaving
            for j in range(i):
                row[j] /= leaving
            for j in range(low, i):
                _add_multiple(rest(work, j * k), work[j * k + i], row, i)
        # The states under the panel take all its updates at once, which is faster.
        for first in range(0, low, BLOCK):
            entering = 0.0
            for i in range(high - 1, low - 1, -1):
                for j in range(first, first + BLOCK):
                    factor = work[j * k + i]
                    _add_multiple(rest(work, j * k + low), factor, rest(work, i * k + low), i - low)
                    entering += factor
            if entering != 0:
                _add_product(work, k, first, low, high)
        high = low


@kernel
def _find_shares(matrix: Floats, k: int, scratch: Floats, shares: Floats) -> bool:
    """Write p, and return whether it is unique. A transient state gets exactly 0."""
    root = _recurrent_state(matrix, k, scratch)
    if root < 0:
        return False
    _eliminate(matrix, k, root, scratch)
    shares[0] = 1.0
    for i in range(1, k):
        # The flows into and out of state i balance. Rescaling at each state prevents overflow.
        inflow, leaving = 0.0, scratch[i * k + i]
        for j in range(i):
            inflow += shares[j] * scratch[j * k + i]
        shares[i], remainder = inflow / (inflow + leaving), leaving / (inflow + leaving)
        for j in range(i):
            shares[j] *= remainder
    _swap(shares, 0, root)
    return shares[0] >= 0  # A NaN in the matrix makes this false.


@Callback
def solve(chain: Stationary) -> None:
    """Solve p = p A into `shares`, which has no meaning if `status` is set."""
    is_unique = _find_shares(chain.matrix, chain.n_states, chain.scratch, chain.shares)
    chain.status = 0 if is_unique else 1


# The gradient


@SharedKernel
def find_potentials(
    matrix: Floats, k: int, shares: Floats, scratch: Floats, values: Floats
) -> None:
    """Replace g in `values` by the w that solves Poisson's equation, (I - A) w = g - p @ g.

    The derivative of p @ g by A[i, j] is then p[i] w[j], for any change that keeps the rows' sums.
    w is 0 at the commonest state, since cancellation would spoil it if it were 0 at a rare one.
    """
    root, mean = 0, 0.0
    for i in range(k):
        root = i if shares[i] > shares[root] else root
        mean += shares[i] * values[i]
    _eliminate(matrix, k, root, scratch)
    _swap(values, 0, root)
    for i in range(k - 1, 0, -1):
        total = values[i] - mean
        for j in range(i + 1, k):
            total += scratch[i * k + j] * values[j]
        values[i] = total / max(scratch[i * k + i], _LEAST_DIVISOR)
    values[0] = 0.0
    for i in range(k):
        for j in range(i):
            values[i] += scratch[i * k + j] * values[j]
    _swap(values, 0, root)


# The M-step


@kernel
def _log_likelihood(counts: Floats, probs: Floats) -> float:
    total = 0.0
    for cell in range(len(counts)):
        if counts[cell] > 0:
            total += counts[cell] * math.log(probs[cell])
    return total


@kernel
def _find_slopes(
    k: int, i: int, share: float, potentials: Floats, row: Floats, out: Floats
) -> None:
    """The derivatives of firsts @ log p by row i of A, less their mean under that row.

    In a chain that has nearly separate parts, the potentials of a part are huge and nearly equal.
    A difference that may be only their rounding counts as 0.
    """
    mean = 0.0
    for j in range(k):
        difference = potentials[j] - potentials[i]
        out[j] = share * difference if abs(difference) > _ROUNDING * abs(potentials[i]) else 0.0
        mean += row[j] * out[j]
    for j in range(k):
        out[j] -= mean


@kernel
def _step_for_row(
    k: int, counts: Floats, slopes: Floats, row: Floats, weights: Floats, step: Floats
) -> None:
    """The step from `row` to the distribution a that maximises counts @ log(a) + slopes @ a.

    That is a = counts / (level - slopes), at the level that makes it sum to 1. A row with no counts
    takes no step. `slopes` and `weights` are overwritten.

    An entry whose slope outweighs its count could grow by many orders of magnitude, far beyond
    where the tangent holds. So a term damping * (log a - a / row) is added for it. That term is
    highest at `row`, so it shortens the step and leaves the final maximum where it is.
    """
    highest, level, total = -math.inf, 0.0, 1.0
    for j in range(k):
        step[j], weights[j] = 0.0, counts[j]
        if counts[j] > 0:
            damping = 2 * row[j] * abs(slopes[j]) - counts[j]
            if damping > 0:
                weights[j] += damping
                slopes[j] -= damping / row[j]
            highest = max(highest, slopes[j])
    if highest == -math.inf:
        return
    # The level is measured from the highest slope. It starts where one entry alone is 1.
    for j in range(k):
        if weights[j] > 0:
            level = max(level, weights[j] - (highest - slopes[j]))
    for _ in range(_MOST_ITERATIONS):  # Newton's method on 1 / total, which is nearly linear.
        total, decline = 0.0, 0.0
        for j in range(k):
            if weights[j] > 0:
                divisor = level + (highest - slopes[j])
                step[j] = weights[j] / divisor
                total, decline = total + step[j], decline + step[j] / divisor
        if not total >= 1 + 1e-13:
            break
        level += total * (total - 1) / decline
    for j in range(k):
        step[j] = step[j] / total - row[j]


@Callback
def update(chain: Stationary) -> None:
    """The A that maximises sum(counts * log A) + firsts @ log p(A), starting from `matrix`.

    Each iteration maximises the first term together with the tangent to the second, and shortens
    that step until the objective rises. If it sets `status`, `updated` is a copy of `matrix`.
    """
    k, counts, firsts, scratch = chain.n_states, chain.counts, chain.firsts, chain.scratch
    best, step = chain.updated, rest(scratch, k * k + k)
    trial = rest(step, k * k)
    shares = rest(trial, k * k)
    potentials = rest(shares, k)

    tolerance = 0.0
    for cell in range(k * k):
        best[cell] = chain.matrix[cell]
        tolerance += _ROUNDING * counts[cell]
    for i in range(k):
        tolerance += _ROUNDING * firsts[i]
    chain.status = 0 if _find_shares(best, k, scratch, shares) else 1
    if chain.status:
        return
    value = _log_likelihood(counts, best) + _log_likelihood(firsts, shares)

    for _ in range(_MOST_ITERATIONS):
        for i in range(k):
            potentials[i] = firsts[i] / shares[i] if shares[i] > 0 else 0.0
        find_potentials(best, k, shares, scratch, potentials)
        for i in range(k):
            row, slopes, weights = rest(best, i * k), scratch, rest(scratch, k)
            _find_slopes(k, i, shares[i], potentials, row, slopes)
            _step_for_row(k, rest(counts, i * k), slopes, row, weights, rest(step, i * k))

        reached = -math.inf
        for length in _STEP_LENGTHS:
            for cell in range(k * k):
                trial[cell] = best[cell] + length * step[cell]
            if _find_shares(trial, k, scratch, shares):
                reached = _log_likelihood(counts, trial) + _log_likelihood(firsts, shares)
                if reached > value - tolerance:
                    break
        if reached > value:
            for cell in range(k * k):
                best[cell] = trial[cell]
        if not reached > value + tolerance:
            return
        value = reached


@Callback
def gradient(chain: Stationary) -> None:
    k, matrix, shares = chain.n_states, chain.matrix, chain.shares
    potentials = rest(chain.scratch, k * (k + 1))
    chain.status = 0 if _find_shares(matrix, k, chain.scratch, shares) else 1
    for i in range(k):
        potentials[i] = math.nan if chain.status else count_ratio(chain.firsts[i], shares[i])
    find_potentials(matrix, k, shares, chain.scratch, potentials)
    for i in range(k):
        slopes = part_of(chain.updated, i * k, k)
        _find_slopes(k, i, shares[i], potentials, rest(matrix, i * k), slopes)
        for j in range(k):
            slopes[j] += count_ratio(chain.counts[i * k + j], matrix[i * k + j])
