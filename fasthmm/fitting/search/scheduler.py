"""Running any number of searches together.

A search is a generator. It yields a `Round` of guesses to try, and is sent the result. Compatible
rounds of different searches run in one optimiser, which fills the SIMD lanes and the cores. No
result depends on the other rounds in that optimiser.
"""

from collections import defaultdict
from collections.abc import Generator, Hashable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ...data.checks import Array
from ...transitions.exact_times import allowing_ambiguity
from ..optimiser import Optimiser
from .halving import SETTINGS, HalvingResult, halve
from .problem import Problem
from .starting_rows import starting_rows

_ERRORS = ValueError, ArithmeticError


class Round(NamedTuple):
    """A request to start a candidate from each guess of the states, and halve down to `keep`."""

    problem: Problem
    guesses: list[Array]
    limits: tuple[int, ...]
    """The iterations after which the candidates are halved."""
    keep: int
    goal: float = -np.inf
    """The score to beat. A candidate that is unlikely to reach it gets no more iterations."""
    pooling: float = 1.0
    """See `Problem.start`."""


T = TypeVar("T")


def run_together(searches: Sequence[Generator[Round, HalvingResult, T]]) -> list[T | Exception]:
    """The result of each search, or the error that ended it."""
    results: dict[int, T | Exception] = {}
    answers: dict[int, HalvingResult | Exception | None] = dict.fromkeys(range(len(searches)))
    # As a decorator, this would add a frame of contextlib, at which warnings would then point.
    with allowing_ambiguity():
        while answers:
            alike: dict[Hashable, dict[int, Round]] = defaultdict(dict)
            for n, answer in answers.items():
                try:
                    if isinstance(answer, Exception):
                        raise answer
                    own = next(searches[n]) if answer is None else searches[n].send(answer)
                    settings = len(own.guesses), own.limits, own.keep, own.pooling
                    alike[own.problem.form or n, settings][n] = own
                except StopIteration as stop:
                    results[n] = stop.value
                except _ERRORS as error:
                    results[n] = error
            answers = {}
            for rounds in alike.values():
                answers |= zip(rounds, _run(list(rounds.values())))
    return [results[n] for n in range(len(searches))]


def _run(rounds: list[Round]) -> Sequence[HalvingResult | Exception]:
    """Run compatible rounds in one optimiser. If that raises, each round is run again alone."""
    problem, guesses, limits, keep, _, pooling = rounds[0]
    try:
        if problem.form:
            each = [own.problem for own in rounds]
            rows = starting_rows(each, [own.guesses for own in rounds], pooling)
            series = np.repeat([own.number for own in each], len(guesses))
            optimiser = Optimiser(
                [problem.template], problem.data, problem.m_step, SETTINGS, series, rows
            )
        else:
            optimiser = problem.optimiser([problem.start(states, pooling) for states in guesses])
        optimiser.errors = {} if rounds[1:] else None
        goals = [own.goal for own in rounds]
        results = halve(optimiser, goals, limits, keep, problem.outliers, problem.watch)
    except _ERRORS as error:
        return [_run([own])[0] for own in rounds] if rounds[1:] else [error]
    errors = reversed((optimiser.errors or {}).items())  # The first error of a series is kept.
    failed = {n // len(guesses): error for n, error in errors}
    return [failed.get(n, result) for n, result in enumerate(results)]
