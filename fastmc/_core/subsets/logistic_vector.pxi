from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport uint16_t

from fastmc._core.simd.vector cimport LANES, vd, vif_less, vload, vlog, vmax, vmin, vpow2, vset, vstore, vsum
from fastmc._core.subsets.logistic cimport LEVELS, MAX_PAIRS, MAX_PREDICTORS, SETS, Logistic, Regression


cdef inline vd rough_exp(vd x) noexcept nogil:
    # Within 0.01%. A proposal need only be scored by the same rule as it is drawn.
    cdef vd shifted = x * 1.4426950408889634 + 6755399441055744.0
    cdef vd r = x - (shifted - 6755399441055744.0) * 0.6931471805599453
    return ((((r * (1.0 / 24) + 1.0 / 6) * r + 0.5) * r + 1.0) * r + 1.0) * vpow2(shifted)


cdef inline void predict(const Regression* model, const double* tile, vd* chances) noexcept nogil:
    cdef vd sums[SETS]
    cdef Py_ssize_t a, v
    for v in range(SETS // LANES):
        sums[v] = vset(0)
    for a in range(model.size):
        for v in range(SETS // LANES):
            sums[v] -= model.coefficients[a] * vload(tile + model.rows[a] + v * LANES)
    for v in range(SETS // LANES):
        chances[v] = vset(1) / (rough_exp(vmin(vset(30), vmax(vset(-30), sums[v]))) + 1.0)


cdef void visit(const Regression* model, const double* tile, double least, const uint16_t* bits, double* outcome,
                double* product) noexcept nogil:
    cdef vd chances[SETS]
    cdef double levels[SETS]
    cdef vd cut, one = vset(1), top = vset(LEVELS)
    cdef Py_ssize_t v
    if model.size > 1:
        predict(model, tile, chances)
    else:  # only the constant
        cut = one / (rough_exp(vset(min(30, max(-30, -model.coefficients[0])))) + 1.0)
        for v in range(SETS // LANES):
            chances[v] = cut
    if bits != NULL:
        for v in range(SETS):
            levels[v] = bits[v]
    for v in range(SETS // LANES):
        cut = (chances[v] * top + 6755399441055744.0) - 6755399441055744.0  # to the nearest whole number
        cut = vmin(vmax(cut, vset(least)), top - least)
        if bits != NULL:
            vstore(outcome + v * LANES, vif_less(vload(levels + v * LANES), cut, one, vset(0)))
        cut = vif_less(vload(outcome + v * LANES), one, top - cut, cut)
        vstore(product + v * LANES, vload(product + v * LANES) * cut * (1.0 / LEVELS))


cdef double expand(const Regression* model, const double* tiles, Py_ssize_t n_tiles, Py_ssize_t tile_size,
                   Py_ssize_t outcome, double* gradient, double* hessian) noexcept nogil:
    cdef vd chances[SETS]
    cdef vd errors[SETS]
    cdef vd weighted[SETS]
    cdef vd slopes[MAX_PREDICTORS]
    cdef vd curvatures[MAX_PAIRS]
    cdef vd total, entry, one = vset(1), log_likelihood = vset(0)
    cdef Py_ssize_t t, a, b, v, size = model.size
    cdef const double* tile
    for a in range(size):
        slopes[a] = vset(0)
    for a in range(size * (size + 1) // 2):
        curvatures[a] = vset(0)
    for t in range(n_tiles):
        tile, total = tiles + t * tile_size, one
        predict(model, tile, chances)
        for v in range(SETS // LANES):
            entry = vload(tile + outcome + v * LANES)
            errors[v] = entry - chances[v]
            total *= vif_less(entry, one, one - chances[v], chances[v])
            chances[v] *= one - chances[v]
        log_likelihood += vlog(total)
        for a in range(size):
            total = slopes[a]
            for v in range(SETS // LANES):
                entry = vload(tile + model.rows[a] + v * LANES)
                total += entry * errors[v]
                weighted[v] = entry * chances[v]
            slopes[a] = total
            for b in range(a + 1):
                total = curvatures[a * (a + 1) // 2 + b]
                for v in range(SETS // LANES):
                    total += weighted[v] * vload(tile + model.rows[b] + v * LANES)
                curvatures[a * (a + 1) // 2 + b] = total
    for a in range(size):
        gradient[a] = vsum(slopes[a])
        for b in range(a + 1):
            hessian[a * size + b] = vsum(curvatures[a * (a + 1) // 2 + b])
    return vsum(log_likelihood)


cdef Logistic table = Logistic(visit, expand)
TABLE = PyCapsule_New(&table, NULL, NULL)
