"""What this build and this CPU offer: threads and vector instructions."""

import importlib
import os

from cpython.pycapsule cimport PyCapsule_GetPointer

cdef extern from "fastmc/_core/platform.h":
    const bint FASTMC_OPENMP
    const char* FASTMC_COMPILER
    int omp_get_max_threads()
    int omp_get_num_procs()
    bint fastmc_has_avx2()
    bint fastmc_has_avx512()

OPENMP = FASTMC_OPENMP
COMPILER = FASTMC_COMPILER.decode()
VECTOR_LEVELS = ["baseline"] + ["avx2"] * fastmc_has_avx2() + ["avx512"] * fastmc_has_avx512()
VECTOR_LEVEL = os.environ.get("FASTMC_SIMD", "").lower() or VECTOR_LEVELS[len(VECTOR_LEVELS) - 1]
if VECTOR_LEVEL not in VECTOR_LEVELS:
    raise ValueError(f"FASTMC_SIMD is {VECTOR_LEVEL!r}, but this CPU runs only {', '.join(VECTOR_LEVELS)}.")


def available_threads():
    """The cores this process may use, capped by OMP_NUM_THREADS."""
    return min(omp_get_max_threads(), omp_get_num_procs())


cdef void* vector_table(str template) except NULL:
    module = importlib.import_module(f"fastmc._core.{template}_{VECTOR_LEVEL}")
    return PyCapsule_GetPointer(module.TABLE, NULL)
