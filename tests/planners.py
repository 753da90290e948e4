"""Planners that force one route, whatever the input."""

import numpy as np

from fasthmm.engine.plan import Group, PieceRule, Planner, Route
from fasthmm.kernels.machine.cpu import LANES


class Whole(Planner):
    never_cut = np.inf

    def shortcuts(self, n, total, longest, cost):
        return ()

    def on_one_thread(self, n, total, longest, cost):
        return self.shortcuts(n, total, longest, cost) or (Route(LANES),), 1e3


class InLanes(Whole):
    lanes = LANES

    def groups(self, lengths, which, cost):
        pieces = np.arange(len(lengths)) if which is None else which
        order = pieces[np.argsort(-lengths[pieces])][: np.count_nonzero(lengths[pieces])]
        return [Group(self.lanes, order, lengths[order[0]].item(), 1e6)] if len(order) else []


class Checkpoints(InLanes):
    def spans(self, rows, width, kept, links, lanes):
        spans = super().spans(rows, width, kept, links, lanes)
        return spans._replace(
            block=LANES if lanes == 1 else 3, segment=1, short_segment=1, own_segment=0
        )


class Alone(Checkpoints):
    lanes = 1

    def shortcuts(self, n, total, longest, cost):
        return (Route(1),) if n <= 2 else ()


class Cut(InLanes):
    """Its warm-ups are far too short, so most seams must be mended."""

    never_cut = 0
    one_tile = PieceRule(first_probe=0)
    route = Route(LANES, "warm-ups", 4)

    def shortcuts(self, n, total, longest, cost):
        is_cut = n == 1 and total >= self.shortest_to_cut(total, cost)
        return (self.route, Route(LANES)) if is_cut else ()

    def shortest_to_cut(self, total, cost):
        return 30 if cost.warm_up < np.inf else np.inf

    def cuts(self, total, longest, cost):
        return (self.route,)

    def pieces(self, total, k, goes_back, cost):
        return PieceRule(2, 2, first_probe=0)


class Transfers(Cut):
    route = Route(LANES, "transfers")


class LogSpace(InLanes):
    tries_scaling = False


PLANNERS = {
    "lanes": InLanes(),
    "alone": Alone(),
    "checkpoints": Checkpoints(),
    "cut": Cut(),
    "transfers": Transfers(),
    "log_space": LogSpace(),
}
