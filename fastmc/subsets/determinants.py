"""The log determinant, whose distribution is a determinantal point process."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack

from fastmc._common.arrays import check_each
from fastmc._common.linalg import interruptibly
from fastmc._common.threads import single_threaded_blas
from fastmc._common.types import FloatArray
from fastmc._core.subsets.gram import GramState
from fastmc._core.subsets.state import SetState
from fastmc.subsets.base import Term
from fastmc.subsets.inputs import ROUNDING, read_dense, row_labels, symmetrised

MAX_RANK = 10_000
SINGULAR = 1e-13  # an item with less than this share of its squared length outside the others' span is in it
_EPSILON = float(np.finfo(float).eps)
_WIDE_RANGE = 16.0  # of log L[i, i]; beyond it an ordinary SVD loses the small eigenvalues


def _read_kernel(name: str, values: Any) -> FloatArray:
    if (n := max(getattr(values, "shape", ()), default=0)) > MAX_RANK:
        raise ValueError(f"{name} can have at most {MAX_RANK:,} rows, not {n:,}. Use LogDet.from_features.")
    return symmetrised(name, read_dense(name, values, square=True))


class LogDet(Term):
    """F(S) = log det L[S, S]. The distribution is a determinantal point process, which favours diverse sets.

    It is submodular. On its own, with `Modular` terms or with `with_size`, it is sampled exactly by `Spectral`.

    Parameters
    ----------
    L : array of shape (n, n)
        Symmetric and positive semidefinite, up to rounding, with n at most 10,000. This is the likelihood
        kernel; for K = L (L + I)^-1, use `from_marginal_kernel`.
    names : list of str, optional

    References
    ----------
    Kulesza and Taskar (2012).
    """

    curvature = -1

    @single_threaded_blas()
    def __init__(self, L: ArrayLike, *, names: Any = None) -> None:
        matrix = _read_kernel("L", L)
        super().__init__(len(matrix), row_labels(L, names))
        diagonal = matrix.diagonal()
        check_each("The diagonal of L", diagonal, diagonal >= 0, "L must be positive semidefinite")
        # Each item's own scale goes into the utilities, so that no tolerance depends on it.
        reciprocals = self._take_lengths(np.sqrt(diagonal))
        self._matrix, self._is_root = np.pad(matrix * reciprocals * reciprocals[:, None], (0, 2)), False
        values, vectors = interruptibly(np.linalg.eigh, self._matrix[:-2, :-2])
        if values[0] < -ROUNDING * values[-1] or matrix[diagonal == 0].any():
            least = interruptibly(np.linalg.eigvalsh, matrix)[0]
            raise ValueError(f"L must be positive semidefinite, but it has the eigenvalue {least:.3g}.")
        # A negative eigenvalue is rounding error, and shows how large the positive errors are.
        kept = values > max(-2 * values[0], 4 * _EPSILON * np.sqrt(self.dim) * values[-1])
        self._vectors, self._singular_values = np.ascontiguousarray(vectors[:, kept]), np.sqrt(values[kept])

    @classmethod
    @single_threaded_blas()
    def from_features(cls, features: ArrayLike, *, names: Any = None) -> Self:
        """The function for ``L = features @ features.T``, which is never formed.

        Parameters
        ----------
        features : array of shape (n, d)
            Rows are items. The lesser of n and d is at most 10,000.
        names : list of str, optional
        """
        rows = np.ascontiguousarray(read_dense("features", features))
        if min(rows.shape) > MAX_RANK:
            raise ValueError(f"features has shape {rows.shape}, but one side must be at most {MAX_RANK:,}.")
        self = cls.__new__(cls)
        Term.__init__(self, len(rows), row_labels(features, names))
        with np.errstate(over="ignore"):
            reciprocals = self._take_lengths(np.linalg.norm(rows, axis=1))
        self._matrix, self._is_root = np.pad(rows * reciprocals[:, None], ((0, 2), (0, 0))), True
        vectors, values, _ = interruptibly(np.linalg.svd, self._matrix[:-2], full_matrices=False)
        kept = values > _EPSILON * max(rows.shape) * values[0]
        self._vectors, self._singular_values = np.ascontiguousarray(vectors[:, kept]), values[kept]
        return self

    @classmethod
    @single_threaded_blas()
    def from_marginal_kernel(cls, K: ArrayLike, *, names: Any = None) -> Self:
        """The function under which a set A is included with probability det K[A, A].

        Parameters
        ----------
        K : array of shape (n, n)
            Symmetric, with eigenvalues from 0 up to but not including 1. For a projection K of rank k,
            use ``LogDet(K).with_size(k)``.
        names : list of str, optional
        """
        values, vectors = interruptibly(np.linalg.eigh, _read_kernel("K", K))
        if values[0] < -ROUNDING * values[-1] or values[-1] > 1 - 1e-12:
            raise ValueError(
                f"K has eigenvalues from {values[0]:.3g} to {values[-1]:.3g}, but they must be at least 0 and "
                "below 1. For a projection of rank k, use LogDet(K).with_size(k)."
            )
        values[values < max(-2 * values[0], _EPSILON * len(values) * values[-1])] = 0
        return cls.from_features(vectors * np.sqrt(values / (1 - values)), names=row_labels(K, names))

    def _take_lengths(self, lengths: FloatArray) -> FloatArray:
        check_each("An item's length", lengths, np.isfinite(lengths), "its square must be finite: rescale it")
        with np.errstate(divide="ignore"):
            self.utilities = 2 * np.log(lengths)
            return np.where(lengths > 0, 1 / lengths, 0)

    @property
    def rank(self) -> int:
        return len(self._singular_values)

    def core(self) -> SetState:
        # What SINGULAR rules out is negligible, unless the items are so long that a tiny share of one counts.
        is_faint = self.rank > 0 and self._singular_values[-1] ** 2 < 100 * SINGULAR * self.dim
        if is_faint and self.utilities.max() > np.log(1e-3 / SINGULAR):
            raise ValueError(
                f"Items have lengths of up to {np.exp(self.utilities.max() / 2):.2g} and are nearly dependent, so "
                "rounding swamps their determinants. Put the features on similar scales. Until then only Spectral "
                "can use this function."
            )
        return GramState(self._matrix, self._is_root, self.rank, SINGULAR, det_power=1)

    def spectrum(self, utilities: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The log eigenvalues and the eigenvectors of L, rescaled so that its diagonal is exp(utilities)."""
        return self._own_spectrum if np.array_equal(utilities, self.utilities) else self._decompose(utilities)

    @cached_property
    def _own_spectrum(self) -> tuple[FloatArray, FloatArray]:
        return self._decompose(self.utilities)

    @single_threaded_blas()
    def _decompose(self, utilities: FloatArray) -> tuple[FloatArray, FloatArray]:
        if self.rank == 0:
            return self._singular_values, self._vectors
        largest, spread = utilities.max(), np.ptp(utilities[np.isfinite(utilities)])
        vectors, values = self._vectors, self._singular_values
        if spread > 1e-12:
            root = vectors * values * np.exp((utilities - largest) / 2)[:, None]
            if spread < _WIDE_RANGE:
                vectors, values, _ = interruptibly(np.linalg.svd, root, full_matrices=False)
            else:
                vectors, values = interruptibly(_jacobi_svd, root)
        return 2 * np.log(values) + largest, np.ascontiguousarray(vectors)

    @cached_property
    @single_threaded_blas()
    def _interactions(self) -> FloatArray | None:
        # Two items interact by -log(1 - r^2), where r is their partial correlation given the set. If the
        # comparison matrix is positive definite, its inverse bounds every such r.
        if self.rank < self.dim:
            return None
        vectors = self._vectors * self._singular_values
        values, axes = interruptibly(np.linalg.eigh, 2 * np.eye(self.dim) - np.abs(vectors @ vectors.T))
        if values[0] <= 0:
            return None
        with np.errstate(divide="ignore"):
            return -np.log1p(-(np.minimum((axes / values) @ axes.T, 1) ** 2))

    def interactions(self, start: int, stop: int) -> Any:
        return None if self._interactions is None else self._interactions[start:stop]


def _jacobi_svd(root: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Slower, but every singular value is accurate however the rows are scaled (Drmac and Veselic 2008)."""
    values, vectors, _, work, _, status = lapack.dgejsv(root, joba=2, jobu=0, jobv=3, jobr=0, jobt=0, jobp=0)
    if status:
        raise np.linalg.LinAlgError("The SVD of the kernel did not converge.")
    return vectors, values * (work[0] / work[1])
