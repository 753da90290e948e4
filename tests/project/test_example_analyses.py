"""The examples that go from data to a checked model."""

import numpy as np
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
    output = run("regimes", "--heavy-tails")
    assert 0.5 < figures(r"Out of sample, ([\d.]+)%", output)[0] < 1.6
    assert figures(r"scale ([\d.]+)", output) == pytest.approx([0.6, 1.5], abs=0.1)
    assert "turbulent" in output and figures(r"risk\): (-[\d.]+)%", output)[0] < -1


def test_the_backtest_leaves_out_missing_returns(run, tmp_path, rng):
    prices = 100 * np.exp(
        (rng.normal(size=601) * np.resize([0.01] * 50 + [0.04] * 50, 601)).cumsum()
    )
    prices[550] = np.nan
    rows = zip(np.datetime64("2020-01-01") + np.arange(601), prices)
    (tmp_path / "prices").write_text("date,close\n" + "".join(f"{d},{p}\n" for d, p in rows))
    assert "of 98 returns" in run("regimes", tmp_path / "prices")
