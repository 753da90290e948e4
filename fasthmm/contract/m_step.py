"""Checks of a family's `statistics`, `update` and `initial`."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..data.checks import Array
from ..data.merging import merged
from ..emissions import Emission
from .subject import MOST_PROBES, Subject, expected_log_density, is_close

_MOST_UPDATES = 100
# `update` may miss the maximum by this many nats, because a variance floor that depends on the
# weights can cost that much.
_SLACK = 0.2


def check_statistics(subject: Subject, weights: Array) -> None:
    """Check that statistics add up, scale with the weights and ignore missing values.

    Statistics may have any form, so they are compared through the M-steps that they give.
    """
    emission, x, cut = subject.emission, subject.x, len(subject.x) // 3 + 1
    before, whole = subject.table(emission, x), subject.statistics(x, weights)
    subject.updated(emission, whole)
    if not is_close(subject.table(emission, x), before):
        subject.fail(
            ".statistics or update changes the emission in place. Leave it unchanged, and return "
            "a new emission from update"
        )

    def total(*parts: tuple[Array, Array]) -> Any:
        first, second = (subject.statistics(*part) for part in parts)
        return subject.attempt("statistics must support +, but the addition", merged, first, second)

    def are_alike(first: Any, second: Any) -> bool:
        a, b = (subject.table(subject.updated(emission, own), x) for own in (first, second))
        return is_close(a[weights > 0], b[weights > 0], 1e-5)

    part, rest = (x[:cut], weights[:cut]), (x[cut:], weights[cut:])
    if not are_alike(total(part, rest), whole):
        subject.fail(
            ".statistics gives results for two parts of the data that do not add up to its result "
            "for the whole. Return sums over the rows, not averages, in arrays or in a dict of "
            "arrays"
        )
    doubled = weights * np.where(np.arange(len(x)) < cut, 2.0, 1.0)[:, None]
    if not are_alike(total(part, (x, weights)), subject.statistics(x, doubled)):
        subject.fail(
            ".statistics does not scale with the posteriors: a row of twice the weight must count "
            "as two rows. Multiply each row's terms by its posteriors exactly once"
        )
    missing = x[:cut].copy()
    missing[:, : emission.n_features] = np.nan
    try:
        is_ignored = are_alike(total((missing, weights[:cut]), (x, weights)), whole)
    except ValueError:  # The constructor rejected a NaN estimate.
        is_ignored = False
    if not is_ignored:
        subject.fail(
            ".statistics must leave out missing observations (NaN), from the counts as well as "
            "from the sums. Use posteriors * ~np.isnan(x), and np.where(np.isnan(x), 0.0, x)"
        )


def check_update(subject: Subject, weights: Array) -> None:
    emission, x = subject.emission, subject.x
    value, tolerance = (
        expected_log_density(subject.table(emission, x), weights),
        1e-8 * weights.sum(),
    )
    # An M-step may increase the objective without maximising it, so it is repeated until it
    # converges.
    for _ in range(_MOST_UPDATES):
        emission, before = subject.refitted(emission, x, weights), value
        value = expected_log_density(subject.table(emission, x), weights)
        if not value >= before - tolerance - 1e-12 * abs(before):
            subject.fail(
                f".update lowers the expected log-density from {before:.6g} to {value:.6g}, but it "
                "must maximise (posteriors * log_density(x)).sum(). Check its formula. If update "
                "imposes a constraint, pass an emission that satisfies the constraint"
            )
        if value - before < tolerance:
            break
    else:
        return
    # The result of `update` for any other weights satisfies the family's constraints too, so it
    # must not score better under the original weights.
    for perturbed in _perturbed_weights(subject, weights):
        other_value = expected_log_density(
            subject.table(subject.refitted(emission, x, perturbed), x), weights
        )
        if other_value > value + _SLACK:
            subject.fail(
                ".update does not reach the maximum of (posteriors * log_density(x)).sum(): this "
                f"sum is {value:.6g} after the update, but other parameter values give "
                f"{other_value:.6g}. Check its formula, and check that log_density includes every "
                "term that depends on a parameter"
            )


def _perturbed_weights(subject: Subject, weights: Array) -> Iterator[Array]:
    """Yield weights that are shifted towards high, low, likely or unlikely observations."""
    for key in subject.table(subject.emission, subject.x), *subject.x.T[:MOST_PROBES, :, None]:
        ranks = key.argsort(0).argsort(0) / len(key) - 0.5
        for strength in 0.1, -0.1, 1.0, -1.0:
            yield weights * np.exp(strength * ranks)


def check_frozen(subject: Subject, weights: Array) -> None:
    emission = subject.emission
    if "frozen" not in inspect.signature(emission.update).parameters:
        return
    statistics = subject.statistics(subject.x, weights)
    for name, values in emission._parameter_values().items():
        other = subject.updated(emission, statistics, frozen={name})
        if not np.array_equal(other._parameter_values()[name], values):
            subject.fail(
                f".update changes {name} although `frozen` names it. Return a frozen parameter "
                "unchanged"
            )


def check_initial(subject: Subject, weights: Array) -> None:
    """Check a user's own `initial`, unless it has required options."""
    kind, k = type(subject.emission), subject.emission.n_states
    if kind.initial.__module__.startswith("fasthmm."):
        return
    try:
        inspect.signature(kind.initial).bind(subject.x, weights, subject.rng)
    except TypeError as error:
        if "missing" in str(error):
            return
    first = subject.attempt(
        "initial(x, posteriors, rng)", kind.initial, subject.x, weights, subject.rng
    )
    if not isinstance(first, Emission) or first.n_states != k:
        subject.fail(
            f".initial must return an emission with {k} states, one for each column of posteriors"
        )
