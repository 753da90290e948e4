"""The protocol of transitions. Its sections say what a user defines, what a compiled kind
defines, and what is optional."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..data.checks import Array, numbers
from ..data.limits import allocate
from ..data.packed import PackedSequences
from ..data.sources import Batch
from ..engine import Counts, Markov
from ..engine.markov import logarithm
from ..parameters import Parametric, WeightedRows, maximised
from ..parameters.counts import over
from ..parameters.preconditioner import Preconditioner
from ..parameters.signatures import open_signature
from ..parameters.updating import updated
from .forecast import propagated
from .stationary import stationary


class Transitions(Parametric):
    """How states follow one another. Subclass it for a kind of your own, in plain NumPy.

    Declare `parameters`, set `n_covariates` and define `matrices`. That is enough for inference,
    `model.fit`, `frozen`, AIC, saving and standard errors. Define `initial` for `fh.fit`, and
    `statistics` and `update` to fit faster and in bounded memory.

    Attributes
    ----------
    parameters : a dict with an `fh.Parameter` for each array that a fit learns
    settings : the names of the constructor's other arguments
    n_parameters : how many parameters are free
    n_states : K, which follows from the axes of the parameters, or is set by the class
    n_covariates : how many covariates each transition reads
    default_covariate : what stands for the covariates of data that has none. With None, such data
        is refused
    least_covariate : data with a lower covariate is refused
    end : (K,), the probability that a sequence stops after each state; or None. Only `fh.HMM` sets
        it, for a matrix

    Examples
    --------
    >>> class Fading(fh.Transitions):
    ...     '''Two states, of which the chain keeps less memory over a longer gap.'''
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
    _is_dense_matrix = False
    """Whether it is one dense matrix, which `_as_given` returns and the kernels can update."""

    if TYPE_CHECKING:  # A type checker cannot see that declared parameters become attributes.

        def __getattr__(self, name: str) -> Array: ...

    # What a user defines. Only `matrices` is required.

    def matrices(self, covariates: Array) -> Array:
        """The transition matrix at each row of covariates.

        Parameters
        ----------
        covariates : (n, n_covariates), those of the step that each transition leads into

        Returns
        -------
        (n, K, K), with P(j | i) at [row, i, j].

        Examples
        --------
        >>> fh.Logistic(np.zeros((2, 2, 2))).matrices([[3.0]])
        array([[[0.5, 0.5],
                [0.5, 0.5]]])
        """
        raise NotImplementedError(f"{type(self).__name__} must define matrices(covariates)")

    def statistics(self, covariates: Array, pairs: Array) -> Any:
        """What `update` needs to know of some transitions. By default, the arguments themselves.

        Parameters
        ----------
        covariates : (n, n_covariates)
        pairs : (n, K, K), the posterior of each pair of states, times its sequence's weight

        Returns
        -------
        Anything that merges with `+`, or a dict of such. The built-in kinds do not call this
        method: their statistics are `model.statistics(x).transitions`.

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
        return WeightedRows(((covariates, pairs),))

    @open_signature
    def update(self, statistics: Any, *, frozen: Collection[str] = ()) -> Self:
        """The M-step. By default it is numerical.

        Parameters
        ----------
        statistics : the sum of some results of `statistics`
        frozen : the names of parameters to leave alone

        Returns
        -------
        The transitions that make the statistics most likely.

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
        """Starting values for `fh.fit`.

        Parameters
        ----------
        guess : (K, K), a guess at the average transition matrix
        covariates : (n, n_covariates), a sample of the data's
        rng : for any random choice. Further keywords are the options of `fh.fit`

        Returns
        -------
        Transitions between K states.

        Examples
        --------
        >>> guess = np.array([[0.9, 0.1], [0.2, 0.8]])
        >>> fh.SemiMarkov.initial(guess, np.empty((0, 0)), np.random.default_rng(0)).means
        array([10.,  5.])
        """
        raise NotImplementedError(f"for fh.fit, {cls.__name__} must define the classmethod initial")

    def stationary(self) -> Array:
        """The long-run share of each state, for transitions that never change.

        Returns
        -------
        (K,), the distribution of states that a transition leaves as it is.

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
        """Whether the engine makes the moves itself, with no call of `matrices`."""
        return False

    def _markov(self, start: Array, ends: bool) -> Markov:
        """What the engine runs. Without `ends`, a sequence may go on after its last step."""
        return Markov(start, np.eye(self.n_states))  # `matrices` stand in for every move

    def _from_counts(self, counts: Counts, batch: Batch) -> Any:
        """The statistics, from what the kernels added up over this batch or a part of it."""
        raise NotImplementedError

    def _arrivals(self, counts: Counts) -> Array:
        """How many of the counted moves lead into each state."""
        raise NotImplementedError

    def _can_use(self, statistics: object) -> bool:
        """Whether these are statistics of its own kind."""
        return True

    def _gradient(self, statistics: Any) -> dict[str, Array]:
        """Of the expected log-probability of the moves, by each parameter's values.

        Only its part along the values that are allowed has a meaning: for a distribution, the
        differences within a row.
        """
        raise NotImplementedError

    # Optional: for a kind that runs on more hidden states than the K visible ones

    @property
    def _n_hidden(self) -> int:
        """The states that the engine runs. State h of those is seen as h % n_states."""
        return self.n_states

    def _hidden_start(self, start: Array) -> Array:
        """The distribution of the first hidden state, given that of the first visible one."""
        return start

    def _hidden_stationary(self) -> Array:
        """The stationary distribution of the hidden states."""
        return self.stationary()

    def _for_stationary_paths(self) -> Transitions:
        """An equivalent with one hidden path for each visible one, under a stationary start."""
        return self

    # Optional: for a kind that has a quicker way than `matrices`

    def _constant_matrix(self, purpose: str) -> Array | Any:
        """The hidden states' matrix of every move, dense or sparse, if covariates play no part."""
        if self.n_covariates:
            raise ValueError(
                f"{purpose} needs transitions that never change, but those of "
                f"{type(self).__name__} follow covariates. For the matrix at given covariates, "
                "call transitions.matrices. To look ahead, append NaN steps with their covariates "
                "to x, and call filter"
            )
        return checked_matrices(self, np.empty((1, 0)))[0]

    def _propagated(self, distributions: Array, covariates: Array | None = None) -> Array:
        """Distributions (n, n_hidden) after a move each, with its covariates if it has any."""
        if covariates is None:
            return distributions @ self._constant_matrix("a move with no covariates")
        return (distributions[:, None] @ checked_matrices(self, covariates))[:, 0]

    def _forecast(self, last: Array, start: Array, steps: int) -> Array:
        """The states (n, steps, K) after hidden distributions; after NaN, from `start` on."""
        matrix = self._constant_matrix("forecast")
        return propagated(np.where(np.isnan(last), start, last @ matrix), matrix, steps)

    def _mixes(self, sequences: PackedSequences) -> bool:
        """A promise that no move in these has a probability under `MIXING`, which saves a pass."""
        return False

    # Optional: for `end` and start="stationary"

    def _ending(self, end: object) -> Transitions:
        """The same, but a sequence stops after state i with probability end[i]."""
        raise ValueError(
            "end cannot stand beside these transitions, whose moves already sum to 1. To make "
            "sequences finish in a state, label their last steps"
        )

    def _updated_with_ends(
        self, statistics: Any, ends: Array, pseudocount: float, frozen: Collection[str]
    ) -> Self:
        """The M-step, given also how many sequences ended in each state."""
        return updated(self, statistics, pseudocount, frozen)

    def _updated_as_stationary(
        self, statistics: Any, firsts: Array, pseudocount: float, frozen: Collection[str]
    ) -> Self:
        """The M-step when the counts of first states, too, depend on the transitions."""
        if not isinstance(statistics, WeightedRows):
            raise ValueError(
                f'start="stationary" cannot be fitted with the `update` of {type(self).__name__}, '
                "which knows nothing of the start. Remove it and `statistics`, or give a start"
            )

        def log_terms(kind: Transitions, rows: Array) -> Array:
            return logarithm(kind.stationary()) if rows is firsts else _log_matrices(kind, rows)

        return maximised(self, log_terms, statistics + WeightedRows(((firsts, firsts),)), frozen)

    def _gradient_as_stationary(self, statistics: Any, firsts: Array) -> dict[str, Array]:
        """`_gradient`, when the counts of first states, too, depend on the transitions."""
        raise NotImplementedError

    def _require_stationary_start(self, sequences: PackedSequences) -> None:
        """Refuse data on which `stationary` would not be the chain's long-run distribution."""

    def _require_endless(self) -> None:
        if self.end is not None and self.end.any():
            raise ValueError(
                "this chain has no stationary distribution, because its sequences end: it has `end`"
            )

    # Optional: what a fit asks. `Parametric` has the hooks that all parts share.

    def _has_choices(self) -> Array:
        """Which states are known to have moves of their own to learn."""
        return np.zeros(self.n_states, bool)

    def _preconditioner(self, statistics: Any, pseudocount: float) -> Preconditioner | None:
        """The exact gradient and information, if the M-step is a poor guide to them."""
        return None

    def _perturbations(self, statistics: Any) -> Iterator[Self]:
        """Others to try as a fit begins and ends, in case this is a plateau or a local maximum."""
        return iter(())

    def _resized(self, statistics: Any, frozen: Collection[str]) -> Transitions | None:
        """Transitions of another size, if the data shows that these are too small.

        A fit asks before its first iteration and once it has converged, and starts afresh from any
        answer. The parameters may change their shapes.
        """
        return None

    # Optional: how it is shown

    def _as_given(self) -> Any:
        """What `model.transitions` gives back."""
        return self

    def _drawn_matrix(self, covariates: Array) -> Array:
        """The matrix (K, K) that a plot shows for one row of covariates."""
        return checked_matrices(self, covariates[None])[0]


class Structured(Transitions):
    """A kind whose move takes far less than K x K operations, and which runs in the kernels."""

    if TYPE_CHECKING:  # The built-in kinds annotate their attributes, so any other is a mistake.
        __getattr__: None  # type: ignore[assignment, misc]

    @property
    def _is_compiled(self) -> bool:
        return True

    def _has_choices(self) -> Array:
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
    """What a user's `matrices` returns, as an array of the right shape."""
    name = f"{type(transitions).__name__}.matrices(covariates)"
    matrices = numbers(name, transitions.matrices(covariates))
    if matrices.shape != (shape := (len(covariates), transitions.n_states, transitions.n_states)):
        raise ValueError(f"{name} must have the shape {shape}, not {matrices.shape}")
    return matrices


def gradient_with_ends(transitions: Transitions, statistics: Any, ends: Array) -> dict[str, Array]:
    """`_gradient`, and the gradient by `end` if the transitions have one."""
    gradient = transitions._gradient(statistics)
    if transitions.end is None:
        return gradient
    by_end = over(ends, transitions.end) - over(statistics.sum(1), 1 - transitions.end)
    return gradient | {"end": by_end}
