from libc.stdint cimport int64_t

from fastmc._core.chains.kernel cimport Kernel
from fastmc._core.mcmc.metric cimport Metric
from fastmc._core.models.density cimport Density
from fastmc._core.models.sharing cimport Ticket

cdef enum:  # how a step ended
    ARRIVED, DIVERGED, IRREVERSIBLE

ctypedef struct Stride:
    bint rotates  # the step keeps a standard normal's energy exactly; otherwise it is the textbook's
    int ending
    double whole_energy  # after the step taken whole, whether or not it was then halved
    int64_t n_steps, n_nan  # gradients, and steps that ended at a NaN
    # the attempt under way, which takes the step in 2**level parts
    int level, parts_left
    bint is_checking
    double lowest, highest


cdef class LeapfrogKernel(Kernel):
    cdef Density density
    cdef readonly Ticket ticket  # the density too, if chains share their passes over its rows; or None
    cdef Py_ssize_t dim, n  # n is padded, as in phase.pxd
    cdef Metric metric
    cdef Stride* stride
    cdef double* trial
    cdef double* walker
    cdef double* arrival
    cdef double* work

    cdef double* new_point(self) except NULL
    cdef void copy_point(self, double* target, const double* source) noexcept nogil
    # The part of a step before the gradient, into `trial`. Returns the weight of the force in each half.
    cdef double drift(self, const double* point, double step) noexcept nogil
    # One plain step, into `trial`. Returns its energy, which is +inf outside the support, and may be NaN.
    cdef double leapfrog(self, const double* point, double step) except? -1 nogil
    # Works at one step, a gradient at a time, and returns as Kernel.step does. Call it again with the same arguments
    # until it is FINISHED. Then `point` has moved if stride.ending is ARRIVED.
    cdef int advance(self, double* point, double step, bint may_halve) except -1 nogil
    cdef int attempt(self, const double* origin, int level) noexcept nogil
    cdef int end(self, int ending) noexcept nogil


cdef inline bint is_divergent(double energy_error) noexcept nogil:
    return energy_error > 1000
