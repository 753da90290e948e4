"""The k-means kernel against Lloyd's iteration in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fasthmm.fitting.clusters import Points


@pytest.mark.parametrize("steps", [0, 1, 2])
def test_each_step_is_lloyds(rng, steps):
    x, uniforms = rng.normal(size=(203, 3)), rng.random((4, 2))
    before, after = (Points(x).kmeans(7, uniforms, n) for n in (steps, steps + 1))
    distances = ((x[:, None] - before.centres) ** 2).sum(2)
    assert before.is_clear
    assert (before.labels == distances.argmin(1)).all()
    assert_allclose(before.inertia, distances.min(1).sum())
    assert_allclose(after.centres, [x[before.labels == k].mean(0) for k in range(5)])


def test_too_few_distinct_points_still_give_centres(rng):
    found = Points(np.tile([[0.0], [1.0]], (20, 1))).kmeans(0, rng.random((3, 2)), 5)
    assert (set(found.centres.ravel()), found.inertia, found.is_clear) == ({0, 1}, 0, False)


def test_other_points_go_to_their_nearest_centres(rng):
    x, centres = rng.normal(size=(77, 2)), rng.normal(size=(4, 2))
    expected = ((x[:, None] - centres) ** 2).sum(2).argmin(1)
    assert (Points(x).nearest(centres).labels == expected).all()
