"""The functions of `fasthmm.scores` for PyTorch, with gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from .data.checks import Array
from .scores import Graphs, gradients
from .scores.arguments import matrix_axes
from .scores.dense import Scores
from .scores.graphs import expectations

__all__ = ["graph_log_likelihood", "log_likelihood", "posteriors", "viterbi"]

Lengths: TypeAlias = Tensor | Array | Sequence[int] | None

_NAMES = "log_start", "log_transitions", "log_emissions", "log_end"
_MOST_EXPANDED = 1 << 20  # numbers


@torch.compiler.disable  # torch.compile would try to trace NumPy and Numba
def log_likelihood(
    log_start: Tensor,
    log_transitions: Tensor,
    log_emissions: Tensor,
    lengths: Lengths = None,
    log_end: Tensor | None = None,
) -> Tensor:
    """The log of the sum over all paths of exp(the path's score), for each sequence.

    Parameters
    ----------
    log_start, log_transitions, log_emissions, lengths, log_end : tensors, with the shapes of
        `fasthmm.scores.log_likelihood`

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
    call = _Call(log_start, log_transitions, log_emissions, lengths, log_end)
    totals = call.scores.log_likelihoods()
    return call.tracked(totals, gradients.of_log_likelihoods, call.are_live(totals))


@torch.compiler.disable
def posteriors(
    log_start: Tensor,
    log_transitions: Tensor,
    log_emissions: Tensor,
    lengths: Lengths = None,
    log_end: Tensor | None = None,
) -> Tensor:
    """The probability of each state at each step, where a path weighs exp(its score).

    Parameters
    ----------
    log_start, log_transitions, log_emissions, lengths, log_end : as for `log_likelihood`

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
    call = _Call(log_start, log_transitions, log_emissions, lengths, log_end)
    gamma = call.scores.posteriors()
    # A loss may take logarithms, whose gradient is not finite where a posterior underflows.
    underflows = gamma < torch.finfo(_result_type(call.inputs)).smallest_normal
    return call.tracked(gamma, gradients.of_posteriors, gamma > 0, underflows)


@torch.compiler.disable
def viterbi(
    log_start: Tensor,
    log_transitions: Tensor,
    log_emissions: Tensor,
    lengths: Lengths = None,
    log_end: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The path with the highest score, for each sequence.

    Parameters
    ----------
    log_start, log_transitions, log_emissions, lengths, log_end : as for `log_likelihood`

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
    call = _Call(log_start, log_transitions, log_emissions, lengths, log_end)
    paths, best = call.scores.viterbi()
    tracked = call.tracked(best, partial(gradients.of_best_scores, paths), call.are_live(best))
    return torch.tensor(call.scores.emissions.as_given(paths)), tracked


@torch.compiler.disable
def graph_log_likelihood(graphs: Graphs, log_emissions: Tensor, lengths: Lengths = None) -> Tensor:
    """`graphs.log_likelihood`, with its gradient. With a blank, it is minus the CTC loss.

    Parameters
    ----------
    graphs : a `fasthmm.scores.Graphs`, with a graph for each sequence
    log_emissions : (N, T, C), the score of each class at each step
    lengths : (N,), each sequence's number of steps

    Returns
    -------
    (N,). A sequence with no possible path gets -inf, and adds nothing to the gradient.

    Examples
    --------
    >>> import torch
    >>> graphs = fh.scores.Graphs.from_labels([[1]], blank=0)
    >>> graph_log_likelihood(graphs, torch.full((1, 2, 2), 0.5).log()).exp()
    tensor([0.7500])
    """
    if not isinstance(graphs, Graphs):
        raise TypeError(f"graphs must be a fasthmm.scores.Graphs, not {type(graphs).__name__}")
    table, sizes = _as_array("log_emissions", log_emissions), _lengths(lengths)
    if not (torch.is_grad_enabled() and log_emissions.requires_grad):
        totals = np.asarray(graphs.log_likelihood(table, sizes))
        return torch.from_numpy(totals).to(_result_type([log_emissions]))
    totals, gamma = expectations(graphs, table, sizes, table.dtype)
    totals = np.asarray(totals)

    def backward(weights: Array) -> list[Tensor]:
        return [
            torch.from_numpy(gamma) * torch.tensor(weights.astype(gamma.dtype))[..., None, None]
        ]

    result: Tensor = _Tracked.apply(totals, backward, totals > -np.inf, False, log_emissions)
    return result


def _require_cpu(name: str, tensor: Tensor) -> None:
    if tensor.device.type != "cpu":
        raise ValueError(
            f"{name} is on the device {tensor.device}, but fasthmm runs on the CPU. Pass "
            f"{name}.cpu(): gradients flow back through the copy"
        )


def _as_array(name: str, tensor: Tensor) -> Array:
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        found = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(f"{name} must be a tensor of floats, not {found}")
    _require_cpu(name, tensor)
    if (dtype := _result_type([tensor])) == tensor.dtype:
        return tensor.numpy(force=True)
    distinct = tensor.detach()[tuple(slice(None if stride else 1) for stride in tensor.stride())]
    return np.broadcast_to(distinct.to(dtype).numpy(), tensor.shape)


def _lengths(lengths: Lengths) -> Any:
    if not isinstance(lengths, Tensor):
        return lengths
    _require_cpu("lengths", lengths)
    return lengths.numpy(force=True)


def _result_type(inputs: Sequence[Tensor]) -> torch.dtype:
    return reduce(torch.promote_types, (tensor.dtype for tensor in inputs), torch.float32)


class _Call:
    """The tensors of one call on dense scores."""

    def __init__(
        self,
        start: Tensor,
        transitions: Tensor,
        emissions: Tensor,
        lengths: Lengths,
        end: Tensor | None,
    ) -> None:
        self.inputs = [start, transitions, emissions] + ([] if end is None else [end])
        arrays = [*map(_as_array, _NAMES, self.inputs), None]
        self.scores = Scores(arrays[0], arrays[1], arrays[2], _lengths(lengths), arrays[3])

    def are_live(self, totals: Array) -> Array:
        return (totals > -np.inf) & (self.scores.emissions.lengths > 0)

    def tracked(
        self,
        result: Array,
        gradients_of: Callable[..., gradients.Gradients],
        is_used: Array,
        may_be_lost: Array | bool = False,
    ) -> Tensor:
        backward = partial(self._gradients, gradients_of)
        tensor: Tensor = _Tracked.apply(result, backward, is_used, may_be_lost, *self.inputs)
        return tensor[0] if self.scores.emissions.is_single else tensor

    def _gradients(
        self, gradients_of: Callable[..., gradients.Gradients], weights: Array
    ) -> list[Tensor]:
        """The gradient of each input.

        Autograd adds up the gradient of an expanded tensor over its repeats. So each repeat in a
        large one can be given an equal share of the sum, which takes no memory.
        """
        transitions = self.inputs[1]
        shape = list(transitions.shape)
        is_kept = transitions.requires_grad and (transitions.is_leaf or transitions.retains_grad)
        if transitions.numel() > _MOST_EXPANDED and not is_kept:
            shape[:-2] = (
                n if stride else min(n, 1) for n, stride in zip(shape[:-2], transitions.stride())
            )
        axes = matrix_axes(tuple(shape), self.scores.emissions)
        parts = list(map(torch.from_numpy, gradients_of(self.scores, axes, weights)))
        shares = parts[1].reshape(shape).to(transitions.dtype)
        if shares.numel() < transitions.numel():
            shares = shares * (math.prod(shape) / transitions.numel())
        parts[1] = shares.expand_as(transitions)
        return [part.sum_to_size(own.shape) for part, own in zip(parts, self.inputs)]


class _Tracked(torch.autograd.Function):
    """Puts a result from NumPy into autograd's graph.

    The upstream gradient counts only where the result `is_used`. Where it `may_be_lost`, one that
    is not finite counts as 0.
    """

    @staticmethod
    def forward(
        ctx: Any, result: Array, backward: Any, is_used: Array, may_be_lost: Any, *inputs: Tensor
    ) -> Tensor:
        ctx.gradients, ctx.is_used, ctx.may_be_lost = backward, is_used, may_be_lost
        ctx.save_for_backward(
            *inputs
        )  # so that autograd refuses inputs that were changed meanwhile
        return torch.from_numpy(result).to(_result_type(inputs))

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "fasthmm.torch has first derivatives only, so it cannot be differentiated with "
                "create_graph=True"
            )
        inputs, weights = ctx.saved_tensors, upstream.double().numpy(force=True)
        weights = np.where(ctx.is_used & ~(ctx.may_be_lost & ~np.isfinite(weights)), weights, 0.0)
        # A loss scaler (mixed precision) detects overflow by gradients that are not finite.
        if np.isfinite(weights).all():
            results = [part.to(own.dtype) for part, own in zip(ctx.gradients(weights), inputs)]
        else:
            results = [own.new_full((), torch.nan).expand_as(own) for own in inputs]
        return None, None, None, None, *results
