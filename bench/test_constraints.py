"""The time of a fit under constraints, over that of the free fit from the same start."""

import numpy as np
import pytest

import fasthmm as fh
from bench.harness import Table, best_time

FROZEN = Table("Frozen entries: time over the free fit's", most=2)
EQUAL = Table("Equal entries: time over the free fit's", most=2)

STICKY, COUNTS = [[0.9, 0.1], [0.1, 0.9]], fh.Poisson([1, 7])
LINES = fh.Regression([[0, 1], [3, 1]], [1, 2])
DRIVEN = fh.Logistic([[[0, 0], [-2, 0.5]], [[-2, 0.5], [0, 0]]])

CASES = {
    "a rate": (STICKY, COUNTS, None, {"frozen": {"rates": [True, False]}}),
    "a mean": (STICKY, fh.Gaussian([0, 3], [1, 2]), None, {"frozen": {"means": [True, False]}}),
    "variances": (STICKY, fh.Gaussian([0, 3], [1, 1]), None, {"equal": {"covariances": 1}}),
    "self-transitions": (STICKY, COUNTS, None, {"equal": {"transitions": np.eye(2)}}),
    "with a stationary start": (STICKY, COUNTS, None, {"equal": {"transitions": np.eye(2)}}),
    "slopes": (STICKY, LINES, "regressors", {"equal": {"coefficients": [0, 1]}}),
    "logistic slopes": (DRIVEN, COUNTS, "covariates", {"equal": {"transitions": [0, 1]}}),
}


@pytest.mark.parametrize("n_sequences", [1, 40, 1000])
@pytest.mark.parametrize("case", CASES)
def test_beside_the_free_fit(record, case, n_sequences):
    transitions, emission, role, options = CASES[case]
    start = "stationary" if "stationary" in case else [0.5, 0.5]
    model, lengths = fh.HMM(start, transitions, emission), [500] * n_sequences
    inputs = {role: np.random.default_rng(0).normal(size=sum(lengths))} if role else {}
    x = np.concatenate(model.sample(lengths, seed=1, **inputs).observations)
    data = fh.Sequences(x, lengths, **inputs)

    free_time, free = best_time(lambda: model.fit(data), rounds=4)
    time, fit = best_time(lambda: model.fit(data, **options), rounds=4)
    assert fit.converged and fit.log_likelihood <= free.log_likelihood + 0.01
    table = FROZEN if "frozen" in options else EQUAL
    record(table, case, f"{sum(lengths):,} steps", time / free_time)
