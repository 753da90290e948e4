"""Comparing fitted models on the steps that all of them score."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..data.checks import Array
from ..data.packed import PackedSequences
from ..data.reading import as_packed
from ..data.sources import Batch, Source
from ..data.types import Data, Lengths
from ..inference import Model
from ..inference.answers import step_scores
from .criteria import Criteria, criteria
from .diagnosis import warn
from .printing import aligned, log_likelihood_text
from .result import Fit


class Comparison(dict[str, Array]):
    """The columns of `fh.compare`. It prints as a table."""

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
    """The log-likelihood, AIC and BIC of some fits, on the steps that all of them score.

    Models with different lags score different steps, so their own criteria cannot be compared.

    Parameters
    ----------
    fits : a list of fits to the same columns, or a dict of them by name
    x, lengths : the data, as for `HMM.fit`. Every fit is scored on it, so if they read different
        covariates or regressors, it must have all of those under their names

    Returns
    -------
    A dict of the columns "log_likelihood", "n_parameters", "aic" and "bic", with a row for each
    fit. It prints as a table.

    Examples
    --------
    >>> x = [0, 2, 1, 30, 28, 31, 1, 0]
    >>> int(fh.compare([fh.fit(x, k, fh.Poisson, seed=0) for k in (1, 2)], x)["bic"].argmin())
    1
    """
    if isinstance(fits, Fit):
        raise TypeError("fits must be a list of fits: pass [fit] for one")
    named = dict(fits if isinstance(fits, Mapping) else enumerate(fits))
    if not named or not all(isinstance(fit, Fit) for fit in named.values()):
        raise TypeError("fits must hold one or more results of fh.fit or model.fit")
    models = [fit._core for fit in named.values()]
    columns = [model.headers.columns for model in models if model.headers.columns]
    if len({model.schema.width for model in models}) > 1 or len({*map(frozenset, columns)}) > 1:
        raise ValueError(
            "the fits are to different columns, so their likelihoods are not comparable"
        )

    if isinstance(x, Source):
        if len({model.schema._replace(n_states=0, names=None) for model in models}) > 1:
            raise ValueError(
                "the models read different inputs, so x must be in memory, not Batches"
            )
        totals, n = x.alone(lengths=lengths).sum(partial(_of_batch, models), models[0].schema)
    else:
        packed = [as_packed(x, lengths, model.schema) for model in models]
        for (name, fit), sequences in zip(named.items(), packed):
            _warn_of_other_data(name, fit, Batch(sequences, None, None))
        totals, n = _totals(models, packed)
    if not n:
        raise ValueError("x has no step that all the models score")
    each = [Criteria(total, fit.n_parameters, n) for total, fit in zip(totals, named.values())]
    names = "log_likelihood", "n_parameters", "aic", "bic"
    result = Comparison({name: np.array([getattr(own, name) for own in each]) for name in names})
    result.names, result.n_observations = list(named), n
    return result


def _warn_of_other_data(name: object, fit: Fit[Any], batch: Batch) -> None:
    """Data of another size is deliberate, but other values of the same size seldom are."""
    found = criteria(fit._core, batch)
    is_other = not math.isclose(
        found.log_likelihood, fit.log_likelihood, rel_tol=1e-7, abs_tol=1e-6
    )
    if is_other and found.n_scored == fit.n_observations:
        warn(
            f"fit {name!r} has the log-likelihood {fit.log_likelihood:.7g}, but on x it has "
            f"{found.log_likelihood:.7g}. Barring labels or weights, x is other data: use the "
            "same units, and give covariates and regressors their names in a table"
        )


def _of_batch(models: list[Model], index: int, batch: Batch) -> tuple[Array, int]:
    return _totals(models, [batch.sequences] * len(models))


def _totals(models: list[Model], each: list[PackedSequences]) -> tuple[Array, int]:
    """Each model's log-likelihood of the steps that all score, and the number of those."""
    is_scored = [own.in_given_order(_scored_values(model, own)) for model, own in zip(models, each)]
    n_values = np.sum(is_scored, axis=2)
    is_common = (n_values == n_values.max(0)).all(0) & (n_values[0] > 0)
    scores = (own.in_given_order(step_scores(model, own)) for model, own in zip(models, each))
    return np.array([own[is_common].sum() for own in scores]), int(is_common.sum())


def _scored_values(model: Model, sequences: PackedSequences) -> Array:
    """(T, D): which values enter the likelihood. Each factor of an emission has its own lags."""
    x = model.emission._inputs(sequences)
    return np.hstack(
        [
            ~np.isnan(x[:, at][:, : factor.n_features]) & ~factor._is_unscored(x[:, at])[:, None]
            for factor, at in model.emission._factors()
        ]
    )
