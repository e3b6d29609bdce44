"""Zhang and Stephens's (2009) fit of the generalised Pareto distribution, for many tails at once."""

from libc.math cimport INFINITY, exp, fmax, log, log10, log1p, sqrt

import numpy as np


cdef void fit_tail(const double* x, Py_ssize_t n, Py_ssize_t n_grid, double* work, double* fit) noexcept nogil:
    """x is ascending, with a positive lower quartile. Writes the shape and the scale to `fit`."""
    cdef double* b = work
    cdef double* product = work + n_grid
    cdef double* profile = work + 2 * n_grid
    cdef double quartile = x[(n + 2) // 4 - 1], best = -INFINITY, total = 0, mean_b = 0, shape, weight, value
    cdef Py_ssize_t i, j, first = 0
    # One logarithm serves as many factors as can be multiplied without overflow.
    cdef Py_ssize_t run = <Py_ssize_t>fmax(1, 290 / log10(fmax(20.0 * n_grid, n_grid * x[n - 1] / quartile)))

    for j in range(n_grid):
        b[j] = 1 / x[n - 1] + (1 - sqrt(n_grid / (j + 0.5))) / (3 * quartile)
        profile[j] = 0
    while first < n:
        for j in range(n_grid):
            product[j] = 1
        for i in range(first, min(first + run, n)):
            value = x[i]
            for j in range(n_grid):
                product[j] *= 1 - b[j] * value
        for j in range(n_grid):
            profile[j] += log(product[j])
        first += run
    for j in range(n_grid):
        shape = profile[j] / n
        profile[j] = n * (log(-b[j] / shape) - shape - 1) if shape != 0 else -INFINITY
        best = fmax(best, profile[j])
    for j in range(n_grid):
        weight = exp(profile[j] - best)
        total += weight
        mean_b += weight * b[j]
    mean_b /= total
    shape = 0
    for i in range(n):
        shape += log1p(-mean_b * x[i])
    fit[0] = shape / n
    fit[1] = -fit[0] / mean_b


def fit_tails(const double[:, ::1] exceedances):
    """The shape and scale for each ascending row, as two columns."""
    cdef Py_ssize_t row, n = exceedances.shape[1], n_grid = 30 + <Py_ssize_t>sqrt(n)
    cdef double[::1] work = np.empty(3 * n_grid)
    result = np.empty((exceedances.shape[0], 2))
    cdef double[:, ::1] fits = result
    with nogil:
        for row in range(exceedances.shape[0]):
            fit_tail(&exceedances[row, 0], n, n_grid, &work[0], &fits[row, 0])
    return result
