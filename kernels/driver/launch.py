"""Where Python enters the kernels: `work` on the calling thread, or on Numba's threads."""

# Kernels may set the fields of a named tuple.
# mypy: disable-error-code="misc"

from typing import Any

import numpy as np
from numba import prange

from ..machine.arrays import AnyArray, Floats, Ints, part_of, rest, zeroed
from ..machine.cpu import LANES
from ..machine.jit import Entry, inline, parallel_entry
from ..machine.structs import address_of, allocator, call, viewer
from ..recursions.guard import COARSE
from .job import N_SIGNALS, STATUS, Input, Job, Launch


@Entry
def serial(work: int, launch: Launch) -> int:
    """Run the kernel at address `work` on the calling thread, and return the STATUS signal."""
    call(work, launch)
    return launch.signals[STATUS]


@parallel_entry
def parallel(work: int, launch: Launch) -> int:
    """Run the kernel at address `work` once for each worker, and return the STATUS signal."""
    workers, address = launch.workers, address_of(launch)
    for _ in prange(workers):
        call(work, address)
    return launch.signals[STATUS]


MOST_SMALL = 4 * LANES
"""The most sequences in a small job."""
INEXACT, CUT_ABANDONED = -2, -3
"""Two more values of the status that `small` returns. INEXACT: a result may be inexact, because of
underflow or very large logarithms. CUT_ABANDONED: the kernel gave up cutting the sequences."""

new_launch, _launch_at = allocator(Launch), viewer(Launch)


@Entry
def keep(job: Job, template: Floats) -> None:
    """Copy a job into `template`, for `small`. The caller must keep the job's arrays alive."""
    _launch_at(template.ctypes.data).job = job


@inline
def use_weights(job: Any, weights: Floats) -> None:
    """Point the job at another model's numbers.

    `weights` holds the start, the end, the links into each state, the links out of each state and
    the emission's tables, in that order. See `shortcut.weight_cells`.
    """
    chain = job.chain
    chain.start, weights = part_of(weights, 0, chain.rows), rest(weights, chain.rows)
    chain.end, weights = part_of(weights, 0, chain.n_states), rest(weights, chain.n_states)
    n_into, n_back = len(chain.into.weights), len(chain.back.weights)
    chain.into.weights = part_of(weights, 0, n_into)
    chain.back.weights = part_of(weights, n_into, n_back)
    job.emitter.tables = rest(weights, n_into + n_back)


@inline
def open_small(launch: Launch, template: int, arena: Floats, signals: Ints) -> None:
    """Begin a launch for one worker, with a copy of the job at the address `template`."""
    launch.job = _launch_at(template).job
    launch.arena, launch.workers, launch.signals = arena, 1, signals


@inline
def run_share(work: int, launch: Launch) -> int:
    """Run the pieces `shares.order` as one share on this thread, and return the STATUS signal."""
    shares = launch.job.shares
    shares.bounds, shares.rows = zeroed(2, np.intp), zeroed(1, np.intp)
    shares.bounds[1] = len(shares.order)
    for piece in shares.order:
        shares.longest = max(shares.longest, launch.job.pieces.lengths[piece])
    call(work, launch)
    return launch.signals[STATUS]


@inline
def run_small(
    work: int, launch: Launch, begins: Ints, lengths: Ints, scores: Floats
) -> tuple[int, float]:
    """Run these sequences as one share. Returns the status (0 for success) and the first score."""
    job = launch.job
    pieces, results, shares = job.pieces, job.results, job.shares
    pieces.begins, pieces.lengths, results.scores = begins, lengths, scores
    results.underflowed = zeroed(MOST_SMALL, np.bool_)
    results.magnitudes = zeroed(MOST_SMALL, np.float64)
    job.cutting.is_solved = zeroed(1, np.bool_)

    order, n = zeroed(MOST_SMALL, np.intp), 0
    for sequence in range(len(lengths)):
        if lengths[sequence]:
            order[n], n = sequence, n + 1
    shares.order = part_of(order, 0, n)

    status = run_share(work, launch)
    if status:
        return status, 0.0
    if job.is_cut and not job.cutting.is_solved[0]:
        return CUT_ABANDONED, 0.0
    for sequence in shares.order:
        if results.underflowed[sequence] or results.magnitudes[sequence] > COARSE:
            return INEXACT, 0.0
    return 0, scores[0]


@Entry
def small(
    work: int,
    template: Floats,
    weights: Floats,
    longest_warm_up: int,
    arena: Floats,
    values: Input,
    table: AnyArray,
    opens: bool,
    alpha_in: Floats,
    alpha_out: Floats,
    covariates: Input,
    is_one: bool,
    begins: Ints,
    lengths: Ints,
    scores: Floats,
    counts: Floats,
) -> tuple[int, float]:
    """Run the job in `template` on this data, as one share.

    Returns the status (0 for success) and the first sequence's score. With `is_one`, the values are
    a single sequence, and `begins`, `lengths` and `scores` are ignored. Unless `weights` is empty,
    it replaces the numbers of the model that the template was made for.
    """
    launch = new_launch()
    open_small(launch, template.ctypes.data, arena, zeroed(N_SIGNALS, np.intp))
    job = launch.job
    if len(weights):
        use_weights(job, weights)
    if is_one:
        begins, lengths, scores = zeroed(1, np.intp), zeroed(1, np.intp), zeroed(1, np.float64)
        lengths[0] = len(values.table)
    job.inputs.values, job.inputs.covariates = values, covariates
    job.pieces.alpha_in, job.pieces.opens = alpha_in, zeroed(1, np.bool_)
    job.pieces.opens[0] = opens
    job.results.table, job.results.alpha_out = table, alpha_out
    job.cutting.longest_warm_up, job.shares.counts = longest_warm_up, counts
    return run_small(work, launch, begins, lengths, scores)
