"""A density at many points, as work for the chain driver; and a normal density."""

from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport FINISHED, UNFINISHED, Kernel
from fastmc._core.models.density cimport Density
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")


cdef class Evaluator(Kernel):
    """Fills values, and gradients unless that is None. One step is one point, and one iteration all of them."""

    cdef Density density
    cdef const double[:, ::1] points
    cdef double[:, ::1] gradients
    cdef double[::1] values
    cdef double* work
    cdef Py_ssize_t* done

    def __init__(self, Density density not None, points, values, gradients):
        self.density, self.points, self.values, self.gradients = density, points, values, gradients
        self.work = self.doubles(density.n_work)
        self.done = <Py_ssize_t*> self.reserve(sizeof(Py_ssize_t))

    cdef int step(self, bitgen_t* rng) except -1 nogil:
        cdef Py_ssize_t i = self.done[0]
        cdef double* grad = NULL if self.gradients is None else &self.gradients[i, 0]
        self.values[i] = self.density.logp(&self.points[i, 0], grad, self.work)
        self.done[0] += 1
        return FINISHED if i + 1 == self.points.shape[0] else UNFINISHED


cdef class NormalDensity(Density):
    """constant - |whitener @ (x - mean)|^2 / 2."""

    cdef double* mean
    cdef double* whitener
    cdef double constant

    def __init__(self, mean, whitener, double constant):
        self.mean, self.whitener, self.constant = self.copy_of(mean), self.copy_of(whitener), constant
        self.dim, self.n_work, self.has_gradient = len(mean), 2 * len(mean), True

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        cdef double* pull = work + self.dim
        algebra.add_scaled(self.dim, self.mean, -1, x, work)
        algebra.matvec(self.dim, self.dim, self.whitener, work, pull)
        if grad != NULL:
            algebra.matvec_transposed(self.dim, self.dim, self.whitener, pull, grad)
        return self.constant - 0.5 * algebra.dot(self.dim, pull, pull)
