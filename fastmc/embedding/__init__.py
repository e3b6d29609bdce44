"""Arithmetic on random variables that are held as weighted points."""

from fastmc.embedding.distance import median_kernel, mmd
from fastmc.embedding.variable import RandomVariable, apply

__all__ = ["RandomVariable", "apply", "median_kernel", "mmd"]
