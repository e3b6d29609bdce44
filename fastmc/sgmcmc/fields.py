"""Reading the matrices and vectors that users give as constants, Python functions or compiled functions."""

from typing import Any

import numpy as np

from fastmc._common.arrays import as_floats, check_finite
from fastmc._common.types import FloatArray
from fastmc._core.sgmcmc.fields import CompiledField, ConstantField, Field, PythonField, RootField
from fastmc.models.callbacks import as_low_level

FIELD_SIGNATURE = "int (intptr_t, double *, double *, void *)"
MAX_DENSE = 1000
MAX_DIFFERENCED = {True: 200, False: 5000}  # by whether the field is dense; beyond, one step takes seconds


def read_field(name: str, given: Any) -> Any:
    """A function as it is, or a copy of a number, a vector or a square matrix."""
    if given is None or as_low_level(name, given, FIELD_SIGNATURE) is not None or callable(given):
        return given
    value = check_finite(name, np.array(as_floats(name, given), order="C"))
    if value.ndim > 2 or value.size == 0 or (value.ndim == 2 and value.shape[0] != value.shape[1]):
        raise ValueError(f"{name} must be a number, a vector or a square matrix, not of shape {value.shape}.")
    return value


def read_diffusion(name: str, given: Any) -> Any:
    """`read_field`, refusing a constant that is not symmetric and positive semidefinite."""
    if given is None:
        raise TypeError(f"{name} must be a number, an array or a function, not None.")
    if isinstance(value := read_field(name, given), np.ndarray):
        field = ConstantField(name, np.atleast_1d(value))
        _check_size(field)
        RootField(field).at(np.zeros(field.n))
    return value


def any_is_python(*fields: Any) -> bool:
    return any(callable(field) and as_low_level("", field, FIELD_SIGNATURE) is None for field in fields)


def compile_field(name: str, given: Any, z: FloatArray, dense: bool, *, shape_is_free: bool = False) -> Any:
    """The `Field` for a state like z, or None for None.

    With `shape_is_free`, a constant or a Python function shows by its value whether it is dense.
    """
    n = len(z)
    if given is None:
        return None
    if (callback := as_low_level(name, given, FIELD_SIGNATURE)) is not None:
        # One call with room for a matrix catches a function that would write past a diagonal.
        if not dense and n <= MAX_DENSE and CompiledField(name, n, True, callback).at(z)[n:].any():
            raise ValueError(f"The compiled {name} wrote more than {n} numbers. If it is a matrix, pass dense=True.")
        return _check_size(CompiledField(name, n, dense, callback))
    value = as_floats(name, given(z.copy())) if callable(given) else given
    dense = value.ndim == 2 if shape_is_free else dense
    if value.shape not in ([(n, n)] if dense else [(), (n,)]):
        raise ValueError(
            f"{name} has shape {value.shape}, not {(n, n) if dense else (n,)}: the state has {n} values, "
            "counting the model's parameters and any auxiliaries."
        )
    if callable(given):
        return _check_size(PythonField(name, n, dense, given))
    return _check_size(ConstantField(name, value if dense else np.broadcast_to(value, n)))


def check_differences(*fields: Field | None) -> None:
    for field in fields:
        if field is not None and not field.constant and field.n > MAX_DIFFERENCED[field.dense]:
            raise ValueError(
                f"Gamma is found by differences of {field.name} for at most {MAX_DIFFERENCED[field.dense]:,} values, "
                f"not {field.n:,}. Pass gamma=."
            )


def _check_size(field: Field) -> Field:
    if field.dense and field.n > MAX_DENSE:
        raise ValueError(f"A dense {field.name} can have at most {MAX_DENSE:,} rows, not {field.n:,}.")
    return field
