"""Stopping probabilities and per-step transitions, through every method."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import fasthmm as fh
from tests.support import assert_logs, assert_probabilities, random_model, shared_data, shared_json


@pytest.fixture
def eisner():
    """The spreadsheet's model as it is published, its 33 days, and its figures."""
    entry = shared_json("textbook/textbook.json")["examples"]["eisner_ice_cream"]
    sheet = entry["published"]["iterations"][0]
    model = fh.HMM(sheet["start"], sheet["trans"], fh.Categorical(sheet["emit"]), end=sheet["end"])
    return model, entry["obs"][:-1], entry


def test_eisners_tables(eisner):
    model, x, entry = eisner
    published = entry["published"]
    assert_allclose(np.exp(model.log_alpha(x)), published["alpha_iteration_0"], rtol=1e-10)
    assert_allclose(np.exp(model.log_beta(x)), published["beta_iteration_0"], rtol=1e-10)
    assert_probabilities(model.posteriors(x), published["posterior_iteration_0"])
    best = entry["computed"]["viterbi_log_prob"]
    assert_logs(model.viterbi(x).log_prob, best)
    paths, log_probs = model.best_paths(x, 2)
    assert_logs(log_probs, [best, best])
    assert np.flatnonzero(paths[0] != paths[1]).tolist() == [26]  # day 27 is an exact tie
    hot = model.sample_paths(x, 20_000, seed=0).mean(axis=0)
    assert_allclose(hot, np.array(published["posterior_iteration_0"])[:, 1], atol=0.015)


def test_eisners_iterations(eisner, tmp_path):
    model, x, entry = eisner
    for sheet in entry["published"]["iterations"]:
        fit = model.fit(x, max_iter=sheet["iteration"], tol=None)
        fit.model.save(tmp_path / "model.npz")
        stored = fh.load(tmp_path / "model.npz")
        if "likelihood" in sheet:  # the last sheet has parameters only
            assert_logs(stored.log_likelihood(x), np.log(sheet["likelihood"]))
        assert_probabilities(stored.start, sheet["start"])
        assert_probabilities(stored.transitions, sheet["trans"])
        assert_probabilities(stored.end, sheet["end"])
        assert_probabilities(stored.emission.probs, sheet["emit"])


def test_a_stream_has_not_ended(eisner):
    model, x, entry = eisner
    alpha, stream = np.array(entry["published"]["alpha_iteration_0"]), model.stream()
    assert_probabilities(stream.update(x), alpha / alpha.sum(axis=1, keepdims=True))
    assert_logs(stream.log_likelihood, np.log(alpha[-1].sum()))


def test_a_sequence_that_cannot_end_where_it_does():
    model, x = fh.HMM([1, 0], [[0, 1], [0, 0.5]], end=[0, 0.5]), np.zeros((1, 2))
    assert model.log_likelihood(x) == -np.inf
    assert_probabilities(model.filter(x), [[1, 0]])
    for call in (model.posteriors, model.viterbi, lambda x: model.sample_paths(x, 1)):
        with pytest.raises(fh.ImpossibleSequenceError, match="cannot end at step 0"):
            call(x)


def test_elk():
    """The moveHMM guide's model, whose transitions depend on the distance to water."""
    reference = shared_json("elk/reference.json")
    fit = {name: np.array(value) for name, value in reference["published"].items()}
    table = np.genfromtxt(shared_data("elk/elk.csv"), delimiter=",", skip_header=1)
    water, step, angle = table[:, 3], table[:, 4:5], table[:, 5:6]
    shape, scale = (fit["step_mean"] / fit["step_sd"]) ** 2, fit["step_sd"] ** 2 / fit["step_mean"]
    moved = np.log1p(-fit["zero_mass"]) + stats.gamma.logpdf(step, shape, scale=scale)
    turned = stats.vonmises.logpdf(angle, fit["angle_concentration"], fit["angle_mean"])
    x = np.nansum([np.where(step == 0, np.log(fit["zero_mass"]), moved), turned], axis=0)

    water = (water - water.mean()) / water.std(ddof=1)
    up, down = (special.expit(a + b * water) for a, b in (fit["logit_1_to_2"], fit["logit_2_to_1"]))
    lengths = np.array([194, 159, 164, 218])
    matrices = np.array([[1 - up, up], [down, 1 - down]]).transpose(2, 0, 1)
    given = {"lengths": lengths, "transitions": np.delete(matrices, lengths.cumsum() - lengths, 0)}

    model = fh.HMM(fit["start"], np.eye(2))
    total = model.log_likelihood(x, **given).sum()
    assert_logs(total, reference["computed"]["log_likelihood_at_published"])
    assert_allclose(model.posteriors(x, **given)[:6, 0], fit["posterior_state0_first_6"], rtol=1e-4)
    assert model.viterbi(x, **given).path[:25].tolist() == fit["viterbi_first_25"].tolist()
    assert (model.best_paths(x, 5, **given).paths[0] == model.viterbi(x, **given).path).all()


def test_transitions_in_every_form(rng):
    model, x = random_model(3, 4), rng.integers(0, 4, (5, 6))
    matrices = rng.dirichlet(np.ones(3), (5, 5, 3))
    expected = [model.log_likelihood(s, transitions=own) for s, own in zip(x, matrices)]
    for given in (
        matrices,
        list(matrices),
        matrices.tolist(),
        matrices.reshape(-1, 3, 3),
        matrices.astype("f4"),
    ):
        for data in [(x,), (list(x),), (x.ravel(), [6] * 5)]:
            assert_allclose(model.log_likelihood(*data, transitions=given), expected, rtol=1e-6)
    repeated = np.broadcast_to(model.transitions, matrices.shape)
    assert_logs(model.log_likelihood(x, transitions=repeated), model.log_likelihood(x))


def test_transitions_typed_with_rounding_are_renormalised_and_left_untouched():
    model, matrices = random_model(3, 4), np.full((2, 3, 3), 0.333)
    exact = model.log_likelihood([0, 1, 2], transitions=np.full((2, 3, 3), 1 / 3))
    assert_logs(model.log_likelihood([0, 1, 2], transitions=matrices), exact)
    assert (matrices == 0.333).all()


@pytest.mark.parametrize(
    ("moves", "cause"),
    [
        (np.full((3, 2, 2), 0.5), r"must have the shape \(2, 2, 2\)"),
        (np.full((2, 2), 0.5), r"must have the shape \(2, 2, 2\)"),
        (np.full((2, 2, 2), 0.4), "sums to 0.8"),
        ([np.eye(2), [[1.5, -0.5], [0, 1]]], "-0.5"),
        ([np.eye(2), [[np.nan, 1], [0, 1]]], "nan"),
        (np.array([[[0.9, 0.2], [0.1, 0.8]]] * 2), "transposed"),
    ],
)
def test_bad_transitions_are_named(moves, cause):
    with pytest.raises(ValueError, match=cause):
        random_model(2, 3).posteriors([0, 1, 2], transitions=moves)


def test_a_transition_that_rules_a_sequence_out_is_named():
    model = fh.HMM([1, 0], np.full((2, 2), 0.5), fh.Categorical(np.eye(2)))
    matrices = np.full((2, 3, 2, 2), 0.5)
    matrices[1, 1] = np.eye(2)
    with pytest.raises(fh.ImpossibleSequenceError, match=r"sequence 1 .* step 2\b"):
        model.posteriors([[0, 0, 1, 1]] * 2, transitions=matrices)
