"""Formatting numbers and tables, with only as many digits as are accurate."""

import math
from collections.abc import Sequence

from ..inference import Model
from .mstep import MStep


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """The rows as lines, with the first column at the left and the others at the right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join("  ".join(cells).rstrip() for cells in lines)


def log_likelihood_text(value: float, n_observations: float) -> str:
    """The value as text, with only the decimals that a default fit determines.

    Such a fit ends within about 1e-7 per observation of the maximum.
    """
    decimals = 3 if not n_observations > 1e4 else max(math.floor(7 - math.log10(n_observations)), 0)
    return f"{value:,.{decimals}f}"


def rounded_like(error: float, digits: int, values: Sequence[float]) -> list[str]:
    """The values, rounded to the decimal place at which `error` has `digits` significant digits."""
    place = math.floor(math.log10(error)) + 1 - digits
    if -8 <= place <= 0:
        return [f"{value:.{-place}f}" for value in values]
    sizes = (
        math.floor(math.log10(abs(own))) if 0 < abs(own) < math.inf else place for own in values
    )
    return [f"{own:.{min(max(size - place, 0), 15)}e}" for own, size in zip(values, sizes)]


def prior_notes(model: Model, m_step: MStep) -> list[str]:
    """The lines that name the fit's priors. There are none for a maximum-likelihood fit."""
    priors, advice = [f"a pseudocount of {m_step.pseudocount:g}"] * (m_step.pseudocount > 0), []
    priors += [f"pseudocounts on {name}" for name in m_step.entries.pseudocount.arrays]
    priors += [f"a normal prior on {name}" for name in m_step.entries.prior_sds.arrays]
    n_free = 0 if "start" in m_step.frozen else model.start.n_parameters
    if n_free and m_step.start_pseudocount(model) > m_step.pseudocount:
        removal = "to remove that pseudocount" if priors else "for pure maximum likelihood"
        advice = [f'Pass start="free" {removal}.']
        priors.append(f"a pseudocount of 1/{n_free + 1} on the initial distribution")
    if not priors:
        return []
    return [f"The estimates include a prior: {' and '.join(priors)}.", *advice]
