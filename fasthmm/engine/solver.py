"""Running a task in float64: scaled first, then in log space for sequences that fail the guard."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from ..data.checks import Array
from ..data.packed import PackedSequences
from ..kernels.driver.job import NO_FLOATS, Inputs, Pieces, Results
from ..kernels.machine.cpu import LANES
from ..kernels.recursions.guard import COARSE
from ..kernels.recursions.variants import LOG, SCALED
from . import tuning
from .densities import Density
from .markov import Markov, logarithm
from .memory import new_result
from .plan import Group, current_planner
from .sweeps import Counts, Request, Sweeper, add_counts, as_input, new_results
from .tasks import Task


class Solver(Sweeper):
    """Chooses the semirings, and which sequences to cut. `extreme/` builds on this class."""

    def with_densities(self, densities: Sequence[Density], n_states: int) -> Self:
        """Return a solver with the same chain and another emission.

        If `n_states` differs from the chain's, the chain is replaced by a placeholder, and the
        solver is valid only for stepwise tasks.
        """
        markov = self.markov
        if n_states != markov.n_visible:
            markov = Markov(np.ones(n_states), np.eye(n_states))
        return type(self)(markov, lambda plain: densities)

    def _no_counts(self) -> Counts:
        k, n_sums = self.markov.n_states, sum(part.n_sums for part in self.describe(True))
        return Counts(np.zeros(k), np.zeros(k), self.markov.no_counts(), np.zeros(n_sums))

    def solve(
        self, request: Request, pieces: Pieces, results: Results, is_plain: bool
    ) -> Counts | None:
        """Run the task into `results`, and return the counts if the task has any.

        `is_plain` says whether `pieces.alpha_in` and `pieces.beta_in` hold probabilities, not
        logarithms.
        """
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
        # `extreme/` reads this flag to learn which sequences were run in log space.
        results.underflowed[again] = True
        if not (request.task.has_posteriors or request.task.is_lattice):
            results.magnitudes[again] += _drift(pieces.lengths[again], results.scores[again])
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
        """Run a task whose steps are independent, in equal pieces that ignore sequence bounds."""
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
        table = new_result(
            f"the {Task.DENSITIES.name}", (len(sequences.values), self.markov.n_visible)
        )
        self._stepwise(Request(Task.DENSITIES, sequences, inputs, current_planner()), table.ravel())
        return table

    def sums_in_floats(self, sequences: PackedSequences, posteriors: Array) -> Array:
        """Return the densities' sums under posteriors (T, K), computed by the float64 kernels."""
        inputs = Inputs(as_input(sequences.values), posteriors=as_input(posteriors))
        request = Request(Task.EMISSION_COUNTS, sequences, inputs, current_planner())
        return (self._stepwise(request, NO_FLOATS) or self._no_counts()).sums


def _drift(lengths: Array, scores: Array) -> Array:
    """Estimate the magnitude of a run in log space that has no posteriors.

    Without posteriors it is unknown which states matter. The log alpha of one that matters is never
    further below the peak than the size of the whole score, and on average is much nearer.
    """
    return lengths * np.minimum(abs(scores), COARSE**2) / 32
