"""What `fh.fit` is asked to build, and a starting model from a guess of the state at each step."""

import inspect
from collections.abc import Callable, Collection, Iterator
from copy import copy
from typing import Any

import numpy as np

from ...data.checks import Array, count
from ...data.packed import PackedSequences
from ...data.schema import Schema
from ...data.sources import Batch
from ...emissions import Emission, Independent
from ...emissions.circle import from_mean_direction
from ...emissions.requested import Requested
from ...inference import MAX_STATES, Model
from ...parameters.counts import normalised
from ...transitions import Matrix, Start, StationaryStart, Transitions
from ...transitions.kinds import default_kind
from ..mstep import MStep
from . import guesses

BLUR, _SLIGHT_BLUR = 0.3, 0.01
_OTHER_LIBRARIES = {
    "random_state": "seed",
    "n_iter": "max_iter",
    "n_init": "restarts",
    "covariance_type": "covariance",
    "n_mix": "n_components",
    "verbose": "progress",
}
_CURES = {name: f"Pass {ours}= instead" for name, ours in _OTHER_LIBRARIES.items()} | {
    "covariates": "Pass fh.Sequences(x, covariates=...) as x",
    "regressors": "Pass fh.Sequences(x, regressors=...) as x",
    "durations": "Pass transitions=fh.SemiMarkov too",
    "max_duration": "Pass transitions=fh.SemiMarkov too",
}


def _is_subclass(value: object, base: type) -> bool:
    return isinstance(value, type) and issubclass(value, base)


def _options_of(initial: Callable[..., Any]) -> tuple[list[str], bool]:
    """The option names of an `initial` method, and whether it takes `**kwargs`.

    The options are the parameters after the three that every `initial` has.
    """
    taken = list(inspect.signature(initial).parameters.values())[3:]
    named = [own.name for own in taken if own.kind is not own.VAR_KEYWORD]
    return named, len(named) < len(taken)


def _one_hot(states: Array, k: int) -> Array:
    table = np.zeros((len(states), k))
    table[np.arange(len(states)), states] = 1
    return table


def step_weights(batch: Batch) -> Array:
    """The weight of each step, scaled to a mean of 1."""
    if batch.weights is None:
        return np.ones(batch.size.steps)
    weights = batch.weights.repeat(batch.sequences.lengths)
    return weights / weights.mean()


class Specification:
    """The checked arguments of `fh.fit` that describe the model. It builds starting models."""

    def __init__(
        self,
        n_states: int,
        family: Any,
        start: str,
        kind: type[Transitions] | None,
        left_right: bool,
        end: bool | str,
        options: dict[str, Any],
    ) -> None:
        self.n_states = count("n_states", n_states, 1)
        if self.n_states > MAX_STATES:
            raise ValueError(f"n_states is {n_states:,}, and the limit is {MAX_STATES:,}")
        if not (kind is None or _is_subclass(kind, Transitions)):
            raise TypeError(f"transitions must be a class, such as fh.SemiMarkov, not {kind!r}")
        self.start, self.kind, self.left_right, self.end = start, kind, left_right, end
        self._check_chain()
        own = _options_of(kind.initial)[0] if kind else []
        self.kind_options = {name: options[name] for name in options if name in own}
        self.family, self.options = self._read_family(
            family, {name: options[name] for name in options if name not in own}
        )

    def _check_chain(self) -> None:
        if not (isinstance(self.start, str) and self.start in ("smoothed", "free", "stationary")):
            raise ValueError(
                f'start must be "smoothed", "free" or "stationary", not {self.start!r}. To give '
                "the probabilities, use fh.HMM(start, transitions, emission).fit(x, frozen='start')"
            )
        if not isinstance(self.left_right, bool | np.bool_):
            raise TypeError(f"left_right must be True or False, not {self.left_right!r}")
        is_last = isinstance(self.end, str) and self.end == "last"
        if not (is_last or isinstance(self.end, bool | np.bool_)):
            raise TypeError(f'end must be True or False, or "last", not {self.end!r}')
        if is_last and not self.left_right:
            raise ValueError('end="last" needs states in order: pass left_right=True, or end=True')
        if self.start == "stationary" and (self.left_right or self.end):
            raise ValueError(
                'start="stationary" needs a chain that goes on for ever and returns to each '
                "state: leave out left_right and end"
            )

    @staticmethod
    def _read_family(family: Any, options: dict[str, Any]) -> tuple[type[Emission], dict[str, Any]]:
        """The family and its checked options. A list of families becomes an `Independent`."""
        families = list(family) if isinstance(family, list | tuple) and family else [family]
        if not all(_is_subclass(each, Emission) for each in families):
            raise TypeError(
                "family must be a class of emissions, such as fh.Gaussian, or a list of them, not "
                f"{family!r}. To start from given parameters, use fh.HMM(start, transitions, "
                "emission).fit(x)"
            )
        shares = []
        for each in families:
            named, takes_any = _options_of(each.initial)
            shares.append({name: options[name] for name in options if takes_any or name in named})
        for name in options.keys() - set().union(*shares):
            named = sorted({n for each in families for n in _options_of(each.initial)[0]})
            cure = _CURES.get(name)
            raise TypeError(
                f"fh.fit has no option {name}=. {cure or f'Those of this family are {named}'}"
            )
        if family is families[0]:
            return family, options
        return Independent, {"parts": [(each, 1, own) for each, own in zip(families, shares)]}

    def requested(self, width: int | None = None) -> Requested:
        """The family with its options, for data of this many columns."""
        return Requested(self.family, self.options, width)

    def m_step(self, pseudocount: float, frozen: Collection[str]) -> MStep:
        return MStep(pseudocount, frozen, smooths_start=self.start == "smoothed")

    @property
    def schema(self) -> Schema:
        """What is known of the data's schema before the data is seen."""
        own = (vars(base).get("n_features") for base in self.family.__mro__ if base is not Emission)
        width = next((width for width in own if isinstance(width, int)), None)
        takes_symbols = self.family.takes_symbols is True
        alphabets = self.requested().alphabets()
        return Schema(
            1 if takes_symbols else width, takes_symbols, self.n_states, alphabets=alphabets
        )

    @property
    def may_be_scalar(self) -> bool:
        """Whether an observation can be one number. If not, a wide array is unambiguous."""
        return self.requested().may_be_scalar()

    def symbol_columns(self, width: int) -> list[bool]:
        return self.requested(width).text_columns()

    def settings(self) -> dict[str, Any]:
        """The settings that must match for a checkpoint to be resumed."""
        names = "n_states", "start", "left_right", "end"
        own = {name: vars(self)[name] for name in names} | self.options | self.kind_options
        own |= {"transitions": self.kind.__name__} if self.kind else {}
        return {"family": self.family.__name__, **own}

    def outliers(self, values: Array) -> Array:
        """Which values lie very far from the rest of their column.

        Symbols are never outliers, nor are the values of a user's family, which may expect them.
        """
        if self.schema.takes_symbols or not self.family._is_built_in:
            return np.zeros(values.shape, bool)
        is_angle = self.requested(values.shape[1]).angle_columns()
        if is_angle.any():
            values = np.where(is_angle, from_mean_direction(values), values)
        is_far = guesses.outliers(values)
        is_far[:, self.symbol_columns(values.shape[1])] = False
        return is_far

    def views(self, sequences: PackedSequences, rng: np.random.Generator) -> Iterator[Array]:
        is_angle = self.requested(sequences.values.shape[1]).angle_columns()
        if is_angle.any():
            sequences = sequences.with_values(guesses.with_unit_vectors(sequences.values, is_angle))
        views = guesses.symbol_views if self.schema.takes_symbols else guesses.vector_views
        return views(sequences, rng)

    def guesses(
        self,
        batch: Batch,
        views: Iterator[Array],
        rng: np.random.Generator,
        is_far: Array | None = None,
    ) -> Iterator[Array]:
        """Endless guesses of the state at each step. `is_far` marks the steps with outliers."""
        if self.left_right:
            return guesses.in_order(batch.sequences, self.n_states, views, rng)
        return guesses.clustered(views, self.n_states, is_far, rng)

    def _posteriors(self, batch: Batch, states: Array, blur: float) -> Array:
        k, labels = self.n_states, batch.labels
        posteriors = _one_hot(states, k)
        # Unblurred, a state would give the other states' symbols probability 0.
        if self.schema.takes_symbols:
            posteriors = (1 - blur) * posteriors + blur / k
        if labels is not None:  # A state with labels starts from its labelled steps alone.
            is_known = labels >= 0
            posteriors[:, np.unique(labels[is_known])] = 0
            posteriors[is_known] = _one_hot(labels[is_known], k)
        return posteriors

    def _blank_matrix(self, batch: Batch) -> Array:
        """The transition matrix to start from when nothing is known of the states."""
        k = self.n_states
        if not self.left_right:
            return np.full((k, k), 1 / k)
        leaving = min(k / batch.sequences.lengths.mean(), 0.5)
        matrix = (1 - leaving) * np.eye(k) + leaving * np.eye(k, k=1)
        matrix[-1, -1] = 1
        return matrix

    def _matrix(self, batch: Batch, states: Array, blur: float) -> Array:
        """The transition frequencies of a guess, mixed with the blank matrix by `blur`."""
        k, blank = self.n_states, self._blank_matrix(batch)
        if self.left_right:
            return blank
        pairs = np.bincount(states[:-1] * np.intp(k) + states[1:], step_weights(batch)[1:], k * k)
        return (1 - blur) * normalised(pairs.reshape(k, k), blank) + blur * blank

    def _transitions(self, batch: Batch, matrix: Array, rng: np.random.Generator) -> Transitions:
        k, sequences = self.n_states, batch.sequences
        covariates = sequences.covariates
        covariates = np.empty((len(sequences.values), 0)) if covariates is None else covariates
        covariates = np.delete(covariates, sequences.first_rows, 0)
        kind = self.kind or default_kind(covariates.shape[1])
        transitions = kind.initial(matrix, covariates, rng, **self.kind_options)
        if covariates.shape[1] and not transitions.n_covariates:
            raise ValueError(f"x has covariates, but {kind.__name__} takes none: leave them out")
        if not self.end:
            return transitions
        leaving = 1 / (sequences.lengths.mean() + 1)
        is_last = self.end == "last"
        if (
            is_last
            and (shortest := sequences.lengths.min(where=sequences.lengths > 0, initial=k)) < k
        ):
            raise ValueError(
                f"x has a sequence of {shortest} steps, too few to reach the last of {k} states: "
                "leave out such sequences, or pass end=True"
            )
        return transitions._ending(
            np.eye(k)[-1] * min(k * leaving, 0.5) if is_last else np.full(k, leaving)
        )

    def emission(self, batch: Batch, posteriors: Array, rng: np.random.Generator) -> Emission:
        sequences = batch.sequences
        if batch.weights is not None:
            posteriors = posteriors * step_weights(batch)[:, None]
        emission = self.family._initial_for(sequences, posteriors, rng, **self.options)
        if sequences.regressors is not None and not emission.n_regressors:
            raise ValueError(
                f"x has regressors, but {self.family.__name__} takes none: fit fh.Regression, or "
                "leave them out"
            )
        return emission

    def model(
        self,
        batch: Batch,
        states: Array,
        schema: Schema,
        rng: np.random.Generator,
        blur: float = BLUR,
    ) -> Model:
        """A starting model from a guess of the state at each step.

        `blur` is the share of the guess that is spread evenly over the states, as it may be wrong.
        """
        emission = self.emission(batch, self._posteriors(batch, states, blur), rng)
        return self._assembled(batch, self._matrix(batch, states, blur), emission, schema, rng)

    def pooled(self, batch: Batch, schema: Schema, rng: np.random.Generator) -> Model:
        """A model in which every state is fitted to all the data."""
        k, n = self.n_states, len(batch.sequences.values)
        emission = self.emission(batch, np.full((n, k), 1 / k), rng)
        return self._assembled(batch, self._blank_matrix(batch), emission, schema, rng)

    def with_a_matrix(self, batch: Batch) -> "Specification":
        """This specification with a dense transition matrix, or `self` if it has one already."""
        covariates = batch.sequences.covariates
        kind = self.kind or default_kind(0 if covariates is None else covariates.shape[1])
        if kind._is_dense_matrix:
            return self
        dense = copy(self)
        dense.kind, dense.kind_options = Matrix, {}
        return dense

    def converted(
        self, batch: Batch, plain: Model, schema: Schema, rng: np.random.Generator
    ) -> Model:
        """A starting model with the wanted transitions, from one fitted `with_a_matrix`."""
        matrix = plain.transitions._as_given()
        matrix = matrix + _SLIGHT_BLUR * (self._blank_matrix(batch) - matrix)
        return self._assembled(batch, matrix, plain.emission, schema, rng)

    def _assembled(
        self,
        batch: Batch,
        matrix: Array,
        emission: Emission,
        schema: Schema,
        rng: np.random.Generator,
    ) -> Model:
        k, transitions = self.n_states, self._transitions(batch, matrix, rng)
        if self.start == "stationary":
            start: Start = StationaryStart()
        else:
            start = Start(np.eye(1, k)[0] if self.left_right else np.full(k, 1 / k))
        return Model(start, transitions, emission, schema.names, schema.headers)
