"""Simulating data with the layout of the real data, for the parametric bootstrap."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from ...data.checks import Array
from ...data.limits import require_room
from ...data.packed import Form, PackedSequences
from ...data.schema import Schema
from ...data.sources import Batch, Source
from ...emissions.precomputed import Precomputed
from ...inference import Model
from ...inference.sampling import simulate
from ...inference.walking import walk_to_ends

T = TypeVar("T")


def n_copies(batch: Batch) -> Array:
    """How often to simulate each sequence of a batch, which is its weight as a whole number."""
    given = batch.sequences
    if batch.weights is None:
        return np.ones(len(given), np.intp)
    copies = np.round(batch.weights)
    is_fractional = ~np.isclose(batch.weights, copies, rtol=1e-9, atol=0)
    if is_fractional.any():
        raise ValueError(
            "the bootstrap simulates w copies of a sequence of weight w, so weights must be whole "
            f"numbers, not {batch.weights[is_fractional][0]:.10g}. Use fit.uncertainty, which "
            "accepts any weights, or fit again with whole numbers"
        )
    n_values = float(copies @ (given.lengths + 1)) * (given.values.shape[1] + 2)
    require_room("simulating w copies of each sequence of weight w", 32 * n_values)
    return copies.astype(np.intp)


def _states_until_the_end(
    model: Model, real_lengths: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The concatenated states and the lengths of sequences that are drawn from a model with `end`.

    `real_lengths` has a row for each replicate. Within a row, the k-th shortest drawn sequence
    replaces the k-th shortest real sequence, whose pattern of missing values fits it best. An empty
    sequence stays empty, because the model cannot draw one.
    """
    is_drawn = real_lengths[0] > 0
    n, n_drawn = len(real_lengths), int(is_drawn.sum())
    lengths = np.zeros(real_lengths.shape, np.intp)
    if not n_drawn:
        return np.empty(0, np.intp), lengths.ravel()
    states, drawn = walk_to_ends(model, n * n_drawn, rng)
    ties = rng.random((n, n_drawn))
    ranks = np.lexsort((ties, real_lengths[:, is_drawn])).argsort(1)
    shortest_first = drawn.reshape(n, n_drawn).argsort(1, kind="stable")
    order = np.take_along_axis(shortest_first, ranks, 1) + n_drawn * np.arange(n)[:, None]
    lengths[:, is_drawn] = drawn[order]
    paths = PackedSequences(states[:, None], drawn, Form.CONCATENATED)
    return states[paths.rows_of(order.ravel())], lengths.ravel()


def _resized(batch: Batch, which: Array, lengths: Array) -> Batch:
    """These sequences of a batch at new lengths.

    Each keeps its first and its last step, which often differ from the rest in what is missing or
    labelled. The steps between them are cut short or repeated.
    """
    steps = np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths)
    real_last = (batch.sequences.lengths[which] - 1).repeat(lengths)
    between = np.minimum(1 + (steps - 1) % np.maximum(real_last - 1, 1), real_last)
    real_steps = np.select(
        [steps == 0, steps == lengths.repeat(lengths) - 1], [0, real_last], between
    )
    rows = batch.sequences.begins[which].repeat(lengths) + real_steps
    resized = batch.gathered(rows, lengths, np.ones(len(which)))
    return Batch(resized.sequences, None, resized.labels)


def simulated(model: Model, batch: Batch, n: int, rng: np.random.Generator) -> Batch:
    """n concatenated replicates of a batch. Each has `n_copies(batch).sum()` sequences.

    The states and the observations are drawn, and so are the lengths if the model has `end`. All
    that the model does not describe is copied from the batch: the predictors, the numbers of
    trials, and the positions of missing values and labels.
    """
    which = np.tile(np.arange(len(batch.sequences)).repeat(n_copies(batch)), n)
    lengths = batch.sequences.lengths[which]
    if model.transitions.end is None:
        template = _resized(batch, which, lengths)
        chain = Model(model.start, model.transitions, Precomputed(model.n_states))
        states = simulate(chain, template.sequences, rng)[1]
    else:
        states, lengths = _states_until_the_end(model, lengths.reshape(n, -1), rng)
        template = _resized(batch, which, lengths)
    layout, labels = template.sequences, template.labels
    values = model.emission._sample_like(layout.with_values(states[:, None]), layout.values, rng)
    if labels is not None:
        labels = np.where(labels >= 0, states, -1).astype(labels.dtype)
    return Batch(
        layout.with_values(np.where(np.isnan(layout.values), np.nan, values)), None, labels
    )


def _on_simulated(model: Model, seed: int, job: Callable[..., T], index: int, batch: Batch) -> T:
    return job(index, simulated(model, batch, 1, np.random.default_rng([seed, index])))


class Replicate(Source):
    """One replicate of a source that is not in memory. Every pass draws the same data again."""

    def __init__(self, model: Model, source: Source, seed: int) -> None:
        self._source, self._wrap = source, partial(partial, _on_simulated, model, seed)

    def total(self, job: Callable[[int, Batch], T], schema: Schema) -> T:
        return self._source.total(self._wrap(job), schema)

    def each(self, job: Callable[[int, Batch], T], schema: Schema) -> Iterator[T]:
        return self._source.each(self._wrap(job), schema)
