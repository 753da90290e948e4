"""Checks of a family's declaration, its `log_density`, and saving and loading."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from .. import storage
from ..emissions import Emission
from ..inference import Model
from .subject import Subject, is_close, log_density_without

_MISSING_ADVICE = "Return np.where(np.isnan(x), 0.0, terms), before any sum over the columns"


def check_declaration(subject: Subject) -> None:
    emission, kind = subject.emission, type(subject.emission)
    if subject.defines("statistics") and not subject.defines("update"):
        subject.fail(" defines statistics, so it must define update too")
    if emission._is_declared:
        return
    takes_arguments = kind.__init__ is not Emission.__init__ and inspect.signature(kind).parameters
    if emission.parameters or (takes_arguments and not subject.defines("update")):
        subject.fail(
            " cannot be rebuilt from its `parameters` and `settings`. Declare each argument of its "
            "constructor in `parameters` or `settings`, and keep it unchanged as an attribute of "
            "that name"
        )
    if subject.defines("update"):
        subject.attempt("n_parameters", lambda: emission.n_parameters)


def check_density(subject: Subject) -> None:
    table = subject.table(subject.emission, subject.x)

    def refuse(is_wrong: Any, problem: str) -> None:
        if is_wrong.any():
            row = int(is_wrong.argmax())
            subject.fail(f".log_density gives {table[row]} for the row {subject.x[row]}, {problem}")

    is_invalid, is_missing = ~(table < np.inf).all(1), np.isnan(subject.x).any(1)
    refuse(
        is_invalid & is_missing,
        f"but a missing value must have a log-density of 0. {_MISSING_ADVICE}",
    )
    refuse(is_invalid, "but it must be finite, or -inf where a state cannot produce the value")
    refuse(
        (abs(table) == np.finfo(float).max).any(1),
        f"which looks like an infinity that np.nan_to_num has made finite. {_MISSING_ADVICE}",
    )
    refuse(
        np.isneginf(table).all(1),
        "so the row is impossible in every state. Pass data that the emission can produce",
    )
    if not is_close(subject.table(subject.emission, subject.x), table):
        subject.fail(
            ".log_density gives different results for the same rows. It must not draw random "
            "numbers or change the emission"
        )
    order = subject.rng.permutation(len(table))
    for rows in order, order[: len(order) // 2], order[:1]:
        given = f", given {len(rows)} of the rows,"
        if not is_close(subject.table(subject.emission, subject.x[rows], given), table[rows]):
            subject.fail(
                ".log_density gives a different result for a row when the other rows or their "
                "order change. The density of a row must not depend on other rows. To use earlier "
                "steps, set n_lags"
            )


def check_missing_values(subject: Subject) -> None:
    x, d = subject.x.copy(), subject.emission.n_features
    is_possible = subject.table(subject.emission, x) > -np.inf
    for column in range(d if d > 1 else 0):
        table = log_density_without(subject.emission, x, np.arange(d) == column)
        if table is not None and not np.isfinite(table[is_possible]).all():
            subject.fail(
                f".log_density is not finite where only column {column} is missing (NaN). It must "
                f"return the log-density of the other columns. {_MISSING_ADVICE}"
            )
    x[:, :d] = np.nan
    table = subject.table(subject.emission, x, ", given missing values (NaN),")
    if not (is_zero := abs(table) < 1e-9).all():
        subject.fail(
            f".log_density gives {table[~is_zero][0]} for a missing observation, but a missing "
            f"value (NaN) must have a log-density of 0. {_MISSING_ADVICE}"
        )


def check_saving(subject: Subject) -> None:
    emission, k = subject.emission, subject.emission.n_states
    if not emission._is_declared:
        return
    model = Model.checked(np.full(k, 1 / k), np.eye(k), emission, None)
    try:
        loaded = storage.unpack(storage.pack(model), "its file").emission
    except (TypeError, ValueError) as error:
        subject.fail(f" cannot be saved and loaded: {error}", error)
    if not is_close(subject.table(loaded, subject.x), subject.table(emission, subject.x)):
        subject.fail(
            " gives different densities after it is saved and loaded. Declare everything that "
            "log_density depends on in `parameters` or `settings`, and do not give another class "
            "the same name"
        )
