"""The estimation of `emissionprob_`, which `CategoricalHMM` and `MultinomialHMM` share."""

from typing import Any

import numpy as np

from ..data.checks import Array
from ..fitting.mstep import MStep
from ..parameters.counts import normalised
from .builtin import BuiltInHMM
from .em import Stats
from .inputs import is_one, with_dirichlet
from .utils import normalize


class SymbolHMM(BuiltInHMM):
    emissionprob_: Array
    emissionprob_prior: Any = 1.0
    _fh_emission_attributes = "n_features", "emissionprob_"
    _fh_parameter_names = {"e": "emission"}

    def _fh_from_emission(self, emission: Any, params: str) -> None:
        self.emissionprob_, self.n_features = emission.probs.copy(), emission.probs.shape[1]

    def _fh_n_emission_scalars(self) -> dict[str, int]:
        return {"e": self.n_components * (self.n_features - 1)}

    def _init(self, X: Array, lengths: Any = None) -> None:
        super()._init(X, lengths)
        rng = self._fh_lasting_generator()
        if self._needs_init("e", "emissionprob_"):
            self.emissionprob_ = rng.random_sample((self.n_components, self.n_features))
            normalize(self.emissionprob_, axis=1)

    def _check(self) -> None:
        super()._check()
        self._fh_check_table("emissionprob_")
        self._check_sum_1("emissionprob_")

    def _initialize_sufficient_statistics(self) -> Stats:
        stats = super()._initialize_sufficient_statistics()
        return stats | {"obs": np.zeros((self.n_components, self.n_features))}

    def _fh_sums_wanted(self) -> list[str]:
        return ["obs"] if "e" in self.params else []

    def _fh_add_emission(self, stats: Stats, statistics: Array) -> None:
        if self._fh_sums_wanted():
            stats["obs"] += statistics

    def _fh_native_m_step(self, X: Array, stats: Stats) -> MStep | None:
        return super()._fh_native_m_step(X, stats) if is_one(self.emissionprob_prior) else None

    def _do_mstep(self, stats: Stats) -> None:
        super()._do_mstep(stats)
        if "e" in self.params:
            counts = with_dirichlet("emissionprob_prior", self.emissionprob_prior, stats["obs"])
            # A prior may make a zero probability positive.
            allowed = np.where(counts > 0, counts, self.emissionprob_)
            self.emissionprob_ = normalised(counts, allowed)
