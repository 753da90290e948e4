"""fasthmm.torch against autograd through the textbook recursion."""

import itertools
import tracemalloc

import numpy as np
import pytest

from tests import oracle
from tests.kernels.test_hard_cases import POSSIBLE, problem
from tests.support import assert_logs, assert_probabilities, frames_of, run_python

torch = pytest.importorskip("torch")
from fasthmm.scores import Graphs  # noqa: E402
from fasthmm.torch import graph_log_likelihood, log_likelihood, posteriors, viterbi  # noqa: E402

LENGTHS = [7, 0, 3, 1, 7, 5]


def scores(n=6, steps=7, k=3, dtype=torch.float64, scale=1.0, offset=0.0, per_transition=False):
    generator = torch.Generator().manual_seed(0)
    shape = (n, max(steps - 1, 0), k, k) if per_transition else (k, k)
    draws = (torch.randn(s, generator=generator) for s in [(k,), shape, (n, steps, k)])
    return [(draw.to(dtype) * scale + offset).requires_grad_() for draw in draws]


def by_autograd(start, transitions, emissions, lengths=None):
    totals, (n, steps, k) = [], emissions.shape
    matrices = transitions.double().expand(n, steps - 1, k, k)
    for rows, per_step, length in zip(emissions.double(), matrices, lengths or [steps] * n):
        alpha = start.double() + rows[0]
        for row, matrix in zip(rows[1 : max(length, 1)], per_step):
            alpha = torch.logsumexp(alpha[:, None] + matrix, 0) + row
        totals.append(torch.logsumexp(alpha, 0) if length else alpha.new_zeros(()))
    return torch.stack(totals)


def _some_weights(result):
    """Posteriors sum to 1, so equal weights would give them no gradient."""
    return torch.ones(result.shape) * (torch.arange(result.shape[2]) if result.ndim == 3 else 1)


def results(function, inputs, lengths=None, upstream=None):
    total = function(*inputs, lengths)
    upstream = _some_weights(total) if upstream is None else torch.as_tensor(upstream)
    return [total.detach(), *torch.autograd.grad(total, inputs, upstream.to(total.dtype))]


def assert_same(ours, expected, tolerance=1e-8):
    for a, b in zip(ours, expected, strict=True):
        torch.testing.assert_close(a.double(), b.double(), rtol=tolerance, atol=tolerance)


def best_scores(*arguments):
    return viterbi(*arguments)[1]


def by_enumeration(start, transitions, emissions):
    """Every path of one sequence, and its score."""
    steps, k = emissions.shape
    paths, t = torch.tensor(list(itertools.product(range(k), repeat=steps))), torch.arange(steps)
    log_transitions = transitions.expand(steps - 1, k, k)[t[:-1], paths[:, :-1], paths[:, 1:]]
    return paths, start[paths[:, 0]] + log_transitions.sum(1) + emissions[t, paths].sum(1)


FUNCTIONS = pytest.mark.parametrize("function", [log_likelihood, posteriors, best_scores])
PER_TRANSITION = pytest.mark.parametrize("per_transition", [False, True], ids=["shared", "by move"])


@FUNCTIONS
@pytest.mark.parametrize("lengths", [None, LENGTHS])
@pytest.mark.parametrize("k", [1, 3])
@PER_TRANSITION
def test_gradcheck(per_transition, function, k, lengths):
    assert torch.autograd.gradcheck(
        lambda *s: function(*s, lengths), scores(k=k, per_transition=per_transition)
    )


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 5000), (60, 0), (2000, 0)])
@PER_TRANSITION
def test_paths_and_posteriors_against_every_path(per_transition, scale, offset):
    inputs = scores(scale=scale, offset=offset, per_transition=per_transition)
    (paths, best), gamma = viterbi(*inputs, LENGTHS), posteriors(*inputs, LENGTHS)
    with torch.no_grad():
        assert_same(viterbi(*inputs, LENGTHS), (paths, best), 1e-12)
    start, transitions, emissions = inputs
    expected = torch.zeros_like(gamma)
    for n, length in enumerate(LENGTHS):
        assert (paths[n, length:] == -1).all()
        if length:
            log_transitions = transitions[n, : length - 1] if per_transition else transitions
            every, totals = by_enumeration(start, log_transitions, emissions[n, :length])
            assert_same([paths[n, :length], best[n]], [every[totals.argmax()], totals.max()])
            states = torch.eye(3).double()[every]
            expected[n, :length] = torch.einsum("p,ptk->tk", totals.softmax(0), states)
    assert best[1] == 0
    assert_same([gamma], [expected])
    upstream = torch.arange(gamma.numel()).double().sin().reshape(gamma.shape)
    assert_same(*(torch.autograd.grad(g, inputs, upstream) for g in (gamma, expected)))


def test_a_state_with_no_way_on_may_end_the_best_path():
    transitions, emissions = torch.tensor([[0, 0], [-torch.inf] * 2]), torch.eye(2)[None, [1, 1]]
    paths, best = viterbi(torch.zeros(2), transitions, emissions)
    assert (paths.tolist(), best.tolist()) == ([[0, 1]], [1])
    assert (paths.dtype, best.dtype) == (torch.int64, torch.float32)


def test_the_logarithms_of_posteriors_have_gradients():
    inputs = scores()
    is_step = torch.arange(7) < torch.tensor(LENGTHS)[:, None]
    gamma = posteriors(*inputs, LENGTHS)
    losses = gamma.log()[is_step].sum(), gamma[is_step].log().sum()
    assert_same(*(torch.autograd.grad(loss, inputs, retain_graph=True) for loss in losses))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("drop", [80, 95, 120, 730, 800])
@PER_TRANSITION
def test_a_posterior_that_underflows_spoils_no_gradient(per_transition, drop, dtype):
    inputs = start, transitions, emissions = scores(1, 3, 2, dtype, per_transition=per_transition)
    with torch.no_grad():
        emissions[0, 1, 1] -= drop
    logs = posteriors(*inputs)[0].log()
    paths, totals = by_enumeration(start.double(), transitions.double().squeeze(0), emissions[0])
    expected = sum(totals.log_softmax(0)[paths[:, t] == 0].logsumexp(0) for t in range(3))
    ours = torch.autograd.grad(logs[:, 0].sum(), inputs, retain_graph=True)
    assert_same(ours, torch.autograd.grad(expected, inputs), 1e-5)
    assert all(part.isfinite().all() for part in torch.autograd.grad(logs.sum(), inputs))


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 5000), (1, -5000), (60, 0), (2000, 0)])
@pytest.mark.parametrize("signs", ["positive", "negative", "both", "zero"])
@PER_TRANSITION
def test_scores_of_any_size_and_upstream_gradients_of_any_sign(
    per_transition, rng, scale, offset, signs
):
    inputs, lengths = (
        scores(40, 12, 5, scale=scale, offset=offset, per_transition=per_transition),
        rng.integers(0, 13, 40).tolist(),
    )
    draws = rng.normal(size=40) * 7
    upstream = {"positive": abs(draws), "negative": -abs(draws), "both": draws, "zero": 0 * draws}
    arguments = inputs, lengths, upstream[signs]
    assert_same(results(log_likelihood, *arguments), results(by_autograd, *arguments))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@PER_TRANSITION
def test_gradients_have_their_inputs_types(per_transition, dtype):
    inputs = scores(dtype=dtype, per_transition=per_transition)
    ours = results(log_likelihood, inputs, torch.tensor(LENGTHS, dtype=torch.int32))
    assert ours[0].dtype == torch.promote_types(dtype, torch.float32)
    assert [gradient.dtype for gradient in ours[1:]] == [dtype] * 3
    assert_same(ours, results(by_autograd, inputs, LENGTHS), 50 * torch.finfo(dtype).eps)


@FUNCTIONS
@pytest.mark.parametrize("filler", [torch.nan, torch.inf, -torch.inf, 1e300])
@PER_TRANSITION
def test_padding_may_hold_anything(per_transition, rng, function, filler):
    inputs, lengths = scores(70, 40, per_transition=per_transition), rng.integers(0, 41, 70)
    padding = torch.arange(40) >= torch.tensor(lengths)[:, None]
    dirty = inputs[2].detach().masked_fill(padding[:, :, None], filler).requires_grad_()
    transitions = inputs[1]
    if per_transition:
        transitions = (
            transitions.detach().masked_fill(padding[:, 1:, None, None], filler).requires_grad_()
        )
    ours = results(function, [inputs[0], transitions, dirty], lengths)
    assert_same(ours, results(function, inputs, lengths), 0)
    assert not ours[3][padding].any()


@pytest.mark.parametrize("mask", [-torch.inf, -1e4, -1e30, torch.finfo(torch.float64).min])
def test_forbidden_states_and_transitions(mask):
    inputs, finite = scores(), scores()
    with torch.no_grad():
        for (start, transitions, emissions), value in [(inputs, mask), (finite, -1e4)]:
            start[1:] = transitions[1:, 0] = transitions[0, 2] = emissions[:, 3, 1] = value
    ours = results(log_likelihood, inputs, LENGTHS)
    assert_same(ours, results(by_autograd, finite, LENGTHS))
    assert ours[2][0, 2] == 0


@PER_TRANSITION
def test_an_impossible_sequence_adds_nothing_to_the_gradients(per_transition):
    inputs = scores(per_transition=per_transition)
    expected = results(by_autograd, inputs, upstream=[1.0, 1, 0, 1, 1, 1])
    with torch.no_grad():
        inputs[2][2, 4] = expected[0][2] = -torch.inf
    assert_same(results(log_likelihood, inputs), expected)
    assert_same(results(log_likelihood, inputs, upstream=[1, 1, torch.nan, 1, 1, 1]), expected)


@PER_TRANSITION
def test_an_impossible_sequence_has_no_path_and_no_posteriors(per_transition):
    inputs, without = scores(per_transition=per_transition), [7, 7, 0, 7, 7, 7]
    with torch.no_grad():
        inputs[2][2, 4] = -torch.inf
    paths, best = viterbi(*inputs)
    assert (paths[2] == -1).all() and best[2] == -torch.inf
    assert_same(results(best_scores, inputs)[1:], results(best_scores, inputs, without)[1:])
    assert_same(results(posteriors, inputs), results(posteriors, inputs, without))


@PER_TRANSITION
def test_with_no_transitions_allowed_only_single_steps_are_possible(per_transition):
    start, transitions, emissions = scores(per_transition=per_transition)
    total = log_likelihood(start, transitions - torch.inf, emissions, LENGTHS)
    assert total.isfinite().tolist() == [length < 2 for length in LENGTHS]


@pytest.mark.parametrize("name", POSSIBLE)
@PER_TRANSITION
def test_hard_cases(per_transition, name):
    model, x = problem(name)
    frames = frames_of(model, x)
    arrays = oracle.log(model.start), oracle.log(model.transitions), frames[None]
    inputs = [torch.tensor(array.astype(float), requires_grad=True) for array in arrays]
    if per_transition:
        inputs[1] = inputs[1].expand(1, len(frames) - 1, -1, -1)
    total, start, transitions, emissions = results(log_likelihood, inputs)
    answer = oracle.solve(model.start, model.transitions, frames)
    assert_logs(total.item(), answer.log_likelihood)
    assert_probabilities(start, answer.gamma[0])
    assert_probabilities(transitions, answer.xi[None] if per_transition else answer.xi.sum(axis=0))
    assert_probabilities(emissions[0], answer.gamma)


@FUNCTIONS
@pytest.mark.parametrize(("n", "steps", "k"), [(1, 300, 2), (1, 50, 20), (40, 30, 9), (3, 1, 2)])
def test_one_matrix_for_every_transition_is_the_shared_one(function, n, steps, k):
    def repeated(start, transitions, emissions, lengths):
        return function(start, transitions.expand(n, steps - 1, k, k), emissions, lengths)

    inputs = scores(n, steps, k)
    with torch.no_grad():
        inputs[1][1, 0] = -torch.inf
    assert_same(results(repeated, inputs), results(function, inputs))


def test_a_transition_that_is_no_number_is_named():
    start, transitions, emissions = (tensor.detach() for tensor in scores(per_transition=True))
    transitions[2, 1, 0, 2] = torch.nan
    with pytest.raises(ValueError, match=r"log_transitions\[2, 1, 0, 2\] is nan"):
        log_likelihood(start, transitions, emissions, LENGTHS)


def test_long_padded_sequences_are_cut_like_any_other():
    inputs, lengths = scores(3, 200_000, 2), [200_000, 150_000, 10]
    ours = results(log_likelihood, inputs, lengths, [1.0, -2.0, 3.0])
    alone = [results(log_likelihood, inputs, np.eye(3, dtype=int)[n] * lengths) for n in range(3)]
    assert_same(ours[1:], [a - 2 * b + 3 * c for a, b, c in zip(*alone)][1:])
    assert ours[2].sum().item() == pytest.approx(199_999 - 2 * 149_999 + 3 * 9)


def test_views_and_inputs_that_need_no_gradient():
    start, transitions, emissions = scores(7, 6)
    views = start.detach(), transitions.T, emissions.transpose(0, 1)
    ours, expected = (f(*views).sum() for f in (log_likelihood, by_autograd))
    assert_same(*(torch.autograd.grad(t, [transitions, emissions]) for t in (ours, expected)))
    repeated = emissions[:1].expand(4, -1, -1)
    assert_same(*([f(start, transitions, repeated)] for f in (log_likelihood, by_autograd)))


@FUNCTIONS
@pytest.mark.parametrize("shape", [(0, 4), (3, 0)])
@PER_TRANSITION
def test_empty_batches(per_transition, function, shape):
    total, start, transitions, emissions = results(
        function, scores(*shape, per_transition=per_transition)
    )
    assert len(total) == shape[0] and not total.any() and emissions.shape == (*shape, 3)
    assert not start.any() and not transitions.any()


def test_an_overflow_upstream_reaches_the_gradients():
    gradients = results(log_likelihood, scores(), upstream=[1, torch.inf, 1, 1, 1, 1])[1:]
    assert not any(gradient.isfinite().all() for gradient in gradients)


@FUNCTIONS
def test_inside_a_compiled_function(function):
    def step(*inputs):
        return results(function, inputs, LENGTHS)

    assert_same(torch.compile(step, backend="eager")(*scores()), step(*scores()), 0)


def test_second_derivatives_are_refused_not_zero():
    inputs = scores()
    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.autograd.grad(log_likelihood(*inputs).sum(), inputs, create_graph=True)


@pytest.mark.parametrize(
    ("which", "place", "value", "cause"),
    [
        (0, 1, torch.nan, r"log_start\[1\] is nan"),
        (1, (0, 2), torch.inf, r"log_transitions\[0, 2\] is inf"),
        (2, (4, 2), torch.nan, r"log_emissions\[4, 2, 0\] is nan"),
        (2, (4, 2, 1), torch.nan, r"log_emissions\[4, 2, 1\] is nan"),
        (2, (5, 4, 2), torch.inf, r"log_emissions\[5, 4, 2\] is inf"),
    ],
)
@FUNCTIONS
def test_a_score_that_is_no_number_is_named(function, which, place, value, cause):
    inputs = [tensor.detach() for tensor in scores()]
    inputs[which][place] = value
    with pytest.raises(ValueError, match=cause):
        function(*inputs, LENGTHS)


@pytest.mark.parametrize(
    ("which", "value", "cause"),
    [
        (0, torch.zeros(3, device="meta"), r"log_start is on the device meta.*\.cpu\(\)"),
        (2, torch.zeros(6, 7, 3, device="meta"), "log_emissions is on the device meta"),
        (3, torch.zeros(6, device="meta"), "lengths is on the device meta"),
        (0, np.zeros(3), "log_start must be a tensor of floats, not ndarray"),
        (1, torch.zeros(3, 3, dtype=torch.int64), "tensor of floats, not torch.int64"),
        (2, torch.zeros(7), r"\(N, T, K\).*\(7,\)"),
        (1, torch.zeros(3, 4), r"\(K, K\).*\(3, 4\)"),
        (1, torch.zeros(6, 7, 3, 3), r"not \(6, 7, 3, 3\).* = \(6, 6, 3, 3\)"),
        (3, [1, 2], "lengths has 2 entries, but log_emissions has 6"),
        (3, [1, 1, 8, 1, 1, 1], r"lengths\[2\] is 8, but it must be at most 7"),
        (3, [1, 1, -1, 1, 1, 1], r"lengths\[2\] is -1"),
    ],
)
def test_bad_arguments_are_named(which, value, cause):
    arguments = [*scores(), None]
    arguments[which] = value
    with pytest.raises((TypeError, ValueError), match=cause):
        log_likelihood(*arguments)


@FUNCTIONS
@pytest.mark.parametrize(
    ("ends", "matrices", "batch"),
    [((), (), ()), ((), (3,), ()), ((2,), (2,), (2,)), ((2,), (), (2,)), ((), (1, 3), (2,))],
)
def test_gradcheck_of_the_other_shapes(function, ends, matrices, batch):
    torch.manual_seed(0)
    shapes = (*ends, 2), (*matrices, 2, 2), (*batch, 4, 2), (*ends, 2)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    lengths = [4, 2] if batch else None
    assert torch.autograd.gradcheck(lambda *own: function(*own[:3], lengths, own[3]), inputs)


@pytest.mark.parametrize("function", [log_likelihood, best_scores])
@pytest.mark.parametrize("axes", [(), (40, 1), (1, 199)])
def test_a_large_expanded_tensor_takes_no_memory(function, axes):
    start, _, emissions = scores(40, 200, 32)
    given = torch.randn(*axes, 32, 32, dtype=torch.float64, requires_grad=True)
    expected = results(function, [start, given, emissions])
    tracemalloc.start()
    total = function(start, given.expand(40, 199, 32, 32), emissions)
    gradients = torch.autograd.grad(total.sum(), [start, given, emissions])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same([total.detach(), *gradients], expected)
    assert peak < 0.3 * 8 * 40 * 199 * 32 * 32


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 2e-3)])
@pytest.mark.parametrize("scale", [1, 20])
def test_ctc_is_pytorchs(dtype, tolerance, scale):
    torch.manual_seed(0)
    logits = (scale * torch.randn(7, 120, 6, dtype=dtype)).requires_grad_()
    labels = [torch.randint(5, (size,)) for size in (50, 1, 0, 17, 33, 9, 4)]
    lengths, weights = torch.tensor([120, 1, 5, 120, 77, 8, 120]), torch.randn(7, dtype=dtype)
    log_probs, sizes = logits.log_softmax(2), torch.tensor(list(map(len, labels)))
    losses = torch.nn.functional.ctc_loss(
        log_probs.transpose(0, 1), torch.cat(labels), lengths, sizes, 5, "none", zero_infinity=True
    )
    totals = graph_log_likelihood(Graphs.from_labels(labels, blank=5), log_probs, lengths)
    assert totals.dtype == dtype and totals.isinf().tolist() == [n == 5 for n in range(7)]
    found, expected = (
        [own.detach().nan_to_num(neginf=0), *torch.autograd.grad(own, logits, weights, True)]
        for own in (totals, -losses)
    )
    assert_same(found, expected, tolerance)


BESIDE_WORKERS = """
import torch
from fasthmm.torch import log_likelihood

torch.set_num_threads(3)
torch.manual_seed(0)
start, transitions, batches = torch.randn(8), torch.randn(8, 8), torch.randn(4, 256, 100, 8)

def gradient(batch):
    batch = batch.clone().requires_grad_()
    log_likelihood(start, transitions, batch).sum().backward()
    return batch.grad

expected = [gradient(batch) for batch in batches]  # both thread pools are running before the fork
for _ in range(2):
    loader = torch.utils.data.DataLoader(
        batches, batch_size=None, num_workers=2, collate_fn=gradient, timeout=100,
        multiprocessing_context="fork",
    )
    for theirs, batch, ours in zip(loader, batches, expected, strict=True):
        assert torch.equal(theirs, ours) and torch.equal(gradient(batch), ours)
print(torch.get_num_threads())
"""


def test_beside_torchs_threads_and_inside_its_loader_workers():
    assert run_python("-c", BESIDE_WORKERS).split() == ["3"]


@pytest.mark.parametrize("kind", [torch.tensor, np.array])
def test_lengths_may_be_overwritten_before_the_backward_pass(kind):
    inputs, lengths = scores(n=2), kind([7, 3])
    total = log_likelihood(*inputs, lengths).sum()
    lengths -= 1
    expected = torch.autograd.grad(by_autograd(*inputs, [7, 3]).sum(), inputs)
    torch.testing.assert_close(torch.autograd.grad(total, inputs), expected)
