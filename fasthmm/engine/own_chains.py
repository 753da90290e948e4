"""Jobs in which each sequence brings its own chain. See kernels/own.

There is a solver for each way of giving the transitions. It holds no weights, so one serves every
call of the same size. It runs the tasks `SCORE`, `VITERBI`, `POSTERIORS` and `EXPECTATIONS`.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np

from ..data.checks import Array
from ..data.packed import PackedSequences
from ..kernels.driver.job import (
    NO_FLOATS,
    NO_INPUT,
    NO_LINKS,
    Chain,
    Input,
    Inputs,
    MatrixMaker,
    OwnChains,
    Pieces,
    Spans,
)
from ..kernels.machine.cpu import LANES
from ..kernels.own import ends, graphs, matrices, steps
from ..kernels.recursions import backward, forward, viterbi
from ..kernels.recursions.variants import LOG, MAX, SCALED, Variant
from . import densities, plan, programs, stages, tuning
from .costs import Cost
from .densities import Density, log_likelihood_table
from .extreme.redo import are_coarse
from .markov import Markov
from .memory import new_result
from .plan import Planner, current_planner
from .solver import Solver
from .stages import Case, Stages
from .sweeps import Request, Setup, as_input, new_results
from .tasks import Task
from .varying import VaryingMarkov, given_scores

EXPECTATIONS = replace(Task.POSTERIORS, name="expectations")
"""The posteriors, and each sequence's xi in `OwnChains.xi`."""

_TASKS = Task.SCORE, Task.VITERBI, Task.POSTERIORS, EXPECTATIONS
_FLOATS = np.dtype(np.float32), np.dtype(np.float64)


@lru_cache
def score_table(n_states: int) -> tuple[Density]:
    """The densities for a table of scores, in which no value may be missing."""
    return (replace(log_likelihood_table(n_states), is_required=True),)


class OwnSolution(NamedTuple):
    scores: Array
    table: Array
    """A row for each row of the values. Those of padding or impossible sequences are undefined."""
    coarse: list[int]
    """The sequences whose logarithms were too large for float64. The caller must redo them."""


class OwnSolver(Solver):
    def run(
        self,
        task: Task,
        sequences: PackedSequences,
        own: OwnChains,
        dtype: Any = None,
        covariates: Input = NO_INPUT,
        transition_offsets: Array | None = None,
    ) -> OwnSolution:
        """Run a task. NaN or +inf raises a ValueError that does not say where it is."""
        inputs = Inputs(as_input(sequences.values), covariates=covariates, own=own)
        pieces = Pieces(sequences.begins, sequences.lengths)
        if transition_offsets is not None:
            pieces = pieces._replace(
                numbers_transitions=True, transition_offsets=transition_offsets
            )
        table, shape = NO_FLOATS, task.shape(*sequences.values.shape)
        if task.result:
            table = new_result(f"the {task.name}", shape, dtype or task.dtype)
        results = new_results(len(sequences), table.reshape(-1))
        if not len(sequences):
            return OwnSolution(results.scores, table, [])
        request = Request(self.own_task(task), sequences, inputs, current_planner())
        self.solve(request, pieces, results, False)
        return OwnSolution(
            results.scores, table, np.flatnonzero(are_coarse(task, results)).tolist()
        )

    def own_task(self, task: Task) -> Task:
        """The task with the stages of this solver."""
        raise NotImplementedError

    def variant(self, semiring: int, lanes: int, whole: bool) -> Variant:
        return super().variant(semiring, lanes, whole)._replace(own=True)


class StepsSolver(OwnSolver):
    """For a matrix at each step, which the engine reads as that transition's covariates."""

    def __init__(self, k: int) -> None:
        super().__init__(VaryingMarkov(np.ones(k), given_scores(k)), lambda plain: score_table(k))

    def own_task(self, task: Task) -> Task:
        return _with_step_matrices(task)


@cache
def _with_step_matrices(task: Task) -> Task:
    def retreat(case: Case) -> Stages:
        xi = [*stages.folded_xi(case), (steps.write_own_xi, None)]
        return task.retreat(case) + xi * (task is EXPECTATIONS)

    return replace(
        task,
        open=lambda case: [(ends.load_ends, case.variant)],
        record=lambda case: [(steps.add_matrix_peaks, case.variant)],
        retreat=retreat,
        can_be_cut=False,
    )


class _OwnMatrices(VaryingMarkov):
    """A chain with the links of one that varies, whose matrices are loaded once for each tile."""

    def __init__(self, k: int) -> None:
        super().__init__(np.ones(k), given_scores(k))
        self.cost = 0.0

    def pack(self, variant: Variant, whole: bool, goes_back: bool, counts: bool) -> Chain:
        packed = super().pack(variant, whole, goes_back, counts)
        own_size = matrices.N_SQUARES * packed.rows**2 * packed.lanes
        return packed._replace(varies=False, maker=MatrixMaker(), own_size=own_size)


class MatricesSolver(OwnSolver):
    """For a matrix for each sequence."""

    def __init__(self, k: int) -> None:
        super().__init__(_OwnMatrices(k), lambda plain: score_table(k))

    def own_task(self, task: Task) -> Task:
        return _with_own_matrices(task)


@cache
def _with_own_matrices(task: Task) -> Task:
    def advance(case: Case) -> Stages:
        noting = [(viterbi.note_predecessors, case.variant)] * task.maximises
        recursion = (matrices.use_forward_matrices, None), (forward.forward, case.variant)
        return [*stages.evidence(case), *recursion, *noting]

    def retreat(case: Case) -> Stages:
        if task.maximises or not task.goes_back:
            return task.retreat(case)
        recursion = (matrices.use_backward_matrices, None), (backward.backward, case.variant)
        xi = [(matrices.sum_own_xi, case.variant)] * (task is EXPECTATIONS)
        return [*recursion, *stages.plain_gamma(case), *stages.write(case), *xi]

    def load(case: Case) -> Stages:
        return [(ends.load_ends, case.variant), (matrices.load_matrices, case.variant)]

    return replace(task, open=load, advance=advance, retreat=retreat, can_be_cut=False)


class GraphsSolver(OwnSolver):
    """For graphs of at most so many states and arcs, and a C-ordered table of floats."""

    def __init__(self, n_states: int, n_arcs: int, dtype: np.dtype[Any]) -> None:
        super().__init__(Markov(np.ones(1), np.ones((1, 1))), lambda plain: score_table(1))
        self._rows = max(n_states + -n_states % graphs.STATES, graphs.STATES)
        self._n_links = min(n_arcs, self._rows * (self._rows // graphs.STATES + 1))
        self._dtype, self._time = dtype, tuning.GRAPH_STATE * n_states + tuning.GRAPH_ARC * n_arcs

    def own_task(self, task: Task) -> Task:
        return _on_graphs(task, self._dtype)

    def cost(self, task: Task, semiring: int) -> Cost:
        slowdown = (1 + task.has_posteriors) * (tuning.LOG_SLOWDOWN if semiring == LOG else 1)
        return Cost(np.inf, tuning.STEP_ALONE + slowdown * self._time)

    def setup(
        self, task: Task, semiring: int, lanes: int, dtype: Any, is_labelled: bool, planner: Planner
    ) -> Setup:
        if (key := (task, semiring, dtype)) not in self._setups:
            rows, case = self._rows, _graph_case(semiring, dtype)
            weights = NO_FLOATS, np.ones(rows), NO_LINKS, NO_LINKS, 0
            own_size = graphs.memory_for(rows, self._n_links)
            packed = Chain(rows, rows, 1, semiring != SCALED, *weights, own_size=own_size)
            # A block has at most LANES steps, so that its shifts need no folding.
            block = min(max(tuning.GRAPH_BLOCK // rows, 2), LANES)
            segment = tuning.SEGMENT_ALONE // (2 * rows)
            spans = Spans(block, segment, segment // tuning.SHORT_SEGMENT, tuning.CACHE_SHARERS)
            emitter = densities.pack(self.describe(False), False)[0]
            self._setups[key] = Setup(packed, emitter, programs.program(task, case), spans, case, 0)
        return self._setups[key]


def _graph_case(semiring: int, dtype: np.dtype[Any]) -> Case:
    variant = Variant(semiring, graphs.STATES, 1, own=True, banded=True)
    return Case(variant, dtype, False, False, False, False, False)


@cache
def _on_graphs(task: Task, dtype: np.dtype[Any]) -> Task:
    def advance(case: Case) -> Stages:
        evidence = (graphs.gather_scores, dtype), (graphs.check_scores, case.variant)
        return [*evidence, (forward.forward, case.variant)]

    def retreat(case: Case) -> Stages:
        if task.maximises or not task.goes_back:
            return task.retreat(case)
        return [*stages.beta(case), *stages.plain_gamma(case), (graphs.write_by_column, case.dtype)]

    def load(case: Case) -> Stages:
        return [(graphs.load_graph, case.variant)]

    return replace(task, open=load, advance=advance, retreat=retreat, can_be_cut=False)


steps_solver = lru_cache(StepsSolver)
matrices_solver = lru_cache(MatricesSolver)
graphs_solver = lru_cache(GraphsSolver)


def every_stage() -> Iterator[tuple]:
    """Yield every stage that such a job can need, so that all can be compiled beforehand."""
    for task in _TASKS:
        for semiring in [MAX] if task.maximises else [SCALED, LOG]:
            for variant in plan.every_variant(semiring):
                case = Case(
                    variant._replace(own=True), task.dtype, False, False, False, True, False
                )
                for own in (_with_own_matrices(task), _with_step_matrices(task)) * variant.varying:
                    yield from chain.from_iterable(own.stage_lists(case))
            results: list[Any] = [task.dtype] if task.maximises else [*_FLOATS]
            for given, wanted in product(_FLOATS, results):
                case = _graph_case(semiring, wanted)
                yield from chain.from_iterable(_on_graphs(task, given).stage_lists(case))
