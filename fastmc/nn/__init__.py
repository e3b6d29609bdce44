"""Highway networks: a model with rows, and estimators that train it with no tuning."""

from fastmc.nn.estimators import HighwayClassifier, HighwayRegressor
from fastmc.nn.gates import Gates
from fastmc.nn.network import HighwayNetwork

__all__ = ["Gates", "HighwayClassifier", "HighwayNetwork", "HighwayRegressor"]
