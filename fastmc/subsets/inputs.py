"""Users' matrices, item names and masks."""

import numbers
from typing import Any

import numpy as np
from scipy import sparse

from fastmc._common.arrays import as_floats, check_each, check_finite, describe_place
from fastmc._common.checks import check_count
from fastmc._common.labels import align_to_names, column_names, labels_on
from fastmc._common.types import FloatArray
from fastmc._core.subsets.similarities import Similarities
from fastmc.models.base import Model

ROUNDING = 1e-5  # relative; enough for a matrix that was computed in float32
_MOST_COPIED = 1 << 20  # similarities


def row_labels(table: Any, names: Any) -> Any:
    """`names`, or else a pandas index that is unique and more than a count of the rows."""
    if names is None and hasattr(table, "iloc"):
        labels = [str(label) for label in table.index]
        if len(set(labels)) == len(labels) and labels != [str(row) for row in range(len(labels))]:
            return labels
    return names


def _check_shape(name: str, shape: tuple[int, ...], square: bool) -> None:
    if len(shape) != 2 or 0 in shape or (square and shape[0] != shape[1]):
        wanted = "(items, items)" if square else "(items, columns)"
        raise ValueError(f"{name} must have shape {wanted}, with at least one of each, not {shape}.")


def read_dense(name: str, values: Any, *, square: bool = False, nonnegative: bool = False) -> FloatArray:
    """A finite matrix, which may be the caller's own."""
    values = align_to_names(name, values, labels_on(values), "its index") if square else values
    matrix = as_floats(name, values)
    _check_shape(name, matrix.shape, square)
    check_finite(name, matrix, column_names(values))
    if nonnegative:
        check_each(name, matrix, matrix >= 0, "it must not be negative")
    return matrix


def read_similarities(name: str, values: Any) -> Similarities:
    matrix = as_floats(name, values)
    _check_shape(name, matrix.shape, square=False)
    try:
        return Similarities(np.array(matrix, order="C", copy=matrix.size <= _MOST_COPIED or None))
    except ValueError:
        read_dense(name, values, nonnegative=True)  # which says where the fault is
        raise


def read_sparse(name: str, values: Any, *, square: bool = False, nonnegative: bool = False) -> Any:
    """A finite matrix of our own, in the form of `canonical`. Sparse input is never made dense."""
    if not sparse.issparse(values):
        return canonical(read_dense(name, values, square=square, nonnegative=nonnegative))
    _check_shape(name, values.shape, square)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {values.dtype}.")
    matrix = canonical(values)
    check_entries(name, matrix, np.isfinite(matrix.data), "every value must be finite")
    if nonnegative:
        check_entries(name, matrix, matrix.data >= 0, "it must not be negative")
    return matrix


def canonical(values: Any) -> Any:
    """A CSR copy with float64 entries, sorted 64-bit indices and no stored zeros."""
    matrix = sparse.csr_array(values, dtype=np.float64)  # the caller's arrays are each copied once, below
    matrix.data = matrix.data.copy()
    matrix.indptr, matrix.indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
    matrix.sum_duplicates()
    if not matrix.data.all():
        matrix.eliminate_zeros()
    return matrix


def check_entries(name: str, matrix: Any, valid: np.ndarray, requirement: str) -> None:
    """Refuse the first stored entry of a CSR matrix that is not valid."""
    if not valid.all():
        entry = np.argmin(valid)
        place = [int(np.searchsorted(matrix.indptr, entry, side="right")) - 1, int(matrix.indices[entry])]
        raise ValueError(f"{name} is {matrix.data[entry]:g} at {describe_place(place)}, but {requirement}.")


def symmetrised(name: str, matrix: Any) -> Any:
    """The mean of a dense or sparse matrix and its transpose, which may differ only by rounding."""
    gaps = abs(matrix - matrix.T)
    if gaps.max() > ROUNDING * abs(matrix).max():
        row, column = divmod(int(gaps.argmax()), matrix.shape[0])
        raise ValueError(
            f"{name} must be symmetric, but {name}[{row}, {column}] is {matrix[row, column]:g} and "
            f"{name}[{column}, {row}] is {matrix[column, row]:g}. If only one triangle is filled, add its transpose."
        )
    return matrix / 2 + matrix.T / 2


def read_masks(name: str, values: Any, model: Model) -> np.ndarray:
    """Bool masks of shape (..., n), from zeros and ones or from a Python set of indices."""
    n, values = model.dim, model.match_names(values)
    if isinstance(values, set | frozenset):
        mask = np.zeros(n, bool)
        mask[[check_count(f"An index in {name}", item, 0, n - 1) for item in values]] = True
        return mask
    masks = values if isinstance(values, np.ndarray) and values.dtype == bool else as_floats(name, values)
    if masks.shape[-1:] != (n,) or not (masks.dtype == bool or np.isin(masks, (0, 1)).all()):
        raise ValueError(
            f"{name} must be a mask of {n} values that are each True or False, but has shape {masks.shape}"
            f"{' and other values' if masks.shape[-1:] == (n,) else ''}. Give indices as a Python set, as in {{0, 2}}."
        )
    return masks != 0


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
