"""The base classes of the families that run entirely in the kernels."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ..data.checks import Array
from ..engine.densities import Density, ScalarKernels
from ..kernels.driver.job import NO_FLOATS
from . import estimation
from .base import Emission, Recount
from .floor import FloorResult


class Compiled(Emission):
    """A family with one `Density`, whose table, statistics and M-step come from `ScalarKernels`.

    A subclass defines `_estimator`, `_density`, `_statistics_from` and `_arrays_of`.

    The kernels accumulate their sums about centres. If the centres are far from the data, the sums
    lose digits to cancellation. The `read` kernel then requests a recount, which is a second pass
    over the data with better centres. A family whose kernel can request one defines
    `_recount_centres`. A family whose `update` kernel can request the variance floor defines
    `_floored`.
    """

    if TYPE_CHECKING:  # The built-in families annotate their attributes, so any other is a mistake.
        __getattr__: None  # type: ignore[assignment, misc]

    _with_units: ClassVar[tuple[str, ...]] = ()
    """The parameters for which `pack` writes a typical scale. See `Parametric._units`."""
    _most_recounts: ClassVar[int] = 1

    @property
    def _estimator(self) -> ScalarKernels:
        """The family's scalar kernels. They depend only on the shapes, so subclasses cache them."""
        raise NotImplementedError

    def _density(self, centres: Array = NO_FLOATS) -> Density:
        """Describe the density to the engine, using the table from `_table(centres)`."""
        raise NotImplementedError

    def _statistics_from(self, *arrays: Array) -> Any:
        """Build the family's statistics from the arrays of `ScalarKernels.statistics`."""
        raise NotImplementedError

    def _arrays_of(self, statistics: Any) -> Sequence[Array]:
        """Return the arrays of the statistics. This is the inverse of `_statistics_from`."""
        raise NotImplementedError

    def _recount_centres(self, statistics: Any) -> Array:
        """Return the centres for a recount, from statistics that lost digits to cancellation."""
        raise NotImplementedError

    def _floored(self, spreads: Array, statistics: Any) -> Array:
        """Apply the variance floor to the flat maximum-likelihood spreads."""
        raise NotImplementedError

    # The table

    @property
    def _names(self) -> Collection[str]:
        """The names of the kernels' parameters, in order. A subclass may declare others."""
        if self._is_built_in:
            return self.parameters
        built_in: Any = self._built_in_class
        return [field.name for field in fields(built_in) if field.name in self.parameters]

    @cached_property
    def _flat_parameters(self) -> Array:
        return _joined([getattr(self, name) for name in self._names])

    def _table(self, centres: Array = NO_FLOATS) -> Array:
        """Return the flat table of parameters that the `fill` and `count` kernels read."""
        return estimation.pack(self._estimator, self._flat_parameters, centres).table

    @cached_property
    def _known_densities(self) -> tuple[Density, ...]:
        return (self._density(),)

    def _densities(self, plain: bool) -> tuple[Density, ...]:
        return self._known_densities

    def _split(self, flat: Array) -> dict[str, Array]:
        """Split an array with the layout of `_flat_parameters` into a view for each parameter."""
        arrays, stop = {}, 0
        for name in self._names:
            like = getattr(self, name)
            start, stop = stop, stop + like.size
            arrays[name] = flat[start:stop].reshape(like.shape)
        return arrays

    def _units(self, statistics: Any = None) -> dict[str, Array]:
        if not self._with_units:
            return {}
        units = self._split(estimation.pack(self._estimator, self._flat_parameters).units)
        return {name: units[name] for name in self._with_units}

    # The statistics

    def _read_sums(self, density: Density, sums: Array) -> tuple[Any, bool]:
        """Return the statistics, and whether they are free of serious cancellation."""
        estimator = density.estimator
        assert estimator is not None
        flat, is_precise = estimation.read(estimator, self._flat_parameters, density.table, sums)
        return self._statistics_from(*estimator.statistics.arrays(flat)), is_precise

    def _from_sums(self, sums: Array, recount: Recount | None = None) -> Any:
        statistics, is_precise = self._read_sums(self._densities(True)[0], sums)
        last_centres = NO_FLOATS
        for _ in range(self._most_recounts):
            if is_precise or recount is None:
                break
            centres = self._recount_centres(statistics).ravel()
            if np.array_equal(centres, last_centres):
                break
            density, last_centres = self._density(centres), centres
            statistics, is_precise = self._read_sums(density, recount((density,)))
        return statistics

    # The M-step

    def _flat_statistics(self, statistics: Any) -> Array:
        """Return the statistics as one flat array, after a check of shapes that no kernel makes."""
        arrays, wanted = self._arrays_of(statistics), self._estimator.statistics.shapes
        if (found := tuple([array.shape for array in arrays])) != wanted:
            raise ValueError(
                f"the statistics come from another model: their shapes are {found}, not {wanted}. "
                "Compute them with the emission that you are updating"
            )
        return _joined(arrays)

    def _estimate(
        self,
        statistics: Any,
        pseudocount: float = 0.0,
        frozen: Collection[str] = (),
        prior: Array = NO_FLOATS,
        floored: Array = NO_FLOATS,
    ) -> estimation.Updated:
        """Call the `update` kernel once."""
        flat, fixed = self._flat_statistics(statistics), self._flat_fixed(frozen)
        options = pseudocount, prior, floored
        return estimation.update(self._estimator, self._flat_parameters, flat, fixed, *options)

    def update(
        self, statistics: Any, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        """Perform the M-step.

        `NegativeBinomial`, `StudentT` and `GLM` have no M-step in closed form. For these families,
        one call takes one step towards the maximum. The Newton step of a `GLM` can overshoot and
        lower the likelihood. A fit checks for that, but this method does not.

        Parameters
        ----------
        statistics : a result of `statistics`, or the sum of several results
        pseudocount : a number that is added to the expected count of each outcome of a
            `Categorical`, `Multinomial` or `Bernoulli`, except for structural zeros. Other families
            ignore it.
        frozen : the names of the parameters that must keep their values

        Returns
        -------
        A new emission. A state with no data keeps its parameters.

        Examples
        --------
        >>> coin = fh.Bernoulli([0.5])
        >>> coin.update(coin.statistics([1, 1], [[1], [1]]), pseudocount=1).probs
        array([[0.75]])
        """
        estimate = self._estimate(statistics, pseudocount, frozen)
        if estimate.needs_floor:
            floored = _joined([self._floored(estimate.spreads, statistics)])
            estimate = self._estimate(statistics, pseudocount, frozen, floored=floored)
        other = self._with_estimates(self._split(estimate.parameters))
        # On small data, concatenating the new parameters again would take much of an iteration.
        # Unless a constructor has copied them, they are views of the flat array, so that array is
        # reused.
        if getattr(other, next(iter(self._names))).base is estimate.parameters:
            vars(other).update(_flat_parameters=estimate.parameters, _fixed_row=self._fixed_row)
        return other

    def gradient(self, statistics: Any) -> dict[str, Array]:
        flat = self._flat_statistics(statistics)
        return self._split(estimation.gradient(self._estimator, self._flat_parameters, flat))

    def _holds_entries(self, name: str) -> bool:
        return True

    def _log_prior(self) -> float:
        return estimation.log_prior(self._estimator, self._flat_parameters)

    @cached_property
    def _fixed_row(self) -> Array:
        return np.concatenate([self._fixed_entries[name] for name in self._names], None)

    def _flat_fixed(self, frozen: Collection[str]) -> Array:
        """Return a flat mask of the fixed and frozen entries, which the M-step must not change."""
        if not frozen:
            return self._fixed_row
        fixed, frozen = self._fixed_entries, self._checked_frozen(frozen)
        return np.concatenate([fixed[name] | (name in frozen) for name in self._names], None)

    def _with_fixed(self, fixed_entries: Mapping[str, Array]) -> Self:
        other = super()._with_fixed(fixed_entries)
        vars(other).pop("_fixed_row", None)
        return other


class Floored(Compiled):
    """A family whose `update` kernel applies the variance floor to K x D spreads.

    A spread is a variance, or any parameter that behaves like a variance when it is small. A
    subclass defines `_apply_floor`.
    """

    def _apply_floor(self, spreads: Array, statistics: Any) -> FloorResult:
        """Apply `floored_variances` to the maximum-likelihood spreads (K, D)."""
        raise NotImplementedError

    def _floored(self, spreads: Array, statistics: Any) -> Array:
        return self._apply_floor(spreads.reshape(self.n_states, -1), statistics).values

    def _floored_estimate(self, statistics: Any) -> FloorResult:
        """Return the spreads that an M-step would use, and how many of them are at the floor."""
        if not self._spread_names():
            return FloorResult(np.empty((self.n_states, 0)))
        estimate = self._estimate(statistics)
        spreads = estimate.spreads.reshape(self.n_states, -1)
        return (
            self._apply_floor(spreads, statistics) if estimate.needs_floor else FloorResult(spreads)
        )

    def _collapsed(self, statistics: Any) -> Array:
        n_held = self._floored_estimate(statistics).n_directions
        return np.zeros(self.n_states) if n_held is None else n_held * statistics.counts.mean(1)

    def _flat_directions(self, statistics: Any) -> int:
        return self._floored_estimate(statistics).n_constant


def _joined(arrays: Sequence[Array]) -> Array:
    """Join the arrays into one flat float64 array, which is a view if possible."""
    if len(arrays) == 1:
        return np.ascontiguousarray(arrays[0], np.float64).ravel()
    return np.concatenate(arrays, None, dtype=np.float64)
