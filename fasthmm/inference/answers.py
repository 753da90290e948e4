"""Runs a task of the engine, and returns each sequence's score and each step's result."""

from typing import Any, NamedTuple

import numpy as np

from ..data.checks import Array, flag
from ..data.packed import Form, PackedSequences
from ..data.reading import as_packed
from ..data.sources import Batch
from ..engine import Annotations, Continuation, Outputs, Solution, Task
from .inputs import model_inputs
from .model import Model
from .portions import Portion, each_portion


class Options(NamedTuple):
    """The keyword arguments of inference, as the user gave them."""

    transitions: object = None
    labels: object = None
    strict: bool = True


_NO_OPTIONS = Options()


def joined(arrays: Any) -> Array:
    """Concatenate an iterable of arrays. A single array is returned without a copy."""
    first, *others = arrays
    return np.concatenate([first, *others]) if others else first


def read_step_transitions(model: Model, sequences: PackedSequences, given: object) -> Array | None:
    """Check the argument `transitions=`, and return it as a (K, K) matrix per transition."""
    if given is None:
        return None
    k = model.n_states
    if model.transitions._n_hidden != k:
        raise ValueError(
            f"transitions= cannot be used with {type(model.transitions).__name__}, whose "
            "transition probabilities depend on the time already spent in a state. Use a model "
            "with a transition matrix"
        )
    return sequences.align("transitions", given, sequences.n_transitions(), (k, k))


def _visible_path(portion: Portion, task: Task, known: Annotations, out: Array | None) -> Solution:
    """Run Viterbi on a semi-Markov model's expanded chain, and map the path to its K states."""
    outcome = portion.run(task, annotations=known)
    path = outcome.table if out is None else out
    np.remainder(outcome.table, portion.model.n_states, out=path, casting="unsafe")
    return outcome._replace(table=path)


def _blank_impossible(outcome: Solution, task: Task, sequences: PackedSequences) -> None:
    """Give each impossible sequence a path of -1, or rows of NaN."""
    rows = sequences.rows_of(np.flatnonzero(outcome.scores == -np.inf))
    outcome.table[rows] = -1 if task.result == "path" else np.nan


def solve(
    model: Model,
    task: Task,
    sequences: PackedSequences,
    options: Options = _NO_OPTIONS,
    out: Array | None = None,
) -> tuple[Array, Array]:
    """Run a task, and return the score of each sequence and the task's table of results.

    If `out` is given, it has a row for each step, and the table is written into it.
    """
    ends, is_hidden = task.uses_end, model.transitions._n_hidden != model.n_states
    labels = None if options.labels is None else sequences.labels(options.labels, model.schema)
    is_strict = flag("strict", options.strict)

    def job(portion: Portion) -> tuple[Array, Array]:
        out_rows = None if out is None else out[portion.rows]
        known = Annotations(None, None if labels is None else labels[portion.rows])
        if is_hidden and task.result == "path":
            outcome = _visible_path(portion, task, known, out_rows)
        else:
            outcome = portion.run(task, ends, annotations=known, outputs=Outputs(out_rows))
        if not is_strict:
            _blank_impossible(outcome, task, portion.inputs)
        elif not task.allows_impossible:
            portion.refuse_impossible(outcome.scores, ends, annotations=known)
        return outcome.scores, outcome.table

    matrices = read_step_transitions(model, sequences, options.transitions)
    if is_hidden and task.maximises:
        model = model.for_best_paths or model
    if model.is_compiled:
        return job(Portion(model, model_inputs(model, sequences), matrices))
    scores, tables = zip(*each_portion(model, sequences, job, matrices))
    return joined(scores), joined(tables) if out is None else out


def _rows_of(out: Any, task: Task, sequences: PackedSequences, k: int) -> Array:
    """Check the argument `out`, and return a view of it with a row for each step."""
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be an array or a memory map, not {type(out).__name__}")
    is_path, n_steps = task.result == "path", int(sequences.given_lengths.sum())
    if is_path and not (out.dtype.kind in "iu" and np.iinfo(out.dtype).max >= k - 1):
        raise TypeError(
            f"out must have an integer dtype that can hold state {k - 1}, not {out.dtype}"
        )
    if not is_path and out.dtype.char not in "fd":
        raise TypeError(f"out must be float32 or float64, not {out.dtype}")
    flat: tuple[int, ...] = (n_steps,) if is_path else (n_steps, k)
    shape = flat
    if sequences.form is Form.STACK:
        shape = (len(sequences), n_steps // max(len(sequences), 1), *flat[1:])
    if out.shape != shape:
        hint = ", with the sequences concatenated" if sequences.form is Form.LIST else ""
        raise ValueError(f"out must have the shape {shape}{hint}, not {out.shape}")
    flags = out.flags
    if not (flags.c_contiguous and flags.writeable and flags.aligned and out.dtype.isnative):
        raise ValueError(
            "out must be writable, C-ordered, aligned and in native byte order. Create it with "
            "np.empty or np.memmap"
        )
    inputs = sequences.values, sequences.covariates, sequences.regressors
    if any(own is not None and np.may_share_memory(out, own) for own in inputs):
        raise ValueError(
            "out must not share memory with x, because x is read while out is written. Pass a "
            "separate array"
        )
    return np.asarray(out).reshape(flat)


def _answer_in(
    out: Any, model: Model, task: Task, sequences: PackedSequences, options: Options
) -> tuple[Any, Any]:
    """Do the work of `answer` when the table is to be written into the user's array `out`."""
    rows = _rows_of(out, task, sequences, model.n_states)
    if rows.dtype.kind == "u" and not options.strict:
        raise TypeError(
            f"with strict=False a path may be -1, so out must have a signed dtype, not {rows.dtype}"
        )
    if sequences.order is None:
        scores = solve(model, task, sequences, options, rows)[0]
    else:
        steps = np.empty_like(rows, shape=(len(sequences.values), *rows.shape[1:]))
        scores, table = solve(model, task, sequences, options, steps)
        rows[:] = sequences.in_given_order(table)
    result = sequences.split(out, sequences.given_lengths) if sequences.form is Form.LIST else out
    return sequences.per_sequence(scores), result


def answer(
    model: Model,
    task: Task,
    x: object,
    lengths: object,
    transitions: object,
    labels: object = None,
    strict: bool = True,
    out: object = None,
) -> Any:
    """Read `x`, run a task on it, and return the scores and the table in the form of `x`."""
    if lengths is None and transitions is None and labels is None and out is None:
        shortcut = model.shortcut(task)
        if shortcut and (found := shortcut(x)):
            return found
    sequences, options = as_packed(x, lengths, model.schema), Options(transitions, labels, strict)
    if out is not None:
        return _answer_in(out, model, task, sequences, options)
    scores, table = solve(model, task, sequences, options)
    return sequences.per_sequence(scores), sequences.per_step(table) if task.result else None


def step_scores(model: Model, sequences: PackedSequences, transitions: object = None) -> Array:
    """Return the log-likelihood of each step, given those before it.

    An impossible step gets -inf, and so does each later step of its sequence.
    """
    scores, table = solve(model, Task.STEP_SCORES, sequences, Options(transitions))
    for n in np.flatnonzero(scores == -np.inf).tolist():
        own = table[sequences.begins[n] :][: sequences.lengths[n]]
        own[np.logical_or.accumulate(own == -np.inf)] = -np.inf
    return with_absent_scores(sequences, table)


def with_absent_scores(sequences: PackedSequences, scores: Array) -> Array:
    """Add the score of each absent step to the score of the next row that the user gave, in place.

    An absent step is a time that has no row in the user's table. Its score is 0, except in a model
    with `end`, where it is the log-probability that the sequence continues.
    """
    if sequences.order is not None and sequences.rows_of_each is not None:
        given = np.flatnonzero(sequences.order >= 0)
        scores[given] = np.add.reduceat(scores, np.append(0, given[:-1] + 1))
    return scores


def batch_scores(model: Model, index: int, batch: Batch) -> Array:
    """Return the log-likelihood of each sequence in a batch. This is a job for a `Source`."""
    return solve(model, Task.SCORE, batch.sequences)[0]


def last_filtered(model: Model, sequences: PackedSequences) -> Array:
    """Return each sequence's filtered distribution of hidden states at its last step.

    The row of an empty sequence is NaN.
    """

    def job(portion: Portion) -> Array:
        alpha = np.full((len(portion.inputs), model.transitions._n_hidden), np.nan)
        last = Continuation(alpha_out=alpha.ravel())
        scores = portion.run(Task.SCORE, ends=False, continuation=last).scores
        portion.refuse_impossible(scores, ends=False)
        return alpha / alpha.sum(1, keepdims=True)

    return joined(each_portion(model, sequences, job))
