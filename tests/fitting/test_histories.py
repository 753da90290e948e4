"""Fits repeat the histories in histories.json, which M-steps written in NumPy gave."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.fitting.problems import PROBLEMS, histories, problem
from tests.support import ROOT

RECORDED = json.loads(Path(__file__).with_name("histories.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_fit_repeats_its_recorded_history(name):
    found, recorded = histories(name), RECORDED[name]
    assert_allclose(found["plain"], recorded["plain"], rtol=1e-11)
    # Quasi-Newton steps magnify rounding, so a long fit may come to its maximum by another path.
    assert_allclose(found["accelerated"][:12], recorded["accelerated"][:12], rtol=1e-8)
    assert found["accelerated"][-1] == pytest.approx(recorded["accelerated"][-1], abs=1e-4)
    assert len(found["accelerated"]) <= 1.25 * len(recorded["accelerated"]) + 1


def test_a_numerical_update_is_a_whole_m_step():
    """A fit takes one Newton step in each iteration, but `update` goes on to the maximum."""
    model, x, _ = problem(**PROBLEMS["a user's family"])
    for recorded in RECORDED["a user's family"]["exact"]:
        statistics = model.statistics(x)
        assert statistics.log_likelihood == pytest.approx(recorded, rel=1e-8)
        model = model.update(statistics)


@pytest.mark.parametrize("name", ["StayOrJump", "VonMises", "Logistic"])
def test_a_checkpoint_of_version_0_2_resumes(name, tmp_path):
    """Each was written after six iterations."""
    path = shutil.copy(ROOT / "tests" / "format2" / f"checkpoint_{name}.npz", tmp_path)
    model, x, _ = problem(**PROBLEMS[name])
    with np.load(path) as file:
        earlier = file["fit.history"]
    resumed = model.fit(x, checkpoint=path)
    assert_allclose(resumed.history[: len(earlier)], earlier, rtol=1e-12)
    assert resumed.converged
    assert resumed.history[-1] == pytest.approx(RECORDED[name]["accelerated"][-1], abs=1e-4)
