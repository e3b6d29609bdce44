"""Optimisation with no learning rate to tune; modes, whitening and Taylor expansions."""

from fastmc.optimize.descent import minimize
from fastmc.optimize.expansion import Expansion, ModeNotFoundError, expand
from fastmc.optimize.objectives import Evaluation, batch_moments
from fastmc.optimize.search import Step, line_search

__all__ = [
    "Evaluation",
    "Expansion",
    "ModeNotFoundError",
    "Step",
    "batch_moments",
    "expand",
    "line_search",
    "minimize",
]
