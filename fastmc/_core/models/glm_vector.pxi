from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport INFINITY
from libc.string cimport memset

from fastmc._core.models.density cimport SEVERAL
from fastmc._core.models.glm cimport GLMVector, PointSum, Tiles
from fastmc._core.simd.registers cimport vheld

include "fastmc/_core/models/family_terms.pxi"

ctypedef vd Real

include "fastmc/_core/models/stirling.pxi"

cdef enum:
    VECTORS = 8  # per tile column: enough independent sums to keep both FMA units busy
    TILE = VECTORS * LANES
    GRADIENT_LINES = (TILE // LINE + 3) // 4  # of each column of the next tile, fetched by the gradient loop
    PREDICT_LINES = 2 * (LANES // 8)  # and by `predict`: a gain with AVX-512, and a loss of a quarter with AVX2


cdef inline void predict(const Tiles* tiles, const double* tile, const double* coefficients, vd* eta,
                         const double* ahead, Py_ssize_t lines) noexcept nogil:
    cdef Py_ssize_t p = tiles.n_columns, j, k
    cdef const double* beta = coefficients + tiles.intercept
    cdef vd sums[VECTORS]
    for k in range(VECTORS):
        sums[k] = vset(coefficients[0] if tiles.intercept else 0)
    if tiles.has_offset:
        for k in range(VECTORS):
            sums[k] += vload(tile + (p + 1 + tiles.weighted) * TILE + k * LANES)
    for j in range(p):
        ahead = prefetch_lines(ahead, lines)
        for k in range(VECTORS):
            sums[k] += beta[j] * vload(tile + j * TILE + k * LANES)
    for k in range(VECTORS):
        eta[k] = sums[k]


cdef inline void add_gradient(Py_ssize_t p, const double* tile, const vd* slopes, double* partial, const double* ahead,
                              Py_ssize_t lines) noexcept nogil:
    # partial holds one vector for each column, then one for the intercept.
    cdef vd held[VECTORS]
    cdef vd even = vload(partial + p * LANES), odd
    cdef Py_ssize_t j, k
    for k in range(VECTORS):
        held[k] = slopes[k]
        even += held[k]
    vstore(partial + p * LANES, even)
    for j in range(p):
        ahead = prefetch_lines(ahead, lines)
        even, odd = vload(partial + j * LANES), vset(0)
        for k in range(VECTORS // 2):
            even += held[2 * k] * vload(tile + j * TILE + 2 * k * LANES)
            odd += held[2 * k + 1] * vload(tile + j * TILE + (2 * k + 1) * LANES)
        vstore(partial + j * LANES, even + odd)


cdef void sum_tiles(const Tiles* tiles, Py_ssize_t count, PointSum* points, double* curvatures,
                    double* work) noexcept nogil:
    cdef Py_ssize_t p = tiles.n_columns, n_partial = (p + 1) * LANES, t, c, j
    cdef bint wants_gradient = points[0].grad != NULL, is_alone = count == 1 and wants_gradient
    cdef const double* tile
    cdef const double* weights
    cdef const double* ahead
    # The next tile is fetched in order, mostly during the family's arithmetic, and each point fetches a share.
    # Fetching further ahead is a quarter slower from main memory.
    cdef Py_ssize_t left = tiles.stride // LINE - is_alone * p * (GRADIENT_LINES + PREDICT_LINES)
    cdef Py_ssize_t lines = (left - 1) // (count * VECTORS) + 1
    cdef vd eta[VECTORS]
    cdef vd slopes[VECTORS]
    cdef LogisticSum logistic[SEVERAL]
    for c in range(count):
        logistic[c] = LogisticSum(vset(0), vset(1))
    if wants_gradient:
        memset(work, 0, count * n_partial * sizeof(double))
    for t in range(tiles.count):
        tile = tiles.data + t * tiles.stride
        ahead = tile + tiles.stride if tiles.upcoming == NULL else tiles.upcoming + t * tiles.stride
        if tiles.weighted:
            weights = tile + (p + 1) * TILE
        else:
            weights = tiles.last_weights if t == tiles.count - 1 else NULL
        for c in range(count):
            if is_alone:
                predict(tiles, tile, points[c].coefficients, eta, ahead, PREDICT_LINES)
                ahead += p * PREDICT_LINES * LINE
            else:
                predict(tiles, tile, points[c].coefficients, eta, ahead, 0)
            if points[c].family.kind == LOGISTIC and weights == NULL:
                add_logistic(TILE, <double*> eta, tile + p * TILE, &logistic[c], <double*> slopes, wants_gradient,
                             curvatures, ahead, lines)
                if (t + 1) % (MAX_FACTORS // VECTORS) == 0:
                    points[c].value += take_logistic(&logistic[c])
            else:
                points[c].value += prefetching_terms(
                    &points[c].family, TILE, <double*> eta, tile + p * TILE, weights, NULL, <double*> slopes,
                    curvatures, &points[c].extra_slope, ahead, lines,
                )
            ahead += VECTORS * lines * LINE
            if is_alone:
                add_gradient(p, tile, slopes, work, ahead, GRADIENT_LINES)
            elif wants_gradient:
                add_gradient(p, tile, slopes, work + c * n_partial, ahead, 0)
        if curvatures != NULL:
            curvatures += TILE
    for c in range(count):
        if points[c].family.kind == LOGISTIC:
            points[c].value += take_logistic(&logistic[c])
        if wants_gradient:
            for j in range(p):
                points[c].grad[tiles.intercept + j] += vsum(vload(work + c * n_partial + j * LANES))
            if tiles.intercept:
                points[c].grad[0] += vsum(vload(work + c * n_partial + p * LANES))


cdef double tile_sum(const Family* family, const Tiles* tiles, const double* coefficients, double* grad,
                     double* extra_slope, double* curvatures, double* work) noexcept nogil:
    cdef PointSum point = PointSum(Family(family.kind, family.log_extra), coefficients, grad, 0, 0)
    sum_tiles(tiles, 1, &point, curvatures, work)
    extra_slope[0] += point.extra_slope
    return point.value


cdef void tile_sums(const Tiles* tiles, Py_ssize_t count, PointSum* points, double* work) noexcept nogil:
    sum_tiles(tiles, count, points, NULL, work)


cdef void add_hessian(const Tiles* tiles, const double* curvatures, double* hessian,
                      double* work) noexcept nogil:
    # Entries are summed three by three in registers. Indices past the edge repeat the last column.
    cdef Py_ssize_t p = tiles.n_columns, i = 0, j, t, k, a, b
    cdef Py_ssize_t right[3]
    cdef vd sums[9]
    cdef vd left[3]
    cdef vd other
    cdef const double* tile
    while i < p:
        for a in range(3):
            for t in range(tiles.count):
                tile = tiles.data + t * tiles.stride + min(i + a, p - 1) * TILE
                for k in range(VECTORS):
                    vstore(
                        work + 3 * (t * TILE + k * LANES) + a * LANES,
                        vload(tile + k * LANES) * vload(curvatures + t * TILE + k * LANES),
                    )
        j = 0
        while j <= i:
            for b in range(3):
                right[b] = min(j + b, p - 1) * TILE
            for k in range(9):
                sums[k] = vset(0)
            for t in range(tiles.count):
                tile = tiles.data + t * tiles.stride
                for k in range(VECTORS):
                    for a in range(3):
                        left[a] = vheld(vload(work + 3 * (t * TILE + k * LANES) + a * LANES))
                    for b in range(3):
                        other = vheld(vload(tile + right[b] + k * LANES))
                        for a in range(3):
                            sums[3 * a + b] += left[a] * other
            for a in range(3):
                for b in range(3):
                    if j + b <= i + a < p:
                        hessian[(i + a) * p + j + b] += vsum(sums[3 * a + b])
            j += 3
        i += 3


cdef void scan_columns(const Tiles* tiles, double* moments) noexcept nogil:
    # Odd and even vectors have their own results, since each operation waits for the last.
    cdef Py_ssize_t p = tiles.n_columns, j, t, k
    cdef vd x, weighted, least, greatest
    cdef vd[2] totals, squares, lows, highs
    cdef const double* tile
    cdef const double* ahead = tiles.data if tiles.upcoming == NULL else tiles.upcoming
    for j in range(p):
        totals[0] = totals[1] = squares[0] = squares[1] = vset(0)
        lows[0], lows[1], highs[0], highs[1] = vset(INFINITY), vset(INFINITY), vset(-INFINITY), vset(-INFINITY)
        for t in range(tiles.count):
            tile = tiles.data + t * tiles.stride
            ahead = prefetch_lines(ahead, TILE // LINE)
            for k in range(VECTORS):
                x = vheld(vload(tile + j * TILE + k * LANES))
                weighted = x * vload(tile + (p + 1) * TILE + k * LANES)
                totals[k % 2] += weighted
                squares[k % 2] += weighted * x
                x = vif_less(vset(0), vabs(weighted), x, vset(NAN))  # which vmin and vmax pass over
                lows[k % 2], highs[k % 2] = vmin(x, lows[k % 2]), vmax(x, highs[k % 2])
        least, greatest = vmin(lows[0], lows[1]), vmax(highs[0], highs[1])
        moments[4 * j] += vsum(totals[0] + totals[1])
        moments[4 * j + 1] += vsum(squares[0] + squares[1])
        for k in range(LANES):
            moments[4 * j + 2] = min(moments[4 * j + 2], (<double*> &least)[k])
            moments[4 * j + 3] = max(moments[4 * j + 3], (<double*> &greatest)[k])


cdef double count_terms(Py_ssize_t n, const double* counts, const double* weights, double shape, double error,
                        double error_slope, double* slope) noexcept nogil:
    cdef vd y, weight, excess, growth, ratio, inverse, shifted, shifted_slope, total = vset(0), slopes = vset(0)
    cdef Py_ssize_t k
    for k in range(n // LANES):
        y, weight = vload(counts + k * LANES), vload(weights + k * LANES)
        excess, inverse = y / vset(shape), vset(1) / (y + shape)
        growth = 1.0 + excess
        ratio = vlog(growth) + (excess - (growth - 1.0)) * shape * inverse  # log1p, by restoring what 1 + x lost
        shifted = stirling_series(inverse, &shifted_slope)
        total += weight * ((y + shape - 0.5) * ratio - y + shifted - error)
        slopes += weight * (shape * (ratio + shifted_slope - error_slope) - y + 0.5 * y * inverse)
    slope[0] += vsum(slopes)
    return vsum(total)


cdef GLMVector table = GLMVector(LANES, TILE, terms, tile_sum, tile_sums, add_hessian, scan_columns, count_terms)
TABLE = PyCapsule_New(&table, NULL, NULL)
