from libc.stdint cimport int64_t

from fastmc._core.memory cimport Arena

cdef enum:
    LOOKAHEAD = 64
    SEVERAL = 8  # the most points that logp_several takes


cdef class Density(Arena):
    # A log density on the unconstrained space. It is read-only once built, so all chains share one.
    cdef readonly Py_ssize_t dim
    cdef readonly Py_ssize_t n_work  # doubles of 64-byte aligned scratch that the caller lends
    cdef readonly Py_ssize_t n_rows  # rows of data that one evaluation reads; 0 if there are none
    cdef readonly bint has_gradient
    cdef readonly bint calls_python  # it takes the GIL, so chains default to one thread

    # -inf outside the support. grad may be NULL, and must be when has_gradient is false; it means
    # nothing when the value is not finite. A sampler rejects NaN. Raising stops the run.
    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil

    # logp at up to SEVERAL points, with the same bits. x and grads are count by dim, and grads may be NULL.
    # By default it calls logp; a density that reads many rows can serve several points with one pass.
    cdef int logp_several(self, Py_ssize_t count, const double* x, double* values, double* grads,
                          double* work) except -1 nogil


cdef class RowDensity(Density):
    # logp = log_prior + the sum of one log likelihood per row, over rows 0 to n_rows - 1.
    # The prior includes the Jacobian of any bounds; a row includes its frequency weight. Rows may
    # share out among themselves the terms of the likelihood that involve no parameter.
    # n_work covers every method. Row numbers are not checked.

    cdef double log_prior(self, const double* x, double* grad, double* work) except? -1 nogil

    # With l_k = scales[k] * (log likelihood of row rows[k]), for k < m, returns the sum of the l_k.
    # scales NULL means ones. Rows may repeat, and any m is allowed. Each output is overwritten, and
    # may be NULL: grad (dim) is the sum of the gradients of the l_k, grad_squares (dim) the sum of
    # their elementwise squares, and values (m) the l_k themselves.
    cdef double batch(self, const double* x, const int64_t* rows, const double* scales, Py_ssize_t m,
                      double* grad, double* grad_squares, double* values, double* work) except? -1 nogil

    # The rows one by one, unscaled: values (m) and gradients (m by dim). By default it calls batch.
    cdef int each_row(self, const double* x, const int64_t* rows, Py_ssize_t m, double* values,
                      double* gradients, double* work) except -1 nogil

    # A hint that these rows will be asked for soon. By default it does nothing.
    cdef void prefetch_rows(self, const int64_t* rows, Py_ssize_t m) noexcept nogil

    # batch with unit scales, where `rows` goes on to list the next LOOKAHEAD rows that will be asked for.
    cdef double batch_ahead(self, const double* x, const int64_t* rows, Py_ssize_t m, double* grad,
                            double* work) except? -1 nogil


# Checked, contiguous copies.
cdef as_point(point, Py_ssize_t dim)
cdef as_rows(rows, Py_ssize_t n_rows)
