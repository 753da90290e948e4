"""The log-likelihood of `fasthmm.scores` for JAX, under `jit`, `grad` and `vmap`."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from . import scores
from .data.checks import Array
from .scores.dense import Scores
from .scores.gradients import with_ends

__all__ = ["log_likelihood"]

_AXES = 2, 4, 3, 2, 1
"""The numbers of axes of the start, transitions, emissions, end and lengths.

Each count includes an axis for the sequences. In a callback, every `vmap` adds a leading axis.
"""


def log_likelihood(
    log_start: ArrayLike,
    log_transitions: ArrayLike,
    log_emissions: ArrayLike,
    lengths: ArrayLike | None = None,
    log_end: ArrayLike | None = None,
) -> jax.Array:
    """Compute the log-likelihood (log partition function) of each sequence.

    The result is the logarithm of the sum of exp(score) over all paths of states. The function
    works under `jit`, `grad` and `vmap`. It has first derivatives in reverse mode only.

    Parameters
    ----------
    log_start, log_transitions, log_emissions, lengths, log_end : arrays with the same shapes and
        meanings as in `fasthmm.scores.log_likelihood`.

    Returns
    -------
    A scalar for one sequence, or an array of shape (N,) for a batch. A sequence with no possible
    path has the value -inf and gradients of 0. Invalid values raise no error: the result is NaN for
    a sequence whose scores contain NaN or +inf, or whose length is invalid.

    Examples
    --------
    >>> import jax, jax.numpy as jnp
    >>> jax.grad(log_likelihood, 1)(jnp.zeros(2), jnp.zeros((2, 2)), jnp.zeros((5, 2))).tolist()
    [[1.0, 1.0], [1.0, 1.0]]
    """
    given = log_start, log_transitions, log_emissions, log_end
    start, transitions, emissions, end = (
        None if own is None else jnp.asarray(own) for own in given
    )
    sizes = None if lengths is None else jnp.asarray(lengths)
    stand_ins = [
        None if own is None else np.broadcast_to(0, own.shape)
        for own in (start, transitions, emissions, sizes, end)
    ]
    checked = Scores(*stand_ins)  # This checks the shapes, which are known before the values.
    assert start is not None and transitions is not None and emissions is not None

    (n, steps, k), axes = checked.emissions.table.shape, checked.given_axes
    dtype = jnp.result_type(
        float, *(own for own in (start, transitions, emissions, end) if own is not None)
    )
    dtype = jnp.promote_types(dtype, jnp.float32)  # A total would overflow in half precision.
    totals: jax.Array = _totals(
        jnp.atleast_2d(start).astype(dtype),
        transitions.reshape(*axes, k, k).astype(dtype),
        emissions.reshape(n, steps, k).astype(dtype),
        None if end is None else jnp.atleast_2d(end).astype(dtype),
        sizes,
    )
    return totals[0] if checked.emissions.is_single else totals


@jax.custom_vjp
def _totals(*inputs: Any) -> Any:
    return _called(inputs, with_gradients=False)[0]


def _forward(*inputs: Any) -> tuple[Any, Any]:
    totals, *parts = _called(inputs, with_gradients=True)
    return totals, (parts, inputs[:4])


def _backward(saved: Any, upstream: Any) -> tuple[Any, ...]:
    def gradient(part: Any, own: Any) -> Any:
        # An impossible sequence adds nothing, even if its upstream gradient is not finite.
        weighted = jnp.where(part == 0, 0, part * upstream.reshape(-1, *(1,) * (part.ndim - 1)))
        return weighted if len(own) == len(part) else weighted.sum(0, keepdims=True)

    parts, inputs = saved
    gradients = [None if own is None else gradient(part, own) for part, own in zip(parts, inputs)]
    return *gradients, None


_totals.defvjp(_forward, _backward)


def _called(inputs: tuple[Any, ...], with_gradients: bool) -> Any:
    """Compute the log-likelihoods in a callback, and optionally each sequence's gradients."""
    _, transitions, emissions, _, _ = inputs
    n, _, k = emissions.shape
    shapes = [(n,), (n, k), (n, *transitions.shape[1:]), emissions.shape, (n, k)]
    results = [jax.ShapeDtypeStruct(shape, emissions.dtype) for shape in shapes]
    results = results if with_gradients else results[:1]
    return jax.pure_callback(
        partial(_callback, results), results, *inputs, vmap_method="expand_dims"
    )


def _callback(results: list[Any], *inputs: Any) -> list[Array]:
    """Run all the sequences of all the mapped calls as one batch."""
    arrays = [None if own is None else np.asarray(own) for own in inputs]
    leading = [own.shape[: own.ndim - n + 1] for own, n in zip(arrays, _AXES) if own is not None]
    batch = np.broadcast_shapes(*leading)

    def flat(array: Array, n_axes: int) -> Array:
        inner = array.shape[array.ndim - n_axes + 1 :]
        return np.broadcast_to(array, batch + inner).reshape(math.prod(batch), *inner)

    found = _solved(
        results, *(None if own is None else flat(own, n) for own, n in zip(arrays, _AXES))
    )
    return [
        own.astype(like.dtype, copy=False).reshape(batch + like.shape[1:])
        for own, like in zip(found, results)
    ]


def _solved(results: list[Any], *arrays: Any) -> list[Array]:
    """Compute the results for a flat batch. Bisection finds invalid sequences, which get NaN."""
    start, transitions, emissions, end, lengths = arrays
    try:
        if len(results) == 1:
            return [scores.log_likelihood(start, transitions, emissions, lengths, end)]
        totals, gamma, xi = scores.forward_backward(start, transitions, emissions, lengths, end)
        sizes = np.full(len(totals), emissions.shape[1]) if lengths is None else lengths.astype(int)
        return [totals, *with_ends(sizes, xi, gamma)]
    except ValueError:
        if len(emissions) == 1:
            return [np.full((1, *like.shape[1:]), np.nan) for like in results]
    middle = len(emissions) // 2
    halves = (
        _solved(results, *(None if own is None else own[half] for own in arrays))
        for half in (slice(middle), slice(middle, None))
    )
    return [np.concatenate(pair) for pair in zip(*halves)]
