"""Predictors, which are lags and regressors: building tables of them, and sampling with them."""

from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, numbers, read_only
from ..data.limits import allocate
from ..data.packed import PackedSequences
from ..data.reading import as_packed
from ..data.schema import Schema

_tables: WeakKeyDictionary[PackedSequences, dict[Hashable, Array]] = WeakKeyDictionary()


def cached_table(sequences: PackedSequences, key: Hashable, make: Callable[[], Array]) -> Array:
    """Return the result of `make`, which is cached under `key` while `sequences` exists."""
    known = _tables.setdefault(sequences, {})
    if key not in known:
        known[key] = read_only(make())
    return known[key]


def with_predictors(sequences: PackedSequences, n_lags: int, n_regressors: int) -> Array:
    """Return a table in which each row has the observation, its lags and the regressors.

    The whole row is NaN if a predictor is missing, or if a lag precedes the start of the sequence.
    """
    key = n_lags, n_regressors
    return cached_table(sequences, key, lambda: _table(sequences, n_lags, n_regressors))


def first_steps(sequences: PackedSequences, n: int) -> Array:
    """Return the row indices of the first n steps of each sequence."""
    steps = np.arange(min(n, sequences.lengths.max(initial=0)))
    return (sequences.begins[:, None] + steps)[steps < sequences.lengths[:, None]]


def checked_regressors(sequences: PackedSequences, n_regressors: int) -> Array:
    if not n_regressors or not len(sequences.values):
        return np.empty((len(sequences.values), n_regressors))
    regressors = sequences.regressors
    found = 0 if regressors is None else regressors.shape[1]
    if regressors is None or found != n_regressors:
        raise ValueError(
            f"this emission takes {n_regressors} regressors, but x has {found}. Pass "
            f"{n_regressors} columns of regressors to fh.Sequences(x, regressors=...), or to "
            "model.sample(lengths, regressors=...)"
        )
    return regressors


def _table(sequences: PackedSequences, n_lags: int, n_regressors: int) -> Array:
    values, regressors = sequences.values, checked_regressors(sequences, n_regressors)
    n, d = values.shape
    shape = n, d * (1 + n_lags) + n_regressors
    table = allocate("an array of observations, lags and regressors", shape)
    table[:, :d], table[:, d * (1 + n_lags) :] = values, regressors
    for lag in range(1, n_lags + 1):
        table[lag:, lag * d : (lag + 1) * d] = values[: max(n - lag, 0)]
    table[first_steps(sequences, n_lags)] = np.nan
    if np.isnan(values.min(initial=0)) or np.isnan(regressors.min(initial=0)):
        table[np.isnan(table[:, d:]).any(1)] = np.nan
    return table


def scored_inputs(sequences: PackedSequences, lags: int) -> Array:
    """Call `with_predictors` for all regressors, and raise an error if no row is usable."""
    n_regressors = 0 if sequences.regressors is None else sequences.regressors.shape[1]
    if lags < sequences.lengths.max(initial=0):
        x = with_predictors(sequences, lags, n_regressors)
        if not np.isnan(x[:, : sequences.values.shape[1]]).all():
            return x
    needs, remedies = [], []
    if lags:
        needs.append(f"its lags (lags={lags})")
        remedies.append("Use fewer lags.")
    if n_regressors:
        needs.append("a value of every regressor")
        remedies.append("Omit the regressors that have missing values, or impute those values.")
    if not needs:
        raise ValueError("x has no observed value. Pass data that is not all missing (NaN)")
    raise ValueError(
        f"no step of x has an observed value together with {' and '.join(needs)}. "
        + " ".join(remedies).removesuffix(".")
    )


def checked_predictors(predictors: ArrayLike | None, shape: tuple[int, int]) -> Array:
    """Check the argument `predictors` of an emission's `sample`."""
    given = np.empty((shape[0], 0)) if predictors is None else numbers("predictors", predictors)
    if given.shape != shape:
        raise ValueError(
            f"predictors must have the shape {shape}, not {given.shape}. To draw whole "
            "sequences, use model.sample"
        )
    return given


def complete_regressors(paths: PackedSequences, n_regressors: int) -> Array:
    """Return the regressors, with each missing value replaced by the mean of its column.

    A sample must have an observation at every step, so no step can be omitted.
    """
    regressors = checked_regressors(paths, n_regressors).astype(np.float64)
    is_missing = np.isnan(regressors)
    means = np.nansum(regressors, 0) / np.maximum((~is_missing).sum(0), 1)
    return np.where(is_missing, means, regressors)


def coded_draws(emission: Any, drawn: Any) -> Array:
    """Return a result of `emission.sample` as floats (T, D), with symbols as their codes."""
    d = emission.n_features
    if any(emission.alphabets):
        drawn = as_packed(drawn, None, Schema(d, alphabets=emission.alphabets)).as_floats().copy()
    return np.asarray(drawn, np.float64).reshape(-1, d)


def draw_with_predictors(
    emission: Any, paths: PackedSequences, rng: np.random.Generator, recent: Array | float = 0.0
) -> Array:
    """Draw whole sequences, with one call of `emission.sample` for each time step.

    `recent` supplies the lags that precede the start of a sequence, most recent first.
    """
    states, regressors = paths.values[:, 0], complete_regressors(paths, emission.n_regressors)
    if not emission.n_lags:
        return np.asarray(emission.sample(states, rng, regressors))
    d, order = emission.n_features, np.argsort(-paths.lengths, kind="stable")
    begins, lengths = paths.begins[order], paths.lengths[order]
    has_names = any(emission.alphabets)
    x = np.empty((len(states), d), object if has_names else np.float64)
    lags = np.full((len(paths), emission.n_lags * d), recent)
    for step in range(lengths.max(initial=0)):
        rows = begins[: np.searchsorted(-lengths, -step)] + step
        lags = lags[: len(rows)]
        drawn = emission.sample(states[rows], rng, np.hstack([lags, regressors[rows]]))
        x[rows] = np.reshape(drawn, (len(rows), d))
        lags = np.hstack([coded_draws(emission, drawn) if has_names else x[rows], lags[:, :-d]])
    return x[:, 0] if emission.takes_symbols else x
