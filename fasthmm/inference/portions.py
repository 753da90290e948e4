"""Splits data into portions of bounded size, for models with parts written in NumPy.

The engine needs such a part's log-densities or transition matrices as tables. Making those tables
for one portion at a time bounds the memory.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ..data.checks import Array, require_log_densities
from ..data.limits import groups
from ..data.packed import PackedSequences
from ..emissions.base import Emission, checked_log_density, where_predicted
from ..engine import GivenTransitions, Solution, Task
from ..engine.impossible import all_possible
from ..errors import ImpossibleSequenceError
from ..parameters.checks import row_sums
from ..transitions.base import checked_matrices
from ..transitions.exact_times import require_unambiguous
from .inputs import first_covariates, model_inputs
from .model import Model

T = TypeVar("T")

# The limit on the size of a portion's tables, unless a single sequence needs more.
_MOST_NUMBERS = 1 << 19
# `_depends_on_other_rows` tests this many first steps of sequences, and as many random steps.
_PROBED = 128
_ALL = slice(None)


class Portion:
    """A run of consecutive sequences, with the tables that the engine needs to process them.

    Parameters
    ----------
    step_transitions : a matrix for each transition, which replaces the model's transitions.
    which, rows : the slices of the whole data's sequences and steps that the portion contains.
    continues : whether the sequences continue earlier steps, as in a stream. A transition then
        leads into each sequence's first step too.
    are_new : if the portion continues, a mask of the sequences that have no earlier steps.
    were_blank : a mask of the sequences whose most recent earlier step had no observation.
    """

    def __init__(
        self,
        model: Model,
        inputs: PackedSequences,
        step_transitions: Array | None = None,
        which: slice = _ALL,
        rows: slice = _ALL,
        continues: bool = False,
        are_new: Array | bool = True,
        were_blank: Array | bool = False,
    ) -> None:
        self.model, self.inputs, self.which, self.rows = model, inputs, which, rows
        self.step_transitions, self.continues = step_transitions, continues
        self._are_new, self._were_blank = are_new, were_blank
        if step_transitions is None and not model.transitions._is_compiled:
            self.step_transitions = checked_matrices(model.transitions, self.transition_covariates)
        if model.transitions.least_covariate > -math.inf:
            self._require_least_covariate()
        self.calls: list[slice] = []
        """The slices of rows on which a user's family is called, one for each call."""
        self.evidence = self._evidence() if model.reads_tables else inputs
        """The table that the trellis reads: the inputs themselves, or the result of `_evidence`."""
        self._prepare_covariates(None)

    def _prepare_covariates(self, labels: Array | None) -> None:
        """Give `evidence` the covariates that the kernels read, which may depend on the labels."""
        covariates = self.model.transitions._for_kernels(self.inputs, lambda: self._blanks(labels))
        if covariates is not self.inputs.covariates:
            self.evidence = self.evidence.with_values(self.evidence.values)
            self.evidence.covariates = covariates

    @cached_property
    def is_unscored(self) -> Array:
        """A mask of the steps that have no observation."""
        return self.model.emission._is_unscored(self.inputs.as_floats())

    def _blanks(self, labels: Array | None) -> tuple[Array, Array]:
        """Return a mask of the steps with no observation or label, and one of their successors."""
        inputs = self.inputs
        is_blank = self.is_unscored if labels is None else self.is_unscored & (labels < 0)
        follows_blank = np.roll(is_blank, 1)
        were_blank = np.broadcast_to(self._were_blank, len(inputs))
        follows_blank[inputs.first_rows] = were_blank[inputs.lengths > 0]
        return is_blank, follows_blank

    def ends_blank(self) -> Array:
        """Return the value of `were_blank` for a portion that continues this one."""
        inputs, found = self.inputs, np.array(np.broadcast_to(self._were_blank, len(self.inputs)))
        last_rows = (inputs.begins + inputs.lengths - 1)[inputs.lengths > 0]
        found[inputs.lengths > 0] = self.is_unscored[last_rows]
        return found

    @cached_property
    def transition_covariates(self) -> Array:
        """The covariates of each step that a transition leads into."""
        inputs = self.inputs
        wanted = self.model.transitions.n_covariates
        table = inputs.covariates if wanted else np.empty((len(inputs.values), 0))
        assert table is not None
        return table if self.continues else np.delete(table, inputs.first_rows, 0)

    def _require_least_covariate(self) -> None:
        """Raise if any transition has a covariate below the bound of its kind."""
        inputs, bound = self.inputs, self.model.transitions.least_covariate
        assert inputs.covariates is not None
        is_refused = inputs.covariates < bound
        is_refused[inputs.first_rows] &= self.continues
        if is_refused.any():
            row, column = np.argwhere(is_refused)[0].tolist()
            found = f"covariates has {inputs.covariates[row, column]} at {inputs.locate(row)}"
            name = type(self.model.transitions).__name__
            raise ValueError(f"{found}, but the covariates of {name} must be {bound:g} or more")

    def _evidence(self) -> PackedSequences:
        """Return a table with columns for each factor of the emission.

        A compiled factor contributes its inputs, and any other factor contributes its
        log-densities. The log-densities are not summed here: an extreme observation, such as a fill
        value of 1e20, has such a large log-density that the other terms would be lost to rounding.
        """
        x, size = self.inputs.as_floats(), _MOST_NUMBERS // self.model.n_states + 1
        self.calls = [slice(at, at + size) for at in range(0, max(len(x), 1), size)]
        first, *others = (
            x[:, columns] if part._is_compiled else self._log_densities(part, x[:, columns], size)
            for part, columns in self.model.emission._factors()
        )
        if self.model.start.n_covariates:
            rows, covariates = first_covariates(self.model, self.inputs, self._are_new)
            table = np.zeros((len(x), k := self.model.n_states))
            table[rows] = self.model.start.log_probabilities(covariates) + math.log(k)
            others.append(table)
        return self.inputs.with_values(np.hstack([first, *others]) if others else first)

    def _log_densities(self, emission: Emission, x: Array, size: int) -> Array:
        """Return a user's log-densities, (T, K), computed `size` rows at a time.

        A family whose densities depend on other rows is called once for each sequence instead.
        """
        inputs = self.inputs
        table = checked_log_density(emission, x[:size])
        if (len(inputs) > 1 or len(x) > size) and self._depends_on_other_rows(
            emission, x[:size], table
        ):
            spans = zip(inputs.begins.tolist(), inputs.lengths.tolist())
            self.calls = [slice(begin, begin + length) for begin, length in spans if length]
            table = np.concatenate([checked_log_density(emission, x[own]) for own in self.calls])
        elif len(x) > size:
            others = (
                checked_log_density(emission, x[at : at + size]) for at in range(size, len(x), size)
            )
            table = np.concatenate([table, *others])
        table = where_predicted(emission, x, table)
        require_log_densities(f"{type(emission).__name__}.log_density(x)", table, inputs.locate)
        return table

    def _depends_on_other_rows(self, emission: Emission, x: Array, table: Array) -> bool:
        """Whether a row's density depends on other rows, tested by shuffling some rows."""
        if len(x) < 2:
            return False
        rng, begins = np.random.default_rng(0), self.inputs.begins
        chosen = rng.choice(begins[begins < len(x)], _PROBED), rng.integers(len(x), size=_PROBED)
        rows = rng.permutation(np.concatenate(chosen))
        shuffled = checked_log_density(emission, x[rows])
        return not np.allclose(shuffled, table[rows], 1e-12, 1e-12, equal_nan=True)

    def run(self, task: Task, ends: bool = True, **options: Any) -> Solution:
        """Call `Trellis.run` on this portion.

        The kernels check given matrices as they read them, and refuse any row whose sum is not very
        close to 1. The matrices are then checked in NumPy, which either raises a precise error or
        accepts them, and are normalised for a second run.
        """
        model, matrices = self.model, self.step_transitions
        if (annotations := options.get("annotations")) and annotations.labels is not None:
            self._prepare_covariates(annotations.labels)
        trellis = model.trellis(ends, not self.continues and model.transitions._mixes(self.inputs))
        if matrices is None:
            if model.transitions._exact_states:
                self._require_unambiguous(annotations.labels if annotations else None)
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

    def _require_unambiguous(self, labels: Array | None) -> None:
        """Require each unlabelled observation to show whether the chain is in an exact state."""
        inputs, emission = self.inputs, self.model.emission
        exact = self.model.transitions._exact_states
        if emission._always_distinguishes(exact):
            return
        is_checked = ~self.is_unscored & (True if labels is None else labels < 0)
        # No transition leads into a first step, so its likelihood contains no density of entry.
        is_checked[inputs.begins[(inputs.lengths > 0) & self._are_new]] = False
        rows, size = np.flatnonzero(is_checked), _MOST_NUMBERS // self.model.n_states + 1
        x = inputs.as_floats()
        for at in range(0, len(rows), size):
            block = rows[at : at + size]
            try:
                table = checked_log_density(emission, x[block[0] : block[-1] + 1])
            except ValueError:  # The kernels report an invalid observation with its location.
                return
            require_unambiguous(exact, table[block - block[0]], block, inputs)

    def refuse_impossible(self, scores: Array, ends: bool = True, **options: Any) -> None:
        """Raise `ImpossibleSequenceError` if any of these scores shows an impossible sequence."""
        if all_possible(scores):
            return
        trellis = self.model.trellis(ends)
        given = GivenTransitions(self.step_transitions)
        trellis.refuse_impossible(scores, self.evidence, transitions=given, **options)


def each_portion(
    model: Model,
    sequences: PackedSequences,
    job: Callable[[Portion], T],
    step_transitions: Array | None = None,
) -> Iterator[T]:
    """Yield the result of `job` for each portion, in order.

    A compiled model takes all the data as one portion. Impossible sequences are collected from all
    the portions, and reported in one error at the end.
    """
    inputs = model_inputs(model, sequences)
    if model.is_compiled or not len(inputs):
        yield job(Portion(model, inputs, step_transitions))
        return
    transitions_before = np.append(0, np.cumsum(inputs.n_transitions()))
    first_error, impossible = None, []
    k = model.n_states
    most_steps = _MOST_NUMBERS // (k if model.transitions._is_compiled else k * k)
    for first, stop in groups(inputs.lengths, len(inputs), most_steps):
        part, matrices = inputs.part(first, stop), None
        if step_transitions is not None:
            matrices = step_transitions[transitions_before[first] : transitions_before[stop]]
        rows = slice(inputs.begins[first], inputs.begins[first] + len(part.values))
        try:
            yield job(Portion(model, part, matrices, slice(first, stop), rows))
        except ImpossibleSequenceError as error:
            first_error = first_error or error
            impossible += [first + n for n in error.sequences]
    if first_error:
        first_error.sequences = impossible
        raise first_error
