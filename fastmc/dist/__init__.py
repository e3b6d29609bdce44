"""Probability distributions, each one NumPy expression that serves plain arrays and traced parameters alike."""

from fastmc.dist.base import Distribution
from fastmc.dist.compound import Censored, Mixture, Truncated
from fastmc.dist.continuous import (
    Beta,
    Cauchy,
    Exponential,
    Flat,
    Gamma,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    Laplace,
    Logistic,
    LogNormal,
    Normal,
    StudentT,
    Uniform,
    VonMises,
    Weibull,
)
from fastmc.dist.discrete import Bernoulli, Binomial, Categorical, NegativeBinomial, OrderedLogistic, Poisson
from fastmc.dist.multivariate import Dirichlet, LKJCholesky, MultivariateNormal

__all__ = [
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Censored", "Dirichlet", "Distribution", "Exponential",
    "Flat", "Gamma", "HalfCauchy", "HalfNormal", "InverseGamma", "LKJCholesky", "Laplace", "LogNormal", "Logistic",
    "Mixture", "MultivariateNormal", "NegativeBinomial", "Normal", "OrderedLogistic", "Poisson", "StudentT",
    "Truncated", "Uniform", "VonMises", "Weibull",
]  # fmt: skip
