from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport int64_t

from fastmc._core.models.gather cimport Gather, Source
from fastmc._core.simd.vector cimport LANES, prefetch, vd, vload, vset, vstore, vsum


cdef inline void fetch_rows(const Source* matrix, const int64_t* rows) noexcept nogil:
    # Four at once, which share the loop's cost.
    cdef Py_ssize_t last = (matrix.n_columns - 1) * matrix.column_step, j = 0, k
    cdef Py_ssize_t skip = 8 if matrix.column_step == 1 else 1
    cdef const double* row[4]
    for k in range(4):
        row[k] = matrix.x + rows[k] * matrix.row_step
        prefetch(row[k] + last)
    while j < matrix.n_columns - 1:
        for k in range(4):
            prefetch(row[k] + j * matrix.column_step)
        j += skip


cdef inline void centre_and_multiply(const Source* matrix, const double** row, Py_ssize_t j, vd coefficients,
                                     double* block, vd* sums) noexcept nogil:
    # One vector, from column j on, of each of four rows.
    cdef vd centre = vload(matrix.centre + j), centred
    cdef Py_ssize_t k
    for k in range(4):
        centred = vload(row[k] + j) - centre
        vstore(block + k * matrix.n_columns + j, centred)
        sums[k] += centred * coefficients


cdef void predict(const Source* source, const int64_t* rows, Py_ssize_t count, const double* beta, double* block,
                  double* eta, const int64_t* later, Py_ssize_t n_later) noexcept nogil:
    # A row's last vector ends with the row, and its coefficients are zero where it overlaps the one before.
    cdef Source matrix = source[0]
    cdef Py_ssize_t p = matrix.n_columns, last = p - LANES, i = 0, j, k
    cdef bint has_vectors = matrix.column_step == 1 and last >= 0
    cdef const double* row[4]
    cdef vd sums[4]
    cdef double last_beta[LANES]
    cdef double total, entry
    if has_vectors:
        for k in range(LANES):
            last_beta[k] = beta[last + k] if last + k >= (p - 1) // LANES * LANES else 0
    while i < count:
        if i + 4 <= n_later:
            fetch_rows(&matrix, later + i)
        for k in range(4):
            row[k], sums[k] = matrix.x + rows[min(i + k, count - 1)] * matrix.row_step, vset(0)
        if has_vectors:
            j = 0
            while j < last:
                centre_and_multiply(&matrix, row, j, vload(beta + j), block + i * p, sums)
                j += LANES
            centre_and_multiply(&matrix, row, last, vload(last_beta), block + i * p, sums)
            for k in range(4):
                eta[i + k] += vsum(sums[k])
        else:
            for k in range(4):
                total = 0
                for j in range(p):
                    entry = row[k][j * matrix.column_step] - matrix.centre[j]
                    block[(i + k) * p + j] = entry
                    total += entry * beta[j]
                eta[i + k] += total
        i += 4


cdef inline vd column_sums(Py_ssize_t p, const double* block, Py_ssize_t count, const double* slopes) noexcept nogil:
    cdef vd sums[4]
    cdef Py_ssize_t i = 0, k
    for k in range(4):
        sums[k] = vset(0)
    while i < count:
        for k in range(4):
            sums[k] += slopes[i + k] * vload(block + (i + k) * p)
        i += 4
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef void accumulate(Py_ssize_t p, const double* block, Py_ssize_t count, const double* slopes,
                     double* total) noexcept nogil:
    cdef Py_ssize_t last = p - LANES, i, j = 0
    if last < 0:
        for i in range(count):
            for j in range(p):
                total[j] += slopes[i] * block[i * p + j]
        return
    cdef vd last_total = vload(total + last)  # read first, since the vector before may overlap it
    while j < last:
        vstore(total + j, vload(total + j) + column_sums(p, block + j, count, slopes))
        j += LANES
    vstore(total + last, last_total + column_sums(p, block + last, count, slopes))


cdef Gather table = Gather(predict, accumulate)
TABLE = PyCapsule_New(&table, NULL, NULL)
