"""The base class of the emissions that are composed of other emissions."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import is_
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from ..data.checks import Array
from ..data.packed import PackedSequences
from ..data.schema import Headers
from ..parameters.constraints import Restrictions, restrictions_in
from ..parameters.declaration import leaves, replaces
from ..parameters.updating import objective_prior, prior_gradient, updated
from .base import Emission, exact_gradient
from .counts import Multinomial

T = TypeVar("T")


class Composite(Emission):
    """An emission whose parameters and statistics are those of its children.

    The methods in the first section define how the names, statistics, states and columns of a
    subclass correspond to those of its children. A subclass also defines how the children's
    densities and samples are combined.
    """

    if TYPE_CHECKING:  # The built-in families annotate their attributes, so any other is a mistake.
        __getattr__: None  # type: ignore[assignment, misc]

    # What a subclass defines

    @property
    def _children(self) -> tuple[Emission, ...]:
        raise NotImplementedError

    def _with_children(self, children: Iterable[Emission]) -> Self:
        """Return a composite of the same structure with other children."""
        raise NotImplementedError

    def _prefix(self, n: int) -> str:
        """Return the prefix of the parameter names of child n."""
        raise NotImplementedError

    def _child_name(self, n: int) -> str:
        """Return the name of child n in messages."""
        raise NotImplementedError

    def _split_statistics(self, statistics: Any) -> Sequence[Any]:
        """Return the statistics of each child."""
        raise NotImplementedError

    def _joined_statistics(self, each: Iterable[Any]) -> Any:
        """Combine the children's statistics. This is the inverse of `_split_statistics`."""
        raise NotImplementedError

    def _columns(self, x: Array) -> list[tuple[Emission, Array]]:
        """Return each child with its columns of `x`, which contains rows of `_inputs`."""
        raise NotImplementedError

    def _features(self) -> list[tuple[Emission, slice]]:
        """Return each child with its columns of the observations."""
        raise NotImplementedError

    def _joined_samples(self, each: list[Any]) -> Any:
        """Combine the children's samples into one."""
        raise NotImplementedError

    def _child_states(self, states: Array) -> Array:
        """Map states of the composite to the states of the children that give their densities."""
        return states

    # Conversions between the composite's names and statistics, and its children's

    def _joined(self, each: Iterable[Mapping[str, T]]) -> dict[str, T]:
        """Merge a dict for each child into one dict with prefixed names."""
        return {
            self._prefix(n) + name: value
            for n, own in enumerate(each)
            for name, value in own.items()
        }

    def _by_child(self, named: Mapping[str, T]) -> Iterator[tuple[Emission, dict[str, T]]]:
        """Yield each child with its entries of `named`, after removing their prefixes."""
        for n, child in enumerate(self._children):
            prefix = self._prefix(n)
            names = (name for name in named if name.startswith(prefix))
            yield child, {name.removeprefix(prefix): named[name] for name in names}

    def _paired(self, statistics: Any) -> Iterable[tuple[Emission, Any]]:
        """Pair each child with its statistics."""
        return zip(self._children, self._split_statistics(statistics), strict=True)

    def _frozen_of(self, n: int, frozen: Collection[str]) -> Collection[str]:
        """Return the frozen names of child n. A name with no prefix applies to every child."""
        if not frozen:
            return ()
        joined = {name: self._prefix(n) + name for name in self._children[n].parameters}
        given = restrictions_in(frozen)
        return Restrictions.of(
            [
                name
                for name, own in joined.items()
                if own in frozen or name.rpartition(".")[2] in frozen
            ],
            {
                name: given.constraints[own]
                for name, own in joined.items()
                if own in given.constraints
            },
            {
                name: given.precisions[own]
                for name, own in joined.items()
                if own in given.precisions
            },
        )

    # The declaration

    def _parameter_values(self) -> dict[str, Array]:
        return self._joined(child._parameter_values() for child in self._children)

    @cached_property
    def _fixed_entries(self) -> dict[str, Array]:
        return self._joined(child._fixed_entries for child in self._children)

    @cached_property
    def _is_declared(self) -> bool:
        return all(child._is_declared for child in self._children)

    def _require_declared(self, purpose: str) -> None:
        for child in self._children:
            child._require_declared(purpose)

    def _uncounted_entries(self) -> dict[str, Array]:
        return self._joined(child._uncounted_entries() for child in self._children)

    def _uncounted_among(self, states: Array) -> dict[str, Array]:
        used = self._child_states(states)
        return self._joined(child._uncounted_among(used) for child in self._children)

    def _count_free(self, frozen: Collection[str] = ()) -> int:
        each = ((child, self._frozen_of(n, frozen)) for n, child in enumerate(self._children))
        return sum(child._count_free(own) if own else child.n_parameters for child, own in each)

    def _with_pseudocounts(self, statistics: Any, counts: Mapping[str, Array]) -> Any:
        each = zip(self._by_child(counts), self._split_statistics(statistics))
        return self._joined_statistics(
            child._with_pseudocounts(own, more) if more else own for (child, more), own in each
        )

    def _with_values(self, values: Mapping[str, Array]) -> Self:
        each = self._by_child(values)
        return self._with_children(child._with_values(own) if own else child for child, own in each)

    def _with_estimates(self, values: Mapping[str, Array]) -> Self:
        return self._with_children(
            child._with_estimates(own) for child, own in self._by_child(values)
        )

    def _with_fixed(self, fixed_entries: Mapping[str, Array]) -> Self:
        each = self._by_child(fixed_entries)
        return self._with_children(child._with_fixed(own) for child, own in each)

    # The data

    @property
    def _is_compiled(self) -> bool:
        is_replaced = replaces(type(self), self._built_in_class, "log_density", "statistics")
        return not is_replaced and all(child._is_compiled for child in self._children)

    @property
    def _n_inputs(self) -> int:
        return sum(child._n_inputs for child in self._children)

    @property
    def _inputs_key(self) -> Hashable:
        return tuple(child._inputs_key for child in self._children)

    def _is_unscored(self, x: Array) -> Array:
        return np.all([child._is_unscored(own) for child, own in self._columns(x)], axis=0)

    def _along_path(self, x: Array, path: Array, weights: Array) -> tuple[float, Any]:
        states = self._child_states(path)
        each = [child._along_path(own, states, weights) for child, own in self._columns(x)]
        return sum(total for total, _ in each), self._joined_statistics(own for _, own in each)

    # Sampling. The children draw whole sequences, unless a subclass has its own `sample`.

    @property
    def _has_own_sample(self) -> bool:
        return replaces(type(self), self._built_in_class, "sample")

    def _child_paths(self, paths: PackedSequences) -> PackedSequences:
        states = self._child_states(paths.values)
        return paths if states is paths.values else paths.with_values(states)

    def _sample_along(self, paths: PackedSequences, rng: np.random.Generator) -> Array | None:
        if self._has_own_sample:
            return super()._sample_along(paths, rng)
        paths = self._child_paths(paths)
        return self._joined_samples([child._sample_along(paths, rng) for child in self._children])

    def _sample_after(
        self, paths: PackedSequences, past: Array, rng: np.random.Generator
    ) -> Array | None:
        if self._has_own_sample:
            return super()._sample_after(paths, past, rng)
        paths = self._child_paths(paths)
        each = [child._sample_after(paths, past[:, at], rng) for child, at in self._features()]
        return self._joined_samples(each)

    def _sample_like(self, paths: PackedSequences, x: Array, rng: np.random.Generator) -> Array:
        if not self._has_own_sample:
            paths = self._child_paths(paths)
            each = [child._sample_like(paths, x[:, at], rng) for child, at in self._features()]
            return self._joined_samples(each)
        if any(isinstance(leaf, Multinomial) for leaf in leaves(self)):
            raise NotImplementedError(
                f"a replicate must keep the numbers of trials, but {type(self).__name__}.sample "
                "does not receive them. Override `sample` in a subclass of fh.Multinomial instead"
            )
        return super()._sample_like(paths, x, rng)

    # Fitting

    def update(
        self, statistics: Any, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        """Perform the M-step of each emission that this one contains.

        Parameters
        ----------
        statistics : a result of `statistics`, or the sum of several results
        pseudocount : a number that is added to the expected count of each outcome of a
            `Categorical`, `Multinomial` or `Bernoulli`, except for structural zeros
        frozen : the names of the parameters that must keep their values. In an `Independent`,
            "1.rates" refers to the rates of part 1, and "rates" to the rates of every part.

        Returns
        -------
        A new emission with the same structure.

        Examples
        --------
        >>> both = fh.Independent(fh.Poisson([1]), fh.Poisson([1]))
        >>> new = both.update(both.statistics([[4, 6]], [[1]]), frozen=["1.rates"])
        >>> [part.rates.item() for part in new.emissions]
        [4.0, 1.0]
        """
        frozen = self._checked_frozen(frozen)
        return self._with_children(
            updated(child, own, pseudocount, self._frozen_of(n, frozen))
            for n, (child, own) in enumerate(self._paired(statistics))
        )._with_headers(self._headers)

    def gradient(self, statistics: Any) -> dict[str, Array]:
        return self._joined(exact_gradient(child, own) for child, own in self._paired(statistics))

    def _log_prior(self) -> float:
        return sum(map(objective_prior, self._children))

    def _prior_gradient(self) -> dict[str, Array]:
        return self._joined(map(prior_gradient, self._children))

    def _units(self, statistics: Any = None) -> dict[str, Array]:
        if statistics is None:
            return self._joined(child._units() for child in self._children)
        return self._joined(child._units(own) for child, own in self._paired(statistics))

    def _whitening(self, statistics: Any) -> dict[str, Array]:
        return self._joined(child._whitening(own) for child, own in self._paired(statistics))

    def _adapted_to(self, statistics: Any) -> Self:
        adapted = [child._adapted_to(own) for child, own in self._paired(statistics)]
        return self if all(map(is_, adapted, self._children)) else self._with_children(adapted)

    def _fit_warnings(self, statistics: Any, pseudocount: float, headers: Headers) -> Iterator[str]:
        for n, (child, own) in enumerate(self._paired(statistics)):
            for message in child._fit_warnings(own, pseudocount, headers._replace(columns=None)):
                yield f"in {self._child_name(n)}, {message}"

    def _state_means(self) -> Array | None:
        means = self._children[0]._state_means()
        return None if means is None else means[self._child_states(np.arange(self.n_states))]

    def _collapsed(self, statistics: Any) -> Array:
        """See `Emission._collapsed`. States that share a child's state split its count equally."""
        states = self._child_states(np.arange(self.n_states))
        counts = np.sum([child._collapsed(own) for child, own in self._paired(statistics)], axis=0)
        return counts[states] / np.bincount(states)[states]

    def _flat_directions(self, statistics: Any) -> int:
        return sum(child._flat_directions(own) for child, own in self._paired(statistics))
