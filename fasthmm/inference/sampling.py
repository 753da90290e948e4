"""Drawing sequences from a model."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from ..data.checks import Array, count, whole_numbers
from ..data.gaps import following, last_times
from ..data.limits import allocate
from ..data.packed import Form, PackedSequences
from ..data.reading import as_packed
from ..data.schema import Schema
from ..data.sequences import Sequences
from ..data.types import PerStep, Seed
from ..emissions.precomputed import Precomputed
from ..errors import ImpossibleSequenceError
from ..transitions import Start, Transitions
from .answers import last_filtered
from .inputs import require_covariates
from .model import Model
from .paths import draw_paths
from .walking import walk, walk_to_ends


class Sample(NamedTuple):
    """The result of `HMM.sample`.

    Attributes
    ----------
    observations : the simulated observations, or None if the model has no emission distribution.
    states : the hidden states that produced the observations.
    """

    observations: PerStep
    states: PerStep


def _draw_states(model: Model, layout: PackedSequences, rng: np.random.Generator) -> Array:
    """Draw a path of states for each sequence of `layout`, end to end."""
    if model.transitions.end is None and not model.n_covariates:
        return walk(model, layout.lengths, rng)
    # With nothing observed, the posterior is the chain's own distribution of paths, conditioned on
    # the sequence's length.
    nothing = layout.with_values(np.broadcast_to(0.0, (len(layout.values), model.n_states)))
    nothing.form = Form.CONCATENATED
    chain = Model(model.start, model.transitions._for_sampling(), Precomputed(model.n_states))
    try:
        return draw_paths(chain, nothing, 1, rng)[0]
    except ImpossibleSequenceError as error:
        raise ValueError(
            f"no sequence of this model can end after {layout.lengths[error.sequences[0]]} steps. "
            "Pass another length, or None to sample each sequence until it ends"
        ) from None


class Inputs(NamedTuple):
    """The arguments of `HMM.sample` that have a row for each step."""

    covariates: Any = None
    regressors: Any = None
    times: Any = None

    @property
    def are_given(self) -> bool:
        return any(own is not None for own in self)


def _layout(model: Model, lengths: Array, form: Form, inputs: Inputs) -> PackedSequences:
    """Return sequences with these lengths and inputs, and placeholders for the observations."""
    blank = allocate("the sample", (int(lengths.sum(dtype=np.float64)), 1), np.intp)
    layout = PackedSequences(blank, lengths, form)
    if inputs.are_given or model.schema.reads_times:
        by_name = Schema(1, **model.headers._asdict(), reads_times=model.schema.reads_times)
        given = Sequences(blank, lengths, *inputs).packed(by_name._replace(every="row"))
        layout.covariates, layout.regressors = given.covariates, given.regressors
        layout.covariate_levels, layout.times = given.covariate_levels, given.times
        for name in model.unread_inputs(given.headers):
            warnings.warn(f"this model takes no {name}, so the sample ignores them", stacklevel=5)
    require_covariates(model, layout)
    return layout


def emit(
    model: Model, paths: PackedSequences, rng: np.random.Generator, past: Array | None = None
) -> Array | None:
    """Draw an observation for each state in `paths`, or return None if the emission has none."""
    emission = model.emission
    observations = (
        emission._sample_along(paths, rng)
        if past is None
        else emission._sample_after(paths, past, rng)
    )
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


def _drawn(
    model: Model,
    lengths: Any,
    rng: np.random.Generator,
    inputs: Inputs,
    past: PackedSequences | None,
) -> PackedSequences:
    """Draw paths of states with these lengths.

    If there is a `past`, each path is drawn with one extra state in front, which is the state at
    the last step of the past. That state is then removed.
    """
    n_before = int(past is not None)
    form = Form.LIST if np.iterable(lengths) else Form.ONE
    if form is Form.ONE:
        lengths = [None if lengths is None else count("lengths", lengths)]
    if isinstance(lengths, list | tuple) and any(length is None for length in lengths):
        if any(length is not None for length in lengths):
            raise ValueError("lengths must all be numbers, or all be None")
        if inputs.are_given:
            raise ValueError(
                "a length of None cannot be used with covariates, regressors or times, which have "
                "one row for each step. Pass the lengths as numbers"
            )
        states, lengths = walk_to_ends(model, len(lengths), rng)
        longer = PackedSequences(states[:, None], lengths, form)
        layout = PackedSequences(states[:, None], lengths - n_before, form)
    else:
        longer = layout = _layout(model, whole_numbers("lengths", lengths), form, inputs)
        if past is not None:
            if model.schema.reads_times:
                layout = following(layout, last_times(past).repeat(len(layout)))
            longer = PackedSequences(
                np.insert(layout.values, layout.begins, 0, 0), layout.lengths + 1, form
            )
            if layout.covariates is not None:
                longer.covariates = np.insert(layout.covariates, layout.begins, 0, 0)
        states = _draw_states(model, longer, rng)
    return layout.with_values((np.delete(states, longer.begins) if n_before else states)[:, None])


class _LastState(Start):
    """The filtered distribution at the last step of a sequence, as the start of a chain."""

    def __init__(self, hidden: Array, n_states: int) -> None:
        super().__init__(hidden.reshape(-1, n_states).sum(0))
        self._hidden = hidden

    def hidden_distribution(self, transitions: Transitions) -> Array:
        return self._hidden


def sample(model: Model, lengths: Any, seed: Seed, inputs: Inputs, given: Any = None) -> Sample:
    rng = np.random.default_rng(seed)
    past = None if given is None else as_packed(given, None, model.schema)
    if past is not None and len(past) != 1:
        raise ValueError(
            f"given must be one sequence, not {len(past)}. Call sample once for each sequence"
        )
    if past is None or not len(past.values):
        paths = _drawn(model, lengths, rng, inputs, None)
        observations = emit(model, paths, rng)
    else:
        start = _LastState(last_filtered(model, past)[0], model.n_states)
        later = model.replaced(start=start)
        paths = _drawn(later, lengths, rng, inputs, past)
        observations = emit(model, paths, rng, past.as_floats())
    drawn: Any = None if observations is None else paths.per_step(observations)
    return Sample(drawn, paths.per_step(paths.values[:, 0]))
