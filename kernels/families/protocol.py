"""The argument of a family's two kernels, which are independent of the recursions.

Both are `Callback`s that take `Observed`: some steps of LANES observations each.
`fill` writes the log-density of every observation in every state into `likelihoods`.
`count` adds the sufficient statistics under `posteriors` to `sums`.
"""

from typing import Annotated

import numba
import numpy as np
from numpy.typing import NDArray

from ..machine.arrays import Floats, Ints
from ..machine.structs import allocator


class Observed:
    """A block of observations, with one family's parameters and the arrays for its results."""

    n_states: int
    width: int
    size: int
    """A number whose meaning the family chooses, such as the number of mixture components."""
    table: Floats
    """The parameters, as the family laid them out."""
    steps: int
    features: Floats
    """Step s and feature d are in row s * feature_stride + d. Values are valid or NaN.

    An idle lane holds 0, and its posteriors are 0.
    """
    feature_stride: int
    missing: bool
    """Whether any value may be NaN."""
    likelihoods: Floats
    """Step s and state i are in row s * stride + i.

    The stride is even, so an odd number of states has a spare row.
    """
    posteriors: Floats
    """Laid out as `likelihoods`."""
    stride: int
    sums: Floats
    scratch: Floats
    """steps * scratch_rows + workspace_rows rows, as the family's `Density` asks."""
    starts: Ints
    """Scratch for one integer in each lane: the row offsets that machine/transposes.py takes."""


new_observed = allocator(Observed)

PART = np.dtype(
    [(name, np.intp) for name in ("fill", "count", "width", "size", "table_at", "sums_at")]
    + [(name, np.float64) for name in ("low", "high", "ordinary")]
    + [(name, np.intp) for name in ("whole", "indivisible", "is_required", "n_predictors")]
)
"""One family of an emission: see `Density` in the engine."""
PartRecords = Annotated[NDArray[np.void], numba.from_dtype(PART)[::1]]
