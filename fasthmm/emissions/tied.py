"""Tied emissions, in which several states share one emission distribution."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, read_only, require, whole_numbers
from ..data.packed import PackedSequences, one_sequence
from ..engine import Density
from ..engine.densities import pooled
from ..kernels.families import tied
from ..parameters import Parameter
from ..parameters.declaration import leaves, replaces
from .base import ChildFamily, Emission, Recount, checked_log_density
from .composite import Composite
from .marginals import Marginals, Shared

_COPIED = "n_features", "n_lags", "n_regressors", "takes_symbols", "alphabets"


def _of_shared_states(declared: Parameter) -> Parameter:
    """Rename the K axes of a declaration, because their length is not the K of the `Tied`."""
    other = copy(declared)
    other.axes = tuple("shared" if axis == "K" else axis for axis in declared.axes)
    return other


def _checked_index(index: ArrayLike) -> Array:
    array = read_only(whole_numbers("index", index).copy())
    if not len(array):
        raise ValueError("index must have an entry for each state, but it is empty")
    return array


def _family(options: Mapping[str, Any]) -> tuple[type[Emission], dict[str, Any]]:
    """Return the shared family and its own options, from the options of `fh.fit`."""
    family = options.get("emission")
    if not (isinstance(family, type) and issubclass(family, Emission) and "index" in options):
        raise TypeError(
            "to fit Tied, pass the shared family and the distribution that each state uses, as in "
            "emission=fh.Gaussian, index=[0, 0, 1]"
        )
    return family, {name: options[name] for name in options.keys() - {"emission", "index"}}


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Tied(Composite):
    """An emission in which several states share the same distribution (parameter tying).

        f(x | state k) = g(x | state index[k]),    where g is the density of `emission`

    Each shared density is computed once for each step, and is estimated from the data of all the
    states that use it.

    Parameters
    ----------
    emission : an emission of any family, whose states are the shared distributions. `Tied` has the
        same parameters and statistics as this emission.
    index : (K,), the state of `emission` that each of the K states uses

    Notes
    -----
    `fh.fit` requires the options `emission`, which is a family such as `fh.Gaussian`, and `index`.

    Examples
    --------
    >>> counts = fh.Tied(fh.Poisson([1, 9]), [0, 1, 0])
    >>> counts.update(counts.statistics([0, 7, 4], np.eye(3))).emission.rates
    array([[2.],
           [7.]])
    """

    emission: Any
    index: Array

    def __init__(self, emission: Emission, index: ArrayLike) -> None:
        if not isinstance(emission, Emission):
            raise TypeError(
                f"emission must be an Emission, such as fh.Poisson(rates), not {emission!r}"
            )
        index, last = _checked_index(index), emission.n_states - 1
        require("index", index, index <= last, f"one of the emission's states, in 0..{last}")
        vars(self).update(
            {name: getattr(emission, name) for name in _COPIED},
            emission=emission,
            index=index,
            n_states=len(index),
            parameters={name: _of_shared_states(own) for name, own in emission.parameters.items()},
        )

    # Starting values

    @classmethod
    def initial(cls, x: Array, posteriors: Array, rng: np.random.Generator, **options: Any) -> Self:
        """Compute starting values of the shared family, from the pooled posteriors.

        Parameters
        ----------
        x, posteriors, rng : as for `Emission.initial`
        **options : `emission`, which is the class of the shared family, `index`, and any options of
            the shared family

        Returns
        -------
        A `Tied` with K states.

        Examples
        --------
        >>> x, rng = np.array([[0.0], [9], [1]]), np.random.default_rng(0)
        >>> tied = fh.Tied.initial(x, np.eye(3), rng, emission=fh.Poisson, index=[0, 1, 0])
        >>> tied.n_states, tied.emission.n_states
        (3, 2)
        """
        return cls._initial_for(one_sequence(x), posteriors, rng, **options)

    @classmethod
    def _initial_for(
        cls, sequences: PackedSequences, posteriors: Array, rng: np.random.Generator, **options: Any
    ) -> Self:
        family, own = _family(options)
        index, k = _checked_index(options["index"]), posteriors.shape[1]
        if len(index) != k:
            raise ValueError(f"index has {len(index)} entries, but n_states is {k}")
        require("index", index, index < k, f"less than n_states, which is {k}")
        shared = pooled(posteriors, index, index.max() + 1)
        return cls(family._initial_for(sequences, shared, rng, **own), index)

    @classmethod
    def _child_families(cls, options: Mapping[str, Any], width: int | None) -> list[ChildFamily]:
        return [(*_family(options), width)]

    # The only child is the shared emission. Its names and statistics are used unchanged.

    @property
    def _children(self) -> tuple[Emission, ...]:
        return (self.emission,)

    def _with_children(self, children: Iterable[Emission]) -> Self:
        (emission,) = children
        is_alike = emission._is_built_in and emission.parameters is self.emission.parameters
        if not (self._is_built_in and is_alike):
            return type(self)(emission, self.index)
        # Only the child's values differ, so an iteration need not check the index again.
        other = object.__new__(type(self))
        vars(other).update(self._state(), emission=emission)
        return other

    def _prefix(self, n: int) -> str:
        return ""

    def _child_name(self, n: int) -> str:
        return "the shared emission of Tied (whose state numbers are the values in `index`)"

    def _split_statistics(self, statistics: Any) -> Sequence[Any]:
        return (statistics,)

    def _joined_statistics(self, each: Iterable[Any]) -> Any:
        (statistics,) = each
        return statistics

    def _columns(self, x: Array) -> list[tuple[Emission, Array]]:
        return [(self.emission, x)]

    def _features(self) -> list[tuple[Emission, slice]]:
        return [(self.emission, slice(None))]

    def _joined_samples(self, each: list[Any]) -> Any:
        return each[0]

    def _child_states(self, states: Array) -> Array:
        return self.index[states]

    def _arguments(self) -> dict[str, Any]:
        return {"emission": self.emission, "index": self.index}

    def _reordered(self, order: Array) -> Self:
        return type(self)(self.emission, self.index[order])

    def _reordered_entries(self, name: str, array: Array, order: Array) -> Array:
        return array

    def _uncounted_entries(self) -> dict[str, Array]:
        return self._uncounted_among(np.arange(self.n_states))

    def _count_free(self, frozen: Collection[str] = ()) -> int:
        emission = self.emission
        if len(np.unique(self.index)) == emission.n_states or not emission._is_declared:
            return super()._count_free(frozen)
        masked = emission._with_fixed(self._uncounted_entries())
        for leaf in leaves(masked):  # A copy of a user's family may have cached the full count.
            vars(leaf).pop("n_parameters", None)
        return masked._count_free(frozen)

    # Densities and statistics

    def _inputs(self, sequences: PackedSequences) -> Array:
        return self.emission._inputs(sequences)

    def _factors(self) -> list[tuple[Emission, slice]]:
        if replaces(type(self), Tied, "log_density"):
            return super()._factors()
        return [(Tied(factor, self.index), at) for factor, at in self.emission._factors()]

    def _expanded(self, shared: Density) -> Density:
        """Return a density for all K states, which copies the results of `shared` by `index`."""
        n, index = self.emission.n_states, self.index
        exact, mixture = shared.exact, shared.mixture
        layout = tied.TABLE.sized(K=self.n_states)
        own = layout.pack(
            fill=shared.fill.address(), count=shared.count.address(), n_shared=n, index=index
        )
        return replace(
            shared,
            fill=tied.fill,
            count=tied.count,
            table=np.concatenate([own, shared.table], axis=None),
            cost=shared.cost + 0.03 * self.n_states,
            scratch_rows=shared.scratch_rows + n + n % 2,
            exact=None if exact is None else lambda x: exact(x)[:, index],
            mixture=mixture and mixture._replace(of_states=mixture.of_states[index]),
        )

    @cached_property
    def _known_densities(self) -> dict[bool, tuple[Density, ...]]:
        return {}

    def _densities(self, plain: bool) -> tuple[Density, ...]:
        if plain not in self._known_densities:
            self._known_densities[plain] = tuple(
                map(self._expanded, self.emission._densities(plain))
            )
        return self._known_densities[plain]

    def _from_sums(self, sums: Array, recount: Recount | None = None) -> Any:
        if recount is None:
            return self.emission._from_sums(sums)
        return self.emission._from_sums(sums, lambda own: recount(tuple(map(self._expanded, own))))

    def log_density(self, x: ArrayLike) -> Array:
        return checked_log_density(self.emission, self._read(x).as_floats())[:, self.index]

    def statistics(self, x: ArrayLike, posteriors: ArrayLike) -> Any:
        x = self._read(x).as_floats()
        shared = pooled(self._posteriors(posteriors, len(x)), self.index, self.emission.n_states)
        return self.emission.statistics(x, shared)

    def _read(self, x: ArrayLike) -> PackedSequences:
        return self.emission._with_headers(self._headers)._read(x)

    def marginals(self, x: Array) -> Marginals:
        shared = self.emission._with_headers(self._headers)
        return Shared(shared.marginals(x), shared.n_states, self.index)

    # Sampling

    def sample(
        self, states: ArrayLike, rng: np.random.Generator, *more: Any, **named: Any
    ) -> Array:
        return self.emission.sample(self.index[self._states(states)], rng, *more, **named)

    def _linear_form(self) -> tuple[Array, Array] | None:
        if replaces(type(self), Tied, "log_density", "marginals"):
            return None
        form = self.emission._linear_form()
        return form and (form[0][self.index], form[1][self.index])
