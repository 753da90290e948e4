"""Checks the covariates of data against a model, and selects the columns that the model reads."""

from copy import copy

import numpy as np

from ..data.checks import Array
from ..data.packed import PackedSequences
from ..data.symbols import listed
from .model import Model


def first_covariates(
    model: Model, sequences: PackedSequences, are_new: Array | bool = True
) -> tuple[Array, Array]:
    """Return the index of each new sequence's first row, and the start's covariates in that row."""
    assert sequences.covariates is not None
    rows = sequences.begins[(sequences.lengths > 0) & are_new]
    covariates = sequences.covariates[rows, : model.start.n_covariates].astype(np.float64)
    if (is_invalid := ~np.isfinite(covariates).all(1)).any():
        raise ValueError(
            f"covariates has {covariates[is_invalid][0]} at "
            f"{sequences.locate(rows[is_invalid][0])}, but the initial distribution depends on "
            "that row, so it must be finite. Fill in the row, or drop the sequence"
        )
    return rows, covariates


def require_covariates(model: Model, sequences: PackedSequences) -> None:
    """Raise if required covariates are absent, or if a gap between times is not a number.

    Transitions that were fitted with covariates never use their default covariate.
    """
    headers, kind = model.headers, model.transitions
    found = 0 if sequences.covariates is None else sequences.covariates.shape[1]
    if found <= kind._reads_times < model.n_covariates and headers.has_covariates:
        names = f" ({listed(headers.covariates)})" if headers.covariates else ""
        raise ValueError(
            f"this model was fitted with covariates{names}, but none were given. Pass them as "
            "covariates= to fh.Sequences, to fh.Sequences.from_table or to model.sample"
        )
    if kind.default_covariate is not None and any(sequences.covariate_levels):
        raise TypeError(
            f"the covariate of {type(kind).__name__} is the time gap between steps, but x has a "
            "categorical or text column there. Convert that column to numbers"
        )


def with_empty_covariates(model: Model, sequences: PackedSequences) -> PackedSequences:
    """Give sequences that have no steps the columns of covariates that the model reads."""
    sequences = copy(sequences)
    sequences.covariates = np.empty((0, model.n_covariates))
    return sequences


def model_inputs(model: Model, sequences: PackedSequences) -> PackedSequences:
    """Check the covariates, and return the sequences with the columns that the emission reads.

    Data without covariates gets the transitions' default covariate, if they have one. Data without
    steps needs no covariates.
    """
    wanted, default = model.n_covariates, model.transitions.default_covariate
    if wanted and not len(sequences.values):
        sequences = with_empty_covariates(model, sequences)
    elif wanted:
        require_covariates(model, sequences)
        if not model.start.parameters:
            model.transitions._require_stationary_start(sequences)
    if default is not None and sequences.covariates is None and not model.start.n_covariates:
        sequences = copy(sequences)
        sequences.covariates = np.full((len(sequences.values), wanted), default)
    found = 0 if sequences.covariates is None else sequences.covariates.shape[1]
    if wanted and found != wanted:
        wanted, found = (n - model.transitions._reads_times for n in (wanted, found))
        owner = "these transitions take"
        if model.start.n_covariates:
            owner = "the initial distribution takes"
        advice = f"pass fh.Sequences(x, covariates=...) with {wanted} columns of covariates"
        advice = (
            advice if wanted else "leave them out, or give the transitions coefficients for them"
        )
        if any(sequences.covariate_levels):
            advice = (
                "a categorical covariate counts as one dummy (indicator) variable for each level "
                "except the first. If this data lacks some levels, make the column categorical "
                "and declare all the levels"
            )
        raise ValueError(f"{owner} {wanted} covariates, but x has {found}: {advice}")
    values = model.emission._inputs(sequences)
    return sequences if values is sequences.values else sequences.with_values(values)
