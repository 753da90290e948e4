"""The observations that streams must remember, so that lags carry over between updates."""

from typing import NamedTuple

import numpy as np

from ..data.checks import Array
from ..data.packed import Form, PackedSequences
from ..emissions.base import checked_log_density
from .inputs import model_inputs
from .model import Model


class Lookback(NamedTuple):
    """The recent observations of n streams, which an emission with lags needs."""

    model: Model
    recent: Array
    """(n, depth, D): each stream's last observations, oldest first; NaN before it began."""

    @classmethod
    def blank(cls, model: Model, n: int) -> "Lookback":
        """Return the memory of n streams that have seen no observations."""
        emission = model.emission
        # For a user's family with no lags, one step is kept for `_refuse_undeclared_lags`.
        depth = emission.n_lags or int(not emission._is_compiled)
        return cls(model, np.full((n, depth, emission.n_features), np.nan))

    def continued(self, sequences: PackedSequences) -> tuple[PackedSequences, "Lookback"]:
        """Return the model's inputs for the streams' next steps, and the updated memory."""
        n, depth, width = self.recent.shape
        if not depth or not len(sequences.values):
            return model_inputs(self.model, sequences), self
        places = sequences.begins.repeat(depth)

        def after(earlier: Array | float, rows: Array | None) -> Array | None:
            return None if rows is None else np.insert(rows.astype(float), places, earlier, 0)

        values = after(self.recent.reshape(-1, width), sequences.values)
        assert values is not None
        longer = PackedSequences(values, sequences.lengths + depth, Form.CONCATENATED)
        longer.covariates = after(0.0, sequences.covariates)
        longer.regressors = after(0.0, sequences.regressors)
        is_new = np.ones(len(values), bool)
        is_new[longer.begins[:, None] + np.arange(depth)] = False
        longer = model_inputs(self.model, longer)
        rows = longer.values
        inputs = sequences.with_values(rows[is_new])
        # `model_inputs` may have filled in default covariates.
        if longer.covariates is not None:
            inputs.covariates = longer.covariates[is_new]
        if not self.model.emission.n_lags:
            self._refuse_undeclared_lags(rows, is_new)
        last = (longer.begins + sequences.lengths)[:, None] + np.arange(depth)
        return inputs, Lookback(self.model, values[last])

    def _refuse_undeclared_lags(self, rows: Array, is_new: Array) -> None:
        """Raise if a family that declares no lags has densities that depend on earlier rows."""
        emission, is_known = self.model.emission, is_new | ~np.isnan(rows).all(1)
        if is_known.sum() == is_new.sum() or not is_new.any():
            return
        together = checked_log_density(emission, rows[is_known])[is_new[is_known]]
        alone = checked_log_density(emission, rows[is_new])
        if not np.allclose(together, alone, 1e-6, 1e-6, equal_nan=True):
            raise ValueError(
                f"{type(emission).__name__}.log_density(x) depends on earlier rows of x, which a "
                "stream does not store. Set n_lags on the class, so that each row of x ends with "
                "that many earlier observations"
            )
