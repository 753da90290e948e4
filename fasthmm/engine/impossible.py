"""The error for a sequence of probability 0, which says at which step it becomes impossible."""

import numpy as np

from ..data.checks import Array
from ..errors import ImpossibleSequenceError
from ..kernels.driver.job import Pieces
from ..kernels.recursions.variants import MAX
from .extreme.refusals import overflow
from .markov import logarithm
from .solver import Solver
from .sweeps import Request, new_results

_STRETCH = 1 << 14  # steps


def all_possible(scores: Array) -> bool:
    return not len(scores) or scores.item(scores.argmin()) > -np.inf


def error(
    solver: Solver, request: Request, pieces: Pieces, scores: Array, is_plain: bool
) -> ImpossibleSequenceError:
    """Return the error for the first score of -inf. See `Solver.solve` for `is_plain`."""
    sequences, impossible = request.sequences, np.flatnonzero(scores == -np.inf).tolist()
    n, others = impossible[0], len(impossible) - 1
    step = _longest_possible_prefix(solver, request, pieces, n, is_plain)
    begin, length = sequences.begins[n], sequences.lengths[n]
    listed = "this error's attribute .sequences lists them all"
    more = f" ({others} more are impossible too: {listed})" if others else ""
    if cause := overflow(solver, sequences, range(begin, begin + min(step + 1, length))):
        return ImpossibleSequenceError(cause + more, impossible)
    if step == length:
        cause = f"it cannot end at step {length - 1}, which is its last step"
        advice = (
            "It may be too short to reach a state whose `end` probability is positive. Leave it "
            "out, or give more states a positive `end` probability"
        )
    else:
        cause = f"no state that it can be in at step {step} can emit the observation there"
        advice = (
            "Look for zeros in the parameters, and for steps that follow an absorbing state. If "
            "a fit estimated those zeros, repeat that fit with pseudocount="
        )
        if solver.describe(False)[0].low == -np.inf:  # The engine reads a table of log-densities.
            advice = (
                "Look for log-densities of -inf, and for zeros in the start and the transitions"
            )
        if request.is_labelled:
            cause = f"no path that agrees with the labels can emit the observation at step {step}"
            advice = "Check the labels there against the zeros of the transitions and the emission"
    if len(scores) > 1:
        advice += (
            ". To get the results for the other sequences, pass strict=False to viterbi or "
            "posteriors"
        )
    return ImpossibleSequenceError(
        f"sequence {sequences.first + n} is impossible under this model: {cause}{more}. {advice}",
        impossible,
    )


def _longest_possible_prefix(
    solver: Solver, request: Request, whole: Pieces, n: int, is_plain: bool
) -> int:
    """Return the length of the longest prefix of sequence n that is possible, by bisection."""
    k, only_n = solver.markov.n_states, slice(n, n + 1)
    opens, alpha = True, np.zeros(k)
    if whole.are_cut:
        opens, alpha = whole.opens[n], whole.alpha_in.reshape(-1, k)[n]
        alpha = logarithm(alpha) if is_plain else alpha
    done, more, length = 0, _STRETCH, int(whole.lengths[n])
    while more := min(more, length - done):
        stretch = Pieces(
            whole.begins[only_n] + done,
            np.array([more]),
            numbers_transitions=whole.numbers_transitions,
            transition_offsets=whole.transition_offsets[only_n],
            are_cut=True,
            opens=np.array([opens and not done]),
            closes=np.array([False]),
            alpha_in=alpha,
            beta_in=np.zeros(k),
        )
        results = new_results(1, wants_alpha=True, alpha_out=np.empty(k))
        solver.sweep(request, stretch, results, MAX)
        if results.scores[0] > -np.inf:
            done, alpha = done + more, results.alpha_out
        else:
            more //= 2
    return done
