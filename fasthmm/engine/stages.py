"""The lists of stages that tasks are made of. Each is named for what it yields."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..kernels.cutting import transfers
from ..kernels.io import folding, observations, writing
from ..kernels.machine.cpu import LANES, WIDTH
from ..kernels.machine.jit import Callback
from ..kernels.recursions import (
    age_lattices,
    ages,
    backward,
    drawing,
    forward,
    guard,
    lattices,
    ranking,
    steps,
    viterbi,
    xi,
)
from ..kernels.recursions.variants import LOG, SCALED, Variant
from ..kernels.transitions import jumping, sparse, wide
from ..kernels.transitions import stages as transitions

Stages = list[tuple[Callback, Any]]
"""Kernels, each with what it is compiled for: a `Variant`, a dtype or None."""


class Case(NamedTuple):
    """Everything, apart from the task itself, that decides a task's stages."""

    variant: Variant
    dtype: np.dtype[Any]
    """The dtype of the result's table."""
    is_plain: bool
    """Whether the emission gives probabilities, not logarithms."""
    is_labelled: bool
    is_mixing: bool
    is_dense: bool
    is_wide: bool
    """Whether transitions/wide.py can make the matrices."""
    is_listed: bool = False
    """Whether the chain is a list of allowed transitions, and has no links for the others."""
    copies_rows: bool = False
    """Whether a lone piece's likelihoods are copied from the rows of the emission's table."""

    @property
    def is_shifted(self) -> bool:
        return self.variant.semiring == SCALED and not self.is_plain

    @property
    def follows_error(self) -> bool:
        return self.variant.semiring == SCALED and not self.is_mixing


def nothing(case: Case) -> Stages:
    return []


def _densities(case: Case) -> Stages:
    return [(observations.read_features, None), (observations.fill_likelihoods, None)]


def _matrices(case: Case, transposed: bool = False) -> Stages:
    if case.variant.pooled:
        # All states often share one weight, so a panel of one register is enough.
        narrow = case.variant._replace(states=min(case.variant.states, WIDTH))
        return [(jumping.make_weights, narrow)]
    maker = wide if case.is_wide else transitions
    stage = maker.make_transposed if transposed else maker.make_matrices
    return [(stage, None)] if case.variant.varying else []


def evidence(case: Case) -> Stages:
    """The stages that compute the block's likelihoods, in the layout of the recursions."""
    if case.copies_rows:
        return [(observations.read_features, None), (observations.copy_table_rows, None)]
    stages = _densities(case)
    if case.is_labelled:
        stages.append((observations.apply_labels, None))
    if case.is_shifted:
        stages.append((observations.shift_likelihoods, None))
    if case.is_listed or case.variant.aged:
        stages.append((sparse.spread_likelihoods, None))
    if case.variant.lanes == 1:
        stages.append((folding.unfold_likelihoods, None))
    return stages


def alpha(case: Case) -> Stages:
    return [*evidence(case), *_matrices(case), (forward.forward, case.variant)]


def beta(case: Case) -> Stages:
    return [*_matrices(case, transposed=True), (backward.backward, case.variant)]


def plain_gamma(case: Case) -> Stages:
    return [(backward.leave_log_space, case.variant)] if case.variant.semiring == LOG else []


def _gamma(case: Case) -> Stages:
    return beta(case) + plain_gamma(case)


def write(case: Case) -> Stages:
    return [(writing.write_output, case.dtype)]


def _gather(case: Case) -> Stages:
    """The stage, if needed, that adds up the output of hidden states by visible state."""
    return [(sparse.gather_output, None)] if case.is_listed or case.variant.aged else []


def _check_each_step(case: Case) -> Stages:
    return [(guard.check_each_step, case.variant)] if case.follows_error else []


def filtered(case: Case) -> Stages:
    stages = [*_check_each_step(case), (lattices.take_filtered, case.variant)]
    return stages + _gather(case) + write(case)


def step_scores(case: Case) -> Stages:
    stages = [*_check_each_step(case), (steps.take_step_scores, case.variant)]
    return [*stages, (writing.write_step_scores, None)]


def ending(case: Case) -> Stages:
    return [(steps.add_ending, case.variant)]


def _has_ages_in_logs(case: Case) -> bool:
    return case.variant.aged and case.variant.semiring == LOG


def log_alpha(case: Case) -> Stages:
    stages: Stages = [(lattices.take_log_alpha, case.variant)]
    if _has_ages_in_logs(case):
        stages.append((age_lattices.sum_over_ages, case.variant))
    return stages + write(case)


def log_predicted(case: Case) -> Stages:
    if not _has_ages_in_logs(case):
        return []  # any other chain is predicted from its filter
    kernels = age_lattices.take_log_predicted, age_lattices.sum_over_ages
    return [*((kernel, case.variant) for kernel in kernels), *write(case)]


def before_log_beta(case: Case) -> Stages:
    if case.variant.semiring == LOG and not case.variant.aged:
        return [*evidence(case), (lattices.skip_forward, case.variant)]
    return alpha(case)


def log_beta(case: Case) -> Stages:
    variant = case.variant
    stages = [*beta(case), (lattices.take_log_beta, variant)]
    if variant.semiring == SCALED:
        stages.insert(0, (lattices.forget_alpha, variant))
    elif variant.aged:
        # The likelihoods are read again, since the forward pass has multiplied them by its scales.
        before = [(age_lattices.set_alpha_aside, variant), (lattices.forget_alpha, variant)]
        stages = [*evidence(case), *before, *stages, (age_lattices.average_over_ages, variant)]
    return stages + write(case)


def posteriors(case: Case) -> Stages:
    return _gamma(case) + _gather(case) + write(case)


def pairs(case: Case) -> Stages:
    if case.is_listed:
        return [*_gamma(case), (sparse.write_pairs, case.variant)]
    return [*_gamma(case), *_matrices(case), (writing.write_pairs, case.variant)]


def folded_xi(case: Case) -> Stages:
    variant = Variant(case.variant.semiring, 2, LANES, varying=True, own=case.variant.own)
    return [(folding.fold_alpha_and_ahead, None)] * (case.variant.lanes == 1) + [
        (xi.take_xi, variant)
    ]


def counts(case: Case, output: Callable[[Case], Stages] = nothing) -> Stages:
    variant = case.variant
    stages: Stages = [*_gamma(case), (backward.count_ends, variant), *_gather(case), *output(case)]
    if variant.pooled:
        stages.append((jumping.count_jumps, variant))
    elif variant.aged:
        stages.append((ages.sum_xi, variant))
    elif variant.varying:
        stages += [*folded_xi(case), (transitions.count_transitions, None)]
    else:
        stages.append((xi.sum_xi, variant))
    if variant.lanes == 1:
        stages.append((folding.fold_gamma, None))
    return [*stages, (observations.count_emissions, None)]


def delta(case: Case) -> Stages:
    noting = [(viterbi.note_predecessors, case.variant)] if case.variant.varying else []
    return alpha(case) + noting


def backtrack(case: Case) -> Stages:
    if case.variant.pooled:
        return [*_matrices(case), (jumping.backtrack, case.variant)]
    if case.is_dense and case.variant.lanes > 1 and not case.variant.varying:
        return [(viterbi.backtrack_dense, None)]
    return [(viterbi.backtrack, case.variant)]


def draw(case: Case) -> Stages:
    is_constant = not (case.variant.varying or case.variant.pooled)
    if case.variant.semiring == SCALED and case.is_dense and is_constant:
        return [(drawing.draw_dense, case.variant)]
    return [*_matrices(case), (drawing.draw, case.variant)]


def path(case: Case) -> Stages:
    return [*backtrack(case), (writing.write_path, case.dtype)]


def last_state(case: Case) -> Stages:
    return [(viterbi.choose_last, None)]


def rank(case: Case) -> Stages:
    return [*_matrices(case), (ranking.rank, case.variant)]


def posteriors_and_counts(case: Case) -> Stages:
    return counts(case, write)


def log_densities(case: Case) -> Stages:
    return [*_densities(case), (observations.take_likelihoods, None), *write(case)]


def emission_counts(case: Case) -> Stages:
    kernels = observations.read_features, observations.read_posteriors, observations.count_emissions
    return [(kernel, None) for kernel in kernels]


TRANSFERS: Stages = [
    (transfers.enter_from_origin, None),
    (transfers.keep_for_origin, None),
    (transfers.report_transfers, None),
]
