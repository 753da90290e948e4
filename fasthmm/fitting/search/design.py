"""What a search needs to know of the model that it looks for, and how a guess becomes a model."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np

from ...data.checks import Array
from ...data.packed import PackedSequences
from ...data.schema import Schema
from ...data.sources import Batch
from ...emissions import Emission
from ...emissions.circle import from_mean_direction
from ...inference import Model
from ...parameters.counts import normalised
from ...parameters.maximum import ROUGH_GAIN, stopping_early
from ...parameters.updating import updated
from ..mstep import MStep
from . import guesses
from .guesses import UNKNOWN, Guesser
from .outliers import are_outliers
from .views import Views

SMOOTHING = 0.3
"""A guess may be wrong, so its transitions and its symbols get this many pseudocounts for each
count. Every state is also fitted to all the data, with a total weight of one observation."""


class Design(ABC):
    """The form of the wanted model: a `Specification` from `fh.fit`, or a given `Structure`."""

    n_states: int
    n_lags: int
    left_right: bool
    """Whether no transition leads back to an earlier state."""
    needs_whole_sequences: bool
    """Whether a window from the middle of a sequence may be impossible under the model."""
    may_thin = True
    """Whether a whole sequence that is too long for a sample may lose some of its steps."""
    takes_symbols: bool
    is_built_in: bool
    """Whether the emission consists only of built-in families."""
    given: Model | None = None
    """The user's own starting model."""
    first_m_step = MStep()
    """The M-step that makes a starting model from a guess."""

    @abstractmethod
    def model(self, batch: Batch, states: Array, schema: Schema, rng: np.random.Generator) -> Model:
        """A starting model from a guess of the state at each step.

        The sequence weights are ignored. A sample gives a low weight to the windows that it
        favours, and the smoothing would then hide a state that occurs only in those windows.
        """

    @abstractmethod
    def template(self, batch: Batch, schema: Schema, rng: np.random.Generator) -> Model:
        """A model from which one M-step with `first_m_step` gives the result of `model`."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The settings that must match for a checkpoint to be resumed."""

    @abstractmethod
    def families(self, width: int) -> list[type[Emission]]:
        """The family of each of the data's columns."""

    def _angle_columns(self, width: int) -> Array:
        return np.array([own._takes_angles for own in self.families(width)], bool)

    def features(self, sequences: PackedSequences) -> PackedSequences:
        """The columns from which views are made.

        Each column of angles becomes a cosine and a sine, about its mean direction. Rotating all
        its angles therefore does not change the views.
        """
        values = sequences.values
        if not (is_angle := self._angle_columns(values.shape[1])).any():
            return sequences
        angles = from_mean_direction(values[:, is_angle])
        columns = values[:, ~is_angle], np.cos(angles), np.sin(angles)
        return sequences.with_values(np.hstack(columns))

    def outliers(self, values: Array) -> Array:
        """Which of the values (T, D) lie very far from the rest of their column.

        Symbols are never outliers. Neither are the values of a user-defined family, which may be
        designed for extreme values.
        """
        families = self.families(values.shape[1])
        is_exempt = [own._takes_text() or not own._is_built_in for own in families]
        if self.takes_symbols or all(is_exempt):
            return np.zeros(values.shape, bool)
        if (is_angle := self._angle_columns(values.shape[1])).any():
            values = np.where(is_angle, from_mean_direction(values), values)
        is_outlier = are_outliers(values)
        is_outlier[:, is_exempt] = False
        return is_outlier

    def refitted(self, model: Model, batch: Batch, states: Array, pooling: float) -> Emission:
        """The model's emission after an M-step on a guess. `pooling` is as in `Problem.start`."""
        if "emission" in self.first_m_step.frozen:
            return model.emission
        emission, frozen = model.emission, self.first_m_step.frozen_by_part(model)["emission"]
        posteriors = self._posteriors(states) + pooling / len(states)
        statistics = emission.statistics(emission._inputs(batch.sequences), posteriors)
        with stopping_early(ROUGH_GAIN):
            return updated(emission, statistics, 0.0, frozen)

    def guesser(self, batch: Batch, views: Views, is_outlier: Array | None) -> Guesser:
        """The source of new guesses. `is_outlier` marks the steps with outliers."""
        k, sequences = self.n_states, batch.sequences
        if self.left_right:
            return partial(guesses.left_to_right, guesses.elapsed(sequences), views, k)
        return partial(guesses.unordered, sequences.values.shape, views, k, is_outlier)

    def renumbered(self, batch: Batch, states: Array) -> Array:
        """Renumber the states of a guess to match a left-to-right order, or else the labels."""
        k, labels = self.n_states, batch.labels
        if self.left_right:
            times = np.bincount(states, guesses.elapsed(batch.sequences), k)
            states = (times / np.bincount(states, None, k).clip(1)).argsort().argsort()[states]
        elif labels is not None:
            from scipy.optimize import linear_sum_assignment

            is_known = (labels >= 0) & (states >= 0)
            pairs = states[is_known] * np.intp(k) + labels[is_known]
            agreements = np.bincount(pairs, minlength=k * k).reshape(k, k)
            states = np.append(linear_sum_assignment(-agreements)[1], UNKNOWN)[states]
        states = states if labels is None else np.where(labels >= 0, labels, states)
        return states.astype(np.int16, copy=False)

    def _posteriors(self, states: Array) -> Array:
        """The guess as weights (T, K).

        Every step gets some weight, so that its value stays possible. The weights for symbols are
        smoothed further, so that no state gives a symbol probability 0.
        """
        posteriors = (states[:, None] == np.arange(self.n_states)).astype(float)
        posteriors[states == UNKNOWN] = 1 / len(states)
        if self.takes_symbols:
            posteriors += (1 + SMOOTHING * posteriors.sum(0)) / len(states)
        return posteriors

    def _pair_counts(self, states: Array) -> Array:
        k, is_known = self.n_states, (states[:-1] >= 0) & (states[1:] >= 0)
        pairs = (states[:-1] * np.intp(k) + states[1:]).clip(0)
        return np.bincount(pairs, is_known, k * k).reshape(k, k)

    def _matrix(self, states: Array, blank: Array) -> Array:
        """The transition frequencies of a guess, smoothed towards the matrix `blank`."""
        counts = self._pair_counts(states)
        leaving = counts.sum(1) - counts.diagonal()
        return normalised(counts + (1 + SMOOTHING * leaving[:, None]) * blank, blank)
