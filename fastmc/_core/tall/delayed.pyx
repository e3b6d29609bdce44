"""Delayed acceptance: a surrogate screens each proposal before the model sees it."""

import numpy as np

cimport cython
from libc.math cimport INFINITY, isnan, log
from libc.stdint cimport int64_t
from numpy.random cimport bitgen_t

from fastmc._core.models.density cimport Density
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport exponential
from fastmc._core.simd.algebra cimport Algebra
from fastmc._core.tall.whitened cimport WalkKernel

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

ctypedef struct State:
    double logp, cheap
    int64_t n_nan


@cython.final
cdef class DelayedKernel(WalkKernel):
    """The surrogate's own coordinates are surrogate_point + surrogate_factor @ z."""

    cdef Density density, surrogate
    cdef double clip
    cdef State* state
    cdef double* surrogate_point
    cdef const double[:, ::1] surrogate_factor
    cdef double* x
    cdef double* work

    def __init__(self, walk, Density density not None, Density surrogate not None, surrogate_point, surrogate_factor,
                 double safeguard):
        WalkKernel.__init__(self, *walk)
        self.stat_types |= {"n_nan": np.int64}
        self.density, self.surrogate, self.clip = density, surrogate, -log(safeguard)
        self.surrogate_point = self.copy_of(surrogate_point)
        self.surrogate_factor = np.ascontiguousarray(surrogate_factor)
        self.x, self.work = self.doubles(self.width), self.doubles(max(density.n_work, surrogate.n_work))
        self.state = <State*> self.reserve(sizeof(State))
        self.state.logp, self.state.cheap = self.full(self.z), self.cheap(self.z)

    cdef double cheap(self, const double* z) except? -1 nogil:
        algebra.matvec(self.width, self.width, &self.surrogate_factor[0, 0], z, self.x)
        algebra.add_scaled(self.width, self.x, 1, self.surrogate_point, self.x)
        self.tally.rows_read += self.surrogate.n_rows
        return self.surrogate.logp(self.x, NULL, self.work)

    cdef double full(self, const double* z) except? -1 nogil:
        self.locate(z, self.x)
        self.tally.rows_read += self.density.n_rows
        self.tally.full_passes += 1
        return self.density.logp(self.x, NULL, self.work)

    cdef int step(self, bitgen_t* rng) except -1 nogil:
        self.propose(rng)
        cdef double cheap = self.cheap(self.proposal), screen = cheap - self.state.cheap
        # Any antisymmetric screen keeps the chain exact. A bounded one cannot trap it in a tail either.
        screen = 0 if isnan(screen) else max(-self.clip, min(screen, self.clip))
        if not -screen < exponential(rng):
            return self.conclude(False)
        cdef double logp = self.full(self.proposal)
        self.state.n_nan += isnan(logp)
        cdef bint accepted = logp < INFINITY and self.state.logp - logp + screen < exponential(rng)
        if accepted:
            self.state.logp, self.state.cheap = logp, cheap
        return self.conclude(accepted)

    cdef void record(self, void* draw, double* stats) noexcept nogil:
        stats[4], self.state.n_nan = self.state.n_nan, 0
        WalkKernel.record(self, draw, stats)
