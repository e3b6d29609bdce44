"""How much of each GLM row's gradient a second-order expansion leaves out."""

import numpy as np

from libc.math cimport fabs

from fastmc._core.models.glm cimport Family, GLMVector
from fastmc._core.platform cimport vector_table

cdef const GLMVector* vector = <GLMVector*> vector_table("models.glm_vector")

cdef enum:
    CHUNK = 64


def remainders(int kind, double log_extra, const double[::1] eta, const double[::1] y, const double[::1] reach):
    """For each row, unweighted: the slope, the curvature, and the slope's greater remainder at eta +- reach."""
    results = np.zeros((3, eta.shape[0]))
    cdef double[:, ::1] out = results
    cdef Family family = Family(kind, log_extra)
    cdef double[CHUNK] at, response, slopes, curvatures, moved_slopes
    cdef double unused = 0, sign
    cdef Py_ssize_t first = 0, count, k, i, side
    with nogil:
        while first < eta.shape[0]:
            count = min(CHUNK, eta.shape[0] - first)
            for k in range(CHUNK):
                i = first + min(k, count - 1)
                at[k], response[k] = eta[i], y[i]
            vector.terms(&family, CHUNK, at, response, NULL, NULL, slopes, curvatures, &unused)
            for side in range(2):
                sign = 2 * side - 1
                for k in range(count):
                    at[k] = eta[first + k] + sign * reach[first + k]
                vector.terms(&family, CHUNK, at, response, NULL, NULL, moved_slopes, NULL, &unused)
                for k in range(count):
                    i = first + k
                    out[0, i], out[1, i] = slopes[k], curvatures[k]
                    out[2, i] = max(out[2, i], fabs(moved_slopes[k] - slopes[k] + sign * reach[i] * curvatures[k]))
            first += CHUNK
    return results
