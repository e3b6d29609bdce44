"""Hamiltonian Monte Carlo with a trajectory whose length is drawn in advance."""

cimport cython
from libc.math cimport INFINITY, ceil, exp
from libc.stdint cimport int64_t
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport FINISHED, UNFINISHED
from fastmc._core.mcmc.hamiltonian cimport ROUGH_STEPS, HamiltonianKernel
from fastmc._core.mcmc.phase cimport SCALARS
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
        self.progress.acceptance = 1

    cdef int extend_trajectory(self, bitgen_t* rng) except -1 nogil:
        cdef double error
        cdef int outcome = self.take_step(self.end, self.progress.step_size, &error)
        if outcome != FINISHED:
            return outcome
        self.steps_left[0] -= 1
        cdef bint is_over = self.steps_left[0] == 0 or error == INFINITY
        if is_over or self.stride.whole_energy != self.end[SCALARS * self.n + 1]:  # tuning must see a halved step too
            self.progress.acceptance = min(
                self.progress.acceptance, exp(self.progress.initial_energy - self.stride.whole_energy)
            )
        if not is_over:
            return UNFINISHED
        if error < exponential(rng):
            self.copy_point(self.current, self.end)
        return FINISHED
