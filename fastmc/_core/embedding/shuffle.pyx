"""Pairing long inputs at about the cost of copying them."""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

cdef extern from * nogil:
    void __builtin_prefetch(const void* address)

cdef enum:
    RUN = 32  # words taken from a pile at a time
    LINE = 8  # words in a cache line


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


def gather(double[::1] deck, const int64_t[::1] starts, const int64_t[::1] stops, int64_t[::1] places,
           const int64_t[::1] turns, const double[::1] dealt):
    """Undo `deal`."""
    cdef Py_ssize_t first, k, pile, place, source, n_piles = starts.shape[0]
    with nogil:
        for first from 0 <= first < turns.shape[0] by 8 * RUN:
            for pile in range(n_piles):
                place = places[pile]
                for k in range(first, min(first + 8 * RUN, turns.shape[0])):
                    source = k * n_piles + ((pile + turns[k]) & (n_piles - 1))
                    if source < deck.shape[0]:
                        deck[place] = dealt[source]
                    place = starts[pile] if place + 1 == stops[pile] else place + 1
                places[pile] = place
