"""What is sampled."""

from fastmc.models.base import ContinuousModel, Model
from fastmc.models.data_target import DataTarget
from fastmc.models.glm import GLM
from fastmc.models.rows import RowModel
from fastmc.models.target import Target

__all__ = ["GLM", "ContinuousModel", "DataTarget", "Model", "RowModel", "Target"]
