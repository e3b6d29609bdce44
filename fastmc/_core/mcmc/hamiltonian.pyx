"""What NUTS and HMC share: statistics, and warm-up of the step size and the metric."""

from libc.math cimport INFINITY, exp, log, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fastmc._core.chains.kernel cimport FINISHED, UNFINISHED
from fastmc._core.mcmc.leapfrog cimport ARRIVED, DIVERGED, is_divergent
from fastmc._core.mcmc.limits cimport check_proper
from fastmc._core.mcmc.metric cimport read_metric, to_whitened, write_metric
from fastmc._core.mcmc.phase cimport FORCE, GRADIENT, MOMENTUM, POSITION, SCALARS
from fastmc._core.memory cimport view
from fastmc._core.models.density cimport Density
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport exponential, normal
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

cdef enum:
    SEARCHING, LEARNING_METRIC, BETWEEN_TRAJECTORIES, IN_TRAJECTORY

cdef enum:
    MAX_SEARCH_TRIALS = 200

cdef double DAMPING = 0.2  # of dual averaging; with the customary 0.05 the step swings widely, and wastes gradients
cdef double LONGEST_ROTATION = 0.86  # a seventh of a turn; a longer step would pass over the ends of an orbit
cdef double HALVING_COST = 2  # in rejections, for a step that had to be halved


cdef class HamiltonianKernel(LeapfrogKernel):
    def __init__(self, Density density not None, start, tuning):
        """tuning is a fastmc.mcmc.tuning.Tuning."""
        LeapfrogKernel.__init__(self, density, tuning)
        self.stat_types = {
            "lp": float, "energy": float, "acceptance_rate": float, "step_size": float, "tree_depth": int,
            "reached_max_treedepth": bool, "diverging": bool, "n_steps": int, "n_nan": int, "rows_read": int,
        }
        self.tuning, self.warmup, self.adapts_step = tuning, tuning.warmup, tuning.step_size is None
        self.rough_until, self.target_accept = tuning.rough_until, tuning.target_accept
        self.window_edges, self.capacity = tuning.window_edges, tuning.window_capacity
        self.stored, self.current = self.doubles(2 * self.capacity * self.n), self.new_point()
        self.head = self.new_point()
        vectors = view(self.current, SCALARS * self.n).reshape(SCALARS, -1)[:, :self.dim]
        vectors[POSITION] = start
        self.current[SCALARS * self.n], vectors[GRADIENT] = density.evaluate(start)
        to_whitened(&self.metric, self.current + GRADIENT * self.n, self.current + FORCE * self.n)
        self.progress = <Progress*> self.reserve(sizeof(Progress))
        self.progress.width = 1 if tuning.is_whitened and tuning.may_rotate else 0
        if self.adapts_step:
            self.begin_search()
        else:
            self.progress.step_size, self.progress.phase = tuning.step_size, BETWEEN_TRAJECTORIES

    cdef int take_step(self, double* point, double step, double* error) except -1 nogil:
        cdef int outcome = self.advance(point, step, self.adapts_step and not self.is_rough())
        if outcome == FINISHED:
            self.progress.n_taken += 1
            self.progress.n_halved += INFINITY > self.stride.whole_energy != point[SCALARS * self.n + 1]
            error[0] = point[SCALARS * self.n + 1] - self.progress.initial_energy
            if self.stride.ending != ARRIVED or is_divergent(error[0]):
                self.progress.n_divergent += self.stride.ending == DIVERGED or is_divergent(error[0])
                error[0] = INFINITY
        return outcome

    cdef bint is_rough(self) noexcept nogil:
        return self.progress.iteration < self.rough_until

    cdef void refresh_momentum(self, bitgen_t* rng) noexcept nogil:
        cdef double* momentum = self.current + MOMENTUM * self.n
        cdef double* scalars = self.current + SCALARS * self.n
        cdef Py_ssize_t j
        for j in range(self.dim):
            momentum[j] = normal(rng)
        self.progress.initial_energy = scalars[1] = 0.5 * algebra.dot(self.n, momentum, momentum) - scalars[0]

    cdef void begin_trajectory(self, bitgen_t* rng) noexcept nogil:
        pass

    cdef void begin_fixed(self, int64_t n_steps, double step) noexcept nogil:
        self.progress.steps_left, self.progress.fixed_step, self.progress.acceptance = n_steps, step, 1
        self.copy_point(self.head, self.current)

    cdef int extend_trajectory(self, bitgen_t* rng) except -1 nogil:
        cdef Progress* progress = self.progress
        cdef double error
        cdef int outcome = self.take_step(self.head, progress.fixed_step, &error)
        if outcome != FINISHED:
            return outcome
        progress.steps_left = 0 if error == INFINITY else progress.steps_left - 1
        cdef double whole_energy = self.stride.whole_energy
        if self.stride.ending == DIVERGED:
            # No step is short enough to avoid a wall. A tree keeps the part before it, and is judged by that share.
            progress.acceptance *= 1 - 1.0 / progress.n_taken
            progress.width *= progress.iteration >= self.warmup
        elif not progress.steps_left or whole_energy != self.head[SCALARS * self.n + 1]:  # halving counts too
            progress.acceptance = min(progress.acceptance, exp(progress.initial_energy - whole_energy))
        if progress.steps_left:
            return UNFINISHED
        if error < exponential(rng):
            self.copy_point(self.current, self.head)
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
            progress.n_taken = progress.n_halved = 0
            self.begin_trajectory(rng)
            progress.phase = IN_TRAJECTORY
        cdef int outcome = self.extend_trajectory(rng)
        if outcome != FINISHED:
            return outcome
        progress.phase = BETWEEN_TRAJECTORIES
        check_proper(self.dim, self.current, 0)
        progress.iteration += 1
        if progress.iteration <= self.warmup:
            self.adapt()
        return FINISHED

    cdef double longest_step(self) noexcept nogil:
        return LONGEST_ROTATION if self.stride.rotates else 1e130

    cdef void begin_search(self) noexcept nogil:
        # From a steep start a unit step would land far enough out to overflow a user's function.
        cdef const double* force = self.current + FORCE * self.n
        cdef double step = 1 / sqrt(1 + algebra.dot(self.dim, force, force) / self.dim)
        self.progress.step_size = min(max(step, 1e-30), self.longest_step())
        self.progress.phase = SEARCHING

    cdef int search_step_size(self, bitgen_t* rng) except -1 nogil:
        # Doubles or halves the step until a single leapfrog's acceptance crosses 0.8.
        cdef Progress* progress = self.progress
        self.refresh_momentum(rng)
        cdef double error = self.leapfrog(self.current, progress.step_size) - progress.initial_energy
        cdef int direction = 1 if error < -log(0.8) else -1
        progress.search_trials += 1
        cdef bint has_room = direction < 0 or 2 * progress.step_size <= self.longest_step()
        if direction != -progress.search_direction and has_room and progress.search_trials < MAX_SEARCH_TRIALS:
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
        cdef double merit = progress.acceptance - HALVING_COST * progress.n_halved / progress.n_taken
        progress.mean_shortfall += (self.target_accept - merit - progress.mean_shortfall) / (t + 10)
        cdef double log_step = progress.shrink_towards - sqrt(t) / DAMPING * progress.mean_shortfall
        if log_step > log(self.longest_step()):  # without storing up a surplus, which would hide later rejections
            log_step = log(self.longest_step())
            progress.mean_shortfall = (progress.shrink_towards - log_step) * DAMPING / sqrt(t)
        log_step = max(log_step, -300)
        progress.mean_log_step += (log_step - progress.mean_log_step) * (t + 3) ** -0.75
        progress.step_size = exp(progress.mean_log_step if progress.iteration == self.warmup else log_step)

    cdef void adapt(self) noexcept nogil:
        cdef Progress* progress = self.progress
        if self.adapts_step:
            self.average_step_size()
        if progress.window + 1 >= self.window_edges.shape[0]:
            return
        cdef int64_t first = self.window_edges[progress.window], last = self.window_edges[progress.window + 1]
        cdef int64_t stride = (last - first + self.capacity - 1) // self.capacity
        cdef Py_ssize_t size = 2 * self.n  # the position and its gradient
        if progress.iteration > first and (last - progress.iteration) % stride == 0:
            memcpy(self.stored + size * progress.n_stored, self.current, size * sizeof(double))
            progress.n_stored += 1
        if progress.iteration == last:
            progress.phase = LEARNING_METRIC

    cdef int end_window(self) except -1 with gil:
        cdef Progress* progress = self.progress
        window = view(self.stored, progress.n_stored * 2 * self.n).reshape(-1, 2, self.n)[..., :self.dim]
        review = self.tuning.review(
            self.density, progress.window, window[:, POSITION], window[:, GRADIENT], self.stride.n_steps,
            read_metric(&self.metric),
        )
        progress.phase, progress.n_stored, self.stride.n_steps = BETWEEN_TRAJECTORIES, 0, 0
        progress.window += 1
        if review.skip_to:
            progress.window, progress.rests_until = self.window_edges.shape[0] - 1, review.skip_to
        if review.metric is not None:
            write_metric(&self.metric, review.metric)
            to_whitened(&self.metric, self.current + GRADIENT * self.n, self.current + FORCE * self.n)
        cdef bint has_changed = review.metric is not None or review.rotates != self.stride.rotates
        self.stride.rotates, progress.is_normal, progress.width = review.rotates, review.is_normal, review.width
        if self.adapts_step and has_changed:
            self.begin_search()
        return 0

    cdef void record(self, void* draw, double* stats) noexcept nogil:
        cdef Progress* progress = self.progress
        memcpy(draw, self.current, self.dim * sizeof(double))
        stats[0], stats[1] = self.current[SCALARS * self.n], self.current[SCALARS * self.n + 1]
        stats[2], stats[3], stats[4] = progress.acceptance, progress.step_size, progress.depth
        stats[5], stats[6], stats[7] = progress.n_saturated, progress.n_divergent, self.stride.n_steps
        stats[8], stats[9] = self.stride.n_nan, self.stride.n_steps * self.density.n_rows
        progress.n_saturated = progress.n_divergent = self.stride.n_steps = self.stride.n_nan = 0
