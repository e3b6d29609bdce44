from cpython.pycapsule cimport PyCapsule_New

from fastmc._core.simd.algebra cimport Algebra
from fastmc._core.simd.vector cimport LANES, vd, vload, vset, vstore, vsum


cdef double dot(Py_ssize_t n, const double* a, const double* b) noexcept nogil:
    cdef vd sums[4]
    cdef Py_ssize_t i = 0, k
    for k in range(4):
        sums[k] = vset(0)
    while i + 4 * LANES <= n:
        for k in range(4):
            sums[k] += vload(a + i + k * LANES) * vload(b + i + k * LANES)
        i += 4 * LANES
    while i + LANES <= n:
        sums[0] += vload(a + i) * vload(b + i)
        i += LANES
    cdef double total = vsum((sums[0] + sums[1]) + (sums[2] + sums[3]))
    for k in range(i, n):
        total += a[k] * b[k]
    return total


cdef void add_scaled(Py_ssize_t n, const double* y, double scale, const double* x,
                     double* out) noexcept nogil:
    cdef Py_ssize_t i = 0, k
    while i + LANES <= n:
        vstore(out + i, vload(y + i) + scale * vload(x + i))
        i += LANES
    for k in range(i, n):
        out[k] = y[k] + scale * x[k]


cdef void matvec(Py_ssize_t rows, Py_ssize_t columns, const double* matrix, const double* x,
                 double* out) noexcept nogil:
    cdef vd sums[4]
    cdef Py_ssize_t i = 0, j, k, whole = columns - columns % LANES
    cdef const double* row
    cdef double total
    while i + 4 <= rows:
        row = matrix + i * columns
        for k in range(4):
            sums[k] = vset(0)
        j = 0
        while j < whole:
            for k in range(4):
                sums[k] += vload(row + k * columns + j) * vload(x + j)
            j += LANES
        for k in range(4):
            total = vsum(sums[k])
            for j in range(whole, columns):
                total += row[k * columns + j] * x[j]
            out[i + k] = total
        i += 4
    for k in range(i, rows):
        out[k] = dot(columns, matrix + k * columns, x)


cdef inline void combine_rows(Py_ssize_t rows, Py_ssize_t columns, const double* matrix, const double* x,
                              double* out, int n_vectors) noexcept nogil:
    cdef vd sums[6]
    cdef Py_ssize_t i, k
    for k in range(n_vectors):
        sums[k] = vset(0)
    for i in range(rows):
        for k in range(n_vectors):
            sums[k] += x[i] * vload(matrix + i * columns + k * LANES)
    for k in range(n_vectors):
        vstore(out + k * LANES, sums[k])


cdef void matvec_transposed(Py_ssize_t rows, Py_ssize_t columns, const double* matrix, const double* x,
                            double* out) noexcept nogil:
    cdef Py_ssize_t i, j = 0
    cdef double total
    if columns < LANES:
        for j in range(columns):
            total = 0
            for i in range(rows):
                total += x[i] * matrix[i * columns + j]
            out[j] = total
        return
    while j + 6 * LANES <= columns:
        combine_rows(rows, columns, matrix + j, x, out + j, 6)
        j += 6 * LANES
    while j + 2 * LANES <= columns:
        combine_rows(rows, columns, matrix + j, x, out + j, 2)
        j += 2 * LANES
    while j < columns:
        j = min(j, columns - LANES)  # the last vector overlaps the one before it
        combine_rows(rows, columns, matrix + j, x, out + j, 1)
        j += LANES


cdef Algebra table = Algebra(dot, add_scaled, matvec, matvec_transposed)
TABLE = PyCapsule_New(&table, NULL, NULL)
