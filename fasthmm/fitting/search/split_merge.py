"""Split-merge guesses, which lead out of local maxima that EM cannot leave.

Two similar states are merged, and the state that this frees is used elsewhere.
"""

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
WORTH_IT = 3e-5  # A turn counts as progress if it gains this much for each observation.
BLUR = 0.15

_WORST_EVERY = 3  # Every third guess gives the freed state the worst-explained steps.


def n_guesses(k: int, restarts: int) -> int:
    """The number of split-merge guesses to try in one turn."""
    return max(restarts * min(max(k, 6 if k > 2 else 2), 24) // 24, 1)


def patience(k: int) -> int:
    """The number of turns without progress after which the search stops."""
    return min(1 + k // 4, 4)


def _alike(gamma: Array, log_densities: Array) -> list[Array]:
    """Two rankings of the pairs of states, as i * K + j, with the most similar pair first.

    The first compares the states' emissions, and the second the overlap of their posteriors.
    """
    k, shared = gamma.shape[1], gamma.T @ gamma
    norms = np.sqrt(shared.diagonal() + 1e-9)
    fits = gamma.T @ np.maximum(log_densities - log_densities.max(1, keepdims=True), -1e3)
    losses = abs(fits.diagonal()[:, None] - fits) + 1e-9  # the cost of giving state i's steps to j
    pairs = np.flatnonzero(np.tri(k, k, -1))
    costs = 1 / (1 / losses + 1 / losses.T), -shared / norms / norms[:, None]
    return [pairs[np.argsort(cost.ravel()[pairs], kind="stable")] for cost in costs]


def _shortfalls(path: Array, log_densities: Array) -> Array:
    """For each step, how far its log-density is below the mean for its state on `path`."""
    own = np.take_along_axis(log_densities, path[:, None], 1)[:, 0].clip(-1e100)
    usual = np.bincount(path, own) / np.maximum(np.bincount(path), 1)
    return usual[path] - own


def _worst_explained(sums: Array, sequences: PackedSequences, rng: np.random.Generator) -> Array:
    """A random number of steps: those with the largest moving average of the shortfalls."""
    averages = moving_averages(sums, sequences, rng)[:, 0]
    n = int(np.clip(len(averages) * 10 ** rng.uniform(-2.7, -1.3), 5, len(averages) // 2))
    return np.argsort(-averages.round(6), kind="stable")[:n]


def rearranged(
    model: Model, sequences: PackedSequences, views: Iterator[Array], rng: np.random.Generator
) -> Iterator[Array]:
    """Endless guesses of the states, each of which merges two states in a path of `model`.

    The freed state takes the steps that the model explains worst, or is used to split another state
    in two.
    """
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
