"""Functions on scores and graphs, against the loops and the libraries that they replace."""

from functools import partial

import jax
import numpy as np
import pytest
import torch
from dynamax.hidden_markov_model import hmm_filter
from numpy.testing import assert_allclose
from scipy.special import gammaln

import fasthmm as fh
import fasthmm.jax
from bench.harness import Contender, Table, best_time
from bench.peers import score_loops as loops
from fasthmm import scores, textbook
from fasthmm.torch import graph_log_likelihood

jax.config.update("jax_enable_x64", True)

SHORT = Table("One sequence of 200 steps: speed over a Numba loop", least=1)
LONG = Table("One sequence of 1,000 steps or more: speed over a Numba loop", least=2)
EACH_SEQUENCE = Table("A matrix for each sequence: speed over the loop under prange", least=3)
EACH_STEP = Table("A matrix for each step: speed over the loop under prange", least=3)
CTC = Table("CTC's loss and gradient, with building the graphs: speed over PyTorch", least=8)
ALIGNMENT = Table("Forced alignment: speed over a Numba loop under prange", least=2)
DYNAMAX = Table("JAX, value and gradient: speed over dynamax", least=3)
NEW_MODEL = Table("A new HMM and one call on 100 steps: time over the call alone", most=4.7)
OWN_FAMILY = Table("fh.fit of a Poisson from its log-density: time over the built-in one", most=13)

JOBS = pytest.mark.parametrize("job", ["log_likelihood", "forward_backward"])


def draw(*shapes):
    return [np.random.default_rng(n).normal(size=shape) for n, shape in enumerate(shapes)]


def agrees_with(ours, tolerance=1e-8):
    def check(answer):
        for pair in zip(jax.tree.leaves(answer), jax.tree.leaves(ours()), strict=True):
            assert_allclose(*pair, rtol=tolerance, atol=tolerance)

    return check


def repeated(function, *arguments):
    """A call of a few microseconds is too short to time alone."""
    return lambda: [function(*arguments) for _ in range(50)][0]


@JOBS
@pytest.mark.parametrize("steps", [200, 1000, 100_000])
@pytest.mark.parametrize("k", [2, 3, 4])
def test_one_sequence(race, job, steps, k):
    arguments, wrap = draw(k, (k, k), (steps, k)), repeated if steps <= 1000 else partial
    ours, theirs = (wrap(getattr(module, job), *arguments) for module in (scores, loops))
    table = SHORT if steps < 1000 else LONG
    race(f"{job}, {steps:,}", f"K={k}", ours, {table: Contender(theirs, agrees_with(ours))})


@JOBS
@pytest.mark.parametrize("per_step", [False, True])
@pytest.mark.parametrize("k", [2, 4, 8, 24])
def test_own_matrices(race, job, per_step, k):
    n, steps = 2048 // k, 200
    arguments = draw(k, (n, steps - 1, k, k) if per_step else (n, k, k), (n, steps, k))
    ours = partial(getattr(scores, job), *arguments)
    theirs = Contender(partial(getattr(loops, f"{job}_of_each"), *arguments), agrees_with(ours))
    race(job, f"K={k}", ours, {EACH_STEP if per_step else EACH_SEQUENCE: theirs})


SPEECH = pytest.mark.parametrize(
    ("n", "steps", "n_labels", "width"), [(32, 200, 40, 30), (32, 600, 150, 32), (16, 400, 60, 500)]
)


@SPEECH
def test_ctc(race, n, steps, n_labels, width):
    torch.manual_seed(0)
    log_probs = torch.randn(n, steps, width).log_softmax(2).requires_grad_()
    by_time = log_probs.detach().transpose(0, 1).contiguous().requires_grad_()
    labels, sizes = torch.randint(1, width, (n, n_labels)), ([steps] * n, [n_labels] * n)

    def ours():
        graphs = scores.Graphs.from_labels(labels.numpy(), blank=0)
        loss = -graph_log_likelihood(graphs, log_probs).sum()
        return loss.detach(), torch.autograd.grad(loss, log_probs)[0]

    def theirs():
        loss = torch.nn.functional.ctc_loss(by_time, labels, *sizes, reduction="sum")
        return loss.detach(), torch.autograd.grad(loss, by_time)[0]

    def check(answer):  # PyTorch's gradient is that of the scores before the softmax.
        gradient = answer[1].transpose(0, 1) - log_probs.detach().exp()
        agrees_with(ours, 3e-3)((answer[0], gradient))

    race(f"{n} x {steps}, {n_labels} labels", f"C={width}", ours, {CTC: Contender(theirs, check)})


@SPEECH
def test_forced_alignment(race, n, steps, n_labels, width):
    labels = np.random.default_rng(0).integers(width, size=(4 * n, n_labels))
    (log_emissions,) = draw((4 * n, steps, width))
    ours = partial(scores.Graphs.from_labels(labels).viterbi, log_emissions)

    def check(answer):  # Equal labels in a row make ties.
        assert_allclose(answer[1], ours()[1])

    theirs = Contender(partial(loops.align, labels, log_emissions), check)
    race(f"{4 * n} x {steps}, {n_labels} labels", f"C={width}", ours, {ALIGNMENT: theirs})


@pytest.mark.parametrize("steps", [2000, 20_000])
@pytest.mark.parametrize("k", [2, 4, 8])
def test_jax(race, steps, k):
    def by_dynamax(start, transitions, emissions):
        return hmm_filter(
            jax.numpy.exp(start), jax.numpy.exp(transitions), emissions
        ).marginal_loglik

    def timed(function):
        compiled = jax.jit(jax.value_and_grad(function, (0, 1, 2)))
        return lambda: jax.block_until_ready(compiled(*arguments))

    arguments = [jax.nn.log_softmax(own) for own in draw(k, (k, k), (steps, k))]
    ours = timed(fasthmm.jax.log_likelihood)
    race(
        f"{steps:,} steps",
        f"K={k}",
        ours,
        {DYNAMAX: Contender(timed(by_dynamax), agrees_with(ours))},
    )


CHAIN = np.full(3, 1 / 3), 0.925 * np.eye(3) + 0.025


def test_a_new_model(record):
    means, ones, probs, x = np.arange(3.0), np.ones(3), CHAIN[1], np.arange(100) % 3
    calls = {
        "Gaussian": lambda: fh.HMM(*CHAIN, fh.Gaussian(means, ones)).log_likelihood(x),
        "textbook": lambda: textbook.log_likelihood(CHAIN[1], probs, CHAIN[0], x),
    }
    alone = best_time(repeated(fh.HMM(*CHAIN, fh.Gaussian(means, ones)).log_likelihood, x), 3)[0]
    for name, call in calls.items():
        record(NEW_MODEL, name, "K=3", best_time(repeated(call), 3)[0] / alone)


def test_a_family_from_its_log_density(record):
    class Poisson(fh.Emission):
        parameters = {"rates": fh.Parameter("K", "positive")}

        def log_density(self, x):
            return np.where(np.isnan(x), 0.0, x * np.log(self.rates) - self.rates - gammaln(x + 1))

    x = fh.HMM(*CHAIN, fh.Poisson([1, 6, 15])).sample(20_000, seed=0).observations
    (own, fit), (built_in, expected) = (
        best_time(partial(fh.fit, x, 3, family, seed=0), 3) for family in (Poisson, fh.Poisson)
    )
    assert_allclose(fit.log_likelihood, expected.log_likelihood, atol=0.01)
    record(OWN_FAMILY, "20,000 steps", "K=3", own / built_in)
