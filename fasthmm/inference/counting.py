"""The E-step where every state is known. It is counting, which takes no recursion."""

import numpy as np

from ..data.sources import Batch
from ..statistics import Statistics
from ..transitions import Matrix
from .model import Model

_MANY_STATES = 24  # With fewer, the recursions are as quick.


def is_worth_counting(model: Model, batch: Batch) -> bool:
    if model.n_states < _MANY_STATES or not model.is_compiled:
        return False
    return type(model.transitions) is Matrix and batch.is_labelled and batch.size.steps > 0


@np.errstate(divide="ignore")
def counted(model: Model, batch: Batch) -> Statistics | None:
    """It is None for invalid or impossible data, since the recursions can say where that is."""
    assert batch.labels is not None
    k, sequences, path = model.n_states, batch.sequences, batch.labels.astype(np.intp)
    weights = np.ones(len(sequences)) if batch.weights is None else batch.weights
    step_weights, is_used = weights.repeat(sequences.lengths), sequences.lengths > 0
    firsts = sequences.begins[is_used]
    lasts = firsts + sequences.lengths[is_used] - 1
    transition_weights = step_weights.copy()
    transition_weights[lasts] = 0
    moves = np.bincount(path[:-1] * k + path[1:], transition_weights[:-1], k * k).reshape(k, k)
    start, end = (np.bincount(path[rows], weights[is_used], k) for rows in (firsts, lasts))

    try:
        total, emitted = model.emission._along_path(
            model.emission._inputs(sequences), path, step_weights
        )
    except ValueError:
        return None
    pairs = [(start, model.start_probs), (moves, model.transitions._as_given())]
    if model.transitions.end is not None:
        pairs.append((end, model.transitions.end))
    for counts, probs in pairs:
        cells = np.flatnonzero(counts)
        total += float(counts.ravel()[cells] @ np.log(probs.ravel()[cells]))
    if not total > -np.inf:
        return None
    return Statistics(float(total), start, moves, end, emitted, np.bincount(path, step_weights, k))
