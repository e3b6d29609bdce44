"""Stochastic natural-gradient ascent of the ELBO over normal distributions.

A step evaluates the gradient g at the antithetic pair mean +- L e. The part of g that is even in e moves the
mean. The odd part moves L, through the residual L'g + e, which vanishes at the optimum for a normal target
(Roeder, Wu and Duvenaud 2017). Steps are taken in the fit's own whitened coordinates, so one rate suits any scale.
"""

import numpy as np

from libc.math cimport exp, fabs, fmax, isfinite, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memset
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport FINISHED, UNFINISHED, Kernel
from fastmc._core.memory cimport view
from fastmc._core.models.density cimport Density, RowDensity
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport index_below, normal
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

cdef double MAX_STEP = 0.5  # in the fit's sds; it binds far from the optimum, and less as the rate falls


cdef class Ascent(Kernel):
    """What the two families share: gradients, minibatches, and averaging. One iteration is one stage."""

    cdef Density density
    cdef Py_ssize_t dim, n_parameters, batch_size
    cdef int64_t n_steps, n_done
    cdef readonly int64_t n_clipped, n_undefined  # among the steps of this stage that are averaged
    cdef double rate
    cdef double* mean  # followed by the scale's parameters
    cdef double* scale
    cdef double* origin  # where the mean began. Sums of a mean far from zero would round its sd away.
    cdef double* total
    cdef double* noise
    cdef double* even
    cdef double* odd  # follows `even`
    cdef double* spare  # three vectors
    cdef double* work
    cdef const int64_t[::1] pool
    cdef const double[::1] pool_scales, anchor, anchor_gradient
    cdef int64_t[::1] rows
    cdef double[::1] row_scales

    def __init__(self, Density density not None, mean, scale):
        self.density, self.dim, self.n_parameters = density, density.dim, density.dim + scale.size
        self.mean, self.total = self.doubles(self.n_parameters), self.doubles(self.n_parameters)
        self.scale, self.origin = self.mean + self.dim, self.copy_of(mean)
        view(self.mean, self.dim)[:], view(self.scale, scale.size)[:] = mean, scale.ravel()
        self.noise, self.even = self.doubles(self.dim), self.doubles(2 * self.dim)
        self.odd = self.even + self.dim
        self.spare, self.work = self.doubles(3 * self.dim), self.doubles(density.n_work)

    @property
    def evaluations(self):
        return 2 * self.n_done

    def begin_stage(self, int64_t n_steps, double rate):
        """Take n_steps, an even number, on the whole density."""
        self.n_steps, self.rate = n_steps, rate
        self.n_done = self.n_clipped = self.n_undefined = self.batch_size = 0
        memset(self.total, 0, self.n_parameters * sizeof(double))

    def use_batches(self, Py_ssize_t batch_size, pool, pool_scales, anchor, anchor_gradient):
        """In this stage, draw rows from `pool` and estimate the likelihood's gradient less its value at `anchor`."""
        if not isinstance(self.density, RowDensity):
            raise TypeError("Minibatches need a RowDensity.")
        self.batch_size, self.pool, self.pool_scales = batch_size, pool, pool_scales
        self.anchor, self.anchor_gradient = anchor, anchor_gradient
        self.rows, self.row_scales = np.empty(batch_size, np.int64), np.empty(batch_size)

    def average(self):
        """The mean, and the scale's parameters, averaged over the second half of the stage."""
        values = view(self.total, self.n_parameters) / (self.n_steps // 2)
        return view(self.origin, self.dim) + values[:self.dim], values[self.dim:]

    cdef void offset(self, double* out) noexcept nogil:
        pass

    cdef bint update(self) noexcept nogil:  # returns whether the step was clipped
        return False

    cdef double batch(self, const double* x, double* grad) except? -1 nogil:
        return (<RowDensity> self.density).batch(
            x, &self.rows[0], &self.row_scales[0], self.batch_size, grad, NULL, NULL, self.work
        )

    cdef int evaluate_pair(self) except -1 nogil:
        # Fills even and odd with the gradients at mean + offset and mean - offset. Returns whether they exist.
        cdef Py_ssize_t k, d = self.dim
        cdef double* points = self.spare + d
        cdef double[2] values
        self.offset(self.spare)
        algebra.add_scaled(d, self.mean, 1, self.spare, points)
        algebra.add_scaled(d, self.mean, -1, self.spare, points + d)
        if self.batch_size == 0:
            self.density.logp_several(2, points, values, self.even, self.work)
        else:
            for k in range(2):
                values[k] = (<RowDensity> self.density).log_prior(points + k * d, self.even + k * d, self.work)
                if isfinite(values[k]):
                    values[k] += self.batch(points + k * d, self.spare)
                    algebra.add_scaled(d, self.even + k * d, 1, self.spare, self.even + k * d)
        return isfinite(values[0]) and isfinite(values[1])

    cdef int estimate(self, bitgen_t* rng) except -1 nogil:
        # Fills noise, even and odd, and returns whether they are finite.
        cdef Py_ssize_t j, place, d = self.dim
        for j in range(self.batch_size):
            place = index_below(rng, self.pool.shape[0])
            self.rows[j], self.row_scales[j] = self.pool[place], self.pool_scales[place] / self.batch_size
        for j in range(d):
            self.noise[j] = normal(rng)
        if not self.evaluate_pair():
            return False
        for j in range(d):
            self.even[j], self.odd[j] = 0.5 * (self.even[j] + self.odd[j]), 0.5 * (self.even[j] - self.odd[j])
        if self.batch_size:
            self.batch(&self.anchor[0], self.spare)
            for j in range(d):
                self.even[j] += self.anchor_gradient[j] - self.spare[j]
        return isfinite(algebra.dot(d, self.even, self.even) + algebra.dot(d, self.odd, self.odd))

    cdef int step(self, bitgen_t* rng) except -1 nogil:
        cdef bint defined = self.estimate(rng)
        cdef bint clipped = defined and self.update()
        cdef double* scale_total = self.total + self.dim
        self.n_done += 1
        if 2 * self.n_done > self.n_steps:
            algebra.add_scaled(self.dim, self.mean, -1, self.origin, self.spare)
            algebra.add_scaled(self.dim, self.total, 1, self.spare, self.total)
            algebra.add_scaled(self.n_parameters - self.dim, scale_total, 1, self.scale, scale_total)
            self.n_clipped += clipped
            self.n_undefined += not defined
        return FINISHED if self.n_done == self.n_steps else UNFINISHED


cdef class FullRank(Ascent):
    """The scale is L transposed: upper triangular, with a positive diagonal."""

    cdef void offset(self, double* out) noexcept nogil:
        algebra.matvec_transposed(self.dim, self.dim, self.scale, self.noise, out)

    cdef bint update(self) noexcept nogil:
        cdef Py_ssize_t j, k, d = self.dim
        cdef double* drift = self.spare
        cdef double* residual = drift + d
        cdef double* running = residual + d
        cdef double* column
        cdef double gain, stretch, old
        algebra.matvec(d, d, self.scale, self.even, drift)
        algebra.matvec(d, d, self.scale, self.odd, residual)
        algebra.add_scaled(d, residual, 1, self.noise, residual)
        cdef double mean_size = sqrt(algebra.dot(d, drift, drift))
        cdef double scale_size = sqrt(0.5 * algebra.dot(d, residual, residual) * algebra.dot(d, self.noise, self.noise))
        cdef double mean_rate = min(self.rate, MAX_STEP / mean_size), rate = min(self.rate, MAX_STEP / scale_size)

        algebra.matvec_transposed(d, d, self.scale, drift, running)
        algebra.add_scaled(d, self.mean, mean_rate, running, self.mean)
        # L becomes L (I + rate tril(residual noise')), which a running sum over columns gives in O(d^2).
        memset(running, 0, d * sizeof(double))
        for k in range(d - 1, -1, -1):
            column, gain = self.scale + k * d, rate * self.noise[k]
            stretch = exp(0.5 * gain * residual[k])
            for j in range(k, d):
                old = column[j]
                column[j] = stretch * old + gain * running[j]
                running[j] += residual[k] * old
        return min(mean_rate, rate) < self.rate


cdef class MeanField(Ascent):
    """The scale holds the sds. A `shape` R makes the mean's preconditioner diag(sd) R R' diag(sd)."""

    cdef const double[:, ::1] shape

    def __init__(self, Density density not None, mean, scale, shape):
        super().__init__(density, mean, scale)
        self.shape = shape

    cdef void offset(self, double* out) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.dim):
            out[j] = self.scale[j] * self.noise[j]

    cdef bint update(self) noexcept nogil:
        cdef Py_ssize_t j, d = self.dim, n_clipped = 0
        cdef double* drift = self.spare
        cdef double change, limit
        for j in range(d):
            self.even[j] *= self.rate * self.scale[j]
        if self.shape is not None:
            algebra.matvec_transposed(d, d, &self.shape[0, 0], self.even, drift)
        else:
            drift = self.even
        for j in range(d):
            limit = fmax(1, fabs(drift[j]) / MAX_STEP)
            drift[j] /= limit
            n_clipped += limit > 1
        if self.shape is not None:
            algebra.matvec(d, d, &self.shape[0, 0], drift, self.even)
        for j in range(d):
            self.mean[j] += self.scale[j] * self.even[j]
            change = 0.5 * self.rate * self.noise[j] * (self.scale[j] * self.odd[j] + self.noise[j])
            limit = fmax(1, fabs(change) / MAX_STEP)
            self.scale[j] *= exp(change / limit)
            n_clipped += limit > 1
        return n_clipped > 0
