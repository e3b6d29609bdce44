cimport cython
from libc.stdint cimport uint16_t, uint64_t


@cython.final
cdef class Similarities:
    cdef const double[:, ::1] matrix  # it may be the user's own
    cdef object copy
    cdef Py_ssize_t width
    cdef uint16_t[:, ::1] ceilings  # of the similarities, in units of 1 / per_unit
    cdef double per_unit
    cdef double[::1] sum_bounds
    cdef uint64_t[::1] keys, fingerprints

    # As it was at first. It raises if the user has changed it.
    cdef const double* row(self, Py_ssize_t i) except NULL nogil
    cdef double read_row(self, Py_ssize_t i) noexcept nogil  # returns its largest entry
