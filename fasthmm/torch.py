"""The functions of `fasthmm.scores` for PyTorch tensors on the CPU, with first derivatives."""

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
_MOST_EXPANDED_ENTRIES = 1 << 20  # numbers


@torch.compiler.disable  # torch.compile would try to trace NumPy and Numba
def log_likelihood(
    log_start: Tensor,
    log_transitions: Tensor,
    log_emissions: Tensor,
    lengths: Lengths = None,
    log_end: Tensor | None = None,
) -> Tensor:
    """Compute the log-likelihood (log partition function) of each sequence, with gradients.

    The result is the logarithm of the sum of exp(score) over all paths of states. The scores need
    not be normalised, as in a conditional random field (CRF).

    Parameters
    ----------
    log_start, log_transitions, log_emissions, lengths, log_end : tensors with the same shapes and
        meanings as in `fasthmm.scores.log_likelihood`.

    Returns
    -------
    A tensor of shape (N,), or a scalar tensor for one sequence. A sequence with no possible path
    has the value -inf, and contributes nothing to any gradient.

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
    return call.tracked(totals, gradients.of_log_likelihoods, call.have_paths(totals))


@torch.compiler.disable
def posteriors(
    log_start: Tensor,
    log_transitions: Tensor,
    log_emissions: Tensor,
    lengths: Lengths = None,
    log_end: Tensor | None = None,
) -> Tensor:
    """Compute the posterior (marginal) state probabilities, with gradients.

    The probability of a path is proportional to exp(score).

    Parameters
    ----------
    log_start, log_transitions, log_emissions, lengths, log_end : as for `log_likelihood`.

    Returns
    -------
    A tensor of shape (N, T, K). It is 0 in the padding, and for a sequence with no possible path.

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
    """Find the path with the highest score for each sequence, by the Viterbi algorithm.

    Parameters
    ----------
    log_start, log_transitions, log_emissions, lengths, log_end : as for `log_likelihood`.

    Returns
    -------
    paths : an integer tensor of shape (N, T). It is -1 in the padding, and for a sequence with no
        possible path.
    scores : the total score of each path, of shape (N,), with gradients. It is -inf for a sequence
        with no possible path.

    Examples
    --------
    >>> import torch
    >>> emissions = torch.tensor([[[2.0, 0.0], [0.0, 3.0], [0.0, 0.0]]])
    >>> viterbi(torch.zeros(2), torch.eye(2), emissions, [2])
    (tensor([[ 0,  1, -1]]), tensor([5.]))
    """
    call = _Call(log_start, log_transitions, log_emissions, lengths, log_end)
    paths, best = call.scores.viterbi()
    tracked = call.tracked(best, partial(gradients.of_best_scores, paths), call.have_paths(best))
    return torch.tensor(call.scores.emissions.as_given(paths)), tracked


@torch.compiler.disable
def graph_log_likelihood(graphs: Graphs, log_emissions: Tensor, lengths: Lengths = None) -> Tensor:
    """Compute `graphs.log_likelihood`, with gradients.

    For graphs from `Graphs.from_labels` with a blank, the result is the negative of the CTC loss.

    Parameters
    ----------
    graphs : a `fasthmm.scores.Graphs`, with one graph for each sequence.
    log_emissions : the score of each of C classes at each step, of shape (N, T, C).
    lengths : the number of steps in each sequence, of shape (N,).

    Returns
    -------
    A tensor of shape (N,). A sequence with no possible path has the value -inf, and contributes
    nothing to the gradient.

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

    def have_paths(self, totals: Array) -> Array:
        return (totals > -np.inf) & (self.scores.emissions.lengths > 0)

    def tracked(
        self,
        result: Array,
        gradients_of: Callable[..., gradients.Gradients],
        is_used: Array,
        underflows: Array | bool = False,
    ) -> Tensor:
        backward = partial(self._gradients, gradients_of)
        tensor: Tensor = _Tracked.apply(result, backward, is_used, underflows, *self.inputs)
        return tensor[0] if self.scores.emissions.is_single else tensor

    def _gradients(
        self, gradients_of: Callable[..., gradients.Gradients], weights: Array
    ) -> list[Tensor]:
        """Return the gradient with respect to each input.

        Autograd sums the gradient of an expanded tensor over its repeated entries. For a large
        expanded tensor, each repeat is therefore given an equal share of the sum. That gradient is
        an expanded tensor too, and needs no extra memory.
        """
        transitions = self.inputs[1]
        shape = list(transitions.shape)
        is_kept = transitions.requires_grad and (transitions.is_leaf or transitions.retains_grad)
        if transitions.numel() > _MOST_EXPANDED_ENTRIES and not is_kept:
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
    """Adds a result that was computed in NumPy to the autograd graph.

    The upstream gradient is ignored outside the mask `is_used`. Within the mask `underflows`, an
    upstream gradient that is not finite is treated as 0.
    """

    @staticmethod
    def forward(
        ctx: Any, result: Array, backward: Any, is_used: Array, underflows: Any, *inputs: Tensor
    ) -> Tensor:
        ctx.gradients, ctx.is_used, ctx.underflows = backward, is_used, underflows
        # Saving the inputs makes autograd raise an error if they are later modified in place.
        ctx.save_for_backward(*inputs)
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
        weights = np.where(ctx.is_used & ~(ctx.underflows & ~np.isfinite(weights)), weights, 0.0)
        # A loss scaler (mixed precision) detects overflow by gradients that are not finite.
        if np.isfinite(weights).all():
            results = [part.to(own.dtype) for part, own in zip(ctx.gradients(weights), inputs)]
        else:
            results = [own.new_full((), torch.nan).expand_as(own) for own in inputs]
        return None, None, None, None, *results
