"""The search of `HMM.fit`, whose starting models all have the structure of a given one."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from ...data.checks import Array
from ...data.schema import Schema
from ...data.sources import Batch
from ...emissions import Emission
from ...inference import Model
from ...parameters.counts import normalised
from ...parameters.declaration import is_wholly_built_in, leaves
from ...transitions import Transitions
from ..checkpoint import fingerprints
from ..identical import perturbed
from ..mstep import MStep
from ..rows import lifted
from .design import Design
from .guesses import UNKNOWN, Guesser, in_blocks
from .views import Views

_COMPONENTS = "K", "C"  # the leading axes of a mixture's parameters


def _uniform(probs: Array, is_fixed: Array) -> Array:
    """Rows of probabilities in which the entries that are not fixed are equal."""
    return normalised(np.ones(probs.shape), probs, 0.0, is_fixed)


def _with_equal_components(emission: Emission, frozen: Collection[str]) -> Emission:
    """The emission with each state's free mixture components made equal, so that all get data."""
    if not emission._is_declared:
        return emission
    values, equal = emission._parameter_values(), {}
    for name, declared in emission.parameters.items():
        if declared.axes[:2] == _COMPONENTS and name not in frozen:
            own, is_fixed = values[name], emission._fixed_entries[name]
            is_weights = declared.axes == _COMPONENTS and declared.range.is_distribution
            alike = _uniform(own, is_fixed) if is_weights else own[:, :1].repeat(own.shape[1], 1)
            equal[name] = alike if is_weights or not is_fixed.any() else own
    return emission._with_values(equal) if equal else emission


def _allowed(transitions: Transitions) -> Array:
    """Which entries of a dense matrix are not structural zeros. It is empty for other kinds."""
    if not transitions._is_dense_matrix:
        return np.empty((0, 0), bool)
    return (transitions._parameter_values()["probs"] > 0) | ~transitions._fixed_entries["probs"]


def _blocks(is_allowed: Array) -> list[Array]:
    """The groups of states between which a matrix has only structural zeros."""
    from scipy.sparse.csgraph import connected_components

    n, groups = connected_components(is_allowed, directed=False)
    return [np.flatnonzero(groups == group) for group in range(n)]


def _numbering_for_zeros(starts: Array, pairs: Array, may_start: Array, may_go: Array) -> Array:
    """New numbers for a guess's states, under which more of its starts and transitions are allowed.

    The states are numbered greedily. Each gets the number that agrees best with the states that are
    already numbered.
    """
    k = len(starts)
    changes = pairs * (1 - np.eye(k))
    starts, changes = starts / max(starts.sum(), 1), changes / max(changes.sum(), 1)
    agreements, numbers = np.outer(starts, may_start), np.arange(k)
    for _ in range(k):
        state, number = np.unravel_index(agreements.argmax(), (k, k))
        numbers[state] = number
        agreements += np.outer(changes[state], may_go[number])
        agreements += np.outer(changes[:, state], may_go[:, number])
        agreements[state], agreements[:, number] = -np.inf, -np.inf

    def share_allowed(numbers: Array) -> float:
        return float(starts @ may_start[numbers] + (changes * may_go[numbers][:, numbers]).sum())

    return max([np.arange(k), numbers], key=share_allowed)


class Structure(Design):
    """The design of a given model, for a search by `HMM.fit`.

    A start is one M-step of the given model, so it keeps the model's structural zeros and frozen
    values. Transitions other than a dense matrix begin as they were given.
    """

    given: Model
    may_thin = False  # Skipping steps could make a sequence impossible under structural zeros.

    def __init__(self, model: Model, m_step: MStep) -> None:
        self.given = model = m_step.feasible(model)
        self.first_m_step = m_step.without_priors()
        self.n_states, self.n_lags = model.n_states, model.emission.n_lags
        self.takes_symbols = bool(model.emission.takes_symbols)
        self.is_built_in = is_wholly_built_in(model.emission)
        self._frozen = m_step.frozen_by_part(model)

        start, transitions = model.start, model.transitions
        self.left_right = False
        self.needs_whole_sequences = transitions.end is not None or bool(start.n_covariates)
        if "probs" in start.parameters and not self._frozen["start"]:
            is_fixed = start._fixed_entries["probs"]
            start = start._with_values({"probs": _uniform(start.probs, is_fixed)})
        self._is_matrix_free = transitions._is_dense_matrix and not self._frozen["transitions"]
        if self._is_matrix_free:
            probs = transitions._parameter_values()["probs"]
            probs = _uniform(probs, transitions._fixed_entries["probs"])
            transitions = transitions._with_values({"probs": probs})
            self.left_right = not np.tril(probs, -1).any() and bool(np.triu(probs, 1).any())
        self._may_go = _allowed(transitions)
        self._blocks = _blocks(self._may_go)
        emission = _with_equal_components(model.emission, self._frozen["emission"])
        self._has_components = emission is not model.emission
        blank = m_step.feasible(model.with_parts([start, transitions, emission]), model)
        self._template = lifted(blank, m_step)
        self.needs_whole_sequences |= self.left_right or not self._template.start_probs.all()

    def guesser(self, batch: Batch, views: Views, is_outlier: Array | None) -> Guesser:
        if 1 < len(self._blocks) <= len(batch.sequences):
            return partial(in_blocks, batch.sequences.lengths, views, self._blocks)
        return super().guesser(batch, views, is_outlier)

    def families(self, width: int) -> list[type[Emission]]:
        found = [type(own) for own in leaves(self.given.emission) for _ in range(own.n_features)]
        return found if len(found) == width else [Emission] * width

    def renumbered(self, batch: Batch, states: Array) -> Array:
        """Also renumber the states to match the structural zeros, such as those of a cycle."""
        may_start, may_go = self._template.start_probs > 0, self._may_go
        is_settled = self.left_right or batch.labels is not None or len(self._blocks) != 1
        if not (is_settled or (may_start.all() and may_go.all())):
            firsts = states[batch.sequences.first_rows]
            starts = np.bincount(firsts[firsts >= 0], minlength=self.n_states)
            numbers = _numbering_for_zeros(starts, self._pair_counts(states), may_start, may_go)
            states = np.append(numbers, UNKNOWN)[states]
        return super().renumbered(batch, states)

    def settings(self) -> dict[str, Any]:
        return fingerprints(self.given)

    def template(self, batch: Batch, schema: Schema, rng: np.random.Generator) -> Model:
        return self._template

    def model(self, batch: Batch, states: Array, schema: Schema, rng: np.random.Generator) -> Model:
        transitions = self._template.transitions
        if self._is_matrix_free:
            probs = self._matrix(states, transitions._parameter_values()["probs"])
            transitions = transitions._with_values({"probs": probs})
        emission = self.refitted(self._template, batch, states, 1.0)
        if self._has_components:
            units, frozen = emission._units(), self._frozen["emission"]
            marks = np.ones(max(map(np.size, emission._parameter_values().values())), bool)
            emission = perturbed(emission, units, frozen, marks, _COMPONENTS, rng) or emission
        return self._template.replaced(transitions=transitions, emission=emission)
