"""Draws as a measure: kernel means by passes over them, and their Monte Carlo error."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastmc._common.arrays import as_floats, check_finite
from fastmc._common.checks import check_count
from fastmc._common.labels import column_names
from fastmc._common.transport import check_shapes, storable
from fastmc._common.types import FloatArray
from fastmc.diagnostics.chains import chain_columns
from fastmc.quadrature.kernels import CovarianceFunction
from fastmc.quadrature.marginals import from_scipy
from fastmc.quadrature.measures import UNIFORM_SIZES, Measure, even_powers, power_sizes
from fastmc.quadrature.points import as_points, distinct_rows, normalise, spread, stratified_rows
from fastmc.quadrature.tails import tail_of_sum
from fastmc.results.posterior import Posterior
from fastmc.results.weighted import WeightedSample

MAX_EXACT = 1 << 15  # draws for which every pair is visited
SUBSAMPLE = 1 << 14
_NUMBERS_PER_BLOCK = 1 << 16


class MonteCarloError(NamedTuple):
    """Of a mean over draws. The defaults are those of a measure that is known exactly."""

    sd: float = 0.0
    freedom: float = np.inf
    is_wild: bool = False


@storable
class Draws(Measure):
    """Weighted points: `n_chains` chains end to end, or independent points or islands if that is zero."""

    def __init__(
        self,
        points: FloatArray,
        weights: FloatArray | None = None,
        *,
        n_chains: int = 0,
        islands: np.ndarray | None = None,
        names: Sequence[str] | None = None,
        problems: Sequence[str] = (),
    ) -> None:
        self.points, self.dim = points, points.shape[1]
        self.weights = np.full(len(points), 1 / len(points)) if weights is None else normalise("weights", weights)
        self.n_chains, self.islands, self.names, self.problems = n_chains, islands, names, list(problems)
        self._totals: dict[tuple[float, bytes], float] = {}

    def _check_loaded(self) -> None:
        count = len(self.points)
        check_shapes(self, points=(count, self.dim), weights=(count,))
        check_count("n_chains", self.n_chains, 0, count)

    @cached_property
    def scale(self) -> FloatArray:  # type: ignore[override]
        return spread(self.points, self.weights)

    def _mean_of(self, f: Callable[[FloatArray], FloatArray]) -> FloatArray:
        block = max(_NUMBERS_PER_BLOCK // self.dim, 1)
        parts = (slice(start, start + block) for start in range(0, len(self.points), block))
        return np.sum([self.weights[part] @ f(self.points[part]) for part in parts], axis=0)

    @cached_property
    def _centre(self) -> FloatArray:
        return self.points[0] + self._mean_of(lambda x: x - self.points[0])  # exact for a constant column

    def standardise(self, x: FloatArray) -> FloatArray:
        return (x - self._centre) / self.scale

    @cached_property
    def power_moments(self) -> tuple[FloatArray, FloatArray]:
        both = self._mean_of(lambda x: np.hstack([powers := even_powers(self.standardise(x)), powers**2]))
        means, squares = np.split(both, 2)
        return means, np.sqrt(np.maximum(squares - means**2, power_sizes(self.dim, *UNIFORM_SIZES) ** 2))

    def wave_means(self, frequencies: FloatArray) -> np.ndarray:
        return self._mean_of(lambda x: np.exp(1j * frequencies * even_powers(self.standardise(x))[:, :1]))

    @cached_property
    def _distinct(self) -> tuple[FloatArray, FloatArray, np.ndarray]:
        first, inverse = distinct_rows(self.points)
        masses = np.bincount(inverse, self.weights)
        kept = masses != 0
        return self.points[first[kept]], masses[kept], np.cumsum(kept)[inverse] - 1

    @property
    def support(self) -> tuple[FloatArray, FloatArray]:
        """The distinct points that have weight, and the weight of each."""
        return self._distinct[:2]

    @property
    def places(self) -> np.ndarray:
        """For each draw that has weight, its row in `support`."""
        return self._distinct[2]

    def means(self, kernel: CovarianceFunction, x: FloatArray, threads: int) -> FloatArray:
        if len(self.points) > MAX_EXACT or x is not self.support[0]:
            return kernel.sums(x, self.points, self.weights, threads)
        means = kernel.symmetric_sums(*self.support, threads)
        self._totals[kernel.nu, kernel.lengths(self.dim).tobytes()] = float(self.support[1] @ means)
        return means

    def total(self, kernel: CovarianceFunction, threads: int) -> float:
        key = kernel.nu, kernel.lengths(self.dim).tobytes()
        if key not in self._totals:
            self._totals[key] = float(self.support[1] @ kernel.symmetric_sums(*self.support, threads))
        return self._totals[key]

    def candidates(self, count: int | None, n_nodes: int, rng: np.random.Generator) -> FloatArray:
        points, masses = self.support
        if count is None or count >= len(points):
            return points
        return points[rng.choice(len(points), count, replace=False, p=np.abs(masses) / np.abs(masses).sum())]

    def stand_in(self, rng: np.random.Generator) -> Measure:
        if len(self.points) <= MAX_EXACT:
            return self
        if self.weights.min() < 0:
            raise ValueError(f"Negative weights are allowed on at most {MAX_EXACT:,} points, not {len(self.points):,}.")
        return Draws(self.points[stratified_rows(self.weights, rng.random(SUBSAMPLE))])

    def error_of(self, values: FloatArray, unexplained: float = 0.0) -> MonteCarloError:
        """The Monte Carlo error of weights @ values, for one value a draw.

        `unexplained` is the variance of a part that values lack, taken to be as autocorrelated as they are.
        """
        errors = self.weights * (values - self.weights @ values)
        error, independent = self._sd_of(errors), errors @ errors
        inflation, size = max(error**2 / independent, 1) if independent > 0 else 1, 1 / (self.weights @ self.weights)
        count = size / inflation if self.islands is None else len(np.unique(self.islands))
        sd, tail = np.sqrt(error**2 + inflation * unexplained / size), tail_of_sum(errors)
        freedom = max(count - 1, 1)
        return MonteCarloError(float(tail.widening(freedom) * sd), freedom, tail.is_wild)

    def _sd_of(self, errors: FloatArray) -> float:
        if self.islands is not None:
            return _error_of_sum(np.bincount(np.unique(self.islands, return_inverse=True)[1], errors))
        if self.n_chains == 0:
            return _error_of_sum(errors)
        chains = errors.reshape(self.n_chains, -1)
        if np.isfinite(error := len(errors) * float(chain_columns(chains)["mcse"])):
            return error
        # Chains that are stuck or very short have no autocorrelation time.
        return max(_error_of_sum(errors), _error_of_sum(chains.sum(axis=1)) if self.n_chains > 1 else 0)


def _error_of_sum(errors: FloatArray) -> float:
    """From the centred terms of a sum of independent ones."""
    return float(np.sqrt(errors @ errors * len(errors) / (len(errors) - 1))) if len(errors) > 1 else np.inf


def as_draws(name: str, source: Any) -> Draws:
    """A private copy of a Posterior, a WeightedSample, or an array of shape (draw,), (draw, dim) or (chain, draw, dim).

    The order of an array's rows is taken to be the order in which they were drawn.
    """
    if isinstance(source, WeightedSample):
        points = as_points(name, source.points).copy()
        return Draws(points, source.weights, islands=source.islands, names=source.names, problems=source.problems)
    if isinstance(source, Posterior):
        points = as_points(name, source.draws.reshape(-1, len(source.names))).copy()
        weights = None if source.weights is None else source.weights.ravel()
        return Draws(points, weights, n_chains=len(source.draws), names=source.names, problems=source.problems)
    points = check_draws(name, source).copy()
    return Draws(points, n_chains=len(source) if np.ndim(source) == 3 else 1, names=column_names(source))


def read_draws(name: str, source: Any) -> FloatArray:
    """An array of draws in its own shape. It may be the caller's, and its values are not checked."""
    array = as_floats(name, source)
    if array.ndim not in (1, 2, 3) or array.size == 0:
        raise ValueError(
            f"{name} has shape {array.shape}, but draws have shape (draw,), (draw, dim) or (chain, draw, dim), "
            "and are not empty."
        )
    if array.ndim == 2 and array.shape[1] >= max(100, 16 * len(array)):
        raise ValueError(
            f"{name} has shape {array.shape}, which reads as {len(array)} draws on {array.shape[1]} axes. If it is "
            "(chain, draw), pass the whole result, or every quantity that you need from it as one array, "
            f"np.stack([a, b], axis=-1), so that they stay paired. If it really is (draw, dim), pass {name}[None]."
        )
    return array


def check_draws(name: str, source: Any) -> FloatArray:
    """Finite draws, with the shape (draw, dim). They may be the caller's."""
    array = read_draws(name, source)
    if array.ndim == 3:
        array = check_finite(name, array).reshape(-1, array.shape[2])
    return as_points(name, array, names=column_names(source))


def as_measure(measure: Any) -> Measure:
    if isinstance(measure, Measure):
        return measure
    if converted := from_scipy(measure):
        return converted
    if not (isinstance(measure, Posterior | WeightedSample | list) or hasattr(measure, "__array__")):
        raise TypeError(
            "measure must be Uniform(low, high), Gaussian(mean, cov), GaussianMixture(weights, means, covs), "
            "one-dimensional SciPy distributions, an array of draws, a Posterior or a WeightedSample, "
            f"not {type(measure).__name__}. For any other distribution, pass draws from it."
        )
    return as_draws("measure", measure)
