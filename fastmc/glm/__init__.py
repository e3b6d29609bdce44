"""Generalised linear models."""

from fastmc.glm.model import GLM

__all__ = ["GLM"]
