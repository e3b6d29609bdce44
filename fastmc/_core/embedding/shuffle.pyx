"""Pairing long inputs at about the cost of copying them."""

from libc.stdint cimport int64_t, uint64_t

cdef extern from * nogil:
    void __builtin_prefetch(const void* address)


def checksum(const uint64_t[::1] words):
    """64 bits that depend on every word and on its place."""
    cdef uint64_t total = 0, mixed, place = 0
    cdef Py_ssize_t i
    with nogil:
        for i in range(words.shape[0]):
            place += 0x9E3779B97F4A7C15ULL
            mixed = (words[i] ^ (words[i] >> 32) ^ place) * 0xD6E8FEB86659FD93ULL
            total += mixed ^ (mixed >> 32)
    return total


def deal(const uint64_t[::1] words, const int64_t[::1] starts, const int64_t[::1] stops, int64_t[::1] places,
         const int64_t[::1] turns, uint64_t[::1] out):
    """Fill each row of `out` with the next word of every pile, from `places` on, and rotate it by its turn.

    The piles are slices of `words`, and number a power of two. `out` has a whole row for each turn.
    """
    cdef Py_ssize_t row, pile, place, n_piles = starts.shape[0], turn
    cdef uint64_t* hand
    with nogil:
        for row in range(turns.shape[0]):
            hand, turn = &out[row * n_piles], turns[row]
            for pile in range(n_piles):
                place = places[pile]
                __builtin_prefetch(&words[place] + 8)
                hand[(pile + turn) & (n_piles - 1)] = words[place]
                places[pile] = starts[pile] if place + 1 == stops[pile] else place + 1
