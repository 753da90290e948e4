import numpy as np
import pytest

from fasthmm import inference
from fasthmm.engine import routes, seams, shortcut, sweeps, trellis
from fasthmm.kernels.machine.cpu import LANES
from fasthmm.kernels.ways import SCALED


def in_groups_of(lanes):
    def groups(lengths, which, cost):
        pieces = np.arange(len(lengths)) if which is None else which
        order = pieces[np.argsort(-lengths[pieces])][: np.count_nonzero(lengths[pieces])]
        return [(lanes, order, 1e6)] if len(order) else []

    return groups


@pytest.fixture(params=["lanes", "alone", "checkpoints", "cut", "log_space"])
def route(request, monkeypatch):
    """Forces each route in turn, on inputs far smaller than those that would choose it."""
    patch = monkeypatch.setattr
    # A model remembers how it was packed, and tests share models.
    forgetful = property(lambda self: {}, lambda self, value: None)
    patch(sweeps.Sweeper, "_packed", forgetful, raising=False)
    patch(inference.Inference, "_shortcuts", forgetful)
    if request.param != "alone":
        patch(shortcut.Shortcut, "run", lambda *_: np.nan)
    patch(routes, "groups", in_groups_of(1 if request.param == "alone" else LANES))
    if request.param in ("alone", "checkpoints"):
        patch(routes, "block", lambda rows, width, lanes: LANES if lanes == 1 else 3)
        patch(routes, "segment", lambda numbers_a_step, links, lanes: 1)
    if request.param == "cut":
        patch(routes, "NEVER_CUT", 0)
        patch(routes, "shortest_to_cut", lambda total, cost: 30)
        patch(routes, "piece_length", lambda total, *_: max(total // 12, 8))
        patch(seams.Seams, "_forgetting_time", lambda *_: 4)
    if request.param == "log_space":
        attempt = trellis.Trellis._attempt

        def doubt_everything(self, request, batch, algebra, which):
            if algebra != SCALED:
                return attempt(self, request, batch, algebra, which)
            batch.scores[batch.lengths > 0] = np.nan

        patch(trellis.Trellis, "_attempt", doubt_everything)
    return request.param
