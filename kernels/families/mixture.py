"""Mixtures of `size` Gaussians: the Gaussians' own kernels, with a state for each component.

The components' table follows the one declared here, and the sums are the components' own. Their
parameters come after the weights, and their statistics after the components' expected counts. The
`lengths` are those of `correlated` for the components, and then C, the number in each state.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from ..distributions import count_ratio, normalise
from ..machine.cpu import LANES
from ..machine.elementary import exp, log
from ..machine.jit import Callback, kernel
from ..machine.loops import Integer, Variable, span
from ..machine.simd import maximum, where
from ..machine.tracing import Vector
from . import correlated, diagonal
from .estimation import INVALID, Estimation
from .layout import Layout
from .views import Block, View, traced

TABLE = Layout(log_weights="K, C")

Kernel = Callable[[Block], None]

_SUM_TOLERANCE = 1e-9  # for the weights of one state


def _components(block: Block) -> tuple[View, Block]:
    """The log weights, and a block that has a state for each component."""
    n = block.n_states * block.size
    log_weights = block.take_table(TABLE, C=block.size).log_weights
    # The components' log-densities are turned into their posteriors in place.
    terms = block.scratch.take(block.steps, n, item=LANES)
    return log_weights, replace(block, n_states=n, likelihoods=terms, posteriors=terms)


def _shares(
    block: Block, log_weights: View, terms: View
) -> Iterator[tuple[Integer, Integer, Vector, Vector]]:
    """Replace each component's log-density in `terms` by weight * density / exp(largest).

    `largest` is the greatest log(weight * density) among the state's components. For each step and
    state, this yields the step, the state, `largest` and the sum of the new terms.
    """
    for s in span(block.steps):
        for i in span(block.n_states):
            own = terms.at_lane(i * block.size * LANES, LANES)[s]
            largest, total = Variable(block.constant(-math.inf)), block.total()
            for c in span(block.size):
                largest.set(maximum(own[c] + log_weights[i, c], largest.value))
            for c in span(block.size):
                own[c] = exp(own[c] + log_weights[i, c] - largest.value)
                total.add(own[c])
            yield s, i, largest.value, total.value


def _fill(block: Block, densities: Kernel) -> None:
    log_weights, components = _components(block)
    densities(components)
    for s, i, largest, total in _shares(block, log_weights, components.likelihoods):
        block.likelihoods[s, i] = largest + log(total)


def _count(block: Block, densities: Kernel, moments: Kernel) -> None:
    log_weights, components = _components(block)
    terms = components.likelihoods
    densities(components.branch())
    for s, i, _, total in _shares(block, log_weights, terms):
        factor = block.posteriors[s, i] / where(total > 0.0, total, 1.0)
        for c in span(i * block.size, (i + 1) * block.size):
            terms[s, c] = terms[s, c] * factor
    moments(components)


@traced
def fill_diagonal(block: Block) -> None:
    _fill(block, diagonal.densities)


@traced
def count_diagonal(block: Block) -> None:
    _count(block, diagonal.densities, diagonal.moments)


@traced
def fill_correlated(block: Block) -> None:
    _fill(block, correlated.densities)


@traced
def count_correlated(block: Block) -> None:
    _count(block, correlated.densities, correlated.moments)


@kernel
def _pack_weights(step: Estimation) -> None:
    n_components = step.lengths[4]
    for first in range(0, step.lengths[0], n_components):
        total = 0.0
        for cell in range(first, first + n_components):
            weight = step.parameters[cell]
            step.table[cell] = math.log(weight)
            total += weight if weight >= 0 else math.inf
        if not abs(total - 1) < _SUM_TOLERANCE:
            step.status = INVALID


@kernel
def _update_weights(step: Estimation) -> None:
    """Each weight is its component's share of the state's expected count, with no pseudocount."""
    weights = step.parameters[: step.lengths[0]]
    normalise(step.statistics, weights, step.fixed, 0.0, step.lengths[4], step.updated)


@kernel
def _gradient_of_weights(step: Estimation) -> None:
    for cell in range(step.lengths[0]):
        step.gradient[cell] = count_ratio(step.statistics[cell], step.parameters[cell])


@Callback
def pack_diagonal(step: Estimation) -> None:
    _pack_weights(step)
    diagonal.pack_from(step, step.lengths[0])


@Callback
def read_diagonal(step: Estimation) -> None:
    n_gaussians = step.lengths[0]
    sums = diagonal.view_sums(step.sums, K=n_gaussians, D=step.lengths[1])
    for i in range(n_gaussians):
        step.statistics[i] = sums.complete[i] + sums.partial[i]
    diagonal.read_from(step, n_gaussians)


@Callback
def update_diagonal(step: Estimation) -> None:
    _update_weights(step)
    diagonal.update_from(step, step.lengths[0])


@Callback
def gradient_diagonal(step: Estimation) -> None:
    _gradient_of_weights(step)
    diagonal.gradient_from(step, step.lengths[0])


@Callback
def pack_correlated(step: Estimation) -> None:
    _pack_weights(step)
    correlated.pack_from(step, step.lengths[0])


@Callback
def read_correlated(step: Estimation) -> None:
    n_gaussians = step.lengths[0]
    sums = correlated.view_sums(step.sums, K=n_gaussians, D=step.lengths[1], G=0, C=0, S=0)
    for i in range(n_gaussians):
        step.statistics[i] = sums.visits[i]
    correlated.read_from(step, n_gaussians)


@Callback
def update_correlated(step: Estimation) -> None:
    _update_weights(step)
    correlated.update_from(step, step.lengths[0])


@Callback
def gradient_correlated(step: Estimation) -> None:
    _gradient_of_weights(step)
    correlated.gradient_from(step, step.lengths[0])
