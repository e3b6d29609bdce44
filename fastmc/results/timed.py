"""The result of chains whose steps shrink, so that each draw stands for a different length of time."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from fastmc._common.types import FloatArray
from fastmc.diagnostics.chains import QUANTILES, chain_columns
from fastmc.results.posterior import Posterior


def evenly_timed(weights: FloatArray, count: int) -> np.ndarray:
    """The indices of `count` draws that are equally spaced in cumulative weight."""
    elapsed = np.cumsum(weights)
    return np.searchsorted(elapsed, (np.arange(count) + 0.5) * (elapsed[-1] / count))


class TimedPosterior(Posterior):
    """A `Posterior` whose ``weights`` are proportional to the step sizes, and sum to one.

    The summary's means, sds and quantiles are weighted. Its diagnostics, the plots and ``to_arviz`` use
    draws taken at equal intervals of time, since the methods behind those know nothing of weights.

    Attributes
    ----------
    weights : array of shape (chain, draw)
    """

    kind: ClassVar[str] = "timed_posterior"
    weights: FloatArray

    def unweighted(self) -> Posterior:
        """Equally weighted draws: as many as there are, evenly spaced in time, so that early ones repeat."""
        chosen = evenly_timed(self.weights[0], self.draws.shape[1])
        stats = {name: values[:, chosen] for name, values in self.stats.items()}
        posterior = Posterior(
            self.draws[:, chosen], self.variables, self.method, exact=self.exact, stats=stats, problems=self.problems
        )
        posterior.source = self.source
        return posterior

    @cached_property
    def _columns(self) -> dict[str, FloatArray]:
        columns = chain_columns(self.unweighted().draws)
        draws, weights = self.draws.reshape(-1, len(self.names)), self.weights.ravel()
        columns["mean"] = np.average(draws, axis=0, weights=weights)
        columns["sd"] = np.sqrt(np.average((draws - columns["mean"]) ** 2, axis=0, weights=weights))
        quantiles = np.quantile(draws, list(QUANTILES.values()), axis=0, weights=weights, method="inverted_cdf")
        return columns | dict(zip(QUANTILES, quantiles, strict=True))

    def plot(self, names: Any = None, kind: str | None = None) -> Any:
        """As `Posterior.plot`, for the `unweighted` draws."""
        return self.unweighted().plot(names, kind)

    def to_arviz(self) -> Any:
        """As `Posterior.to_arviz`, for the `unweighted` draws."""
        return self.unweighted().to_arviz()
