"""Distributions of vectors and matrices."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import special

from fastmc._common.checks import check_count
from fastmc.dist.base import Check, Distribution, read
from fastmc.dist.special import LOG_2PI
from fastmc.dist.supports import POSITIVE, SIMPLEX, CorrelationFactor, Shape
from fastmc.graph.array import SHORT_AXIS, Traced
from fastmc.graph.errors import ModelError


def _diagonal(matrices: Any) -> Any:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def _cholesky(cov: Any) -> Any:
    """NaN for a matrix that has none, as in a trace."""
    if isinstance(cov, Traced):
        return np.linalg.cholesky(cov)
    factors = np.full(cov.shape, np.nan)
    for index in np.ndindex(cov.shape[:-2]):
        sds = np.sqrt(np.abs(np.diag(matrix := cov[index])))
        if np.all(np.abs(matrix - matrix.T) <= 1e-6 * np.outer(sds, sds)):
            with suppress(np.linalg.LinAlgError):
                factors[index] = np.linalg.cholesky(matrix)
    return factors


class Dirichlet(Distribution):
    """Shares that sum to 1, with means in proportion to `concentration`, along its last axis.

    Parameters
    ----------
    concentration : array
    """

    _support = SIMPLEX

    def __init__(self, concentration: Any) -> None:
        self.concentration = a = read("Dirichlet's concentration", concentration)
        if a.ndim == 0 or a.shape[-1] < 2:
            raise ModelError(f"Dirichlet needs a concentration for each of two or more shares, not shape {a.shape}.")
        self.batch_shape, self.event_shape = a.shape[:-1], a.shape[-1:]

    def _checks(self) -> Iterator[Check]:
        yield "Dirichlet's concentration", self.concentration, np.all(self.concentration > 0, axis=-1), "above 0"

    def _log_density(self, x: Any) -> Any:
        a = self.concentration
        return np.sum(special.xlogy(a - 1, x) - special.gammaln(a), axis=-1) + special.gammaln(np.sum(a, axis=-1))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        a, size = self.concentration, shape + self.event_shape
        logs = np.log(rng.gamma(a + 1, size=size)) - rng.standard_exponential(size) / a  # a small gamma underflows
        return special.softmax(logs, axis=-1)


class MultivariateNormal(Distribution):
    """The normal distribution of a vector with this `mean`, and covariance `cov` or its lower factor `chol`.

    Parameters
    ----------
    mean, cov, chol : array
    """

    def __init__(self, mean: Any, cov: Any = None, *, chol: Any = None) -> None:
        if (cov is None) == (chol is None):
            raise ModelError("MultivariateNormal takes either cov or chol=.")
        self._given = "cov" if chol is None else "chol"
        mean = read("MultivariateNormal's mean", mean)
        matrix = read(f"MultivariateNormal's {self._given}", cov if chol is None else chol)
        if matrix.ndim < 2 or matrix.shape[-2] != (n := matrix.shape[-1]) or mean.shape[-1:] not in ((), (1,), (n,)):
            raise ModelError(f"MultivariateNormal's mean has shape {mean.shape}, and its {self._given} {matrix.shape}.")
        self.mean, self.chol, self.event_shape = mean, _cholesky(matrix) if chol is None else matrix, (n,)
        self._broadcast(mean.shape[:-1], matrix.shape[:-2])

    def _checks(self) -> Iterator[Check]:
        valid = np.all(_diagonal(self.chol) > 0, axis=-1)
        if self._given == "cov":
            yield "MultivariateNormal's cov", self.chol, valid, "symmetric and positive definite"
            return
        if not isinstance(self.chol, Traced):  # the replay of a trace shows this mistake
            valid &= ~np.triu(self.chol, 1).any(axis=(-2, -1))
        yield "MultivariateNormal's chol", self.chol, valid, "lower triangular, with a positive diagonal"

    def _standardised(self, x: Any) -> Any:
        chol, (n,), offsets = self.chol, self.event_shape, x - self.mean
        if n > SHORT_AXIS and chol.ndim == 2 and (isinstance(chol, Traced) or np.all(_diagonal(chol) > 0)):
            return np.linalg.solve(np.tril(chol), offsets.reshape(-1, n).T).T.reshape(offsets.shape)
        parts: list[Any] = []
        for i in range(n):
            parts.append((offsets[..., i] - sum(chol[..., i, j] * parts[j] for j in range(i))) / chol[..., i, i])
        return np.stack(parts, axis=-1)

    def _conditionals(self, free: Any) -> list[tuple[Any, Any, Any]]:
        if (n := self.event_shape[0]) > SHORT_AXIS:  # each part would cost a pass over the factor
            return []
        z, scales = self._standardised(free), _diagonal(self.chol)
        means = np.broadcast_to(self.mean, free.shape)
        centres = (means[..., i] + sum(self.chol[..., i, j] * z[..., j] for j in range(i)) for i in range(n))
        return [((..., i), centre, scales[..., i]) for i, centre in enumerate(centres)]

    def _standard(self, z: Any) -> Any:
        return -0.5 * (z * z + LOG_2PI)

    def _log_density(self, x: Any) -> Any:
        constant = np.sum(np.log(_diagonal(self.chol)), axis=-1) + 0.5 * LOG_2PI * self.event_shape[0]
        return -0.5 * np.sum(self._standardised(x) ** 2, axis=-1) - constant

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        return self.mean + (self.chol @ rng.standard_normal((*shape, *self.event_shape, 1)))[..., 0]


class LKJCholesky(Distribution):
    """The lower factor of a correlation matrix R of this `dimension`, with density det(R) ** (`concentration` - 1).

    Parameters
    ----------
    dimension : int
    concentration : number or array
    """

    _support = CorrelationFactor()

    def __init__(self, dimension: int, concentration: Any = 1.0) -> None:
        if (n := check_count("dimension", dimension)) < 2:
            raise ModelError("LKJCholesky needs a dimension of 2 or more.")
        (self.concentration,) = self._take(concentration=(concentration, POSITIVE))
        self.event_shape = n, n

    @property
    def _shapes(self) -> Any:
        """Rows are independent. Row i is i normals and the root of twice a gamma of this shape, scaled to length 1."""
        return np.expand_dims(self.concentration, -1) + np.arange(self.event_shape[0])[::-1] / 2

    def _log_density(self, x: Any) -> Any:
        b, halves = self._shapes, np.arange(self.event_shape[0]) / 2
        log_volumes = halves * math.log(math.pi) + special.gammaln(b) - special.gammaln(b + halves)
        return np.sum(2 * (b - 1) * np.log(_diagonal(x)) - log_volumes, axis=-1)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        n = self.event_shape[0]
        rows = np.tril(rng.standard_normal((*shape, n, n)), -1)
        rows[..., range(n), range(n)] = np.sqrt(rng.gamma(self._shapes, 2, (*shape, n)))
        return rows / np.linalg.norm(rows, axis=-1, keepdims=True)
