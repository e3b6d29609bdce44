"""Greedy choice of quadrature nodes among the points of a Covariance, given their kernel means.

Each function calls `tick` after every step.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport sqrt

from fastmc._core.memory cimport Arena
from fastmc._core.platform cimport vector_table
from fastmc._core.quadrature.covariance cimport ROW_PADDING, Covariance
from fastmc._core.quadrature.loops cimport Pivot, QuadratureLoops

cdef const QuadratureLoops* loops = <QuadratureLoops*> vector_table("quadrature.loops_vector")

cdef double JITTER = 1e-10
cdef double LEAST_VARIANCE = 1e-9  # any closer to the jitter, and rounding would choose the nodes


cdef double* padded(Arena arena, Covariance covariance, values, double filler) except NULL:
    """One value for each candidate, and then the filler."""
    array = np.full(covariance.size + ROW_PADDING, filler)
    array[:covariance.size] = values
    return arena.copy_of(array)


def frank_wolfe(Covariance covariance, kernel_means, Py_ssize_t n, bint line_search, tick):
    """The candidate chosen at each of n steps, which may repeat, and the weight that the step ends with."""
    cdef Arena arena = Arena()
    cdef double* means = padded(arena, covariance, kernel_means, -np.inf)
    cdef double* witness = padded(arena, covariance, kernel_means, -np.inf)
    cdef double* fitted = padded(arena, covariance, 0.0, 0.0)  # the rule's own kernel mean
    cdef double* row = padded(arena, covariance, 0.0, 0.0)
    cdef Py_ssize_t[::1] chosen = np.empty(n, np.intp)
    cdef double[::1] weights = np.zeros(n)
    cdef double squared_norm = 0, overlap = 0  # w'Kw and w'z
    cdef double step, curvature
    cdef Py_ssize_t t, i, best
    for t in range(n):
        with nogil:
            best = loops.argmax(covariance.size, witness)
            step = 1.0 / (t + 1)
            if line_search and t > 0:
                curvature = squared_norm - 2 * fitted[best] + 1
                step = min(max((squared_norm - overlap + witness[best]) / curvature, 0), 1) if curvature > 0 else 0
            squared_norm = (1 - step) * ((1 - step) * squared_norm + 2 * step * fitted[best]) + step * step
            overlap += step * (means[best] - overlap)
            for i in range(t):
                weights[i] *= 1 - step
            chosen[t], weights[t] = best, step
            covariance.row(covariance.points + best * covariance.dim, 0, covariance.size, row)
            loops.blend(covariance.size, step, row, means, fitted, witness)
        tick()
        PyErr_CheckSignals()
    return np.asarray(chosen), np.asarray(weights)


def sequential(Covariance covariance, const double[:, :] trends, kernel_means, Py_ssize_t n, tick):
    """Up to n distinct candidates, each the one that most lowers the variance of Bayesian quadrature.

    The covariance is the kernel's plus T T', for the `trends` T, whose means are zero. It stops early once the chosen
    candidates determine all the others to within rounding.
    """
    cdef Arena arena = Arena()
    cdef double* residuals = padded(arena, covariance, kernel_means, 0.0)
    diagonal = 1 + np.einsum("ij,ij->i", trends, trends)
    cdef double* variances = padded(arena, covariance, diagonal, 0.0)
    cdef double* gains = padded(arena, covariance, np.square(kernel_means) / diagonal + 1e-300, 0.0)
    cdef Py_ssize_t n_trends = trends.shape[1], rows = n_trends + n
    cdef double* column = arena.doubles(rows)
    # Every entry is written before it is read, so clearing this, the one large array, would be wasted.
    cdef double[::1] storage = np.empty((covariance.size + ROW_PADDING) * rows + 8)
    cdef double* factor = &storage[0] + (64 - <size_t> &storage[0] % 64) // sizeof(double)
    cdef Py_ssize_t[::1] chosen = np.empty(n, np.intp)
    cdef Pivot pivot = Pivot(n_trends, rows, column, 1, 0, JITTER, LEAST_VARIANCE)
    cdef Py_ssize_t i, best, place
    # The trends are the factor's first rows. Conditioning subtracts those, so a minus in `column` adds them.
    for best in range((covariance.size + loops.group - 1) // loops.group * loops.group):
        place = best % loops.group
        for i in range(n_trends):
            factor[(best - place) * rows + i * loops.group + place] = trends[best, i] if best < covariance.size else 0
    while pivot.rank < rows:
        with nogil:
            best = loops.argmax(covariance.size, gains)
            if not gains[best] > 0:
                break
            place = best % loops.group
            for i in range(pivot.rank):
                column[i] = factor[(best - place) * rows + i * loops.group + place] * (1 if i >= n_trends else -1)
            pivot.root = sqrt(variances[best] + JITTER)
            pivot.coefficient = residuals[best] / pivot.root
            variances[best] = 0  # so that it is never chosen again
            covariance.row(covariance.points + best * covariance.dim, 0, covariance.size, gains)
            loops.condition(covariance.size, &pivot, factor, residuals, variances, gains)
            chosen[pivot.rank - n_trends] = best
            pivot.rank += 1
        tick()
        PyErr_CheckSignals()
    return np.asarray(chosen)[:pivot.rank - n_trends]
