"""The result of importance sampling and of sequential Monte Carlo."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from fastmc._common.checks import check_choice, check_count, check_memory, check_rng
from fastmc._common.types import FloatArray, Seed
from fastmc._common.variables import Variable, select
from fastmc.diagnostics.chains import QUANTILES
from fastmc.diagnostics.pareto import lacks_moments
from fastmc.results import export, plots
from fastmc.results.base import Arrays, Header, Result, shared_fields
from fastmc.results.posterior import evenly_weighted, read_weights, unwound
from fastmc.results.problems import problem_notes
from fastmc.results.summary import Summary

PRIORS_FROM_DATA = (
    "The model's default priors were fitted to its data, so its evidence cannot be compared with another model's. "
    "For that, give every parameter a prior of your own."
)


def systematic_resample(weights: FloatArray, n: int, rng: np.random.Generator) -> np.ndarray:
    """`n` ascending indices, each as often as its share of the weights says, rounded up or down."""
    edges = np.cumsum(weights)
    places = np.minimum((np.arange(n) + rng.random()) * (edges[-1] / n), np.nextafter(edges[-1], 0))
    return np.searchsorted(edges, places, side="right")


def kept_ess(weights: FloatArray, gains: FloatArray) -> float:
    """The share of the ESS that these log weights keep: Zhou, Johansen and Aston's (2016) conditional ESS."""
    factors = np.exp(gains - gains.max())
    return float((weights @ factors) ** 2 / (weights @ factors**2) / weights.sum())


class WeightedSample(Result):
    """Points with weights, an estimate of the normalising constant, and their diagnostics.

    Attributes
    ----------
    points : array of shape (n, dim)
        On the user's scale; bool for sets. ``result["name"]`` gives one variable, as (n, *shape).
    weights : array of shape (n,)
        They sum to one.
    log_evidence, log_evidence_se : float
        The log of the integral, or sum, of exp(log density), and its standard error.
    names : list of str
        One for each column of ``points``.
    method : str
        The method that ran.
    exact : bool
        False if the method has a bias that more points do not remove.
    islands : array of shape (n,), or None
        Labels such that points with different labels are independent, for standard errors.
        None when all points are.
    angles : dict
        As for a `Posterior`. `mean`, `cov` and the summary all heed them.
    stats : dict
        The method's own figures, as arrays.
    problems : list of str
        Reasons not to trust the result. Empty means that none was detected, and no more than that:
        weights cannot show a mode that no point came near.
    """

    kind: ClassVar[str] = "weighted_sample"

    def __init__(
        self,
        points: np.ndarray,
        weights: FloatArray,
        variables: Sequence[Variable],
        method: str,
        *,
        log_evidence: float = np.nan,
        log_evidence_se: float = np.nan,
        exact: bool = True,
        islands: np.ndarray | None = None,
        stats: Mapping[str, Any] | None = None,
        problems: Sequence[str] = (),
    ) -> None:
        super().__init__(variables, method, exact, {k: np.asarray(v) for k, v in (stats or {}).items()}, problems)
        if weights.ndim != 1 or points.shape != (len(weights), len(self.names)):
            raise ValueError(f"points has shape {points.shape}, not ({len(weights)}, {len(self.names)}).")
        weights = read_weights(weights, weights.shape)
        self.points, self.weights, self.islands = points, weights / weights.sum(), islands
        self.log_evidence, self.log_evidence_se = float(log_evidence), float(log_evidence_se)

    def __getitem__(self, name: str) -> np.ndarray:
        return select(self.variables, self.points, name)

    def _size(self) -> str:
        return f"{len(self.points)} weighted points"

    @property
    def ess(self) -> float:
        """The effective sample size of the weights alone. A high value does not show convergence."""
        return float(1 / (self.weights**2).sum())

    def _unwound(self) -> np.ndarray:
        return unwound(self.points, self.angles, self.weights)

    def mean(self) -> FloatArray:
        """The weighted mean; for sets, the probability of each item."""
        return np.einsum("i,ij->j", self.weights, self._unwound())

    def cov(self) -> FloatArray:
        """The weighted covariance matrix."""
        scaled = (self._unwound() - self.mean()) * np.sqrt(self.weights)[:, None]
        return scaled.T @ scaled

    def resample(self, n: int | None = None, *, rng: Seed = None) -> np.ndarray:
        """Points of equal weight, in random order, by systematic resampling.

        Parameters
        ----------
        n : int, optional
            By default as many as there are.
        rng : int or numpy.random.Generator, optional
        """
        n = len(self.points) if n is None else check_count("n", n)
        check_memory(n * (24.0 + self.points[0].nbytes), f"{n:,} points", "Ask for fewer.")
        generator = check_rng(rng)
        return self.points[generator.permutation(systematic_resample(self.weights, n, generator))]

    def _describe(self, values: FloatArray) -> list[float]:
        mean = self.weights @ values
        errors = self.weights * (values - mean)
        variance = errors @ (values - mean)
        if self.islands is not None:
            errors = np.bincount(self.islands, errors)
        squared_error = errors @ errors * len(errors) / (len(errors) - 1) if len(errors) > 1 else np.nan
        quantiles = np.quantile(values, list(QUANTILES.values()), weights=self.weights, method="inverted_cdf")
        ess = variance / squared_error if squared_error > 0 else np.nan
        no_mean, no_sd = lacks_moments(values[evenly_weighted(self.weights, len(values))])
        mean, error = (np.nan, np.nan) if no_mean else (mean, np.sqrt(squared_error))
        return [mean, np.nan if no_sd else np.sqrt(variance), *quantiles, error, min(ess, self.ess)]

    def summary(self) -> Summary:
        """Means, sds, quantiles and standard errors, with the evidence and the problems beneath."""
        table = np.array([self._describe(column.astype(float)) for column in self._unwound().T])
        notes = problem_notes(self.problems)
        if np.isfinite(self.log_evidence):
            notes.insert(0, f"Log evidence {self.log_evidence:.3f}, standard error {self.log_evidence_se:.2g}.")
        notes += [PRIORS_FROM_DATA] if self.stats.get("priors_from_data") else []
        columns = dict(zip(["mean", "sd", *QUANTILES, "mcse", "ess"], table.T, strict=True))
        return Summary(self.names, columns, self._title(), notes)

    def plot(self, names: str | Sequence[str] | None = None, kind: str | None = None) -> Any:
        """Draw the marginals, and return the Matplotlib figure.

        Parameters
        ----------
        names : str or list of str, optional
            The variables to show; by default all.
        kind : {"density", "forest", "corner"}, optional
            One density or one interval a parameter. The default is densities for up to 8. Sets have
            only the forest plot, which shows each item's probability.
        """
        chosen, is_set = plots.choose(self.variables, names), self.points.dtype == bool
        if kind is None:
            kind = "forest" if is_set or len(chosen) > plots.DEFAULT_TRACES else "density"
        if check_choice("kind", kind, ["forest"] if is_set else ["density", "forest", "corner"]) == "density":
            if len(chosen) > plots.MAX_TRACES:
                raise ValueError(
                    f"A density plot shows at most {plots.MAX_TRACES} parameters. Choose some with names=."
                )
            return plots.density_plot(
                self.points[:, chosen], self.weights, [self.names[j] for j in chosen], self._title()
            )
        summary = self.summary()
        if kind == "corner":
            return plots.corner_plot(self.points[:, chosen], summary, chosen, self.weights)
        if not is_set:
            return plots.forest_plot(summary, chosen)
        for column, shift in zip(QUANTILES, (-2, 0, 2), strict=True):
            summary.columns[column] = np.clip(summary["mean"] + shift * summary["mcse"], 0, 1)
        figure = plots.forest_plot(summary, chosen)
        figure.axes[0].set_xlabel("probability of inclusion, and two standard errors")
        return figure

    def even_draws(self) -> np.ndarray:
        """Equally weighted points in random order, some of which repeat, as one chain."""
        return self.resample(rng=0)[None]

    def to_arviz(self) -> Any:
        """As `Posterior.to_arviz`, of `even_draws`."""
        return export.to_arviz(self.variables, self.even_draws(), {}, self.method, self.exact, None)

    def to_archive(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        header, arrays = super().to_archive()
        evidence = np.array([self.log_evidence, self.log_evidence_se])  # JSON has no NaN
        arrays |= {"points": self.points, "weights": self.weights, "evidence": evidence}
        return header, arrays if self.islands is None else arrays | {"islands": self.islands}

    @classmethod
    def from_archive(cls, header: Header, arrays: Arrays) -> Self:
        result = cls(
            arrays["points"],
            arrays["weights"],
            log_evidence=arrays["evidence"][0],
            log_evidence_se=arrays["evidence"][1],
            islands=arrays.get("islands"),
            **shared_fields(header, arrays),
        )
        result.angles = dict(header.get("angles", ()))
        result.weights = arrays["weights"]  # normalising them again would change their last bits
        return result
