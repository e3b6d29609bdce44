"""Set functions built from utilities, similarities and graphs, and users' own."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastmc._common.arrays import as_floats, as_vector, check_each
from fastmc._common.checks import check_choice, check_count
from fastmc._common.labels import align, align_to_names, labels_on
from fastmc._core.subsets.functions import (
    CONCAVE,
    ConcaveState,
    CutState,
    FacilityState,
    GrowingFacilityState,
    PythonState,
    SparseFacilityState,
)
from fastmc._core.subsets.state import SetState
from fastmc.subsets.base import SetModel, Term, shared_variables
from fastmc.subsets.inputs import canonical, check_entries, read_similarities, read_sparse, row_labels, symmetrised


class Modular(SetModel):
    """F(S) is the sum of u over S. On its own, it includes item i independently with log odds u[i].

    Parameters
    ----------
    u : array of shape (n,)
    names : list of str, optional
        One for each item; by default a pandas index, if there is one. Every set function takes this.
    """

    def __init__(self, u: ArrayLike, *, names: Any = None) -> None:
        values = as_floats("u", u)
        if values.ndim == 0:
            raise ValueError(f"u must have one value for each item. For a constant, use np.full(n, {values:g}).")
        super().__init__(len(values), row_labels(u, names))
        self.utilities = as_vector("u", values, self.dim).copy()


class FacilityLocation(Term):
    """F(S) is the sum over columns of the largest W in the rows S: how well S represents the columns.

    It is submodular and never decreases, so add a negative `Modular` or use `with_size` to keep sets small.

    Parameters
    ----------
    W : array or scipy.sparse matrix of shape (n, columns)
        Similarities of at least 0. Rows are items. For many items, keep only those of near neighbours.
        An array of over a million entries is read in place, and using F after changing it may raise ValueError.
    names : list of str, optional

    References
    ----------
    Krause and Golovin (2014), "Submodular function maximization".
    """

    curvature = -1

    def __init__(self, W: Any, *, names: Any = None) -> None:
        self._is_sparse = sparse.issparse(W)
        self._rows: Any = read_sparse("W", W, nonnegative=True) if self._is_sparse else read_similarities("W", W)
        super().__init__(np.shape(W)[0], row_labels(W, names))

    @property
    def _matrix(self) -> Any:
        return self._rows if self._is_sparse else self._rows.padded()

    def core(self) -> SetState:
        return SparseFacilityState(self._matrix) if self._is_sparse else FacilityState(self._matrix)

    def growing_core(self) -> SetState:
        return self.core() if self._is_sparse else GrowingFacilityState(self._rows)

    def interactions(self, start: int, stop: int) -> Any:
        if self._is_sparse:  # the lesser of two entries is at most their geometric mean
            roots = self._matrix.sqrt()
            return (roots @ roots[start:stop].T).T
        return np.array([np.minimum(self._matrix, row).sum(axis=1) for row in self._matrix[start:stop]])


class FLID(FacilityLocation):
    """The facility location diversity model: items have utilities, and lose what they share with others.

    F(S) = the sum of u over S + the sum over columns of (the largest W in S - the sum of W over S).

    Parameters
    ----------
    u : array of shape (n,), or a number
    W : array or scipy.sparse matrix of shape (n, columns)
        At least 0. Rows are items.
    names : list of str, optional

    References
    ----------
    Tschiatschek, Djolonga and Krause (2016).
    """

    def __init__(self, u: ArrayLike, W: Any, *, names: Any = None) -> None:
        super().__init__(W, names=names)
        u = align("u", u, labels_on(W), "W")
        utilities = as_vector("u", u, self.dim, broadcast=True)
        self.variables = shared_variables(self, Modular(utilities, names=row_labels(u, names)))
        with np.errstate(over="ignore"):
            self.utilities = utilities - self._matrix.sum(axis=1)
        check_each("u less the sum of W", self.utilities, np.isfinite(self.utilities), "it must be finite: rescale it")


class ConcaveOfModular(Term):
    """F(S) is a weighted sum over columns of phi(the sum of A over the rows S). It is submodular.

    Parameters
    ----------
    A : array or scipy.sparse matrix of shape (n, columns)
        At least 0. Rows are items.
    concave : {"sqrt", "log1p", "saturate"}
        phi; "saturate" is min(t, 1).
    weights : array of shape (columns,), optional
        At least 0; by default ones.
    names : list of str, optional

    References
    ----------
    Stobbe and Krause (2010).
    """

    curvature = -1

    def __init__(self, A: Any, concave: str = "sqrt", weights: ArrayLike | None = None, *, names: Any = None) -> None:
        self.concave, self._matrix = check_choice("concave", concave, CONCAVE), read_sparse("A", A, nonnegative=True)
        n, n_columns = self._matrix.shape
        super().__init__(n, row_labels(A, names))
        weights = align_to_names("weights", weights, labels_on(A, -1), "A")
        self._weights = as_vector("weights", 1 if weights is None else weights, n_columns, broadcast=True).copy()
        check_each("weights", self._weights, self._weights >= 0, "it must not be negative")

    def core(self) -> SetState:
        return ConcaveState(self._matrix, self._weights, self.concave)

    def interactions(self, start: int, stop: int) -> Any:
        # In each column, two items interact by at most the lesser of their values alone, and so by at most
        # the geometric mean of those.
        roots = self._matrix.copy()
        alone: Any = {"sqrt": np.sqrt, "log1p": np.log1p, "saturate": lambda t: np.minimum(t, 1)}[self.concave]
        roots.data = np.sqrt(self._weights[roots.indices] * alone(roots.data))
        return (roots @ roots[start:stop].T).T


class Coverage(ConcaveOfModular):
    """F(S) is the total weight of the columns that some item of S covers. It is submodular.

    Parameters
    ----------
    A : array or scipy.sparse matrix of shape (n, columns)
        True, or a positive count, where the row's item covers the column.
    weights : array of shape (columns,), optional
        At least 0; by default ones.
    names : list of str, optional

    References
    ----------
    Krause and Golovin (2014), "Submodular function maximization".
    """

    def __init__(self, A: Any, weights: ArrayLike | None = None, *, names: Any = None) -> None:
        super().__init__(A, "saturate", weights, names=names)
        requirement = "an item covers a column or does not. For partial cover, use ConcaveOfModular(A, 'saturate')"
        check_entries("A", self._matrix, self._matrix.data % 1 == 0, requirement)
        self._matrix.data[:] = 1


class GraphCut(Term):
    """F(S) is the total weight of the edges between S and the other items.

    It is submodular if no weight is negative. The Ising model with log probability the sum over i < j of
    ``J[i, j] * s[i] * s[j]`` is ``-2 * GraphCut(J)``.

    Parameters
    ----------
    J : array or scipy.sparse matrix of shape (n, n)
        Symmetric: an edge is given at both its ends, and counts once. The diagonal is never cut.
    names : list of str, optional

    References
    ----------
    Krause and Golovin (2014), "Submodular function maximization".
    """

    def __init__(self, J: Any, *, names: Any = None) -> None:
        matrix = read_sparse("J", J, square=True)
        self._matrix = canonical(symmetrised("J", matrix - sparse.diags_array(matrix.diagonal())))
        super().__init__(matrix.shape[0], row_labels(J, names))
        weights = self._matrix.data
        self.curvature = -1 if (weights >= 0).all() else int((weights <= 0).all())

    def core(self) -> SetState:
        return CutState(self._matrix)

    def interactions(self, start: int, stop: int) -> Any:
        return 2 * abs(self._matrix[start:stop])

    def distance_from_modular(self) -> float:
        return float(np.abs(self._matrix.data).sum())


class SetFunction(Term):
    """Your own F, in Python. It runs at Python's speed, and by default on one thread.

    Parameters
    ----------
    f : callable
        Takes a mask of n bools and returns a number: -inf for a set that is ruled out.
    n : int
        The number of items.
    names : list of str, optional
    """

    calls_python = True

    def __init__(self, f: Callable[[np.ndarray], float], n: int, *, names: Any = None) -> None:
        if not callable(f):
            raise TypeError(f"f must be a function of a mask, not {f!r}.")
        super().__init__(check_count("n", n), names)
        self.f = f

    def core(self) -> SetState:
        return PythonState(self.f, self.dim)
