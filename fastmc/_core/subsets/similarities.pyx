"""A dense matrix of similarities, read in place. A greedy search needs few of its rows, so a copy would not pay."""

import numpy as np

from fastmc._common.pages import empty_on_huge_pages

cimport cython
from libc.math cimport frexp, isfinite, ldexp, signbit

from fastmc._core.platform cimport vector_table
from fastmc._core.subsets.loops cimport MAX_LANES, Digest, Loops

cdef const Loops* loops = <Loops*> vector_table("subsets.loops_vector")


@cython.final
cdef class Similarities:
    """One pass rounds and fingerprints each row. It raises ValueError unless they are finite and not negative.

    `checksum` would do for a whole matrix, but each pass of it would add 40% to a greedy search.
    """

    def __init__(self, matrix):
        cdef Py_ssize_t i, n = len(matrix), n_outdated = 0
        cdef double largest
        cdef int exponent
        self.matrix, self.width, self.ceilings = matrix, matrix.shape[1], empty_on_huge_pages(matrix.shape, np.uint16)
        self.keys, self.fingerprints = np.random.PCG64(0).random_raw(self.width), np.empty(n, np.uint64)
        self.sum_bounds, self.per_unit = np.empty(n), 2.0**1000
        with nogil:
            for i in range(n):
                largest = self.read_row(i)
                if signbit(largest) or not isfinite(largest):
                    raise ValueError("A similarity is negative or not finite.")
                if largest * self.per_unit > 65_000:  # the unit grows with the entries, so that one pass mostly does
                    frexp(largest, &exponent)
                    self.per_unit, n_outdated = ldexp(1, 14 - exponent), i + 1
            for i in range(n_outdated):
                self.read_row(i)

    cdef double read_row(self, Py_ssize_t i) noexcept nogil:
        cdef Digest found = loops.digest(
            self.width, &self.matrix[i, 0], &self.keys[0], self.per_unit, &self.ceilings[i, 0]
        )
        self.fingerprints[i], self.sum_bounds[i] = found.fingerprint, found.rounded_sum / self.per_unit
        return found.largest

    def __reduce__(self):
        return Similarities, (np.ascontiguousarray(self.padded()[:, :self.width]),)

    def padded(self):
        """A copy whose rows start on cache lines and end in zeros, as FacilityState reads them."""
        cdef Py_ssize_t i, n = self.matrix.shape[0], stride = (self.width + MAX_LANES - 1) // MAX_LANES * MAX_LANES
        if self.copy is None:
            for i in range(n):
                self.row(i)
            raw = np.zeros(n * stride + MAX_LANES)
            copy = raw[-raw.ctypes.data % 64 // 8:][:n * stride].reshape(n, stride)
            copy[:, :self.width] = self.matrix
            self.copy = copy
        return self.copy

    cdef const double* row(self, Py_ssize_t i) except NULL nogil:
        if loops.fingerprint(self.width, &self.matrix[i, 0], &self.keys[0]) != self.fingerprints[i]:
            with gil:
                raise ValueError("W has changed, and a large W is read in place. Build F again, or give it W.copy().")
        return &self.matrix[i, 0]
