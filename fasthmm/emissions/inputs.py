"""Tables in which each observation is followed by its predictors: its lags and regressors."""

from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, numbers, read_only
from ..data.limits import allocate
from ..data.packed import PackedSequences

_tables: WeakKeyDictionary[PackedSequences, dict[Hashable, Array]] = WeakKeyDictionary()


def cached_table(sequences: PackedSequences, key: Hashable, make: Callable[[], Array]) -> Array:
    """The table that `make` returns, cached under `key` for as long as `sequences` lives."""
    known = _tables.setdefault(sequences, {})
    if key not in known:
        known[key] = read_only(make())
    return known[key]


def with_predictors(sequences: PackedSequences, n_lags: int, n_regressors: int) -> Array:
    """Rows of the observation, each lag and the regressors.

    Where a predictor is missing, or lies before its sequence, the whole row is NaN.
    """
    key = n_lags, n_regressors
    return cached_table(sequences, key, lambda: _table(sequences, n_lags, n_regressors))


def first_steps(sequences: PackedSequences, n: int) -> Array:
    """The rows of each sequence's first n steps."""
    steps = np.arange(min(n, sequences.lengths.max(initial=0)))
    return (sequences.begins[:, None] + steps)[steps < sequences.lengths[:, None]]


def checked_regressors(sequences: PackedSequences, n_regressors: int) -> Array:
    if not n_regressors:
        return np.empty((len(sequences.values), 0))
    regressors = sequences.regressors
    found = 0 if regressors is None else regressors.shape[1]
    if regressors is None or found != n_regressors:
        raise ValueError(
            f"this emission takes {n_regressors} regressors, but x has {found}: pass "
            f"fh.Sequences(x, regressors=...), or model.sample(lengths, regressors=...), with "
            f"{n_regressors} columns of them"
        )
    return regressors


def _table(sequences: PackedSequences, n_lags: int, n_regressors: int) -> Array:
    values, regressors = sequences.values, checked_regressors(sequences, n_regressors)
    n, d = values.shape
    table = allocate("the steps with their predictors", (n, d * (1 + n_lags) + n_regressors))
    table[:, :d], table[:, d * (1 + n_lags) :] = values, regressors
    for lag in range(1, n_lags + 1):
        table[lag:, lag * d : (lag + 1) * d] = values[: max(n - lag, 0)]
    table[first_steps(sequences, n_lags)] = np.nan
    if np.isnan(values.min(initial=0)) or np.isnan(regressors.min(initial=0)):
        table[np.isnan(table[:, d:]).any(1)] = np.nan
    return table


def scored_inputs(sequences: PackedSequences, lags: int) -> Array:
    """The rows `with_predictors`, for all the regressors. It raises if none can be scored."""
    n_regressors = 0 if sequences.regressors is None else sequences.regressors.shape[1]
    if lags < sequences.lengths.max(initial=0):
        x = with_predictors(sequences, lags, n_regressors)
        if not np.isnan(x[:, : sequences.values.shape[1]]).all():
            return x
    raise ValueError(
        f"no step of x has a value with all of its {lags} lags and {n_regressors} regressors. "
        "Take fewer lags, or leave out the regressors that are missing"
    )


def checked_predictors(predictors: ArrayLike | None, shape: tuple[int, int]) -> Array:
    """The argument of an emission's `sample`."""
    given = np.empty((shape[0], 0)) if predictors is None else numbers("predictors", predictors)
    if given.shape != shape:
        raise ValueError(
            f"predictors must have the shape {shape}, not {given.shape}. For whole sequences, "
            "use model.sample"
        )
    return given


def complete_regressors(paths: PackedSequences, n_regressors: int) -> Array:
    """The regressors, with each missing one set to its column's mean.

    A sample must have an observation at every step, so no step can be left out.
    """
    regressors = checked_regressors(paths, n_regressors).astype(np.float64)
    is_missing = np.isnan(regressors)
    means = np.nansum(regressors, 0) / np.maximum((~is_missing).sum(0), 1)
    return np.where(is_missing, means, regressors)


def draw_with_predictors(
    emission: Any, paths: PackedSequences, rng: np.random.Generator, recent: Array | float = 0.0
) -> Array:
    """Draw whole sequences with `emission.sample`, one time step of all of them in each call.

    Lags that lie before the start of a sequence are `recent`, latest first.
    """
    states, regressors = paths.values[:, 0], complete_regressors(paths, emission.n_regressors)
    if not emission.n_lags:
        return np.asarray(emission.sample(states, rng, regressors))
    d, order = emission.n_features, np.argsort(-paths.lengths, kind="stable")
    begins, lengths = paths.begins[order], paths.lengths[order]
    x, lags = np.empty((len(states), d)), np.full((len(paths), emission.n_lags * d), recent)
    for step in range(lengths.max(initial=0)):
        rows = begins[: np.searchsorted(-lengths, -step)] + step
        lags = lags[: len(rows)]
        drawn = emission.sample(states[rows], rng, np.hstack([lags, regressors[rows]]))
        x[rows] = np.reshape(drawn, (len(rows), d))
        lags = np.hstack([x[rows], lags[:, :-d]])
    return x[:, 0] if emission.takes_symbols else x
