"""Modes, whitening and Taylor expansions."""

from fastmc.optimize.expansion import Expansion, ModeNotFoundError, expand

__all__ = ["Expansion", "ModeNotFoundError", "expand"]
