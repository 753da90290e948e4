"""How often a default `fh.fit` ends more than 2 nats below a fit that starts at the truth."""

import time

import numpy as np
import pytest

import fasthmm as fh
from bench.harness import Table
from tests.fitting.search_problems import PROBLEMS, draw

pytestmark = pytest.mark.filterwarnings("ignore::fasthmm.FitWarning")

MISSES = Table("Fits that end over 2 nats short", unit="%", most=10)
FALSE = Table("Converged fits to which a tighter tol adds over a nat", unit="%", most=0)
TIMES = Table("Mean time of such a fit", unit="ms")

SEEDS = range(3000, 3040)  # The search was tuned on seeds under 3,000.


def trial(problem, seed):
    """The nats that the fit ends short, those that a tighter `tol` gains, and its seconds."""
    truth, x, options = draw(problem, seed)
    labels, began = options.get("labels"), time.perf_counter()
    fit = fh.fit(x, truth.n_states, type(truth.emission), seed=seed, start="free", **options)
    seconds = time.perf_counter() - began
    further = fit.model.fit(x, labels=labels, tol=1e-12, max_iter=150).log_likelihood
    best = truth.fit(x, labels=labels).log_likelihood
    return best - fit.log_likelihood, fit.converged * (further - fit.log_likelihood), seconds


@pytest.mark.parametrize("problem", PROBLEMS)
def test_misses(record, problem):
    trial(problem, 0)  # It may compile.
    shortfalls, gains, seconds = np.transpose([trial(problem, seed) for seed in SEEDS])
    name = problem.__name__.replace("_", " ")
    record(MISSES, name, "missed", 100 * np.mean(shortfalls > 2))
    record(FALSE, name, "false", 100 * np.mean(gains > 1))
    record(TIMES, name, "time", 1e3 * seconds.mean())
