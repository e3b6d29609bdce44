"""States for facility location, concave functions of sums, graph cuts and users' own functions."""

import numpy as np

cimport cython
from libc.math cimport INFINITY, NAN, fabs, isnan, log1p, sqrt
from libc.stdint cimport int64_t, uint16_t
from libc.string cimport memset

from fastmc._core.platform cimport vector_table
from fastmc._core.subsets.loops cimport MAX_LANES, Leaders, Loops
from fastmc._core.subsets.similarities cimport Similarities
from fastmc._core.subsets.state cimport SetState

cdef const Loops* loops = <Loops*> vector_table("subsets.loops_vector")

cdef enum:
    SQRT, LOG1P, SATURATE

CONCAVE = {"sqrt": SQRT, "log1p": LOG1P, "saturate": SATURATE}


cdef double add_up(Py_ssize_t count, const double* values) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t j
    for j in range(count):
        total += values[j]
    return total


@cython.final
cdef class FacilityState(SetState):
    cdef const double[:, ::1] similarities
    cdef Leaders top

    def __init__(self, padded):
        SetState.__init__(self, len(padded))
        self.similarities = padded
        cdef Py_ssize_t width = self.similarities.shape[1]
        self.top = Leaders(width, self.doubles(width), self.doubles(width))

    cdef double value(self) except? 1e300 nogil:
        return add_up(self.top.width, self.top.first)

    cdef double gain(self, Py_ssize_t i) except? 1e300 nogil:
        cdef const double* floor = self.top.second if self.mask[i] else self.top.first
        return loops.excess(self.top.width, &self.similarities[i, 0], floor)

    cdef double swap_gain(self, Py_ssize_t leaving, Py_ssize_t joining) except? 1e300 nogil:
        return loops.swap_excess(&self.top, &self.similarities[leaving, 0], &self.similarities[joining, 0])

    cdef int flip(self, Py_ssize_t i) except -1 nogil:
        self.toggle(i)
        if self.mask[i]:
            loops.admit(&self.top, &self.similarities[i, 0])
        else:
            loops.dismiss(&self.top, &self.similarities[i, 0], &self.similarities[0, 0], self.order, self.size[0])
        return 0

    cdef int load(self, const int64_t* items, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t k
        self.set_members(items, count)
        memset(self.top.first, 0, self.top.width * sizeof(double))
        memset(self.top.second, 0, self.top.width * sizeof(double))
        for k in range(count):
            loops.admit(&self.top, &self.similarities[items[k], 0])
        return 0

    cdef double cost(self, Py_ssize_t size) noexcept nogil:
        return 0.3 * self.top.width


@cython.final
cdef class GrowingFacilityState(SetState):
    """For a set that only grows. Reading memory is the cost of a gain, so the 16-bit copy bounds it first."""

    cdef Similarities rows
    cdef uint16_t* floors  # of `best`
    cdef double* best
    cdef Py_ssize_t width, expected

    def __init__(self, Similarities rows not None):
        SetState.__init__(self, len(rows.ceilings))
        self.rows, self.width = rows, rows.width
        self.best, self.floors = self.doubles(self.width), <uint16_t*> self.reserve(2 * self.width)

    cdef double value(self) except? 1e300 nogil:
        return add_up(self.width, self.best)

    cdef double gain(self, Py_ssize_t i) except? 1e300 nogil:
        cdef Py_ssize_t j, whole = self.width - self.width % MAX_LANES
        cdef const double* row = self.rows.row(i)
        cdef double gain = loops.excess(whole, row, self.best)
        for j in range(whole, self.width):
            gain += max(row[j] - self.best[j], 0)
        return gain

    cdef double gain_bound(self, Py_ssize_t i) except? 1e300 nogil:
        if self.size[0] == 0:
            return self.rows.sum_bounds[i]
        cdef const uint16_t* later = &self.rows.ceilings[self.expected, 0]
        return loops.rounded_excess(self.width, &self.rows.ceilings[i, 0], self.floors, later) / self.rows.per_unit

    cdef void expect(self, Py_ssize_t i) noexcept nogil:
        self.expected = i

    cdef int flip(self, Py_ssize_t i) except -1 nogil:
        cdef Py_ssize_t j
        cdef const double* row = self.rows.row(i)
        self.toggle(i)
        for j in range(self.width):
            if row[j] > self.best[j]:
                self.best[j], self.floors[j] = row[j], self.rows.ceilings[i, j] - 1
        return 0

    cdef int load(self, const int64_t* items, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t k
        self.set_members(NULL, 0)
        memset(self.best, 0, 8 * self.width)
        memset(self.floors, 0, 2 * self.width)
        for k in range(count):
            self.flip(items[k])
        return 0

    cdef double cost(self, Py_ssize_t size) noexcept nogil:
        return 0.3 * self.width


ctypedef struct Total:  # a running sum that keeps its rounding errors, so that it never drifts
    double high, low


cdef inline void accumulate(Total* total, double term) noexcept nogil:
    cdef double high = total.high + term, seen = high - total.high
    total.low += (total.high - (high - seen)) + (term - seen)
    total.high = high


cdef class SparseState(SetState):
    """Keeps each column's total over the members' rows of a CSR matrix."""

    cdef const int64_t[::1] starts, columns
    cdef const double[::1] entries
    cdef Py_ssize_t width
    cdef Total* totals

    def __init__(self, matrix):
        SetState.__init__(self, matrix.shape[0])
        self.starts, self.columns, self.entries = matrix.indptr, matrix.indices, matrix.data
        self.width = matrix.shape[1]
        self.totals = <Total*> self.reserve(self.width * sizeof(Total))

    cdef int flip(self, Py_ssize_t i) except -1 nogil:
        self.toggle(i)
        cdef double sign = 1 if self.mask[i] else -1
        cdef Py_ssize_t e
        for e in range(self.starts[i], self.starts[i + 1]):
            accumulate(&self.totals[self.columns[e]], sign * self.entries[e])
        return 0

    cdef int load(self, const int64_t* items, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t k
        self.set_members(NULL, 0)
        memset(self.totals, 0, self.width * sizeof(Total))
        for k in range(count):
            self.flip(items[k])
        return 0

    cdef double cost(self, Py_ssize_t size) noexcept nogil:
        return 4.0 * self.entries.shape[0] / self.n


@cython.final
cdef class SparseFacilityState(SetState):
    """Each column links the members' entries of a CSR matrix, largest first. A link is an entry's index plus one."""

    cdef const int64_t[::1] starts, columns
    cdef const double[::1] entries
    cdef Py_ssize_t width
    cdef double* largest
    cdef int64_t* heads
    cdef int64_t* links

    def __init__(self, matrix):
        SetState.__init__(self, matrix.shape[0])
        self.starts, self.columns, self.entries = matrix.indptr, matrix.indices, matrix.data
        self.width, self.largest = matrix.shape[1], self.doubles(matrix.shape[1])
        self.heads, self.links = <int64_t*> self.reserve(8 * self.width), <int64_t*> self.reserve(8 * matrix.nnz)

    cdef inline double linked(self, int64_t link) noexcept nogil:
        return self.entries[link - 1] if link else 0

    cdef double value(self) except? 1e300 nogil:
        return add_up(self.width, self.largest)

    cdef double gain(self, Py_ssize_t i) except? 1e300 nogil:
        cdef double gain = 0, rise
        cdef Py_ssize_t e
        for e in range(self.starts[i], self.starts[i + 1]):
            if self.size[0] == 0:  # `maximize` asks this of every item, and looking up the columns is the slow part
                gain += self.entries[e]
            elif not self.mask[i]:
                rise = self.entries[e] - self.largest[self.columns[e]]
                gain += 0.5 * rise + 0.5 * fabs(rise)  # a branch here would be unpredictable
            elif self.heads[self.columns[e]] == e + 1:
                gain += self.entries[e] - self.linked(self.links[e])
        return gain

    cdef int flip(self, Py_ssize_t i) except -1 nogil:
        cdef Py_ssize_t e, j
        cdef int64_t* link
        self.toggle(i)
        for e in range(self.starts[i], self.starts[i + 1]):
            j = self.columns[e]
            link = self.heads + j
            while link[0] != e + 1 and self.linked(link[0]) >= self.entries[e]:
                link = self.links + link[0] - 1
            if self.mask[i]:
                self.links[e], link[0] = link[0], e + 1
            else:
                link[0] = self.links[e]
            self.largest[j] = self.linked(self.heads[j])
        return 0

    cdef int load(self, const int64_t* items, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t k
        self.set_members(NULL, 0)
        memset(self.largest, 0, 8 * self.width)
        memset(self.heads, 0, 8 * self.width)
        for k in range(count):
            self.flip(items[k])
        return 0

    cdef double cost(self, Py_ssize_t size) noexcept nogil:
        return 4.0 * self.entries.shape[0] / self.n


@cython.final
cdef class ConcaveState(SparseState):
    cdef const double[::1] weights
    cdef int concave

    def __init__(self, matrix, weights, str concave):
        SparseState.__init__(self, matrix)
        self.weights, self.concave = weights, CONCAVE[concave]

    cdef inline double rise(self, double base, double step) noexcept nogil:
        # phi(base + step) - phi(base), without cancellation.
        if self.concave == SQRT:
            return step / (sqrt(base + step) + sqrt(base))
        if self.concave == LOG1P:
            return log1p(step / (1 + base))
        return min(step, max(1 - base, 0))

    cdef double value(self) except? 1e300 nogil:
        cdef double value = 0, total
        cdef Py_ssize_t j
        for j in range(self.width):
            total = self.totals[j].high + self.totals[j].low
            if total > 0:
                value += self.weights[j] * self.rise(0, total)
        return value

    cdef double gain(self, Py_ssize_t i) except? 1e300 nogil:
        cdef double gain = 0, own = self.mask[i], others
        cdef Py_ssize_t e, j
        for e in range(self.starts[i], self.starts[i + 1]):
            j = self.columns[e]
            others = (self.totals[j].high - own * self.entries[e]) + self.totals[j].low
            gain += self.weights[j] * self.rise(max(others, 0), self.entries[e])
        return gain


@cython.final
cdef class CutState(SparseState):
    cdef Total* degrees

    def __init__(self, matrix):
        SparseState.__init__(self, matrix)
        self.degrees = <Total*> self.reserve(self.n * sizeof(Total))
        cdef Py_ssize_t e
        for e in range(self.entries.shape[0]):
            accumulate(&self.degrees[self.columns[e]], self.entries[e])

    cdef inline double uncut(self, Py_ssize_t i, double times) noexcept nogil:
        cdef Total degree = self.degrees[i], inside = self.totals[i]
        return (degree.high - times * inside.high) + (degree.low - times * inside.low)

    cdef double value(self) except? 1e300 nogil:
        cdef double value = 0
        cdef Py_ssize_t k
        for k in range(self.size[0]):
            value += self.uncut(self.order[k], 1)
        return value

    cdef double gain(self, Py_ssize_t i) except? 1e300 nogil:
        return self.uncut(i, 2)

    cdef double swap_gain(self, Py_ssize_t leaving, Py_ssize_t joining) except? 1e300 nogil:
        cdef Py_ssize_t middle, low = self.starts[leaving], end = self.starts[leaving + 1], high = end
        while low < high:
            middle = (low + high) // 2
            if self.columns[middle] < joining:
                low = middle + 1
            else:
                high = middle
        cdef double edge = self.entries[low] if low < end and self.columns[low] == joining else 0
        return self.uncut(joining, 2) - self.uncut(leaving, 2) + 2 * edge


ctypedef struct Memo:
    double current  # F(S), or NaN if it is not known
    double neighbour  # F with `item` flipped
    int64_t item, n_nan


@cython.final
cdef class PythonState(SetState):
    """Calls the user's function about once a step, and never at the set in the middle of a swap."""

    cdef object function
    cdef Memo* memo

    def __init__(self, function, Py_ssize_t n):
        SetState.__init__(self, n)
        self.function, self.memo = function, <Memo*> self.reserve(sizeof(Memo))
        self.memo.current, self.memo.item = NAN, -1

    @property
    def n_nan(self):
        return self.memo.n_nan

    cdef double call(self, Py_ssize_t first, Py_ssize_t second) except? 1e300 with gil:
        # F with these two items flipped; -1 is none. The mask is new, since functions keep and overwrite it.
        mask = np.frombuffer(bytearray(self.mask[:self.n]), np.bool_)
        for item in (first, second):
            if item >= 0:
                mask[item] = not self.mask[item]
        cdef double value
        try:
            value = as_value(self.function(mask.copy()))
        except Exception as error:
            members = np.array2string(np.flatnonzero(mask), separator=", ", threshold=20)
            error.add_note(f"fastmc was evaluating the set function at the items {members}.")
            raise
        self.memo.n_nan += isnan(value) != 0
        return -INFINITY if isnan(value) else value

    cdef double value(self) except? 1e300 nogil:
        if isnan(self.memo.current):
            self.memo.current = self.call(-1, -1)
        return self.memo.current

    cdef double gain(self, Py_ssize_t i) except? 1e300 nogil:
        self.memo.neighbour = self.call(i, -1)
        self.memo.item = i
        return (self.memo.neighbour - self.value()) * (-1 if self.mask[i] else 1)

    cdef double swap_gain(self, Py_ssize_t leaving, Py_ssize_t joining) except? 1e300 nogil:
        return self.call(leaving, joining) - self.value()

    cdef int flip(self, Py_ssize_t i) except -1 nogil:
        self.toggle(i)
        self.memo.current = self.memo.neighbour if self.memo.item == i else NAN
        self.memo.item = -1
        return 0

    cdef int load(self, const int64_t* items, Py_ssize_t count) except -1 nogil:
        self.set_members(items, count)
        self.memo.current, self.memo.item = NAN, -1
        return 0

    cdef double cost(self, Py_ssize_t size) noexcept nogil:
        return 2e4


cdef double as_value(result) except? 1e300:
    if not isinstance(result, float):
        array = np.asarray(result)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"f must return a real number, but returned {result!r}.")
        if array.size != 1:
            raise ValueError(f"f must return one number, but returned shape {array.shape}. Sum its terms.")
        result = array.item()
    if result == INFINITY:
        raise ValueError("f returned +inf, so it defines no distribution. Use -inf to rule a set out.")
    return result
