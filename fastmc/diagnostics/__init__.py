"""Checks of Monte Carlo output, as functions of arrays."""

from fastmc.diagnostics.chains import describe_chains, ess_bulk, ess_tail, mcse, r_hat

__all__ = ["describe_chains", "ess_bulk", "ess_tail", "mcse", "r_hat"]
