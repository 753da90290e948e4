"""The search on hard problems, its record of starts, and the search within a given structure."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.linalg import block_diag

import fasthmm as fh
from fasthmm.fitting import compiled_model
from tests.fitting import search_problems as problems
from tests.support import genome, shared_data

pytestmark = pytest.mark.filterwarnings("ignore:the fit did not converge", "ignore:max_duration")


@pytest.mark.parametrize(
    ("problem", "seed"),
    [
        (problems.two_genome_regions, 1),
        (problems.three_genome_regions, 0),
        (problems.slow_levels, 1),
        (problems.rare_counts, 1),
        (problems.left_right, 5),
        (problems.alternating_autoregression, 2),
        (problems.rare_narrow_state, 3),
        *((problems.rare_state_in_large_data, seed) for seed in range(6)),
        (problems.twelve_labels, 0),
        (problems.cycle_of_symbols, 3),
        (problems.slow_variances, 2),
    ],
)
def test_a_default_fit_matches_one_from_the_truth(problem, seed):
    truth, x, options = problems.draw(problem, seed)
    fit = fh.fit(x, truth.n_states, type(truth.emission), seed=seed, start="free", **options)
    assert fit.log_likelihood > truth.fit(x, labels=options.get("labels")).log_likelihood - 2


def test_long_regimes_are_found_in_batches():
    truth = problems.model([[0.9998, 0.0002], [0.0002, 0.9998]], problems.bases(0.38, 0.44))
    parts = [np.array(truth.sample([50_000] * 4, seed=seed).observations) for seed in range(4)]
    fit = fh.fit(fh.Batches(parts), 2, fh.Categorical, seed=0, start="free")
    assert fit.log_likelihood > truth.fit(fh.Batches(parts)).log_likelihood - 2


def test_e_coli_is_cut_by_its_share_of_g_and_c():
    x = genome("ecoli536_NC_008253.fasta.gz")
    guess = problems.model([[0.9998, 0.0002], [0.0002, 0.9998]], problems.bases(0.45, 0.55))
    assert fh.fit(x, 2, fh.Categorical, seed=0).log_likelihood > guess.fit(x).log_likelihood - 2


def test_three_regimes_of_the_fed_funds_rate():
    table = pd.read_csv(shared_data("fed_funds/fed_funds.csv"))
    regressors = np.c_[table.fedfunds[3:-1], table.ogap[4:], table["inf"][4:]]
    data = fh.Sequences(table.fedfunds.to_numpy()[4:], regressors=regressors)
    found = [fh.fit(data, 3, fh.Regression, seed=seed).log_likelihood for seed in range(20)]
    assert np.count_nonzero(np.array(found) > -171.25) >= 19


EASY = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], fh.Poisson([1, 9]))
X = EASY.sample(400, seed=0).observations


def test_an_easy_search_stops_after_one_attempt_and_says_how_many_agreed():
    fit = fh.fit(X, 2, fh.Poisson, seed=0)
    n_best = np.count_nonzero(fit.starts >= fit.history[-1] - 0.5)
    assert len(fit.starts) == 24 and fit.starts[0] == fit.history[-1] and n_best >= 10
    assert (np.diff(fit.starts) <= 0).all() and f"{n_best} of 24 starting points" in str(fit)
    assert_array_equal(pickle.loads(pickle.dumps(fit)).starts, fit.starts)
    assert_allclose(fh.fit_each([X, X[::-1]], 2, fh.Poisson, seed=0)[0].starts, fit.starts)


@pytest.fixture(scope="module")
def hard_search():
    """A short series, its family, and a default fit with too many states."""
    truth, x, _ = problems.draw(problems.short_series, 0)
    family = type(truth.emission)
    return x, family, fh.fit(x, 6, family, seed=0)


def test_a_hard_search_goes_on(hard_search):
    *_, fit = hard_search
    assert len(fit.starts) > 24


@pytest.mark.parametrize("restarts", [1, 2, 24, 30])
def test_restarts_is_the_number_of_starts(restarts):
    assert len(fh.fit(X, 2, fh.Poisson, restarts=restarts, seed=0).starts) == restarts
    assert len(EASY.fit(X, restarts=restarts, seed=0).starts) == restarts


def test_a_best_that_was_seen_once_is_reported():
    x = problems.draw(problems.ordinary, 0)[1]
    assert "only 1 of 3 starting points" in str(fh.fit(x, 12, fh.Gaussian, restarts=3, seed=0))


class Logistic(fh.Emission):
    parameters = {"centres": fh.Parameter("K", "real")}
    n_features = 1

    def __init__(self, centres):
        self.centres = np.asarray(centres, float)

    @property
    def n_states(self):
        return len(self.centres)

    def log_density(self, x):
        return stats.logistic.logpdf(x, self.centres, 0.5)


CYCLE = 0.9 * np.eye(3) + 0.1 * np.roll(np.eye(3), 1, 1)
LEVELS = fh.HMM(np.full(3, 1 / 3), CYCLE, fh.Gaussian([0, 4, 8], [1, 1, 1]))
POOR = fh.Gaussian([-0.5, 0.5, 6], [1, 1, 5])
STRUCTURES = {
    "zeros": (CYCLE, POOR, ()),
    "sparse": (sparse.csr_array(CYCLE), POOR, ()),
    "frozen transitions": (CYCLE, POOR, ["transitions"]),
    "frozen variances": (CYCLE, fh.Gaussian([-0.5, 0.5, 6], [1, 1, 1]), ["covariances"]),
    "semi-Markov": (fh.SemiMarkov(np.roll(np.eye(3), 1, 1), np.full((3, 4), 0.1)), POOR, ()),
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_a_search_keeps_the_structure_and_finds_its_optimum(name):
    transitions, emission, frozen = STRUCTURES[name]
    x, start = LEVELS.sample(1500, seed=0).observations, LEVELS.start
    model = fh.HMM(start, transitions, emission)
    fit = model.fit(x, frozen=frozen, restarts=24, seed=0)
    best = fh.HMM(start, transitions, LEVELS.emission).fit(x, frozen=frozen)
    assert fit.log_likelihood > best.log_likelihood - 0.5
    assert fit.n_parameters == best.n_parameters
    assert type(fit.model.transitions) is type(model.transitions)
    if "covariances" in frozen:
        assert_array_equal(fit.model.emission.covariances, emission.covariances)
    if name in ("zeros", "frozen transitions"):
        assert_array_equal(fit.model.transitions == 0, CYCLE == 0)


def test_a_search_keeps_tied_states():
    truth = fh.HMM(LEVELS.start, CYCLE, fh.Tied(fh.Poisson([2, 12]), [0, 1, 0]))
    x = truth.sample(1500, seed=0).observations
    model = fh.HMM(LEVELS.start, CYCLE, fh.Tied(fh.Poisson([12, 2]), [0, 1, 0]))
    fit = model.fit(x, restarts=12, seed=0)
    assert fit.log_likelihood > truth.fit(x).log_likelihood - 0.5
    assert_array_equal(fit.model.emission.index, [0, 1, 0])


def test_a_search_with_a_users_family_that_has_no_initial():
    x = LEVELS.sample(300, seed=0).observations
    fit = fh.HMM(LEVELS.start, CYCLE, Logistic([30, 40, 50])).fit(x, restarts=8, seed=0)
    assert_allclose(np.sort(fit.model.emission.centres), [0, 4, 8], atol=0.4)


@pytest.mark.parametrize("seed", range(3))
def test_a_mixture_of_hmms_beats_the_best_known_fit_to_mvad(seed):
    """seqHMM ships a fit of -16,488.98 (Helske and Helske, 2019)."""
    x = pd.read_csv(shared_data("mvad/mvad.csv")).activity.to_numpy().reshape(712, 72)
    matrix = block_diag(np.full((3, 3), 1 / 3), np.full((4, 4), 1 / 4))
    model = fh.HMM(np.full(7, 1 / 7), matrix, fh.Categorical(np.full((7, 6), 1 / 6)))
    fit = model.fit(x, restarts=100, seed=seed)
    assert fit.log_likelihood > -16_232.9
    assert not fit.model.transitions[matrix == 0].any()


def test_a_long_sequence_keeps_its_steps_under_a_start_with_zeros():
    probs = [[0.5, 0.5, 0], [0, 0.5, 0.5], [0.5, 0, 0.5]]
    model = fh.HMM(
        [1, 0, 0], 0.1 * np.eye(3) + 0.9 * np.roll(np.eye(3), 1, 1), fh.Categorical(probs)
    )
    x = model.sample(100_000, seed=0).observations
    assert model.fit(x, restarts=4, seed=0).log_likelihood > model.fit(x).log_likelihood - 0.01


def test_a_state_that_only_the_given_model_knows_is_kept(rng):
    x = rng.normal(size=300_000) + 3 * (np.arange(300_000) // 100 % 2)
    x[1020:1050] = 1.5 + 0.01 * rng.normal(size=30)
    matrix = [[0.99, 0.0099, 0.0001], [0.0099, 0.99, 0.0001], [0.05, 0.05, 0.9]]
    model = fh.HMM(LEVELS.start, matrix, fh.Gaussian([0, 3, 1.5], [1, 1, 1e-4]))
    fit = model.fit(x, restarts=4, seed=0)
    assert fit.log_likelihood > model.fit(x).log_likelihood - 0.1


@pytest.mark.parametrize("means", [[0, 0], [100, 200]])
def test_a_search_restarts_the_components_of_a_mixture(means):
    def mixture(means):
        emission = fh.GaussianMixture(np.full((2, 2), 0.5), means, np.ones((2, 2, 1)))
        return fh.HMM(EASY.start, EASY.transitions, emission)

    truth = mixture(np.reshape([0, 5, 10, 15], (2, 2, 1)))
    x = truth.sample(2000, seed=0).observations
    fit = mixture(np.reshape(2 * means, (2, 2, 1))).fit(x, restarts=24, seed=0)
    assert fit.log_likelihood > truth.fit(x).log_likelihood - 0.5


def test_a_search_on_log_densities_that_rule_states_out():
    logs = stats.poisson.logpmf(X.reshape(-1, 1), [1, 9])
    logs[X.ravel() > 8, 0] = -np.inf
    model = fh.HMM(EASY.start, EASY.transitions, None)
    assert_allclose(model.fit(logs, restarts=8, seed=0).history[-1], model.fit(logs).history[-1])


def test_batching_does_not_change_the_search(hard_search):
    x, family, whole = hard_search
    batched = fh.fit(fh.Batches([x]), 6, family, seed=0)
    assert_allclose(batched.starts, whole.starts, atol=1e-3)


@pytest.mark.parametrize("family", [fh.Gamma, fh.Poisson, fh.Bernoulli, fh.NegativeBinomial])
def test_a_start_from_a_few_steps_rules_out_none_of_the_others(rng, family, monkeypatch):
    monkeypatch.setattr(compiled_model, "_WIDEST", 0)  # so that the starts come from `initial`
    x = rng.gamma(2, size=300) if family is fh.Gamma else np.zeros(300)
    x[[7, 200]] = family is not fh.Gamma
    assert np.isfinite(fh.fit(x, 2, family, restarts=9, seed=0).log_likelihood)


def with_a_rare_state(emission):
    return problems.model([[0.98, 0.02, 4e-5], [0.02, 0.98, 4e-5], [0.025, 0.025, 0.95]], emission)


@pytest.mark.parametrize(
    "emission",
    [
        fh.Gaussian([0, 0, 1], [1, 1e4, 0.01]),
        fh.Gaussian([0, 500, 1], [1, 1, 0.01]),
        fh.Gamma([2, 200, 3], [1, 150, 0.1]),
    ],
)
def test_a_rare_narrow_state_is_found_beside_a_wide_or_distant_one(emission):
    truth = with_a_rare_state(emission)
    x = truth.sample(150_000, seed=5).observations
    fit = fh.fit(x, 3, type(emission), seed=0, start="free")
    assert fit.log_likelihood > truth.fit(x).log_likelihood - 2


@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize(("fill", "n"), [(-9999.0, 1500), (1e20, 2), (1e20, 600)])
def test_a_fill_value_takes_one_state_and_spoils_no_other(rng, fill, n, is_given):
    truth = problems.model(0.9 * np.eye(3) + 0.1 / 3, fh.Gaussian([0, 3, 6], [1, 1, 1]))
    x = truth.sample(50_000, seed=2).observations
    x[rng.choice(len(x), n, replace=False)] = fill
    given = problems.model(np.full((4, 4), 0.25), fh.Gaussian(np.arange(4), np.ones(4)))
    with pytest.warns(fh.FitWarning):
        fit = given.fit(x, restarts=24, seed=0) if is_given else fh.fit(x, 4, fh.Gaussian, seed=0)
    expected = np.sort([fill, 0, 3, 6])
    assert_allclose(np.sort(fit.model.emission.means.ravel()), expected, atol=0.05, rtol=1e-9)


@pytest.mark.parametrize("seed", [2, 3, 4])
def test_the_states_of_a_cycle_are_numbered_from_its_written_start(seed):
    def cycle(stay, emission):
        matrix = stay * np.eye(5) + (1 - stay) * np.roll(np.eye(5), 1, 1)
        return fh.HMM(np.eye(5)[0], matrix, emission)

    truth = cycle(0.9, fh.Gaussian([0, 4, 2, 8, 6], np.ones(5)))
    x = truth.sample(3000, seed=seed).observations
    fit = cycle(0.5, fh.Gaussian(np.arange(5), np.full(5, 4))).fit(x, restarts=24, seed=seed)
    assert fit.log_likelihood > truth.fit(x).log_likelihood - 2
