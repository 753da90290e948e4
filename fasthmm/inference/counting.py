"""The E-step for fully labelled data, which needs only counting and no recursion."""

import numpy as np

from ..data.sources import Batch
from ..statistics import Statistics
from ..transitions import Matrix
from .model import Model

# With fewer states than this, the recursions are as fast as counting.
_MANY_STATES = 24


def is_worth_counting(model: Model, batch: Batch) -> bool:
    """Whether `counted` applies to this model and batch, and is faster than the recursions."""
    if model.n_states < _MANY_STATES or not model.is_compiled:
        return False
    return type(model.transitions) is Matrix and batch.is_labelled and batch.size.steps > 0


@np.errstate(divide="ignore")
def counted(model: Model, batch: Batch) -> Statistics | None:
    """Return the statistics of a fully labelled batch, by counting along its labels.

    The result is None if the data is invalid or impossible. The caller then runs the recursions,
    which can report where the fault is.
    """
    assert batch.labels is not None
    k, sequences, path = model.n_states, batch.sequences, batch.labels.astype(np.intp)
    weights = np.ones(len(sequences)) if batch.weights is None else batch.weights
    step_weights, is_used = weights.repeat(sequences.lengths), sequences.lengths > 0
    firsts = sequences.begins[is_used]
    lasts = firsts + sequences.lengths[is_used] - 1
    transition_weights = step_weights.copy()
    transition_weights[lasts] = 0
    flat_pairs = path[:-1] * k + path[1:]
    transitions = np.bincount(flat_pairs, transition_weights[:-1], k * k).reshape(k, k)
    start, end = (np.bincount(path[rows], weights[is_used], k) for rows in (firsts, lasts))

    try:
        total, emitted = model.emission._along_path(
            model.emission._inputs(sequences), path, step_weights
        )
    except ValueError:
        return None
    pairs = [(start, model.start_probs), (transitions, model.transitions._as_given())]
    if model.transitions.end is not None:
        pairs.append((end, model.transitions.end))
    for counts, probs in pairs:
        cells = np.flatnonzero(counts)
        total += float(counts.ravel()[cells] @ np.log(probs.ravel()[cells]))
    if not total > -np.inf:
        return None
    return Statistics(
        float(total), start, transitions, end, emitted, np.bincount(path, step_weights, k)
    )
