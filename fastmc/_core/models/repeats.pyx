"""Merging rows that share their predictors and offset, in one pass."""

import numpy as np

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcmp, memcpy

cdef enum:
    CHUNK = 64


cdef class Repeats:
    """The distinct rows seen so far, in order of appearance, with their total weights and responses.

    A key is a row's predictors followed by its offset. Memory is touched only as keys arrive.
    """

    cdef readonly Py_ssize_t count
    cdef readonly object keys, totals
    cdef int64_t[::1] slots  # an open hash table of key numbers, counted from 1
    cdef int shift

    def __init__(self, Py_ssize_t n_columns, Py_ssize_t limit):
        self.keys, self.totals = np.empty((limit, n_columns + 1)), np.zeros((limit, 3))
        self.slots, self.shift = np.zeros(2, np.int64), 63

    cdef void grow(self, Py_ssize_t wanted) except *:
        cdef const double[:, ::1] keys = self.keys
        cdef Py_ssize_t k
        if self.slots.shape[0] >= 2 * wanted:
            return
        self.shift = 64 - (2 * int(wanted)).bit_length()
        self.slots = np.zeros(<int64_t> 1 << (64 - self.shift), np.int64)
        for k in range(self.count):
            self.slots[self.find(&keys[k, 0], keys.shape[1], &keys[0, 0])] = k + 1

    cdef inline Py_ssize_t find(self, const double* key, Py_ssize_t width, const double* keys) noexcept nogil:
        # The slot that holds this key, or the empty one where it belongs.
        cdef uint64_t mixed = 0, bits = 0, multiplier = 0x9E3779B97F4A7C15ULL
        cdef Py_ssize_t j, slot
        for j in range(width):
            memcpy(&bits, key + j, sizeof(double))
            mixed += (bits ^ (bits >> 32)) * multiplier
            multiplier = (multiplier + 0x632BE59BD9B4E01AULL) ^ ((multiplier >> 31) << 1)
        slot = ((mixed ^ (mixed >> 32)) * 0x9E3779B97F4A7C15ULL) >> self.shift
        while self.slots[slot] and memcmp(keys + (self.slots[slot] - 1) * width, key, width * sizeof(double)):
            slot = (slot + 1) & (self.slots.shape[0] - 1)
        return slot

    def add(self, const double[:, :] x, const double[::1] y, const double[::1] weights, const double[::1] offset):
        """Take in a block of rows. Returns False, and is then of no use, if the keys would exceed the limit.

        A key's totals are its weight, its weighted sum of y, and its first y.
        """
        cdef double[:, ::1] keys = self.keys, totals = self.totals, chunk = np.zeros((CHUNK, x.shape[1] + 1))
        cdef Py_ssize_t width = keys.shape[1], first = 0, n, i, j, slot, k
        cdef double weight
        self.grow(min(self.count + x.shape[0], keys.shape[0]))
        with nogil:
            while first < x.shape[0]:
                n = min(x.shape[0] - first, CHUNK)
                for j in range(width - 1):
                    for i in range(n):
                        chunk[i, j] = x[first + i, j]
                for i in range(n):
                    if offset is not None:
                        chunk[i, width - 1] = offset[first + i]
                    slot = self.find(&chunk[i, 0], width, &keys[0, 0])
                    if self.slots[slot] == 0:
                        if self.count == keys.shape[0]:
                            with gil:
                                return False
                        memcpy(&keys[self.count, 0], &chunk[i, 0], width * sizeof(double))
                        totals[self.count, 2] = y[first + i]
                        self.count += 1
                        self.slots[slot] = self.count
                    k, weight = self.slots[slot] - 1, 1 if weights is None else weights[first + i]
                    totals[k, 0] += weight
                    totals[k, 1] += weight * y[first + i]
                first += n
        return True
