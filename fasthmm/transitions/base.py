"""What every kind of transitions offers."""

import math
from collections.abc import Collection, Iterator
from typing import Any, Self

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
from .stationary import stationary

_ENOUGH_FOR_A_PRODUCT = 4096  # With this many numbers, NumPy's overhead no longer matters.


class Transitions(Parametric):
    """The moves between states. Subclass it for a kind of your own, in plain NumPy.

    Declare `parameters`, set `n_covariates` and define `matrices`. That is enough for inference,
    `model.fit`, `frozen`, AIC, saving and standard errors.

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
    """What stands for the covariates of data that has none, if that is allowed."""
    least_covariate: float = -math.inf
    """Data with a lower one is refused."""
    end: Array | None = None
    """The probability that a sequence stops after each state, if that is modelled."""
    _is_dense_matrix = False
    """Whether it is the one kind that the compiled fit loop can pack and update."""

    def matrices(self, covariates: Array) -> Array:
        """The transition matrix of each move.

        Parameters
        ----------
        covariates : (n, n_covariates), those of the step that each move leads into

        Returns
        -------
        (n, K, K), with P(j | i) at [move, i, j].
        """
        raise NotImplementedError(f"{type(self).__name__} must define matrices(covariates)")

    def statistics(self, covariates: Array, pairs: Array) -> Any:
        """What `update` needs to know of some moves. By default, the moves themselves.

        Parameters
        ----------
        covariates : (n, n_covariates)
        pairs : (n, K, K), the posterior of each pair of states, times its sequence's weight

        Returns
        -------
        Anything that merges with `+`, or a dict of such.
        """
        return WeightedRows(((covariates, pairs),))

    def update(self, statistics: Any, *, frozen: Collection[str] = ()) -> Self:
        """The transitions that make these statistics most likely: by default, numerically."""
        return maximised(self, _log_matrices, statistics, frozen)

    @classmethod
    def initial(cls, guess: Array, covariates: Array, rng: np.random.Generator) -> Self:
        """Starting values for `fh.fit`, from a guess (K, K) at the matrix and some covariates."""
        raise NotImplementedError(f"for fh.fit, {cls.__name__} must define the classmethod initial")

    # A kind that runs in the kernels defines these.

    @property
    def is_compiled(self) -> bool:
        """Whether the engine makes the moves itself, with no call of `matrices`."""
        return False

    def markov(self, start: Array, ends: bool) -> Markov:
        """What the engine runs. Without `ends`, a sequence may go on after its last step."""
        return Markov(start, np.eye(self.n_states))  # `matrices` stand in for every move

    def from_counts(self, counts: Counts, batch: Batch) -> Any:
        """The statistics, from what the kernels added up over this batch or a part of it."""
        raise NotImplementedError

    def arrivals(self, counts: Counts) -> Array:
        """How many of the counted moves lead into each state."""
        raise NotImplementedError

    def gradient(self, statistics: Any) -> dict[str, Array]:
        """Of the expected log-probability of the moves, by each parameter's values.

        Only its part along the values that are allowed has a meaning: for a distribution, the
        differences within a row.
        """
        raise NotImplementedError

    def can_use(self, statistics: object) -> bool:
        """Whether these are statistics of its own kind."""
        return True

    # The rest has an answer for any kind, if only a refusal.

    def mixes(self, sequences: PackedSequences) -> bool:
        """A promise that no move in these has a probability under `MIXING`, which saves a pass."""
        return False

    def as_given(self) -> Any:
        """What `model.transitions` gives back."""
        return self

    def ending(self, end: object) -> "Transitions":
        """The same, but a sequence stops after state i with probability end[i]."""
        raise ValueError(
            "end cannot stand beside these transitions, whose moves already sum to 1. To make "
            "sequences finish in a state, label their last steps"
        )

    def has_choices(self) -> Array:
        """Which states are known to have moves of their own to learn."""
        return np.zeros(self.n_states, bool)

    def _whitening(self, statistics: Any) -> dict[str, Array]:
        """For each array of coefficients on F features, an invertible matrix W of shape (F, F).

        `values @ W` are the coefficients on those features after centring and whitening them.
        """
        return {}

    def _concerns(self, statistics: Any) -> Iterator[str]:
        """The text of each `FitWarning` about this part, given its statistics after a fit."""
        return iter(())

    def _divergences(self, statistics: Any) -> Iterator[str]:
        """Like `_concerns`, for infinite estimates. It is not called under a pseudocount."""
        return iter(())

    def _preconditioner(self, statistics: Any, pseudocount: float) -> Preconditioner | None:
        """The exact gradient and information, if the M-step is a poor guide to them."""
        return None

    def _perturbations(self, statistics: Any) -> Iterator[Self]:
        """Others to try as a fit begins and ends, in case this is a plateau or a local maximum."""
        return iter(())

    def _resized(self, statistics: Any, frozen: Collection[str]) -> "Transitions | None":
        """Transitions of another size, if the data shows that these are too small.

        A fit asks before its first iteration and once it has converged, and starts afresh from any
        answer. The parameters may change their shapes.
        """
        return None

    @np.errstate(all="ignore")  # A fit may try absurd values, and the result is checked later.
    def checked_matrices(self, covariates: Array) -> Array:
        name = f"{type(self).__name__}.matrices(covariates)"
        matrices = numbers(name, self.matrices(covariates))
        if matrices.shape != (shape := (len(covariates), self.n_states, self.n_states)):
            raise ValueError(f"{name} must have the shape {shape}, not {matrices.shape}")
        return matrices

    @property
    def n_hidden(self) -> int:
        """The states that the engine runs. State h of those is seen as h % n_states."""
        return self.n_states

    def hidden_start(self, start: Array) -> Array:
        return start

    def hidden_stationary(self) -> Array:
        return self.stationary()

    def for_stationary_paths(self) -> "Transitions":
        """A twin that has one hidden path for each visible one, when the start is stationary."""
        return self

    def moved(self, distributions: Array, covariates: Array | None = None) -> Array:
        """Distributions (n, n_hidden) after a move each, with its covariates if it has any."""
        if covariates is None:
            return distributions @ self.constant_matrix("a move with no covariates")
        return (distributions[:, None] @ self.checked_matrices(covariates))[:, 0]

    def forecast(self, last: Array, start: Array, steps: int) -> Array:
        """The states (n, steps, K) after hidden distributions; after NaN, from `start` on."""
        matrix = self.constant_matrix("forecast")
        return _forecast(np.where(np.isnan(last), start, last @ matrix), matrix, steps)

    def constant_matrix(self, purpose: str) -> Array | Any:
        """The hidden states' matrix of every move, dense or sparse, if covariates play no part."""
        if self.n_covariates:
            raise ValueError(
                f"{purpose} needs transitions that never change, but those of "
                f"{type(self).__name__} follow covariates. For the matrix at given covariates, "
                "call transitions.matrices. To look ahead, append NaN steps with their covariates "
                "to x, and call filter"
            )
        return self.checked_matrices(np.empty((1, 0)))[0]

    def stationary(self) -> Array:
        """The distribution of states that a move leaves as it is."""
        self._require_endless()
        return stationary(self.constant_matrix("a stationary distribution"))

    def _require_stationary_start(self, sequences: PackedSequences) -> None:
        """Refuse data on which `stationary` would not be the chain's long-run distribution."""

    def _require_endless(self) -> None:
        if self.end is not None and self.end.any():
            raise ValueError(
                "this chain has no stationary distribution, because its sequences end: it has `end`"
            )

    def updated_with_ends(
        self, statistics: Any, ends: Array, pseudocount: float, frozen: Collection[str]
    ) -> Self:
        """The M-step, given also how many sequences ended in each state."""
        return self.updated(statistics, pseudocount, frozen)

    def updated_as_stationary(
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

    def gradient_with_ends(self, statistics: Any, ends: Array) -> dict[str, Array]:
        gradient = self.gradient(statistics)
        if self.end is None:
            return gradient
        return gradient | {"end": over(ends, self.end) - over(statistics.sum(1), 1 - self.end)}

    def gradient_as_stationary(self, statistics: Any, firsts: Array) -> dict[str, Array]:
        raise NotImplementedError


class Structured(Transitions):
    """A kind whose move takes far less than K x K operations, and which runs in the kernels."""

    @property
    def is_compiled(self) -> bool:
        return True

    def has_choices(self) -> Array:
        return np.full(self.n_states, self.n_states > 1)

    def forecast(self, last: Array, start: Array, steps: int) -> Array:
        n, k = len(last), self.n_states
        ahead = allocate("the forecast", (n, steps, k))
        hidden = np.where(np.isnan(last), start, self.moved(last))
        for step in range(steps):
            ahead[:, step] = hidden.reshape(n, self.n_hidden // k, k).sum(1)
            hidden = self.moved(hidden)
        return ahead


def _forecast(first: Array, matrix: Array, steps: int) -> Array:
    """The distributions `first` (N, K), and those that follow them: (N, steps, K).

    While the products are small the matrix is squared, so that each gives twice as many steps.
    """
    n, k = first.shape
    ahead = allocate("the forecast", (steps, n, k))
    ahead[:1], rows = first, ahead.reshape(-1, k)
    done, stride, power = 1, 1, matrix
    while n and done < steps:
        more, source = min(stride, steps - done), done - stride
        np.matmul(rows[source * n :][: more * n], power, out=rows[done * n :][: more * n])
        done += more
        if done == 2 * stride and stride * first.size < _ENOUGH_FOR_A_PRODUCT and steps > k:
            stride, power = done, power @ power
    return ahead.swapaxes(0, 1)


def _log_matrices(transitions: Transitions, covariates: Array) -> Array:
    return logarithm(transitions.checked_matrices(covariates))
