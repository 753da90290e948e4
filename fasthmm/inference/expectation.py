"""The E-step."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from ..data.checks import Array
from ..data.merging import merged
from ..data.sources import Batch, Source
from ..emissions.base import Emission, where_predicted
from ..engine import Annotations, Counts, Density, GivenTransitions, Task, Trellis
from ..parameters import WeightedRows
from ..parameters.declaration import replaces
from ..statistics import Statistics
from .counting import counted, is_worth_counting
from .inputs import first_covariates, model_inputs, with_empty_covariates
from .model import Model
from .portions import Portion, each_portion

Summarise = Callable[[Array, Array], Any]
"""A function of rows and posteriors, to be called in place of a user's `Emission.statistics`."""


def e_step(model: Model, source: Source, summarise: Summarise | None = None) -> Statistics:
    """Return the expected sufficient statistics of all the data."""
    if isinstance(source, Batch):  # This saves a small fit the overhead of `Source.sum`.
        return _of_batch(model, 0, source, summarise)
    return source.sum(partial(_of_batch, model, summarise=summarise), model.schema)


def _of_batch(model: Model, index: int, batch: Batch, summarise: Summarise | None) -> Statistics:
    if not len(batch.sequences.values):
        batch = Batch(with_empty_covariates(model, batch.sequences), batch.weights, batch.labels)
    if is_worth_counting(model, batch) and (statistics := counted(model, batch)):
        return statistics
    if not model.is_compiled:
        job = partial(_of_portion, batch, summarise=summarise)
        return reduce(add, each_portion(model, batch.sequences, job))
    if _is_one_bare_sequence(batch) and (shortcut := model.shortcut(Task.COUNTS)):
        score, counts = shortcut.count(batch.sequences.values)
        if counts and score > -math.inf:
            emitted = model.emission._from_sums(counts.sums, partial(_recount, batch, model))
            return _assembled(model, score, counts, *_transitions(model, counts, batch), emitted)
    return _of_portion(batch, Portion(model, model_inputs(model, batch.sequences)))


def _is_one_bare_sequence(batch: Batch) -> bool:
    """Whether the batch is a single sequence with no weights and no labels."""
    lengths, is_bare = batch.sequences.lengths, batch.weights is None and batch.labels is None
    return is_bare and len(lengths) == 1 and lengths.item() == len(batch.sequences.values)


def _of_portion(batch: Batch, portion: Portion, summarise: Summarise | None = None) -> Statistics:
    """Return the E-step's statistics for one portion of a batch."""
    model, emission = portion.model, portion.model.emission
    weights, labels = annotations = _annotations(batch, portion)
    task = Task.POSTERIORS_AND_COUNTS if model.reads_tables else Task.COUNTS
    outcome = portion.run(task, annotations=annotations)
    scores, counts = outcome.scores, outcome.counts
    if weights is not None:
        scores = np.where(weights > 0, scores, 0.0) * weights
    portion.refuse_impossible(scores, annotations=annotations)
    assert counts is not None

    if not model.reads_tables:
        emitted = emission._from_sums(counts.sums, partial(_recount, batch, model, portion=portion))
    else:
        emitted = reduce(merged, _of_own_family(portion, outcome.table, summarise))

    if model.transitions._is_compiled:
        transition_stats, arrivals = _transitions(model, counts, batch)
    else:
        pairs = _pairs(portion, weights, labels)
        transition_stats = model.transitions.statistics(portion.transition_covariates, pairs)
        arrivals = pairs.sum((0, 1))
    total = float(np.add.reduce(scores))
    found = _assembled(model, total, counts, transition_stats, arrivals, emitted)
    if not model.start.n_covariates:
        return found
    rows, covariates = first_covariates(model, portion.inputs)
    return replace(found, of_start=model.start.statistics(covariates, outcome.table[rows]))


def _of_own_family(portion: Portion, gamma: Array, summarise: Summarise | None) -> Iterator[Any]:
    """Yield the statistics of a user's family, for each slice of rows in `portion.calls`."""
    emission, x = portion.model.emission, portion.inputs.as_floats()
    posteriors = where_predicted(emission, x, gamma)
    for at in portion.calls:
        found = (summarise or emission.statistics)(x[at], posteriors[at])
        is_default = not (summarise or replaces(type(emission), Emission, "statistics"))
        if is_default and isinstance(found, WeightedRows):
            found = found.with_terms(portion.evidence.values[at, : emission.n_states], emission)
        yield found


def _annotations(batch: Batch, portion: Portion) -> Annotations:
    weights = None if batch.weights is None else batch.weights[portion.which]
    return Annotations(weights, None if batch.labels is None else batch.labels[portion.rows])


def _recount(
    batch: Batch, model: Model, densities: tuple[Density, ...], portion: Portion | None = None
) -> Array:
    """Repeat the E-step with `densities` in place of the emission's, and return their sums."""
    portion = portion or Portion(model, batch.sequences)
    trellis = Trellis(model.trellis().markov, lambda plain: densities)
    counts = trellis.run(
        Task.COUNTS,
        portion.evidence,
        annotations=_annotations(batch, portion),
        transitions=GivenTransitions(portion.step_transitions),
    ).counts
    assert counts is not None
    return counts.sums


def _transitions(model: Model, counts: Counts, batch: Batch) -> tuple[Any, Array]:
    """Return the statistics of compiled transitions, and the expected arrivals in each state."""
    return model.transitions._from_counts(counts, batch), model.transitions._arrivals(counts)


def _assembled(
    model: Model, total: float, counts: Counts, transition_stats: Any, arrivals: Array, emitted: Any
) -> Statistics:
    """Build the `Statistics`. An expanded chain's start and end counts are summed to K states."""
    start, end = counts.start, counts.end
    if len(start) != model.n_states:
        start, end = map(model.trellis().markov.visible, (start, end))
    return Statistics(total, start, transition_stats, end, emitted, start + arrivals)


def _pairs(portion: Portion, weights: Array | None, labels: Array | None) -> Array:
    """Return xi for each transition, (n, K, K), multiplied by its sequence's weight."""
    pairs = portion.run(Task.PAIRS, annotations=Annotations(labels=labels)).table
    if weights is None:
        return pairs
    factors = weights.repeat(portion.inputs.n_transitions())[:, None, None]
    # A sequence of weight 0 may be impossible, so its xi is masked and not just multiplied by 0.
    return np.where(factors > 0, pairs, 0.0) * factors
