"""The warning about observations that are not scored, because a lag or regressor is unknown."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..data.checks import Array
from ..data.sources import Batch, Source
from ..emissions import Emission
from ..emissions.independent import slices
from ..emissions.inputs import first_steps
from ..inference import Model

# The fractions of the observed steps that may go unscored without a warning.
_MOST_LOST_TO_GAPS = 0.1
_MOST_LOST_AT_STARTS = 0.25


def _lost_steps(emission: Emission, batch: Batch) -> Array:
    """Weighted counts of steps, (parts, 3, sequences), for the emission's independent parts.

    The three counts are of the observed steps, of those that are unscored because their lags lie
    before the sequence, and of those that are unscored because a lag or regressor is missing.
    """
    sequences, factors = batch.sequences, emission._factors()
    inputs, is_missing = emission._inputs(sequences), np.isnan(sequences.values)
    owners = np.arange(len(sequences)).repeat(sequences.lengths)
    counts = np.empty((len(factors), 3, len(sequences)))
    features = slices(factor.n_features for factor, _ in factors)
    for of_part, (factor, columns), observations in zip(counts, factors, features):
        is_observed = ~is_missing[:, observations].all(1)
        is_lost = is_observed & factor._is_unscored(inputs[:, columns])
        is_early = np.zeros(len(owners), bool)
        is_early[first_steps(sequences, factor.n_lags)] = True
        kinds = is_observed, is_lost & is_early, is_lost & ~is_early
        of_part[:] = [np.bincount(owners[chosen], minlength=len(sequences)) for chosen in kinds]
    return counts if batch.weights is None else counts * batch.weights


def _loses_much(counts: Array, n_lags: int) -> Array:
    """Whether a warning is due, for counts whose second axis is that of `_lost_steps`.

    The first steps of a single sequence never cause a warning, since any model with lags loses
    them.
    """
    observed, at_starts, to_gaps = counts.swapaxes(0, 1)
    most_at_starts = np.maximum(_MOST_LOST_AT_STARTS * observed, n_lags)
    return np.asarray((to_gaps > _MOST_LOST_TO_GAPS * observed) | (at_starts > most_at_starts))


def _message(counts: Array, n_lags: int) -> str:
    """The warning about the first part that loses too many steps, from counts (parts, 3)."""
    part = int(_loses_much(counts, n_lags).argmax())
    observed, at_starts, to_gaps = counts[part]
    if to_gaps > at_starts:
        cause = "one of their lags or regressors is missing"
        advice = "Use fewer lags, remove regressors that have missing values, or impute the values"
    else:
        cause, advice = "their lags lie before the start of their sequence", "Use fewer lags"
    by_part = f" by part {part} of the emission" if len(counts) > 1 else ""
    return (
        f"some observed steps are not scored{by_part}: {(at_starts + to_gaps) / observed:.0%} of "
        f"the observed steps do not contribute to the likelihood, mostly because {cause}. "
        f"{advice}. Compare likelihoods, AIC and BIC only between models that score the same "
        "steps, as fh.compare does"
    )


def _total(emission: Emission, index: int, batch: Batch) -> Array:
    return _lost_steps(emission, batch).sum(2)


def unscored_concerns(model: Model, source: Source) -> Iterator[str]:
    """The warning, if one is due. With lags or regressors, it takes a pass over the data."""
    emission = model.emission
    if emission.n_lags or emission.n_regressors:
        counts = source.sum(partial(_total, emission), model.schema)
        if _loses_much(counts, emission.n_lags).any():
            yield _message(counts, emission.n_lags)


def unscored_concerns_of_each(model: Model, batch: Batch, per_series: int) -> dict[int, str]:
    """The warnings that are due, by the number of each series of `per_series` sequences."""
    emission = model.emission
    if not (emission.n_lags or emission.n_regressors):
        return {}
    counts = _lost_steps(emission, batch)
    counts = counts.reshape(len(counts), 3, -1, per_series).sum(3)
    due = np.flatnonzero(_loses_much(counts, emission.n_lags).any(0)).tolist()
    return {n: _message(counts[:, :, n], emission.n_lags) for n in due}
