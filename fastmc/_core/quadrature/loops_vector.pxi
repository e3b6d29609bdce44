from cpython.pycapsule cimport PyCapsule_New

from fastmc._core.quadrature.loops cimport (
    CAUCHY, MATERN_12, MATERN_32, MATERN_52, SQUARED_EXPONENTIAL, Pivot, QuadratureLoops,
)
from fastmc._core.simd.vector cimport (
    LANES, vabs, vd, vexp_bounded, vif_less, vload, vmax, vset, vstore,
)

cdef enum:
    VECTORS = 8  # to a group
    SIDE_BY_SIDE = 4  # vectors whose distances are summed together


cdef inline void family_row(int family, Py_ssize_t dim, const double* x, const double* columns,
                            Py_ssize_t stride, Py_ssize_t count, double* out) noexcept nogil:
    # A product of Matérn kernels is a product of polynomials times a single exponential.
    cdef vd exponents[SIDE_BY_SIDE]
    cdef vd products[SIDE_BY_SIDE]
    cdef vd u, value, far = vset(700.0)
    cdef Py_ssize_t j = 0, a, k
    while j < count:
        for k in range(SIDE_BY_SIDE):
            exponents[k], products[k] = vset(0), vset(1)
        for a in range(dim):
            for k in range(SIDE_BY_SIDE):
                u = vload(columns + a * stride + j + k * LANES) - x[a]
                if family == SQUARED_EXPONENTIAL:
                    exponents[k] += u * u
                elif family == CAUCHY:
                    products[k] /= u * u + 1.0
                else:
                    u = vabs(u)
                    exponents[k] += u
                    if family == MATERN_32:
                        products[k] *= u + 1.0
                    elif family == MATERN_52:
                        products[k] *= (u * (1.0 / 3.0) + 1.0) * u + 1.0
        for k in range(SIDE_BY_SIDE):
            # Beyond `far` the exponential is out of its range and the product may have overflowed.
            value = products[k] * vexp_bounded(-exponents[k])
            vstore(out + j + k * LANES, vif_less(exponents[k], far, value, vset(0)))
        j += SIDE_BY_SIDE * LANES


cdef void gram_row(int family, Py_ssize_t dim, const double* x, const double* columns, Py_ssize_t stride,
                   Py_ssize_t count, double* out) noexcept nogil:
    # A constant first argument lets the compiler make one loop for each family.
    if family == SQUARED_EXPONENTIAL:
        family_row(SQUARED_EXPONENTIAL, dim, x, columns, stride, count, out)
    elif family == CAUCHY:
        family_row(CAUCHY, dim, x, columns, stride, count, out)
    elif family == MATERN_12:
        family_row(MATERN_12, dim, x, columns, stride, count, out)
    elif family == MATERN_32:
        family_row(MATERN_32, dim, x, columns, stride, count, out)
    else:
        family_row(MATERN_52, dim, x, columns, stride, count, out)


cdef void blend(Py_ssize_t count, double step, const double* row, const double* means, double* fitted,
                double* witness) noexcept nogil:
    cdef Py_ssize_t j = 0
    cdef vd value
    while j < count:
        value = (1.0 - step) * vload(fitted + j) + step * vload(row + j)
        vstore(fitted + j, value)
        vstore(witness + j, vload(means + j) - value)
        j += LANES


cdef void condition(Py_ssize_t count, const Pivot* pivot, double* factor, double* residuals,
                    double* variances, double* row) noexcept nogil:
    cdef vd sums[VECTORS]
    cdef vd entry, residual, variance, gain
    cdef Py_ssize_t group = VECTORS * LANES, n_groups = (count + group - 1) // group, rank = pivot.rank
    cdef Py_ssize_t turn, start, i, j, k
    cdef double inverse_root = 1 / pivot.root
    cdef double* block
    for turn in range(n_groups):
        # Sweeping back and forth starts each step on the part of the factor that is still in cache.
        start = group * (n_groups - 1 - turn if rank & 1 else turn)
        block = factor + start * pivot.capacity
        for k in range(VECTORS):
            sums[k] = vload(row + start + k * LANES)
        for i in range(rank):
            for k in range(VECTORS):
                sums[k] -= pivot.column[i] * vload(block + i * group + k * LANES)
        for k in range(VECTORS):
            j = start + k * LANES
            entry = sums[k] * inverse_root
            residual = vload(residuals + j) - pivot.coefficient * entry
            variance = vload(variances + j) - entry * entry
            gain = (residual * residual + 1e-300) / (vabs(variance) + pivot.jitter)
            vstore(block + rank * group + k * LANES, entry)
            vstore(residuals + j, residual)
            vstore(variances + j, variance)
            vstore(row + j, vif_less(vset(pivot.least_variance), variance, gain, vset(0)))


cdef Py_ssize_t argmax(Py_ssize_t count, const double* values) noexcept nogil:
    cdef vd highest[VECTORS]
    cdef Py_ssize_t group = VECTORS * LANES, j = 0, k, first = count
    cdef double top = values[0]
    for k in range(VECTORS):
        highest[k] = vset(top)
    while j < count:
        for k in range(VECTORS):
            highest[k] = vmax(highest[k], vload(values + j + k * LANES))
        j += group
    cdef double places[VECTORS * 8]  # room for the widest vectors
    for k in range(VECTORS):
        vstore(places + k * LANES, highest[k])
    for k in range(group):
        top = max(top, places[k])
    # Only the places in a group that reached the top need a second look.
    for k in range(group):
        if places[k] == top:
            j = k
            while j < first and values[j] != top:
                j += group
            first = min(first, j)
    return first if first < count else 0


cdef QuadratureLoops table = QuadratureLoops(VECTORS * LANES, gram_row, blend, condition, argmax)
TABLE = PyCapsule_New(&table, NULL, NULL)
