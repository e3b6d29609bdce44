"""A GLM's log density over all rows, from a copy of them laid out for the vector units."""

from cpython.exc cimport PyErr_CheckSignals

from fastmc._core.memory cimport Arena
from fastmc._core.models.density cimport SEVERAL, Density
from fastmc._core.models.glm cimport Family, GLMVector, PointSum, Tiles
from fastmc._core.models.glm_base cimport Dispersion, GLMPrior
from fastmc._core.models.rows cimport Rows
from fastmc._core.platform cimport vector_table

cdef const GLMVector* vector = <GLMVector*> vector_table("models.glm_vector")

cdef enum:
    ROWS_BETWEEN_SIGNALS = 16384
    BLOCK_DOUBLES = 65536  # half a megabyte: many blocks for each thread, and little to add up for each block
    LEAST_BLOCK_TILES = 32


cdef Tiles pack_rows(Arena owner, Rows rows) except *:
    cdef Py_ssize_t size = vector.tile_rows, count = (rows.n_rows + size - 1) // size, start
    cdef Tiles tiles = rows.layout(False, False)
    cdef double* data = owner.doubles(count * tiles.stride)
    for start in range(0, rows.n_rows, ROWS_BETWEEN_SIGNALS):
        PyErr_CheckSignals()
        with nogil:
            rows.load(
                start, min(start + ROWS_BETWEEN_SIGNALS, rows.n_rows), &tiles,
                data + start // size * tiles.stride,
            )
    tiles.data, tiles.count, tiles.upcoming = data, count, NULL
    if rows.n_rows % size:
        tiles.last_weights = owner.copy_of([i < rows.n_rows % size for i in range(size)])
    return tiles


cdef class PackedGLM(Density):
    def __init__(self, Rows rows not None, GLMPrior prior not None, Dispersion dispersion not None):
        self.prior, self.dispersion, self.kind = prior, dispersion, rows.kind
        self.dim, self.n_rows, self.has_gradient = prior.dim, rows.n_rows, True
        self.n_work = SEVERAL * (rows.n_columns + 1) * vector.lanes
        self.tiles = pack_rows(self, rows)
        self.n_bytes = self.tiles.count * self.tiles.stride * sizeof(double)
        self.block_tiles = max(BLOCK_DOUBLES // self.tiles.stride, LEAST_BLOCK_TILES)
        self.n_blocks = (self.tiles.count + self.block_tiles - 1) // self.block_tiles

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        cdef double value = 0
        self.logp_several(1, x, &value, grad, work)
        return value

    cdef int logp_several(self, Py_ssize_t count, const double* x, double* values, double* grads,
                          double* work) except -1 nogil:
        cdef Py_ssize_t block
        self.begin_sums(count, x, values, grads)
        for block in range(self.n_blocks):
            self.add_block(block, count, x, values, grads, work)
        return 0

    cdef int begin_sums(self, Py_ssize_t count, const double* x, double* values, double* grads) except -1 nogil:
        cdef Py_ssize_t p = self.prior.n_coefficients, d = self.dim, c
        cdef double extra_slope = 0
        for c in range(count):
            values[c] = self.prior.logp(x + c * d, grads + c * d if grads != NULL else NULL, NULL)
            values[c] += self.dispersion.logp(x + c * d + p, &extra_slope, NULL)
            if grads != NULL and d > p:
                grads[c * d + p] += extra_slope
        return 0

    cdef void add_block(self, Py_ssize_t block, Py_ssize_t count, const double* x, double* values, double* grads,
                        double* work) noexcept nogil:
        cdef Py_ssize_t p = self.prior.n_coefficients, d = self.dim, first = block * self.block_tiles, c
        cdef PointSum points[SEVERAL]
        cdef Tiles tiles = self.tiles
        tiles.data, tiles.count = tiles.data + first * tiles.stride, min(self.block_tiles, tiles.count - first)
        if block + 1 < self.n_blocks:
            tiles.last_weights = NULL
        for c in range(count):
            points[c] = PointSum(Family(self.kind, x[c * d + p] if d > p else 0), x + c * d, NULL, 0, 0)
            if grads != NULL:
                points[c].grad = grads + c * d
        vector.tile_sums(&tiles, count, points, work)
        for c in range(count):
            values[c] += points[c].value
            if grads != NULL and d > p:
                grads[c * d + p] += points[c].extra_slope
