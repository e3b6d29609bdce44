# Copies rows of a matrix that has any strides into a tile: TILE rows, stored column by column.
# The template that includes this defines TILE, and whether it STANDARDISES the values.
from libc.stdint cimport int64_t

from fastmc._core.models.rows_table cimport Strided
from fastmc._core.simd.registers cimport vload_transposed
from fastmc._core.simd.vector cimport LANES, prefetch, vd, vload, vset, vstore

cdef enum:
    DOUBLES_AHEAD = 2048  # how far ahead rows are fetched; without that, the copy is several times slower


cdef inline void load_squares(const double* first, Py_ssize_t row_step, const double** rows, Py_ssize_t size,
                              Py_ssize_t p, const double* ahead, const double* centre, const double* inverse_scale,
                              double* tile) noexcept nogil:
    # Of contiguous rows, which follow the `first` if `rows` is NULL.
    cdef Py_ssize_t i, j, k, left
    cdef const double* few[8]
    cdef vd square[8]
    cdef vd column
    cdef double[8] centres, factors  # copies, which no store to the tile can change
    for j from 0 <= j < p by LANES:
        left = min(j, p - LANES)  # the last square overlaps the one before
        for k in range(LANES * STANDARDISES):
            centres[k], factors[k] = centre[left + k], inverse_scale[left + k]
        for i from 0 <= i < size by LANES:
            for k from 0 <= k < LANES * LANES by 8:
                prefetch(ahead + left * TILE + i * LANES + k)
            for k in range(LANES):
                few[k] = first + (i + k) * row_step if rows == NULL else rows[i + k]
            vload_transposed(few, left, square)
            for k in range(LANES):
                column = (square[k] - centres[k]) * factors[k] if STANDARDISES else square[k]
                vstore(tile + (left + k) * TILE + i, column)


cdef inline void load_tile(const Strided* x, Py_ssize_t first, const int64_t* chosen, Py_ssize_t count, Py_ssize_t size,
                           const double* centre, const double* inverse_scale, double* tile) noexcept nogil:
    # Takes `count` rows from the `first`, or chosen[:count] if that is not NULL, and repeats the last of them
    # up to `size` rows.
    cdef Py_ssize_t row_step = x.row_step, column_step = x.column_step, p = x.n_columns, i, j, k
    cdef Py_ssize_t ahead = max(<Py_ssize_t> DOUBLES_AHEAD, TILE * row_step)
    cdef const double* start = x.data + first * row_step
    cdef bint is_run, has_squares = column_step == 1 and p >= LANES
    cdef const double* rows[64]
    cdef vd column
    if has_squares and count == TILE and chosen == NULL:
        load_squares(start, row_step, NULL, TILE, p, start + ahead, centre, inverse_scale, tile)
        return
    if row_step == 1 and count == TILE and chosen == NULL:
        for j in range(p):
            for i from 0 <= i < TILE by LANES:
                prefetch(start + j * column_step + i + 2 * TILE)
                column = vload(start + j * column_step + i)
                vstore(tile + j * TILE + i, (column - centre[j]) * inverse_scale[j] if STANDARDISES else column)
        return
    for i in range(TILE):
        k = min(i, count - 1)
        rows[i] = x.data + row_step * (first + k if chosen == NULL else chosen[k])
    is_run = rows[TILE - 1] - rows[0] == (TILE - 1) * row_step  # only then is it known which rows come next
    if has_squares:
        load_squares(NULL, 0, rows, size, p, rows[0] + is_run * ahead, centre, inverse_scale, tile)
        return
    for i from 0 <= i < size by LANES:
        for j in range(p):
            prefetch(rows[i] + j * max(column_step, <Py_ssize_t> LANES) + is_run * (32 * LANES * row_step))
            column = vset(rows[i][j * column_step])
            for k in range(1, LANES):
                (<double*> &column)[k] = rows[i + k][j * column_step]
            vstore(tile + j * TILE + i, (column - centre[j]) * inverse_scale[j] if STANDARDISES else column)
