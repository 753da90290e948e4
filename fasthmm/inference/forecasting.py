"""Predicted distributions of the states, within a sequence and after its end."""

import numpy as np

from ..data.checks import Array, count, require
from ..data.factors import covariate_rows
from ..data.packed import PackedSequences
from ..engine import Task
from ..transitions.stationary import stationary
from .answers import joined, last_filtered
from .inputs import first_covariates
from .model import Model
from .portions import Portion, each_portion

# The limit on the total size of the transition matrices that are built at once.
_MOST_NUMBERS = 1 << 19


def forecast(model: Model, sequences: PackedSequences, steps: int) -> Array:
    """Return the distribution of the state at each step after each sequence, (N, steps, K)."""
    steps = count("steps", steps)
    return model.transitions._forecast(last_filtered(model, sequences), model.hidden_start, steps)


def stationary_at(model: Model, covariates: object) -> Array:
    """Return the stationary distribution with the covariates held at each row, (n, K)."""
    transitions = model.transitions
    if not (width := transitions._n_user_covariates):
        raise ValueError(
            "this model's transitions take no covariates. Call stationary() without them"
        )
    transitions._require_endless()
    rows = covariate_rows(covariates, model.headers, width)
    require("covariates", rows, np.isfinite(rows), "finite")
    found = [stationary(matrix) for matrix in transitions._typical_matrices(rows)]
    return np.reshape(found, (len(rows), model.n_states))


def predicted_states(model: Model, sequences: PackedSequences) -> Array:
    """Return P(state at t | the observations before t, and that step t exists), (T, K)."""
    has_ages = model.transitions._n_hidden != model.n_states
    job = _predicted_in_kernels if has_ages else _predicted_from_filter
    predicted = joined(each_portion(model, sequences, job))
    if model.start.n_covariates:
        rows, covariates = first_covariates(model, sequences)
        predicted[rows] = np.exp(model.start.log_probabilities(covariates))
    return predicted / np.einsum("tk->t", predicted)[:, None]


def _table(portion: Portion, task: Task) -> Array:
    outcome = portion.run(task, ends=False)
    portion.refuse_impossible(outcome.scores, ends=False)
    return outcome.table


def _predicted_from_filter(portion: Portion) -> Array:
    """Predict each step's state by applying one transition to the previous filtered row."""
    model, inputs, filtered = portion.model, portion.inputs, _table(portion, Task.FILTER)
    is_transition = np.ones(len(filtered), bool)
    is_transition[inputs.first_rows] = False
    predicted = np.tile(model.start_probs, (len(filtered), 1))
    later_rows, size = np.flatnonzero(is_transition), _MOST_NUMBERS // model.n_states**2 + 1
    covariates = inputs.covariates if model.transitions.n_covariates else None
    for rows in np.split(later_rows, range(size, len(later_rows), size)):
        if model.transitions._exact_states:
            predicted[rows] = _given_the_kind_of_record(portion, filtered, rows)
        else:
            own = None if covariates is None else covariates[rows]
            predicted[rows] = model.transitions._propagated(filtered.take(rows - 1, 0), own)
    return predicted


def _given_the_kind_of_record(portion: Portion, filtered: Array, rows: Array) -> Array:
    """Return unnormalised predictions of these rows' states, for a chain with exact states.

    An observed row exists either because of a visit or because an exact state was entered at that
    time. Its prediction is conditional on which of the two it records.
    """
    transitions, covariates = portion.model.transitions, portion.evidence.covariates
    assert covariates is not None
    weights = transitions._entry_weights(covariates[rows])
    predicted = np.einsum("ti,tij->tj", filtered[rows - 1], weights)
    is_exact = np.isin(np.arange(transitions.n_states), transitions._exact_states)
    is_entry = filtered[rows][:, is_exact].sum(1, keepdims=True) > 0.5
    return np.where(portion.is_unscored[rows, None] | (is_exact == is_entry), predicted, 0.0)


def _predicted_in_kernels(portion: Portion) -> Array:
    """Return unnormalised predictions of the states of a semi-Markov chain.

    The next state depends on how long the current one has lasted. The filter's output omits that
    age, so the kernels make the predictions.
    """
    logs = _table(portion, Task.LOG_PREDICTED)
    return np.exp(logs - logs.max(1, keepdims=True))
