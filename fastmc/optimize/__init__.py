"""Optimisation with no learning rate to tune; modes, whitening and Taylor expansions."""

from typing import Any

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
    "find_mode",
    "line_search",
    "minimize",
]


def __getattr__(name: str) -> Any:
    # It needs scipy.optimize, which would slow `import fastmc`.
    if name != "find_mode":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fastmc.optimize.mode import find_mode

    return find_mode
