from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport fabs
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fastmc._core.simd.vector cimport (
    LANES, prefetch, vabs, vd, vexp, vif_less, vload, vlog, vmax, vmin, vset, vsqrt, vstore, vsum,
)
from fastmc._core.subsets.loops cimport TILE, Digest, Gram, Leaders, Loops
from fastmc._core.subsets.state cimport Scan, list_members

include "fastmc/_core/subsets/elimination.pxi"


cdef void logits(Py_ssize_t n, double* values) noexcept nogil:
    cdef Py_ssize_t j = 0
    while j < n:
        vstore(values + j, vlog(vload(values + j) / (vset(1) - vload(values + j))))
        j += LANES


cdef void sigmoids(Py_ssize_t n, double* values) noexcept nogil:
    cdef Py_ssize_t j = 0
    while j < n:
        vstore(values + j, vset(1) / (vexp(-vload(values + j)) + 1.0))
        j += LANES


cdef inline uint64_t bits_of(double value) noexcept nogil:
    cdef uint64_t bits
    memcpy(&bits, &value, 8)
    return bits


cdef inline uint64_t hashed(double value, uint64_t key) noexcept nogil:
    # Products of 32-bit halves, as in the NH hash (Black and others, 1999), keep up with memory on any CPU.
    cdef uint64_t keyed = bits_of(value) + key
    return (keyed & 0xFFFFFFFFU) * (keyed >> 32)


cdef uint64_t fingerprint(Py_ssize_t width, const double* row, const uint64_t* keys) noexcept nogil:
    cdef uint64_t total = 0
    cdef Py_ssize_t j
    for j in range(width):
        total += hashed(row[j], keys[j])
    return total


cdef Digest digest(Py_ssize_t width, const double* row, const uint64_t* keys, double per_unit,
                   uint16_t* out) noexcept nogil:
    cdef uint64_t total = 0, rounded_sum = 0, top_bits
    cdef uint32_t top = 0, units, part  # as bits, a negative number or a NaN is above every valid one
    cdef Py_ssize_t first, j
    cdef double largest
    for first from 0 <= first < width by 128:
        for j in range(16):  # the next row arrives meanwhile
            prefetch(row + width + first + 8 * j)
        part = 0
        for j in range(first, min(first + 128, width)):
            top = max(top, <uint32_t> (bits_of(row[j] + 0.0) >> 32))  # adding zero turns -0.0 into 0.0
            units = <uint32_t> bits_of((row[j] * per_unit - 0.5) + 6755399441055744.0) + 1
            total, part, out[j] = total + hashed(row[j], keys[j]), part + units, units
        rounded_sum += part
    top_bits = <uint64_t> top << 32
    memcpy(&largest, &top_bits, 8)
    return Digest(largest, total, rounded_sum)


cdef int64_t rounded_excess(Py_ssize_t width, const uint16_t* row, const uint16_t* floor,
                            const uint16_t* later) noexcept nogil:
    cdef int64_t total = 0
    cdef uint32_t part  # narrow, so that the loop vectorises well
    cdef Py_ssize_t block, j
    for block in range(width // 128):
        for j in range(4):
            prefetch(later + 128 * block + 32 * j)
        part = 0
        for j in range(128):
            part += <uint16_t> (max(row[128 * block + j], floor[128 * block + j]) - floor[128 * block + j])
        total += part
    for j in range(width - width % 128, width):
        total += max(row[j], floor[j]) - floor[j]
    return total


cdef double excess(Py_ssize_t width, const double* row, const double* floor) noexcept nogil:
    cdef vd zero = vset(0), even = zero, odd = zero
    cdef Py_ssize_t j = 0
    while j + 2 * LANES <= width:
        even += vmax(vload(row + j) - vload(floor + j), zero)
        odd += vmax(vload(row + j + LANES) - vload(floor + j + LANES), zero)
        j += 2 * LANES
    if j < width:
        even += vmax(vload(row + j) - vload(floor + j), zero)
    return vsum(even + odd)


cdef double swap_excess(const Leaders* top, const double* leaving, const double* joining) noexcept nogil:
    cdef vd total = vset(0), first, without
    cdef Py_ssize_t j = 0
    while j < top.width:
        first = vload(top.first + j)
        without = vif_less(vload(leaving + j), first, first, vload(top.second + j))
        total += vmax(without, vload(joining + j)) - first
        j += LANES
    return vsum(total)


cdef void admit(Leaders* top, const double* row) noexcept nogil:
    cdef vd first, entry
    cdef Py_ssize_t j = 0, width = top.width
    cdef double* firsts = top.first
    cdef double* seconds = top.second
    while j < width:
        first, entry = vload(firsts + j), vload(row + j)
        vstore(seconds + j, vmax(vload(seconds + j), vmin(entry, first)))
        vstore(firsts + j, vmax(first, entry))
        j += LANES


cdef void dismiss(Leaders* top, const double* row, const double* matrix, const int64_t* members,
                  Py_ssize_t size) noexcept nogil:
    cdef vd first, second, entry, zero = vset(0)
    cdef Py_ssize_t j = 0, k, width = top.width
    while j < width:
        entry = vload(row + j)
        if vsum(vif_less(entry, vload(top.second + j), zero, entry)) > 0:
            first = second = zero
            for k in range(size):
                entry = vload(matrix + members[k] * width + j)
                second = vmax(second, vmin(entry, first))
                first = vmax(first, entry)
            vstore(top.first + j, first)
            vstore(top.second + j, second)
        j += LANES


cdef void solve(Py_ssize_t size, Py_ssize_t first, const double* factor, Py_ssize_t stride,
                const double* reciprocals, double* x) noexcept nogil:
    # Four columns at a time, so that x is read and written a quarter as often.
    cdef double known[4]
    cdef const double* columns
    cdef Py_ssize_t a, b, row, j = first - first % 4
    while j < size:
        columns = factor + j * stride
        for a in range(4):
            known[a] = x[j + a]
            for b in range(a):
                known[a] -= known[b] * columns[b * stride + j + a]
            known[a] *= reciprocals[j + a]
        for a in range(4):
            x[j + a] = known[a]
        j += 4
        row = j
        while row < size:
            vstore(
                x + row,
                vload(x + row) - known[0] * vload(columns + row) - known[1] * vload(columns + stride + row)
                - known[2] * vload(columns + 2 * stride + row) - known[3] * vload(columns + 3 * stride + row),
            )
            row += LANES


cdef void rotate(Py_ssize_t n, double cosine, double sine, double* a, double* b) noexcept nogil:
    # It runs on into the zeros that pad both columns.
    cdef vd left, right
    cdef Py_ssize_t row = 0
    while row < n:
        left, right = vload(a + row), vload(b + row)
        vstore(a + row, cosine * left + sine * right)
        vstore(b + row, cosine * right - sine * left)
        row += LANES


cdef inline void factor_tile(Py_ssize_t side, double* work, Py_ssize_t i, Py_ssize_t j, bint on_diagonal,
                             double* out) noexcept nogil:
    # Rows i... and columns j... of the factor, whose diagonal is kept as reciprocals.
    cdef vd tile[TILE][TILE]
    cdef Py_ssize_t a, b, p, stride = side * LANES
    cdef double* rows = work + i * stride
    cdef const double* above = work + j * stride
    for a in range(TILE):
        for b in range(TILE):
            tile[a][b] = vload(rows + a * stride + (j + b) * LANES)
    for p in range(j):
        for a in range(TILE):
            for b in range(TILE):
                tile[a][b] -= vload(rows + a * stride + p * LANES) * vload(above + b * stride + p * LANES)
    for b in range(TILE):
        for a in range(b if on_diagonal else 0, TILE):
            for p in range(b):
                tile[a][b] -= tile[a][p] * vload(above + b * stride + (j + p) * LANES)
            if on_diagonal and a == b:
                vstore(out + (i + a) * LANES, tile[a][b])
                tile[a][b] = vset(1) / vsqrt(vabs(tile[a][b]))
            else:
                tile[a][b] *= vload(above + b * stride + (j + b) * LANES)
            vstore(rows + a * stride + (j + b) * LANES, tile[a][b])


cdef void pivots(Py_ssize_t side, const double* matrix, Py_ssize_t stride, const int64_t* items, double* work,
                 double* out) noexcept nogil:
    cdef const double* rows[LANES]
    cdef double entries[LANES]
    cdef Py_ssize_t i, j, lane
    for i in range(side):
        for lane in range(LANES):
            rows[lane] = matrix + items[i * LANES + lane] * stride
        for j in range(i):
            for lane in range(LANES):
                entries[lane] = rows[lane][items[j * LANES + lane]]
            vstore(work + (i * side + j) * LANES, vload(entries))
        vstore(work + (i * side + i) * LANES, vset(1))
    for j in range(side // TILE):
        factor_tile(side, work, j * TILE, j * TILE, True, out)
        for i in range(j + 1, side // TILE):
            factor_tile(side, work, i * TILE, j * TILE, False, out)


cdef Loops table = Loops(
    LANES, logits, sigmoids, fingerprint, digest, rounded_excess, excess, swap_excess, admit, dismiss, solve, rotate,
    pivots, scan,
)
TABLE = PyCapsule_New(&table, NULL, NULL)
