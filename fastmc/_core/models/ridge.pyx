"""A density in coordinates that follow a curved ridge."""

from libc.math cimport exp

from fastmc._core.models.density cimport Density
from fastmc._core.models.mapped cimport Mapped


cdef class Sheared(Mapped):
    """The inner density, at centre + width * x. The centres and log widths are cubic splines in one coordinate.

    `cubics` is shaped (piece, 2 * dim, power), the highest power first. Beyond the knots the splines are straight.
    """

    cdef const double[::1] knots
    cdef const double[:, :, ::1] cubics
    cdef Py_ssize_t along

    def __init__(self, Density inner not None, Py_ssize_t along, knots, cubics):
        Mapped.__init__(self, inner, 5 * inner.dim)
        self.along, self.knots, self.cubics = along, knots, cubics

    cdef double transform(self, const double* x, double* out) noexcept nogil:
        # After the inner point come the centres and the widths, and then the splines' slopes.
        cdef Py_ssize_t j, dim = self.dim, piece = 0, n_pieces = self.cubics.shape[0]
        cdef double* values = out + dim
        cdef double* slopes = out + 3 * dim
        cdef const double* c
        cdef double within = min(max(x[self.along], self.knots[0]), self.knots[n_pieces]), log_jacobian = 0
        while piece + 1 < n_pieces and self.knots[piece + 1] < within:
            piece += 1
        cdef double t = within - self.knots[piece], beyond = x[self.along] - within
        for j in range(2 * dim):
            c = &self.cubics[piece, j, 0]
            slopes[j] = (3 * c[0] * t + 2 * c[1]) * t + c[2]
            values[j] = ((c[0] * t + c[1]) * t + c[2]) * t + c[3] + beyond * slopes[j]
        for j in range(dim):
            log_jacobian += values[dim + j]
            values[dim + j] = exp(values[dim + j])
            out[j] = values[j] + values[dim + j] * x[j]
        return log_jacobian

    cdef void pull_back(self, const double* x, double* out, double* grad) noexcept nogil:
        cdef Py_ssize_t j, dim = self.dim
        cdef const double* widths = out + 2 * dim
        cdef const double* slopes = out + 3 * dim
        cdef double pull = 0
        for j in range(dim):
            pull += slopes[j] * grad[j] + slopes[dim + j] * (widths[j] * x[j] * grad[j] + 1)
            grad[j] *= widths[j]
        grad[self.along] += pull
