"""First guesses of the state at each step. One M-step turns a guess into a starting model.

There are three sources: clusters of a view of the data, random subsets of the steps, and for a
left-to-right model, cuts of each sequence. Unlike clusters, subsets give a very different start
each time, and need no feature that tells the states apart. They leave most states UNKNOWN.
"""

from collections.abc import Iterator
from itertools import count, cycle

import numpy as np

from ...data.checks import Array
from ...data.packed import PackedSequences
from .views import Views

UNKNOWN = -1

_FEWEST_STEPS = 3  # in a random subset, for each column of the data
_SUBSET_EVERY = 3  # Every third guess is a random subset.


def _stretches(n: int, k: int, fewest: int, rng: np.random.Generator) -> Array:
    """One stretch of steps for each state, of any length. It suggests states that last."""
    size = int(fewest * max(n / (2 * k * fewest), 1) ** rng.random())
    states = np.full(n, UNKNOWN, np.int16)
    for state, place in enumerate(rng.random(k).tolist()):
        first = int(place * (n - size))
        states[first : first + size] = state
    return states


def _scattered(n: int, k: int, fewest: int, rng: np.random.Generator) -> Array:
    """A few single steps for each state. They suggest states that are independent in time."""
    states = np.full(n, UNKNOWN, np.int16)
    states[rng.integers(n, size=(int(fewest * 3 ** rng.random()), k))] = np.arange(k)
    return states


def _cycle(n: int, k: int, fewest: int, rng: np.random.Generator) -> Array:
    """Scattered steps, and one stretch in which some states follow each other in a cycle."""
    states, period = _scattered(n, k, fewest, rng), int(rng.integers(min(2, k), k + 1))
    size = min(int(period * fewest * 6 ** rng.random()), n // 2)
    first = int(rng.integers(n - size))
    states[first : first + size] = np.arange(size) % period
    return states


def unordered(
    sequences: PackedSequences, views: Views, k: int, is_far: Array | None
) -> Iterator[Array]:
    """Endless guesses, which take turns among the sources.

    Converged k-means tends to give the same clusters each time, so every fourth clustering uses
    only the random seeding. The views hide outliers, so every second guess gives the steps that
    `is_far` marks a state of their own.
    """
    n, width = sequences.values.shape
    fewest = min(_FEWEST_STEPS * (width + 1), max(n // k, 1))
    subsets = cycle([_stretches, _cycle, _scattered])
    for turn in count():
        apart = is_far if turn % 2 == 0 else None
        n_states = k if apart is None else k - 1
        if turn % _SUBSET_EVERY == _SUBSET_EVERY - 1:
            states = next(subsets)(n, n_states, fewest, views.rng)
        else:
            states = views.clusters(n_states, is_careful=turn % 4 != 3)
        yield states if apart is None else np.where(apart, k - 1, states)


def elapsed(sequences: PackedSequences) -> Array:
    """For each step, the fraction of its sequence that comes before it."""
    return sequences.steps_within / np.repeat(sequences.lengths, sequences.lengths)


def left_to_right(sequences: PackedSequences, views: Views, k: int) -> Iterator[Array]:
    """Endless guesses for a left-to-right model.

    The first cuts each sequence into k equal stretches. Then clusters and random cuts take turns.
    """
    fractions = elapsed(sequences)
    yield (np.arange(1, k) / k).searchsorted(fractions, "right")
    while True:
        yield views.clusters(k)
        yield np.cumsum(views.rng.dirichlet(np.full(k, 3.0)))[:-1].searchsorted(fractions, "right")
