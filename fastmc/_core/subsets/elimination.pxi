# A Gibbs sweep over a Gram matrix by Gauss-Jordan elimination, included by loops_vector.pxi.
#
# Once the members are eliminated, an item's gain needs only its diagonal entry and its entry against the response.
# A flip is one more elimination. The matrix is never formed: it is G less one outer product for each elimination,
# and only the items still to come are kept up.
#
# Undoing an elimination is not backward stable, so the sweep stops where rounding could begin to matter.

ctypedef struct Eliminated:
    Py_ssize_t count, width
    double residual
    double least_pivot
    double* diagonal  # an outsider's pivot, or minus one over a member's
    double* cross  # against the response
    double* rows  # one for each elimination
    double* reciprocals  # of its diagonal entry
    double* factors  # the multiple of each row that the next one loses


cdef inline void extend_row(const Eliminated* table, const double* gram_row, Py_ssize_t first, Py_ssize_t vectors,
                            double reciprocal, double slope) noexcept nogil:
    # This stretch of the next row, and its effect. `vectors` is a constant, so that the sums stay in registers.
    cdef vd sums[8]
    cdef double* row = table.rows + first
    cdef double* diagonal = table.diagonal + first
    cdef double* cross = table.cross + first
    cdef Py_ssize_t r, v
    for v in range(vectors):
        sums[v] = vload(gram_row + first + v * LANES)
    for r in range(table.count):
        for v in range(vectors):
            sums[v] -= table.factors[r] * vload(row + v * LANES)
        row += table.width
    for v in range(vectors):
        vstore(row + v * LANES, sums[v])
        vstore(diagonal + v * LANES, vload(diagonal + v * LANES) - sums[v] * sums[v] * reciprocal)
        vstore(cross + v * LANES, vload(cross + v * LANES) - sums[v] * slope)


cdef void eliminate(Eliminated* table, const double* gram_row, Py_ssize_t item, Py_ssize_t first) noexcept nogil:
    # Only columns from `first`, a multiple of LANES, are kept up.
    cdef Py_ssize_t r, count = table.count, width = table.width
    cdef double pivot = table.diagonal[item], reciprocal = 1 / pivot, slope = table.cross[item] * reciprocal
    table.residual -= table.cross[item] * slope
    for r in range(count):
        table.factors[r] = table.rows[r * width + item] * table.reciprocals[r]
    while first + 8 * LANES <= width:
        extend_row(table, gram_row, first, 8, reciprocal, slope)
        first += 8 * LANES
    if first + 4 * LANES <= width:
        extend_row(table, gram_row, first, 4, reciprocal, slope)
        first += 4 * LANES
    if first + 3 * LANES == width:
        extend_row(table, gram_row, first, 3, reciprocal, slope)
    elif first + 2 * LANES == width:
        extend_row(table, gram_row, first, 2, reciprocal, slope)
    elif first < width:
        extend_row(table, gram_row, first, 1, reciprocal, slope)
    table.rows[count * width + item], table.diagonal[item], table.cross[item] = pivot - 1, -reciprocal, slope
    table.reciprocals[count], table.count = reciprocal, count + 1
    table.least_pivot = min(table.least_pivot, min(fabs(pivot), fabs(reciprocal)))


cdef Py_ssize_t scan(const Gram* gram, const Scan* rule, uint8_t* mask, int64_t* members, double* work,
                     Py_ssize_t capacity) noexcept nogil:
    cdef Py_ssize_t n = gram.n, width = (n + LANES - 1) // LANES * LANES, i, first
    cdef Py_ssize_t size = list_members(mask, n, members)
    if 2 * size > capacity:
        return 0
    cdef double* signs = work  # of the diagonal
    cdef Eliminated table = Eliminated(0, width, 1, 1, work + width, work + 2 * width, work + 3 * width, NULL, NULL)
    table.reciprocals = table.rows + capacity * width
    table.factors = table.reciprocals + capacity
    for i in range(width):
        signs[i], table.diagonal[i], table.cross[i] = 1, 1, gram.matrix[n * (n + 2) + min(i, n)]
    for i in range(size):
        if not table.diagonal[members[i]] > gram.tolerance:
            return 0
        eliminate(&table, gram.matrix + members[i] * (n + 2), members[i], 0)
        signs[members[i]] = -1

    cdef double margins[LANES]
    cdef double safety[LANES]
    cdef double error, least_pivot, least_residual, before
    cdef vd zero = vset(0), sign, diagonal, cross, after, change, slack, steps
    i = 0
    while i < n:
        # Rounding may move a log odds by about 1e-5 at these limits.
        error, before = 1e-16 / table.least_pivot, table.residual + gram.floor
        least_pivot, least_residual = max(1e5 * error, 100 * gram.tolerance), 1e5 * error * fabs(gram.residual_power)
        if size == gram.rank or table.count == capacity or not before > least_residual:
            return i
        while True:  # on to the next item that flips
            first = i - i % LANES
            sign, diagonal, cross = vload(signs + first), vload(table.diagonal + first), vload(table.cross + first)
            slack = vmin(sign * diagonal - least_pivot, vset(1 / least_pivot) - sign * diagonal)
            change = gram.det_power * vlog(vabs(diagonal)) if gram.det_power else zero
            if gram.residual_power:
                after = before - cross * cross / diagonal
                change += gram.residual_power * vlog(after * (1 / before))
                slack = vmin(after - least_residual, slack)
            steps = vif_less(sign, zero, vset(rule.steps[size - (size > 0)]), vset(rule.steps[size]))
            change = rule.scale * change - sign * (vload(rule.bars + first) - steps)
            vstore(safety, slack)
            vstore(margins, vif_less(zero, slack, change, vset(1)))
            while i < first + LANES and not margins[i - first] > 0:
                i += 1
            if i >= n:
                return n
            if i < first + LANES:
                break
        if not safety[i - first] > 0:
            return i
        eliminate(&table, gram.matrix + i * (n + 2), i, first)
        mask[i] ^= 1
        size += 2 * mask[i] - 1
        i += 1
    return n
