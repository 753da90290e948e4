"""The functions on scores, against path enumeration and the oracle, for every shape."""

import itertools
import tracemalloc

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from fasthmm import scores
from fasthmm.scores import dense
from tests import oracle
from tests.kernels.conftest import route  # noqa: F401
from tests.kernels.test_hard_cases import CASES, problem
from tests.support import assert_logs, assert_probabilities, frames_of, memoised

FUNCTIONS = scores.log_likelihood, scores.viterbi, scores.posteriors, scores.forward_backward
MATRICES = {
    "shared": lambda n, steps: (),
    "for each sequence": lambda n, steps: (n,),
    "for each step": lambda n, steps: (n, steps - 1),
    "for each step of all": lambda n, steps: (1, steps - 1),
    "for all steps of each": lambda n, steps: (n, 1),
}


def path_score(start, matrices, frames, end, path):
    steps = np.arange(len(path))
    moves = matrices[steps[:-1], path[:-1], path[1:]]
    return start[path[0]] + moves.sum() + frames[steps, path].sum() + end[path[-1]]


@memoised
def by_enumeration(start, matrices, frames, end):
    """The log-likelihood, gamma, xi and the best score."""
    steps, k = frames.shape
    paths = np.array(list(itertools.product(range(k), repeat=steps)))
    logs = np.array([path_score(start, matrices, frames, end, path) for path in paths])
    shares = np.exp(logs - logsumexp(logs)) if logs.max() > -np.inf else np.zeros(len(logs))
    visits = np.eye(k)[paths]
    xi = np.einsum("p,pti,ptj->tij", shares, visits[:, :-1], visits[:, 1:])
    return logsumexp(logs), np.tensordot(shares, visits, 1), xi, logs.max()


def by_recursion(start, matrices, frames, end):
    start, matrices, end = (np.exp(own.astype(np.longdouble)) for own in (start, matrices, end))
    answer = oracle.solve(start, matrices, frames, end)
    gamma, xi = np.nan_to_num(answer.gamma), np.nan_to_num(answer.xi)
    return answer.log_likelihood, gamma, xi, answer.viterbi_score


by_recursion_once = memoised(by_recursion)


def check_batch(solve, start, transitions, emissions, lengths, end):
    n, steps, k = emissions.shape
    arguments = start, transitions, emissions, lengths, end
    totals, gamma, xi = scores.forward_backward(*arguments)
    paths, best = scores.viterbi(*arguments)
    axes = (*transitions.shape[:-2], 1, 1)[:2]
    full = np.broadcast_to(transitions.reshape(*axes, k, k), (n, steps - 1, k, k))
    starts, ends = (np.broadcast_to(0 if own is None else own, (n, k)) for own in (start, end))
    all_xi = np.zeros(full.shape)
    for i, length in enumerate(lengths):
        assert not gamma[i, length:].any() and (paths[i, length:] == -1).all()
        if not length:
            assert totals[i] == best[i] == 0
            continue
        own = starts[i], full[i, : length - 1], emissions[i, :length], ends[i]
        total, its_gamma, all_xi[i, : length - 1], its_best = solve(*own)
        assert_logs([totals[i], best[i]], [total, its_best])
        assert_probabilities(gamma[i, :length], its_gamma)
        if total > -np.inf:
            assert_logs(path_score(*own, paths[i, :length]), its_best)
        else:
            assert (paths[i] == -1).all()
    summed = all_xi.sum(tuple(axis for axis in (0, 1) if axes[axis] == 1))
    assert_probabilities(xi, summed.reshape(transitions.shape))
    assert_logs(scores.log_likelihood(*arguments), totals)
    assert_probabilities(scores.posteriors(*arguments), gamma)


def draw(rng, shape, scale=2.0, forbidden=0.0):
    return np.where(rng.random(shape) < forbidden, -np.inf, scale * rng.normal(1, 1, shape))


@pytest.mark.parametrize("matrices", MATRICES)
@pytest.mark.parametrize("own_ends", [False, True])
@pytest.mark.parametrize(("scale", "forbidden"), [(2, 0), (2, 0.3), (400, 0.1)])
def test_every_shape_against_enumeration(route, rng, matrices, own_ends, scale, forbidden):  # noqa: F811
    n, steps, k = 9, 5, 3
    start, end = draw(rng, (2, n, k) if own_ends else (2, k), scale, forbidden / 2)
    transitions = draw(rng, (*MATRICES[matrices](n, steps), k, k), scale, forbidden)
    emissions, lengths = draw(rng, (n, steps, k), scale, forbidden), np.arange(n) % (steps + 1)
    emissions[np.arange(steps) >= lengths[:, None]] = np.nan
    check_batch(by_enumeration, start, transitions, emissions, lengths, end)


@pytest.mark.parametrize("matrices", MATRICES)
@pytest.mark.parametrize(
    ("n", "steps", "k"), [(70, 40, 2), (3, 700, 4), (34, 20, 9), (2, 50, 37), (5, 9, 1)]
)
def test_larger_batches_against_the_oracle(rng, matrices, n, steps, k):
    transitions = draw(rng, (*MATRICES[matrices](n, steps), k, k))
    lengths = np.append(steps, rng.integers(steps // 2, steps, n - 1))
    check_batch(
        by_recursion, draw(rng, (n, k)), transitions, draw(rng, (n, steps, k)), lengths, None
    )


@pytest.mark.parametrize("per_step", [False, True])
@pytest.mark.parametrize(
    ("steps", "k"), [(1, 2), (2, 3), (200, 2), (600, 5), (40, 17), (30_000, 3)]
)
def test_one_sequence(rng, per_step, steps, k):
    start, end, emissions = draw(rng, k), draw(rng, k), draw(rng, (steps, k))
    transitions = draw(rng, (steps - 1, k, k) if per_step else (k, k), forbidden=0.1)
    own = start, np.broadcast_to(transitions, (steps - 1, k, k)), emissions, end
    total, gamma, xi, best = by_recursion(*own)
    arguments = start, transitions, emissions, None, end
    found = scores.forward_backward(*arguments)
    assert type(found[0]) is type(scores.log_likelihood(*arguments)) is float
    assert_logs([found[0], scores.log_likelihood(*arguments)], [total, total])
    assert_probabilities(found[1], gamma)
    assert_probabilities(scores.posteriors(*arguments), gamma)
    assert_probabilities(found[2], xi if per_step else xi.sum(0))
    path, score = scores.viterbi(*arguments)
    assert_logs([score, path_score(*own, path)], [best, best])


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("matrices", MATRICES)
def test_hard_cases(name, matrices):
    model, x = problem(name)
    frames, expected = frames_of(model, x), CASES[name]["expected"]
    with np.errstate(divide="ignore"):
        start, matrix = np.log(model.start), np.log(model.transitions)
    transitions = np.tile(matrix, (*MATRICES[matrices](2, len(frames)), 1, 1))
    total = -np.inf if expected["log_likelihood"] is None else expected["log_likelihood"]
    answer = by_recursion_once(start, matrix, frames, np.zeros(len(start)))
    totals, gamma, _ = scores.forward_backward(start, transitions, np.array([frames, frames]))
    assert_logs([*totals, scores.log_likelihood(start, matrix, frames)], [total] * 3)
    assert_probabilities(gamma[1], answer[1])
    assert_probabilities(scores.posteriors(start, matrix, frames), answer[1])


@pytest.mark.parametrize("matrices", MATRICES)
def test_huge_scores_that_cancel_keep_the_small_ones(rng, matrices):
    """No path changes its state, and both states lose 1e17 once."""
    emissions = draw(rng, (3, 4, 2))
    emissions[1] = [[-1e17, 0], [0.5, 0], [0, -1e17], [0, 0]]
    matrix = np.array([[1.0, -np.inf], [-np.inf, 1.0]])
    transitions = np.tile(matrix, (*MATRICES[matrices](3, 4), 1, 1))
    totals, gamma, xi = scores.forward_backward(np.zeros((3, 2)), transitions, emissions)
    assert_probabilities(gamma[1, :, 0], np.full(4, 1 / (1 + np.exp(-0.5))))
    assert_allclose([totals[1], xi.sum()], [-1e17, 9])
    assert_array_equal(scores.viterbi(np.zeros((3, 2)), transitions, emissions)[0][1], 0)


def test_any_layout_and_dtype_gives_the_same_result(rng):
    start, matrix, emissions = (rng.integers(-3, 4, shape) for shape in [3, (3, 3), (20, 3)])
    expected = by_recursion(start, matrix, emissions, np.zeros(3))
    for change in (
        np.ndarray.tolist,
        np.float32,
        np.asfortranarray,
        lambda array: array[::-1].copy()[::-1],
        lambda array: array.astype(">f8"),
    ):
        found = scores.forward_backward(*map(change, (start, matrix, emissions)))
        assert_logs(found[0], expected[0])
        assert_probabilities(found[2], expected[2].sum(0))


@pytest.mark.parametrize("axes", [(), (64, 1), (1, 299)])
def test_repeated_matrices_are_not_expanded(rng, axes):
    emissions, given = draw(rng, (64, 300, 12)), draw(rng, (*axes, 12, 12))
    repeated = np.broadcast_to(given, (64, 299, 12, 12))
    expected = scores.log_likelihood(np.zeros(12), repeated.copy(), emissions)
    scores.log_likelihood(np.zeros(12), repeated, emissions)  # It may compile.
    tracemalloc.start()
    found = scores.log_likelihood(np.zeros(12), repeated, emissions)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_logs(found, expected)
    assert peak < repeated.size * 8 / 20


def test_xi_has_the_shape_of_repeated_matrices(rng):
    repeated = np.broadcast_to(draw(rng, (2, 2)), (3, 4, 2, 2))
    check_batch(by_enumeration, np.zeros(2), repeated, draw(rng, (3, 5, 2)), [5, 3, 1], None)


@pytest.mark.parametrize("axes", [(), (1, 4)])
def test_xi_is_added_up_over_parts_of_a_large_batch(monkeypatch, rng, axes):
    monkeypatch.setattr(dense, "_MOST_NUMBERS", 20)
    arguments = draw(rng, (11, 2)), draw(rng, (*axes, 2, 2)), draw(rng, (11, 5, 2))
    check_batch(by_enumeration, *arguments, rng.integers(6, size=11), None)
    arguments[2][9, 0, 1] = np.nan
    with pytest.raises(ValueError, match=r"log_emissions\[9, 0, 1\] is nan"):
        scores.forward_backward(*arguments)


@pytest.mark.parametrize("shape", [(0, 4, 2), (3, 0, 2), (3, 1, 2), (0, 2)])
def test_empty_input(shape):
    steps = max(shape[-2] - 1, 0)
    for transitions in np.zeros((2, 2)), np.zeros((*shape[:-2], steps, 2, 2)):
        total, gamma, xi = scores.forward_backward(np.log([0.5, 0.5]), transitions, np.zeros(shape))
        assert_allclose(total, np.zeros(shape[:-2]), atol=1e-15)
        assert gamma.shape == shape and xi.shape == transitions.shape and not xi.any()
        assert scores.viterbi(np.zeros(2), transitions, np.zeros(shape))[0].shape == shape[:-1]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("matrices", ["one", *MATRICES])
@pytest.mark.parametrize("name", ["log_start", "log_transitions", "log_emissions", "log_end"])
def test_a_score_that_is_no_number_is_named(function, value, matrices, name):
    batch, axes = ((), ()) if matrices == "one" else ((3,), MATRICES[matrices](3, 4))
    shapes = {"log_start": 2, "log_transitions": (*axes, 2, 2), "log_emissions": (*batch, 4, 2)}
    arguments = {own: np.zeros(shape) for own, shape in (shapes | {"log_end": 2}).items()}
    place = tuple(size - 1 for size in arguments[name].shape)
    arguments[name][place] = value
    with pytest.raises(ValueError, match=rf"{name}\[{', '.join(map(str, place))}\] is {value}"):
        function(**arguments)


def test_a_step_of_nan_is_not_taken_for_a_missing_one():
    with pytest.raises(ValueError, match=r"log_emissions\[1, 0\] is nan"):
        scores.log_likelihood(np.zeros(2), np.zeros((2, 2)), np.array([[0, 0], [np.nan, np.nan]]))


@pytest.mark.parametrize(
    ("shapes", "lengths", "cause"),
    [
        (
            (3, (2, 2), (4, 2)),
            None,
            r"log_start must have the shape \(K,\) = \(2,\), not \(3,\)",
        ),
        ((2, (2, 2), (4, 3)), None, "log_start must have"),
        ((2, (4, 2, 2), (4, 2)), None, r"not \(4, 2, 2\).*\(T - 1, K, K\) = \(3, 2, 2\)"),
        ((2, (3, 2, 2), (5, 4, 2)), None, r"\(N, K, K\) = \(5, 2, 2\)"),
        ((2, (2, 2), 4), None, "log_emissions must have the shape"),
        ((2, (2, 2), (4, 2)), [2, 2], "lengths applies only to a padded batch"),
        ((2, (2, 2), (2, 4, 2)), [4], "lengths has 1 entries"),
        ((2, (2, 2), (2, 4, 2)), [4, 5], r"lengths\[1\] is 5"),
    ],
)
def test_bad_shapes_are_named(shapes, lengths, cause):
    with pytest.raises(ValueError, match=cause):
        scores.log_likelihood(*map(np.zeros, shapes), lengths)


def test_calls_from_compiled_code(rng):
    @numba.njit
    def call_all(start, transitions, emissions, lengths):
        return (
            scores.log_likelihood(start, transitions, emissions, lengths),
            scores.viterbi(start, transitions, emissions, lengths),
            scores.posteriors(start, transitions, emissions, lengths=lengths, log_end=start),
            scores.forward_backward(start, transitions, emissions, lengths),
        )

    for shapes, lengths in [
        ((2, (2, 2), (6, 2)), None),
        ((2, (3, 5, 2, 2), (3, 6, 2)), np.arange(3)),
    ]:
        arguments = *(draw(rng, shape) for shape in shapes), lengths
        total, (paths, _), gamma, (_, _, xi) = call_all(*arguments)
        assert_array_equal(total, scores.log_likelihood(*arguments))
        assert_array_equal(paths, scores.viterbi(*arguments)[0])
        assert_array_equal(gamma, scores.posteriors(*arguments, arguments[0]))
        assert_array_equal(xi, scores.forward_backward(*arguments)[2])


@pytest.mark.parametrize("shape", [(2, 1, 3, 3), (2, 3, 3)])
def test_the_matrix_of_a_sequence_with_no_transition_is_padding(shape):
    matrices = np.zeros(shape)
    matrices[1] = np.nan
    arguments = np.zeros(3), matrices, np.zeros((2, 2, 3))
    assert_allclose(scores.forward_backward(*arguments, [2, 1])[0], np.log([9, 3]))
    with pytest.raises(ValueError, match=r"log_transitions\[1, 0, 0"):
        scores.log_likelihood(*arguments, [1, 2])


@pytest.mark.parametrize("shape", [(4, 4), (1, 399, 4, 4), (200, 1, 4, 4), (200, 399, 4, 4)])
def test_results_have_the_layout_that_compiled_callers_assume(rng, shape):
    start, transitions = np.zeros(4), np.asfortranarray(rng.normal(size=shape))
    emissions = rng.normal(size=(400, 200, 4)).transpose(1, 0, 2)
    arguments = start, transitions, emissions
    results = *scores.forward_backward(*arguments), *scores.viterbi(*arguments)
    assert all(own.flags.c_contiguous for own in (*results, scores.posteriors(*arguments)))
