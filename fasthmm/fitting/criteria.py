"""AIC and BIC."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ..data.checks import Array
from ..data.sources import Batch, Source
from ..inference import Model
from ..inference.answers import batch_scores
from .mstep import MStep


class Criteria(NamedTuple):
    log_likelihood: float
    n_parameters: int
    n_scored: float

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        if not self.n_scored:
            raise ValueError(
                "BIC is undefined, because no time step contributes to the likelihood: at every "
                "step the observation, a lag or a regressor is missing"
            )
        return self.n_parameters * math.log(self.n_scored) - 2 * self.log_likelihood


def scored_steps(model: Model, batch: Batch) -> Array:
    """For each sequence, its weight times the number of steps with a scored observation."""
    sequences, emission = batch.sequences, model.emission
    inputs, counts = emission._inputs(sequences), sequences.lengths.astype(float)
    # Without lags, only a step whose first value is missing can be unscored.
    (blank,) = (
        emission._is_unscored(inputs) if emission.n_lags else np.isnan(inputs[:, 0])
    ).nonzero()
    if len(blank):
        blank = blank[emission._is_unscored(inputs[blank])]
        np.subtract.at(counts, sequences.begins.searchsorted(blank, "right") - 1, 1)
    return counts if batch.weights is None else counts * batch.weights


def count_scored(model: Model, batch: Batch) -> float:
    return float(scored_steps(model, batch).sum())


def _score(model: Model, index: int, batch: Batch) -> tuple[float, float]:
    if batch.weights is not None or batch.labels is not None:
        raise ValueError("AIC and BIC take no weights or labels. Pass the data without them")
    return float(batch_scores(model, index, batch).sum()), count_scored(model, batch)


def criteria(model: Model, source: Source) -> Criteria:
    log_likelihood, n_scored = source.sum(partial(_score, model), model.schema)
    if not n_scored:
        raise ValueError("x has no observations, so AIC and BIC cannot be computed")
    return Criteria(log_likelihood, MStep().count_free(model), n_scored)
