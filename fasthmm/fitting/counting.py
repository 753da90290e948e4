"""The E-step of a fit. Where every state is known it is counting, which takes no recursion."""

from functools import partial

import numpy as np

from ..data.sources import Batch, Source
from ..inference import Model
from ..inference.expectation import batch_statistics
from ..statistics import Statistics

_MANY_STATES = 24  # with fewer, the recursions are as quick


def e_step(model: Model, source: Source) -> Statistics:
    if isinstance(source, Batch):  # in memory, a fit's steps are too short for a detour
        return statistics_of(model, 0, source)
    return source.sum(partial(statistics_of, model), model.schema)


def statistics_of(model: Model, index: int, batch: Batch) -> Statistics:
    is_plain = model.is_compiled and model.transitions._is_dense_matrix
    if model.n_states >= _MANY_STATES and is_plain and batch.is_labelled and batch.size.steps:
        counted = _counted(model, batch)
        if counted and counted.log_likelihood > -np.inf:
            return counted
    return batch_statistics(model, index, batch)  # which also explains what is impossible


@np.errstate(divide="ignore")
def _counted(model: Model, batch: Batch) -> Statistics | None:
    assert batch.labels is not None
    k, sequences, path = model.n_states, batch.sequences, batch.labels.astype(np.intp)
    weights = np.ones(len(sequences)) if batch.weights is None else batch.weights
    step_weights, is_used = weights.repeat(sequences.lengths), sequences.lengths > 0
    firsts = sequences.begins[is_used]
    lasts = firsts + sequences.lengths[is_used] - 1
    move_weights = step_weights.copy()
    move_weights[lasts] = 0
    moves = np.bincount(path[:-1] * k + path[1:], move_weights[:-1], k * k).reshape(k, k)
    start, end = (np.bincount(path[rows], weights[is_used], k) for rows in (firsts, lasts))

    try:
        total, emitted = model.emission._along_path(
            model.emission._inputs(sequences), path, step_weights
        )
    except ValueError:  # the recursions can say in which sequence
        return None
    pairs = [(start, model.start_probs), (moves, model.transitions._as_given())]
    if model.transitions.end is not None:
        pairs.append((end, model.transitions.end))
    for counts, probs in pairs:
        cells = np.flatnonzero(counts)
        total += float(counts.ravel()[cells] @ np.log(probs.ravel()[cells]))
    return Statistics(float(total), start, moves, end, emitted, np.bincount(path, step_weights, k))
