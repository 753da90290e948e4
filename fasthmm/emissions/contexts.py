"""The alphabets of `Categorical`, and the encoding of a symbol and its lags as one number."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, is_missing_type, numbers, require
from ..data.packed import PackedSequences, one_sequence
from ..data.schema import Alphabet
from .inputs import first_steps

MAX_CELLS = 1 << 22
"""The largest number of probabilities that one state with lags may have."""


def symbol_rules(n_symbols: int) -> dict[str, Any]:
    expects = f"a symbol: a whole number in 0..{n_symbols - 1}"
    return {"expects": expects, "low": 0, "high": n_symbols - 1, "whole": True}


class _Checked(tuple[Hashable, ...]):
    """An alphabet that has been checked, so that an M-step need not check it again."""


def checked_alphabet(symbols: Iterable[Hashable]) -> Alphabet:
    if type(symbols) is _Checked:
        return symbols
    if isinstance(symbols, set | frozenset) or not isinstance(symbols, Iterable):
        raise TypeError(f"symbols must be a list of names in the order of probs, not {symbols!r}")
    if isinstance(symbols, Mapping) and list(symbols.values()) != list(range(len(symbols))):
        raise TypeError(
            "symbols must be a list of names in the order of probs, not a dict. If the dict maps "
            "each name to its code, pass sorted(symbols, key=symbols.get)"
        )
    alphabet = _Checked(s.item() if isinstance(s, np.generic) else s for s in symbols)
    for symbol in alphabet:
        is_whole = isinstance(symbol, str | bytes) or not hasattr(symbol, "__len__")
        if not is_whole or is_missing_type(type(symbol)) or symbol != symbol:
            raise TypeError(f"symbols must each be text or a number, not {symbol!r}")
    for symbol, times in Counter(alphabet).most_common(1):
        if times > 1:
            raise ValueError(
                f"symbols has {symbol!r} {times} times, but the names must be distinct"
            )
    return alphabet


class Contexts:
    """An encoding of a symbol and its lags as the digits of one integer code.

    The kernels treat a code as a symbol. Codes start at `first`, so that a symbol cannot be
    mistaken for a code. The last code, `unscored`, marks a step whose symbol or lag is missing.
    """

    def __init__(self, n_symbols: int, n_lags: int) -> None:
        if n_lags and (n_lags > 22 or n_symbols ** (1 + n_lags) > MAX_CELLS):
            raise ValueError(
                f"{n_symbols:,} symbols with {n_lags} lags need {n_symbols:,}**{1 + n_lags} "
                f"probabilities for each state, and the limit is {MAX_CELLS:,}. Use fewer lags, or "
                "merge the rare symbols"
            )
        self.n_symbols, self.n_lags, self.shape = n_symbols, n_lags, (n_symbols,) * (1 + n_lags)
        self.first, self.unscored = n_symbols, n_symbols + n_symbols ** (1 + n_lags)

    @property
    def rules(self) -> dict[str, Any]:
        return symbol_rules(self.unscored + 1)

    def _digits(self, steps: PackedSequences) -> tuple[Array, Array | None]:
        """Return the symbols as small integers, and a mask of missing ones (None for integers)."""
        x, m, is_missing = steps.values, self.n_symbols, None
        if x.dtype.kind == "f":
            is_missing = np.isnan(x)
            x = np.where(is_missing, 0.0, x)
        is_whole = is_missing is None or np.array_equal(x, np.floor(x))
        if not (
            is_whole and (x.dtype.kind == "u" or x.min(initial=0) >= 0) and x.max(initial=0) < m
        ):
            row, column = np.argwhere((x < 0) | (x >= m) | (x != np.floor(x)))[0]
            raise ValueError(
                f"x has {x[row, column]} at {steps.locate(row)}, but it must be "
                f"{symbol_rules(m)['expects']}. A missing value is NaN"
            )
        return x.astype(np.min_scalar_type(self.unscored), copy=False), is_missing

    def codes(self, sequences: PackedSequences) -> Array:
        """Return the code of each step, (T, 1), from sequences that have one symbol in each row."""
        digits, is_missing = self._digits(sequences)
        n, lags = max(len(digits) - self.n_lags, 0), self.n_lags
        codes = np.empty_like(digits)
        scored = codes[lags:]
        earlier = digits[:n]
        for place in range(1, lags + 1):
            earlier = np.multiply(earlier, self.n_symbols, out=scored)
            scored += digits[place : place + n]
        np.add(earlier, self.first, out=scored)
        if is_missing is not None:
            for place in range(lags + 1):
                scored[is_missing[place : place + n]] = self.unscored
        codes[first_steps(sequences, lags)] = self.unscored
        return codes

    def read(self, x: ArrayLike) -> PackedSequences:
        """Return the codes of `x`, in which a row is either a symbol with its lags, or a code."""
        rows = numbers("x", x)
        are_codes = rows.shape[1:] == (1,) and not (rows < self.first).any()
        if not are_codes and rows.shape[1:] != (1 + self.n_lags,):
            raise ValueError(
                f"x must have the shape (T, {1 + self.n_lags}), not {rows.shape}: each row must "
                "contain a symbol and then the previous symbols, most recent first"
            )
        steps = one_sequence(rows)
        if are_codes:
            return steps
        digits, is_missing = self._digits(steps)
        codes = self.first + digits @ self.n_symbols ** np.arange(1 + self.n_lags)
        if is_missing is not None:
            codes[is_missing.any(1)] = self.unscored
        return steps.with_values(codes[:, None])

    def rows_after(self, states: Array, predictors: ArrayLike | None) -> Array:
        """Return the row of the flattened `probs` that applies to each state and its lags."""
        shape = len(states), self.n_lags
        if predictors is None or (lags := numbers("predictors", predictors)).shape != shape:
            raise ValueError(
                f"a Categorical with lags needs predictors of shape {shape}, which are the "
                "previous symbols. To draw whole sequences, use model.sample"
            )
        is_valid = np.isin(lags, np.arange(self.n_symbols))
        require("predictors", lags, is_valid, symbol_rules(self.n_symbols)["expects"])
        contexts = lags.astype(np.intp) @ self.n_symbols ** np.arange(self.n_lags)
        return states * self.n_symbols**self.n_lags + contexts
