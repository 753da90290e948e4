"""One-line families from scipy.stats, fitted by the numerical M-step."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit

import fasthmm as fh

HALF, STICKY = [0.5, 0.5], [[0.99, 0.01], [0.01, 0.99]]
STATES = np.repeat([0, 1, 0, 1], 100)
POSITIVE = "positive"


def family(log_density, *ranges):
    class Own(fh.Emission):
        parameters = {f"p{n}": fh.Parameter("K", own) for n, own in enumerate(ranges)}

        def log_density(self, x):
            return log_density(x, *self._parameter_values().values())

    return Own


def m_step(emission, x):
    """The values of a one-state family after one M-step."""
    found = emission.update(emission.statistics(x[:, None], np.ones((len(x), 1))))
    return np.concatenate(list(found._parameter_values().values()))


def beta_binomial(x, mean, concentration):
    return stats.betabinom.logpmf(x, 30, mean * concentration, (1 - mean) * concentration)


def negative_binomial(x, mean, size):
    return stats.nbinom.logpmf(x, size, size / (size + mean))


def inflated_poisson(x, zeros, rate):
    return np.log((x == 0) * zeros + (1 - zeros) * stats.poisson.pmf(x, rate))


def weibull(x, shape, scale):
    return stats.weibull_min.logpdf(x, shape, scale=scale)


def gamma(x, shape, scale):
    return stats.gamma.logpdf(x, shape, scale=scale)


def draws(distribution):
    return distribution.rvs(300, random_state=np.random.default_rng(0))


PROBABILITY, REAL = "probability", "real"
INFLATED = draws(stats.poisson(5)) * (np.arange(300) % 4 > 0)
HEAVY = draws(stats.t(3, 4, 2))
# Each has a log-density, ranges, starting values, the true values and data.
INTERIOR = {
    "beta-binomial": (
        beta_binomial, [PROBABILITY, POSITIVE], [0.5, 1], [0.3, 20],
        draws(stats.betabinom(30, 6, 14)),
    ),
    "beta-binomial from its limit": (
        beta_binomial, [PROBABILITY, POSITIVE], [0.3, 1e9], [0.3, 20],
        draws(stats.betabinom(30, 6, 14)),
    ),
    "negative binomial": (
        negative_binomial, [POSITIVE] * 2, [1, 1], [12, 3], draws(stats.nbinom(3, 0.2)),
    ),
    "t": (stats.t.logpdf, [POSITIVE, REAL, POSITIVE], [1, 0, 1], [3, 4, 2], HEAVY),
    "t from a limit": (stats.t.logpdf, [POSITIVE, REAL, POSITIVE], [1e15, 4, 3], [3, 4, 2], HEAVY),
    "t in large units": (
        stats.t.logpdf, [POSITIVE, REAL, POSITIVE], [1, 0, 1], [3, 4e15, 2e15], 1e15 * HEAVY,
    ),
    "t in small units": (
        stats.t.logpdf, [POSITIVE, REAL, POSITIVE], [1, 0, 1], [3, 4e-15, 2e-15], 1e-15 * HEAVY,
    ),
    "Weibull": (weibull, [POSITIVE] * 2, [1, 1], [4, 900], draws(stats.weibull_min(4, 0, 900))),
    "gamma on a ridge": (
        gamma, [POSITIVE] * 2, [1, 1], [5000, 0.002], draws(stats.gamma(5000, 0, 0.002)),
    ),
    "skew normal": (
        stats.skewnorm.logpdf, [REAL, REAL, POSITIVE], [1, 0, 1], [4, 2, 3],
        draws(stats.skewnorm(4, 2, 3)),
    ),
    "inflated Poisson": (inflated_poisson, [PROBABILITY, POSITIVE], [0.5, 1], [0.25, 5], INFLATED),
    "inflated Poisson from its limit": (
        inflated_poisson, [PROBABILITY, POSITIVE], [1e-30, 5], [0.25, 5], INFLATED,
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", INTERIOR)
def test_one_m_step_reaches_the_maximum(name):
    log_density, ranges, first, truth, x = INTERIOR[name]
    best = optimize.minimize(
        lambda ratios: -log_density(x, *ratios * truth).sum(),
        np.ones(len(truth)),
        method="Nelder-Mead",
        options={"xatol": 1e-7, "fatol": 1e-9},
    )
    found = m_step(family(log_density, *ranges)(*np.c_[first]), x)
    assert_allclose(log_density(x, *found).sum(), -best.fun, rtol=0, atol=1e-4)
    assert_allclose(found, best.x * truth, rtol=1e-2)


@pytest.mark.parametrize(("origin", "unit"), [(1e6, 1), (1e9, 1), (1e9, 1e6), (1.7e12, 1e9)])
def test_a_fit_from_neutral_values_reaches_data_that_lies_far_away(origin, unit):
    x = origin + unit * np.random.default_rng(0).normal(3 * STATES)
    fit = fh.fit(x, 2, family(stats.norm.logpdf, REAL, POSITIVE), restarts=1, seed=0)
    assert_allclose(fit.log_likelihood, fh.fit(x, 2, fh.Gaussian, seed=0).log_likelihood, atol=1e-2)


@pytest.mark.parametrize(("origin", "unit"), [(5e6, 1e3), (1.7e9, 1e7), (0, 1e9), (0, 1e12)])
def test_a_slope_is_found_in_any_units_of_its_regressor(origin, unit):
    class Counts(fh.Emission):
        parameters = {"intercepts": fh.Parameter("K"), "slopes": fh.Parameter("K")}
        n_regressors = 1

        def log_density(self, x):
            return stats.poisson.logpmf(x[:, :1], np.exp(self.intercepts + self.slopes * x[:, 1:]))

    rng = np.random.default_rng(0)
    dose = rng.normal(size=300)
    counts = rng.poisson(np.exp(1 + 0.3 * dose))
    best = optimize.minimize(
        lambda b: -stats.poisson.logpmf(counts, np.exp(b[0] + b[1] * dose)).sum(), [1, 0]
    )
    data = fh.Sequences(counts, regressors=origin + unit * dose)
    fit = fh.HMM([1], [[1]], Counts([0], [0])).fit(data)
    assert_allclose(fit.log_likelihood, -best.fun, rtol=0, atol=1e-4)
    assert_allclose(fit.model.emission.slopes * unit, best.x[1], rtol=1e-2)


BINOMIAL = family(lambda x, p: stats.binom.logpmf(x, 30, p), PROBABILITY)([0.5, 0.3])
POISSON = fh.Poisson([15, 9])
# Each has a log-density, ranges, starting values, and the family that is its limit.
LIMITS = {
    "concentration": (beta_binomial, [PROBABILITY, POSITIVE], [[0.5, 0.3], [50, 50]], BINOMIAL),
    "log concentration": (
        lambda x, a, b: beta_binomial(x, expit(a), np.exp(b)), [REAL] * 2, [[0, -1], [3, 3]],
        BINOMIAL,
    ),
    "correlation": (
        lambda x, p, rho: beta_binomial(x, p, 1 / rho - 1), [PROBABILITY] * 2,
        [[0.5, 0.3], [0.1, 0.1]], BINOMIAL,
    ),
    "two shapes": (
        lambda x, a, b: stats.betabinom.logpmf(x, 30, a, b), [POSITIVE] * 2, [[5, 3], [5, 7]],
        BINOMIAL,
    ),
    "size": (negative_binomial, [POSITIVE] * 2, [[15, 9], [5, 5]], POISSON),
    "dispersion": (
        lambda x, mean, alpha: negative_binomial(x, mean, 1 / alpha), [POSITIVE, "non-negative"],
        [[15, 9], [0.2, 0.2]], POISSON,
    ),
}  # fmt: skip


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", LIMITS)
def test_a_fit_approaches_a_limit_only_while_the_density_has_digits(name, seed):
    """The counts vary less than any member of the family, so its supremum is at the limit."""
    log_density, ranges, first, limit = LIMITS[name]
    x = np.random.default_rng(seed).normal(np.array([15, 10])[STATES], 2).round()
    fit = fh.HMM(HALF, STICKY, family(log_density, *ranges)(*first)).fit(x)
    expected = fh.HMM(HALF, STICKY, limit).fit(x).log_likelihood
    assert fit.converged and expected - 5e-3 < fit.log_likelihood < expected + 1e-3


@pytest.mark.parametrize("seed", [2, 5, 8])
def test_acceleration_stays_where_the_density_has_digits(seed):
    """The states overlap, so EM is slow, and its extrapolations are long."""

    class Reads(fh.Emission):
        parameters = {"p": fh.Parameter("K", PROBABILITY), "s": fh.Parameter("K", POSITIVE)}
        n_regressors = 1

        def log_density(self, x):
            a, b = self.p * self.s, (1 - self.p) * self.s
            return stats.betabinom.logpmf(x[:, :1], x[:, 1:], a, b)

    rng = np.random.default_rng(seed)
    depths = rng.poisson(1000, 400)
    counts = rng.binomial(depths, np.repeat([0.5, 0.49] * 10, 20))
    model = fh.HMM(HALF, [[0.9, 0.1], [0.2, 0.8]], Reads([0.52, 0.4], [50, 50]))
    fit = model.fit(fh.Sequences(counts, regressors=depths))
    pooled = stats.binom.logpmf(counts, depths, counts.sum() / depths.sum()).sum()
    assert fit.model.emission.s.max() < 1e10 and pooled < fit.log_likelihood < pooled + 20


def test_a_support_may_move_past_the_data_of_another_state():
    truth = np.array([[0.2, -0.2], [0, 6], [1, 1]])
    x = stats.genextreme.rvs(*truth[:, STATES], random_state=np.random.default_rng(0))
    extreme = family(stats.genextreme.logpdf, REAL, REAL, POSITIVE)
    fit = fh.HMM(HALF, STICKY, extreme([0, 0], [0, 5], [1, 1])).fit(x)
    expected = [stats.genextreme.fit(x[state == STATES]) for state in (0, 1)]
    assert_allclose(
        list(fit.model.emission._parameter_values().values()), np.transpose(expected), atol=0.02
    )


def test_a_parameter_at_the_edge_of_the_support_holds_up_no_other():
    x = draws(stats.expon(2, 3))
    found = m_step(family(stats.expon.logpdf, REAL, POSITIVE)([0], [20]), x)
    assert_allclose(found, [x.min(), x.mean() - x.min()], rtol=1e-4)


def test_own_transitions_approach_a_limit_only_while_they_have_digits():
    class Switching(fh.Transitions):
        """The chance of staying tends to 1 / e as n grows, and is computed as 1 past 1e16."""

        parameters = {"n": fh.Parameter("", POSITIVE)}
        n_states = 2

        def matrices(self, covariates):
            stay = (1 + 1 / self.n) ** -self.n
            return np.tile(abs(1 - np.eye(2) - stay), (len(covariates), 1, 1))

    x = np.resize([0, 1, 1, 0, 1, 0], 121)
    fit = fh.HMM(HALF, Switching(2), fh.Categorical(np.eye(2))).fit(x)
    stays = np.count_nonzero(np.diff(x) == 0)
    assert_allclose(fit.log_likelihood, -stays + (120 - stays) * np.log(1 - 1 / np.e), atol=1e-3)


def normal(x, means, sds):
    return stats.norm.logpdf(x, means, sds)


@pytest.mark.parametrize("k", [2, 6])
def test_an_iteration_calls_the_density_twice_for_each_parameter_of_a_state_and_twice_more(k):
    calls, counts = [], []

    def log_density(x, means, sds):
        calls.append(len(x))
        return normal(x, means, sds)

    chain = np.full(k, 1 / k), 0.8 * np.eye(k) + 0.2 / k
    x = fh.HMM(*chain, fh.Gaussian(2 * np.arange(k), np.ones(k))).sample(3000, seed=0).observations
    first = family(log_density, REAL, POSITIVE)(2 * np.arange(k) + 0.7, np.full(k, 1.5))
    fit = fh.HMM(*chain, first).fit(
        x, tol=None, max_iter=10, callback=lambda fit: counts.append(len(calls))
    )
    assert np.diff(counts).max() == 2 * 2 + 2 and (np.diff(fit.history) > 0).all()


@pytest.mark.parametrize(
    "coupled",
    [
        lambda x, means, sds: normal(x, means, sds.mean()),
        lambda x, means, sds: normal(x, means[::-1], sds.mean()),
        lambda x, gaps, sds: normal(x, np.cumsum(gaps), sds.prod()),
        lambda x, a, sds: normal(x, np.array([a[0] - a[1], a[0] + a[1]]), sds[0]),
    ],
)
def test_a_parameter_with_a_k_axis_may_change_other_states(coupled):
    x = np.random.default_rng(0).normal(np.array([0, 3])[STATES], np.array([1, 2])[STATES])
    fit = fh.HMM(HALF, STICKY, family(coupled, REAL, POSITIVE)([0.5, 2], [1, 1.5])).fit(x)
    tied = fh.HMM(HALF, STICKY, fh.Gaussian([0, 3], [[2]], "tied")).fit(x)
    assert fit.log_likelihood == pytest.approx(tied.log_likelihood, abs=1e-3)


def test_the_m_step_takes_the_memory_of_a_few_tables_whatever_the_parameters():
    n, ranges = 400_000, [REAL] * 6
    x = np.random.default_rng(0).normal(np.resize([0, 0, 0, 4, 4], n))

    def log_density(x, *shifts):
        return -0.5 * (x - sum(shifts)) ** 2

    model = fh.HMM(HALF, STICKY, family(log_density, *ranges)(*[[0.1, 0.5]] * 6))
    model.fit(x[:100], max_iter=2, tol=None)
    tracemalloc.start()
    model.fit(np.tile(x, 4), max_iter=2, tol=None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * (8 * 4 * n * 2)
