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
from .inference.logistic_start import LogisticStart
from .inference.predictive import Predictive, residuals
from .parameters.declaration import call_repr
from .statistics import Statistics
from .stream import Stream
from .transitions import Transitions

E = TypeVar("E", bound=Emission | None, covariant=True)

StartLike = ArrayLike | Literal["stationary"] | LogisticStart

TransitionsLike = ArrayLike | SparseMatrix | Transitions
StepTransitions = ArrayLike | Sequence[ArrayLike] | None


@dataclass(frozen=True, eq=False, repr=False, init=False)
class HMM(Generic[E]):
    """A hidden Markov model. It is immutable and picklable, and is checked when it is made.

    Its methods take `x` in any form: one sequence, a batch, a list of sequences, a table or a
    `Sequences`. Results have the form of the input; the shapes given are for one sequence.

    Parameters
    ----------
    start : (K,), the distribution of the first state; or "stationary" to use the chain's
        stationary distribution
    transitions : (K, K), with P(j | i) at [i, j]; a SciPy sparse matrix; or a `Transitions`
    emission : what each state produces. With none, `x` holds log-likelihoods, (T, K)
    end : (K,), the probability that a sequence stops after each state. Row i of `transitions`
        then sums to 1 - end[i]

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
        """The `HMM` that wraps `core`, which is not checked. An existing wrapper is reused."""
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
        """The number of free parameters.

        A zero that you wrote is fixed and does not count. A zero that training reached counts.
        """
        return MStep().count_free(self._core)

    @property
    def names(self) -> tuple[str, ...] | None:
        """The states' names, from `reordered` or from a fit's labels, or None."""
        return self._core.names

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The column names of the table that the model was fitted on, or None.

        The model reads other tables by these names.
        """
        return self._core.headers.columns

    def reordered(self, order: ArrayLike, names: Sequence[str] | None = None) -> Self:
        """The same model with its states in another order.

        Parameters
        ----------
        order : each state, or its name, once: `order[i]` becomes state i
        names : for the states in their new order. They are printed and plotted, and may be labels

        Returns
        -------
        A model that gives every sequence the same likelihood.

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
        """log P(x) of each sequence.

        Parameters
        ----------
        x : one sequence, a batch, a list of sequences or `Batches`
        lengths : where `x` holds sequences end to end, the length of each
        transitions : (T - 1, K, K), a matrix for each transition in place of the model's
        labels : for each step, a state or its name; -1 or None where it is unknown. Only paths
            that agree with them count, so the result is log P(x, labels)

        Returns
        -------
        A float for one sequence, and (N,) for a batch: -inf if the model cannot produce it.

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
        """log P(each observation | those before it). They add up to `log_likelihood`.

        Parameters
        ----------
        x, lengths, transitions : as for `log_likelihood`

        Returns
        -------
        (T,), with 0 where nothing is scored, and -inf from an impossible step on. With `end`, each
        includes the probability that the sequence got so far, and the last that it ends there.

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
        """The most likely path of states.

        Parameters
        ----------
        x, lengths, transitions, labels : as for `log_likelihood`
        strict : whether an impossible sequence is an error. If not, its path is all -1
        out : an array or a memory map for the path, of any integer type that holds the states

        Returns
        -------
        `(path, log_prob)`: the states, (T,), and log P(path, x).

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
        """The runs of equal states in the most likely path.

        Parameters
        ----------
        x, lengths, transitions : as for `log_likelihood`

        Returns
        -------
        A structured array of `sequence`, `state`, `begin` and `end`. The last two count steps from
        the start of that sequence, and `end` is exclusive.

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
        """The probability of each state at each step, given the whole sequence.

        Parameters
        ----------
        x, lengths, transitions, labels : as for `log_likelihood`
        strict : whether an impossible sequence is an error. If not, its rows are NaN
        out : an array or a memory map for the result, of float32 or float64

        Returns
        -------
        Gamma, (T, K).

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
        """The probability of each transition, given the whole sequence.

        Parameters
        ----------
        x, lengths, transitions : as for `log_likelihood`

        Returns
        -------
        Xi, (T - 1, K, K), with P(state t is i, state t + 1 is j | x) at [t, i, j].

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
        """The probability of each state at each step, given the steps up to it.

        Parameters
        ----------
        x, lengths, transitions : as for `log_likelihood`

        Returns
        -------
        (T, K)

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
        """The forward variables.

        Parameters
        ----------
        x, lengths, transitions : as for `log_likelihood`

        Returns
        -------
        (T, K), with log P(x up to t, state t is i) at [t, i].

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
        """The backward variables.

        Parameters
        ----------
        x, lengths, transitions : as for `log_likelihood`

        Returns
        -------
        (T, K), with log P(x after t | state t is i) at [t, i].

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
        """Draw sequences.

        Parameters
        ----------
        lengths : a number for one sequence, or a list of them. With `end`, None lets a sequence
            end by itself, and a number draws among those that end at just that length
        seed : anything that `np.random.default_rng` takes
        covariates, regressors : a row for each step, if the model takes them. A table is read by
            the names and the levels that the model was fitted on
        times : the time of each step, for `ContinuousTime`. The states are those at these times
        given : one sequence. Each draw is then a future of it, which begins where it ends

        Returns
        -------
        `(observations, states)`: arrays for one sequence, and lists for a list.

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
        """Draw paths from P(path | x).

        Parameters
        ----------
        x, lengths, transitions : as for `log_likelihood`
        n : how many for each sequence
        seed : anything that `np.random.default_rng` takes

        Returns
        -------
        (n, T)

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
        """The most likely paths, in order.

        Parameters
        ----------
        x, lengths, transitions : as for `log_likelihood`
        n : how many for each sequence

        Returns
        -------
        `(paths, log_probs)`: (n, T), and log P(path, x) of each. Where fewer than n are possible,
        the rest are all -1 and score -inf.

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
        """A live filter, which takes observations as they arrive, in constant memory.

        Parameters
        ----------
        n : how many streams run side by side; None for just one

        Returns
        -------
        A `Stream`, with `update(observations)` and `log_likelihood`.

        Examples
        --------
        >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
        >>> model.stream().update(12).round(2)
        array([0., 1.])
        """
        return Stream(self._core, n)

    def forecast(self, x: Data, steps: int, *, lengths: Lengths = None) -> Array:
        """The probability of each state at the steps after the last of `x`.

        Parameters
        ----------
        x, lengths : as for `log_likelihood`
        steps : how many to look ahead

        Returns
        -------
        (steps, K). With `end`, 1 - a row's sum is the probability that the sequence has ended.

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
        """Each observation's distribution, given those before it.

        Parameters
        ----------
        x, lengths : as for `log_likelihood`
        steps : how many more to predict, after the last of `x`

        Returns
        -------
        A `Predictive`: `mean`, `variance`, `cdf(values)` and `quantile(q)`, each (T + steps, D).

        Examples
        --------
        >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
        >>> model.predictive([0, 12], steps=1).mean.ravel().round(1)
        array([5. , 1.8, 7.4])
        """
        return Predictive(self._core, as_packed(x, lengths, self._core.schema), steps)

    def residuals(self, x: Data, seed: Seed = None, *, lengths: Lengths = None) -> PerStep:
        """Normal pseudo-residuals, from `predictive`.

        Parameters
        ----------
        x, lengths : as for `log_likelihood`
        seed : for counts, whose residuals are drawn at random within the jump of the CDF

        Returns
        -------
        (T, D), with NaN where nothing was scored. If the model is right, each column is standard
        normal and has no autocorrelation.

        Examples
        --------
        >>> fh.HMM([1], [[1]], fh.Gaussian([10], [4])).residuals([8, 10, 14]).ravel().round(6)
        array([-1.,  0.,  2.])
        """
        sequences = as_packed(x, lengths, self._core.schema)
        refuse_lengths_as_seed(seed, sequences.lengths)
        return residuals(self._core, sequences, seed)

    def stationary(self, covariates: ArrayLike | None = None) -> Array:
        """The stationary distribution of the chain.

        Parameters
        ----------
        covariates : (n, C), values at which to hold the covariates. A table is read by its names

        Returns
        -------
        (K,), or with covariates (n, K). If there is none, or more than one, that is a `ValueError`.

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
        """The E-step.

        Parameters
        ----------
        x, lengths, weights, labels : as for `fit`

        Returns
        -------
        The expected counts, which `update` takes.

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
        """The M-step.

        Parameters
        ----------
        statistics : a result of `statistics`, or a sum of several
        pseudocount, frozen, equal, prior_sds : as for `fit`

        Returns
        -------
        The model that makes the statistics most likely.

        Examples
        --------
        >>> model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Poisson([1, 9]))
        >>> model.update(model.statistics([0, 2, 14], labels=[0, 0, 1])).emission.rates.ravel()
        array([ 1., 14.])
        """
        latest = vars(self).get("_latest")
        own = None if latest is None else latest()
        # The check takes longer than a small M-step, so this model's latest statistics skip it.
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
        """Maximise the likelihood, starting from this model.

        Parameters
        ----------
        x : one sequence, a batch, a list of sequences or `Batches`
        lengths : where `x` holds sequences end to end, the length of each
        max_iter : the maximum number of iterations
        tol : stop at a maximum, where iterations gain less than this for each observation. None
            makes exactly `max_iter` iterations of Baum-Welch, without acceleration
        weights : a number for each sequence: 2 counts it twice, and 0 leaves it out
        labels : for each step, a state or its name; -1 or None where it is unknown
        pseudocount : added to each start, transition, end and symbol count, but for fixed zeros. Or
            a dict of arrays of counts, for "start", "transitions" or "probs"
        frozen : what to hold fixed: "start", "transitions", "end", "emission", or one of the
            family's parameters, such as "means" or "1.rates". Or a dict from names to masks
        equal : a dict from names to integers. Entries with one positive integer share a value
        prior_sds : a dict from names of coefficients to the standard deviations of a normal prior
            about 0. The arrays of all these dicts are broadcast to their parameters
        progress : whether to show a bar; None shows it for a long fit, in interactive use
        callback : gets the `Fit` so far after each iteration, and stops it by returning True
        checkpoint : a file that is saved after each iteration, and resumed from if it exists
        restarts : how many starts to try, of which this model is one. The others are found as in
            `fh.fit`, and keep this model's classes, written zeros and constraints
        seed : the same seed gives the same starts

        Returns
        -------
        A `Fit`, with the new `model`.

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
        """Fit a separate model to each sequence, starting from this one.

        Parameters
        ----------
        x : a batch, a list of sequences, a `Sequences` or `Batches`
        lengths, max_iter, tol, weights, labels, pseudocount, frozen, equal, prior_sds, progress :
            as for `fit`

        Returns
        -------
        For each sequence, the `Fit` that `fit` gives on it alone. On Dask they are a lazy bag, in
        which a sequence that cannot be fitted has its error instead.

        Raises
        ------
        FitEachError : at the end, if some sequences cannot be fitted. It holds the others' fits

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
        """Akaike's information criterion.

        Parameters
        ----------
        x, lengths : as for `fit`

        Returns
        -------
        2 n_parameters - 2 log P(x). Lower is better.

        Examples
        --------
        >>> round(fh.HMM([1], [[1]], fh.Poisson([1])).aic([0, 1, 1]), 6)
        8.0
        """
        return criteria(self._core, as_source(self._core.schema, x, lengths)).aic

    def bic(self, x: Data, lengths: Lengths = None) -> float:
        """The Bayesian information criterion.

        Parameters
        ----------
        x, lengths : as for `fit`

        Returns
        -------
        n_parameters log n - 2 log P(x), where n steps were scored. Lower is better.

        Examples
        --------
        >>> round(fh.HMM([1], [[1]], fh.Poisson([1])).bic([0, 1, 1]), 2)
        7.1
        """
        return criteria(self._core, as_source(self._core.schema, x, lengths)).bic

    def save(self, path: storage.PathLike) -> None:
        """Write the model to a file that holds no code, and that `fh.load` reads.

        Parameters
        ----------
        path : used as it is, with no suffix added. The write is atomic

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
    """Read a model.

    Parameters
    ----------
    path : a file from `HMM.save`, or a checkpoint. If it has a family or a kind of transitions of
        your own, define or import that class first

    Returns
    -------
    The model, exact to the bit.

    Examples
    --------
    >>> fh.HMM([1], [[1]], fh.Poisson([3])).save("model.npz")
    >>> fh.load("model.npz").emission.rates
    array([[3.]])
    """
    return as_hmm(storage.unpack(storage.read(path), path))
