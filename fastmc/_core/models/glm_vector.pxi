from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport INFINITY

from fastmc._core.models.glm cimport GLMVector, Tiles

include "fastmc/_core/models/family_terms.pxi"

cdef enum:
    VECTORS = 8  # per tile column: enough independent sums to keep both FMA units busy
    TILE = VECTORS * LANES
    GRADIENT_LINES = (TILE // LINE + 3) // 4  # of each column of the next tile, fetched by the gradient loop


cdef double tile_sum(const Family* family, const Tiles* tiles, const double* coefficients, double* grad,
                     double* extra_slope, double* curvatures, double* work) noexcept nogil:
    cdef Py_ssize_t p = tiles.n_columns, t, j, k
    cdef const double* beta = coefficients + tiles.intercept
    cdef const double* tile
    cdef const double* weights
    cdef const double* ahead
    # The next tile is fetched in order, mostly during the family's arithmetic. Fetching further ahead, or
    # while the first loop waits for its own data, was a quarter slower from main memory.
    cdef Py_ssize_t lines = (tiles.stride // LINE - p * GRADIENT_LINES + VECTORS - 1) // VECTORS
    cdef vd sums[VECTORS]
    cdef vd eta[VECTORS]
    cdef vd slopes[VECTORS]
    cdef vd even, odd
    cdef double total = 0, intercept = coefficients[0] if tiles.intercept else 0
    for j in range(p + 1):
        vstore(work + j * LANES, vset(0))
    for t in range(tiles.count):
        tile = tiles.data + t * tiles.stride
        for k in range(VECTORS):
            sums[k] = vset(intercept)
        if tiles.has_offset:
            for k in range(VECTORS):
                sums[k] += vload(tile + (p + 1 + tiles.weighted) * TILE + k * LANES)
        for j in range(p):
            for k in range(VECTORS):
                sums[k] += beta[j] * vload(tile + j * TILE + k * LANES)
        for k in range(VECTORS):
            eta[k] = sums[k]

        if tiles.weighted:
            weights = tile + (p + 1) * TILE
        else:
            weights = tiles.last_weights if t == tiles.count - 1 else NULL
        total += prefetching_terms(
            family, TILE, <double*> eta, tile + p * TILE, weights, NULL, <double*> slopes,
            curvatures + t * TILE if curvatures != NULL else NULL, extra_slope, tile + tiles.stride, lines,
        )
        if grad == NULL:
            continue

        even = vload(work + p * LANES)
        for k in range(VECTORS):
            sums[k] = slopes[k]
            even += sums[k]
        vstore(work + p * LANES, even)
        ahead = tile + tiles.stride + VECTORS * lines * LINE
        for j in range(p):
            ahead = prefetch_lines(ahead, GRADIENT_LINES)
            even, odd = vload(work + j * LANES), vset(0)
            for k in range(VECTORS // 2):
                even += sums[2 * k] * vload(tile + j * TILE + 2 * k * LANES)
                odd += sums[2 * k + 1] * vload(tile + j * TILE + (2 * k + 1) * LANES)
            vstore(work + j * LANES, even + odd)
    if grad != NULL:
        for j in range(p):
            grad[tiles.intercept + j] += vsum(vload(work + j * LANES))
        if tiles.intercept:
            grad[0] += vsum(vload(work + p * LANES))
    return total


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
                        left[a] = vload(work + 3 * (t * TILE + k * LANES) + a * LANES)
                    for b in range(3):
                        other = vload(tile + right[b] + k * LANES)
                        for a in range(3):
                            sums[3 * a + b] += left[a] * other
            for a in range(3):
                for b in range(3):
                    if j + b <= i + a < p:
                        hessian[(i + a) * p + j + b] += vsum(sums[3 * a + b])
            j += 3
        i += 3


cdef void scan_columns(const Tiles* tiles, double* moments) noexcept nogil:
    cdef Py_ssize_t p = tiles.n_columns, j, t, k
    cdef vd x, weighted, total, squares, least, greatest
    cdef const double* tile
    for j in range(p):
        total = squares = vset(0)
        least, greatest = vset(INFINITY), vset(-INFINITY)
        for t in range(tiles.count):
            tile = tiles.data + t * tiles.stride
            for k in range(VECTORS):
                x = vload(tile + j * TILE + k * LANES)
                weighted = x * vload(tile + (p + 1) * TILE + k * LANES)
                total += weighted
                squares += weighted * x
                least = vmin(least, vif_less(vset(0), vabs(weighted), x, vset(INFINITY)))
                greatest = vmax(greatest, vif_less(vset(0), vabs(weighted), x, vset(-INFINITY)))
        moments[4 * j] += vsum(total)
        moments[4 * j + 1] += vsum(squares)
        for k in range(LANES):
            moments[4 * j + 2] = min(moments[4 * j + 2], (<double*> &least)[k])
            moments[4 * j + 3] = max(moments[4 * j + 3], (<double*> &greatest)[k])


cdef GLMVector table = GLMVector(LANES, TILE, terms, tile_sum, add_hessian, scan_columns)
TABLE = PyCapsule_New(&table, NULL, NULL)
