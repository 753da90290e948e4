"""A whole call: scaled first, then log space and the careful route where they are needed."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.checks import Array
from ..data.packed import PackedSequences
from ..kernels.driver.job import NO_FLOATS, Inputs, Paths, Pieces, Results
from ..kernels.machine.cpu import LANES
from ..kernels.recursions.guard import COARSE, MIXING
from ..kernels.recursions.variants import LOG, SCALED
from . import extreme, impossible, shortcut, tuning
from .densities import Density
from .markov import Markov, logarithm
from .memory import new_result
from .plan import Group, Planner, current_planner
from .sweeps import Counts, Request, Sweeper, add_counts, as_input, new_results
from .tasks import Task
from .varying import VaryingMarkov, given_probabilities, given_scores

_WITHOUT_POSTERIORS = (Task.SCORE, Task.FILTER, Task.DRAWN_PATHS)


class Outcome(NamedTuple):
    scores: Array
    """Log-likelihoods, or Viterbi's log-probabilities. Where one is -inf, only lattices hold."""
    table: Array
    """A row for each step, or for each move; for Viterbi, a state for each step."""
    counts: Counts | None
    alpha_out: Array


class Trellis(Sweeper):
    """A chain and an emission, ready for any task."""

    def run(
        self,
        task: Task,
        sequences: PackedSequences,
        *,
        weights: Array | None = None,
        labels: Array | None = None,
        step_transitions: Array | None = None,
        step_scores: Array | None = None,
        first_moves: Array | None = None,
        alpha_in: Array | None = None,
        alpha_out: Array | None = None,
        outputs: tuple[Array, Array] | None = None,
        out: Array | None = None,
        planner: Planner | None = None,
    ) -> Outcome:
        """Arguments must be checked already. `weights` scale the posteriors and the counts.

        `step_transitions` (n, K, K) are the probabilities of each move, in place of the chain's.
        `step_scores` are logarithms, 0 or less, that need not be normalised. Those of sequence n,
        and its pair posteriors, are from the row `first_moves[n]` on; by default, end to end.

        `alpha_in` (N, K) continues sequences from the `alpha_out` of a call that left them open;
        rows of NaN start afresh. They are left open again, so a score is only the gain in the log
        of alpha's peak. Both have a peak of one, and are logarithms unless the chain is mixing.
        A move then leads into every step, the first too.
        Without `alpha_in`, a flat `alpha_out` gets them as probabilities, as exact as a filter's.

        `outputs` are the flat uniforms or losses, and the flat paths, of a task with several.
        `out` is a C-ordered array for the table: of any integers for a path, float64 for pairs,
        and float32 or float64 for posteriors and the filter.
        """
        has_no_inputs = weights is None and labels is None and alpha_in is None
        has_no_outputs = alpha_out is None and outputs is None and out is None
        if has_no_inputs and has_no_outputs and step_transitions is None and step_scores is None:
            found = shortcut.batch(self, task, sequences, planner or current_planner())
            if found is not None:
                return Outcome(*found, NO_FLOATS)

        trellis, given = self._varying(task, step_transitions, step_scores)
        is_plain, n = self.markov.is_mixing, len(sequences.lengths)
        request = trellis._request(task, sequences, labels, given, planner)

        pieces = Pieces(sequences.begins, sequences.lengths)
        if given is not None or task.result == "pairs":
            offsets = _move_offsets(sequences, first_moves, alpha_in is not None)
            pieces = pieces._replace(numbers_moves=True, move_offsets=offsets)
        if weights is not None:  # the guard's bounds are for weights up to 1
            unit = weights.max(initial=0) or 1.0
            pieces = pieces._replace(is_weighted=True, weights=weights / unit)

        table = self._new_table(task, sequences, given) if out is None else out
        results = new_results(n, table.reshape(-1))
        if outputs is not None:
            results = results._replace(paths=_paths(task, sequences, *outputs))
        if alpha_in is not None:
            alpha_out = alpha_in.flatten()
            pieces = _continued(pieces, alpha_in, float(is_plain))
        if alpha_out is not None:
            results = results._replace(wants_alpha=True, alpha_out=alpha_out)

        counts = trellis.solve(request, pieces, results, is_plain) if n else None
        if n and results.magnitudes.item(results.magnitudes.argmax()) > COARSE:
            counts = extreme.redo(trellis, request, pieces, results, is_plain, counts)
        if task.counts:
            counts = counts or trellis._no_counts()
        if weights is not None and unit != 1:
            table *= unit
            counts = counts and Counts(*(part * unit for part in counts))
        return Outcome(results.scores, table, counts, results.alpha_out)

    def with_densities(self, densities: Sequence[Density], n_states: int) -> "Trellis":
        """Another emission. If it has other states than the chain, it is only for single steps."""
        markov = self.markov
        if n_states != markov.n_visible:
            markov = Markov(np.ones(n_states), np.eye(n_states))
        return Trellis(markov, lambda plain: densities)

    def _varying(
        self, task: Task, step_transitions: Array | None, step_scores: Array | None
    ) -> tuple["Trellis", Array | None]:
        """The trellis whose transitions are given, and those as its covariates."""
        markov, k = self.markov, self.markov.n_states
        if step_scores is not None and len(step_scores):
            steps, given, is_mixing = given_scores(k), step_scores, False
        elif step_transitions is not None and len(step_transitions):
            steps = given_probabilities(markov.stopping)
            given = np.ascontiguousarray(step_transitions, np.float64)
            # Otherwise following the error costs less than reading them twice.
            is_mixing = task.is_lattice and bool(step_transitions.min() >= MIXING)
        else:
            return self, None
        varying = VaryingMarkov(markov.start, steps, markov.end, is_mixing).in_place_of(markov)
        return Trellis(varying, self.describe), given.reshape(len(given), k * k)

    def _request(
        self,
        task: Task,
        sequences: PackedSequences,
        labels: Array | None = None,
        given: Array | None = None,
        planner: Planner | None = None,
    ) -> Request:
        inputs = Inputs(as_input(sequences.values))
        if labels is not None:
            inputs = inputs._replace(labels=as_input(labels[:, None]))
        if width := self.markov.n_covariates:
            covariates = sequences.covariates if given is None else given
            if covariates is None or covariates.shape[1] != width:
                raise ValueError(f"these transitions need covariates, {width} for each step")
            inputs = inputs._replace(covariates=as_input(covariates))
        return Request(task, sequences, inputs, planner or current_planner(), labels is not None)

    def _new_table(self, task: Task, sequences: PackedSequences, given: Array | None) -> Array:
        if task.result is None:
            return NO_FLOATS
        k = self.markov.n_visible
        steps, name = len(sequences.values), f"the {task.name}"
        if task.result == "path":
            return new_result(name, (steps,), np.intp)
        if task.result == "pairs":
            n_moves = int(sequences.n_moves().sum()) if given is None else len(given)
            return new_result(name, (n_moves, k, k))
        return new_result(name, (steps, k))

    def _no_counts(self) -> Counts:
        k, n_sums = self.markov.n_states, sum(part.n_sums for part in self.describe(True))
        return Counts(np.zeros(k), np.zeros(k), self.markov.no_counts(), np.zeros(n_sums))

    def solve(
        self, request: Request, pieces: Pieces, results: Results, is_plain: bool
    ) -> Counts | None:
        """`is_plain` says whether the vectors of pieces that are cut hold probabilities."""
        is_mixing = is_plain if pieces.are_cut else self.markov.is_mixing
        semiring, counts = request.task.first_semiring(is_mixing, pieces.are_cut), None
        if semiring == SCALED and not request.planner.tries_scaling:
            results.underflowed[:] = pieces.lengths > 0
        else:
            counts = self._attempt(request, pieces, results, semiring, None)
        if not np.count_nonzero(results.underflowed):
            return counts
        again = np.flatnonzero(results.underflowed)
        logs = pieces._replace(
            alpha_in=logarithm(pieces.alpha_in), beta_in=logarithm(pieces.beta_in)
        )
        counts = add_counts(counts, self._attempt(request, logs, results, LOG, again))
        results.underflowed[again] = True  # the careful route asks which were run in log space
        if request.task in _WITHOUT_POSTERIORS:
            results.magnitudes[again] += extreme.drift(pieces.lengths[again], results.scores[again])
        if results.wants_alpha:
            alphas = results.alpha_out.reshape(len(results.scores), -1)
            alphas[again] = np.exp(alphas[again])
        return counts

    def _attempt(
        self, request: Request, pieces: Pieces, results: Results, semiring: int, which: Array | None
    ) -> Counts | None:
        """Sweep the sequences `which`, cutting the long ones if the chain allows."""
        steps, planner = len(request.sequences.values), request.planner
        if steps < planner.never_cut or not request.task.can_be_cut:
            return self.sweep(request, pieces, results, semiring, which)
        lengths = pieces.lengths if which is None else pieces.lengths[which]
        cost = self.cost(request.task, semiring)
        threshold = planner.shortest_to_cut(steps if which is None else lengths.sum(), cost)
        if lengths[lengths.argmax()] >= threshold:
            is_long = lengths >= threshold
            indices = np.arange(len(lengths)) if which is None else which
            is_solved, counts = self.cut(request, pieces, results, semiring, indices[is_long])
            if is_solved and np.count_nonzero(is_long) == len(indices):
                return counts
            if is_solved:
                rest = self.sweep(request, pieces, results, semiring, indices[~is_long])
                return add_counts(counts, rest)
        return self.sweep(request, pieces, results, semiring, which)

    def _stepwise(self, request: Request, table: Array) -> Counts | None:
        """Steps are independent here, so any cut of them into tiles will do."""
        steps = len(request.sequences.values)
        if not steps:
            return None
        length = min(-(-steps // LANES), tuning.STEPWISE_PIECE)
        begins = np.arange(0, steps, length)
        pieces, n = Pieces(begins, np.minimum(steps - begins, length)), len(begins)
        group = Group(LANES, np.arange(n), length, steps * self.cost(request.task, LOG).in_lanes)
        return self.launch(request, pieces, new_results(n, table), LOG, group)

    def log_densities(self, sequences: PackedSequences) -> Array:
        """log P(observation | state), (T, K)."""
        inputs = Inputs(as_input(sequences.values))
        table = self._new_table(Task.DENSITIES, sequences, None)
        self._stepwise(Request(Task.DENSITIES, sequences, inputs, current_planner()), table.ravel())
        return table

    def emission_sums(self, sequences: PackedSequences, posteriors: Array) -> Array:
        """The densities' sums under posteriors (T, K) from any source."""
        densities = self.describe(False)
        has_mixture = any(density.mixture for density in densities)
        if has_mixture and self.log_densities(sequences).min(initial=0) < -COARSE:
            return extreme.emission_sums(self, densities, sequences.as_floats(), posteriors)
        inputs = Inputs(as_input(sequences.values), posteriors=as_input(posteriors))
        request = Request(Task.EMISSION_COUNTS, sequences, inputs, current_planner())
        return (self._stepwise(request, NO_FLOATS) or self._no_counts()).sums

    def refuse_impossible(
        self,
        scores: Array,
        sequences: PackedSequences,
        labels: Array | None = None,
        step_transitions: Array | None = None,
        alpha_in: Array | None = None,
    ) -> None:
        """Raise `ImpossibleSequenceError` if a score is -inf. The rest is as given to `run`."""
        if not len(scores) or scores.item(scores.argmin()) > -math.inf:
            return
        trellis, given = self._varying(Task.SCORE, step_transitions, None)
        request = trellis._request(Task.SCORE, sequences, labels, given)
        offsets = _move_offsets(sequences, None, alpha_in is not None)
        pieces = Pieces(
            sequences.begins, sequences.lengths, numbers_moves=True, move_offsets=offsets
        )
        if alpha_in is not None:
            pieces = _continued(pieces, alpha_in, 0.0)
        raise impossible.error(trellis, request, pieces, scores, self.markov.is_mixing)


def _move_offsets(sequences: PackedSequences, first_moves: Array | None, continues: bool) -> Array:
    """See `Pieces.move_offsets`. Only a sequence that continues has a move into its first step."""
    if first_moves is None:
        n_moves = sequences.lengths if continues else sequences.n_moves()
        first_moves = np.cumsum(n_moves) - n_moves
    return first_moves - sequences.begins - (0 if continues else 1)


def _continued(pieces: Pieces, alpha_in: Array, one: float) -> Pieces:
    return pieces._replace(
        are_cut=True,
        opens=np.isnan(alpha_in[:, 0]),
        closes=np.zeros(len(alpha_in), bool),
        alpha_in=alpha_in.ravel(),
        beta_in=np.full(alpha_in.size, one),
    )


def _paths(task: Task, sequences: PackedSequences, floats: Array, states: Any) -> Paths:
    n = len(states) // max(len(sequences.values), 1)
    return Paths(n, states, losses=floats) if task.maximises else Paths(n, states, uniforms=floats)
