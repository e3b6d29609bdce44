"""The loops behind R-hat and effective sample size."""

import numpy as np

from libc.math cimport NAN, fabs, log10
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
    """Each row's scores by rank, and by rank of distance from its median. `order` sorts the rows."""
    cdef Py_ssize_t n = values.shape[1], row, k, below, above
    plain, folded = np.empty((2, values.shape[0], n))
    cdef double[:, ::1] plain_view = plain, folded_view = folded
    cdef double[::1] ascending = np.empty(n), distances = np.empty(n)
    cdef int64_t[::1] places = np.empty(n, np.int64)
    cdef double median
    cdef bint go_down
    with nogil:
        for row in range(values.shape[0]):
            for k in range(n):
                ascending[k] = values[row, order[row, k]]
            spread_scores(n, &ascending[0], &order[row, 0], &scores[0], &plain_view[row, 0])
            # Merging the two sides outwards from the median sorts the distances without a second sort.
            median = 0.5 * (ascending[(n - 1) // 2] + ascending[n // 2])
            below, above = n // 2 - 1, n // 2
            for k in range(n):
                go_down = above == n or (
                    below >= 0 and median - ascending[below] < ascending[above] - median
                )
                distances[k] = fabs(ascending[below if go_down else above] - median)
                places[k] = order[row, below if go_down else above]
                below -= go_down
                above += not go_down
            spread_scores(n, &distances[0], &places[0], &scores[0], &folded_view[row, 0])
    return plain, folded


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


def effective_sizes(const double[:, :, ::1] centred, const double[::1] between,
                    const double[:, ::1] autocovariances=None):
    """Effective sizes of (series, chain, draw) values, each chain centred on its own mean.

    `between` is the variance of the chain means. A series that needs many lags gets -1: call again
    with its autocovariances, averaged over chains.
    """
    sizes = np.empty(centred.shape[0])
    cdef double[::1] view = sizes
    cdef bint known = autocovariances is not None
    cdef Py_ssize_t i
    with nogil:
        for i in range(centred.shape[0]):
            view[i] = geyer_size(
                &centred[i, 0, 0], centred.shape[1], centred.shape[2], between[i],
                &autocovariances[i, 0] if known else NULL,
            )
    return sizes
