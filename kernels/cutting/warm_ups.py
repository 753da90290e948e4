"""Guessing alpha and beta at the seams by warm-ups.

A *warm-up* runs the recursion over the steps next to a seam, from a uniform vector. On most chains
the result soon stops depending on that vector.
"""

# Kernels may set the fields of a named tuple.
# mypy: disable-error-code="misc"

import math

from ..driver.tile import copy, fill
from ..machine.arrays import rest
from ..machine.cpu import LANES
from ..machine.jit import Callback, inline
from .rounds import order_all, run_round
from .seams import states_agree
from .state import Cut, cut_into_pieces, is_first, transition_offset

# A probe starts with its odd states this many nats lower, and its partner with its even states.
_PROBE_OFFSET = -7.0


@inline
def _place(cut: Cut, n: int, begin: int, length: int, offset: int) -> None:
    """Make stretch n cover `length` steps from row `begin`, with this transition offset."""
    stretches = cut.stretches
    stretches.begins[n], stretches.lengths[n], stretches.transition_offsets[n] = (
        begin,
        length,
        offset,
    )
    stretches.opens[n] = stretches.closes[n] = False
    fill(rest(stretches.beta_in, n * cut.k), cut.k, cut.one)


@inline
def _forgetting_time(cut: Cut) -> int:
    """Measure how many steps the filter takes to forget its starting vector.

    Pairs of filters (probes) run from different starting vectors, at several places, until most
    pairs agree. Returns the length for a warm-up, with a margin, or 0 if it would be too long to
    save time.
    """
    whole, cutting, k, in_logs = cut.whole.pieces, cut.whole.cutting, cut.k, cut.whole.chain.in_logs
    alpha_in, alpha_out = cut.stretches.alpha_in, cut.guesses.alpha_out
    longest = cut.whole.shares.order[0]
    for sequence in cut.whole.shares.order:
        if whole.lengths[sequence] > whole.lengths[longest]:
            longest = sequence
    most = cutting.longest_warm_up * 2 // 3
    gap = (whole.lengths[longest] - most - 1) * 2 // LANES
    lowered = _PROBE_OFFSET if in_logs else math.exp(_PROBE_OFFSET)
    for n in range(LANES):
        for i in range(k):
            alpha_in[n * k + i] = lowered if k > 1 and (n + i) % 2 else cut.one

    done, more = 0, min(cutting.first_probe, most)
    while more > 0:
        for n in range(LANES):
            begin = whole.begins[longest] + 1 + n // 2 * gap + done
            _place(cut, n, begin, more, transition_offset(cut, longest))
        n_probes = order_all(cut, LANES)
        if not run_round(cut, cut.work, cutting.guess_alpha, cut.stretches, cut.guesses, n_probes):
            return 0
        done, n_disagreeing = done + more, 0
        for at in range(0, LANES * k, 2 * k):
            n_disagreeing += not states_agree(
                rest(alpha_out, at), rest(alpha_out, at + k), k, in_logs, 1e-14
            )
        if n_disagreeing <= LANES // 16:
            return done + done // 2
        copy(alpha_out, alpha_in, n_probes * k)
        more = min((done + 1) // 2, most - done)
    return 0


@Callback
def warm_up(cut: Cut) -> None:
    """Cut the sequences, and guess alpha and beta at each seam.

    If the chain forgets too slowly, `cut.n_pieces` stays 0.
    """
    cutting, pieces, stretches, k = cut.whole.cutting, cut.pieces, cut.stretches, cut.k
    steps = _forgetting_time(cut) if cutting.first_probe else cutting.longest_warm_up
    if steps == 0:
        return
    cut_into_pieces(cut, steps)
    n_seams = cut.n_pieces - len(cut.whole.shares.order)
    n = 0
    for p in range(cut.n_pieces):
        if not is_first(cut, p):
            _place(cut, p, pieces.begins[p] - steps, steps, pieces.transition_offsets[p])
            fill(rest(stretches.alpha_in, p * k), k, cut.one)
            cut.order[n], n = p, n + 1
    if not run_round(cut, cut.work, cutting.guess_alpha, stretches, cut.guesses, n_seams):
        return
    for n in range(n_seams):
        p = cut.order[n]
        copy(rest(cut.guesses.alpha_out, p * k), rest(pieces.alpha_in, p * k), k)
        copy(rest(cut.guesses.alpha_out, p * k), rest(stretches.alpha_in, p * k), k)
        stretches.begins[p] = pieces.begins[p]
    if not cut.whole.program.goes_back:
        return

    cut.guesses.wants_alpha, cut.guesses.wants_beta = False, True
    if run_round(cut, cut.work, cutting.guess_beta, stretches, cut.guesses, n_seams):
        for n in range(n_seams):
            p = cut.order[n]
            copy(rest(cut.guesses.beta_out, p * k), rest(pieces.beta_in, (p - 1) * k), k)
