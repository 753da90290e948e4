"""Alpha and beta at the seams of a chain that does not forget its start.

Row i of a piece's *transfer matrix* is the piece's last alpha if it is entered from state i alone,
which is that row's *origin*. The matrices cost K times as much as a forward pass. Alpha after a
piece is then alpha before it times its matrix, and beta before a piece is its matrix times beta
after it.
"""

# Kernels may set the fields of a named tuple.
# mypy: disable-error-code="misc"

import math

import numpy as np

from ..driver.tile import Tile, copy, fill
from ..machine.arrays import Floats, rest
from ..machine.cpu import LANES
from ..machine.elementary import log
from ..machine.jit import Callback, inline, kernel
from ..machine.simd import any_lane, load, maximum, splat, store, where
from .rounds import order_all, run_round
from .state import Cut, cut_into_pieces, is_first, is_last


@Callback
def enter_from_origin(tile: Tile) -> None:
    """Set up the block so that `forward` continues row `tile.origin` of the transfer matrices."""
    rows, in_logs, origin = tile.rows, tile.job.chain.in_logs, tile.origin
    row = rest(tile.transfers, origin * rows * LANES)
    if tile.t0 == 0:
        fill(row, rows * LANES, -np.inf if in_logs else 0.0)
        store(row, origin, splat(0.0 if in_logs else 1.0))
        store(tile.transfer_scales, origin, splat(0.0))
    copy(row, tile.alpha, rows * LANES)
    if origin == 0:  # `forward` may rescale the likelihoods, so later origins need a copy.
        copy(tile.likelihoods, tile.unscaled, tile.steps * rows * LANES)
    elif tile.were_scaled:
        copy(tile.unscaled, tile.likelihoods, tile.steps * rows * LANES)


@Callback
def keep_for_origin(tile: Tile) -> None:
    """Store the alpha that `forward` has reached as the origin's row, and go to the next origin."""
    k, rows, scales = tile.job.chain.n_states, tile.rows, tile.transfer_scales
    row, remaining = rest(tile.transfers, tile.origin * rows * LANES), load(tile.remaining, 0)
    for s in range(min(max(tile.full_depth, 1), tile.steps), tile.steps + 1):
        for i in range(rows):
            store(row, i, where(remaining >= s, load(tile.alpha, s * rows + i), load(row, i)))
    store(scales, tile.origin, load(scales, tile.origin) + load(tile.gain, 0))
    tile.were_scaled, one = False, 0.0 if tile.job.chain.in_logs else 1.0
    for s in range(tile.steps):
        tile.were_scaled |= any_lane(load(tile.scales, s) != one)
    tile.origin = (tile.origin + 1) % k
    if tile.origin == 0:  # Only the rows' ratios matter, and logarithms near 0 keep more digits.
        peak = splat(-np.inf)
        for i in range(k):
            peak = maximum(load(scales, i), peak)
        for i in range(k):
            store(scales, i, load(scales, i) - peak)


@Callback
def report_transfers(tile: Tile) -> None:
    """Write the logarithm of each piece's transfer matrix to the job's results."""
    k, in_logs = tile.job.chain.n_states, tile.job.chain.in_logs
    transfers = tile.job.results.transfers
    for i in range(k):
        for j in range(k):
            x = load(tile.transfers, i * tile.rows + j)
            store(tile.output, 0, (x if in_logs else log(x)) + load(tile.transfer_scales, i))
            for lane in range(LANES):
                if tile.lengths[lane]:
                    transfers[(tile.order[lane] * k + i) * k + j] = tile.output[lane]


@kernel
def _pass_through(cut: Cut, p: int, is_back: bool, vector: Floats, target: Floats) -> None:
    """Set `target` to vector @ piece p's matrix, or with `is_back` to the matrix @ vector.

    All are logarithms, and the result is shifted so that its maximum is 0.
    """
    k, matrix, peak = cut.k, rest(cut.guesses.transfers, p * cut.k**2), -np.inf
    i_stride, j_stride = (k, 1) if is_back else (1, k)
    for i in range(k):
        weights, value, total = rest(matrix, i * i_stride), -np.inf, 0.0
        for j in range(k):
            value = max(value, vector[j] + weights[j * j_stride])
        if value > -np.inf and not cut.whole.cutting.maximises:
            for j in range(k):
                gap = vector[j] + weights[j * j_stride] - value
                total += 1.0 if gap == 0 else math.exp(gap)
            value += math.log(total)
        target[i], peak = value, max(peak, value)
    for i in range(k):
        target[i] = target[i] - peak if peak > -np.inf else 0.0


@inline
def _convert(vector: Floats, target: Floats, k: int, in_logs: bool, to_logs: bool) -> None:
    """Convert from the chain's semiring to logarithms if `to_logs`, and otherwise back."""
    for i in range(k):
        if in_logs:
            target[i] = vector[i]
        else:
            target[i] = math.log(vector[i]) if to_logs else math.exp(vector[i])


@inline
def _keep_best(alpha: Floats, beta: Floats, k: int) -> None:
    """Restrict beta to the state in which Viterbi's path crosses the seam."""
    best = 0
    for i in range(k):
        if alpha[i] + beta[i] >= alpha[best] + beta[best]:
            best = i
    for i in range(k):
        beta[i] = 0.0 if i == best else -np.inf


@Callback
def multiply(cut: Cut) -> None:
    """Cut the sequences, and chain the transfer matrices to get alpha and beta at each seam."""
    cutting, pieces, k, in_logs = cut.whole.cutting, cut.pieces, cut.k, cut.whole.chain.in_logs
    cut_into_pieces(cut, np.intp(0))
    n, cut.guesses.wants_alpha = order_all(cut, cut.n_pieces), False
    if not run_round(cut, cut.work, cutting.guess_alpha, pieces, cut.guesses, n):
        return
    alphas, betas = cut.stretches.alpha_in, cut.stretches.beta_in  # Both hold logarithms.
    for p in range(n):
        alpha = rest(alphas, p * k)
        if not is_first(cut, p):
            _pass_through(cut, p - 1, False, rest(alphas, (p - 1) * k), alpha)
            _convert(alpha, rest(pieces.alpha_in, p * k), k, in_logs, False)
        elif pieces.opens[p]:
            # Any alpha will do, since all rows of a first piece's matrix are equal.
            fill(alpha, k, 0.0)
        else:
            _convert(rest(pieces.alpha_in, p * k), alpha, k, in_logs, True)
    if not cut.whole.program.goes_back:
        return

    for p in range(n - 1, -1, -1):
        beta = rest(betas, p * k)
        if is_last(cut, p):
            end = cut.whole.chain.end if pieces.closes[p] else rest(pieces.beta_in, p * k)
            _convert(end, beta, k, in_logs, True)
            continue
        _pass_through(cut, p + 1, True, rest(betas, (p + 1) * k), beta)
        if cutting.maximises:
            _keep_best(rest(alphas, (p + 1) * k), beta, k)
        _convert(beta, rest(pieces.beta_in, p * k), k, in_logs, False)
