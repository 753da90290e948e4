"""The model that `fh.fit` is asked for, and how a guess becomes a starting model of that form."""

import inspect
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from ...data.checks import Array, count
from ...data.discovery import discover
from ...data.schema import Schema
from ...data.sources import Batch, Source, as_source
from ...emissions import Emission, Independent
from ...emissions.requested import Requested
from ...inference import MAX_STATES, Model
from ...transitions import Matrix, Start, StationaryStart, Transitions
from ...transitions.kinds import default_kind
from ...transitions.logistic_start import LogisticStart
from ..mstep import MStep
from .design import Design

_SLIGHT_SMOOTHING = 0.01
_STARTS = "smoothed", "free", "stationary", "logistic"
_OTHER_LIBRARIES = {
    "random_state": "seed",
    "n_iter": "max_iter",
    "n_init": "restarts",
    "covariance_type": "covariance",
    "n_mix": "n_components",
    "verbose": "progress",
}
_ADVICE = {name: f"Pass {ours}= instead" for name, ours in _OTHER_LIBRARIES.items()} | {
    "covariates": "Pass fh.Sequences(x, covariates=...) as x",
    "regressors": "Pass fh.Sequences(x, regressors=...) as x",
    "offset": (
        "Add the offset as a regressor, build a model in which its coefficient is 1, and freeze "
        'that coefficient with model.fit(x, frozen={"coefficients": mask}, restarts=24)'
    ),
    "exact": (
        "Specify the allowed transitions with fh.ContinuousTime(rates, exact=...), and call "
        "fh.HMM(start, transitions, emission).fit(x, restarts=24)"
    ),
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


class Specification(Design):
    """The checked arguments of `fh.fit` that describe the model. It builds starting models."""

    def __init__(
        self,
        n_states: int,
        family: Any,
        start: Any,
        kind: Any,
        left_right: bool,
        end: bool | str,
        options: dict[str, Any],
    ) -> None:
        self.n_states = count("n_states", n_states, 1)
        if self.n_states > MAX_STATES:
            raise ValueError(
                f"n_states is {n_states:,}, and the limit is {MAX_STATES:,}. For more states, "
                "build an fh.HMM with a sparse transition matrix, and call its method fit"
            )
        kind = Matrix if isinstance(kind, str) and kind == "matrix" else kind
        if not (kind is None or _is_subclass(kind, Transitions)):
            given = kind.__name__ if isinstance(kind, type) else f"a {type(kind).__name__}"
            raise TypeError(
                f"transitions must be a class of transitions, such as fh.SemiMarkov, not {given}. "
                "To start from given transitions and keep their structural zeros, use "
                "fh.HMM(start, transitions, emission).fit(x, restarts=24)"
            )
        start = "logistic" if start is LogisticStart else start
        self.start, self.kind, self.left_right, self.end = start, kind, left_right, end
        self._check_chain()
        own = _options_of(kind.initial)[0] if kind else []
        self.kind_options = {name: options[name] for name in options if name in own}
        self.family, self.options = self._read_family(
            family, {name: options[name] for name in options if name not in own}
        )
        self.n_lags, self.is_built_in = self.requested().most_lags(), self.requested().is_built_in()
        self.takes_symbols = self.family.takes_symbols is True
        self.needs_whole_sequences = bool(left_right or end or start == "logistic")

    def _check_chain(self) -> None:
        if not (isinstance(self.start, str) and self.start in _STARTS):
            raise ValueError(
                'start must be "smoothed", "free", "stationary" or "logistic", not '
                f"{self.start!r}. To fix the initial probabilities at given values, use "
                'fh.HMM(start, transitions, emission).fit(x, frozen="start")'
            )
        if not isinstance(self.left_right, bool | np.bool_):
            raise TypeError(f"left_right must be True or False, not {self.left_right!r}")
        is_last = isinstance(self.end, str) and self.end == "last"
        if not (is_last or isinstance(self.end, bool | np.bool_)):
            raise TypeError(f'end must be True or False, or "last", not {self.end!r}')
        if is_last and not self.left_right:
            raise ValueError(
                'end="last" requires a left-to-right model. Pass left_right=True, or use end=True'
            )
        if self.start == "logistic" and self.left_right:
            raise ValueError(
                "a model with left_right=True always begins in state 0, so it cannot have "
                'start="logistic". Remove one of the two options'
            )
        if self.start == "stationary" and (self.left_right or self.end):
            raise ValueError(
                'start="stationary" requires a chain that never ends and can return to every '
                "state. Remove left_right and end, or choose another start"
            )

    @staticmethod
    def _read_family(family: Any, options: dict[str, Any]) -> tuple[type[Emission], dict[str, Any]]:
        """The family and its checked options. A list of families becomes an `Independent`."""
        families = list(family) if isinstance(family, list | tuple) and family else [family]
        if not all(_is_subclass(each, Emission) for each in families):
            raise TypeError(
                "family must be a class of emission distributions, such as fh.Gaussian, or a list "
                f"of such classes, not {family!r}. To start from given parameters, use "
                "fh.HMM(start, transitions, emission).fit(x)"
            )
        shares = []
        for each in families:
            named, takes_any = _options_of(each.initial)
            shares.append({name: options[name] for name in options if takes_any or name in named})
        for name in options.keys() - set().union(*shares):
            named = sorted({n for each in families for n in _options_of(each.initial)[0]})
            advice = _ADVICE.get(name, f"The options of this family are {named}")
            raise TypeError(f"fh.fit has no option {name}=. {advice}")
        if family is families[0]:
            return family, options
        return Independent, {"parts": [(each, 1, own) for each, own in zip(families, shares)]}

    def requested(self, width: int | None = None) -> Requested:
        """The family with its options, for data of this many columns."""
        return Requested(self.family, self.options, width)

    def m_step(self, *options: Any) -> MStep:
        """The M-step of the fit, from the arguments of `MStep`.

        This also sets `first_m_step`, so that the starts satisfy the equality constraints.
        """
        m_step = MStep(*options, smooths_start=self.start == "smoothed")
        self.first_m_step = MStep(equal=m_step.entries.equal.arrays or None)
        return m_step

    @property
    def schema(self) -> Schema:
        """What is known of the data's schema before the data is seen."""
        own = (vars(base).get("n_features") for base in self.family.__mro__ if base is not Emission)
        width = next((width for width in own if isinstance(width, int)), None)
        takes_symbols, alphabets = self.takes_symbols, self.requested().alphabets()
        return Schema(
            1 if takes_symbols else width,
            takes_symbols,
            self.n_states,
            alphabets=alphabets,
            reads_times=bool(self.kind and self.kind._reads_times),
        )

    @property
    def may_be_scalar(self) -> bool:
        """Whether an observation can be one number. If not, a wide array is unambiguous."""
        return self.requested().may_be_scalar()

    def symbol_columns(self, width: int) -> list[bool]:
        return [own._takes_text() for own in self.families(width)]

    def read(self, x: Any, lengths: Any, weights: Any, labels: Any) -> tuple[Source, Schema]:
        """The user's data, and its schema."""
        schema = discover(x, lengths, labels, self.schema, self.symbol_columns, self.may_be_scalar)
        return as_source(schema, x, lengths, weights, labels), schema

    def settings(self) -> dict[str, Any]:
        """The settings that must match for a checkpoint to be resumed."""
        names = "n_states", "start", "left_right", "end"
        own = {name: vars(self)[name] for name in names} | self.options | self.kind_options
        own |= {"transitions": self.kind.__name__} if self.kind else {}
        return {"family": self.family.__name__, **own}

    def families(self, width: int) -> list[type[Emission]]:
        return self.requested(width).families()

    def _blank_matrix(self, batch: Batch) -> Array:
        """The transition matrix to start from when nothing is known of the states."""
        k = self.n_states
        if not self.left_right:
            return np.full((k, k), 1 / k)
        leaving = min(k / batch.sequences.lengths.mean(), 0.5)
        matrix = (1 - leaving) * np.eye(k) + leaving * np.eye(k, k=1)
        matrix[-1, -1] = 1
        return matrix

    def _transitions(self, batch: Batch, matrix: Array, rng: np.random.Generator) -> Transitions:
        k, sequences = self.n_states, batch.sequences
        covariates = sequences.covariates
        covariates = np.empty((len(sequences.values), 0)) if covariates is None else covariates
        covariates = np.delete(covariates, sequences.first_rows, 0)
        kind = self.kind or default_kind(covariates.shape[1])
        transitions = kind.initial(matrix, covariates, rng, **self.kind_options)
        if covariates.shape[1] and not transitions.n_covariates and self.start != "logistic":
            raise ValueError(
                f"x has covariates, but {kind.__name__} takes none. Remove the covariates, or pass "
                'start="logistic" so that they affect the initial distribution'
            )
        if not self.end:
            return transitions
        leaving = 1 / (sequences.lengths.mean() + 1)
        is_last = self.end == "last"
        if (
            is_last
            and (shortest := sequences.lengths.min(where=sequences.lengths > 0, initial=k)) < k
        ):
            raise ValueError(
                f"x has a sequence of {shortest} steps, too few to reach the last of {k} states. "
                "Remove such sequences, or pass end=True to let a sequence end in any state"
            )
        return transitions._ending(
            np.eye(k)[-1] * min(k * leaving, 0.5) if is_last else np.full(k, leaving)
        )

    def emission(self, batch: Batch, posteriors: Array, rng: np.random.Generator) -> Emission:
        sequences = batch.sequences
        emission = self.family._initial_for(sequences, posteriors, rng, **self.options)
        if sequences.regressors is not None and not emission.n_regressors:
            raise ValueError(
                f"x has regressors, but {self.family.__name__} takes none. Use fh.Regression or "
                "fh.GLM as the family, or remove the regressors"
            )
        return emission

    def model(self, batch: Batch, states: Array, schema: Schema, rng: np.random.Generator) -> Model:
        emission = self.emission(batch, self._posteriors(states), rng)
        matrix = self._matrix(states, self._blank_matrix(batch))
        return self._assembled(batch, matrix, emission, schema, rng)

    def template(self, batch: Batch, schema: Schema, rng: np.random.Generator) -> Model:
        """A model in which every state is fitted to all the data."""
        k, n = self.n_states, len(batch.sequences.values)
        emission = self.emission(batch, np.full((n, k), 1 / k), rng)
        return self._assembled(batch, self._blank_matrix(batch), emission, schema, rng)

    def with_a_matrix(self, batch: Batch) -> "Specification":
        """This specification with a dense matrix and no covariates, or `self` if nothing
        changes."""
        covariates = batch.sequences.covariates
        kind = self.kind or default_kind(0 if covariates is None else covariates.shape[1])
        if kind._is_dense_matrix and self.start != "logistic":
            return self
        dense = copy(self)
        dense.kind, dense.kind_options = Matrix, {}
        dense.start = "free" if self.start == "logistic" else self.start
        return dense

    def converted(
        self, batch: Batch, dense: Model, schema: Schema, rng: np.random.Generator
    ) -> Model:
        """A starting model with the wanted transitions, from one fitted `with_a_matrix`."""
        matrix = dense.transitions._as_given()
        # `_transitions` adds the probabilities of ending again.
        if (end := dense.transitions.end) is not None:
            matrix = matrix + end[:, None] / self.n_states
        matrix = matrix + _SLIGHT_SMOOTHING * (self._blank_matrix(batch) - matrix)
        return self._assembled(batch, matrix, dense.emission, schema, rng)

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
        elif self.start == "logistic" and k > 1:
            covariates = batch.sequences.covariates
            width = 0 if covariates is None else covariates.shape[1] - schema.reads_times
            if not width:
                raise ValueError(
                    'start="logistic" needs fh.Sequences(x, covariates=...) as x, but x has no '
                    "covariates"
                )
            start = LogisticStart(np.zeros((k, 1 + width)))
        else:
            start = Start(np.eye(1, k)[0] if self.left_right else np.full(k, 1 / k))
        return Model(start, transitions, emission, schema.names, schema.headers)
