"""A model as the compiled driver takes it. See kernels/fitting/compiled_model.py."""

from collections.abc import Hashable

import numpy as np

from ..engine import densities
from ..inference import Model
from ..kernels.driver.job import NO_FLOATS
from ..kernels.fitting.compiled_model import FAMILY
from ..kernels.lanes.layout import offsets
from ..kernels.transitions import stationary
from ..parameters.declaration import leaves
from .compiled_restrictions import CompiledRestrictions
from .mstep import MStep
from .rows import RowLayout

_WIDEST = 1 << 17  # With more parameters, Python's overhead is negligible in an M-step.
_PER_PARAMETER, _STATIONARY = 60, 100  # nanoseconds, the second for each K^3


def compiled_model(model: Model, layout: RowLayout, m_step: MStep) -> "CompiledModel | None":
    """The model as the kernels take it, or None unless they can pack it and run its M-step."""
    if not (model.is_built_in and model.transitions._is_dense_matrix and layout.width <= _WIDEST):
        return None
    own = model.emission._densities(True)
    if not (model.is_compiled and own and all(density.estimator for density in own)):
        return None
    restrictions = CompiledRestrictions(model, layout, m_step)
    return (
        CompiledModel(model, layout, m_step, restrictions) if restrictions.are_supported else None
    )


class CompiledModel:
    """All that the kernels need to know of a model, beside the values in its row."""

    def __init__(
        self, model: Model, layout: RowLayout, m_step: MStep, restrictions: CompiledRestrictions
    ) -> None:
        self.model, self.layout, k = model, layout, model.n_states
        self.densities = model.emission._densities(True)
        self.emitter, n_sums = densities.pack(self.densities, counting=True)
        self.blank = np.concatenate([np.empty(offsets(k)[-1]), self.emitter.tables])
        self.n_sums, self.n_scratch, self.n_centres = offsets(k)[-1] + n_sums, 0, 0

        start, (matrix, *end), _ = layout.places.values()
        solve = update = 0
        if not start:
            solve, self.n_scratch = stationary.solve.address(), stationary.scratch_size(k)
            update = 0 if restrictions.kept[matrix.entries].all() else stationary.update.address()
        self.m_step_time = (
            _PER_PARAMETER * layout.width
            + (_STATIONARY * k**3 if update else 0)
            + restrictions.time
        )
        """A rough upper bound on the nanoseconds of an M-step and the optimiser's next step."""
        self._records, lengths = self._families(m_step, (end or [matrix])[0].entries.stop)
        restricted, self.n_scratch = restrictions.for_kernels(self._records, self.n_scratch)
        self.for_kernels = (
            k,
            matrix.entries.start,
            bool(end),
            solve,
            update,
            self._records,
            lengths,
            self.emitter.is_plain,
            layout.fixed,
            m_step.pseudocount,
            m_step.start_pseudocount(model),
            NO_FLOATS if m_step.covariance_prior is None else m_step.covariance_prior.ravel(),
            self.blank,
            self.n_sums,
            self.n_centres,
            *restricted,
        )
        """The fields of the kernels' `CompiledModel` struct."""

    def _families(self, m_step: MStep, parameters_at: int) -> tuple[np.ndarray, np.ndarray]:
        """A FAMILY record for each family of the emission, and all their `lengths` in one array.

        `parameters_at` is where the emission begins in a row. This also raises `n_centres` and
        `n_scratch` to what the families need.
        """
        records, lengths, lengths_at = [], [], 0
        table_end = sums_at = offsets(self.model.n_states)[-1]
        for density, leaf in zip(self.densities, leaves(self.model.emission), strict=True):
            scalar, size = (
                density.estimator,
                sum([mask.size for mask in leaf._fixed_entries.values()]),
            )
            assert scalar is not None
            table_end += density.table.size
            is_free = np.count_nonzero(self.layout.fixed[parameters_at:][:size]) < size
            kernels = (
                scalar.pack.address(),
                scalar.read.address(),
                scalar.update.address() * is_free,
            )
            log_prior = scalar.log_prior.address() if scalar.log_prior and m_step.pseudocount else 0
            places = lengths_at, parameters_at, table_end - scalar.table_size, sums_at
            sizes = size, scalar.table_size, scalar.statistics.size, scalar.n_spreads
            records.append((*kernels, log_prior, *places, *sizes, self.n_centres, scalar.n_centres))
            self.n_centres += scalar.n_centres
            lengths.append(scalar.lengths)
            self.n_scratch = max(self.n_scratch, sum(sizes[2:]) + scalar.n_scratch)
            lengths_at, parameters_at = lengths_at + len(scalar.lengths), parameters_at + size
            sums_at += density.n_sums
        return np.array(records, FAMILY), np.concatenate(lengths) if lengths[1:] else lengths[0]

    @property
    def engine_key(self) -> Hashable:
        """A key that is equal for models that can share the engine's jobs."""
        emitter, forbidden = self.emitter, self.model.transitions._fixed_entries["probs"]
        sizes = len(emitter.tables), self.n_sums, *emitter[2:]
        return emitter.parts.tobytes(), *sizes, forbidden.tobytes()

    @property
    def key(self) -> Hashable:
        """A key that is equal for models of one search that differ only in their rows."""
        return self.engine_key, self.layout.key, self._records.tobytes()
