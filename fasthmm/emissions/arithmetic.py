"""Small array functions that the built-in families share."""

import numpy as np

from ..data.checks import Array
from ..kernels.families import special
from ..kernels.families.estimation import NO_DATA
from ..kernels.machine.jit import Entry


def averages(totals: Array, counts: Array, otherwise: Array) -> Array:
    """Return totals / counts where the counts are not negligible, and `otherwise` elsewhere."""
    return np.divide(totals, counts, out=otherwise.copy(), where=counts > NO_DATA)


def are_whole_up_to(high: float, x: Array) -> bool:
    """Whether each value is missing, or a whole number from 0 to `high`."""
    return not ((x < 0) | (x > high) | (x > np.floor(x))).any()


def state_totals(path: Array, n_states: int, values: Array) -> Array:
    """Sum the rows of `values` (T, D) separately for each state of `path`."""
    return np.stack([np.bincount(path, column, n_states) for column in values.T], axis=1)


def typical_weight(posteriors: Array) -> float:
    """Return the mean weight of an observation, which is 1 unless the sequences are weighted."""
    return float(posteriors.sum() / max(len(posteriors), 1)) or 1.0


def _elementwise(entry: Entry, *arrays: Array) -> Array:
    """Call an elementwise kernel, whose arguments are flat inputs and then a flat output."""
    if len({array.shape for array in arrays}) > 1:
        arrays = np.broadcast_arrays(*arrays)
    out = np.empty(arrays[0].shape)
    entry.compiled(*[np.asarray(array, np.float64).ravel() for array in arrays], out.ravel())
    return out


def divergence(x: Array, means: Array) -> Array:
    """Compute t - 1 - log t accurately, where t = x / means."""
    return _elementwise(special.divergences, x, means)


def bessel_complement(x: Array) -> Array:
    """Compute 1 - I1(x) / I0(x), where I0 and I1 are modified Bessel functions."""
    return _elementwise(special.bessel_complements, x)
