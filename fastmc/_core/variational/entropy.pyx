"""Gradient ascent on a log density, tracking the volume that each step takes from the distribution of runs."""

from libc.math cimport INFINITY, NAN, fabs, isfinite, log, sqrt
from libc.string cimport memcpy
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport FINISHED, UNFINISHED, Kernel
from fastmc._core.models.density cimport Density
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport uniform
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

# Lengths are in units of sqrt(step size), which no width of the density is much below, plus a share of the
# coordinate itself for rounding.
cdef double SPACING = 1e-4, SPACING_SHARE = 1e-9  # of the central differences of the gradient
cdef double SETTLED = 1e-8, SETTLED_SHARE = 1e-14  # the last move of a reversal
cdef double RETURNED = 100  # how many of those it may end from where the step began
cdef double RUNAWAY = 100  # a reversal gives up when its moves have grown this much

cdef enum:
    MAX_REVERSAL = 200  # enough for step size x curvature up to 0.9

cdef enum:  # stages
    STARTING, MEASURING, REVERSING, DROPPED

ctypedef struct Progress:
    int stage
    Py_ssize_t count  # Hessian products or reversal moves so far in this stage
    Py_ssize_t evaluations
    double log_density, log_start, log_volume, first_move


cdef class EntropyKernel(Kernel):
    """One run. Its first iteration evaluates the start, and each later one is a step.

    A draw is the run's log importance weight, -inf once it has been dropped, and then its position if
    `with_position`. `exact` chooses determinants over the linear-time estimator. If `guarded`, a run is dropped
    unless each step can be undone from its end alone, which makes the steps one-to-one on the runs that remain.
    """

    cdef Density density
    cdef Py_ssize_t dim
    cdef double step_size
    cdef bint exact, guarded
    cdef Progress* progress
    cdef double* x
    cdef double* gradient
    cdef double* before  # where the latest step began
    cdef double* trial
    cdef double* ahead
    cdef double* behind
    cdef double* jacobian  # of the step, if exact; otherwise the probe and its product
    cdef double* work

    def __init__(self, Density density, start, double log_start, double step_size, bint exact, bint guarded,
                 bint with_position):
        cdef Py_ssize_t dim = density.dim
        self.density, self.dim, self.width = density, dim, 1 + with_position * dim
        self.step_size, self.exact, self.guarded = step_size, exact, guarded
        self.progress = <Progress*> self.reserve(sizeof(Progress))
        self.progress.log_start = log_start
        self.x, self.gradient, self.before = self.copy_of(start), self.doubles(dim), self.doubles(dim)
        self.trial, self.ahead, self.behind = self.doubles(dim), self.doubles(dim), self.doubles(dim)
        self.jacobian, self.work = self.doubles(dim * (dim if exact else 2)), self.doubles(density.n_work)

    @property
    def evaluations(self):
        return self.progress.evaluations

    cdef double logp(self, const double* x, double* grad) except? -1 nogil:
        self.progress.evaluations += 1
        return self.density.logp(x, grad, self.work)

    cdef int step(self, bitgen_t* rng) except -1 nogil:
        cdef int stage = self.progress.stage
        if stage == STARTING:
            return self.arrive(False)
        if stage == REVERSING:
            return self.reverse()
        if stage == DROPPED:
            return FINISHED
        cdef double change
        if self.exact:
            self.add_column(self.progress.count)
            self.progress.count += 1
            if self.progress.count < self.dim:
                return UNFINISHED
            change = self.log_determinant()
        else:
            change = self.estimate(rng)
        if change == -INFINITY and not self.guarded:
            with gil:
                raise ValueError(
                    "The log density curves more than 1 / step_size where a run went, so curvature= is no bound. "
                    "Raise it, or leave it out."
                )
        self.progress.log_volume += change
        memcpy(self.before, self.x, self.dim * sizeof(double))
        algebra.add_scaled(self.dim, self.x, self.step_size, self.gradient, self.x)
        return self.arrive(self.guarded)

    cdef void record(self, void* draw, double* stats) noexcept nogil:
        cdef const Progress* at = self.progress
        cdef double* out = <double*> draw
        out[0] = -INFINITY if at.stage == DROPPED else at.log_density - at.log_start + at.log_volume
        memcpy(out + 1, self.x, (self.width - 1) * sizeof(double))

    cdef int enter(self, int stage) noexcept nogil:
        self.progress.stage, self.progress.count = stage, 0
        return UNFINISHED if stage == REVERSING else FINISHED

    cdef int arrive(self, bint reversing) except -1 nogil:
        cdef Progress* at = self.progress
        if not isfinite(at.log_volume + at.log_start + algebra.dot(self.dim, self.x, self.x)):
            return self.enter(DROPPED)
        at.log_density = self.logp(self.x, self.gradient)
        if not isfinite(at.log_density):
            return self.enter(DROPPED)
        return self.enter(REVERSING if reversing else MEASURING)

    cdef int difference(self, const double* direction, double spacing, double* out) except -1 nogil:
        # out = the step size times the Hessian of the log density times `direction`; NaN outside the support.
        cdef Py_ssize_t j
        algebra.add_scaled(self.dim, self.x, spacing, direction, self.trial)
        cdef double total = self.logp(self.trial, self.ahead)
        algebra.add_scaled(self.dim, self.x, -spacing, direction, self.trial)
        total += self.logp(self.trial, self.behind)
        cdef double scale = self.step_size / (2 * spacing) if isfinite(total) else NAN
        for j in range(self.dim):
            out[j] = scale * (self.ahead[j] - self.behind[j])
        return 0

    cdef int add_column(self, Py_ssize_t k) except -1 nogil:
        cdef double* column = self.jacobian + k * self.dim
        cdef Py_ssize_t j
        for j in range(self.dim):
            column[j] = j == k
        # Forward differences would need a spacing that a gradient in single precision cannot resolve.
        self.difference(column, SPACING * sqrt(self.step_size) + SPACING_SHARE * fabs(self.x[k]), column)
        column[k] += 1
        return 0

    cdef double log_determinant(self) noexcept nogil:
        # By Cholesky's method on the symmetric part. -inf if the step folds, and NaN if the Jacobian has one.
        cdef Py_ssize_t i, j, n = self.dim
        cdef double* matrix = self.jacobian
        cdef double total = 0, rest
        for i in range(n):
            for j in range(i):
                rest = 0.5 * (matrix[i * n + j] + matrix[j * n + i]) - algebra.dot(j, matrix + i * n, matrix + j * n)
                matrix[i * n + j] = rest / matrix[j * n + j]
            rest = matrix[i * n + i] - algebra.dot(i, matrix + i * n, matrix + i * n)
            if rest <= 0:
                return -INFINITY
            matrix[i * n + i] = sqrt(rest)
            total += log(rest)
        return total

    cdef double estimate(self, bitgen_t* rng) except? -1 nogil:
        # Unbiased for tr(A) - tr(A^2), which is at most log det(I + A) while A's eigenvalues are above -0.68.
        # Random signs make it exact for a diagonal A.
        cdef double* probe = self.jacobian
        cdef double* product = self.jacobian + self.dim
        cdef double largest = 0
        cdef Py_ssize_t j
        for j in range(self.dim):
            probe[j] = 1 if uniform(rng) < 0.5 else -1
            largest = max(largest, fabs(self.x[j]))
        self.difference(probe, SPACING * sqrt(self.step_size) + SPACING_SHARE * largest, product)
        return algebra.dot(self.dim, probe, product) - algebra.dot(self.dim, product, product)

    cdef int reverse(self) except -1 nogil:
        # One move of the iteration u <- x - step_size * gradient(u), from u = x. Where it stops depends on x alone.
        cdef Progress* at = self.progress
        cdef const double* slope = self.gradient
        cdef double move = 0, miss = 0, moved, tolerance, floor = SETTLED * sqrt(self.step_size)
        cdef Py_ssize_t j
        if at.count == 0:
            memcpy(self.trial, self.x, self.dim * sizeof(double))
        elif isfinite(self.logp(self.trial, self.ahead)):
            slope = self.ahead
        else:
            return self.enter(DROPPED)
        for j in range(self.dim):
            moved = self.x[j] - self.step_size * slope[j]
            if not isfinite(moved):
                return self.enter(DROPPED)
            tolerance = floor + SETTLED_SHARE * (fabs(self.x[j]) + self.step_size * fabs(self.gradient[j]))
            move = max(move, fabs(moved - self.trial[j]) / tolerance)
            miss = max(miss, fabs(moved - self.before[j]) / tolerance)
            self.trial[j] = moved
        if move <= 1:
            return self.enter(MEASURING if miss <= RETURNED else DROPPED)
        if at.count == 0:
            at.first_move = move
        at.count += 1
        return self.enter(DROPPED) if at.count == MAX_REVERSAL or move > RUNAWAY * at.first_move else UNFINISHED
