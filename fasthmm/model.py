"""`HMM`, the public class of a hidden Markov model."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from . import storage
from .data.ambiguity import refuse_lengths_as_seed
from .data.checks import Array, count
from .data.discovery import first_headers
from .data.reading import as_packed
from .data.sources import Source, as_source
from .data.types import Data, Labels, Lengths, PerSequence, PerStep, Seed, SparseMatrix
from .emissions import Emission
from .engine import Task
from .fitting.criteria import criteria
from .fitting.each import Fits, refine_each
from .fitting.each.resampling import bootstrap
from .fitting.entries import ByName, Frozen
from .fitting.mstep import MStep, require_own
from .fitting.result import Fit
from .fitting.search import Search, Structure
from .fitting.session import MAX_ITER, TOL, Callback, Session, warn_of_unread_inputs, with_headers
from .inference import Decoding, Model, Ranking, answers, forecasting, naming, paths, sampling
from .inference.expectation import e_step
from .inference.predictive import Predictive, residuals
from .parameters.declaration import call_repr
from .statistics import Statistics
from .stream import Stream
from .transitions import Transitions
from .transitions.logistic_start import LogisticStart

E = TypeVar("E", bound=Emission | None, covariant=True)

StartLike = ArrayLike | Literal["stationary"] | LogisticStart

TransitionsLike = ArrayLike | SparseMatrix | Transitions
StepTransitions = ArrayLike | Sequence[ArrayLike] | None


@dataclass(frozen=True, eq=False, repr=False, init=False)
class HMM(Generic[E]):
    """A hidden Markov model with given parameters.

    To estimate a model from data, use `fh.fit`. A model is immutable: `fit` and `update` produce
    new models. The constructor checks its arguments, and a model can be pickled.

    The methods accept the data `x` as one sequence, a batch of sequences of equal length, a list of
    sequences, a table or a `Sequences`. Results have the same form as `x`: for example, a list of
    sequences gives a list of arrays. The docstrings give the shapes for one sequence, with T time
    steps, K states and D features (columns of observations). N is the number of sequences.

    Parameters
    ----------
    start : the initial distribution, of shape (K,). Pass "stationary" to use the stationary
        distribution of the chain, or a `LogisticStart` to make it depend on covariates.
    transitions : the transition matrix, of shape (K, K), as an array or a SciPy sparse matrix.
        Entry [i, j] is the probability of a transition from state i to state j, so each row sums to
        1. It may also be a `Transitions` object, such as `fh.SemiMarkov`.
    emission : the emission (state-dependent) distributions, such as `fh.Poisson(rates)`. If it is
        None, `x` must contain the log-likelihood of each step in each state, with shape (T, K).
    end : the probability that a sequence ends after each state, of shape (K,). If it is given, row
        i of `transitions` must sum to 1 - end[i].

    Examples
    --------
    >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
    >>> model.viterbi([0, 1, 8, 11]).path
    array([0, 0, 1, 1])
    """

    start: Array | Any
    transitions: Array | Any
    emission: E
    end: Array | None

    if TYPE_CHECKING:
        _core: Model = field(init=False)
    else:

        @property
        def transitions(self):
            # A sparse matrix cannot be made immutable, so each reader gets its own wrapper.
            given = vars(self)["transitions"]
            return self._core.public_part("transitions") if hasattr(given, "tocsr") else given

    @overload
    def __init__(
        self: HMM[None],
        start: StartLike,
        transitions: TransitionsLike,
        emission: None = None,
        end: ArrayLike | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self,
        start: StartLike,
        transitions: TransitionsLike,
        emission: E,
        end: ArrayLike | None = None,
    ) -> None: ...

    def __init__(
        self,
        start: StartLike,
        transitions: TransitionsLike,
        emission: Emission | None = None,
        end: ArrayLike | None = None,
    ) -> None:
        self._set_core(Model.checked(start, transitions, emission, end))

    def _set_core(self, core: Model) -> None:
        core.public = weakref.ref(self)
        vars(self).update(
            _core=core,
            start=core.public_part("start") if core.start.n_covariates else core.start_probs,
            transitions=core.public_part("transitions"),
            emission=core.public_part("emission"),
            end=core.transitions.end,
        )

    @classmethod
    def _holding(cls, core: Model) -> Self:
        """Return the `HMM` that wraps `core`, without checking it. An existing wrapper is reused.

        Pickles refer to this method by its name, so it must not be renamed.
        """
        model: Self | None = None if core.public is None else core.public()
        if model is None:
            model = object.__new__(cls)
            model._set_core(core)
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return self._holding, (self._core,)

    def __repr__(self) -> str:
        names = "start", "transitions", "emission", "end", "names", "columns"
        shown = [(f"{name}=", getattr(self, name)) for name in names]
        with np.printoptions(precision=4, suppress=True, threshold=200):
            return call_repr(self, [pair for pair in shown if pair[1] is not None])

    @property
    def n_states(self) -> int:
        """The number of states, K."""
        return self._core.n_states

    @property
    def n_parameters(self) -> int:
        """The number of free parameters, as used by `aic` and `bic`.

        A probability or rate that was given as 0 is a structural zero, and is not counted. One that
        was estimated as 0 by a fit is counted, unless it belongs to a symbol that no state emits.
        """
        return MStep().count_free(self._core)

    @property
    def names(self) -> tuple[str, ...] | None:
        """The names of the states, or None. They are set by `reordered` or by a fit's labels."""
        return self._core.names

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of the observed columns if the model was fitted on a table, or else None.

        When the model is given another table, it selects the columns by these names.
        """
        return self._core.headers.columns

    def reordered(self, order: ArrayLike, names: Sequence[str] | None = None) -> Self:
        """Return the same model with its states in another order, and optionally with names.

        Parameters
        ----------
        order : a permutation of the states, as numbers or names. State `order[i]` of this model
            becomes state i of the new model.
        names : a name for each state, in the new order. The names appear in printed output and in
            plots, and can be used in `labels`.

        Returns
        -------
        A new `HMM`, which gives every sequence the same likelihood as this model.

        Examples
        --------
        >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([9, 1]))
        >>> named = model.reordered([1, 0], ["quiet", "busy"])
        >>> named.names, named.emission.rates.ravel()
        (('quiet', 'busy'), array([1., 9.]))
        """
        return self._holding(naming.reordered(self._core, order, names))

    # Inference

    def log_likelihood(
        self,
        x: Data,
        lengths: Lengths = None,
        *,
        transitions: StepTransitions = None,
        labels: Labels = None,
    ) -> PerSequence:
        """Compute the log-likelihood log P(x) of each sequence, by the forward algorithm.

        Parameters
        ----------
        x : one sequence, a batch, a list of sequences, a table, a `Sequences` or `Batches`. NaN
            marks a missing observation.
        lengths : the length of each sequence, if `x` contains several concatenated sequences.
        transitions : time-varying transition matrices, of shape (T - 1, K, K), to use instead of
            the model's transitions. Matrix t applies between step t and step t + 1.
        labels : the known state of each step, as a number or a name, with -1 or None where the
            state is unknown. Only paths that agree with the labels are counted, so the result is
            log P(x, labels).

        Returns
        -------
        A float for one sequence, or an array of shape (N,) for several. The value is -inf for a
        sequence that has probability zero under the model.

        Examples
        --------
        >>> coin = fh.HMM([1], [[1]], fh.Categorical([[0.5, 0.5]]))
        >>> np.exp(coin.log_likelihood([[0, 1, 1], [1]]))
        array([0.125, 0.5  ])
        """
        if type(x) is not np.ndarray and isinstance(x, Source):
            source = x.unlabelled(labels).alone(lengths=lengths, transitions=transitions)
            return source.scores(partial(answers.batch_scores, self._core), self._core.schema)
        return answers.answer(self._core, Task.SCORE, x, lengths, transitions, labels)[0]

    def step_log_likelihoods(
        self, x: Data, lengths: Lengths = None, *, transitions: StepTransitions = None
    ) -> PerStep:
        """Compute the log-likelihood of each observation, given the earlier observations.

        Parameters
        ----------
        x, lengths, transitions : as for `log_likelihood`.

        Returns
        -------
        An array of shape (T,) that sums to `log_likelihood(x)`. The value is 0 at a step whose
        observation is missing, or whose lags or regressors are unknown. It is -inf at an impossible
        step and at all later steps.

        Notes
        -----
        In a model with `end`, each value includes the log-probability that the sequence continues
        to that step. The last value also includes the log-probability that the sequence ends there.

        Examples
        --------
        >>> model = fh.HMM([1, 0], [[0.75, 0.25], [0, 1]], fh.Categorical(np.eye(2)))
        >>> np.exp(model.step_log_likelihoods([0, 0, 1, 1]))
        array([1.  , 0.75, 0.25, 1.  ])
        """
        sequences = as_packed(x, lengths, self._core.schema)
        return sequences.per_step(answers.step_scores(self._core, sequences, transitions))

    def viterbi(
        self,
        x: Data,
        lengths: Lengths = None,
        *,
        transitions: StepTransitions = None,
        labels: Labels = None,
        strict: bool = True,
        out: Array | None = None,
    ) -> Decoding:
        """Find the most likely path of states, by the Viterbi algorithm (global decoding).

        Parameters
        ----------
        x, lengths, transitions, labels : as for `log_likelihood`.
        strict : whether a sequence of probability zero raises `ImpossibleSequenceError`. If False,
            the path of such a sequence is filled with -1.
        out : an array, possibly memory-mapped, to write the path into. It may have any integer
            dtype that can represent the states.

        Returns
        -------
        path : the state at each step, of shape (T,).
        log_prob : the joint log-probability log P(path, x).

        Examples
        --------
        >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
        >>> model.viterbi([0, 1, 8]).path
        array([0, 0, 1])
        """
        if type(x) is not np.ndarray and isinstance(x, Source):
            source = x.unlabelled(labels).alone(lengths=lengths, transitions=transitions, out=out)
            job = partial(paths.batch_paths, self._core, strict)
            return Decoding(*source.paths(job, self._core.schema))
        log_prob, path = answers.answer(
            self._core, Task.VITERBI, x, lengths, transitions, labels, strict, out
        )
        return Decoding(path, log_prob)

    def segments(
        self, x: Data, lengths: Lengths = None, *, transitions: StepTransitions = None
    ) -> Array:
        """Split the Viterbi path into segments, which are runs of steps in the same state.

        Parameters
        ----------
        x, lengths, transitions : as for `log_likelihood`.

        Returns
        -------
        A structured array with one record per segment, and the fields `sequence`, `state`, `begin`
        and `end`. The segment covers the steps `begin:end` of its sequence, so `end` is exclusive
        and `end - begin` is the dwell time (sojourn time).

        Examples
        --------
        >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
        >>> model.segments([0, 1, 8]).tolist()
        [(0, 0, 0, 2), (0, 1, 2, 3)]
        """
        return paths.segments(self._core, as_packed(x, lengths, self._core.schema), transitions)

    def posteriors(
        self,
        x: Data,
        lengths: Lengths = None,
        *,
        transitions: StepTransitions = None,
        labels: Labels = None,
        strict: bool = True,
        out: Array | None = None,
    ) -> PerStep:
        """Compute the posterior (smoothed) state probabilities, by the forward-backward algorithm.

        Parameters
        ----------
        x, lengths, transitions, labels : as for `log_likelihood`.
        strict : whether a sequence of probability zero raises `ImpossibleSequenceError`. If False,
            the rows of such a sequence are filled with NaN.
        out : a float32 or float64 array, possibly memory-mapped, to write the result into.

        Returns
        -------
        An array of shape (T, K), often called gamma. Entry [t, i] is the probability of state i at
        step t, given the whole sequence. The `argmax` of each row gives the local decoding.

        Examples
        --------
        >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
        >>> model.posteriors([0, 4, 8]).round(1)[:, 1]
        array([0. , 0.7, 1. ])
        """
        return answers.answer(
            self._core, Task.POSTERIORS, x, lengths, transitions, labels, strict, out
        )[1]

    def pair_posteriors(
        self, x: Data, lengths: Lengths = None, *, transitions: StepTransitions = None
    ) -> PerStep:
        """Compute the joint posterior probabilities of the states at consecutive steps.

        Parameters
        ----------
        x, lengths, transitions : as for `log_likelihood`.

        Returns
        -------
        An array of shape (T - 1, K, K), often called xi. Entry [t, i, j] is the probability of
        state i at step t and state j at step t + 1, given the whole sequence.

        Examples
        --------
        >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
        >>> model.pair_posteriors([0, 12]).round(1)
        array([[[0., 1.],
                [0., 0.]]])
        """
        sequences = as_packed(x, lengths, self._core.schema)
        table = answers.solve(self._core, Task.PAIRS, sequences, answers.Options(transitions))[1]
        return sequences.per_step(table, sequences.n_transitions())

    def filter(
        self, x: Data, lengths: Lengths = None, *, transitions: StepTransitions = None
    ) -> PerStep:
        """Compute the filtered state probabilities, which use no later observations.

        Parameters
        ----------
        x, lengths, transitions : as for `log_likelihood`.

        Returns
        -------
        An array of shape (T, K). Entry [t, i] is the probability of state i at step t, given the
        observations up to and including step t.

        Examples
        --------
        >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
        >>> model.filter([0, 4, 8]).round(1)[:, 1]
        array([0. , 0.2, 1. ])
        """
        return answers.answer(self._core, Task.FILTER, x, lengths, transitions)[1]

    def log_alpha(
        self, x: Data, lengths: Lengths = None, *, transitions: StepTransitions = None
    ) -> PerStep:
        """Compute the logarithms of the forward variables (alpha).

        Parameters
        ----------
        x, lengths, transitions : as for `log_likelihood`.

        Returns
        -------
        An array of shape (T, K). Entry [t, i] is log P(x[0], ..., x[t], state i at step t).

        Examples
        --------
        >>> coin = fh.HMM([1], [[1]], fh.Categorical([[0.5, 0.5]]))
        >>> np.exp(coin.log_alpha([0, 1])).ravel()
        array([0.5 , 0.25])
        """
        return answers.answer(self._core, Task.LOG_ALPHA, x, lengths, transitions)[1]

    def log_beta(
        self, x: Data, lengths: Lengths = None, *, transitions: StepTransitions = None
    ) -> PerStep:
        """Compute the logarithms of the backward variables (beta).

        Parameters
        ----------
        x, lengths, transitions : as for `log_likelihood`.

        Returns
        -------
        An array of shape (T, K). Entry [t, i] is log P(x[t + 1], ..., x[T - 1] | state i at step
        t).

        Examples
        --------
        >>> coin = fh.HMM([1], [[1]], fh.Categorical([[0.5, 0.5]]))
        >>> np.exp(coin.log_beta([0, 1])).ravel()
        array([0.5, 1. ])
        """
        return answers.answer(self._core, Task.LOG_BETA, x, lengths, transitions)[1]

    # Prediction

    def sample(
        self,
        lengths: int | None | Sequence[int | None] | Array,
        seed: Seed = None,
        *,
        covariates: ArrayLike | None = None,
        regressors: ArrayLike | None = None,
        times: ArrayLike | None = None,
        given: Data | None = None,
    ) -> sampling.Sample:
        """Simulate sequences of observations and states from the model.

        Parameters
        ----------
        lengths : the length of one sequence, or a list of lengths for several sequences. If the
            model has `end`, you can pass None as a length, to simulate until the sequence ends. If
            you pass a number for such a model, the simulation is conditional on that exact length.
        seed : the random seed, or anything else that `np.random.default_rng` accepts.
        covariates, regressors : one row for each simulated step, if the model uses them. A table is
            read by the column names and factor levels that the model was fitted on.
        times : the time of each step, for a `ContinuousTime` model. The returned states are the
            states at these times.
        given : one observed sequence. Each simulated sequence is then a continuation of it: it
            starts at the next step, and is conditional on the given observations.

        Returns
        -------
        observations : an array for one sequence, or a list of arrays if `lengths` is a list. It is
            None if the model has no emission distribution.
        states : the hidden states, in the same form.

        Examples
        --------
        >>> model = fh.HMM([1, 0], [[0, 1], [1, 0]], fh.Categorical(np.eye(2)))
        >>> model.sample(4, seed=0).observations
        array([0, 1, 0, 1])
        """
        inputs = sampling.Inputs(covariates, regressors, times)
        return sampling.sample(self._core, lengths, seed, inputs, given)

    def sample_paths(
        self,
        x: Data,
        n: int,
        seed: Seed = None,
        *,
        lengths: Lengths = None,
        transitions: StepTransitions = None,
    ) -> PerStep:
        """Draw paths of states from their posterior distribution, P(path | x).

        Parameters
        ----------
        x, lengths, transitions : as for `log_likelihood`.
        n : the number of paths to draw for each sequence.
        seed : the random seed, or anything else that `np.random.default_rng` accepts.

        Returns
        -------
        An array of shape (n, T), with one path in each row.

        Examples
        --------
        >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
        >>> model.sample_paths([0, 4, 8], 100, seed=0).shape
        (100, 3)
        """
        sequences = as_packed(x, lengths, self._core.schema)
        refuse_lengths_as_seed(seed, sequences.lengths)
        return paths.draw_paths(self._core, sequences, n, seed, transitions)

    def best_paths(
        self, x: Data, n: int, *, lengths: Lengths = None, transitions: StepTransitions = None
    ) -> Ranking:
        """Find the n most likely paths of states (n-best Viterbi decoding).

        Parameters
        ----------
        x, lengths, transitions : as for `log_likelihood`.
        n : the number of paths to find for each sequence.

        Returns
        -------
        paths : an array of shape (n, T), with the most likely path first. If fewer than n paths are
            possible, the remaining rows are filled with -1.
        log_probs : log P(path, x) for each path, of shape (n,). It is -inf for the rows of -1.

        Examples
        --------
        >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
        >>> model.best_paths([0, 4, 8], 2).paths
        array([[0, 1, 1],
               [0, 0, 1]])
        """
        sequences = as_packed(x, lengths, self._core.schema)
        return paths.rank_paths(self._core, sequences, n, transitions)

    def stream(self, n: int | None = None) -> Stream:
        """Create an online filter, which processes observations as they arrive, in constant memory.

        Parameters
        ----------
        n : the number of independent sequences to filter together, or None for a single sequence.

        Returns
        -------
        A `Stream`. Its method `update` takes new observations and returns the filtered state
        probabilities. Its `log_likelihood` is that of all the observations so far.

        Examples
        --------
        >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
        >>> model.stream().update(12).round(2)
        array([0., 1.])
        """
        return Stream(self._core, n)

    def forecast(self, x: Data, steps: int, *, lengths: Lengths = None) -> Array:
        """Forecast the state probabilities for the steps after the end of `x`.

        To forecast the observations, use `predictive`.

        Parameters
        ----------
        x, lengths : as for `log_likelihood`.
        steps : the number of steps to forecast (the horizon).

        Returns
        -------
        An array of shape (steps, K). Row h is the distribution of the state h + 1 steps after the
        last step of `x`. In a model with `end`, a row may sum to less than 1, and the remainder is
        the probability that the sequence has ended.

        Examples
        --------
        >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
        >>> model.forecast([12], 2).round(2)
        array([[0.2 , 0.8 ],
               [0.34, 0.66]])
        """
        sequences = as_packed(x, lengths, self._core.schema)
        return sequences.per_sequence(forecasting.forecast(self._core, sequences, steps))

    def predictive(self, x: Data, steps: int = 0, *, lengths: Lengths = None) -> Predictive:
        """Compute the predictive distribution of each observation, given the earlier observations.

        Parameters
        ----------
        x, lengths : as for `log_likelihood`.
        steps : the number of further steps to forecast after the end of `x`.

        Returns
        -------
        A `Predictive`, which has `mean`, `variance`, `cdf(values)` and `quantile(q)`. Each of these
        has the shape (T + steps, D). The first T rows are one-step-ahead predictions, and the
        remaining rows are forecasts.

        Examples
        --------
        >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
        >>> model.predictive([0, 12], steps=1).mean.ravel().round(1)
        array([5. , 1.8, 7.4])
        """
        return Predictive(self._core, as_packed(x, lengths, self._core.schema), steps)

    def residuals(self, x: Data, seed: Seed = None, *, lengths: Lengths = None) -> PerStep:
        """Compute one-step-ahead (forecast) normal pseudo-residuals, for model checking.

        The residual at step t is the standard normal quantile of F(x[t]), where F is the cumulative
        distribution function of x[t] given the earlier observations (see `predictive`). For a
        discrete observation, such as a count, F(x[t]) is replaced by a uniform random number
        between P(X < x[t]) and P(X <= x[t]), which gives a randomised quantile residual.

        Parameters
        ----------
        x, lengths : as for `log_likelihood`.
        seed : the random seed for the residuals of discrete observations.

        Returns
        -------
        An array of shape (T, D), with NaN where an observation is missing, or where its lags or
        regressors are unknown. If the model is correct, each column is standard normal and has no
        autocorrelation.

        Examples
        --------
        >>> fh.HMM([1], [[1]], fh.Gaussian([10], [4])).residuals([8, 10, 14]).ravel().round(6)
        array([-1.,  0.,  2.])
        """
        sequences = as_packed(x, lengths, self._core.schema)
        refuse_lengths_as_seed(seed, sequences.lengths)
        return residuals(self._core, sequences, seed)

    def stationary(self, covariates: ArrayLike | None = None) -> Array:
        """Compute the stationary distribution of the Markov chain.

        Parameters
        ----------
        covariates : an array of shape (n, C), if the transitions depend on C covariates. For each
            row, the distribution is computed with the covariates held constant at those values. A
            table is read by its column names.

        Returns
        -------
        An array of shape (K,), or (n, K) if `covariates` is given.

        Raises
        ------
        ValueError : if the chain has no stationary distribution, or more than one.

        Examples
        --------
        >>> fh.HMM([1, 0], [[0.9, 0.1], [0.3, 0.7]]).stationary()
        array([0.75, 0.25])
        """
        if covariates is None:
            return self._core.transitions.stationary()
        return forecasting.stationary_at(self._core, covariates)

    # Learning

    def statistics(
        self,
        x: Data,
        lengths: Lengths = None,
        *,
        weights: ArrayLike | None = None,
        labels: Labels = None,
    ) -> Statistics:
        """Run the E-step of the EM algorithm, which computes the expected sufficient statistics.

        Use `statistics` and `update` to write your own EM loop, for example for online EM.

        Parameters
        ----------
        x, lengths, weights, labels : as for `fit`.

        Returns
        -------
        A `Statistics`, to pass to `update`.

        Examples
        --------
        >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
        >>> model.statistics([0, 0, 12]).transitions.round(1)
        array([[1., 1.],
               [0., 0.]])
        """
        statistics = e_step(self._core, as_source(self._core.schema, x, lengths, weights, labels))
        vars(self)["_latest"] = weakref.ref(statistics)
        return statistics

    def update(
        self,
        statistics: Statistics,
        *,
        pseudocount: float | ByName = 0.0,
        frozen: Frozen = (),
        equal: ByName | None = None,
        prior_sds: ByName | None = None,
    ) -> Self:
        """Run the M-step of the EM algorithm, which re-estimates the parameters.

        Parameters
        ----------
        statistics : a result of `HMM.statistics`, or a sum of several results.
        pseudocount, frozen, equal, prior_sds : as for `fit`.

        Returns
        -------
        A new `HMM`, which maximises the expected complete-data log-likelihood plus any log-prior.
        Some M-steps have no closed form, and take only one step towards that maximum. They include
        those of `NegativeBinomial`, `StudentT` and `Logistic`. For `GLM`, `ContinuousTime` and
        `LogisticStart`, the M-step is one Newton step.

        Examples
        --------
        >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
        >>> model.update(model.statistics([0, 2, 14], labels=[0, 0, 1])).emission.rates.ravel()
        array([ 1., 14.])
        """
        latest = vars(self).get("_latest")
        own = None if latest is None else latest()
        # The check takes longer than a small M-step, so it is skipped for the statistics that this
        # model computed most recently.
        if own is None or own is not statistics:
            require_own(self._core, statistics)
        m_step = MStep(pseudocount, frozen, equal, prior_sds)
        return self._holding(m_step.update(m_step.feasible(self._core), statistics))

    def fit(
        self,
        x: Data,
        lengths: Lengths = None,
        *,
        max_iter: int = MAX_ITER,
        tol: float | None = TOL,
        weights: ArrayLike | None = None,
        labels: Labels = None,
        pseudocount: float | ByName = 0.0,
        frozen: Frozen = (),
        equal: ByName | None = None,
        prior_sds: ByName | None = None,
        progress: bool | None = None,
        callback: Callback | None = None,
        checkpoint: storage.PathLike | None = None,
        restarts: int = 1,
        seed: Seed = None,
    ) -> Fit[E]:
        """Fit the parameters by maximum likelihood, using this model as the starting values.

        The method is the EM (Baum-Welch) algorithm, accelerated by quasi-Newton steps. It may
        converge to a local maximum: use `restarts` to try other starting values too. Probabilities
        and rates that were given as 0 are structural zeros, and remain 0. To fit without choosing
        starting values, use `fh.fit`.

        Parameters
        ----------
        x : one sequence, a batch, a list of sequences, a table, a `Sequences` or `Batches`. NaN
            marks a missing observation.
        lengths : the length of each sequence, if `x` contains several concatenated sequences.
        max_iter : the maximum number of iterations.
        tol : the convergence tolerance. The fit stops when it is at a maximum and its iterations
            improve the log-likelihood (plus any log-prior) by less than `tol` per observation. With
            None, the fit runs exactly `max_iter` iterations of Baum-Welch, without acceleration.
        weights : a weight for each sequence. A weight of 2 counts the sequence twice, and a weight
            of 0 leaves it out.
        labels : the known state of each step, as a number or a name, with -1 or None where the
            state is unknown. Use it for supervised or semi-supervised fitting.
        pseudocount : a number that the M-step adds to each expected count (a Dirichlet prior). It
            applies to the initial, transition, end and symbol probabilities, except for structural
            zeros. It may also be a dict that maps "start", "transitions" or "probs" to an array of
            pseudocounts.
        frozen : the names of the parameters to hold fixed: "start", "transitions", "end",
            "emission", or a parameter of the emission family, such as "means" or "1.rates" (the
            rates of part 1 of an `Independent`). To fix single entries, pass a dict that maps names
            to boolean masks.
        equal : equality constraints, as a dict that maps parameter names to arrays of integers.
            Entries that have the same positive integer share one value, and 0 means no constraint.
        prior_sds : a dict that maps the names of coefficients to the standard deviations of a
            normal prior with mean 0 (a ridge penalty).
        progress : whether to show a progress bar. By default, a bar appears during a long fit in a
            terminal or a notebook.
        callback : a function that is called with the current `Fit` after each iteration. If it
            returns True, the fit stops.
        checkpoint : the path of a file to which the fit is saved after each iteration. If the file
            exists, the fit resumes from it.
        restarts : the number of starting points (sets of starting values) to try, including this
            model. The others are chosen as in `fh.fit`, and keep this model's classes, structural
            zeros and constraints.
        seed : the random seed for the restarts. The same seed gives the same starting values.

        Returns
        -------
        A `Fit`, whose attribute `model` is the fitted model. This model is not changed.

        Notes
        -----
        Each array in the dicts `pseudocount`, `frozen`, `equal` and `prior_sds` is broadcast to the
        shape of its parameter.

        Examples
        --------
        >>> truth = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
        >>> fit = truth.fit(truth.sample(5000, seed=0).observations)
        >>> fit.converged, fit.model.emission.rates.ravel().round()
        (True, array([1., 9.]))
        """
        session = Session(self._holding, max_iter, tol, progress, callback)
        source = as_source(self._core.schema, x, lengths, weights, labels)
        m_step = MStep(pseudocount, frozen, equal, prior_sds)
        if count("restarts", restarts, 1) == 1:
            return session.refine(self._core, source, m_step, checkpoint)
        search = Search(Structure(self._core, m_step), restarts, seed, m_step, session)
        return search.fit(source, self._core.schema, checkpoint)

    def fit_each(
        self,
        x: Data,
        lengths: Lengths = None,
        *,
        max_iter: int = MAX_ITER,
        tol: float | None = TOL,
        weights: ArrayLike | None = None,
        labels: Labels = None,
        pseudocount: float | ByName = 0.0,
        frozen: Frozen = (),
        equal: ByName | None = None,
        prior_sds: ByName | None = None,
        progress: bool | None = None,
    ) -> Fits[E]:
        """Fit a separate model to each sequence, using this model as the starting values.

        Parameters
        ----------
        x : a batch, a list of sequences, a `Sequences` or `Batches`.
        lengths, max_iter, tol, weights, labels : as for `fit`.
        pseudocount, frozen, equal, prior_sds, progress : as for `fit`.

        Returns
        -------
        A `Fits`, which contains one `Fit` for each sequence. Each is the result that `fit` gives
        for that sequence alone, up to rounding. For Dask data, the result is a lazy bag, which
        contains the exception in place of the `Fit` for any sequence that cannot be fitted.

        Raises
        ------
        FitEachError : if some sequences cannot be fitted. It is raised after all the sequences have
            been tried, and its attribute `fits` contains the successful fits.

        Examples
        --------
        >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
        >>> fits = model.fit_each([[0, 2, 1, 30, 30, 1], [3, 3, 50, 50, 3]])
        >>> [fit.model.emission.rates.ravel().round().tolist() for fit in fits]
        [[1.0, 30.0], [3.0, 50.0]]
        """
        session = Session(self._holding, max_iter, tol, progress, None)
        source = as_source(self._core.schema, x, lengths, weights, labels)
        headers = first_headers(source, self._core.schema)
        warn_of_unread_inputs(self._core, headers)
        core = with_headers(self._core, headers)
        return refine_each(core, source, MStep(pseudocount, frozen, equal, prior_sds), session)

    _bootstrap = staticmethod(bootstrap)
    """`Fit.bootstrap` calls this, because `Fit` cannot import the code that refits."""

    def aic(self, x: Data, lengths: Lengths = None) -> float:
        """Compute Akaike's information criterion (AIC), for model selection.

        Parameters
        ----------
        x, lengths : as for `fit`.

        Returns
        -------
        `2 * n_parameters - 2 * log P(x)`, where log P(x) is summed over the sequences. Lower is
        better.

        Examples
        --------
        >>> round(fh.HMM([1], [[1]], fh.Poisson([1])).aic([0, 1, 1]), 6)
        8.0
        """
        return criteria(self._core, as_source(self._core.schema, x, lengths)).aic

    def bic(self, x: Data, lengths: Lengths = None) -> float:
        """Compute the Bayesian information criterion (BIC), for model selection.

        Parameters
        ----------
        x, lengths : as for `fit`.

        Returns
        -------
        `n_parameters * log(n) - 2 * log P(x)`, where log P(x) is summed over the sequences, and n
        is the number of steps that contribute to the likelihood. A step does not count in n if its
        observation is missing, or if its lags or regressors are unknown. Lower is better.

        Examples
        --------
        >>> round(fh.HMM([1], [[1]], fh.Poisson([1])).bic([0, 1, 1]), 2)
        7.1
        """
        return criteria(self._core, as_source(self._core.schema, x, lengths)).bic

    def save(self, path: storage.PathLike) -> None:
        """Save the model to a file that `fh.load` can read.

        The file is a NumPy .npz archive, and contains no pickles or other code. It is written
        atomically, so an interrupted call leaves any existing file intact.

        Parameters
        ----------
        path : the path of the file. No suffix is added.

        Examples
        --------
        >>> fh.HMM([1], [[1]], fh.Poisson([3])).save("model.npz")
        """
        storage.write(path, storage.pack(self._core))


def as_hmm(core: Model) -> HMM[Any]:
    """The public `HMM` that wraps an internal `Model`."""
    return HMM._holding(core)


def core_of(model: HMM[Any]) -> Model:
    """The internal `Model` of an `HMM`, which inference and fitting work on."""
    return model._core


def load(path: storage.PathLike) -> HMM[Any]:
    """Load a model from a file.

    Parameters
    ----------
    path : a file that was written by `HMM.save`, or the checkpoint of a fit. If the model uses your
        own `Emission` or `Transitions` class, define or import that class first.

    Returns
    -------
    The `HMM`. Its parameters equal the saved ones, bit for bit.

    Examples
    --------
    >>> fh.HMM([1], [[1]], fh.Poisson([3])).save("model.npz")
    >>> fh.load("model.npz").emission.rates
    array([[3.]])
    """
    return as_hmm(storage.unpack(storage.read(path), path))
