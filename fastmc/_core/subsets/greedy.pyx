"""Greedy maximisation of a set function, with Minoux's lazy evaluations."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from fastmc._core.memory cimport Arena
from fastmc._core.subsets.state cimport SetState

cdef double NANOSECONDS_PER_LOOK = 2e7  # for Ctrl-C, by SetState.cost

ctypedef struct Offer:
    double gain  # less the part that depends only on the size, which is the same for every item
    int32_t item
    int32_t stamp  # twice the size of the set for which the gain was found, plus one if it is more than a bound


cdef inline bint precedes(Offer a, Offer b) noexcept nogil:
    return (a.gain > b.gain) | ((a.gain == b.gain) & (a.item < b.item))


cdef inline void sink(Offer* heap, Py_ssize_t count, Py_ssize_t place) noexcept nogil:
    cdef Offer moving = heap[place]
    cdef Py_ssize_t child = 2 * place + 1
    while child < count:
        child += child + 1 < count and precedes(heap[child + 1], heap[child])
        if precedes(moving, heap[child]):
            break
        heap[place], place, child = heap[child], child, 2 * child + 1
    heap[place] = moving


def greedy(SetState state, const double[::1] size_steps, Py_ssize_t most, double floor, bint lazy, tick):
    """From the empty set, add up to `most` items while the best gain is above `floor`. Returns the items and gains.

    If `lazy`, gains never rise, so an old one bounds the new. `tick` is told how many items have been added.
    """
    cdef Arena arena = Arena()
    cdef Offer* heap = <Offer*> arena.reserve(state.n * sizeof(Offer))
    cdef Py_ssize_t[::1] items = np.empty(most, np.intp)
    cdef double[::1] gains = np.empty(most)
    cdef Py_ssize_t i, size = 0, shown = 0, count = state.n, unscored = state.n
    cdef double work, gain
    cdef bint is_exact
    for i in range(count):
        heap[i].item = i
    while size < most:
        work = 0
        with nogil:
            while size < most and work < NANOSECONDS_PER_LOOK:
                work += state.cost(size)
                if unscored or heap[0].stamp != 2 * size + 1:  # a full scan builds the heap from its leaves up
                    is_exact = not lazy or (not unscored and heap[0].stamp == 2 * size)
                    i = unscored = max(unscored - 1, 0)
                    if count > 2:
                        state.expect(heap[1 + precedes(heap[2], heap[1])].item)
                    gain = state.gain(heap[i].item) if is_exact else state.gain_bound(heap[i].item)
                    heap[i].gain, heap[i].stamp = gain - size_steps[size], 2 * size + is_exact
                    sink(heap, count, i)
                elif heap[0].gain == -INFINITY or heap[0].gain + size_steps[size] <= floor:
                    most = size
                else:
                    items[size], gains[size] = heap[0].item, heap[0].gain + size_steps[size]
                    state.flip(heap[0].item)
                    size, count = size + 1, count - 1
                    heap[0] = heap[count]
                    sink(heap, count, 0)
                    unscored = 0 if lazy else count
        tick(size - shown)
        shown = size
        PyErr_CheckSignals()
    return np.array(items)[:size], np.array(gains)[:size]
