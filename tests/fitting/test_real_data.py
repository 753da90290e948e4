"""Training on real data, against published and independently computed results."""

import io
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import fasthmm as fh
from tests import oracle
from tests.support import assert_logs, moby_dick, shared_data, shared_json, shared_text


def table(name, **options):
    return pd.read_csv(shared_data(name), **options)


def earthquakes():
    return table("earthquakes/earthquakes.csv")["count"]


def waiting_times():
    return table("geyser/geyser.csv")["waiting"]


def returns():
    return 100 * np.diff(np.log(table("sp500/sp500.csv")["close"]))


OPTIMA = {
    "earthquakes, 2 states": (earthquakes, 2, fh.Poisson, -341.8787),
    "earthquakes, 3 states": (earthquakes, 3, fh.Poisson, -328.5275),
    "geyser, 2 states": (waiting_times, 2, fh.Gaussian, -1092.3995),
    "geyser, 3 states": (waiting_times, 3, fh.Gaussian, -1050.3262),
    "S&P 500": (returns, 2, fh.Gaussian, -7131.6527),
    "English letters": (lambda: moby_dick()[:50_000], 2, fh.Categorical, -137166.1817),
}


def shortfall(best):
    """What rounding and the default tolerance leave. Other optima are whole nats away."""
    return -3e-7 * best


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", OPTIMA)
def test_a_default_fit_finds_the_known_optimum(name):
    load, n_states, family, best = OPTIMA[name]
    for seed in range(2):  # bench/test_training.py tries 20
        fit = fh.fit(load(), n_states, family, start="free", seed=seed)
        assert fit.converged and fit.log_likelihood > best - shortfall(best)


@pytest.mark.parametrize("name", ["two_state_em", "three_state_em"])
def test_the_earthquake_iterations_are_as_published(name):
    published = shared_json("earthquakes/reference.json")["published"][name]
    first = published["init"]
    model = fh.HMM(first["start"], first["trans"], fh.Poisson(np.c_[first["rates"]]))
    for row in published["iterations"]:
        fit = model.fit(earthquakes(), max_iter=row["iteration"], tol=None)
        assert_allclose(-fit.log_likelihood, row["neg_log_lik"], atol=1e-5, rtol=0)
        assert_allclose(fit.model.emission.rates[:, 0], row["rates"], atol=1e-3)
        assert_allclose(fit.model.start[0], row["start1"], atol=1e-5)


def test_aic_and_bic_choose_few_states_for_the_earthquakes():
    models = [fh.fit(earthquakes(), k, fh.Poisson, start="free", seed=0).model for k in (1, 2, 3)]
    assert_allclose(models[1].aic(earthquakes()), 2 * 341.8787 + 2 * 5, atol=1e-3)
    assert np.argmin([model.aic(earthquakes()) for model in models]) == 2
    assert np.argmin([model.bic(earthquakes()) for model in models]) == 1


def assert_reaches(expected, x, transitions, means, variances):
    start = np.full(len(means), 1 / len(means))
    fit = fh.HMM(start, transitions, fh.Gaussian(np.c_[means], np.c_[variances])).fit(x, tol=1e-13)
    assert_allclose(fit.log_likelihood, expected.get("log_likelihood") or -expected["neg_log_lik"])
    assert_allclose(fit.model.transitions, expected["trans"], atol=1e-4)
    assert_allclose(fit.model.emission.means[:, 0], expected["means"], rtol=1e-4)
    assert_allclose(fit.model.emission.covariances[:, 0] ** 0.5, expected["sds"], rtol=1e-4)


def test_the_sp500_reference():
    expected = shared_json("sp500/reference.json")["results"]
    assert_reaches(expected, returns(), [[0.95, 0.05], [0.05, 0.95]], [0, 0], [0.5, 3])


@pytest.mark.parametrize("means", [[55, 80], [55, 75, 85]])
def test_the_geyser_reference(means):
    k, computed = len(means), shared_json("geyser/reference.json")["computed"]["waiting"]
    expected = computed[f"hmmlearn_em_{k}_states"]
    assert_reaches(expected, waiting_times(), np.full((k, k), 1 / k), means, [36] * k)


def test_no_state_collapses_onto_the_geysers_coded_durations():
    fit = fh.fit(table("geyser/geyser.csv")["duration"], 3, fh.Gaussian, seed=0)
    assert fit.model.emission.covariances.min() > 0.01


def test_tagging_english():
    def read(split):
        sentences = shared_text(f"ud_english_ewt/{split}.tsv.gz").strip("\n").split("\n\n")
        rows = [[line.split("\t") for line in sentence.split("\n")] for sentence in sentences]
        words, tags = zip(*(pair for sentence in rows for pair in sentence))
        return words, np.searchsorted(reference["tags"], tags), list(map(len, rows))

    reference = shared_json("ud_english_ewt/reference.json")
    expected = next(r for r in reference["results"] if (r["split"], r["k"]) == ("test", 0.1))
    words, tags, lengths = read("train")
    number = {word: n for n, word in enumerate(dict.fromkeys(words))}
    options = {"lengths": lengths, "labels": tags, "pseudocount": 0.1, "n_symbols": len(number) + 1}
    model = fh.fit([number[word] for word in words], 17, fh.Categorical, **options).model

    words, tags, lengths = read("test")
    x = [number.get(word, len(number)) for word in words]
    path, log_probs = model.viterbi(x, lengths)
    assert_logs(log_probs.sum(), expected["viterbi_log_prob"])
    assert_logs(model.log_likelihood(x, lengths).sum(), expected["log_likelihood"])
    assert abs((path == tags).sum() - expected["correct"]) <= 5  # equally good paths


def test_left_right_models_tell_spoken_digits_apart():
    frames = table("spoken_digits/mfcc.csv.gz").to_numpy()
    recordings = np.split(frames, np.flatnonzero(np.diff(frames[:, 0])) + 1)
    digits, x = np.array([r[0, 1] for r in recordings]), [r[:, 2:] for r in recordings]
    options = {"covariance": "full", "left_right": True, "restarts": 2, "seed": 0}
    models = [
        fh.fit(
            [x[n] for n in np.flatnonzero(digits[:2400] == digit)], 5, fh.Gaussian, **options
        ).model
        for digit in range(10)
    ]
    for model in models:
        assert_array_equal(model.transitions, np.triu(np.tril(model.transitions, 1)))
    guessed = np.argmax([model.log_likelihood(x[2400:]) for model in models], axis=0)
    assert (guessed == digits[2400:]).mean() > 0.95


def test_chromatin_states():
    cells = [shared_text(f"chromhmm/{cell}_chr11_binary.txt.gz") for cell in ("GM12878", "K562")]
    cells = [pd.read_csv(io.StringIO(text), sep="\t", skiprows=1, dtype="u1") for text in cells]
    fit = fh.fit(cells, 6, fh.Bernoulli, seed=0, restarts=8, tol=1e-6)
    probs = pd.DataFrame(fit.model.emission.probs, columns=cells[0].columns)
    share = fit.model.posteriors(cells[0]).mean(axis=0)
    assert fit.converged
    assert share.max() > 0.5 and probs.iloc[share.argmax()].max() < 0.02  # most of it is quiet
    promoter = probs.iloc[probs["H3K4me3"].argmax()]
    assert promoter[["H3K4me3", "H3K4me2", "H3K9ac"]].min() > 0.6 and promoter["H3K27me3"] < 0.1


@dataclass(frozen=True)
class Movement(fh.Emission):
    """Zero-inflated gamma steps and von Mises turns."""

    zero: np.ndarray
    shape: np.ndarray
    scale: np.ndarray
    heading: np.ndarray
    concentration: np.ndarray
    n_features = 2

    @property
    def n_states(self):
        return len(self.zero)

    def log_density(self, x):
        step, turn = x[:, :1], x[:, 1:]
        moving = np.log1p(-self.zero) + stats.gamma.logpdf(step, self.shape, scale=self.scale)
        steps = np.where(step == 0, np.log(self.zero + 1e-300), moving)
        turns = self.concentration * np.cos(turn - self.heading) - np.log(
            2 * np.pi * special.i0(self.concentration)
        )
        return np.where(np.isnan(step), 0, steps) + np.where(np.isnan(turn), 0, turns)

    @staticmethod
    def statistics(x, posteriors):
        step, turn = x.T
        moved = np.where(step > 0, step, np.nan)
        terms = step == 0, step > 0, moved, np.log(moved), turn == turn, np.cos(turn), np.sin(turn)
        return np.nan_to_num(np.array(terms)) @ posteriors

    @classmethod
    def update(cls, statistics):
        zeros, nonzeros, total, logs, turns, cosines, sines = statistics + 1e-12
        shape = [
            optimize.brentq(lambda a, gap=gap: np.log(a) - special.digamma(a) - gap, 1e-3, 1e6)
            for gap in np.maximum(np.log(total / nonzeros) - logs / nonzeros, 1e-3)
        ]
        concentration = [
            optimize.brentq(lambda c, r=r: special.i1e(c) / special.i0e(c) - r, 0, 1e3)
            for r in np.minimum(np.hypot(cosines, sines) / turns, 0.99)
        ]
        zero, scale = zeros / (zeros + nonzeros), total / nonzeros / shape
        return cls(
            zero, np.array(shape), scale, np.arctan2(sines, cosines), np.array(concentration)
        )

    @classmethod
    def initial(cls, x, posteriors, rng):
        return cls.update(cls.statistics(x, posteriors + 0.01))


def test_a_family_of_ones_own_on_the_elk_tracks():
    elk, reference = table("elk/elk.csv"), shared_json("elk/reference.json")
    x, lengths = elk[["step_km", "angle"]], elk.groupby("ID", sort=False).size()
    p = {name: np.array(value) for name, value in reference["published"].items()}
    shape, scale = (p["step_mean"] / p["step_sd"]) ** 2, p["step_sd"] ** 2 / p["step_mean"]
    emission = Movement(p["zero_mass"], shape, scale, p["angle_mean"], p["angle_concentration"])

    # The published transitions depend on the distance to water.
    water = stats.zscore(elk["dist_water"], ddof=1)[elk["ID"].duplicated()]
    a, b = (special.expit(p[n][0] + p[n][1] * water) for n in ("logit_1_to_2", "logit_2_to_1"))
    transitions = np.moveaxis([[1 - a, a], [b, 1 - b]], -1, 0)
    scores = fh.HMM(p["start"], np.eye(2), emission).log_likelihood(
        x, lengths, transitions=transitions
    )
    assert_allclose(scores.sum(), reference["computed"]["log_likelihood_at_published"], rtol=1e-9)

    def independent_score(model):
        frames = np.split(model.emission.log_density(x.to_numpy()), np.cumsum(lengths)[:-1])
        return sum(oracle.solve(model.start, model.transitions, f).log_likelihood for f in frames)

    fit = fh.fit(x, 2, Movement, lengths=lengths, seed=0, restarts=4)
    found = fit.model.emission
    assert fit.converged and np.diff(fit.history).min() > -1e-9
    assert_logs(fit.log_likelihood, independent_score(fit.model))
    assert_allclose(np.sort(found.shape * found.scale), p["step_mean"], rtol=0.1)
    for factor in 0.99, 1.01:
        nearby = replace(fit.model, emission=replace(found, scale=factor * found.scale))
        assert independent_score(nearby) < fit.log_likelihood
