"""The order of the states in the result of `fh.fit`."""

from functools import partial

import numpy as np

from ...data.checks import Array
from ...data.sources import Batch
from ...emissions import Emission
from ...engine import Annotations, Task
from ...inference import Model
from ...inference.naming import can_reorder
from ...inference.portions import Portion, each_portion
from ...parameters.declaration import leaves
from ..outcome import Outcome
from .design import Design


def _first_column(model: Model, index: int, batch: Batch) -> Array:
    """(2, K): each state's expected count of observed values in column 0, and their sum."""

    def job(portion: Portion) -> Array:
        weights = None if batch.weights is None else batch.weights[portion.which]
        posteriors = portion.run(Task.POSTERIORS, annotations=Annotations(weights)).table
        values = batch.sequences.values[portion.rows, 0]
        is_seen = ~np.isnan(values)
        return np.stack([is_seen, np.where(is_seen, values, 0)]) @ np.nan_to_num(posteriors)

    return sum(each_portion(model, batch.sequences, job), np.zeros((2, model.n_states)))


def _keys(emission: Emission, visits: Array) -> Array | None:
    """Sort keys for the states: the mean of the first column, or for symbols, -visits.

    Returns None if the family does not know its means.
    """
    keys = emission._state_means()
    if keys is None and leaves(emission)[0].takes_symbols:
        return -visits
    return keys


def ordered(outcome: Outcome, design: Design) -> Outcome:
    """The outcome with its states sorted, unless the design or labels fix their order."""
    model, size = outcome.model, outcome.source.size
    if design.left_right or design.given is not None or (size is not None and size.labelled):
        return outcome
    if not model.is_declared:
        return outcome  # Undeclared parameters cannot be reordered.
    if (keys := _keys(model.emission, outcome.counts[2])) is None:
        counts, totals = outcome.source.sum(partial(_first_column, model), model.schema)
        keys = totals / np.maximum(counts, 1e-300)
    order = keys.argsort(kind="stable")
    if order.tolist() == list(range(len(order))) or not can_reorder(model, order):
        return outcome
    if not outcome.m_step.entries.are_alike_in(model, order):
        return outcome
    return outcome.reordered(order)
