"""Equal entries, frozen entries and normal priors in the compiled driver.

The ordinary M-step leaves alone the entries that it cannot set exactly. `update` then maximises
over those, one parameter at a time. The driver calls these kernels by address, so a fit that has no
such entries never compiles them.
"""

import math
from typing import Any

from ..driver.tile import copy
from ..families.estimation import new_estimation
from ..lanes.layout import offsets
from ..machine.arrays import Floats, part_of, rest
from ..machine.jit import Callback, kernel
from ..machine.structs import address_of, call
from ..transitions.stationary import new_stationary
from . import constraints, newton
from .compiled_model import CompiledModel, RowStep, describe
from .constraints import Constrained
from .coordinates import ANGLE, REAL


@kernel
def _point_at(own: Constrained, model: CompiledModel, record: Any, scratch: Floats) -> None:
    """Set all the fields of `own` but its `values`."""
    own.range, own.n_values, own.n_rows = record.range, record.n_values, record.n_rows
    own.numbers, own.rows = rest(model.numbers, record.at), rest(model.rows, record.at)
    own.scratch = rest(scratch, model.restricted_scratch_at)


@Callback
def project(row_step: RowStep) -> None:
    """Make `row` meet the constraints.

    The optimiser treats equal entries as separate, so its steps keep them only nearly equal.
    """
    model, own = row_step.model, constraints.new_constrained()
    for record in model.restricted:
        _point_at(own, model, record, row_step.scratch)
        own.values = part_of(row_step.row, record.at, record.size)
        if not constraints.project(own):
            row_step.log_prior = math.nan
        for cell, value in enumerate(own.values):
            row_step.log_prior -= model.precisions[record.at + cell] * value * value / 2


@kernel
def _maximise(
    row_step: RowStep, record: Any, values: Floats, gradient: Floats, argument: int
) -> None:
    """Maximise over one parameter. Its gradient kernel reads `values` and writes `gradient`."""
    model, problem, own = row_step.model, newton.new_problem(), constraints.new_constrained()
    _point_at(own, model, record, row_step.scratch)
    own.values = part_of(values, 0, record.size)
    problem.parameter, problem.is_quadratic = own, record.range == REAL
    problem.low, problem.high = record.low, record.high
    problem.units = rest(row_step.units, record.at)
    problem.precisions = rest(model.precisions, record.at)
    problem.gradient, problem.evaluate, problem.argument = gradient, record.gradient, argument
    problem.scratch = rest(own.scratch, record.newton_scratch_at)
    if not newton.maximise(problem):
        row_step.log_prior = math.nan


@kernel
def _update_family(row_step: RowStep, record: Any, values: Floats, gradient: Floats) -> None:
    """Maximise over one parameter of a family.

    A location, such as a mean, is set first, and the ordinary M-step is then repeated. Its record
    must come before the family's others.
    """
    family, step = row_step.model.families[record.family], new_estimation()
    describe(step, row_step, family)
    first, size = family.parameters_at, family.n_parameters
    call(family.read, step)
    step.gradient = part_of(gradient, 0, size)
    is_location, at = record.range in (REAL, ANGLE), record.at - first
    copy(step.parameters, values, size)
    step.parameters = part_of(values, 0, size) if is_location else step.updated
    _maximise(row_step, record, rest(step.parameters, at), rest(gradient, at), address_of(step))
    if is_location:
        call(family.update, step)
    if step.status:
        row_step.log_prior = math.nan


@kernel
def _update_chain(row_step: RowStep, record: Any, gradient: Floats) -> None:
    """Maximise over the start or the transition matrix."""
    model, k = row_step.model, row_step.model.n_states
    is_start = record.at < model.matrix_at
    values = part_of(row_step.updated, record.at, record.size)
    counts = part_of(row_step.sums, 0 if is_start else offsets(k)[1], record.size)
    for cell in range(record.size):
        counts[cell] += model.start_pseudocount if is_start else model.pseudocount
    if model.solve_stationary:
        chain = new_stationary()
        chain.n_states, chain.matrix, chain.scratch = k, values, row_step.scratch
        chain.firsts, chain.counts = part_of(row_step.sums, 0, k), counts
        chain.updated, chain.shares = gradient, part_of(gradient, k * k, k)
        _maximise(row_step, record, values, gradient, address_of(chain))
    else:
        step = new_estimation()
        step.parameters, step.statistics, step.gradient = values, counts, gradient
        _maximise(row_step, record, values, gradient, address_of(step))


@Callback
def update(row_step: RowStep) -> None:
    """Complete the M-step in `updated`."""
    model, width = row_step.model, len(row_step.model.fixed)
    values = rest(row_step.scratch, model.restricted_scratch_at - 2 * width)
    for record in model.restricted:
        if record.family < 0:
            _update_chain(row_step, record, values)
        else:
            _update_family(row_step, record, values, rest(values, width))
