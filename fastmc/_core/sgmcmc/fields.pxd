from fastmc._core.memory cimport Arena


cdef class Field(Arena):
    # A function of the state z, read-only once built. Its value is n numbers, which are a vector or a
    # diagonal matrix, or if it is dense a row-major matrix of n by n.
    cdef readonly str name
    cdef readonly Py_ssize_t n, count  # count: the numbers in a value
    cdef readonly Py_ssize_t n_work  # doubles of scratch that covers every method
    cdef readonly bint dense, constant

    cdef int evaluate(self, const double* z, double* value, double* work) except -1 nogil

    # Adds sum_j d value[i, j] / d z[j] to out[i], by central differences.
    cdef int add_divergence(self, const double* z, double* out, double* work) except -1 nogil

    # out = value @ x
    cdef void multiply(self, const double* value, const double* x, double* out) noexcept nogil

    # Raises ValueError: at z, the value is not what `requirement` says.
    cdef int refuse(self, const double* z, const char* requirement) except -1 with gil


# Replaces a matrix A by the upper triangular R with R' R = A. False if A is not symmetric and positive
# semidefinite, up to rounding.
cdef bint take_root(double* matrix, Py_ssize_t n, bint dense) noexcept nogil

cdef bint is_mirrored(const double* matrix, Py_ssize_t n, double sign) noexcept nogil
