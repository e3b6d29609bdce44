"""Recognising compiled functions and checking their C signature."""

import ctypes
import re
from typing import Any

from scipy import LowLevelCallable

_POINTER_SIZED = r"\b(intptr_t|npy_intp|Py_ssize_t|ssize_t|ptrdiff_t|int64_t|long ?long|long)\b"


def is_compiled(function: Any) -> bool:
    is_numba_cfunc = hasattr(type(function), "ctypes") and hasattr(type(function), "address")
    return is_numba_cfunc or isinstance(function, LowLevelCallable | ctypes._CFuncPtr)  # type: ignore[attr-defined]


def as_low_level(name: str, function: Any, signature: str) -> Any:
    """A LowLevelCallable for a numba cfunc, ctypes function or LowLevelCallable; None for any other."""
    if not is_compiled(function):
        return None
    if not isinstance(function, LowLevelCallable):
        function = getattr(function, "ctypes", function)
        if function.argtypes is None:
            raise TypeError(f"Set argtypes and restype on {name}, which must be `{signature}`.")
        function = LowLevelCallable(function)
    if _canonical(function.signature) != _canonical(signature):
        raise TypeError(f"A compiled {name} must have the signature `{signature}`, not `{function.signature}`.")
    return function


def _canonical(signature: str) -> str:
    return re.sub(r"\bconst\b|\s", "", re.sub(_POINTER_SIZED, "intptr_t", signature))
