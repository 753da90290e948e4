"""Drawing observations that depend on regressors, or on the observations before them."""

from typing import Any

import numpy as np

from ..data.checks import Array
from ..data.packed import PackedSequences
from ..kernels.families import regression
from .inputs import checked_regressors, first_steps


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


def add_lags(
    x: Array,
    coefficients: Array,
    lags: int,
    paths: PackedSequences,
    regressors: Array,
    real: Array | None,
) -> None:
    """Complete a regression's sample `x`, which has every term but those of the lags.

    With `real` data, each sequence copies its first `lags` values from that. Otherwise the lags
    before its start are the fixed point of its first state's autoregression, at the mean of the
    regressors. A missing `real` value is replaced by the fixed point of its own step's state.
    """
    d, states = x.shape[1], np.ascontiguousarray(paths.values[:, 0], np.intp)
    slopes = coefficients[..., 1 : 1 + lags * d].reshape(-1, d, lags, d)
    drifts = coefficients[..., 0] + coefficients[..., 1 + lags * d :] @ regressors.mean(0)
    levels = (np.linalg.pinv(np.eye(d) - slopes.sum(2)) @ drifts[..., None])[..., 0]
    if real is not None:
        rows = first_steps(paths, lags)
        x[rows] = np.where(np.isnan(real[rows]), levels[states[rows]], real[rows])
    lengths, n_given = np.ascontiguousarray(paths.lengths, np.intp), 0 if real is None else lags
    flat = slopes.ravel(), d, lags, n_given, lengths, states, levels.ravel(), x.ravel()
    regression.add_lags(*flat)
