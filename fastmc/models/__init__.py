"""What methods may ask of a model, and the models that users write themselves."""

from fastmc.models.base import ContinuousModel, Model
from fastmc.models.data_target import DataTarget
from fastmc.models.program import Program
from fastmc.models.target import Target

__all__ = ["ContinuousModel", "DataTarget", "Model", "Program", "Target"]
