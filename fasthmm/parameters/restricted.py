"""The M-step of a built-in part under frozen entries, equal entries and normal priors.

A part's own `update` estimates every entry for which it is exact while the other entries are held
fixed. Newton's method, in kernels/fitting/newton.py, estimates the remaining entries, one parameter
at a time. It needs only the part's `gradient`, which for fixed statistics is the gradient of the
M-step's objective at any parameter values.
"""

import ctypes
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from ..data.checks import Array
from ..kernels.driver.job import NO_FLOATS
from ..kernels.fitting import constraints, newton
from ..kernels.fitting.coordinates import ANGLE, COVARIANCE, NON_NEGATIVE, POSITIVE, REAL
from .constraints import Restrictions, unconstrained
from .coordinates import Coordinates, P
from .declaration import Parametric
from .maximum import needs_only_a_gain
from .ranges import Range

Update = Callable[[P, Collection[str]], P]
"""The part's own M-step, with these parameters frozen."""
Gradient = Callable[[P], dict[str, Array]]

_MOST_CYCLES = 200
_MAY_DIVERGE = POSITIVE, NON_NEGATIVE, COVARIANCE
# A value has diverged if it differs by this factor from the unconstrained estimates of its entries.
_TOO_FAR = 1e3
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_ssize_t)


class NewtonTask(NamedTuple):
    """The entries of one parameter that Newton's method sets. See the kernels' `Constrained`."""

    range: Range
    numbers: Array
    rows: Array
    extent: tuple[float, float] = (-np.inf, np.inf)
    precisions: Array | float = 0.0

    @property
    def is_location(self) -> bool:
        return self.range.code in (REAL, ANGLE)

    @property
    def n_values(self) -> int:
        return int(self.numbers.max()) + 1

    @property
    def n_rows(self) -> int:
        return int(self.rows[-1]) + 1 if self.range.is_distribution else 0

    @property
    def scratch_sizes(self) -> tuple[int, int]:
        """The sizes for the constraints and for Newton's method."""
        n, m = self.n_values, self.n_rows
        return constraints.SCRATCH.sized(N=n, M=m).size, newton.SCRATCH.sized(
            N=n, H=n * (m == 0)
        ).size


def newton_task(
    leaf: Parametric, own: str, frozen: Restrictions, name: str, may_hold: bool
) -> NewtonTask | None:
    """Return the task for the entries that the leaf's `update` cannot estimate, or None.

    `own` is the parameter's name in the leaf, and `name` is its name in `frozen`.
    """
    if name not in frozen.by_entry:
        return None
    kind, precisions = leaf.parameters[own].range, frozen.precisions.get(name)
    constraint = frozen.constraints.get(name) or unconstrained(name, kind, leaf._fixed_entries[own])
    numbers = constraint.numbers
    if may_hold and precisions is None and leaf._holds_entries(own):
        if not constraint.has_ties:
            return None
        if not (kind.is_distribution or leaf._is_local):  # Its entries are then independent.
            numbers = constraint.numbers_of_shared
    if numbers.max() < 0:
        return None
    return NewtonTask(
        kind,
        numbers,
        constraint.rows,
        leaf._extent(own),
        0.0 if precisions is None else precisions.ravel(),
    )


def restricted_update(
    part: P,
    statistics: Any,
    frozen: Restrictions,
    update: Update[P],
    gradient: Gradient[P],
    may_hold: bool = True,
) -> P:
    """Return the part that maximises the M-step's objective under the constraints.

    `part` must already meet the constraints. With `may_hold=False`, `update` is assumed to be
    unable to keep single entries fixed.
    """
    fixed, tasks = part._fixed_entries, {}
    kept = fixed | {name: own.held for name, own in frozen.constraints.items()}
    for name in part.parameters:
        if task := newton_task(part, name, frozen, name, may_hold):
            tasks[name] = task
            kept[name] = kept[name] | (task.numbers >= 0).reshape(kept[name].shape)
    names = Restrictions({*frozen, *(name for name in frozen.by_entry if kept[name].all())})
    kept |= {name: fixed[name] for name in names}

    def by_update(own: P) -> P:
        if names == own.parameters.keys():
            return own
        return update(own._with_fixed(kept), names)._with_fixed(fixed)

    def profiled(own: P) -> dict[str, Array]:
        """Return the gradient of the profile objective, where `update` sets the other entries."""
        return gradient(by_update(own))

    slopes = profiled if part._has_coupled_parameters else gradient

    def by_newton(own: P, are_locations: bool) -> P:
        for name, task in tasks.items():
            if task.is_location == are_locations:
                own = _maximum(own, name, statistics, task, frozen, slopes, update)
                own = by_update(own) if part._has_coupled_parameters else own
        return own

    for _ in range(1 if not tasks or part._is_local else _MOST_CYCLES):
        # Locations are updated first, because a variance is estimated about the new mean.
        before, part = part._parameter_values(), by_newton(by_update(by_newton(part, True)), False)
        after = part._parameter_values()
        if needs_only_a_gain() or all(np.allclose(before[n], after[n], 1e-11, 0) for n in after):
            break
    return part


def penalty_gradient(values: Array, precisions: Array) -> Array:
    return -precisions * np.where(precisions > 0, values, 0.0)


def _maximum(
    part: P,
    name: str,
    statistics: Any,
    task: NewtonTask,
    frozen: Restrictions,
    gradient: Gradient[P],
    update: Update[P],
) -> P:
    """The part with the best values of one parameter."""

    def slopes_at(values: Array) -> Array:
        return gradient(part._with_values({name: values}))[name]

    if name in (whitenings := part._whitening(statistics)):
        return _maximum_of_coefficients(part, name, statistics, frozen, whitenings, gradient)
    first = part._parameter_values()[name]
    if task.range.code == COVARIANCE:
        values, is_sure = _maximum_of_covariances(first, task, slopes_at), False
    else:
        units = part._units(statistics).get(name, np.ones(first.shape))
        values, is_sure = _newton(task, first, units, slopes_at, task.range.code == REAL)
    if not is_sure and task.range.code in _MAY_DIVERGE:
        free = update(part, part.parameters.keys() - {name})._parameter_values()[name]
        _clip_diverged(values, free, task)
    return part._with_values({name: values})


def _maximum_of_covariances(
    first: Array, task: NewtonTask, slopes_at: Callable[[Array], Array]
) -> Array:
    """Newton's method, along directions that are orthonormal after whitening by `first`.

    In the entries themselves, the problem is ill-conditioned if columns are highly correlated.
    """
    each, is_moved = np.arange(task.n_values), task.numbers >= 0
    members = (task.numbers == each[:, None]).reshape(-1, *first.shape)
    whitener = np.linalg.inv(np.linalg.cholesky(first))
    effects = (whitener @ members @ whitener.swapaxes(-1, -2)).reshape(len(each), -1)
    directions = np.linalg.inv(np.linalg.qr(effects.T, "r")).T

    def values_at(vector: Array) -> Array:
        return first + (is_moved * (vector @ directions)[task.numbers]).reshape(first.shape)

    def along_directions(vector: Array) -> Array:
        slopes = slopes_at(values_at(vector)).ravel()
        return directions @ np.bincount(task.numbers[is_moved], slopes[is_moved])

    whitened, zeros = NewtonTask(Range(), each, each), np.zeros(len(each))
    return values_at(_newton(whitened, zeros, zeros + 1, along_directions, False)[0])


def _clip_diverged(values: Array, free: Array, task: NewtonTask) -> None:
    """Clip each value that has diverged to the range of its entries' unconstrained estimates.

    Those estimates, `free`, respect the family's limits, such as the variance floor.
    """
    numbers = task.numbers.reshape(values.shape)
    if task.range.code == COVARIANCE:
        numbers = np.where(np.eye(values.shape[-1], dtype=bool), numbers, -1)
    for number in np.unique(numbers[numbers >= 0]):
        cells = numbers == number
        least, value, most = free[cells].min(), values[cells][0], free[cells].max()
        if not least / _TOO_FAR < value < most * _TOO_FAR:
            values[cells] = np.clip(value, least, most)


def _maximum_of_coefficients(
    part: P,
    name: str,
    statistics: Any,
    frozen: Restrictions,
    whitenings: dict[str, Array],
    gradient: Gradient[P],
) -> P:
    """Newton's method on whitened features, on which coefficients are always well conditioned."""
    others = Restrictions.of(part.parameters.keys() - {name}, frozen.constraints, {})
    coordinates = Coordinates(part, others, whitenings, {name} - frozen.precisions.keys())
    if not coordinates.size:
        return part

    def slopes_at(vector: Array) -> Array:
        trial = coordinates.decode(vector, part)
        slopes = gradient(trial)[name]
        if name in frozen.precisions:
            values = trial._parameter_values()[name]
            slopes = slopes + penalty_gradient(values, frozen.precisions[name])
        return coordinates.pull_back(vector, {name: slopes})

    # For the log-odds of transitions, `is_local` provides the only bound on the Newton step.
    each, is_local = np.arange(coordinates.size), part._is_local and not part._intercepts_have_units
    task, units = (
        NewtonTask(Range(), each, each),
        coordinates.spreads(part, part._units(statistics)),
    )
    vector, _ = _newton(task, coordinates.encode(part), units, slopes_at, not is_local, is_local)
    return coordinates.decode(vector, part)


@np.errstate(all="ignore")
def _newton(
    task: NewtonTask,
    first: Array,
    units: Array,
    gradient: Callable[[Array], Array],
    is_quadratic: bool,
    is_local: bool = False,
) -> tuple[Array, bool]:
    """Run the Newton kernel on a Python gradient, and return the values and the kernel's result."""
    values, slopes = np.array(first, np.float64, order="C"), np.empty(first.shape)
    errors: list[BaseException] = []

    @_CALLBACK
    def evaluate(_: int) -> None:
        try:
            slopes[...] = np.nan
            if not errors:
                slopes[...] = gradient(values.copy())
        except (ValueError, ArithmeticError):  # The values are invalid, so the step is shortened.
            pass
        except BaseException as error:  # No exception can pass through a kernel, not even Ctrl-C.
            errors.append(error)

    own_scratch, scratch = map(np.empty, task.scratch_sizes)
    sizes = task.n_values, task.n_rows
    parameter = task.range.code, task.numbers, task.rows, *sizes, values.ravel(), own_scratch
    is_sure = newton.maximise.compiled(
        (
            parameter,
            *task.extent,
            np.ascontiguousarray(np.broadcast_to(units, first.shape), np.float64).ravel(),
            task.precisions if isinstance(task.precisions, np.ndarray) else NO_FLOATS,
            is_quadratic,
            is_local,
            slopes.ravel(),
            ctypes.cast(evaluate, ctypes.c_void_p).value,
            0,
            scratch,
        )
    )
    if errors:
        raise errors[0]
    return values, is_sure
