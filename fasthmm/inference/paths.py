"""State paths: the Viterbi path, its segments, the n best, and draws from the posterior."""

from typing import Any, NamedTuple

import numpy as np

from ..data.checks import Array, count
from ..data.limits import allocate
from ..data.packed import PackedSequences
from ..data.sources import Batch
from ..data.types import PerSequence, PerStep, Seed
from ..engine import Outputs, Task
from ..kernels.driver.job import Paths
from .answers import Options, joined, read_step_transitions, solve
from .model import Model
from .portions import Portion, each_portion

SEGMENT = np.dtype([(name, np.intp) for name in ("sequence", "state", "begin", "end")])


class Decoding(NamedTuple):
    """The result of `HMM.viterbi`.

    Attributes
    ----------
    path : the most likely state sequence, of shape (T,) for one sequence.
    log_prob : the joint log-probability log P(path, x) of each sequence.
    """

    path: PerStep
    log_prob: PerSequence


class Ranking(NamedTuple):
    """The result of `HMM.best_paths`.

    Attributes
    ----------
    paths : the n most likely paths, best first, of shape (n, T) for one sequence.
    log_probs : the joint log-probability log P(path, x) of each path.
    """

    paths: PerStep
    log_probs: Array


def batch_paths(model: Model, strict: bool, index: int, batch: Batch) -> tuple[Array, Array]:
    """Return the Viterbi paths of a batch, end to end, and their log-probabilities."""
    scores, path = solve(model, Task.VITERBI, batch.sequences, Options(strict=strict))
    return path, scores


def segments(model: Model, sequences: PackedSequences, transitions: object) -> Array:
    """Return the runs of one state in the Viterbi paths, as an array of `SEGMENT` records."""
    path = solve(model, Task.VITERBI, sequences, Options(transitions))[1]
    is_first = np.ones(len(path), bool)
    is_first[1:] = path[1:] != path[:-1]
    is_first[sequences.first_rows] = True
    rows = np.flatnonzero(is_first)
    owners = sequences.begins.searchsorted(rows, "right") - 1
    runs = np.empty(len(rows), SEGMENT)
    runs["sequence"], runs["state"] = owners, path[rows]
    runs["begin"] = rows - sequences.begins[owners]
    runs["end"] = runs["begin"] + np.diff(rows, append=len(path))
    return runs


def _by_path(model: Model, sequences: PackedSequences, table: Array) -> Any:
    """Convert the kernels' (T, n) states of the expanded chain to the model's states, (n, T)."""
    if model.transitions._n_hidden != model.n_states:
        # Unlike %, fmod keeps the filler -1 as it is.
        np.fmod(table, model.n_states, out=table)
    paths = sequences.per_step(table)
    return [part.T for part in paths] if isinstance(paths, list) else paths.swapaxes(-1, -2)


def draw_paths(
    model: Model, sequences: PackedSequences, n: int, seed: Seed, transitions: object = None
) -> Any:
    """Draw n paths for each sequence from the posterior."""
    paths = allocate("the paths", (len(sequences.values), count("n", n, 1)), np.intp)
    rng = np.random.default_rng(seed)

    def job(portion: Portion) -> None:
        states = paths[portion.rows].ravel()
        outputs = Outputs(paths=Paths(paths.shape[1], states, uniforms=rng.random(len(states))))
        scores = portion.run(Task.DRAWN_PATHS, outputs=outputs).scores
        portion.refuse_impossible(scores)

    matrices = read_step_transitions(model, sequences, transitions)
    for _ in each_portion(model, sequences, job, matrices):
        pass
    return _by_path(model, sequences, paths)


def rank_paths(model: Model, sequences: PackedSequences, n: int, transitions: object) -> Ranking:
    """Return the n most likely paths of each sequence, with their log-probabilities."""
    paths = allocate("the paths", (len(sequences.values), count("n", n, 1)), np.intp)
    losses = allocate("the paths' scores", (len(sequences), 2, n))
    losses[:, 0, 0], losses[:, 0, 1:] = 0.0, np.inf  # an empty sequence has one path

    def job(portion: Portion) -> Array:
        states, portion_losses = paths[portion.rows].ravel(), losses[portion.which].ravel()
        outputs = Outputs(paths=Paths(paths.shape[1], states, losses=portion_losses))
        scores = portion.run(Task.BEST_PATHS, outputs=outputs).scores
        portion.refuse_impossible(scores)
        return scores

    matrices = read_step_transitions(model, sequences, transitions)
    best = joined(each_portion(model.for_best_paths or model, sequences, job, matrices))
    return Ranking(
        _by_path(model, sequences, paths), sequences.per_sequence(best[:, None] - losses[:, 0])
    )
