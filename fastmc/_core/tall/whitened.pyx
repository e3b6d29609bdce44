"""What the tall-data kernels share; whitened.pxd describes it."""

import numpy as np

from libc.math cimport exp, pow, sqrt
from libc.string cimport memcpy

from fastmc._core.chains.kernel cimport FINISHED, UNFINISHED
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport normal
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

cdef double TARGET_ACCEPTANCE = 0.25


cdef class WhitenedKernel(Kernel):
    def __init__(self, point, factor, start, int64_t steps_per_draw):
        self.width, self.steps_per_draw = len(point), steps_per_draw
        self.point, self.factor = self.copy_of(point), np.ascontiguousarray(factor)
        self.z, self.proposal = self.copy_of(start), self.doubles(self.width)
        self.tally = <Tally*> self.reserve(sizeof(Tally))
        self.stat_types = {
            "acceptance_rate": np.float64, "n_steps": np.int64, "rows_read": np.int64, "full_passes": np.int64,
        }

    cdef void displace(self, const double* z, double* out) noexcept nogil:
        algebra.matvec(self.width, self.width, &self.factor[0, 0], z, out)

    cdef void locate(self, const double* z, double* out) noexcept nogil:
        self.displace(z, out)
        algebra.add_scaled(self.width, out, 1, self.point, out)

    cdef int conclude(self, bint accepted) noexcept nogil:
        if accepted:
            memcpy(self.z, self.proposal, self.width * sizeof(double))
        self.tally.n_steps += 1
        self.tally.n_accepted += accepted
        self.tally.in_draw += 1
        if self.tally.in_draw < self.steps_per_draw:
            return UNFINISHED
        self.tally.in_draw = 0
        return FINISHED

    cdef void record(self, void* draw, double* stats) noexcept nogil:
        self.locate(self.z, <double*> draw)
        stats[0] = self.tally.n_accepted / <double> self.tally.n_steps
        stats[1], stats[2], stats[3] = self.tally.n_steps, self.tally.rows_read, self.tally.full_passes
        self.tally[0] = Tally(0, 0, 0, 0, 0)


cdef class WalkKernel(WhitenedKernel):
    def __init__(self, point, factor, start, int64_t steps_per_draw, int64_t warmup):
        WhitenedKernel.__init__(self, point, factor, start, steps_per_draw)
        self.warmup_steps = min(int(warmup) * int(steps_per_draw), 2**62)
        self.walk = <Walk*> self.reserve(sizeof(Walk))
        self.walk.scale = 2.38 / sqrt(self.width)

    cdef void propose(self, bitgen_t* rng) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.width):
            self.proposal[j] = self.z[j] + self.walk.scale * normal(rng)

    cdef int conclude(self, bint accepted) noexcept nogil:
        if self.walk.steps_taken < self.warmup_steps:
            self.walk.steps_taken += 1
            self.walk.scale *= exp((accepted - TARGET_ACCEPTANCE) * pow(self.walk.steps_taken + 10.0, -0.6))
        return WhitenedKernel.conclude(self, accepted)
