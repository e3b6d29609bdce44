"""Zhang and Stephens's (2009) fit of the generalised Pareto distribution, for many tails at once."""

from libc.math cimport INFINITY, exp, expm1, fmax, fmin, log, log10, log1p, sqrt
from libc.stdint cimport int64_t

import numpy as np

cdef double FLAT = 1e-8  # a tail that spans less than this share of the largest weight is rounding error
cdef double PRIOR_DRAWS = 10, PRIOR_K = 0.5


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


cdef double smooth_tail(double* tail, Py_ssize_t n, double* work) noexcept nogil:
    # tail[0] is the cutoff, and n ascending weights follow it, the last of which is 1.
    cdef double[2] fit
    cdef Py_ssize_t i
    for i in range(n):
        work[i] = tail[i + 1] - tail[0]
    if work[n - 1] < FLAT:
        return -INFINITY
    if work[(n + 2) // 4 - 1] <= 1e-290:
        return INFINITY
    fit_tail(work, n, 30 + <Py_ssize_t>sqrt(n), work + n, fit)
    cdef double k = (n * fit[0] + PRIOR_DRAWS * PRIOR_K) / (n + PRIOR_DRAWS)
    for i in range(n):
        tail[i + 1] = fmin(tail[0] + expm1(-k * log1p(-(i + 0.5) / n)) * fit[1] / k, 1)
    return k


def smooth_tails(double[:, ::1] ascending, const int64_t[::1] lengths):
    """Replace the last lengths[i] weights of row i by fitted quantiles, and return each row's k. Zero fits none."""
    cdef Py_ssize_t row, width = ascending.shape[1]
    cdef double[::1] work = np.empty(4 * width + 90)
    result = np.empty(ascending.shape[0])
    cdef double[::1] k = result
    with nogil:
        for row in range(ascending.shape[0]):
            if lengths[row]:
                k[row] = smooth_tail(&ascending[row, width - 1 - lengths[row]], lengths[row], &work[0])
            else:
                k[row] = -INFINITY if ascending[row, 0] > 1 - FLAT else INFINITY
    return result
