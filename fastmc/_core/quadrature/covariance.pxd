from fastmc._core.memory cimport Arena

cdef enum:
    ROW_PADDING = 64  # vector code works on whole groups of points, so buffers need this much spare room


cdef class Covariance(Arena):
    # A covariance function k with k(x, x) = 1, bound to `size` points y_j. It is read-only once built,
    # so all threads share one. It never holds a Gram matrix: callers ask for one row at a time.
    # Coordinates are internal ones, centred and divided by the length scales; `scaled` converts to them.
    cdef readonly Py_ssize_t dim, size
    cdef Py_ssize_t stride  # doubles from one dimension of `columns` to the next
    cdef int family
    cdef double* points  # (size, dim)
    cdef double* columns  # (dim, stride): the same numbers, laid out for vector loads
    cdef object centre, rates

    # out[j] = k(x, y[start + j]) for j < count. Up to ROW_PADDING doubles after those are overwritten
    # with finite numbers that mean nothing. For a row of the Gram matrix, x is points + i * dim.
    cdef void row(self, const double* x, Py_ssize_t start, Py_ssize_t count, double* out) noexcept nogil

    # Points of shape (m, dim) in the user's units, as a new C-ordered array in internal coordinates.
    cdef object scaled(self, points)
