"""The sampler base classes and the one loop that runs every Markov chain."""

from fastmc.chains.sampler import Plan, Request, Sampler

__all__ = ["Plan", "Request", "Sampler"]
