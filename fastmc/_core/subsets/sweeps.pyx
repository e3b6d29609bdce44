"""Loops over particles: drawing the first ones, and moving each by single items."""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy
from numpy.random cimport bitgen_t

from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport stream_of, uniform
from fastmc._core.subsets.loops cimport MAX_LANES, Loops
from fastmc._core.subsets.moves cimport any_below, try_swap
from fastmc._core.subsets.state cimport Scan, SetState, count_members, list_members

cdef const Loops* loops = <Loops*> vector_table("subsets.loops_vector")


def draw_sets(const int64_t[::1] sizes, uint8_t[:, ::1] masks, generator):
    """Fill each row with a uniformly random set of the given size."""
    cdef bitgen_t* rng = stream_of(generator)
    cdef Py_ssize_t row, i, wanted, n = masks.shape[1]
    with nogil:
        for row in range(masks.shape[0]):
            wanted = sizes[row]
            for i in range(n):
                masks[row, i] = any_below(rng, n - i) < wanted
                wanted -= masks[row, i]


def sweep(SetState state not None, uint8_t[:, ::1] masks, double[::1] values, int64_t[::1] sizes,
          const double[::1] log_start, double beta, bint swaps, generator):
    """Update every item of every particle, or try as many swaps, under start^(1 - beta) exp(beta F)."""
    cdef bitgen_t* rng = stream_of(generator)
    cdef Py_ssize_t row, i, decided = 0, count = masks.shape[0], n = state.n
    cdef double[::1] steps = np.zeros(n + 1), bars = np.zeros(n + MAX_LANES), new_values = np.empty(count)
    cdef uint8_t[:, ::1] moved = np.array(masks)
    cdef Scan rule = Scan(beta, &steps[0], &bars[0])
    cdef bint lacks_values = False
    with nogil:
        for i in range(n):
            steps[i] = (1 - beta) * (log_start[i + 1] - log_start[i])
        for row in range(count):
            if not swaps:
                for i in range(n):
                    bars[i] = uniform(rng)
                loops.logits(n, &bars[0])
                decided = state.scan(&rule, &moved[row, 0])
            if decided == n:
                lacks_values = True
            else:
                new_values[row] = finish(state, &rule, decided, &moved[row, 0], swaps, rng)
        if lacks_values:
            state.evaluate(&moved[0, 0], count, &new_values[0])
        for row in range(count):
            if new_values[row] > -INFINITY:  # or else rounding has put a nearly singular set over the edge
                memcpy(&masks[row, 0], &moved[row, 0], n)
                values[row], sizes[row] = new_values[row], count_members(&moved[row, 0], n)


cdef double finish(SetState state, const Scan* rule, Py_ssize_t first, uint8_t* mask, bint swaps,
                   bitgen_t* rng) except? 1e300 nogil:
    # Takes one particle's steps from `first` on, and returns its F.
    cdef Py_ssize_t i
    state.load(state.listed, list_members(mask, state.n, state.listed))
    if state.value() == -INFINITY:
        return -INFINITY
    for i in range(first, state.n):
        if swaps:
            try_swap(state, rule.scale, rng)
        elif (rule.scale * state.gain(i) + rule.steps[state.size[0] - state.mask[i]] > rule.bars[i]) != state.mask[i]:
            state.flip(i)
    memcpy(mask, state.mask, state.n)
    return state.value()
