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
from ...parameters.updating import updated
from ...transitions import Transitions
from ..checkpoint import fingerprints
from ..identical import perturbed
from ..mstep import MStep
from ..rows import lifted
from .design import Design
from .guesses import Guesser, in_blocks
from .views import Views

_COMPONENTS = "K", "C"  # the leading axes of a mixture's parameters


def _evenly(probs: Array, is_fixed: Array) -> Array:
    """Rows of probabilities in which the entries that are not fixed are equal."""
    return normalised(np.ones(probs.shape), probs, 0.0, is_fixed)


def _with_equal_components(emission: Emission, frozen: Collection[str]) -> Emission:
    """The emission with each state's free mixture components alike, so that all get data."""
    if not emission._is_declared:
        return emission
    values, equal = emission._parameter_values(), {}
    for name, declared in emission.parameters.items():
        if declared.axes[:2] == _COMPONENTS and name not in frozen:
            own, is_fixed = values[name], emission._fixed_entries[name]
            is_weights = declared.axes == _COMPONENTS and declared.range.is_distribution
            alike = _evenly(own, is_fixed) if is_weights else own[:, :1].repeat(own.shape[1], 1)
            equal[name] = alike if is_weights or not is_fixed.any() else own
    return emission._with_values(equal) if equal else emission


def _blocks(transitions: Transitions) -> list[Array]:
    """The groups of states between which a matrix has only written zeros."""
    from scipy.sparse.csgraph import connected_components

    if not transitions._is_dense_matrix:
        return []
    is_allowed = (transitions._parameter_values()["probs"] > 0) | ~transitions._fixed_entries[
        "probs"
    ]
    n, groups = connected_components(is_allowed, directed=False)
    return [np.flatnonzero(groups == group) for group in range(n)]


class Structure(Design):
    """A start is one M-step of the given model, so it keeps all that any fit of that model keeps.

    Transitions other than a dense matrix begin as they were given.
    """

    given: Model
    may_thin = False  # Skipping steps could make a sequence impossible under the written zeros.

    def __init__(self, model: Model, m_step: MStep) -> None:
        self.given, self.first_m_step = model, MStep(frozen=m_step.frozen)
        self.n_states, self.n_lags = model.n_states, model.emission.n_lags
        self.takes_symbols = bool(model.emission.takes_symbols)
        self.is_built_in = model.emission._is_built_in
        self._frozen = m_step.frozen_by_part(model)

        start, transitions = model.start, model.transitions
        self.left_right, self.needs_whole_sequences = False, transitions.end is not None
        if start.parameters and not self._frozen["start"]:
            is_fixed = start._fixed_entries["probs"]
            start = start._with_values({"probs": _evenly(start.probs, is_fixed)})
        self._is_matrix_free = transitions._is_dense_matrix and not self._frozen["transitions"]
        if self._is_matrix_free:
            probs = transitions._parameter_values()["probs"]
            probs = _evenly(probs, transitions._fixed_entries["probs"])
            transitions = transitions._with_values({"probs": probs})
            self.left_right = not np.tril(probs, -1).any() and bool(np.triu(probs, 1).any())
        self._blocks = _blocks(transitions)
        emission = _with_equal_components(model.emission, self._frozen["emission"])
        self._has_components = emission is not model.emission
        self._template = lifted(model.with_parts([start, transitions, emission]), m_step)
        self.needs_whole_sequences |= self.left_right or not self._template.start_probs.all()

    def guesser(self, batch: Batch, views: Views, is_far: Array | None) -> Guesser:
        if 1 < len(self._blocks) <= len(batch.sequences):
            return partial(in_blocks, batch.sequences.lengths, views, self._blocks)
        return super().guesser(batch, views, is_far)

    def settings(self) -> dict[str, Any]:
        return fingerprints(self.given)

    def template(self, batch: Batch, schema: Schema, rng: np.random.Generator) -> Model:
        return self._template

    def model(self, batch: Batch, states: Array, schema: Schema, rng: np.random.Generator) -> Model:
        transitions, emission = self._template.transitions, self._template.emission
        if self._is_matrix_free:
            probs = self._matrix(states, transitions._parameter_values()["probs"])
            transitions = transitions._with_values({"probs": probs})
        if "emission" not in self.first_m_step.frozen:
            posteriors = self._posteriors(states) + 1 / len(states)
            statistics = emission.statistics(emission._inputs(batch.sequences), posteriors)
            emission = updated(emission, statistics, 0.0, frozen := self._frozen["emission"])
            if self._has_components:
                units = emission._units()
                marks = np.ones(max(map(np.size, emission._parameter_values().values())), bool)
                emission = perturbed(emission, units, frozen, marks, _COMPONENTS, rng) or emission
        return self._template.with_parts([self._template.start, transitions, emission])
