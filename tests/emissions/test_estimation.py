"""What a fit loop relies on in the scalar kernels of the families with Gaussian noise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from fasthmm.emissions import estimation
from fasthmm.kernels.families.estimation import NEEDS_RECOUNT, OK, Estimation, run
from tests.fitting.problems import FAMILIES

NAMES = [name for name in FAMILIES if name.startswith(("Gaussian", "Regression"))]


def call(emission, kernel, garbage=0.0, **given):
    """One kernel, on buffers that hold `garbage`. Returns its status and all the buffers."""
    own, parameters = emission._estimator, emission._flat_parameters
    sizes = {"scratch": own.n_scratch, "table": own.table_size, "statistics": own.statistics.size}
    sizes |= {"spreads": own.n_spreads, "units": len(parameters), "updated": len(parameters)}
    step = {name: np.empty(0) for name in Estimation._fields}
    step |= {name: np.full(size, garbage) for name, size in sizes.items()}
    step |= {"lengths": own.lengths, "parameters": parameters, "is_plain": False, "status": 0}
    step |= {"fixed": np.zeros(len(parameters), bool), "pseudocount": 0.0, "log_prior": 0.0}
    step |= given
    return run(getattr(own, kernel).address(), tuple(step.values()))[0], step


def sums_of(emission, x, density=None):
    sequences = emission._read(x)
    posteriors = np.random.default_rng(0).dirichlet(np.ones(emission.n_states), len(x))
    trellis = emission._trellis.with_densities([density or emission._density()], emission.n_states)
    return trellis.emission_sums(sequences, posteriors), posteriors


@pytest.mark.parametrize("missing", [0.0, 0.2])
@pytest.mark.parametrize("name", NAMES)
def test_ordinary_data_gives_the_status_ok_whatever_the_buffers_held(name, missing):
    emission = FAMILIES[name](0.3)
    rng = np.random.default_rng(1)
    x = rng.normal(2, 2, (200, emission._n_inputs))
    x[:, :2][rng.random((200, 2)) < missing] = np.nan
    sums, posteriors = sums_of(emission, x)
    packing, packed = call(emission, "pack", np.nan)
    reading, read = call(emission, "read", np.nan, table=packed["table"], sums=sums)
    updating, updated = call(emission, "update", np.nan, statistics=read["statistics"])
    assert packing == reading == updating == OK
    assert_array_equal(packed["table"], call(emission, "pack")[1]["table"])
    assert np.isfinite(updated["spreads"]).all()
    values = emission.update(emission.statistics(x, posteriors))._parameter_values()
    assert_array_equal(updated["updated"], np.concatenate(list(values.values()), None))


@pytest.mark.parametrize("name", NAMES)
def test_pack_refuses_what_the_constructor_refuses(name):
    emission, n_refused = FAMILIES[name](0.3), 0
    for cell in range(len(emission._flat_parameters)):
        for value in np.nan, np.inf, -np.inf, 0.0, -1.0, 1e300, 1e-320:
            parameters = emission._flat_parameters.copy()
            parameters[cell] = value
            is_valid = call(emission, "pack", parameters=parameters)[0] == OK
            try:
                emission._with_values(emission._split(parameters))
            except ValueError:
                n_refused += 1
                assert not is_valid, (cell, value)
    assert n_refused


def test_tied_means_that_lie_far_apart_get_a_layout_of_their_own():
    emission = fh.Gaussian([[0, 0], [1e6, 0]], np.eye(2), "tied")
    assert call(emission, "pack")[0] != OK
    (density,) = emission._densities(True)
    assert estimation.pack(density.estimator, emission._flat_parameters).is_valid


def test_one_fixed_mean_leaves_the_others_free():
    x = np.random.default_rng(0).normal(3, 2, (50, 2))
    emission = fh.Gaussian([[1, 1]], [[1, 1]])
    emission = emission.update(
        statistics := emission.statistics(x, np.ones((50, 1))), frozen=["means"]
    )
    fixed = {"means": np.array([[True, False]]), "covariances": np.zeros((1, 2), bool)}
    updated = emission._with_fixed(fixed).update(statistics)
    assert_allclose(updated.means, [[1, x[:, 1].mean()]])
    assert_allclose(updated.covariances, [((x - updated.means) ** 2).mean(0)])


def test_a_subclass_may_declare_further_parameters():
    class Contaminated(fh.Gaussian):
        parameters = {"shares": fh.Parameter("K", "probability"), **fh.Gaussian.parameters}

        def __init__(self, shares, means, covariances, covariance="diag"):
            vars(self)["shares"] = shares
            super().__init__(means, covariances, covariance)

    x, posteriors = np.arange(6.0), np.eye(2).repeat(3, 0)
    plain, own = fh.Gaussian([0, 5], [1, 2]), Contaminated([0.1, 0.2], [0, 5], [1, 2])
    assert_array_equal(own.log_density(x), plain.log_density(x))
    updated = own.update(own.statistics(x, posteriors))
    assert_allclose(updated.means, [[1], [4]])
    assert_array_equal(updated.shares, own.shares)


@pytest.mark.parametrize("origin, scale", [(0.1, 0.0), (1e9, 1.0)], ids=["constant", "far from 0"])
def test_a_fit_that_keeps_its_centres_needs_one_recount(origin, scale):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 3)) * [1, 1, scale] + [0, 0, origin]
    emission = fh.Regression([[0, 1, 0], [1, -1, 0]], [1, 1])
    centres, statuses = np.zeros(emission._estimator.n_centres), []
    for _ in range(3):
        density = emission._density(centres)
        sums, posteriors = sums_of(emission, x, density)
        status, read = call(emission, "read", table=density.table, sums=sums, centres=centres)
        statuses.append(status)
        emission = emission.update(statistics := emission.statistics(x, posteriors))
    assert statuses == [NEEDS_RECOUNT, OK, OK]
    assert_allclose(read["statistics"], emission._flat_statistics(statistics), 1e-6, 1e-9)
