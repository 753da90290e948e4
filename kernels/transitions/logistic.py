"""Kernels for transitions that are a softmax of the covariates.

The table holds the coefficients, (K, K, 1 + C), then a centre for each covariate, then each
state's baseline: a transition whose coefficients are 0. The sums are those of a Newton step, over
the features z = [1, covariates - centres]. With n[i] the posterior of the state that a transition
leaves, and p its matrix:

    counts[i, j]                  xi[i, j]
    residuals[i, j, c]            (xi[i, j] - n[i] p[i, j]) z[c]
    couplings[i, j < l, c <= d]   n[i] p[i, j] p[i, l] z[c] z[d]

The last axis of the residuals and of the couplings is padded to a multiple of `_GROUP`.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from ..machine.arrays import Floats, rest
from ..machine.cpu import LANES
from ..machine.elementary import exp, log
from ..machine.jit import Callback, inline, kernel
from ..machine.simd import any_lane, fma, lane_sum, load, maximum, minimum, splat, store
from .protocol import TransitionBlock, cell

_CHUNK = 16  # steps whose products stay in the first-level cache
_GROUP = 3  # products that share a load of their weight
_SAFE_LOGIT = 600.0
_LARGEST_LOGIT = 1e300  # so that an overflow still leaves a distribution


@register_jitable(_nrt=False)
def padded_sizes(width: int) -> tuple[int, int]:
    """The lengths of the last axes of the residuals and of the couplings."""
    n_products = (width + 1) * (width + 2) // 2
    return (width + _GROUP) // _GROUP * _GROUP, (n_products + _GROUP - 1) // _GROUP * _GROUP


def scratch_rows(width: int) -> int:
    return (padded_sizes(width)[1] + 2) * _CHUNK


@inline
def _write_logits(block: TransitionBlock, i: int) -> Any:
    """Write the logits of the transitions out of state i, and return each lane's largest."""
    k, width, covariates, largest = block.n_states, block.width, block.covariates, splat(0.0)
    for j in range(k):
        coefficients, first = rest(block.table, (i * k + j) * (width + 1)), cell(block, 0, i, j)
        for s in range(block.steps):
            logit = splat(coefficients[0])
            for c in range(width):
                logit = fma(load(covariates, s * width + c), coefficients[np.uintp(c + 1)], logit)
            logit = minimum(logit, _LARGEST_LOGIT)
            store(block.matrices, first + s * block.stride, logit)
            largest = maximum(logit, largest)
    return largest


@inline
def _normalise_in_logs(block: TransitionBlock, i: int) -> None:
    """Apply the softmax to state i's logits, subtracting their maximum to prevent overflow."""
    k, matrices, pitch = block.n_states, block.matrices, block.to_stride
    for s in range(block.steps):
        first, largest, total = cell(block, s, i, 0), splat(0.0), splat(0.0)
        for j in range(k):
            largest = maximum(load(matrices, first + j * pitch), largest)
        for j in range(k):
            total = total + exp(load(matrices, first + j * pitch) - largest)
        log_total = log(total)
        for j in range(k):
            x = load(matrices, first + j * pitch) - largest - log_total
            store(matrices, first + j * pitch, x if block.in_logs else exp(x))


@inline
def _normalise_odds(block: TransitionBlock, i: int) -> None:
    """Apply the softmax to state i's logits, which must be too small to overflow.

    The baseline's odds are exactly 1, which saves an exponential.
    """
    k, matrices, pitch = block.n_states, block.matrices, block.to_stride
    baseline = int(block.table[k * k * (block.width + 1) + block.width + i])
    for j in range(k):
        first = cell(block, 0, i, j)
        for s in range(block.steps):
            at = first + s * block.stride
            store(matrices, at, splat(1.0) if j == baseline else exp(load(matrices, at)))
    for s in range(block.steps):
        first, total = cell(block, s, i, 0), splat(0.0)
        for j in range(k):
            total = total + load(matrices, first + j * pitch)
        factor = 1.0 / total
        for j in range(k):
            store(matrices, first + j * pitch, load(matrices, first + j * pitch) * factor)


@Callback
def fill(block: TransitionBlock) -> None:
    for i in range(block.n_states):
        is_steep = any_lane(_write_logits(block, i) > _SAFE_LOGIT)
        if is_steep or block.in_logs:
            _normalise_in_logs(block, i)
        else:
            _normalise_odds(block, i)


@inline
def _multiply_features(block: TransitionBlock, first: int, n: int, products: Floats) -> None:
    """products[p * _CHUNK + s] = z[c] z[d] at step first + s. Those with c = 0 are z itself."""
    width = block.width
    centres = rest(block.table, block.n_states**2 * (width + 1))
    for s in range(n):
        store(products, s, splat(1.0))
        for c in range(width):
            z = load(block.covariates, (first + s) * width + c) - centres[c]
            store(products, (c + 1) * _CHUNK + s, z)
        p = width + 1
        for c in range(1, width + 1):
            for d in range(c, width + 1):
                z = load(products, c * _CHUNK + s) * load(products, d * _CHUNK + s)
                store(products, p * _CHUNK + s, z)
                p += 1
        for padding in range(p, padded_sizes(width)[1]):
            store(products, padding * _CHUNK + s, splat(0.0))


@kernel
def _add_weighted(weights: Floats, products: Floats, n: int, sums: Floats, size: int) -> None:
    """Add the sum over n steps and all lanes of weights * products[p] to each sums[p]."""
    for p in range(0, size, _GROUP):
        a = b = c = splat(0.0)
        for s in range(n):
            weight, at = load(weights, s), p * _CHUNK + s
            a = fma(weight, load(products, at), a)
            b = fma(weight, load(products, at + _CHUNK), b)
            c = fma(weight, load(products, at + 2 * _CHUNK), c)
        sums[p] += lane_sum(a)
        sums[p + 1] += lane_sum(b)
        sums[p + 2] += lane_sum(c)


@inline
def _probability(block: TransitionBlock, s: int, i: int, j: int) -> Any:
    weight = load(block.matrices, cell(block, s, i, j))
    return exp(weight) if block.in_logs else weight


@Callback
def count(block: TransitionBlock) -> None:
    k, (n_features, n_products) = block.n_states, padded_sizes(block.width)
    room = LANES * _CHUNK
    leaving, weights = block.scratch, rest(block.scratch, room)
    products = rest(block.scratch, 2 * room)
    for first in range(0, block.steps, _CHUNK):
        n = min(_CHUNK, block.steps - first)
        _multiply_features(block, first, n, products)
        residuals, couplings = k * k, k * k * (1 + n_features)
        for i in range(k):
            for s in range(n):
                total = splat(0.0)
                for j in range(k):
                    total = total + load(block.xi, cell(block, first + s, i, j))
                store(leaving, s, total)
            for j in range(k):
                total = splat(0.0)
                for s in range(n):
                    xi = load(block.xi, cell(block, first + s, i, j))
                    store(weights, s, xi - load(leaving, s) * _probability(block, first + s, i, j))
                    total = total + xi
                block.sums[i * k + j] += lane_sum(total)
                _add_weighted(weights, products, n, rest(block.sums, residuals), n_features)
                residuals += n_features
                for other in range(j + 1, k):
                    for s in range(n):
                        expected = load(leaving, s) * _probability(block, first + s, i, j)
                        store(weights, s, expected * _probability(block, first + s, i, other))
                    _add_weighted(weights, products, n, rest(block.sums, couplings), n_products)
                    couplings += n_products
