"""Recognising compiled functions and checking their C signature."""

import ctypes
import re
from typing import Any

from scipy import LowLevelCallable

_POINTER_SIZED = r"\b(intptr_t|npy_intp|Py_ssize_t|ssize_t|ptrdiff_t|int64_t|long ?long|long)\b"


def as_low_level(name: str, function: Any, signature: str) -> Any:
    """A LowLevelCallable for a numba cfunc, ctypes function or LowLevelCallable; None for any other."""
    if hasattr(function, "ctypes") and hasattr(function, "address"):  # a numba cfunc
        function = function.ctypes
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        if function.argtypes is None:
            raise TypeError(f"Set argtypes and restype on {name}, which must be `{signature}`.")
        function = LowLevelCallable(function)
    if not isinstance(function, LowLevelCallable):
        return None
    if _canonical(function.signature) != _canonical(signature):
        raise TypeError(f"A compiled {name} must have the signature `{signature}`, not `{function.signature}`.")
    return function


def _canonical(signature: str) -> str:
    return re.sub(r"\bconst\b|\s", "", re.sub(_POINTER_SIZED, "intptr_t", signature))
