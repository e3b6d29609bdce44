"""Exact draws from a determinantal point process: choose eigenvectors, then one item for each.

Items come by rejection. A proposal is drawn from the chosen eigenvectors' squares, and is accepted with the
share of its row that earlier items have not spanned. A draw of k items takes O(k^3 + k log k log n) work.
"""

import numpy as np

cimport cython
from libc.math cimport copysign, sqrt
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset
from numpy.random cimport bitgen_t

from fastmc._core.chains.kernel cimport FINISHED, UNFINISHED, Kernel
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport uniform
from fastmc._core.simd.algebra cimport Algebra
from fastmc._core.subsets.loops cimport MAX_LANES
from fastmc._core.subsets.moves cimport any_below

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

ctypedef struct Progress:
    Py_ssize_t size, width, remaining  # width is size, padded to whole vectors


@cython.final
cdef class SpectralKernel(Kernel):
    cdef const double[:, ::1] vectors, cumulative, chances
    cdef Py_ssize_t fixed_size
    cdef Progress* progress
    cdef uint8_t* mask
    cdef int64_t* chosen
    cdef double* basis  # `remaining` orthonormal rows: the directions that no item has taken yet
    cdef double* row
    cdef double* shares

    def __init__(self, vectors, cumulative, chances, Py_ssize_t fixed_size):
        """vectors is (item, eigenvector), and cumulative the running sums of its squares, transposed.

        Eigenvector j is kept with probability chances[j, still to choose], or chances[j, 0] if fixed_size is -1.
        """
        self.vectors, self.cumulative, self.chances, self.fixed_size = vectors, cumulative, chances, fixed_size
        self.width, self.draw_type, self.stat_types = len(vectors), np.bool_, {"size": int}
        cdef Py_ssize_t most = (len(chances) if fixed_size < 0 else fixed_size) + MAX_LANES
        self.progress = <Progress*> self.reserve(sizeof(Progress))
        self.mask, self.chosen = <uint8_t*> self.reserve(self.width), <int64_t*> self.reserve(8 * most)
        self.basis, self.row, self.shares = self.doubles(most * most), self.doubles(most), self.doubles(most)

    cdef void choose_eigenvectors(self, bitgen_t* rng) noexcept nogil:
        cdef Py_ssize_t j, size = 0
        for j in range(self.chances.shape[0]):
            self.chosen[size] = j
            size += uniform(rng) < self.chances[j, max(self.fixed_size - size, 0)]
        cdef Py_ssize_t width = (size + MAX_LANES - 1) // MAX_LANES * MAX_LANES
        self.progress[0] = Progress(size, width, size)
        memset(self.mask, 0, self.width)
        memset(self.basis, 0, size * width * sizeof(double))
        memset(self.row, 0, width * sizeof(double))
        for j in range(size):
            self.basis[j * width + j] = 1

    cdef Py_ssize_t propose(self, bitgen_t* rng) noexcept nogil:
        cdef const double* sums = &self.cumulative[self.chosen[any_below(rng, self.progress.size)], 0]
        cdef double threshold = uniform(rng) * sums[self.width - 1]
        cdef Py_ssize_t half, first = 0, count = self.width
        while count > 1:
            half = count // 2
            first += half * (sums[first + half - 1] <= threshold)
            count -= half
        return first

    cdef void add_item(self, bitgen_t* rng) noexcept nogil:
        cdef Py_ssize_t i, j, width = self.progress.width, remaining = self.progress.remaining, last = remaining - 1
        cdef double free
        while True:
            i = self.propose(rng)
            if self.mask[i]:
                continue
            for j in range(self.progress.size):
                self.row[j] = self.vectors[i, self.chosen[j]]
            algebra.matvec(remaining, width, self.basis, self.row, self.shares)
            free = algebra.dot(remaining, self.shares, self.shares)
            if uniform(rng) * algebra.dot(width, self.row, self.row) < free:
                break
        self.mask[i], self.progress.remaining = 1, last
        # A Householder reflection turns the last row of the basis towards this item; that row is then dropped.
        cdef double length = copysign(sqrt(free), self.shares[last])
        self.shares[last] += length
        algebra.matvec_transposed(remaining, width, self.basis, self.shares, self.row)
        cdef double scale = -1 / (length * self.shares[last])
        for j in range(last):
            algebra.add_scaled(width, self.basis + j * width, scale * self.shares[j], self.row, self.basis + j * width)

    cdef int step(self, bitgen_t* rng) except -1 nogil:
        if self.progress.remaining == 0:
            self.choose_eigenvectors(rng)
        else:
            self.add_item(rng)
        return UNFINISHED if self.progress.remaining else FINISHED

    cdef void record(self, void* draw, double* stats) noexcept nogil:
        memcpy(draw, self.mask, self.width)
        stats[0] = self.progress.size
