"""The E-step."""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from ..data.checks import Array
from ..data.merging import merged
from ..data.sources import Batch, Source
from ..emissions.base import where_predicted
from ..engine import Annotations, Density, GivenTransitions, Task, Trellis
from ..statistics import Statistics
from .counting import counted, is_worth_counting
from .model import Model
from .portions import Portion, each_portion, model_inputs

Summarise = Callable[[Array, Array], Any]
"""A function of rows and posteriors, to be called in place of a user's `Emission.statistics`."""


def e_step(model: Model, source: Source, summarise: Summarise | None = None) -> Statistics:
    """The expected counts of all the data."""
    if isinstance(source, Batch):  # This saves a small fit the overhead of `Source.sum`.
        return _of_batch(model, 0, source, summarise)
    return source.sum(partial(_of_batch, model, summarise=summarise), model.schema)


def _of_batch(model: Model, index: int, batch: Batch, summarise: Summarise | None) -> Statistics:
    if is_worth_counting(model, batch) and (statistics := counted(model, batch)):
        return statistics
    if model.is_compiled:
        return _statistics(batch, Portion(model, model_inputs(model, batch.sequences)))
    return reduce(
        add, each_portion(model, batch.sequences, partial(_statistics, batch, summarise=summarise))
    )


def _statistics(batch: Batch, portion: Portion, summarise: Summarise | None = None) -> Statistics:
    emission, transitions = portion.model.emission, portion.model.transitions
    weights = None if batch.weights is None else batch.weights[portion.which]
    labels = None if batch.labels is None else batch.labels[portion.rows]
    task = Task.COUNTS if emission._is_compiled else Task.POSTERIORS_AND_COUNTS
    annotations = Annotations(weights, labels)
    outcome = portion.run(task, annotations=annotations)
    scores, counts = outcome.scores, outcome.counts
    if weights is not None:
        scores = np.where(weights > 0, scores, 0.0) * weights
    portion.refuse_impossible(scores, annotations=annotations)
    assert counts is not None

    def recount(densities: tuple[Density, ...]) -> Any:
        trellis = Trellis(portion.model.trellis().markov, lambda plain: densities)
        given = GivenTransitions(portion.step_transitions)
        again = trellis.run(
            task, portion.evidence, annotations=annotations, transitions=given
        ).counts
        return again and again.sums

    if emission._is_compiled:
        emitted = emission._from_sums(counts.sums, recount)
    else:
        x = portion.inputs.as_floats()
        posteriors = where_predicted(emission, x, outcome.table)
        summarise = summarise or emission.statistics
        emitted = reduce(merged, (summarise(x[at], posteriors[at]) for at in portion.calls))

    if transitions._is_compiled:
        moved = transitions._from_counts(counts, batch)
        arrivals = transitions._arrivals(counts)
    else:
        pairs = _pairs(portion, weights, labels)
        moved, arrivals = transitions.statistics(portion.move_covariates, pairs), pairs.sum((0, 1))
    total, start, end = float(np.add.reduce(scores)), counts.start, counts.end
    if len(start) != transitions.n_states:
        start, end = map(portion.model.trellis().markov.visible, (start, end))
    return Statistics(total, start, moved, end, emitted, start + arrivals)


def _pairs(portion: Portion, weights: Array | None, labels: Array | None) -> Array:
    pairs = portion.run(Task.PAIRS, annotations=Annotations(labels=labels)).table
    if weights is None:
        return pairs
    factors = weights.repeat(portion.inputs.n_moves())[:, None, None]
    return np.where(factors > 0, pairs, 0.0) * factors  # one of weight 0 may be impossible
