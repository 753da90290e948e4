"""The compiled driver: it runs the E-steps and M-steps that the optimiser asks for.

It decides nothing itself. When it meets a rare case, such as a variance floor or a pass that the
guard distrusts, it sets the model's `needs_python` and goes on to the next model.

A worker has a *seat* for each of the models whose E-steps it runs together. There is one seat, or
up to LANES if each lane has a model of its own. Any number of workers may run the same `Loop` at
once, and no model's result depends on which worker takes it, or on the models in the other seats.
"""

import numpy as np

from ..driver.job import Inputs
from ..driver.tile import copy
from ..machine.cpu import LANES, add_atomically
from ..machine.jit import Entry, inline
from ..machine.structs import (
    Flags,
    Floats,
    Ints,
    Struct,
    allocator,
    call,
    part_of,
    rest,
    zeroed,
)
from .compiled_model import (
    CompiledModel,
    call_restricted,
    count_visits,
    pack_chain,
    pack_emission,
    update_chain,
    update_emission,
)
from .optimiser import is_due
from .rows import RowLayout
from .workspace import NEEDS_E_STEP, NEEDS_M_STEP, Run, Turn, Workspace, new_run, new_turn, open_run

N_JOBS = 8
"""The engine's jobs that an E-step may need: up to four routes, each with two kinds of guard."""


class Series(Struct):
    """The data. Each run of `per_series` sequences is one series, to which a model is fitted."""

    inputs: Inputs
    per_series: int
    begins: Ints
    lengths: Ints
    is_weighted: bool
    weights: Floats


class Passes(Struct):
    """How the E-steps are run. See passes.py."""

    e_step: int
    """The address of `in_turn` or `side_by_side`."""
    work: int
    """The address of the engine's `work` kernel."""
    jobs: Ints
    """(N_JOBS, 3): for each job, the address of its `Job`, and those of the matrix cells of its
    links into and out of each state. They are 0 until Python has prepared that job."""
    plans: Ints
    """Whole numbers that the `e_step` kernel needs for each sequence or series."""
    features: Floats
    n_seats: int


class Loop(Struct):
    """All that the workers of one launch share."""

    work: Workspace
    layout: RowLayout
    model: CompiledModel
    series: Series
    passes: Passes
    advance: int
    """The address of the optimiser's kernel."""
    series_of: Ints
    """For each model, the number of its series."""
    pivots: Floats
    """(N, model.n_pivots)"""
    which: Ints
    """The models to run."""
    next: Ints
    """A shared counter: the first index of `which` that no worker has taken."""
    max_iter: int
    max_passes: int
    """A worker returns to Python after this many passes, for Ctrl-C, progress and callbacks."""


class Seats(Struct):
    """What an `e_step` kernel is given. It fills in the last five fields."""

    model: CompiledModel
    series: Series
    passes: Passes
    arena: Floats
    scratch: Floats
    n_seats: int
    series_of: Ints
    """For each seat, the number of its series, or -1 if the seat is empty."""
    packed: Floats
    """A packed model for each seat: see compiled_model.py."""

    sums: Floats
    log_likelihoods: Floats
    is_unsure: Flags
    """For each seat, whether its E-step failed or may be inexact, so that Python must repeat it."""
    missing_job: int
    """If not -1, Python must prepare this job before the E-step can run."""
    arena_size: int
    """If not 0, the E-step needs an arena of this size."""


_new_seats = allocator(Seats)


@inline
def _can_run(loop: Loop, n: int) -> bool:
    state = loop.work.states[n]
    is_ready = state.status == NEEDS_E_STEP and not state.needs_python
    return is_ready and is_due(state, loop.max_iter, False)


@inline
def _next_model(loop: Loop, last: int) -> int:
    """The next model for a seat: `last` if it has work left, or another, or -1 if none has."""
    if last >= 0 and _can_run(loop, last):
        return last
    while loop.next[0] < len(loop.which):
        place = add_atomically(loop.next, 0, 1)
        if place < len(loop.which) and _can_run(loop, loop.which[place]):
            return loop.which[place]
    return -1


@inline
def _pack(loop: Loop, run: Run, seats: Seats, seat: int) -> float:
    """Pack the model's trial into its seat.

    Returns the log-density of the priors, or NaN if Python must take over.
    """
    model, packed = seats.model, rest(seats.packed, seat * len(seats.model.blank))
    pivots, scratch = rest(loop.pivots, run.n * model.n_pivots), seats.scratch
    log_prior = call_restricted(
        model.project_restricted,
        model,
        run.trial,
        pivots,
        packed,
        packed,
        run.trial,
        run.units,
        scratch,
    )
    log_prior += pack_chain(model, run.trial, packed, scratch)
    return log_prior + pack_emission(model, run.trial, pivots, packed, run.units, scratch)


@inline
def _answer(loop: Loop, turn: Turn, run: Run, seats: Seats, seat: int, log_prior: float) -> None:
    """Give the optimiser the result of an E-step, and then run the M-step if it asks for one."""
    model, state, scratch = seats.model, loop.work.states[turn.n], seats.scratch
    state.trial_log_likelihood = seats.log_likelihoods[seat]
    state.trial_objective = state.trial_log_likelihood + log_prior
    state.needs_python = seats.is_unsure[seat] or not abs(state.trial_objective) < np.inf
    if state.needs_python:
        return
    call(loop.advance, turn)
    if state.status != NEEDS_M_STEP:
        return
    packed, sums = (
        rest(seats.packed, seat * len(model.blank)),
        rest(seats.sums, seat * model.n_sums),
    )
    state.n_observations = count_visits(model.n_states, sums, run.counts)
    pivots = rest(loop.pivots, run.n * model.n_pivots)
    is_done = update_emission(
        model, run.trial, pivots, packed, sums, run.updated, run.units, scratch
    )
    is_done = is_done and update_chain(model, run.trial, sums, run.updated, scratch)
    if is_done and not call_restricted(
        model.update_restricted,
        model,
        run.trial,
        pivots,
        packed,
        sums,
        run.updated,
        run.units,
        scratch,
    ):
        call(loop.advance, turn)
    else:
        state.needs_python = True


@Entry
def drive(loop: Loop, memory: Floats, arena: Floats) -> tuple[int, int]:
    """Run one worker, and return the `missing_job` and `arena_size` of its `Seats`.

    `memory` holds a packed model and its sums for each seat, and then scratch space.
    """
    turn, run, seats = new_turn(), new_run(), _new_seats()
    turn.work, turn.layout = loop.work, loop.layout
    seats.model, seats.series, seats.passes = loop.model, loop.series, loop.passes
    n_seats, size = loop.passes.n_seats, len(loop.model.blank)
    seats.n_seats, seats.arena, seats.missing_job = n_seats, arena, -1
    seats.packed, seats.sums = memory, part_of(memory, n_seats * size, n_seats * loop.model.n_sums)
    seats.scratch = rest(memory, n_seats * (size + loop.model.n_sums))
    seats.series_of, seated = zeroed(LANES, np.intp), zeroed(LANES, np.intp)
    seats.log_likelihoods, log_priors = zeroed(LANES, np.float64), zeroed(LANES, np.float64)
    seats.is_unsure = zeroed(LANES, np.bool_)
    for seat in range(n_seats):
        copy(loop.model.blank, rest(memory, seat * size), size)
        seated[seat] = -1

    for _ in range(loop.max_passes):
        is_busy = False
        for seat in range(n_seats):
            turn.n = seated[seat] = _next_model(loop, seated[seat])
            seats.series_of[seat], seats.is_unsure[seat] = -1, False
            if turn.n >= 0:
                open_run(turn, run)
                log_priors[seat], is_busy = _pack(loop, run, seats, seat), True
                if not np.isnan(log_priors[seat]):
                    seats.series_of[seat] = loop.series_of[turn.n]
        if not is_busy:
            break
        call(loop.passes.e_step, seats)
        if seats.missing_job >= 0 or seats.arena_size:
            break
        for seat in range(n_seats):
            turn.n = seated[seat]
            if turn.n >= 0:
                open_run(turn, run)
                _answer(loop, turn, run, seats, seat, log_priors[seat])
    return seats.missing_job, seats.arena_size
