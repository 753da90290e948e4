"""What standard errors cost, and how often their intervals cover the truth."""

import numpy as np
import pytest
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

import fasthmm as fh
from bench.harness import Contender, Table, best_time
from bench.problems import REAL

OVER_FIT = Table("Time of standard errors, over that of the default fit", most=1)
STATSMODELS = Table("Standard errors on 100,000 steps: speed over statsmodels", least=30)
COVERAGE = Table(
    "Of 1,000 data sets, the 95% intervals that cover the truth", "%", least=93, most=97
)

STICKY = [[0.9, 0.1], [0.2, 0.8]]


@pytest.mark.parametrize(
    "name", ["earthquakes, K=3", "response times, K=2", "S&P 500, K=3", "English, K=2"]
)
def test_beside_the_fit(record, name):
    x, (_, k, family, _) = REAL[name].load(), REAL[name]
    fitting, fit = best_time(lambda: fh.fit(x, k, family, seed=0), rounds=3)
    record(OVER_FIT, name, "time", best_time(lambda: fit.uncertainty(x), rounds=3)[0] / fitting)


def test_beside_statsmodels(race):
    truth = fh.HMM("stationary", STICKY, fh.Gaussian([0, 3], [1, 2]))
    x = truth.sample(100_000, seed=0).observations[:, 0]
    fit = truth.fit(x)
    model, peer = fit.model, MarkovRegression(x, 2, switching_variance=True)
    estimates = np.r_[
        model.transitions[:, 0], model.emission.means[:, 0], model.emission.covariances[:, 0]
    ]
    errors = fit.uncertainty(x).standard_errors
    ours = np.r_[errors["transitions"][:, 0], errors["means"][:, 0], errors["covariances"][:, 0]]

    def check(theirs):
        assert np.allclose(theirs, ours, rtol=1e-3)

    contender = Contender(
        lambda: np.sqrt(np.linalg.inv(-peer.hessian(estimates)).diagonal()), check
    )
    race("Gaussian, K=2", "speed", lambda: fit.uncertainty(x), {STATSMODELS: contender})


@pytest.mark.parametrize("emission", [fh.Gaussian([0, 3], [1, 2]), fh.Poisson([2, 7])])
def test_coverage(record, emission):
    truth, covered = fh.HMM([0.5, 0.5], STICKY, emission), {}
    values = {"transitions": truth.transitions, **emission._parameter_values()}
    for x in truth.sample([1000] * 1000, seed=0).observations:
        intervals = truth.fit(x).uncertainty(x).intervals()
        for name, value in values.items():
            low, high = intervals[name]
            covered[name] = covered.get(name, 0) + ((low < value) & (value < high))[:, 0]
    for name, counts in covered.items():
        for state, count in enumerate(counts):
            record(COVERAGE, f"{type(emission).__name__} {name}", f"state {state}", count / 10)
