"""The compiled driver: it runs the E-steps and M-steps that the optimiser asks for.

The optimiser makes all the decisions. In a rare case, such as a variance floor or an E-step that
fails the guard, the driver sets the model's `needs_python` and goes on to the next model.

A worker runs the E-steps of a `ModelBatch` together. The batch holds one model, or up to LANES if
each lane has a model of its own. Any number of workers may run the same `Loop` at once. No model's
result depends on which worker takes it, or on the other models in its batch.
"""

import numpy as np

from ..driver.job import Inputs
from ..driver.tile import copy
from ..machine.arrays import Flags, Floats, Ints, part_of, rest, zeroed
from ..machine.cpu import LANES, add_atomically
from ..machine.jit import Entry, inline, kernel
from ..machine.structs import Struct, allocator, call
from .compiled_model import (
    CompiledModel,
    RowStep,
    call_restricted,
    count_visits,
    new_row_step,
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
    """(N_JOBS, 2): for each job, the address of its `Job` and, for `in_turn`, the address of its
    `shortcut.weight_cells`. They are 0 until Python has prepared that job."""
    plans: Ints
    """Whole numbers that the `e_step` kernel needs for each sequence or series."""
    features: Floats
    models_at_once: int
    """The size of a `ModelBatch`."""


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
    centres: Floats
    """(N, model.n_centres)"""
    which: Ints
    """The models to run."""
    next: Ints
    """A shared counter: the first index of `which` that no worker has taken."""
    max_iter: int
    max_passes: int
    """A worker returns to Python after this many passes, for Ctrl-C, progress and callbacks."""


class ModelBatch(Struct):
    """The argument of an `e_step` kernel, which fills in the last five fields.

    The arrays from `series_of` on have an entry, or a row, for each member m of the batch.
    """

    model: CompiledModel
    series: Series
    passes: Passes
    arena: Floats
    scratch: Floats
    series_of: Ints
    """The number of the model's series, or -1 if the member has no model to evaluate."""
    packed: Floats
    """The packed model: see compiled_model.py."""
    sums: Floats
    log_likelihoods: Floats
    needs_python: Flags
    """Whether the E-step failed or may be inexact, so that Python must repeat it."""
    missing_job: int
    """If not -1, Python must prepare this job before the E-step can run."""
    arena_size: int
    """If not 0, the E-step needs an arena of this size."""


_new_batch = allocator(ModelBatch)


@inline
def _can_run(loop: Loop, n: int) -> bool:
    state = loop.work.states[n]
    is_ready = state.status == NEEDS_E_STEP and not state.needs_python
    return is_ready and is_due(state, loop.max_iter, False)


@inline
def _next_model(loop: Loop, last: int) -> int:
    """Return the model `last` if it has work left, or else another that has, or else -1."""
    if last >= 0 and _can_run(loop, last):
        return last
    while loop.next[0] < len(loop.which):
        place = add_atomically(loop.next, 0, 1)
        if place < len(loop.which) and _can_run(loop, loop.which[place]):
            return loop.which[place]
    return -1


@kernel
def _select(loop: Loop, turn: Turn, run: Run, batch: ModelBatch, m: int, step: RowStep) -> None:
    """Point `run` and `step` at the model that `turn` names, which is member m of the batch."""
    open_run(turn, run)
    step.row, step.updated, step.units = run.trial, run.updated, run.units
    step.centres = rest(loop.centres, turn.n * loop.model.n_centres)
    step.packed = rest(batch.packed, m * len(loop.model.blank))
    step.sums = rest(batch.sums, m * loop.model.n_sums)


@inline
def _pack(step: RowStep) -> float:
    """Pack the model's trial. Returns the priors' log-density, or NaN if Python must take over."""
    log_prior = call_restricted(step.model.project_restricted, step)
    log_prior += pack_chain(step)
    return log_prior + pack_emission(step)


@inline
def _finish_iteration(loop: Loop, turn: Turn, run: Run, step: RowStep) -> None:
    """Give the optimiser the result of an E-step, and then run the M-step if it asks for one."""
    model, state = loop.model, loop.work.states[turn.n]
    call(loop.advance, turn)
    if state.status != NEEDS_M_STEP:
        return
    state.n_observations = count_visits(model.n_states, step.sums, run.counts)
    is_done = update_emission(step) and update_chain(step)
    if is_done and not call_restricted(model.update_restricted, step):
        call(loop.advance, turn)
    else:
        state.needs_python = True


@Entry
def drive(loop: Loop, memory: Floats, arena: Floats) -> tuple[int, int]:
    """Run one worker, and return the `missing_job` and `arena_size` of its `ModelBatch`.

    `memory` holds the batch's packed models, then their sums, and then scratch space.
    """
    turn, run, step, batch = new_turn(), new_run(), new_row_step(), _new_batch()
    turn.work, turn.layout = loop.work, loop.layout
    batch.model, batch.series, batch.passes = loop.model, loop.series, loop.passes
    n, size = loop.passes.models_at_once, len(loop.model.blank)
    batch.arena, batch.missing_job = arena, -1
    batch.packed, batch.sums = memory, part_of(memory, n * size, n * loop.model.n_sums)
    batch.scratch = rest(memory, n * (size + loop.model.n_sums))
    batch.series_of, members = zeroed(LANES, np.intp), zeroed(LANES, np.intp)
    batch.log_likelihoods, log_priors = zeroed(LANES, np.float64), zeroed(LANES, np.float64)
    batch.needs_python = zeroed(LANES, np.bool_)
    step.model, step.scratch = loop.model, batch.scratch
    for m in range(n):
        copy(loop.model.blank, rest(memory, m * size), size)
        members[m] = -1

    for _ in range(loop.max_passes):
        is_busy = False
        for m in range(n):
            turn.n = members[m] = _next_model(loop, members[m])
            batch.series_of[m], batch.needs_python[m] = -1, False
            if turn.n >= 0:
                _select(loop, turn, run, batch, m, step)
                log_priors[m], is_busy = _pack(step), True
                if not np.isnan(log_priors[m]):
                    batch.series_of[m] = loop.series_of[turn.n]
        if not is_busy:
            break
        call(loop.passes.e_step, batch)
        if batch.missing_job >= 0 or batch.arena_size:
            break
        for m in range(n):
            turn.n = members[m]
            if turn.n < 0:
                continue
            state = loop.work.states[turn.n]
            state.trial_log_likelihood = batch.log_likelihoods[m]
            state.trial_objective = state.trial_log_likelihood + log_priors[m]
            state.needs_python = batch.needs_python[m] or not abs(state.trial_objective) < np.inf
            if not state.needs_python:
                _select(loop, turn, run, batch, m, step)
                _finish_iteration(loop, turn, run, step)
    return batch.missing_job, batch.arena_size
