"""Distributions of different lengths in one flat array, where entry m belongs to row rows[m]."""

import numpy as np

from ..data.checks import Array
from ..parameters.ranges import Distribution


class RaggedDistribution(Distribution):
    """The range of a parameter that holds distributions of different lengths."""

    def __init__(self, rows: Array, bounds: Array) -> None:
        self._rows, self.row_bounds = rows, np.asarray(bounds, np.intp)

    def _totals(self, values: Array) -> Array:
        """Return, for each entry, the sum of its row."""
        sums = np.apply_along_axis(lambda own: np.bincount(self._rows, own), -1, values)
        return sums[..., self._rows]

    def _rescaled(self, values: Array) -> Array:
        return values / np.maximum(self._totals(values), 1e-300)

    def count(self, fixed: Array) -> int:
        return int(np.count_nonzero(~fixed) - np.count_nonzero(np.bincount(self._rows, ~fixed)))

    def from_coordinates(self, coordinates: Array) -> Array:
        return self._rescaled(coordinates**2)

    def pull_back(self, coordinates: Array, gradient: Array) -> Array:
        totals = np.maximum(self._totals(coordinates**2), 1e-300)
        mean = self._totals(coordinates**2 * gradient) / totals
        return 2 * coordinates * (gradient - mean) / totals

    def spare(self, values: Array) -> Array:
        """Return a mask of the largest entry of each row."""
        order = np.lexsort((-values, self._rows))
        is_largest = np.zeros(len(values), bool)
        is_largest[order] = np.diff(self._rows[order], prepend=-1) > 0
        return is_largest


def normalised_rows(counts: Array, rows: Array, before: Array) -> Array:
    """Normalise the counts within each row. A row with no counts keeps its values `before`."""
    totals = np.bincount(rows, counts)[rows]
    return np.divide(counts, totals, out=before.copy(), where=totals > 0)


def growth_transform(counts: Array, slopes: Array, rows: Array, before: Array) -> Array:
    """Return distributions in an ascent direction of counts * log(probs) + slopes * probs.

    This is the growth transform of Gopalakrishnan, Kanevsky, Nadas and Nahamoo (1991).
    """
    least = np.full(rows.max(initial=0) + 1, np.inf)
    np.minimum.at(least, rows[before > 0], slopes[before > 0])
    extra = before * np.where(before > 0, slopes - least[rows], 0.0)
    return normalised_rows(counts + extra, rows, before)
