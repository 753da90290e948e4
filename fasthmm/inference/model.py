"""A start, a `Transitions` and an `Emission`, put together for the engine."""

import weakref
from collections.abc import Iterable
from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..data.checks import Array, is_table
from ..data.columns import names_in
from ..data.indexes import index_of, require_one_order
from ..data.schema import Headers, Schema
from ..emissions import Emission
from ..emissions.precomputed import Precomputed
from ..engine import Density, Shortcut, Task, Trellis
from ..engine.densities import log_likelihood_table
from ..parameters import Parametric
from ..parameters.declaration import descendants
from ..transitions import Start, StationaryStart, Transitions, as_transitions

_NO_HEADERS = Headers()


class Model:
    """What an `HMM` holds, and what inference and fitting work on. It is never changed."""

    public: "weakref.ref[Any] | None" = None
    """The `HMM` that holds it, for as long as the user does."""

    def __init__(
        self,
        start: Start,
        transitions: Transitions,
        emission: Emission,
        names: tuple[str, ...] | None = None,
        headers: Headers = _NO_HEADERS,
    ) -> None:
        self.start, self.transitions, self.emission = start, transitions, emission
        self.names, self.headers, self.n_states = names, headers, transitions.n_states
        self.is_compiled = transitions._is_compiled and emission._is_compiled
        self._trellises: dict[tuple[bool, bool], Trellis] = {}
        self._shortcuts: dict[Task, Shortcut | None] = {}

    @classmethod
    def checked(cls, start: object, transitions: object, emission: object, end: object) -> "Model":
        """From the arguments of `HMM`."""
        if is_table(transitions) or index_of(start) is not None:
            _require_one_order_of_states(start, transitions, end)
        if isinstance(start, str) and start != "stationary":
            raise ValueError(f'start must be probabilities or "stationary", not {start!r}')
        first = StationaryStart() if isinstance(start, str) else Start(start)
        chain = as_transitions(transitions, end)
        if (k := len(first.distribution(chain))) != chain.n_states:
            found = f"start has {k} states, so transitions must have the shape {(k, k)}"
            raise ValueError(f"{found}, not {(chain.n_states, chain.n_states)}")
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
        return cls(first, chain, emission, None, _headers_of_inputs(chain, emission))

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.start, self.transitions, self.emission, self.names, self.headers)

    @property
    def parts(self) -> dict[str, Parametric]:
        return {"start": self.start, "transitions": self.transitions, "emission": self.emission}

    @property
    def is_declared(self) -> bool:
        return self.transitions._is_declared and self.emission._is_declared

    @property
    def is_built_in(self) -> bool:
        """Whether it has no class of a user's own."""
        return all(own._is_ours for own in self._objects())

    @property
    def has_own_update(self) -> bool:
        """Whether a class of a user's own defines its M-step."""
        return any(
            not type(own).update.__module__.startswith("fasthmm.") for own in self._objects()
        )

    def _objects(self) -> list[Parametric]:
        return [self.transitions, *descendants(self.emission)]

    def has_parts_of(self, other: "Model") -> bool:
        return all(own is theirs for own, theirs in zip(self.parts.values(), other.parts.values()))

    def with_parts(self, parts: Iterable[Any]) -> "Model":
        """Another start, transitions and emission, in that order."""
        start, transitions, emission = parts
        return Model(start, transitions, emission, self.names, self.headers)

    def unread_inputs(self, data: Headers) -> list[str]:
        """Which of "covariates" and "regressors" the data has, and this model does not take."""
        is_unread = {
            "covariates": data.covariate_levels and not self.transitions.n_covariates,
            "regressors": data.regressor_levels and not self.emission.n_regressors,
        }
        return [name for name in is_unread if is_unread[name]]

    def public_part(self, part: str) -> Any:
        """`model.transitions` or `model.emission`, which reads a table as the model does."""
        given = getattr(self, part)._as_given()
        if isinstance(given, Parametric) and self.headers != _NO_HEADERS:
            given = copy(given)
            vars(given)["_headers"] = self.headers
        return given

    def public_name(self, part: str, parameter: str) -> str:
        """What `frozen` and standard errors call a parameter."""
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
        """The model to find them with, if that is not this one."""
        own = self.transitions
        equivalent = own if self.start.parameters else own._for_stationary_paths()
        return (
            None if equivalent is own else self.with_parts([self.start, equivalent, self.emission])
        )

    @cached_property
    def schema(self) -> Schema:
        own = self.emission
        return Schema(
            own.n_features,
            own.takes_symbols,
            self.n_states,
            self.names,
            alphabets=own.alphabets,
            **self.headers._asdict(),
        )

    def trellis(self, ends: bool = True, mixes: bool = False) -> Trellis:
        """Without `ends`, for sequences that may go on. For `mixes`, see `Transitions._mixes`."""
        ends = ends and self.transitions.end is not None
        if (key := (ends, mixes)) not in self._trellises:
            markov = self.transitions._markov(self.hidden_start, ends)
            markov.is_mixing |= mixes
            own = self.emission
            describe = own._densities if own._is_compiled else partial(_densities_by_factor, own)
            self._trellises[key] = Trellis(markov, describe)
        return self._trellises[key]

    @property
    def reads_only_numbers(self) -> bool:
        """Whether the kernels can take an array of observations as it is, and nothing else."""
        own = self.emission
        needs_more = (
            own.n_lags or own.n_regressors or own.alphabets or self.transitions.n_covariates
        )
        return self.is_compiled and not needs_more

    def shortcut(self, task: Task) -> Shortcut | None:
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


def _headers_of_inputs(transitions: Transitions, emission: Emission) -> Headers:
    """Parts of a fitted model read covariates and regressors in a new model as they did there."""
    covariates, regressors = transitions._headers, emission._headers
    return Headers(
        covariates=covariates.covariates,
        covariate_levels=covariates.covariate_levels,
        regressors=regressors.regressors,
        regressor_levels=regressors.regressor_levels,
    )


def _densities_by_factor(emission: Emission, plain: bool) -> tuple[Density, ...]:
    """What reads `Portion.evidence`."""
    table = (log_likelihood_table(emission.n_states),)
    parts = (
        part._densities(False) if part._is_compiled else table for part, _ in emission._factors()
    )
    return tuple(density for part in parts for density in part)
