"""The description of an emission for the kernels."""

import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ..data.checks import Array
from ..kernels.driver.job import Emitter
from ..kernels.families import precomputed
from ..kernels.families.layout import Sized
from ..kernels.families.protocol import PART
from ..kernels.machine.jit import Callback
from ..kernels.recursions.guard import ORDINARY

_LARGEST = sys.float_info.max


class Mixture(NamedTuple):
    """What `extreme/` needs to divide an extreme observation among a mixture's components."""

    log_weights: Array
    """(M, C), for M mixtures."""
    components: "Density"
    """The components' density, with one state for each of the M * C components."""
    of_states: Array
    """The mixture that each state emits from."""


class ScalarKernels(NamedTuple):
    """A family's scalar kernels, for one shape. See kernels/families/estimation.py."""

    pack: Callback
    read: Callback
    update: Callback
    lengths: Array
    table_size: int
    statistics: Sized
    n_spreads: int = 0
    n_scratch: int = 0
    log_prior: Callback | None = None
    """It is None if `update` takes no pseudocount."""
    gradient: Callback | None = None
    """If it is None, the family has a `gradient` in NumPy, and the Python driver runs any fit that
    has equal entries."""
    n_centres: int = 0
    """How many centres a fit may keep from one iteration to the next. See `Estimation.centres`."""


@dataclass(slots=True)
class Density:
    """One family over `width` consecutive columns. See kernels/families/protocol.py."""

    fill: Callback
    count: Callback
    table: Array
    width: int
    n_sums: int
    cost: float
    """Roughly, the nanoseconds that `fill` takes for an observation."""
    size: int = 0
    scratch_rows: int = 0
    workspace_rows: int = 0
    is_plain: bool = False
    """Whether `fill` gives probabilities, not their logarithms."""
    estimator: ScalarKernels | None = None
    """The M-step's kernels. They work on the last `table_size` numbers of `table`, and no fit
    changes the numbers before those."""

    # The values that an observation may take. NaN, which means missing, is also allowed.
    expects: str = "a finite number"
    low: float = -_LARGEST
    high: float = _LARGEST
    ordinary: float = _LARGEST
    """For observations that are themselves log-likelihoods: any excess over this value adds to the
    sequence's magnitude."""
    whole: bool = False
    indivisible: bool = False
    """Whether a step's columns can only be missing all together."""
    is_required: bool = False
    """Whether no value may be missing. The caller must then find the entry that was refused."""
    n_predictors: int = 0
    """The number of final columns that are not observations. They may hold any finite number."""

    exact: Callable[[Array], Array] | None = None
    """Log-densities as Decimals, for observations too extreme for floats."""
    mixture: Mixture | None = None


def log_likelihood_table(n_states: int) -> Density:
    """Return the density whose observations are each state's precomputed log-likelihood."""
    return Density(
        precomputed.fill,
        precomputed.count,
        np.empty(0),
        width=n_states,
        n_sums=0,
        cost=0.3 * n_states,
        expects="a log-likelihood: -inf, or a number less than 1e100",
        low=-np.inf,
        high=1e100,
        ordinary=ORDINARY,
        indivisible=True,
    )


def pooled(posteriors: Array, index: Array, n_shared: int) -> Array:
    """Add up posteriors (T, K) into (T, n_shared), where state i uses the density index[i]."""
    totals = np.zeros((n_shared, len(posteriors)))
    for shared, column in zip(index, posteriors.T):
        totals[shared] += column
    return totals.T


@lru_cache
def _records(*parts: tuple) -> Array:
    return np.array(list(parts), PART)


def pack(densities: Sequence[Density], counting: bool) -> tuple[Emitter, int]:
    """Return the densities as an `Emitter`, and the total number of their sums."""
    parts, table_at, sums_at, width, scratch = [], 0, 0, 0, (0, 0)
    for d in densities:
        kernels = d.fill.address(), d.count.address() if counting else 0
        places = d.width, d.size, table_at, sums_at
        bounds = d.low, d.high, min(d.ordinary, d.high)
        rules = d.whole, d.indivisible, d.is_required, d.n_predictors
        parts.append((*kernels, *places, *bounds, *rules))
        table_at, sums_at, width = table_at + d.table.size, sums_at + d.n_sums, width + d.width
        scratch = max(scratch[0], d.scratch_rows), max(scratch[1], d.workspace_rows)
    return Emitter(
        _records(*parts), tables_of(densities), *scratch, width, densities[0].is_plain
    ), sums_at


def tables_of(densities: Sequence[Density]) -> Array:
    tables = (
        np.concatenate([d.table for d in densities], None) if densities[1:] else densities[0].table
    )
    return np.ascontiguousarray(tables, np.float64).ravel()


_form_of = attrgetter(
    "table.size",
    *{field.name for field in fields(Density)} - {"table", "estimator", "exact", "mixture"},
)


def key_of(densities: Sequence[Density]) -> Hashable:
    """Return a key that is equal for densities that differ only in the values of their tables."""
    return tuple(map(_form_of, densities))
