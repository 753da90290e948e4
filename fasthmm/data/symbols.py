"""Encodes text and other symbols as the integer codes that the kernels read."""

from collections.abc import Callable, Hashable, Iterable, Sequence, Sized
from enum import Enum
from itertools import compress
from typing import Any

import numpy as np

from .checks import Array, as_array, is_date, is_missing_type, is_number, numbers
from .schema import Alphabet


def entries(name: str, value: Any) -> Array:
    """Convert a value as `numbers` does, but leave an array that may hold text as it is."""
    array = as_array(name, value)
    return array if may_be_text(array) else numbers(name, array)


def may_be_text(array: Array) -> bool:
    return array.dtype.kind in "OSTU"


def _is_symbol(kind: type) -> bool:
    """Whether this type is text, or another scalar that compares by value, such as an interval."""
    if issubclass(kind, (str, bytes, Enum)):
        return True
    is_other = (
        is_number(kind)
        or is_missing_type(kind)
        or is_date(kind)
        or issubclass(kind, (complex, Sized))
    )
    return not is_other and kind.__eq__ is not object.__eq__


def _is_missing(item: Any) -> bool:
    return is_missing_type(type(item)) or item != item


def _as_builtin(symbol: Any) -> Any:
    return symbol.item() if isinstance(symbol, np.generic) else symbol


def distinct(symbols: Iterable[Hashable]) -> Alphabet:
    """Return the distinct symbols in their given order, without missing values."""
    return tuple(
        dict.fromkeys(_as_builtin(symbol) for symbol in symbols if not _is_missing(symbol))
    )


def in_order(symbols: Iterable[Hashable]) -> Alphabet:
    """Sort the symbols that are not missing values.

    If all are numbers they are sorted by value. Otherwise they are sorted as text, since different
    types cannot be compared.
    """
    builtins: list[Any] = [_as_builtin(symbol) for symbol in symbols if not _is_missing(symbol)]
    kinds = set(map(type, builtins))
    if kinds == {str} or all(map(is_number, kinds)):
        return tuple(sorted(builtins))
    return tuple(sorted(builtins, key=lambda symbol: (str(symbol), type(symbol).__name__)))


def united(alphabets: Sequence[Alphabet]) -> Alphabet:
    """Return the union of the alphabets.

    Its order is that of the first alphabet that has every symbol. If none has, it is sorted.
    """
    symbols = set().union(*alphabets)
    return next((own for own in alphabets if len(own) == len(symbols)), None) or in_order(symbols)


def occurring(codes: Array, alphabet: Alphabet) -> Alphabet:
    """Return the symbols that occur in `codes`. A categorical column may declare others too."""
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=len(alphabet))
    return tuple(compress(alphabet, counts))


def own_codes(items: list[Any]) -> tuple[Array, Alphabet]:
    """Return each item's code, or NaN if it is missing, and the sorted alphabet of the items."""
    codes: dict[Any, float] = dict.fromkeys(items, np.nan)
    alphabet = in_order(codes)
    codes.update(zip(alphabet, range(len(alphabet))))
    dtype = np.intp if len(codes) == len(alphabet) else np.float64
    return np.fromiter(map(codes.__getitem__, items), dtype, len(items)), alphabet


def coded(name: str, column: Array) -> tuple[Array, Alphabet | None]:
    """Return (codes, alphabet) for a column of text, or (numbers, None) for any other."""
    if may_be_text(column):
        items = column.tolist()
        kinds = set(map(type, items))
        if any(map(_is_symbol, kinds)) and all(kind.__hash__ for kind in kinds):
            return own_codes(items)
    return numbers(name, column), None


def translated(codes: Array, meanings: Array) -> Array:
    """Return `meanings[codes]`, with NaN wherever the code is NaN."""
    if codes.dtype.kind != "f":
        return meanings[codes]
    places = np.where(np.isnan(codes), len(meanings), codes).astype(np.intp)
    return np.append(meanings, np.nan)[places]


def joined_codes(parts: Sequence[tuple[Array, Alphabet | None]]) -> tuple[Array, Alphabet]:
    """Concatenate parts of one column, and recode them into a single alphabet.

    If a part has no alphabet, its numbers are treated as symbols.
    """
    pieces = [(codes, own) if own else own_codes(codes.tolist()) for codes, own in parts]
    alphabet = united([own for _, own in pieces])
    return np.concatenate([places_in(alphabet, *piece) for piece in pieces]), alphabet


def places_in(alphabet: Alphabet, codes: Array, own: Alphabet) -> Array:
    """Recode from the alphabet `own` to `alphabet`, with -1 for a symbol that the latter lacks."""
    places = {symbol: place for place, symbol in enumerate(alphabet)}
    return translated(codes, np.array([places.get(symbol, -1) for symbol in own], np.intp))


def as_numbers(codes: Array, alphabet: Alphabet) -> Array | None:
    """Decode a categorical column of numbers, or return None if other symbols occur in it."""
    if not all(is_number(type(symbol)) for symbol in occurring(codes, alphabet)):
        return None
    meanings = [symbol if is_number(type(symbol)) else np.nan for symbol in alphabet]
    return translated(codes, numbers("the levels", meanings))


def storable(symbol: Hashable) -> Hashable:
    """Return a symbol in a form that a model file can hold. An interval, say, becomes text."""
    return symbol if type(symbol) in (str, int, float, bool) else str(symbol)


def shown(item: Any) -> str:
    return repr(str(item)) if isinstance(item, str) else str(item)


def listed(items: Sequence[Any], most: int = 8) -> str:
    more = f", and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(shown, items[:most])) + more


def recoded(
    column: Array, own: Alphabet | None, alphabet: Alphabet, locate: Callable[[int], str]
) -> Array:
    """Recode a column from its `own` alphabet, or from numbers, to a model's `alphabet`.

    Numbers are taken to be codes already, unless the model's alphabet has numbers.
    """
    if own is None:
        if not any(map(is_number, set(map(type, alphabet)))):
            _require_no_digits(column, alphabet)
            return column
        column, own = own_codes(column.tolist())
    if own == alphabet:
        return column
    result = places_in(alphabet, column, own)
    if (result < 0).any():  # The model may come from a file, which stores some symbols as text.
        result = np.where(
            result < 0, places_in(alphabet, column, tuple(map(storable, own))), result
        )
    if (is_unknown := result < 0).any():
        row = int(is_unknown.argmax())
        raise ValueError(
            f"x has the unknown symbol {own[int(column[row])]!r} at {locate(row)}. The model's "
            f"symbols are {listed(alphabet)}. To treat the observation as missing, replace it by "
            "None"
        )
    return result


def _require_no_digits(column: Array, alphabet: Alphabet) -> None:
    """Refuse numbers if the alphabet is all digits, as they could be codes or symbols."""
    is_all_digits = all(isinstance(s, str) and s.lstrip("-").isdigit() for s in alphabet)
    if is_all_digits and not np.isnan(column).all():
        raise ValueError(
            "x contains numbers, but the model's symbols are strings of digits: "
            f"{listed(alphabet)}. If the numbers are those symbols, pass "
            "np.asarray(x).astype(str). If they are indices into the model's symbols, pass "
            "np.take(symbols, x)"
        )
