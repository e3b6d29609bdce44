"""The loops behind R-hat and effective sample size."""

import numpy as np

cimport cython
from libc.math cimport INFINITY, NAN, fmax, fmin, log10, sqrt
from libc.stdint cimport int64_t

from fastmc._core.memory cimport Arena, view
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

cdef enum:
    DIRECT_LAGS = 200  # beyond this an FFT is cheaper than one dot product per lag


def sort_rows(const double[:, ::1] values):
    """Each row in ascending order, and the places that its values came from.

    A plain sort is several times quicker than an argsort, so each value carries its place in its last bits. That
    misorders only near neighbours, which an insertion sort then mends.
    """
    cdef Py_ssize_t n = values.shape[1], row, k, j, effort
    cdef int64_t mask = (1 << (n - 1).bit_length()) - 1, place
    order = np.asarray(values).view(np.int64) & ~mask
    order |= np.arange(n)
    order.view(float).sort(axis=1)
    ascending = np.empty((len(values), n))
    cdef int64_t[:, ::1] places = order
    cdef double[:, ::1] out = ascending
    cdef double value
    for row, is_finite in enumerate(np.isfinite(values).all(axis=1)):
        k, effort = 0, 0 if is_finite else 8 * n
        while k < n and effort < 8 * n:
            place = places[row, k] & mask
            value, j = values[row, place], k
            while j > 0 and out[row, j - 1] > value:
                out[row, j], places[row, j] = out[row, j - 1], places[row, j - 1]
                j, effort = j - 1, effort + 1
            out[row, j], places[row, j], k = value, place, k + 1
        if k < n:
            order[row], ascending[row] = np.argsort(values[row]), np.sort(values[row])
    return ascending, order


cdef void spread_scores(Py_ssize_t n, const double* ascending, const int64_t* places, const double* scores,
                        double* out) noexcept nogil:
    # Ties share their mean rank, so scores is indexed by the sum of their first and last positions.
    cdef Py_ssize_t first = 0, last, k
    cdef bint is_tied
    for k in range(n):  # which tie is a coin toss, so there is no branch: first, where each run begins
        first = first if k > 0 and ascending[k] == ascending[k - 1] else k
        (<int64_t*> out)[n + k] = first
    last = n - 1
    for k in range(n - 1, -1, -1):
        is_tied = (<int64_t*> out)[n + min(k + 1, n - 1)] <= k
        last = k + is_tied * (last - k)
        out[places[k]] = scores[(<int64_t*> out)[n + k] + last]


cdef void fold(Py_ssize_t n, const double* ascending, const int64_t* order, double* distances,
               int64_t* places) noexcept nogil:
    # Sorts the distances from the median by merging its two sides: outwards from it, and inwards from the ends.
    cdef double median = 0.5 * (ascending[(n - 1) // 2] + ascending[n // 2]), down, up
    cdef Py_ssize_t below = n // 2 - 1, above = n // 2, low = 0, high = n - 1, k
    cdef bint goes_down
    for k in range(n // 2):
        down, up = median - ascending[below], ascending[above] - median
        goes_down = down < up
        distances[k], places[k] = min(down, up), order[above + goes_down * (below - above)]
        below, above = below - goes_down, above + 1 - goes_down
        down, up = median - ascending[low], ascending[high] - median
        goes_down = down < up
        distances[n - 1 - k], places[n - 1 - k] = max(down, up), order[low + goes_down * (high - low)]
        low, high = low + 1 - goes_down, high - goes_down


@cython.final
cdef class Halves(Arena):
    """One series at a time, as `chains` pieces of `n` draws."""

    cdef Py_ssize_t chains, n
    cdef double* centred
    cdef double* ones
    cdef double between, variance
    cdef const double[::1] known  # autocovariances, once an FFT has found them

    def __init__(self, Py_ssize_t chains, Py_ssize_t n):
        self.chains, self.n, self.centred, self.ones = chains, n, self.doubles(chains * n), self.copy_of(np.ones(n))

    cdef void take(self, const double* series) noexcept:
        # Centres each chain on its own mean, and finds the variance of those means by Welford's updates.
        cdef double mean, gap, grand_mean = 0, squares = 0
        cdef Py_ssize_t c, n = self.n
        for c in range(self.chains):
            mean = algebra.dot(n, series + c * n, self.ones) / n
            algebra.add_scaled(n, series + c * n, -mean, self.ones, self.centred + c * n)
            gap = mean - grand_mean
            grand_mean += gap / (c + 1)
            squares += gap * (mean - grand_mean)
        self.between, self.known = squares / (self.chains - 1), None
        self.variance = algebra.dot(self.chains * n, self.centred, self.centred) / (self.chains * n)

    cdef double r_hat(self) noexcept:
        return sqrt((self.between / self.variance + 1) * (self.n - 1) / self.n)

    cdef double correlation(self, Py_ssize_t lag) except? -1:
        cdef Py_ssize_t c, n = self.n
        cdef double total = 0
        if lag > DIRECT_LAGS and self.known is None:
            spectra = np.fft.rfft(view(self.centred, self.chains * n).reshape(-1, n), 1 << (2 * n - 1).bit_length())
            self.known = np.fft.irfft((np.abs(spectra) ** 2).sum(axis=0))
        if self.known is not None:
            total = self.known[lag]
        for c in range(self.chains if self.known is None else 0):
            total += algebra.dot(n - lag, self.centred + c * n, self.centred + c * n + lag)
        return 1 - (self.variance * n / (n - 1) - total / (self.chains * n)) / (self.variance + self.between)

    cdef double effective_size(self, const double* series) except? -1:
        # Geyer's: sums autocorrelations in pairs while the pairs stay positive, forcing them to decrease.
        self.take(series)
        if not self.variance + self.between > 0:
            return NAN
        cdef double even = 1, total = 0, smallest = 4, size = self.chains * self.n, pair = 1 + self.correlation(1)
        cdef Py_ssize_t lag = 2
        while lag < self.n - 2 and pair > 0:
            smallest = min(smallest, pair)
            total += smallest
            even = self.correlation(lag)
            pair = even + self.correlation(lag + 1)
            lag += 2
        if pair < 0:
            even = max(even, 0)
        return size / max(2 * total - 1 + even, 1 / log10(size))


def effective_sizes(const double[:, :, ::1] series):
    """Of (series, chain, draw) values."""
    cdef Halves halves = Halves(series.shape[1], series.shape[2])
    return np.array([halves.effective_size(&series[i, 0, 0]) for i in range(series.shape[0])])


def r_hats(const double[:, :, ::1] series):
    cdef Halves halves = Halves(series.shape[1], series.shape[2])
    ratios = np.empty(len(series))
    for i in range(series.shape[0]):
        halves.take(&series[i, 0, 0])
        ratios[i] = halves.r_hat()
    return ratios


def rank_checks(const double[:, :, ::1] series, const double[:, ::1] ascending, const int64_t[:, ::1] order,
                const double[::1] scores, const double[:, ::1] tails):
    """The bulk ESS, the tail ESS and R-hat, for an even number of chains. `tails` has two quantiles a row."""
    cdef Py_ssize_t n = ascending.shape[1], row, k, side
    cdef Halves halves = Halves(series.shape[1], series.shape[2])
    cdef double* values = halves.doubles(2 * n)
    cdef double* distances = halves.doubles(n)
    cdef int64_t* places = <int64_t*> halves.doubles(n)
    cdef const double* own
    cdef double limit
    results = np.full((3, len(series)), NAN)
    cdef double[:, ::1] out = results
    for row in range(series.shape[0]):
        if not -INFINITY < ascending[row, 0] <= ascending[row, n - 1] < INFINITY:
            continue
        spread_scores(n, &ascending[row, 0], &order[row, 0], &scores[0], values)
        out[0, row] = halves.effective_size(values)
        out[2, row] = halves.r_hat()
        fold(n, &ascending[row, 0], &order[row, 0], distances, places)
        spread_scores(n, distances, places, &scores[0], values)
        halves.take(values)
        out[2, row] = fmax(out[2, row], halves.r_hat())
        for side in range(2):
            own, limit = &series[row, 0, 0], tails[row, side]
            for k in range(n):
                values[k] = 1.0 if own[k] <= limit else 0.0
            out[1, row] = fmin(out[1, row], halves.effective_size(values))
    return results
