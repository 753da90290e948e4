"""Frozen and equal entries of a parameter, as linear constraints on its values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

import numpy as np

from ..data.checks import Array
from ..kernels.distributions import ROUNDING
from .ranges import Covariance, Range

MOST_TIED = 3000
"""The limit on the distinct values of a parameter whose constraints need a dense matrix."""


class Constraint:
    """The entries of one parameter that keep their values, and those that share one.

    `fixed` marks those that no fit changes, such as written zeros. They are left out of `groups`,
    in which equal positive integers mark a shared value. A group with a `frozen` entry is frozen.
    """

    def __init__(self, name: str, kind: Range, fixed: Array, frozen: Array, groups: Array) -> None:
        self.name, self.range = name, kind
        cells = own = np.arange(fixed.size).reshape(fixed.shape)
        if isinstance(kind, Covariance):  # An entry and its mirror image are one value.
            own, frozen = np.minimum(cells, _mirrored(cells)), frozen | _mirrored(frozen)
            groups = np.maximum(groups, _mirrored(groups))
        labels = np.where((groups > 0) & ~fixed, -groups, own)
        self._is_given = fixed | frozen
        self.held: Array = fixed | np.isin(labels, labels[frozen])
        """The entries that keep their values."""
        self._sources = cells.copy()
        for label in np.unique(labels[frozen & (labels < 0)]):
            self._sources[labels == label] = cells[frozen & (labels == label)][0]

        _, firsts, index = np.unique(labels[~self.held], return_index=True, return_inverse=True)
        self._index = np.argsort(np.argsort(firsts))[index]
        """For each entry that is not held, the number of its distinct value."""
        self._firsts = np.sort(cells[~self.held][firsts])
        self.has_ties = len(firsts) < len(np.unique(own[~self.held]))
        self.couples = self.has_ties or kind.is_distribution or isinstance(kind, Covariance)
        """Whether some free entry follows from others."""

    @cached_property
    def _rows(self) -> Array:
        """For each entry of a distribution, the number of its row."""
        if self.range.row_bounds is not None:
            return np.arange(len(self.range.row_bounds) - 1).repeat(np.diff(self.range.row_bounds))
        return np.arange(self.held.size).reshape(self.held.shape) // self.held.shape[-1]

    @cached_property
    def _sums(self) -> Array:
        """How often each row of a distribution has each distinct value. Other ranges have none."""
        if (n := len(self._firsts)) > MOST_TIED:
            raise ValueError(
                f"{self.name} has {n:,} free values, and the limit with these constraints is "
                f"{MOST_TIED:,}. To share a state's whole emission, use fh.Tied"
            )
        if not self.range.is_distribution:
            return np.zeros((0, n))
        sums = np.zeros((self._rows.max() + 1, n))
        np.add.at(sums, (self._rows[~self.held], self._index), 1)
        return sums

    def count(self) -> int:
        """The degrees of freedom."""
        if not self.has_ties:
            return self.range.count(self.held)
        return len(self._firsts) - self._rank

    @cached_property
    def _rank(self) -> int:
        return int(np.linalg.matrix_rank(self._sums)) if self._sums.size else 0

    def basis(self, sizes: Array) -> tuple[Array, Array]:
        """A mask of independent entries, and the change in all entries for a unit change in each.

        In a distribution, the entries with the largest `sizes` follow from the others.
        """
        sums, matrix = self._sums, np.eye(len(self._firsts))
        is_independent = np.ones(len(matrix), bool)
        if self._rank:
            from scipy.linalg import qr

            weights = 1e-3 + sizes.ravel()[self._firsts]
            dependent = qr(sums * weights, mode="r", pivoting=True)[1][: self._rank]
            is_independent[dependent] = False
            matrix[dependent] = -(np.linalg.pinv(sums[:, dependent]) @ sums).round(13)
        mask, changes = np.zeros(self.held.size, bool), np.zeros((self.held.size, len(matrix)))
        mask[self._firsts[is_independent]] = True
        changes[~self.held.ravel()] = matrix[self._index]
        return mask.reshape(self.held.shape), changes[:, is_independent]

    @property
    def is_shared(self) -> Array:
        """The free entries that have the same value as another."""
        mask = np.zeros(self.held.shape, bool)
        mask[~self.held] = np.bincount(self._index)[self._index] > 1
        return mask

    def sharing(self, cell: int) -> Array:
        """The flat indices of the entries that have the same value as this free one."""
        cells = np.flatnonzero(~self.held)
        return cells[self._index == self._index[cells.searchsorted(cell)]]

    def nearest(self, values: Array, given: Array) -> Array:
        """Values near these that meet the constraints. The held entries are those of `given`."""
        kept, is_free = given.ravel()[self._sources], ~self.held
        if (kept != given)[self._is_given].any():
            raise ValueError(f"{self.name} has frozen entries that differ, but must be equal")
        shared = values.ravel()[self._firsts]
        gaps = self.range.unwrapped(values[is_free], shared[self._index]) - shared[self._index]
        if not gaps.any() and np.array_equal(values[self.held], kept[self.held]):
            return values
        shared = shared + np.bincount(self._index, gaps) / np.bincount(self._index)
        if self.range.is_distribution:
            rows = self._rows.ravel()
            totals = (np.bincount(rows) > 0) - np.bincount(rows, (kept * self.held).ravel())
            shared = self._adding_up(shared, totals)
        kept[is_free] = shared[self._index]
        return kept

    def _adding_up(self, shared: Array, totals: Array) -> Array:
        """Positive values near `shared` with these row totals, by changes in proportion to each."""
        rows, shared = self._rows[~self.held], shared + 1e-300
        for _ in range(60):
            sums = np.bincount(rows, shared[self._index], len(totals))
            if abs(totals - sums).max() < ROUNDING / 2 + 1e-16 * len(rows):
                return shared
            if self.has_ties:
                system = (self._sums * shared) @ self._sums.T
                factors = 1 + np.linalg.lstsq(system, totals - sums, None)[0] @ self._sums
            else:
                factors = totals[rows] / sums[rows]
            shared = shared * np.maximum(factors, 0.1)
        raise ValueError(
            f"the rows of {self.name} cannot all sum to 1 with these frozen and equal entries"
        )


def _mirrored(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2)


class Restrictions(frozenset[str]):
    """The names of a part's frozen parameters, with what restricts single entries of the others.

    It goes wherever such names go, so an M-step that knows only names can pass it on.
    """

    constraints: Mapping[str, Constraint] = {}
    precisions: Mapping[str, Array] = {}
    """For a parameter with a normal prior about 0, 1 / variance for each entry."""

    @classmethod
    def of(
        cls,
        names: Iterable[str],
        constraints: Mapping[str, Constraint],
        precisions: Mapping[str, Array],
    ) -> Restrictions:
        result = cls(names)
        result.constraints, result.precisions = constraints, precisions
        return result

    def __bool__(self) -> bool:
        return bool(len(self) or self.constraints or self.precisions)

    @property
    def by_entry(self) -> set[str]:
        """The parameters with a constraint or a prior."""
        return {*self.constraints, *self.precisions}


NONE = Restrictions()


def restrictions_in(frozen: Collection[str]) -> Restrictions:
    return frozen if isinstance(frozen, Restrictions) else Restrictions(frozen)
