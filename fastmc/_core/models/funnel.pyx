"""A density in coordinates that keep their width along a funnel."""

import numpy as np

from libc.math cimport exp, log, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fastmc._core.models.density cimport Density
from fastmc._core.models.mapped cimport Mapped
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")


cdef class Straightened(Mapped):
    """The inner density, where the coordinates at a fastmc.models.funnels.Funnel's places are standard scores."""

    cdef const int64_t[::1] places
    cdef const double[:, ::1] axes
    cdef const double[::1] centre, shares, steady_pull, growing_pull
    cdef Py_ssize_t n, neck
    cdef double level, rate, log_volume

    def __init__(self, Density inner not None, funnel):
        Mapped.__init__(self, inner, inner.dim + 4 * len(funnel.places))
        self.neck, self.level, self.rate = funnel.neck, funnel.level, funnel.rate
        self.places, self.centre, self.axes, self.n = funnel.places, funnel.centre, funnel.axes, len(funnel.places)
        self.shares, self.steady_pull, self.growing_pull = funnel.shares, funnel.steady_pull, funnel.growing_pull
        self.log_volume = np.linalg.slogdet(funnel.axes)[1]

    cdef double transform(self, const double* x, double* out) noexcept nogil:
        # After the inner point come each axis's sd, and then its position.
        cdef double* sds = out + self.dim
        cdef double* positions = sds + self.n
        cdef double* offsets = positions + self.n
        cdef double growth = exp(self.rate * (x[self.neck] - self.level)), product = 1, sd
        cdef double log_jacobian = self.log_volume
        cdef Py_ssize_t i
        for i in range(self.n):
            sds[i] = sd = 1 / sqrt(1 - self.shares[i] + self.shares[i] * growth)
            positions[i] = ((self.steady_pull[i] + self.growing_pull[i] * growth) * sd + x[self.places[i]]) * sd
            product *= sd
            if not 1e-100 < product < 1e100:
                log_jacobian, product = log_jacobian + log(product), 1
        algebra.matvec(self.n, self.n, &self.axes[0, 0], positions, offsets)
        memcpy(out, x, self.dim * sizeof(double))
        for i in range(self.n):
            out[self.places[i]] = self.centre[i] + offsets[i]
        return log_jacobian + log(product)

    cdef void pull_back(self, const double* x, double* out, double* grad) noexcept nogil:
        cdef const double* sds = out + self.dim
        cdef const double* positions = sds + self.n
        cdef double* gathered = out + self.dim + 2 * self.n
        cdef double* forces = gathered + self.n
        cdef double slope = 0, shift  # in the growth
        cdef Py_ssize_t i
        for i in range(self.n):
            gathered[i] = grad[self.places[i]]
        algebra.matvec_transposed(self.n, self.n, &self.axes[0, 0], gathered, forces)
        for i in range(self.n):
            shift = self.growing_pull[i] - self.shares[i] * (positions[i] - 0.5 * x[self.places[i]] * sds[i])
            slope += (forces[i] * shift - 0.5 * self.shares[i]) * sds[i] * sds[i]
            grad[self.places[i]] = forces[i] * sds[i]
        grad[self.neck] += slope * self.rate * exp(self.rate * (x[self.neck] - self.level))
