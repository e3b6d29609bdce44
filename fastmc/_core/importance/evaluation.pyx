"""A density at many points, as work for the chain driver; and a normal density."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport FINISHED, UNFINISHED, Kernel
from fastmc._core.models.density cimport SEVERAL, Density
from fastmc._core.platform cimport seconds, vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

cdef double WORK_IN_A_STEP = 2e8  # in entries of X: about a tenth of a second
cdef double ROW_OVERHEAD = 50  # a row's own arithmetic, in the same unit


def points_in_a_step(Density density not None):
    """How many points a kernel may evaluate at once, and still give way to Ctrl-C."""
    if density.calls_python or density.n_rows == 0:  # the cost is unknown, and there is no pass to share
        return 1
    return int(max(1, min(SEVERAL, WORK_IN_A_STEP / (density.n_rows * (density.dim + ROW_OVERHEAD)))))


cdef class Evaluator(Kernel):
    """Fills values, and gradients unless that is None. One step is a few points, and one iteration all of them."""

    cdef Density density
    cdef const double[:, ::1] points
    cdef double[:, ::1] gradients
    cdef double[::1] values
    cdef Py_ssize_t batch
    cdef double* work
    cdef Py_ssize_t* done

    def __init__(self, Density density not None, points, values, gradients):
        self.density, self.points, self.values, self.gradients = density, points, values, gradients
        self.batch, self.work = points_in_a_step(density), self.doubles(density.n_work)
        self.done = <Py_ssize_t*> self.reserve(sizeof(Py_ssize_t))

    @property
    def evaluations(self):
        return self.done[0]

    def advance(self, double duration):
        """Work on this thread for about so many seconds. Returns the number of points that it did."""
        cdef Py_ssize_t before = self.done[0]
        cdef double stop = seconds() + duration
        with nogil:
            while self.step(NULL) == UNFINISHED and seconds() < stop:
                pass
        return self.done[0] - before

    cdef int step(self, bitgen_t* rng) except -1 nogil:
        cdef Py_ssize_t i = self.done[0], count = min(self.batch, self.points.shape[0] - i)
        cdef double* grads = NULL if self.gradients is None else &self.gradients[i, 0]
        self.density.logp_several(count, &self.points[i, 0], &self.values[i], grads, self.work)
        self.done[0] += count
        return FINISHED if self.done[0] == self.points.shape[0] else UNFINISHED


def values_at(density, points, gradients=None):
    """The log density at each row, on this thread. `gradients`, if given, is filled."""
    values = np.empty(len(points))
    cdef Evaluator evaluator = Evaluator(density, np.ascontiguousarray(points), values, gradients)
    while evaluator.done[0] < evaluator.points.shape[0]:
        PyErr_CheckSignals()
        evaluator.step(NULL)
    return values


def slopes_at(density, points):
    """The log density at each row, and its gradient."""
    gradients = np.zeros(points.shape)
    return values_at(density, points, gradients), gradients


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
