"""The loops behind R-hat and effective sample size."""

import numpy as np

from libc.math cimport INFINITY, NAN, fabs, log10
from libc.stdint cimport int64_t

from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

cdef enum:
    DIRECT_LAGS = 200  # beyond this an FFT is cheaper than one dot product per lag


cdef void spread_scores(Py_ssize_t n, const double* ascending, const int64_t* places, const double* scores,
                        double* out) noexcept nogil:
    # Ties share their mean rank, so scores is indexed by the sum of their first and last positions.
    cdef Py_ssize_t first = 0, last, k
    while first < n:
        last = first
        while last + 1 < n and ascending[last + 1] == ascending[first]:
            last += 1
        for k in range(first, last + 1):
            out[places[k]] = scores[first + last]
        first = last + 1


def normal_scores(const double[:, ::1] values, const int64_t[:, ::1] order, const double[::1] scores):
    """Each row sorted by `order`; and its scores by rank, and by rank of distance from its median."""
    cdef Py_ssize_t n = values.shape[1], row, k, below, above, nearer
    in_order, plain, folded = np.empty((3, values.shape[0], n))
    cdef double[:, ::1] in_order_view = in_order, plain_view = plain, folded_view = folded
    cdef double[::1] distances = np.empty(n)
    cdef double* ascending
    cdef int64_t[::1] places = np.empty(n, np.int64)
    cdef double median, down, up
    cdef bint go_down
    with nogil:
        for row in range(values.shape[0]):
            ascending = &in_order_view[row, 0]
            for k in range(n):
                ascending[k] = values[row, order[row, k]]
            spread_scores(n, ascending, &order[row, 0], &scores[0], &plain_view[row, 0])
            # Merging the two sides outwards from the median sorts the distances without a second sort.
            median = 0.5 * (ascending[(n - 1) // 2] + ascending[n // 2])
            below, above = n // 2 - 1, n // 2
            for k in range(n):
                # Which side is nearer is a coin toss, so this is written to need no branch.
                down = median - ascending[below] if below >= 0 else INFINITY
                up = ascending[above] - median if above < n else INFINITY
                go_down = (above == n) | (down < up)
                nearer = above + go_down * (below - above)
                distances[k], places[k] = fabs(ascending[nearer] - median), order[row, nearer]
                below -= go_down
                above += not go_down
            spread_scores(n, &distances[0], &places[0], &scores[0], &folded_view[row, 0])
    return in_order, plain, folded


cdef inline double autocovariance(const double* centred, Py_ssize_t chains, Py_ssize_t n, const double* known,
                                  Py_ssize_t lag) noexcept nogil:
    if known != NULL:
        return known[lag]
    cdef double total = 0
    cdef Py_ssize_t c
    for c in range(chains):
        total += algebra.dot(n - lag, centred + c * n, centred + c * n + lag)
    return total / (chains * n)


cdef double geyer_size(const double* centred, Py_ssize_t chains, Py_ssize_t n, double between,
                       const double* known) noexcept nogil:
    # Sums autocorrelations in pairs while the pairs stay positive, forcing them to decrease.
    cdef double variance = autocovariance(centred, chains, n, known, 0)
    cdef double within = variance * n / (n - 1), pooled = variance + between
    if not pooled > 0:
        return NAN
    cdef double even = 1, total = 0, smallest = 4, size = chains * n
    cdef double pair = 2 - (within - autocovariance(centred, chains, n, known, 1)) / pooled
    cdef Py_ssize_t lag = 2
    while lag < n - 2 and pair > 0:
        if known == NULL and lag > DIRECT_LAGS:
            return -1
        smallest = min(smallest, pair)
        total += smallest
        even = 1 - (within - autocovariance(centred, chains, n, known, lag)) / pooled
        pair = even + 1 - (within - autocovariance(centred, chains, n, known, lag + 1)) / pooled
        lag += 2
    if pair < 0:
        even = max(even, 0)
    return size / max(2 * total - 1 + even, 1 / log10(size))


cdef double centre(const double* series, Py_ssize_t chains, Py_ssize_t n, const double* ones,
                   double* centred) noexcept nogil:
    # Centres each chain on its own mean, and returns the variance of those means, by Welford's updates.
    cdef double mean, gap, grand_mean = 0, squares = 0
    cdef Py_ssize_t c
    for c in range(chains):
        mean = algebra.dot(n, series + c * n, ones) / n
        algebra.add_scaled(n, series + c * n, -mean, ones, centred + c * n)
        gap = mean - grand_mean
        grand_mean += gap / (c + 1)
        squares += gap * (mean - grand_mean)
    return squares / (chains - 1)


def r_hats(const double[:, :, ::1] series):
    """R-hat of each of the (series, chain, draw) values."""
    cdef Py_ssize_t chains = series.shape[1], n = series.shape[2], i
    cdef double[::1] ones = np.ones(n), centred = np.empty(chains * n), ratios = np.empty(series.shape[0])
    cdef double between
    with nogil:
        for i in range(series.shape[0]):
            between = centre(&series[i, 0, 0], chains, n, &ones[0], &centred[0])
            ratios[i] = between * chains * (n - 1) / algebra.dot(chains * n, &centred[0], &centred[0])
    return np.sqrt(np.asarray(ratios) + (n - 1) / <double> n)


def effective_sizes(const double[:, :, ::1] series, const double[:, ::1] autocovariances=None):
    """Effective sizes of (series, chain, draw) values.

    A series that needs many lags gets -1: call again with its autocovariances, averaged over chains.
    """
    cdef Py_ssize_t chains = series.shape[1], n = series.shape[2], i
    cdef double[::1] ones = np.ones(n), centred = np.empty(chains * n), sizes = np.empty(series.shape[0])
    cdef bint known = autocovariances is not None
    cdef double between
    with nogil:
        for i in range(series.shape[0]):
            between = centre(&series[i, 0, 0], chains, n, &ones[0], &centred[0])
            sizes[i] = geyer_size(&centred[0], chains, n, between, &autocovariances[i, 0] if known else NULL)
    return np.asarray(sizes)
