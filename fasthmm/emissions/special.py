"""The special functions of kernels/families/special.py, for arrays."""

import numpy as np

from ..data.checks import Array
from ..kernels.families import special
from ..kernels.machine.jit import Entry


def _elementwise(entry: Entry, *arrays: Array) -> Array:
    """Call a kernel that takes flat arrays of one length, and writes one more."""
    if len({array.shape for array in arrays}) > 1:
        arrays = np.broadcast_arrays(*arrays)
    out = np.empty(arrays[0].shape)
    entry.compiled(*[np.asarray(array, np.float64).ravel() for array in arrays], out.ravel())
    return out


def divergence(x: Array, means: Array) -> Array:
    """t - 1 - log t, for t = x / means."""
    return _elementwise(special.divergences, x, means)


def bessel_complement(x: Array) -> Array:
    """1 - I1(x) / I0(x)"""
    return _elementwise(special.bessel_complements, x)
