from fastmc._core.models.density cimport Density


cdef class Mapped(Density):
    # Another density, in new coordinates. Its scratch is the inner density's, then `n_out` doubles for `transform`.
    cdef Density inner
    cdef Py_ssize_t n_out

    # Writes the inner point at the start of `out`, and whatever pull_back needs after it. Returns the log Jacobian.
    cdef double transform(self, const double* x, double* out) noexcept nogil
    # Turns the inner density's gradient into this one's.
    cdef void pull_back(self, const double* x, double* out, double* grad) noexcept nogil
