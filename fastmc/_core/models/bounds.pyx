"""Bounded parameters, sampled on an unconstrained scale."""

import numpy as np

from libc.math cimport INFINITY, NAN, exp, fabs, log, log1p
from libc.stdint cimport int64_t

from fastmc._core.models.density cimport Density, RowDensity


cdef class Box(Arena):
    def __init__(self, low, high):
        self.dim, self.low, self.high = len(low), self.copy_of(low), self.copy_of(high)

    cdef double transform(self, const double* x, double* theta, double* slopes,
                          double* jacobian_grad) noexcept nogil:
        cdef double log_jacobian = 0, low, high, small, share
        cdef bint inside = True
        cdef Py_ssize_t j
        for j in range(self.dim):
            low, high = self.low[j], self.high[j]
            if low == -INFINITY and high == INFINITY:
                theta[j], slopes[j], jacobian_grad[j] = x[j], 1, 0
            elif low == -INFINITY or high == INFINITY:
                slopes[j] = exp(x[j]) if high == INFINITY else -exp(x[j])
                theta[j] = (low if high == INFINITY else high) + slopes[j]
                jacobian_grad[j] = 1
                log_jacobian += x[j]
            else:  # measured from the nearer bound, to keep its digits
                small = exp(-fabs(x[j]))
                share = small / (1 + small)
                theta[j] = low + (high - low) * share if x[j] < 0 else high - (high - low) * share
                slopes[j] = (high - low) * share * (1 - share)
                jacobian_grad[j] = 1 - 2 * share if x[j] < 0 else 2 * share - 1
                log_jacobian += log(high - low) - fabs(x[j]) - 2 * log1p(small)
            inside = inside and low < theta[j] < high
        return log_jacobian if inside else -INFINITY

    def constrain(self, const double[:, ::1] points):
        thetas = np.empty_like(points)
        cdef double[:, ::1] view = thetas, unused = np.empty((2, self.dim))
        cdef Py_ssize_t i
        with nogil:
            for i in range(points.shape[0]):
                self.transform(&points[i, 0], &view[i, 0], &unused[0, 0], &unused[1, 0])
        return thetas


cdef class BoundedDensity(Density):
    cdef Density inner
    cdef Box box

    def __init__(self, Density inner not None, Box box not None):
        self.inner, self.box = inner, box
        self.dim, self.n_rows, self.n_work = inner.dim, inner.n_rows, inner.n_work + 3 * inner.dim
        self.has_gradient, self.calls_python = inner.has_gradient, inner.calls_python

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        cdef double* theta = work + self.inner.n_work
        cdef double* slopes = theta + self.dim
        cdef double* jacobian_grad = slopes + self.dim
        cdef double value = self.box.transform(x, theta, slopes, jacobian_grad)
        cdef Py_ssize_t j
        if value == -INFINITY:
            return value
        value += self.inner.logp(theta, grad, work)
        if grad != NULL:
            for j in range(self.dim):
                grad[j] = grad[j] * slopes[j] + jacobian_grad[j]
        return value


cdef inline void fill(double* values, Py_ssize_t count, double value) noexcept nogil:
    cdef Py_ssize_t i
    if values != NULL:
        for i in range(count):
            values[i] = value


cdef class BoundedRows(RowDensity):
    cdef RowDensity inner
    cdef BoundedDensity whole, prior
    cdef Box box

    def __init__(self, RowDensity inner not None, Density prior not None, Box box not None):
        self.inner, self.box = inner, box
        self.whole, self.prior = BoundedDensity(inner, box), BoundedDensity(prior, box)
        self.dim, self.n_rows, self.n_work = inner.dim, inner.n_rows, max(self.whole.n_work, self.prior.n_work)
        self.has_gradient, self.calls_python = True, inner.calls_python

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        return self.whole.logp(x, grad, work)

    cdef double log_prior(self, const double* x, double* grad, double* work) except? -1 nogil:
        return self.prior.logp(x, grad, work)

    cdef double batch(self, const double* x, const int64_t* rows, const double* scales, Py_ssize_t m,
                      double* grad, double* grad_squares, double* values, double* work) except? -1 nogil:
        cdef double* theta = work + self.inner.n_work
        cdef double* slopes = theta + self.dim
        cdef Py_ssize_t j
        if self.box.transform(x, theta, slopes, slopes + self.dim) == -INFINITY:
            fill(grad, self.dim, NAN)
            fill(grad_squares, self.dim, NAN)
            fill(values, m, -INFINITY)
            return -INFINITY
        cdef double total = self.inner.batch(theta, rows, scales, m, grad, grad_squares, values, work)
        for j in range(self.dim):
            if grad != NULL:
                grad[j] *= slopes[j]
            if grad_squares != NULL:
                grad_squares[j] *= slopes[j] * slopes[j]
        return total

    cdef int each_row(self, const double* x, const int64_t* rows, Py_ssize_t m, double* values,
                      double* gradients, double* work) except -1 nogil:
        cdef double* theta = work + self.inner.n_work
        cdef double* slopes = theta + self.dim
        cdef Py_ssize_t k, j
        if self.box.transform(x, theta, slopes, slopes + self.dim) == -INFINITY:
            fill(gradients, m * self.dim, NAN)
            fill(values, m, -INFINITY)
            return 0
        self.inner.each_row(theta, rows, m, values, gradients, work)
        for k in range(m):
            for j in range(self.dim):
                gradients[k * self.dim + j] *= slopes[j]
        return 0

    cdef void prefetch_rows(self, const int64_t* rows, Py_ssize_t m) noexcept nogil:
        self.inner.prefetch_rows(rows, m)
