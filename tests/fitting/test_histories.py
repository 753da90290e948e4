"""Fits repeat the histories in histories.json, which M-steps written in NumPy gave."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from tests.fitting.problems import PROBLEMS, histories

RECORDED = json.loads(Path(__file__).with_name("histories.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_fit_repeats_its_recorded_history(name):
    found, recorded = histories(name), RECORDED[name]
    assert_allclose(found["plain"], recorded["plain"], rtol=1e-11)
    # Quasi-Newton steps magnify rounding, so a long fit may come to its maximum by another path.
    assert_allclose(found["accelerated"][:12], recorded["accelerated"][:12], rtol=1e-8)
    assert found["accelerated"][-1] == pytest.approx(recorded["accelerated"][-1], abs=1e-4)
    assert len(found["accelerated"]) <= 1.25 * len(recorded["accelerated"]) + 1
