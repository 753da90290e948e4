"""The log-likelihood, the best paths and the posteriors as PyTorch functions, with gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from .data.checks import Array, require, whole_numbers
from .inference.crf import Gradients, Scores, TransitionScores

__all__ = ["log_likelihood", "posteriors", "viterbi"]

Lengths: TypeAlias = Tensor | Array | Sequence[int] | None

_NAMES = "log_start", "log_transitions", "log_emissions"


@torch.compiler.disable  # torch.compile would try to trace NumPy and Numba
def log_likelihood(
    log_start: Tensor, log_transitions: Tensor, log_emissions: Tensor, lengths: Lengths = None
) -> Tensor:
    """The log of the sum over all paths of exp(the path's score), for each sequence.

    The scores need not be normalised. If they are, this is log P(x).

    Parameters
    ----------
    log_start : (K,), the score of each first state
    log_transitions : (K, K), the score of a transition from row to column; or (N, T - 1, K, K),
        where [n, t] is for the transition from step t to step t + 1
    log_emissions : (N, T, K), the score of each state at each step
    lengths : (N,), optional. Sequence n has `lengths[n]` steps; what follows them has no effect

    Returns
    -------
    (N,). A sequence with no possible path gets -inf, and adds nothing to any gradient.

    Examples
    --------
    >>> import torch
    >>> emissions = torch.zeros(2, 3, 2, requires_grad=True)
    >>> total = log_likelihood(torch.zeros(2), torch.zeros(2, 2), emissions, [3, 1])
    >>> total.exp().round().tolist()  # each path scores 0, so this counts them
    [8.0, 2.0]
    >>> total.sum().backward()
    >>> emissions.grad[1].tolist()
    [[0.5, 0.5], [0.0, 0.0], [0.0, 0.0]]
    """
    inputs = log_start, log_transitions, log_emissions
    total: Tensor = _LogLikelihood.apply(_scores(inputs, lengths), *inputs)
    return total


@torch.compiler.disable
def posteriors(
    log_start: Tensor, log_transitions: Tensor, log_emissions: Tensor, lengths: Lengths = None
) -> Tensor:
    """The probability of each state at each step, where a path weighs exp(its score).

    Parameters
    ----------
    log_start, log_transitions, log_emissions, lengths : as for `log_likelihood`

    Returns
    -------
    (N, T, K), with 0 in the padding and for a sequence with no possible path.

    Examples
    --------
    >>> import torch
    >>> emissions = torch.tensor([[[1.0, 3.0], [1.0, 1.0]]]).log()
    >>> posteriors(torch.zeros(2), torch.eye(2).log(), emissions)
    tensor([[[0.2500, 0.7500],
             [0.2500, 0.7500]]])
    """
    inputs = log_start, log_transitions, log_emissions
    gamma: Tensor = _Posteriors.apply(_scores(inputs, lengths), *inputs)
    return gamma


@torch.compiler.disable
def viterbi(
    log_start: Tensor, log_transitions: Tensor, log_emissions: Tensor, lengths: Lengths = None
) -> tuple[Tensor, Tensor]:
    """The path with the highest score, for each sequence.

    Parameters
    ----------
    log_start, log_transitions, log_emissions, lengths : as for `log_likelihood`

    Returns
    -------
    paths : (N, T) integers, with -1 in the padding and for a sequence with no possible path
    scores : (N,), the sum of the scores along each path, with its gradient; -inf if there is none

    Examples
    --------
    >>> import torch
    >>> emissions = torch.tensor([[[2.0, 0.0], [0.0, 3.0], [0.0, 0.0]]])
    >>> viterbi(torch.zeros(2), torch.eye(2), emissions, [2])
    (tensor([[ 0,  1, -1]]), tensor([5.]))
    """
    inputs = log_start, log_transitions, log_emissions
    paths, best = map(torch.from_numpy, _scores(inputs, lengths).viterbi())
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        best = torch.where(best > -torch.inf, _along(paths, *inputs), best)
    return paths, best.to(_result_type(inputs))


def _along(paths: Tensor, start: Tensor, transitions: Tensor, emissions: Tensor) -> Tensor:
    """The paths' scores again, in operations that autograd can follow."""
    states, is_step = paths.clamp(min=0), paths >= 0
    firsts = start.double()[states[:, :1]].where(is_step[:, :1], 0)
    if transitions.ndim == 2:
        transition_scores = transitions.double()[states[:, :-1], states[:, 1:]]
    else:
        cells = states[:, :-1] * len(start) + states[:, 1:]
        transition_scores = transitions.flatten(2).gather(2, cells[:, :, None])[:, :, 0].double()
    transition_scores = transition_scores.where(is_step[:, 1:], 0)
    steps = emissions.gather(2, states[:, :, None])[:, :, 0].double().where(is_step, 0)
    return firsts.sum(1) + transition_scores.sum(1) + steps.sum(1)


def _scores(inputs: tuple[Tensor, Tensor, Tensor], lengths: Lengths) -> Scores:
    """The checked inputs, as NumPy arrays in the object that runs inference on them."""
    for name, tensor in zip(_NAMES, inputs):
        if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
            found = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
            raise TypeError(f"{name} must be a tensor of floats, not {found}")
        _require_cpu(name, tensor)
    _require_shapes(*(tuple(tensor.shape) for tensor in inputs))
    start, transitions, emissions = (
        tensor.detach().to(_result_type([tensor])).numpy(force=True) for tensor in inputs
    )
    start, lengths = start.astype(np.float64), _checked_lengths(lengths, *emissions.shape[:2])
    if transitions.ndim == 2:
        return Scores(start, transitions.astype(np.float64), emissions, lengths)
    return TransitionScores(start, transitions, emissions, lengths)


def _require_shapes(start: tuple, transitions: tuple, emissions: tuple) -> None:
    if len(start) != 1 or start == (0,) or emissions[2:] != start:
        raise ValueError(
            "log_start and log_emissions must have the shapes (K,) and (N, T, K), with K at least "
            f"1, not {start} and {emissions}"
        )
    n, steps, k = emissions
    if transitions not in ((k, k), per_transition := (n, max(steps - 1, 0), k, k)):
        raise ValueError(
            f"log_transitions must have the shape (K, K), here {(k, k)}, or for a matrix at each "
            f"transition (N, T - 1, K, K), here {per_transition}; not {transitions}"
        )


def _require_cpu(name: str, tensor: Tensor) -> None:
    if tensor.device.type != "cpu":
        raise ValueError(
            f"{name} is on the device {tensor.device}, but fasthmm runs on the CPU. Pass "
            f"{name}.cpu(): gradients flow back through the copy"
        )


def _checked_lengths(lengths: Lengths, n: int, steps: int) -> Array:
    if lengths is None:
        return np.full(n, steps, np.intp)
    if isinstance(lengths, Tensor):
        _require_cpu("lengths", lengths)
        lengths = lengths.numpy(force=True)
    array = whole_numbers("lengths", lengths)
    if len(array) != n:
        raise ValueError(f"lengths has {len(array)} entries, but log_emissions has {n} sequences")
    require("lengths", array, array <= steps, f"at most {steps}, the steps in log_emissions")
    return array


def _result_type(inputs: Sequence[Tensor]) -> torch.dtype:
    return reduce(torch.promote_types, (tensor.dtype for tensor in inputs), torch.float32)


def _forward(ctx: Any, scores: Scores, inputs: Sequence[Tensor], result: Array) -> Tensor:
    ctx.scores = scores
    ctx.save_for_backward(*inputs)  # so that autograd refuses inputs that were changed meanwhile
    return torch.from_numpy(result).to(_result_type(inputs))


def _backward(
    ctx: Any, gradients: Callable[[Array], Gradients], upstream: Tensor, is_used: Array
) -> tuple[Tensor | None, ...]:
    """The gradient for each argument of `forward`. `upstream` counts only where `is_used`."""
    if torch.is_grad_enabled():
        raise RuntimeError(
            "fasthmm.torch has first derivatives only, so it cannot be differentiated with "
            "create_graph=True"
        )
    inputs = ctx.saved_tensors
    weights = np.where(is_used, upstream.double().numpy(force=True), 0.0)
    # A loss scaler (mixed precision) detects overflow by gradients that are not finite.
    if not np.isfinite(weights).all():
        return None, *(torch.full_like(tensor, torch.nan) for tensor in inputs)
    # Most losses have only negative weights, and negating them saves a pass over the data.
    is_negated = weights.max(initial=0) <= 0
    parts = gradients(-weights if is_negated else weights)
    results = [torch.from_numpy(part).to(tensor.dtype) for part, tensor in zip(parts, inputs)]
    return None, *(result.neg_() if is_negated else result for result in results)


class _LogLikelihood(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Scores, *inputs: Tensor) -> Tensor:
        return _forward(ctx, scores, inputs, scores.log_likelihoods())

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return _backward(ctx, ctx.scores.log_likelihood_gradients, upstream, ctx.scores.is_live)


class _Posteriors(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Scores, *inputs: Tensor) -> Tensor:
        gamma = scores.posteriors()
        ctx.is_positive = gamma > 0
        ctx.underflows = gamma < torch.finfo(_result_type(inputs)).smallest_normal
        return _forward(ctx, scores, inputs, gamma)

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # A loss may take logarithms, whose gradient is not finite where a posterior underflows.
        is_lost = ctx.underflows & ~upstream.isfinite().numpy(force=True)
        return _backward(ctx, ctx.scores.posterior_gradients, upstream, ctx.is_positive & ~is_lost)
