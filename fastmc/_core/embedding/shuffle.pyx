"""Pairing long inputs at about the cost of copying them."""

import numpy as np

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

cdef extern from * nogil:
    void __builtin_prefetch(const void* address)

cdef enum:
    RUN = 32  # words taken from a pile at a time
    LINE = 8  # words in a cache line


def checked_copy(const uint64_t[::1] words):
    """In one pass over the bits of some doubles: a copy, a checksum of each and its place, and if all are finite."""
    result = np.empty(words.shape[0], np.uint64)
    cdef uint64_t[::1] copy = result
    cdef uint64_t total = 0, place = 0, overflows = 0, word, mixed
    cdef Py_ssize_t i
    with nogil:
        for i in range(words.shape[0]):
            copy[i] = word = words[i]
            overflows |= (word & 0x7FF0000000000000ULL) + 0x0010000000000000ULL  # a full exponent reaches the top bit
            place += 0x9E3779B97F4A7C15ULL
            mixed = (word ^ (word >> 32) ^ place) * 0xD6E8FEB86659FD93ULL
            total += mixed ^ (mixed >> 32)
    return result.view(np.float64), total, not overflows >> 63


def deal(const uint64_t[::1] words, const int64_t[::1] starts, const int64_t[::1] stops, int64_t[::1] places,
         const int64_t[::1] turns, uint64_t[::1] out):
    """Fill each row of `out` with the next word of every pile, from `places` on, and rotate it by its turn.

    The piles are slices of `words`, and number a power of two. `out` has a whole row for each turn.
    """
    cdef Py_ssize_t first = 0, count, k, group, lane, pile, place, n_piles = starts.shape[0], last = n_piles - 1
    cdef uint64_t[RUN][LINE] tile  # so that memory is both read and written in whole lines
    cdef const uint64_t* deck = &words[0]
    cdef uint64_t* hand
    with nogil:
        while first < turns.shape[0]:
            count = min(<Py_ssize_t> RUN, turns.shape[0] - first)
            for group in range(n_piles // LINE):
                for lane in range(LINE):
                    pile = group * LINE + lane
                    for k in range(RUN // LINE + 1):
                        __builtin_prefetch(deck + places[(pile + 2 * LINE) & last] + LINE * k)
                    place = places[pile]
                    if place + RUN < stops[pile]:
                        for k in range(RUN):
                            tile[k][lane] = deck[place + k]
                        places[pile] = place + count
                        continue
                    for k in range(count):
                        tile[k][lane] = deck[place]
                        place = starts[pile] if place + 1 == stops[pile] else place + 1
                    places[pile] = place
                for k in range(count):
                    hand, place = &out[(first + k) * n_piles], (group * LINE + turns[first + k]) & last
                    if place + LINE <= n_piles:
                        __builtin_prefetch(hand + place + 3 * LINE)
                        memcpy(hand + place, tile[k], sizeof(tile[k]))
                    else:
                        for lane in range(LINE):
                            hand[(place + lane) & last] = tile[k][lane]
            first += count
