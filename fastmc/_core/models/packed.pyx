"""A GLM's log density over all rows, from a copy of them laid out for the vector units."""

from cpython.exc cimport PyErr_CheckSignals

from fastmc._core.memory cimport Arena
from fastmc._core.models.density cimport Density
from fastmc._core.models.glm cimport Family, GLMVector, Tiles
from fastmc._core.models.glm_base cimport Dispersion, GLMPrior
from fastmc._core.models.rows cimport Rows
from fastmc._core.platform cimport vector_table

cdef const GLMVector* vector = <GLMVector*> vector_table("models.glm_vector")

cdef enum:
    ROWS_BETWEEN_SIGNALS = 16384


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
    tiles.data, tiles.count = data, count
    if rows.n_rows % size:
        tiles.last_weights = owner.copy_of([i < rows.n_rows % size for i in range(size)])
    return tiles


cdef class PackedGLM(Density):
    cdef GLMPrior prior
    cdef Dispersion dispersion
    cdef Tiles tiles
    cdef int kind

    def __init__(self, Rows rows not None, GLMPrior prior not None, Dispersion dispersion not None):
        self.prior, self.dispersion, self.kind = prior, dispersion, rows.kind
        self.dim, self.n_rows, self.has_gradient = prior.dim, rows.n_rows, True
        self.n_work = (rows.n_columns + 1) * vector.lanes
        self.tiles = pack_rows(self, rows)

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        cdef Py_ssize_t p = self.prior.n_coefficients
        cdef Family family = Family(self.kind, x[p] if self.dim > p else 0)
        cdef double extra_slope = 0
        cdef double value = self.prior.logp(x, grad, NULL) + self.dispersion.logp(x + p, &extra_slope, NULL)
        value += vector.tile_sum(&family, &self.tiles, x, grad, &extra_slope, NULL, work)
        if grad != NULL and self.dim > p:
            grad[p] += extra_slope
        return value
