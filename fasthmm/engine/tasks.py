"""What can be asked of a trellis: a record for each task.

The rest of the engine reads a task's fields, so that a new task needs no new branches there.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from ..kernels.recursions import forward, guard
from ..kernels.recursions.variants import LOG, MAX, SCALED
from . import stages
from .extreme import results
from .stages import Case, Stages

_STATE_AXES = {"states": 1, "pairs": 2, "path": 0, "scores": 0}


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    """One computation on a trellis. Every task also gives the scores, unless it is stepwise."""

    name: str
    result: Literal["states", "pairs", "path", "scores"] | None = None
    """What the table has: K numbers for each step, K x K for each transition, a state for each
    step, or a log-likelihood for each step."""
    _: KW_ONLY

    # The stages. See `Program` for when each list runs.
    open: Callable[[Case], Stages] = stages.nothing
    advance: Callable[[Case], Stages] = stages.alpha
    record: Callable[[Case], Stages] = stages.nothing
    close: Callable[[Case], Stages] = stages.nothing
    retreat: Callable[[Case], Stages] = stages.nothing
    from_wide: results.Writer | None = None
    """Writes the result of a sequence whose logarithms are too large for float64. Only lattices and
    stepwise tasks may leave it as None."""

    # What the engine must know to plan the stages and to guard their results.
    goes_back: bool = False
    """Whether there is a backward pass, in which `retreat` runs."""
    counts: bool = False
    """Whether it adds up expected counts."""
    maximises: bool = False
    """Whether it takes the best path where others sum over the paths."""
    ranks: bool = False
    """Whether it finds the n best paths, so that even a very unlikely state may be in the
    result."""
    has_posteriors: bool = False
    """Whether its stages compute posteriors, from which they estimate how much rounding matters."""
    is_lattice: bool = False
    """Whether its table is log alpha, or if it goes back, log beta. Every entry must then be right,
    however small it is beside the others."""
    can_be_cut: bool = False
    """Whether a piece's results follow from the alpha before it and the beta after it alone."""
    is_stepwise: bool = False
    """Whether steps are independent, so that there is no recursion to guard or to score."""

    # What the callers in inference/ must know.
    uses_end: bool = True
    """Whether the sequences are over, so that the model's probabilities of ending apply."""
    allows_impossible: bool = False
    """Whether its result is defined for a sequence of probability 0."""

    SCORE: ClassVar["Task"]
    STEP_SCORES: ClassVar["Task"]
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

    def __post_init__(self) -> None:
        if self.result not in (None, *_STATE_AXES):
            raise TypeError(f"{self} has the result {self.result!r}, for which there is no table")
        if self.from_wide is None and not (self.is_lattice or self.is_stepwise):
            raise TypeError(f"{self} needs from_wide, for sequences that outgrow a float")
        if self.counts and self.from_wide not in (None, results.posteriors):
            raise TypeError(f"{self} counts, so its table can only be the posteriors")

    @property
    def only_scores(self) -> bool:
        return self.result is None and not (self.goes_back or self.counts)

    def shape(self, n_rows: int, n_states: int) -> tuple[int, ...]:
        """The shape of a table with so many steps, or transitions."""
        return (n_rows,) + (n_states,) * _STATE_AXES[self.result or "states"]

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the table, unless the caller gives one to write into."""
        return np.dtype(np.intp if self.result == "path" else np.float64)

    def first_semiring(self, is_mixing: bool, continues: bool) -> int:
        """Return the semiring to try first.

        Lattices and sequences that continue need every state's value, however small. Unless the
        chain is mixing, only logarithms guarantee that.
        """
        if self.maximises:
            return MAX
        return LOG if (continues or self.is_lattice) and not is_mixing else SCALED

    def stage_lists(self, case: Case) -> tuple[Stages, ...]:
        """Return the five lists of stages, with those of the guard and of scoring added."""
        if self.is_stepwise:
            return [], self.advance(case), [], [], []
        variant, follow, check = case.variant, [], []
        if case.follows_error:
            follow, check = [(guard.follow_error, variant)], [(guard.check_error, variant)]
        elif variant.semiring == SCALED:
            check = [(guard.check_scales, variant)]
        record = [*follow, *self.record(case), (forward.add_log_scales, variant)]
        close = [*check, (forward.close, variant), *self.close(case)]
        return self.open(case), self.advance(case), record, close, self.retreat(case)


Task.SCORE = Task("scores", from_wide=results.nothing, can_be_cut=True, allows_impossible=True)
Task.STEP_SCORES = Task(
    "steps' log-likelihoods",
    "scores",
    record=stages.step_scores,
    close=stages.ending,
    from_wide=results.step_scores,
    can_be_cut=True,
    allows_impossible=True,
)
Task.FILTER = Task(
    "filter",
    "states",
    record=stages.filtered,
    from_wide=results.filtered,
    can_be_cut=True,
    uses_end=False,
)
Task.LOG_ALPHA = Task(
    "log alpha",
    "states",
    record=stages.log_alpha,
    is_lattice=True,
    can_be_cut=True,
    allows_impossible=True,
)
Task.LOG_BETA = Task(
    "log beta",
    "states",
    advance=stages.before_log_beta,
    retreat=stages.log_beta,
    goes_back=True,
    is_lattice=True,
    can_be_cut=True,
    allows_impossible=True,
)
Task.LOG_PREDICTED = Task(
    "predicted states", "states", record=stages.log_predicted, is_lattice=True, uses_end=False
)
Task.POSTERIORS = Task(
    "posteriors",
    "states",
    retreat=stages.posteriors,
    from_wide=results.posteriors,
    goes_back=True,
    has_posteriors=True,
    can_be_cut=True,
)
Task.PAIRS = replace(
    Task.POSTERIORS,
    name="pair posteriors",
    result="pairs",
    retreat=stages.pairs,
    from_wide=results.pairs,
)
Task.COUNTS = replace(
    Task.POSTERIORS, name="counts", result=None, retreat=stages.counts, counts=True
)
Task.POSTERIORS_AND_COUNTS = replace(
    Task.POSTERIORS, retreat=stages.posteriors_and_counts, counts=True
)
Task.VITERBI = Task(
    "path",
    "path",
    advance=stages.delta,
    close=stages.last_state,
    retreat=stages.path,
    from_wide=results.path,
    goes_back=True,
    maximises=True,
    can_be_cut=True,
)
Task.DRAWN_PATHS = Task(
    "drawn paths", retreat=stages.draw, from_wide=results.drawn_paths, goes_back=True
)
Task.BEST_PATHS = Task(
    "best paths",
    retreat=stages.rank,
    from_wide=results.best_paths,
    goes_back=True,
    maximises=True,
    ranks=True,
)
Task.DENSITIES = Task("log-likelihoods", "states", advance=stages.log_densities, is_stepwise=True)
Task.EMISSION_COUNTS = Task(
    "emission counts", advance=stages.emission_counts, counts=True, is_stepwise=True
)
