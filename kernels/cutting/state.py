"""The state of a job that is cut, and the division of its sequences into pieces."""

# Kernels may set the fields of a named tuple.
# mypy: disable-error-code="misc"

import numpy as np
from numpy import bool_, float64, intp

from ..driver.job import Job, Launch, Pieces, Results
from ..driver.tile import copy, fill
from ..machine.arrays import Ints, rest
from ..machine.jit import inline, kernel
from ..machine.structs import allocator, reserve


class Cut:
    """The working state of the worker that conducts the rounds."""

    whole: Job
    """The job on whole sequences. Its `shares.order` lists the sequences to cut."""
    round: Launch
    """The job of one sweep over pieces or stretches."""
    work: int
    """The address of the driver's `work` kernel."""
    k: int
    one: float
    """A probability of one, in the chain's semiring."""
    free_address: int

    n_pieces: int
    pieces: Pieces
    results: Results
    sequences: Ints
    """The sequence that each piece belongs to."""
    stretches: Pieces
    """The steps that probes and warm-ups run on. The warm-ups at the seam before piece p have the
    index p."""
    guesses: Results
    """The results of `stretches`."""
    order: Ints
    """The pieces or stretches that the next round is to run."""
    bounds: Ints
    arrivals: Ints


new_cut = allocator(Cut)


@kernel
def lay_out(cut: Cut, pieces: Pieces, results: Results, n: int) -> None:
    """Assign addresses to the arrays of `pieces` and `results`, for n pieces.

    No memory is touched, so the caller can check afterwards whether the arena is large enough.
    """
    pieces.begins, pieces.lengths = reserve(cut, n, intp), reserve(cut, n, intp)
    pieces.weights, pieces.transition_offsets = reserve(cut, n, float64), reserve(cut, n, intp)
    pieces.opens, pieces.closes = reserve(cut, n, bool_), reserve(cut, n, bool_)
    pieces.alpha_in = reserve(cut, n * cut.k, float64)
    pieces.beta_in = reserve(cut, n * cut.k, float64)
    pieces.are_cut = pieces.numbers_transitions = results.wants_alpha = True
    results.scores, results.magnitudes = reserve(cut, n, float64), reserve(cut, n, float64)
    results.underflowed, results.beta_gains = reserve(cut, n, bool_), reserve(cut, n, float64)
    results.alpha_out = reserve(cut, n * cut.k, float64)
    results.beta_out = reserve(cut, n * cut.k, float64)


@inline
def transition_offset(cut: Cut, sequence: int) -> int:
    whole = cut.whole.pieces
    return whole.transition_offsets[sequence] if whole.numbers_transitions else 0


@inline
def is_first(cut: Cut, p: int) -> bool:
    """Whether no seam lies before the piece."""
    return p == 0 or cut.sequences[p - 1] != cut.sequences[p]


@inline
def is_last(cut: Cut, p: int) -> bool:
    return p == cut.n_pieces - 1 or cut.sequences[p + 1] != cut.sequences[p]


@inline
def _tiles(cut: Cut, total: int, warm_up: int) -> int:
    """Return how many tiles to fill with pieces, which is a power of two.

    `least_tiles` is doubled for as long as the pieces stay long compared with their warm-ups.
    """
    cutting = cut.whole.cutting
    size = cut.whole.chain.lanes * max(cutting.warm_ups_a_piece * warm_up, cutting.least_piece)
    tiles = cutting.least_tiles
    while 2 * tiles <= cutting.most_tiles and 2 * tiles * size <= total:
        tiles *= 2
    return tiles


@inline
def cut_into_pieces(cut: Cut, warm_up: int) -> None:
    """Divide each sequence into pieces of nearly equal length, and fill in `cut.pieces`.

    Every piece is longer than `warm_up` steps, unless it is a whole sequence.
    """
    whole, pieces, k, total = cut.whole.pieces, cut.pieces, cut.k, 0
    for sequence in cut.whole.shares.order:
        total += whole.lengths[sequence]
    wanted, p = _tiles(cut, total, warm_up) * cut.whole.chain.lanes, np.intp(0)
    for sequence in cut.whole.shares.order:
        begin, length = whole.begins[sequence], whole.lengths[sequence]
        n = max(min(length * wanted // total, length // (warm_up + 1)), 1)
        size, n_longer = length // n, length % n
        fill(rest(pieces.alpha_in, p * k), n * k, cut.one)
        fill(rest(pieces.beta_in, p * k), n * k, cut.one)
        for i in range(n):
            cut.sequences[p + i] = sequence
            pieces.begins[p + i] = begin + i * size + min(i, n_longer)
            pieces.lengths[p + i] = size + 1 if i < n_longer else size
            pieces.weights[p + i] = whole.weights[sequence] if whole.is_weighted else 1.0
            pieces.transition_offsets[p + i] = transition_offset(cut, sequence)
            pieces.opens[p + i], pieces.closes[p + i] = i == 0, i == n - 1
        first, last = p, p + n - 1
        if whole.are_cut:
            pieces.opens[first], pieces.closes[last] = whole.opens[sequence], whole.closes[sequence]
            copy(rest(whole.alpha_in, sequence * k), rest(pieces.alpha_in, first * k), k)
            copy(rest(whole.beta_in, sequence * k), rest(pieces.beta_in, last * k), k)
        p += n
    cut.n_pieces = int(p)
