"""Many small fits: restarts, a model for each series, and the bootstrap.

hmmlearn runs in scaling mode, for just the iterations that bring it within 0.01 nats of our result
(or of its own end, if that is lower). It is timed on a sample of the series.
"""

import numpy as np
import pytest
from hmmlearn import hmm

import fasthmm as fh
from bench.harness import Contender, Table
from bench.peers.hmmlearn import estimator
from bench.problems import REAL

pytestmark = pytest.mark.filterwarnings("ignore::fasthmm.FitWarning")

ONE = Table("model.fit on one series of 500 steps: speed over hmmlearn", mean=8)
FAMILIES = Table("The same for each family that hmmlearn has", least=2)
SEARCH = Table("A default fh.fit on it, over hmmlearn's one start", mean=1)
EACH = Table("model.fit_each on 2,000 such series, over a loop of hmmlearn fits", mean=60)
VMAP = Table("The same, over EM on dynamax's smoother under vmap", mean=5)
SEARCH_EACH = Table("fh.fit_each on them, over hmmlearn's one start each", mean=5)
BOOTSTRAP = Table("500 bootstrap refits of the earthquakes, over a loop of hmmlearn fits", mean=60)

N, STEPS, SAMPLE, TRIALS = 2000, 500, 24, 20
NEAR, MOST_ITERATIONS = 0.01, 200


@pytest.fixture(scope="module", params=[2, 3], ids="K={}".format)
def problem(request):
    """A rough starting model, and the series."""
    k = request.param
    start, means = np.full(k, 1 / k), 2.0 * np.arange(k)
    truth = fh.HMM(start, 0.85 * np.eye(k) + 0.15 / k, fh.Gaussian(means, np.ones(k)))
    rough = fh.HMM(start, 0.7 * np.eye(k) + 0.3 / k, fh.Gaussian(1.4 * means - 0.5, np.full(k, 2)))
    return rough, np.stack(truth.sample([STEPS] * N, seed=0).observations)


def run(peer, x, n_iter):
    peer.set_params(n_iter=n_iter, tol=-np.inf)
    peer.monitor_.n_iter, peer.monitor_.tol = n_iter, -np.inf
    return np.array(peer.fit(x).monitor_.history)


def goal_of(history, fit):
    return min(history[-1], fit.log_likelihood) - NEAR


def loop(new_peer, series, fits, share):
    histories = [run(new_peer(), x, MOST_ITERATIONS) for x in series]
    goals = np.array(list(map(goal_of, histories, fits)))
    needed = [int(np.argmax(history >= goal)) + 1 for history, goal in zip(histories, goals)]
    gains = [fit.log_likelihood - history[-1] for fit, history in zip(fits, histories)]
    assert np.median(gains) > -NEAR

    def call():
        return np.array([run(new_peer(), x, n)[-1] for x, n in zip(series, needed)])

    def check(reached):
        assert (reached >= goals - 1e-6).all()

    return Contender(call, check, share)


def from_model(model):
    def new_peer():
        peer = estimator(model, "scaling")[0]
        if isinstance(peer, hmm.MultinomialHMM):
            peer.n_trials = TRIALS
        return peer.set_params(covars_prior=0.0) if isinstance(peer, hmm.GaussianHMM) else peer

    return new_peer


def from_nothing(k):
    return lambda: hmm.GaussianHMM(k, implementation="scaling", covars_prior=0.0, random_state=0)


def under_vmap(model, series, fits, share):
    """All series take as many iterations as the slowest."""
    import jax
    import jax.numpy as jnp
    from dynamax.hidden_markov_model import hmm_smoother

    jax.config.update("jax_enable_x64", True)
    histories = [model.fit(x, tol=None, max_iter=MOST_ITERATIONS).history for x in series]
    goals = np.array(list(map(goal_of, histories, fits)))
    n_iter = max(int(np.argmax(history >= goal)) + 1 for history, goal in zip(histories, goals))

    def baum_welch(x):
        def update(parameters, _):
            start, transitions, means, variances = parameters
            logs = -0.5 * ((x - means) ** 2 / variances + jnp.log(2 * jnp.pi * variances))
            post = hmm_smoother(start, transitions, logs)
            gamma = post.smoothed_probs
            counts = transitions * (post.filtered_probs[:-1].T @ (gamma / post.predicted_probs)[1:])
            means = (gamma * x).sum(0) / gamma.sum(0)
            variances = (gamma * (x - means) ** 2).sum(0) / gamma.sum(0)
            transitions = counts / counts.sum(1, keepdims=True)
            return (gamma[0], transitions, means, variances), post.marginal_loglik

        own = model.emission
        first = model.start, model.transitions, own.means[:, 0], own.covariances[:, 0]
        return jax.lax.scan(update, first, length=n_iter)[1][-1]

    data = jnp.asarray(series)
    compiled = jax.jit(jax.vmap(baum_welch)).lower(data).compile()

    def check(reached):
        assert (np.asarray(reached) >= goals - 1e-6).all()

    return Contender(lambda: jax.block_until_ready(compiled(data)), check, share)


def test_one_from_a_model(race, problem):
    model, series = problem[0], problem[1][:8]

    def refine():
        return [model.fit(x) for x in series]

    peer = loop(from_model(model), series, refine(), 1)
    race("Gaussian", f"K={model.n_states}", refine, {ONE: peer})


def emissions(apart):
    """Two states of each family, which lie further apart as `apart` grows to 1."""
    means = apart * np.array([[-1.0, -1.0], [1.0, 1.0]])
    probs = 0.25 + apart * np.array([[0.2, 0.1, -0.1, -0.2], [-0.2, -0.1, 0.1, 0.2]])
    components = 3 * means[:, None] + apart * np.array([[-1.5, 1.5], [1.5, -1.5]])
    return {
        "Categorical": fh.Categorical(probs),
        "Multinomial": fh.Multinomial(probs),
        "Poisson": fh.Poisson(5 + 2 * means),
        "Gaussian, diag": fh.Gaussian(means, np.ones((2, 2))),
        "Gaussian, spherical": fh.Gaussian(means, np.ones(2), "spherical"),
        "Gaussian, full": fh.Gaussian(means, [np.eye(2)] * 2, "full"),
        "Gaussian, tied": fh.Gaussian(means, np.eye(2), "tied"),
        "GaussianMixture": fh.GaussianMixture(np.full((2, 2), 0.5), components, np.ones((2, 2, 2))),
    }


def simulated(emission, seed):
    chain = [0.5, 0.5], [[0.93, 0.07], [0.07, 0.93]]
    if isinstance(emission, fh.Multinomial):  # The number of trials is no part of the model.
        _, states = fh.HMM(*chain, fh.Categorical(emission.probs)).sample(STEPS, seed=seed)
        return np.random.default_rng(seed).multinomial(TRIALS, emission.probs[states])
    return fh.HMM(*chain, emission).sample(STEPS, seed=seed).observations.reshape(STEPS, -1)


@pytest.mark.parametrize("family", emissions(1))
def test_one_of_each_family(race, family):
    series = [simulated(emissions(1)[family], seed) for seed in range(4)]
    model = fh.HMM([0.5, 0.5], [[0.8, 0.2], [0.2, 0.8]], emissions(0.6)[family])

    def refine():
        return [model.fit(x) for x in series]

    race(family, "K=2", refine, {FAMILIES: loop(from_model(model), series, refine(), 1)})


def test_one_from_nothing(race, problem):
    k, series = problem[0].n_states, problem[1][:8]

    def search():
        return [fh.fit(x, k, fh.Gaussian, seed=0, start="free") for x in series]

    race("Gaussian", f"K={k}", search, {SEARCH: loop(from_nothing(k), series, search(), 1)})


def test_each_from_one_model(race, problem):
    model, series = problem
    fits = model.fit_each(series)
    contenders = {
        EACH: loop(from_model(model), series[:SAMPLE], fits[:SAMPLE], SAMPLE / N),
        VMAP: under_vmap(model, series[: 4 * SAMPLE], fits[: 4 * SAMPLE], 4 * SAMPLE / N),
    }
    race("Gaussian", f"K={model.n_states}", lambda: model.fit_each(series), contenders)


def test_each_from_nothing(race, problem):
    k, series = problem[0].n_states, problem[1][: N // 4]  # whole groups of them

    def search(x=series):
        return fh.fit_each(x, k, fh.Gaussian, seed=0, start="free")

    sample = series[:SAMPLE]
    peer = loop(from_nothing(k), sample, search(sample), SAMPLE / len(series))
    race("Gaussian", f"K={k}", search, {SEARCH_EACH: peer})


def test_bootstrap(race):
    """Only our time includes the simulation."""
    x, n = REAL["earthquakes, K=3"].load(), 500
    fit = fh.fit(x, 3, fh.Poisson, seed=0, start="free")
    series = fit.model.sample([len(x)] * SAMPLE, seed=0).observations
    peer = loop(from_model(fit.model), series, fit.model.fit_each(series), SAMPLE / n)
    race("Poisson", "K=3", lambda: fit.bootstrap(x, n, seed=0), {BOOTSTRAP: peer})
