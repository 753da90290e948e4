"""Several families side by side, independent given the state."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import is_
from typing import Any, Self, TypeVar

import numpy as np

from ..data.checks import Array
from ..data.merging import merged, scaled
from ..data.packed import PackedSequences, one_sequence
from ..data.schema import Alphabet
from ..data.symbols import may_be_text
from ..engine import Density
from ..parameters.declaration import call_repr, objective_prior, updated
from .base import Emission, Recount, checked_log_density, exact_gradient, replaces, where_predicted
from .inputs import remembered
from .marginals import Marginals, SideBySide
from .parts import alphabets_of, checked_parts, slices

T = TypeVar("T")


class Parts(tuple[Any, ...]):
    """Each part's statistics. `+` and `*` act part by part."""

    def __add__(self, other: tuple[Any, ...]) -> "Parts":  # type: ignore[override]
        return Parts(merged(tuple(self), tuple(other)))

    def __rmul__(self, factor: float) -> "Parts":  # type: ignore[override]
        return Parts(scaled(factor, tuple(self)))


def _numbered(each: Iterable[Mapping[str, T]]) -> dict[str, T]:
    return {f"{n}.{name}": value for n, own in enumerate(each) for name, value in own.items()}


def _of_part(n: int, numbered: Mapping[str, T]) -> dict[str, T]:
    prefix = f"{n}."
    return {name[len(prefix) :]: v for name, v in numbered.items() if name.startswith(prefix)}


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Independent(Emission):
    """Columns of different kinds, independent given the state.

    Parameters
    ----------
    *emissions : each takes the next `n_features` columns. Any may be a user's own, or nested.
        The parameter `rates` of part 1 is named "1.rates"

    Examples
    --------
    >>> both = fh.Independent(fh.Gaussian([0, 5], [1, 1]), fh.Poisson([0.5, 6]))
    >>> both.n_features, list(both.parameters)
    (2, ['0.means', '0.covariances', '1.rates'])
    """

    emissions: tuple[Any, ...]

    def __init__(self, *emissions: Emission) -> None:
        if not emissions:
            raise ValueError("Independent needs at least one emission")
        for n, part in enumerate(emissions):
            if not isinstance(part, Emission):
                raise TypeError(
                    f"part {n} of Independent is {type(part).__name__}, but each argument must be "
                    "an Emission, as in Independent(Gaussian(means, variances), Poisson(rates))"
                )
            if part.n_states != emissions[0].n_states:
                found = f"part {n} of Independent has {part.n_states} states"
                raise ValueError(f"{found}, but part 0 has {emissions[0].n_states}")
        vars(self).update(
            emissions=emissions,
            parameters=_numbered(part.parameters for part in emissions),
            n_states=emissions[0].n_states,
            n_features=sum(part.n_features for part in emissions),
            n_lags=max(part.n_lags for part in emissions),
            n_regressors=max(part.n_regressors for part in emissions),
        )
        if any(part.alphabets for part in emissions):
            each = (part.alphabets or (None,) * part.n_features for part in emissions)
            vars(self)["alphabets"] = sum(each, ())

    @classmethod
    def initial(
        cls, x: Array, posteriors: Array, rng: np.random.Generator, parts: Sequence[Any] = ()
    ) -> Self:
        """Each of `parts` is (family, its number of columns), and then any dict of its options."""
        return cls._from_parts(one_sequence(x), posteriors, rng, parts)

    @classmethod
    def _initial_for(
        cls, sequences: PackedSequences, posteriors: Array, rng: np.random.Generator, **options: Any
    ) -> Self:
        if replaces(cls, Independent, "initial"):
            return super()._initial_for(sequences, posteriors, rng, **options)
        return cls._from_parts(sequences, posteriors, rng, options.get("parts", ()))

    @classmethod
    def _from_parts(
        cls, sequences: PackedSequences, posteriors: Array, rng: np.random.Generator, parts: Any
    ) -> Self:
        return cls(
            *(
                family._initial_for(_some_columns(sequences, at), posteriors, rng, **own)
                for family, at, own in checked_parts(parts, sequences.values.shape[1])
            )
        )

    @classmethod
    def _symbol_columns(cls, width: int, **options: Any) -> list[bool]:
        if replaces(cls, Independent, "initial"):
            return [False] * width
        parts = checked_parts(options.get("parts", ()), width)
        each = (family._symbol_columns(at.stop - at.start, **own) for family, at, own in parts)
        return [flag for own in each for flag in own]

    @classmethod
    def _given_alphabets(cls, **options: Any) -> tuple[Alphabet | None, ...]:
        return alphabets_of(options.get("parts"))

    def __repr__(self) -> str:
        return call_repr(self, [("", part) for part in self.emissions])

    # The declaration is the parts', numbered.

    def _parameter_values(self) -> dict[str, Array]:
        return _numbered(part._parameter_values() for part in self.emissions)

    def _parameter_units(self) -> dict[str, Array]:
        return _numbered(part._parameter_units() for part in self.emissions)

    def _units_given(self, statistics: Parts) -> dict[str, Array]:
        return _numbered(part._units_given(own) for part, own in zip(self.emissions, statistics))

    def _whitening(self, statistics: Parts) -> dict[str, Array]:
        return _numbered(part._whitening(own) for part, own in zip(self.emissions, statistics))

    def _adapted_to(self, statistics: Parts) -> Self:
        parts = tuple(part._adapted_to(own) for part, own in zip(self.emissions, statistics))
        return self if all(map(is_, parts, self.emissions)) else type(self)(*parts)

    @cached_property
    def _fixed_entries(self) -> dict[str, Array]:
        return _numbered(part._fixed_entries for part in self.emissions)

    @cached_property
    def _is_declared(self) -> bool:
        return all(part._is_declared for part in self.emissions)

    def _require_declared(self, purpose: str) -> None:
        for part in self.emissions:
            part._require_declared(purpose)

    def _arguments(self) -> dict[str, Any]:
        return {"parts": self.emissions}

    @classmethod
    def _from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        return cls(*arguments["parts"])

    def _with_values(self, values: Mapping[str, Array]) -> Self:
        each = ((part, _of_part(n, values)) for n, part in enumerate(self.emissions))
        return type(self)(*(part._with_values(own) if own else part for part, own in each))

    def _with_estimates(self, values: Mapping[str, Array]) -> Self:
        each = enumerate(self.emissions)
        return type(self)(*(part._with_estimates(_of_part(n, values)) for n, part in each))

    def _with_descendants(self) -> list[Any]:
        return [self, *(own for part in self.emissions for own in part._with_descendants())]

    def _with_fixed(self, fixed_entries: Mapping[str, Array]) -> Self:
        each = enumerate(self.emissions)
        return type(self)(*(part._with_fixed(_of_part(n, fixed_entries)) for n, part in each))

    def reordered(self, order: Array) -> Self:
        return type(self)(*(part.reordered(order) for part in self.emissions))

    def _frozen_of(self, n: int, frozen: Collection[str]) -> set[str]:
        """A name with no number applies to every part that has it."""
        own = self.emissions[n].parameters
        return {name for name in own if f"{n}.{name}" in frozen or name in frozen}

    def _count_free(self, frozen: Collection[str] = ()) -> int:
        each = ((part, self._frozen_of(n, frozen)) for n, part in enumerate(self.emissions))
        return sum(part._count_free(own) if own else part.n_parameters for part, own in each)

    # Densities and statistics

    @property
    def _is_compiled(self) -> bool:
        is_own = not replaces(type(self), Independent, "log_density", "statistics")
        return is_own and all(part._is_compiled for part in self.emissions)

    @property
    def _n_inputs(self) -> int:
        return sum(part._n_inputs for part in self.emissions)

    def _inputs(self, sequences: PackedSequences) -> Array:
        if not (self.n_lags or self.n_regressors):
            return sequences.values
        return remembered(sequences, self._inputs_key, lambda: self._joined_inputs(sequences))

    def _joined_inputs(self, sequences: PackedSequences) -> Array:
        pairs = zip(self.emissions, slices(part.n_features for part in self.emissions))
        return np.hstack([part._inputs(_some_columns(sequences, at)) for part, at in pairs])

    @property
    def _inputs_key(self) -> Hashable:
        return tuple(part._inputs_key for part in self.emissions)

    def _factors(self) -> list[tuple[Emission, slice]]:
        if replaces(type(self), Independent, "log_density"):
            return super()._factors()
        return [
            (factor, slice(at.start + own.start, at.start + own.stop))
            for part, at in zip(self.emissions, slices(p._n_inputs for p in self.emissions))
            for factor, own in part._factors()
        ]

    def _is_unscored(self, x: Array) -> Array:
        return np.all([part._is_unscored(own) for part, own in self._columns(x)], axis=0)

    def _densities(self, plain: bool) -> tuple[Density, ...]:
        return tuple(density for part in self.emissions for density in part._densities(False))

    def _columns(self, x: Any) -> list[tuple[Emission, Array]]:
        values = self._read(x).as_floats()
        columns = slices(part._n_inputs for part in self.emissions)
        return [(part, values[:, own]) for part, own in zip(self.emissions, columns)]

    def log_density(self, x: Array) -> Array:
        if all(part._is_compiled for part in self.emissions):
            return super().log_density(x)
        return sum(
            (
                where_predicted(part, own, checked_log_density(part, own))
                for part, own in self._columns(x)
            ),
            np.zeros(()),
        )

    def statistics(self, x: Array, posteriors: Array) -> Parts:
        return Parts(
            part.statistics(own, where_predicted(part, own, posteriors))
            for part, own in self._columns(x)
        )

    def _along_path(self, x: Array, path: Array, weights: Array) -> tuple[float, Parts]:
        each = [part._along_path(own, path, weights) for part, own in self._columns(x)]
        return sum(total for total, _ in each), Parts(statistics for _, statistics in each)

    def _from_sums(self, sums: Array, recount: Recount | None = None) -> Parts:
        each = [part._densities(False) for part in self.emissions]
        sizes = [sum(density.n_sums for density in own) for own in each]

        def recount_part(n: int, densities: tuple[Density, ...]) -> Array:
            assert recount is not None
            again = recount(sum([*each[:n], densities, *each[n + 1 :]], ()))
            return again[sum(sizes[:n]) : len(again) - sum(sizes[n + 1 :])]

        return Parts(
            part._from_sums(sums[own], recount and partial(recount_part, n))
            for n, (part, own) in enumerate(zip(self.emissions, slices(sizes)))
        )

    def update(
        self, statistics: Parts, pseudocount: float = 0.0, frozen: Collection[str] = ()
    ) -> Self:
        each = enumerate(zip(self.emissions, statistics, strict=True))
        return type(self)(
            *(
                updated(part, own, pseudocount, self._frozen_of(n, frozen))
                for n, (part, own) in each
            )
        )

    def _log_prior(self) -> float:
        return sum(objective_prior(part) for part in self.emissions)

    def _prior_gradient(self) -> dict[str, Array]:
        return _numbered(part._prior_gradient() for part in self.emissions)

    def gradient(self, statistics: Parts) -> dict[str, Array]:
        return _numbered(exact_gradient(part, own) for part, own in zip(self.emissions, statistics))

    def marginals(self, x: Array) -> Marginals:
        parts = [part.marginals(own) for part, own in self._columns(x)]
        return SideBySide(parts, slices(part.n_features for part in self.emissions))

    def _state_means(self) -> Array | None:
        first: Emission = self.emissions[0]
        return first._state_means()

    def _collapsed(self, statistics: Parts) -> Array:
        found = (part._collapsed(own) for part, own in zip(self.emissions, statistics))
        return sum(found, np.zeros(self.n_states))

    def _flat_directions(self, statistics: Parts) -> int:
        return sum(part._flat_directions(own) for part, own in zip(self.emissions, statistics))

    def sample(self, states: Array, rng: np.random.Generator) -> Array:
        return _side_by_side([part.sample(states, rng) for part in self.emissions])

    def _sample_along(self, paths: PackedSequences, rng: np.random.Generator) -> Array:
        return _side_by_side([part._sample_along(paths, rng) for part in self.emissions])

    def _sample_like(self, paths: PackedSequences, x: Array, rng: np.random.Generator) -> Array:
        pairs = zip(self.emissions, slices(part.n_features for part in self.emissions))
        return np.hstack([part._sample_like(paths, x[:, at], rng) for part, at in pairs])


def _side_by_side(samples: list[Any]) -> Array:
    """Numbers beside text stay numbers."""
    arrays = list(map(np.asarray, samples))
    if any(may_be_text(array) for array in arrays):
        arrays = [array.astype(object) for array in arrays]
    return np.column_stack(arrays)


def _some_columns(sequences: PackedSequences, at: slice) -> PackedSequences:
    some = sequences.with_values(sequences.values[:, at])
    some.alphabets, some.columns = sequences.alphabets[at], None
    return some
