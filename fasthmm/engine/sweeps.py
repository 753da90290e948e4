"""One pass of the kernels over some pieces of the data, in one semiring."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..data.checks import Array
from ..data.packed import PackedSequences
from ..kernels.driver.counts import offsets
from ..kernels.driver.job import (
    NO_INTEGERS,
    Chain,
    Emitter,
    Input,
    Inputs,
    Job,
    Pieces,
    Program,
    Results,
    Shares,
    Spans,
)
from ..kernels.families import categorical
from ..kernels.io.reading import reader
from ..kernels.machine.cpu import LANES
from ..kernels.recursions.variants import SCALED, Variant
from . import costs, densities, invalid, plan, programs, threads, tuning
from .densities import Density
from .markov import Markov
from .plan import Group, Planner
from .stages import Case
from .tasks import Task

_CACHE_LINE = 8  # doubles
_WORTH_REMEMBERING = 256  # sequences
_groups: WeakKeyDictionary[PackedSequences, dict[tuple, list[Group]]] = WeakKeyDictionary()
"""Each data set's pieces, sorted into groups. It is cached so that a fit sorts its data once."""


class Counts(NamedTuple):
    """The expected counts of an E-step, summed over the sequences."""

    start: Array
    end: Array
    transitions: Array
    """(K, K) for a matrix. Another kind of chain has its own shape."""
    sums: Array
    """The sufficient statistics of each density, concatenated."""


def add_counts(a: Counts | None, b: Counts | None) -> Counts | None:
    return Counts(*map(np.add, a, b)) if a and b else a or b


@dataclass(slots=True)
class Request:
    """What stays the same through all the sweeps of one call."""

    task: Task
    sequences: PackedSequences
    inputs: Inputs
    planner: Planner
    is_labelled: bool = False


class Setup(NamedTuple):
    """A model, packed for one task and one variant."""

    chain: Chain
    emitter: Emitter
    program: Program
    spans: Spans
    case: Case
    counts_size: int


def as_input(table: Array) -> Input:
    """Wrap a table for the kernels.

    The table is copied only if a stride is negative or not a multiple of the item size, as in a
    field of packed records.
    """
    if not table.flags.c_contiguous and any(s < 0 or s % table.itemsize for s in table.strides):
        table = np.ascontiguousarray(table)
    return Input(reader.address(table.dtype), table)


def new_results(n_pieces: int, *outputs: Any, **named: Any) -> Results:
    """Return `Results` with zeroed scores, flags and magnitudes, and the other fields as given."""
    scores, magnitudes = np.zeros(n_pieces), np.zeros(n_pieces)
    return Results(scores, np.zeros(n_pieces, bool), magnitudes, *outputs, **named)


class Sweeper:
    """A chain and an emission, packed for each way that they are run.

    `describe(plain)` returns the emission's densities. If `plain` is true, it may return a density
    that computes probabilities instead of logarithms.
    """

    def __init__(self, markov: Markov, describe: Callable[[bool], Sequence[Density]]) -> None:
        self.markov, self.describe = markov, describe
        self._setups: dict[tuple, Setup] = {}
        self._costs: dict[tuple, costs.Cost] = {}
        self.templates: dict[tuple, Any] = {}
        """See shortcut.py."""

    def cost(self, task: Task, semiring: int) -> costs.Cost:
        """Return the estimated times for one observation of this task, cached."""
        if (found := self._costs.get((task, semiring))) is None:
            markov, k = self.markov, self.markov.n_states
            links = k * k if task.result == "pairs" else markov.n_links
            reading = markov.cost
            parts = self.describe(semiring == SCALED)
            for density in parts:
                reading += density.cost
            if semiring == SCALED and not parts[0].is_plain:
                reading += tuning.EXPONENTIAL * markov.n_visible
            found = costs.cost(task, k, links, reading, semiring, markov.varies)
            self._costs[task, semiring] = found
        return found

    def variant(self, semiring: int, lanes: int, whole: bool) -> Variant:
        """Return what the stages are compiled for. With `whole`, zeros are kept as links."""
        markov = self.markov
        if markov.form in ("pooled", "aged") and not whole:
            return plan.structured_variant(semiring, lanes, markov.form)
        return plan.variant(
            semiring, markov.n_states, whole or markov.is_dense, lanes, markov.varies
        )

    def setup(
        self, task: Task, semiring: int, lanes: int, dtype: Any, is_labelled: bool, planner: Planner
    ) -> Setup:
        """Return the model packed for this task, semiring and number of lanes, cached."""
        key = task, semiring, lanes, dtype, is_labelled, planner
        if (found := self._setups.get(key)) is not None:
            return found
        markov = self.markov
        is_listed = markov.form in ("sparse", "aged")
        whole = task.result == "pairs" and not is_listed
        is_dense = whole or markov.is_dense
        variant = self.variant(semiring, lanes, whole)
        chain = markov.pack(variant, whole, task.goes_back, task.counts)
        is_scaled = semiring == SCALED
        first, *others = parts = self.describe(is_scaled)
        emitter, n_sums = densities.pack(parts, task.counts)
        is_table = first.fill is categorical.fill and not others and first.is_plain == is_scaled
        has_long_rows = lanes == 1 and markov.n_states == markov.n_visible > tuning.LONG_ROW
        is_wide = markov.is_given and variant.states == LANES and not task.counts
        case = Case(
            variant,
            dtype,
            emitter.is_plain,
            is_labelled,
            markov.is_mixing,
            is_dense,
            is_wide,
            is_listed,
            copies_rows=is_table and has_long_rows and not is_labelled,
        )
        program = programs.program(task, case)

        rows, width = chain.rows, emitter.width
        kept = rows * (2 if program.keeps_likelihoods else 1) + (width if task.counts else 0)
        if markov.varies:
            width += (2 * chain.pool.n_weights or rows * rows) + chain.maker.width
        spans = planner.spans(rows, width, kept, markov.n_links, lanes)
        counts_size = offsets(rows, chain.n_sums)[-1] + n_sums if task.counts else 0
        found = self._setups[key] = Setup(chain, emitter, program, spans, case, counts_size)
        return found

    def sweep(
        self,
        request: Request,
        pieces: Pieces,
        results: Results,
        semiring: int,
        which: Array | None = None,
    ) -> Counts | None:
        """Run the pieces `which`, or all. Empty ones are left as they are."""
        total, cost, planner = None, self.cost(request.task, semiring), request.planner
        is_all = which is None and pieces.lengths is request.sequences.lengths
        if is_all and len(pieces.lengths) >= _WORTH_REMEMBERING:
            known = _groups.setdefault(request.sequences, {})
            if (groups := known.get((planner, cost))) is None:
                groups = known[planner, cost] = planner.groups(pieces.lengths, None, cost)
        else:
            groups = planner.groups(pieces.lengths, which, cost)
        for group in groups:
            total = add_counts(total, self.launch(request, pieces, results, semiring, group))
        return total

    def launch(
        self, request: Request, pieces: Pieces, results: Results, semiring: int, group: Group
    ) -> Counts | None:
        """Run one group of pieces, and return its counts if the task has any."""
        setup, time = self._setup_for(request, results, semiring, group.lanes), group.time
        bounds = plan.shares(pieces.lengths, group, setup.counts_size)
        shares = _shares(group.order, bounds, group.longest, len(bounds) - 1, setup.counts_size)
        if request.task.ranks:
            time += results.paths.states.size * setup.chain.n_states * tuning.RANKED_CHOICE
        job = Job(*setup[:4], request.inputs, pieces, results, shares)
        self._run(request, job, len(bounds) - 1, time)
        return self._total(setup, job)

    def cut(
        self, request: Request, pieces: Pieces, results: Results, semiring: int, which: Array
    ) -> tuple[bool, Counts | None]:
        """Run the long sequences `which` by cutting them into pieces.

        Returns whether any route succeeded, and the counts. If none did, the caller must `sweep`.
        """
        task, planner, k = request.task, request.planner, self.markov.n_states
        lengths, cost = pieces.lengths[which].tolist(), self.cost(task, semiring)
        total, longest = sum(lengths), max(lengths)
        rule = planner.pieces(total, k, task.goes_back, cost)
        for route in planner.cuts(total, longest, cost):
            setup = self._setup_for(request, results, semiring, route.lanes)
            time = plan.time_when_cut(total, route, cost)
            n_shares = min(plan.n_shares(time, setup.counts_size), rule.most_tiles)
            how = programs.cutting(task, setup.case, k, route.guess, rule)._replace(
                longest_warm_up=route.longest_warm_up,
                most_shares=n_shares,
                is_solved=np.zeros(1, bool),
            )
            shares = _shares(which, NO_INTEGERS, longest, n_shares, setup.counts_size)
            job = Job(*setup[:4], request.inputs, pieces, results, shares, is_cut=True, cutting=how)
            self._run(request, job, n_shares, time)
            if how.is_solved[0]:
                return True, self._total(setup, job)
        return False, None

    def _setup_for(self, request: Request, results: Results, semiring: int, lanes: int) -> Setup:
        task, dtype = request.task, results.table.dtype
        return self.setup(task, semiring, lanes, dtype, request.is_labelled, request.planner)

    def _run(self, request: Request, job: Job, n_shares: int, time: float) -> None:
        if not threads.run((job,), n_shares, time):
            raise invalid.error(self.describe(not job.chain.in_logs), request.sequences)

    def _total(self, setup: Setup, job: Job) -> Counts | None:
        if not job.program.counts:
            return None
        return self.unpack(setup, job.shares.counts[: setup.counts_size].copy())

    def unpack(self, setup: Setup, counts: Array) -> Counts:
        """Split the kernels' flat row of counts into `Counts`."""
        k = setup.chain.n_states
        ends, transitions, emission = offsets(setup.chain.rows, setup.chain.n_sums)
        transition_counts = self.markov.transition_counts(
            setup.case.variant, counts[transitions:emission]
        )
        return Counts(counts[:k], counts[ends : ends + k], transition_counts, counts[emission:])


def _shares(order: Array, bounds: Array, longest: int, n_shares: int, counts_size: int) -> Shares:
    if not counts_size:
        return Shares(order, bounds, longest)
    # The padding keeps two shares from writing to the same cache line.
    pitch = counts_size + _CACHE_LINE
    arrivals, rows = np.zeros(n_shares, np.intp), np.empty(n_shares, np.intp)
    return Shares(order, bounds, longest, np.empty(n_shares * pitch), pitch, arrivals, rows)
