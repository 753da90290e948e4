"""An estimator's methods for scoring, decoding and sampling."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from ..data.checks import Array, count
from ..data.types import Lengths
from ..engine import Task
from ..engine.markov import logarithm
from ..inference.answers import answer
from ..model import HMM, core_of
from ..parameters.checks import distributions
from ..transitions.stationary import closed_classes, stationary
from .hooks import HookedEstimator
from .inputs import (
    RandomState,
    require_shape,
)
from .monitor import log

DECODER_ALGORITHMS = frozenset({"viterbi", "map"})


class Estimator(HookedEstimator):
    """The half of `BaseHMM` that does not learn."""

    def _model_and_input(self, X: Any, lengths: Any) -> tuple[HMM, Array, Array | None]:
        """The native model, the input that it reads for X, and the checked lengths."""
        model = self._native()
        X, lengths = self._data(X, lengths)
        return model, self._model_input(model, X, lengths), lengths

    def _generate_sample_from_state(self, state: int, random_state: Any) -> Any:
        """Hook: one observation, (n_features,)."""
        return self._sampler(check_random_state(random_state))(state)

    def _sampler(self, random_state: np.random.RandomState) -> Callable[[int], Any]:
        """A function that draws a state's observation, using the generator as hmmlearn does."""
        return lambda state: ()

    def score(self, X: ArrayLike, lengths: Lengths = None) -> float:
        """The log-likelihood of the data.

        Parameters
        ----------
        X : (n_samples, n_features), with NaN where a value is missing
        lengths : where X holds sequences end to end, the length of each

        Returns
        -------
        log P(X), summed over the sequences; -inf if the model cannot produce one.

        Examples
        --------
        >>> from fasthmm.hmmlearn import from_native
        >>> model = from_native(fh.HMM([0.5, 0.5], np.eye(2), fh.Categorical([[1, 0], [0.5, 0.5]])))
        >>> round(model.score([[0], [1]]), 3)
        -2.079
        """
        model, x, lengths = self._model_and_input(X, lengths)
        return _total(model.log_likelihood(x, lengths))

    def score_samples(self, X: ArrayLike, lengths: Lengths = None) -> tuple[float, Array]:
        """`score` and `predict_proba` together.

        Parameters
        ----------
        X, lengths : as for `score`

        Returns
        -------
        log P(X), and the posteriors, (n_samples, n_components).

        Examples
        --------
        >>> from fasthmm.hmmlearn import from_native
        >>> model = from_native(fh.HMM([0.5, 0.5], np.eye(2), fh.Categorical([[1, 0], [0.5, 0.5]])))
        >>> log_prob, posteriors = model.score_samples([[0], [1]])
        >>> round(log_prob, 3), posteriors.shape
        (-2.079, (2, 2))
        """
        model, x, lengths = self._model_and_input(X, lengths)
        scores, posteriors = answer(core_of(model), Task.POSTERIORS, x, lengths, None)
        return _total(scores), posteriors

    def predict_proba(self, X: ArrayLike, lengths: Lengths = None) -> Array:
        """The probability of each state at each step, given the whole sequence.

        Parameters
        ----------
        X, lengths : as for `score`

        Returns
        -------
        (n_samples, n_components).

        Examples
        --------
        >>> from fasthmm.hmmlearn import from_native
        >>> model = from_native(fh.HMM([0.5, 0.5], np.eye(2), fh.Categorical([[1, 0], [0.5, 0.5]])))
        >>> model.predict_proba([[0], [0]]).round(3).tolist()
        [[0.8, 0.2], [0.8, 0.2]]
        """
        return self.score_samples(X, lengths)[1]

    def decode(
        self, X: ArrayLike, lengths: Lengths = None, algorithm: str | None = None
    ) -> tuple[float, Array]:
        """The most likely states.

        Parameters
        ----------
        X, lengths : as for `score`
        algorithm : "viterbi" for the best path, "map" for each step's best; by default the model's

        Returns
        -------
        log P(states, X), and the states, (n_samples,).

        Examples
        --------
        >>> from fasthmm.hmmlearn import from_native
        >>> model = from_native(fh.HMM([0.5, 0.5], np.eye(2), fh.Categorical([[1, 0], [0.5, 0.5]])))
        >>> log_prob, states = model.decode([[0], [1]])
        >>> round(log_prob, 3), states.tolist()
        (-2.079, [1, 1])
        """
        algorithm = algorithm or self.algorithm
        if algorithm not in DECODER_ALGORITHMS:
            raise ValueError(f"algorithm must be 'viterbi' or 'map', not {algorithm!r}")
        model, x, lengths = self._model_and_input(X, lengths)
        if algorithm == "viterbi":
            path, log_probs = model.viterbi(x, lengths)
            return _total(log_probs), path
        path = model.posteriors(x, lengths).argmax(1)
        return _path_log_prob(model, x, lengths, path), path

    def predict(self, X: ArrayLike, lengths: Lengths = None) -> Array:
        """The states that `decode` finds.

        Parameters
        ----------
        X, lengths : as for `score`

        Returns
        -------
        (n_samples,).

        Examples
        --------
        >>> from fasthmm.hmmlearn import from_native
        >>> model = from_native(fh.HMM([0.5, 0.5], np.eye(2), fh.Categorical([[1, 0], [0.5, 0.5]])))
        >>> model.predict([[0], [0], [1]], lengths=[1, 2]).tolist()
        [0, 1, 1]
        """
        return self.decode(X, lengths)[1]

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None, currstate: int | None = None
    ) -> tuple[Array, Array]:
        """Draw one sequence.

        Parameters
        ----------
        n_samples : its length
        random_state : a seed or a generator; by default the model's
        currstate : its first state; by default, drawn from `startprob_`

        Returns
        -------
        X, (n_samples, n_features), and the states, (n_samples,).

        Examples
        --------
        >>> from fasthmm.hmmlearn import from_native
        >>> model = from_native(fh.HMM([0.5, 0.5], np.eye(2), fh.Categorical([[1, 0], [0.5, 0.5]])))
        >>> X, states = model.sample(3, currstate=0)
        >>> X.tolist(), states.tolist()
        ([[0], [0], [0]], [0, 0, 0])
        """
        self._check()
        model, n_samples = self._chain(), count("n_samples", n_samples, least=1)
        if currstate is not None and count("currstate", currstate) >= model.n_states:
            raise ValueError(f"currstate must be in 0..{model.n_states - 1}, not {currstate}")
        rng = check_random_state(self.random_state if random_state is None else random_state)
        if self._is_overridden("_generate_sample_from_state"):
            emit: Any = partial(self._generate_sample_from_state, random_state=rng)
        else:
            emit = self._sampler(rng)
        choose = chooser(np.vstack([model.transitions, model.start]), rng)
        states = [choose(-1) if currstate is None else currstate]
        X = [emit(states[0])]
        for _ in range(n_samples - 1):
            states.append(choose(states[-1]))
            X.append(emit(states[-1]))
        return np.atleast_2d(X), np.array(states, int)

    def get_stationary_distribution(self) -> Array:
        """A distribution over states that a transition leaves unchanged.

        Returns
        -------
        (n_components,). If there are several, one of them, and a warning is logged.

        Examples
        --------
        >>> from fasthmm.hmmlearn.base import BaseHMM
        >>> model = BaseHMM(2)
        >>> model.transmat_ = [[0.9, 0.1], [0.3, 0.7]]
        >>> model.get_stationary_distribution().round(3).tolist()
        [0.75, 0.25]
        """
        transitions = distributions("transmat_", self._attribute("transmat_"), "K, K")
        require_shape("transmat_", transitions, "K, K", (len(transitions),) * 2)
        first, *others = closed_classes(transitions)
        if others:
            log.warning("Of several stationary distributions, this has state %d", first[0])
        shares = np.zeros(len(transitions))
        shares[first] = stationary(transitions[np.ix_(first, first)])
        return shares


def chooser(probabilities: Array, rng: np.random.RandomState) -> Callable[[int], int]:
    """A function that draws a column from a given row of probabilities, with one uniform number."""
    sums = np.cumsum(probabilities, axis=1)
    bounds = sums / sums[:, -1:]
    return lambda row: bisect(bounds[row].data, rng.random_sample())


def _total(scores: Any) -> float:
    return scores if type(scores) is float else float(scores.sum())


def _path_log_prob(model: HMM, x: Array, lengths: Array | None, path: Array) -> float:
    logs = x if model.emission is None else model.emission.log_density(x)
    firsts = 0 if lengths is None else np.cumsum(lengths) - lengths
    transition_logs = logarithm(model.transitions)[np.roll(path, 1), path]
    transition_logs[firsts] = logarithm(model.start)[path[firsts]]
    return float(
        transition_logs.sum() + np.take_along_axis(logs, path[:, None], 1).sum(dtype=np.float64)
    )
