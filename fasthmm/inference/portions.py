"""What NumPy must compute for the engine is made for a bounded portion of the data at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ..data.checks import Array
from ..data.packed import PackedSequences
from ..data.symbols import listed
from ..emissions.base import Emission, checked_log_density, where_predicted
from ..engine import GivenTransitions, Solution, Task
from ..engine.impossible import all_possible
from ..errors import ImpossibleSequenceError
from ..parameters.checks import row_sums
from ..transitions.base import checked_matrices
from .model import Model

T = TypeVar("T")

_MOST_NUMBERS = 1 << 19  # in a portion's tables, unless one sequence needs more
_PROBED = 128  # steps
_ALL = slice(None)


class Portion:
    """The sequences `which`, whose steps are the `rows` of all the data.

    `step_transitions`, a matrix for each of their moves, stand in for the model's. If the
    portion `continues` earlier steps, a move leads into each sequence's first step too.
    """

    def __init__(
        self,
        model: Model,
        inputs: PackedSequences,
        step_transitions: Array | None = None,
        which: slice = _ALL,
        rows: slice = _ALL,
        continues: bool = False,
    ) -> None:
        self.model, self.inputs, self.which, self.rows = model, inputs, which, rows
        self.step_transitions, self.continues = step_transitions, continues
        if step_transitions is None and not model.transitions._is_compiled:
            self.step_transitions = checked_matrices(model.transitions, self.transition_covariates)
        if model.transitions.least_covariate > -math.inf:
            self._require_least(model.transitions.least_covariate)
        self.calls: list[slice] = []
        """The rows that each call of a user's family gets."""
        self.evidence = inputs if model.emission._is_compiled else self._evidence()
        """What the trellis reads."""

    @cached_property
    def transition_covariates(self) -> Array:
        """Those of each step that a move leads into."""
        inputs = self.inputs
        wanted = self.model.transitions.n_covariates
        table = inputs.covariates if wanted else np.empty((len(inputs.values), 0))
        assert table is not None
        return table if self.continues else np.delete(table, inputs.begins[inputs.lengths > 0], 0)

    def _require_least(self, least: float) -> None:
        inputs = self.inputs
        assert inputs.covariates is not None
        is_low = inputs.covariates.min(1) < least
        is_low[inputs.begins[inputs.lengths > 0]] &= self.continues
        if is_low.any():
            row, name = int(is_low.argmax()), type(self.model.transitions).__name__
            found = f"covariates has {inputs.covariates[row].min()} at {inputs.locate(row)}"
            raise ValueError(f"{found}, but those of {name} must be {least:g} or more")

    def _evidence(self) -> PackedSequences:
        """For each factor of the emission, its inputs or else its log-densities.

        They are not added up here, where one's fill value would swallow the others.
        """
        x, size = self.inputs.as_floats(), _MOST_NUMBERS // self.model.n_states + 1
        self.calls = [slice(at, at + size) for at in range(0, max(len(x), 1), size)]
        first, *others = (
            x[:, columns] if part._is_compiled else self._log_densities(part, x[:, columns], size)
            for part, columns in self.model.emission._factors()
        )
        return self.inputs.with_values(np.hstack([first, *others]) if others else first)

    def _log_densities(self, emission: Emission, x: Array, size: int) -> Array:
        inputs = self.inputs
        table = checked_log_density(emission, x[:size])
        if (len(inputs) > 1 or len(x) > size) and self._looks_back(emission, x[:size], table):
            spans = zip(inputs.begins.tolist(), inputs.lengths.tolist())
            self.calls = [slice(begin, begin + length) for begin, length in spans if length]
            table = np.concatenate([checked_log_density(emission, x[own]) for own in self.calls])
        elif len(x) > size:
            others = (
                checked_log_density(emission, x[at : at + size]) for at in range(size, len(x), size)
            )
            table = np.concatenate([table, *others])
        table = where_predicted(emission, x, table)
        if not table.max(initial=0) < np.inf:
            name = f"{type(emission).__name__}.log_density(x)"
            row = int(np.argmin((table < np.inf).all(1)))
            raise ValueError(
                f"{name} is {table[row]} at {inputs.locate(row)}, but it must be finite or "
                "-inf. Where x is missing (NaN), it should be 0"
            )
        return table

    def _looks_back(self, emission: Emission, x: Array, table: Array) -> bool:
        """Whether a row's density depends on other rows: then it changes when they are shuffled."""
        if len(x) < 2:
            return False
        rng, begins = np.random.default_rng(0), self.inputs.begins
        chosen = rng.choice(begins[begins < len(x)], _PROBED), rng.integers(len(x), size=_PROBED)
        rows = rng.permutation(np.concatenate(chosen))
        shuffled = checked_log_density(emission, x[rows])
        return not np.allclose(shuffled, table[rows], 1e-12, 1e-12, equal_nan=True)

    def run(self, task: Task, ends: bool = True, **options: Any) -> Solution:
        """`Trellis.run`. The kernels check matrices as they go, and refuse any in doubt."""
        model, matrices = self.model, self.step_transitions
        trellis = model.trellis(ends, not self.continues and model.transitions._mixes(self.inputs))
        if matrices is None:
            return trellis.run(task, self.evidence, **options)
        self.step_transitions = matrices = np.ascontiguousarray(matrices, np.float64)
        with suppress(ValueError):
            return trellis.run(
                task, self.evidence, transitions=GivenTransitions(matrices), **options
            )
        end = 0.0 if self.model.transitions.end is None else self.model.transitions.end
        row_sums("transitions", matrices, end)
        sums = matrices.sum(-1)
        factors = np.divide(1 - end, sums, out=np.ones_like(sums), where=sums > 0)
        self.step_transitions = matrices = matrices * factors[..., None]
        return trellis.run(task, self.evidence, transitions=GivenTransitions(matrices), **options)

    def refuse_impossible(self, scores: Array, ends: bool = True, **options: Any) -> None:
        if all_possible(scores):
            return
        trellis = self.model.trellis(ends)
        given = GivenTransitions(self.step_transitions)
        trellis.refuse_impossible(scores, self.evidence, transitions=given, **options)


def require_covariates(model: Model, sequences: PackedSequences) -> None:
    """Transitions that were fitted on covariates never fall back on a default for them."""
    headers, kind = model.headers, model.transitions
    if sequences.covariates is None and headers.has_covariates and kind.n_covariates:
        names = f" ({listed(headers.covariates)})" if headers.covariates else ""
        raise ValueError(
            f"this model was fitted with covariates{names}, but none were given. Pass them as "
            "covariates= to fh.Sequences, to fh.Sequences.from_table or to model.sample"
        )
    if kind.default_covariate is not None and any(sequences.covariate_levels):
        raise TypeError(
            f"the covariate of {type(kind).__name__} is a gap, but x has a categorical or text "
            "column there. Convert it to numbers"
        )


def model_inputs(model: Model, sequences: PackedSequences) -> PackedSequences:
    """The sequences with the columns that the emission reads, once they have all that is needed."""
    wanted, default = model.transitions.n_covariates, model.transitions.default_covariate
    if wanted:
        require_covariates(model, sequences)
        if not model.start.parameters:
            model.transitions._require_stationary_start(sequences)
    if default is not None and sequences.covariates is None:
        sequences = copy(sequences)
        sequences.covariates = np.full((len(sequences.values), wanted), default)
    found = 0 if sequences.covariates is None else sequences.covariates.shape[1]
    if wanted and found != wanted:
        cure = f"pass fh.Sequences(x, covariates=...) with {wanted} columns of them"
        if any(sequences.covariate_levels):
            cure = (
                "a factor has an indicator for each level but the first. If this data lacks some "
                "levels, make the column categorical and declare them all"
            )
        raise ValueError(f"these transitions take {wanted} covariates, but x has {found}: {cure}")
    values = model.emission._inputs(sequences)
    return sequences if values is sequences.values else sequences.with_values(values)


def _bounds(model: Model, inputs: PackedSequences) -> Iterator[tuple[int, int]]:
    k = model.n_states
    most = max(_MOST_NUMBERS // (k if model.transitions._is_compiled else k * k), 1)
    first, stops = 0, inputs.begins + inputs.lengths
    while first < len(inputs):
        stop = max(int(stops.searchsorted(inputs.begins[first] + most, "right")), first + 1)
        yield first, stop
        first = stop


def each_portion(
    model: Model,
    sequences: PackedSequences,
    job: Callable[[Portion], T],
    step_transitions: Array | None = None,
) -> Iterator[T]:
    """The job's results, in order. A compiled model takes all the data as one portion."""
    inputs = model_inputs(model, sequences)
    if model.is_compiled or not len(inputs):
        yield job(Portion(model, inputs, step_transitions))
        return
    transitions_before = np.append(0, np.cumsum(inputs.n_transitions()))
    refusal, impossible = None, []
    for first, stop in _bounds(model, inputs):
        part, own = inputs.part(first, stop), None
        if step_transitions is not None:
            own = step_transitions[transitions_before[first] : transitions_before[stop]]
        rows = slice(inputs.begins[first], inputs.begins[first] + len(part.values))
        try:
            yield job(Portion(model, part, own, slice(first, stop), rows))
        except ImpossibleSequenceError as error:
            refusal = refusal or error
            impossible += [first + n for n in error.sequences]
    if refusal:
        refusal.sequences = impossible
        raise refusal
