"""First guesses of the state at each step. One M-step turns a guess into a starting model.

There are two general methods: clustering a view of the data, and assigning random subsets of the
steps to the states. Unlike clusters, subsets give a very different start each time, and need no
feature that distinguishes the states. They leave the state of most steps UNKNOWN. A left-to-right
model and a mixture of HMMs each have a method that respects their structural zeros.
"""

from collections.abc import Callable

import numpy as np

from ...data.checks import Array
from ...data.packed import PackedSequences
from .views import Views, clusters_of

UNKNOWN = -1

Guesser = Callable[[int, np.random.Generator], Array]
"""Returns the guess with a given number. Guesses are independent, so threads can make them."""

_FEWEST_STEPS = 3  # in a random subset, for each column of the data
_SUBSET_EVERY = 3  # Every third guess is a random subset.


def _stretches(n: int, k: int, fewest: int, rng: np.random.Generator) -> Array:
    """One stretch of steps for each state, of a random length. This suits long dwell times."""
    size = int(fewest * max(n / (2 * k * fewest), 1) ** rng.random())
    states = np.full(n, UNKNOWN, np.int16)
    for state, place in enumerate(rng.random(k).tolist()):
        first = int(place * (n - size))
        states[first : first + size] = state
    return states


def _cycle(n: int, k: int, fewest: int, rng: np.random.Generator) -> Array:
    """A few single steps for each state, and one stretch in which some states form a cycle."""
    states, period = np.full(n, UNKNOWN, np.int16), int(rng.integers(min(2, k), k + 1))
    states[rng.integers(n, size=(int(fewest * 3 ** rng.random()), k))] = np.arange(k)
    size = min(int(period * fewest * 6 ** rng.random()), n // 2)
    first = int(rng.integers(n - size))
    states[first : first + size] = np.arange(size) % period
    return states


def unordered(
    shape: tuple[int, ...],
    views: Views,
    k: int,
    is_outlier: Array | None,
    turn: int,
    rng: np.random.Generator,
) -> Array:
    """A guess for values of this shape, by clusters or by random subsets, depending on `turn`.

    The views clip outliers, so every second guess assigns the steps that `is_outlier` marks to a
    state of their own.
    """
    (n, width), apart = shape, is_outlier if turn % 2 == 0 else None
    n_states, n_subsets = k if apart is None else k - 1, turn // _SUBSET_EVERY
    if turn % _SUBSET_EVERY == _SUBSET_EVERY - 1:
        fewest = min(_FEWEST_STEPS * (width + 1), max(n // k, 1))
        states = (_cycle if n_subsets % 3 else _stretches)(n, n_states, fewest, rng)
    else:
        states = views.clusters(n_states, turn - n_subsets, rng)
    return states if apart is None else np.where(apart, k - 1, states)


def elapsed(sequences: PackedSequences) -> Array:
    """For each step, the fraction of its sequence that comes before it."""
    return sequences.steps_within / np.repeat(sequences.lengths, sequences.lengths)


def left_to_right(
    fractions: Array, views: Views, k: int, turn: int, rng: np.random.Generator
) -> Array:
    """A guess for a left-to-right model, from the `elapsed` fractions.

    The first guess cuts each sequence into k equal stretches. Later guesses alternate between
    clusters and random cuts.
    """
    if turn % 2:
        return views.clusters(k, turn // 2, rng)
    shares = rng.dirichlet(np.full(k, 3.0)) if turn else np.full(k, 1 / k)
    return np.cumsum(shares)[:-1].searchsorted(fractions, "right")


def in_blocks(
    lengths: Array, views: Views, blocks: list[Array], turn: int, rng: np.random.Generator
) -> Array:
    """A guess in which each sequence stays within one of these blocks of states.

    The sequences are clustered by the share of their steps in each of K clusters of steps.
    """
    n, k = len(lengths), sum(map(len, blocks))
    cells = np.arange(n).repeat(lengths) * k + views.clusters(k, turn, rng)
    shares = np.bincount(cells, minlength=n * k).reshape(n, k) / lengths[:, None]
    groups = clusters_of(shares * rng.exponential(size=k), len(blocks), rng)
    owners = rng.permutation(len(blocks))[groups].repeat(lengths)
    states = np.empty(len(owners), np.int16)
    for n, block in enumerate(blocks):
        if len(steps := np.flatnonzero(owners == n)):
            states[steps] = block[views.clusters(len(block), turn + 1, rng, steps)]
    return states
