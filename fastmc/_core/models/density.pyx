"""The contracts between models and methods; density.pxd states them."""

import numpy as np


cdef class Density(Arena):
    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        with gil:
            raise NotImplementedError(f"{type(self).__name__} does not define logp.")

    def evaluate(self, point):
        """The log density at one point, and its gradient or None."""
        cdef const double[::1] x = as_point(point, self.dim)
        gradient = np.zeros(self.dim)
        cdef double[::1] grad = gradient
        cdef Arena scratch = Arena()
        cdef double* work = scratch.doubles(self.n_work)
        cdef double value
        with nogil:
            value = self.logp(&x[0], &grad[0] if self.has_gradient else NULL, work)
        return value, gradient if self.has_gradient else None


cdef class RowDensity(Density):
    cdef double log_prior(self, const double* x, double* grad, double* work) except? -1 nogil:
        with gil:
            raise NotImplementedError(f"{type(self).__name__} does not define log_prior.")

    cdef double batch(self, const double* x, const int64_t* rows, const double* scales, Py_ssize_t m,
                      double* grad, double* grad_squares, double* values, double* work) except? -1 nogil:
        with gil:
            raise NotImplementedError(f"{type(self).__name__} does not define batch.")

    cdef void prefetch_rows(self, const int64_t* rows, Py_ssize_t m) noexcept nogil:
        pass


cdef as_point(point, Py_ssize_t dim):
    point = np.ascontiguousarray(point, np.float64)
    if point.shape != (dim,):
        raise ValueError(f"The point has shape {point.shape}, but the density needs ({dim},).")
    return point
