"""Launching the compiled driver, which is kernels/fitting/loop.py."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Self

import numpy as np

from ..data.checks import Array
from ..engine import memory, threads
from ..engine.plan import current_planner
from ..inference import Model
from ..kernels.driver.job import NO_FLOATS
from ..kernels.fitting import loop, optimiser
from .compiled_model import CompiledModel, compiled_model
from .mstep import MStep
from .passes import Passes, plan_passes
from .rows import RowLayout
from .series import Series
from .workspace import Settings, Workspace

_TIME_SLICE = 50e6  # A worker returns to Python after about this many nanoseconds.
_USUAL_PASSES = 8  # A launch makes about this many passes for each model.


def form_of(model: Model, m_step: MStep) -> Hashable | None:
    """A key that is equal for models of one search that the compiled driver can run together.

    It is None if the compiled driver cannot run this model.
    """
    compiled = compiled_model(model, RowLayout(model, m_step), m_step)
    return compiled and compiled.key


class CompiledDriver:
    """Runs E-steps, M-steps and the optimiser in compiled code, on one or more threads."""

    def __init__(self, model: CompiledModel, plans: Sequence[Passes]) -> None:
        self._model, self._plans = model, plans
        self._centres = NO_FLOATS
        self.takes: Array = plans[0].takes if len(plans) == 1 else plans[0].takes | plans[1].takes
        """For each series, whether this driver runs the models that are fitted to it."""

    @classmethod
    def for_models(
        cls,
        models: Sequence[Model],
        layouts: Sequence[RowLayout],
        data: Series,
        m_step: MStep,
        settings: Settings,
    ) -> Self | None:
        """A driver for these models, or None if it could run none of their fits."""
        if data.batch is None:
            return None
        first, *others = (compiled_model(*pair, m_step) for pair in zip(models, layouts))
        if not (first and all(other and other.key == first.key for other in others)):
            return None
        key = first.engine_key, first.model.emission._inputs_key, settings.is_one_of_many
        if (plans := data.prepared.get(key)) is None:
            plans = plan_passes(first, data, settings.is_one_of_many, current_planner())
            data.prepared[key] = plans
        return cls(first, plans) if plans else None

    def run(self, work: Workspace, series_of: Array, which: Array, max_iter: int) -> None:
        """Run these models for about one slice of time, or until none needs this driver."""
        if len(self._centres) < (size := len(series_of) * self._model.n_centres):
            self._centres = np.zeros(size)
        for plan in self._plans:
            chosen = which if len(self._plans) == 1 else which[plan.takes[series_of[which]]]
            if not len(chosen):
                continue
            model = self._model
            pass_time = (
                plan.longest_time + min(plan.models_at_once, len(chosen)) * model.m_step_time
            )
            max_passes = max(int(_TIME_SLICE / pass_time), 1)
            description = (
                work.for_kernels,
                model.layout.for_kernels,
                model.for_kernels,
                plan.series,
                plan.for_kernels,
                optimiser.advance.address(),
                series_of,
                self._centres,
                chosen,
                np.zeros(1, np.intp),
                max_iter,
                max_passes,
            )
            size = plan.models_at_once * (len(model.blank) + model.n_sums)
            worker = partial(_work, description, size + max(model.n_scratch, plan.n_scratch))
            n_tiles = -(-len(chosen) // plan.models_at_once)
            time = n_tiles * pass_time * _USUAL_PASSES
            for missing_job in threads.run_at_once(worker, n_tiles, time):
                if missing_job >= 0:
                    plan.prepare(missing_job)


def _work(description: tuple, size: int) -> int:
    """Run one worker. Returns the number of a job that must be prepared for it, or -1."""
    arena = memory.take_arena()
    missing_job, arena_size = loop.drive.compiled(description, np.empty(size), arena)
    memory.give_back(memory.new_arena(arena_size) if arena_size else arena)
    return int(missing_job)
