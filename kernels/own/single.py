"""The entry for one short sequence with a chain of its own, which Python does not have to pack."""

# Kernels may set the fields of a named tuple.
# mypy: disable-error-code="misc"

import numpy as np

from ..driver.job import N_SIGNALS, Input
from ..driver.launch import INEXACT, new_launch, open_small, run_small
from ..machine.arrays import AnyArray, AnyTable, Floats, array_at, zeroed
from ..machine.jit import Entry


@Entry
def run(
    work: int,
    template: Floats,
    arena: Floats,
    values: Input,
    start: Floats,
    end: Floats,
    matrix: AnyTable,
    table: AnyArray,
    xi: AnyArray,
) -> tuple[int, float]:
    """Do what `launch.small` does. `matrix` and `xi` are C-ordered float64, of the job's size."""
    launch, k = new_launch(), len(start)
    open_small(launch, template.ctypes.data, arena, zeroed(N_SIGNALS, np.intp))
    own, lengths = launch.job.inputs.own, zeroed(1, np.intp)
    lengths[0], width = values.table.shape
    if width != k or not lengths[0]:
        return INEXACT, 0.0
    own.starts, own.ends, own.matrices = start, end, array_at(matrix.ctypes.data, k * k, np.float64)
    own.xi = array_at(xi.ctypes.data, k * k, np.float64)
    launch.job.inputs.values, launch.job.results.table = values, table
    return run_small(work, launch, zeroed(1, np.intp), lengths, zeroed(1, np.float64))
