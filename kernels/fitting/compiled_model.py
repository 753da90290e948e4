"""Packing a model's row for an E-step, and running the M-step on that E-step's sums.

This is the compiled form of a model with a dense matrix and built-in families. A *packed model* and
its *sums* each hold the start, the end, the K x K transitions and then the families' own numbers.
"""

from typing import Annotated, Any

import numba
import numpy as np
from numpy.typing import NDArray

from ..distributions import log_sum, normalise
from ..driver.tile import copy, fill
from ..families.estimation import Estimation, new_estimation
from ..lanes.layout import offsets
from ..machine.arrays import Flags, Floats, Ints, part_of, rest
from ..machine.jit import inline, kernel
from ..machine.structs import Struct, allocator, call
from ..transitions.matrix import update_end
from ..transitions.stationary import new_stationary

FAMILY = np.dtype(
    [(name, np.intp) for name in ("pack", "read", "update", "log_prior")]
    + [(name, np.intp) for name in ("lengths_at", "parameters_at", "table_at", "sums_at")]
    + [(name, np.intp) for name in ("n_parameters", "table_size", "n_statistics", "n_spreads")]
    + [(name, np.intp) for name in ("centres_at", "n_centres")]
)
"""One family of the emission: the addresses of its scalar kernels, and the places of its arrays."""
Families = Annotated[NDArray[np.void], numba.from_dtype(FAMILY)[::1]]

RESTRICTED = np.dtype(
    [(name, np.intp) for name in ("at", "size", "n_values", "n_rows", "range")]
    + [(name, np.intp) for name in ("family", "gradient", "newton_scratch_at")]
    + [(name, np.float64) for name in ("low", "high")]
)
"""One parameter that restricted.py sets. `family` is -1 for the start and the transition matrix."""
Restricted = Annotated[NDArray[np.void], numba.from_dtype(RESTRICTED)[::1]]


class CompiledModel(Struct):
    """All that the kernels need to know of a model, apart from the values in its row."""

    n_states: int
    matrix_at: int
    """The place of the transition matrix in a row. The start, if it is free, comes before it."""
    has_end: bool
    """If True, the end probabilities follow the matrix in a row, and the matrix is conditional on
    the sequence not ending."""
    solve_stationary: int
    """For a stationary start, the address of its kernel. Otherwise 0."""
    update_stationary: int
    """The address of the M-step under a stationary start, or 0 if there is no such start or the
    transitions are frozen."""
    families: Families
    lengths: Ints
    is_plain: bool
    fixed: Flags
    pseudocount: float
    start_pseudocount: float
    prior: Floats
    """The `Estimation.prior` of an emission that is one family. It is usually empty."""
    blank: Floats
    """A packed model to copy first. It supplies the numbers that no kernel writes."""
    n_sums: int
    n_centres: int
    """How many centres each model keeps from one iteration to the next: see `Estimation`."""

    kept: Flags
    """The entries that the ordinary M-step leaves alone: the `fixed` ones, and any that
    restricted.py holds or sets."""
    project_restricted: int
    update_restricted: int
    """The addresses of the kernels in restricted.py, or 0 if no parameter is `restricted`."""
    restricted: Restricted
    numbers: Ints
    rows: Ints
    precisions: Floats
    """These three are laid out as a row. See `Constrained` and `Problem`."""
    restricted_scratch_at: int
    """Where the scratch space of Newton's method begins. Room for two rows comes before it."""


class RowStep:
    """The arrays with which one model is packed for an E-step, and updated after that E-step."""

    model: CompiledModel
    row: Floats
    """The model's parameters."""
    centres: Floats
    packed: Floats
    sums: Floats
    updated: Floats
    """The row that the M-step writes."""
    units: Floats
    scratch: Floats
    log_prior: float
    """The result of the kernels in restricted.py. `project` writes the normal priors' log-density.
    Both kernels write NaN if Python must take over."""


new_row_step = allocator(RowStep)


@kernel
def call_restricted(address: int, row_step: RowStep) -> float:
    """Call a kernel of restricted.py and return its `log_prior`. If `address` is 0, return 0."""
    row_step.log_prior = 0.0
    if address:
        call(address, row_step)
    return row_step.log_prior


@kernel
def describe(step: Estimation, row_step: RowStep, family: Any) -> None:
    """Point `step` at this family's part of each array."""
    model, scratch = row_step.model, row_step.scratch
    at, size = family.parameters_at, family.n_parameters
    step.lengths, step.is_plain = rest(model.lengths, family.lengths_at), model.is_plain
    step.parameters, step.fixed = part_of(row_step.row, at, size), rest(model.kept, at)
    step.updated, step.units = part_of(row_step.updated, at, size), rest(row_step.units, at)
    step.centres = part_of(row_step.centres, family.centres_at, family.n_centres)
    step.table = part_of(row_step.packed, family.table_at, family.table_size)
    step.sums = rest(row_step.sums, family.sums_at)
    step.statistics = part_of(scratch, 0, family.n_statistics)
    step.spreads = part_of(scratch, family.n_statistics, family.n_spreads)
    step.scratch = rest(scratch, family.n_statistics + family.n_spreads)
    step.pseudocount, step.prior = model.pseudocount, model.prior


@kernel
def pack_emission(row_step: RowStep) -> float:
    """Write the families' tables into `packed`, and their parameters' units into `units`.

    Returns the log-prior that the pseudocounts stand for, or NaN if Python must take over.
    """
    model, step, log_prior = row_step.model, new_estimation(), 0.0
    for family in model.families:
        describe(step, row_step, family)
        call(family.pack, step)
        if family.log_prior:
            call(family.log_prior, step)
            log_prior += model.pseudocount * step.log_prior
    return np.nan if step.status else log_prior


@kernel
def update_emission(row_step: RowStep) -> bool:
    """Run the emission's M-step into the row `updated`. Returns False if Python must take over."""
    step = new_estimation()
    for family in row_step.model.families:
        describe(step, row_step, family)
        if family.update:
            call(family.read, step)
            call(family.update, step)
        else:  # The family is frozen.
            copy(step.parameters, step.updated, family.n_parameters)
    return not step.status


@inline
def pack_chain(row_step: RowStep) -> float:
    """Write the start, the end and the transition matrix into `packed`.

    Returns the log-prior that the pseudocounts stand for, or NaN if Python must take over.
    """
    model, row, packed, scratch = row_step.model, row_step.row, row_step.packed, row_step.scratch
    k, (ends_at, matrix_at, _) = model.n_states, offsets(model.n_states)
    start, end = part_of(packed, 0, k), part_of(packed, ends_at, k)
    matrix, probs = part_of(packed, matrix_at, k * k), rest(row, model.matrix_at)
    for i in range(k):
        end[i] = probs[k * k + i] if model.has_end else 1.0
        going_on = 1 - end[i] if model.has_end else 1.0
        for cell in range(i * k, (i + 1) * k):
            matrix[cell] = going_on * probs[cell]
    log_prior = model.pseudocount * (log_sum(matrix) + log_sum(end)) if model.pseudocount else 0.0
    if model.solve_stationary:
        chain = new_stationary()
        chain.n_states, chain.matrix, chain.shares, chain.scratch = k, matrix, start, scratch
        call(model.solve_stationary, chain)
        return np.nan if chain.status else log_prior
    copy(row, start, k)
    return log_prior + (model.start_pseudocount * log_sum(start) if model.start_pseudocount else 0)


@inline
def update_chain(row_step: RowStep) -> bool:
    """Run the M-step of the start, the transitions and the end, into the row `updated`.

    Returns False if Python must take over. It may overwrite the sums.
    """
    model, row, sums, updated = row_step.model, row_step.row, row_step.sums, row_step.updated
    k, at, (ends_at, matrix_at, _) = model.n_states, model.matrix_at, offsets(model.n_states)
    counts, fixed, pseudocount = rest(sums, matrix_at), rest(model.kept, at), model.pseudocount
    before, matrix = part_of(row, at, k * k), part_of(updated, at, k * k)
    normalise(sums, part_of(row, 0, at), model.kept, model.start_pseudocount, k, updated)
    if model.update_stationary:
        for cell in range(k * k):
            counts[cell] = 0.0 if fixed[cell] else counts[cell] + pseudocount
        chain = new_stationary()
        chain.n_states, chain.matrix, chain.scratch = k, before, row_step.scratch
        chain.firsts = part_of(sums, 0, k)
        chain.counts, chain.updated = part_of(counts, 0, k * k), matrix
        call(model.update_stationary, chain)
        return not chain.status
    normalise(counts, before, fixed, pseudocount, k, matrix)
    if model.has_end:
        end, fixed_end = part_of(row, at + k * k, k), rest(fixed, k * k)
        ends = rest(sums, ends_at)
        update_end(counts, ends, end, fixed, fixed_end, pseudocount, rest(updated, at + k * k))
    return True


@inline
def count_visits(k: int, sums: Floats, counts: Floats) -> float:
    """Write the expected first steps, last steps and visits. Returns the number of steps."""
    visits, transitions, total = rest(counts, 2 * k), rest(sums, offsets(k)[1]), 0.0
    copy(sums, counts, 2 * k)
    fill(visits, k, 0.0)
    for i in range(k):
        for j in range(k):
            visits[j] += transitions[i * k + j]
    for i in range(k):
        visits[i] += sums[i]
        total += visits[i]
    return total
