"""Checks of Monte Carlo output, as functions of arrays."""

from fastmc.diagnostics.chains import describe_chains, ess_bulk, ess_tail, mcse, r_hat
from fastmc.diagnostics.pareto import pareto_k, pareto_smooth, pareto_threshold
from fastmc.diagnostics.stein import kernel_stein_discrepancy, kernel_stein_test, stein_identities

__all__ = [
    "describe_chains",
    "ess_bulk",
    "ess_tail",
    "kernel_stein_discrepancy",
    "kernel_stein_test",
    "mcse",
    "pareto_k",
    "pareto_smooth",
    "pareto_threshold",
    "r_hat",
    "stein_identities",
]
