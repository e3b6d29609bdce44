"""Quick approximations to a posterior, each with a check of how far to trust it."""

from fastmc.variational.approximation import Approximation, GaussianApproximation
from fastmc.variational.expansions import laplace
from fastmc.variational.factors import Factor
from fastmc.variational.latents import Bernoulli, Categorical, Gamma, Normal
from fastmc.variational.propagation import expectation_propagation
from fastmc.variational.reparameterised import fit
from fastmc.variational.score import FactorisedApproximation, black_box
from fastmc.variational.stopping import EvidenceBound, early_stopping

__all__ = [
    "Approximation",
    "Bernoulli",
    "Categorical",
    "EvidenceBound",
    "Factor",
    "FactorisedApproximation",
    "Gamma",
    "GaussianApproximation",
    "Normal",
    "black_box",
    "early_stopping",
    "expectation_propagation",
    "fit",
    "laplace",
]
