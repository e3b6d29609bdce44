# cython: language_level=3, cdivision=True
"""A log density in Cython, built outside fastmc."""

from fastmc._core.models.density cimport Density


cdef class BananaDensity(Density):
    """x[0] ~ N(0, 1), and x[1] ~ N(bend * x[0] ** 2, 1)."""

    cdef double bend

    def __init__(self, double bend):
        self.dim, self.has_gradient, self.bend = 2, True, bend

    # All chains call this at once, so it may write only to grad, and to the self.n_work doubles at work.
    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        cdef double residual = x[1] - self.bend * x[0] * x[0]
        if grad != NULL:
            grad[0] = (2 * self.bend * residual - 1) * x[0]
            grad[1] = -residual
        return -0.5 * (x[0] * x[0] + residual * residual)
