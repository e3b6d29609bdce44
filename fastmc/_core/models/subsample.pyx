"""The posterior given only some of the rows."""

from libc.math cimport isfinite
from libc.stdint cimport int64_t

from fastmc._core.models.density cimport Density, RowDensity, as_rows


cdef class Subsample(Density):
    cdef RowDensity whole
    cdef const int64_t[::1] rows

    def __init__(self, RowDensity whole not None, rows):
        self.whole, self.rows, self.has_gradient = whole, as_rows(rows, whole.n_rows), True
        self.dim, self.n_work, self.calls_python = whole.dim, whole.n_work + whole.dim, whole.calls_python

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        cdef double* part = work + self.whole.n_work
        cdef double value = self.whole.log_prior(x, grad, work)
        cdef Py_ssize_t j
        if isfinite(value):
            value += self.whole.batch(x, &self.rows[0], NULL, self.rows.shape[0], part, NULL, NULL, work)
            for j in range(self.dim if grad != NULL else 0):
                grad[j] += part[j]
        return value
