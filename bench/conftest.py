import functools

import pytest

from bench import harness


def pytest_addoption(parser):
    parser.addoption("--every-cell", action="store_true", help="time whole grids, not samples")


@pytest.fixture
def record(request):
    """`record(table, row, column, value)` sets one cell of this suite's results."""
    return functools.partial(harness.save, request.path.stem.removeprefix("test_"))


@pytest.fixture
def race(benchmark, record):
    """`race(row, column, ours, {table: contender})` times our call and then each contender's.

    It checks their answers, records in each table how many times longer its contender took, and
    returns our seconds and {table: their seconds}, scaled to the whole of the work.
    """

    def race(row, column, ours, contenders):
        ours()  # it may compile or load kernels
        once, _ = harness.best_time(ours, budget=0)
        benchmark.pedantic(ours, rounds=min(max(3, int(0.1 / once)), 2000))
        seconds, theirs = benchmark.stats.stats.min, {}
        for table, (call, check, share) in contenders.items():
            taken, answer = harness.best_time(call, rounds=2)  # the first may compile
            check(answer)
            theirs[table] = benchmark.extra_info[table.title] = taken / share
            record(table, row, column, theirs[table] / seconds, share)
        return seconds, theirs

    return race
