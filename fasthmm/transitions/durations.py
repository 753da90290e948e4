"""Semi-Markov chains whose dwell time is 1 plus a count from a parametric family.

The hazard is constant from `max_duration` on, so the model's mean differs from the family's. The
parameter `means` is the model's mean dwell time. The mean of the family's count, called the *count
mean*, is computed from it by root finding.
"""

from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..data.checks import Array, numbers, read_only, require
from ..data.schema import Headers
from ..engine.markov import logarithm
from ..parameters import Parameter, Parametric
from ..parameters.checks import parameter
from ..parameters.ranges import Bounded, Positive
from .hazards import log_extra_steps, log_hazards
from .line_search import Line
from .semi_markov import JUMPS, MAX_DURATION, SemiMarkov, Tallies, checked_jumps, checked_request

_USUAL_AGES = 100
# The finite difference, in a parameter's logarithm, for numerical derivatives.
_DIFFERENCE = 1e-5
# The limit on one M-step's change in a parameter's logarithm.
_LONGEST_STEP = 3.0
_LEAST, _MOST = 1e-10, 1e10  # Beyond these limits, a parameter affects only rounding errors.
_MOST_SECANT_STEPS = 100
_NEGLIGIBLE_SHARE = 1e-5  # This is a fraction of a state's dwell times.
_NEGLIGIBLE_BIAS = 1e-4  # This is the relative effect of the geometric tail on a mean.


class _MeanDwellTime(Bounded):
    """A positive range with `low=1`, which also allows the infinite mean of an absorbing state."""

    def __init__(self) -> None:
        super().__init__(Positive(), 1.0, np.inf)

    def checked(self, name: str, value: object, axes: str) -> Array:
        array = numbers(name, value).astype(np.float64)
        parameter(name, np.minimum(array, _MOST), axes)
        require(name, array, array >= 1, "1 or more, because a dwell time includes its first step")
        return read_only(array)

    def room(self, values: Array) -> Array:
        # The M-step works on log(means - 1), so it approaches 1 but never reaches it.
        return np.minimum(values, _MOST) - 1

    def interval(self, values: Array, margins: Array) -> tuple[Array, Array]:
        low, high = self.whole.interval(values - 1, margins)
        return 1 + low, 1 + high


_MEANS = Parameter("K", "positive")
_MEANS.range = _MeanDwellTime()


class ParametricDurations(SemiMarkov):
    """The base class of semi-Markov transitions with parametric dwell times.

    A subclass declares its parameters, beginning with `jumps` and `means`, and defines `_terms`.

    The argument `max_duration` is the value that the user requested. If it is None, a fit chooses
    the value from the data. The argument `n_ages` is the number of ages that this instance has, and
    it becomes the attribute `max_duration`.
    """

    settings = ("max_duration", "n_ages")
    n_ages: int

    def __init__(self, jumps: Any, *values: object, **named: object) -> None:
        vars(self).update(max_duration=None, n_ages=None)
        Parametric.__init__(self, checked_jumps(jumps), *values, **named)
        self._requested = checked_request(self.max_duration)
        cure = "finite. To make a state absorbing, put 1 on the diagonal of jumps"
        require("means", self.means, np.isfinite(self.means) | self._is_absorbing, cure)

        is_sized = bool(self.n_ages or self._requested)
        self._tabulate(self.n_ages or self._requested or _USUAL_AGES)
        while not is_sized and self._has_biased_tail().any() and self.n_ages < MAX_DURATION:
            self._tabulate(min(2 * self.n_ages, MAX_DURATION))

        # If no count mean gives the requested mean, `means` reports the model's actual mean.
        model_means = self._means_from_hazards()
        self.means = read_only(
            np.where(np.isclose(model_means, self.means, 1e-7, 0), self.means, model_means)
        )

    @classmethod
    def _starting_from(cls, jumps: Array, means: Array, max_duration: int | None) -> Self:
        """Return starting values with these means, and with every other parameter at 1.

        A negative binomial distribution with a size of 1 is geometric.
        """
        others = [np.ones(len(means))] * (len(cls.parameters) - 2)
        n_ages = min(max_duration or _USUAL_AGES, _USUAL_AGES)
        return cls(jumps, np.maximum(means, 1.1), *others, max_duration, n_ages)

    @classmethod
    def _from_count_means(cls, jumps: Any, values: list[Any], max_duration: int) -> Self:
        """Build the transitions from the family's own parameters, `values`, count means first."""
        log_table = cls._log_table(np.log(np.column_stack(values)), max_duration)
        means = 1 + np.exp(log_extra_steps(*log_hazards(log_table)).clip(max=np.log(_MOST)))
        return cls(jumps, means, *values[1:], max_duration)

    def _arguments(self) -> dict[str, Any]:
        return Parametric._arguments(self) | {"max_duration": self._requested}

    @classmethod
    def _from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        return cls(**arguments)

    def _on_bounds(self) -> dict[str, Array]:
        """Also mark the parameters of absorbing states, which have no dwell time to estimate."""
        return super()._on_bounds() | dict.fromkeys(self._names, self._is_absorbing)

    def _entry_name(self, name: str, index: tuple[int, ...], headers: Headers) -> str | None:
        return {"means": "mean dwell time", "sizes": "size of the dwell time"}.get(name)

    # The table of durations

    @staticmethod
    def _terms(counts: Array, *values: Array) -> tuple[Array, Array, Array]:
        """Return the terms from which the count's distribution is tabulated.

        They are log P(0), the ratio P(n + 1) / P(n) for each n in `counts`, and the probability of
        a count above all of `counts`.
        """
        raise NotImplementedError

    @property
    def _names(self) -> list[str]:
        return list(self.parameters)[1:]

    def _log_parameters(self) -> Array:
        """Return log(means - 1) and the logarithms of the other parameters, (K, P).

        The M-step and the table use these coordinates. The optimiser uses the declared ranges.
        """
        others = (getattr(self, name) for name in self._names[1:])
        return np.log(np.column_stack([(self.means - 1).clip(_LEAST, _MOST), *others]))

    @classmethod
    def _log_table(cls, log_values: Array, n_ages: int) -> Array:
        """Return the log of the table of durations, (..., D + 1).

        `log_values`, (..., P), holds the logarithms of the family's own parameters.
        """
        values = np.moveaxis(np.exp(log_values).clip(_LEAST, _MOST), -1, 0)[..., None]
        first, ratios, tail = cls._terms(np.arange(n_ages), *values)
        logs = np.cumsum(np.concatenate([first, np.log(ratios)], -1), -1)
        # A tail that underflows decreases so fast that a geometric series approximates it well.
        steep = logs[..., -1:] - np.log1p(-np.minimum(ratios[..., -1:], 0.999))
        logs[..., -1:] = np.where(tail > 1e-290, logarithm(tail), steep)
        return logs

    def _tabulate(self, n_ages: int) -> None:
        """Find the count means that give the model its `means`, and store their table of durations.

        The method is the secant method within a bracket, applied to all states at once. If a
        state's tail is negligible, the first trial point is already the root.
        """
        log_values = self._log_parameters()
        targets, tolerance = log_values[:, 0].copy(), 1e-14 * (100 + n_ages)
        low, high = np.full(self.n_states, np.log(_LEAST)), np.full(self.n_states, np.log(_MOST))
        points, earlier = targets, None
        for _ in range(_MOST_SECANT_STEPS):
            log_values[:, 0] = points
            logs = self._log_table(log_values, n_ages)
            misses = log_extra_steps(*log_hazards(logs)) - targets
            is_found = (abs(misses) < tolerance) | (high - low < 1e-13) | self._is_absorbing
            if is_found.all():
                break
            low, high = np.where(misses < 0, points, low), np.where(misses > 0, points, high)
            with np.errstate(divide="ignore", invalid="ignore"):
                slopes = 1.0 if earlier is None else (misses - earlier[1]) / (points - earlier[0])
                trials = points - misses / slopes
            trials = np.where((low < trials) & (trials < high), trials, (low + high) / 2)
            earlier = points, misses
            points = np.where(is_found, points, trials)
        self.n_ages, self._log_values = n_ages, log_values
        self._set_table(self.jumps, np.exp(logs), logs)

    # Choosing the number of ages from the data

    def _has_biased_tail(self) -> Array:
        """Return a mask of the states whose mean the geometric tail has noticeably changed."""
        biases = abs(self._log_values[:, 0] - self._log_parameters()[:, 0])
        return biases > _NEGLIGIBLE_BIAS

    def _needs_more_ages(self, statistics: Tallies) -> Array:
        # Sequences may be shorter than the dwell times. Ages far beyond any that the data reaches
        # would only slow the fit.
        is_near = self._shares_outlasting(statistics, self.n_ages // 8 + 1) > _NEGLIGIBLE_SHARE
        is_outlasted = self._shares_outlasting(statistics, self.n_ages) > _NEGLIGIBLE_SHARE
        return is_outlasted | (is_near & self._has_biased_tail())

    def _with_ages(self, n_ages: int, statistics: Tallies, frozen: Collection[str]) -> Self:
        # If many dwell times were in the tail, their dispersion is poorly estimated, so it is reset
        # to a large value. EM can narrow a distribution that is too wide, but under one that is too
        # narrow it infers spurious transitions.
        is_unsure = self._has_large_tail(statistics)
        free = (name for name in self._names[1:] if name not in frozen)
        wide = {name: np.where(is_unsure, 1.0, getattr(self, name)) for name in free}
        other = self._from_arguments(self._arguments() | wide | {"n_ages": n_ages})
        return other._with_fixed(self._fixed_entries)

    def _with_final_ages(self) -> Self | None:
        return None  # The parameters' shapes do not depend on the ages, so these may grow later.

    # The M-step

    def _jacobian(self) -> Array:
        """Return d(log-odds of each hazard) / d(`_log_parameters`), with the shape (K, P, D)."""
        shifts = _DIFFERENCE * np.eye(len(self._names))
        points = self._log_values[:, None] + np.stack([shifts, -shifts])[:, None]
        leaving, staying = log_hazards(self._log_table(points, self.n_ages))
        odds = np.subtract(*(leaving - staying)) / (2 * _DIFFERENCE)
        extra = np.subtract(*log_extra_steps(leaving, staying)) / (2 * _DIFFERENCE)
        # `odds` and `extra` are derivatives with respect to the family's own parameters. To keep
        # `means` constant while another parameter changes, the count mean must change too.
        by_means = odds[:, :1] / np.maximum(extra[:, :1, None], _LEAST)
        return np.concatenate([by_means, odds[:, 1:] - extra[:, 1:, None] * by_means], 1)

    def _better_durations(self, slopes: Array, exposures: Array, frozen: Collection[str]) -> Line:
        """Return the line of a Fisher scoring step, with a ridge that keeps the step short."""
        is_free = np.array([name not in frozen for name in self._names])
        jacobian = self._jacobian() * is_free[:, None]
        variances = exposures * np.exp(self._log_leaving + self._log_staying)
        gradient = jacobian @ slopes[:, :, None]
        information = (jacobian * variances[:, None]) @ jacobian.swapaxes(1, 2)
        ridge = abs(gradient) / _LONGEST_STEP + 1e-12 * (1 + information)
        step = np.linalg.solve(information + ridge * np.eye(len(is_free)), gradient)[:, :, 0]

        def line(length: float) -> dict[str, Array]:
            logs = (self._log_parameters() + length * step).clip(np.log(_LEAST), np.log(_MOST))
            values = dict(zip(self._names, np.exp(logs).T))
            values["means"] = 1 + values["means"]
            return {name: own for name, own in values.items() if name not in frozen}

        return line

    def _durations_gradient(self, slopes: Array) -> dict[str, Array]:
        by_logs = (self._jacobian() @ slopes[:, :, None])[:, :, 0]
        return dict(zip(self._names, (by_logs / np.exp(self._log_parameters())).T))


class PoissonDurations(ParametricDurations):
    """Semi-Markov transitions with shifted Poisson dwell times.

    The dwell time (sojourn time) in state i is 1 + n steps, where n ~ Poisson(m[i]). From
    `max_duration` steps on, the hazard is constant. m[i] is chosen so that the mean dwell time,
    including that geometric tail, equals `means[i]`.

    `fh.fit(..., transitions=fh.SemiMarkov, durations="poisson")` estimates this kind.

    Attributes
    ----------
    jumps, durations : as in `fh.SemiMarkov`
    means : (K,), the mean dwell time of each state, in steps
    max_duration, n_ages : two names for the number of steps after which the hazard is constant

    Examples
    --------
    >>> PoissonDurations([[0, 1], [1, 0]], means=[2, 5]).durations[0, :3].round(3)
    array([0.368, 0.368, 0.184])
    """

    parameters = JUMPS | {"means": _MEANS}

    @staticmethod
    def _terms(counts: Array, *values: Array) -> tuple[Array, Array, Array]:
        from scipy.special import gammainc

        (means,) = values
        return -means, means / (counts + 1), gammainc(len(counts), means)


class NegativeBinomialDurations(ParametricDurations):
    """Semi-Markov transitions with shifted negative binomial dwell times.

    The dwell time (sojourn time) in state i is 1 + n steps, where n is negative binomial with

        E[n] = m[i],    Var[n] = m[i] + m[i]^2 / sizes[i]

    From `max_duration` steps on, the hazard is constant. m[i] is chosen so that the mean dwell
    time, including that geometric tail, equals `means[i]`.

    `fh.fit(..., transitions=fh.SemiMarkov)` estimates this kind by default.

    Attributes
    ----------
    jumps, durations : as in `fh.SemiMarkov`
    means : (K,), the mean dwell time of each state, in steps
    sizes : (K,), the size (dispersion) parameter of each state. A size of 1 gives a geometric
        distribution, and a large size gives nearly a Poisson distribution
    max_duration, n_ages : two names for the number of steps after which the hazard is constant

    Examples
    --------
    >>> kind = NegativeBinomialDurations([[0, 1], [1, 0]], means=[2, 5], sizes=[1, 3])
    >>> kind.durations[0, :3]
    array([0.5  , 0.25 , 0.125])
    """

    parameters = PoissonDurations.parameters | {"sizes": Parameter("K", "positive")}
    sizes: Array

    @staticmethod
    def _terms(counts: Array, *values: Array) -> tuple[Array, Array, Array]:
        from scipy.special import betainc

        means, sizes = values
        share = means / (means + sizes)
        ratios = share * (counts + sizes) / (counts + 1)
        return -sizes * np.log1p(means / sizes), ratios, betainc(len(counts), sizes, share)


class _TowardPoisson(NegativeBinomialDurations):
    """Negative binomial durations that a fit uses first, and then converts to Poisson ones.

    A Poisson distribution is so narrow that EM, from too short a mean, splits long dwell times and
    never lengthens them. A negative binomial starts wide, and narrows as the mean converges.
    """

    def _resized(self, statistics: Tallies, frozen: Collection[str]) -> SemiMarkov:
        if larger := super()._resized(statistics, frozen):
            return larger
        poisson = PoissonDurations(self.jumps, self.means, self._requested, self.n_ages)
        return poisson._with_fixed({name: self._fixed_entries[name] for name in poisson.parameters})


class TowardFree(NegativeBinomialDurations):
    """Negative binomial durations that a fit uses while adding ages, before it frees the table.

    A free table that is far too short explains outliers as brief visits to another state, and EM
    does not escape from that local maximum.
    """

    def _needs_more_ages(self, statistics: Tallies) -> Array:
        return SemiMarkov._needs_more_ages(self, statistics)

    def _resized(self, statistics: Tallies, frozen: Collection[str]) -> SemiMarkov:
        if larger := super()._resized(statistics, frozen):
            return larger
        return SemiMarkov._learnable(self.jumps, self._table, self._fixed_entries["jumps"])


SemiMarkov._parametric_forms.update(
    negative_binomial=NegativeBinomialDurations, poisson=_TowardPoisson, free=TowardFree
)


# Files and pickles of format 2 name the two classes below. Each returns its current equivalent.
# Their `means` are count means, which exclude the first step and ignore the geometric tail.


class PoissonStays(Parametric):
    def __new__(cls, jumps: ArrayLike, means: ArrayLike, max_duration: int) -> Any:
        return PoissonDurations._from_count_means(jumps, [means], max_duration)


class NegativeBinomialStays(Parametric):
    def __new__(
        cls, jumps: ArrayLike, means: ArrayLike, sizes: ArrayLike, max_duration: int
    ) -> Any:
        return NegativeBinomialDurations._from_count_means(jumps, [means, sizes], max_duration)
