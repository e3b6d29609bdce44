"""Every column of a summary, for a few parameters at a time, in memory that stays in the cache."""

import numpy as np
from scipy.special import ndtri

from libc.math cimport NAN, fabs, fmax, fmin, frexp, isfinite, isnan, ldexp, sqrt
from libc.stdint cimport int64_t

from fastmc._core.diagnostics.series cimport Halves
from fastmc._core.memory cimport Arena
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

BATCH = 8  # parameters that share a cache line of the draws
FIELDS = [
    "mean", "sd", "q2.5", "q50", "q97.5", "mcse", "mcse_sd", "ess_bulk", "ess_tail", "r_hat", "n_carrying", "n_stuck"
]

cdef enum:
    MEAN, SD, LOW, MEDIAN, HIGH, MCSE, MCSE_SD, ESS_BULK, ESS_TAIL, R_HAT, N_CARRYING, N_STUCK


cdef double quantile(Py_ssize_t n, const double* ascending, double share) noexcept nogil:
    cdef Py_ssize_t below = <Py_ssize_t> (share * (n - 1))
    return ascending[below] + (ascending[min(below + 1, n - 1)] - ascending[below]) * (share * (n - 1) - below)


cdef void spread_scores(Py_ssize_t n, const double* ascending, const int64_t* places, const double* scores,
                        int64_t* ties, double* out) noexcept nogil:
    # Ties share their mean rank, so scores is indexed by the sum of their first and last positions.
    cdef Py_ssize_t k, j = 0, first, n_ties = 0
    out[places[0]] = scores[0]
    for k in range(1, n):
        out[places[k]], ties[n_ties] = scores[2 * k], k
        n_ties += ascending[k] == ascending[k - 1]
    while j < n_ties:
        first, j = ties[j] - 1, j + 1
        while j < n_ties and ties[j] == ties[j - 1] + 1:
            j += 1
        for k in range(first, ties[j - 1] + 1):
            out[places[k]] = scores[first + ties[j - 1]]


cdef void fold(Py_ssize_t n, const double* ascending, const int64_t* order, double* distances,
               int64_t* places) noexcept nogil:
    # Sorts the distances from the median by merging its two sides: outwards from it, and inwards from the ends.
    cdef double median = 0.5 * (ascending[(n - 1) // 2] + ascending[n // 2]), down, up
    cdef Py_ssize_t below = n // 2 - 1, above = n // 2, low = 0, high = n - 1, k, goes_down
    for k in range(n // 2):  # which side is nearer is a coin toss, so this is written to need no branch
        down, up = median - ascending[below], ascending[above] - median
        goes_down = down < up
        distances[k], places[k] = min(down, up), order[above + goes_down * (below - above)]
        below, above = below - goes_down, above + 1 - goes_down
        down, up = median - ascending[low], ascending[high] - median
        goes_down = down < up
        distances[n - 1 - k], places[n - 1 - k] = max(down, up), order[low + goes_down * (high - low)]
        low, high = low + 1 - goes_down, high - goes_down


cdef class Describer(Arena):
    cdef Py_ssize_t n_chains, n_draws, total, n  # n leaves out an odd chain's middle draw, which goes after the rest
    cdef Halves halves
    cdef double[:, ::1] series
    cdef double[::1] scores, ascending, values, distances, ones
    cdef int64_t[::1] order, places, ties
    cdef object keys

    def __init__(self, Py_ssize_t n_chains, Py_ssize_t n_draws):
        self.n_chains, self.n_draws, self.total = n_chains, n_draws, n_chains * n_draws
        self.n, self.halves = n_chains * (n_draws - n_draws % 2), Halves(2 * n_chains, n_draws // 2)
        self.scores, self.series = ndtri((np.arange(2 * self.n) / 2 + 5 / 8.0) / (self.n + 0.25)), None
        self.ascending, self.values, self.distances, self.ones = np.ones((4, self.total))
        self.order, self.places, self.ties = np.empty((3, self.n + 1), np.int64)
        self.keys = np.asarray(self.order)[:self.n].view(float)

    def describe(self, const double[:, :, :] draws, double[:, ::1] out):
        """Write a row of FIELDS for each parameter on the last axis. What cannot be told is left as it was."""
        cdef Py_ssize_t width = draws.shape[2], c, i, j, place, half = self.n_draws // 2
        if (draws.shape[0], draws.shape[1], len(out), out.shape[1]) != (self.n_chains, self.n_draws, width, 12):
            raise ValueError("The draws do not have the shape that was given.")
        if self.series is None or len(self.series) < width:
            self.series = np.empty((width, self.total + 8))
        cdef double* target = &self.series[0, 0]
        cdef Py_ssize_t stride = self.total + 8
        for c in range(self.n_chains):
            for i in range(self.n_draws):
                place = 2 * half * c + i
                if self.n_draws % 2 and i >= half:
                    place = self.n + c if i == half else place - 1
                for j in range(width):
                    target[j * stride + place] = draws[c, i, j]
        for j in range(width):
            self.describe_one(target + j * stride, &out[j, 0])

    cdef int sort(self, const double* x) except -1:
        # A plain sort is several times quicker than an argsort, so each value carries its place in its last bits.
        # That misorders only near neighbours, which an insertion sort then mends.
        cdef Py_ssize_t n = self.n, k, j, effort = 0
        cdef int64_t mask = (<int64_t> 1 << <int> (<object> n).bit_length()) - 1, place
        cdef int64_t* order = &self.order[0]
        cdef double* out = &self.ascending[0]
        for k in range(n):
            order[k] = (<const int64_t*> x)[k] & ~mask | k
        self.keys.sort()
        for k in range(n):
            place, j = order[k] & mask, k
            while j > 0 and out[j - 1] > x[place]:
                out[j], order[j], j, effort = out[j - 1], order[j - 1], j - 1, effort + 1
            out[j], order[j] = x[place], place
            if effort > 8 * n:
                np.asarray(self.order)[:n] = np.argsort(<const double[:n]> x)
                for j in range(n):
                    out[j] = x[order[j]]
                break
        return 0

    cdef int describe_one(self, double* x, double* out) except -1:
        cdef Py_ssize_t n = self.n, total = self.total, c, k, length = n // self.n_chains
        cdef double* values = &self.values[0]
        cdef double* ascending = &self.ascending[0]
        cdef const double* ones = &self.ones[0]
        cdef int exponent
        cdef bint is_ranked = self.n_draws >= 4 and isfinite(algebra.dot(total, x, ones))
        if is_ranked:
            self.sort(x)
        cdef double[::1] pooled = self.ascending if is_ranked and n == total else np.sort(<double[:total]> x)
        # Dividing by a power of two is exact, and keeps fourth powers in range at any scale.
        frexp(fmax(fabs(pooled[0]), fabs(pooled[total - 1])), &exponent)
        cdef double unit = ldexp(1, min(max(exponent - 1, -1000), 1000))
        cdef double[2] tails = [quantile(total, &pooled[0], 0.05), quantile(total, &pooled[0], 0.95)]
        for k, share in enumerate((0.025, 0.5, 0.975)):
            out[LOW + k] = NAN if isnan(pooled[total - 1]) else quantile(total, &pooled[0], share)
        if is_ranked:
            out[N_STUCK] = 0
            for c in range(self.n_chains):
                k = 1
                while k < length and x[c * length + k] == x[c * length]:
                    k += 1
                out[N_STUCK] += k == length
            self.check_ranks(x, tails, out)

        cdef double inverse = 1 / unit
        for k in range(total):
            x[k] *= inverse
        cdef double mean = algebra.dot(total, x, ones) / total
        for k in range(total):
            values[k] = (x[k] - mean) * (x[k] - mean)
        cdef double variance = algebra.dot(total, values, ones) / total
        out[MEAN], out[SD] = unit * mean, unit * sqrt(variance * total / (total - 1))
        if is_ranked and ascending[0] < ascending[n - 1]:
            algebra.add_scaled(total, values, -variance, ones, values)
            out[N_CARRYING] = total / (1 + algebra.dot(total, values, values) / total / variance ** 2)
            out[MCSE] = out[SD] / sqrt(self.halves.effective_size(x))
            variance = algebra.dot(total, values, values) / total / (4 * variance)
            out[MCSE_SD] = unit * sqrt(variance / self.halves.effective_size(values))
        return 0

    cdef int check_ranks(self, const double* x, const double* tails, double* out) except -1:
        cdef Py_ssize_t n = self.n, k, side
        cdef double* values = &self.values[0]
        cdef double limit
        spread_scores(n, &self.ascending[0], &self.order[0], &self.scores[0], &self.ties[0], values)
        if not self.ascending[0] < self.ascending[n - 1]:
            return 0
        out[ESS_BULK], out[ESS_TAIL] = self.halves.effective_size(values), NAN
        out[R_HAT] = self.halves.r_hat()
        fold(n, &self.ascending[0], &self.order[0], &self.distances[0], &self.places[0])
        spread_scores(n, &self.distances[0], &self.places[0], &self.scores[0], &self.ties[0], values)
        self.halves.take(values)
        out[R_HAT] = fmax(out[R_HAT], self.halves.r_hat())
        for side in range(2):
            limit = tails[side]
            for k in range(n):
                values[k] = 1.0 if x[k] <= limit else 0.0
            out[ESS_TAIL] = fmin(out[ESS_TAIL], self.halves.effective_size(values))
        return 0
