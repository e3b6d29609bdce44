"""Optimisation with no learning rate to tune; modes and Taylor expansions."""

from fastmc.geometry.newton import Expansion, ModeNotFoundError
from fastmc.optimize.descent import minimize
from fastmc.optimize.mode import ModeExpansion, expand, find_mode
from fastmc.optimize.objectives import Evaluation, batch_moments
from fastmc.optimize.search import Step, line_search

__all__ = [
    "Evaluation",
    "Expansion",
    "ModeExpansion",
    "ModeNotFoundError",
    "Step",
    "batch_moments",
    "expand",
    "find_mode",
    "line_search",
    "minimize",
]
