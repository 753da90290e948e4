"""Scoring, decoding, prediction, sampling and the E-step, as functions of a `Model`."""

from ..transitions import MAX_STATES
from .model import Model
from .paths import Decoding, Ranking

__all__ = ["MAX_STATES", "Decoding", "Model", "Ranking"]
