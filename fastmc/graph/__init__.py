"""Tracing a NumPy function to a graph, which is differentiated and run without Python."""

from fastmc.graph.errors import TraceError
from fastmc.graph.sequences import hmm_log_likelihood, recurrence

__all__ = ["TraceError", "hmm_log_likelihood", "recurrence"]
