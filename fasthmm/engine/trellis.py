"""The engine's entry point. It applies a call's options and runs the solver.

Sequences whose logarithms are too large for float64 are then run again by `extreme/`.
"""

from typing import NamedTuple

import numpy as np

from ..data.checks import Array
from ..data.packed import PackedSequences
from ..kernels.driver.job import NO_FLOATS, Inputs, Pieces
from ..kernels.recursions.guard import COARSE, MIXING
from . import impossible, shortcut
from .extreme import evidence
from .extreme.redo import redo
from .memory import new_result
from .options import Annotations, Continuation, GivenTransitions, Outputs
from .plan import current_planner
from .solver import Solver
from .sweeps import Counts, Request, as_input, new_results
from .tasks import Task
from .varying import VaryingMarkov, given_probabilities, given_scores

_NO_ANNOTATIONS, _NO_TRANSITIONS = Annotations(), GivenTransitions()
_NO_CONTINUATION, _NO_OUTPUTS = Continuation(), Outputs()


class Solution(NamedTuple):
    """The results of `Trellis.run`."""

    scores: Array
    """Log-likelihoods, or Viterbi's log-probabilities. For a sequence that scores -inf, the table
    is valid only if it is log alpha or log beta."""
    table: Array
    """A row for each step, or for each transition; for Viterbi, a state for each step."""
    counts: Counts | None
    alpha_out: Array


class Trellis(Solver):
    """A chain and an emission, ready for any task."""

    def run(
        self,
        task: Task,
        sequences: PackedSequences,
        *,
        annotations: Annotations = _NO_ANNOTATIONS,
        transitions: GivenTransitions = _NO_TRANSITIONS,
        continuation: Continuation = _NO_CONTINUATION,
        outputs: Outputs = _NO_OUTPUTS,
    ) -> Solution:
        """Run a task on the sequences. The arguments must be checked already: see options.py."""
        (weights, labels), (alpha_in, alpha_out), (out, paths) = annotations, continuation, outputs
        has_no_inputs = weights is None and labels is None and alpha_in is None
        has_no_outputs = alpha_out is None and paths is None and out is None
        has_own_chain = transitions.probabilities is None and transitions.scores is None
        if has_no_inputs and has_no_outputs and has_own_chain:
            found = shortcut.batch(self, task, sequences, current_planner())
            if found is not None:
                return Solution(*found, NO_FLOATS)

        trellis, given = self._varying(task, transitions)
        is_plain, n = self.markov.is_mixing, len(sequences.lengths)
        request = trellis._request(task, sequences, labels, given)

        pieces = Pieces(sequences.begins, sequences.lengths)
        if given is not None or task.result == "pairs":
            offsets = _transition_offsets(sequences, alpha_in is not None)
            pieces = pieces._replace(numbers_transitions=True, transition_offsets=offsets)
        if weights is not None:  # the guard's bounds are for weights up to 1
            unit = weights.max(initial=0) or 1.0
            pieces = pieces._replace(is_weighted=True, weights=weights / unit)

        table = self._new_table(task, sequences, given) if out is None else out
        results = new_results(n, table.reshape(-1))
        if paths is not None:
            results = results._replace(paths=paths)
        if alpha_in is not None:
            alpha_out = alpha_in.flatten()
            pieces = _continued(pieces, alpha_in, float(is_plain))
        if alpha_out is not None:
            results = results._replace(wants_alpha=True, alpha_out=alpha_out)

        counts = trellis.solve(request, pieces, results, is_plain) if n else None
        if n and results.magnitudes.item(results.magnitudes.argmax()) > COARSE:
            counts = redo(trellis, request, pieces, results, is_plain, counts)
        if task.counts:
            counts = counts or trellis._no_counts()
        if weights is not None and unit != 1:
            table *= unit
            counts = counts and Counts(*(part * unit for part in counts))
        return Solution(results.scores, table, counts, results.alpha_out)

    def _varying(self, task: Task, transitions: GivenTransitions) -> tuple["Trellis", Array | None]:
        """Return a trellis for the given transition matrices, and those matrices as covariates.

        If none are given, return this trellis and None.
        """
        markov, k = self.markov, self.markov.n_states
        probabilities, scores = transitions
        if scores is not None and len(scores):
            steps, given, is_mixing = given_scores(k), scores, False
        elif probabilities is not None and len(probabilities):
            steps = given_probabilities(markov.stopping)
            given = np.ascontiguousarray(probabilities, np.float64)
            # Only lattices are worth the test. For other tasks, following the guard's error bound
            # costs less than an extra pass over the matrices.
            is_mixing = task.is_lattice and bool(probabilities.min() >= MIXING)
        else:
            return self, None
        varying = VaryingMarkov(markov.start, steps, markov.end, is_mixing).in_place_of(markov)
        return Trellis(varying, self.describe), given.reshape(len(given), k * k)

    def _request(
        self, task: Task, sequences: PackedSequences, labels: Array | None, given: Array | None
    ) -> Request:
        inputs = Inputs(as_input(sequences.values))
        if labels is not None:
            inputs = inputs._replace(labels=as_input(labels[:, None]))
        if width := self.markov.n_covariates:
            covariates = sequences.covariates if given is None else given
            if covariates is None or covariates.shape[1] != width:
                raise ValueError(f"these transitions need covariates, {width} for each step")
            inputs = inputs._replace(covariates=as_input(covariates))
        return Request(task, sequences, inputs, current_planner(), labels is not None)

    def _new_table(self, task: Task, sequences: PackedSequences, given: Array | None) -> Array:
        if task.result is None:
            return NO_FLOATS
        n_rows = len(sequences.values)
        if task.result == "pairs":
            n_rows = int(sequences.n_transitions().sum()) if given is None else len(given)
        return new_result(f"the {task.name}", task.shape(n_rows, self.markov.n_visible), task.dtype)

    def emission_sums(self, sequences: PackedSequences, posteriors: Array) -> Array:
        """Return the densities' sufficient statistics under posteriors (T, K) from any source."""
        densities = self.describe(False)
        has_mixture = any(density.mixture for density in densities)
        if has_mixture and self.log_densities(sequences).min(initial=0) < -COARSE:
            return evidence.emission_sums(self, densities, sequences.as_floats(), posteriors)
        return self.sums_in_floats(sequences, posteriors)

    def refuse_impossible(
        self,
        scores: Array,
        sequences: PackedSequences,
        *,
        annotations: Annotations = _NO_ANNOTATIONS,
        transitions: GivenTransitions = _NO_TRANSITIONS,
        continuation: Continuation = _NO_CONTINUATION,
    ) -> None:
        """Raise `ImpossibleSequenceError` if a score is -inf. Other arguments are as for `run`."""
        if impossible.all_possible(scores):
            return
        trellis, given = self._varying(Task.SCORE, transitions)
        request = trellis._request(Task.SCORE, sequences, annotations.labels, given)
        alpha_in = continuation.alpha_in
        offsets = _transition_offsets(sequences, alpha_in is not None)
        pieces = Pieces(
            sequences.begins,
            sequences.lengths,
            numbers_transitions=True,
            transition_offsets=offsets,
        )
        if alpha_in is not None:
            pieces = _continued(pieces, alpha_in, 0.0)
        raise impossible.error(trellis, request, pieces, scores, self.markov.is_mixing)


def _transition_offsets(sequences: PackedSequences, continues: bool) -> Array:
    """Return `Pieces.transition_offsets` for these sequences.

    A sequence has a transition into its first step only if it `continues` from an earlier call.
    """
    n_transitions = sequences.lengths if continues else sequences.n_transitions()
    first_rows = np.cumsum(n_transitions) - n_transitions
    return first_rows - sequences.begins - (0 if continues else 1)


def _continued(pieces: Pieces, alpha_in: Array, one: float) -> Pieces:
    """Return the pieces set to continue from `alpha_in`, and left open at their ends.

    `one` is a probability of one in the semiring of `alpha_in`.
    """
    return pieces._replace(
        are_cut=True,
        opens=np.isnan(alpha_in[:, 0]),
        closes=np.zeros(len(alpha_in), bool),
        alpha_in=alpha_in.ravel(),
        beta_in=np.full(alpha_in.size, one),
    )
