"""Timing, and the saved figures from which `bench.report` prints its tables.

A suite is a file `test_<suite>.py`. It declares `Table`s and fills their cells through the
fixtures `race` and `record` of conftest.py.
"""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from llvmlite.binding import get_host_cpu_features

AVX512 = get_host_cpu_features().get("avx512f", False)
RESULTS = Path(__file__).with_name("results")


class Table(NamedTuple):
    """A table of figures, and the targets that they must meet."""

    title: str
    unit: str = "x"
    mean: float | None = None  # the least geometric mean
    least: float | None = None  # the least value of any cell
    most: float | None = None  # the greatest value of any cell


class Contender(NamedTuple):
    """A peer's call. It does `share` of our work, and `check` asserts that its answer is ours."""

    call: Callable[[], object]
    check: Callable[[object], None]
    share: float = 1.0


def wait_until_idle():
    """Thread pools spin for a while after their work, at the cost of whoever is timed next."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


def best_time(call, rounds=1, budget=0.1):
    """The least time of at least `rounds` calls, more until `budget` is spent, and the answer."""
    wait_until_idle()
    times, deadline = [], time.perf_counter() + budget
    while len(times) < rounds or time.perf_counter() < deadline:
        answer = None  # frees the last one
        began = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - began)
    return min(times), answer


def load(suite):
    """{title: {"table": its fields, "rows": {row: {column: [value, share]}}}}"""
    path = RESULTS / f"{suite}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def save(suite, table, row, column, value, share=1.0):
    """Set one cell and keep the rest, so that a suite can be run a part at a time."""
    tables = load(suite)
    entry = tables.setdefault(table.title, {"rows": {}})
    entry["table"] = table._asdict()
    entry["rows"].setdefault(row, {})[column] = [float(value), float(share)]
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{suite}.json").write_text(json.dumps(tables))
