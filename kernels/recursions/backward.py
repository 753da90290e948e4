"""The backward recursion, and the posteriors of states.

    gamma[t] = alpha[t] * beta[t]
    ahead[t] = likelihoods[t] * beta[t]
    beta[t - 1] = transitions @ ahead[t]

The likelihoods have been multiplied by alpha's scales, and `forward.close` has scaled the last
beta, so in the SCALED semiring gamma needs no normalising. Beta is kept for one step only.
"""

from typing import Any

from ..driver.tile import Tile, vector_at
from ..machine.arrays import Floats
from ..machine.jit import Callback, inline
from ..machine.simd import fma, maximum, where
from .guard import add_magnitude
from .product import links_back, product
from .semirings import from_plain, panels_in, scale_and_sum, times, to_plain
from .variants import Variant, collect, load_panel, load_row, panel_of, store_panel, sum_of


@inline
def _store_gamma_and_ahead(variant: Variant, tile: Tile, s: int, panel: int, beta: Any) -> Any:
    """Given a panel of beta at step s, store gamma and ahead there, and return ahead."""
    i, t = panel * variant.states, tile.t0 + s
    if t >= tile.shortest - 1:  # beta is zero in a lane until its piece's last step
        is_last = load_row(variant, tile.last_step, 0) == t
        beta = where(is_last, load_panel(variant, tile.last_beta, i), beta)
    at = s * tile.rows + i
    gamma = times(variant, load_panel(variant, tile.alpha, at + tile.rows), beta)
    ahead = times(variant, load_panel(variant, tile.likelihoods, at), beta)
    store_panel(variant, tile.gamma, at, gamma)
    store_panel(variant, tile.ahead, at, ahead)
    return ahead


@Callback
def backward(tile: Tile) -> None:
    """Take beta from the block's last step to before its first, storing gamma and ahead."""
    variant, back = tile.variant, links_back(tile.variant, tile)
    n_panels, held = panels_in(variant, tile.rows), panel_of(variant, variant.zero)
    for panel in range(n_panels):
        beta = load_panel(variant, tile.beta, panel * variant.states)
        held = _store_gamma_and_ahead(variant, tile, tile.steps - 1, panel, beta)
    for s in range(tile.steps - 1, -1, -1):
        ahead = vector_at(variant, tile, tile.ahead, s)
        for panel in range(n_panels):
            beta = product(variant, tile, back, s, panel, ahead, held)
            if s > 0:
                held = _store_gamma_and_ahead(variant, tile, s - 1, panel, beta)
            else:
                store_panel(variant, tile.beta, panel * variant.states, beta)


@inline
def normalise(variant: Variant, tile: Tile, vector: Floats, target: Floats) -> Any:
    """Write `vector` to `target` as plain probabilities that add up to the piece's weight.

    A vector with no mass gives zeros. Returns the factor applied, in the variant's semiring.
    """
    scale, mass = scale_and_sum(variant, vector, tile.rows)
    factor = where(mass > 0.0, load_row(variant, tile.weights, 0) / mass, 0.0)
    for i in range(0, tile.rows, variant.states):
        plain = to_plain(variant, times(variant, load_panel(variant, vector, i), scale))
        store_panel(variant, target, i, plain * factor)
    return times(variant, scale, from_plain(variant, factor))


@Callback
def leave_log_space(tile: Tile) -> None:
    """Convert the block's log gamma to probabilities, and correct log ahead to match.

    Rounding errors accumulate in logarithms far from zero, so each step is normalised separately.
    """
    variant, behind = tile.variant, panel_of(tile.variant, 0.0)
    for s in range(tile.steps):
        alpha = vector_at(variant, tile, tile.alpha, s + 1)
        gamma = vector_at(variant, tile, tile.gamma, s)
        ahead = vector_at(variant, tile, tile.ahead, s)
        drift = normalise(variant, tile, gamma, gamma)
        for i in range(0, tile.rows, variant.states):
            store_panel(variant, ahead, i, load_panel(variant, ahead, i) + drift)
            posterior, lag = load_panel(variant, gamma, i), -512.0 - load_panel(variant, alpha, i)
            behind = fma(posterior, where(posterior > 0.0, maximum(lag, 0.0), 0.0), behind)
    # A state with a high posterior but a very low log alpha has lost precision, which counts
    # towards the magnitude. The total is discounted: such a lag lasts many steps, and most of their
    # rounding errors cancel.
    add_magnitude(variant, tile, sum_of(variant, behind) / 8.0)


@Callback
def count_ends(tile: Tile) -> None:
    """Add to the expected numbers of sequences that start, and that end, in each state."""
    variant, alpha, beta = tile.variant, tile.last_alpha, tile.last_beta
    if tile.t0 > 0:
        return
    opens = load_row(variant, tile.opens, 0) > 0.0
    closes = load_row(variant, tile.closes, 0) > 0.0
    for i in range(0, tile.rows, variant.states):
        first = load_panel(variant, tile.gamma, i)
        last = times(variant, load_panel(variant, alpha, i), load_panel(variant, beta, i))
        collect(variant, tile.start_counts, i, where(opens, first, 0.0))
        collect(variant, tile.end_counts, i, where(closes, to_plain(variant, last), 0.0))
