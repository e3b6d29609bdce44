"""A climb towards where a density has its mass, in whatever units it is written.

L-BFGS moves the point. Beside each step, a pair of probes measures every coordinate's scale, which preconditions the
next step and gives an estimate of the evidence lower bound. The climb ends when that bound stops rising, and gives the
point where it was highest: unlike the height, it does not grow down the neck of a funnel.
"""

from collections import namedtuple

import numpy as np

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, fabs, isfinite, log, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from fastmc._core.memory cimport Arena, view
from fastmc._core.models.density cimport Density, as_point
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

cdef enum:
    MEMORY = 8  # steps that L-BFGS remembers
    PATIENCE = 6  # steps without a higher bound
    MAX_TRIALS = 30  # along one line

cdef double FARTHEST = 1e99, FASTEST_GROWTH = 30

Peak = namedtuple("Peak", ["point", "scale", "log_mass"], module=__name__)


cdef inline double take_log(double* product, double factor) noexcept nogil:
    # One logarithm serves many factors. Returns that of the product when it must begin again, and otherwise 0.
    product[0] *= factor
    if 1e-100 < product[0] < 1e100:
        return 0
    factor, product[0] = product[0], 1
    return log(factor)


@cython.final
cdef class Climber(Arena):
    cdef Density density
    cdef Py_ssize_t dim, n_pairs, held
    cdef uint64_t noise  # the same for every climb, so that their bounds can be compared
    cdef double value, reach
    cdef bint is_flat  # in some coordinate, at its present scale
    cdef double* x
    cdef double* gradient
    cdef double* scale
    cdef double* direction
    cdef double* trial
    cdef double* ahead  # gradients at trial points
    cdef double* behind
    cdef double* steps
    cdef double* changes
    cdef double* work

    def __init__(self, Density density not None, start, scale, Py_ssize_t held):
        self.held = held
        self.density, self.dim, self.work, self.reach = density, density.dim, self.doubles(density.n_work), 1
        self.x, self.scale = self.copy_of(as_point(start, self.dim)), self.copy_of(as_point(scale, self.dim))
        self.gradient, self.ahead, self.behind = self.doubles(self.dim), self.doubles(self.dim), self.doubles(self.dim)
        self.direction, self.trial = self.doubles(self.dim), self.doubles(self.dim)
        self.steps, self.changes = self.doubles(MEMORY * self.dim), self.doubles(MEMORY * self.dim)
        self.value = self.along(0, self.gradient)

    cdef double along(self, double length, double* gradient) except? -1 nogil:
        # The value at x + length * direction, or -inf unless it and its gradient are finite.
        cdef double* trial = self.trial
        cdef double value, centre, h
        cdef Py_ssize_t j
        for j in range(self.dim):
            trial[j] = self.x[j] + (j != self.held) * length * self.direction[j]
            if not fabs(trial[j]) < FARTHEST:
                return -INFINITY
        value = self.density.logp(trial, gradient if self.density.has_gradient else NULL, self.work)
        for j in range(self.dim):
            if isfinite(value) and not self.density.has_gradient:
                centre, h = trial[j], max(1e-3 * self.scale[j], 1e-12 * fabs(trial[j]))
                trial[j] = centre + h
                gradient[j] = (self.density.logp(trial, NULL, self.work) - value) / h
                trial[j] = centre
            if not (isfinite(value) and fabs(gradient[j]) < 1e150):
                return -INFINITY
        if self.held >= 0:
            gradient[self.held] = 0
        return value

    cdef double probe(self) except? -1 nogil:
        # Returns the bound for the present scales, and then improves them.
        cdef double bound = 0, drift = 0, product = 1, z, curvature, weight, factor
        cdef Py_ssize_t j
        for j in range(self.dim):
            self.noise = self.noise * 6364136223846793005ULL + 1442695040888963407ULL
            z = (self.noise >> 11) * 2.0 ** -52 - 1
            z += 0.5 if z > 0 else -0.5
            self.direction[j] = z * self.scale[j]
            bound += 0.5 * z * z + take_log(&product, self.scale[j])
        bound, product = bound + log(product), 1
        bound += 0.5 * (self.along(1, self.ahead) + self.along(-1, self.behind))
        self.is_flat = False
        for j in range(self.dim):
            if j == self.held:
                continue
            factor = 0.25
            if isfinite(bound):
                curvature = fabs(0.5 * (self.ahead[j] - self.behind[j]) * self.scale[j] ** 2 / self.direction[j])
                weight = min(0.5, 10 * curvature * curvature)  # of the old scale, unless that is far too small
                factor = max(1 / sqrt(sqrt(weight + (1 - weight) * curvature * curvature)), 1e-3)
                if fabs(self.gradient[j]) * self.scale[j] < 0.1:
                    factor = min(factor, FASTEST_GROWTH)
                    self.is_flat |= curvature < 1e-8
                else:  # a slope with no curvature ends at a wall
                    factor = min(factor, 2)
            self.scale[j] = max(self.scale[j] * factor, max(1e-14 * fabs(self.x[j]), 1e-100))
            drift += take_log(&product, max(factor, 1 / factor))
        if drift + log(product) > 0.7 * self.dim:  # the curvature that L-BFGS remembers is out of date
            self.n_pairs = 0
        return bound

    cdef void choose_direction(self) noexcept nogil:
        cdef Py_ssize_t d = self.dim, j, k, n = min(self.n_pairs, MEMORY)
        cdef double[MEMORY] shares, products
        cdef double* s
        cdef double* y
        cdef double size = 1, squares = 0
        memcpy(self.direction, self.gradient, d * sizeof(double))
        for k in range(n):
            j = (self.n_pairs - 1 - k) % MEMORY
            s, y = self.steps + j * d, self.changes + j * d
            products[k] = algebra.dot(d, s, y)
            shares[k] = algebra.dot(d, s, self.direction) / products[k]
            algebra.add_scaled(d, self.direction, -shares[k], y, self.direction)
            if k == 0:
                for j in range(d):
                    squares += (y[j] * self.scale[j]) ** 2
                size = products[0] / squares
        for j in range(d):
            self.direction[j] *= size * self.scale[j] ** 2
        for k in range(n - 1, -1, -1):
            j = (self.n_pairs - 1 - k) % MEMORY
            size = shares[k] - algebra.dot(d, self.changes + j * d, self.direction) / products[k]
            algebra.add_scaled(d, self.direction, size, self.steps + j * d, self.direction)

    cdef bint is_within(self, const double* centre, const double* widths) noexcept:
        cdef Py_ssize_t j
        for j in range(self.dim):
            if not fabs(self.x[j] - centre[j]) < widths[j]:
                return False
        return True

    cdef int move(self) except -1 nogil:
        cdef Py_ssize_t d = self.dim, j, n_trials = 0
        cdef double span = 0, value, further
        self.choose_direction()
        cdef double slope = algebra.dot(d, self.gradient, self.direction)
        if not 1e-9 < slope < INFINITY:
            self.n_pairs = 0
            return 0
        for j in range(d):  # a user's function may be slow, or fail, at wild points
            span = max(span, fabs(self.direction[j]) / max(self.scale[j], 1))
        cdef double length = min(1, self.reach / span)
        while True:
            value = self.along(length, self.ahead)
            n_trials += 1
            if value > self.value + 1e-4 * length * slope:
                break
            if n_trials == MAX_TRIALS or length * slope < 1e-6:
                self.n_pairs = 0
                return 0
            length *= 0.3
        # On an exponential cliff, each of Newton's steps would gain only a factor of e.
        while 0 < n_trials < MAX_TRIALS and algebra.dot(d, self.ahead, self.direction) > 0.25 * slope:
            further = self.along(2 * length, self.behind)
            if not further > value:
                break
            value, length, n_trials, slope = further, 2 * length, n_trials + 1, slope * 0.5
            self.ahead, self.behind = self.behind, self.ahead
        algebra.add_scaled(d, self.gradient, -1, self.ahead, self.behind)
        if algebra.dot(d, self.behind, self.direction) > 0:
            memcpy(self.changes + self.n_pairs % MEMORY * d, self.behind, d * sizeof(double))
            for j in range(d):
                self.steps[self.n_pairs % MEMORY * d + j] = length * self.direction[j]
            self.n_pairs += 1
        algebra.add_scaled(d, self.x, length, self.direction, self.x)
        self.value, self.reach = value, max(2 * length * span, 1)
        self.gradient, self.ahead = self.ahead, self.gradient
        return 0


def climb(Density density not None, start, scale, int max_steps, bint moves=True, Py_ssize_t held=-1,
          known=None):
    """The best point, its scales and its bound, which is -inf if none was found. `scale` is a first guess.

    Unless it `moves`, only the scales are learnt. A coordinate that is `held` keeps its value and its scale. A climb
    that comes near a `known` peak in every coordinate returns that peak, unless it has found a better one.
    """
    cdef Climber climber = Climber(density, start, scale, held)
    cdef Py_ssize_t size = density.dim * sizeof(double)
    cdef double* best_point = climber.copy_of(start)
    cdef double* best_scale = climber.copy_of(scale)
    cdef double bound, best = -INFINITY
    cdef int n_stale = 0
    cdef double* centre = climber.copy_of(known.point) if known else NULL
    cdef double* widths = climber.copy_of(known.scale) if known else NULL
    for _ in range(max_steps if isfinite(climber.value) else 0):
        with nogil:
            bound = climber.probe()
            n_stale = 0 if bound > best + 0.2 or climber.is_flat or best == -INFINITY else n_stale + 1
            if bound > best:
                best = bound
                memcpy(best_point, climber.x, size)
                memcpy(best_scale, climber.scale, size)
            if n_stale == PATIENCE:
                break
            if moves:
                climber.move()
        PyErr_CheckSignals()
        if centre != NULL and best <= known.log_mass and climber.is_within(centre, widths):
            return known
    return Peak(np.array(view(best_point, density.dim)), np.array(view(best_scale, density.dim)), best)
