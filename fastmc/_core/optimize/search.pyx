"""Mahsereci and Hennig's probabilistic line search, and stochastic gradient descent with it.

The published search must accept one of its trials, however bad, and so can diverge. Here a trial far
above the start is discarded, and a search may end where it began.
"""

import numpy as np

from libc.math cimport INFINITY, NAN, fabs, isfinite, isnan, sqrt
from libc.stdint cimport int64_t

from fastmc._core.memory cimport Arena, view
from fastmc._core.optimize.objective cimport Evaluation, Objective
from fastmc._core.optimize.spline cimport (
    MAX_POINTS, Belief, Spline, cell_minimum, expected_improvement, observe, predict, wolfe_probability,
)
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

WOLFE_THRESHOLD = 0.3  # the probability that ends a search
cdef double ACCEPTABLE = WOLFE_THRESHOLD
cdef double GROWTH = 1.3  # from an accepted rate to the next trial rate
cdef double MEMORY = 0.95, MAX_DEPARTURE = 100  # the average rate, and how far a trial rate may be from it
cdef double UPHILL_STEP = 0.01
cdef double OVERSHOOT = 10  # a rise this many times the promised fall is beyond the spline's reach
cdef double FIRST_COOL = 0.3  # the first plain step's rate over the searches', which is as high as is stable
cdef double SHARE_OF_NEWTON = 0.1  # roughly, a search's step
cdef double MAX_STIFFENING = 3  # an exponential loss is far more curved at an outlier than it will be at the minimum
cdef double LEAST_RATE = 1e-300

cdef enum:
    STAY = 0  # the index of the start


cdef class LineSearch(Arena):
    """A position, its latest evaluation, and the learning rate that one search hands to the next."""

    cdef readonly double rate  # the next search's first trial
    cdef readonly double average_rate  # 0 until a step has been taken
    cdef readonly int64_t n_evaluations, n_not_finite
    # Of the latest search:
    cdef readonly double accepted_rate, probability, unit_rate, unit_slope
    cdef readonly int n_discarded

    cdef Objective objective
    cdef Py_ssize_t dim
    cdef double* x
    cdef double* trial
    cdef double* direction
    cdef int64_t n_cooling, first_cooling
    cdef double usual_slope, usual_value
    cdef double* whitened
    cdef double[:, ::1] factor
    cdef const double[::1] scales, white_noise, noise_units
    cdef Spline spline
    # By point of the spline:
    cdef Evaluation evaluations[MAX_POINTS]
    cdef Belief beliefs[MAX_POINTS]
    cdef double values[MAX_POINTS]
    cdef double slopes[MAX_POINTS]

    def __init__(self, Objective objective, x, double rate, double average_rate=0, evaluation=None):
        cdef int i
        self.objective, self.dim, self.rate, self.average_rate = objective, objective.dim, rate, average_rate
        self.x, self.trial, self.direction = self.copy_of(x), self.doubles(self.dim), self.doubles(self.dim)
        self.whitened, self.factor, self.white_noise = self.doubles(self.dim), None, None
        self.scales = np.ones(self.dim)
        for i in range(MAX_POINTS):
            self.evaluations[i] = Evaluation(0, 0, self.doubles(self.dim), self.doubles(self.dim))
        if evaluation is None:
            evaluation, self.n_evaluations = objective(x), 1
        cdef Evaluation* start = &self.evaluations[STAY]
        start.value, gradient, start.variance, variance = evaluation
        view(start.gradient, self.dim)[:] = gradient
        view(start.gradient_variance, self.dim)[:] = variance

    @property
    def position(self):
        return view(self.x, self.dim).copy()

    @property
    def evaluation(self):
        cdef Evaluation* start = &self.evaluations[STAY]
        gradient, variance = view(start.gradient, self.dim), view(start.gradient_variance, self.dim)
        return start.value, gradient.copy(), start.variance, variance.copy()

    @property
    def observations(self):
        """What the latest search's spline was given, as the arguments of `Surrogate`."""
        n = self.spline.n
        columns = [view(self.spline.t, n).copy(), view(self.values, n).copy(), view(self.slopes, n).copy()]
        return (*columns, sqrt(self.spline.value_noise), sqrt(self.spline.slope_noise))

    def search(self, direction):
        """One search along `direction`."""
        view(self.direction, self.dim)[:] = direction
        with nogil:
            self.step(MAX_POINTS)

    def precondition(self, factor, white_noise, noise_units):
        """Descend in the coordinates u of x = factor @ u. A 1-D factor is a diagonal.

        The objective gives no covariances, so the variance of the gradient in u is taken to be `white_noise`, times
        the product of `noise_units` with its variance in x.
        """
        if factor.ndim == 1:
            self.scales = factor
        else:
            self.factor, self.white_noise, self.noise_units = np.ascontiguousarray(factor), white_noise, noise_units

    cdef void aim(self, const double* gradient) noexcept nogil:
        cdef Py_ssize_t j, d = self.dim
        if self.factor is None:
            for j in range(d):
                self.direction[j] = -self.scales[j] * self.scales[j] * gradient[j]
            return
        algebra.matvec_transposed(d, d, &self.factor[0, 0], gradient, self.whitened)
        for j in range(d):
            self.whitened[j] = -self.whitened[j]
        algebra.matvec(d, d, &self.factor[0, 0], self.whitened, self.direction)

    def whiten(self, gradient):
        return self.scales * gradient if self.factor is None else gradient @ np.asarray(self.factor)

    def descend(self, int64_t budget, int64_t pause, double[:, ::1] history, double[:, ::1] sums):
        """Search down the gradient until `pause` evaluations have been made in all, and never beyond `budget`.

        Each search fills a row of `history`, and the number of searches is returned. Each adds its end
        point, the gradient there and that gradient's variance to the rows of `sums`, unless that is None.
        """
        cdef Py_ssize_t count = 0
        cdef Evaluation* here = &self.evaluations[STAY]
        cdef bint summing = sums is not None
        with nogil:
            while self.n_evaluations < min(pause, budget) and count < history.shape[0]:
                self.aim(here.gradient)
                if self.n_cooling:
                    self.coast()
                else:
                    self.step(budget - self.n_evaluations)
                history[count, 0], history[count, 1] = here.value, self.accepted_rate
                history[count, 2], history[count, 3] = self.probability, self.n_evaluations
                count += 1
                if summing:
                    algebra.add_scaled(self.dim, &sums[0, 0], 1, self.x, &sums[0, 0])
                    algebra.add_scaled(self.dim, &sums[1, 0], 1, here.gradient, &sums[1, 0])
                    algebra.add_scaled(self.dim, &sums[2, 0], 1, here.gradient_variance, &sums[2, 0])
        return count

    def cool(self, int64_t n_steps, double usual_slope, double usual_value):
        """From now on take plain steps, whose rate falls from the searches' average over so many."""
        self.n_cooling, self.first_cooling = n_steps, self.n_evaluations
        self.usual_slope, self.usual_value = usual_slope, usual_value

    cdef int coast(self) except -1 nogil:
        # A search shuns the batches that hold outliers, and so settles on the minimum of the other rows.
        cdef const Evaluation* here = &self.evaluations[STAY]
        cdef double left = 1 - (self.n_evaluations - self.first_cooling) / <double> self.n_cooling
        cdef double slope = -algebra.dot(self.dim, self.direction, here.gradient)
        cdef double usual_fall = self.average_rate * self.usual_slope
        # No step may promise much more than to bring its batch's loss down to the usual one (Polyak's rule).
        cdef double longest = (usual_fall + 2 * max(here.value - self.usual_value, 0)) / slope
        self.usual_value += (1 - MEMORY) * min(here.value - self.usual_value, 3 * usual_fall)
        self.accepted_rate, self.probability = min(self.average_rate * FIRST_COOL * left ** 3, longest), NAN
        if not (0 < slope < INFINITY and isfinite(self.accepted_rate)):
            self.accepted_rate = 0
        elif self.factor is not None and longest < self.average_rate:
            self.stiffen(self.average_rate / longest / self.n_evaluations / SHARE_OF_NEWTON, slope)
        if isfinite(self.evaluate(self.accepted_rate, 1)):
            algebra.add_scaled(self.dim, self.x, self.accepted_rate, self.direction, self.x)
            self.evaluations[STAY], self.evaluations[1] = self.evaluations[1], self.evaluations[STAY]
        else:
            self.average_rate /= 2
        return 0

    cdef void stiffen(self, double gain, double slope) noexcept nogil:
        # Add this batch's share of the curvature along the direction, lest the other rows undo its step.
        self.extend_factor((1 / sqrt(1 + min(gain, MAX_STIFFENING)) - 1) / slope, self.whitened)

    cdef void learn_secant(self) noexcept nogil:
        # BFGS in product form, after a step without noise. `whitened` is minus the old gradient.
        cdef Py_ssize_t j, d = self.dim
        cdef double* change = self.trial
        algebra.matvec_transposed(d, d, &self.factor[0, 0], self.evaluations[STAY].gradient, change)
        algebra.add_scaled(d, change, 1, self.whitened, change)
        cdef double bend = algebra.dot(d, self.whitened, change)
        if bend > 1e-8 * self.unit_slope:
            for j in range(d):
                change[j] -= sqrt(self.accepted_rate * bend / self.unit_slope) * self.whitened[j]
            self.extend_factor(-1 / bend, change)
            self.rate = self.average_rate = 1

    cdef void extend_factor(self, double size, const double* row) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.dim):
            algebra.add_scaled(self.dim, &self.factor[j, 0], size * self.direction[j], row, &self.factor[j, 0])

    cdef int step(self, int64_t budget) except -1 nogil:
        cdef int64_t end = self.n_evaluations + budget
        cdef int chosen = STAY
        self.accepted_rate, self.probability, self.n_discarded, self.spline.n = 0, 0, 0, 0
        self.unit_slope = -algebra.dot(self.dim, self.direction, self.evaluations[STAY].gradient)
        if self.unit_slope > 0 and self.begin():
            chosen = self.choose(budget)
        if chosen != STAY and not self.has_risen(chosen):
            self.accept(chosen)
            if self.factor is not None and self.spline.value_noise + self.spline.slope_noise == 0:
                self.learn_secant()
            return 0
        if chosen != STAY:
            self.rate = max(0.1 * self.spline.t[chosen] * self.unit_rate, LEAST_RATE)
        # The start's batch was flat, lucky or misleading, so the next search gets another.
        self.probability = 0
        if self.n_evaluations < end and isfinite(self.evaluate(0, 1)):
            self.evaluations[STAY], self.evaluations[1] = self.evaluations[1], self.evaluations[STAY]
        return 0

    cdef bint begin(self) noexcept nogil:
        # Start a spline in units where t = 1 is the trial rate and the slope at 0 is -1.
        cdef const Evaluation* start = &self.evaluations[STAY]
        cdef double noise, fall = self.rate * self.unit_slope
        cdef Py_ssize_t j
        cdef const double* step = self.direction if self.factor is None else self.whitened
        for j in range(self.dim):
            self.trial[j] = step[j] * step[j]
        if self.factor is None:
            noise = algebra.dot(self.dim, self.trial, start.gradient_variance)
        else:
            noise = algebra.dot(self.dim, self.trial, &self.white_noise[0])
            noise *= algebra.dot(self.dim, &self.noise_units[0], start.gradient_variance)
        self.unit_rate, self.spline.n = self.rate, 0
        self.spline.value_noise = start.variance / fall / fall
        self.spline.slope_noise = noise / self.unit_slope / self.unit_slope
        if not isfinite(self.spline.value_noise + self.spline.slope_noise + self.unit_slope):
            return False
        self.record(0, 0, -1)
        return True

    cdef void record(self, double t, double value, double slope) noexcept nogil:
        cdef int i
        self.values[self.spline.n], self.slopes[self.spline.n] = value, slope
        observe(&self.spline, t, value, slope)
        for i in range(self.spline.n):
            predict(&self.spline, self.spline.t[i], &self.beliefs[i])

    cdef double evaluate(self, double rate, int index) except? -1 nogil:
        # Returns the slope along the direction, or inf if any part of the evaluation is not finite.
        cdef Evaluation* out = &self.evaluations[index]
        algebra.add_scaled(self.dim, self.x, rate, self.direction, self.trial)
        self.objective.evaluate(self.trial, out)
        self.n_evaluations += 1
        cdef double slope = algebra.dot(self.dim, self.direction, out.gradient)
        cdef double noise = algebra.dot(self.dim, out.gradient_variance, out.gradient_variance)
        if isfinite(out.value + out.variance + slope) and not isnan(noise):
            return slope
        self.n_not_finite += 1
        return INFINITY

    cdef bint has_risen(self, int index) noexcept nogil:
        # Whether the loss is above the start's by more than noise or rounding explains. A point far
        # uphill is also very noisy, which must not excuse it.
        cdef const Evaluation* start = &self.evaluations[STAY]
        cdef const Evaluation* there = &self.evaluations[index]
        cdef double sd = sqrt(start.variance + min(there.variance, 4 * start.variance))
        return there.value - start.value > 3 * sd + 1e-14 * fabs(start.value)

    cdef int choose(self, int64_t budget) except -1 nogil:
        # Make trials, and return the index of the point to move to.
        cdef int64_t end = self.n_evaluations + min(budget, MAX_POINTS - 1)
        cdef double t = 1, reach = 1, value, slope
        cdef int index, earlier
        cdef bint uphill = False
        while self.n_evaluations < end:
            index = self.spline.n
            slope = self.evaluate(t * self.unit_rate, index) / self.unit_slope
            value = (self.evaluations[index].value - self.evaluations[STAY].value) / self.unit_rate / self.unit_slope
            if not isfinite(value + slope) or (value > OVERSHOOT * t and self.has_risen(index)):
                self.n_discarded += 1
                if index > 1:
                    break
                # Start again from the minimum of a parabola through the rise, within reason.
                self.rate = max(self.rate * (max(0.5 / (value + 1), 0.01) if isfinite(value + slope) else 0.1),
                                LEAST_RATE)
                if not self.begin():
                    return STAY
                continue
            self.record(t, value, slope)
            if self.chance(index) > ACCEPTABLE or uphill:
                return index
            if self.n_evaluations == end:
                break
            uphill = self.looks_uphill()
            if uphill:
                t = UPHILL_STEP * self.spline.t[self.next_after(STAY)]
                continue
            earlier = self.lowest_trial(True)
            if earlier != STAY:
                return earlier
            t = self.best_candidate(&reach)
        return self.lowest_trial(budget < MAX_POINTS - 1)  # a search cut short has no need to settle for less

    cdef double chance(self, int index) noexcept nogil:
        self.probability = wolfe_probability(&self.spline, &self.beliefs[STAY], &self.beliefs[index])
        return self.probability

    cdef int next_after(self, int index) noexcept nogil:
        # The nearest point to the right, or STAY if there is none.
        cdef const double* t = self.spline.t
        cdef int i, nearest = STAY
        for i in range(1, self.spline.n):
            if t[i] > t[index] and (nearest == STAY or t[i] < t[nearest]):
                nearest = i
        return nearest

    cdef bint looks_uphill(self) noexcept nogil:
        cdef const Belief* origin = &self.beliefs[STAY]
        return origin.slope > 0 and isnan(cell_minimum(origin, &self.beliefs[self.next_after(STAY)]))

    cdef int lowest_trial(self, bint only_acceptable) noexcept nogil:
        # The trial with the lowest mean, or STAY.
        cdef int i, best = STAY
        for i in range(1, self.spline.n):
            if best == STAY or self.beliefs[i].value < self.beliefs[best].value:
                if not only_acceptable or self.chance(i) > ACCEPTABLE:
                    best = i
        if best != STAY:
            self.chance(best)
        return best

    cdef double best_candidate(self, double* reach) noexcept nogil:
        # Of the spline's minima and one step beyond the farthest point, the most promising.
        cdef Belief belief
        cdef double lowest = INFINITY, best = 0, best_merit = -1, t, merit
        cdef int i, left = STAY, right
        for i in range(self.spline.n):
            lowest = min(lowest, self.beliefs[i].value)
        while True:
            right = self.next_after(left)
            if right == STAY:
                t = self.spline.t[left] + reach[0]
            else:
                t = cell_minimum(&self.beliefs[left], &self.beliefs[right])
            if not isnan(t):
                predict(&self.spline, t, &belief)
                merit = expected_improvement(&self.spline, &belief, lowest)
                merit *= wolfe_probability(&self.spline, &self.beliefs[STAY], &belief)
                if merit > best_merit or best == 0:
                    best, best_merit = t, merit
            if right == STAY:
                break
            left = right
        if best == t:
            reach[0] *= 2
        return best

    cdef void accept(self, int index) noexcept nogil:
        cdef double rate = self.spline.t[index] * self.unit_rate
        algebra.add_scaled(self.dim, self.x, rate, self.direction, self.x)
        self.evaluations[STAY], self.evaluations[index] = self.evaluations[index], self.evaluations[STAY]
        # The average starts at the first accepted rate: the user's guess may be wrong by many orders.
        self.average_rate = MEMORY * self.average_rate + (1 - MEMORY) * rate if self.average_rate else rate
        self.accepted_rate, self.rate = rate, GROWTH * rate
        if not self.average_rate / MAX_DEPARTURE <= self.rate <= self.average_rate * MAX_DEPARTURE:
            self.rate = self.average_rate
