"""Running long sequences in parallel, by cutting them into pieces that run as a batch.

Alpha and beta at each seam are guessed, by warm-ups or by transfer matrices. Every guess is then
checked against what the neighbouring piece arrives at, and a piece that was wrong is run again
from the right value. See docs/numerics.md.
"""

# Kernels may set the fields of a named tuple.
# mypy: disable-error-code="misc"

import numpy as np

from ..driver.job import (
    ALPHA_LATTICE,
    BETA_LATTICE,
    CAME_LATE,
    CONDUCTOR,
    IS_OVER,
    NEXT_SHARE,
    NO_LATTICE,
    STATUS,
    STOPPED,
    Launch,
    Pieces,
    Results,
)
from ..driver.tile import copy
from ..machine.arrays import array_at, rest
from ..machine.cpu import LANES, add_atomically
from ..machine.jit import Callback, inline
from ..machine.structs import allocator, call, reserve
from .rounds import help_with_rounds, order_all, run_round
from .seams import posteriors_agree, states_agree
from .state import Cut, is_first, is_last, lay_out, new_cut

_new_launch, _new_pieces, _new_results = map(allocator, (Launch, Pieces, Results))


@inline
def _correct_guesses(cut: Cut) -> int:
    """Correct each wrong guess. List in `cut.order` the pieces to run again, and count them."""
    pieces, results, k, in_logs = cut.pieces, cut.results, cut.k, cut.whole.chain.in_logs
    n = 0
    for p in range(cut.n_pieces):
        if is_first(cut, p):
            continue
        alpha_guess, alpha = rest(pieces.alpha_in, p * k), rest(results.alpha_out, (p - 1) * k)
        beta_guess, beta = rest(pieces.beta_in, (p - 1) * k), rest(results.beta_out, p * k)
        rounding = max(1e-14, 3e-16 * pieces.lengths[p - 1])  # each step rounds two sums
        if not cut.whole.program.goes_back:
            is_right = True
        elif cut.whole.cutting.lattice == BETA_LATTICE:
            is_right = states_agree(beta_guess, beta, k, in_logs, rounding)
        else:
            is_right = posteriors_agree(alpha, beta_guess, beta, k, in_logs)
        if not is_right:
            copy(beta, beta_guess, k)
            if n == 0 or cut.order[n - 1] != p - 1:
                cut.order[n], n = p - 1, n + 1
        if not states_agree(alpha_guess, alpha, k, in_logs, rounding):
            copy(alpha, alpha_guess, k)
            cut.order[n], n = p, n + 1
    return n


@inline
def _run_until_seams_agree(cut: Cut) -> bool:
    """Run the pieces until all seams agree or a piece underflows. Return False to give up."""
    program, results, lanes = cut.whole.program, cut.results, cut.whole.chain.lanes
    n, allowed = order_all(cut, cut.n_pieces), cut.whole.cutting.most_reruns * cut.n_pieces
    while allowed >= 0 and run_round(cut, cut.work, program, cut.pieces, results, n):
        for p in range(cut.n_pieces):
            if results.underflowed[p]:
                return True
        for p in range(cut.n_pieces):
            if results.scores[p] == -np.inf:
                # Only an uncut run can tell an impossible sequence from a wrong guess.
                return False
        has_all_counts, n = n == cut.n_pieces, _correct_guesses(cut)
        if n == 0 and (has_all_counts or not program.counts):
            return True
        if n:
            allowed -= max(n, min(lanes, cut.n_pieces))
        if n == 0 or cut.n_pieces <= lanes:
            n = order_all(cut, cut.n_pieces)
    return False


@inline
def _combine_results(cut: Cut) -> None:
    """Combine the pieces' results into those of each sequence.

    If any piece underflowed, the pooled counts are unusable, so they are cleared and every sequence
    is marked as underflowed.
    """
    whole, results, k = cut.whole.results, cut.results, cut.k
    underflowed, score, dropped = False, 0.0, 0.0
    for p in range(cut.n_pieces):
        underflowed |= results.underflowed[p]
    for p in range(cut.n_pieces):
        sequence = cut.sequences[p]
        if is_first(cut, p):
            score = dropped = whole.magnitudes[sequence] = 0.0
        term = results.scores[p] + dropped  # Kahan's sum
        dropped, score = term - ((score + term) - score), score + term
        whole.magnitudes[sequence] += results.magnitudes[p]
        if is_last(cut, p):
            whole.scores[sequence] = score if score > -np.inf else -np.inf
            whole.underflowed[sequence] = underflowed
            if whole.wants_alpha:
                copy(rest(results.alpha_out, p * k), rest(whole.alpha_out, sequence * k), k)
    if underflowed and cut.whole.program.counts:
        for i in range(cut.whole.shares.pitch):
            cut.whole.shares.counts[i] = 0.0


@inline
def _join_lattice(cut: Cut) -> None:
    """Add to each piece's log alpha or log beta the offset that makes it the whole sequence's.

    The offset is the total log scale of the earlier pieces for alpha, and of the later for beta.
    """
    results, offsets, n, total = cut.results, cut.guesses.scores, cut.n_pieces, 0.0
    if cut.whole.cutting.lattice == ALPHA_LATTICE:
        for p in range(n):
            offsets[p] = 0.0 if is_first(cut, p) else total
            total = offsets[p] + results.scores[p]
    else:
        for p in range(n - 1, -1, -1):
            offsets[p] = 0.0 if is_last(cut, p) else total
            total = offsets[p] + results.beta_gains[p]
    cut.guesses.table = results.table
    shift, program = cut.whole.cutting.shift, cut.whole.program
    run_round(cut, shift, program, cut.pieces, cut.guesses, order_all(cut, n))


@Callback
def shift(launch: Launch) -> None:
    """Add each piece's entry of `results.scores` to its rows of the float64 table.

    `_join_lattice` runs this as a round, in place of `work`.
    """
    pieces, results, shares = launch.job.pieces, launch.job.results, launch.job.shares
    k = launch.job.chain.n_states
    table = array_at(results.table.ctypes.data, len(results.table), np.float64)
    while not launch.signals[STOPPED]:
        share = add_atomically(launch.signals, NEXT_SHARE, 1)
        if share >= len(shares.bounds) - 1:
            return
        for p in range(shares.bounds[share], shares.bounds[share + 1]):
            rows, offset = rest(table, pieces.begins[p] * k), results.scores[p]
            for cell in range(pieces.lengths[p] * k):
                rows[cell] += offset


@inline
def _lay_out(cut: Cut, base: int) -> int:
    """Assign the cut's arrays their addresses from `base` on, and return their size in doubles."""
    job, cutting = cut.whole, cut.whole.cutting
    n = max(cutting.most_tiles * job.chain.lanes + len(job.shares.order), LANES)
    cut.free_address = base
    lay_out(cut, cut.pieces, cut.results, n)
    lay_out(cut, cut.stretches, cut.guesses, n)
    cut.sequences, cut.order = reserve(cut, n, np.intp), reserve(cut, n, np.intp)
    cut.bounds = reserve(cut, cutting.most_shares + 1, np.intp)
    cut.arrivals = reserve(cut, cutting.most_shares, np.intp)
    if cutting.guess_alpha.makes_transfers:
        cut.guesses.transfers = reserve(cut, n * cut.k**2, np.float64)
    cut.pieces.is_weighted, cut.results.table = True, job.results.table
    cut.results.wants_beta = job.program.goes_back
    cut.results.wants_gains = cutting.lattice == BETA_LATTICE
    return (cut.free_address - base) // 8


@Callback
def solve(launch: Launch) -> None:
    """Run a job that is cut. Every worker calls this; the first conducts, and the others help."""
    signals, job, cutting = launch.signals, launch.job, launch.job.cutting
    if add_atomically(signals, CONDUCTOR, 1):
        help_with_rounds(signals)
        return
    cut = new_cut()
    cut.whole, cut.work, cut.k = job, cutting.work, job.chain.n_states
    cut.one = 0.0 if job.chain.in_logs else 1.0
    cut.pieces, cut.results = _new_pieces(), _new_results()
    cut.stretches, cut.guesses = _new_pieces(), _new_results()
    taken = _lay_out(cut, launch.arena.ctypes.data)
    cut.round = _new_launch()
    cut.round.job, cut.round.signals, cut.round.workers = job, signals, launch.workers
    cut.round.job.is_cut, cut.round.arena = False, rest(launch.arena, taken)

    if taken >= len(launch.arena):
        signals[STATUS] = taken
    else:
        call(cutting.guess, cut)
    if cut.n_pieces and not (signals[STATUS] or signals[STOPPED]) and _run_until_seams_agree(cut):
        _combine_results(cut)
        if cutting.lattice != NO_LATTICE:
            _join_lattice(cut)
        cutting.is_solved[0] = True
    if signals[STATUS] > 0:
        signals[STATUS] += taken
    # A round often has fewer shares than workers, so an idle worker does not mean a busy machine.
    signals[CAME_LATE] = 0
    add_atomically(signals, IS_OVER, 1)
