"""The constraints that `frozen`, `equal` and `prior_sds` put on single entries of a model."""

import numpy as np

from ..data.checks import Array
from ..inference import Model
from ..parameters import Parametric
from ..parameters.constraints import Constraint, Restrictions
from ..parameters.declaration import owners
from .entries import EntryOptions, ParameterKey


def reparametrised(entries: EntryOptions, model: Model) -> Model:
    """An equivalent model in which the entries that must be equal are free parameters."""
    if not entries.equal.arrays or model.transitions._is_dense_matrix:
        return model
    groups, *others = (
        {name: own for (part, name), own in option.of(model).items() if part == "transitions"}
        for option in (entries.equal, entries.frozen, entries.prior_sds)
    )
    if not groups:
        return model
    if (transitions := model.transitions._suited_to(groups, others)) is model.transitions:
        return model
    return model.replaced(transitions=transitions)


def require_equal(entries: EntryOptions, model: Model, part: str, frozen: Restrictions) -> None:
    """Raise an error if an `equal` group of a wholly frozen parameter has different values.

    Such a parameter gets no `Constraint` from `restrictions`, so one is made here for its check.
    """
    instance = model.parts[part]
    for (own, name), groups in entries.equal.of(model).items():
        if own == part and name in frozen:
            fixed, values = instance._fixed_entries[name], instance._parameter_values()[name]
            public, kind = model.public_name(part, name), instance.parameters[name].range
            Constraint(public, kind, fixed, ~fixed, groups.astype(np.intp)).nearest(values, values)


def restrictions(
    entries: EntryOptions, model: Model, frozen: dict[str, Restrictions]
) -> dict[str, Restrictions]:
    """Each part's `frozen` names, with its constraints and normal priors. They are cached."""
    key = tuple(
        (
            type(part),
            names,
            *((name, own.shape, own.tobytes()) for name, own in part._fixed_entries.items()),
        )
        for part, names in zip(model.parts.values(), frozen.values())
    )
    if key not in entries.cached_restrictions:
        arrays = [own.of(model) for own in (entries.frozen, entries.equal, entries.prior_sds)]
        entries.pseudocount.of(model)  # This raises an error for an unknown name.
        entries.cached_restrictions[key] = {
            part: _restrictions_of(model, part, own, *arrays) for part, own in frozen.items()
        }
    return entries.cached_restrictions[key]


def _restrictions_of(
    model: Model,
    part: str,
    frozen: Restrictions,
    masks: dict[ParameterKey, Array],
    groups: dict[ParameterKey, Array],
    sds: dict[ParameterKey, Array],
) -> Restrictions:
    instance, constraints, precisions = model.parts[part], {}, {}
    for name, leaf, _ in owners(instance):
        place = part, name
        if not (place in masks or place in groups or place in sds):
            continue
        public, fixed = model.public_name(part, name), instance._fixed_entries[name]
        kind = instance.parameters[name].range
        _require_supported(
            public, leaf, place in sds and not (kind.has_units and leaf._is_compiled)
        )
        if name in frozen:
            continue
        if place in sds:
            precisions[name] = np.where(fixed, 0.0, sds[place] ** -2.0)
        if place in masks | groups:
            mask, labels = (own.get(place, np.zeros(fixed.shape)) for own in (masks, groups))
            constraints[name] = Constraint(public, kind, fixed, mask > 0, labels.astype(np.intp))
    if (
        part == "transitions"
        and "probs" in constraints
        and "end" in instance.parameters.keys() - frozen
    ):
        raise ValueError(
            "frozen and equal cannot constrain individual transition probabilities while the `end` "
            'probabilities are estimated, because a change in `end` rescales each row. Add "end": '
            "True to frozen"
        )
    return Restrictions.of(frozen, constraints, precisions)


def _require_supported(name: str, leaf: Parametric, is_bad_prior: bool) -> None:
    kind = type(leaf).__name__
    if is_bad_prior:
        raise ValueError(
            "prior_sds applies only to a parameter of a built-in class that can be any real "
            f"number, such as a slope or the mean of a Gaussian. Leave out {name!r} of {kind}"
        )
    leaf._require_declared("have frozen or equal entries")
    if leaf._has_own_update:
        raise ValueError(
            f"single entries of {name!r} cannot be constrained, because {kind} has its own "
            "`update`. Remove its `update` and `statistics` methods, so that the M-step is done "
            "numerically"
        )
