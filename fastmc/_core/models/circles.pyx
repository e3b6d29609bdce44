"""A density in which some bounded parameters go round a circle."""

import numpy as np

from libc.math cimport M_PI, exp, fabs, floor, log, log1p, tanh
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fastmc._core.models.density cimport Density
from fastmc._core.models.mapped cimport Mapped


cdef inline double log_expit(double x) noexcept nogil:
    return min(x, 0) - log1p(exp(-fabs(x)))


cdef class Unrolled(Mapped):
    """At these places the inner density takes the logit of a share of a turn, and this one an angle.

    A window with logistic edges keeps `n_turns` about each centre. Its weights on the copies of any angle sum to one,
    so the density stays proper, and keeps its mass.
    """

    cdef const int64_t[::1] places
    cdef const double[::1] centres
    cdef double reach, softness, log_constant

    def __init__(self, Density inner not None, places, centres, int n_turns, double softness):
        Mapped.__init__(self, inner, 3 * inner.dim)
        self.places, self.centres, self.reach = np.array(places, np.int64), np.array(centres, float), n_turns * M_PI
        self.softness = softness
        self.log_constant = log1p(-exp(-2 * self.reach / softness)) - log(2 * self.reach)

    cdef double transform(self, const double* x, double* out) noexcept nogil:
        # Writes the inner point, then each angle's slope, then the log Jacobian's gradient in it.
        cdef double log_jacobian = 0, share, slope, rise, fall
        cdef Py_ssize_t k
        memcpy(out, x, self.dim * sizeof(double))
        for k in range(self.places.shape[0]):
            share = x[self.places[k]] / (2 * M_PI)
            share = min(max(share - floor(share), 1e-9), 1 - 1e-9)
            slope = 1 / (share * (1 - share))
            rise = (self.reach + x[self.places[k]] - self.centres[k]) / self.softness
            fall = 2 * self.reach / self.softness - rise
            out[self.places[k]], out[self.dim + k] = log(share / (1 - share)), slope / (2 * M_PI)
            out[2 * self.dim + k] = (2 * share - 1) * out[self.dim + k]
            out[2 * self.dim + k] += (tanh(fall / 2) - tanh(rise / 2)) / (2 * self.softness)
            log_jacobian += log(slope) + log_expit(rise) + log_expit(fall) + self.log_constant
        return log_jacobian

    cdef void pull_back(self, const double* x, double* out, double* grad) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.places.shape[0]):
            grad[self.places[k]] = grad[self.places[k]] * out[self.dim + k] + out[2 * self.dim + k]
