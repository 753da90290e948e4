"""Ragged batches whose lengths reach every branch of the sort. CI adds bounds checks."""

import numpy as np
import pytest

import fasthmm as fh

PROBS = np.array([0.2, 0.3, 0.5])
EDGES = [0, 1, 255, 256, 257, 511, 512]


@pytest.mark.parametrize("dtype", [np.int64, np.int32])
@pytest.mark.parametrize(
    "lengths",
    [
        [0, 0, 0],
        [0, 3],
        EDGES * 40,
        [*EDGES, 65_535, 65_536, 70_000],
        [*range(256)] * 17,  # more than two windows of short sequences
        [1, 2] * 1024,
        [*range(256, 900)],
    ],
    ids=lambda lengths: f"{len(lengths)} up to {max(lengths)}",
)
def test_every_sequence_gets_its_own_score(rng, lengths, dtype):
    lengths = rng.permutation(lengths).astype(dtype)
    x = rng.integers(3, size=lengths.sum(), dtype=dtype)
    model = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Categorical([PROBS, PROBS]))
    expected = [np.log(PROBS[part]).sum() for part in np.split(x, lengths.cumsum()[:-1])]
    assert model.log_likelihood(x, lengths) == pytest.approx(expected, rel=1e-10)
