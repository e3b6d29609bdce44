"""The terms of a GLM's log density that read no predictors: the prior and the dispersion."""

import numpy as np

from libc.math cimport M_PI, exp, log, log1p

from fastmc._core.models.glm cimport GAMMA, GAUSSIAN, NEGATIVE_BINOMIAL, GLMVector
from fastmc._core.platform cimport vector_table

ctypedef double Real

include "fastmc/_core/models/stirling.pxi"

cdef const GLMVector* vector = <GLMVector*> vector_table("models.glm_vector")
cdef double HALF_LOG_2PI = 0.5 * log(2 * M_PI)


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
        self.dim, self.has_gradient = kind >= NEGATIVE_BINOMIAL, True

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        if self.dim == 0:
            return self.constant
        cdef double t = x[0], shape = exp(t), value = 0, slope = 0, error_slope, shifted_slope, y, ratio
        cdef double error = stirling_error(shape, &error_slope)
        cdef Py_ssize_t k
        if self.kind == GAUSSIAN:
            value, slope = -self.total_weight * (t + HALF_LOG_2PI), -self.total_weight
        elif self.kind == GAMMA:
            value = self.total_weight * (0.5 * t - HALF_LOG_2PI - error) + (shape - 1) * self.log_y_sum
            slope = self.total_weight * (0.5 - shape * error_slope) + shape * self.log_y_sum
        else:  # the sum of log Gamma(y + shape) - log Gamma(shape) - y log(shape)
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


cdef double extra_log_prior(int kind, double scale, double t, double* slope) noexcept nogil:
    cdef double ratio
    if kind == NEGATIVE_BINOMIAL:  # 1 / sqrt(shape) is half-normal with sd `scale`
        ratio = exp(-t) / (scale * scale)
        slope[0] = 0.5 * (ratio - 1)
        return -0.5 * (ratio + t) - HALF_LOG_2PI - log(scale)
    ratio = exp(t) / scale  # exponential with mean `scale`
    slope[0] = 1 - ratio
    return t - ratio - log(scale)


cdef class GLMPrior(Density):
    def __init__(self, int kind, mean, sd, first_row, double extra_scale):
        self.kind, self.n_coefficients, self.extra_scale = kind, len(mean), extra_scale
        self.mean, self.inverse_sd = self.copy_of(mean), self.copy_of(1 / sd)
        self.first_row = self.copy_of(first_row)
        self.constant = -np.log(sd).sum() - len(mean) * HALF_LOG_2PI
        self.dim, self.has_gradient = len(mean) + (kind >= NEGATIVE_BINOMIAL), True

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        cdef Py_ssize_t j, p = self.n_coefficients
        cdef double first = -self.mean[0], z, slope
        for j in range(p):
            first += self.first_row[j] * x[j]
        first *= self.inverse_sd[0]
        cdef double squares = first * first
        for j in range(p):
            z = (x[j] - self.mean[j]) * self.inverse_sd[j] if j else 0
            squares += z * z
            if grad != NULL:
                grad[j] = -z * self.inverse_sd[j] - first * self.inverse_sd[0] * self.first_row[j]
        if self.dim == p:
            return self.constant - 0.5 * squares
        z = extra_log_prior(self.kind, self.extra_scale, x[p], &slope)
        if grad != NULL:
            grad[p] = slope
        return self.constant - 0.5 * squares + z
