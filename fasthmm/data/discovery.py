"""Finds the width, column names and alphabets of the data before a fit reads it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .checks import Array, is_number
from .columns import Columns, column_key
from .reading import text_error
from .schema import NO_HEADERS, Alphabet, Headers, Levels, Names, Schema
from .sources import Batch, Source, as_source
from .symbols import as_numbers, listed, occurring, united

SymbolColumns = Callable[[int], Sequence[bool]]


@dataclass
class Symbols:
    """The symbols of one column in some batches. Instances are merged with `+`."""

    alphabet: Alphabet
    occurring: set[Hashable]
    has_numbers: bool
    """Whether some batch has numbers in the column, and not text or categories."""

    @classmethod
    def of(cls, column: Array, alphabet: Alphabet | None) -> "Symbols":
        if alphabet:
            return cls(alphabet, set(occurring(column, alphabet)), False)
        return cls((), set(), not np.isnan(column).all())

    def __add__(self, other: "Symbols") -> "Symbols":
        return Symbols(
            united([self.alphabet, other.alphabet]),
            self.occurring | other.occurring,
            self.has_numbers or other.has_numbers,
        )


@dataclass
class Text:
    """The text and categorical columns in some batches. Instances are merged with `+`."""

    symbols: dict[tuple[str, int], Symbols]
    """The key is the name of the argument that holds the column, and the column's position."""
    labels: set[str]

    def __add__(self, other: "Text") -> "Text":
        shared = self.symbols.keys() & other.symbols.keys()
        sums = {key: self.symbols[key] + other.symbols[key] for key in shared}
        return Text(self.symbols | other.symbols | sums, self.labels | other.labels)


def discover(
    x: Any,
    lengths: Any,
    labels: Any,
    schema: Schema,
    symbol_columns: SymbolColumns,
    may_be_scalar: bool = True,
) -> Schema:
    """Fill in a schema from the data. `symbol_columns(width)` says which columns may be text.

    The first batch that has steps is enough, unless the data may hold text. Collecting the symbols
    of text takes a pass over all the batches.
    """
    schema = schema._replace(is_open=True, may_be_scalar=may_be_scalar)
    source = as_source(schema, x, lengths, None, labels)
    if first := source.first(partial(_layout, schema, symbol_columns), schema):
        schema, may_have_text = first
        if may_have_text:
            schema = _with_text(schema, source, symbol_columns)
    return schema._replace(is_open=False, may_be_scalar=True)


def first_headers(source: Source, schema: Schema) -> Headers:
    return source.first(_headers, schema) or NO_HEADERS


def _headers(index: int, batch: Batch) -> Headers:
    return batch.sequences.headers


def _is_symbol_column(symbol_columns: SymbolColumns, width: int) -> list[bool]:
    return np.broadcast_to(symbol_columns(width), width).tolist()


def _layout(
    schema: Schema, symbol_columns: SymbolColumns, index: int, batch: Batch
) -> tuple[Schema, bool]:
    """Return the schema that a batch with steps implies, and whether the data may hold text."""
    sequences = batch.sequences
    width = sequences.values.shape[1]
    schema = schema._replace(width=width, **sequences.headers._asdict())
    # A column or labels that are wholly missing in this batch may be text in a later batch.
    # A regressor that is missing in all batches is an error, which `_with_text` raises.
    candidates = [
        sequences.values[:, n] for n in np.flatnonzero(_is_symbol_column(symbol_columns, width))
    ]
    if sequences.regressors is not None:
        candidates.extend(sequences.regressors.T)
    is_blank = any(np.isnan(column[0]) and np.isnan(column).all() for column in candidates)
    is_blank |= batch.labels is not None and not (batch.labels >= 0).any()
    alphabets = sequences.alphabets + sequences.covariate_levels + sequences.regressor_levels
    return schema, is_blank or any(alphabets) or batch.label_names is not None


def _text(symbol_columns: SymbolColumns, index: int, batch: Batch) -> Text:
    """Collect the symbols of one batch's columns, and the names among its labels."""
    sequences, symbols = batch.sequences, {}
    observations = Columns(sequences.values, None, sequences.alphabets).each()
    is_symbol = _is_symbol_column(symbol_columns, len(observations))
    for n, (column, alphabet) in enumerate(observations):
        if is_symbol[n]:
            symbols["x", n] = Symbols.of(column, alphabet)
        elif alphabet and as_numbers(column, alphabet) is None:
            raise text_error(sequences, n, alphabet, takes_symbols=False)
    for name, values, levels in (
        ("covariates", sequences.covariates, sequences.covariate_levels),
        ("regressors", sequences.regressors, sequences.regressor_levels),
    ):
        if values is not None:
            symbols |= {
                (name, n): Symbols.of(*pair) for n, pair in enumerate(zip(values.T, levels))
            }
    labels = {str(label) for label in batch.label_names or () if not is_number(type(label))}
    return Text(symbols, labels)


def _with_text(schema: Schema, source: Source, symbol_columns: SymbolColumns) -> Schema:
    """Add the alphabets, factor levels and state names from all the batches to the schema."""
    text = source.total(partial(_text, symbol_columns), schema)
    names = {"x": schema.columns, "covariates": schema.covariates, "regressors": schema.regressors}
    found = {}
    for (name, n), symbols in text.symbols.items():
        if symbols.alphabet and symbols.has_numbers:
            raise TypeError(
                f"column {column_key(names[name], n)!r} of {name} contains text or categories in "
                "some batches and numbers in others. Convert it to the same type in all batches"
            )
        if name == "regressors" and not (symbols.has_numbers or symbols.occurring):
            raise ValueError(
                f"column {column_key(names[name], n)!r} of regressors is missing (NaN) at every "
                "step, so no observation would contribute to the likelihood. Remove that column, "
                "or fill in its values"
            )
        # A factor's levels that never occur are dropped, as the data cannot determine their
        # coefficients.
        kept = (
            symbols.alphabet
            if name == "x"
            else filter(symbols.occurring.__contains__, symbols.alphabet)
        )
        found[name, n] = tuple(kept) or None

    def each(name: str, width: int) -> Levels:
        return tuple(found.get((name, n)) for n in range(width))

    own_alphabets = each("x", schema.width or 0)
    alphabets = tuple(a or b for a, b in zip(schema.alphabets or own_alphabets, own_alphabets))
    return schema._replace(
        alphabets=alphabets if any(alphabets) else (),
        covariate_levels=each("covariates", len(schema.covariate_levels)),
        regressor_levels=each("regressors", len(schema.regressor_levels)),
        names=schema.names or _state_names(text.labels, schema.n_states),
    )


def _state_names(labels: set[str], n_states: int) -> Names:
    """Return the sorted labels as state names. Any further states are named by their numbers."""
    if not labels:
        return None
    names = sorted(labels)
    if len(names) > n_states:
        raise ValueError(
            f"labels has {len(names)} names ({listed(names)}), but n_states is {n_states}. "
            "Increase n_states or, if a name means that the state is unknown, replace that name by "
            "None"
        )
    spare = (str(n) for n in range(len(names), 2 * n_states) if str(n) not in labels)
    return (*names, *spare)[:n_states]
