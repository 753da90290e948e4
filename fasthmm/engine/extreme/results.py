"""How each task's result follows from a wide lattice. A task's record names one of these."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...data.checks import Array
from ...kernels.driver.job import Paths
from ..markov import Markov
from .lattice import Lattice
from .links import LinkList


class WideSequence(NamedTuple):
    """One sequence that was run in wide logarithms, and views of where its results belong."""

    lattice: Lattice
    links: LinkList
    markov: Markov
    weight: float
    table: Array
    """A row for each step. The row of a transition is that of the step that it leads into."""
    paths: Paths
    """For a task that finds several paths, this sequence's part of each flat array."""


Writer = Callable[[WideSequence], None]


def nothing(sequence: WideSequence) -> None:
    """For a task whose only result is the score."""


def step_scores(sequence: WideSequence) -> None:
    sequence.table[:] = sequence.lattice.step_scores()


def filtered(sequence: WideSequence) -> None:
    sequence.table[:] = sequence.markov.visible(sequence.lattice.filtered())


def posteriors(sequence: WideSequence) -> None:
    sequence.table[:] = sequence.weight * sequence.markov.visible(sequence.lattice.posteriors())


def pairs(sequence: WideSequence) -> None:
    links, k, own = sequence.links, sequence.markov.n_visible, slice(sequence.links.n_own)
    cells: Any = slice(None), links.sources[own] % k, links.targets[own] % k
    sequence.table[:] = 0.0
    for steps, xi in sequence.lattice.link_posteriors():
        np.add.at(sequence.table[steps], cells, sequence.weight * xi[:, own])


def path(sequence: WideSequence) -> None:
    sequence.lattice.rank(sequence.table[:, None])


def best_paths(sequence: WideSequence) -> None:
    paths = sequence.paths
    paths.losses[: paths.n] = sequence.lattice.rank(paths.states.reshape(-1, paths.n))


def drawn_paths(sequence: WideSequence) -> None:
    paths = sequence.paths
    sequence.lattice.draw(paths.uniforms.reshape(-1, paths.n), paths.states.reshape(-1, paths.n))
