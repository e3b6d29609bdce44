"""Exact sampling of models with varying effects and smooths, by blocks."""

from fastmc.multilevel.sampler import Sweeps

__all__ = ["Sweeps"]
