"""Searching over only the symbols in the sample, so that a large alphabet costs no extra time."""

from copy import copy
from typing import Any

import numpy as np

from ...data.sources import Batch
from ...engine import Task
from ...inference import Model
from ...inference.answers import solve
from .specification import Specification

_LEAST_UNUSED = 2000  # The alphabet is compacted once the sample lacks this many of its symbols.
_SIZES = ("n_symbols", "symbols")


def _without_sizes(options: dict[str, Any]) -> dict[str, Any]:
    own = {name: value for name, value in options.items() if name not in _SIZES}
    if "parts" in own:
        own["parts"] = [(*part[:2], *map(_without_sizes, part[2:])) for part in own["parts"]]
    return own


def compacted(wanted: Specification, sample: Batch) -> tuple[Specification, Batch] | None:
    """The specification and the sample with the symbols renumbered 0, 1, ..., without gaps.

    Returns None if that would save little, or if a symbol is invalid.
    """
    values, n_unused = sample.sequences.values.copy(), 0.0
    alphabets = sample.sequences.alphabets or (None,) * values.shape[1]
    for column, is_symbol, alphabet in zip(
        values.T, wanted.symbol_columns(values.shape[1]), alphabets
    ):
        is_known = ~np.isnan(column)
        if is_symbol and is_known.any():
            symbols, column[is_known] = np.unique(column[is_known], return_inverse=True)
            if symbols[0] < 0 or (symbols % 1).any():
                return None  # The first E-step will report where the invalid symbol is.
            size = max(symbols[-1] + 1, len(alphabet or ()), wanted.options.get("n_symbols") or 0)
            n_unused += size - len(symbols)
    if n_unused < _LEAST_UNUSED:
        return None
    smaller, sequences = copy(wanted), sample.sequences.with_values(values)
    smaller.options, sequences.alphabets = _without_sizes(wanted.options), ()
    return smaller, Batch(sequences, sample.weights, sample.labels)


def expanded(
    found: Model, compact: Batch, wanted: Specification, sample: Batch, rng: np.random.Generator
) -> Model:
    """The model that was found, with an emission over the whole alphabet."""
    posteriors = solve(found, Task.POSTERIORS, compact.sequences)[1]
    emission = wanted.emission(sample, posteriors, rng)
    return found.replaced(emission=emission)
