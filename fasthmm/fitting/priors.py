"""The priors that `pseudocount` and `prior_sds` put on single entries of a model."""

from dataclasses import replace

from ..data.checks import Array
from ..engine.markov import logarithm
from ..inference import Model
from ..parameters.declaration import owners
from ..statistics import Statistics
from ..transitions.line_search import log_dot
from .entries import EntryOptions, ParameterKey


def _counts(entries: EntryOptions, model: Model) -> dict[ParameterKey, Array]:
    """The arrays of pseudocounts, with 0 for each fixed entry."""
    counts = entries.pseudocount.of(model)
    for part, name in counts:
        leaf, own = {joined: (a, b) for joined, a, b in owners(model.parts[part])}[name]
        is_counted = (
            own == "probs"
            and leaf._is_built_in
            and (part != "transitions" or leaf._is_dense_matrix)
        )
        if not is_counted:
            raise ValueError(
                f"pseudocount cannot have an array for {model.public_name(part, name)!r} of "
                f'{type(leaf).__name__}. Arrays are supported only for "start", for the '
                '"transitions" of a dense matrix and for the "probs" of a built-in family. Pass a '
                "single number as pseudocount, or use prior_sds for coefficients"
            )
    return {
        (part, name): own * ~model.parts[part]._fixed_entries[name]
        for (part, name), own in counts.items()
    }


def with_pseudocounts(entries: EntryOptions, model: Model, statistics: Statistics) -> Statistics:
    """The statistics with the arrays of pseudocounts added to their counts."""
    if not entries.pseudocount.arrays:
        return statistics
    counts = _counts(entries, model)
    changes = {
        part: getattr(statistics, part) + own
        for (part, _), own in counts.items()
        if part != "emission"
    }
    if emitted := {name: own for (part, name), own in counts.items() if part == "emission"}:
        changes["emission"] = model.emission._with_pseudocounts(statistics.emission, emitted)
    return replace(statistics, **changes)


def log_prior_of_entries(entries: EntryOptions, model: Model) -> float:
    """The log-density of the priors on single entries, up to a constant."""
    total = 0.0
    for (part, name), counts in _counts(entries, model).items():
        instance = model.parts[part]
        probs = (
            model.transitions._as_given()
            if part == "transitions"
            else instance._parameter_values()[name]
        )
        total += log_dot(counts, logarithm(probs))
        if not instance.parameters[name].range.is_distribution:  # Both outcomes are counted.
            total += log_dot(counts, logarithm(1 - probs))
    for (part, name), sds in entries.prior_sds.of(model).items():
        is_free = ~model.parts[part]._fixed_entries[name]
        total -= (
            (model.parts[part]._parameter_values()[name][is_free] / sds[is_free]) ** 2
        ).sum() / 2
    return float(total)
