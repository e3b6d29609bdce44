"""A density in new coordinates."""

import numpy as np


cdef class Mapped(Density):
    def __init__(self, Density inner not None, Py_ssize_t n_out):
        self.inner, self.n_out = inner, n_out
        self.dim, self.n_rows, self.n_work = inner.dim, inner.n_rows, inner.n_work + n_out
        self.has_gradient, self.calls_python = inner.has_gradient, inner.calls_python

    cdef double transform(self, const double* x, double* out) noexcept nogil:
        return 0

    cdef void pull_back(self, const double* x, double* out, double* grad) noexcept nogil:
        pass

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        cdef double* out = work + self.inner.n_work
        cdef double value = self.transform(x, out)
        value += self.inner.logp(out, grad, work)
        if grad != NULL:
            self.pull_back(x, out, grad)
        return value

    def to_inner(self, const double[:, ::1] points):
        """The inner points, and the log Jacobians."""
        if points.shape[1] != self.dim:
            raise ValueError(f"The points need {self.dim} columns.")
        inner, log_jacobians = np.empty_like(points), np.empty(len(points))
        cdef double[:, ::1] inner_view = inner
        cdef double[::1] view = log_jacobians, out = np.empty(self.n_out)
        cdef Py_ssize_t i
        for i in range(points.shape[0]):
            view[i] = self.transform(&points[i, 0], &out[0])
            inner_view[i, :] = out[:self.dim]
        return inner, log_jacobians
