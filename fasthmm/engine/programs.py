"""A task's stages as addresses, for a sweep and for the rounds that cut it."""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import chain, product
from typing import Any

import numpy as np

from ..data.checks import Array
from ..kernels.cutting import solve, transfers, warm_ups
from ..kernels.driver.job import (
    ALPHA_LATTICE,
    BETA_LATTICE,
    NO_LATTICE,
    NO_PROGRAM,
    Cutting,
    Program,
)
from ..kernels.driver.sweep import work
from ..kernels.machine.jit import Callback
from ..kernels.recursions import forward
from ..kernels.recursions.variants import LOG, MAX, SCALED
from . import stages, tuning
from .plan import PieceRule, every_variant
from .stages import Case, Stages
from .tasks import Task


def addresses(*lists: Stages) -> list[Array]:
    """Return an array of kernel addresses for each list, compiling any stage that is new."""
    return [
        np.array([kernel.address(variant) for kernel, variant in listed], np.intp)
        for listed in lists
    ]


@cache
def program(task: Task, case: Case) -> Program:
    first, advance, record, close, retreat = addresses(*task.stage_lists(case))
    return Program(
        advance,
        record,
        close,
        retreat,
        goes_back=task.goes_back,
        counts=task.counts,
        is_shifted=case.is_shifted,
        keeps_likelihoods=task.goes_back and (case.variant.varying or not task.maximises),
        open=first,
    )


@cache
def _warm_ups(task: Task, case: Case) -> tuple[Program, Program]:
    """Return the programs of alpha's and beta's warm-ups, without the task's other stages."""
    whole, closing = program(task, case), [(forward.close, case.variant), *task.close(case)]
    way_back = stages.backtrack(case) if task.maximises else stages.beta(case)
    (advance,) = addresses(stages.alpha(case))
    alpha = NO_PROGRAM._replace(advance=advance, is_shifted=whole.is_shifted)
    if not task.goes_back:
        return alpha, NO_PROGRAM
    record, close, retreat = addresses([], closing, way_back)
    return alpha, whole._replace(record=record, close=close, retreat=retreat, counts=False)


@cache
def _transfers(case: Case, n_states: int) -> Program:
    """Return the program that makes transfer matrices, by running `forward` from each state."""
    enter, keep, report = stages.TRANSFERS
    *evidence, recursion = stages.alpha(case)
    advance, close = addresses(evidence + [enter, recursion, keep] * n_states, [report])
    return NO_PROGRAM._replace(
        advance=advance, close=close, is_shifted=case.is_shifted, makes_transfers=True
    )


@lru_cache(256)
def cutting(task: Task, case: Case, n_states: int, guess: str, rule: PieceRule) -> Cutting:
    """Return a `Cutting` with every field set except those that differ from call to call."""
    guesser = warm_ups.warm_up if guess == "warm-ups" else transfers.multiply
    if guess == "warm-ups":
        guess_alpha, guess_beta = _warm_ups(task, case)
    else:
        guess_alpha, guess_beta = _transfers(case, n_states), NO_PROGRAM
    lattice = BETA_LATTICE if task.goes_back else ALPHA_LATTICE
    return Cutting(
        solve=solve.solve.address(),
        guess=guesser.address(),
        work=work.address(),
        shift=solve.shift.address() if task.is_lattice else 0,
        guess_alpha=guess_alpha,
        guess_beta=guess_beta,
        maximises=task.maximises,
        lattice=lattice if task.is_lattice else NO_LATTICE,
        warm_ups_a_piece=tuning.WARM_UPS_A_PIECE,
        most_reruns=tuning.MOST_RERUNS,
        **rule._asdict(),
    )


def every_stage() -> Iterator[tuple[Callback, Any]]:
    """Yield every stage that a call can need, with duplicates."""
    for task in (value for value in vars(Task).values() if isinstance(value, Task)):
        semirings = [MAX] if task.maximises else [SCALED, LOG] + [MAX] * task.only_scores
        dtypes = map(np.dtype, "bBhHiIqQ" if task.result == "path" else "df")
        variants = chain.from_iterable(map(every_variant, semirings))
        for variant, dtype, *flags in product(variants, dtypes, *[(False, True)] * 5):
            case = Case(variant, dtype, *flags)
            yield from chain.from_iterable(task.stage_lists(case))
            yield from stages.evidence(case._replace(copies_rows=True))
            if task.result == "pairs" and not (variant.varying or variant.pooled):
                yield from chain.from_iterable(task.stage_lists(case._replace(is_listed=True)))
    yield from stages.TRANSFERS
