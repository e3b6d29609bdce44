"""The covariance functions: RBF, and products of Matérn or Cauchy kernels."""

import math
import numbers
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmc._common.arrays import as_floats, check_each
from fastmc._common.progress import progress_bar
from fastmc._common.threads import map_blocks
from fastmc._common.transport import storable
from fastmc._common.types import FloatArray
from fastmc._core.quadrature.covariance import Covariance
from fastmc.quadrature.points import as_points

_WORK_PER_BLOCK = 1 << 24  # coordinates compared between two looks at Ctrl-C
CAUCHY = 0.0  # its `nu`, which is only a label


class CovarianceFunction:
    """What `RBF` and `Matern` share. Call one on two arrays of points for their Gram matrix."""

    nu: float

    def __init__(self, lengthscale: ArrayLike | None = None) -> None:
        self.lengthscale: Any = None
        if lengthscale is not None:
            lengths = as_floats("lengthscale", lengthscale)
            if lengths.ndim > 1 or lengths.size == 0:
                raise ValueError(f"lengthscale must be a number or one per dimension, not of shape {lengths.shape}.")
            flat = lengths.ravel()
            check_each("lengthscale", flat, np.isfinite(flat) & (flat > 0), "must be positive and finite")
            check_each("lengthscale", flat, flat >= 1e-300, "must be at least 1e-300")
            self.lengthscale = lengths.copy() if lengths.ndim else float(lengths)

    def _check_loaded(self) -> None:
        if self.nu not in (0.5, 1.5, 2.5, math.inf):
            raise ValueError(f"No kernel has nu = {self.nu!r}")
        CovarianceFunction.__init__(self, self.lengthscale)

    def __call__(self, x: ArrayLike, y: ArrayLike) -> FloatArray:
        """The matrix of k(x[i], y[j]), for points of shape (m, dim) and (n, dim); 1-D arrays have dim 1."""
        return self.bind(as_points("y", y)).matrix(as_points("x", x))

    def with_lengthscale(self, lengthscale: FloatArray | None) -> Self:
        """The same kind of kernel with other length scales."""
        kernel = object.__new__(type(self))  # several times quicker than copy.copy, and a fit makes dozens
        vars(kernel).update(vars(self), lengthscale=lengthscale)
        return kernel

    def lengths(self, dim: int) -> FloatArray:
        """One length scale for each dimension."""
        if self.lengthscale is None:
            raise ValueError(f"{self!r} has no length scale yet. Give it one.")
        if np.size(self.lengthscale) not in (1, dim):
            raise ValueError(f"The kernel has {np.size(self.lengthscale)} length scales, but there are {dim} axes.")
        return np.full(dim, self.lengthscale)

    def rates(self, dim: int) -> FloatArray:
        """What multiplies x - y to give the u of exp(-u**2), 1 / (1 + u**2) or a polynomial times exp(-u)."""
        return math.sqrt(0.5 if self.nu in (CAUCHY, math.inf) else 2 * self.nu) / self.lengths(dim)

    def bind(self, points: FloatArray) -> Covariance:
        """The compiled kernel, with these points as its second argument."""
        return Covariance(self.nu, self.rates(points.shape[1]), points)

    def sums(self, x: FloatArray, points: FloatArray, weights: FloatArray, threads: int) -> FloatArray:
        """K(x, points) @ weights, in blocks that do not depend on `threads`."""
        block = max(_WORK_PER_BLOCK // min(points.size, x.size), 1)
        if len(x) >= len(points):
            covariance = self.bind(points)
            parts = map_blocks(lambda start, stop: covariance.sums(x[start:stop], weights), len(x), block, threads)
            return np.concatenate(list(parts))

        def share(start: int, stop: int) -> FloatArray:
            return self.bind(points[start:stop]).sums(x, weights[start:stop])

        return sum(map_blocks(share, len(points), block, threads), np.zeros(len(x)))

    def symmetric_sums(
        self, points: FloatArray, weights: FloatArray, threads: int, progress: bool | None = False
    ) -> FloatArray:
        """K(points, points) @ weights, with each pair computed once."""
        covariance, total = self.bind(points), np.zeros(len(points))
        block = min(max(_WORK_PER_BLOCK // points.size, 1), 256)
        parts = map_blocks(lambda *rows: covariance.symmetric_sums(weights, *rows), len(points), block, threads)
        with progress_bar(-(-len(points) // block), "Comparing points", progress) as bar:
            for part in parts:
                total[-len(part) :] += part
                bar.update()
        return total

    def _lengthscale_text(self) -> str:
        return "None" if self.lengthscale is None else np.array2string(np.array(self.lengthscale), separator=", ")


@storable
class RBF(CovarianceFunction):
    """The squared-exponential kernel, ``exp(-sum(((x - y) / lengthscale)**2) / 2)``.

    Parameters
    ----------
    lengthscale : float or array of shape (dim,), optional
        In the measure's units. If None, it is taken from the measure's spread, and `integrate` fits it.

    References
    ----------
    Rasmussen and Williams (2006), "Gaussian Processes for Machine Learning", section 4.2.
    """

    nu = math.inf

    def __repr__(self) -> str:
        return f"RBF({self._lengthscale_text()})"


@storable
class Matern(CovarianceFunction):
    """The product over dimensions of one-dimensional Matérn kernels (not the radial Matérn kernel).

    With ``u = sqrt(2 * nu) * abs(x - y) / lengthscale``, a factor is ``exp(-u)`` times 1, ``1 + u`` or
    ``1 + u + u**2 / 3``.

    Parameters
    ----------
    nu : {0.5, 1.5, 2.5}
        The smoothness.
    lengthscale : float or array of shape (dim,), optional
        In the measure's units. If None, it is taken from the measure's spread, and `integrate` fits it.

    References
    ----------
    Rasmussen and Williams (2006), "Gaussian Processes for Machine Learning", section 4.2.
    """

    def __init__(self, nu: float = 2.5, lengthscale: ArrayLike | None = None) -> None:
        if not isinstance(nu, numbers.Real):
            raise TypeError(f"nu must be 0.5, 1.5 or 2.5, not {nu!r}.")
        if float(nu) not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {nu}. For infinite smoothness use RBF.")
        super().__init__(lengthscale)
        self.nu = float(nu)

    def __repr__(self) -> str:
        return f"Matern({self.nu}, {self._lengthscale_text()})"


class Cauchy(CovarianceFunction):
    """A product of 1 / (1 + u**2). Like most smooth formulas it has complex poles, so it lies between the other two."""

    nu = CAUCHY


def check_kernel(kernel: Any) -> CovarianceFunction:
    if not isinstance(kernel, CovarianceFunction):
        raise TypeError(f"kernel must be an RBF(...) or a Matern(...) from fastmc.quadrature, not {kernel!r}.")
    return kernel
