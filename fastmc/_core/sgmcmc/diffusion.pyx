"""What all stochastic-gradient kernels share, and those whose coefficients are constant."""

import numpy as np

from libc.math cimport exp, expm1, isfinite, pow, sqrt
from libc.string cimport memcpy

from fastmc._core.chains.kernel cimport FINISHED, UNFINISHED
from fastmc._core.random cimport normal


class DivergenceError(ValueError):
    """A chain left the finite numbers."""


cdef inline bint all_finite(const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    cdef bint finite = True
    for j in range(count):
        finite &= isfinite(values[j])
    return finite


cdef int report_divergence(int64_t step, double h) except -1 with gil:
    raise DivergenceError(
        f"The chain or its gradient stopped being finite at step {step + 1:,}, of length {h:g}. Use a smaller "
        "step_size or a larger batch_size, and declare any limits of the support with bounds=."
    )


cdef class Diffusion(Kernel):
    def __init__(self, Gradient gradient not None, start, pace):
        """pace is (step_size, decay, delay, steps_per_draw)."""
        self.gradient, self.dim, self.size, self.width = gradient, gradient.dim, len(start), gradient.dim
        self.step_size, self.decay, self.delay, self.steps_per_draw = pace
        self.clock = <Clock*> self.reserve(sizeof(Clock))
        self.z, self.grad, self.work = self.copy_of(start), self.doubles(self.size), self.doubles(gradient.n_work)
        self.stat_types = {"step_size": np.float64, "n_steps": np.int64, "rows_read": np.int64}

    cdef int move(self, double h, bitgen_t* rng) except -1 nogil:
        with gil:
            raise NotImplementedError(f"{type(self).__name__} does not define move.")

    cdef int step(self, bitgen_t* rng) except -1 nogil:
        cdef Clock* clock = self.clock
        cdef double h = self.step_size
        if self.decay:
            h *= pow(1 + clock.steps / self.delay, -self.decay)
        self.gradient.estimate(self.z, self.grad, self.work, rng)
        self.move(h, rng)
        if not all_finite(self.z, self.size):
            report_divergence(clock.steps, h)
        clock.steps += 1
        clock.steps_since_record += 1
        clock.time_since_record += h
        clock.steps_in_draw += 1
        if clock.steps_in_draw < self.steps_per_draw:
            return UNFINISHED
        clock.steps_in_draw = 0
        return FINISHED

    cdef void record(self, void* draw, double* stats) noexcept nogil:
        memcpy(draw, self.z, self.dim * sizeof(double))
        stats[0] = self.clock.time_since_record / self.clock.steps_since_record if self.decay else self.step_size
        stats[1] = self.clock.steps_since_record
        stats[2] = stats[1] * self.gradient.n_rows
        self.clock.steps_since_record, self.clock.time_since_record = 0, 0


cdef class LangevinKernel(Diffusion):
    # Euler's step, or that of Leimkuhler and Matthews, which averages each noise with the one before.
    cdef bint averages
    cdef double* previous

    def __init__(self, Gradient gradient, start, pace, bint averages):
        super().__init__(gradient, start, pace)
        self.averages, self.previous = averages, self.doubles(self.dim)

    cdef int move(self, double h, bitgen_t* rng) except -1 nogil:
        cdef double spread = sqrt(h / 2), noise
        cdef Py_ssize_t j
        for j in range(self.dim):
            noise = normal(rng)
            self.z[j] += h * self.grad[j] + spread * (noise + (self.previous[j] if self.averages else noise))
            self.previous[j] = noise
        return 0


cdef class MomentumKernel(Diffusion):
    # z holds the parameters, their momenta and, for SGNHT, the thermostat that takes the friction's place.
    cdef double friction
    cdef bint splits

    def __init__(self, Gradient gradient, start, pace, double friction, bint splits):
        super().__init__(gradient, start, pace)
        self.friction, self.splits = friction, splits

    cdef int move(self, double h, bitgen_t* rng) except -1 nogil:
        if self.splits:
            self.baoab(h, rng)
        else:
            self.euler(h, rng)
        return 0

    cdef double damping(self, double h) noexcept nogil:
        # The friction now, after letting any thermostat follow the kinetic energy for a time h.
        cdef double squares = 0
        cdef Py_ssize_t j
        if self.size == 2 * self.dim:
            return self.friction
        for j in range(self.dim, 2 * self.dim):
            squares += self.z[j] * self.z[j]
        self.z[2 * self.dim] += h * (squares / self.dim - 1)
        return self.z[2 * self.dim]

    cdef void euler(self, double h, bitgen_t* rng) noexcept nogil:
        cdef double* r = self.z + self.dim
        cdef double kept = 1 - h * self.damping(h), spread = sqrt(2 * self.friction * h)
        cdef Py_ssize_t j
        for j in range(self.dim):
            r[j] = kept * r[j] + h * self.grad[j] + spread * normal(rng)
            self.z[j] += h * r[j]

    cdef void baoab(self, double h, bitgen_t* rng) noexcept nogil:
        # The two half kicks of neighbouring steps are merged, so a step needs one gradient.
        cdef double* r = self.z + self.dim
        cdef Py_ssize_t j
        for j in range(self.dim):
            r[j] += h * self.grad[j]
            self.z[j] += 0.5 * h * r[j]
        cdef double rate = self.damping(0.5 * h), kept = exp(-rate * h)
        cdef double spread = sqrt(self.friction * (-expm1(-2 * rate * h) / rate if rate else 2 * h))
        for j in range(self.dim):
            r[j] = kept * r[j] + spread * normal(rng)
            self.z[j] += 0.5 * h * r[j]
        self.damping(0.5 * h)
