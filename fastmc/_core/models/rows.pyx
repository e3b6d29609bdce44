"""Passes over one block of a GLM's rows. Callers add the blocks up in order."""

import numpy as np

from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from fastmc._core.memory cimport Arena
from fastmc._core.models.glm cimport Family, GLMVector
from fastmc._core.models.rows_table cimport RowsVector
from fastmc._core.platform cimport vector_table

cdef extern from *:
    void __builtin_prefetch(const void* address) nogil

cdef const GLMVector* vector = <GLMVector*> vector_table("models.glm_vector")
cdef const RowsVector* passes = <RowsVector*> vector_table("models.rows_vector")

cdef enum:
    CHUNK = 256  # rows standardised at a time; a multiple of every tile size
    HASH_CHUNK = 32


cdef class Rows:
    def __init__(self, int kind, bint intercept, x, y, weights, offset, centre, scale):
        self.kind, self.intercept = kind, intercept
        self.x, self.y, self.weights, self.offset = x, y, weights, offset
        self.centre, self.inverse_scale = centre, 1 / scale
        self.n_rows, self.n_columns = self.x.shape[0], self.x.shape[1]
        self.n_coefficients = self.n_columns + intercept

    cdef Tiles layout(self, bint intercept_column, bint always_weighted) noexcept nogil:
        cdef Tiles tiles
        tiles.data, tiles.count, tiles.last_weights = NULL, 0, NULL
        tiles.n_columns = self.n_columns + (self.intercept and intercept_column)
        tiles.intercept = self.intercept and not intercept_column
        tiles.weighted = always_weighted or self.weights is not None
        tiles.has_offset = self.offset is not None
        tiles.stride = (tiles.n_columns + 1 + tiles.weighted + tiles.has_offset) * vector.tile_rows
        return tiles

    cdef void load(self, Py_ssize_t start, Py_ssize_t stop, Tiles* tiles, double* data) noexcept nogil:
        cdef Py_ssize_t size = vector.tile_rows, step = self.x.strides[0] // <Py_ssize_t> sizeof(double)
        cdef Py_ssize_t t, i, j, first, filled
        cdef const double* source
        cdef double* column
        cdef double centre, inverse_scale
        tiles.data, tiles.count = data, (stop - start + size - 1) // size
        for t in range(tiles.count):
            first, column = start + t * size, data + t * tiles.stride
            filled = min(size, stop - first)
            if tiles.n_columns > self.n_columns:
                for i in range(size):
                    column[i] = 1
                column += size
            for j in range(self.n_columns):
                source, centre, inverse_scale = &self.x[first, j], self.centre[j], self.inverse_scale[j]
                if step == self.n_columns:  # row-major: fetch the next tile, one column's worth at a time
                    for i in range(size // 8):
                        __builtin_prefetch(&self.x[first, 0] + size * (step + j) + 8 * i)
                for i in range(filled):
                    column[i] = (source[i * step] - centre) * inverse_scale
                for i in range(filled, size):
                    column[i] = column[filled - 1]
                column += size
            for i in range(size):
                column[i] = self.y[first + min(i, filled - 1)]
            if tiles.weighted:
                column += size
                for i in range(size):
                    column[i] = 0 if i >= filled else 1 if self.weights is None else self.weights[first + i]
            if tiles.has_offset:
                column += size
                for i in range(size):
                    column[i] = self.offset[first + min(i, filled - 1)]

    def sums(self, Py_ssize_t start, Py_ssize_t stop, const double[::1] point, bint with_hessian):
        """The rows' log likelihood less its Dispersion part, its gradient, and minus its Hessian.

        The Hessian covers the coefficients alone, and only its lower triangle is filled.
        """
        cdef Py_ssize_t p = self.n_coefficients
        cdef bint has_extra = point.shape[0] > p
        cdef Family family = Family(self.kind, point[p] if has_extra else 0)
        gradient, hessian = np.zeros(p + 1), np.zeros((p * with_hessian, p))
        cdef double[::1] grad = gradient
        cdef double[:, ::1] hess = hessian
        cdef Tiles tiles = self.layout(True, True)
        cdef Arena scratch = Arena()
        cdef double* data = scratch.doubles(CHUNK // vector.tile_rows * tiles.stride)
        cdef double* curvatures = scratch.doubles(CHUNK) if with_hessian else NULL
        cdef double* work = scratch.doubles(3 * CHUNK + (p + 1) * vector.lanes)
        cdef double value = 0
        with nogil:
            while start < stop:
                self.load(start, min(start + CHUNK, stop), &tiles, data)
                value += vector.tile_sum(&family, &tiles, &point[0], &grad[0], &grad[p], curvatures, work)
                if with_hessian:
                    vector.add_hessian(&tiles, curvatures, &hess[0, 0], work)
                start += CHUNK
        return value, gradient[:p + has_extra], hessian

    def leverages(self, Py_ssize_t start, Py_ssize_t stop, const double[::1] point, const double[:, ::1] lower):
        """Each row's linear predictor, and the length of lower @ x for a lower triangular matrix."""
        cdef Py_ssize_t n = stop - start, done = 0
        both = np.empty((2, n + CHUNK))
        cdef double[:, ::1] out = both
        cdef Tiles tiles = self.layout(True, False)
        cdef Arena scratch = Arena()
        cdef double* data = scratch.doubles(CHUNK // vector.tile_rows * tiles.stride)
        with nogil:
            while done < n:
                self.load(start + done, min(start + done + CHUNK, stop), &tiles, data)
                passes.predict(&tiles, &point[0], &out[0, done])
                passes.whitened_norms(&tiles, &lower[0, 0], &out[1, done])
                done += CHUNK
        return both[0, :n], both[1, :n]

    def moments(self, Py_ssize_t start, Py_ssize_t stop):
        """Per standardised column: weighted sum, sum of squares, and least and greatest nonzero value."""
        moments = np.tile([0, 0, np.inf, -np.inf], (self.n_columns, 1))
        if self.n_columns == 0:
            return moments
        cdef double[:, ::1] view = moments
        cdef Tiles tiles = self.layout(False, True)
        cdef Arena scratch = Arena()
        cdef double* data = scratch.doubles(CHUNK // vector.tile_rows * tiles.stride)
        with nogil:
            while start < stop:
                self.load(start, min(start + CHUNK, stop), &tiles, data)
                vector.scan_columns(&tiles, &view[0, 0])
                start += CHUNK
        return moments


cdef inline uint64_t folded(const double* value) noexcept nogil:
    cdef uint64_t bits = 0
    memcpy(&bits, value, sizeof(double))
    return bits ^ (bits >> 32)


def block_checksum(const double[:, :] x, uint64_t first_row, const uint64_t[::1] column_factors):
    """Sum every entry's bits times odd factors for its row and column, in whichever order suits the strides."""
    cdef Py_ssize_t i, j
    cdef uint64_t total = 0, inner
    cdef bint by_rows = abs(x.strides[1]) < abs(x.strides[0])
    with nogil:
        if by_rows:
            for i in range(x.shape[0]):
                inner = 0
                for j in range(x.shape[1]):
                    inner += folded(&x[i, j]) * (column_factors[j] | 1)
                total += inner * (2 * (first_row + i) + 1)
        else:
            for j in range(x.shape[1]):
                inner = 0
                for i in range(x.shape[0]):
                    inner += folded(&x[i, j]) * (2 * (first_row + i) + 1)
                total += inner * (column_factors[j] | 1)
    return total


def hash_rows(const double[:, :] x, uint64_t[::1] hashes):
    """Mix each row of x into its entry of hashes. Equal rows mix equally, whatever the strides."""
    cdef Py_ssize_t first = 0, i, j
    cdef uint64_t mixed
    with nogil:
        while first < x.shape[0]:
            for j in range(x.shape[1]):
                for i in range(first, min(first + HASH_CHUNK, x.shape[0])):
                    mixed = hashes[i] + (<const uint64_t*> &x[i, j])[0] + 1
                    hashes[i] = (mixed ^ (mixed >> 32)) * 0x9E3779B97F4A7C15ULL
            first += HASH_CHUNK
