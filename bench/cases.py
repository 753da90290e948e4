"""Models, data simulated from them, the four jobs, and what it means for a peer to agree."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.testing import assert_allclose

import fasthmm as fh
from bench import densities
from bench.harness import Contender, best_time

JOBS = ["log_likelihood", "viterbi", "posteriors", "em"]
COMPONENTS = 2


class Case(NamedTuple):
    model: fh.HMM
    x: np.ndarray  # every sequence, end to end
    lengths: np.ndarray

    @property
    def offsets(self):
        return np.concatenate([[0], np.cumsum(self.lengths)])

    def head(self, steps):
        """The leading sequences within `steps`, or else the first `steps` of the first one."""
        count = np.searchsorted(self.offsets, steps, side="right") - 1
        lengths = self.lengths[:count] if count else np.array([steps])
        return Case(self.model, self.x[: lengths.sum()], lengths)


def random_emission(rng, family, k, d):
    """`family` is a name, then any covariance type. For "categorical", `d` is the alphabet."""
    name, _, covariance = family.partition(" ")
    if name in ("gaussian", "mixture"):
        covariance = covariance or "diag"
        shape = (k,) if name == "gaussian" else (k, COMPONENTS)
        means = rng.normal(0, 2 / d**0.5, (*shape, d))
        if covariance in ("full", "tied"):
            roots = rng.normal(size=(*(shape if covariance == "full" else shape[:-1]), d, d))
            spreads = 0.5 * (roots @ roots.swapaxes(-1, -2) / d + np.eye(d))
        else:
            spreads = rng.uniform(0.7, 1.4, means.shape if covariance == "diag" else shape)
        if name == "gaussian":
            return fh.Gaussian(means, spreads, covariance)
        return fh.GaussianMixture(rng.dirichlet([5] * COMPONENTS, k), means, spreads, covariance)
    return {
        "categorical": lambda: fh.Categorical(rng.dirichlet(np.ones(d), k)),
        "poisson": lambda: fh.Poisson(rng.uniform(3, 8, (k, d))),
        "bernoulli": lambda: fh.Bernoulli(rng.uniform(0.2, 0.8, (k, d))),
        "multinomial": lambda: fh.Multinomial(rng.dirichlet(np.full(d, 4), k)),
        "independent": lambda: fh.Independent(
            random_emission(rng, "gaussian", k, d), random_emission(rng, "poisson", k, 1)
        ),
    }[name]()


def random_model(family, k, d=None, transitions=None, start=None):
    """By default a dense chain that stays put 8 times in 10, with 27 symbols or 3 features."""
    rng = np.random.default_rng(k)
    if transitions is None:
        transitions = 0.8 * np.eye(k) + 0.2 * rng.dirichlet(np.full(k, 2), k)
    emission = random_emission(rng, family, k, d or (27 if family == "categorical" else 3))
    return fh.HMM(np.full(k, 1 / k) if start is None else start, transitions, emission)


def simulate(model, lengths):
    return Case(model, np.concatenate(model.sample(list(lengths), seed=0)[0]), np.array(lengths))


def repeated_bytes(k, layout, millions):
    """A million simulated uint8 symbols, repeated: as a "single" sequence or as a "batch"."""
    model = random_model("categorical", k)
    x = np.tile(model.sample(1_000_000, seed=0)[0].astype(np.uint8), millions)
    return Case(model, x, np.array([len(x)] if layout == "single" else [1000] * (len(x) // 1000)))


def log_normal_lengths(count, mean):
    draws = np.random.default_rng(0).lognormal(0, 0.75, count)
    return np.ceil(draws * mean / draws.mean()).astype(int)


def our_call(case, job):
    """The job through the public API, on the data in the form that a user would hold it."""
    model, x, lengths = case
    if len(lengths) == 1:
        data = (x,)
    elif (lengths == lengths[0]).all():
        data = (x.reshape(len(lengths), -1, *x.shape[1:]),)
    else:
        data = (x, lengths)
    if job == "em":
        return lambda: model.update(model.statistics(*data))
    return functools.partial(getattr(model, job), *data)


def path_score(case, path):
    model, steps, firsts = case.model, np.arange(len(path)), case.offsets[:-1]
    taken = model.transitions[np.roll(path, 1), path]
    taken[firsts] = model.start[path[firsts]]
    return (
        np.log(taken).sum() + densities.log_density(np, model.emission, case.x)[steps, path].sum()
    )


def assert_agrees(case, job, answer):
    """`answer` is the total log-likelihood; the paths or the posteriors, end to end; or, for "em",
    the new transitions and `densities.location` of the new emission."""
    model, *data = case
    if job == "log_likelihood":
        assert_allclose(answer, model.log_likelihood(*data).sum(), rtol=1e-9, atol=1e-7)
    elif job == "viterbi":
        paths, log_probs = model.viterbi(*data)
        if not np.array_equal(answer, paths):  # ties may be broken differently
            assert_allclose(path_score(case, answer), log_probs.sum(), rtol=1e-10)
    elif job == "posteriors":
        assert np.abs(answer - model.posteriors(*data)).max() < 1e-6
    else:
        statistics = model.statistics(*data)
        updated, used = model.update(statistics), statistics.transitions.sum(axis=1) > 1e-2
        for theirs, ours in zip(
            answer, (updated.transitions, densities.location(updated.emission))
        ):
            assert_allclose(np.reshape(theirs, ours.shape)[used], ours[used], rtol=1e-6, atol=1e-6)


def contender(peer, case, job, steps=None):
    """A peer on the case, or on its leading `steps`.

    `peer(case, job)` returns a call, and a function that puts the call's answer in the form that
    `assert_agrees` takes. Only the call is timed.
    """
    part = case if steps is None else case.head(steps)
    call, read = peer(part, job)
    share = len(part.x) / len(case.x)
    return Contender(call, lambda answer: assert_agrees(part, job, read(answer)), share)


def within(seconds, peer, case, job):
    """A peer whose cost is linear, on as much of the case as it can do in about `seconds`."""
    steps = 8
    peer(case.head(steps), job)[0]()  # its imports and compilation
    while steps < len(case.x):
        part = case.head(steps)
        taken, _ = best_time(peer(part, job)[0], budget=0)
        if taken > seconds / 10:
            steps = max(len(part.x), int(len(part.x) * seconds / taken))
            break
        steps *= 6
    return contender(
        peer, case, job, max(steps, min(case.lengths[0], 128))
    )  # or its overhead counts
