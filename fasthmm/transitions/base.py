"""The base class of transitions.

The class has three parts: the methods that a user defines, the methods that a compiled kind
defines, and the optional hooks.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..data.checks import Array, numbers
from ..data.limits import allocate
from ..data.packed import PackedSequences
from ..data.sources import Batch
from ..engine import Counts, Markov
from ..engine.markov import logarithm
from ..parameters import Parametric, WeightedRows, maximised
from ..parameters.counts import count_ratios
from ..parameters.preconditioner import Preconditioner
from ..parameters.signatures import open_signature
from ..parameters.updating import updated
from .forecast import propagated
from .stationary import stationary

_GIVE_COVARIATES = "Pass the lengths as numbers, and a row of covariates for each step"
_CURES = {
    "a stationary distribution": (
        "For the stationary distribution at fixed covariates, call "
        'model.stationary(covariates=...). In place of start="stationary", pass initial '
        "probabilities, or omit start in fh.fit"
    ),
    "forecast": (
        "To predict future states, append NaN steps with their covariates or times to x, and call "
        "filter"
    ),
}


class Transitions(Parametric):
    """The base class of transition models. Subclass it to write your own in NumPy.

    A transition model gives the transition matrix as a function of the covariates z[t]:

        P(state[t] = j | state[t - 1] = i) = matrices(z)[t, i, j]

    A subclass declares `parameters`, sets `n_covariates` and defines `matrices`. That is enough for
    inference, `model.fit`, `frozen`, AIC, saving and standard errors. `fh.fit` also requires
    `initial`. Define `statistics` and `update` to make fits faster and to bound their memory.

    Attributes
    ----------
    parameters : a dict with an `fh.Parameter` for each array that a fit estimates
    settings : the names of the constructor's other arguments
    n_parameters : the number of free parameters
    n_states : the number of states, K. It is inferred from the axes of the parameters, unless the
        class sets it
    n_covariates : the number of covariates on which a transition depends
    default_covariate : the value that each covariate takes if the data has no covariates. If it is
        None, data without covariates raises an error
    least_covariate : the lower bound of the covariates. Data with a lower value raises an error
    end : (K,), the probability that a sequence ends after each state, or None. Only `fh.HMM` sets
        this attribute, and only for a dense or sparse matrix

    Examples
    --------
    >>> class Fading(fh.Transitions):
    ...     '''The longer the time gap, the less the next state depends on the current one.'''
    ...
    ...     parameters = {"rate": fh.Parameter("", "positive")}
    ...     n_states, n_covariates = 2, 1
    ...
    ...     def matrices(self, covariates):
    ...         memory = np.exp(-self.rate * covariates[:, :, None])
    ...         return memory * np.eye(2) + (1 - memory) / 2
    >>> model = fh.HMM([1, 0], Fading(1.0), fh.Poisson([1, 1]))
    >>> model.posteriors(fh.Sequences([0, 2], covariates=[0, 100])).round(2)
    array([[1. , 0. ],
           [0.5, 0.5]])
    """

    n_covariates: int = 0
    default_covariate: float | None = None
    least_covariate: float = -math.inf
    end: Array | None = None
    _reads_times = False
    """Whether the last of its `n_covariates` is the gap between the data's times."""
    _is_dense_matrix = False
    """Whether this kind is one dense matrix, which `_as_given` returns and the kernels can fit."""

    if TYPE_CHECKING:  # A type checker cannot see that declared parameters become attributes.

        def __getattr__(self, name: str) -> Array: ...

    @property
    def _n_user_covariates(self) -> int:
        """The number of covariates that the user passes, which excludes the gap between times."""
        return self.n_covariates - self._reads_times

    # What a user defines. Only `matrices` is required.

    def matrices(self, covariates: Array) -> Array:
        """Compute the transition matrix for each row of covariates.

        Parameters
        ----------
        covariates : (n, n_covariates). Each row belongs to the step that a transition leads into

        Returns
        -------
        An array (n, K, K). Entry [row, i, j] is the probability of a transition from state i to j.

        Examples
        --------
        >>> fh.Logistic(np.zeros((2, 2, 2))).matrices([[3.0]])
        array([[[0.5, 0.5],
                [0.5, 0.5]]])
        """
        raise NotImplementedError(f"{type(self).__name__} must define matrices(covariates)")

    def statistics(self, covariates: Array, pairs: Array) -> Any:
        """Compute the sufficient statistics of some transitions, for use by `update`.

        The default implementation stores copies of the arguments. The built-in transition models
        do not call this method. Their statistics are available as
        `model.statistics(x).transitions`.

        Parameters
        ----------
        covariates : (n, n_covariates), with a row for each transition
        pairs : (n, K, K), the posterior probability of each pair of consecutive states (xi),
            multiplied by the weight of its sequence

        Returns
        -------
        An object that can be added to another with `+`, or a dict of such objects.

        Examples
        --------
        >>> class Constant(fh.Transitions):
        ...     parameters = {"probs": fh.Parameter("K, K", "distribution")}
        ...
        ...     def statistics(self, covariates, pairs):
        ...         return pairs.sum(0)
        >>> Constant(np.eye(2)).statistics(np.empty((3, 0)), np.full((3, 2, 2), 0.25))
        array([[0.75, 0.75],
               [0.75, 0.75]])
        """
        return WeightedRows.copy_of(covariates, pairs)

    @open_signature
    def update(self, statistics: Any, *, frozen: Collection[str] = ()) -> Self:
        """Perform the M-step. The default implementation maximises numerically.

        Parameters
        ----------
        statistics : the sum of one or more results of `statistics`
        frozen : the names of the parameters that must keep their values

        Returns
        -------
        New transitions that maximise the expected complete-data log-likelihood. If the M-step has
        no closed form, the result may increase that log-likelihood without reaching its maximum.

        Examples
        --------
        >>> shifts = fh.SemiMarkov([[0, 1], [1, 0]], [[0.5, 0.5], [0.5, 0.5]])
        >>> model = fh.HMM([1, 0], shifts, fh.Categorical(np.eye(2)))
        >>> shifts.update(model.statistics([0, 0, 1, 0, 0, 1, 0]).transitions).means.round(2)
        array([2., 1.])
        """
        return maximised(self, _log_matrices, statistics, frozen)

    @classmethod
    @open_signature
    def initial(cls, guess: Array, covariates: Array, rng: np.random.Generator) -> Self:
        """Create starting values for `fh.fit`.

        An override may take further keyword arguments, which become options of `fh.fit`.

        Parameters
        ----------
        guess : (K, K), a rough estimate of the average transition matrix
        covariates : (n, n_covariates), a sample of the covariates in the data
        rng : the generator to use for any random choice

        Returns
        -------
        An instance of this class with K states.

        Examples
        --------
        >>> guess = np.array([[0.9, 0.1], [0.2, 0.8]])
        >>> fh.SemiMarkov.initial(guess, np.empty((0, 0)), np.random.default_rng(0)).means
        array([10.,  5.])
        """
        raise NotImplementedError(f"for fh.fit, {cls.__name__} must define the classmethod initial")

    def stationary(self) -> Array:
        """Compute the stationary distribution of a time-homogeneous chain.

        If the transitions depend on covariates, call `model.stationary(covariates=...)` instead.

        Returns
        -------
        An array (K,) with the long-run proportion of time in each state. For a transition matrix A,
        this is the distribution p that satisfies p @ A = p.

        Examples
        --------
        >>> fh.SemiMarkov([[0, 1], [1, 0]], [[0, 0, 1], [1, 0, 0]]).stationary()
        array([0.75, 0.25])
        """
        self._require_endless()
        return stationary(self._constant_matrix("a stationary distribution"))

    # What a compiled kind defines, with `update`

    @property
    def _is_compiled(self) -> bool:
        """Whether the kernels compute the transitions themselves, without calling `matrices`."""
        return False

    def _markov(self, start: Array, ends: bool) -> Markov:
        """Return the chain that the engine runs.

        With `ends=False` the probabilities of ending are left out, for sequences that may continue.
        """
        # The identity is a placeholder: the results of `matrices` replace it at every step.
        return Markov(start, np.eye(self.n_states))

    def _from_counts(self, counts: Counts, batch: Batch) -> Any:
        """Return the statistics, given the kernels' sums over this batch or a part of it."""
        raise NotImplementedError

    def _arrivals(self, counts: Counts) -> Array:
        """Return the expected number of transitions into each state."""
        raise NotImplementedError

    def _can_use(self, statistics: object) -> bool:
        """Whether `statistics` has the type that this kind's `update` takes."""
        return True

    def _gradient(self, statistics: Any) -> dict[str, Array]:
        """Return the gradient of the M-step's objective with respect to each parameter.

        Only the component within a parameter's constraints is meaningful. For a distribution, that
        component consists of the differences within each row.
        """
        raise NotImplementedError

    # Optional: for a kind that runs on more hidden states than the K visible ones

    @property
    def _n_hidden(self) -> int:
        """The number of states that the engine runs. Hidden state h is state h % n_states."""
        return self.n_states

    def _hidden_start(self, start: Array) -> Array:
        """Convert the initial distribution of the visible states to that of the hidden states."""
        return start

    def _hidden_stationary(self) -> Array:
        """The stationary distribution of the hidden states."""
        return self.stationary()

    def _for_stationary_paths(self) -> Transitions:
        """Return equivalent transitions for finding best paths under a stationary start.

        They must have only one hidden path for each visible path.
        """
        return self

    # Optional: for a kind that has a faster method than `matrices`

    def _step_matrices(self, covariates: Array) -> Array:
        """Return the transition matrices for rows of `n_covariates` values, including any gap."""
        return self.matrices(covariates)

    def _typical_matrices(self, covariates: Array) -> Array:
        """Return the matrices for a user's rows of covariates. In continuous time, the gap is 1."""
        return checked_matrices(self, covariates)

    def _constant_matrix(self, purpose: str) -> Array | Any:
        """Return the dense or sparse matrix of the hidden states, if there are no covariates.

        `purpose` names what needs the matrix, for the error message.
        """
        if self.n_covariates:
            inputs = "covariates or times" if self._reads_times else "covariates"
            raise ValueError(
                f"{purpose} requires transitions that never change over time, but the transitions "
                f"of {type(self).__name__} depend on {inputs}. "
                f"{_CURES.get(purpose, _GIVE_COVARIATES)}"
            )
        return checked_matrices(self, np.empty((1, 0)))[0]

    def _propagated(self, distributions: Array, covariates: Array | None = None) -> Array:
        """Advance each of the distributions (n, n_hidden) by one transition.

        `covariates`, if given, has a row for each distribution.
        """
        if covariates is None:
            return distributions @ self._constant_matrix("a transition with no covariates")
        return (distributions[:, None] @ checked_matrices(self, covariates))[:, 0]

    def _forecast(self, last: Array, start: Array, steps: int) -> Array:
        """Return the distributions of the states, (n, steps, K), at the steps after `last`.

        `last` holds distributions of the hidden states. A row of NaN marks an empty sequence, whose
        forecast begins with `start`.
        """
        matrix = self._constant_matrix("forecast")
        return propagated(np.where(np.isnan(last), start, last @ matrix), matrix, steps)

    def _mixes(self, sequences: PackedSequences) -> bool:
        """Whether every transition probability in these sequences is known to be >= `MIXING`.

        True lets the engine skip a pass, and False is always safe.
        """
        return False

    # Optional: for a kind whose weights are not always probabilities

    def _for_kernels(
        self, sequences: PackedSequences, blanks: Callable[[], tuple[Array, Array]]
    ) -> Array | None:
        """Return the covariates that the kernels read.

        `blanks` returns two masks. The first marks the steps that have neither an observation nor a
        label, and the second marks the steps that follow such a step.
        """
        return sequences.covariates

    @property
    def _exact_states(self) -> tuple[int, ...]:
        """The states whose time of entry is observed exactly."""
        return ()

    def _entry_weights(self, covariates: Array) -> Array:
        """Return the kernels' matrices for rows of `_for_kernels`, if there are exact states."""
        raise NotImplementedError

    def _for_sampling(self) -> Transitions:
        """Return transitions whose weights are probabilities, and never densities of entry."""
        return self

    # Optional: for `end` and start="stationary"

    def _ending(self, end: object) -> Transitions:
        """Return a copy in which a sequence ends after state i with probability end[i]."""
        raise ValueError(
            f"end cannot be used with {type(self).__name__}, whose transition probabilities "
            "already sum to 1. To make sequences finish in a given state, label their last steps"
        )

    def _updated_with_ends(
        self, statistics: Any, ends: Array, pseudocount: float, frozen: Collection[str]
    ) -> Self:
        """Perform the M-step, where `ends` counts the sequences that ended in each state."""
        return updated(self, statistics, pseudocount, frozen)

    def _updated_as_stationary(
        self, statistics: Any, firsts: Array, pseudocount: float, frozen: Collection[str]
    ) -> Self:
        """Perform the M-step under a stationary start, where `firsts` counts the first states.

        The initial distribution depends on the transitions, so these counts enter the objective.
        """
        if not isinstance(statistics, WeightedRows):
            raise ValueError(
                f'start="stationary" cannot be fitted with {type(self).__name__}.update, which '
                "ignores the initial distribution. Remove the methods `update` and `statistics` "
                "to get a numerical M-step, or pass initial probabilities as start"
            )

        def log_terms(kind: Transitions, rows: Array) -> Array:
            return logarithm(kind.stationary()) if rows is firsts else _log_matrices(kind, rows)

        return maximised(self, log_terms, statistics + WeightedRows.of(firsts, firsts), frozen)

    def _gradient_as_stationary(self, statistics: Any, firsts: Array) -> dict[str, Array]:
        """Return `_gradient` plus the term of a stationary start, whose counts are `firsts`."""
        raise NotImplementedError

    def _require_stationary_start(self, sequences: PackedSequences) -> None:
        """Raise an error if `stationary` is not the long-run distribution for this data."""

    def _require_endless(self) -> None:
        if self.end is not None and self.end.any():
            raise ValueError(
                "this chain has no stationary distribution, because its sequences end with the "
                "probabilities in `end`. Build the model without `end`"
            )

    # Optional: hooks for fitting. `Parametric` has the hooks that all parts share.

    def _has_free_parameters(self) -> Array:
        """Return a mask of the states that are known to have free transition parameters."""
        return np.zeros(self.n_states, bool)

    def _preconditioner(self, statistics: Any, pseudocount: float) -> Preconditioner | None:
        """Return the exact gradient and information, if the M-step approximates them poorly."""
        return None

    def _after(self, preconditioner: Preconditioner) -> Self | None:
        """Return the transitions after a full Newton step, or None if that is the M-step."""
        return None

    def _perturbations(self, statistics: Any) -> Iterator[Self]:
        """Yield alternatives that may escape a plateau or a local maximum.

        A fit tries them when it begins and when it ends.
        """
        return iter(())

    def _resized(self, statistics: Any, frozen: Collection[str]) -> Transitions | None:
        """Return transitions of another size if the data shows that these are too small, or None.

        A fit calls this before its first iteration and after it has converged, and restarts from
        any result. The parameters may change their shapes.
        """
        return None

    # Optional: what users and plots see

    def _as_given(self) -> Any:
        """Return the value of `model.transitions`."""
        return self

    def _plotted_matrix(self, covariates: Array) -> Array:
        """The matrix (K, K) that a plot shows for one row of covariates."""
        return self._typical_matrices(covariates[None])[0]


class Structured(Transitions):
    """A compiled kind whose step costs far fewer than K x K operations."""

    # The built-in kinds annotate their attributes, so a type checker should flag any other name.
    if TYPE_CHECKING:
        __getattr__: None  # type: ignore[assignment, misc]

    @property
    def _is_compiled(self) -> bool:
        return True

    def _has_free_parameters(self) -> Array:
        return np.full(self.n_states, self.n_states > 1)

    def _forecast(self, last: Array, start: Array, steps: int) -> Array:
        n, k = len(last), self.n_states
        ahead = allocate("the forecast", (n, steps, k))
        hidden = np.where(np.isnan(last), start, self._propagated(last))
        for step in range(steps):
            ahead[:, step] = hidden.reshape(n, self._n_hidden // k, k).sum(1)
            hidden = self._propagated(hidden)
        return ahead


def _log_matrices(transitions: Transitions, covariates: Array) -> Array:
    return logarithm(checked_matrices(transitions, covariates))


@np.errstate(all="ignore")  # A fit may try absurd values, and the result is checked later.
def checked_matrices(transitions: Transitions, covariates: Array) -> Array:
    """Call `matrices`, and check that the result is an array of the right shape."""
    name = f"{type(transitions).__name__}.matrices(covariates)"
    matrices = numbers(name, transitions._step_matrices(covariates))
    if matrices.shape != (shape := (len(covariates), transitions.n_states, transitions.n_states)):
        raise ValueError(f"{name} must have the shape {shape}, not {matrices.shape}")
    return matrices


def gradient_with_ends(transitions: Transitions, statistics: Any, ends: Array) -> dict[str, Array]:
    """Return `_gradient`, and the gradient with respect to `end` if the transitions have one."""
    gradient = transitions._gradient(statistics)
    if transitions.end is None:
        return gradient
    by_end = count_ratios(ends, transitions.end) - count_ratios(
        statistics.sum(1), 1 - transitions.end
    )
    return gradient | {"end": by_end}
