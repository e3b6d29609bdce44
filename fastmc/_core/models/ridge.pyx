"""A density in coordinates that follow a curved ridge."""

from fastmc._core.models.density cimport Density
from fastmc._core.models.mapped cimport Mapped


cdef class Sheared(Mapped):
    """The inner density, where each coordinate but one is an offset from a cubic spline in that one.

    `cubics` is shaped (piece, coordinate, power), the highest power first. Beyond its knots the spline is straight.
    """

    cdef const double[::1] knots
    cdef const double[:, :, ::1] cubics
    cdef Py_ssize_t along

    def __init__(self, Density inner not None, Py_ssize_t along, knots, cubics):
        Mapped.__init__(self, inner, 2 * inner.dim)
        self.along, self.knots, self.cubics = along, knots, cubics

    cdef double transform(self, const double* x, double* out) noexcept nogil:
        cdef double* slopes = out + self.dim
        cdef const double* c
        cdef Py_ssize_t j, piece = 0, n_pieces = self.cubics.shape[0]
        cdef double within = min(max(x[self.along], self.knots[0]), self.knots[n_pieces])
        while piece + 1 < n_pieces and self.knots[piece + 1] < within:
            piece += 1
        cdef double t = within - self.knots[piece], beyond = x[self.along] - within
        for j in range(self.dim):
            c = &self.cubics[piece, j, 0]
            slopes[j] = (3 * c[0] * t + 2 * c[1]) * t + c[2]
            out[j] = x[j] + ((c[0] * t + c[1]) * t + c[2]) * t + c[3] + beyond * slopes[j]
        return 0

    cdef void pull_back(self, const double* x, double* out, double* grad) noexcept nogil:
        cdef double pull = 0
        cdef Py_ssize_t j
        for j in range(self.dim):
            pull += out[self.dim + j] * grad[j]
        grad[self.along] += pull
