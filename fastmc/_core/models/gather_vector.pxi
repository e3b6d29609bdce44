from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport int64_t

from fastmc._core.models.gather cimport Gather, Source, fetch_row
from fastmc._core.simd.vector cimport LANES, vd, vload, vset, vstore, vsum


cdef void predict(const Source* source, const int64_t* rows, Py_ssize_t count, const double* beta, double* block,
                  double* eta, const int64_t* later, Py_ssize_t n_later) noexcept nogil:
    cdef Source matrix = source[0]
    cdef Py_ssize_t p = matrix.n_columns, whole = p - p % LANES if matrix.column_step == 1 else 0, i = 0, j, k
    cdef const double* row[4]
    cdef vd sums[4]
    cdef vd centred, centre, coefficients
    cdef double total, entry
    while i < count:
        for k in range(i, min(i + 4, n_later)):
            fetch_row(&matrix, later[k])
        for k in range(4):
            row[k], sums[k] = matrix.x + rows[min(i + k, count - 1)] * matrix.row_step, vset(0)
        j = 0
        while j < whole:
            centre, coefficients = vload(matrix.centre + j), vload(beta + j)
            for k in range(4):
                centred = vload(row[k] + j) - centre
                vstore(block + (i + k) * p + j, centred)
                sums[k] += centred * coefficients
            j += LANES
        for k in range(4):
            eta[i + k] += vsum(sums[k])
        if whole < p:
            for k in range(4):
                total = 0
                for j in range(whole, p):
                    entry = row[k][j * matrix.column_step] - matrix.centre[j]
                    block[(i + k) * p + j] = entry
                    total += entry * beta[j]
                eta[i + k] += total
        i += 4


cdef void accumulate(Py_ssize_t p, const double* block, Py_ssize_t count, const double* slopes,
                     double* total) noexcept nogil:
    cdef Py_ssize_t i = 0, j
    cdef double a, b, c, d
    cdef const double* row
    while i < count:
        a, b, c, d, row, j = slopes[i], slopes[i + 1], slopes[i + 2], slopes[i + 3], block + i * p, 0
        while j + LANES <= p:
            vstore(total + j, vload(total + j) + (
                a * vload(row + j) + b * vload(row + p + j) + c * vload(row + 2 * p + j) + d * vload(row + 3 * p + j)
            ))
            j += LANES
        while j < p:
            total[j] += a * row[j] + b * row[p + j] + c * row[2 * p + j] + d * row[3 * p + j]
            j += 1
        i += 4


cdef Gather table = Gather(predict, accumulate)
TABLE = PyCapsule_New(&table, NULL, NULL)
