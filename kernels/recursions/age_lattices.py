"""The lattices of a semi-Markov chain, reduced to the K visible states one block at a time.

These stages run only in the LOG semiring, since such a chain never mixes. Each leaves its result
in the first K rows of a step's vector in `tile.output`, so no table has a column for each age.
A panel that reaches past state K - 1 also covers other ages. Those lanes are never written out.
"""

import math
from typing import Any

from ..driver.tile import Tile, copy, fill, vector_at
from ..machine.arrays import Floats
from ..machine.elementary import exp, log
from ..machine.jit import Callback, inline
from ..machine.simd import maximum, where
from .forward import predict
from .semirings import panels_in, scale_for
from .variants import Variant, load_panel, panel_of, store_panel


@inline
def _largest_over_ages(variant: Variant, tile: Tile, vector: Floats, i: int) -> Any:
    """Return the maximum over ages, for the panel of visible states that begins at state i."""
    largest = panel_of(variant, -math.inf)
    for h in range(i, tile.job.chain.n_states, tile.n_visible):
        largest = maximum(load_panel(variant, vector, h), largest)
    return largest


@Callback
def sum_over_ages(tile: Tile) -> None:
    """Replace the output by its log-sum-exp over the ages of each state."""
    variant = tile.variant
    for s in range(tile.steps):
        logs = vector_at(variant, tile, tile.output, s)
        for i in range(0, tile.n_visible, variant.states):
            shift = scale_for(variant, _largest_over_ages(variant, tile, logs, i))
            total = panel_of(variant, 0.0)
            for h in range(i, tile.job.chain.n_states, tile.n_visible):
                total = total + exp(load_panel(variant, logs, h) + shift)
            store_panel(variant, logs, i, log(total) - shift)


@Callback
def take_log_predicted(tile: Tile) -> None:
    """Output log alpha before each step's likelihoods, up to a constant for each step."""
    variant, unused = tile.variant, panel_of(tile.variant, 0.0)
    for s in range(tile.steps):
        for panel in range(panels_in(variant, tile.rows)):
            predicted = predict(variant, tile, s, panel, unused)
            store_panel(variant, tile.output, s * tile.rows + panel * variant.states, predicted)


@Callback
def set_alpha_aside(tile: Tile) -> None:
    """Keep alpha for `average_over_ages`, and let the backward pass run without alpha's scales."""
    variant = tile.variant
    size = tile.steps * tile.rows * variant.lanes
    # The error bound is not used in log space, so its buffer is free.
    copy(vector_at(variant, tile, tile.alpha, 1), tile.error, size)
    fill(tile.scales, tile.steps * variant.lanes, variant.one)


@Callback
def average_over_ages(tile: Tile) -> None:
    """Average beta over the ages, weighted by alpha, so that alpha times beta is the posterior.

    A state whose alpha is zero at every age has no such weights, and takes the beta of age 0.
    """
    variant, k, n = tile.variant, tile.n_visible, tile.job.chain.n_states
    for s in range(tile.steps):
        alpha = vector_at(variant, tile, tile.error, s)
        beta = vector_at(variant, tile, tile.output, s)
        for i in range(0, k, variant.states):
            largest_alpha = _largest_over_ages(variant, tile, alpha, i)
            alpha_shift = scale_for(variant, largest_alpha)
            largest_joint = panel_of(variant, -math.inf)
            for h in range(i, n, k):
                log_weight = load_panel(variant, alpha, h) + alpha_shift
                largest_joint = maximum(log_weight + load_panel(variant, beta, h), largest_joint)
            joint_shift = scale_for(variant, largest_joint)
            weights = joint = panel_of(variant, 0.0)
            for h in range(i, n, k):
                log_weight = load_panel(variant, alpha, h) + alpha_shift
                weights = weights + exp(log_weight)
                joint = joint + exp(log_weight + load_panel(variant, beta, h) + joint_shift)
            average = log(joint) - log(weights) - joint_shift
            at_age_0 = load_panel(variant, beta, i)
            store_panel(variant, beta, i, where(largest_alpha > -math.inf, average, at_age_0))
