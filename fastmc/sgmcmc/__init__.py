"""Stochastic-gradient MCMC, after Ma, Chen and Fox (2015). Every method here is approximate."""

from fastmc._core.sgmcmc.diffusion import DivergenceError
from fastmc.sgmcmc.lda import LDA, held_out_perplexity
from fastmc.sgmcmc.recipe import Recipe
from fastmc.sgmcmc.riemannian import SGRHMC, SGRLD
from fastmc.sgmcmc.samplers import SGHMC, SGLD, SGNHT
from fastmc.sgmcmc.settings import Decay

__all__ = [
    "LDA",
    "SGHMC",
    "SGLD",
    "SGNHT",
    "SGRHMC",
    "SGRLD",
    "Decay",
    "DivergenceError",
    "Recipe",
    "held_out_perplexity",
]
