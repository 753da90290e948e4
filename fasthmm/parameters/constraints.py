"""Frozen and equal entries of a parameter, as linear constraints on its values."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

import numpy as np

from ..data.checks import Array
from ..kernels.fitting import constraints as kernels
from .ranges import Covariance, Range

MOST_TIED = 3000
"""The limit on the distinct values of a parameter whose constraints need a dense matrix."""


class Constraint:
    """The entries of one parameter that keep their values, and the entries that share a value.

    `fixed` marks the entries that no fit changes, such as structural zeros. In `groups`, entries
    with the same positive integer share a value, except that fixed entries are ignored. If one
    entry of a group is `frozen`, the whole group is frozen.
    """

    def __init__(self, name: str, kind: Range, fixed: Array, frozen: Array, groups: Array) -> None:
        self.name, self.range = name, kind
        cells = own = np.arange(fixed.size).reshape(fixed.shape)
        if isinstance(kind, Covariance):  # Entries [i, j] and [j, i] are one value.
            own, frozen = np.minimum(cells, _mirrored(cells)), frozen | _mirrored(frozen)
            groups = np.maximum(groups, _mirrored(groups))
        is_grouped = (groups > 0) & ~fixed
        if kind.is_distribution and np.count_nonzero(fixed) and np.count_nonzero(is_grouped):
            # If a row has only one nonzero entry, that entry is always 1.
            rows = _rows(kind, fixed.shape)
            is_grouped &= (np.bincount(rows, ~fixed.ravel()) > 1)[rows].reshape(fixed.shape)
        leaders = own.copy()  # For each entry, the first one that has the same value.
        if np.count_nonzero(is_grouped):
            _, firsts, numbers = np.unique(groups[is_grouped], True, True)
            leaders[is_grouped] = cells[is_grouped][firsts[numbers]]
        frozen_members = np.full(fixed.size, -1)
        frozen_members[leaders[frozen]] = cells[frozen]
        sources = frozen_members[leaders]
        self.held: Array = fixed | (sources >= 0)
        """The entries that keep their values."""
        self._is_given = fixed | frozen
        self._sources = np.where(is_grouped & self.held, sources, cells)

        is_free = ~self.held
        self._firsts = cells[is_free & (leaders == cells)]
        self._index = self._firsts.searchsorted(leaders[is_free])
        """For each entry that is not held, the number of its distinct value."""
        self.has_ties = len(self._firsts) < np.count_nonzero(is_free & (own == cells))
        self.couples = self.has_ties or kind.is_distribution or isinstance(kind, Covariance)
        """Whether some free entry is determined by other entries."""

    @cached_property
    def numbers(self) -> Array:
        """For each entry in flat order, the number of its distinct value, or -1 if it is held."""
        index = np.full(self.held.size, -1)
        index[~self.held.ravel()] = self._index
        return index

    @cached_property
    def numbers_of_shared(self) -> Array:
        """Like `numbers`, but with -1 also for each value that only one entry has."""
        is_shared = np.bincount(self._index) > 1
        numbers = np.where(is_shared, is_shared.cumsum() - 1, -1)
        return np.where(self.numbers >= 0, numbers[self.numbers], -1)

    @cached_property
    def rows(self) -> Array:
        return _rows(self.range, self.held.shape)

    @cached_property
    def _sums(self) -> Array:
        """The number of times that each distinct value occurs in each row of a distribution.

        For any other range, the result has no rows.
        """
        n = self._require_few_values()
        if not self.range.is_distribution:
            return np.zeros((0, n))
        sums = np.zeros((self.rows[-1] + 1, n))
        np.add.at(sums, (self.rows[self.numbers >= 0], self._index), 1)
        return sums

    def _require_few_values(self) -> int:
        if (n := len(self._firsts)) > MOST_TIED:
            raise ValueError(
                f"{self.name} has {n:,} free values, and the limit with these constraints is "
                f"{MOST_TIED:,}. To give several states the same emission distribution, use fh.Tied"
            )
        return n

    def count(self, ignored: Array | bool = False) -> int:
        """The degrees of freedom, without the values that only `ignored` entries have."""
        if not self.has_ties:
            return self.range.count(self.held | ignored)
        is_counted = np.bincount(self._index, ~(self.held | ignored)[~self.held]) > 0
        rank = self._rank if is_counted.all() else _rank_of(self._sums[:, is_counted])
        return int(np.count_nonzero(is_counted)) - rank

    @cached_property
    def _rank(self) -> int:
        return _rank_of(self._sums)

    def basis(self, sizes: Array) -> tuple[Array, Array]:
        """Return a mask of independent entries, and the effect of each on all the entries.

        In a distribution, the entries with the largest `sizes` are chosen as the dependent ones.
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
        """Return values near `values` that meet the constraints, with held entries from `given`."""
        kept = given.ravel()[self._sources]
        if np.count_nonzero((kept != given) & self._is_given):
            raise ValueError(
                f"{self.name} has frozen entries that differ, but `equal` requires them to be "
                "equal. Give them the same value in the starting model, or freeze only one of them"
            )
        found = np.where(self.held, kept, values).ravel()
        are_tied = not np.count_nonzero(
            found[self._firsts][self._index] != found[self.numbers >= 0]
        )
        if are_tied and found.tobytes() == values.tobytes():
            return values
        if self.has_ties:
            is_met = self._project(found)
        else:
            is_met = not self.range.is_distribution or self._rescale(found)
        if isinstance(self.range, Covariance):
            self._make_definite(found.reshape(values.shape))
        if not is_met:
            raise ValueError(
                f"the rows of {self.name} cannot all sum to 1 with these frozen and equal "
                "entries. Remove some of the constraints, or change the frozen values"
            )
        if (
            self.range.is_distribution
            and ((found < 1e-11) & (values.ravel() > 1e-6))[self.numbers >= 0].any()
        ):
            raise ValueError(
                f"these frozen and equal entries force another entry of {self.name} to be 0. If "
                "you intend that, set the entry to 0 in the starting model"
            )
        return found.reshape(values.shape)

    def _project(self, flat: Array) -> bool:
        n, m = self._require_few_values(), (self.rows[-1] + 1) * self.range.is_distribution
        scratch = np.empty(kernels.SCRATCH.sized(N=n, M=m).size)
        own = self.range.code, self.numbers, self.rows, n, m, flat, scratch
        return bool(kernels.project.compiled(own))

    def _make_definite(self, matrices: Array) -> None:
        """Shrink free covariances and increase free variances until the matrices are definite."""
        factors = np.where(self.held, 1.0, np.where(np.eye(matrices.shape[-1]), 1.5, 0.5))
        for _ in range(200):
            if np.linalg.eigvalsh(matrices / self.range.entry_units(matrices)).min() > 0:
                break
            matrices *= factors

    def _rescale(self, flat: Array) -> bool:
        """Do the work of `_project` for a distribution with no ties, without a dense matrix."""
        is_free = self.numbers >= 0
        flat[is_free] += 1e-300
        free, held = (np.bincount(self.rows, flat * mask) for mask in (is_free, ~is_free))
        rows = self.rows[is_free]
        flat[is_free] *= np.maximum(1 - held[rows], 0.0) / free[rows]
        return bool(abs(np.bincount(self.rows, flat)[self.rows] - 1).max() < 1e-10)


def unconstrained(name: str, kind: Range, fixed: Array) -> Constraint:
    return Constraint(
        name, kind, fixed, np.zeros(fixed.shape, bool), np.zeros(fixed.shape, np.intp)
    )


def _rows(kind: Range, shape: tuple[int, ...]) -> Array:
    """For each entry of a distribution in flat order, the number of its row."""
    if kind.row_bounds is not None:
        return np.arange(len(kind.row_bounds) - 1).repeat(np.diff(kind.row_bounds))
    return np.arange(math.prod(shape)) // (shape or (1,))[-1]


def _rank_of(matrix: Array) -> int:
    return int(np.linalg.matrix_rank(matrix)) if matrix.size else 0


def _mirrored(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2)


class Restrictions(frozenset[str]):
    """The names of a part's frozen parameters, plus constraints and priors on single entries.

    The class is a set of names, so an M-step that handles only names can pass it on unchanged.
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
