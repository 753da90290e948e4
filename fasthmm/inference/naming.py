"""Reordering and naming the states of a model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..data.checks import Array, require_list, whole_numbers
from .model import Model

_PROBES = (0.0, 1.0, 0.5, 2.0, -1.0)


@np.errstate(all="ignore")
def _agree(
    before: Callable[[Array], Array], after: Callable[[Array], Array], width: int, order: Array
) -> bool:
    """Whether `after` equals `before` with its states permuted by `order`.

    The two functions are compared on a few constant rows of `width` columns.
    """
    for value in _PROBES:
        row = np.full((1, width), value)
        try:
            wanted = np.asarray(before(row))[0]
        # The user's function rejects this probe value.
        except (ValueError, LookupError):
            continue
        wanted = wanted[np.ix_(*[order] * wanted.ndim)]
        if not np.allclose(np.asarray(after(row))[0], wanted, 1e-9, 1e-12, equal_nan=True):
            return False
    return True


def can_reorder(model: Model, order: Array) -> bool:
    """Whether permuting the "K" axes of the parameters gives an equivalent model.

    A user's class may distinguish its states in other ways, such as by parameters named `up` and
    `down`. Permuting the axes alone would then give a different model.
    """
    if not all(part._is_declared for part in model.parts.values()):
        return False
    if model.is_compiled:
        return True
    other, kind = model.reordered(order), model.transitions
    for (old, _), (new, _) in zip(model.emission._factors(), other.emission._factors()):
        if not (old._is_compiled or _agree(old.log_density, new.log_density, old._n_inputs, order)):
            return False
    return kind._is_compiled or _agree(
        kind.matrices, other.transitions.matrices, kind.n_covariates, order
    )


def checked_order(model: Model, order: Any) -> Array:
    """Check the argument `order` of `HMM.reordered`, and return it as numbers."""
    require_list("order", order)
    k, known = model.n_states, model.names or ()
    states = [known.index(state) if state in known else state for state in order]
    if any(isinstance(state, str) for state in states):
        raise ValueError(
            f"order contains an unknown name: it is {list(order)}, but the states are named "
            f"{model.names}"
        )
    checked = whole_numbers("order", states)
    if not np.array_equal(np.sort(checked), np.arange(k)):
        raise ValueError(f"order must contain each of the states 0..{k - 1} once, not {states}")
    if (checked != np.arange(k)).any() and not can_reorder(model, checked):
        for part in model.parts.values():
            part._require_declared("have its states reordered")
        raise TypeError(
            'the states cannot be reordered, because permuting the "K" axes of the parameters is '
            "not enough to reorder the states of a class of your own. Define the method "
            "reordered(order) on that class"
        )
    return checked


def reordered(model: Model, order: Any, names: Sequence[str] | None) -> Model:
    """Check the arguments of `HMM.reordered`, and return the reordered model."""
    require_list("names", names)
    checked, k = checked_order(model, order), model.n_states
    if names is None:
        return model.reordered(checked)
    given = () if isinstance(names, str) else tuple(names)
    if len(set(given)) != k or len(given) != k or not all(isinstance(n, str) for n in given):
        raise ValueError(f"names must be {k} different strings, one for each state, not {names!r}")
    return model.reordered(checked, tuple(map(str, given)))
