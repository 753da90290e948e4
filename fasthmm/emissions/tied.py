"""States that share an emission's states, and are trained together."""

from collections.abc import Collection, Hashable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, read_only, require, whole_numbers
from ..data.packed import PackedSequences, one_sequence
from ..data.schema import Alphabet
from ..engine import Density
from ..engine.densities import pooled
from ..kernels.families import tied
from ..parameters import Parameter
from ..parameters.declaration import objective_prior, updated
from .base import Emission, Recount, checked_log_density, exact_gradient, replaces
from .marginals import Marginals, Shared

_COPIED = "n_features", "n_lags", "n_regressors", "takes_symbols", "alphabets"


def _of_shared_states(declared: Parameter) -> Parameter:
    other = copy(declared)
    other.axes = tuple("shared" if axis == "K" else axis for axis in declared.axes)
    return other


def _checked_index(index: ArrayLike) -> Array:
    array = read_only(whole_numbers("index", index).copy())
    if not len(array):
        raise ValueError("index must have an entry for each state, but it is empty")
    return array


def _family(options: Mapping[str, Any]) -> tuple[type[Emission], dict[str, Any]]:
    """From the options of `fh.fit`: the family that is shared, and its own options."""
    family = options.get("emission")
    if not (isinstance(family, type) and issubclass(family, Emission) and "index" in options):
        raise TypeError(
            "to fit Tied, name a family and what each state shares: emission=fh.Gaussian, "
            "index=[0, 0, 1]"
        )
    return family, {name: options[name] for name in options.keys() - {"emission", "index"}}


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Tied(Emission):
    """Many states that share a few densities, each of which is computed once.

    Parameters
    ----------
    emission : any family, whose parameters and statistics are this one's
    index : (K,). State i emits as the state `index[i]` of `emission`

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
        """The options are `emission`, a family; `index`; and that family's own."""
        return cls._initial_for(one_sequence(x), posteriors, rng, **options)

    @classmethod
    def _initial_for(
        cls, sequences: PackedSequences, posteriors: Array, rng: np.random.Generator, **options: Any
    ) -> Self:
        family, own = _family(options)
        index, k = _checked_index(options["index"]), posteriors.shape[1]
        if len(index) != k:
            raise ValueError(f"index has {len(index)} entries, but n_states is {k}")
        require("index", index, index < k, f"under n_states, which is {k}")
        shared = pooled(posteriors, index, index.max() + 1)
        return cls(family._initial_for(sequences, shared, rng, **own), index)

    @classmethod
    def _symbol_columns(cls, width: int, **options: Any) -> list[bool]:
        family, own = _family(options)
        return family._symbol_columns(width, **own)

    @classmethod
    def _given_alphabets(cls, **options: Any) -> tuple[Alphabet | None, ...]:
        family, own = _family(options)
        return family._given_alphabets(**own)

    # The declaration is the shared emission's.

    def _around(self, emission: Emission) -> Self:
        return type(self)(emission, self.index)

    def _arguments(self) -> dict[str, Any]:
        return {"emission": self.emission, "index": self.index}

    def _parameter_values(self) -> dict[str, Array]:
        return self.emission._parameter_values()

    def _parameter_units(self) -> dict[str, Array]:
        return self.emission._parameter_units()

    def _units_given(self, statistics: Any) -> dict[str, Array]:
        return self.emission._units_given(statistics)

    def _whitening(self, statistics: Any) -> dict[str, Array]:
        return self.emission._whitening(statistics)

    def _adapted_to(self, statistics: Any) -> Self:
        shared = self.emission._adapted_to(statistics)
        return self if shared is self.emission else self._around(shared)

    @cached_property
    def _fixed_entries(self) -> dict[str, Array]:
        return self.emission._fixed_entries

    @cached_property
    def _is_declared(self) -> bool:
        return self.emission._is_declared

    def _require_declared(self, purpose: str) -> None:
        self.emission._require_declared(purpose)

    def _with_values(self, values: Mapping[str, Array]) -> Self:
        return self._around(self.emission._with_values(values))

    def _with_estimates(self, values: Mapping[str, Array]) -> Self:
        return self._around(self.emission._with_estimates(values))

    def _with_descendants(self) -> list[Any]:
        return [self, *self.emission._with_descendants()]

    def _with_fixed(self, fixed_entries: Mapping[str, Array]) -> Self:
        return self._around(self.emission._with_fixed(fixed_entries))

    def reordered(self, order: Array) -> Self:
        return type(self)(self.emission, self.index[order])

    def _count_free(self, frozen: Collection[str] = ()) -> int:
        """A density that no state shares cannot be learnt."""
        emission, used = self.emission, np.unique(self.index)
        if len(used) == emission.n_states or not emission._is_declared:
            return emission._count_free(frozen) if frozen else emission.n_parameters
        total = 0
        for name, fixed in emission._fixed_entries.items():
            declared = emission.parameters[name]
            if name not in frozen:
                total += declared.range.count(fixed[used] if declared.axes[:1] == ("K",) else fixed)
        return total

    # Densities and statistics

    @property
    def _is_compiled(self) -> bool:
        is_own = not replaces(type(self), Tied, "log_density", "statistics")
        return is_own and self.emission._is_compiled

    @property
    def _n_inputs(self) -> int:
        return self.emission._n_inputs

    @property
    def _inputs_key(self) -> Hashable:
        return self.emission._inputs_key

    def _inputs(self, sequences: PackedSequences) -> Array:
        return self.emission._inputs(sequences)

    def _is_unscored(self, x: Array) -> Array:
        return self.emission._is_unscored(x)

    def _factors(self) -> list[tuple[Emission, slice]]:
        if replaces(type(self), Tied, "log_density"):
            return super()._factors()
        return [(Tied(factor, self.index), at) for factor, at in self.emission._factors()]

    def _spread(self, shared: Density) -> Density:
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
            self._known_densities[plain] = tuple(map(self._spread, self.emission._densities(plain)))
        return self._known_densities[plain]

    def _from_sums(self, sums: Array, recount: Recount | None = None) -> Any:
        if recount is None:
            return self.emission._from_sums(sums)
        return self.emission._from_sums(sums, lambda own: recount(tuple(map(self._spread, own))))

    def log_density(self, x: ArrayLike) -> Array:
        return checked_log_density(self.emission, self._read(x).as_floats())[:, self.index]

    def statistics(self, x: ArrayLike, posteriors: ArrayLike) -> Any:
        x = self._read(x).as_floats()
        shared = pooled(self._posteriors(posteriors, len(x)), self.index, self.emission.n_states)
        return self.emission.statistics(x, shared)

    def _read(self, x: ArrayLike) -> PackedSequences:
        return self.emission._read(x)

    def _along_path(self, x: Array, path: Array, weights: Array) -> tuple[float, Any]:
        return self.emission._along_path(x, self.index[path], weights)

    def update(
        self, statistics: Any, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        return self._around(updated(self.emission, statistics, pseudocount, frozen))

    def gradient(self, statistics: Any) -> dict[str, Array]:
        return exact_gradient(self.emission, statistics)

    def _log_prior(self) -> float:
        return objective_prior(self.emission)

    def _prior_gradient(self) -> dict[str, Array]:
        return self.emission._prior_gradient()

    def _state_means(self) -> Array | None:
        means = self.emission._state_means()
        return None if means is None else means[self.index]

    def _collapsed(self, statistics: Any) -> Array:
        return (
            self.emission._collapsed(statistics)[self.index] / np.bincount(self.index)[self.index]
        )

    def _flat_directions(self, statistics: Any) -> int:
        return self.emission._flat_directions(statistics)

    def marginals(self, x: Array) -> Marginals:
        return Shared(self.emission.marginals(x), self.emission.n_states, self.index)

    # Sampling

    def sample(
        self, states: ArrayLike, rng: np.random.Generator, *more: Any, **named: Any
    ) -> Array:
        return self.emission.sample(self.index[self._states(states)], rng, *more, **named)

    def _sample_along(self, paths: PackedSequences, rng: np.random.Generator) -> Array | None:
        return self.emission._sample_along(paths.with_values(self.index[paths.values]), rng)

    def _sample_like(self, paths: PackedSequences, x: Array, rng: np.random.Generator) -> Array:
        return self.emission._sample_like(paths.with_values(self.index[paths.values]), x, rng)
