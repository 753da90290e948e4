"""Split-merge guesses, which lead out of local maxima that EM cannot leave.

Two similar states are merged in a path that is drawn from the model. The state that this frees is
used to split another state in two, or is given the most unusual stretches of the data.
"""

import numpy as np

from ...data.checks import Array
from ...engine import Task
from ...inference import Model
from ...inference.answers import solve
from ...inference.paths import draw_paths
from .problem import Problem
from .rare_states import ranked_stretches
from .views import Views

_MOST_SPLITS, _MOST_RARE, _STEPS_PER_GUESS = 21, 7, 4000
_MERGE_CHANCE = 0.25  # The rank of the pair to merge is geometric, with this success probability.
_MOST_EXAMINED = 20_000  # the most steps on which states are compared


def _similar_pairs(gamma: Array, log_densities: Array) -> list[list[tuple[int, int]]]:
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
    """One turn of guesses from `model`. `views` are the views of the sample of `problem`."""

    def __init__(self, model: Model, problem: Problem, views: Views) -> None:
        self._model, self._problem, self._views = model, problem, views
        sequences, emission = problem.batch.sequences, model.emission
        self._paths: dict[Problem, Array] = {}
        self._path = self.path(problem)
        some = slice(None, None, len(self._path) // _MOST_EXAMINED + 1)
        log_densities = emission.log_density(emission._inputs(sequences)[some])
        self._rankings = _similar_pairs(
            solve(model, Task.POSTERIORS, sequences)[1][some], log_densities
        )

    def path(self, problem: Problem) -> Array:
        """A state path for the sample of this problem. It is drawn once and then cached."""
        if problem not in self._paths:
            path = draw_paths(self._model, problem.batch.sequences, 1, problem.rng).ravel()
            self._paths[problem] = path.astype(np.int16)
        return self._paths[problem]

    def splits(self, most: int | None) -> list[Array]:
        """Two guesses for each state that split it, in a random order that favours large states.

        Splitting the merged pair itself gives a new boundary between its two states.
        """
        k, rng = self._model.n_states, self._problem.rng
        order = np.argsort(-np.sqrt(np.bincount(self._path, minlength=k)) * rng.random(k)).tolist()
        first_view = int(rng.integers(1000))

        def guess(turn: int, rng: np.random.Generator) -> Array:
            split, pairs = order[turn % k], self._rankings[1 - turn % 2]
            spare, kept = pairs[(rng.geometric(_MERGE_CHANCE) - 1) % len(pairs)]
            states = np.where(self._path == spare, kept, self._path)
            if len(steps := np.flatnonzero(states == (kept if split == spare else split))):
                states[steps[self._views.clusters(2, first_view + turn, rng, steps) == 1]] = spare
            return states

        return self._problem.guesses(guess, range(min(2 * k, most or _MOST_SPLITS)))

    def rare_states(self, problem: Problem) -> list[Array]:
        """Guesses that give the freed state to unusual stretches of the problem's sample.

        The first guess uses several stretches, and each other guess uses one. A larger sample gets
        more guesses.
        """
        path = self.path(problem)
        ranked = ranked_stretches(self._model, problem.batch.sequences, problem.gains)

        def guess(turn: int, rng: np.random.Generator) -> Array:
            spare, kept = self._rankings[turn % 2][0]
            states = np.where(path == spare, kept, path)
            n, one = 1 + round(len(ranked) ** rng.random()), (turn - 1) % len(ranked)
            for rows in [ranked[one]] if turn else ranked[:n]:
                states[rows] = spare
            return states

        return problem.guesses(guess, range(min(3 + len(path) // _STEPS_PER_GUESS, _MOST_RARE)))
