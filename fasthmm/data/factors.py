"""Converts covariates and regressors to the numeric columns that a model reads.

A categorical or text column is a factor. It is replaced by an indicator (dummy) variable for each
level except the first.
"""

import re
from collections.abc import Callable
from itertools import filterfalse
from typing import Any

import numpy as np

from .aligning import inputs, named_columns
from .checks import Array, is_number, numbers
from .columns import Columns, Row, column_key, is_named_row
from .limits import allocate
from .packed import PackedSequences
from .schema import Alphabet, Headers, Levels, Names, Schema
from .symbols import as_numbers, listed, own_codes, places_in, shown, storable

Locate = Callable[[int], str]

_NUMBER = re.compile(r"\s*[-+]?([\d,.]*[.,])?\d+([eE][-+]?\d+)?\s*")
_INTEGER = re.compile(r"\s*[-+]?\d+\s*")
_MOST_NUMBERS = 20
"""The largest number of levels such as "0.5" and "2.5" that a factor of text may have.

A few such levels may be doses. A column with more is assumed to contain unparsed measurements.
"""


def add_inputs(
    sequences: PackedSequences, covariates: Any, regressors: Any, schema: Schema
) -> None:
    """Read covariates and regressors, and attach them to newly packed sequences in place.

    Factors become indicators, unless the schema is open: they then remain codes.
    """
    if covariates is not None:
        known = schema.covariates, schema.covariate_levels
        sequences.covariates, sequences.covariate_names, sequences.covariate_levels = _checked(
            "covariates", covariates, sequences, *known, schema.is_open
        )
    if regressors is not None:
        known = schema.regressors, schema.regressor_levels
        sequences.regressors, sequences.regressor_names, sequences.regressor_levels = _checked(
            "regressors", regressors, sequences, *known, schema.is_open
        )


def _checked(
    name: str, value: Any, sequences: PackedSequences, names: Names, known: Levels, is_open: bool
) -> tuple[Array | None, Names, Levels]:
    """Return the numbers that a model reads from covariates or regressors, with names and levels.

    A factor with one level has no indicator. The numbers are None if that leaves no column.
    """
    columns = read_inputs(name, value, sequences, names)
    _require_valid(name, columns, sequences)
    _refuse_unparsed_numbers(name, columns)
    if is_open:
        return columns.values, columns.names, _own_levels(columns)
    levels = _levels_to_read_by(columns, names, known)
    values = _as_indicators(name, columns, levels, sequences.locate)
    return values if values.shape[1] else None, columns.names, levels


def read_inputs(name: str, value: Any, sequences: PackedSequences, wanted: Names) -> Columns:
    """Read covariates or regressors with a row for each step, and with each factor as codes."""
    # `Columns` are already in the order of the steps.
    if isinstance(value, Columns):
        return value.chosen(name, wanted)
    columns, layout = inputs(name, sequences.lined_up(name, value), sequences.lengths, wanted)
    return columns._replace(values=sequences.in_packed_order(name, columns.values, layout))


def input_rows(name: str, value: Any, names: Names, known: Levels) -> Array:
    """Read rows of covariates or regressors that come without observations.

    Input with column names is read by `names`, and its factors by the levels in `known`.
    """
    columns = named_columns(name, Row(value) if is_named_row(value, names) else value, names)
    if columns is None:
        return numbers(name, value)
    levels = _levels_to_read_by(columns, names, known)
    return _as_indicators(name, columns, levels, "row {}".format)


def covariate_rows(value: Any, headers: Headers, width: int) -> Array:
    """Return the argument of `Transitions.matrices` as an array (n, width).

    With one covariate, the argument may be a number or a 1-D array.
    """
    rows = input_rows("covariates", value, headers.covariates, headers.covariate_levels)
    if width == 1 and rows.ndim < 2:
        return rows.reshape(-1, 1)
    if rows.shape[1:] != (width,):
        raise ValueError(
            f"covariates must have the shape (n, {width}), with a row for each matrix and a column "
            f"for each covariate or indicator of these transitions, not {rows.shape}"
        )
    return rows


def indicator_names(names: Names, levels: Levels, width: int, word: str) -> list[str]:
    """Return a name for each of the `width` numeric columns of a model, such as "sex[male]"."""
    levels = levels or (None,) * len(names or range(width))
    given = names or [f"{word} {n}" for n in range(len(levels))]
    each = (
        [f"{name}[{level}]" for level in own[1:]] if own else [name]
        for name, own in zip(given, levels)
    )
    return [name for own in each for name in own]


def _own_levels(columns: Columns) -> Levels:
    """Return the levels that the data itself has, for each column."""
    alphabets = columns.alphabets or (None,) * columns.values.shape[1]
    return tuple(tuple(map(storable, own)) if own else None for own in alphabets)


def _levels_to_read_by(columns: Columns, names: Names, known: Levels) -> Levels:
    """Return the model's `known` levels if it has any, and otherwise those of the data.

    A model with names but no levels was saved before factors were supported, so all its columns are
    numeric.
    """
    return known or ((None,) * len(names) if names else _own_levels(columns))


def _require_valid(name: str, columns: Columns, sequences: PackedSequences) -> None:
    if name == "regressors":
        is_valid, expected = ~np.isinf(columns.values), "finite or NaN"
    else:
        is_valid = np.isfinite(columns.values)
        # No transition leads into a sequence's first step, so its covariates may be missing.
        is_valid[sequences.first_rows] = True
        expected = (
            "finite, because the transition into that step may depend on the covariates. Fill in "
            "the value or drop the row. If the covariates were recorded only in the first row of "
            "each sequence, copy them to its other rows"
        )
    sequences.require(name, columns.values, is_valid, f"{name} must be {expected}", columns.names)


def _refuse_unparsed_numbers(name: str, columns: Columns) -> None:
    """Refuse a text column that looks like numbers, which would become a huge factor.

    A decimal comma or one stray word in a file makes a numeric column load as text. Text in which
    every level is an integer has neither, so it is taken to contain ids.
    """
    for n, own in enumerate(columns.alphabets):
        text = [level for level in own or () if type(level) is str]
        if all(map(_INTEGER.fullmatch, text)):
            continue
        words = list(filterfalse(_NUMBER.fullmatch, text))
        others = (level for level in own or () if type(level) is not str)
        if len(text) - len(words) + sum(is_number(type(level)) for level in others) > _MOST_NUMBERS:
            raise TypeError(
                f"column {column_key(columns.names, n)!r} of {name} contains numbers stored as "
                f"text or mixed with text, such as {listed(words or text, 3)}, and each distinct "
                "value would become a level of a factor. If you do want a factor, pass "
                '"level " + column.astype(str). If the column contains measurements, convert it to '
                'numbers, for example with pandas.to_numeric(column, errors="coerce"), which makes '
                "words missing values. Replace any decimal commas by points first"
            )


def _as_indicators(name: str, columns: Columns, levels: Levels, locate: Locate) -> Array:
    """Return the columns as floats, with each factor replaced by its indicators."""
    values = columns.values
    if not (any(levels) or any(columns.alphabets)) or _holds_indicators(columns, levels):
        return np.ascontiguousarray(values, np.float64)
    if values.shape[1] != len(levels):
        raise ValueError(
            f"{name} has {values.shape[1]} columns, but the model was fitted on {len(levels)}. "
            "Pass a table with the same columns as the training data"
        )
    widths = _widths(levels)
    table = allocate(f"the indicators of the factors among {name}", (len(values), sum(widths)))
    blocks = np.split(table, np.cumsum(widths)[:-1], axis=1)
    for n, ((column, own), known, block) in enumerate(zip(columns.each(), levels, blocks)):
        what = f"column {column_key(columns.names, n)!r} of {name}"
        if known:
            codes = _codes(what, column, own, known, locate)
            np.equal(codes[:, None], np.arange(1, len(known)), out=block)
            block[np.isnan(codes)] = np.nan
        else:
            block[:, 0] = _numbers(what, column, own)
    return table


def _widths(levels: Levels) -> list[int]:
    """Return how many numeric columns each column expands to."""
    return [len(own) - 1 if own else 1 for own in levels]


def _holds_indicators(columns: Columns, levels: Levels) -> bool:
    """Whether the input is an unnamed array whose factors are already expanded.

    Proportions between 0 and 1 may stand in place of the indicators.
    """
    widths = _widths(levels)
    if columns.names or columns.alphabets or columns.values.shape[1] != sum(widths):
        return False
    indicators = columns.values[:, np.repeat([bool(own) for own in levels], widths)]
    return not ((indicators < 0) | (indicators > 1)).any()


def _codes(
    what: str, column: Array, own: Alphabet | None, known: Alphabet, locate: Locate
) -> Array:
    """Recode a factor from its `own` alphabet to the model's `known` levels."""
    if not own:
        column, own = own_codes(column.tolist())
    codes = places_in(known, column, tuple(map(storable, own)))
    if (codes < 0).any():
        row = int(np.argmax(codes < 0))
        raise ValueError(
            f"{what} has the level {shown(own[int(column[row])])} at {locate(row)}, but the model "
            f"has only the levels {listed(known)}. Recode the value as one of these levels, or fit "
            "a model to data that contains the new level"
        )
    return codes


def _numbers(what: str, column: Array, own: Alphabet | None) -> Array:
    values = as_numbers(column, own) if own else column
    if values is None:
        raise TypeError(
            f"{what} contains {listed(own or ())}, but the model was fitted on numbers in that "
            "column. Convert the column to numbers, or fit a new model in which the column is a "
            "factor"
        )
    return values
