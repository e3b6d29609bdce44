"""Coordinates in which a GLM with varying intercepts is close to a standard normal."""

from fastmc.optimize.grouped.reference import StandardisedGroups

__all__ = ["StandardisedGroups"]
