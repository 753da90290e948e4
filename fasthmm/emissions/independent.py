"""A product of emission distributions, each of which describes some of the columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, count
from ..data.merging import merged, scaled
from ..data.packed import PackedSequences, one_sequence
from ..data.symbols import may_be_text
from ..engine import Density
from ..parameters.declaration import call_repr, leaves, replaces
from ..parameters.scalable import Scalable
from .base import ChildFamily, Emission, Recount, checked_log_density, where_predicted
from .composite import Composite
from .inputs import cached_table, checked_predictors
from .marginals import Marginals, Normal, SideBySide

_EXAMPLE = 'parts=[(fh.Gaussian, 2, {"covariance": "full"}), (fh.Poisson, 1)]'


class Parts(Scalable, tuple[Any, ...]):
    """The statistics of each part. Addition and scaling apply to each part separately."""

    def __add__(self, other: tuple[Any, ...]) -> Parts:  # type: ignore[override]
        return Parts(merged(tuple(self), tuple(other)))

    def __rmul__(self, factor: float) -> Parts:  # type: ignore[override]
        return Parts(scaled(factor, tuple(self)))


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Independent(Composite):
    """A product of emission distributions, for data whose columns are of different types.

    The parts are conditionally independent given the state:

        f(x | state k) = f_0(columns of part 0 | k) f_1(columns of part 1 | k) ...

    Parameters
    ----------
    *emissions : the parts, which must all have K states. Part 0 models the first columns of the
        data, part 1 the columns after those, and so on. The number of columns of a part is its
        `n_features`. A part may be of any family, including your own or another `Independent`.

    Notes
    -----
    Parameter names are prefixed with the number of their part, so "1.rates" is the parameter
    `rates` of part 1. To fit this family, pass `fh.fit` a list with a family for each column, or
    use the option `parts` (see `initial`).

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
            parameters=self._joined(part.parameters for part in emissions),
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
        """Compute starting values for each part from its own columns.

        Parameters
        ----------
        x, posteriors, rng : as for `Emission.initial`
        parts : a list with a tuple for each part. The tuple is (family, number of columns), or
            (family, number of columns, dict of options).

        Returns
        -------
        An `Independent` with K states.

        Examples
        --------
        >>> parts = [(fh.Poisson, 2), (fh.Categorical, 1, {"n_symbols": 3})]
        >>> x = np.array([[3, 5, 0], [1, 7, 1], [2, 4, 1], [0, 6, 2]])
        >>> fit = fh.fit(x, 1, fh.Independent, parts=parts)
        >>> list(fit.model.emission.parameters)
        ['0.rates', '1.probs']
        """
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
                for family, at, own in _checked_parts(parts, sequences.values.shape[1])
            )
        )

    @classmethod
    def _child_families(cls, options: Mapping[str, Any], width: int | None) -> list[ChildFamily]:
        if replaces(cls, Independent, "initial"):
            return []
        parts = _checked_parts(options.get("parts", ()), width)
        return [(family, own, at.stop - at.start) for family, at, own in parts]

    def __repr__(self) -> str:
        return call_repr(self, [("", part) for part in self.emissions])

    # The children are the parts, which are numbered in the names of their parameters.

    @property
    def _children(self) -> tuple[Emission, ...]:
        return self.emissions

    def _with_children(self, children: Iterable[Emission]) -> Self:
        return type(self)(*children)

    def _prefix(self, n: int) -> str:
        return f"{n}."

    def _child_name(self, n: int) -> str:
        return f"part {n} of the emission"

    def _split_statistics(self, statistics: Parts) -> Sequence[Any]:
        return statistics

    def _joined_statistics(self, each: Iterable[Any]) -> Parts:
        return Parts(each)

    def _columns(self, x: Any) -> list[tuple[Emission, Array]]:
        values = self._read(x).as_floats()
        return [(part, values[:, at]) for part, at in self._input_columns()]

    def _input_columns(self) -> list[tuple[Emission, slice]]:
        return list(zip(self.emissions, slices(part._n_inputs for part in self.emissions)))

    def _features(self) -> list[tuple[Emission, slice]]:
        return list(zip(self.emissions, slices(part.n_features for part in self.emissions)))

    def _joined_samples(self, each: list[Any]) -> Array:
        """Join the parts' samples as columns. The dtype is object if any may contain text."""
        arrays = list(map(np.asarray, each))
        if any(may_be_text(array) for array in arrays):
            arrays = [array.astype(object) for array in arrays]
        return np.column_stack(arrays)

    def _arguments(self) -> dict[str, Any]:
        return {"parts": self.emissions}

    @classmethod
    def _from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        return cls(*arguments["parts"])

    def _reordered(self, order: Array) -> Self:
        return type(self)(*(part.reordered(order) for part in self.emissions))

    def _reordered_entries(self, name: str, array: Array, order: Array) -> Array:
        number, _, own = name.partition(".")
        return self.emissions[int(number)]._reordered_entries(own, array, order)

    # Densities and statistics

    def _inputs(self, sequences: PackedSequences) -> Array:
        if not (self.n_lags or self.n_regressors):
            return sequences.values
        return cached_table(sequences, self._inputs_key, lambda: self._joined_inputs(sequences))

    def _joined_inputs(self, sequences: PackedSequences) -> Array:
        pairs = self._features()
        return np.hstack([part._inputs(_some_columns(sequences, at)) for part, at in pairs])

    def _factors(self) -> list[tuple[Emission, slice]]:
        if replaces(type(self), Independent, "log_density"):
            return super()._factors()
        return [
            (factor, slice(at.start + own.start, at.start + own.stop))
            for part, at in self._input_columns()
            for factor, own in part._factors()
        ]

    def _densities(self, plain: bool) -> tuple[Density, ...]:
        return tuple(density for part in self.emissions for density in part._densities(False))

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

    def marginals(self, x: Array) -> Marginals:
        """Return the distribution of each column in each state. See `Emission.marginals`.

        The results are NaN for a column of symbols. If every column contains symbols, the method
        raises a TypeError.
        """
        has_numbers = not _holds_symbols(self)
        parts = [
            Normal(np.array(np.nan), np.ones(()))
            if has_numbers and _holds_symbols(part)
            else part.marginals(own)
            for part, own in self._columns(x)
        ]
        return SideBySide(parts, slices(part.n_features for part in self.emissions))

    def sample(
        self, states: Array, rng: np.random.Generator, predictors: ArrayLike | None = None
    ) -> Array:
        """Draw an observation from each of the given states.

        Parameters
        ----------
        states, rng : as for `Emission.sample`
        predictors : (T, n_lags * D + R), all D columns at lag 1, all D columns at lag 2 and so on,
            and then the regressors. It is required only if a part has lags or regressors.

        Returns
        -------
        The observations, of shape (T, D).

        Examples
        --------
        >>> both = fh.Independent(fh.Regression([[1, 2]], [1e-6]), fh.Poisson([0]))
        >>> both.sample([0], np.random.default_rng(0), [[3]]).round(1)
        array([[7., 0.]])
        """
        if predictors is None and not (self.n_lags or self.n_regressors):
            return self._joined_samples([part.sample(states, rng) for part in self.emissions])
        n, d, each = len(self._states(states)), self.n_features, []
        given = checked_predictors(predictors, (n, self.n_lags * d + self.n_regressors))
        regressors = given[:, self.n_lags * d :]
        for part, at in self._features():
            lags = [given[:, lag * d :][:, at] for lag in range(part.n_lags)]
            own = np.hstack([*lags, regressors[:, : part.n_regressors]])
            each.append(part.sample(states, rng, own) if own.shape[1] else part.sample(states, rng))
        return self._joined_samples(each)


def slices(sizes: Iterable[int]) -> list[slice]:
    """Return consecutive slices of these sizes, starting from 0."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def _checked_parts(parts: Any, width: int | None) -> list[tuple[Any, slice, dict[str, Any]]]:
    """Return each part's family, columns and options. `width` is that of the data, if known."""
    if not isinstance(parts, list | tuple) or not parts:
        raise ValueError(f"to fit Independent, name each family and its columns: {_EXAMPLE}")
    families, widths, options = zip(*(_checked_part(n, part) for n, part in enumerate(parts)))
    if width not in (None, sum(widths)):
        raise ValueError(
            f"parts describes {sum(widths)} columns in total, but x has {width}. Each column of x "
            "must belong to exactly one part"
        )
    return list(zip(families, slices(widths), options))


def _checked_part(n: int, part: Any) -> tuple[Any, int, dict[str, Any]]:
    match part:
        case [type() as family, width, *options] if issubclass(family, Emission):
            if not options or (len(options) == 1 and isinstance(options[0], dict)):
                return family, count(f"the columns of parts[{n}]", width, 1), dict(*options)
    raise TypeError(f"parts[{n}] is {part!r}, but it must be (family, columns), as in {_EXAMPLE}")


def _holds_symbols(emission: Emission) -> bool:
    return all(leaf._is_built_in and leaf.takes_symbols for leaf in leaves(emission))


def _some_columns(sequences: PackedSequences, at: slice) -> PackedSequences:
    some = sequences.with_values(sequences.values[:, at])
    some.alphabets, some.columns = sequences.alphabets[at], None
    return some
