from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from fastmc._core.models.glm cimport Tiles
from fastmc._core.models.rows_table cimport RowsVector
from fastmc._core.simd.registers cimport vheld
from fastmc._core.simd.vector cimport LANES, prefetch, vd, vload, vset, vsqrt, vstore

cdef enum:
    VECTORS = 8  # per tile column, as in glm_vector.pxi
    TILE = VECTORS * LANES
    STANDARDISES = 1
    RUN = 4  # rows that the checksum takes at a time, if each is contiguous

include "fastmc/_core/models/strided.pxi"


cdef void load(const Strided* x, Py_ssize_t first, Py_ssize_t count, const double* centre,
               const double* inverse_scale, double* tile) noexcept nogil:
    load_tile(x, first, NULL, count, TILE, centre, inverse_scale, tile)


cdef double* load_vector(const double* values, Py_ssize_t count, double* column) noexcept nogil:
    cdef Py_ssize_t i
    if values != NULL and count < TILE:
        for i in range(TILE):
            column[i] = values[min(i, count - 1)]
    else:
        for i from 0 <= i < TILE by LANES:
            if values != NULL:
                prefetch(values + i + 4 * TILE)
            vstore(column + i, vset(1) if values == NULL else vload(values + i))
    return column + TILE


cdef inline uint64_t folded(const double* value) noexcept nogil:
    cdef uint64_t bits = 0
    memcpy(&bits, value, sizeof(double))
    return bits ^ (bits >> 32)


cdef uint64_t checksum(const Strided* x, Py_ssize_t start, Py_ssize_t stop, const uint64_t* column_factors,
                       double* work) noexcept nogil:
    cdef Py_ssize_t p = x.n_columns, step = x.row_step, i, j
    cdef uint64_t* sums = <uint64_t*> work
    cdef uint64_t total = 0, own, weighted
    memset(sums, 0, 2 * p * sizeof(uint64_t))
    # Along contiguous rows, a running sum of running sums weights each by its place, with no multiplication.
    while x.column_step == 1 < p and start + RUN <= stop:
        for j from 0 <= j < RUN * p by 8:
            prefetch(x.data + start * step + DOUBLES_AHEAD + j)
        for j in range(p):
            own, weighted = sums[j], sums[p + j]
            for i in range(RUN):
                own += folded(x.data + (start + i) * step + j)
                weighted += own
            sums[j], sums[p + j] = own, weighted
        start += RUN
    for j in range(p):
        own = (2 * start + 1) * sums[j] - 2 * sums[p + j]
        for i in range(start, stop):
            own += folded(x.data + i * step + j * x.column_step) * <uint64_t> (2 * i + 1)
        total += own * (column_factors[j] | 1)
    return total


cdef void predict(const Tiles* tiles, const double* coefficients, double* eta) noexcept nogil:
    cdef Py_ssize_t p = tiles.n_columns, t, j, k
    cdef const double* tile
    cdef vd sums[VECTORS]
    for t in range(tiles.count):
        tile = tiles.data + t * tiles.stride
        for k in range(VECTORS):
            sums[k] = vload(tile + (p + 1 + tiles.weighted) * TILE + k * LANES) if tiles.has_offset else vset(0)
        for j in range(p):
            for k in range(VECTORS):
                sums[k] += coefficients[j] * vload(tile + j * TILE + k * LANES)
        for k in range(VECTORS):
            vstore(eta + t * TILE + k * LANES, sums[k])


cdef inline void add_squares(const double* rows, const double* lower, Py_ssize_t p, Py_ssize_t first,
                             int count, double* squares) noexcept nogil:
    # `count` whitened coordinates of four vectors of rows, summed in registers.
    cdef vd sums[12]
    cdef vd x, total
    cdef Py_ssize_t j, k, a
    for k in range(4):
        for a in range(count):
            sums[4 * a + k] = lower[(first + a) * p] * vload(rows + k * LANES)
    for j in range(1, first + count):
        for k in range(4):
            x = vheld(vload(rows + j * TILE + k * LANES))
            for a in range(count):
                sums[4 * a + k] += lower[(first + a) * p + j] * x
    for k in range(4):
        total = vload(squares + k * LANES)
        for a in range(count):
            total += sums[4 * a + k] * sums[4 * a + k]
        vstore(squares + k * LANES, total)


cdef void whitened_norms(const Tiles* tiles, const double* lower, double* norms) noexcept nogil:
    cdef Py_ssize_t p = tiles.n_columns, half, i, k
    cdef const double* rows
    cdef const double* ahead = tiles.data if tiles.upcoming == NULL else tiles.upcoming
    cdef double* out
    for half in range(2 * tiles.count):
        rows, out = tiles.data + half // 2 * tiles.stride + half % 2 * 4 * LANES, norms + half * 4 * LANES
        for k in range(4):
            vstore(out + k * LANES, vset(0))
        for i in range(p % 3):
            add_squares(rows, lower, p, i, 1, out)
        for i in range(p // 3):
            for k in range(3 * LANES // 2):  # as many cache lines as these three coordinates have
                prefetch(ahead)
                ahead += 8
            add_squares(rows, lower, p, p % 3 + 3 * i, 3, out)
        for k in range(4):
            vstore(out + k * LANES, vsqrt(vload(out + k * LANES)))


cdef RowsVector table = RowsVector(load, load_vector, checksum, predict, whitened_norms)
TABLE = PyCapsule_New(&table, NULL, NULL)
