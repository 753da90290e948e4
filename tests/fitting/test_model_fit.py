"""model.fit: its options, its stopping rule and what it tells the user."""

import io
import itertools
import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fasthmm as fh
from fasthmm.fitting import progress as bars
from tests.support import assert_logs, assert_probabilities, random_model

pytestmark = pytest.mark.filterwarnings("error")

TRUTH = fh.HMM(
    [0.5, 0.3, 0.2],
    [[0.8, 0.1, 0.1], [0.2, 0.7, 0.1], [0.1, 0.2, 0.7]],
    fh.Categorical([[0.8, 0.1, 0.05, 0.05], [0.05, 0.8, 0.1, 0.05], [0.05, 0.05, 0.3, 0.6]]),
)
X, STATES = TRUTH.sample([5, 40, 17, 1, 90, 33] * 5, seed=0)
GUESS = random_model(3, 4)


def tables(model):
    return model.start, model.transitions, model.emission.probs


def assert_same(a, b):
    for ours, theirs in zip(tables(a), tables(b)):
        assert_probabilities(ours, theirs)


def counted(paths, sequences, shares, pseudocount=0.0):
    """The tables that counting gives, with each (path, sequence) pair seen `share` times."""
    start, transitions, symbols = (np.full(shape, pseudocount) for shape in [3, (3, 3), (3, 4)])
    for path, x, share in zip(paths, sequences, shares):
        start[path[0]] += share
        np.add.at(transitions, (path[:-1], path[1:]), share)
        np.add.at(symbols, (path, x), share)
    start, transitions, symbols = (
        t / t.sum(-1, keepdims=True) for t in (start, transitions, symbols)
    )
    return fh.HMM(start, transitions, fh.Categorical(symbols))


def test_history_has_a_value_before_each_update_and_one_after():
    fit, model = GUESS.fit(X, max_iter=3, tol=None), GUESS
    for value in fit.history[:-1]:
        assert_logs(value, model.log_likelihood(X).sum())
        model = model.update(model.statistics(X))
    assert_same(fit.model, model)
    assert (len(fit.history), fit.converged, fit.log_likelihood) == (4, False, fit.history[-1])
    assert GUESS.fit(X, max_iter=0, tol=None).model is GUESS


def test_converged_is_false_at_the_cap_and_true_at_the_maximum():
    with pytest.warns(fh.FitWarning, match="max_iter=2") as caught:
        assert not GUESS.fit(X, max_iter=2).converged
    assert caught[0].filename == __file__
    fit = TRUTH.fit(X)
    assert fit.converged
    assert fit.model.fit(X, max_iter=300, tol=None).log_likelihood - fit.log_likelihood < 1e-3


def test_a_plateau_is_not_taken_for_the_maximum():
    x = np.tile([0, 1], 500)
    nearly_flat = fh.Categorical(0.5 + 1e-6 * np.array([[1, -1], [-1, 1]]))
    fit = fh.HMM([0.5, 0.5], [[0.1, 0.9], [0.9, 0.1]], nearly_flat).fit(x)
    assert fit.history[1] - fit.history[0] < 1e-8 * len(x)
    assert fit.converged and fit.log_likelihood > -1


@pytest.mark.parametrize("seed", range(4))
def test_nor_is_the_long_one_after_a_nearly_uniform_start(seed):
    emission = fh.Categorical([[0.5, 0.3, 0.1, 0.1], [0.1, 0.1, 0.3, 0.5]])
    truth = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], emission)
    x, rng = truth.sample(3000, seed=0)[0], np.random.default_rng(seed)
    probs, transitions = (rng.dirichlet(np.full(n, 1e4), 2) for n in (4, 2))
    fit = fh.HMM([0.5, 0.5], transitions, fh.Categorical(probs)).fit(x)
    assert fit.converged and fit.log_likelihood > truth.log_likelihood(x)
    assert len(fit.model.fit(x).history) == 3


def test_the_tolerance_is_the_same_for_any_amount_of_data():
    small, large = (TRUTH.fit(X, weights=np.full(len(X), times)) for times in (0.1, 1e5))
    assert len(small.history) == len(large.history)
    assert_same(small.model, large.model)


def test_a_weight_is_a_number_of_copies(rng):
    weights = rng.integers(0, 4, len(X))
    copies = [x for x, n in zip(X, weights) for _ in range(n)]
    ours, theirs = (
        GUESS.fit(X, weights=weights, max_iter=5, tol=None),
        GUESS.fit(copies, max_iter=5, tol=None),
    )
    assert_logs(ours.history, theirs.history)
    assert_same(ours.model, theirs.model)


@pytest.mark.parametrize("pseudocount", [0.0, 0.5])
def test_known_labels_are_counted_with_no_iteration(pseudocount):
    options = {"labels": STATES, "pseudocount": pseudocount}
    for fit in GUESS.fit(X, **options), fh.fit(X, 3, fh.Categorical, start="free", **options):
        assert fit.converged and len(fit.history) == 2
        assert_same(fit.model, counted(STATES, X, np.ones(len(X)), pseudocount))


def test_partly_known_labels_rule_out_the_other_paths():
    x, labels = np.array([0, 3, 1, 2, 2, 0]), np.array([-1, 2, -1, -1, 0, -1])
    paths = np.array([p for p in itertools.product(range(3), repeat=6) if (p[1], p[4]) == (2, 0)])
    start, transitions, symbols = tables(GUESS)
    joint = [start[p[0]] * transitions[p[:-1], p[1:]].prod() * symbols[p, x].prod() for p in paths]
    fit = GUESS.fit(x, labels=labels, max_iter=1, tol=None)
    assert_logs(fit.history[0], np.log(sum(joint)))
    assert_same(fit.model, counted(paths, [x] * len(paths), joint))


def test_a_pseudocount_spares_structural_zeros_and_the_objective_still_rises():
    probs = [[0.5, 0.5, 0, 0], [0.25] * 4, [0.25] * 4]
    model = fh.HMM([0, 0.5, 0.5], [[0.5, 0.5, 0], *GUESS.transitions[1:]], fh.Categorical(probs))
    fit = model.fit(X, pseudocount=20, max_iter=60, tol=None)
    for before, after in zip(tables(model), tables(fit.model)):
        assert_array_equal(before == 0, after == 0)
    assert np.diff(fit.history).min() > -1e-9
    assert_logs(fit.log_likelihood, fit.model.log_likelihood(X).sum())
    prior = sum(np.log(table[table > 0]).sum() for table in tables(fit.model))
    assert_logs(fit.history[-1], fit.log_likelihood + 20 * prior)


@pytest.mark.parametrize(
    ("frozen", "kept"),
    [("start", [0]), (["transitions", "start"], [0, 1]), ("probs", [2]), ({"emission"}, [2])],
)
def test_frozen_parameters_stay_and_the_rest_move(frozen, kept):
    free, held = (GUESS.fit(X, max_iter=1, tol=None, frozen=f).model for f in ((), frozen))
    for n, table in enumerate(tables(held)):
        assert_array_equal(table, tables(GUESS if n in kept else free)[n])


@pytest.mark.parametrize(
    ("option", "value"),
    [("frozen", "means"), ("frozen", "end"), ("frozen", 3), ("pseudocount", -1), ("callback", 1)],
)
def test_bad_options_are_named(option, value):
    with pytest.raises((TypeError, ValueError), match=option):
        GUESS.fit(X, **{option: value})


@pytest.mark.parametrize("options", [{"x": []}, {"x": X, "weights": np.zeros(len(X))}])
def test_there_must_be_something_to_fit(options):
    with pytest.raises(ValueError, match="no observations"):
        GUESS.fit(**options)


def test_where_sequences_end_is_learned():
    end = np.array([0.02, 0.2, 0.05])
    truth = fh.HMM(TRUTH.start, TRUTH.transitions * (1 - end[:, None]), TRUTH.emission, end)
    x, _ = truth.sample([None] * 3000, seed=0)
    fit = fh.fit(x, 3, fh.Categorical, end=True, seed=0, restarts=4)
    assert_allclose(np.sort(fit.model.end), np.sort(end), atol=0.015)
    assert fit.log_likelihood > truth.log_likelihood(x).sum()

    guess = fh.HMM(GUESS.start, GUESS.transitions * (1 - end[:, None]), GUESS.emission, end)
    held = guess.fit(x, frozen="end", max_iter=10, tol=None)
    assert_array_equal(held.model.end, guess.end)
    assert np.diff(held.history).min() > 0


def test_a_state_with_no_data_keeps_its_parameters():
    transitions = [[0.5, 0.5, 0], [0.3, 0.7, 0], [0.2, 0.3, 0.5]]
    model = fh.HMM([0.5, 0.5, 0], transitions, GUESS.emission)
    with pytest.warns(fh.FitWarning, match="no observations are assigned to state 2"):
        fitted = model.fit(X, max_iter=3, tol=None).model
    for before, after in zip(tables(model)[1:], tables(fitted)[1:]):
        assert_array_equal(before[2], after[2])


def test_a_state_seen_only_at_the_last_step_keeps_its_transitions():
    with pytest.warns(fh.FitWarning, match="state 2 only at the last step"):
        fitted = GUESS.fit([0, 1, 0, 1, 3], labels=[0, 1, 0, 1, 2]).model
    assert_array_equal(fitted.transitions[2], GUESS.transitions[2])


def test_an_update_that_loses_likelihood_is_reported():
    class Drifting(fh.Emission):
        n_states, n_features = 3, 1

        def __init__(self, centre):
            self.centre = centre

        def log_density(self, x):
            return -((x - self.centre) ** 2) * np.ones(3)

        def statistics(self, x, posteriors):
            return 0.0

        def update(self, statistics):
            return Drifting(self.centre + 1)

    with pytest.warns(fh.FitWarning, match="objective decreased"):
        fh.HMM(GUESS.start, GUESS.transitions, Drifting(5)).fit(X, max_iter=2, tol=None)


def test_a_callback_sees_each_update_and_only_true_stops_the_fit():
    seen = []
    fit = GUESS.fit(X, callback=lambda fit: seen.append(fit) or len(seen) == 3 or len(seen))
    assert [len(each.history) for each in seen] == [2, 3, 4]
    assert fit.model is seen[-1].model and not fit.converged


def test_ctrl_c_leaves_the_last_finished_model():
    passes = itertools.count()

    def interrupted_in_the_fourth_pass():
        yield X[:10]
        if next(passes) == 3:
            raise KeyboardInterrupt
        yield X[10:]

    with pytest.raises(KeyboardInterrupt) as caught:
        GUESS.fit(fh.Batches(interrupted_in_the_fourth_pass))
    assert_same(caught.value.fit.model, GUESS.fit(X, max_iter=2, tol=None).model)
    assert "fit.model" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("place", "is_long", "progress", "is_shown"),
    [
        ("terminal", True, None, True),
        ("notebook", True, None, True),
        ("terminal", False, None, False),
        ("log", True, None, False),
        ("terminal", True, False, False),
        ("log", False, True, True),
    ],
)
def test_progress(monkeypatch, place, is_long, progress, is_shown):
    screen = io.StringIO()
    screen.isatty = lambda: place == "terminal"
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(bars, "_LONG", 0 if is_long else 1e9)
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    GUESS.fit(X, max_iter=3, tol=None, progress=progress)
    assert "3/3" in screen.getvalue() if is_shown else not screen.getvalue()


def test_information_criteria_count_free_parameters_and_observed_steps():
    left_right = fh.HMM([1, 0, 0], [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]], TRUTH.emission)
    sure_start = fh.HMM([1, 0, 0], TRUTH.transitions, TRUTH.emission)
    x = [0, 1, np.nan, 3, 2]
    for model, n in [(TRUTH, 2 + 6 + 9), (sure_start, 6 + 9), (left_right, 2 + 9)]:
        assert_logs(model.aic(x), 2 * n - 2 * model.log_likelihood(x))
        assert_logs(model.bic(x), n * np.log(4) - 2 * model.log_likelihood(x))


def test_bic_leaves_out_the_steps_that_lack_their_lags():
    fit = fh.fit([[0, 1, 1, 0, 1], [1, 0, 0]], 1, fh.Categorical, lags=1)
    assert_logs(fit.bic, 2 * np.log(6) - 2 * fit.log_likelihood)


def test_models_and_fits_print_and_pickle():
    fit = pickle.loads(pickle.dumps(TRUTH.fit(X, max_iter=2, tol=None)))
    assert "3 states with Categorical" in repr(fit)
    assert "did not converge in 2 iterations" in repr(fit)
    assert_same(eval(repr(TRUTH), {**vars(fh), "array": np.array}), TRUTH)
    assert len(repr(random_model(300, 1000))) < 2000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("part", "name"), [(fh.Gaussian([0], [1]), "0.covariances"), (fh.Gamma([2], [1]), "sds")]
)
def test_a_frozen_spread_is_on_no_floor(part, name):
    guess = fh.HMM([1], [[1]], fh.Independent(part, fh.Poisson([1])))
    assert guess.fit([[1, 2], [1, 3], [1, 1]], frozen=name).converged
