"""The contract between set functions and their samplers, which state.pxd states, and sums of functions."""

import numpy as np

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport PyObject
from libc.math cimport INFINITY, isfinite

cdef enum:
    BATCH = 1024  # sets that a sum hands to each term at a time


cdef class SetState(Arena):
    def __init__(self, Py_ssize_t n):
        self.n, self.size = n, <Py_ssize_t*> self.reserve(sizeof(Py_ssize_t))
        self.mask = <uint8_t*> self.reserve(n)
        self.order, self.position = <int64_t*> self.reserve(8 * n), <int64_t*> self.reserve(8 * n)
        self.listed = <int64_t*> self.reserve(8 * (n + 1))
        self.set_members(NULL, 0)

    cdef double value(self) except? 1e300 nogil:
        with gil:
            raise NotImplementedError(f"{type(self).__name__} does not define value.")

    cdef double gain(self, Py_ssize_t i) except? 1e300 nogil:
        with gil:
            raise NotImplementedError(f"{type(self).__name__} does not define gain.")

    cdef double gain_bound(self, Py_ssize_t i) except? 1e300 nogil:
        return self.gain(i)

    cdef void expect(self, Py_ssize_t i) noexcept nogil:
        pass

    cdef int flip(self, Py_ssize_t i) except -1 nogil:
        self.toggle(i)
        return 0

    cdef int load(self, const int64_t* items, Py_ssize_t count) except -1 nogil:
        self.set_members(items, count)
        return 0

    cdef double swap_gain(self, Py_ssize_t leaving, Py_ssize_t joining) except? 1e300 nogil:
        self.flip(leaving)
        cdef double change = self.gain(joining) - self.gain(leaving)
        self.flip(leaving)
        return change

    cdef int evaluate(self, const uint8_t* masks, Py_ssize_t count, double* values) except -1 nogil:
        cdef Py_ssize_t row
        for row in range(count):
            self.load(self.listed, list_members(masks + row * self.n, self.n, self.listed))
            values[row] = self.value()
        return 0

    cdef Py_ssize_t scan(self, const Scan* rule, uint8_t* mask) noexcept nogil:
        return 0

    cdef double cost(self, Py_ssize_t size) noexcept nogil:
        return 10

    cdef void toggle(self, Py_ssize_t i) noexcept nogil:
        cdef Py_ssize_t edge = self.size[0] - self.mask[i]
        cdef int64_t other = self.order[edge], place = self.position[i]
        self.order[place], self.position[other] = other, place
        self.order[edge], self.position[i] = i, edge
        self.mask[i] ^= 1
        self.size[0] = edge + self.mask[i]

    cdef void set_members(self, const int64_t* items, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n):
            self.mask[i], self.order[i], self.position[i] = 0, i, i
        self.size[0] = 0
        for i in range(count):
            self.toggle(items[i])

    # What follows is for Python. Items must be distinct and in range.

    @property
    def members(self):
        return np.array(<int64_t[:self.n]> self.order)[:self.size[0]]

    @property
    def n_nan(self):
        """How often a user's function has returned NaN, which counts as -inf."""
        return 0

    def cost_at(self, Py_ssize_t size):
        return self.cost(size)

    def assign(self, const int64_t[::1] items):
        """Become this set, and return F."""
        with nogil:
            self.load(&items[0] if items.shape[0] else NULL, items.shape[0])
        return self.value()

    def gains(self):
        return np.array([self.gain(i) for i in range(self.n)])

    def gain_of_swap(self, Py_ssize_t leaving, Py_ssize_t joining):
        return self.swap_gain(leaving, joining)

    def flip_allowed(self, const int64_t[::1] items, Py_ssize_t limit):
        """Flip each item in turn unless F would be -inf, up to `limit` of them. Returns how many flipped."""
        cdef Py_ssize_t k, flipped = 0
        for k in range(items.shape[0]):
            PyErr_CheckSignals()
            if flipped < limit and isfinite(self.gain(items[k])):
                self.flip(items[k])
                flipped += 1
        return flipped

    def values(self, const uint8_t[:, ::1] masks):
        result = np.empty(masks.shape[0])
        cdef double[::1] values = result
        with nogil:
            self.evaluate(&masks[0, 0], masks.shape[0], &values[0])
        return result


cdef int refuse_infinity() except -1 with gil:
    raise ValueError(
        "F is +inf or overflows at some set, so it defines no distribution. Check the scales: a term that "
        "can be -inf must not have a negative one."
    )


@cython.final
cdef class SumState(SetState):
    """F(S) = by_size[|S|] + the sum of utilities over S + a weighted sum of other functions."""

    cdef const double[::1] utilities, by_size, scales
    cdef list owned
    cdef Arena scratch  # not part of a chain's state
    cdef PyObject** terms
    cdef Py_ssize_t n_terms
    cdef double* term_values
    cdef double* steps
    cdef double* bars

    def __init__(self, utilities, by_size, list terms, scales):
        SetState.__init__(self, len(utilities))
        self.utilities, self.by_size, self.scales = utilities, by_size, np.array(scales, float)
        self.owned, self.n_terms, self.scratch = terms, len(terms), Arena()
        self.terms = <PyObject**> self.scratch.reserve(self.n_terms * sizeof(PyObject*))
        self.term_values = self.scratch.doubles(BATCH)
        self.steps, self.bars = self.scratch.doubles(self.n + 1), self.scratch.doubles(self.n + 8)
        cdef Py_ssize_t t
        for t in range(self.n_terms):
            self.terms[t] = <PyObject*> <SetState?> terms[t]
            self.pieces += (<SetState> terms[t]).pieces

    @property
    def n_nan(self):
        return sum([term.n_nan for term in self.owned])

    cdef double value(self) except? 1e300 nogil:
        cdef double total = self.by_size[self.size[0]]
        cdef Py_ssize_t k, t
        for k in range(self.size[0]):
            total += self.utilities[self.order[k]]
        for t in range(self.n_terms):
            total += self.scales[t] * (<SetState> self.terms[t]).value()
        if not total < INFINITY:
            refuse_infinity()
        return total

    cdef double gain(self, Py_ssize_t i) except? 1e300 nogil:
        return self.sum_gains(i, False)

    cdef double gain_bound(self, Py_ssize_t i) except? 1e300 nogil:
        return self.sum_gains(i, True)

    cdef void expect(self, Py_ssize_t i) noexcept nogil:
        cdef Py_ssize_t t
        for t in range(self.n_terms):
            (<SetState> self.terms[t]).expect(i)

    cdef inline double sum_gains(self, Py_ssize_t i, bint bounds) except? 1e300 nogil:
        cdef Py_ssize_t t, others = self.size[0] - self.mask[i]
        cdef double total = self.utilities[i] + (self.by_size[others + 1] - self.by_size[others])
        for t in range(self.n_terms):
            if bounds and self.scales[t] > 0:
                total += self.scales[t] * (<SetState> self.terms[t]).gain_bound(i)
            else:
                total += self.scales[t] * (<SetState> self.terms[t]).gain(i)
        if not isfinite(total) and total != (INFINITY if self.mask[i] else -INFINITY):
            refuse_infinity()
        return total

    cdef double swap_gain(self, Py_ssize_t leaving, Py_ssize_t joining) except? 1e300 nogil:
        cdef double total = self.utilities[joining] - self.utilities[leaving]
        cdef Py_ssize_t t
        for t in range(self.n_terms):
            total += self.scales[t] * (<SetState> self.terms[t]).swap_gain(leaving, joining)
        if not total < INFINITY:
            refuse_infinity()
        return total

    cdef int flip(self, Py_ssize_t i) except -1 nogil:
        cdef Py_ssize_t t
        self.toggle(i)
        for t in range(self.n_terms):
            (<SetState> self.terms[t]).flip(i)
        return 0

    cdef int load(self, const int64_t* items, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t t
        self.set_members(items, count)
        for t in range(self.n_terms):
            (<SetState> self.terms[t]).load(items, count)
        return 0

    cdef int evaluate(self, const uint8_t* masks, Py_ssize_t count, double* values) except -1 nogil:
        cdef Py_ssize_t row, k, size, t, batch = min(count, <Py_ssize_t> BATCH)
        cdef double total
        while count > 0:
            for row in range(batch):
                size = list_members(masks + row * self.n, self.n, self.listed)
                total = self.by_size[size]
                for k in range(size):
                    total += self.utilities[self.listed[k]]
                values[row] = total
            for t in range(self.n_terms):
                (<SetState> self.terms[t]).evaluate(masks, batch, self.term_values)
                for row in range(batch):
                    values[row] += self.scales[t] * self.term_values[row]
            for row in range(batch):
                if not values[row] < INFINITY:
                    refuse_infinity()
            masks, values, count = masks + batch * self.n, values + batch, count - batch
            batch = min(count, batch)
        return 0

    cdef Py_ssize_t scan(self, const Scan* rule, uint8_t* mask) noexcept nogil:
        if self.n_terms != 1:
            return 0
        cdef Scan inner = Scan(rule.scale * self.scales[0], self.steps, self.bars)
        cdef double scale = rule.scale
        cdef Py_ssize_t i
        for i in range(self.n):
            self.bars[i] = rule.bars[i] - scale * self.utilities[i]
        for i in range(self.n):
            self.steps[i] = rule.steps[i] + scale * (self.by_size[i + 1] - self.by_size[i])
        return (<SetState> self.terms[0]).scan(&inner, mask)

    cdef double cost(self, Py_ssize_t size) noexcept nogil:
        cdef double total = 25
        cdef Py_ssize_t t
        for t in range(self.n_terms):
            total += (<SetState> self.terms[t]).cost(size)
        return total
