from libc.stdint cimport int64_t

from fastmc._core.memory cimport Arena
from fastmc._core.models.glm cimport Family, Tiles
from fastmc._core.models.rows cimport Rows

cdef enum:
    BATCH = 64  # rows fetched at a time; a multiple of every vector's lanes
    CHUNK = 256  # rows of a full pass standardised at a time; a multiple of every tile size


cdef class RowReader(Arena):
    # The only way that a tall-data kernel reaches the data: scattered rows, or a run of consecutive ones.
    # One per chain. It holds scratch alone, so nothing in it outlives a kernel's step.
    cdef Rows rows
    cdef Tiles tiles
    cdef Py_ssize_t count  # of the rows last fetched
    cdef int64_t* chosen  # BATCH indices, for the caller to fill
    # Per fetched row: the predictor at the centre, its moves to two other points, the response and the weight.
    cdef double* eta
    cdef double* moves[2]
    cdef double* y
    cdef double* weights
    # Written by `remainders`: the result, and a bound on its rounding error.
    cdef double* changes
    cdef double* rounding
    cdef double* row
    cdef double* terms
    cdef double* data
    cdef double* curvatures
    cdef double* work

    # Ask for rows that will be fetched soon.
    cdef void prefetch(self, const int64_t* chosen, Py_ssize_t count) noexcept nogil

    # Read rows chosen[:count]. centre is a vector of coefficients; before and after are steps from it.
    cdef void fetch(self, Py_ssize_t count, const double* centre, const double* before,
                    const double* after) noexcept nogil

    # With r what a fetched row's negative log likelihood has beyond its quadratic at the centre, set
    # changes = scale_after * r(after) - scale_before * r(before).
    cdef void remainders(self, const Family* family, double scale_before, double scale_after) noexcept nogil

    # The change in the log likelihood of rows start to stop, less its Dispersion part, between two points.
    # A point ends with the log of the family's own parameter, if it has one.
    cdef double change(self, Py_ssize_t start, Py_ssize_t stop, const double* before,
                       const double* after) noexcept nogil

    # That part of the log likelihood of all rows. Overwrites its gradient, and minus its whole Hessian.
    cdef double expand(self, const Family* family, const double* coefficients, double* gradient,
                       double* hessian) noexcept nogil
