"""The arithmetic of the benchmarks' simulation of many cores."""

import os

import numpy as np
import pytest

if os.name != "posix":
    pytest.skip("the simulation reads a POSIX clock", allow_module_level=True)

from bench.replay import WAKING, Recording, Sweep, sweeps_in


@pytest.mark.parametrize(("workers", "longest"), [(1, 10), (2, 6), (3, 5), (64, 4)])
def test_each_share_goes_to_the_first_free_worker(workers, longest):
    recording = Recording(100, [Sweep(0.5, np.array([1, 2, 3, 4]))] * 2)
    assert recording.time_on(workers) == pytest.approx(100 + 2 * (0.5 + longest + WAKING))


def test_only_the_odd_rounds_of_a_cut_job_are_sweeps():
    log = [
        (0, 0, 0),
        (1, 1, 0),
        (2, 1, 1),
        (6, 1, 3),
        (7, 2, 3),
        (9, 3, 0),
        (10, 3, 1),
        (15, -1, 0),
    ]
    first, second = sweeps_in(np.array(log, float), is_cut=True)
    assert (first.set_up, first.shares.tolist()) == (1, [2, 2, 1])
    assert (second.set_up, second.shares.tolist()) == (1, [5])
