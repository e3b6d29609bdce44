from libc.stdint cimport int64_t
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport Kernel

ctypedef struct Tally:
    int64_t in_draw  # transitions so far in this iteration
    int64_t n_steps, n_accepted, rows_read, full_passes  # since the last record


cdef class WhitenedKernel(Kernel):
    # A chain on z, which stands for the model's unconstrained point + factor @ z. An iteration is
    # steps_per_draw transitions, each of which ends by calling `conclude`.
    cdef int64_t steps_per_draw
    cdef Tally* tally
    cdef double* point
    cdef const double[:, ::1] factor
    cdef double* z
    cdef double* proposal

    cdef void displace(self, const double* z, double* out) noexcept nogil  # out = factor @ z
    cdef void locate(self, const double* z, double* out) noexcept nogil  # out = point + factor @ z
    cdef int conclude(self, bint accepted) noexcept nogil  # returns what step should


ctypedef struct Walk:
    double scale
    int64_t steps_taken


cdef class WalkKernel(WhitenedKernel):
    # Adds random-walk proposals, whose scale is tuned during warm-up.
    cdef int64_t warmup_steps
    cdef Walk* walk

    cdef void propose(self, bitgen_t* rng) noexcept nogil
