"""Functions of a Gram matrix's principal submatrices, through a Cholesky factor that follows the set.

Adding a row and deleting one by rotations are both backward stable, so the factor is never rebuilt.
Updating the inverse instead breaks down on ill-conditioned matrices.
"""

cimport cython
from libc.math cimport INFINITY, log, sqrt
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memmove, memset

from fastmc._core.memory cimport Arena
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra
from fastmc._core.subsets.loops cimport MAX_LANES, TILE, Gram, Loops
from fastmc._core.subsets.state cimport Scan, SetState, count_members, list_members

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")
cdef const Loops* loops = <Loops*> vector_table("subsets.loops_vector")

cdef enum:
    MAX_TILES = 40  # larger matrices are factored one at a time, since a batch would not stay in cache
    MAX_SIDE = MAX_TILES * TILE
    MAX_SCANNED = 1 << 20  # doubles that `scan` may fill; beyond the cache it gains nothing

ctypedef struct Fit:
    double residual  # of the response, after regression on the members
    bint is_singular


@cython.final
cdef class GramState(SetState):
    """F(S) = det_power * log det G_S + residual_power * log((residual_S + floor) / (1 + floor)).

    G holds the inner products of n + 2 vectors: the items, of length 1, a response of length 1, and zero.
    `matrix` is G, or with `is_root` the vectors themselves; G's diagonal is taken as 1 either way.
    F is -inf with more than `rank` members, or a pivot of at most `tolerance`.
    """

    cdef const double[:, ::1] matrix
    cdef bint is_root
    cdef Py_ssize_t rank, stride
    cdef double det_power, residual_power, floor, tolerance
    cdef Fit* fit
    cdef int64_t* rows  # the members, in the factor's order
    cdef double* factor  # by columns, and zero outside the triangle
    cdef double* reciprocals  # of its diagonal
    cdef double* response  # this and the next two are solved against the factor
    cdef double* candidate
    cdef double* unit
    cdef Arena scratch  # for `evaluate` and `scan`, and no part of a chain's state
    cdef int64_t* batch_items
    cdef double* batch_work
    cdef double* batch_pivots
    cdef double* scan_work
    cdef Py_ssize_t scan_capacity

    def __init__(self, matrix, bint is_root, Py_ssize_t rank, double tolerance, double det_power,
                 double residual_power=0, double floor=1):
        SetState.__init__(self, len(matrix) - 2)
        self.matrix, self.is_root, self.rank, self.tolerance = matrix, is_root, rank, tolerance
        self.det_power, self.residual_power, self.floor = det_power, residual_power, floor
        self.stride = ((rank // MAX_LANES + 2) | 1) * MAX_LANES  # an odd number of cache lines avoids conflicts
        self.fit, self.rows = <Fit*> self.reserve(sizeof(Fit)), <int64_t*> self.reserve(8 * self.stride)
        self.factor, self.reciprocals = self.doubles((rank + 4) * self.stride), self.doubles(self.stride)
        self.response, self.candidate = self.doubles(self.stride), self.doubles(self.stride)
        self.unit = self.doubles(self.stride)
        cdef Py_ssize_t side = min(rank + TILE, <Py_ssize_t> MAX_SIDE)
        self.scratch = Arena()
        self.batch_items = <int64_t*> self.scratch.reserve(8 * side * loops.lanes)
        self.batch_work = self.scratch.doubles(side * side * loops.lanes)
        self.batch_pivots = self.scratch.doubles(side * loops.lanes)
        if not is_root:
            self.scan_capacity = min(2 * self.n, MAX_SCANNED // self.n)
            self.scan_work = self.scratch.doubles((self.scan_capacity + 4) * (self.n + 2 * MAX_LANES))
        self.fit.residual = 1

    cdef double project(self, Py_ssize_t i, double* x) noexcept nogil:
        # x = inverse(C) G[S, i]. Returns the squared distance of vector i from the members' span.
        cdef Py_ssize_t k, size = self.size[0]
        cdef const double* row = &self.matrix[i, 0]
        if self.is_root:
            for k in range(size):
                x[k] = algebra.dot(self.matrix.shape[1], row, &self.matrix[self.rows[k], 0])
        else:
            for k in range(size):
                x[k] = row[self.rows[k]]
        memset(x + size, 0, MAX_LANES * sizeof(double))
        loops.solve(size, 0, self.factor, self.stride, self.reciprocals, x)
        return max(1 - algebra.dot(size, x, x), 0)

    cdef Py_ssize_t row_of(self, Py_ssize_t member) noexcept nogil:
        cdef Py_ssize_t row = 0
        while self.rows[row] != member:
            row += 1
        return row

    cdef double isolate(self, Py_ssize_t member) noexcept nogil:
        # unit = the direction in the members' span that this one alone adds. Returns its pivot.
        cdef Py_ssize_t row = self.row_of(member), size = self.size[0]
        memset(self.unit, 0, (size + MAX_LANES) * sizeof(double))
        self.unit[row] = 1
        loops.solve(size, row, self.factor, self.stride, self.reciprocals, self.unit)
        return 1 / algebra.dot(size, self.unit, self.unit)

    cdef double unexplained(self, Py_ssize_t i) noexcept nogil:
        # The inner product of the response with what `project` left of vector i.
        cdef double product
        if self.is_root:
            product = algebra.dot(self.matrix.shape[1], &self.matrix[i, 0], &self.matrix[self.n, 0])
        else:
            product = self.matrix[self.n, i]
        return product - algebra.dot(self.size[0], self.candidate, self.response)

    cdef inline double change(self, double det_ratio, double before, double after) noexcept nogil:
        cdef double change = self.det_power * log(det_ratio) if self.det_power else 0
        if self.residual_power:
            change += self.residual_power * log((max(after, 0) + self.floor) / (before + self.floor))
        return change

    cdef double gain(self, Py_ssize_t i) except? 1e300 nogil:
        cdef double pivot, part = 0, residual = self.fit.residual
        if self.mask[i]:
            pivot = self.isolate(i)
            if self.residual_power:
                part = algebra.dot(self.size[0], self.unit, self.response)
            return self.change(pivot, residual + part * part * pivot, residual)
        if self.size[0] == self.rank:
            return -INFINITY
        pivot = self.project(i, self.candidate)
        if pivot <= self.tolerance:
            return -INFINITY
        if self.residual_power:
            part = self.unexplained(i)
        return self.change(pivot, residual, residual - part * part / pivot)

    cdef double swap_gain(self, Py_ssize_t leaving, Py_ssize_t joining) except? 1e300 nogil:
        cdef double old = self.isolate(leaving), new = self.project(joining, self.candidate)
        cdef double overlap = algebra.dot(self.size[0], self.unit, self.candidate), lost = 0, found = 0
        new += overlap * overlap * old
        if new <= self.tolerance:
            return -INFINITY
        if self.residual_power:
            lost = algebra.dot(self.size[0], self.unit, self.response)
            found = self.unexplained(joining) + overlap * lost * old
        return self.change(new / old, self.fit.residual, self.fit.residual + lost * lost * old - found * found / new)

    cdef double append(self, Py_ssize_t i) noexcept nogil:
        cdef Py_ssize_t k, size = self.size[0]
        cdef double pivot = self.project(i, self.candidate), root = sqrt(max(pivot, self.tolerance))
        for k in range(size):
            self.factor[k * self.stride + size] = self.candidate[k]
        self.factor[size * self.stride + size], self.reciprocals[size], self.rows[size] = root, 1 / root, i
        self.toggle(i)
        return pivot

    cdef void remove(self, Py_ssize_t i) noexcept nogil:
        cdef Py_ssize_t j, top, row = self.row_of(i), last = self.size[0] - 1
        cdef double* column
        cdef double radius
        for j in range(last + 1):
            column, top = self.factor + j * self.stride, max(row, j - 1)
            memmove(column + top, column + top + 1, (last + 1 - top) * sizeof(double))
        for j in range(row, last):  # each later column now has one entry above the diagonal
            column = self.factor + j * self.stride + j
            radius = sqrt(column[0] * column[0] + column[self.stride] * column[self.stride])
            self.rows[j], self.reciprocals[j] = self.rows[j + 1], 1 / radius
            loops.rotate(last - j, column[0] / radius, column[self.stride] / radius, column, column + self.stride)
            column[self.stride] = 0
        self.reciprocals[last] = 0
        self.toggle(i)

    cdef void refit(self) noexcept nogil:
        if self.residual_power:
            self.fit.residual = self.project(self.n, self.response)

    cdef int flip(self, Py_ssize_t i) except -1 nogil:
        if self.mask[i]:
            self.remove(i)
        else:
            self.append(i)
        self.refit()
        return 0

    cdef int load(self, const int64_t* items, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t k, size = self.size[0]
        for k in range(size):
            memset(self.factor + k * self.stride + k, 0, (size - k) * sizeof(double))
            self.reciprocals[k] = 0
        self.set_members(NULL, 0)
        self.fit.is_singular = count > self.rank
        for k in range(count):
            if self.fit.is_singular:
                break
            self.fit.is_singular = self.append(items[k]) <= self.tolerance
        self.refit()
        return 0

    cdef double value(self) except? 1e300 nogil:
        if self.fit.is_singular:
            return -INFINITY
        cdef double log_det = 0
        cdef Py_ssize_t k
        for k in range(self.size[0]):
            log_det -= 2 * log(self.reciprocals[k])
        return self.det_power * log_det + self.change(1, 1, self.fit.residual)

    cdef void evaluate_lanes(self, const uint8_t* masks, const Py_ssize_t* chosen, Py_ssize_t count, Py_ssize_t side,
                             double* values) noexcept nogil:
        # Each set is padded with the zero vector, and followed by the response.
        cdef Py_ssize_t lane, k, size, lanes = loops.lanes
        cdef int64_t* items = self.listed
        cdef double pivot, product, logs
        for lane in range(lanes):
            size = list_members(masks + chosen[lane] * self.n, self.n, items) if lane < count else 0
            for k in range(side - 1):
                self.batch_items[k * lanes + lane] = items[k] if k < size else self.n + 1
            self.batch_items[(side - 1) * lanes + lane] = self.n
        loops.pivots(
            side, &self.matrix[0, 0], self.matrix.shape[1], self.batch_items, self.batch_work, self.batch_pivots
        )
        for lane in range(count):
            product, logs = 1, 0
            for k in range(side - 1):
                pivot = self.batch_pivots[k * lanes + lane]
                if not pivot > self.tolerance:
                    values[chosen[lane]] = -INFINITY
                    break
                product *= pivot
                if product < 1e-200:
                    product, logs = 1, logs + log(product)
            else:
                pivot = self.batch_pivots[(side - 1) * lanes + lane]
                values[chosen[lane]] = self.det_power * logs + self.change(product, 1, pivot)

    cdef int evaluate(self, const uint8_t* masks, Py_ssize_t count, double* values) except -1 nogil:
        # Sets wait until there is one of about the same size for each vector lane.
        cdef Py_ssize_t waiting[MAX_TILES][MAX_LANES]
        cdef Py_ssize_t n_waiting[MAX_TILES]
        cdef Py_ssize_t row, size, tiles
        memset(n_waiting, 0, sizeof(n_waiting))
        for row in range(count):
            size = count_members(masks + row * self.n, self.n)
            tiles = size // TILE
            if self.is_root or size > self.rank or tiles >= MAX_TILES:
                SetState.evaluate(self, masks + row * self.n, 1, values + row)
                continue
            waiting[tiles][n_waiting[tiles]] = row
            n_waiting[tiles] += 1
            if n_waiting[tiles] == loops.lanes:
                self.evaluate_lanes(masks, waiting[tiles], loops.lanes, (tiles + 1) * TILE, values)
                n_waiting[tiles] = 0
        for tiles in range(MAX_TILES):
            if n_waiting[tiles]:
                self.evaluate_lanes(masks, waiting[tiles], n_waiting[tiles], (tiles + 1) * TILE, values)
        return 0

    cdef Py_ssize_t scan(self, const Scan* rule, uint8_t* mask) noexcept nogil:
        if self.is_root:
            return 0
        cdef Gram gram = Gram(
            self.n, self.rank, &self.matrix[0, 0], self.tolerance, self.det_power, self.residual_power, self.floor
        )
        return loops.scan(&gram, rule, mask, self.listed, self.scan_work, self.scan_capacity)

    cdef double cost(self, Py_ssize_t size) noexcept nogil:
        return 20 + size * (3 + 0.08 * size + 0.15 * self.is_root * self.matrix.shape[1])
