"""Filters, samples and per-step transitions against dynamax; streams; gradients against torch."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from dynamax.hidden_markov_model import (
    CategoricalHMM,
    hmm_filter,
    hmm_posterior_mode,
    hmm_posterior_sample,
    hmm_smoother,
)
from numpy.testing import assert_allclose

import bench.peers.dynamax  # noqa: F401 (it sets float64 and the compilation cache)
import fasthmm as fh
from bench import cases
from bench.harness import Contender, Table, best_time
from fasthmm.torch import log_likelihood

DYNAMAX = Table("More inference: speed over dynamax", least=3)
OURS = Table("More inference: fasthmm, per observation", unit="ns")
BEST_PATHS = Table("best_paths: time over viterbi's")
STEPS = Table("step_log_likelihoods: time over filter's", most=1.5)
STREAM = Table("One step of a stream: time over a 50-step log_likelihood's", most=1)
STREAM_STEP = Table("One step of a stream", unit="ns")
AUTOGRAD = Table("Forward and backward: speed over autograd through a logsumexp loop", least=10)
PER_TRANSITION = Table("The same with a matrix for each move: speed over autograd")

STATES = pytest.mark.parametrize("k", [2, 8, 32], ids="K{:02}".format)
N, T = 1024, 256


@functools.lru_cache(1)
def batch(k):
    model = cases.random_model("categorical", k)
    return model, np.array(model.sample([T] * N, seed=0).observations)


def compiled(function, *arguments):
    """The function under vmap and jit. Compilation and the copy to the device are not timed."""
    arguments = [jnp.asarray(argument) for argument in arguments]
    program = jax.jit(jax.vmap(function)).lower(*arguments).compile()
    return lambda: jax.block_until_ready(program(*arguments))


def chain_and_table(model):
    return map(jnp.asarray, (model.start, model.transitions, np.log(model.emission.probs.T)))


def keys(*shape):
    return jax.random.split(jax.random.key(0), shape)


def shares_of(states, k):
    return np.bincount(np.ravel(states), minlength=k) / np.size(states)


@pytest.fixture
def against_dynamax(race, record):
    def run(row, k, ours, theirs, check, size=N * T):
        ours()  # loading the kernels would leave the race only three rounds
        seconds, _ = race(row, f"K={k}", ours, {DYNAMAX: Contender(theirs, check)})
        record(OURS, row, f"K={k}", 1e9 * seconds / size)

    return run


@STATES
def test_filter(against_dynamax, k):
    model, x = batch(k)
    start, transitions, table = chain_and_table(model)
    ours = functools.partial(model.filter, x)
    theirs = compiled(lambda s: hmm_filter(start, transitions, table[s]).filtered_probs, x)
    against_dynamax("filter", k, ours, theirs, lambda p: assert_allclose(p, ours(), atol=1e-9))


@STATES
def test_step_log_likelihoods(record, k):
    model, x = batch(k)
    for name, data in ("a batch", x), ("one sequence", x.ravel()):
        calls = (functools.partial(own, data) for own in (model.step_log_likelihoods, model.filter))
        ours, theirs = (best_time(call, rounds=3)[0] for call in calls)
        record(STEPS, name, f"K={k}", ours / theirs)


@STATES
def test_sample(against_dynamax, k):
    model, _ = batch(k)
    peer = CategoricalHMM(k, 1, model.emission.probs.shape[1])
    parameters, _ = peer.initialize(
        initial_probs=jnp.asarray(model.start),
        transition_matrix=jnp.asarray(model.transitions),
        emission_probs=jnp.asarray(model.emission.probs[:, None]),
    )
    ours = functools.partial(model.sample, [T] * N, seed=0)

    def check(answer):
        for drawn, own in zip(answer, ours()[::-1]):
            assert_allclose(shares_of(drawn, 32), shares_of(own, 32), atol=0.02)

    theirs = compiled(lambda key: peer.sample(parameters, key, T), keys(N))
    against_dynamax("sample", k, ours, theirs, check)


@STATES
@pytest.mark.parametrize(("sequences", "n"), [(N, 1), (128, 8), (4, 256)])
def test_sample_paths(against_dynamax, k, sequences, n):
    model, x = batch(k)
    (start, transitions, table), x = chain_and_table(model), x[:sequences]

    def draws(own_keys, s):  # vmap leaves the filter, which no key reaches, to run once
        return jax.vmap(lambda key: hmm_posterior_sample(key, start, transitions, table[s])[1])(
            own_keys
        )

    def check(paths):
        assert_allclose(shares_of(paths, k), model.posteriors(x).mean((0, 1)), atol=0.02)

    ours = functools.partial(model.sample_paths, x, n, seed=0)
    row = f"sample_paths, {n} of each of {sequences}"
    against_dynamax(row, k, ours, compiled(draws, keys(sequences, n), x), check)


VARYING = {
    "log_likelihood": lambda *a: hmm_filter(*a).marginal_loglik,
    "viterbi": hmm_posterior_mode,
    "posteriors": lambda *a: hmm_smoother(*a).smoothed_probs,
}


@STATES
@pytest.mark.parametrize("job", VARYING)
def test_per_step_transitions(against_dynamax, k, job):
    model, x = batch(k)
    (start, _, table), x = chain_and_table(model), x[: min(N, 2**16 // k**2)]
    matrices = model.transitions * np.random.default_rng(0).uniform(0.5, 2, (len(x), T - 1, k, k))
    matrices /= matrices.sum(-1, keepdims=True)
    ours = functools.partial(getattr(model, job), x, transitions=matrices)
    theirs = compiled(lambda own, s: VARYING[job](start, own, table[s]), matrices, x)

    def check(answer):
        assert_allclose(answer, ours().path if job == "viterbi" else ours(), atol=1e-9)

    against_dynamax(f"{job}, transitions=", k, ours, theirs, check, x.size)


@STATES
def test_best_paths(record, k):
    model, x = batch(k)
    viterbi, _ = best_time(functools.partial(model.viterbi, x), rounds=2)
    for n in (2, 10):
        seconds, _ = best_time(functools.partial(model.best_paths, x, n), rounds=2)
        record(BEST_PATHS, f"n={n}", f"K={k}", seconds / viterbi)


@pytest.mark.parametrize("k", [2, 8], ids="K{:02}".format)
@pytest.mark.parametrize("chain", ["dense", "left-right"])
@pytest.mark.parametrize("family", ["categorical", "gaussian"])
def test_stream(record, family, chain, k):
    model = cases.random_model(family, k)
    if chain == "left-right":
        ahead = np.triu(np.tril(model.transitions, 1))
        model = fh.HMM(model.start, ahead / ahead.sum(1, keepdims=True), model.emission)
    x, row = model.sample(50, seed=0).observations, f"{family}, {chain}, K={k}"
    one, many, step = model.stream(), model.stream(100_000), x[0]
    steps = np.resize(x, (100_000, *x.shape[1:]))
    score, _ = best_time(lambda: [model.log_likelihood(x) for _ in range(100)], rounds=2)
    alone, _ = best_time(lambda: [one.update(step) for _ in range(100)], rounds=2)
    together, _ = best_time(lambda: many.update(steps), rounds=2)
    record(STREAM, row, "one stream", alone / score)
    record(STREAM_STEP, row, "alone", 1e9 * alone / 100)
    record(STREAM_STEP, row, "each of 100,000", 1e9 * together / len(steps))


def logsumexp_loop(start, transitions, emissions, lengths):
    first, *rest = emissions.unbind(1)  # indexing would make each step's gradient a whole tensor
    alpha = start + first
    matrices = transitions.unbind(1) if transitions.ndim == 4 else [transitions] * len(rest)
    for t, (scores, matrix) in enumerate(zip(rest, matrices), 1):
        moved = torch.logsumexp(alpha[:, :, None] + matrix, 1) + scores
        alpha = moved if lengths is None else torch.where((t < lengths)[:, None], moved, alpha)
    return torch.logsumexp(alpha, 1)


@pytest.mark.parametrize("k", [8, 32], ids="K{:02}".format)
@pytest.mark.parametrize("layout", ["equal", "padded"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gradients(race, dtype, layout, k):
    torch.manual_seed(0)
    shapes, kind = [(k,), (k, k), (256, 200, k)], getattr(torch, dtype)
    scores = [torch.randn(shape, dtype=kind, requires_grad=True) for shape in shapes]
    lengths = torch.randint(100, 201, (256,)) if layout == "padded" else None

    def gradients(function):
        return torch.autograd.grad(-function(*scores, lengths).mean(), scores)

    def check(answer):
        tolerance = 1e-3 if dtype == "float32" else 1e-9
        torch.testing.assert_close(answer, ours(), rtol=tolerance, atol=tolerance / 256)

    ours = functools.partial(gradients, log_likelihood)
    theirs = Contender(functools.partial(gradients, logsumexp_loop), check)
    race(f"{dtype}, {layout}", f"K={k}", ours, {AUTOGRAD: theirs})


@pytest.mark.parametrize("k", [4, 16], ids="K{:02}".format)
def test_gradients_by_transition(race, k):
    torch.manual_seed(0)
    shapes = [(k,), (256, 199, k, k), (256, 200, k)]
    scores = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]

    def gradients(function):
        return torch.autograd.grad(-function(*scores, None).mean(), scores)

    def check(answer):
        torch.testing.assert_close(answer, ours(), rtol=1e-9, atol=1e-12)

    ours = functools.partial(gradients, log_likelihood)
    theirs = Contender(functools.partial(gradients, logsumexp_loop), check)
    race("float64, equal", f"K={k}", ours, {PER_TRANSITION: theirs})
