"""The families with a shape parameter, against scipy.stats and numerical maxima."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import fasthmm as fh
from fasthmm.emissions import Gamma, NegativeBinomial, StudentT, VonMises, estimation
from tests.emissions import oracle
from tests.support import assert_logs, shared_data, shared_json


def gamma_logs(x, means, sds, zeros=0.0):
    with np.errstate(divide="ignore"):
        shapes = (means / sds) ** 2
        positive = stats.gamma.logpdf(np.where(x == 0, 1, x), shapes, scale=means / shapes)
        return np.where(x == 0, np.log(zeros), positive + np.log1p(-zeros))


LOGS = {
    StudentT: lambda x, means, scales, dofs: stats.t.logpdf(x, dofs, means, scales),
    Gamma: gamma_logs,
    VonMises: lambda x, means, concentrations: stats.vonmises.logpdf(x, concentrations, means),
    NegativeBinomial: lambda x, means, sizes: stats.nbinom.logpmf(
        x, sizes, sizes / (sizes + means)
    ),
}
RANGES = {
    "t": (StudentT, (-3, 3), (0.5, 2), (2, 9)),
    "gamma": (Gamma, (1, 9), (1, 4)),
    "gamma with zeros": (Gamma, (1, 9), (1, 4), (0.05, 0.3)),
    "von mises": (VonMises, (-3, 3), (0.5, 9)),
    "small counts": (NegativeBinomial, (1, 9), (0.5, 5)),
    "large counts": (NegativeBinomial, (20, 900), (2, 30)),
}
TRUTHS = [
    StudentT([0, 4], [0.5, 2], [4, 8]),
    Gamma([0.4, 4], [0.4, 2], [0.1, 0.02]),
    VonMises([-3, 0.3], [1, 6]),
    NegativeBinomial([2, 40], [1.5, 8]),
]
each_family = pytest.mark.parametrize("name", RANGES)
each_truth = pytest.mark.parametrize("truth", TRUTHS, ids=lambda truth: type(truth).__name__)


def random_emission(name, k, d, seed=0):
    family, *ranges = RANGES[name]
    rng = np.random.default_rng(seed)
    return family(*(rng.uniform(*own, (k, d)) for own in ranges))


def log_density(emission, x, **changes):
    terms = LOGS[type(emission)](x[:, None], **emission._parameter_values() | changes)
    return terms.sum(2, where=~np.isnan(x[:, None]))


def settled(emission, x, gamma, n=300, **options):
    """The fixed point under given posteriors, with a check that no update lowers the objective."""
    before = (gamma * emission.log_density(x)).sum()
    for _ in range(n):
        emission = emission.update(emission.statistics(x, gamma), **options)
        after = (gamma * emission.log_density(x)).sum()
        assert after >= before - 1e-9 - 1e-12 * abs(before)
        before = after
    return emission


@pytest.mark.parametrize("missing", [0, 0.25])
@pytest.mark.parametrize(("k", "d"), [(1, 1), (3, 2), (7, 5)])
@each_family
def test_densities(name, k, d, missing):
    emission = random_emission(name, k, d)
    x = oracle.observations(emission, 150, missing)
    assert_logs(emission.log_density(x), log_density(emission, x))


@pytest.mark.parametrize(
    ("emission", "x"),
    [
        (StudentT([0, 1e9], [1e-9, 1], [0.01, 1e6]), [0, 1e-9, 1e9 + 3, -1e40]),
        (Gamma([1e-80, 1e5, 3], [1e-79, 1e3, 90]), [1e-300, 1e-80, 1.01e5, 1e9]),
        (VonMises([0, 40, -3], [1e-9, 700, 1e5]), [-2 * np.pi, 2 * np.pi, -3.001, np.pi]),
        (NegativeBinomial([0, 1e4, 30], [1, 1e-4, 1e4]), [0, 1, 31, 32, 33, 20_000]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_extreme_densities(emission, x):
    x = np.array(x, float)[:, None]
    assert_allclose(emission.log_density(x), log_density(emission, x), rtol=1e-9, atol=1e-9)


def test_limits_lose_no_digits():
    x = np.arange(20.0, 60)
    assert_logs(NegativeBinomial([35], [1e18]).log_density(x)[:, 0], stats.poisson.logpmf(x, 35))
    assert_logs(StudentT([35], [9], [1e18]).log_density(x)[:, 0], stats.norm.logpdf(x, 35, 9))
    narrow = Gamma([2.0**30], [9]).log_density(2.0**30 + x - 35)[:, 0]
    assert_allclose(narrow, stats.norm.logpdf(x, 35, 9), atol=1e-6)


@pytest.mark.parametrize("n_frozen", [None, 0, 1, -1])
@each_family
def test_updates_rise_to_the_numerical_maximum(name, n_frozen):
    x = oracle.observations(random_emission(name, 1, 1), 300, missing=0.1)
    gamma, start = np.random.default_rng(0).random((300, 1)), random_emission(name, 1, 1, seed=1)
    frozen = [] if n_frozen is None else [list(start.parameters)[n_frozen]]
    found = settled(start, x, gamma, 4 if "gamma" in name else 200, frozen=frozen)
    for own in frozen:
        assert_array_equal(getattr(found, own), getattr(start, own))

    free = [own for own in found.parameters if own not in frozen]
    ours = np.array([getattr(found, own).item() for own in free])

    def loss(factors):
        return -(gamma * log_density(found, x, **dict(zip(free, ours * factors)))).sum()

    best = optimize.minimize(loss, np.full(len(free), 1.1), method="Nelder-Mead", tol=1e-9)
    if ours.min() == 0 or ours.max() >= 1e6:  # on a limit
        assert loss(1) < best.fun + 1e-3
    else:
        assert_allclose(best.x, 1, atol=2e-5)


@each_family
def test_statistics_add_up_and_scale(name):
    emission = random_emission(name, 3, 2)
    x = oracle.observations(emission, 300, missing=0.1)
    gamma = np.random.default_rng(0).dirichlet(np.ones(3), len(x))
    gamma[:100, 0] = 0
    a, b, c, d = map(emission.statistics, *(np.split(v, [1, 1, 100]) for v in (x, gamma)))
    gamma[100:] *= 0.25
    whole = emission.update(emission.statistics(x, gamma))
    oracle.assert_parameters(emission.update(a + b + (c + 0.25 * d)), oracle.parameters(whole))


@each_family
def test_a_state_with_no_data_stays(name):
    emission = random_emission(name, 2, 2)
    x = oracle.observations(emission, 50)
    updated = emission.update(emission.statistics(x, np.eye(2)[[0] * 50]))
    for new, old in zip(oracle.parameters(updated), oracle.parameters(emission)):
        assert_array_equal(new[1], old[1])


@each_truth
def test_simulated_parameters_are_recovered(truth, tmp_path):
    x = oracle.sticky_model(truth).sample([4000] * 5, seed=0).observations
    model = fh.fit(x, 2, type(truth), seed=0).model
    oracle.assert_parameters(model.emission, oracle.parameters(truth), rtol=0.15, atol=0.03)
    model.save(tmp_path / "model.npz")
    for copy in fh.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.log_likelihood(x), model.log_likelihood(x))


@each_truth
def test_online_em(truth):
    model, total = oracle.sticky_model(truth), None
    batches = model.sample([500] * 60, seed=0).observations
    model = fh.fit(batches[0], 2, type(truth), seed=0).model
    for x in batches:
        total = model.statistics(x) if total is None else 0.95 * total + model.statistics(x)
        model = model.update(total)
    best = oracle.sticky_model(truth).log_likelihood(batches).sum()
    assert model.log_likelihood(batches).sum() > best - 60


@pytest.mark.parametrize("unit", [1e-60, 1e60])
@pytest.mark.parametrize("truth", TRUTHS[:2], ids=["StudentT", "Gamma"])
def test_units(truth, unit):
    x = oracle.sticky_model(truth).sample(600, seed=0).observations
    plain, scaled = (fh.fit(x * own, 2, type(truth), seed=0) for own in (1, unit))
    jacobian = np.count_nonzero(x) * np.log(unit)
    assert_allclose(scaled.log_likelihood + jacobian, plain.log_likelihood, atol=0.01)


def test_light_tails_end_at_a_limit():
    rng = np.random.default_rng(0)
    even, steady = rng.uniform(size=5000), rng.binomial(20, 0.5, 5000)
    for x, family, limit in (even, StudentT, fh.Gaussian), (steady, NegativeBinomial, fh.Poisson):
        fit = fh.fit(x, 1, family, seed=0)
        assert fit.converged and len(fit.history) < 30
        assert_allclose(fit.log_likelihood, fh.fit(x, 1, limit).log_likelihood, atol=0.01)


@pytest.mark.parametrize(
    ("truth", "start"),
    [
        (StudentT([0], [1], [12]), StudentT([0], [1], [1e6])),
        (StudentT([0], [1], [3]), StudentT([1e9], [1e-3], [1e9])),
        (NegativeBinomial([5], [20]), NegativeBinomial([5], [5e6])),
        (NegativeBinomial([1e9], [1e7]), NegativeBinomial([1], [1e-3])),
        (Gamma([1e9], [1]), Gamma([1], [1])),
        (VonMises([1], [1e12]), VonMises([-2], [1])),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_fit_returns_from_far_away(truth, start):
    x = oracle.observations(truth, 5000)
    fit = oracle.sticky_model(start).fit(x)
    assert fit.log_likelihood > truth.log_density(x).sum()
    assert np.diff(fit.history).min() > -1e-6


@pytest.mark.parametrize("truth", TRUTHS[:3], ids=["StudentT", "Gamma", "VonMises"])
def test_a_floor_holds_a_state_of_repeated_values(truth):
    x = oracle.observations(truth, 400)
    x[:200] = 0.25
    with pytest.warns(fh.FitWarning, match="collapsed in state 0: .* variance floor"):
        fit = oracle.sticky_model(truth).fit(x, labels=np.arange(400) // 200)
    assert np.diff(fit.history).min() > -1e-8 and fit.log_likelihood < 400 * 20
    with pytest.warns(fh.FitWarning, match="does not vary in 1 direction"):
        fh.fit(np.column_stack([x[200:], np.full(200, 0.7)]), 2, type(truth), seed=0)


def test_heavy_tails_do_not_close_in_on_a_common_value():
    x = np.random.default_rng(0).normal(size=400) * (np.arange(400) % 4 == 0)
    with pytest.warns(fh.FitWarning, match="collapsed in state 0: .* variance floor"):
        fit = fh.fit(x, 1, StudentT, seed=0)
    assert fit.converged and fit.model.emission.scales.item() > 1e-12


@pytest.mark.parametrize(
    ("emission", "value", "message"),
    [
        (Gamma([1], [1]), 0, "0.0 at sequence 0, step 40, but it must be greater than 0.*zeros="),
        (Gamma([1], [1], [0.1]), -2, "-2.0 at sequence 0, step 40, but it must be 0 or more"),
        (VonMises([1], [1]), 90, "90.0 at sequence 0, step 40.*np.radians"),
        (NegativeBinomial([1], [1]), 0.5, "0.5 at sequence 0, step 40, but it must be a count"),
        (StudentT([1], [1], [1]), 1e200, r"1e\+200 at sequence 0, step 40"),
    ],
)
def test_a_value_outside_the_support_is_named(emission, value, message):
    x = np.append(np.linspace(1, 5, 40).round(), value)
    with pytest.raises(ValueError, match=message):
        oracle.sticky_model(emission).log_likelihood(x)
    if value:
        with pytest.raises(ValueError, match=message[: message.index("step 40")] + "step 40"):
            fh.fit(x, 2, type(emission), seed=0)


def test_a_fit_adds_zeros_only_where_a_column_has_them():
    x = np.random.default_rng(0).gamma(2, size=(100_000, 2))
    assert fh.fit(x[:500], 1, Gamma).model.emission.zeros is None
    x[77_777, 1] = 0
    model = fh.fit(x, 1, Gamma, seed=0).model
    assert_allclose(model.emission.zeros, [[0, 1e-5]])
    assert model.emission.n_parameters == 5


@pytest.mark.parametrize(
    ("start", "unit"),
    [
        (Gamma([1e3, 1.001e3], [1e3, 1e3]), 1),
        (NegativeBinomial([1e3, 1.001e3], [1, 1]), 1),
        (VonMises([0, 0.5], [1, 1]), 1e-6),
    ],
    ids=["Gamma", "NegativeBinomial", "VonMises"],
)
def test_a_second_count_has_the_same_posteriors(start, unit):
    x = unit * np.random.default_rng(0).poisson(1e6, 300)
    model = oracle.sticky_model(start)
    expected = start.update(start.statistics(x, model.posteriors(x)))
    oracle.assert_parameters(
        model.update(model.statistics(x)).emission, oracle.parameters(expected), 1e-6
    )


def test_elk():
    table = pytest.importorskip("pandas").read_csv(shared_data("elk/elk.csv"))
    table["water"] = stats.zscore(table["dist_water"], ddof=1)
    data = fh.Sequences.from_table(table, ["step_km", "angle"], by="ID", covariates=["water"])
    reference = shared_json("elk/reference.json")
    given = reference["published"]
    steps = Gamma(given["step_mean"], given["step_sd"], given["zero_mass"])
    turns = VonMises(given["angle_mean"], given["angle_concentration"])
    transitions = fh.Logistic([[[0, 0], given["logit_1_to_2"]], [given["logit_2_to_1"], [0, 0]]])
    published = fh.HMM(given["start"], transitions, fh.Independent(steps, turns))
    expected = reference["computed"]["log_likelihood_at_published"]
    assert_allclose(published.log_likelihood(data).sum(), expected, atol=1e-6)

    fit = fh.fit(data, 2, [Gamma, VonMises], start="free", seed=0)
    assert_allclose(fit.log_likelihood, -1887.4456, atol=1e-3)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -1e300, -1.0, 0.0, 1e-200, 2.0, 1e300])
@each_truth
def test_the_kernels_refuse_what_the_constructor_refuses(truth, value):
    for name in truth.parameters:
        values = truth._parameter_values() | {name: np.full((2, 1), value)}
        flat = np.concatenate(list(values.values()), None)
        if estimation.pack(truth._estimator, flat).is_valid:
            type(truth)(**values)
        else:
            with pytest.raises(ValueError, match=r"must"):
                type(truth)(**values)


@each_truth
def test_ordinary_data_needs_no_recount_or_floor(truth):
    x = oracle.observations(truth, 300, missing=0.1)
    posteriors = oracle.sticky_model(truth).posteriors(x)
    sums = truth._trellis.emission_sums(truth._read(x), posteriors)
    statistics, is_precise = truth._read_sums(truth._densities(True)[0], sums)
    assert is_precise and not truth._estimate(statistics).needs_floor


def test_statistics_of_a_t_unpickle_from_their_earlier_field_names():
    emission = TRUTHS[0]
    statistics = emission.statistics(oracle.observations(emission, 50), np.full((50, 2), 0.5))
    earlier = pickle.dumps(statistics, protocol=0).replace(b"weight_deviances", b"surprises")
    restored = pickle.loads(earlier.replace(b"squared_influences", b"shoulders"))
    expected = oracle.parameters(emission.update(statistics + statistics))
    oracle.assert_parameters(emission.update(restored + statistics), expected)
