"""`Model`, which combines a `Start`, a `Transitions` and an `Emission` for the engine."""

import weakref
from collections.abc import Iterable
from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..data.checks import Array, is_table
from ..data.columns import names_in
from ..data.indexes import index_of, require_one_order
from ..data.schema import NO_HEADERS, Headers, Schema
from ..emissions import Emission
from ..emissions.precomputed import Precomputed
from ..engine import Density, Shortcut, Task, Trellis
from ..engine.densities import log_likelihood_table
from ..parameters import Parametric
from ..parameters.declaration import descendants, is_wholly_built_in
from ..transitions import Start, StationaryStart, Transitions, as_transitions


class Model:
    """The immutable parts of an `HMM`, on which inference and fitting work."""

    public: "weakref.ref[Any] | None" = None
    """A weak reference to the `HMM` that holds this model."""

    def __init__(
        self,
        start: Start,
        transitions: Transitions,
        emission: Emission,
        names: tuple[str, ...] | None = None,
        headers: Headers = NO_HEADERS,
    ) -> None:
        self.start, self.transitions, self.emission = start, transitions, emission
        self.names, self.headers, self.n_states = names, headers, transitions.n_states
        self.reads_tables = bool(start.n_covariates) or not emission._is_compiled
        """Whether the engine reads log-likelihoods that Python has computed."""
        self.is_compiled = transitions._is_compiled and not self.reads_tables
        self._trellises: dict[tuple[bool, bool], Trellis] = {}
        self._shortcuts: dict[Task, Shortcut | None] = {}

    @classmethod
    def checked(cls, start: object, transitions: object, emission: object, end: object) -> "Model":
        """Check the arguments of `HMM`, and build a model from them."""
        if is_table(transitions) or index_of(start) is not None:
            _require_one_order_of_states(start, transitions, end)
        if isinstance(start, str) and start != "stationary":
            raise ValueError(f'start must be probabilities or "stationary", not {start!r}')
        start = StationaryStart() if isinstance(start, str) else start
        first = start if isinstance(start, Start) else Start(start)
        chain = as_transitions(transitions, end)
        if (k := len(first.distribution(chain))) != chain.n_states:
            found = f"start has {k} states, so transitions must have the shape {(k, k)}"
            raise ValueError(f"{found}, not {(chain.n_states, chain.n_states)}")
        own = chain._n_user_covariates
        if first.n_covariates and own and first.n_covariates != own:
            raise ValueError(
                f"the initial distribution takes {first.n_covariates} covariates and the "
                f"transitions take {own}, but both must use the same covariates. Give both a "
                "coefficient for every covariate, and freeze the unwanted coefficients at 0"
            )
        emission = Precomputed(k) if emission is None else emission
        if not isinstance(emission, Emission):
            raise TypeError(
                f"emission must be None or an Emission, such as fh.Categorical(probs), not "
                f"{type(emission).__name__}"
            )
        if emission.n_states != k:
            raise ValueError(
                f"start has {k} states, but emission has {emission.n_states}: its parameters "
                "need one row for each state"
            )
        if emission._is_compiled and type(emission)._densities is Emission._densities:
            raise TypeError(f"{type(emission).__name__} must define log_density(x)")
        headers = _headers_of_parts(first if first.n_covariates else chain, emission)
        return cls(first, chain, emission, None, headers)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.start, self.transitions, self.emission, self.names, self.headers)

    @property
    def parts(self) -> dict[str, Parametric]:
        return {"start": self.start, "transitions": self.transitions, "emission": self.emission}

    @property
    def n_covariates(self) -> int:
        """The number of covariate columns that the model reads, including any column of gaps."""
        return max(
            self.transitions.n_covariates, self.start.n_covariates + self.transitions._reads_times
        )

    @property
    def is_declared(self) -> bool:
        """Whether the transitions and the emission can be rebuilt from their arguments."""
        return self.transitions._is_declared and self.emission._is_declared

    @property
    def is_built_in(self) -> bool:
        """Whether the transitions and the emission use only classes of this library."""
        return self.transitions._is_built_in and is_wholly_built_in(self.emission)

    @property
    def has_own_update(self) -> bool:
        """Whether any part has an M-step that a user's class defines."""
        return any(own._has_own_update for own in (self.transitions, *descendants(self.emission)))

    def has_parts_of(self, other: "Model") -> bool:
        """Whether both models hold the very same start, transitions and emission objects."""
        return all(own is theirs for own, theirs in zip(self.parts.values(), other.parts.values()))

    def with_parts(self, parts: Iterable[Any]) -> "Model":
        """Return a model with another start, transitions and emission, given in that order."""
        start, transitions, emission = parts
        return Model(start, transitions, emission, self.names, self.headers)

    def replaced(self, **parts: Any) -> "Model":
        """Return a model in which the named parts are replaced."""
        return self.with_parts((self.parts | parts).values())

    def unread_inputs(self, data: Headers) -> list[str]:
        """Which of "covariates" and "regressors" the data has, and this model does not take."""
        is_unread = {
            "covariates": data.covariate_levels and not self.n_covariates,
            "regressors": data.regressor_levels and not self.emission.n_regressors,
        }
        return [name for name in is_unread if is_unread[name]]

    def public_part(self, part: str) -> Any:
        """Return the value of `HMM.transitions` or `HMM.emission`, or a start with covariates.

        The part is given the model's headers, so that it reads a table by the same column names.
        """
        given = getattr(self, part)._as_given()
        if isinstance(given, Parametric) and self.headers != NO_HEADERS:
            given = copy(given)
            vars(given)["_headers"] = self.headers
        return given

    def public_name(self, part: str, parameter: str) -> str:
        """Return the name that `frozen` and the standard errors use for a parameter."""
        if part == "emission" or parameter == "end":
            return parameter
        is_alone = len(self.parts[part].parameters.keys() - {"end"}) == 1
        return part if is_alone else f"{part}.{parameter}"

    def reordered(self, order: Array, names: tuple[str, ...] | None = None) -> "Model":
        if names is None and self.names is not None:
            names = tuple(self.names[state] for state in order)
        parts: list[Any] = list(self.parts.values())
        if not np.array_equal(order, np.arange(self.n_states)):
            parts = [part.reordered(order) for part in parts]
        return Model(parts[0], parts[1], parts[2], names, self.headers)

    @cached_property
    def start_probs(self) -> Array:
        return self.start.distribution(self.transitions)

    @property
    def hidden_start(self) -> Array:
        if self.transitions._n_hidden == self.n_states:
            return self.start_probs
        return self.start.hidden_distribution(self.transitions)

    @cached_property
    def for_best_paths(self) -> "Model | None":
        """An equivalent model for finding the best paths, or None if this model is suitable.

        Under a stationary start, many paths of a semi-Markov model's expanded chain correspond to
        the same path of its K states. In the equivalent model, only one does.
        """
        current = self.transitions
        equivalent = current if self.start.parameters else current._for_stationary_paths()
        if equivalent is current:
            return None
        return self.replaced(transitions=equivalent)

    @cached_property
    def schema(self) -> Schema:
        emission = self.emission
        return Schema(
            emission.n_features,
            emission.takes_symbols,
            self.n_states,
            self.names,
            alphabets=emission.alphabets,
            reads_times=self.transitions._reads_times,
            **self.headers._asdict(),
        )

    def trellis(self, ends: bool = True, mixes: bool = False) -> Trellis:
        """Return the engine's form of this model, which is cached.

        With `ends=False` the probabilities of ending are left out, for sequences that may continue.
        `mixes` is the result of `Transitions._mixes` for the data.
        """
        ends = ends and self.transitions.end is not None
        if (key := (ends, mixes)) not in self._trellises:
            markov = self.transitions._markov(self.hidden_start, ends)
            markov.is_mixing |= mixes
            describe = (
                partial(_densities_by_factor, self.emission, self.start)
                if self.reads_tables
                else self.emission._densities
            )
            self._trellises[key] = Trellis(markov, describe)
        return self._trellises[key]

    @property
    def reads_only_numbers(self) -> bool:
        """Whether the kernels can read the array of observations directly, with no other inputs."""
        emission = self.emission
        needs_more = (
            emission.n_lags
            or emission.n_regressors
            or emission.alphabets
            or self.transitions.n_covariates
        )
        return self.is_compiled and not needs_more

    def shortcut(self, task: Task) -> Shortcut | None:
        """Return the task's cached fast path for small calls, or None if the model has none."""
        if task not in self._shortcuts:
            is_direct = self.reads_only_numbers and self.transitions._n_hidden == self.n_states
            self._shortcuts[task] = (
                Shortcut(self.trellis(task.uses_end), task) if is_direct else None
            )
        return self._shortcuts[task]


def _require_one_order_of_states(start: object, transitions: object, end: object) -> None:
    require_one_order(
        {
            "start": index_of(start),
            "the rows of transitions": index_of(transitions),
            "the columns of transitions": names_in(transitions) if is_table(transitions) else None,
            "end": index_of(end),
        }
    )


def _headers_of_parts(driven: Parametric, emission: Emission) -> Headers:
    """Return the column names and the levels that the parts have stored.

    With these, parts that are taken from a fitted model read tables in the same way in a new model.
    """
    of_driven, of_emission = driven._headers, emission._headers
    if of_driven is of_emission is NO_HEADERS:
        return NO_HEADERS
    return Headers(
        columns=of_emission.columns,
        covariates=of_driven.covariates,
        covariate_levels=of_driven.covariate_levels,
        regressors=of_emission.regressors,
        regressor_levels=of_emission.regressor_levels,
    )


def _densities_by_factor(emission: Emission, start: Start, plain: bool) -> tuple[Density, ...]:
    """Return the densities that read `Portion.evidence`, for each factor of the emission.

    A factor that is not compiled is read as a table of log-likelihoods. An initial distribution
    that depends on covariates is read as one more such table.
    """
    table = (log_likelihood_table(emission.n_states),)
    parts = (
        part._densities(False) if part._is_compiled else table for part, _ in emission._factors()
    )
    return tuple(density for part in parts for density in part) + table * bool(start.n_covariates)
