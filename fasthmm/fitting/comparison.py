"""Comparing fitted models on the time steps that all of them score."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..data.checks import Array
from ..data.packed import PackedSequences
from ..data.reading import as_packed
from ..data.sources import Batch, IgnoringLabels, Source
from ..data.types import Data, Lengths
from ..inference import Model
from ..inference.answers import step_scores
from .criteria import Criteria, count_scored
from .diagnosis import warn
from .printing import aligned, log_likelihood_text
from .result import Fit


class Comparison(dict[str, Array]):
    """The result of `fh.compare`: a dict of columns, which prints as a table."""

    names: Sequence[object] = ()
    n_observations = 0

    def __repr__(self) -> str:
        text, rows = partial(log_likelihood_text, n_observations=self.n_observations), [["", *self]]
        for name, total, n_parameters, aic, bic in zip(self.names, *self.values()):
            rows.append([str(name), text(total), str(n_parameters), text(aic), text(bic)])
        note = f"All models are evaluated on the same {self.n_observations:,} time steps."
        return f"{aligned(rows)}\n{note}"


def compare(
    fits: Sequence[Fit[Any]] | Mapping[Any, Fit[Any]], x: Data, lengths: Lengths = None
) -> Comparison:
    """Compare fitted models by log-likelihood, AIC and BIC, for model selection.

    All models are evaluated on the same time steps. If a lag or a regressor is unknown at some
    step, that step does not contribute to the likelihood (it is not scored). The `aic` and `bic` of
    fits with different lags or regressors are therefore not comparable. This function uses only the
    steps that contribute to the likelihood of every model.

    Parameters
    ----------
    fits : a list of `Fit` objects, or a dict of them by name. All must model the same columns
    x, lengths : the data, as for `HMM.fit`. If the models use different covariates or regressors,
        `x` must contain all of them as named columns

    Returns
    -------
    A dict with the keys "log_likelihood", "n_parameters", "aic" and "bic". Each value is an array
    with one entry for each fit. The dict prints as a table. A lower AIC or BIC is better.

    Examples
    --------
    >>> x = [0, 2, 1, 30, 28, 31, 1, 0]
    >>> int(fh.compare([fh.fit(x, k, fh.Poisson, seed=0) for k in (1, 2)], x)["bic"].argmin())
    1
    """
    if isinstance(fits, Fit):
        raise TypeError("fits must be a list of fits, not a single Fit. Pass [fit]")
    named = dict(fits if isinstance(fits, Mapping) else enumerate(fits))
    if not named or not all(isinstance(fit, Fit) for fit in named.values()):
        raise TypeError("fits must contain one or more results of fh.fit or model.fit")
    models = [fit._core for fit in named.values()]
    columns = [model.headers.columns for model in models if model.headers.columns]
    if len({model.schema.width for model in models}) > 1 or len({*map(frozenset, columns)}) > 1:
        raise ValueError(
            "the fits model different columns, so their likelihoods are not comparable. Fit every "
            "model to the same columns"
        )

    if isinstance(x, Source):
        if len({model.schema._replace(n_states=0, names=None) for model in models}) > 1:
            raise ValueError(
                "the models use different inputs, such as covariates or regressors, so x must be "
                "in memory. Pass an array or a table instead of Batches"
            )
        job = IgnoringLabels(_of_batch, models)
        totals, _, n = x.alone(lengths=lengths).sum(job, models[0].schema)
    else:
        packed = [as_packed(x, lengths, model.schema) for model in models]
        totals, wholes, n = _totals(models, packed)
        for (name, fit), whole, sequences in zip(named.items(), wholes, packed) if n else ():
            _warn_of_other_data(name, fit, whole, sequences)
    if not n:
        raise ValueError(
            "x has no time step that contributes to the likelihood of every model. Check that x is "
            "not empty, that its sequences are longer than the lags, and that its values are not "
            "all missing"
        )
    each = [Criteria(total, fit.n_parameters, n) for total, fit in zip(totals, named.values())]
    names = "log_likelihood", "n_parameters", "aic", "bic"
    result = Comparison({name: np.array([getattr(own, name) for own in each]) for name in names})
    result.names, result.n_observations = list(named), n
    return result


def _warn_of_other_data(
    name: object, fit: Fit[Any], log_likelihood: float, sequences: PackedSequences
) -> None:
    """Warn if the data has the size of the fit's data, but gives another log-likelihood.

    Data of another size is probably a deliberate test set, so it causes no warning.
    """
    if math.isclose(log_likelihood, fit.log_likelihood, rel_tol=1e-7, abs_tol=1e-6):
        return
    if count_scored(fit._core, Batch(sequences, None, None)) == fit.n_observations:
        warn(
            f"fit {name!r} has the log-likelihood {fit.log_likelihood:.7g}, but the log-likelihood "
            f"of x under its model is {log_likelihood:.7g}. Unless that fit used labels or "
            "weights, x differs from the data that it was fitted to. Use the same units for all "
            "fits, and pass covariates and regressors as named columns of a table"
        )


def _of_batch(models: list[Model], index: int, batch: Batch) -> tuple[Array, Array, int]:
    return _totals(models, [batch.sequences] * len(models))


def _totals(models: list[Model], each: list[PackedSequences]) -> tuple[Array, Array, int]:
    """The log-likelihoods of the common steps and of all steps, and the number of common steps.

    A step is common if every model scores it.
    """
    is_scored = [own.in_given_order(_scored_values(model, own)) for model, own in zip(models, each)]
    n_values = np.sum(is_scored, axis=2)
    is_common = (n_values == n_values.max(0)).all(0) & (n_values[0] > 0)
    scores = (own.in_given_order(step_scores(model, own)) for model, own in zip(models, each))
    common, whole = np.array([(own[is_common].sum(), own.sum()) for own in scores]).T
    return common, whole, int(is_common.sum())


def _scored_values(model: Model, sequences: PackedSequences) -> Array:
    """(T, D): which values enter the likelihood. Each factor of an emission has its own lags."""
    x = model.emission._inputs(sequences)
    return np.hstack(
        [
            ~np.isnan(x[:, at][:, : factor.n_features]) & ~factor._is_unscored(x[:, at])[:, None]
            for factor, at in model.emission._factors()
        ]
    )
