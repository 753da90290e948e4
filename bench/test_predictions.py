"""Pseudo-residuals and predictive quantiles, beside the posteriors of the same data."""

import numpy as np
import pytest

import fasthmm as fh
from bench.harness import Table, best_time

RESIDUALS = Table("residuals on 200,000 steps: time over that of posteriors", most=20)
QUANTILES = Table("predictive().quantile on 200,000 steps: time over that of posteriors", most=100)

EMISSIONS = [
    fh.Gaussian([-1, 1, 4], [2, 0.5, 1]),
    fh.StudentT([0, 0, 1], [1, 3, 2], [3, 6, 10]),
    fh.Poisson([1, 6, 15]),
    fh.NegativeBinomial([3, 12, 50], [2, 5, 8]),
    fh.Gamma([2, 6, 30], [2, 3, 10]),
    fh.VonMises([0, 2, -2], [5, 1, 0.3]),
]


@pytest.mark.parametrize("emission", EMISSIONS, ids=lambda emission: type(emission).__name__)
def test_predictions(record, emission):
    model = fh.HMM(np.full(3, 1 / 3), 0.85 * np.eye(3) + 0.05, emission)
    x = model.sample(200_000, seed=0).observations

    def seconds(call):
        return best_time(call, rounds=3)[0]

    row, unit = type(emission).__name__, seconds(lambda: model.posteriors(x))
    record(RESIDUALS, row, "time", seconds(lambda: model.residuals(x, seed=0)) / unit)
    record(QUANTILES, row, "time", seconds(lambda: model.predictive(x).quantile(0.01)) / unit)
