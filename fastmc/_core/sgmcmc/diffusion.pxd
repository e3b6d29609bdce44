from libc.stdint cimport int64_t
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport Kernel
from fastmc._core.sgmcmc.gradient cimport Gradient

ctypedef struct Clock:
    int64_t steps, steps_in_draw, steps_since_record
    double time_since_record


cdef class Diffusion(Kernel):
    # Steps of a stochastic differential equation. The state z holds the parameters, then any auxiliaries.
    cdef Gradient gradient
    cdef Py_ssize_t dim, size  # of the parameters, and of z
    cdef Py_ssize_t steps_per_draw
    cdef double step_size, decay, delay  # step t has length step_size * (1 + t / delay) ** -decay
    cdef Clock* clock
    cdef double* z
    cdef double* grad  # of the log density, estimated at z; it has room for `size` values
    cdef double* work

    # One step of length h. It must call whatever can raise before it changes z.
    cdef int move(self, double h, bitgen_t* rng) except -1 nogil
