"""What comes back from a run, with its summary, file format, plots and export."""

from fastmc.results.posterior import Posterior
from fastmc.results.problems import ConvergenceWarning
from fastmc.results.subsets import SetPosterior
from fastmc.results.summary import Summary
from fastmc.results.timed import TimedPosterior
from fastmc.results.weighted import WeightedSample

__all__ = ["ConvergenceWarning", "Posterior", "SetPosterior", "Summary", "TimedPosterior", "WeightedSample"]
