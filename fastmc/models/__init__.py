"""What is sampled."""

from fastmc.models.base import ContinuousModel, Model
from fastmc.models.glm import GLM
from fastmc.models.target import Target

__all__ = ["GLM", "ContinuousModel", "Model", "Target"]
