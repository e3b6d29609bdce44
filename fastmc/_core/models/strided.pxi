# Copies rows of a matrix that has any strides into a tile: TILE rows, stored column by column.
# The template that includes this defines TILE.
from libc.stdint cimport int64_t

from fastmc._core.models.rows_table cimport Strided
from fastmc._core.simd.registers cimport vtranspose
from fastmc._core.simd.vector cimport LANES, prefetch, vd, vload, vset, vstore

cdef enum:
    DOUBLES_AHEAD = 2048  # how far ahead rows are fetched; without that, the copy is several times slower


cdef inline vd standardised(vd v, const double* centre, const double* inverse_scale, Py_ssize_t j) noexcept nogil:
    return v if centre == NULL else (v - centre[j]) * inverse_scale[j]


cdef inline void load_tile(const Strided* x, Py_ssize_t first, const int64_t* chosen, Py_ssize_t count, Py_ssize_t size,
                           const double* centre, const double* inverse_scale, double* tile) noexcept nogil:
    # Takes `count` rows from the `first`, or chosen[:count] if that is not NULL, and repeats the last of them
    # up to `size` rows.
    cdef Py_ssize_t row_step = x.row_step, column_step = x.column_step, p = x.n_columns, i, j, k, left
    cdef Py_ssize_t ahead = max(DOUBLES_AHEAD, LANES * row_step)
    cdef const double* rows[8]
    cdef vd square[8]
    cdef bint is_run
    if row_step == 1 and count == TILE and chosen == NULL:
        for j in range(p):
            for i from 0 <= i < TILE by LANES:
                prefetch(x.data + first + j * column_step + i + 2 * TILE)
                square[0] = vload(x.data + first + j * column_step + i)
                vstore(tile + j * TILE + i, standardised(square[0], centre, inverse_scale, j))
        return
    for i from 0 <= i < size by LANES:
        for k in range(LANES):
            j = min(i + k, count - 1)
            rows[k] = x.data + row_step * (first + j if chosen == NULL else chosen[j])
        is_run = rows[LANES - 1] - rows[0] == (LANES - 1) * row_step
        if column_step != 1 or p < LANES:
            for j in range(p):
                prefetch(rows[0] + j * column_step + is_run * (32 * LANES * row_step))
                square[0] = vset(0)
                for k in range(LANES):
                    (<double*> square)[k] = rows[k][j * column_step]
                vstore(tile + j * TILE + i, standardised(square[0], centre, inverse_scale, j))
            continue
        for j from 0 <= j < p by LANES:
            left = min(j, p - LANES)  # the last square overlaps the one before
            for k in range(LANES):
                prefetch(rows[0] + is_run * (ahead + (left + k) * LANES))
                square[k] = vload(rows[k] + left)
            vtranspose(square)
            for k in range(LANES):
                vstore(tile + (left + k) * TILE + i, standardised(square[k], centre, inverse_scale, left + k))
