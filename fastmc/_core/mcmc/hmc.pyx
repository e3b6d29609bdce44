"""Hamiltonian Monte Carlo with a trajectory whose length is drawn in advance."""

cimport cython
from libc.math cimport ceil
from libc.stdint cimport int64_t
from numpy.random cimport bitgen_t

from fastmc._core.mcmc.hamiltonian cimport ROUGH_STEPS, HamiltonianKernel
from fastmc._core.random cimport uniform

cdef enum:
    MAX_STEPS = 1024


@cython.final
cdef class HMCKernel(HamiltonianKernel):
    cdef int64_t n_steps
    cdef double length

    def __init__(self, density, start, tuning, int64_t n_steps, double length):
        """n_steps = 0 draws each trajectory's duration uniformly, with mean `length`."""
        HamiltonianKernel.__init__(self, density, start, tuning)
        self.n_steps, self.length = n_steps, length

    cdef void begin_trajectory(self, bitgen_t* rng) noexcept nogil:
        cdef double wanted = ceil(2 * self.length * (1 - uniform(rng)) / self.progress.step_size)
        if self.is_rough():
            wanted = min(wanted, <double> ROUGH_STEPS)
        self.progress.n_saturated += self.n_steps == 0 and wanted > MAX_STEPS
        self.begin_fixed(self.n_steps if self.n_steps else <int64_t> min(wanted, MAX_STEPS), self.progress.step_size)
