from cpython.pycapsule cimport PyCapsule_New

from fastmc._core.mcmc.phase cimport FIRST, FORCE, GRADIENT, LAST, MOMENTUM, SPAN, TOTAL, Phase
from fastmc._core.simd.vector cimport LANES, vd, vload, vset, vstore, vsum


cdef void drift(Py_ssize_t n, const double* point, double push, double reach, const double* scale,
                double* moved) noexcept nogil:
    cdef Py_ssize_t i = 0
    cdef vd momentum
    while i < n:
        momentum = vload(point + MOMENTUM * n + i) + push * vload(point + FORCE * n + i)
        vstore(moved + MOMENTUM * n + i, momentum)
        vstore(moved + i, vload(point + i) + reach * vload(scale + i) * momentum)
        i += LANES


cdef double kick(Py_ssize_t n, double* moved, double push, const double* scale) noexcept nogil:
    cdef Py_ssize_t i = 0
    cdef vd force, momentum, squares = vset(0)
    while i < n:
        force = vload(scale + i) * vload(moved + GRADIENT * n + i)
        momentum = vload(moved + MOMENTUM * n + i) + push * force
        vstore(moved + FORCE * n + i, force)
        vstore(moved + MOMENTUM * n + i, momentum)
        squares += momentum * momentum
        i += LANES
    return vsum(squares)


cdef void write_leaf(Py_ssize_t n, const double* momentum, double* span) noexcept nogil:
    cdef Py_ssize_t i = 0, part
    while i < n:
        for part in range(SPAN):
            vstore(span + part * n + i, vload(momentum + i))
        i += LANES


cdef bint merge_turns(Py_ssize_t n, double* early) noexcept nogil:
    # Besides the whole, each half is checked with one point of the other, to catch orbits that close at the seam.
    cdef const double* late = early + SPAN * n
    cdef vd products[6]
    cdef vd first, before, after, last, left, right, whole
    cdef Py_ssize_t i = 0, k
    cdef bint turns = False
    for k in range(6):
        products[k] = vset(0)
    while i < n:
        first, before = vload(early + FIRST * n + i), vload(early + LAST * n + i)
        after, last = vload(late + FIRST * n + i), vload(late + LAST * n + i)
        left, right = vload(early + TOTAL * n + i), vload(late + TOTAL * n + i)
        whole, left, right = left + right, left + after, right + before
        products[0] += first * whole
        products[1] += last * whole
        products[2] += first * left
        products[3] += after * left
        products[4] += before * right
        products[5] += last * right
        vstore(early + TOTAL * n + i, whole)
        vstore(early + LAST * n + i, last)
        i += LANES
    for k in range(6):
        turns |= vsum(products[k]) <= 0
    return turns


cdef Phase table = Phase(drift, kick, write_leaf, merge_turns)
TABLE = PyCapsule_New(&table, NULL, NULL)
