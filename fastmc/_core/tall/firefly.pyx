"""Firefly Monte Carlo for logistic regression, with Jaakkola and Jordan's bound."""

import numpy as np

cimport cython
from libc.math cimport exp, expm1, fabs, log, log1p
from libc.stdint cimport int64_t
from libc.string cimport memcpy
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport UNFINISHED
from fastmc._core.models.density cimport Density
from fastmc._core.random cimport exponential, uniform
from fastmc._core.tall.reader cimport BATCH, RowReader
from fastmc._core.tall.whitened cimport WalkKernel

cdef enum:
    DARK, BRIGHT, DIMMED  # a dimmed row was bright when this sweep began

ctypedef struct State:
    bint is_lit  # the flags have had their first draw
    int64_t n_bright


cdef inline double log_gap(double anchor, double move) noexcept nogil:
    # log(likelihood / bound) at anchor + move, for the bound that touches at anchor. y cancels.
    cdef double size = fabs(anchor), moved = fabs(anchor + move), small = exp(-size)
    cdef double curvature = -expm1(-size) / (4 * size * (1 + small)) if size > 1e-8 else 0.125
    cdef double gap = (moved - size) * (curvature * (moved + size) - 0.5) + log((1 + small) / (1 + exp(-moved)))
    return 0 if gap < 0 else gap


@cython.final
cdef class FireflyKernel(WalkKernel):
    """`collapsed` is the log of the prior times every row's bound, as a function of z."""

    cdef Density collapsed
    cdef RowReader reader
    cdef double flip_rate
    cdef State* state
    cdef unsigned char* flags
    cdef int64_t* bright
    cdef double* here  # z and the proposal, as steps from the expansion point
    cdef double* there
    cdef double* work

    def __init__(self, walk, rows, Density collapsed not None, double flip_rate):
        WalkKernel.__init__(self, *walk)
        self.stat_types |= {"bright_rows": np.int64}
        self.collapsed, self.reader, self.flip_rate = collapsed, RowReader(rows), flip_rate
        self.state, self.flags = <State*> self.reserve(sizeof(State)), <unsigned char*> self.reserve(rows.n_rows)
        self.bright = <int64_t*> self.reserve(rows.n_rows * sizeof(int64_t))
        self.here, self.there = self.doubles(self.width), self.doubles(self.width)
        self.work = self.doubles(collapsed.n_work)
        self.displace(self.z, self.here)

    cdef void fetch(self, Py_ssize_t count) noexcept nogil:
        self.reader.fetch(count, self.point, self.here, self.there)
        self.tally.rows_read += count

    cdef Py_ssize_t fetch_bright(self, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        cdef Py_ssize_t count = min(end - first, BATCH)
        memcpy(self.reader.chosen, self.bright + first, count * sizeof(int64_t))
        self.fetch(count)
        return count

    cdef double gap(self, Py_ssize_t k, int side) noexcept nogil:
        # A fetched row's odds of being bright are expm1 of this.
        return self.reader.weights[k] * log_gap(self.reader.eta[k], self.reader.moves[side][k])

    cdef void light(self, int64_t row) noexcept nogil:
        self.flags[row], self.bright[self.state.n_bright] = BRIGHT, row
        self.state.n_bright += 1

    cdef int step(self, bitgen_t* rng) except -1 nogil:
        if not self.state.is_lit:
            self.draw_all_flags(rng)
            return UNFINISHED
        self.flip_flags(rng)
        self.propose(rng)
        self.displace(self.proposal, self.there)
        cdef double log_ratio = self.collapsed.logp(self.proposal, NULL, self.work), old, new
        log_ratio -= self.collapsed.logp(self.z, NULL, self.work)
        cdef Py_ssize_t first = 0, k
        while first < self.state.n_bright:
            for k in range(self.fetch_bright(first, self.state.n_bright)):
                old, new = self.gap(k, 0), self.gap(k, 1)
                log_ratio += new - old + log(expm1(-new) / expm1(-old))
            first += BATCH
        cdef bint accepted = -log_ratio < exponential(rng)
        if accepted:
            memcpy(self.here, self.there, self.width * sizeof(double))
        return self.conclude(accepted)

    cdef void draw_all_flags(self, bitgen_t* rng) noexcept nogil:
        cdef Py_ssize_t first = 0, count, k
        while first < self.reader.rows.n_rows:
            count = min(self.reader.rows.n_rows - first, BATCH)
            for k in range(count):
                self.reader.chosen[k] = first + k
            self.fetch(count)
            for k in range(count):
                if exponential(rng) < self.gap(k, 0):
                    self.light(first + k)
            first += count
        self.state.is_lit = True
        self.tally.full_passes += 1

    cdef void flip_flags(self, bitgen_t* rng) noexcept nogil:
        # One Metropolis step for each flag: every bright row proposes to go dark, and a dark row proposes
        # to go bright with probability flip_rate.
        cdef Py_ssize_t were_bright = self.state.n_bright, first = 0, count, k
        cdef double rate = -log1p(-self.flip_rate), position = -1
        while first < were_bright:
            for k in range(self.fetch_bright(first, were_bright)):
                if uniform(rng) * expm1(self.gap(k, 0)) < self.flip_rate:
                    self.flags[self.bright[first + k]] = DIMMED
            first += BATCH
        while position < self.reader.rows.n_rows:
            count = 0
            while count < BATCH:
                position += 1 + <int64_t> min(exponential(rng) / rate, 1e18)  # a geometric skip
                if position >= self.reader.rows.n_rows:
                    break
                self.reader.chosen[count] = <int64_t> position
                count += self.flags[<int64_t> position] == DARK
            self.fetch(count)
            for k in range(count):
                if uniform(rng) * self.flip_rate < expm1(self.gap(k, 0)):
                    self.light(self.reader.chosen[k])
        count, self.state.n_bright = self.state.n_bright, 0
        for k in range(count):
            if self.flags[self.bright[k]] == DIMMED:
                self.flags[self.bright[k]] = DARK
            else:
                self.light(self.bright[k])

    cdef void record(self, void* draw, double* stats) noexcept nogil:
        stats[4] = self.state.n_bright
        WalkKernel.record(self, draw, stats)
