cimport cython

from fastmc._core.memory cimport Arena


@cython.final
cdef class Halves(Arena):
    # One series at a time, as `chains` pieces of `n` draws.
    cdef Py_ssize_t chains, n
    cdef double* centred
    cdef double* ones
    cdef double between, variance
    cdef const double[::1] known  # autocovariances, once an FFT has found them

    cdef void take(self, const double* series) noexcept
    cdef double r_hat(self) noexcept  # of the series last taken
    cdef double correlation(self, Py_ssize_t lag) except? -1
    cdef double effective_size(self, const double* series) except? -1  # which takes it too
