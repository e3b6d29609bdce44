"""The result of chains whose steps shrink, so that each draw stands for a different length of time."""

from typing import ClassVar

from fastmc.results.posterior import Posterior


class TimedPosterior(Posterior):
    """A `Posterior` whose ``weights`` are proportional to the step sizes, and sum to one.

    Attributes
    ----------
    weights : array of shape (chain, draw)
    """

    kind: ClassVar[str] = "timed_posterior"
