"""Running again, at higher precision, the sequences whose magnitude is over `guard.COARSE`."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from ...data.checks import Array
from ...data.packed import Form, PackedSequences
from ...kernels.driver.job import NO_FLOATS, Inputs, Pieces, Results
from ...kernels.recursions.guard import COARSE, MIXING
from ..densities import log_likelihood_table
from ..markov import logarithm
from ..solver import Solver
from ..sweeps import Counts, Request, add_counts, as_input, new_results
from ..tasks import Task
from . import wide
from .evidence import HOPELESS, Evidence, emission_sums, log_densities, unsettled_rows, within
from .excerpt import Excerpt
from .lattice import Lattice
from .links import LinkList
from .refusals import lost_digits
from .results import WideSequence

_MOST_NUMBERS = 1 << 20  # in an excerpt's table, unless one sequence needs more
_MIXING_REACH = HOPELESS - 2 * math.log(MIXING)
"""In a mixing chain, a state whose log-likelihood is this far below a step's best cannot matter,
whatever the other steps hold."""
_UNDERFLOW_REACH = HOPELESS + 745
"""A likelihood that is more nats than this below a step's best is 0 in the scaled recursion, and
the guard detects whether that matters."""
_ROUGHLY_RIGHT = 1e13
"""While the log-densities total less than this, float64 is precise enough to tell which states have
a non-negligible posterior."""


def redo(
    solver: Solver,
    request: Request,
    pieces: Pieces,
    results: Results,
    is_plain: bool,
    counts: Counts | None,
) -> Counts | None:
    """Correct `results` in place, after `Solver.solve` with these arguments. Return the counts."""
    is_coarse = are_coarse(request.task, results)
    sizes = pieces.lengths * solver.markov.n_states
    with np.errstate(over="ignore", under="ignore"):  # either is a probability of zero
        for n in np.flatnonzero(is_coarse & (sizes > _MOST_NUMBERS)).tolist():
            is_coarse[n] = not _is_decisive(solver, request, pieces, results, n)
        if not is_coarse.any():
            return counts
        counts = _counts_without(is_coarse, solver, request, pieces)
        for which in _groups(np.flatnonzero(is_coarse), sizes):
            excerpt = Excerpt(solver.markov, request, pieces, results, which)
            counts = add_counts(counts, _Redo(solver, request, excerpt, is_plain).run())
            excerpt.put_back()
    return counts


def are_coarse(task: Task, results: Results) -> Array:
    """Return, for each sequence, whether rounding may have spoiled its results.

    Scores and lattices are only promised to a relative error, so a large magnitude alone does not
    make them coarse.
    """
    if task.is_lattice:
        return np.zeros(len(results.scores), bool)
    is_relative = task.only_scores and not results.wants_alpha
    unit = np.maximum(abs(results.scores), 1.0) if is_relative else 1.0
    return (results.magnitudes / COARSE > unit) & (results.scores > -np.inf)


def _is_decisive(
    solver: Solver, request: Request, pieces: Pieces, results: Results, n: int
) -> bool:
    """Whether long sequence n needs no second run, because one state dominates at each outlier.

    This test takes little memory, unlike a second run. It is valid only if no state that
    underflowed in the first run could have mattered later.
    """
    task, densities, k = request.task, solver.describe(False), solver.markov.n_visible
    is_guarded = not (task.maximises or pieces.are_cut)
    is_sound = (is_guarded or solver.markov.is_mixing) and not results.underflowed[n]
    has_components = task.counts and any(density.mixture for density in densities)
    if not is_sound or has_components or request.is_labelled or task.ranks:
        return False
    x = request.inputs.values.table[pieces.begins[n] :][: pieces.lengths[n]]
    step = _MOST_NUMBERS // k + 1
    for first in range(0, len(x), step):
        table = log_densities(solver, densities, k, x[first : first + step])
        candidates = within(_UNDERFLOW_REACH, table)
        ends = [t - first for t in (0, len(x) - 1) if first <= t < first + step]
        candidates[ends] = table[ends] > -np.inf  # the start or the end may rule out the best
        if len(unsettled_rows(table, candidates)) or table.max() > COARSE:
            return False
    return True


def _counts_without(
    is_dropped: Array, solver: Solver, request: Request, pieces: Pieces
) -> Counts | None:
    """Compute the counts again without the sequences in the mask `is_dropped`."""
    if not request.task.counts or is_dropped.all():
        return None
    kept = pieces._replace(lengths=np.where(is_dropped, 0, pieces.lengths))
    counting = replace(request, task=Task.COUNTS)
    return solver.solve(counting, kept, new_results(len(is_dropped)), False)


def _groups(which: Array, sizes: Array) -> list[Array]:
    """Split the sequences `which` into groups whose tables have about _MOST_NUMBERS entries."""
    groups = np.cumsum(sizes[which]) // _MOST_NUMBERS
    return np.split(which, np.flatnonzero(np.diff(groups)) + 1)


class _Redo:
    """The second run of an excerpt, at up to two levels of precision.

    First the usual recursions run on the *gaps*: each log-likelihood minus its step's largest,
    computed exactly where that matters. Sequences that are still coarse then run in wide
    logarithms.
    """

    def __init__(self, solver: Solver, request: Request, excerpt: Excerpt, is_plain: bool) -> None:
        self._solver, self._request, self._excerpt = solver, request, excerpt
        self._markov, self._is_plain = solver.markov, is_plain
        self._task = Task.POSTERIORS_AND_COUNTS if request.task.counts else request.task
        self._densities, k = solver.describe(False), solver.markov.n_visible
        self._on_gaps = solver.with_densities([log_likelihood_table(k)], k)
        self._evidence = Evidence(solver, self._densities, k, excerpt.x)
        if (labels := excerpt.labels) is not None:
            self._evidence.table[(labels >= 0) & (labels != np.arange(k))] = -np.inf

    def run(self) -> Counts | None:
        evidence, excerpt = self._evidence, self._excerpt
        pieces, results = excerpt.pieces, excerpt.results
        if not evidence.is_exact:
            evidence.refine(unsettled_rows(evidence.table, self._candidates()))
        request = self._gaps_request(self._task)
        counts = self._on_gaps.solve(request, pieces, results, self._is_plain)
        maxima = evidence.table.max(1)
        results.scores[:] += np.add.reduceat(maxima, pieces.begins)
        if self._task.result == "scores":
            excerpt.table += maxima
        # Huge terms of both signs may have cancelled in that sum.
        results.magnitudes[:] += np.add.reduceat(
            np.where(maxima > COARSE, maxima, 0.0), pieces.begins
        )

        is_coarse = are_coarse(self._task, results)
        if is_coarse.any():
            counts = _counts_without(is_coarse, self._on_gaps, request, pieces)
            terms, n_ages = evidence.terms(), self._markov.n_states // self._markov.n_visible
            for n in np.flatnonzero(is_coarse).tolist():
                its_terms = [np.tile(term[excerpt.steps_of(n)], n_ages) for term in terms]
                counts = add_counts(counts, self._run_wide(n, its_terms))
        if counts is None:
            return None
        sums = emission_sums(self._solver, self._densities, excerpt.x, excerpt.table)
        return counts._replace(sums=sums)

    def _gaps_request(self, task: Task) -> Request:
        excerpt, gaps = self._excerpt, self._evidence.relative()
        sequences = PackedSequences(gaps, excerpt.pieces.lengths, Form.CONCATENATED)
        inputs = Inputs(as_input(gaps), covariates=as_input(excerpt.covariates))
        return Request(task, sequences, inputs, self._request.planner)

    def _candidates(self) -> Array:
        """Return a mask (T, K) of the states that may affect the result.

        Including too many states costs only time.
        """
        table, pieces = self._evidence.table, self._excerpt.pieces
        if self._markov.is_mixing:
            odds, (log_start, log_end) = np.copy(table), self._markov.log_ends
            odds[pieces.begins[pieces.opens]] += log_start
            odds[(pieces.begins + pieces.lengths - 1)[pieces.closes]] += log_end
            return within(_MIXING_REACH, odds)
        if self._task.goes_back and abs(table.max(1)).sum() < _ROUGHLY_RIGHT:
            posteriors = wide.empty(table.shape)
            results = new_results(len(pieces.lengths), posteriors.ravel())
            unweighted = pieces._replace(is_weighted=False)
            self._on_gaps.solve(self._gaps_request(Task.POSTERIORS), unweighted, results, False)
            if results.scores.min() > -_ROUGHLY_RIGHT:
                return np.asfortranarray(posteriors > math.exp(-HOPELESS))
        return table > -np.inf

    def _run_wide(self, n: int, terms: list[Array]) -> Counts | None:
        """Run sequence n in wide logarithms, write its results, and return any counts."""
        task, excerpt, k = self._task, self._excerpt, self._markov.n_states
        pieces, results, steps = excerpt.pieces, excerpt.results, excerpt.steps_of(n)
        covariates, is_transition = excerpt.covariates[steps], excerpt.is_transition[steps]
        links = LinkList(self._markov, task.counts, covariates, is_transition)
        if pieces.opens[n]:
            lattice = Lattice(links, terms, task.maximises)
        else:
            lattice = self._continued(n, links, terms)
        results.scores[n] = lattice.score if pieces.closes[n] else lattice.log_peak
        if results.wants_alpha:
            final, in_logs = lattice.log_final(), pieces.are_cut and not self._is_plain
            results.alpha_out.reshape(-1, k)[n] = final if in_logs else np.exp(final)
        assert task.from_wide is not None
        destination = excerpt.table[steps], excerpt.paths_of(n)
        task.from_wide(WideSequence(lattice, links, self._markov, pieces.weights[n], *destination))
        if not task.counts:
            return None
        first, last = pieces.weights[n] * lattice.posteriors()[[0, -1]]
        transitions = pieces.weights[n] * links.counts(lattice.link_posteriors())
        return Counts(first, last, transitions, NO_FLOATS)

    def _continued(self, n: int, links: LinkList, terms: list[Array]) -> Lattice:
        """Return the lattice of sequence n, which continues from a stream's alpha.

        That alpha was rounded to float64. Raise an error if its last bits change the filter.
        """
        excerpt, k = self._excerpt, self._markov.n_states
        entry = excerpt.pieces.alpha_in.reshape(-1, k)[n]
        entry = logarithm(entry) if self._is_plain else entry
        lattice = Lattice(links, terms, False, entry)
        if wide.size_of(entry) < COARSE:
            return lattice
        # Any two states differ in some bit of their numbers, so perturbing the states that have
        # each bit in turn separates every pair.
        filtered, numbers = lattice.filtered(), np.arange(1, k + 1)
        for bit, perturbation in product(range(k.bit_length()), (-(2.0**-52), 2.0**-52)):
            perturbed = Lattice(
                links, terms, False, entry * (1 + perturbation * (numbers >> bit & 1))
            )
            is_unsettled = (abs(perturbed.filtered() - filtered) > 1e-8).any(1)
            if is_unsettled.any():
                rows = excerpt.rows[excerpt.steps_of(n)]
                raise lost_digits(self._request.sequences, rows[is_unsettled.argmax()])
        return lattice
