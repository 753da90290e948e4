"""Starting values for a search: one M-step, with a guess of the states as the posteriors."""

from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

from ..distributions import normalise
from ..driver.job import Emitter
from ..driver.tile import copy, fill
from ..families.protocol import new_observed
from ..lanes.layout import offsets
from ..machine.arrays import Flags, Floats, part_of, rest, zeroed
from ..machine.cpu import LANES
from ..machine.jit import Entry, inline
from ..machine.structs import call
from .compiled_model import (
    CompiledModel,
    call_restricted,
    new_row_step,
    pack_emission,
    update_emission,
)

Guesses = Annotated[NDArray[np.int16], types.int16[::1]]

BLOCK = 8
"""How many rows of LANES observations a family counts at a time."""


@inline
def _count_emissions(
    emitter: Emitter,
    k: int,
    features: Floats,
    has_gaps: bool,
    guess: Guesses,
    shares: Floats,
    packed: Floats,
    sums: Floats,
    scratch: Floats,
) -> None:
    """Add up the families' sums under posteriors that are made from the guessed states.

    The guessed state gets a weight of 1, and each state i also gets `shares[i]`.
    """
    block, stride, n_steps = new_observed(), k + (k & 1), len(guess)
    block.n_states, block.stride, block.missing = k, stride, has_gaps
    block.feature_stride, block.starts = emitter.width, zeroed(LANES, np.intp)
    block.posteriors = posteriors = scratch
    block.scratch = rest(scratch, BLOCK * stride * LANES)
    for first in range(0, n_steps, BLOCK * LANES):
        size = min(BLOCK * LANES, n_steps - first)
        block.steps = (size + LANES - 1) // LANES
        fill(posteriors, block.steps * stride * LANES, 0.0)
        for t in range(size):
            of_step = rest(posteriors, t // LANES * stride * LANES + t % LANES)
            for i in range(k):
                of_step[i * LANES] = shares[i]
            if guess[first + t] >= 0:
                of_step[guess[first + t] * LANES] += 1.0
        column = 0
        for part in emitter.parts:
            block.width, block.size = part.width, part.size
            block.features = rest(features, first * emitter.width + column * LANES)
            block.table = rest(packed, offsets(k)[2] + part.table_at)
            block.sums = rest(sums, offsets(k)[2] + part.sums_at)
            call(part.count, block)
            column += part.width


@inline
def _count_transitions(
    model: CompiledModel,
    guess: Guesses,
    smoothing: float,
    counts: Floats,
    row: Floats,
) -> None:
    """Set the row's matrix to the guess's transition frequencies, smoothed towards that matrix."""
    k = model.n_states
    matrix, fixed = part_of(row, model.matrix_at, k * k), rest(model.fixed, model.matrix_at)
    for t in range(1, len(guess)):
        if min(guess[t - 1], guess[t]) >= 0:
            counts[guess[t - 1] * k + guess[t]] += 1.0
    for i in range(k):
        leaving = -counts[i * k + i]
        for cell in range(i * k, (i + 1) * k):
            leaving += counts[cell]
        for cell in range(i * k, (i + 1) * k):
            counts[cell] += (1 + smoothing * leaving) * matrix[cell]
    normalise(counts, matrix, fixed, 0.0, k, matrix)


@Entry
def from_guesses(
    model: CompiledModel,
    emitter: Emitter,
    features: Floats,
    has_gaps: bool,
    n_steps: int,
    guesses: Guesses,
    pooling: float,
    emission_smoothing: float,
    transition_smoothing: float,
    rows: Floats,
    is_done: Flags,
    memory: Floats,
) -> None:
    """Run one M-step for each guess of the states, and write its result to that guess's row.

    On entry, every row holds the same model. `features` are all the steps, folded as one sequence.
    A negative guess leaves a step's state unknown. Each smoothing is a number of pseudocounts for
    each count, and every state's emission gets `pooling` more.
    `is_done` is False for a row whose M-step met a rare case that needs Python.
    """
    width = len(model.fixed)
    k, size = model.n_states, len(model.blank)
    packed, sums = memory, rest(memory, size)
    template, units = rest(sums, model.n_sums), rest(sums, model.n_sums + width)
    centres, shares = rest(units, width), rest(units, width + model.n_centres)
    scratch = rest(shares, k)
    fill(centres, model.n_centres, 0.0)
    copy(model.blank, packed, size)
    copy(rows, template, width)
    step, is_valid = new_row_step(), False
    step.model, step.row, step.centres, step.packed = model, template, centres, packed
    step.sums, step.units, step.scratch = sums, units, scratch
    for n in range(len(is_done)):
        guess, row = part_of(guesses, n * n_steps, n_steps), rest(rows, n * width)
        step.updated = row
        if n == 0 or not is_done[n - 1]:  # A failed M-step may have improved the centres.
            is_valid = not np.isnan(pack_emission(step))
        fill(sums, model.n_sums, 0.0)
        fill(shares, k, pooling / n_steps)
        for state in part_of(guess, 0, n_steps if emission_smoothing else 0):
            shares[max(state, 0)] += (state >= 0) * emission_smoothing / n_steps
        _count_emissions(emitter, k, features, has_gaps, guess, shares, packed, sums, scratch)
        counts = rest(sums, offsets(k)[1])
        _count_transitions(model, guess, transition_smoothing, counts, row)
        is_done[n] = is_valid and update_emission(step)
        is_done[n] = is_done[n] and not call_restricted(model.update_restricted, step)
