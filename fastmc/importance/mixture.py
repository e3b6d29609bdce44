"""Mixtures of Student's t distributions, which follow modes, bends and funnels, and their fit to weighted points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastmc._common.linalg import interruptibly
from fastmc._common.types import FloatArray
from fastmc.geometry.normal import Distribution

_MAX_COMPONENTS = 40
_MAX_SHORTFALL = 4.0  # in logs, so that one stray point cannot take over a fit
_CLOSE = 0.3  # the variance of log target - log fit, beside the fit's own noise
_MAX_VALUES = 1 << 23  # components times parameters times points, which bounds the work and memory of a fit


class Sample(NamedTuple):
    points: FloatArray
    weights: FloatArray  # positive, and summing to one
    heights: FloatArray  # the log density that they represent, up to a constant


@dataclass(frozen=True, eq=False)
class Mixture(Distribution):
    """Component k is means[k] + stretch * factors[k] @ z, for a standard normal z and a random stretch."""

    shares: FloatArray
    means: FloatArray
    factors: FloatArray  # lower triangular

    @classmethod
    def join(cls, parts: Sequence["Mixture"], shares: Sequence[float]) -> "Mixture":
        fields = [(share * part.shares, part.means, part.factors) for part, share in zip(parts, shares, strict=True)]
        return cls(*map(np.concatenate, zip(*fields, strict=True)))

    @property
    def df(self) -> int:
        """Growing with the dimension, so that the heavy tails cost a normal target about as little in any."""
        return self.means.shape[1] + 4

    @cached_property
    def whiteners(self) -> FloatArray:
        return interruptibly(np.linalg.inv, self.factors)

    @cached_property
    def log_peaks(self) -> FloatArray:
        return (
            log_t_peak(self.df, self.means.shape[1])
            + np.log(self.shares)
            - np.log(np.diagonal(self.factors, 0, 1, 2)).sum(axis=1)
        )

    def split(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The log density at each point, and each component's share of it, as (component, point)."""
        (count, dim), centre = self.means.shape, self.means[0]
        z = interruptibly(np.matmul, self.whiteners.reshape(-1, dim), (points - centre).T).reshape(
            count, dim, len(points)
        )
        z -= self.whiteners @ (self.means - centre)[:, :, None]
        terms = np.log(self.df + np.einsum("kdn,kdn->kn", z, z))
        terms *= -(self.df + dim) / 2
        terms += self.log_peaks[:, None] + (self.df + dim) / 2 * math.log(self.df)
        largest = terms.max(axis=0)
        terms = np.exp(np.maximum(terms - largest, -200))  # the products of tinier numbers are slow
        totals = terms.sum(axis=0)
        return largest + np.log(totals), terms / totals

    def log_density(self, points: FloatArray) -> FloatArray:
        return self.split(points)[0]

    def labels(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return np.searchsorted(np.cumsum(self.shares)[:-1], rng.random(n))

    def points(self, n: int, rng: np.random.Generator) -> FloatArray:
        labels, z = self.labels(n, rng), rng.standard_normal((n, self.means.shape[1]))
        z *= np.sqrt(self.df / rng.chisquare(self.df, (n, 1)))
        return self.means[labels] + transform(self.factors, labels, z)

    def draw(self, n: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        return (points := self.points(n, rng)), self.log_density(points)

    def refit(self, sample: Sample, rng: np.random.Generator, *, roughly: bool = False) -> "Mixture":
        """Of one component, these components and more, the fit that best predicts a part of the sample left out.

        To fit `roughly` is to be content with one component if it is close to the heights.
        """
        points, weights, heights = sample
        single = self._moments(points, weights[None])
        (count, dim), size = self.means.shape, 1 / (weights @ weights)
        # A component needs about as many points as it has parameters.
        most = int(min(_MAX_COMPONENTS, size / ((dim + 2) * (dim + 5) / 2), _MAX_VALUES / points.size))
        if most < 2:
            return single
        if roughly and np.cov(heights - single.log_density(points), aweights=weights) < _CLOSE + dim**2 / size:
            return single
        points, weights, _ = sample = self.emphasise(sample)
        cut = 2 * len(points) // 3  # related points are neighbours, so few straddle it
        first = Sample(points[:cut], weights[:cut] / weights[:cut].sum(), sample.heights[:cut])
        fits = [self._moments(first.points, first.weights[None])]
        fits += [self._improve(first, 1, single)] if count > 1 else []
        fits.append(fits[-1]._grow(first, most, rng)._improve(first, 3, single))
        best = max(fits, key=lambda fit: weights[cut:] @ fit.log_density(points[cut:]))
        if len(best.shares) == 1:
            return single
        # What only the part left out holds, such as a small mode, needs components too.
        return best._grow(sample, min(len(best.shares) + 2, most), rng)._improve(sample, 2, single)

    def emphasise(self, sample: Sample) -> Sample:
        """With more weight on the points that this mixture neglects, so that a fit reaches further along tails."""
        shortfalls = sample.heights - self.log_density(sample.points)
        weights = sample.weights * np.exp(np.clip(shortfalls - np.median(shortfalls), 0, _MAX_SHORTFALL) / 2)
        return sample._replace(weights=weights / weights.sum())

    def _grow(self, sample: Sample, most: int, rng: np.random.Generator) -> "Mixture":
        """With new components where the target most exceeds the mixture, in place of any that overlap most."""
        points, weights, heights = sample
        (count, dim), (log_mixture, owned) = self.means.shape, self.split(points)
        n_kept = min(count, most - min(max(most // 4, 1), 2))
        n_new = min(most - n_kept, count + 40 // dim + 1)
        kept = np.argsort(-(owned**2 @ weights) / (owned @ weights))[:n_kept]
        shortfalls = heights - log_mixture
        odds = np.log(weights) + np.minimum(shortfalls, np.quantile(shortfalls, 0.98))
        seeds = np.argsort(odds + rng.gumbel(size=len(odds)))[-n_new:]
        z = self.whiteners[owned[:, seeds].argmax(axis=0)] @ (points.T - points[seeds, :, None])
        distances, n_near = np.einsum("kdn,kdn->kn", z, z), len(points) // (2 * (n_kept + n_new))
        near = distances <= np.partition(distances, n_near)[:, n_near, None]
        old = Mixture(self.shares[kept], self.means[kept], self.factors[kept])
        return Mixture.join([old, self._moments(points, near * weights)], [0.5, 0.5])

    def _improve(self, sample: Sample, steps: int, whole: "Mixture") -> "Mixture":
        """Expectation-maximisation, which drops any component that is left with too few points to have a shape."""
        points, weights, _ = sample
        mixture, least = self, (points.shape[1] + 1) * (weights @ weights)
        for _ in range(steps):
            owned = mixture.split(points)[1] * weights
            shares = owned.sum(axis=1)
            mixture = mixture._moments(points, owned := owned[shares >= min(least, shares.max())])
        # Relative to the whole, a part differs in a few directions. Variances that noise could have spread so far
        # (Marchenko and Pastur's law) are made equal.
        relative = whole.whiteners @ mixture.factors
        variances, axes = np.linalg.eigh(relative @ relative.transpose(0, 2, 1))
        noise = np.sqrt(points.shape[1] * np.einsum("kn,kn->k", owned, owned))[:, None] / owned.sum(axis=1)[:, None]
        middle = np.sort(variances, axis=1)[:, [points.shape[1] // 2]]
        alike = np.abs(np.sqrt(variances / middle) - 1) <= np.minimum(1.5 * noise, 0.6)
        variances = np.where(alike, np.mean(variances, axis=1, keepdims=True, where=alike), variances)
        covariances = (axes * np.maximum(variances, 1e-14 * variances[:, -1:])[:, None]) @ axes.transpose(0, 2, 1)
        return Mixture(mixture.shares, mixture.means, whole.factors @ np.linalg.cholesky(covariances))

    def _moments(self, points: FloatArray, owned: FloatArray) -> "Mixture":
        """One component for each row of weights."""
        dim, shares = points.shape[1], owned.sum(axis=1)
        owned = owned / shares[:, None]
        means = points[0] + owned @ (points - points[0])
        scaled = np.ascontiguousarray(points.T) - means[:, :, None]
        scaled *= np.sqrt(owned)[:, None]
        covariances = interruptibly(np.matmul, scaled, scaled.transpose(0, 2, 1)) * (1 + 1e-12 * np.eye(dim))
        # Each shrinks to the shape of the nearest old component, as far as noise explains their difference.
        nearest = self.split(means)[1].argmax(axis=0)
        old, whiteners = self.factors[nearest], self.whiteners[nearest]
        relative = interruptibly(lambda w: w @ covariances @ w.transpose(0, 2, 1), whiteners)
        sizes, noise = np.einsum("kii->k", relative) / dim, dim**2 * np.einsum("kn,kn->k", owned, owned)
        sizes = np.maximum(sizes, (noise / dim**2) ** 2)  # copies of one point have no size
        difference = np.einsum("kij,kij->k", relative, relative) / sizes**2 - dim
        old_share = (noise / np.maximum(difference, noise))[:, None, None]
        if len(owned) > 1:  # parts must be free to stretch along a tail, which is a change in one direction of many
            old_share = np.minimum(old_share, (noise / (noise + dim))[:, None, None] ** 2)
        old = sizes[:, None, None] * interruptibly(np.matmul, old, old.transpose(0, 2, 1))
        covariances += old_share * (old - covariances)
        if not np.isfinite(covariances).all():
            raise np.linalg.LinAlgError
        return Mixture(shares / shares.sum(), means, interruptibly(np.linalg.cholesky, covariances))


def log_t_peak(df: int, dim: int) -> float:
    return math.lgamma((df + dim) / 2) - math.lgamma(df / 2) - dim / 2 * math.log(df * math.pi)


def choose(shares: FloatArray, rng: np.random.Generator) -> np.ndarray:
    """A component for each point, with the chances that `Mixture.split` gives."""
    return (np.cumsum(shares[:-1], axis=0) < rng.random(shares.shape[1])).sum(axis=0)


def transform(matrices: FloatArray, labels: np.ndarray, vectors: FloatArray) -> FloatArray:
    """Each vector times the matrix that its label names."""
    if len(matrices) == 1:
        return interruptibly(np.matmul, vectors, matrices[0].T)
    if vectors.size * vectors.shape[1] < 20_000 * (len(matrices) - 1):  # copies of small matrices beat a loop
        return np.einsum("nij,nj->ni", matrices[labels], vectors)
    products = np.empty(vectors.shape)
    for label, matrix in enumerate(matrices):
        own = np.flatnonzero(labels == label)
        products[own] = interruptibly(np.matmul, vectors[own], matrix.T)
    return products
