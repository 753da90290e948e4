"""Arithmetic on angles, and integrals of the von Mises density along arcs."""

from functools import cache

import numpy as np

from ..data.checks import Array
from ..kernels.families.von_mises import arc_sums
from ..kernels.machine.cpu import LANES

_N_NODES = 24  # Gauss-Legendre quadrature with this many nodes gives about 13 digits here.
_LARGEST_DROP = 36.0  # The integral stops where the log-density has decreased by this much.


def wrapped(angles: Array) -> Array:
    """Return the equivalent angles in the range -pi to pi."""
    return angles - 2 * np.pi * np.round(angles / (2 * np.pi))


def from_mean_direction(angles: Array) -> Array:
    """Return the signed distance of each angle (T, D) from the circular mean of its column."""
    with np.errstate(invalid="ignore"):  # An infinite value has no direction.
        return wrapped(angles - np.angle(np.nansum(np.exp(1j * angles), axis=0)))


@cache
def _quadrature() -> tuple[Array, Array]:
    """The nodes and weights of Gauss-Legendre quadrature from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(_N_NODES)
    return (nodes + 1) / 2, weights / 2


def tail_integral(distances: Array, concentrations: Array, power: int = 0) -> Array:
    """Integrate (t - distance) ** power times the density, for t from `distance` to pi.

    The density is von Mises with mean 0. Unlike a difference of SciPy's cdfs, the result keeps its
    relative precision far in the tail.
    """
    from scipy.special import i0e

    rates = 2 * np.maximum(concentrations, 1e-100)
    last_squares = np.minimum(np.sin(distances / 2) ** 2 + _LARGEST_DROP / rates, 1.0)
    widths = np.maximum(2 * np.arcsin(np.sqrt(last_squares)) - distances, 0.0)
    table = np.zeros((4, widths.size + -widths.size % LANES))
    for row, given in zip(table, (distances, widths, rates)):
        row[: widths.size].reshape(widths.shape)[...] = given
    nodes, weights = _quadrature()
    arc_sums(*table[:3], nodes, weights * nodes**power, table[3])
    totals = table[3, : widths.size].reshape(widths.shape)
    return np.asarray(totals * widths ** (power + 1) / (2 * np.pi * i0e(concentrations)))


def arc_probability(first: Array, last: Array, concentrations: Array) -> Array:
    """Return the probability of the arc from `first` to `last`, for a von Mises with mean 0.

    The ends may be any numbers with first <= last <= first + 2 pi.
    """

    def cumulative(angles: Array) -> tuple[Array, Array]:
        """Return a cdf that increases by 1 with each turn, as an integer and a small remainder."""
        turns = np.round(angles / (2 * np.pi))
        within = angles - 2 * np.pi * turns
        tail = tail_integral(abs(within), concentrations)
        return turns + (within >= 0), np.where(within >= 0, -tail, tail)

    (whole_first, rest_first), (whole_last, rest_last) = cumulative(first), cumulative(last)
    return np.clip((whole_last - whole_first) + (rest_last - rest_first), 0.0, 1.0)
