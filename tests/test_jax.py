"""fasthmm.jax against autodiff through the textbook recursion, and against Stan's posterior."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support import ROOT, shared_data, shared_json

jax = pytest.importorskip("jax")
import jax.numpy as jnp  # noqa: E402

from fasthmm.jax import log_likelihood  # noqa: E402


@pytest.fixture(autouse=True)
def float64():
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


def by_autodiff(start, transitions, emissions, end):
    matrices = jnp.broadcast_to(transitions, (len(emissions) - 1, *transitions.shape[-2:]))
    alpha = start + emissions[0]
    for matrix, row in zip(matrices, emissions[1:]):
        alpha = jax.nn.logsumexp(alpha[:, None] + matrix, 0) + row
    return jax.nn.logsumexp(alpha + end)


def ours(start, transitions, emissions, end):
    return log_likelihood(start, transitions, emissions, log_end=end)


def with_gradients(function):
    return jax.value_and_grad(function, (0, 1, 2, 3))


def assert_same(found, expected):
    for pair in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert pair[0].shape == pair[1].shape
        assert_allclose(*pair, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("matrices", [(), (4,)])
def test_one_sequence(rng, matrices):
    inputs = [rng.normal(size=shape) for shape in [3, (*matrices, 3, 3), (5, 3), 3]]
    assert_same(jax.jit(with_gradients(ours))(*inputs), with_gradients(by_autodiff)(*inputs))
    assert_same(ours(*inputs), by_autodiff(*inputs))


@pytest.mark.parametrize("matrices", [(), (3,), (3, 3), (1, 3)])
@pytest.mark.parametrize("ends", [(), (3,)])
def test_a_padded_batch(rng, matrices, ends):
    inputs = [
        rng.normal(size=shape) for shape in [(*ends, 2), (*matrices, 2, 2), (3, 4, 2), (*ends, 2)]
    ]
    lengths, weights = [4, 1, 3], jnp.array([2.0, -1, 0.5])

    def loss(start, transitions, emissions, end, lengths):
        return weights @ log_likelihood(start, transitions, emissions, lengths, end)

    def expected(start, transitions, emissions, end):
        start, end = (jnp.broadcast_to(own, (3, 2)) for own in (start, end))
        full = jnp.broadcast_to(transitions.reshape(*(*matrices, 1, 1)[:2], 2, 2), (3, 3, 2, 2))
        parts = (
            (start[n], full[n, : t - 1], emissions[n, :t], end[n]) for n, t in enumerate(lengths)
        )
        return weights @ jnp.stack([by_autodiff(*own) for own in parts])

    found = jax.jit(with_gradients(loss))(*inputs, jnp.array(lengths))
    assert_same(found, with_gradients(expected)(*inputs))


@pytest.mark.parametrize("axes", [(None, None, 0, None), (0, 0, None, None), (0, 0, 0, 0)])
def test_vmap_inside_and_outside_grad(rng, axes):
    shapes = zip([(2,), (2, 2), (4, 2), (2,)], axes)
    inputs = [rng.normal(size=shape if axis is None else (3, *shape)) for shape, axis in shapes]
    for transform in (
        lambda function: jax.vmap(with_gradients(function), axes),
        lambda function: with_gradients(lambda *own: jax.vmap(function, axes)(*own).prod()),
    ):
        assert_same(jax.jit(transform(ours))(*inputs), transform(by_autodiff)(*inputs))


def test_two_vmaps(rng):
    inputs = [rng.normal(size=shape) for shape in [2, (3, 2, 2), (5, 4, 2), 2]]

    def mapped(function):
        return jax.vmap(
            jax.vmap(with_gradients(function), (None, 0, None, None)), (None, None, 0, None)
        )

    assert_same(mapped(ours)(*inputs), mapped(by_autodiff)(*inputs))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_score_that_is_no_number_spoils_only_its_own_sequence(rng, value):
    inputs = [rng.normal(size=(5, *shape)) for shape in [(2,), (2, 2), (4, 2), (2,)]]
    expected = jax.vmap(with_gradients(by_autodiff))(*inputs)
    inputs[1][0, 0, 1] = inputs[2][3, 2, 0] = value
    found = jax.jit(jax.vmap(with_gradients(ours)))(*inputs)
    for own, right in zip(jax.tree.leaves(found), jax.tree.leaves(expected)):
        assert np.isnan(np.array(own)[[0, 3]]).all()
        assert_allclose(np.array(own)[[1, 2, 4]], np.array(right)[[1, 2, 4]])
    assert np.isnan(ours(*(own[0] for own in inputs)))


def test_an_impossible_sequence_has_gradients_of_zero():
    inputs = np.zeros(2), np.full((2, 2), -np.inf), np.zeros((3, 2)), np.zeros(2)
    total, gradients = with_gradients(ours)(*inputs)
    assert total == -np.inf and not any(own.any() for own in gradients)


def test_float32_stays_float32_and_bad_shapes_are_named():
    inputs = [jnp.zeros(shape, jnp.float32) for shape in [2, (2, 2), (3, 2), 2]]
    assert {own.dtype for own in jax.tree.leaves(with_gradients(ours)(*inputs))} == {np.dtype("f")}
    with pytest.raises(ValueError, match="log_transitions must have the shape"):
        jax.jit(log_likelihood)(inputs[0], jnp.zeros((3, 3)), inputs[2])


def test_nuts_reproduces_the_posterior_of_stans_example():
    pytest.importorskip("numpyro")
    y = np.loadtxt(shared_data("stan_hmm_example/y.csv"), skiprows=1)
    published = shared_json("stan_hmm_example/reference.json")["published"]
    samples = runpy.run_path(str(ROOT / "examples" / "nuts.py"))["sample"](y, 1500).get_samples()
    draws = np.hstack([samples["transitions"].reshape(-1, 4), samples["means"]])
    sds = np.array(published["sd_of_reference_draws"])
    assert_allclose((draws.mean(0) - published["mean_value"]) / sds, 0, atol=0.1)
    assert_allclose(draws.std(0), sds, rtol=0.1)


def test_the_example_runs(run):
    pytest.importorskip("numpyro")
    means = [line.split()[1] for line in run("nuts").splitlines() if "means[" in line]
    assert_allclose(np.array(means, float), [3, 9], atol=0.15)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_gives_float32(dtype):
    start, matrix, table = (jnp.zeros(shape, dtype) for shape in (3, (3, 3), (6, 3)))
    total = log_likelihood(start, matrix, table - 2**14)
    assert total.dtype == np.float32
    assert_allclose(total, 6 * (np.log(3) - 2**14), rtol=1e-6)
