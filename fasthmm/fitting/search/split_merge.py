"""Split-merge guesses, which lead out of local maxima that EM cannot leave.

Two similar states are merged in a path that is drawn from the model. The state that this frees is
used to split another state in two, or takes the most unusual stretches of the data.
"""

import numpy as np

from ...data.checks import Array
from ...engine import Task
from ...inference import Model
from ...inference.answers import solve
from ...inference.paths import draw_paths
from .trials import Trials
from .unusual import ranked_stretches
from .views import Views

_MOST_SPLITS, _MOST_RARE, _STEPS_A_GUESS = 21, 7, 4000
_MOST_ALIKE = 0.25  # the chance of merging the most similar pair, and then of each next one
_LOOKED_AT = 20_000  # the most steps on which states are compared


def _alike(gamma: Array, log_densities: Array) -> list[list[tuple[int, int]]]:
    """Two rankings of the 2 K most similar pairs of states.

    The first compares the states' emissions, and the second the overlap of their posteriors.
    """
    k, shared = gamma.shape[1], gamma.T @ gamma
    norms = np.sqrt(shared.diagonal() + 1e-9)
    fits = gamma.T @ np.maximum(log_densities - log_densities.max(1, keepdims=True), -1e3)
    losses = abs(fits.diagonal()[:, None] - fits) + 1e-9  # the cost of giving state i's steps to j
    pairs = np.flatnonzero(np.tri(k, k, -1))
    costs = 1 / (1 / losses + 1 / losses.T), -shared / norms / norms[:, None]
    orders = (pairs[np.argsort(cost.ravel()[pairs], kind="stable")] for cost in costs)
    return [[divmod(pair, k) for pair in order[: 2 * k].tolist()] for order in orders]


class SplitMerge:
    """One turn of guesses from `model`. `views` are those of `trials`."""

    def __init__(self, model: Model, trials: Trials, views: Views) -> None:
        self._model, self._trials, self._views = model, trials, views
        sequences, emission = trials.batch.sequences, model.emission
        self._paths: dict[Trials, Array] = {}
        self._path = self.path(trials)
        some = slice(None, None, len(self._path) // _LOOKED_AT + 1)
        log_densities = emission.log_density(emission._inputs(sequences)[some])
        self._rankings = _alike(solve(model, Task.POSTERIORS, sequences)[1][some], log_densities)

    def path(self, trials: Trials) -> Array:
        """The path on the sample of these trials, which is drawn once."""
        if trials not in self._paths:
            path = draw_paths(self._model, trials.batch.sequences, 1, trials.rng).ravel()
            self._paths[trials] = path.astype(np.int16)
        return self._paths[trials]

    def splits(self, most: int | None) -> list[Array]:
        """Two guesses for each state that split it, in a random order that favours large states.

        A split of the merged pair itself draws the border between the two afresh.
        """
        k, rng = self._model.n_states, self._trials.rng
        order = np.argsort(-np.sqrt(np.bincount(self._path, minlength=k)) * rng.random(k)).tolist()
        first_view = int(rng.integers(1000))

        def guess(turn: int, rng: np.random.Generator) -> Array:
            split, pairs = order[turn % k], self._rankings[1 - turn % 2]
            spare, kept = pairs[(rng.geometric(_MOST_ALIKE) - 1) % len(pairs)]
            states = np.where(self._path == spare, kept, self._path)
            if len(steps := np.flatnonzero(states == (kept if split == spare else split))):
                states[steps[self._views.clusters(2, first_view + turn, rng, steps) == 1]] = spare
            return states

        return self._trials.guesses(guess, range(min(2 * k, most or _MOST_SPLITS)))

    def rare_states(self, trials: Trials) -> list[Array]:
        """Guesses for these trials, which may be of another sample. More steps get more guesses.

        In the first, the freed state takes several unusual stretches. In each other it takes one.
        """
        path = self.path(trials)
        ranked = ranked_stretches(self._model, trials.batch.sequences, trials.gains)

        def guess(turn: int, rng: np.random.Generator) -> Array:
            spare, kept = self._rankings[turn % 2][0]
            states = np.where(path == spare, kept, path)
            n, one = 1 + round(len(ranked) ** rng.random()), (turn - 1) % len(ranked)
            for rows in [ranked[one]] if turn else ranked[:n]:
                states[rows] = spare
            return states

        return trials.guesses(guess, range(min(3 + len(path) // _STEPS_A_GUESS, _MOST_RARE)))
