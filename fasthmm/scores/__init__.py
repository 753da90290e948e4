"""The HMM algorithms as functions of arrays of scores, which are unnormalised log-weights.

The score of a path of states is the sum of its start, transition, emission and end scores, and the
weight of the path is exp(score). If the scores are log-probabilities, the model is an HMM.
Otherwise it is, for example, a linear-chain conditional random field (CRF).

Examples
--------
>>> fh.scores.viterbi([0, 0], [[1, 0], [0, 1]], [[2, 0], [0, 3]])
(array([0, 1]), 5.0)
"""

from . import jit
from .functions import forward_backward, log_likelihood, posteriors, viterbi
from .graphs import Graphs

__all__ = ["Graphs", "forward_backward", "log_likelihood", "posteriors", "viterbi"]

jit.register()
