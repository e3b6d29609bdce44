from numpy.random cimport bitgen_t

from fastmc._core.memory cimport Arena


cdef class Gradient(Arena):
    # An unbiased estimate of a log density's gradient. It is read-only, so all chains share one.
    cdef readonly Py_ssize_t dim
    cdef readonly Py_ssize_t n_work  # doubles of aligned scratch: zero at first, and kept between calls
    cdef readonly Py_ssize_t n_rows  # rows of data that one estimate reads

    # Where the density is not finite, neither is grad.
    cdef int estimate(self, const double* x, double* grad, double* work, bitgen_t* rng) except -1 nogil
