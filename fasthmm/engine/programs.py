"""Which stages make up each task."""

from enum import IntFlag, auto
from functools import cache
from typing import Any

import numpy as np

from ..kernels import backward, drawing, forward, guard, moves, observe, ranking, viterbi, writing
from ..kernels.ways import LOG, MAX, SCALED, Way


class Task(IntFlag):
    """What is wanted beside the log-likelihoods. POSTERIORS and COUNTS may be joined with `|`."""

    SCORE = 0
    FILTER = auto()
    LOG_ALPHA = auto()
    LOG_BETA = auto()
    POSTERIORS = auto()
    PAIRS = auto()
    COUNTS = auto()
    VITERBI = auto()
    DRAWN_PATHS = auto()
    """See kernels/drawing.py."""
    BEST_PATHS = auto()
    """See kernels/ranking.py."""
    DENSITIES = auto()
    """The table of log-likelihoods alone, with no recursion."""
    EMISSION_COUNTS = auto()
    """The emission's sums under given posteriors, with no recursion."""


GOING_BACK = frozenset(
    {Task.LOG_BETA, Task.POSTERIORS, Task.PAIRS, Task.COUNTS, Task.VITERBI}
    | {Task.POSTERIORS | Task.COUNTS, Task.DRAWN_PATHS, Task.BEST_PATHS}
)
COUNTING = frozenset({Task.COUNTS, Task.POSTERIORS | Task.COUNTS, Task.EMISSION_COUNTS})
LATTICES = frozenset({Task.LOG_ALPHA, Task.LOG_BETA})
STEPWISE = frozenset({Task.DENSITIES, Task.EMISSION_COUNTS})
MAXIMISING = frozenset({Task.VITERBI, Task.BEST_PATHS})


def first_algebra(task: Task, is_mixing: bool, continues: bool) -> int:
    """The one to try first. Unless a chain mixes, only logarithms keep every state's own value."""
    if task in MAXIMISING:
        return MAX
    return SCALED if is_mixing or not (continues or task in LATTICES) else LOG


def _advance(task: Task, way: Way, is_shifted: bool, labelled: bool) -> list[int]:
    stages = [observe.read_features.address(), observe.fill_frames.address()]
    if labelled:
        stages.append(observe.apply_labels.address())
    if is_shifted:
        stages.append(observe.shift_frames.address())
    if way.lanes == 1:
        stages.append(observe.unfold.address())
    if way.varying:
        stages.append(moves.stage_into.address())
    if task == Task.LOG_BETA and way.algebra == LOG:
        return [*stages, writing.skip_forward.address(way)]
    return [*stages, forward.forward.address(way)]


def _record(task: Task, way: Way, follows_error: bool) -> list[int]:
    stages = []
    if follows_error:
        stages.append(guard.follow_error.address(way))
        if task == Task.FILTER:
            stages.append(guard.judge_each_step.address(way))
    if task in (Task.FILTER, Task.LOG_ALPHA):
        take = writing.take_filtered if task == Task.FILTER else writing.take_log_alpha
        stages += [take.address(way), writing.write_gamma.address()]
    return [*stages, forward.tally.address(way)]


def _close(task: Task, way: Way, follows_error: bool) -> list[int]:
    stages = []
    if way.algebra == SCALED:
        stages.append((guard.judge_error if follows_error else guard.judge_scales).address(way))
    stages.append(forward.close.address(way))
    return [*stages, viterbi.choose_last.address()] if task == Task.VITERBI else stages


def _retreat(task: Task, way: Way, is_dense: bool) -> list[int]:
    if task not in GOING_BACK:
        return []
    if task == Task.DRAWN_PATHS and way.algebra == SCALED and is_dense and not way.varying:
        return [drawing.draw_dense.address(way)]
    if task in (Task.DRAWN_PATHS, Task.BEST_PATHS):
        stages = [moves.stage_into.address()] if way.varying else []
        return [*stages, (drawing.draw if task == Task.DRAWN_PATHS else ranking.rank).address(way)]
    if task == Task.VITERBI and way.varying and way.lanes > 1:
        return [moves.backtrack.address(), viterbi.write_path.address()]
    stages = [moves.stage_back.address()] if way.varying else []
    if task == Task.VITERBI:
        if is_dense and way.lanes > 1 and not way.varying:
            return [viterbi.backtrack_dense.address(), viterbi.write_path.address()]
        return [*stages, viterbi.backtrack.address(way), viterbi.write_path.address()]

    if task == Task.LOG_BETA and way.algebra == SCALED:  # in logarithms, alpha is one already
        stages.append(writing.forget_alpha.address(way))
    stages.append(backward.backward.address(way))
    if task == Task.LOG_BETA:
        return [*stages, writing.take_log_beta.address(way), writing.write_gamma.address()]
    if way.algebra == LOG:
        stages.append(backward.leave_log_space.address(way))
    if task == Task.PAIRS:
        stages += [moves.stage_into.address()] if way.varying else []
        return [*stages, writing.write_pairs.address(way)]
    if Task.POSTERIORS in task:
        stages.append(writing.write_gamma.address())
    if Task.COUNTS in task:
        stages += [backward.count_ends.address(way), backward.count_links.address(way)]
        stages += [observe.fold.address()] if way.lanes == 1 else []
        stages.append(observe.count_emissions.address())
    return stages


@cache
def program(
    task: Task, way: Way, is_plain: bool, labelled: bool, is_mixing: bool, is_dense: bool
) -> tuple[Any, ...]:
    """A `Program` but for its sizes. A stage is compiled when it is first named here."""
    is_shifted = way.algebra == SCALED and not is_plain
    if task in STEPWISE:
        counting = observe.read_posteriors, observe.count_emissions
        rest = counting if task in COUNTING else (observe.fill_frames, writing.write_frames)
        lists = [[stage.address() for stage in (observe.read_features, *rest)], [], [], []]
    else:
        follows_error = way.algebra == SCALED and not is_mixing
        lists = [
            _advance(task, way, is_shifted, labelled),
            _record(task, way, follows_error),
            _close(task, way, follows_error),
            _retreat(task, way, is_dense),
        ]
    keeps = task in GOING_BACK and task not in MAXIMISING, task in COUNTING
    return *(np.array(addresses, np.intp) for addresses in lists), is_shifted, *keeps
