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
    """The methods of `BaseHMM` that use the parameters without estimating them."""

    def _fh_model_and_input(self, X: Any, lengths: Any) -> tuple[HMM, Array, Array | None]:
        """Return the native model, the input that it reads for X, and the checked lengths."""
        model = self._fh_native()
        X, lengths = self._fh_data(X, lengths)
        return model, self._fh_model_input(model, X, lengths), lengths

    def _generate_sample_from_state(self, state: int, random_state: Any) -> Any:
        """Hook: draw one observation of shape (n_features,) from the state's distribution."""
        return self._fh_sampler(check_random_state(random_state))(state)

    def _fh_sampler(self, random_state: np.random.RandomState) -> Callable[[int], Any]:
        """Return a function that draws a state's observation, with hmmlearn's random draws."""
        return lambda state: ()

    def score(self, X: ArrayLike, lengths: Lengths = None) -> float:
        """Compute the log-likelihood of the data.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            The observations, with NaN for missing values.
        lengths : array_like of int, optional
            The length of each sequence, if `X` contains several concatenated sequences.

        Returns
        -------
        float
            log P(X), summed over the sequences. It is -inf if a sequence has probability 0 under
            the model.

        Examples
        --------
        >>> from fasthmm.hmmlearn import from_native
        >>> model = from_native(fh.HMM([0.5, 0.5], np.eye(2), fh.Categorical([[1, 0], [0.5, 0.5]])))
        >>> round(model.score([[0], [1]]), 3)
        -2.079
        """
        model, x, lengths = self._fh_model_and_input(X, lengths)
        return _total(model.log_likelihood(x, lengths))

    def score_samples(self, X: ArrayLike, lengths: Lengths = None) -> tuple[float, Array]:
        """Compute the log-likelihood and the posterior state probabilities together.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            The observations, with NaN for missing values.
        lengths : array_like of int, optional
            The length of each sequence, if `X` contains several concatenated sequences.

        Returns
        -------
        log_prob : float
            log P(X), as returned by `score`.
        posteriors : ndarray of shape (n_samples, n_components)
            The posterior probabilities, as returned by `predict_proba`.

        Examples
        --------
        >>> from fasthmm.hmmlearn import from_native
        >>> model = from_native(fh.HMM([0.5, 0.5], np.eye(2), fh.Categorical([[1, 0], [0.5, 0.5]])))
        >>> log_prob, posteriors = model.score_samples([[0], [1]])
        >>> round(log_prob, 3), posteriors.shape
        (-2.079, (2, 2))
        """
        model, x, lengths = self._fh_model_and_input(X, lengths)
        scores, posteriors = answer(core_of(model), Task.POSTERIORS, x, lengths, None)
        return _total(scores), posteriors

    def predict_proba(self, X: ArrayLike, lengths: Lengths = None) -> Array:
        """Compute the posterior (smoothed) probability of each state at each step.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            The observations, with NaN for missing values.
        lengths : array_like of int, optional
            The length of each sequence, if `X` contains several concatenated sequences.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            Entry [t, i] is the probability of state i at step t, given the whole sequence.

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
        """Decode the hidden states, and return them with their joint log-probability.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            The observations, with NaN for missing values.
        lengths : array_like of int, optional
            The length of each sequence, if `X` contains several concatenated sequences.
        algorithm : {"viterbi", "map"}, optional
            "viterbi" finds the most probable path (global decoding). "map" finds the most probable
            state at each step separately (local decoding). The default is the estimator's
            `algorithm`.

        Returns
        -------
        log_prob : float
            log P(states, X), summed over the sequences.
        states : ndarray of shape (n_samples,)
            The state at each step.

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
        model, x, lengths = self._fh_model_and_input(X, lengths)
        if algorithm == "viterbi":
            path, log_probs = model.viterbi(x, lengths)
            return _total(log_probs), path
        path = model.posteriors(x, lengths).argmax(1)
        return _path_log_prob(model, x, lengths, path), path

    def predict(self, X: ArrayLike, lengths: Lengths = None) -> Array:
        """Decode the hidden states with the estimator's `algorithm`, as `decode` does.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            The observations, with NaN for missing values.
        lengths : array_like of int, optional
            The length of each sequence, if `X` contains several concatenated sequences.

        Returns
        -------
        ndarray of shape (n_samples,)
            The state at each step.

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
        """Simulate one sequence from the model.

        Parameters
        ----------
        n_samples : int, default 1
            The length of the sequence.
        random_state : int or RandomState, optional
            The seed or generator. The default is the estimator's `random_state`.
        currstate : int, optional
            The first state. By default, it is drawn from `startprob_`.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The observations.
        states : ndarray of shape (n_samples,)
            The hidden states.

        Examples
        --------
        >>> from fasthmm.hmmlearn import from_native
        >>> model = from_native(fh.HMM([0.5, 0.5], np.eye(2), fh.Categorical([[1, 0], [0.5, 0.5]])))
        >>> X, states = model.sample(3, currstate=0)
        >>> X.tolist(), states.tolist()
        ([[0], [0], [0]], [0, 0, 0])
        """
        self._check()
        model, n_samples = self._fh_chain(), count("n_samples", n_samples, least=1)
        if currstate is not None and count("currstate", currstate) >= model.n_states:
            raise ValueError(f"currstate must be in 0..{model.n_states - 1}, not {currstate}")
        rng = check_random_state(self.random_state if random_state is None else random_state)
        if self._fh_is_overridden("_generate_sample_from_state"):
            emit: Any = partial(self._generate_sample_from_state, random_state=rng)
        else:
            emit = self._fh_sampler(rng)
        choose = chooser(np.vstack([model.transitions, model.start]), rng)
        states = [choose(-1) if currstate is None else currstate]
        X = [emit(states[0])]
        for _ in range(n_samples - 1):
            states.append(choose(states[-1]))
            X.append(emit(states[-1]))
        return np.atleast_2d(X), np.array(states, int)

    def get_stationary_distribution(self) -> Array:
        """Compute the stationary distribution of the Markov chain.

        Returns
        -------
        ndarray of shape (n_components,)
            A distribution p such that p @ transmat_ equals p. If the chain has several stationary
            distributions, one of them is returned and a warning is logged.

        Examples
        --------
        >>> from fasthmm.hmmlearn.base import BaseHMM
        >>> model = BaseHMM(2)
        >>> model.transmat_ = [[0.9, 0.1], [0.3, 0.7]]
        >>> model.get_stationary_distribution().round(3).tolist()
        [0.75, 0.25]
        """
        transitions = distributions("transmat_", self._fh_attribute("transmat_"), "K, K")
        require_shape("transmat_", transitions, "K, K", (len(transitions),) * 2)
        first, *others = closed_classes(transitions)
        if others:
            log.warning(
                "The chain has several stationary distributions. The result is the one for the "
                "closed class that contains state %d",
                first[0],
            )
        shares = np.zeros(len(transitions))
        shares[first] = stationary(transitions[np.ix_(first, first)])
        return shares


def chooser(probabilities: Array, rng: np.random.RandomState) -> Callable[[int], int]:
    """Return a function that draws an index from a row of probabilities, by one uniform draw."""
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
