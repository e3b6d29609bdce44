"""Gradient ascent on a log density, tracking the volume that each step takes from the distribution of runs."""

from libc.math cimport INFINITY, NAN, fabs, isfinite, log, sqrt
from libc.string cimport memcpy
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport FINISHED, UNFINISHED, Kernel
from fastmc._core.models.density cimport Density
from fastmc._core.models.glm cimport GLMVector
from fastmc._core.models.packed cimport PackedGLM
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport uniform
from fastmc._core.simd.algebra cimport Algebra
from fastmc._core.variational.curvature cimport CurvedSum

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")
cdef const GLMVector* vector = <GLMVector*> vector_table("models.glm_vector")
cdef CurvedSum curved_sum = <CurvedSum> vector_table("variational.curvature_vector")

# Lengths are in units of sqrt(step size), which no width of the density is much below, plus a share of the
# coordinate itself for rounding.
cdef double SPACING = 1e-4, SPACING_SHARE = 1e-9  # of the central differences of the gradient
cdef double SETTLED = 1e-8, SETTLED_SHARE = 1e-14  # the last move of a reversal
cdef double RETURNED = 100  # how many of those it may end from where the step began
cdef double RUNAWAY = 100  # a reversal gives up when its moves have grown this much

cdef enum:
    MAX_REVERSAL = 200  # enough for step size x curvature up to 0.9
    SHORT_ROW = 16  # for which a call costs more than the work

cdef enum:  # stages
    STARTING, MEASURING, REVERSING, DROPPED

ctypedef struct Progress:
    int stage
    Py_ssize_t count  # Hessian products or reversal moves so far in this stage
    Py_ssize_t evaluations
    double log_density, log_start, log_volume, first_move


cdef class CurvedGLM(Density):
    """A GLM of coefficients alone. One pass gives its gradient, and leaves minus its Hessian at the head of `work`."""

    cdef PackedGLM glm
    cdef double* prior_precision
    cdef Py_ssize_t n_square

    def __init__(self, PackedGLM glm not None, prior_precision):
        self.glm, self.prior_precision = glm, self.copy_of(prior_precision.ravel())
        self.dim, self.n_rows, self.has_gradient = glm.dim, glm.n_rows, True
        self.n_square = (self.dim * self.dim + 7) // 8 * 8  # which keeps what follows aligned
        self.n_work = self.n_square + 3 * (self.dim + 1) * vector.lanes

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        # Only the lower triangle of the Hessian is right.
        cdef double value = 0
        self.glm.begin_sums(1, x, &value, grad)
        memcpy(work, self.prior_precision, self.dim * self.dim * sizeof(double))
        return value + curved_sum(self.glm.kind, &self.glm.tiles, x, grad, work, work + self.n_square)


cdef class EntropyKernel(Kernel):
    """One run. Its first iteration evaluates the start, and each later one is a step.

    A draw is the run's log importance weight, -inf once it has been dropped, and then its position if
    `with_position`. `exact` chooses determinants over the linear-time estimator. If `guarded`, a run is dropped
    unless each step can be undone from its end alone, which makes the steps one-to-one on the runs that remain.
    """

    cdef Density density
    cdef Py_ssize_t dim
    cdef double step_size
    cdef bint exact, guarded, is_curved
    cdef Progress progress
    cdef double* x
    cdef double* gradient
    cdef double* before  # where the latest step began
    cdef double* trial
    cdef double* ahead
    cdef double* behind
    cdef double* jacobian  # of the step less the identity, if exact; otherwise the probe and its product
    cdef double* work

    def __init__(self, Density density, const double[::1] start, double log_start, double step_size, bint exact,
                 bint guarded, bint with_position):
        cdef Py_ssize_t dim = density.dim
        self.density, self.dim, self.width = density, dim, 1 + with_position * dim
        self.step_size, self.exact, self.guarded = step_size, exact, guarded
        self.is_curved = isinstance(density, CurvedGLM)
        self.progress.log_start = log_start
        # One allocation, since making a short run can take longer than running it.
        self.work = self.doubles(density.n_work + dim * (6 + (dim if exact else 2)))
        self.x = self.work + density.n_work
        self.gradient, self.before, self.trial = self.x + dim, self.x + 2 * dim, self.x + 3 * dim
        self.ahead, self.behind, self.jacobian = self.x + 4 * dim, self.x + 5 * dim, self.x + 6 * dim
        memcpy(self.x, &start[0], dim * sizeof(double))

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
        if self.is_curved:
            change = self.log_determinant(self.work, self.step_size)  # of the last evaluation, which was at x
        elif self.exact:
            self.add_column(self.progress.count)
            self.progress.count += 1
            if self.progress.count < self.dim:
                return UNFINISHED
            self.symmetrise()
            change = self.log_determinant(self.jacobian, -1)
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
        cdef const Progress* at = &self.progress
        cdef double* out = <double*> draw
        out[0] = -INFINITY if at.stage == DROPPED else at.log_density - at.log_start + at.log_volume
        memcpy(out + 1, self.x, (self.width - 1) * sizeof(double))

    cdef int enter(self, int stage) noexcept nogil:
        self.progress.stage, self.progress.count = stage, 0
        return UNFINISHED if stage == REVERSING else FINISHED

    cdef int arrive(self, bint reversing) except -1 nogil:
        cdef Progress* at = &self.progress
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
        return 0

    cdef void symmetrise(self) noexcept nogil:
        cdef Py_ssize_t i, j, n = self.dim
        for i in range(n):
            for j in range(i):
                self.jacobian[i * n + j] = 0.5 * (self.jacobian[i * n + j] + self.jacobian[j * n + i])

    cdef double log_determinant(self, double* matrix, double scale) noexcept nogil:
        # Of I - scale * matrix, by elimination in its lower triangle. -inf if the step folds, and NaN if it has one.
        cdef Py_ssize_t i, j, k, n = self.dim
        cdef double total = 0, product = 1, pivot, gain, share
        cdef double* row
        for k in range(n - 1, -1, -1):
            row = matrix + k * n
            pivot = 1 - scale * row[k]
            if pivot <= 0:
                return -INFINITY
            gain = scale / pivot
            for i in range(k):
                share = gain * row[i]
                if i < SHORT_ROW:
                    for j in range(i + 1):
                        matrix[i * n + j] += share * row[j]
                else:
                    algebra.add_scaled(i + 1, matrix + i * n, share, row, matrix + i * n)
            product *= pivot
            if not 1e-100 < product < 1e100:
                total, product = total + log(product), 1
        return total + log(product)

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
        cdef Progress* at = &self.progress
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
