"""Expectation propagation's site update for the rows of a GLM."""

import numpy as np

from libc.math cimport exp, fmax

from fastmc._core.models.glm cimport Family, GLMVector
from fastmc._core.platform cimport vector_table

cdef const GLMVector* vector = <GLMVector*> vector_table("models.glm_vector")

cdef enum:
    CHUNK = 64  # rows at a time; a multiple of every vector width


cdef class Sites:
    """Row i's likelihood is stood in for by exp(slope[i] t - precision[i] t^2 / 2), t being eta less its mean."""

    cdef int kind
    cdef const double[::1] y, weights

    def __init__(self, int kind, y, weights):
        self.kind, self.y, self.weights = kind, y, weights

    cdef void terms(self, double log_extra, Py_ssize_t first, Py_ssize_t n, const double* eta, const double* sd,
                    double node, double* values, double* slopes, double* curvatures) noexcept nogil:
        # Of rows first to first + n, at eta + node * sd. Padding repeats the last row.
        cdef Family family = Family(self.kind, log_extra)
        cdef double[CHUNK] at, y, weights
        cdef double unused = 0
        cdef Py_ssize_t k, i
        for k in range(CHUNK):
            i = first + min(k, n - 1)
            at[k], y[k] = eta[i] + node * sd[i], self.y[i]
            weights[k] = 1 if self.weights is None else self.weights[i]
        vector.terms(&family, CHUNK, at, y, weights, values, slopes, curvatures, &unused)

    def taylor(self, double log_extra, const double[::1] eta, double[::1] slope, double[::1] precision):
        """Set the sites to the likelihood's second-order expansion at eta."""
        cdef double[CHUNK] slopes, curvatures
        cdef Py_ssize_t first = 0, k, n
        with nogil:
            while first < eta.shape[0]:
                n = min(CHUNK, eta.shape[0] - first)
                self.terms(log_extra, first, n, &eta[0], &eta[0], 0, NULL, slopes, curvatures)
                for k in range(n):
                    slope[first + k], precision[first + k] = slopes[k], curvatures[k]
                first += CHUNK

    def match(self, Py_ssize_t start, Py_ssize_t stop, double log_extra, const double[::1] eta,
              const double[::1] sd, double[::1] slope, double[::1] precision, const double[::1] nodes,
              const double[::1] log_node_weights, double damping):
        """Move these rows' sites towards those that match the mean and variance of their tilted distributions.

        The quadrature is over the marginal N(eta, sd^2), times likelihood over site, and not over the cavity:
        a row that alone fixes a coefficient has a cavity far wider than its tilted distribution.
        """
        cdef double[:, ::1] logs = np.empty((nodes.shape[0], CHUNK))
        cdef double[CHUNK] unused
        cdef Py_ssize_t i, k, q, n
        cdef double t, best, weight, total, mean, variance
        with nogil:
            while start < stop:
                n = min(CHUNK, stop - start)
                for q in range(nodes.shape[0]):
                    self.terms(log_extra, start, n, &eta[0], &sd[0], nodes[q], &logs[q, 0], unused, NULL)
                for k in range(n):
                    i = start + k
                    if sd[i] < 1e-6:  # the Taylor site is exact to rounding
                        continue
                    best = -1e308
                    for q in range(nodes.shape[0]):
                        t = nodes[q] * sd[i]
                        logs[q, k] += log_node_weights[q] - t * (slope[i] - 0.5 * precision[i] * t)
                        best = fmax(best, logs[q, k])
                    total = mean = variance = 0
                    for q in range(nodes.shape[0]):
                        weight = exp(logs[q, k] - best)
                        total += weight
                        mean += weight * nodes[q]
                        variance += weight * nodes[q] * nodes[q]
                    mean /= total
                    variance = fmax(variance / total - mean * mean, 0.01)  # the nodes resolve nothing narrower
                    slope[i] += damping * mean / (variance * sd[i])
                    precision[i] = fmax(0, precision[i] + damping * (1 / variance - 1) / (sd[i] * sd[i]))
                start += CHUNK
