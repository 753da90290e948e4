"""A chain whose weights need not be probabilities, as in a CRF or a variational E-step."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..data.checks import Array
from ..data.packed import PackedSequences
from ..emissions import Emission
from ..engine import Density, Markov, Solution, Task, Trellis
from ..engine.densities import log_likelihood_table
from ..engine.sparse import Pattern, SparseMarkov
from ..statistics import Statistics

Densities = Callable[[bool], tuple[Density, ...]]

_LEAST_PEAK = -3.0


class UnnormalisedChain:
    """A chain given by the log-weights of its starts, (K,), its transitions, (K, K), and its ends.

    Each log-weight is finite or -inf. The engine needs weights of at most 1, so each set is divided
    by its largest where necessary, and `run` corrects the results for that. With no `densities`, a
    sequence is a table of log-likelihoods. With a `pattern`, `log_transitions` has an entry for
    each of its transitions.
    """

    def __init__(
        self,
        log_start: Array,
        log_transitions: Array,
        densities: Densities | None = None,
        log_end: Array | None = None,
        pattern: Pattern | None = None,
    ) -> None:
        self.n_states = len(log_start)
        given = log_start, log_transitions, np.zeros(self.n_states) if log_end is None else log_end
        self._peaks = [_peak(own) for own in given]
        logs = [own - peak for own, peak in zip(given, self._peaks)]
        with np.errstate(under="ignore"):
            start, transitions, end = map(np.exp, logs)
        if pattern is None:
            markov = Markov(start, transitions, end).with_logs(*logs)
        else:
            markov = SparseMarkov(start, pattern, transitions, end).with_logs(*logs)
        table = (log_likelihood_table(self.n_states),)
        self.trellis = Trellis(markov, densities or (lambda plain: table))

    def run(self, task: Task, sequences: PackedSequences, **options: Any) -> Solution:
        """Call `Trellis.run`, and undo the scaling of the weights in its results.

        For log alpha and log beta, the sequences must lie end to end.
        """
        outcome = self.trellis.run(task, sequences, **options)
        if not any(self._peaks):
            return outcome
        scores, table, lengths = outcome.scores, outcome.table, sequences.lengths
        start, transition, end = self._peaks
        scores += np.where(lengths > 0, start + (lengths - 1) * transition + end, 0.0)
        if task.is_lattice:
            before = np.arange(len(table)) - sequences.begins.repeat(lengths)
            if not task.goes_back:
                table += start + transition * before[:, None]
            else:
                table += transition * (lengths.repeat(lengths) - 1 - before)[:, None] + end
        return outcome

    def run_possible(self, task: Task, sequences: PackedSequences) -> Solution:
        """Call `run`, and raise an error if a sequence has no possible path."""
        outcome = self.run(task, sequences)
        self.trellis.refuse_impossible(outcome.scores, sequences)
        return outcome


def expected_counts(
    log_start: Array, log_transitions: Array, emission: Emission, sequences: PackedSequences
) -> Statistics:
    """Return the E-step's statistics under an unnormalised chain, for a compiled emission."""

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
    """Return the amount to subtract from `logs`, which is their maximum.

    It is 0 if all are -inf, or if the weights are already on the scale of probabilities.
    """
    peak = float(logs.max(initial=-np.inf))
    if not peak < np.inf:
        raise ValueError(
            f"a start, transition or end score is {peak}, but it must be finite or -inf"
        )
    return 0.0 if peak == -np.inf or _LEAST_PEAK <= peak <= 0 else peak
