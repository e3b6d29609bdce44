from libc.stdint cimport int64_t
from numpy.random cimport bitgen_t

from fastmc._core.mcmc.leapfrog cimport LeapfrogKernel

cdef enum:
    ROUGH_STEPS = 31

ctypedef struct Progress:
    int phase
    int64_t iteration
    int64_t rests_until  # warm-up iterations before this one pass without a move
    double step_size, initial_energy
    # the search for a first step size
    int search_direction, search_trials
    # dual averaging
    int64_t averaging_count
    double shrink_towards, mean_shortfall, mean_log_step
    # the window of points that the next metric is learnt from
    Py_ssize_t window, n_stored
    bint is_normal  # in every coordinate, by the last window
    double width  # the widest coordinate's sd there, in whitened units, or 0 if it is not known
    # a trajectory of a fixed length
    int64_t steps_left
    double fixed_step
    # statistics: the last iteration's, then counts since the last record
    double acceptance
    int depth
    int64_t n_taken, n_halved  # steps
    int64_t n_divergent, n_saturated


cdef class HamiltonianKernel(LeapfrogKernel):
    # Warm-up and statistics. A subclass chooses the trajectory.
    cdef Progress* progress
    cdef double* current
    cdef double* head  # of the trajectory
    cdef object tuning
    cdef int64_t warmup, rough_until
    cdef bint adapts_step
    cdef double target_accept
    cdef const int64_t[::1] window_edges
    cdef Py_ssize_t capacity
    cdef double* stored

    # Takes a step as `advance` does, and counts a divergence. Once it is FINISHED, `error` is the energy above the
    # initial one, or +inf if the trajectory must end.
    cdef int take_step(self, double* point, double step, double* error) except -1 nogil

    # `current` has a fresh momentum. Each call of extend_trajectory then calls take_step once, until it has updated
    # `current` and progress.acceptance and returns FINISHED. Unless overridden, it goes on with begin_fixed's.
    cdef void begin_fixed(self, int64_t n_steps, double step) noexcept nogil
    cdef void begin_trajectory(self, bitgen_t* rng) noexcept nogil
    cdef int extend_trajectory(self, bitgen_t* rng) except -1 nogil

    # True while the metric is too rough for more than ROUGH_STEPS leapfrog steps to repay their cost.
    cdef bint is_rough(self) noexcept nogil

    cdef void refresh_momentum(self, bitgen_t* rng) noexcept nogil
    cdef double longest_step(self) noexcept nogil
    cdef void begin_search(self) noexcept nogil
    cdef int search_step_size(self, bitgen_t* rng) except -1 nogil
    cdef void average_step_size(self) noexcept nogil
    cdef void adapt(self) noexcept nogil
    cdef int end_window(self) except -1 with gil
