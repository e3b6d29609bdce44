from libc.stdint cimport int64_t, uint8_t

from fastmc._core.memory cimport Arena


ctypedef struct Scan:  # item i is to be in if scale * gain(i) + steps[the number of other members] > bars[i]
    double scale
    const double* steps  # n + 1 of them
    const double* bars  # readable for 8 entries beyond n


cdef class SetState(Arena):
    # One chain's set S of the items 0 to n - 1, and the cache that makes a function F cheap near S.
    # It starts empty. Large inputs are shared and read-only; all that changes is in Arena memory.
    #
    # F may be -inf, but gain, swap_gain and flip may be called only where it is finite, or on the way
    # through a swap. Whatever can reach user code may raise. The error value is 1e300 because checking
    # for an error takes the GIL, and -1 is a common gain.
    cdef readonly Py_ssize_t n
    cdef Py_ssize_t* size  # one value, |S|
    cdef uint8_t* mask
    cdef int64_t* order  # the members and then the rest, so that either can be drawn in O(1)
    cdef int64_t* position  # the inverse of order
    cdef int64_t* listed  # scratch for n items

    # A function defines these three.
    cdef double value(self) except? 1e300 nogil  # F(S)
    cdef double gain(self, Py_ssize_t i) except? 1e300 nogil  # F(S + i) - F(S - i), whether or not i is in S
    cdef int flip(self, Py_ssize_t i) except -1 nogil  # add or remove i: call toggle, and update the cache

    # It may improve on these.
    # Forget all history and become this set. F may be -inf there; value() then says so.
    cdef int load(self, const int64_t* items, Py_ssize_t count) except -1 nogil
    # At least gain(i), for an i outside S, and quicker to find.
    cdef double gain_bound(self, Py_ssize_t i) except? 1e300 nogil
    cdef void expect(self, Py_ssize_t i) noexcept nogil  # a hint that gain_bound(i) will soon be asked for
    # F(S - leaving + joining) - F(S)
    cdef double swap_gain(self, Py_ssize_t leaving, Py_ssize_t joining) except? 1e300 nogil
    # F at `count` sets, each a row of n bytes that are 0 or 1. Afterwards S is undefined until a load.
    cdef int evaluate(self, const uint8_t* masks, Py_ssize_t count, double* values) except -1 nogil
    # A shortcut for a Gibbs sweep: decide items 0, 1, ... of `mask` in turn, for as long as that is quicker than
    # gain and flip. Returns how many it decided, by default none. Afterwards S is undefined until a load.
    cdef Py_ssize_t scan(self, const Scan* rule, uint8_t* mask) noexcept nogil
    # Roughly the nanoseconds that a step takes at this size. It is a formula, so tuning reads no clock.
    cdef double cost(self, Py_ssize_t size) noexcept nogil

    # Membership alone.
    cdef void toggle(self, Py_ssize_t i) noexcept nogil
    cdef void set_members(self, const int64_t* items, Py_ssize_t count) noexcept nogil


cdef inline Py_ssize_t list_members(const uint8_t* mask, Py_ssize_t n, int64_t* items) noexcept nogil:
    # items needs room for one more than the members.
    cdef Py_ssize_t i, count = 0
    for i in range(n):
        items[count] = i
        count += mask[i]
    return count


cdef inline Py_ssize_t count_members(const uint8_t* mask, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    cdef unsigned int count = 0  # narrow, so that the loop vectorises well
    for i in range(n):
        count += mask[i]
    return count
