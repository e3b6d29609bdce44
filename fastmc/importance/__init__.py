"""Importance sampling and sequential Monte Carlo, with the evidence and checks of the weights."""

from fastmc.importance.diagnosis import Diagnosis, ErrorBounds, diagnose
from fastmc.importance.gradient import gradient_sample
from fastmc.importance.plain import sample
from fastmc.importance.sequential import smc

__all__ = ["Diagnosis", "ErrorBounds", "diagnose", "gradient_sample", "sample", "smc"]
