"""Each family's two kernels, on shapes that reach every size of register block."""

import numpy as np
import pytest

from tests import oracle as trellis
from tests.emissions import oracle
from tests.support import assert_logs, assert_probabilities


@pytest.mark.parametrize("missing", [0, 0.25], ids=["complete", "missing"])
@pytest.mark.parametrize(("k", "d"), [(1, 1), (2, 4), (7, 2), (3, 7), (11, 3)])
@pytest.mark.parametrize("family", oracle.FAMILIES)
def test_density_and_update(family, k, d, missing):
    emission = oracle.random_emission(family, k, d)
    x = oracle.observations(emission, 70 if missing and k * d > 20 else 300, missing)
    assert_logs(emission.log_density(x), oracle.log_density(emission, x))

    gamma = np.random.default_rng(1).dirichlet(np.ones(k), len(x))
    updated = emission.update(emission.statistics(x, gamma))
    oracle.assert_parameters(updated, oracle.update(emission, x, gamma))


@pytest.mark.parametrize("family", ["gaussian full", "gaussian tied"])
def test_many_features(family):
    emission = oracle.random_emission(family, 2, 23)
    x = oracle.observations(emission, 400)
    x[:20][np.random.default_rng(0).random((20, 23)) < np.linspace(0, 1, 20)[:, None]] = np.nan
    assert_logs(emission.log_density(x), oracle.log_density(emission, x))
    gamma = np.random.default_rng(1).dirichlet([1, 1], len(x))
    updated = emission.update(emission.statistics(x, gamma))
    oracle.assert_parameters(updated, oracle.update(emission, x, gamma))


@pytest.mark.parametrize("family", ["gaussian diag", "mixture tied", "independent"])
def test_an_e_step_by_every_route(route, family):
    emission = oracle.random_emission(family, 3, 2)
    model, lengths = oracle.sticky_model(emission), [150, 1, 0, 49]
    x = oracle.observations(emission, sum(lengths), missing=0.1)
    frames = np.split(oracle.log_density(emission, x), np.cumsum(lengths)[:-1])
    answers = [trellis.solve(model.start, model.transitions, table) for table in frames]
    gamma = np.concatenate([answer.gamma for answer in answers])

    assert_logs(model.log_likelihood(x, lengths), [answer.log_likelihood for answer in answers])
    assert_probabilities(model.posteriors(x, lengths), gamma)
    updated = model.update(model.statistics(x, lengths)).emission
    oracle.assert_parameters(updated, oracle.update(emission, x, gamma), 1e-8, 1e-9)
