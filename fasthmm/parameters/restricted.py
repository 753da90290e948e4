"""The M-step of a built-in part under frozen entries, equal entries and normal priors.

A part's own `update` sets all the entries that it can set exactly while the others are held.
Newton's method, in kernels/fitting/newton.py, sets the others, one parameter at a time. It needs
only the part's gradient: for fixed statistics, that is the gradient of the M-step's objective at
any values.
"""

import ctypes
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from ..data.checks import Array
from ..kernels.driver.job import NO_FLOATS
from ..kernels.fitting import constraints, newton
from ..kernels.fitting.coordinates import COVARIANCE, NON_NEGATIVE, POSITIVE
from .constraints import Restrictions, unconstrained
from .coordinates import Coordinates, P
from .declaration import Parametric
from .maximum import needs_only_a_gain
from .ranges import Range

Update = Callable[[P, Collection[str]], P]
"""The part's own M-step, with these parameters frozen."""
Gradient = Callable[[P], dict[str, Array]]

_MOST_CYCLES = 200
_MAY_RUN_AWAY = POSITIVE, NON_NEGATIVE, COVARIANCE
_TOO_FAR = 1e3  # A value has run away if this factor separates it from its entries' free estimates.
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_ssize_t)


class NewtonTask(NamedTuple):
    """The entries of one parameter that Newton's method sets. See the kernels' `Constrained`."""

    range: Range
    numbers: Array
    """The kernels' `index`."""
    rows: Array
    extent: tuple[float, float] = (-np.inf, np.inf)
    precisions: Array | float = 0.0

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
    """What the leaf's `update` cannot set of its parameter `own`, which `frozen` calls `name`."""
    if name not in frozen.by_entry:
        return None
    kind, precisions = leaf.parameters[own].range, frozen.precisions.get(name)
    constraint = frozen.constraints.get(name) or unconstrained(name, kind, leaf._fixed_entries[own])
    index = constraint.index
    if may_hold and precisions is None and leaf._holds_entries(own):
        if not constraint.has_ties:
            return None
        if not (kind.is_distribution or leaf._is_local):  # Its entries are then independent.
            index = constraint.index_of_shared
    if index.max() < 0:
        return None
    return NewtonTask(
        kind,
        index,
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
    """The part that maximises the M-step's objective. It must meet the constraints already.

    Without `may_hold`, `update` is not trusted to hold single entries.
    """
    fixed, tasks = part._fixed_entries, {}
    kept = fixed | {name: own.held for name, own in frozen.constraints.items()}
    for name in part.parameters:
        if task := newton_task(part, name, frozen, name, may_hold):
            tasks[name] = task
            kept[name] = kept[name] | (task.numbers >= 0).reshape(kept[name].shape)
    names = {*frozen, *(name for name in frozen.by_entry if kept[name].all())}
    kept |= {name: fixed[name] for name in names}

    def by_update(own: P) -> P:
        if names == own.parameters.keys():
            return own
        return update(own._with_fixed(kept), names)._with_fixed(fixed)

    part = by_update(part)
    for _ in range(1 if needs_only_a_gain() or part._is_local else _MOST_CYCLES):
        before = part._parameter_values()
        for name, task in tasks.items():
            if (whitenings := part._whitening(statistics)).get(name) is not None:
                part = _maximum_when_whitened(part, name, statistics, frozen, whitenings, gradient)
            else:
                part = _maximum(part, name, statistics, task, gradient, update)
            part = by_update(part)
        after = part._parameter_values()
        if needs_only_a_gain() or all(np.allclose(before[n], after[n], 1e-11, 0) for n in after):
            break
    return part


def penalty_gradient(values: Array, precisions: Array) -> Array:
    return -precisions * np.where(precisions > 0, values, 0.0)


def _maximum(
    part: P, name: str, statistics: Any, task: NewtonTask, gradient: Gradient[P], update: Update[P]
) -> P:
    """The part with the best values of one parameter."""
    first = part._parameter_values()[name]
    units = part._units(statistics).get(name, np.ones(first.shape))
    values, is_sure = _newton(
        task, first, units, part._is_local, lambda at: gradient(part._with_values({name: at}))[name]
    )
    if not is_sure and task.range.code in _MAY_RUN_AWAY:
        free = update(part, part.parameters.keys() - {name})._parameter_values()[name]
        _bring_back(values, free, task)
    return part._with_values({name: values})


def _bring_back(values: Array, free: Array, task: NewtonTask) -> None:
    """Give a value that has run towards 0 or infinity the nearest of its entries' `free` estimates.

    Those respect the family's limits, such as the variance floor.
    """
    index = task.numbers.reshape(values.shape)
    if task.range.code == COVARIANCE:
        index = np.where(np.eye(values.shape[-1], dtype=bool), index, -1)
    for number in np.unique(index[index >= 0]):
        cells = index == number
        least, value, most = free[cells].min(), values[cells][0], free[cells].max()
        if not least / _TOO_FAR < value < most * _TOO_FAR:
            values[cells] = np.clip(value, least, most)


def _maximum_when_whitened(
    part: P,
    name: str,
    statistics: Any,
    frozen: Restrictions,
    whitenings: dict[str, Array],
    gradient: Gradient[P],
) -> P:
    """As `_maximum`, for coefficients. On whitened features they are always well conditioned."""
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

    each = np.arange(coordinates.size)
    task, units = (
        NewtonTask(Range(), each, each),
        coordinates.spreads(part, part._units(statistics)),
    )
    vector, _ = _newton(task, coordinates.encode(part), units, part._is_local, slopes_at)
    return coordinates.decode(vector, part)


@np.errstate(all="ignore")
def _newton(
    task: NewtonTask, first: Array, units: Array, is_local: bool, gradient: Callable[[Array], Array]
) -> tuple[Array, bool]:
    """Run the kernel on a gradient in Python. Returns the values, and the kernel's result."""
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
            first.shape[-1] if first.ndim else 1,
            *task.extent,
            np.ascontiguousarray(np.broadcast_to(units, first.shape), np.float64).ravel(),
            task.precisions if isinstance(task.precisions, np.ndarray) else NO_FLOATS,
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
