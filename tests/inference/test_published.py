"""Numbers from the literature, and reference results on real data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fasthmm as fh
from tests.support import (
    assert_logs,
    assert_probabilities,
    genome,
    moby_dick,
    reference_model,
    shared_json,
)

WORKED_EXAMPLES = [
    "li_hang_boxes",
    "li_hang_exercise_10_1",
    "wikipedia_healthy_fever",
    "wikipedia_rainy_sunny",
    "wikipedia_umbrella",
    "stamp_temperature",
    "durbin_casino",
    "octave_hmmviterbi",
]
GENOMES = {"lambda": "lambda_NC_001416.fasta", "ecoli536": "ecoli536_NC_008253.fasta.gz"}


def worked_example(name):
    entry = shared_json("textbook/textbook.json")["examples"][name]
    return reference_model(entry), entry["obs"], entry["published"], entry["computed"]


def test_li_hang_boxes():
    """Li Hang, Statistical Learning Methods, chapter 10."""
    model = fh.HMM(
        [0.2, 0.4, 0.4],
        [[0.5, 0.2, 0.3], [0.3, 0.5, 0.2], [0.2, 0.3, 0.5]],
        fh.Categorical([[0.5, 0.5], [0.4, 0.6], [0.7, 0.3]]),
    )
    path, log_prob = model.viterbi([0, 1, 0])
    assert round(np.exp(model.log_likelihood([0, 1, 0])), 5) == 0.13022
    assert np.exp(log_prob) == pytest.approx(0.0147, rel=1e-12)
    assert path.tolist() == [2, 2, 2]


@pytest.mark.parametrize("name", WORKED_EXAMPLES)
def test_worked_examples(name):
    model, x, published, computed = worked_example(name)
    path, log_prob = model.viterbi(x)
    assert_logs(model.log_likelihood(x), computed["log_likelihood"])
    assert_logs(log_prob, computed["viterbi_log_prob"])
    assert_probabilities(model.posteriors(x), computed["posterior"])

    beta = np.exp(model.log_beta(x))
    ours = {
        "likelihood": np.exp(model.log_likelihood(x)),
        "viterbi_path": path,
        "viterbi_prob": np.exp(log_prob),
        "alpha": np.exp(model.log_alpha(x)),
        "beta": beta,
        "beta_normalised": beta / beta.sum(axis=1, keepdims=True),
        "filtered": model.filter(x),
        "posterior": model.posteriors(x),
    }
    quantities = ours.keys() & published.keys()
    assert quantities
    for quantity in quantities:  # each is printed to at least four decimals
        assert_allclose(ours[quantity], published[quantity], rtol=0, atol=5e-5, err_msg=quantity)


def test_eisners_spreadsheet():
    """His stopping probabilities are written as a third state, which alone emits a last symbol."""
    model, x, published, _ = worked_example("eisner_ice_cream")
    assert_allclose(np.exp(model.log_alpha(x))[:-1, :2], published["alpha_iteration_0"], rtol=1e-10)
    assert_allclose(np.exp(model.log_beta(x))[:-1, :2], published["beta_iteration_0"], rtol=1e-10)
    assert_probabilities(model.posteriors(x)[:-1, :2], published["posterior_iteration_0"])

    history = model.fit(x, max_iter=10, tol=None).history
    assert_logs(history, np.log([sheet["likelihood"] for sheet in published["iterations"][:11]]))
    for sheet in published["iterations"]:
        assert_probabilities(model.start[:2], sheet["start"])
        assert_probabilities(model.transitions[:2, :2], sheet["trans"])
        assert_probabilities(model.transitions[:, 2], [*sheet["end"], 1])
        assert_probabilities(model.emission.probs[:2, :3], sheet["emit"])
        if sheet["iteration"] == 10:
            assert_probabilities(model.posteriors(x)[:-1, :2], published["posterior_iteration_10"])
        model = model.update(model.statistics(x))


@pytest.mark.parametrize("name", GENOMES)
def test_genome_scores(name):
    reference, x = shared_json("genomes/reference.json"), genome(GENOMES[name])
    model, expected = reference_model(reference["model"]), reference["results"][name]
    assert len(x) == expected["length"]
    assert_logs(model.log_likelihood(x), expected["log_likelihood"])
    assert_logs(model.viterbi(x).log_prob, expected["viterbi_log_prob"])


def test_phage_lambda_is_segmented():
    reference, x = shared_json("genomes/reference.json"), genome(GENOMES["lambda"])
    expected = reference["results"]["lambda"]["em"]
    fit = reference_model(reference["model"]).fit(x, max_iter=100, tol=None)
    assert_logs(fit.log_likelihood, expected["log_likelihood"])
    assert_allclose(fit.model.transitions, expected["trans"], atol=1e-7)
    assert_allclose(fit.model.emission.probs, expected["emit"], atol=1e-6)
    changes = np.flatnonzero(np.diff(fit.model.viterbi(x).path)) + 1
    assert changes.tolist() == expected["viterbi_change_points"]


def test_moby_dick_has_vowels():
    reference, x = shared_json("english_text/reference.json"), moby_dick()
    expected = reference["results"]
    assert len(x) == reference["symbols_in_whole_text"]
    fit = reference_model(reference["init"]).fit(x[:50_000], max_iter=500, tol=None)
    for updates, log_likelihood in expected["log_likelihood_after_updates"].items():
        assert_logs(fit.history[int(updates)], log_likelihood)
    assert_probabilities(fit.model.transitions, expected["trans"])
    assert_probabilities(fit.model.emission.probs, expected["emit"])
    vowels, consonants = fit.model.emission.probs
    likelier = np.array(list(reference["symbols"]))[vowels > consonants]
    assert "".join(likelier) == expected["symbols_likelier_in_vowel_state"]
