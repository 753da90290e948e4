"""Drawn paths and best paths on every route, against enumeration."""

import numpy as np
import pytest
from scipy import stats

import fasthmm as fh
from tests import oracle
from tests.kernels.test_hard_cases import PLACES, POSSIBLE, mixed_batch, problem
from tests.support import assert_logs, frames_of, memoised

pytestmark = pytest.mark.usefixtures("route")

KINDS = ["dense", "sparse", "end", "varying"]  # with few sizes, as each is compiled anew

enumerate_paths = memoised(oracle.enumerate_paths)


def example(kind, k, lengths, seed=0):
    """A model, its sequences, and their transitions where those vary."""
    rng = np.random.default_rng(seed)
    rows = rng.dirichlet(np.ones(k + 1), k)
    if kind == "sparse":
        rows[:, :k] *= np.eye(k) + np.roll(np.eye(k), 1, axis=1)
    rows[:, k] *= kind == "end"
    rows /= rows.sum(axis=1, keepdims=True)
    model = fh.HMM(
        rng.dirichlet(np.ones(k)), rows[:, :k], end=rows[:, k] if kind == "end" else None
    )
    batch = [rng.normal(size=(length, k)) for length in lengths]
    matrices = [rng.dirichlet(np.ones(k), (max(length - 1, 0), k)) for length in lengths]
    return model, batch, matrices if kind == "varying" else None


def problems(model, batch, matrices):
    """The oracle's first three arguments, for each sequence."""
    return [
        (model.start, matrices[n] if matrices else model.transitions, x)
        for n, x in enumerate(batch)
    ]


@memoised
def scores_of(arguments, end, paths):
    return np.array([oracle.path_score(*arguments, path, end) for path in paths])


@memoised
def best_scores(start, transitions, frames, end, n):
    """The list Viterbi algorithm: n scores for each state."""
    matrices = np.broadcast_to(oracle.log(transitions), (len(frames) - 1, len(start), len(start)))
    scores = (oracle.log(start) + frames[0])[None]
    for matrix, frame in zip(matrices, frames[1:]):
        scores = np.sort((scores[:, :, None] + matrix).reshape(-1, len(start)), axis=0)[-n:] + frame
    scores = np.sort((scores + (0 if end is None else oracle.log(end))).ravel())[::-1]
    return np.append(scores, np.full(n, -np.inf))[:n].astype(float)


def assert_ranked(model, arguments, paths, log_probs, expected):
    exists = expected > -np.inf
    assert_logs(log_probs, expected)
    assert_logs(scores_of(arguments, model.end, paths[exists]), expected[exists])
    assert len(np.unique(paths[exists], axis=0)) == exists.sum()
    assert (paths[~exists] == -1).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("k", "n"), [(1, 2), (2, 1), (2, 7), (2, 40)])
def test_best_paths_against_enumeration(kind, k, n):
    model, batch, matrices = example(kind, k, [5, 1, 4, 2, 3])
    results = model.best_paths(batch, n, transitions=matrices)
    for arguments, paths, log_probs in zip(problems(model, batch, matrices), *results, strict=True):
        scores = np.sort(enumerate_paths(*arguments, model.end)[1])[::-1]
        expected = np.append(scores, np.full(n, -np.inf))[:n]
        assert_ranked(model, arguments, paths, log_probs, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_best_paths_of_longer_sequences(kind):
    model, batch, matrices = example(kind, 19, [150, 64, 65, 33, 32, *range(1, 31)])
    results = model.best_paths(batch, 6, transitions=matrices)
    for arguments, paths, log_probs in zip(problems(model, batch, matrices), *results, strict=True):
        assert_ranked(model, arguments, paths, log_probs, best_scores(*arguments, model.end, 6))


def test_equally_good_paths_are_all_different():
    paths, log_probs = fh.HMM([0.5, 0.5], np.full((2, 2), 0.5)).best_paths(np.zeros((6, 2)), 64)
    assert len(np.unique(paths, axis=0)) == 64
    assert_logs(log_probs, np.full(64, -6 * np.log(2)))


def assert_drawn_from(arguments, end, paths):
    everything, scores = enumerate_paths(*arguments, end)
    expected = len(paths) * np.exp(scores - np.logaddexp.reduce(scores))
    codes = np.ravel_multi_index(paths.T, everything.max(axis=0) + 1)
    counts, is_common = np.bincount(codes, minlength=len(scores)), expected > 5
    assert not counts[scores == -np.inf].any()
    cells = [np.append(c[is_common], c[~is_common].sum() + 1e-9) for c in (counts, expected)]
    assert stats.chisquare(*cells).pvalue > 1e-4


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("k", "length"), [(2, 7), (19, 2)])
def test_draws_follow_the_enumerated_posterior(kind, k, length):
    model, batch, matrices = example(kind, k, [1, length, 2])
    drawn = model.sample_paths(batch, 20_001, seed=0, transitions=matrices)
    for arguments, paths in zip(problems(model, batch, matrices), drawn, strict=True):
        assert_drawn_from(arguments, model.end, paths)


@pytest.mark.parametrize("kind", KINDS)
def test_single_draws_of_many_sequences_follow_it_too(kind):
    model, batch, matrices = example(kind, 2, [5])
    drawn = model.sample_paths(
        np.array(batch * 5000), 1, 0, transitions=matrices and matrices * 5000
    )
    assert_drawn_from(problems(model, batch, matrices)[0], model.end, drawn[:, 0])


@memoised
def drawn_by_hand(start, transitions, frames, end, uniforms):
    """Backward sampling by the inverse of the cumulative distribution: (T, n) like `uniforms`."""
    alpha = oracle.solve(start, transitions, frames, end).log_alpha
    matrices = np.broadcast_to(oracle.log(transitions), (len(frames) - 1, len(start), len(start)))
    paths = np.empty(uniforms.shape, int)
    ahead = oracle.log(np.ones(len(start)) if end is None else end)[:, None]
    for t in reversed(range(len(frames))):
        scores = alpha[t, :, None] + ahead
        sums = np.exp(scores - oracle.log_sum(scores, axis=0)).cumsum(axis=0)
        paths[t] = (sums <= uniforms[t]).sum(axis=0)
        ahead = matrices[t - 1][:, paths[t]] if t else None
    return paths


def assert_same_draws(model, batch, frames, matrices, n, which):
    drawn = model.sample_paths(batch, n, seed=3, transitions=matrices)
    ends = np.cumsum([len(x) for x in batch])
    uniforms = np.split(np.random.default_rng(3).random((ends[-1], n)), ends)
    for i, arguments in enumerate(problems(model, frames, matrices)):
        if i in which:
            assert np.array_equal(drawn[i].T, drawn_by_hand(*arguments, model.end, uniforms[i]))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("k", "n"), [(1, 1), (2, 3), (2, 70), (19, 1), (19, 40)])
def test_a_seed_gives_the_same_draws_on_every_route(kind, k, n):
    model, batch, matrices = example(kind, k, [150, 64, 65, 33, 32, *range(1, 31)])
    assert_same_draws(model, batch, batch, matrices, n, range(0, 35, 2))


@pytest.mark.parametrize("name", POSSIBLE)
def test_hard_cases(name):
    (model, x), (batch, _) = problem(name), mixed_batch(name)
    frames = [frames_of(model, sequence) for sequence in batch]
    assert_same_draws(model, batch, frames, None, 2, [PLACES[1], PLACES[1] + 1])
    arguments = model.start, model.transitions, frames[0]
    assert_ranked(model, arguments, *model.best_paths(x, 3), best_scores(*arguments, None, 3))
