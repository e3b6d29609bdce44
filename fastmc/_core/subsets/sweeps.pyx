"""Loops over particles: drawing the first ones, and moving each by single items."""

from libc.math cimport INFINITY, exp
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy
from numpy.random cimport bitgen_t

from fastmc._core.random cimport stream_of, uniform
from fastmc._core.subsets.moves cimport any_below, try_swap
from fastmc._core.subsets.state cimport SetState, list_members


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
    cdef Py_ssize_t row, i, others, n = state.n
    cdef double log_odds
    with nogil:
        for row in range(masks.shape[0]):
            state.load(state.listed, list_members(&masks[row, 0], n, state.listed))
            if state.value() == -INFINITY:  # a set on the edge of singular, which rounding has now put over it
                continue
            for i in range(n):
                if swaps:
                    try_swap(state, beta, rng)
                    continue
                others = state.size[0] - state.mask[i]
                log_odds = beta * state.gain(i) + (1 - beta) * (log_start[others + 1] - log_start[others])
                if (uniform(rng) * (1 + exp(-log_odds)) < 1) != state.mask[i]:
                    state.flip(i)
            memcpy(&masks[row, 0], state.mask, n)
            values[row], sizes[row] = state.value(), state.size[0]
