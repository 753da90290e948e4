"""A chain whose weights need not be probabilities, as in a CRF or a variational E-step."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..data.checks import Array
from ..data.packed import PackedSequences
from ..emissions import Emission
from ..engine import Density, Markov, Solution, Task, Trellis
from ..engine.densities import log_likelihood_table
from ..statistics import Statistics

Densities = Callable[[bool], tuple[Density, ...]]

_LEAST_PEAK = -3.0


class UnnormalisedChain:
    """The logs of a weight for each start, (K,), and each move, (K, K): finite, or -inf.

    The engine takes weights up to 1, so each set is divided by its largest, and `run` gives that
    back to the results. With no `densities`, a sequence is a table of log-likelihoods.
    """

    def __init__(
        self, log_start: Array, log_transitions: Array, densities: Densities | None = None
    ) -> None:
        self.n_states = len(log_start)
        self._start_peak, self._transition_peak = _peak(log_start), _peak(log_transitions)
        log_start, log_transitions = (
            log_start - self._start_peak,
            log_transitions - self._transition_peak,
        )
        with np.errstate(under="ignore"):
            markov = Markov.from_logs(log_start, log_transitions)
        table = (log_likelihood_table(self.n_states),)
        self.trellis = Trellis(markov, densities or (lambda plain: table))

    def run(self, task: Task, sequences: PackedSequences, **options: Any) -> Solution:
        """As `Trellis.run`. For log alpha and log beta, the sequences must lie end to end."""
        outcome = self.trellis.run(task, sequences, **options)
        if self._start_peak == self._transition_peak == 0:
            return outcome
        scores, table, lengths = outcome.scores, outcome.table, sequences.lengths
        scores += np.where(
            lengths > 0, self._start_peak + (lengths - 1) * self._transition_peak, 0.0
        )
        if task.is_lattice:
            before = np.arange(len(table)) - sequences.begins.repeat(lengths)
            if not task.goes_back:
                table += self._start_peak + self._transition_peak * before[:, None]
            else:
                table += self._transition_peak * (lengths.repeat(lengths) - 1 - before)[:, None]
        return outcome

    def run_possible(self, task: Task, sequences: PackedSequences) -> Solution:
        """The same, but a sequence with no path is an error."""
        outcome = self.run(task, sequences)
        self.trellis.refuse_impossible(outcome.scores, sequences)
        return outcome


def expected_counts(
    log_start: Array, log_transitions: Array, emission: Emission, sequences: PackedSequences
) -> Statistics:
    """The E-step under such a chain, for an emission that runs in the kernels."""

    def count(densities: Densities) -> Solution:
        chain = UnnormalisedChain(log_start, log_transitions, densities)
        return chain.run_possible(Task.COUNTS, sequences)

    def recount(densities: tuple[Density, ...]) -> Array:
        again = count(lambda plain: densities).counts
        assert again is not None
        return again.sums

    outcome = count(emission._densities)
    counts = outcome.counts
    assert counts is not None
    emitted, total = emission._from_sums(counts.sums, recount), float(outcome.scores.sum())
    visits = counts.start + counts.transitions.sum(0)
    return Statistics(total, counts.start, counts.transitions, counts.end, emitted, visits)


def _peak(logs: Array) -> float:
    """What to take from `logs`. Weights that are much like probabilities are left as they are."""
    peak = float(logs.max())
    return 0.0 if peak == -np.inf or _LEAST_PEAK <= peak <= 0 else peak
