from fastmc._core.memory cimport Arena


cdef class Box(Arena):
    # The map from unconstrained coordinates onto open intervals: exp for one bound, logistic for two.
    cdef readonly Py_ssize_t dim
    cdef double* low
    cdef double* high

    # Writes theta(x), d theta / dx and the gradient of the log Jacobian, which it returns.
    # Returns -inf if a coordinate rounds onto its bound, where users' functions may be undefined.
    cdef double transform(self, const double* x, double* theta, double* slopes,
                          double* jacobian_grad) noexcept nogil
