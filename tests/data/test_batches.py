"""Batches and checkpoints."""

import os
import signal
import subprocess
import sys
import time
import weakref
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from tests.support import ROOT, run_python

TRUTH = fh.HMM(
    [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], fh.Gaussian([[0, 5], [2, 3]], [[1, 2], [1, 1]])
)
GUESS = fh.HMM([0.5, 0.5], [[0.5, 0.5]] * 2, fh.Gaussian([[1, 5], [2, 4]], [[3, 3], [3, 3]]))
X, STATES = TRUTH.sample([300, 7, 0, 1200, 45, 1] * 40, seed=0)
CUTS = [slice(0, 1), slice(1, 100), slice(100, 103), slice(103, None)]
FIVE = {"max_iter": 5, "tol": None}


def assert_same_fit(ours, theirs, rtol=1e-9):
    assert_allclose(ours.history, theirs.history, rtol=rtol)
    assert_allclose(ours.model.transitions, theirs.model.transitions, rtol=rtol)
    assert_allclose(ours.model.emission.means, theirs.model.emission.means, rtol=rtol)
    assert_allclose(ours.model.emission.covariances, theirs.model.emission.covariances, rtol=rtol)
    assert ours.converged == theirs.converged


def test_batches_in_any_form_give_the_fit_in_memory():
    first, second, third, fourth = (X[cut] for cut in CUTS)
    joined = np.concatenate(second), [len(x) for x in second]
    batches = fh.Batches([first[0], joined, {"x": third}, fourth])
    assert_same_fit(GUESS.fit(batches), GUESS.fit(X))
    assert_allclose(GUESS.statistics(batches).transitions, GUESS.statistics(X).transitions, 1e-9)
    assert_allclose(GUESS.log_likelihood(batches), GUESS.log_likelihood(X), 1e-12)
    assert_allclose(GUESS.bic(batches), GUESS.bic(X), 1e-12)


@pytest.mark.parametrize("from_scratch", [False, True])
def test_weights_and_labels_come_with_their_batch(rng, from_scratch):
    weights = rng.integers(0, 3, len(X))
    labels = [np.where(rng.random(len(path)) < 0.1, path, -1) for path in STATES]
    batches = fh.Batches(
        lambda: ({"x": X[c], "weights": weights[c], "labels": labels[c]} for c in CUTS)
    )

    def fit(x, **options):
        if from_scratch:
            return fh.fit(x, 2, fh.Gaussian, seed=0, restarts=3, **options)
        return GUESS.fit(x, **options)

    assert_same_fit(fit(batches), fit(X, weights=weights, labels=labels))
    with pytest.raises(ValueError, match="weights.*dict"):
        fit(batches, weights=weights)


@pytest.mark.parametrize("left_right", [False, True])
def test_a_fit_from_scratch_does_not_depend_on_the_batching(left_right):
    options = {"seed": 1, "restarts": 4, "left_right": left_right}
    ours = fh.fit(fh.Batches([X[cut] for cut in CUTS]), 2, fh.Gaussian, **options)
    assert_same_fit(ours, fh.fit(X, 2, fh.Gaussian, **options))


def test_starting_values_come_from_across_the_source(rng):
    batches = [rng.normal(10 * (n // 5), 1, 8000) for n in range(15)]
    fit = fh.fit(fh.Batches(batches), 3, fh.Gaussian, seed=0, restarts=2, max_iter=1, tol=None)
    assert_allclose(np.sort(fit.model.emission.means[:, 0]), [0, 10, 20], atol=0.1)


def test_symbols_that_the_sample_lacks_stay_possible(rng):
    x = rng.integers(0, 3, (2000, 100))
    x[1234, 56], x[77, 8] = 9, 5
    fit = fh.fit(fh.Batches(np.split(x, 4)), 2, fh.Categorical, seed=0, restarts=2, **FIVE)
    assert fit.model.emission.probs.shape == (2, 10)
    assert np.isfinite(fit.model.log_likelihood(x)).all()


def test_one_batch_is_held_at_a_time():
    alive = weakref.WeakValueDictionary()

    def load(n):
        assert not alive
        alive[n] = batch = np.random.default_rng(n).normal(size=(200, 100, 2))
        return batch

    fh.fit(fh.Batches(lambda: map(load, range(3))), 2, fh.Gaussian, restarts=1, **FIVE)


def test_a_source_that_runs_dry_or_changes_is_refused():
    with pytest.raises(TypeError, match="only once"):
        fh.Batches(x for x in X)
    once = iter([X])
    with pytest.raises(ValueError, match="no batches"):
        GUESS.fit(fh.Batches(lambda: once))
    amounts = iter([6, 6, 5])
    with pytest.raises(ValueError, match="6 sequences of 1,553 steps.*5 sequences of 1,552"):
        GUESS.fit(fh.Batches(lambda: [X[: next(amounts)]]))


@pytest.mark.parametrize("source", ["data.npy", {"x": X}, 3])
def test_what_is_no_source_is_refused(source):
    with pytest.raises(TypeError, match="source must be"):
        fh.Batches(source)


def test_errors_name_the_batch_and_the_sequence():
    x = np.zeros((3, 400, 100), int)
    x[2, 301, 7] = -1
    coin = fh.HMM([1], [[1]], fh.Categorical([[1, 0]]))
    for fit in coin.fit, lambda batches: fh.fit(batches, 2, fh.Categorical):
        with pytest.raises(ValueError, match="batch 2: .*sequence 301, step 7"):
            fit(fh.Batches(x))
    with pytest.raises(fh.ImpossibleSequenceError, match="batch 2: sequence 301") as caught:
        coin.fit(fh.Batches(abs(x)))
    assert caught.value.sequences == [301]
    with pytest.raises(ValueError, match="batch 0: .*'label'"):
        coin.fit(fh.Batches([{"x": [0], "label": [0]}]))
    with pytest.raises(TypeError, match="batch 0: a.npy is a path"):
        coin.fit(fh.Batches(["a.npy"]))
    with pytest.raises(TypeError, match="one batch at a time"):
        coin.posteriors(fh.Batches(x))


@pytest.mark.parametrize("from_scratch", [False, True])
def test_a_stopped_fit_resumes_to_the_same_bits(tmp_path, from_scratch):
    def fit(**options):
        if from_scratch:
            return fh.fit(X, 2, fh.Gaussian, seed=0, restarts=2, **options)
        return GUESS.fit(X, **options)

    path, whole, later = tmp_path / "fit.npz", fit(), []
    part = fit(checkpoint=path, callback=lambda fit: len(fit.history) == 3)
    assert_array_equal(fh.load(path).transitions, part.model.transitions)
    for _ in range(2):  # the second time, there is nothing left to do
        assert_same_fit(fit(checkpoint=path, callback=later.append), whole, rtol=0)
    assert len(later) == len(whole.history) - 3


TRAINING = """
import sys
from tests.data.test_batches import GUESS, X
GUESS.fit(X, max_iter=150, tol=None, checkpoint=sys.argv[1], callback=lambda _: print(flush=True))
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_fit_killed_again_and_again_ends_as_an_unbroken_one(tmp_path, rng):
    path, whole = tmp_path / "fit.npz", GUESS.fit(X, max_iter=150, tol=None)
    command = [sys.executable, "-c", TRAINING, path]
    for _ in range(3):
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            time.sleep(rng.uniform(0, 0.01))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert_same_fit(GUESS.fit(X, max_iter=150, tol=None, checkpoint=path), whole, rtol=0)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (lambda **o: TRUTH.fit(X, **o), "starting model"),
        (lambda **o: fh.fit(X, 2, fh.Gaussian, **o), "family"),
        (lambda **o: GUESS.fit(X, pseudocount=1, **o), "pseudocount"),
        (lambda **o: GUESS.fit(X, frozen="means", **o), "frozen"),
        (lambda **o: GUESS.fit(X[:-1], **o), "240 sequences.*239 sequences"),
        (lambda **o: GUESS.fit([x + 0.01 for x in X], **o), "data, weights or labels differ"),
        (lambda **o: GUESS.fit(X, max_iter=2, **o), "max_iter"),
    ],
)
def test_the_checkpoint_of_another_fit_is_refused_and_kept(tmp_path, other, cause):
    path = tmp_path / "fit.npz"
    GUESS.fit(X, checkpoint=path, **FIVE)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"does not belong to this fit.*{cause}"):
        other(checkpoint=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("make", [TRUTH.save, lambda path: path.write_text("notes")])
def test_a_file_that_is_no_checkpoint_is_refused_and_kept(tmp_path, make):
    make(path := tmp_path / "fit.npz")
    before = path.read_bytes()
    with pytest.raises(ValueError, match="fit.npz"):
        GUESS.fit(X, checkpoint=path)
    assert path.read_bytes() == before


def test_a_failed_write_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    def sabotage(fit):
        if len(fit.history) == 3:
            monkeypatch.setattr(np, "savez", fill_the_disk)

    path = tmp_path / "fit.npz"
    with pytest.raises(OSError, match="No space.*fit.npz"):
        GUESS.fit(X, checkpoint=path, callback=sabotage)
    monkeypatch.undo()
    assert list(tmp_path.iterdir()) == [path]
    assert_same_fit(GUESS.fit(X, checkpoint=path), GUESS.fit(X), rtol=0)


def test_the_training_script_runs_and_resumes(tmp_path):
    command = ROOT / "examples" / "train_large.py", tmp_path, "--files", 2
    first, second = run_python(*command), run_python(*command)
    assert "iteration 1:" in first and "iteration 1:" not in second
    assert first.splitlines()[-1] == second.splitlines()[-1]
    assert_allclose(
        np.sort(fh.load(tmp_path / "model.npz").emission.means[:, 0]), [-2, 0, 3], atol=0.1
    )


def with_inputs():
    """Three batches in which y = 2 z + noise, with a covariate c and times."""
    z, c, noise = np.random.default_rng(0).normal(size=(3, 3, 40))
    columns = zip(2 * z + 0.1 * noise, z, c)
    return [
        {"x": y, "regressors": z, "covariates": c, "times": np.arange(40)} for y, z, c in columns
    ]


NO_STEPS = {"one sequence": [], "no sequences": np.zeros((0, 0, 1)), "two": [np.zeros(0)] * 2}


@pytest.mark.parametrize("place", [0, 1, 3])
@pytest.mark.parametrize("empty", NO_STEPS)
def test_a_regression_skips_a_batch_without_steps(empty, place):
    items = [{key: item[key] for key in ("x", "regressors")} for item in with_inputs()]
    data = fh.Batches([*items[:place], NO_STEPS[empty], *items[place:]])
    y, z = (np.concatenate([item[key] for item in items]) for key in ("x", "regressors"))
    line, covariance = np.polyfit(z, y, 1, cov="unscaled")
    errors = np.sqrt(covariance.diagonal() * np.var(y - np.polyval(line, z)))
    fit = fh.fit(data, 1, fh.Regression, seed=0)
    assert_allclose(fit.model.emission.coefficients.ravel(), line[::-1], 1e-6)
    assert_allclose(
        fit.uncertainty(data).standard_errors["coefficients"].ravel(), errors[::-1], 1e-4
    )
    for model in fit.bootstrap(data, 2, seed=0):
        assert_allclose(model.emission.coefficients.ravel(), line[::-1], atol=0.05)


@pytest.mark.filterwarnings("ignore::fasthmm.FitWarning")
@pytest.mark.parametrize("place", [0, 1, 3])
@pytest.mark.parametrize("empty", NO_STEPS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"start": "logistic", "transitions": "matrix", "lags": 1},
        {"transitions": fh.ContinuousTime},
    ],
)
def test_a_batch_without_steps_changes_no_result(options, empty, place):
    items, brief = with_inputs(), {"max_iter": 2, "tol": None}
    whole, data = fh.Batches(items), fh.Batches([*items[:place], NO_STEPS[empty], *items[place:]])
    search = partial(fh.fit, n_states=2, family=fh.Regression, seed=0, restarts=1, **options)
    fit = search(whole, **brief)
    model, scores = fit.model, fit.model.log_likelihood(data)
    assert_allclose(scores[scores != 0], model.log_likelihood(whole), 1e-12)
    for call in (
        lambda x: search(x, **brief).history,
        lambda x: model.fit(x, **brief).history,
        lambda x: model.statistics(x).visits,
        lambda x: fh.compare([fit], x)["bic"],
        lambda x: fit.bootstrap(x, 1, seed=0)[0].n_states,
        model.bic,
    ):
        assert_allclose(call(data), call(whole), 1e-9)
    assert model.stream().update([]).shape == (0, 2)
    if empty == "no sequences":
        fits = (model.fit_each(x, **brief) for x in (data, whole))
        assert_allclose(*([own.log_likelihood for own in each] for each in fits), 1e-9)


@pytest.mark.parametrize("n_unnamed", [0, 5])
def test_columns_are_named_by_the_first_batch_that_has_names(rng, n_unnamed):
    table = pd.DataFrame(rng.normal([0, 5], 1, (50, 2)), columns=["a", "b"])
    parts = [table.to_numpy()[:n_unnamed], table, table[["b", "a"]]]
    means = np.vstack([parts[0], table, table]).mean(0)
    model = fh.HMM([1], [[1]], fh.Gaussian([[1, 1]], [[1, 1]]))
    for fit in model.fit(fh.Batches(parts)), fh.fit(fh.Batches(parts), 1, fh.Gaussian):
        assert fit.model.columns == ("a", "b")
        assert_allclose(fit.model.emission.means[0], means)
    for fit in model.fit_each(fh.Batches([np.zeros((0, 0, 2)), *parts[1:]])):
        assert_allclose(fit.model.emission.means[0], table.mean())


@pytest.mark.parametrize("place", [0, 2])
@pytest.mark.parametrize("key", ["covariates", "regressors"])
def test_inputs_that_only_some_batches_have_are_refused(key, place):
    items = with_inputs()
    del items[place][key]
    with pytest.raises(ValueError, match=f"same {key} in every batch"):
        fh.fit(fh.Batches(items), 2, fh.Regression, seed=0)


def test_inference_ignores_labels_that_a_fit_would_refuse():
    x = np.array([0.5, 1.0, 4.0])
    model = fh.HMM([1], [[1]], fh.Gaussian([0], [1]))
    data = fh.Batches([{"x": x, "labels": ["on"] * 3}, {"x": x, "labels": [0, 0, 0]}])
    assert model.reordered([0], ["on"]).statistics(data).visits == 6
    assert_allclose(model.log_likelihood(data), [scipy.stats.norm.logpdf(x).sum()] * 2)
    assert data.is_labelled
    fit = model.fit(x)
    assert_allclose(fh.compare([fit], data)["log_likelihood"], 2 * fit.log_likelihood)
    for call in model.fit, model.fit_each, model.statistics:
        with pytest.raises(ValueError, match="^batch 0: labels has 'on'"):
            call(data)


def test_text_labels_after_an_unlabelled_batch_get_a_cure_that_works():
    plain = {"x": [0.1, 0.3, 5.2, 5.0]}
    labelled = plain | {"labels": ["lo", "lo", "hi", "hi"]}
    with pytest.raises(ValueError, match="batch 1: .* put a batch with text labels first"):
        fh.fit(fh.Batches([plain, labelled]), 2, fh.Gaussian, seed=0)
    for batches in [labelled, plain], [plain | {"labels": [None] * 4}, labelled]:
        model = fh.fit(fh.Batches(batches), 2, fh.Gaussian, seed=0).model
        assert model.names == ("hi", "lo")
        assert_allclose(model.emission.means.ravel(), [5.1, 0.2])
