"""PyTensor graphs from one vector to another, compiled with numba."""

import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import pytensor
from numba import types
from pytensor.compile.mode import get_mode

from fastmc._common.threads import for_blocks
from fastmc._common.types import FloatArray
from fastmc._core.models.callbacks import PythonDensity
from fastmc._core.models.density import Density
from fastmc._core.models.generated import GeneratedDensity

_DOUBLES = types.CPointer(types.float64)
_ROWS_PER_BLOCK = 64  # Ctrl-C takes effect between blocks
_compiling = threading.RLock()  # PyTensor is not thread-safe, and a Dask worker unpickles on several threads

# Advice about PyTensor's generated code, which numba pins on this module and users cannot act on.
warnings.filterwarnings("ignore", category=numba.NumbaPerformanceWarning, module=__name__)
# PyTensor sets this one too, for data over 1 MB, but within our catch_warnings, which then discards it.
warnings.filterwarnings("ignore", ".*Cannot cache compiled function .numba_funcified_fgraph", numba.NumbaWarning)


class VectorFunction:
    """A function from a vector of `n_in` doubles to one of `n_out`. Any number of threads may call it at once."""

    def __init__(self, build: Callable[[], Any], n_in: int, n_out: int) -> None:
        # Fast-math would let the compiler round differently in each process, and so change the draws.
        strict = pytensor.config.change_flags(numba__fastmath=False)
        with _compiling, strict, warnings.catch_warnings(record=True, action="always") as caught:
            self.function = build()
        # PyTensor says in no other way that an operation has only a Python implementation.
        self.calls_python = any("object mode" in str(warning.message) for warning in caught)
        self.jitted, self.n_in, self.n_out = self.function.vm.jit_fn, n_in, n_out

    @classmethod
    def compile(cls, vector: Any, output: Any, n_out: int, check_bounds: bool) -> "VectorFunction":
        # PyMC's checks of parameters raise unless they are rewritten.
        checks = "local_check_parameter_to_ninf_switch" if check_bounds else "local_remove_check_parameter"
        mode = get_mode("NUMBA").including(checks)
        return cls(
            lambda: pytensor.function([vector], [output], mode=mode, on_unused_input="ignore"),
            vector.type.shape[0],
            n_out,
        )

    def map(self, vectors: FloatArray) -> FloatArray:
        """Apply the function along the last axis."""
        rows = np.require(vectors, np.float64, ["C", "W"]).reshape(-1, self.n_in)
        results = np.empty((len(rows), self.n_out))
        for_blocks(lambda i, j: self._loop(rows[i:j], results[i:j]), len(rows), _ROWS_PER_BLOCK, 1)
        return results.reshape(*vectors.shape[:-1], self.n_out)

    @functools.cached_property
    def _loop(self) -> Any:
        jitted = self.jitted

        @numba.njit
        def loop(rows: FloatArray, results: FloatArray) -> None:
            for i in range(len(rows)):
                result = jitted(rows[i])[0]
                for j in range(results.shape[1]):
                    results[i, j] = result[j]

        return loop

    @functools.cached_property
    def density(self) -> Density:
        """The output read as a log density, followed by its gradient unless it is one number."""
        jitted, n_in, n_out = self.jitted, self.n_in, self.n_out

        def generated(x: Any, out: Any) -> int:
            try:
                result = jitted(numba.carray(x, n_in))[0]
            except Exception:
                return 0
            for j in range(n_out):
                out[j] = result[j]
            return 1

        def replay(x: FloatArray) -> Any:
            try:
                result = jitted(x)[0]
            except np.linalg.LinAlgError:  # a wild proposal made a matrix singular or infinite
                result = np.full(n_out, np.nan)
            return (result[0], result[1:]) if n_out > 1 else result[0]

        through_python = PythonDensity(replay, n_out > 1 or None, n_in)
        if self.calls_python:  # a C function would crash on catching a Python exception
            return through_python
        with _compiling:
            cfunc = numba.cfunc(types.intc(_DOUBLES, _DOUBLES))(generated)
        return GeneratedDensity(cfunc, through_python)
