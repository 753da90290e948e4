"""The recursions as plain functions of log-weights, which need not be normalised.

A path weighs exp(the sum of its scores): its start, its transitions, its emissions and its end.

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
