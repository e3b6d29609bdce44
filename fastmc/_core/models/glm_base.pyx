"""The terms of a GLM's log density that read no predictors: the prior and the dispersion."""

import numpy as np

from libc.math cimport M_PI, exp, fabs, log, log1p

from fastmc._core.models.glm cimport (
    GAMMA, GAUSSIAN, LOGISTIC, NEGATIVE_BINOMIAL, POISSON, PROBIT, GLMVector, has_own_parameter,
)
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

ctypedef double Real

include "fastmc/_core/models/stirling.pxi"

cdef const GLMVector* vector = <GLMVector*> vector_table("models.glm_vector")
cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")
cdef double HALF_LOG_2PI = 0.5 * log(2 * M_PI)

KERNELS = {
    "logistic": LOGISTIC, "probit": PROBIT, "poisson": POISSON, "negative_binomial": NEGATIVE_BINOMIAL,
    "gamma": GAMMA, "gaussian": GAUSSIAN,
}


cdef double stirling_error(double x, double* slope) noexcept nogil:
    # stirling_series at any positive x, by Gamma's recurrence.
    cdef double value = 0, steps_slope = 0, ratio
    while x < STIRLING_FROM:
        ratio = log1p(1 / x)
        value += (x + 0.5) * ratio - 1
        steps_slope += ratio - (x + 0.5) / (x * (x + 1))
        x += 1
    value += stirling_series(1 / x, slope)
    slope[0] += steps_slope
    return value


cdef class Dispersion(Density):
    def __init__(self, int kind, double constant, double total_weight, double log_y_sum=0, counts=(),
                 count_weights=()):
        self.kind, self.constant = kind, constant
        self.total_weight, self.log_y_sum = total_weight, log_y_sum
        self.n_counts = len(counts)
        self.n_large = np.count_nonzero(np.greater_equal(counts, STIRLING_FROM)) // vector.lanes * vector.lanes
        self.counts, self.count_weights = self.copy_of(counts), self.copy_of(count_weights)
        self.dim, self.has_gradient = has_own_parameter(kind), True

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        if self.dim == 0:
            return self.constant
        cdef double t = x[0], shape = exp(t), value = 0, slope = 0, error_slope, shifted_slope, y, ratio, error
        cdef Py_ssize_t k
        if self.kind == GAUSSIAN:
            value, slope = -self.total_weight * (t + HALF_LOG_2PI), -self.total_weight
        elif self.kind == GAMMA:
            value = slope = shape * self.log_y_sum
            for k in range(self.n_counts):
                y = shape * self.counts[k]
                value += self.count_weights[k] * (0.5 * log(y) - HALF_LOG_2PI - stirling_error(y, &error_slope))
                slope += self.count_weights[k] * (0.5 - y * error_slope)
        elif self.kind == NEGATIVE_BINOMIAL:  # the sum of log Gamma(y + shape) - log Gamma(shape) - y log(shape)
            error = stirling_error(shape, &error_slope)
            k = self.n_counts - self.n_large
            value = vector.count_terms(
                self.n_large, self.counts + k, self.count_weights + k, shape, error, error_slope, &slope
            )
            for k in range(self.n_counts - self.n_large):
                y = self.counts[k]
                ratio = log1p(y / shape)
                value += self.count_weights[k] * (
                    (y + shape - 0.5) * ratio - y + stirling_error(y + shape, &shifted_slope) - error
                )
                slope += self.count_weights[k] * (
                    shape * (ratio + shifted_slope - error_slope) - y + 0.5 * y / (y + shape)
                )
        if grad != NULL:
            grad[0] = slope
        return self.constant + value


cdef ScalePrior as_scale_prior(scale) except *:
    return ScalePrior(scale.scale, scale.power, scale.order)


cdef double scale_log_prior(ScalePrior prior, double t, double* slope) noexcept nogil:
    cdef double ratio = exp(prior.power * t) / prior.scale, fall = ratio if prior.order == 1 else ratio * ratio
    cdef double constant = log(fabs(prior.power) * prior.order / prior.scale) - (prior.order - 1) * HALF_LOG_2PI
    slope[0] = prior.power * (1 - fall)
    return constant + prior.power * t - fall / prior.order


cdef class GLMPrior(Density):
    def __init__(self, mean, sd, first_row, scales, sizes):
        """sizes has each grouping's number of levels."""
        self.n_coefficients, self.n_scales, self.n_groupings = len(mean), len(scales), len(sizes)
        self.mean, self.inverse_sd = self.copy_of(mean), self.copy_of(1 / sd)
        self.first_row = self.copy_of(first_row)
        self.scales = <ScalePrior*> self.reserve(len(scales) * sizeof(ScalePrior))
        for k, scale in enumerate(scales):
            self.scales[k] = as_scale_prior(scale)
        self.edges = np.cumsum([len(mean) + len(scales), *sizes], dtype=np.int64)
        self.constant = -np.log(sd).sum() - (len(mean) + sum(sizes)) * HALF_LOG_2PI
        self.dim, self.has_gradient = self.edges[self.n_groupings], True

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        cdef Py_ssize_t j, p = self.n_coefficients
        cdef double first = -self.mean[0], z
        for j in range(p):
            first += self.first_row[j] * x[j]
        first *= self.inverse_sd[0]
        cdef double squares = first * first
        for j in range(p):
            z = (x[j] - self.mean[j]) * self.inverse_sd[j] if j else 0
            squares += z * z
            if grad != NULL:
                grad[j] = -z * self.inverse_sd[j] - first * self.inverse_sd[0] * self.first_row[j]
        return self.constant - 0.5 * squares + self.scales_and_effects(x, grad)

    cdef double scales_and_effects(self, const double* x, double* grad) noexcept nogil:
        cdef Py_ssize_t k, j, first, size, at
        cdef double value = 0, slope, precision, squares
        for k in range(self.n_scales):
            value += scale_log_prior(self.scales[k], x[self.n_coefficients + k], &slope)
            if grad != NULL:
                grad[self.n_coefficients + k] = slope
        for k in range(self.n_groupings):
            first, size, at = self.edges[k], self.edges[k + 1] - self.edges[k], self.edges[0] - self.n_groupings + k
            precision = exp(-2 * x[at])
            squares = precision * algebra.dot(size, x + first, x + first)
            value -= size * x[at] + 0.5 * squares
            if grad != NULL:
                grad[at] += squares - size
                for j in range(first, first + size):
                    grad[j] = -precision * x[j]
        return value
