"""The optimiser: a state machine that decides which parameters to evaluate next.

It never sees the data. As in L-BFGS-B's reverse communication, a driver does what a model's
`status` asks for, and then calls `advance`:

| Status         | The driver                                                                      |
|----------------|---------------------------------------------------------------------------------|
| NEEDS_E_STEP   | runs the E-step on the row `trial`, and writes the two trial scores of `STATE`  |
| NEEDS_M_STEP   | runs the M-step on that E-step, and writes `updated`, `units` and `counts`      |
| MAY_BE_SADDLE  | tries to separate identical states. It then restarts, or sets CONVERGED         |

After an E-step, the optimiser accepts the trial or retreats from it. After an M-step, it tests for
convergence and writes the next trial.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from ..driver.tile import copy, fill
from ..machine.arrays import Flags, Floats, array_at, part_of, rest
from ..machine.jit import Callback, Entry, inline, kernel
from ..machine.structs import call
from . import escapes, quasi_newton
from .coordinates import ANGLE, to_coordinates, wrapped
from .quasi_newton import EM, NO_GAIN, QUASI_NEWTON
from .rows import decode, encode, write_information
from .workspace import (
    COMPONENTS,
    CONVERGED,
    ENLARGED,
    LIFTED,
    MAY_BE_SADDLE,
    NEEDS_E_STEP,
    NEEDS_M_STEP,
    NO_MARKS,
    RESTART,
    SECOND_COUNT,
    Run,
    Turn,
    new_run,
    open_run,
)

_DECIDED = -1  # Returned in place of a kind of step when the status is already set.
_FEW_OBSERVATIONS = 1e4  # Up to this many, the default `tol` suffices to cross a plateau.
_RARE = 0.01
_MOST_SHORTENINGS = 12
_ROUNDING = 1e-13  # of the objective
_DISTANCES = np.array([escapes.TINY, 1e-2, 1e-3, 1e-5, 1e-7])
"""The distances from a bound at which small entries are tried, in order. The first is for the
LIFTED trial, and the others are for ENLARGED trials."""


@register_jitable(_nrt=False)
def is_due(state: Any, max_iter: int, has_no_tol: bool) -> Any:
    """Whether a model has work left within `max_iter` iterations. It also takes arrays of states.

    At the limit, the tests of convergence still run, so that the result says whether it converged.
    """
    status, has_room = state["status"], state["n_iterations"] < max_iter
    needs_e_step = (status == NEEDS_E_STEP) & (has_room | (state["trial"] > RESTART))
    needs_m_step = (status == NEEDS_M_STEP) & (has_room | (not has_no_tol))
    return needs_e_step | needs_m_step | (status == MAY_BE_SADDLE)


@register_jitable(_nrt=False)
def slack(objective: Any, n_observations: Any, tol: float) -> Any:
    """The largest change in the objective that counts as no change.

    It is `tol` for each observation, or the objective's rounding error if that is larger.
    """
    return np.maximum(tol * n_observations, 1e-14 * np.abs(objective))


@register_jitable(_nrt=False)
def may_shorten(is_checked: bool, state: Any) -> Any:
    """Whether the trial is an M-step that may overshoot, and that can still be shortened."""
    return is_checked and state["trial"] == EM and state["n_tests"] < _MOST_SHORTENINGS


@kernel
def _try(run: Run, state: Any, kind: int, row: Floats) -> None:
    """Ask for an E-step on a copy of this row."""
    copy(row, run.trial, len(row))
    state.trial, state.status = kind, NEEDS_E_STEP


@inline
def _take_step(run: Run, state: Any, kind: int) -> None:
    """Try the M-step's result, or the quasi-Newton step to `run.point`."""
    _try(run, state, kind, run.updated)
    if kind != QUASI_NEWTON:
        return
    decode(run.layout, run.point, run.trial)
    # A parameter that the M-step left unchanged is copied, so that decoding cannot round it.
    for slot in run.layout.slots:
        is_same = True
        for cell in range(slot.at, slot.at + slot.size):
            is_same &= run.current[cell] == run.updated[cell]
        copy(rest(run.current, slot.at), rest(run.trial, slot.at), slot.size if is_same else 0)


@kernel
def _encode_emission(run: Run) -> bool:
    """Write a coordinate to `run.point` for every entry of the states' emissions, fixed or not.

    Returns whether there are any. It overwrites `run.spreads` with zeros.
    """
    fill(run.spreads, len(run.spreads), 0.0)
    none_fixed: Flags = array_at(run.spreads.ctypes.data, 8 * len(run.spreads), np.bool_)
    has_entries = False
    for slot in run.layout.slots:
        if slot.is_emission and slot.per_state > 0:
            values, point = part_of(run.current, slot.at, slot.size), rest(run.point, slot.at)
            to_coordinates(slot.range, slot.columns, values, values, none_fixed, point)
            has_entries = True
    return has_entries


@inline
def _tolerance(run: Run, state: Any) -> float:
    """The user's `tol`, or a smaller one if the fit of a large data set has a spare or rare state.

    With a spare state, the objective rises by only a few nats over a long distance, whatever the
    number of observations n. An EM step then gains about 1 / n, while `tol` allows n * tol.
    The slowest steps gain far less, so the tolerance decreases as 1 / n^4. From about 300,000
    observations, only the objective's rounding error stops the fit.

    The gains from a very rare state are proportional to its visits, so the tolerance is scaled by
    those visits.
    """
    work, layout, n = run.work, run.layout, state.n_observations
    if work.is_thorough and n > _FEW_OBSERVATIONS and _encode_emission(run):
        visits = rest(run.counts, 2 * layout.n_states)
        if escapes.has_spare_state(layout, run.point, run.units, visits):
            return work.tol * (_FEW_OBSERVATIONS / n) ** 4
        share = 1.0  # The rarest state's visits, over the average state's.
        for i in range(layout.n_states):
            share = min(share, layout.n_states * visits[i] / n) if visits[i] >= 1 else share
        if share < _RARE:
            return work.tol * share
    return work.tol


@inline
def _look_for_identical_states(run: Run, state: Any) -> None:
    """The last test of convergence: set MAY_BE_SADDLE for identical states, or else CONVERGED.

    Identical components of a mixture count too. The memory of `run.spreads` is reused for a byte
    for each state or component, which marks the identical ones.
    """
    marks: Flags = array_at(run.spreads.ctypes.data, 8 * len(run.spreads), np.bool_)
    state.status, is_comparable = CONVERGED, _encode_emission(run)
    for what in range(NO_MARKS if is_comparable else 0):
        if escapes.mark_identical(run.layout, run.point, run.units, what == COMPONENTS, marks):
            state.status, state.identical = MAY_BE_SADDLE, what
            state.needs_python = True
            return


@inline
def _test_for_maximum(run: Run, state: Any) -> None:
    """Start the next of the tests in escapes.py, at a point where no step gains anything."""
    if state.n_tests == 0 and not escapes.has_small_entries(run.layout, run.current):
        state.n_tests = len(_DISTANCES)
    while state.n_tests < len(_DISTANCES):
        is_first, distance = state.n_tests == 0, _DISTANCES[state.n_tests]
        state.n_tests += 1
        _try(run, state, LIFTED if is_first else ENLARGED, run.current)
        is_new = escapes.lift(run.layout, run.trial)
        if not is_first:
            is_new = escapes.enlarge(run.layout, run.trial, distance, run.updated, not is_first)
        if is_new:
            return
    _look_for_identical_states(run, state)


@inline
def _shorten(run: Run, state: Any) -> None:
    """Shorten an M-step that overshot to a quarter of its length, or at the last try to 0."""
    state.n_tests += 1
    share = 0.25 if state.n_tests < _MOST_SHORTENINGS else 0.0
    for slot in run.layout.slots:
        for cell in range(slot.at, slot.at + slot.size):
            value, change = run.current[cell], run.trial[cell] - run.current[cell]
            if run.trial[cell] != value:
                run.trial[cell] = value + share * (
                    wrapped(change) if slot.range == ANGLE else change
                )


@inline
def _after_e_step(run: Run, state: Any) -> int:
    """Accept or reject the evaluated trial. Returns the kind of the next step, or _DECIDED."""
    reached, best = state.trial_objective, state.objective
    if state.trial == QUASI_NEWTON and not reached > best:
        return quasi_newton.retreat(run.memory, run.layout.n_coordinates, reached, run.point)
    if may_shorten(run.layout.is_checked, state) and not reached >= best - _ROUNDING * abs(best):
        _shorten(run, state)
    elif state.trial == SECOND_COUNT:
        state.trial = EM
        if abs(reached - best) <= slack(best, state.n_observations, 1e-12):
            state.status = CONVERGED
    elif state.trial == LIFTED:
        state.status = NEEDS_M_STEP if reached > -np.inf else CONVERGED
    elif state.trial == ENLARGED:
        if not reached > best + slack(best, state.n_observations, run.work.tol / 10):
            return NO_GAIN
        state.trial = RESTART
        fill(run.memory, len(run.memory), 0.0)
    else:
        copy(run.trial, run.current, len(run.trial))
        state.objective, state.log_likelihood = reached, state.trial_log_likelihood
        state.n_iterations, state.n_tests = state.n_iterations + 1, 0
        run.work.history[state.n_iterations * len(run.work.states) + run.n] = reached
        state.status = NEEDS_M_STEP
    return _DECIDED


@inline
def _after_m_step(run: Run, state: Any) -> int:
    """Choose the next step from the M-step's result, and return its kind."""
    work, layout = run.work, run.layout
    if state.trial == LIFTED:
        return NO_GAIN
    if work.tol < 0:
        return EM
    if state.is_labelled and state.n_iterations < 2:
        return SECOND_COUNT if state.n_iterations else EM
    if len(work.saved_memories):
        copy(run.memory, rest(work.saved_memories, run.n * len(run.memory)), len(run.memory))
    tol = _tolerance(run, state)
    if state.may_accelerate:
        encode(layout, run.current, run.origin, run.point)
        encode(layout, run.updated, run.origin, run.updated_point)
        write_information(layout, run.units, run.counts, run.spreads, run.information)
    if run.preconditioner.enter:
        call(run.preconditioner.enter, run)
    kind = quasi_newton.propose(
        run.memory,
        layout.n_coordinates if state.may_accelerate else 0,
        work.depth,
        state.objective,
        state.n_observations,
        run.point,
        run.updated_point,
        run.information,
        run.spreads,
        tol,
        work.onset,
        layout.is_checked,
    )
    if run.preconditioner.leave:
        call(run.preconditioner.leave, run)
    return kind


@Callback
def advance(turn: Turn) -> None:
    """Take the driver's answer to the model's status, and set the next status."""
    run, state = new_run(), turn.work.states[turn.n]
    open_run(turn, run)
    kind = _after_e_step(run, state) if state.status == NEEDS_E_STEP else _after_m_step(run, state)
    if kind == NO_GAIN and turn.work.is_thorough:
        _test_for_maximum(run, state)
    elif kind == NO_GAIN:
        state.status = CONVERGED
    elif kind != _DECIDED:
        _take_step(run, state, kind)


@Entry
def call_with(kernel: int, turn: Turn) -> None:
    """Call `advance` from Python. `kernel` is its address."""
    call(kernel, turn)
