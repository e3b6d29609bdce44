"""Probability measures whose kernel means have closed forms."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erf, ndtri

from fastmc._common.arrays import as_floats, as_vector, check_each, check_finite
from fastmc._common.labels import align, align_rows, align_to_names, labels_on
from fastmc._common.transport import check_shapes, storable
from fastmc._common.types import FloatArray
from fastmc.quadrature import closed_forms
from fastmc.quadrature.kernels import RBF, CovarianceFunction, Matern, check_kernel
from fastmc.quadrature.points import as_points, normalise, spread

MAX_AXES = 1000
_PROBED_SDS = 4.5
_LEAST_SHARE = 1e-8
UNIFORM_SIZES, _NORMAL_SIZES = (0.89, 0.69, 0.52), (1.41, 4.9, 26.8)  # by Legendre's and Hermite's polynomials
_LEAST_EIGENVALUE = 1e-5  # of a correlation matrix; whitening any less would blow up its rounding
_WIDEST_RATIO = 1e50  # of a length scale to the spread; further out, squares overflow and nothing else changes
_LARGEST_SD = 1e250  # leaves room for that ratio


def even_powers(standard: FloatArray) -> FloatArray:
    """For each row, the six polynomials up to degree six that ignore the axes' signs and order."""
    excess = np.minimum(np.square(standard), 1e20) - 1  # so that nothing overflows
    squares = excess * excess
    first, second, third = (np.einsum("ij->i", power) for power in (excess, squares, squares * excess))
    return np.column_stack([first, second, first * first, third, first * second, first * first * first])


def power_sizes(dim: int, first: float, second: float, third: float) -> FloatArray:
    """The sd of what each even power adds to those before it, from that of an axis's x**2, x**4 and x**6."""
    a, b, c = math.sqrt(dim) * np.array([first, second, third])
    return np.array([a, b, math.sqrt(2) * a * a, c, a * b, math.sqrt(6) * a**3])


class Measure(ABC):
    """A probability measure on `dim` axes, whose standard deviations are `scale`."""

    dim: int
    scale: FloatArray
    allows_matern = True
    names: Sequence[str] | None = None
    problems: Sequence[str] = ()

    def resolve(self, kernel: CovarianceFunction | None) -> CovarianceFunction:
        """The kernel to use, with one length scale for each axis."""
        in_range = (self.scale > 1 / _LARGEST_SD) & (self.scale < _LARGEST_SD)
        check_each("The measure's sd", self.scale, in_range, "must lie between 1e-250 and 1e250: change its units")
        if kernel is None:
            kernel = Matern(2.5) if self.allows_matern else RBF()
        if isinstance(check_kernel(kernel), Matern) and not self.allows_matern:
            raise ValueError(
                "A Matern kernel has no closed-form mean under a Gaussian with correlations. "
                "Use RBF, or write f in terms of independent variables."
            )
        if kernel.lengthscale is None:
            # Distances grow as the root of the dimension.
            return kernel.with_lengthscale(1.2 * math.sqrt(self.dim) * self.scale)
        lengths = np.clip(kernel.lengths(self.dim), self.scale / _WIDEST_RATIO, self.scale * _WIDEST_RATIO)
        return kernel.with_lengthscale(lengths)

    def kernel_mean(self, kernel: CovarianceFunction, x: ArrayLike) -> FloatArray:
        """E k(x, Y) for Y from this measure, at each row of x.

        Parameters
        ----------
        kernel : RBF or Matern
        x : array of shape (m, dim)
        """
        x = align_to_names("x", x, self.names, "the measure")
        resolved, points = self.resolve(kernel), as_points("x", x, self.dim)
        with np.errstate(all="ignore"):
            return np.nan_to_num(self.means(resolved, points, 1))  # NaN where a distance overflows, and k is zero

    @abstractmethod
    def means(self, kernel: CovarianceFunction, x: FloatArray, threads: int) -> FloatArray:
        """`kernel_mean` for a resolved kernel and checked points."""

    @abstractmethod
    def total(self, kernel: CovarianceFunction, threads: int) -> float:
        """E k(Y, Y') for independent Y and Y', for a resolved kernel."""

    @abstractmethod
    def candidates(self, count: int | None, n_nodes: int, rng: np.random.Generator) -> FloatArray:
        """Points among which to choose nodes; None asks for the default number."""

    @abstractmethod
    def standardise(self, x: FloatArray) -> FloatArray:
        """Points in coordinates in which the measure has mean zero and unit spread."""

    @property
    @abstractmethod
    def power_moments(self) -> tuple[FloatArray, FloatArray]:
        """Of `even_powers` in standard coordinates: their exact means, and roughly how much they vary."""

    @abstractmethod
    def wave_means(self, frequencies: FloatArray) -> np.ndarray:
        """The complex mean of exp(i * frequency * t), where t is the first of the even powers."""

    def to_user(self, x: FloatArray) -> FloatArray:
        """A copy of points in the kernel's coordinates, as f takes them."""
        return x.copy()

    def decorrelate(self, x: FloatArray) -> tuple["Measure", FloatArray]:
        """The measure and the points in coordinates that allow a Matern kernel, if there are any."""
        return self, x

    def probes(self) -> FloatArray:
        """Points in tails that nodes do not reach, at which to check that f holds no surprise."""
        return np.empty((0, self.dim))

    def stand_in(self, rng: np.random.Generator) -> "Measure":
        """This measure, or a random approximation if `total` would take too long."""
        return self


def _sobol(dim: int, count: int | None, n_nodes: int, rng: np.random.Generator) -> FloatArray:
    from scipy.stats import qmc  # slow to import

    power = ((count or max(4096, 8 * n_nodes)) - 1).bit_length()
    # Half a step keeps the points off the faces of the cube, where f or a quantile may be infinite.
    # SciPy would spawn from a Generator's first seed, whatever its state.
    return qmc.Sobol(dim, bits=30, seed=rng.integers(2**63)).random_base2(power)[:count] + 2.0**-31


def _as_axes(name: str, values: ArrayLike) -> FloatArray:
    array = np.atleast_1d(as_floats(name, values))
    if array.ndim != 1 or not 0 < len(array) <= MAX_AXES:
        raise ValueError(f"{name} must be a number or one per axis (at most {MAX_AXES:,}), not of shape {array.shape}.")
    return check_finite(name, array.copy())


@storable
class Uniform(Measure):
    """The uniform distribution on a box. Multiply by `volume` for a plain integral.

    Parameters
    ----------
    low, high : float or array of shape (dim,)
        The corners. A number is repeated along the axes of the other.
    """

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        low, high = align_rows(low=low, high=high)
        lows, highs = _as_axes("low", low), _as_axes("high", high)
        self.dim = max(len(lows), len(highs))
        if min(len(lows), len(highs)) not in (1, self.dim):
            raise ValueError(f"low has {len(lows)} values, but high has {len(highs)}.")
        self.low, self.high = np.full(self.dim, lows), np.full(self.dim, highs)
        check_each("high", self.high, self.high > self.low, "must be above low")
        with np.errstate(over="ignore"):
            self.scale = check_finite("high - low", self.high - self.low) / math.sqrt(12)

    def _check_loaded(self) -> None:
        check_shapes(self, low=(self.dim,), high=(self.dim,), scale=(self.dim,))

    def __repr__(self) -> str:
        return f"Uniform({self.low.tolist()}, {self.high.tolist()})"

    @property
    def volume(self) -> float:
        """The product of the widths."""
        return float(np.prod(self.high - self.low))

    def means(self, kernel: CovarianceFunction, x: FloatArray, threads: int) -> FloatArray:
        rates = kernel.rates(self.dim)
        width = (self.high - self.low) * rates
        return closed_forms.box_mean(kernel.nu, (x - self.low) * rates, (self.high - x) * rates, width)

    def total(self, kernel: CovarianceFunction, threads: int) -> float:
        return closed_forms.box_total(kernel.nu, (self.high - self.low) * kernel.rates(self.dim))

    def candidates(self, count: int | None, n_nodes: int, rng: np.random.Generator) -> FloatArray:
        return self.low + (self.high - self.low) * _sobol(self.dim, count, n_nodes, rng)

    def standardise(self, x: FloatArray) -> FloatArray:
        return (x - self.low) / self.scale - math.sqrt(3)

    @property
    def power_moments(self) -> tuple[FloatArray, FloatArray]:
        return self.dim * np.repeat([0, 4 / 5, 16 / 35], [1, 2, 3]), power_sizes(self.dim, *UNIFORM_SIZES)

    def wave_means(self, frequencies: FloatArray) -> np.ndarray:
        roots = np.sqrt(-3j * frequencies)
        return (math.sqrt(math.pi) / 2 * erf(roots) / roots * np.exp(-1j * frequencies)) ** self.dim


def _as_covariance(name: str, values: ArrayLike, dim: int) -> FloatArray:
    cov = check_finite(name, as_floats(name, align_to_names(name, values, labels_on(values), "its index")))
    if cov.shape in ((), (dim,)):
        cov = np.diag(np.full(dim, cov))
    if cov.shape != (dim, dim):
        raise ValueError(f"{name} has shape {cov.shape}, but must be a number, {dim} variances or {dim} x {dim}.")
    check_each(f"The variance in {name}", np.diag(cov), np.diag(cov) > 0, "must be positive")
    sd = np.sqrt(np.diag(cov))
    correlation = cov / np.outer(sd, sd)
    check_each(name, cov, np.abs(correlation - correlation.T) < 1e-6, "must be symmetric")
    if (least := np.linalg.eigvalsh(correlation)[0]) < -1e-6:
        raise ValueError(f"{name} is no covariance matrix: its correlations have the eigenvalue {least:.3g}.")
    return cov + (cov.T - cov) / 2


@storable
class GaussianMixture(Measure):
    """A mixture of Gaussians. With correlations in any component, the kernel must be `RBF`.

    Parameters
    ----------
    weights : array of shape (components,)
        Not negative; they are scaled to sum to one.
    means : array of shape (components, dim)
        In one dimension, shape (components,) will do.
    covs : sequence
        For each component a variance, `dim` variances or a covariance matrix.
    """

    _cov_name = "covs[{}]"

    def __init__(self, weights: ArrayLike, means: ArrayLike, covs: ArrayLike) -> None:
        means, weights, covs = align_rows(means=means, weights=weights, covs=covs)
        covs = align_to_names("covs", covs, labels_on(means, -1), "means")
        self.centres = as_points("means", means).copy()
        count, self.dim = self.centres.shape
        _as_axes("A mean", self.centres[0])
        shares = as_vector("weights", weights, count)
        check_each("weights", shares, shares >= 0, "must not be negative")
        self.weights = normalise("weights", shares)
        entries = covs if isinstance(covs, list | tuple) else np.atleast_1d(as_floats("covs", covs))
        if len(entries) != count:
            raise ValueError(f"covs has {len(entries)} entries, but there are {count} components.")
        entries = [align("A covariance", entry, labels_on(means, -1), "means") for entry in entries]
        self.covs = np.array([_as_covariance(self._cov_name.format(a), c, self.dim) for a, c in enumerate(entries)])
        self.allows_matern = bool(np.count_nonzero(self.covs) == count * self.dim)
        within = np.sqrt(self.weights @ np.diagonal(self.covs, axis1=1, axis2=2))
        self.scale = np.hypot(within, spread(self.centres, self.weights, constant=0))

    def _check_loaded(self) -> None:
        count, dim = len(self.weights), self.dim
        check_shapes(self, weights=(count,), centres=(count, dim), covs=(count, dim, dim), scale=(dim,))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.weights)} components on {self.dim} axes>"

    def means(self, kernel: CovarianceFunction, x: FloatArray, threads: int) -> FloatArray:
        rates, result = kernel.rates(self.dim), np.zeros(len(x))
        for weight, centre, cov in zip(self.weights, self.centres, self.covs, strict=True):
            result += weight * closed_forms.gaussian_mean(kernel.nu, (x - centre) * rates, (cov * rates).T * rates)
        return result

    def total(self, kernel: CovarianceFunction, threads: int) -> float:
        # Y - Y' is a mixture of Gaussians too, with a component for each pair.
        rates, result = kernel.rates(self.dim), 0.0
        scaled = self.covs * rates * rates[:, None]
        for weight, centre, cov in zip(self.weights, self.centres, scaled, strict=True):
            offsets, covs = (self.centres - centre) * rates, scaled + cov
            result += weight * self.weights @ closed_forms.gaussian_mean(kernel.nu, offsets[:, None], covs)[:, 0]
        return float(result)

    def candidates(self, count: int | None, n_nodes: int, rng: np.random.Generator) -> FloatArray:
        uniforms = _sobol(self.dim + 1, count, n_nodes, rng)
        points = ndtri(uniforms[:, :-1])
        # The best nodes can lie further out than any of a few thousand draws, and an f that grows needs them.
        points[len(points) // 2 :] *= 1 + 0.7 / self.dim**0.5
        # A rare component may hold much of the integral, so each gets some candidates.
        shares = 0.9 * self.weights + 0.1 * (self.weights > 0) / np.count_nonzero(self.weights)
        components = np.searchsorted(np.cumsum(shares)[:-1], uniforms[:, -1])
        for component, (centre, cov) in enumerate(zip(self.centres, self.covs, strict=True)):
            sd, chosen = np.sqrt(np.diag(cov)), components == component
            values, vectors = np.linalg.eigh(cov / np.outer(sd, sd))
            points[chosen] = centre + points[chosen] @ (vectors * np.sqrt(np.maximum(values, 0))).T * sd
        return points

    @cached_property
    def _whitened(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The symmetric matrix that removes the mixture's correlations, and the centres and covariances after it."""
        centres = (self.centres - self.weights @ self.centres) / self.scale
        covs = self.covs / self.scale / self.scale[:, None]
        values, vectors = np.linalg.eigh(np.tensordot(self.weights, covs, 1) + centres.T * self.weights @ centres)
        matrix = vectors / np.sqrt(np.maximum(values, _LEAST_EIGENVALUE)) @ vectors.T
        return matrix, centres @ matrix, matrix @ covs @ matrix

    def standardise(self, x: FloatArray) -> FloatArray:
        return (x - self.weights @ self.centres) / self.scale @ self._whitened[0]

    @cached_property
    def power_moments(self) -> tuple[FloatArray, FloatArray]:
        means = np.array(list(map(closed_forms.gaussian_even_powers, *self._whitened[1:])))
        # A very rare component counts as less so, or its powers would be thousands of sds out.
        between = spread(means, self.weights + _LEAST_SHARE * (self.weights > 0), 0)
        return self.weights @ means, np.hypot(power_sizes(self.dim, *_NORMAL_SIZES), between)

    def wave_means(self, frequencies: FloatArray) -> np.ndarray:
        _, centres, covs = self._whitened
        (variances, vectors), rates = np.linalg.eigh(covs), 1j * frequencies[:, None, None]
        offsets, shrunk = np.einsum("ai,aij->aj", centres, vectors), 1 - 2 * rates * variances
        return np.exp((rates * (offsets**2 / shrunk - 1) - np.log(shrunk) / 2).sum(axis=2)) @ self.weights


@storable
class Gaussian(GaussianMixture):
    """A Gaussian distribution. With correlations, the kernel must be `RBF`.

    Parameters
    ----------
    mean : float or array of shape (dim,)
    cov : float, array of shape (dim,) or array of shape (dim, dim)
        One variance, a variance for each axis, or the covariance matrix.
    """

    _cov_name = "cov"

    def __init__(self, mean: ArrayLike, cov: ArrayLike) -> None:
        mean, cov = align_rows(mean=mean, cov=cov)
        centre, matrix = _as_axes("mean", mean), as_floats("cov", cov)
        if np.ndim(mean) == 0 and matrix.ndim:
            centre = np.full(len(matrix), centre)
        super().__init__([1.0], [centre], [cov])
        self.mean, self.cov = self.centres[0], self.covs[0]

    def decorrelate(self, x: FloatArray) -> tuple[Measure, FloatArray]:
        if self.allows_matern or not np.allclose(self._whitened[2], np.eye(self.dim)):  # as when it is singular
            return self, x
        return Gaussian(np.zeros(self.dim), 1), self.standardise(x)

    def probes(self) -> FloatArray:
        if self.dim == 1:  # the nodes get far enough
            return super().probes()
        # Both ends of the standardised sum, and of each axis.
        lines = np.vstack([np.ones(self.dim), np.eye(self.dim)]) / self.scale
        variances = ((lines @ self.cov) * lines).sum(axis=1)
        steps = _PROBED_SDS * (lines @ self.cov)[variances > 1e-6] / np.sqrt(variances[variances > 1e-6, None])
        return self.mean + np.vstack([steps, -steps])

    def __repr__(self) -> str:
        return f"Gaussian({self.mean.tolist()}, {self.cov.tolist()})"
