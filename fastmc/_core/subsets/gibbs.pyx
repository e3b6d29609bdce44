"""Single-flip Gibbs sampling (Gotovos, Hassani and Krause 2015), and swaps for sets of one size."""

import numpy as np

cimport cython
from libc.math cimport NAN
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport FINISHED, UNFINISHED, Kernel
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport uniform
from fastmc._core.subsets.loops cimport Loops
from fastmc._core.subsets.moves cimport any_below, try_swap
from fastmc._core.subsets.state cimport SetState

cdef const Loops* loops = <Loops*> vector_table("subsets.loops_vector")

cdef enum:
    WINDOW = 100  # warm-up draws between decisions on the steps a draw
    BATCH = 128  # the most steps in one call
    NANOSECONDS_PER_CALL = 10_000  # these two are by SetState.cost, not by a clock
    MAX_NANOSECONDS_PER_DRAW = 1_000_000

ctypedef struct Item:
    double gain  # it holds while `version` is the chain's
    int64_t version
    double chance_sum, visits

ctypedef struct Runs:  # of one indicator, over a window of draws
    uint8_t last, ones, changes

ctypedef struct Progress:
    int64_t iteration, steps_per_draw, steps_done, version
    int64_t n_steps, n_moves  # since the last record
    double value, size_sum, usual_size


@cython.final
cdef class GibbsKernel(Kernel):
    cdef readonly SetState state
    cdef bint swaps, adapts
    cdef int64_t warmup
    cdef Progress* progress
    cdef Item* items
    cdef double* odds
    cdef Runs* runs  # one for each item, and one for whether the set is larger than usual

    def __init__(self, SetState state not None, bint swaps, int64_t warmup, int64_t steps_per_draw, bint adapts):
        """state is at the start, where F is finite."""
        self.state, self.swaps, self.warmup, self.adapts = state, swaps, warmup, adapts
        self.width, self.draw_type = state.n, np.bool_
        self.stat_types = {"lp": float, "size": int, "acceptance_rate": float, "n_steps": int}
        self.progress = <Progress*> self.reserve(sizeof(Progress))
        self.progress.steps_per_draw, self.progress.version = steps_per_draw, 1
        self.items, self.odds = <Item*> self.reserve(state.n * sizeof(Item)), self.doubles(BATCH)
        self.runs = <Runs*> self.reserve((state.n + 1) * sizeof(Runs))
        self.pieces += state.pieces

    def inclusion(self):
        """Each item's mean conditional probability since warm-up; NaN for one that was never visited."""
        cdef Py_ssize_t i
        return np.array([
            self.items[i].chance_sum / self.items[i].visits if self.items[i].visits else NAN for i in range(self.width)
        ])

    cdef int64_t try_flips(self, Py_ssize_t count, bitgen_t* rng) except -1 nogil:
        # An item is in if its gain exceeds a logistic variate. That keeps exp and log out of the loop, where
        # each step waits for the last, and lets them run on whole vectors.
        cdef Py_ssize_t chosen[BATCH]
        cdef Py_ssize_t k, i
        cdef double* odds = self.odds
        cdef Item* item
        cdef int64_t version = self.progress.version, first_version = version
        cdef bint is_in
        for k in range(count):
            chosen[k], odds[k] = any_below(rng, self.width), uniform(rng)
        loops.logits(count, odds)
        for k in range(count):
            i = chosen[k]
            item = self.items + i
            if item.version != version:
                item.gain = self.state.gain(i)
                item.version = version
            is_in, odds[k] = item.gain > odds[k], item.gain
            if is_in != self.state.mask[i]:
                self.state.flip(i)
                version = self.progress.version = version + 1
        loops.sigmoids(count, odds)
        for k in range(count):
            self.items[chosen[k]].chance_sum += odds[k]
            self.items[chosen[k]].visits += 1
        return version - first_version

    cdef void adapt(self) noexcept nogil:
        # Triples the steps a draw if some indicator changed far less often than independent draws would.
        cdef Progress* progress = self.progress
        cdef Py_ssize_t i, size = self.state.size[0]
        cdef Runs* runs
        cdef uint8_t now
        cdef bint is_sticky = False, window_ends = progress.iteration % WINDOW == 0
        progress.size_sum += size
        for i in range(self.width + 1):
            runs = self.runs + i
            now = self.state.mask[i] if i < self.width else size > progress.usual_size
            runs[0] = Runs(now, runs.ones + now, runs.changes + (now != runs.last))
            if window_ends:
                is_sticky |= runs.changes < 0.65 * (2.0 * runs.ones * (WINDOW - runs.ones) / WINDOW) - 7
                runs.ones = runs.changes = 0
        if not window_ends:
            return
        progress.usual_size, progress.size_sum = progress.size_sum / WINDOW, 0
        cdef int64_t affordable = <int64_t> (MAX_NANOSECONDS_PER_DRAW / self.state.cost(size))
        if is_sticky and progress.iteration > WINDOW:  # the first window holds the way in from the start
            progress.steps_per_draw = max(progress.steps_per_draw, min(3 * progress.steps_per_draw, affordable))

    cdef int step(self, bitgen_t* rng) except -1 nogil:
        cdef Progress* progress = self.progress
        cdef int64_t _, i, moves = 0, count = 1 + <int64_t> (NANOSECONDS_PER_CALL / self.state.cost(self.state.size[0]))
        count = min(count, <int64_t> BATCH, progress.steps_per_draw - progress.steps_done)
        if self.swaps:
            for _ in range(count):
                moves += try_swap(self.state, 1, rng)
        else:
            moves = self.try_flips(count, rng)
        progress.n_moves += moves
        progress.n_steps += count
        progress.steps_done += count
        if progress.steps_done < progress.steps_per_draw:
            return UNFINISHED
        progress.value = self.state.value()
        progress.steps_done = 0
        progress.iteration += 1
        if progress.iteration < self.warmup and self.adapts:
            self.adapt()
        elif progress.iteration == self.warmup:
            for i in range(self.width):
                self.items[i].chance_sum = self.items[i].visits = 0
        return FINISHED

    cdef void record(self, void* draw, double* stats) noexcept nogil:
        cdef Progress* progress = self.progress
        memcpy(draw, self.state.mask, self.width)
        stats[0], stats[1] = progress.value, self.state.size[0]
        stats[2], stats[3] = progress.n_moves / <double> progress.n_steps, progress.n_steps
        progress.n_moves = progress.n_steps = 0
