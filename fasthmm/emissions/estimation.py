"""Python wrappers of a family's scalar kernels. See kernels/families/estimation.py."""

from typing import NamedTuple

import numpy as np

from ..data.checks import Array
from ..engine.densities import ScalarKernels
from ..kernels.driver.job import NO_FLAGS, NO_FLOATS
from ..kernels.families import estimation

# The fields of an `Estimation` form groups. These are placeholders for the groups that a kernel
# does not read.
_NO_TABLE = False, NO_FLOATS, NO_FLOATS, NO_FLOATS
_NO_STATISTICS = NO_FLOATS, NO_FLOATS
_NO_UPDATE = NO_FLAGS, 0.0, *[NO_FLOATS] * 5
_NO_RESULT = 0.0, estimation.OK


class Packed(NamedTuple):
    table: Array
    units: Array
    is_valid: bool


class Updated(NamedTuple):
    parameters: Array
    spreads: Array
    units: Array
    needs_floor: bool


def _run(
    kernel: int, estimator: ScalarKernels, parameters: Array, *fields: object
) -> tuple[int, float]:
    """Call a kernel. Return its status code (`Estimation.status`) and its log-prior."""
    scratch = np.empty(estimator.n_scratch) if estimator.n_scratch else NO_FLOATS
    arguments = estimator.lengths, parameters, scratch, *fields, *_NO_RESULT
    outcome: tuple[int, float] = estimation.run.compiled(kernel, arguments)
    return outcome


def pack(
    estimator: ScalarKernels, parameters: Array, centres: Array = NO_FLOATS, is_plain: bool = False
) -> Packed:
    """Build the table for the `fill` and `count` kernels, and the parameters' units."""
    table, units = np.empty(estimator.table_size), np.empty(len(parameters))
    fields = is_plain, centres, table, units, *_NO_STATISTICS, *_NO_UPDATE
    status, _ = _run(estimator.pack.address(), estimator, parameters, *fields)
    return Packed(table, units, status == estimation.OK)


def read(
    estimator: ScalarKernels, parameters: Array, table: Array, sums: Array
) -> tuple[Array, bool]:
    """Return the flat statistics, and whether they are free of serious cancellation."""
    statistics = np.empty(estimator.statistics.size)
    fields = False, NO_FLOATS, table, NO_FLOATS, sums, statistics, *_NO_UPDATE
    status, _ = _run(estimator.read.address(), estimator, parameters, *fields)
    return statistics, status == estimation.OK


def update(
    estimator: ScalarKernels,
    parameters: Array,
    statistics: Array,
    fixed: Array,
    pseudocount: float = 0.0,
    prior: Array = NO_FLOATS,
    floored: Array = NO_FLOATS,
) -> Updated:
    """Run the M-step on flat arrays. The arguments are the fields of `Estimation`."""
    spreads, updated = np.empty(estimator.n_spreads), np.empty(len(parameters))
    units = np.empty(len(parameters))
    options = fixed, float(pseudocount), prior, spreads, floored, updated, NO_FLOATS
    fields = False, NO_FLOATS, NO_FLOATS, units, NO_FLOATS, statistics, *options
    status, _ = _run(estimator.update.address(), estimator, parameters, *fields)
    return Updated(updated, spreads, units, status == estimation.NEEDS_FLOOR)


def gradient(estimator: ScalarKernels, parameters: Array, statistics: Array) -> Array:
    assert estimator.gradient is not None
    result = np.empty(len(parameters))
    fields = *_NO_TABLE, NO_FLOATS, statistics, *_NO_UPDATE[:-1], result
    _run(estimator.gradient.address(), estimator, parameters, *fields)
    return result


def log_prior(estimator: ScalarKernels, parameters: Array) -> float:
    if estimator.log_prior is None:
        return 0.0
    fields = *_NO_TABLE, *_NO_STATISTICS, *_NO_UPDATE
    return _run(estimator.log_prior.address(), estimator, parameters, *fields)[1]
