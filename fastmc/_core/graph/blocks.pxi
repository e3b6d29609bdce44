# The operations of a loop that are not elementwise. Each takes the n elements of one block.
# Every array has slack, so whole vectors may be read and written, but what lies beyond n is rubbish.

cdef double[8] LANE_NUMBERS = [0, 1, 2, 3, 4, 5, 6, 7]


cdef inline vd first_lanes(Py_ssize_t count, vd v) noexcept nogil:
    return vif_less(vload(LANE_NUMBERS), vset(count), v, vset(0))


cdef inline vd term(int64_t op, const double* a, const double* b) noexcept nogil:
    if op == SUM:
        return vload(a)
    return vload(a) * vload(b) if op == DOT else vlarger(vload(a), vload(b))


cdef inline double total(int64_t op, Py_ssize_t n, const double* a, const double* b) noexcept nogil:
    cdef vd sums[4]
    cdef Py_ssize_t i = 0, k
    for k in range(4):
        sums[k] = vset(0)
    while i + 4 * LANES <= n:
        for k in range(4):
            sums[k] += term(op, a + i + k * LANES, b + i + k * LANES)
        i += 4 * LANES
    while i < n:
        sums[0] += first_lanes(n - i, term(op, a + i, b + i))
        i += LANES
    return vsum((sums[0] + sums[1]) + (sums[2] + sums[3]))


cdef double sum_log1p(Py_ssize_t n, const double* a) noexcept nogil:
    # For values that are not negative. Keeping the product of the 1 + a, less one, takes few logs and loses nothing.
    cdef vd even = vset(0), odd = vset(0), x, y
    cdef Py_ssize_t i
    for i from 0 <= i < n by 2 * LANES:
        x, y = first_lanes(n - i, vload(a + i)), first_lanes(n - i - LANES, vload(a + i + LANES))
        even, odd = even * (x + 1.0) + x, odd * (y + 1.0) + y
    if vsum(even + odd) < 1e300:
        return vsum(vlog1p(even) + vlog1p(odd))
    cdef double result = 0
    for i in range(n):
        result += log1p(a[i])
    return result


ctypedef struct Run:  # of indices that stay the same, or rise by one. None crosses the end of a block.
    int32_t length, first, step


cdef inline const Run* runs_of_block(const int32_t* table, Py_ssize_t start) noexcept nogil:
    # The table begins with the place of each block's first run.
    return <const Run*> (table + table[start // BLOCK])


cdef void gather_runs(Py_ssize_t n, double* out, const double* source, const Run* run) noexcept nogil:
    cdef Py_ssize_t i
    cdef const double* end = out + n
    while out < end:
        if run.step:
            for i from 0 <= i < run.length by LANES:
                vstore(out + i, vload(source + run.first + i))
        else:
            for i from 0 <= i < run.length by LANES:
                vstore(out + i, vset(source[run.first]))
        out += run.length
        run += 1


cdef void scatter_runs(Py_ssize_t n, double* out, const double* values, const Run* run) noexcept nogil:
    cdef Py_ssize_t i
    cdef const double* end = values + n
    while values < end:
        if run.step:
            for i from 0 <= i < run.length by LANES:
                vstore(out + run.first + i, vload(out + run.first + i) + first_lanes(run.length - i, vload(values + i)))
        else:
            out[run.first] += total(SUM, run.length, values, values)
        values += run.length
        run += 1


cdef inline const double* row_of(const double* tiles, Py_ssize_t columns, Py_ssize_t row) noexcept nogil:
    # Its entries are TILE apart.
    return tiles + (row - row % TILE) * columns + row % TILE


cdef void matvec(Py_ssize_t n, Py_ssize_t columns, double* out, const double* x, const double* tiles) noexcept nogil:
    cdef vd sums[4]
    cdef Py_ssize_t i, j, k
    cdef const double* entries
    for i from 0 <= i < n by 4 * LANES:
        entries = row_of(tiles, columns, i)
        for k in range(4):
            sums[k] = vset(0)
        for j in range(columns):
            for k in range(4):
                sums[k] += x[j] * vload(entries + j * TILE + k * LANES)
        for k in range(4):
            vstore(out + i + k * LANES, sums[k])


cdef inline void rmatvec_columns(int width, Py_ssize_t n, Py_ssize_t columns, double* out, const double* values,
                                 const double* tiles) noexcept nogil:
    cdef vd sums[8]
    cdef vd value
    cdef Py_ssize_t i, j, whole = n - n % LANES
    cdef const double* entries
    for j in range(width):
        sums[j] = vset(0)
    for i from 0 <= i < n by LANES:
        value = vload(values + i) if i < whole else first_lanes(n - i, vload(values + i))
        entries = row_of(tiles, columns, i)
        for j in range(width):
            sums[j] += value * vload(entries + j * TILE)
    for j in range(width):
        out[j] += vsum(sums[j])


cdef void rmatvec(Py_ssize_t n, Py_ssize_t columns, double* out, const double* values,
                  const double* tiles) noexcept nogil:
    cdef Py_ssize_t j = 0
    while j + 8 <= columns:
        rmatvec_columns(8, n, columns, out + j, values, tiles + j * TILE)
        j += 8
    if j + 4 <= columns:
        rmatvec_columns(4, n, columns, out + j, values, tiles + j * TILE)
        j += 4
    if j + 2 <= columns:
        rmatvec_columns(2, n, columns, out + j, values, tiles + j * TILE)
        j += 2
    if j < columns:
        rmatvec_columns(1, n, columns, out + j, values, tiles + j * TILE)


cdef void on_chosen_rows(int64_t op, Py_ssize_t n, const int64_t* rows, Py_ssize_t columns, double* out,
                         const double* a, const double* table) noexcept nogil:
    cdef const int32_t* indices = <const int32_t*> table
    cdef const double* entries
    cdef double value
    cdef Py_ssize_t i, j
    cdef int64_t gaps = rows[0] % TILE
    if op == TAKE or op == MATVEC or op == RMATVEC:  # whole tiles, if the rows run on from the start of one
        for i in range(n):
            gaps |= (rows[i] - i) ^ rows[0]
        if gaps == 0:
            if op == TAKE:
                memcpy(out, table + rows[0], n * sizeof(double))
            elif op == MATVEC:
                matvec(n, columns, out, a, table + rows[0] * columns)
            else:
                rmatvec(n, columns, out, a, table + rows[0] * columns)
            return
    for i in range(n):
        if op == TAKE:
            out[i] = table[rows[i]]
        elif op == GATHER:
            out[i] = a[indices[rows[i]]]
        elif op == SCATTER:
            out[indices[rows[i]]] += a[i]
        elif op == MATVEC:
            entries, value = row_of(table, columns, rows[i]), 0
            for j in range(columns):
                value += entries[j * TILE] * a[j]
            out[i] = value
        else:
            entries, value = row_of(table, columns, rows[i]), a[i]
            for j in range(columns):
                out[j] += entries[j * TILE] * value
