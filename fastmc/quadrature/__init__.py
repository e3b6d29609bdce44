"""Bayesian quadrature: integrals of expensive functions, and small weighted summaries of a distribution."""

from fastmc.quadrature.integral import Integral
from fastmc.quadrature.kernels import RBF, Matern
from fastmc.quadrature.measures import Gaussian, GaussianMixture, Uniform
from fastmc.quadrature.refinement import refine
from fastmc.quadrature.rule import Rule, design, integrate

__all__ = [
    "RBF",
    "Gaussian",
    "GaussianMixture",
    "Integral",
    "Matern",
    "Rule",
    "Uniform",
    "design",
    "integrate",
    "refine",
]
