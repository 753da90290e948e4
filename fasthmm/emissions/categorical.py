"""The categorical distribution, optionally conditional on the previous symbols."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterable
from copy import copy
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, count, is_table, numbers
from ..data.columns import names_in
from ..data.indexes import require_one_order
from ..data.limits import allocate
from ..data.packed import PackedSequences
from ..data.reading import as_packed
from ..data.schema import Alphabet, Schema
from ..engine.densities import Density, ScalarKernels
from ..engine.markov import logarithm
from ..kernels.families import categorical, proportions
from ..kernels.families.drawing import draw, draw_after
from ..kernels.families.layout import Sized
from ..kernels.machine.lookup import SMALL
from ..parameters import Parameter
from ..parameters.declaration import replaces
from . import estimation
from .arithmetic import are_whole_up_to, typical_weight
from .compiled import Compiled
from .contexts import Contexts, checked_alphabet, symbol_rules
from .inputs import cached_table
from .marginals import Marginals

MAX_INFERRED_SYMBOLS = 10_000_000
# A probability below this value is treated as 0 when parameters are counted. A fit may keep such a
# probability slightly above 0, so that later iterations can increase it.
_NEGLIGIBLE = 1e-20


class Proportions(Compiled):
    """A family whose parameter `probs` contains probability vectors.

    The statistics are expected counts with the shape of `probs`.
    """

    probs: Array

    def _statistics_from(self, *arrays: Array) -> Array:
        return arrays[0]

    def _arrays_of(self, statistics: Array) -> list[Array]:
        return [statistics]

    @staticmethod
    def _smoothed(counts: Array, weight: float) -> Array:
        """Return starting probabilities, from each state's counts and a share of the pooled counts.

        Without smoothing a probability could be 0, and a fit would treat it as a structural zero.
        """
        everything = counts.sum(0) + weight
        shares = (weight + 0.01 * counts.sum(-1, keepdims=True)) / everything.sum(-1, keepdims=True)
        counts = counts + everything * shares
        return counts / counts.sum(-1, keepdims=True)


@lru_cache
def _declaration(n_lags: int) -> dict[str, Parameter]:
    return {"probs": Parameter("K" + ", M" * (1 + n_lags), "distribution")}


@lru_cache
def _estimator(shape: tuple[int, ...]) -> ScalarKernels:
    k, m, contexts = shape[0], shape[-1], Contexts(shape[-1], len(shape) - 2)
    first, missing = (contexts.first, contexts.unscored) if contexts.n_lags else (0, m)
    return ScalarKernels(
        categorical.pack,
        categorical.read,
        categorical.update_with_lags if contexts.n_lags else proportions.update,
        lengths=np.array([k, m, first, missing]),
        table_size=k * SMALL if missing < SMALL else (missing + 1) * (k + k % 2),
        statistics=Sized({"counts": shape}),
        n_scratch=m + math.prod(shape) if contexts.n_lags else 0,
        log_prior=proportions.log_prior,
        gradient=proportions.gradient,
    )


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Categorical(Proportions):
    """The categorical (discrete) distribution, in which an observation is one of M symbols.

        P(x = m | state k) = probs[k, m]

    With L lags, the distribution also depends on the L previous symbols:

        P(x[t] | state k, x[t-L], ..., x[t-1]) = probs[k, x[t-L], ..., x[t-1], x[t]]

    Parameters
    ----------
    probs : (K, M), the probability of each symbol in each state. With L lags, the array has L more
        axes of length M. It must sum to 1 along its last axis.
    symbols : the names of the M symbols. By default the symbols are the integers 0 to M - 1. If you
        give names, you can use them in the data, and `sample` returns them instead of integers.

    Notes
    -----
    `fh.fit` accepts the options `symbols`, `n_symbols` and `lags` (see `initial`). A step does not
    contribute to the likelihood if one of its lags is missing or precedes the start of its
    sequence.

    Examples
    --------
    >>> coins = fh.Categorical([[0.5, 0.5], [0.0, 1.0]], symbols=["heads", "tails"])
    >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], coins)
    >>> model.viterbi(["heads", "heads"] + ["tails"] * 6).path
    array([0, 0, 1, 1, 1, 1, 1, 1])
    >>> alternating = fh.fit(list("ab" * 50), 1, fh.Categorical, lags=1).model.emission
    >>> alternating.symbols, alternating.probs[0].round(2).tolist()
    (('a', 'b'), [[0.0, 1.0], [1.0, 0.0]])
    """

    probs: Array
    symbols: Alphabet | None = None
    parameters = _declaration(0)
    settings = ("symbols",)
    takes_symbols = True

    def __init__(self, probs: ArrayLike, symbols: Iterable[Hashable] | None = None) -> None:
        if symbols is not None and is_table(probs):
            symbols = checked_alphabet(symbols)
            require_one_order({"symbols": symbols, "the columns of probs": names_in(probs)})
        vars(self)["probs"] = probs = numbers("probs", probs)
        if probs.ndim > 2:
            vars(self).update(n_lags=probs.ndim - 2, parameters=_declaration(probs.ndim - 2))
        n_symbols = self._check()["M"]
        if symbols is not None:
            alphabet = checked_alphabet(symbols)
            if len(alphabet) != n_symbols:
                raise ValueError(
                    f"probs has {n_symbols} symbols, but symbols names {len(alphabet)}. Give one "
                    "name for each entry along the last axis of probs"
                )
            vars(self).update(symbols=alphabet, alphabets=(alphabet,))

    # Starting values

    @classmethod
    def _takes_text(cls) -> bool:
        return not replaces(cls, Categorical, "initial")

    @classmethod
    def _given_alphabets(cls, **options: Any) -> tuple[Alphabet | None, ...]:
        symbols = options.get("symbols")
        return () if symbols is None else (checked_alphabet(symbols),)

    @classmethod
    def _initial_for(
        cls, sequences: PackedSequences, posteriors: Array, rng: np.random.Generator, **options: Any
    ) -> Self:
        if replaces(cls, Categorical, "initial"):
            return super()._initial_for(sequences, posteriors, rng, **options)
        return cls._initial_from_counts(sequences, posteriors, **options)

    @classmethod
    def initial(
        cls,
        x: Array,
        posteriors: Array,
        rng: np.random.Generator,
        n_symbols: int | None = None,
        lags: int = 0,
        symbols: Iterable[Hashable] | None = None,
    ) -> Self:
        """Compute starting values from smoothed counts of the symbols.

        Parameters
        ----------
        x, posteriors, rng : as for `Emission.initial`
        n_symbols : M, for symbols that are integers. The default is the largest symbol plus 1.
        lags : the number of previous symbols on which the distribution depends
        symbols : the names of the symbols, in order. For text, the default is the symbols that
            occur in the data.

        Returns
        -------
        A `Categorical` with K states.

        Examples
        --------
        >>> fh.fit([0, 1, 1], 1, fh.Categorical, n_symbols=4).model.emission.probs.shape
        (1, 4)
        """
        return cls._initial_from_counts(
            as_packed(x, None, Schema(None)), posteriors, n_symbols, lags, symbols
        )

    @classmethod
    def _initial_from_counts(
        cls,
        sequences: PackedSequences,
        posteriors: Array,
        n_symbols: int | None = None,
        lags: int = 0,
        symbols: Iterable[Hashable] | None = None,
    ) -> Self:
        if (width := sequences.values.shape[1]) != 1:
            raise ValueError(
                f"a Categorical takes one column of symbols, but x has {width}. For several "
                "columns, pass fh.fit a list of families with one fh.Categorical for each column"
            )
        x, (alphabet,) = sequences.as_floats(), sequences.alphabets or (None,)
        # If `symbols` is given, x already contains integer codes, so the option supplies the
        # alphabet.
        if symbols is not None:
            (alphabet,) = cls._given_alphabets(symbols=symbols)
        contexts = Contexts(_n_symbols(x, alphabet, n_symbols), count("lags", lags))
        m, k, size = contexts.n_symbols, posteriors.shape[1], math.prod(contexts.shape)
        # The first E-step reports invalid symbols, because it knows their positions.
        valid = sequences.with_values(np.where((x >= 0) & (x < m), np.floor(x), np.nan))
        cells = contexts.codes(valid)[:, 0].astype(np.intp) - contexts.first
        counts = allocate("probs", (k, size))
        for row, weights in zip(counts, posteriors.T):
            row[:] = np.bincount(cells, weights, size + 1)[:size]
        probs = cls._smoothed(counts.reshape(k, *contexts.shape), typical_weight(posteriors))
        return cls(probs) if alphabet is None else cls(probs, alphabet)

    # Symbols with a probability of 0

    def _uncounted_entries(self) -> dict[str, Array]:
        return self._uncounted_among(np.arange(self.n_states))

    def _uncounted_among(self, states: Array) -> dict[str, Array]:
        """A symbol that no state emits adds no parameters, either as an outcome or as a lag."""
        largest = self.probs.reshape(self.n_states, -1, self.probs.shape[-1]).max(1)
        emitted = np.flatnonzero(largest[states].max(0) > _NEGLIGIBLE)
        cells = np.ix_(states, *[emitted] * (self.probs.ndim - 1))
        is_uncounted = np.ones(self.probs.shape, bool)
        is_uncounted[cells] = self._fixed_entries["probs"][cells]
        return self._fixed_entries | {"probs": is_uncounted}

    def _always_distinguishes(self, states: Collection[int]) -> bool:
        emits = self.probs.reshape(self.n_states, -1) > 0
        is_shared = emits[list(states)].any(0) & np.delete(emits, list(states), 0).any(0)
        return self._is_compiled and not is_shared.any()

    # With lags, the kernels read each symbol and its lags as one integer code.

    @cached_property
    def _contexts(self) -> Contexts:
        return Contexts(self.probs.shape[-1], self.n_lags)

    @property
    def _is_coded(self) -> bool:
        return self.probs.ndim > 2

    @property
    def _n_inputs(self) -> int:
        return 1 if self._is_coded and self._is_compiled else super()._n_inputs

    @property
    def _inputs_key(self) -> Hashable:
        return self.probs.shape[1:], self.n_lags, self.n_regressors, self._is_compiled

    def _inputs(self, sequences: PackedSequences) -> Array:
        if not (self._is_coded and self._is_compiled):
            return super()._inputs(sequences)
        return cached_table(sequences, self._inputs_key, lambda: self._contexts.codes(sequences))

    def _read(self, x: ArrayLike) -> PackedSequences:
        return self._contexts.read(x) if self._is_coded else super()._read(x)

    def _is_unscored(self, x: Array) -> Array:
        if self._is_coded and self._is_compiled:
            return np.asarray(x[:, 0] == self._contexts.unscored)
        return super()._is_unscored(x)

    @property
    def _estimator(self) -> ScalarKernels:
        return _estimator(self.probs.shape)

    def _density_of(self, plain: bool) -> Density:
        k, m, estimator = self.n_states, self.probs.shape[-1], self._estimator
        missing = self._contexts.unscored if self._is_coded else m
        return Density(
            categorical.fill_small if missing < SMALL else categorical.fill,
            categorical.count,
            estimation.pack(estimator, self._flat_parameters, is_plain=plain).table,
            width=1,
            n_sums=(missing + 1) * (k + k % 2),
            cost=(0.03 if missing < SMALL else 0.1) * k,
            size=missing,
            is_plain=plain,
            estimator=estimator,
            **(self._contexts.rules if self._is_coded else symbol_rules(m)),
        )

    @cached_property
    def _tables(self) -> dict[bool, tuple[Density, ...]]:
        return {}

    def _densities(self, plain: bool) -> tuple[Density, ...]:
        known = self._tables
        return known.get(plain) or known.setdefault(plain, (self._density_of(plain),))

    def _along_path(self, x: Array, path: Array, weights: Array) -> tuple[float, Array]:
        if not (self._is_coded or are_whole_up_to(self.probs.shape[-1] - 1, x)):
            return super()._along_path(x, path, weights)
        size, is_scored = self.probs[0].size, ~self._is_unscored(x)
        first = self._contexts.first if self._is_coded else 0
        cells = path[is_scored] * size + x[is_scored, 0].astype(np.intp) - first
        counts = np.bincount(cells, weights[is_scored], self.probs.size).astype(float, copy=False)
        used = np.flatnonzero(counts > 0)
        total = counts[used] @ logarithm(self.probs.ravel()[used])
        return float(total), counts.reshape(self.probs.shape)

    def marginals(self, x: Array) -> Marginals:
        raise TypeError(
            "symbols have no order, so a Categorical has no mean, quantiles or residuals. To "
            "predict the next symbol, append a missing step to x, with its time or covariates if "
            "the model uses them. The probabilities of the symbols are then "
            "model.filter(x)[-1] @ probs. With lags, first index probs by the previous symbols, "
            "as in probs[:, previous]"
        )

    # Sampling

    def _named(self, codes: Array) -> Array:
        if self.symbols is None:
            return codes
        is_uniform = len(set(map(type, self.symbols))) == 1
        return np.array(self.symbols, None if is_uniform else object)[codes]

    def sample(
        self, states: ArrayLike, rng: np.random.Generator, predictors: ArrayLike | None = None
    ) -> Array:
        """Draw a symbol from each of the given states.

        Parameters
        ----------
        states, rng : as for `Emission.sample`
        predictors : (T, lags), the integer codes of the previous symbols, most recent first. It is
            required only if the emission has lags.

        Returns
        -------
        The symbols, of shape (T,).

        Examples
        --------
        >>> alternating = fh.Categorical([[[0, 1], [1, 0]]])
        >>> alternating.sample([0, 0], np.random.default_rng(0), [[0], [1]])
        array([1, 0])
        """
        rows = self._states(states)
        if self._is_coded:
            rows = self._contexts.rows_after(rows, predictors)
        return self._named(choices(self.probs.reshape(-1, self.probs.shape[-1]), rows, rng))

    def _sample_along(self, paths: PackedSequences, rng: np.random.Generator) -> Array | None:
        """Draw whole sequences. Lags before the start of a sequence are drawn uniformly."""
        if not self._is_coded or replaces(type(self), Categorical, "sample"):
            return super()._sample_along(paths, rng)
        m, states = self.probs.shape[-1], self._states(paths.values[:, 0])
        contexts, symbols = rng.integers(m**self.n_lags, size=len(paths)), np.empty_like(states)
        lengths, uniforms = np.ascontiguousarray(paths.lengths, np.intp), rng.random(len(states))
        bounds = _cumulative(self.probs)
        draw_after(bounds, m, m**self.n_lags, contexts, lengths, states, uniforms, symbols)
        return self._named(symbols)

    def _sample_after(
        self, paths: PackedSequences, past: Array, rng: np.random.Generator
    ) -> Array | None:
        if self.symbols is not None:
            return self._named(np.asarray(self._unnamed()._sample_after(paths, past, rng)))
        return np.asarray(super()._sample_after(paths, past, rng), np.intp)

    def _sample_like(self, paths: PackedSequences, x: Array, rng: np.random.Generator) -> Array:
        if self.symbols is not None:
            return self._unnamed()._sample_like(paths, x, rng)
        return super()._sample_like(paths, x, rng)

    def _unnamed(self) -> Self:
        """Return a copy that draws the codes of the symbols in place of their names."""
        other = copy(self)
        vars(other).update(symbols=None, alphabets=())
        return other


def _n_symbols(x: Array, alphabet: Alphabet | None, given: int | None) -> int:
    if alphabet is not None:
        if given not in (None, len(alphabet)):
            raise ValueError(
                f"n_symbols is {given}, but there are {len(alphabet)} named symbols. Omit "
                "n_symbols. To include symbols that do not occur in x, list all in symbols=[...]"
            )
        return len(alphabet)
    if given is not None:
        return count("n_symbols", given, 1)
    largest = np.fmax.reduce(x[:, 0], initial=0)
    if largest >= MAX_INFERRED_SYMBOLS:
        raise ValueError(
            f"x has the symbol {largest:.0f}, which implies a very large number of symbols. If the "
            "numbers are names, pass np.asarray(x).astype(str). If there really are so many "
            "symbols, pass n_symbols="
        )
    return int(largest) + 1


def _cumulative(probs: Array) -> Array:
    """Return the cumulative probabilities of each row, flattened.

    Each row ends at exactly 1, so that a symbol of probability 0 is never drawn.
    """
    bounds = probs.cumsum(-1)
    return (bounds / bounds[..., -1:]).ravel()


def choices(probs: Array, rows: Array, rng: np.random.Generator) -> Array:
    """Draw a column index from the distribution `probs[row]` for each entry of `rows`."""
    symbols = np.empty(len(rows), np.intp)
    draw(_cumulative(probs), probs.shape[1], rows, rng.random(len(rows)), symbols)
    return symbols
