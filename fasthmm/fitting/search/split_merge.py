"""Split-merge guesses, which lead out of local maxima that EM cannot leave.

Two similar states are merged, and the state that this frees is used elsewhere.
"""

from collections.abc import Iterator
from itertools import cycle

import numpy as np

from ...data.checks import Array
from ...data.packed import PackedSequences
from ...engine import Task
from ...inference import Model
from ...inference.answers import solve
from ...inference.paths import draw_paths
from .views import Views, moving_averages, running_sums

_N_UNUSUAL = 3  # So many guesses, which come first, give the freed state the most unusual steps.
_MOST_GUESSES = 24
_MOST_ALIKE = 0.25  # the chance of merging the most similar pair, and then of each next one
_LONGEST_REACH = 50
_LEAST_VARIANCE = 0.01  # of standardised values, so that a few equal ones do not stand out
_LOOKED_AT = 20_000  # the most steps on which states are compared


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


def _unusual_steps(sums: Array, lengths: Array, rng: np.random.Generator) -> Array:
    """A mask of the stretches, of a random width, that would gain most from a state of their own.

    `sums` are the running sums of the shortfalls, of the points and of their squares. A Gaussian
    that is fitted to one stretch has the mean log-density -log(variance) / 2, plus a constant.
    """
    n_steps = len(sums) - 1
    reach = round(2 * max(min(n_steps / 20, _LONGEST_REACH) / 2, 1) ** rng.random())
    averages = moving_averages(sums, lengths, reach)
    means, squares = np.split(averages[:, 1:], 2, axis=1)
    gains = averages[:, 0] - 0.5 * np.log(squares - means**2 + _LEAST_VARIANCE).sum(1)
    gains = gains.round(6)  # Rounding errors, which depend on the units, must not decide a tie.
    n = int(max(n_steps / 50, 1) ** rng.random() ** 2)  # Most guesses take only a few stretches.
    is_centre = gains >= np.partition(gains, -n)[-n]
    return moving_averages(running_sums(is_centre[:, None]), lengths, reach)[:, 0] > 0


def rearranged(model: Model, sequences: PackedSequences, views: Views) -> Iterator[Array]:
    """Guesses of the states, each of which merges two states in a path of `model`.

    The freed state takes the most unusual steps, or is used to split a state in two. Every third
    split is of the merged pair itself, which draws the border between them afresh.
    """
    k, emission, rng = model.n_states, model.emission, views.rng
    path = draw_paths(model, sequences, 1, rng).ravel().astype(np.int16)
    log_densities = emission.log_density(emission._inputs(sequences))
    some = slice(None, None, len(path) // _LOOKED_AT + 1)
    rankings = _alike(solve(model, Task.POSTERIORS, sequences)[1][some], log_densities[some])
    sums = running_sums(np.column_stack([_shortfalls(path, log_densities), *views.powers()]))
    to_split = cycle(np.argsort(-np.sqrt(np.bincount(path, minlength=k)) * rng.random(k)))
    for turn in range(min(_N_UNUSUAL + 2 * k, _MOST_GUESSES)):
        split = next(to_split) if turn >= _N_UNUSUAL else -1
        splits_the_pair = split >= 0 and turn % 3 == 0
        pairs = [divmod(pair, k) for pair in rankings[turn % 2][: 2 * k].tolist()]
        pairs = [pair for pair in pairs if (split in pair) == splits_the_pair] or pairs
        spare, kept = pairs[(rng.geometric(_MOST_ALIKE) - 1) % len(pairs) if split >= 0 else 0]
        states = np.where(path == spare, kept, path)
        steps = np.flatnonzero(states == (kept if split == spare else split))
        if len(steps):
            states[steps[views.clusters(2, steps) == 1]] = spare
        else:
            states[_unusual_steps(sums, sequences.lengths, rng)] = spare
        yield states
