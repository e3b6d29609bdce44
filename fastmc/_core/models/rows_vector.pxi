from cpython.pycapsule cimport PyCapsule_New

from fastmc._core.models.glm cimport Tiles
from fastmc._core.models.rows_table cimport RowsVector
from fastmc._core.simd.vector cimport LANES, vd, vload, vset, vsqrt, vstore

cdef enum:
    VECTORS = 8  # per tile column, as in glm_vector.pxi
    TILE = VECTORS * LANES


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
    for k in range(4 * count):
        sums[k] = vset(0)
    for j in range(first + count):
        for k in range(4):
            x = vload(rows + j * TILE + k * LANES)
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
    cdef double* out
    for half in range(2 * tiles.count):
        rows, out = tiles.data + half // 2 * tiles.stride + half % 2 * 4 * LANES, norms + half * 4 * LANES
        for k in range(4):
            vstore(out + k * LANES, vset(0))
        for i in range(p % 3):
            add_squares(rows, lower, p, i, 1, out)
        for i in range(p // 3):
            add_squares(rows, lower, p, p % 3 + 3 * i, 3, out)
        for k in range(4):
            vstore(out + k * LANES, vsqrt(vload(out + k * LANES)))


cdef RowsVector table = RowsVector(predict, whitened_norms)
TABLE = PyCapsule_New(&table, NULL, NULL)
