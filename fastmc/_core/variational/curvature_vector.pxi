from cpython.pycapsule cimport PyCapsule_New
from libc.string cimport memset

from fastmc._core.models.glm cimport Tiles
from fastmc._core.simd.registers cimport vheld
from fastmc._core.simd.vector cimport vpow2

include "fastmc/_core/models/family_terms.pxi"

cdef enum:
    VECTORS = 8  # in a tile's column, as in glm_vector.pxi
    TILE = VECTORS * LANES
    CACHED = 4096  # doubles in a block of tiles, which each row of the Hessian reads again
    MOST_TILES = 16  # in a block


cdef inline void logistic_terms(const vd* eta, const double* y, LogisticSum* logistic, vd* slopes,
                                vd* curvatures) noexcept nogil:
    # exp(-|eta|) is 2^power times a Pade quotient, good to 1e-15, whose division merges with the logistic's own.
    # The vectors take turns at each stage, since its steps wait for each other.
    cdef vd scales[VECTORS]
    cdef vd r[VECTORS]
    cdef vd shifted, power, square, even, odd, below, likely, response
    cdef vd total = logistic.total, product = logistic.product
    cdef Py_ssize_t k
    for k in range(VECTORS):
        r[k] = vmax(vset(-700), -vabs(eta[k]))
        shifted = r[k] * 1.4426950408889634 + 6755399441055744.0
        power, scales[k] = shifted - 6755399441055744.0, vpow2(shifted)
        r[k] -= power * 0.6931471805599453
    for k in range(VECTORS):
        square = r[k] * r[k]
        even, odd = (square * 30.0 + 3360.0) * square + 30240.0, (square + 420.0) * square + 15120.0
        below = even - r[k] * odd
        r[k] = below / (below + scales[k] * (even + r[k] * odd))
    for k in range(VECTORS):
        likely, response = r[k], vload(y + k * LANES)
        product *= likely
        total += vmax(vset(0), eta[k]) - response * eta[k]
        slopes[k] = response - vif_less(eta[k], vset(0), 1.0 - likely, likely)
        curvatures[k] = likely - likely * likely
    logistic[0] = LogisticSum(total, product)


cdef inline double tile_terms(int kind, const Tiles* tiles, Py_ssize_t t, const double* coefficients,
                              LogisticSum* logistic, vd* slopes, vd* curvatures) noexcept nogil:
    # Returns the tile's log likelihood, or else adds minus that to `logistic`.
    cdef Py_ssize_t p = tiles.n_columns, j, k
    cdef const double* tile = tiles.data + t * tiles.stride
    cdef const double* weights = tiles.last_weights if t == tiles.count - 1 else NULL
    cdef Family family = Family(kind, 0)
    cdef double unused = 0
    cdef vd eta[VECTORS]
    cdef vd fitted
    for k in range(VECTORS):
        eta[k] = vset(coefficients[0] if tiles.intercept else 0)
        if tiles.has_offset:
            eta[k] += vload(tile + (p + 1 + tiles.weighted) * TILE + k * LANES)
    for j in range(p):
        for k in range(VECTORS):
            eta[k] += coefficients[tiles.intercept + j] * vload(tile + j * TILE + k * LANES)
    if tiles.weighted:
        weights = tile + (p + 1) * TILE
    if kind != LOGISTIC or tiles.weighted:
        return terms(&family, TILE, <double*> eta, tile + p * TILE, weights, NULL, <double*> slopes,
                     <double*> curvatures, &unused)
    for k in range(VECTORS if weights != NULL else 0):  # a row of padding that is fitted perfectly adds nothing
        fitted = 100.0 * vload(tile + p * TILE + k * LANES) - 50.0
        eta[k] = vif_less(vset(0), vload(weights + k * LANES), eta[k], fitted)
    logistic_terms(eta, tile + p * TILE, logistic, slopes, curvatures)
    return 0


cdef inline vd add_up(const vd* v) noexcept nogil:
    return ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7]))


cdef inline void add_products(const double* column, Py_ssize_t count, const vd* factors, vd* sums) noexcept nogil:
    # Of the column with each of one or two sets of factors. Each tile has its own parts, so none waits for the last.
    cdef vd parts[2]
    cdef vd x
    cdef Py_ssize_t k, a
    for k in range(VECTORS):
        x = vheld(vload(column + k * LANES))
        for a in range(count):
            parts[a] = parts[a] + factors[a * VECTORS + k] * x if k else factors[a * VECTORS] * x
    for a in range(count):
        sums[a] += parts[a]


cdef inline void add_rows(Tiles block, const vd* curvatures, Py_ssize_t i, Py_ssize_t count, vd* sums,
                          double* hessian) noexcept nogil:
    # The Hessian's rows for column i and perhaps the next, which then share their loads. Column -1 is the intercept's.
    cdef Py_ssize_t lead = block.intercept, t, a, j, k
    cdef const double* tile
    cdef vd factors[2 * VECTORS]
    memset(sums, 0, count * (i + 1 + count) * sizeof(vd))
    for t in range(block.count):
        tile = block.data + t * block.stride
        for a in range(count):
            for k in range(VECTORS):
                factors[a * VECTORS + k] = curvatures[t * VECTORS + k]
                if i + a >= 0:
                    factors[a * VECTORS + k] *= vload(tile + (i + a) * TILE + k * LANES)
            if lead:
                sums[a] += add_up(factors + a * VECTORS)
        for j in range(i + 1):
            add_products(tile + j * TILE, count, factors, sums + count * (1 + j))
        if count == 2:
            add_products(tile + (i + 1) * TILE, 1, factors + VECTORS, sums + 2 * (2 + i) + 1)
    for a in range(count):
        for j in range(-lead, i + a + 1):
            hessian[(lead + i + a) * (lead + block.n_columns) + lead + j] += vsum(sums[count * (1 + j) + a])


cdef double curved_sum(int kind, const Tiles* tiles, const double* coefficients, double* grad, double* hessian,
                       double* work) noexcept nogil:
    cdef Py_ssize_t p = tiles.n_columns, lead = tiles.intercept, first = 0, t, j
    cdef vd* of_gradient = <vd*> work
    cdef vd* of_rows = of_gradient + p + 1
    cdef vd curvatures[MOST_TILES * VECTORS]
    cdef vd slopes[MOST_TILES * VECTORS]
    cdef Tiles block = tiles[0]
    cdef LogisticSum logistic = LogisticSum(vset(0), vset(1))
    cdef double value = 0
    memset(of_gradient, 0, (p + 1) * sizeof(vd))
    while first < tiles.count:
        block.data = tiles.data + first * tiles.stride
        block.count = min(tiles.count - first, min(max(CACHED // tiles.stride, 8), <Py_ssize_t> MOST_TILES))
        for t in range(block.count):
            value += tile_terms(kind, tiles, first + t, coefficients, &logistic, slopes + t * VECTORS,
                                curvatures + t * VECTORS)
        for t in range(block.count):
            of_gradient[0] += add_up(slopes + t * VECTORS)
            for j in range(p):
                add_products(block.data + t * block.stride + j * TILE, 1, slopes + t * VECTORS, of_gradient + 1 + j)
        for j in range((lead + p) // 2):
            add_rows(block, curvatures, p - 2 - 2 * j, 2, of_rows, hessian)
        if (lead + p) % 2:
            add_rows(block, curvatures, -lead, 1, of_rows, hessian)
        value, first = value - take_logistic(&logistic), first + block.count
    for j in range(-lead, p):
        grad[lead + j] += vsum(of_gradient[1 + j])
    return value


TABLE = PyCapsule_New(<void*> curved_sum, NULL, NULL)
