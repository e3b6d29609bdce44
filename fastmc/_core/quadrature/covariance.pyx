"""Rows of Gram matrices, and weighted sums over them."""

import numpy as np

from libc.string cimport memcpy

from fastmc._core.memory cimport view
from fastmc._core.platform cimport vector_table
from fastmc._core.quadrature.loops cimport CAUCHY, MATERN_12, MATERN_32, MATERN_52, SQUARED_EXPONENTIAL, QuadratureLoops
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")
cdef const QuadratureLoops* loops = <QuadratureLoops*> vector_table("quadrature.loops_vector")

cdef enum:
    TILE = 512  # points whose coordinates, weights and sums stay in the first-level cache

FAMILIES = {np.inf: SQUARED_EXPONENTIAL, 0.5: MATERN_12, 1.5: MATERN_32, 2.5: MATERN_52, 0: CAUCHY}


cdef class Covariance(Arena):
    """The kernel of smoothness `nu`, a function of rates * (x - y), bound to `points`."""

    def __init__(self, double nu, rates, points):
        self.family, self.rates, self.centre = FAMILIES[nu], rates, np.array(points[0])
        self.size, self.dim = points.shape
        self.stride = (self.size // ROW_PADDING + 2) * ROW_PADDING + 8  # no power of two, which cache lines would share
        scaled = self.scaled(points)
        self.points = self.copy_of(scaled)
        self.columns = self.doubles(self.dim * self.stride)
        view(self.columns, self.dim * self.stride).reshape(self.dim, self.stride)[:, :self.size] = scaled.T

    cdef void row(self, const double* x, Py_ssize_t start, Py_ssize_t count, double* out) noexcept nogil:
        loops.gram_row(self.family, self.dim, x, self.columns + start, self.stride, count, out)

    cdef object scaled(self, points):
        if points.shape[1] != self.dim:
            raise ValueError(f"The points have {points.shape[1]} columns, not {self.dim}.")
        with np.errstate(over="ignore"):
            scaled = np.ascontiguousarray((points - self.centre) * self.rates)
        if not np.isfinite(scaled).all():
            raise ValueError("The points are over 1e308 length scales apart. Rescale them, or raise the lengthscale.")
        return scaled

    def matrix(self, others):
        """k(others[i], y[j]), of shape (len(others), size)."""
        cdef const double[:, ::1] x = self.scaled(others)
        cdef double[:, ::1] out = np.empty((x.shape[0], self.size))
        cdef double[::1] buffer = np.empty(self.size + ROW_PADDING)
        cdef Py_ssize_t i
        with nogil:
            for i in range(x.shape[0]):
                self.row(&x[i, 0], 0, self.size, &buffer[0])
                memcpy(&out[i, 0], &buffer[0], self.size * sizeof(double))
        return np.asarray(out)

    def sums(self, others, const double[::1] weights):
        """The sum over j of weights[j] * k(x, y[j]), for each row x of `others`."""
        if weights.shape[0] != self.size:
            raise ValueError("There must be one weight for each point.")
        cdef const double[:, ::1] x = self.scaled(others)
        cdef double[::1] out = np.zeros(x.shape[0])
        if x.shape[0]:
            with nogil:
                add_sums(self, &x[0, 0], x.shape[0], &weights[0], 0, self.size, &out[0], NULL, NULL)
        return np.asarray(out)

    def symmetric_sums(self, const double[::1] weights, Py_ssize_t start, Py_ssize_t stop):
        """What the pairs whose lesser index is in [start, stop) add to (Gram matrix @ weights)[start:]."""
        if weights.shape[0] != self.size or not 0 <= start < stop <= self.size:
            raise ValueError("There must be one weight for each point, and the rows must exist.")
        cdef double[::1] out = np.zeros(self.size - start)
        cdef double* sums = &out[0]
        cdef const double* x = self.points + start * self.dim
        cdef Py_ssize_t n = stop - start
        with nogil:
            add_sums(self, x, n, &weights[0], start, stop, sums, NULL, NULL)
            add_sums(self, x, n, &weights[0], stop, self.size, sums, &weights[start], sums + n)
        return np.asarray(out)


cdef void add_sums(Covariance covariance, const double* x, Py_ssize_t n, const double* weights,
                   Py_ssize_t first, Py_ssize_t last, double* sums, const double* x_weights,
                   double* mirrored) noexcept nogil:
    # With B the block of k between the n rows of x and points first to last: sums += B @ weights[first:last],
    # and mirrored += B.T @ x_weights unless it is NULL.
    cdef double row[TILE + ROW_PADDING]
    cdef Py_ssize_t i, count, start = first
    while start < last:
        count = min(<Py_ssize_t> TILE, last - start)
        for i in range(n):
            covariance.row(x + i * covariance.dim, start, count, row)
            sums[i] += algebra.dot(count, row, weights + start)
            if mirrored != NULL:
                algebra.add_scaled(count, mirrored + start - first, x_weights[i], row, mirrored + start - first)
        start += count
