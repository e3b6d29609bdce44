"""Distributions of unconstrained points, and the normal one that every method approximates and whitens with."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from fastmc._common.linalg import triangular_root
from fastmc._common.transport import storable
from fastmc._common.types import FloatArray
from fastmc._core.importance.evaluation import NormalDensity, values_at
from fastmc._core.models.density import Density


class Distribution(ABC):
    """A normalised distribution of unconstrained points."""

    may_vanish = False  # somewhere within the model's bounds

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        """Points and their log densities. A draw outside the model's bounds has +inf, and so no weight."""

    @abstractmethod
    def log_density(self, points: FloatArray) -> FloatArray: ...

    def points(self, n: int, rng: np.random.Generator) -> FloatArray:
        """Draws alone, which may be quicker. One that fell outside the bounds may be anywhere."""
        return self.draw(n, rng)[0]

    def compile(self) -> Density | None:
        """The same density with a gradient, for kernels, if there is one."""
        return None


class CompiledDistribution(Distribution):
    """One whose density is compiled. A subclass writes `points` or `draw`."""

    def __init__(self, density: Density) -> None:
        self.density = density

    def draw(self, n: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        points = self.points(n, rng)
        is_lost = ~np.isfinite(points).all(axis=1)  # rounded onto a limit
        points[is_lost] = 0
        return points, np.where(is_lost, np.inf, self.log_density(points))

    def log_density(self, points: FloatArray) -> FloatArray:
        values = values_at(self.density, points)
        return np.where(np.isnan(values), -np.inf, values)

    def compile(self) -> Density:
        return self.density


@storable
@dataclass(frozen=True, eq=False)
class MultiNormal(Distribution):
    """mean + factor @ z for a standard normal z. The factor is triangular, or 1-D for a diagonal."""

    mean: FloatArray
    factor: FloatArray

    @cached_property
    def _is_lower(self) -> bool:
        return not np.triu(self.factor, 1).any()

    @property
    def matrix(self) -> FloatArray:
        """The factor, square even if it is diagonal."""
        return np.diag(self.factor) if self.factor.ndim == 1 else self.factor

    def lower(self) -> "MultiNormal":
        """The same distribution, with the Cholesky factor."""
        return MultiNormal(self.mean, lower_factor(self.matrix))

    @cached_property
    def sd(self) -> FloatArray:
        return self.factor if self.factor.ndim == 1 else np.sqrt(np.einsum("ij,ij->i", self.factor, self.factor))

    @property
    def log_peak(self) -> float:
        diagonal = self.factor if self.factor.ndim == 1 else np.diag(self.factor)
        return float(-np.log(diagonal).sum() - len(diagonal) / 2 * math.log(2 * math.pi))

    def place(self, z: FloatArray) -> FloatArray:
        return self.mean + (z * self.factor if self.factor.ndim == 1 else z @ self.factor.T)

    def whiten(self, offsets: FloatArray) -> FloatArray:
        if self.factor.ndim == 1:
            return offsets / self.factor
        return solve_triangular(self.factor, offsets.T, lower=self._is_lower, check_finite=False).T

    def draw(self, n: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        z = rng.standard_normal((n, len(self.mean)))
        return self.place(z), self.log_peak - 0.5 * np.einsum("ij,ij->i", z, z)

    def log_density(self, points: FloatArray) -> FloatArray:
        return self.log_peak - 0.5 * np.square(self.whiten(points - self.mean)).sum(axis=-1)

    def distance(self, other: "MultiNormal") -> float:
        """In sds: the root of the symmetrised KL divergence a parameter, or a third of the largest marginal change."""
        shift = self.mean - other.mean
        axes, offset = np.split(self.whiten(np.vstack([other.factor.T, shift])), [-1])
        stretch = axes**2 - 1 if self.factor.ndim == 1 else axes.T @ axes - np.eye(len(shift))
        divergence = np.vdot(stretch, stretch) / 2 + np.vdot(offset, offset)  # to second order
        largest = np.abs([shift / self.sd, math.sqrt(2) * np.log(self.sd / other.sd)]).max()
        return max(math.sqrt(divergence / len(shift)), largest / 3)

    def compile(self) -> Density:
        return NormalDensity(self.mean, self.whiten(np.eye(len(self.mean))).T, self.log_peak)


def standard_normals(rng: np.random.Generator, *shape: int) -> FloatArray:
    """By Box and Muller's method, in half the time that NumPy takes. Only single-precision sines are quick."""
    size = math.prod(shape)
    radii = np.sqrt(2 * rng.standard_exponential(half := (size + 1) // 2))
    angles, values = rng.random(half, np.float32) * np.float32(2 * math.pi), np.empty((2, half))
    np.multiply(radii, np.cos(angles), out=values[0])
    np.multiply(radii, np.sin(angles), out=values[1])
    return values.ravel()[:size].reshape(shape)


def lower_factor(factor: FloatArray) -> FloatArray:
    """The Cholesky factor of factor @ factor.T, without forming that product."""
    return np.ascontiguousarray(triangular_root(factor.T).T)
