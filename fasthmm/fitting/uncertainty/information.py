"""The observed information, measured along directions that suit the problem.

Differences along the coordinates lose the information when those are strongly correlated or have
unknown units. So the step along each direction is scaled until it is a known fraction of a
standard error, and a direction that is nearly collinear with others is replaced by its residual on
them. The result then does not depend on the origins, units or correlation of the inputs.

The *curvature* of a step s is s' I s, where I is the information. It is the square of the step's
length in standard errors. A direction is *undetermined* if no step along it has a positive
curvature that grows as the square of the step: the objective is flat there, or has no maximum.
"""

from typing import NamedTuple

import numpy as np

from ...data.checks import Array
from .chart import LocalCoordinates

# The lengths of steps, in standard errors.
_WITH_GRADIENT = 1e-3
_WITHOUT_GRADIENT = 1e-2
_ACROSS_KINKS = 2.0

_TOLERANCE, _TOLERANCE_ACROSS_KINKS = 30.0, 1.5  # the factor by which a curvature may miss its aim
_MOST_GROWTH = 1e3  # of a step, from one trial to the next
_MOST_TRIALS, _MOST_ROUNDS = 50, 16

_MOST_INFLATION = 1e10
"""Correlation with other parameters may inflate a standard error by at most this factor. Beyond it,
rounding errors dominate."""

_LEAST_SHARE, _LEAST_SHARE_ACROSS_KINKS = 1e-2, 0.3
"""A direction is replaced if less than this share of its curvature is left, given the others."""


class Information(NamedTuple):
    """Rows of `determined` and of `undetermined` are steps. Together they span the coordinates."""

    determined: Array
    root: Array
    """R, such that R R' is the covariance of the estimates in multiples of the determined steps."""
    undetermined: Array
    lengths: Array
    """For each undetermined step, the most standard errors by which it can move anything that is
    determined."""
    gain: float
    """What a Newton step would add to the objective. It is 0 where there are kinks."""


class _Trial(NamedTuple):
    """Some steps, each with what was measured on both sides of the maximum."""

    steps: Array
    curvatures: Array
    """inf where the step leads to an invalid model."""
    slopes: Array
    """The gradient at the centre, times the step."""
    products: Array
    """The information times the step, in the coordinates that have a gradient."""

    @classmethod
    def like(cls, steps: Array) -> "_Trial":
        n = len(steps)
        return cls(np.zeros(steps.shape), np.zeros(n), np.zeros(n), np.zeros(steps.shape))

    def put(self, rows: Array, other: "_Trial") -> None:
        for own, new in zip(self, other):
            own[rows] = new

    def take(self, rows: Array) -> "_Trial":
        return _Trial(*(own[rows] for own in self))


def observed_information(chart: LocalCoordinates) -> Information:
    """Measure the information at the chart's origin, and find the undetermined directions."""
    n = len(chart.origin)
    steps = np.diag(_aims(chart, np.eye(n)) * chart.spreads / np.sqrt(np.maximum(chart.counts, 1)))
    trial, is_determined, has_kinks = _examine(chart, steps, _first_limits(chart), may_trust=True)
    # A redundant column may differ from the others by rounding errors, which carry no information.
    is_determined &= ~chart.is_redundant
    # The calibration may have shortened an undetermined step until it changes nothing.
    trial.steps[~is_determined] = np.maximum(trial.steps, steps)[~is_determined]
    sizes = trial.steps.diagonal()
    limits = np.where(chart.has_units, _MOST_INFLATION * sizes, np.maximum(chart.spreads, sizes))
    matrix, is_new = np.zeros((n, n)), is_determined.copy()

    for rounds_left in reversed(range(_MOST_ROUNDS)):
        _fill(matrix, chart, trial, is_determined, is_new)
        kept, dependent = _split(matrix, np.flatnonzero(is_determined), has_kinks)
        if not len(dependent):
            break
        slopes = np.linalg.solve(matrix[np.ix_(kept, kept)], matrix[np.ix_(kept, dependent)])
        residuals = trial.steps[dependent] - slopes.T @ trial.steps[kept]
        found, is_determined[dependent], has_kinks[dependent] = _examine(chart, residuals, limits)
        trial.put(dependent, found)
        is_determined[dependent] &= rounds_left > 0
        is_new[:] = False
        is_new[dependent] = is_determined[dependent]

    root = np.linalg.inv(np.linalg.cholesky(matrix[np.ix_(kept, kept)]).T)
    gain = 0.0 if has_kinks.any() else float(((trial.slopes[kept] @ root) ** 2).sum() / 2)
    # A step across kinks is shortened, so that the parameters are linear along it.
    factors = np.where(has_kinks, _WITH_GRADIENT, 1.0)[kept, None]
    undetermined = trial.take(~is_determined)
    measured = np.sqrt(abs(np.nan_to_num(undetermined.curvatures, posinf=0.0)))
    lengths = np.maximum(measured, _aims(chart, undetermined.steps))
    return Information(
        factors * trial.steps[kept], root / factors, undetermined.steps, lengths, gain
    )


def _is_within(steps: Array, chosen: Array) -> Array:
    """Which steps move only the chosen coordinates."""
    return np.asarray(~steps[:, ~chosen].any(1))


def _aims(chart: LocalCoordinates, steps: Array) -> Array:
    """How long each step should be, in standard errors."""
    above_rounding = np.sqrt(1e-11 * abs(chart.objective))
    without_gradient = min(max(_WITHOUT_GRADIENT, above_rounding), 1.0)
    return np.where(_is_within(steps, chart.has_gradient), _WITH_GRADIENT, without_gradient)


def _first_limits(chart: LocalCoordinates) -> Array:
    """How far a step along one coordinate may go, before the objective counts as flat there.

    For a coordinate with no unit, such as a logarithm, that is a standard error of about 30 times
    what one observation would give. The units of a user's parameter may be anything.
    """
    unitless = 6 * _aims(chart, np.eye(len(chart.origin)))
    with_units = np.where(chart.is_compiled, 1e4, 1e30)
    return chart.spreads * np.where(chart.has_units & (chart.counts > 1e-6), with_units, unitless)


def _examine(
    chart: LocalCoordinates, steps: Array, limits: Array, may_trust: bool = False
) -> tuple[_Trial, Array, Array]:
    """Calibrate the steps, and return them with masks of those that are determined or cross kinks.

    With `may_trust`, a built-in parameter whose curvature is as expected needs no further check.
    """
    aims = _aims(chart, steps) ** 2
    trial = _calibrate(chart, steps, aims, _TOLERANCE, limits)
    has_curvature = abs(trial.curvatures) >= aims / _TOLERANCE
    is_determined = has_curvature & (trial.curvatures > 0) & (trial.curvatures < np.inf)
    is_compiled = _is_within(steps, chart.is_compiled)
    growth = abs(trial.steps).sum(1) / abs(steps).sum(1)
    is_trusted = may_trust & is_compiled & (trial.curvatures >= growth**2 * aims / _TOLERANCE)

    doubtful = np.flatnonzero(is_determined & ~is_trusted)
    is_determined[doubtful] = _is_quadratic(chart, trial.take(doubtful))
    rough = np.flatnonzero(has_curvature & ~is_determined & ~is_compiled)
    smooth = np.flatnonzero(is_determined & ~is_trusted)
    is_determined[smooth] = ~_keeps_rising(chart, trial.take(smooth))

    # The log-likelihood of a density with a kink, such as Laplace's, consists of many short pieces.
    # It approximates the parabola that gives the standard error only over a long step.
    wide_aims = np.full(len(rough), _ACROSS_KINKS**2)
    wide_limits = np.maximum(limits, chart.spreads)
    wide = _calibrate(chart, trial.steps[rough], wide_aims, _TOLERANCE_ACROSS_KINKS, wide_limits)
    is_parabola = (wide_aims / 4 < wide.curvatures) & (wide.curvatures < 4 * wide_aims)
    is_parabola &= _parabola_ratio(chart, wide, 1 / 2) > 1 / 2  # it is 1/4 along a curved ridge
    has_kinks = np.zeros(len(steps), bool)
    has_kinks[rough[is_parabola]] = True
    trial.put(rough[is_parabola], wide.take(is_parabola))
    return trial, is_determined | has_kinks, has_kinks


@np.errstate(all="ignore")
def _measure(chart: LocalCoordinates, steps: Array) -> _Trial:
    """The curvature and slope of each step, by central differences."""
    if not (n := len(steps)):
        return _Trial.like(steps)
    objectives, gradients = chart.evaluate(np.vstack([steps, -steps]))
    products = (gradients[n:] - gradients[:n]) / 2
    has_gradient = _is_within(steps, chart.has_gradient)
    curvatures = np.where(
        has_gradient,
        (products * steps).sum(1),
        2 * chart.objective - objectives[:n] - objectives[n:],
    )
    is_valid = np.isfinite(curvatures) & np.isfinite(products).all(1)
    # A step with a gradient is so short that rounding can exceed the change in the objective.
    slopes = np.where(
        has_gradient,
        ((gradients[:n] + gradients[n:]) * steps).sum(1) / 2,
        (objectives[:n] - objectives[n:]) / 2,
    )
    return _Trial(steps, np.where(is_valid, curvatures, np.inf), slopes, products)


@np.errstate(all="ignore")
def _parabola_ratio(chart: LocalCoordinates, trial: _Trial, fraction: float) -> Array:
    """The curvature of this fraction of each step, divided by its value on a parabola."""
    return _measure(chart, fraction * trial.steps).curvatures / (fraction**2 * trial.curvatures)


def _is_quadratic(chart: LocalCoordinates, trial: _Trial) -> Array:
    """Whether the objective is a parabola along each step.

    Two fractions of the step are tried, as a kink inside it may give the right ratio at one.
    """
    ratios = np.array([_parabola_ratio(chart, trial, share) for share in (1 / 2, 1 / 4)])
    return np.asarray((abs(ratios - 1) < 0.02).all(0))


def _keeps_rising(chart: LocalCoordinates, trial: _Trial) -> Array:
    """Along which steps the maximum lies at infinity, although the fit has stopped.

    The objective is then still higher at four times the Newton step, where a parabola would be
    lower.
    """
    newton_steps = trial.slopes / trial.curvatures
    gains = trial.slopes * newton_steps / 2
    # A short Newton step lies where the parabola is known. A large gain means an unfinished fit.
    rows = np.flatnonzero((abs(newton_steps) > 1 / 4) & (gains < 1 / 2))
    is_rising = np.zeros(len(gains), bool)
    if len(rows):
        objectives, _ = chart.evaluate(4 * newton_steps[rows, None] * trial.steps[rows])
        rounding = 1e-14 * abs(chart.objective)
        is_rising[rows] = objectives > chart.objective + gains[rows] / 2 + rounding
    return is_rising


@np.errstate(all="ignore")
def _calibrate(
    chart: LocalCoordinates, directions: Array, aims: Array, tolerance: float, limits: Array
) -> _Trial:
    """Multiples of the directions whose curvatures are near `aims`, as far as `limits` allow."""
    n, sizes = len(directions), abs(directions)
    least = (64 * np.spacing(abs(chart.origin)) / sizes).min(1, initial=np.inf)
    most = np.maximum((limits / sizes).min(1, initial=np.inf), least)
    too_short, too_long, factors = np.zeros(n), np.full(n, np.inf), np.clip(1.0, least, most)
    found, rows = _Trial.like(directions), np.arange(n)
    for _ in range(_MOST_TRIALS):
        # Each quarter of the step must be exact in floating point, beside a large origin.
        quarters = (chart.origin + factors[rows, None] * directions[rows] / 4) - chart.origin
        found.put(rows, _measure(chart, 4 * quarters))
        ratios = abs(found.curvatures) / aims
        is_short = (ratios < 1 / tolerance) & (factors < most)
        is_long = (ratios > tolerance) & (factors > least)
        too_short = np.where(is_short, factors, too_short)
        too_long = np.where(is_long, factors, too_long)
        rows = np.flatnonzero((is_short | is_long) & (too_long > 1.05 * too_short))
        if not len(rows):
            break
        growth = np.where(ratios < np.inf, np.minimum(ratios**-0.5, _MOST_GROWTH), 1 / _MOST_GROWTH)
        middles = np.sqrt(too_short) * np.sqrt(too_long)
        proposals = np.where((middles > 0) & (middles < np.inf), middles, factors * growth)
        factors[rows] = np.clip(proposals, least, most)[rows]
    return found


def _fill(
    matrix: Array, chart: LocalCoordinates, trial: _Trial, is_used: Array, is_new: Array
) -> None:
    """Enter a' I b in the matrix, for each new step a and each step b that is in use."""
    used, new = np.flatnonzero(is_used), np.flatnonzero(is_new)
    has_gradient = _is_within(trial.steps, chart.has_gradient)
    # (I a)' b estimates a' I b if every coordinate of b has a gradient, and so does (I b)' a if
    # those of a have. Where both exist, the longer step's product gets more weight, as rounding
    # disturbs it less.
    of_new = trial.curvatures[new, None] * has_gradient[used]
    of_used = trial.curvatures[used] * has_gradient[new, None]
    totals = of_new * (trial.products[new] @ trial.steps[used].T)
    totals += of_used * (trial.steps[new] @ trial.products[used].T)
    weights = of_new + of_used
    matrix[np.ix_(new, used)] = totals / np.where(weights > 0, weights, 1.0)
    matrix[np.ix_(used, new)] = matrix[np.ix_(new, used)].T

    is_lacking = (weights == 0) & (~is_new[used] | (used < new[:, None]))
    rows, columns = np.nonzero(is_lacking)
    first, second = new[rows], used[columns]
    matrix[first, second] = matrix[second, first] = _couplings(chart, trial, first, second)
    matrix[new, new] = trial.curvatures[new]


@np.errstate(all="ignore")
def _couplings(chart: LocalCoordinates, trial: _Trial, first: Array, second: Array) -> Array:
    """a' I b for these pairs of steps, from the curvatures of a + b and of a - b."""
    falls = chart.objective - chart.at_corners(trial.steps, np.column_stack([first, second]))
    of_sums, of_differences = falls[:, 0] + falls[:, 3], falls[:, 1] + falls[:, 2]
    # The factor is 1/4 on a parabola. In this form, parallel steps that cross kinks stay parallel.
    factors = (trial.curvatures[first] + trial.curvatures[second]) / (of_sums + of_differences) / 2
    couplings = factors * (of_sums - of_differences)
    return np.where(np.isfinite(couplings), couplings, 0.0)


def _split(matrix: Array, used: Array, has_kinks: Array) -> tuple[Array, Array]:
    """The steps that are sufficiently independent, and the others, by pivoted Cholesky."""
    from scipy.linalg.lapack import dpstrf

    if not len(used):
        return used, used
    shares = np.where(has_kinks[used], _LEAST_SHARE_ACROSS_KINKS, _LEAST_SHARE)
    scales = np.sqrt(shares * matrix[used, used])
    _, pivots, rank, _ = dpstrf(matrix[np.ix_(used, used)] / scales / scales[:, None], tol=1.0)
    return used[pivots[:rank] - 1], used[pivots[rank:] - 1]
