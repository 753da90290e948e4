"""Planning the compiled driver's E-steps. See kernels/fitting/passes.py.

Each choice depends on the model and on one series alone, never on the other series or on the
number of threads, so neither of those changes a result.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..data.checks import Array
from ..data.packed import PackedSequences
from ..engine import Markov, Task, Trellis, shortcut, side_by_side, tuning
from ..engine.plan import Planner, Route
from ..engine.sweeps import as_input
from ..kernels.driver.job import NO_FLOATS, NO_INPUT, Inputs
from ..kernels.fitting import passes
from ..kernels.fitting.loop import N_JOBS
from ..kernels.machine.cpu import LANES
from ..kernels.recursions.variants import SCALED
from .compiled_model import CompiledModel
from .series import Series

_ROUTES = "warm-ups", "transfers", 1, LANES  # An uncut route is identified by its lanes.
_MOST_REMEMBERED = 64


class Jobs:
    """The engine's jobs for models of one form. Each is prepared when it is first needed."""

    def __init__(self, model: CompiledModel, is_labelled: bool, planner: Planner) -> None:
        self._is_labelled, self._planner = is_labelled, planner
        self._emitter, self._k = model.emitter, model.model.n_states
        self._allowed = 1.0 - model.model.transitions._fixed_entries["probs"]
        self._densities = model.densities
        self.cost = self._trellis(follows_error=False).cost(Task.COUNTS, SCALED)
        self.in_turn, self.side_by_side = np.zeros((2, N_JOBS, 2), np.intp)
        """The `Passes.jobs` arrays of the kernels `in_turn` and `side_by_side`."""
        self.routes: dict[int, Route] = {}
        self._kept_alive: list[Any] = []

    def _trellis(self, follows_error: bool) -> Trellis:
        """A trellis with a link for each transition that a fit may use.

        The driver supplies the links' weights. `follows_error` asks for the guard that tracks the
        underflow error, which a chain needs if it may not be mixing.
        """
        markov = Markov(np.ones(self._k), self._allowed)
        markov.is_mixing &= not follows_error
        densities = self._densities
        return Trellis(markov, lambda plain: densities)

    def prepare_in_turn(self, number: int) -> None:
        route, trellis = self.routes[number // 2], self._trellis(follows_error=number % 2 == 1)
        template = shortcut.template(
            trellis, Task.COUNTS, SCALED, route, self._planner, is_labelled=self._is_labelled
        )
        cells = shortcut.weight_cells(trellis.markov, template.setup).astype(np.uint32)
        self._kept_alive += template, cells
        # The job's address comes last, since another thread runs the job as soon as it is there.
        self.in_turn[number, 1] = cells.ctypes.data
        self.in_turn[number, 0] = template.memory.ctypes.data

    def prepare_side_by_side(self, number: int) -> None:
        memory, job = side_by_side.template(self._k, self._emitter, self._is_labelled, number == 0)
        self._kept_alive += memory, job
        self.side_by_side[number, 0] = memory.ctypes.data


_jobs: dict[Hashable, Jobs] = {}


def _jobs_for(model: CompiledModel, is_labelled: bool, planner: Planner) -> Jobs:
    """The `Jobs` for models of this form. Preparing them can take longer than a small fit."""
    key = model.engine_key, is_labelled, planner
    if (jobs := _jobs.get(key)) is None:
        jobs = Jobs(model, is_labelled, planner)
        shortcut.remember(_jobs, key, jobs, _MOST_REMEMBERED)
    return jobs


class Passes:
    """One way of running E-steps, and the series for which it is used."""

    takes: Array
    """For each series, whether this kind of E-step runs it."""
    models_at_once: int
    n_scratch: int
    longest_time: float
    """The approximate time of the longest E-step, in nanoseconds."""
    for_kernels: tuple[Any, ...]
    """The fields of the kernels' `Passes` struct."""

    def __init__(self, data: Series, inputs: PackedSequences, jobs: Jobs) -> None:
        assert data.batch is not None
        self._jobs, labels, weights = jobs, data.batch.labels, data.batch.weights
        labels_input = NO_INPUT if labels is None else as_input(labels[:, None])
        self.series = (
            Inputs(as_input(inputs.values), labels_input),
            data.per_series,
            inputs.begins,
            inputs.lengths,
            weights is not None,
            NO_FLOATS if weights is None else np.ascontiguousarray(weights),
        )
        """The fields of the kernels' `Series` struct."""

    def prepare(self, job_number: int) -> None:
        """Prepare a job that a worker has reported as missing."""
        raise NotImplementedError


class InTurn(Passes):
    """E-steps of one model at a time.

    This handles the `wanted` series whose E-step should take at most `most_time` nanoseconds.
    """

    def __init__(
        self,
        model: CompiledModel,
        data: Series,
        inputs: PackedSequences,
        jobs: Jobs,
        planner: Planner,
        wanted: Array,
        most_time: float,
    ) -> None:
        super().__init__(data, inputs, jobs)
        lengths = inputs.lengths.reshape(data.n_series, -1)
        plans = np.empty((data.n_series, passes.PLAN_HEAD + data.per_series), np.intp)
        plans[:, passes.PLAN_HEAD :] = (-lengths).argsort(1, kind="stable")
        self.takes, self.longest_time = np.zeros(data.n_series, bool), 0.0
        for n in wanted.nonzero()[0].tolist():
            sizes = lengths[n].tolist()
            routes, time = planner.on_one_thread(len(sizes), sum(sizes), max(sizes), jobs.cost)
            if time <= most_time:
                self.takes[n], self.longest_time = True, max(self.longest_time, time)
                numbers = [*map(self._number, routes), -1, -1][: passes.MOST_ROUTES]
                plans[n, : passes.PLAN_HEAD] = *numbers, routes[0].longest_warm_up

        rows = model.model.n_states + LANES  # No panel pads the states by more.
        self.models_at_once = 1
        self.n_scratch = 3 * rows * (rows + 1) + 4 * data.per_series + model.n_sums
        if self.longest_time:
            kernels = passes.in_turn.address(), shortcut.work.address()
            self.for_kernels = *kernels, jobs.in_turn.ravel(), plans.ravel(), NO_FLOATS, 1

    def _number(self, route: Route) -> int:
        """Record the route with the jobs, and return its number."""
        number = _ROUTES.index(route.guess or route.lanes)
        self._jobs.routes[number] = route
        return number

    def prepare(self, job_number: int) -> None:
        self._jobs.prepare_in_turn(job_number)


class ModelsInLanes(Passes):
    """E-steps with a model in each lane, for the `wanted` series whose values are all valid."""

    def __init__(
        self, model: CompiledModel, data: Series, inputs: PackedSequences, jobs: Jobs, wanted: Array
    ) -> None:
        super().__init__(data, inputs, jobs)
        lengths = inputs.lengths * wanted.repeat(data.per_series)
        folded = side_by_side.fold(model.emitter, inputs.values, inputs.begins, lengths)
        self.takes = wanted & ~folded.is_refused.reshape(data.n_series, -1).any(1)
        self.models_at_once, self.n_scratch = LANES // data.per_series, LANES * model.n_sums
        step_time = side_by_side.cost(model.model.n_states, model.densities)
        self.longest_time = LANES * int(lengths.max()) * step_time
        kernels = passes.side_by_side.address(), shortcut.work.address()
        arrays = jobs.side_by_side.ravel(), folded.places.ravel(), folded.features
        self.for_kernels = *kernels, *arrays, self.models_at_once

    def prepare(self, job_number: int) -> None:
        self._jobs.prepare_side_by_side(job_number)


def plan_passes(
    model: CompiledModel, data: Series, is_one_of_many: bool, planner: Planner
) -> list[Passes]:
    """The kinds of E-step that take some series. The Python driver takes the other series."""
    batch = data.batch
    assert batch is not None
    most_time = tuning.LONGEST_PASS_OF_MANY if is_one_of_many else tuning.LONGEST_PASS_OF_ONE
    # `most_time` is in nanoseconds, and a step takes at least about one.
    is_too_long = data.n_series == 1 and len(batch.sequences.values) > most_time
    if is_too_long or not len(batch.sequences.values):
        return []
    inputs = batch.sequences.with_values(model.model.emission._inputs(batch.sequences))
    jobs, plans = _jobs_for(model, batch.labels is not None, planner), list[Passes]()
    lengths = inputs.lengths.reshape(data.n_series, -1)
    weighed = lengths if batch.weights is None else lengths * batch.weights.reshape(lengths.shape)
    # A series with no observations is left to the Python driver, which raises the error for it.
    wanted = np.add.reduce(weighed, 1) > 0

    if is_one_of_many and side_by_side.is_worthwhile(model.model.n_states, data.per_series):
        is_short = wanted & (lengths.max(1) <= tuning.LONGEST_SIDE_BY_SIDE)
        if is_short.any():
            plans.append(ModelsInLanes(model, data, inputs, jobs, is_short))
            wanted &= ~is_short
    if np.count_nonzero(wanted):
        plans.append(InTurn(model, data, inputs, jobs, planner, wanted, most_time))
    return [plan for plan in plans if np.count_nonzero(plan.takes)]
