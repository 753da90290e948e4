"""Calls to a part's M-step with the options that it accepts, and the corresponding prior."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

import numpy as np

from ..data.checks import Array
from .constraints import restrictions_in
from .declaration import P, Parametric
from .objective import WeightedRows
from .ranges import Bounded, OutOfBoundsError
from .restricted import restricted_update


def updated(part: P, statistics: Any, pseudocount: float, frozen: Collection[str]) -> P:
    """The result of `part.update`, called with those of the options that it accepts.

    `frozen` holds names of the part's own parameters, with no prefix.
    """
    if part._is_built_in and not (frozen or pseudocount):
        return part.update(statistics)
    if frozen and len(frozen) == len(part.parameters):
        return part
    restrictions = restrictions_in(frozen)
    if restrictions.by_entry and not (part._children or isinstance(statistics, WeightedRows)):
        emission: Any = part
        return restricted_update(
            part,
            statistics,
            restrictions,
            lambda own, names: updated(own, statistics, pseudocount, names),
            lambda own: with_prior(own, type(emission).gradient(own, statistics), pseudocount),
        )
    keywords = _keywords(type(part).update)
    if frozen and "frozen" not in keywords:
        raise ValueError(
            f"to freeze only {sorted(frozen)}, {type(part).__name__}.update must take the keyword "
            "`frozen` and leave the named parameters unchanged. Alternatively, remove the methods "
            "`statistics` and `update` to get a numerical M-step"
        )
    options: dict[str, Any] = {"frozen": frozen} if frozen else {}
    if pseudocount and "pseudocount" in keywords:
        options["pseudocount"] = pseudocount
    if part._is_built_in:
        return part.update(statistics, **options)
    other = _update_within_bounds(part, statistics, options)
    if other is part or not part._is_declared:
        return other
    is_alike = other.parameters.keys() == part.parameters.keys()
    return other._with_fixed(part._fixed_entries) if is_alike else other


def _update_within_bounds(part: P, statistics: Any, options: Mapping[str, Any]) -> P:
    """Call a user's `update`, and raise an error if its result is outside the declared bounds.

    The result is not clipped, because clipping need not give the maximum within the bounds.
    """
    try:
        other = part.update(statistics, **options)
        for name, own in other.parameters.items():
            if isinstance(own.range, Bounded):  # A user's constructor may check nothing.
                own.checked(name, getattr(other, name))
    except OutOfBoundsError as error:
        raise ValueError(
            f"{type(part).__name__}.update returned a value outside the declared bounds: {error}. "
            "Make `update` respect the bounds, for example with np.clip. Alternatively, use the "
            "numerical M-step, which respects them: define neither `statistics` nor `update`, and "
            "do not inherit them from a built-in class"
        ) from error
    return other


def objective_prior(part: Parametric) -> float:
    """The part's `_log_prior`, or 0 if a subclass's `update` takes no pseudocount."""
    return part._log_prior() if "pseudocount" in _keywords(type(part).update) else 0.0


def prior_gradient(part: Parametric) -> dict[str, Array]:
    """The gradient of `objective_prior` with respect to each parameter, where it is known."""
    if objective_prior(part):
        return part._prior_gradient()
    return {name: np.zeros(values.shape) for name, values in part._parameter_values().items()}


def with_prior(
    part: Parametric, gradient: dict[str, Array], pseudocount: float
) -> dict[str, Array]:
    """The gradient plus that of the pseudocount, for the parameters for which both are known."""
    if not pseudocount:
        return gradient
    of_prior = prior_gradient(part)
    return {
        name: own + pseudocount * of_prior[name]
        for name, own in gradient.items()
        if name in of_prior
    }


@cache
def _keywords(update: Callable[..., Any]) -> tuple[str, ...]:
    """Which of the keywords `pseudocount` and `frozen` this method accepts."""
    taken = inspect.signature(update).parameters
    takes_any = any(own.kind is own.VAR_KEYWORD for own in taken.values())
    return tuple(name for name in ("pseudocount", "frozen") if takes_any or name in taken)
