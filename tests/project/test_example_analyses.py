"""The examples that go from data to a checked model."""

import pytest

from tests.project.test_examples import figures
from tests.support import shared_data


def test_online_em_comes_near_the_truth(run):
    output = run("online")
    ours, truth = figures(r": (-[\d.]+)\n", output)
    assert ours > truth - 5


def test_tracks(run, tmp_path):
    pytest.importorskip("matplotlib")
    output = run("tracks", "--plot", tmp_path / "residuals.png")
    ((low,), (high,)) = (
        figures(p, output)
        for p in (r"exploring: step_km mean.* (\S+) to", r"exploring: step_km mean.* to (\S+)")
    )
    assert low < 3 < high and (tmp_path / "residuals.png").exists()


def test_the_elk_reach_the_published_optimum(run):
    (reached,) = figures(r"Log-likelihood +(-[\d,.]+\d)", run("tracks", shared_data("elk/elk.csv")))
    assert reached > -1887.4456 - 1  # what a smoothed start may cost


def test_the_one_percent_quantile_is_breached_at_about_its_rate(run):
    output = run("risk")
    assert 0.5 < figures(r"Breached on ([\d.]+)%", output)[0] < 1.6
    assert "turbulent" in output and figures(r"quantile: (-[\d.]+)%", output)[0] < -1
