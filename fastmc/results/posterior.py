"""The result of running Markov chains."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from fastmc._common.arrays import as_floats
from fastmc._common.checks import check_count
from fastmc._common.source import Source
from fastmc._common.types import FloatArray
from fastmc._common.variables import Variable, select
from fastmc.diagnostics.chains import QUANTILES, chain_columns
from fastmc.results import export, plots
from fastmc.results.base import Arrays, Header, Result, shared_fields
from fastmc.results.problems import mixing_problems, problem_notes, warn_of
from fastmc.results.source import decode_source, encode_source
from fastmc.results.summary import Summary


def evenly_weighted(weights: FloatArray, count: int) -> np.ndarray:
    """The indices of `count` draws that are equally spaced in cumulative weight."""
    elapsed = np.cumsum(weights)
    return np.searchsorted(elapsed, (np.arange(count) + 0.5) * (elapsed[-1] / count))


def read_weights(values: Any, shape: tuple[int, ...]) -> FloatArray:
    weights = as_floats("weights", values)
    if weights.shape != shape or not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
        raise ValueError(f"weights must have shape {shape}, and be finite, not negative and not all zero.")
    return weights


def unwound(draws: np.ndarray, angles: Mapping[int, Sequence[float]], weights: FloatArray | float = 1) -> np.ndarray:
    """With each periodic column within half a turn of its mean direction."""
    draws = draws.copy() if angles else draws
    for column, (low, high) in angles.items():
        turns = (draws[..., column] - low) / (high - low)
        centre = np.angle((weights * np.exp(2j * np.pi * turns)).sum()) / (2 * np.pi) % 1
        draws[..., column] -= (high - low) * np.round(turns - centre)
    return draws


class Posterior(Result):
    """Draws from several chains, with their diagnostics.

    Attributes
    ----------
    draws : array of shape (chain, draw, dim)
        On the user's scale. ``post["name"]`` gives one variable, as (chain, draw, *shape).
    names : list of str
        One for each of the last axis of ``draws``.
    method : str
        The sampler that ran.
    thin : int
        One iteration in this many was kept.
    exact : bool
        False if the sampler has a bias that longer runs do not remove.
    weights : array of shape (chain, draw), or None
        None when the draws have equal weight. The summary's means, sds and quantiles are weighted. Its
        diagnostics, the plots and ``to_arviz`` use the `unweighted` draws.
    stats : dict
        The sampler's statistics, each of shape (chain, draw), under ArviZ's names.
    angles : dict
        The two limits of each periodic column. The summary takes its draws within half a turn of their mean direction.
    problems : list of str
        Reasons not to trust the draws. Empty means that none was detected.
    """

    kind: ClassVar[str] = "posterior"
    thin = 1

    def __init__(
        self,
        draws: np.ndarray,
        variables: Sequence[Variable],
        method: str,
        *,
        exact: bool = True,
        stats: Mapping[str, np.ndarray] | None = None,
        weights: FloatArray | None = None,
        problems: Sequence[str] = (),
    ) -> None:
        super().__init__(variables, method, exact, stats or {}, problems)
        if draws.ndim != 3 or draws.shape[2] != len(self.names):
            raise ValueError(f"draws has shape {draws.shape}, not (chain, draw, {len(self.names)}).")
        self.draws, self.weights = draws, None if weights is None else read_weights(weights, draws.shape[:2])
        self.resume: Callable[[Posterior, int], None] | None = None  # set by the driver; it runs the chains further
        self.source: Source | None = None  # for a PyMC model

    def __getitem__(self, name: str) -> np.ndarray:
        return select(self.variables, self.draws, name)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"resume": None}

    def _size(self) -> str:
        thinning = f" (thinned by {self.thin})" if self.thin > 1 else ""
        return f"{len(self.draws)} chains x {self.draws.shape[1]} draws{thinning}"

    @cached_property
    def _columns(self) -> dict[str, FloatArray]:
        columns = chain_columns(unwound(self.unweighted().draws, self.angles))
        if self.weights is None:
            return columns
        draws, weights = unwound(self.draws, self.angles).reshape(-1, len(self.names)), self.weights.ravel()
        mean = np.average(draws, axis=0, weights=weights)
        for name, values in ("mean", mean), ("sd", np.sqrt(np.average((draws - mean) ** 2, axis=0, weights=weights))):
            columns[name] = np.where(np.isnan(columns[name]) & (len(draws) > 1), np.nan, values)  # tails too heavy
        quantiles = np.quantile(draws, list(QUANTILES.values()), axis=0, weights=weights, method="inverted_cdf")
        return columns | dict(zip(QUANTILES, quantiles, strict=True))

    def unweighted(self) -> "Posterior":
        """Equally weighted draws: as many as there are, evenly spaced in cumulative weight, so that some repeat."""
        if self.weights is None:
            return self
        shape = self.weights.shape
        chosen = np.unravel_index(evenly_weighted(self.weights.ravel(), self.weights.size).reshape(shape), shape)
        stats = {name: values[chosen] for name, values in self.stats.items()}
        posterior = Posterior(
            self.draws[chosen], self.variables, self.method, exact=self.exact, stats=stats, problems=self.problems
        )
        posterior.source = self.source
        return posterior

    def even_draws(self) -> np.ndarray:
        """Equally weighted draws, shaped (chain, draw, dim)."""
        return self.unweighted().draws

    def summary(self) -> Summary:
        """Means, sds, quantiles and diagnostics, with the problems beneath."""
        columns = {name: values.copy() for name, values in self._columns.items()}
        return Summary(self.names, columns, self._title(), problem_notes(self.problems))

    def mixing_problems(self) -> list[str]:
        """The problems that R-hat and the effective sample size show."""
        if self.source is None:
            return mixing_problems(self.summary(), self.draws)
        derived = [variable.name in self.source.derived for variable in self.variables]
        return mixing_problems(self.summary(), self.draws, np.repeat(derived, [v.size for v in self.variables]))

    def extend(self, draws: int) -> Self:
        """Continue every chain for `draws` more draws, in place, and return this result.

        The draws are those that one longer run with the same `thin` would have given.
        """
        draws = check_count("draws", draws)
        if self.resume is None:
            raise ValueError("A loaded or copied result has no chains to continue. Call sample() again.")
        self.resume(self, draws)
        warn_of(self.problems)
        return self

    def plot(self, names: str | Sequence[str] | None = None, kind: str | None = None) -> Any:
        """Draw the posterior, and return the Matplotlib figure.

        Parameters
        ----------
        names : str or list of str, optional
            The variables to show; by default all.
        kind : {"trace", "forest", "corner"}, optional
            Traces beside densities, one interval a parameter, or each pair. The default is traces for up to 8.
        """
        chosen = plots.choose(self.variables, names)
        return plots.plot_chains(self.unweighted().draws[:, :, chosen], self.summary(), chosen, kind)

    def to_arviz(self) -> Any:
        """An ``xarray.DataTree`` with the groups "posterior" and "sample_stats".

        For a PyMC model it also has "observed_data" and "constant_data". Where an ArviZ older than 1.0 is
        installed, which reads nothing else, it is an ``arviz.InferenceData``.
        """
        even = self.unweighted()
        return export.to_arviz(self.variables, even.draws, even.stats, self.method, self.exact, self.source)

    def save(self, path: str | os.PathLike[str], *, data: bool = False) -> None:
        """Write to exactly this path, replacing any file there. Read it with ``fastmc.load``.

        Parameters
        ----------
        path : str or path
        data : bool
            Whether the file holds a PyMC model's observed and constant data too.
        """
        kept = copy.copy(self)
        if self.source is not None and not data:
            kept.source = self.source.without_data()
        Result.save(kept, path)

    def to_archive(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        header, arrays = super().to_archive()
        arrays["draws"], header["thin"] = self.draws, self.thin
        if self.source is not None:
            header["source"], source_arrays = encode_source(self.source)
            arrays |= source_arrays
        return header, arrays if self.weights is None else arrays | {"weights": self.weights}

    @classmethod
    def from_archive(cls, header: Header, arrays: Arrays) -> Self:
        posterior = cls(arrays["draws"], weights=arrays.get("weights"), **shared_fields(header, arrays))
        posterior.angles, posterior.thin = dict(header.get("angles", ())), int(header.get("thin", 1))
        if "source" in header:
            posterior.source = decode_source(header["source"], arrays)
        return posterior
