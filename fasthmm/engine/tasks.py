"""What can be asked of a trellis: a record for each task."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, product
from typing import Any, ClassVar, Literal

import numpy as np

from ..kernels.machine.jit import Callback
from ..kernels.recursions import forward, guard
from ..kernels.recursions.variants import LOG, MAX, SCALED
from . import stages
from .plan import every_variant
from .stages import Case, Stages


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    """What is wanted beside the scores. See `Program` for when each list of stages runs."""

    name: str
    result: Literal["states", "pairs", "path"] | None = None
    """What the table has: K numbers for each step, K x K for each move, or a state a step."""
    advance: Callable[[Case], Stages] = stages.alpha
    record: Callable[[Case], Stages] = stages.nothing
    close: Callable[[Case], Stages] = stages.nothing
    retreat: Callable[[Case], Stages] = stages.nothing
    goes_back: bool = False
    counts: bool = False
    maximises: bool = False
    is_lattice: bool = False
    """Whether every entry must be right, however small beside the others."""
    can_be_cut: bool = False
    is_stepwise: bool = False
    """Whether steps are independent, so that there is no recursion to guard or to score."""

    SCORE: ClassVar["Task"]
    FILTER: ClassVar["Task"]
    LOG_ALPHA: ClassVar["Task"]
    LOG_BETA: ClassVar["Task"]
    LOG_PREDICTED: ClassVar["Task"]
    """For a semi-Markov chain, log P(state | earlier steps) plus a constant for each step."""
    POSTERIORS: ClassVar["Task"]
    PAIRS: ClassVar["Task"]
    COUNTS: ClassVar["Task"]
    POSTERIORS_AND_COUNTS: ClassVar["Task"]
    VITERBI: ClassVar["Task"]
    DRAWN_PATHS: ClassVar["Task"]
    BEST_PATHS: ClassVar["Task"]
    DENSITIES: ClassVar["Task"]
    """The table of log-likelihoods alone."""
    EMISSION_COUNTS: ClassVar["Task"]
    """The emission's sums under given posteriors."""

    def __repr__(self) -> str:
        return f"Task({self.name!r})"

    def __or__(self, other: "Task") -> "Task":
        if {self, other} != {Task.POSTERIORS, Task.COUNTS}:
            raise ValueError(f"only posteriors and counts can be joined, not {self} and {other}")
        return Task.POSTERIORS_AND_COUNTS

    def first_semiring(self, is_mixing: bool, continues: bool) -> int:
        """The one to try first. Unless a chain mixes, only logarithms keep every state's value."""
        if self.maximises:
            return MAX
        return LOG if (continues or self.is_lattice) and not is_mixing else SCALED

    def stage_lists(self, case: Case) -> tuple[Stages, Stages, Stages, Stages]:
        if self.is_stepwise:
            return self.advance(case), [], [], []
        variant, follow, judge = case.variant, [], []
        if case.follows_error:
            follow, judge = [(guard.follow_error, variant)], [(guard.judge_error, variant)]
        elif variant.semiring == SCALED:
            judge = [(guard.judge_scales, variant)]
        record = [*follow, *self.record(case), (forward.tally, variant)]
        close = [*judge, (forward.close, variant), *self.close(case)]
        return self.advance(case), record, close, self.retreat(case)


Task.SCORE = Task("scores", can_be_cut=True)
Task.FILTER = Task("filter", "states", record=stages.filtered, can_be_cut=True)
Task.LOG_ALPHA = Task(
    "log alpha", "states", record=stages.log_alpha, is_lattice=True, can_be_cut=True
)
Task.LOG_BETA = Task(
    "log beta",
    "states",
    stages.before_log_beta,
    retreat=stages.log_beta,
    goes_back=True,
    is_lattice=True,
    can_be_cut=True,
)
Task.LOG_PREDICTED = Task(
    "predicted states", "states", record=stages.log_predicted, is_lattice=True
)
Task.POSTERIORS = Task(
    "posteriors", "states", retreat=stages.posteriors, goes_back=True, can_be_cut=True
)
Task.PAIRS = Task("pair posteriors", "pairs", retreat=stages.pairs, goes_back=True, can_be_cut=True)
Task.COUNTS = Task("counts", retreat=stages.counts, goes_back=True, counts=True, can_be_cut=True)
Task.POSTERIORS_AND_COUNTS = Task(
    "posteriors",
    "states",
    retreat=stages.posteriors_and_counts,
    goes_back=True,
    counts=True,
    can_be_cut=True,
)
Task.VITERBI = Task(
    "path",
    "path",
    stages.delta,
    close=stages.last_state,
    retreat=stages.path,
    goes_back=True,
    maximises=True,
    can_be_cut=True,
)
Task.DRAWN_PATHS = Task("drawn paths", retreat=stages.draw, goes_back=True)
Task.BEST_PATHS = Task("best paths", retreat=stages.rank, goes_back=True, maximises=True)
Task.DENSITIES = Task("log-likelihoods", "states", stages.log_densities, is_stepwise=True)
Task.EMISSION_COUNTS = Task(
    "emission counts", advance=stages.emission_counts, counts=True, is_stepwise=True
)


def every_stage() -> Iterator[tuple[Callback, Any]]:
    """Each stage that a call can need, many times over."""
    for task in (value for value in vars(Task).values() if isinstance(value, Task)):
        semirings = [MAX] if task.maximises else [SCALED, LOG] + [MAX] * (task is Task.SCORE)
        dtypes = map(np.dtype, "bBhHiIqQ" if task.result == "path" else "df")
        variants = chain.from_iterable(map(every_variant, semirings))
        for variant, dtype, *flags in product(variants, dtypes, *[(False, True)] * 5):
            case = Case(variant, dtype, *flags)
            yield from chain.from_iterable(task.stage_lists(case))
            if task is Task.PAIRS and not (variant.varying or variant.pooled):
                yield from chain.from_iterable(task.stage_lists(case._replace(is_listed=True)))
    yield from stages.TRANSFERS
