"""The loops behind R-hat and effective sample size."""

import numpy as np

cimport cython
from libc.math cimport NAN, log10, sqrt

from fastmc._core.memory cimport view
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

cdef enum:
    DIRECT_LAGS = 200  # beyond this an FFT is cheaper than one dot product per lag


@cython.final
cdef class Halves(Arena):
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
