"""A network's inputs and targets: checked, coded and standardised."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmc._common.arrays import as_floats, check_each, check_finite
from fastmc._common.labels import align, labels_on
from fastmc._common.transport import storable
from fastmc._common.types import FloatArray

_LARGEST = 1e100  # beyond this, a network's sums of squares could overflow


@storable
@dataclass(frozen=True)
class Scaling:
    """The network sees (values - centre) / scale."""

    centre: FloatArray
    scale: FloatArray

    @classmethod
    def of(cls, values: FloatArray, standardize: bool) -> "Scaling":
        if not standardize:
            return cls(np.zeros(values.shape[1]), np.ones(values.shape[1]))
        values = values / 4  # exact, and no difference then overflows
        shifted = values - values[0]  # keeps the digits of a column far from zero, and a constant one exact
        size = np.abs(shifted).max(axis=0)
        size[size == 0] = 1 / 4
        shifted /= size  # so that the squares neither overflow nor vanish
        sd = shifted.std(axis=0)
        return cls(4 * (values[0] + size * shifted.mean(axis=0)), 4 * (size * np.where(sd > 0, sd, 1)))

    def __call__(self, name: str, values: FloatArray) -> FloatArray:
        with np.errstate(all="ignore"):
            scaled = np.ascontiguousarray((values - self.centre) / self.scale)
        if not -_LARGEST < scaled.min() <= scaled.max() < _LARGEST:
            check_each(name, values, np.abs(scaled) < _LARGEST, "it is too extreme for the network's arithmetic")
        return scaled


def text_columns(table: Any) -> list[str] | None:
    """A DataFrame's column names, if they are distinct strings."""
    names = list(labels) if (labels := labels_on(table, -1)) is not None and len(table.shape) == 2 else []
    return names if names and all(isinstance(name, str) for name in names) and len(set(names)) == len(names) else None


def read_inputs(table: Any, columns: list[str] | None = None, n_columns: int | None = None) -> FloatArray:
    """X as a finite matrix. Where both it and the training data name their columns, they are matched by name."""
    names = text_columns(table)
    if columns and names:
        table, names = align("X", table, columns, "the network's training data", axis=1), columns
    X = as_floats("X", table)
    if X.ndim != 2:
        raise ValueError(f"X must have shape (rows, columns), not {X.shape}. Reshape your data: one column is (n, 1).")
    if len(X) == 0:
        raise ValueError(f"X has no rows: its shape is {X.shape}.")
    # These two are worded as scikit-learn's checks require.
    if X.shape[1] == 0:
        raise ValueError(f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")
    if n_columns is not None and X.shape[1] != n_columns:
        raise ValueError(f"X has {X.shape[1]} features, but HighwayNetwork is expecting {n_columns} features as input.")
    return np.ascontiguousarray(check_finite("X", X, names))


def read_targets(y: Any, n_rows: int) -> FloatArray:
    """Real targets, as (rows,) or (rows, outputs)."""
    targets = as_floats("y", y)
    if targets.ndim not in (1, 2) or len(targets) != n_rows or targets.size == 0:
        raise ValueError(f"y has shape {targets.shape}, but X has {n_rows} rows: use ({n_rows},) or ({n_rows}, k).")
    return np.ascontiguousarray(check_finite("y", targets))


def read_labels(y: Any, n_rows: int) -> np.ndarray:
    """Class labels of any kind, as a vector."""
    labels = np.asarray(y)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"y has shape {labels.shape}, but needs one label for each of X's {n_rows} rows.")
    labels = labels.reshape(n_rows)
    if labels.dtype.kind in "US" and not isinstance(y, np.ndarray):
        _check_one_kind(np.asarray(y, object).ravel())  # NumPy would turn a NaN among strings into "nan"
    if labels.dtype.kind == "O" and not _check_one_kind(labels):
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "f" and (fractional := check_finite("y", labels) % 1 != 0).any():
        row = int(np.argmax(fractional))
        raise ValueError(
            f"y is {labels[row]:g} at row {row}, which looks continuous, not like a class. "
            "Use whole numbers or text, or fit a regression."
        )
    return labels


def _check_one_kind(labels: np.ndarray) -> bool:
    """Refuse labels that are missing, or a mix of text and numbers. Returns whether they are text."""
    is_text = any(isinstance(label, str | bytes) for label in labels)
    for row, label in enumerate(labels):
        if not isinstance(label, str | bytes if is_text else int | float | np.number | np.bool_):
            raise ValueError(f"y has {label!r} at row {row}. Labels must be all text or all numbers, none missing.")
    return is_text


def class_numbers(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    known = np.isin(labels, classes)
    if not known.all():
        row = int(np.argmin(known))
        raise ValueError(f"y has {labels.tolist()[row]!r} at row {row}, a class that the network was not built with.")
    return np.searchsorted(classes, labels)
