"""Hamiltonian Monte Carlo with a trajectory whose length is drawn in advance."""

cimport cython
from libc.math cimport ceil, exp
from libc.stdint cimport int64_t
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport FINISHED, PAUSED, UNFINISHED
from fastmc._core.mcmc.hamiltonian cimport ROUGH_STEPS, HamiltonianKernel, is_divergent
from fastmc._core.random cimport exponential, uniform

cdef enum:
    MAX_STEPS = 1024


@cython.final
cdef class HMCKernel(HamiltonianKernel):
    cdef int64_t n_steps
    cdef double length
    cdef int64_t* steps_left
    cdef double* end

    def __init__(self, density, start, tuning, int64_t n_steps, double length):
        """n_steps = 0 draws each trajectory's duration uniformly, with mean `length`."""
        HamiltonianKernel.__init__(self, density, start, tuning)
        self.n_steps, self.length = n_steps, length
        self.steps_left, self.end = <int64_t*> self.reserve(sizeof(int64_t)), self.new_point()

    cdef void begin_trajectory(self, bitgen_t* rng) noexcept nogil:
        cdef double wanted = ceil(2 * self.length * (1 - uniform(rng)) / self.progress.step_size)
        if self.is_rough():
            wanted = min(wanted, <double> ROUGH_STEPS)
        self.steps_left[0] = self.n_steps if self.n_steps else <int64_t> min(wanted, MAX_STEPS)
        self.progress.n_saturated += self.n_steps == 0 and wanted > MAX_STEPS
        self.copy_point(self.end, self.current)

    cdef int extend_trajectory(self, bitgen_t* rng) except -1 nogil:
        if self.must_wait(self.end, self.progress.step_size):
            return PAUSED
        cdef double error = self.leapfrog(self.end, self.progress.step_size)
        self.steps_left[0] -= 1
        if self.steps_left[0] > 0 and not is_divergent(error):
            return UNFINISHED
        self.progress.n_divergent += is_divergent(error)
        self.progress.acceptance = exp(-error) if error > 0 else 1
        if error < exponential(rng):
            self.copy_point(self.current, self.end)
        return FINISHED
