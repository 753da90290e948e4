"""Drawing sequences from a model."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from ..data.checks import Array, count, whole_numbers
from ..data.limits import allocate
from ..data.packed import Form, PackedSequences
from ..data.schema import Schema
from ..data.sequences import Sequences
from ..data.types import PerStep, Seed
from ..emissions.precomputed import Precomputed
from ..errors import ImpossibleSequenceError
from .model import Model
from .paths import draw_paths
from .portions import require_covariates
from .walking import walk, walk_to_ends


class Sample(NamedTuple):
    """Observations that a model drew, and the states that produced them."""

    observations: PerStep
    states: PerStep


def _draw_states(model: Model, layout: PackedSequences, rng: np.random.Generator) -> Array:
    """Draw a path of states for each sequence of `layout`, end to end."""
    if model.transitions.end is None and not model.transitions.n_covariates:
        return walk(model, layout.lengths, rng)
    # With nothing observed, the posterior is the chain's own distribution of paths, conditioned on
    # the sequence's length.
    nothing = layout.with_values(np.broadcast_to(0.0, (len(layout.values), model.n_states)))
    nothing.form = Form.CONCATENATED
    chain = Model(model.start, model.transitions, Precomputed(model.n_states))
    try:
        return draw_paths(chain, nothing, 1, rng)[0]
    except ImpossibleSequenceError as error:
        raise ValueError(
            f"no sequence of this model can end after {layout.lengths[error.sequences[0]]} steps. "
            "A length of None lets a sequence end by itself"
        ) from None


def _layout(
    model: Model, lengths: Array, form: Form, covariates: Any, regressors: Any
) -> PackedSequences:
    """Sequences of these lengths, with no observations yet."""
    blank = allocate("the sample", (int(lengths.sum(dtype=np.float64)), 1), np.intp)
    layout = PackedSequences(blank, lengths, form)
    if covariates is not None or regressors is not None:
        by_name = Schema(1, **model.headers._asdict())
        given = Sequences(blank, lengths, covariates, regressors).packed(by_name)
        layout.covariates, layout.regressors = given.covariates, given.regressors
        layout.covariate_levels = given.covariate_levels
        for name in model.unread_inputs(given.headers):
            warnings.warn(f"this model takes no {name}, so the sample ignores them", stacklevel=4)
    require_covariates(model, layout)
    return layout


def emit(model: Model, paths: PackedSequences, rng: np.random.Generator) -> Array | None:
    """Draw an observation for each state in `paths`, or return None if the emission has none."""
    observations = model.emission._sample_along(paths, rng)
    if observations is None:
        return None
    observations = np.asarray(observations)
    if observations.shape[:1] != paths.values.shape[:1]:
        raise ValueError(
            f"{type(model.emission).__name__}.sample(states, rng) must give one observation for "
            f"each of the {len(paths.values)} states, not the shape {observations.shape}"
        )
    return observations


def simulate(
    model: Model, layout: PackedSequences, rng: np.random.Generator
) -> tuple[Array | None, Array]:
    """Draw observations and states, end to end, for the lengths and inputs of `layout`."""
    states = _draw_states(model, layout, rng)
    return emit(model, layout.with_values(states[:, None]), rng), states


def sample(model: Model, lengths: Any, seed: Seed, covariates: Any, regressors: Any) -> Sample:
    rng = np.random.default_rng(seed)
    form = Form.LIST if np.iterable(lengths) else Form.ONE
    if form is Form.ONE:
        lengths = [None if lengths is None else count("lengths", lengths)]
    if isinstance(lengths, list | tuple) and any(length is None for length in lengths):
        if any(length is not None for length in lengths):
            raise ValueError("lengths must all be numbers, or all be None")
        if covariates is not None or regressors is not None:
            raise ValueError("covariates and regressors have a row for each step: give the lengths")
        states, lengths = walk_to_ends(model, len(lengths), rng)
        layout = PackedSequences(states[:, None], lengths, form)
        observations = emit(model, layout, rng)
    else:
        layout = _layout(model, whole_numbers("lengths", lengths), form, covariates, regressors)
        observations, states = simulate(model, layout, rng)
    given: Any = None if observations is None else layout.per_step(observations)
    return Sample(given, layout.per_step(states))
