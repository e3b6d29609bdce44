"""What NUTS and HMC share: the leapfrog, and warm-up of the step size and the metric."""

import numpy as np

from libc.math cimport INFINITY, exp, isfinite, isnan, log, sqrt
from libc.string cimport memcpy

from fastmc._core.chains.kernel cimport FINISHED, UNFINISHED
from fastmc._core.mcmc.limits cimport check_proper
from fastmc._core.mcmc.metric cimport read_metric, reserve_metric, to_model, to_whitened, write_metric
from fastmc._core.memory cimport view
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport normal
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

cdef enum:
    SEARCHING, LEARNING_METRIC, BETWEEN_TRAJECTORIES, IN_TRAJECTORY

cdef enum:
    MAX_SEARCH_TRIALS = 200
    UNSTEADY_ITERATIONS = 8  # after a search, the step is too uncertain for its energy errors to mean anything


cdef class HamiltonianKernel(Kernel):
    def __init__(self, Density density not None, start, tuning):
        """tuning is a fastmc.mcmc.tuning.Tuning."""
        self.ticket = density if isinstance(density, Ticket) else None
        self.density, self.dim, self.width = density, density.dim, density.dim
        self.stat_types = {
            "lp": float, "energy": float, "acceptance_rate": float, "step_size": float, "tree_depth": int,
            "reached_max_treedepth": bool, "diverging": bool, "n_steps": int, "n_nan": int, "rows_read": int,
        }
        self.tuning, self.warmup, self.adapts_step = tuning, tuning.warmup, tuning.step_size is None
        self.rough_until, self.watch_from = tuning.rough_until, tuning.watch_from
        self.window_edges, self.capacity = tuning.window_edges, tuning.window_capacity
        self.metric = reserve_metric(self, self.dim, tuning.max_rank, tuning.may_be_dense)
        write_metric(&self.metric, tuning.metric)
        self.stored = self.doubles(2 * self.capacity * self.dim)
        self.work, self.trial, self.probe = self.doubles(density.n_work), self.new_point(), self.new_point()

        logp, gradient = density.evaluate(start)
        self.current = self.copy_of(np.concatenate([start, gradient, np.zeros(2 * self.dim), [logp]]))
        to_whitened(&self.metric, self.current + GRADIENT * self.dim, self.current + FORCE * self.dim)
        self.progress = <Progress*> self.reserve(sizeof(Progress))
        self.progress.target_accept, self.progress.damping = tuning.first_averaging
        if self.adapts_step:
            self.begin_search()
        else:
            self.progress.step_size, self.progress.phase = tuning.step_size, BETWEEN_TRAJECTORIES

    cdef double* new_point(self) except NULL:
        return self.doubles(LOG_DENSITY * self.dim + 1)

    cdef void copy_point(self, double* target, const double* source) noexcept nogil:
        memcpy(target, source, (LOG_DENSITY * self.dim + 1) * sizeof(double))

    cdef double energy_of(self, const double* point) noexcept nogil:
        cdef const double* momentum = point + MOMENTUM * self.dim
        return 0.5 * algebra.dot(self.dim, momentum, momentum) - point[LOG_DENSITY * self.dim]

    cdef void drift(self, const double* point, double step) noexcept nogil:
        cdef Py_ssize_t d = self.dim
        cdef double* moved = self.trial
        algebra.add_scaled(d, point + MOMENTUM * d, 0.5 * step, point + FORCE * d, moved + MOMENTUM * d)
        to_model(&self.metric, moved + MOMENTUM * d, moved)
        algebra.add_scaled(d, point, step, moved, moved)

    cdef bint must_wait(self, const double* point, double step) noexcept nogil:
        if self.ticket is None:
            return False
        self.drift(point, step)
        return not self.ticket.ask(self.trial)

    cdef double leapfrog(self, double* point, double step) except? -1 nogil:
        cdef Py_ssize_t d = self.dim
        cdef double* moved = self.trial
        self.drift(point, step)
        cdef double logp = self.density.logp(moved, moved + GRADIENT * d, self.work)
        self.progress.n_steps += 1
        self.progress.n_window_steps += 1
        if not isfinite(logp):
            check_proper(0, moved, logp)
            self.progress.n_nan += isnan(logp) != 0
            self.progress.largest_error = INFINITY
            return INFINITY
        memcpy(point, moved, FORCE * d * sizeof(double))  # the position and its gradient
        to_whitened(&self.metric, point + GRADIENT * d, point + FORCE * d)
        algebra.add_scaled(d, moved + MOMENTUM * d, 0.5 * step, point + FORCE * d, point + MOMENTUM * d)
        point[LOG_DENSITY * d] = logp
        cdef double error = self.energy_of(point) - self.progress.initial_energy
        if isnan(error):
            self.progress.n_nan += 1
            error = INFINITY
        self.progress.largest_error = max(self.progress.largest_error, error)
        return error

    cdef bint is_rough(self) noexcept nogil:
        return self.progress.iteration < self.rough_until

    cdef void refresh_momentum(self, bitgen_t* rng) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.dim):
            self.current[MOMENTUM * self.dim + j] = normal(rng)
        self.progress.initial_energy, self.progress.largest_error = self.energy_of(self.current), 0

    cdef void begin_trajectory(self, bitgen_t* rng) noexcept nogil:
        pass

    cdef int extend_trajectory(self, bitgen_t* rng) except -1 nogil:
        return FINISHED

    cdef int step(self, bitgen_t* rng) except -1 nogil:
        cdef Progress* progress = self.progress
        if progress.phase == SEARCHING:
            self.search_step_size(rng)
            return UNFINISHED
        if progress.phase == LEARNING_METRIC:
            self.end_window()
            return UNFINISHED
        if progress.phase == BETWEEN_TRAJECTORIES:
            if progress.iteration < progress.rests_until:
                progress.iteration += 1
                return FINISHED
            self.refresh_momentum(rng)
            self.begin_trajectory(rng)
            progress.phase = IN_TRAJECTORY
        cdef int outcome = self.extend_trajectory(rng)
        if outcome != FINISHED:
            return outcome
        progress.phase = BETWEEN_TRAJECTORIES
        progress.energy = self.energy_of(self.current)
        check_proper(self.dim, self.current, 0)
        progress.iteration += 1
        if progress.iteration <= self.warmup:
            self.adapt()
        return FINISHED

    cdef void begin_search(self) noexcept nogil:
        # From a steep start a unit step would land far enough out to overflow a user's function.
        cdef const double* force = self.current + FORCE * self.dim
        self.progress.step_size = max(1 / sqrt(1 + algebra.dot(self.dim, force, force) / self.dim), 1e-30)
        self.progress.phase = SEARCHING

    cdef int search_step_size(self, bitgen_t* rng) except -1 nogil:
        # Doubles or halves the step until a single leapfrog's acceptance crosses 0.8.
        cdef Progress* progress = self.progress
        self.refresh_momentum(rng)
        self.copy_point(self.probe, self.current)
        cdef int direction = 1 if self.leapfrog(self.probe, progress.step_size) < -log(0.8) else -1
        progress.search_trials += 1
        if direction != -progress.search_direction and progress.search_trials < MAX_SEARCH_TRIALS:
            progress.search_direction = direction
            progress.step_size *= 2.0 if direction > 0 else 0.5
            return 0
        if direction < 0:
            progress.step_size *= 0.5
        progress.search_direction = progress.search_trials = 0
        progress.averaging_count, progress.mean_shortfall = 0, 0
        progress.shrink_towards = log(2 * progress.step_size)
        progress.mean_log_step = log(progress.step_size)
        progress.phase = BETWEEN_TRAJECTORIES
        return 0

    cdef void average_step_size(self) noexcept nogil:
        # Hoffman and Gelman's dual averaging.
        cdef Progress* progress = self.progress
        progress.averaging_count += 1
        cdef double t = progress.averaging_count
        progress.mean_shortfall += (
            progress.target_accept - progress.acceptance - progress.mean_shortfall
        ) / (t + 10)
        cdef double log_step = progress.shrink_towards - sqrt(t) / progress.damping * progress.mean_shortfall
        log_step = min(max(log_step, -300), 300)
        progress.mean_log_step += (log_step - progress.mean_log_step) * (t + 3) ** -0.75
        progress.step_size = exp(progress.mean_log_step if progress.iteration == self.warmup else log_step)

    cdef void adapt(self) noexcept nogil:
        cdef Progress* progress = self.progress
        if self.adapts_step:
            self.average_step_size()
        if progress.window + 1 >= self.window_edges.shape[0]:
            return
        if progress.iteration > self.watch_from and progress.averaging_count > UNSTEADY_ITERATIONS:
            progress.largest_watched_error = max(progress.largest_watched_error, progress.largest_error)
        cdef int64_t first = self.window_edges[progress.window], last = self.window_edges[progress.window + 1]
        cdef int64_t stride = (last - first + self.capacity - 1) // self.capacity
        cdef Py_ssize_t size = 2 * self.dim  # the position and its gradient
        if progress.iteration > first and (last - progress.iteration) % stride == 0:
            memcpy(self.stored + size * progress.n_stored, self.current, size * sizeof(double))
            progress.n_stored += 1
        if progress.iteration == last:
            progress.phase = LEARNING_METRIC

    cdef int end_window(self) except -1 with gil:
        cdef Progress* progress = self.progress
        window = view(self.stored, progress.n_stored * 2 * self.dim).reshape(-1, 2, self.dim)
        form, is_last = self.tuning.review(
            progress.window, window[:, POSITION], window[:, GRADIENT], progress.n_window_steps,
            read_metric(&self.metric),
        )
        progress.phase, progress.n_stored, progress.n_window_steps = BETWEEN_TRAJECTORIES, 0, 0
        progress.window += 1
        if form is not None:
            write_metric(&self.metric, form)
            to_whitened(&self.metric, self.current + GRADIENT * self.dim, self.current + FORCE * self.dim)
        if is_last:
            if progress.window + 1 < self.window_edges.shape[0]:
                progress.window, progress.rests_until = self.window_edges.shape[0] - 1, self.tuning.rests_until
            progress.target_accept, progress.damping = self.tuning.last_averaging(progress.largest_watched_error)
        if self.adapts_step and (is_last or form is not None):
            self.begin_search()
        return 0

    cdef void record(self, void* draw, double* stats) noexcept nogil:
        cdef Progress* progress = self.progress
        memcpy(draw, self.current, self.dim * sizeof(double))
        stats[0], stats[1] = self.current[LOG_DENSITY * self.dim], progress.energy
        stats[2], stats[3], stats[4] = progress.acceptance, progress.step_size, progress.depth
        stats[5], stats[6], stats[7] = progress.n_saturated, progress.n_divergent, progress.n_steps
        stats[8], stats[9] = progress.n_nan, progress.n_steps * self.density.n_rows
        progress.n_saturated = progress.n_divergent = progress.n_steps = progress.n_nan = 0
