"""Exact samplers that read all the data at every step."""

from fastmc.mcmc.hamiltonian import HMC, NUTS
from fastmc.mcmc.metropolis import AdaptiveMetropolis

__all__ = ["HMC", "NUTS", "AdaptiveMetropolis"]
