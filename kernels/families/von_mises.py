"""The von Mises distribution, whose log-density is peak - concentration (1 - cos(x - mean)).

1 - cos(x - mean) is half the squared distance between two points on the unit circle. So the table,
the sums and the statistics are those of `diagonal`, for 2 D features: each angle's cosine and sine.
The mean of 1 - cos(x - mean) is called the dispersion. The `lengths` are K and D.
"""

import math
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from ..machine.arrays import Floats
from ..machine.cpu import LANES
from ..machine.elementary import exp
from ..machine.jit import Callback, Entry, kernel
from ..machine.loops import span
from ..machine.simd import floor, fma, load, splat, store
from ..machine.tracing import Vector, lanewise
from . import diagonal
from .estimation import INVALID, NEEDS_FLOOR, NEEDS_RECOUNT, NO_DATA, Estimation, after_floor
from .layout import Layout
from .special import bessel
from .views import Block, traced

_view_parameters = Layout(means="K, D", concentrations="K, D").viewer()

NARROW = 1e-6
"""A state counts as collapsed if its dispersion is under this share of the widest state's."""

_SMALL_DISPERSION = 1e-4  # Under this dispersion, a series gives the concentration to 12 digits.
_LARGEST_ANGLE = 3 * math.pi  # a bound on the means that are passed to the variance floor


def _taylor(square: Vector, first: int) -> Any:
    """The series of cos x, or with `first` 1 that of sin(x) / x, for x within pi / 2 of 0."""
    terms = [(-1) ** n / math.factorial(2 * n + first) for n in range(11)]
    return reduce(lambda total, term: fma(square, total, term), terms[::-1])


def _on_circle(block: Block) -> Block:
    """The block with each angle replaced by two features: its cosine and its sine."""
    points = block.scratch.take(block.steps, 2 * block.width, item=LANES)
    for s in span(block.steps):
        for d in span(block.width):
            x = block.features[s, d]
            half = fma(floor(fma(x, 0.5 / math.pi, 0.5)), -math.pi, 0.5 * x)
            cosine, sine = _taylor(half * half, 0), half * _taylor(half * half, 1)
            points[s, 2 * d] = fma(-2.0 * sine, sine, 1.0)
            points[s, 2 * d + 1] = 2.0 * sine * cosine
    return replace(block, width=2 * block.width, features=points)


@traced
def fill(block: Block) -> None:
    diagonal.densities(_on_circle(block))


@traced
def count(block: Block) -> None:
    diagonal.moments(_on_circle(block))


@Callback
def pack(step: Estimation) -> None:
    """Write the table of `diagonal`, for the angles' cosines and sines.

    peak = concentration - log(2 pi I0(concentration)). The cosine and the sine each get half of it.
    """
    k, width = step.lengths[0], step.lengths[1]
    given = _view_parameters(step.parameters, K=k, D=width)
    units = _view_parameters(step.units, K=k, D=width)
    table = diagonal.view_table(step.table, K=k, D=2 * width)
    for i, d in np.ndindex(k, width):
        mean, concentration = given.means[i, d], given.concentrations[i, d]
        if not (abs(mean) < math.inf and 0 <= concentration < math.inf):
            step.status = INVALID
        peak = -math.log(2 * math.pi) - bessel(concentration)[0]
        cosine, sine = 2 * d, 2 * d + 1
        table.means[i, cosine], table.means[i, sine] = math.cos(mean), math.sin(mean)
        table.curvatures[i, cosine] = table.curvatures[i, sine] = -0.5 * concentration
        table.normalisers[i, cosine] = table.normalisers[i, sine] = 0.5 * peak
        units.means[i, d] = 1 / math.sqrt(1 + concentration)
        units.concentrations[i, d] = math.sqrt(1 + concentration)
    diagonal.complete_table(step.table, step.centres, k, 2 * width)


@Callback
def read(step: Estimation) -> None:
    k, width = step.lengths[0], step.lengths[1]
    if not diagonal.centre_moments(step.table, step.sums, step.statistics, k, 2 * width):
        step.status = NEEDS_RECOUNT


@kernel
def _concentration(dispersion: float) -> float:
    """The root of 1 - I1 / I0 = dispersion, by Newton's method.

    It starts from the approximation of Banerjee, Dhillon, Ghosh and Sra (2005).
    """
    if dispersion >= 1:
        return 0.0
    if dispersion < _SMALL_DISPERSION:
        return 0.5 / dispersion + 0.25 + 0.375 * dispersion
    target = 1 - dispersion
    found = target * (2 - target * target) / (1 - target * target)
    for _ in range(4):
        ratio = bessel(found)[1]
        found += (target - ratio) / (1 - ratio * (ratio + 1 / found))
    return found


@kernel
def _total_dispersion(found: Any, i: int, d: int, mean: float) -> float:
    """The sum of 1 - cos(x - mean) over state i's observations of column d."""
    cosine, sine = 2 * d, 2 * d + 1
    dx, dy = found.means[i, cosine] - math.cos(mean), found.means[i, sine] - math.sin(mean)
    scatter = found.scatter[i, cosine] + found.scatter[i, sine]
    return 0.5 * (scatter + found.counts[i, cosine] * (dx * dx + dy * dy))


@Callback
def update(step: Estimation) -> None:
    """Set each mean to the data's mean direction, and fit the concentration to the dispersion.

    The dispersion is taken about the new mean. It is written to `spreads` even if the concentration
    is fixed.
    """
    k, width = step.lengths[0], step.lengths[1]
    old = _view_parameters(step.parameters, K=k, D=width)
    new = _view_parameters(step.updated, K=k, D=width)
    fixed = _view_parameters(step.fixed, K=k, D=width)
    found = diagonal.view_moments(step.statistics, K=k, D=2 * width)
    for d in range(width):
        cosine, sine, narrowest, widest = 2 * d, 2 * d + 1, math.inf, 0.0
        for i in range(k):
            mean, concentration = old.means[i, d], old.concentrations[i, d]
            cell, count = i * width + d, found.counts[i, cosine]
            dispersion = before = bessel(concentration)[2]
            if count > NO_DATA:
                x, y = found.means[i, cosine], found.means[i, sine]
                mean = mean if fixed.means[i, d] else math.atan2(y, x)
                dispersion = _total_dispersion(found, i, d, mean) / count
            step.spreads[cell] = dispersion
            if count > NO_DATA and not fixed.concentrations[i, d]:
                held = after_floor(step, cell, dispersion, before, _LARGEST_ANGLE)
                concentration = concentration if held == before else _concentration(held)
                narrowest = min(narrowest, dispersion)
            new.means[i, d], new.concentrations[i, d] = mean, concentration
            widest = max(widest, dispersion if count > 1 else 0.0)
        if narrowest < NARROW * widest and widest > NARROW and len(step.floored) == 0:
            step.status = NEEDS_FLOOR


@Callback
def gradient(step: Estimation) -> None:
    k, width = step.lengths[0], step.lengths[1]
    given = _view_parameters(step.parameters, K=k, D=width)
    by = _view_parameters(step.gradient, K=k, D=width)
    found = diagonal.view_moments(step.statistics, K=k, D=2 * width)
    for i, d in np.ndindex(k, width):
        mean, concentration = given.means[i, d], given.concentrations[i, d]
        count, x, y = found.counts[i, 2 * d], found.means[i, 2 * d], found.means[i, 2 * d + 1]
        by.means[i, d] = count * concentration * (y * math.cos(mean) - x * math.sin(mean))
        expected = count * bessel(concentration)[2]
        by.concentrations[i, d] = expected - _total_dispersion(found, i, d, mean)


@lanewise
def _sine(x: Any) -> Any:
    return x * _taylor(x * x, 1)


@Entry
def arc_sums(
    firsts: Floats, widths: Floats, rates: Floats, nodes: Floats, weights: Floats, out: Floats
) -> None:
    """Sum weight * exp(-rate * sin(t / 2)^2) over the points t = first + width * node.

    Each t lies from 0 to pi. The arrays other than `nodes` and `weights` have whole rows of lanes.
    """
    for row in range(len(out) // LANES):
        total = splat(0.0)
        for n in range(len(nodes)):
            sine = _sine(0.5 * fma(load(widths, row), nodes[n], load(firsts, row)))
            total = fma(exp(0.0 - load(rates, row) * sine * sine), weights[n], total)
        store(out, row, total)
