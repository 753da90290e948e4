"""Guesses that EM can never reach from a model: two states merged, and the spare one moved."""

from collections.abc import Iterator
from itertools import count, cycle

import numpy as np

from ...data.checks import Array
from ...data.packed import PackedSequences
from ...engine import Task
from ...inference import Model
from ...inference.answers import solve
from ...inference.paths import draw_paths
from .guesses import clusters, moving_averages, running_sums

MOST_TURNS = 20
WORTH_IT = 3e-5  # the gain for each observation that earns another turn
BLUR = 0.15

_WORST_EVERY = 3  # guesses


def n_transitions(k: int, restarts: int) -> int:
    """How many to try in one turn."""
    return max(restarts * min(max(k, 6 if k > 2 else 2), 24) // 24, 1)


def patience(k: int) -> int:
    """How many turns may gain nothing."""
    return min(1 + k // 4, 4)


def _alike(gamma: Array, log_densities: Array) -> list[Array]:
    """Pairs of states as i * K + j, the most alike first: by emission, and by their steps."""
    k, shared = gamma.shape[1], gamma.T @ gamma
    norms = np.sqrt(shared.diagonal() + 1e-9)
    fits = gamma.T @ np.maximum(log_densities - log_densities.max(1, keepdims=True), -1e3)
    losses = abs(fits.diagonal()[:, None] - fits) + 1e-9  # of giving i's steps to j
    pairs = np.flatnonzero(np.tri(k, k, -1))
    costs = 1 / (1 / losses + 1 / losses.T), -shared / norms / norms[:, None]
    return [pairs[np.argsort(cost.ravel()[pairs], kind="stable")] for cost in costs]


def _shortfalls(path: Array, log_densities: Array) -> Array:
    """How much worse than usual its state explains each step."""
    own = np.take_along_axis(log_densities, path[:, None], 1)[:, 0].clip(-1e100)
    usual = np.bincount(path, own) / np.maximum(np.bincount(path), 1)
    return usual[path] - own


def _worst_explained(sums: Array, sequences: PackedSequences, rng: np.random.Generator) -> Array:
    """The stretches with the largest shortfalls: a few, or many."""
    averages = moving_averages(sums, sequences, rng)[:, 0]
    n = int(np.clip(len(averages) * 10 ** rng.uniform(-2.7, -1.3), 5, len(averages) // 2))
    return np.argsort(-averages.round(6), kind="stable")[:n]


def rearranged(
    model: Model, sequences: PackedSequences, views: Iterator[Array], rng: np.random.Generator
) -> Iterator[Array]:
    """The spare state takes what the model explains worst, or half of a third state."""
    k, emission = model.n_states, model.emission
    path = draw_paths(model, sequences, 1, rng).ravel()
    log_densities = emission.log_density(emission._inputs(sequences))
    rankings = _alike(solve(model, Task.POSTERIORS, sequences)[1], log_densities)
    sums = running_sums(_shortfalls(path, log_densities)[:, None])
    to_split = cycle(np.argsort(-np.sqrt(np.bincount(path, minlength=k)) * rng.random(k)))
    for turn in count():
        split = -1 if k < 3 or turn % _WORST_EVERY == 0 else next(to_split)
        pairs = [divmod(pair, k) for pair in rankings[turn % 2][: 2 * k].tolist()]
        pairs = [pair for pair in pairs if split not in pair]
        spare, kept = pairs[min(rng.geometric(0.6), len(pairs)) - 1]
        states, rows = np.where(path == spare, kept, path), np.flatnonzero(path == split)
        if len(rows):
            states[rows[clusters(next(views)[rows], 2, True, rng) == 1]] = spare
        else:
            states[_worst_explained(sums, sequences, rng)] = spare
        yield states
