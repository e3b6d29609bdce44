"""Passes over one block of a GLM's rows. Callers add the blocks up in order."""

import numpy as np

from libc.stdint cimport uint64_t
from libc.string cimport memset

from fastmc._core.memory cimport Arena
from fastmc._core.models.glm cimport Family, GLMVector
from fastmc._core.models.rows_table cimport RowsVector, Strided
from fastmc._core.platform cimport vector_table

cdef const GLMVector* vector = <GLMVector*> vector_table("models.glm_vector")
cdef const RowsVector* passes = <RowsVector*> vector_table("models.rows_vector")

cdef enum:
    CHUNK = 256  # rows standardised at a time; a multiple of every tile size
    UPCOMING = 2560  # doubles beyond the last row: a little further than loading itself fetches
    HASH_CHUNK = 32


cdef inline Strided strided(const double[:, :] x) noexcept nogil:
    cdef Py_ssize_t size = sizeof(double)
    cdef const double* first = &x[0, 0] if x.shape[0] and x.shape[1] else NULL
    return Strided(first, x.shape[1], x.strides[0] // size, x.strides[1] // size)


cdef class Rows:
    def __init__(self, int kind, bint intercept, x, y, weights, offset, centre, scale):
        self.kind, self.intercept = kind, intercept
        self.x, self.y, self.weights, self.offset = x, y, weights, offset
        self.centre, self.inverse_scale = centre, 1 / scale
        self.n_rows, self.n_columns = self.x.shape[0], self.x.shape[1]
        self.n_coefficients = self.n_columns + intercept

    cdef Tiles layout(self, bint intercept_column, bint always_weighted) noexcept nogil:
        cdef Tiles tiles
        tiles.data, tiles.count, tiles.last_weights, tiles.upcoming = NULL, 0, NULL, NULL
        tiles.n_columns = self.n_columns + (self.intercept and intercept_column)
        tiles.intercept = self.intercept and not intercept_column
        tiles.weighted = always_weighted or self.weights is not None
        tiles.has_offset = self.offset is not None
        tiles.stride = (tiles.n_columns + 1 + tiles.weighted + tiles.has_offset) * vector.tile_rows
        return tiles

    cdef void load(self, Py_ssize_t start, Py_ssize_t stop, Tiles* tiles, double* data) noexcept nogil:
        cdef Py_ssize_t size = vector.tile_rows, t, first, filled
        cdef Strided x = strided(self.x)
        cdef const double* weights = NULL
        cdef double* column
        tiles.data, tiles.count = data, (stop - start + size - 1) // size
        if x.column_step == 1 and x.row_step == x.n_columns:
            tiles.upcoming = x.data + stop * x.row_step + UPCOMING
        for t in range(tiles.count):
            first, column = start + t * size, data + t * tiles.stride
            filled = min(size, stop - first)
            if tiles.n_columns > self.n_columns:
                column = passes.load_vector(NULL, filled, column)
            if self.n_columns:
                passes.load(&x, first, filled, &self.centre[0], &self.inverse_scale[0], column)
            column = passes.load_vector(&self.y[first], filled, column + self.n_columns * size)
            if tiles.weighted:
                if self.weights is not None:
                    weights = &self.weights[first]
                column = passes.load_vector(weights, filled, column)
                if filled < size:
                    memset(column - size + filled, 0, (size - filled) * sizeof(double))
            if tiles.has_offset:
                passes.load_vector(&self.offset[first], filled, column)

    def sums(self, Py_ssize_t start, Py_ssize_t stop, const double[::1] point, bint with_hessian):
        """The rows' log likelihood less its Dispersion part, its gradient, and minus its Hessian.

        The Hessian covers the coefficients alone, and only its lower triangle is filled.
        """
        cdef Py_ssize_t p = self.n_coefficients, size = vector.tile_rows
        cdef bint has_extra = point.shape[0] > p
        cdef Family family = Family(self.kind, point[p] if has_extra else 0)
        gradient, hessian = np.zeros(p + 1), np.zeros((p * with_hessian, p))
        cdef double[::1] grad = gradient
        cdef double[:, ::1] hess = hessian
        cdef Tiles tiles = self.layout(True, False)
        cdef Arena scratch = Arena()
        cdef double* data = scratch.doubles(CHUNK // size * tiles.stride)
        cdef double* curvatures = scratch.doubles(CHUNK)
        cdef double* work = scratch.doubles(3 * CHUNK + (p + 1) * vector.lanes)
        cdef double* last_weights = scratch.copy_of(np.arange(size) < (stop - start) % size)
        cdef double value = 0
        with nogil:
            while start < stop:
                self.load(start, min(start + CHUNK, stop), &tiles, data)
                tiles.last_weights = last_weights if start + tiles.count * size > stop else NULL
                value += vector.tile_sum(&family, &tiles, &point[0], &grad[0], &grad[p], curvatures, work)
                if with_hessian:
                    vector.add_hessian(&tiles, curvatures, &hess[0, 0], work)
                start += CHUNK
        return value, gradient[:p + has_extra], hessian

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


def block_checksum(const double[:, :] x, Py_ssize_t start, Py_ssize_t stop, const uint64_t[::1] column_factors):
    """Of some rows. It does not depend on the strides."""
    cdef Strided matrix = strided(x)
    cdef double[::1] work = np.empty(x.shape[1] * vector.tile_rows)
    cdef uint64_t total = 0
    if x.shape[1]:
        with nogil:
            total = passes.checksum(&matrix, start, stop, &column_factors[0], &work[0])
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
