"""Linear regression without its rows: a QR factor, and a form in which sigma is independent of the rest."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.linalg import interruptibly, triangular_root
from fastmc._common.threads import single_threaded_blas
from fastmc._common.types import FloatArray
from fastmc._core.models.gaussian import DecoupledDensity
from fastmc.geometry.normal import MultiNormal
from fastmc.linear.design import Design
from fastmc.linear.likelihood import Likelihood
from fastmc.linear.priors import Priors
from fastmc.linear.response import Response


class SufficientStatistics(NamedTuple):
    """The residual sum of squares at standardised coefficients u is |root @ (u - origin) - target|^2."""

    root: FloatArray
    target: FloatArray
    origin: FloatArray


class LeastSquares(Likelihood):
    @cached_property
    def statistics(self) -> SufficientStatistics:
        p = self.design.n_coefficients
        origin = np.eye(1, p)[0] * self.design.intercept * self.response.null_intercept
        factor = self._factor(origin[0])
        return SufficientStatistics(factor[:, :p], factor[:, p], origin)

    def _factor(self, level: float) -> FloatArray:
        return factor_rows(level, self.design, self.response)


@single_threaded_blas()
def factor_rows(level: float, design: Design, response: Response) -> FloatArray:
    """QR of X and y - level, by blocks. X'X would square the condition number, and cancel when the fit is close."""
    p = design.n_coefficients
    factor, block_rows = np.empty((0, p + 1)), max(2 * p, 1024, 40_000 // p)
    for start in range(0, len(response.y), block_rows):
        rows = slice(start, start + block_rows)
        y = response.y[rows] - level - (0 if response.offset is None else response.offset[rows])
        block = np.column_stack([design.standardised(rows), y])
        if response.weights is not None:
            block *= np.sqrt(response.weights[rows, None])
        factor = triangular_root(factor, block)
    return factor


def make_likelihood(design: Design, response: Response) -> Likelihood:
    return (LeastSquares if response.family.is_least_squares else Likelihood)(design, response)


class DecoupledRegression:
    """Coordinates (z, log sigma) in which the posterior is a standard normal times sigma's marginal.

    Given sigma the coefficients are normal, and one basis makes them independent at every sigma. So
    there is no funnel, even with more columns than rows, and a gradient costs O(columns).
    """

    def __init__(self, statistics: SufficientStatistics, design: Design, priors: Priors, n: float) -> None:
        (self.sigma,) = priors.scales
        self.origin, self.total_weight, self.unit = statistics.origin, n, self.sigma.scale
        prior_root, prior_mean = priors.root(design)
        rank, p = statistics.root.shape
        # Whitening by the posterior at sigma = unit first keeps very unequal columns accurate.
        q, whitener = interruptibly(np.linalg.qr, np.vstack([statistics.root / self.unit, prior_root]))
        left, singular, basis = interruptibly(np.linalg.svd, q[:rank])
        self.to_coefficients = interruptibly(np.linalg.solve, whitener, basis.T)
        self.prior_mean = basis @ (whitener @ (prior_mean - self.origin))
        self.prior_precision = (interruptibly(np.matmul, q[rank:], basis.T) ** 2).sum(axis=0)

        rotated = np.pad(left.T @ statistics.target / self.unit, (0, p + 1 - rank))
        self.data_root = np.pad(singular, (0, p - len(singular)))
        self.data_target, self.residual = rotated[:p], rotated[p] ** 2

        fitted = self.data_root > 1e-12
        unexplained = self.residual + (self.data_target[~fitted] ** 2).sum()
        if unexplained <= 1e-29 * (rotated @ rotated) and n >= fitted.sum() + 1:
            raise ValueError(
                "The predictors fit y exactly, so the posterior of sigma collapses to zero. "
                "Check whether y is constant, or is computed from the columns of X."
            )

    def density(self) -> DecoupledDensity:
        conflict = self.prior_precision * (self.data_target - self.data_root * self.prior_mean) ** 2
        return DecoupledDensity(
            self.data_root**2, self.prior_precision, conflict, self.residual, self.total_weight, self.sigma
        )

    def _conditional(self, log_sigma: FloatArray) -> tuple[FloatArray, FloatArray]:
        gain = np.exp(2 * (np.log(self.unit) - log_sigma))
        precision = gain * self.data_root**2 + self.prior_precision
        mean = (gain * self.data_root * self.data_target + self.prior_precision * self.prior_mean) / precision
        return mean, precision**-0.5

    def to_standardised(self, points: FloatArray) -> FloatArray:
        mean, sd = self._conditional(points[..., -1:])
        coefficients = self.origin + interruptibly(np.matmul, mean + sd * points[..., :-1], self.to_coefficients.T)
        return np.concatenate([coefficients, points[..., -1:]], axis=-1)

    def from_standardised(self, points: FloatArray) -> FloatArray:
        mean, sd = self._conditional(points[:, -1:])
        rotated = interruptibly(np.linalg.solve, self.to_coefficients, (points[:, :-1] - self.origin).T).T
        return np.column_stack([(rotated - mean) / sd, points[:, -1]])

    def marginal(self, log_sigmas: ArrayLike) -> tuple[FloatArray, FloatArray]:
        """The log marginal density of log sigma at each of these values, up to a constant, and its slope."""
        density, z = self.density(), np.zeros(len(self.data_root))
        results = [density.evaluate(np.append(z, log_sigma)) for log_sigma in np.atleast_1d(log_sigmas)]
        return np.array([value for value, _ in results]), np.array([gradient[-1] for _, gradient in results])

    @cached_property
    def peaks(self) -> list[tuple[MultiNormal, float]]:
        """A normal at each mode that has any mass, and its log mass, heaviest first.

        A prior at odds with the data gives two: one believes the data, and one calls them noise.
        """
        grid = np.log(self.unit) + np.arange(-40, 40, 0.5)
        rising = self.marginal(grid)[1] > 0
        places = grid[:-1][rising[:-1] & ~rising[1:]] + 0.25
        if len(places) == 0:
            raise ValueError("The posterior of sigma is over 1e17 times from sd(y). Check the priors and the offset.")
        for half_width in 0.5 ** np.arange(3, 25):
            places += np.copysign(half_width, self.marginal(places)[1])
        curvature = (self.marginal(places - 1e-3)[1] - self.marginal(places + 1e-3)[1]) / 2e-3
        sds = np.maximum(curvature, 1.0) ** -0.5
        log_masses = self.marginal(places)[0] + np.log(sds)
        kept = [k for k in np.argsort(-log_masses) if log_masses[k] > log_masses.max() - 20]
        zeros, ones = np.zeros(len(self.data_root)), np.ones(len(self.data_root))
        return [(MultiNormal(np.append(zeros, places[k]), np.append(ones, sds[k])), log_masses[k]) for k in kept]
