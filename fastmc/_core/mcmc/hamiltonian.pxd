from libc.stdint cimport int64_t
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport Kernel
from fastmc._core.mcmc.metric cimport Metric
from fastmc._core.models.density cimport Density
from fastmc._core.models.sharing cimport Ticket

# A point of phase space is one array. These index its four vectors, each dim long; the log density
# follows them. Momenta are whitened, so the kinetic energy is half their square.
cdef enum:
    POSITION, GRADIENT, FORCE, MOMENTUM, LOG_DENSITY

cdef enum:
    ROUGH_STEPS = 31

ctypedef struct Progress:
    int phase
    int64_t iteration
    int64_t rests_until  # warm-up iterations before this one pass without a move
    double step_size, initial_energy, energy
    double largest_error, largest_watched_error  # in energy: over this trajectory, and over those that warm-up watched
    # the search for a first step size
    int search_direction, search_trials
    # dual averaging
    int64_t averaging_count
    double target_accept, damping, shrink_towards, mean_shortfall, mean_log_step
    # the window of points that the next metric is learnt from
    Py_ssize_t window, n_stored
    int64_t n_window_steps
    # statistics: the last iteration's, then counts since the last record
    double acceptance
    int depth
    int64_t n_steps, n_divergent, n_nan, n_saturated


cdef class HamiltonianKernel(Kernel):
    # Warm-up, the leapfrog and statistics. A subclass supplies the trajectory.
    cdef Density density
    cdef readonly Ticket ticket  # the density too, if chains share their passes over its rows; or None
    cdef Py_ssize_t dim
    cdef Metric metric
    cdef Progress* progress
    cdef double* current
    cdef double* trial  # the leapfrog's scratch
    cdef double* probe  # the step size search's
    cdef double* work
    cdef object tuning
    cdef int64_t warmup, rough_until, watch_from
    cdef bint adapts_step
    cdef const int64_t[::1] window_edges
    cdef Py_ssize_t capacity
    cdef double* stored

    cdef double* new_point(self) except NULL
    cdef void copy_point(self, double* target, const double* source) noexcept nogil
    # Moves `point` by one leapfrog step and returns its energy above the initial one; +inf if that is
    # not a number. If the density raises, `point` is unchanged.
    cdef double leapfrog(self, double* point, double step) except? -1 nogil
    # Whether that leapfrog must wait for a shared pass, in which case the subclass returns PAUSED.
    cdef bint must_wait(self, const double* point, double step) noexcept nogil
    cdef void drift(self, const double* point, double step) noexcept nogil
    cdef double energy_of(self, const double* point) noexcept nogil

    # `current` has a fresh momentum. The subclass then takes one leapfrog step per call of
    # extend_trajectory, until it has updated `current` and progress.acceptance and returns FINISHED.
    cdef void begin_trajectory(self, bitgen_t* rng) noexcept nogil
    cdef int extend_trajectory(self, bitgen_t* rng) except -1 nogil

    # True while the metric is too rough for more than ROUGH_STEPS leapfrog steps to repay their cost.
    cdef bint is_rough(self) noexcept nogil

    cdef void refresh_momentum(self, bitgen_t* rng) noexcept nogil
    cdef void begin_search(self) noexcept nogil
    cdef int search_step_size(self, bitgen_t* rng) except -1 nogil
    cdef void average_step_size(self) noexcept nogil
    cdef void adapt(self) noexcept nogil
    cdef int end_window(self) except -1 with gil


cdef inline bint is_divergent(double energy_error) noexcept nogil:
    return energy_error > 1000
