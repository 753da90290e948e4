"""The forward recursion, with scaling.

    alpha[0] = start * likelihoods[0]
    alpha[t] = (alpha[t - 1] @ transitions) * likelihoods[t]

It costs K^2 operations a step, or one for each non-zero. Whenever the peak of alpha strays far
from one, that step's likelihoods are scaled to bring it back. In the MAX semiring, alpha is
Viterbi's delta.
"""

from typing import Any

import numpy as np

from ..driver.tile import Tile, is_real, vector_at
from ..machine.elementary import log
from ..machine.jit import Callback, inline, kernel
from ..machine.simd import any_lane, load, maximum, splat, where
from .guard import add_magnitude, excess
from .product import links_into, product
from .semirings import (
    from_plain,
    largest,
    log_of_scale,
    panels_in,
    scale_and_sum,
    scale_for,
    times,
    to_log,
)
from .variants import (
    LOG,
    MAX,
    SCALED,
    Variant,
    load_panel,
    load_row,
    partial_peak_of,
    peak_of,
    row_of,
    spread,
    store_panel,
    store_row,
    unfolded_sum,
)


@inline
def predict(variant: Variant, tile: Tile, s: int, panel: int, held: Any) -> Any:
    """Return a panel of alpha at the block's step s, before the likelihoods multiply it.

    `held` is as in `product`. At the first step of a sequence the result is the start distribution.
    """
    before = vector_at(variant, tile, tile.alpha, s)
    predicted = product(variant, tile, links_into(variant, tile), s, panel, before, held)
    if tile.t0 + s > 0:
        return predicted
    if variant.own:
        start = load_panel(variant, tile.own_start, panel * variant.states)
    else:
        start = spread(variant, tile.job.chain.start, panel * variant.states)
    return where(load_row(variant, tile.opens, 0) > 0.0, start, predicted)


@inline
def _needs_rescaling(variant: Variant, peak: Any) -> Any:
    """Return the lanes in which alpha's peak is so far from one that it must be rescaled.

    Probabilities would otherwise underflow or overflow, and logarithms would lose precision.
    """
    reach = 128.0 if variant.semiring == LOG else 512.0
    low, high = (1e-40, 1e3) if variant.semiring == SCALED else (-reach, reach)
    return ((peak < low) & (peak > variant.zero)) | (peak > high)


@kernel
def _rescale(tile: Tile, s: int) -> None:
    """Scale alpha and the likelihoods at the block's step s so that alpha's peak is about one."""
    variant = tile.variant
    alpha = vector_at(variant, tile, tile.alpha, s + 1)
    likelihoods = vector_at(variant, tile, tile.likelihoods, s)
    peak, is_live = largest(variant, alpha, tile.rows), is_real(variant, tile, s)
    if variant.semiring != SCALED and not any_lane(_needs_rescaling(variant, peak) & is_live):
        return
    scale, held = scale_for(variant, peak), load_panel(variant, tile.alpha, s * tile.rows)
    for panel in range(panels_in(variant, tile.rows)):
        i = panel * variant.states
        likelihood = times(variant, load_panel(variant, likelihoods, i), scale)
        store_panel(variant, likelihoods, i, likelihood)
        if variant.semiring == SCALED:
            store_panel(variant, alpha, i, load_panel(variant, alpha, i) * scale)
        else:
            # An outlier's huge log-likelihood has rounded the prediction away, so alpha is
            # computed again from the rescaled likelihood.
            store_panel(variant, alpha, i, predict(variant, tile, s, panel, held) + likelihood)
    store_row(variant, tile.scales, s, scale)
    scale = where(is_live, scale, variant.one)
    gain = load_row(variant, tile.gain, 0) - log_of_scale(variant, scale)
    store_row(variant, tile.gain, 0, gain)
    if variant.semiring != SCALED:
        add_magnitude(variant, tile, excess(scale))
    store_row(
        variant, tile.largest_scale, 0, maximum(scale, load_row(variant, tile.largest_scale, 0))
    )


@Callback
def forward(tile: Tile) -> None:
    """Compute alpha for each step of the block, rescaling where needed."""
    variant, rows = tile.variant, tile.rows
    alpha, likelihoods, scales = tile.alpha, tile.likelihoods, tile.scales
    store_row(variant, tile.gain, 0, row_of(variant, 0.0))
    value = load_panel(variant, alpha, 0)
    for s in range(tile.steps):
        peak = row_of(variant, variant.zero)
        for panel in range(panels_in(variant, rows)):
            at = s * rows + panel * variant.states
            predicted = predict(variant, tile, s, panel, value)
            value = times(variant, predicted, load_panel(variant, likelihoods, at))
            store_panel(variant, alpha, at + rows, value)
            peak = maximum(partial_peak_of(variant, value), peak)
        store_row(variant, scales, s, row_of(variant, variant.one))
        if any_lane(_needs_rescaling(variant, peak_of(variant, peak))):
            _rescale(tile, s)
            value = load_panel(variant, alpha, (s + 1) * rows)


@inline
def log_divisor(variant: Variant, tile: Tile, s: int) -> Any:
    """Return the logarithm of what step s has divided alpha by; 0 past the end of a piece."""
    divisor = 0.0 - log_of_scale(variant, load_row(variant, tile.scales, s))
    if tile.job.program.is_shifted:
        divisor = divisor + load_row(variant, tile.shifts, s)
    return where(is_real(variant, tile, s), divisor, 0.0)


@Callback
def add_log_scales(tile: Tile) -> None:
    """Add the logarithms of the block's scales and shifts to `tile.log_scale`.

    The sum uses Kahan's compensation, because there may be millions of blocks.
    """
    variant = tile.variant
    before = load_row(variant, tile.log_scale, 0)
    gain = load_row(variant, tile.rounding, 0) + load_row(variant, tile.gain, 0)
    if tile.job.program.is_shifted:
        shifts = magnitude = splat(0.0)
        for s in range(tile.depth):
            shift = where(load(tile.remaining, 0) > s, load(tile.folded_shifts, s), 0.0)
            shifts, magnitude = shifts + shift, magnitude + excess(shift)
        gain = gain + unfolded_sum(variant, shifts)
        add_magnitude(variant, tile, unfolded_sum(variant, magnitude))
    after = before + gain
    store_row(variant, tile.log_scale, 0, after)
    store_row(variant, tile.rounding, 0, gain - (after - before))


@Callback
def close(tile: Tile) -> None:
    """Score the pieces, and scale `last_beta` so that posteriors add up to each piece's weight.

    The score of a piece that ends before its sequence does is the logarithm of its last alpha's
    peak, because the next piece continues from alpha divided by that peak.
    """
    variant, rows, alpha, beta = tile.variant, tile.rows, tile.last_alpha, tile.last_beta
    for i in range(0, rows, variant.states):
        joint = times(variant, load_panel(variant, alpha, i), load_panel(variant, beta, i))
        store_panel(variant, tile.last_joint, i, joint)
    scale, mass = scale_and_sum(variant, tile.last_joint, rows)
    log_mass = where(mass > 0.0, 0.0, -np.inf) if variant.semiring == MAX else log(mass)
    at_end = log_mass - log_of_scale(variant, scale)
    if variant.semiring != SCALED:
        add_magnitude(variant, tile, where(at_end > -np.inf, excess(at_end), 0.0))
    midway = to_log(variant, largest(variant, alpha, rows))
    score = where(load_row(variant, tile.closes, 0) > 0.0, at_end, midway)
    score = score + load_row(variant, tile.log_scale, 0)
    # A sum that overflowed below -1e308 has become NaN, which `maximum` turns into -inf.
    store_row(variant, tile.score, 0, maximum(score, -np.inf))

    is_trusted = load_row(variant, tile.underflowed, 0) == 0.0
    weight = where(is_trusted, load_row(variant, tile.weights, 0), 0.0)
    factor = times(variant, scale, from_plain(variant, where(mass > 0.0, weight / mass, weight)))
    store_row(variant, tile.log_beta_scale, 0, 0.0 - to_log(variant, factor))
    for i in range(0, rows, variant.states):
        store_panel(variant, beta, i, times(variant, load_panel(variant, beta, i), factor))
