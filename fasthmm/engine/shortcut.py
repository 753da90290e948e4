"""A fast path for small calls with no options, at a quarter of the general path's cost.

The job is laid out in memory once, as a template that the kernel completes with each call's data.
The fast path gives up on anything unusual, and the general path then solves it or raises an error.
"""

import math
from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ..data.checks import READABLE, Array
from ..data.packed import PackedSequences
from ..kernels.driver import launch
from ..kernels.driver.job import (
    NO_FLAGS,
    NO_FLOATS,
    NO_INPUT,
    NO_INTEGERS,
    Chain,
    Emitter,
    Inputs,
    Job,
    Pieces,
    Program,
    Results,
    Shares,
    Spans,
)
from ..kernels.driver.sweep import work
from ..kernels.io.reading import reader
from ..kernels.machine.structs import size_of
from ..kernels.recursions.variants import SCALED
from . import densities, memory
from .markov import Markov
from .plan import Planner, Route, current_planner
from .programs import cutting
from .sweeps import Counts, Setup, Sweeper, as_input
from .tasks import Task

_INPUTS, _PIECES = Inputs(NO_INPUT), Pieces(NO_INTEGERS, NO_INTEGERS)
_RESULTS = Results(NO_FLOATS, NO_FLAGS, NO_FLOATS)
_ONE_SEQUENCE = NO_INPUT, True, NO_INTEGERS, NO_INTEGERS, NO_FLOATS
_WHOLE = True, NO_FLOATS, NO_FLOATS
_MOST_REMEMBERED = 1024  # lengths
_MOST_FORMS, _MOST_SHARED_STATES, _LARGEST_SHARED_TABLES = 256, 32, 4096
"""These bound the memory of `_forms`. For a larger model, making a template takes negligible time
compared with the call."""
_ZERO = np.zeros(1)


class Template(NamedTuple):
    """A job without data, laid out in `memory`. `work` is the address of the driver's kernel."""

    work: int
    memory: Array
    setup: Setup
    job: Job
    """Keeps alive the arrays that `memory` points to."""
    weights: Array = NO_FLOATS
    """If the job was made for another model of the same form, this model's weights and tables."""


def weight_cells(markov: Markov, setup: Setup) -> Array:
    """Return the indices that gather a chain's weights in the order of `launch.use_weights`.

    They index the concatenation of the start, the end and the flat matrix. Padding gets the first
    index past the end of that array, and must be given a weight of 0.
    """
    k = markov.n_states
    into, back = markov.link_cells(setup.case.variant)
    start = np.append(np.arange(k), np.full(setup.chain.rows - k, k * (k + 2)))
    links = np.append(into, back if setup.program.goes_back else into)
    return np.concatenate([start, k + np.arange(k), 2 * k + links])


class _Form:
    """A template in the SCALED semiring that serves every model of one form.

    Models have the same form if they differ only in their parameters' values, as the iterates of EM
    do.
    """

    def __init__(self, template: Template, markov: Markov) -> None:
        self._template, self._markov = template, markov

    @cached_property
    def _cells(self) -> Array:
        return weight_cells(self._markov, self._template.setup)

    def template_for(self, sweeper: Sweeper) -> Template:
        markov, tables = sweeper.markov, densities.tables_of(sweeper.describe(True))
        numbers = np.concatenate((markov.start, markov.end, markov.transitions, _ZERO), None)
        weights = np.concatenate((numbers.take(self._cells), tables))
        return Template(*self._template[:-1], weights)


_forms: dict[Hashable, _Form] = {}
_first_forms: dict[Hashable, tuple[_Form, Route]] = {}
"""For a form, a task and a length, the template and route that `Shortcut` tries first. With these,
a new model of a known form needs no planning."""


def _form_key(sweeper: Sweeper, semiring: int) -> Hashable | None:
    """A key that is equal for models of one form, or None if this one shares no template."""
    markov = sweeper.markov
    if semiring != SCALED or markov.n_states > _MOST_SHARED_STATES:
        return None
    chain, parts = markov.structure_key, sweeper.describe(True)
    is_small = sum([part.table.size for part in parts]) <= _LARGEST_SHARED_TABLES
    return (chain, densities.key_of(parts)) if chain and is_small else None


def remember(
    known: dict[Hashable, Any], key: Hashable, value: Any, most: int = _MOST_FORMS
) -> None:
    """Add an entry to a cache, after emptying the cache if it already has `most` entries."""
    if len(known) >= most:
        known.clear()
    known[key] = value


def blank_job(
    chain: Chain, emitter: Emitter, program: Program, spans: Spans, counts_size: int = 0
) -> Job:
    """A job of one share, with no data."""
    shares = Shares(NO_INTEGERS, NO_INTEGERS, 0, NO_FLOATS, counts_size)
    return Job(chain, emitter, program, spans, _INPUTS, _PIECES, _RESULTS, shares)


def laid_out(job: Job) -> Array:
    """Return the job as a struct in memory, for kernels to copy.

    The struct points to the job's arrays, so the caller must keep the job alive.
    """
    room = np.empty(size_of(Job) // 8)
    launch.keep.compiled(job, room)
    return room


def template(
    sweeper: Sweeper,
    task: Task,
    semiring: int,
    route: Route,
    planner: Planner,
    continues: bool = False,
    is_labelled: bool = False,
) -> Template:
    """Return the template for a task and route, reusing one of the same form if possible."""
    key = task, route.lanes, route.guess, continues, is_labelled, planner
    if (found := sweeper.templates.get(key)) is not None:
        return found  # type: ignore[no-any-return]
    form_key = _form_key(sweeper, semiring)
    if (form := _forms.get((key, form_key))) is not None:
        found = form.template_for(sweeper)
    else:
        found = _new_template(sweeper, task, semiring, route, planner, continues, is_labelled)
        if form_key is not None:
            remember(_forms, (key, form_key), _Form(found, sweeper.markov))
    # The template is cached only when complete, since another thread may run it at once.
    sweeper.templates[key] = found
    return found


def _new_template(
    sweeper: Sweeper,
    task: Task,
    semiring: int,
    route: Route,
    planner: Planner,
    continues: bool,
    is_labelled: bool,
) -> Template:
    k = sweeper.markov.n_states
    setup = sweeper.setup(task, semiring, route.lanes, task.dtype, is_labelled, planner)
    job = blank_job(*setup[:4], setup.counts_size)
    if continues:
        ones = np.full(k, float(semiring == SCALED))
        pieces = _PIECES._replace(are_cut=True, closes=np.zeros(1, bool), beta_in=ones)
        job = job._replace(pieces=pieces, results=_RESULTS._replace(wants_alpha=True))
    if route.guess:
        how = cutting(task, setup.case, k, route.guess, planner.one_tile)
        job = job._replace(is_cut=True, cutting=how)
    return Template(work.address(), laid_out(job), setup, job)


def _launch(template: Template, route: Route, data: tuple) -> tuple[int, float]:
    """Call `launch.small`, enlarging the arena if needed. Return its status and score."""
    arena, small = memory.take_arena(), launch.small.compiled
    work, job, _, _, weights = template
    while True:
        status, score = small(work, job, weights, route.longest_warm_up, arena, *data)
        if status <= 0:
            memory.give_back(arena)
            return status, score
        arena = memory.new_arena(status)


def _new_table(task: Task, steps: int, markov: Markov) -> tuple[Array, Array]:
    """Return an uninitialised table for the task's result, and a flat view of it."""
    if task.result is None:
        return NO_FLOATS, NO_FLOATS
    table = np.empty(task.shape(steps, markov.n_visible), task.dtype)
    return table, table.ravel()


def batch(
    sweeper: Sweeper, task: Task, sequences: PackedSequences, planner: Planner
) -> tuple[Array, Array, Counts | None] | None:
    """Return the scores, the table and the counts, or None if the general path must be used."""
    markov, lengths, covariates = sweeper.markov, sequences.lengths, NO_INPUT
    n, steps = len(lengths), len(sequences.values)
    if not 0 < n <= launch.MOST_SMALL or task.result == "pairs":
        return None
    if markov.varies:
        given = sequences.covariates
        if markov.per_transition or given is None or given.shape[1] != markov.n_covariates:
            return None
        covariates = as_input(given)
    longest = lengths.item(lengths.argmax())
    semiring = task.first_semiring(markov.is_mixing, False)
    routes = planner.shortcuts(n, steps, longest, sweeper.cost(task, semiring))
    if not routes or not longest:
        return None
    values, scores = as_input(sequences.values), np.zeros(n)
    table, flat = _new_table(task, steps, markov)
    for route in routes:
        prepared = template(sweeper, task, semiring, route, planner)
        counts = np.empty(prepared.setup.counts_size) if task.counts else NO_FLOATS
        data = values, flat, *_WHOLE, covariates, False, sequences.begins, lengths, scores, counts
        status, _ = _launch(prepared, route, data)
        if not status:
            return scores, table, sweeper.unpack(prepared.setup, counts) if task.counts else None
        if status != launch.CUT_ABANDONED:
            break
    return None


class Shortcut:
    """The fast path for one sequence that is given as an array, not as `PackedSequences`.

    With `continues`, the sequence continues from a given alpha and is left open: see
    `Continuation`.
    """

    def __init__(self, sweeper: Sweeper, task: Task, continues: bool = False) -> None:
        self._sweeper, self._task, self._continues = sweeper, task, continues
        self._semiring = task.first_semiring(sweeper.markov.is_mixing, continues)
        self._width = sum([part.width for part in sweeper.describe(self._semiring == SCALED)])
        self._first_tries: dict[tuple[Planner, int], tuple[Template, Route]] = {}

    def __call__(self, x: Any) -> tuple[float, Array] | None:
        """Return the score and the table, or None if the general path must be used.

        x must be a C-contiguous array that is unambiguously one sequence.
        """
        if type(x) is not np.ndarray or x.dtype not in READABLE or not x.flags.c_contiguous:
            return None
        values = x[:, None] if x.ndim == 1 else x
        if values.shape[1:] != (self._width,) or not (first := self._first_try(len(x))):
            return None
        table, flat = _new_table(self._task, len(x), self._sweeper.markov)
        score, _ = self._solve(first, values, flat, _WHOLE)
        return (score, table) if score > -math.inf else None

    def count(self, values: Array) -> tuple[float, Counts | None]:
        """The score and the counts of values (T, D). A score of -inf leaves the rest undefined."""
        is_readable = values.flags.c_contiguous and values.shape[1] == self._width
        if is_readable and (first := self._first_try(len(values))):
            return self._solve(first, values, NO_FLOATS, _WHOLE)
        return -math.inf, None

    def run(self, values: Array, flat: Array, entry: Array, final: Array) -> float:
        """Continue from the alpha `entry` through values (T, D), and return the score.

        The table goes to `flat` and the last alpha to `final`. If the fast path fails, the score is
        -inf and both are undefined.
        """
        if first := self._first_try(len(values)):
            return self._solve(first, values, flat, (math.isnan(entry.item(0)), entry, final))[0]
        return -math.inf

    def _tries(self, steps: int) -> Iterator[tuple[Template, Route]]:
        sweeper, task, planner = self._sweeper, self._task, current_planner()
        for route in planner.shortcuts(1, steps, steps, sweeper.cost(task, self._semiring)):
            yield template(sweeper, task, self._semiring, route, planner, self._continues), route

    def _first_try(self, steps: int) -> tuple[Template, Route] | None:
        """Return the first template and route to try for this length, or None."""
        key = current_planner(), steps
        if (first := self._first_tries.get(key)) is None and not self._sweeper.markov.varies:
            first = self._new_first_try(*key)
            if first and len(self._first_tries) < _MOST_REMEMBERED:
                self._first_tries[key] = first
        return first

    def _new_first_try(self, planner: Planner, steps: int) -> tuple[Template, Route] | None:
        sweeper, form_key = self._sweeper, _form_key(self._sweeper, self._semiring)
        key = form_key, self._task, self._continues, planner, steps
        if (known := _first_forms.get(key)) is not None:
            return known[0].template_for(sweeper), known[1]
        first = next(self._tries(steps), None)
        if first and form_key is not None:
            remember(_first_forms, key, (_Form(first[0], sweeper.markov), first[1]))
        return first

    def _solve(
        self, first: tuple[Template, Route], values: Array, flat: Array, ends: tuple
    ) -> tuple[float, Counts | None]:
        """Return the score, which is -inf if the fast path fails, and the task's counts, if any."""
        data = ((reader.address(values.dtype), values), flat) + ends + _ONE_SEQUENCE
        (prepared, route), n_tried = first, 1
        while True:
            counts = np.empty(prepared.setup.counts_size) if self._task.counts else NO_FLOATS
            status, score = _launch(prepared, route, data + (counts,))
            if not status:
                return score, self._sweeper.unpack(prepared.setup, counts) if len(counts) else None
            others = islice(self._tries(len(values)), n_tried, None)
            if status != launch.CUT_ABANDONED or not (following := next(others, None)):
                return -math.inf, None
            (prepared, route), n_tried = following, n_tried + 1
