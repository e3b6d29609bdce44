"""Cheap stand-ins for a log posterior."""

cimport cython
from libc.math cimport expm1, isfinite
from libc.stdint cimport int64_t

from fastmc._core.models.density cimport Density, RowDensity
from fastmc._core.models.glm cimport GAMMA, Family, GLMVector, Tiles
from fastmc._core.models.glm_base cimport Dispersion, ScalePrior, as_scale_prior, scale_log_prior
from fastmc._core.models.packed cimport pack_rows
from fastmc._core.models.rows cimport Rows
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef const GLMVector* vector = <GLMVector*> vector_table("models.glm_vector")
cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")


@cython.final
cdef class Quadratic(Density):
    """value + gradient @ x - x @ curvature @ x / 2, for a symmetric curvature."""

    cdef double value
    cdef double* gradient
    cdef double* curvature

    def __init__(self, double value, gradient, curvature):
        self.dim, self.n_work, self.has_gradient = len(gradient), len(gradient), True
        self.value, self.gradient, self.curvature = value, self.copy_of(gradient), self.copy_of(curvature)

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        algebra.matvec(self.dim, self.dim, self.curvature, x, work)
        if grad != NULL:
            algebra.add_scaled(self.dim, self.gradient, -1, work, grad)
        return self.value + algebra.dot(self.dim, self.gradient, x) - 0.5 * algebra.dot(self.dim, work, x)


@cython.final
cdef class ExactRows(Density):
    """What some rows' log likelihood has beyond its quadratic, in whitened coordinates.

    `rows` are whitened, with their predictors at the expansion point as offsets. For the gamma family the last
    coordinate z stands for the log shape, log_shape + z * unit.
    """

    cdef Quadratic quadratic
    cdef Tiles tiles
    cdef int kind
    cdef double log_shape, unit

    def __init__(self, Rows rows not None, Quadratic quadratic not None, double log_shape, double unit):
        self.quadratic, self.kind, self.log_shape, self.unit = quadratic, rows.kind, log_shape, unit
        self.dim, self.n_rows, self.has_gradient = quadratic.dim + (rows.kind == GAMMA), rows.n_rows, True
        self.n_work = (rows.n_columns + 1) * vector.lanes
        self.tiles = pack_rows(self, rows)

    cdef double logp(self, const double* z, double* grad, double* work) except? -1 nogil:
        cdef Py_ssize_t p = self.quadratic.dim, j
        cdef Family family = Family(self.kind, self.log_shape + z[p] * self.unit if self.dim > p else 0)
        cdef double value = -self.quadratic.logp(z, grad, work), shape_slope = 0
        if grad != NULL:
            for j in range(p):
                grad[j] = -grad[j]
        value += vector.tile_sum(&family, &self.tiles, z, grad, &shape_slope, NULL, work)
        if grad != NULL and self.dim > p:
            grad[p] = shape_slope * self.unit
        return value


@cython.final
cdef class FreeShape(Density):
    """`exact`, plus all that a gamma model's unknown shape adds to the standard normal around `centre`.

    `others` is the quadratic of the other rows' log likelihood, which is proportional to the shape.
    """

    cdef ExactRows exact
    cdef Quadratic others
    cdef Dispersion dispersion
    cdef ScalePrior prior
    cdef double centre

    def __init__(self, ExactRows exact not None, Quadratic others not None, Dispersion dispersion not None,
                 prior, double centre):
        self.exact, self.others, self.dispersion = exact, others, dispersion
        self.prior, self.centre = as_scale_prior(prior), centre
        self.dim, self.n_rows, self.n_work, self.has_gradient = exact.dim, exact.n_rows, exact.n_work, True

    cdef double logp(self, const double* z, double* grad, double* work) except? -1 nogil:
        cdef Py_ssize_t p = self.others.dim
        cdef double unit = self.exact.unit, log_shape = self.exact.log_shape + z[p] * unit
        cdef double excess = expm1(z[p] * unit), distance = z[p] - self.centre, slope = 0, prior_slope = 0
        cdef double value = self.exact.logp(z, grad, work) + 0.5 * distance * distance
        cdef double others = self.others.logp(z, work + p, work)
        value += self.dispersion.logp(&log_shape, &slope, NULL) + excess * others
        value += scale_log_prior(self.prior, log_shape, &prior_slope)
        if grad != NULL:
            algebra.add_scaled(p, grad, excess, work + p, grad)
            grad[p] += distance + unit * (slope + prior_slope + (1 + excess) * others)
        return value


@cython.final
cdef class PartialPosterior(Density):
    """The prior and the chosen rows at the point that `whitening` places, plus `rest`, which is in z itself."""

    cdef RowDensity whole
    cdef Quadratic rest
    cdef const int64_t[::1] chosen
    cdef double* point
    cdef double* factor
    cdef double* transposed

    def __init__(self, RowDensity whole not None, chosen, whitening, Quadratic rest not None, Py_ssize_t prior_rows):
        self.whole, self.chosen, self.rest, self.point = whole, chosen, rest, self.copy_of(whitening.mean)
        self.factor, self.transposed = self.copy_of(whitening.factor), self.copy_of(whitening.factor.T)
        self.dim, self.n_rows, self.has_gradient = whole.dim, len(chosen) + prior_rows, True
        self.n_work = whole.n_work + 3 * self.dim

    cdef double logp(self, const double* z, double* grad, double* work) except? -1 nogil:
        cdef Py_ssize_t d = self.dim, count = self.chosen.shape[0]
        cdef double* x = work + self.whole.n_work
        cdef double* slopes = x + d
        cdef double* part = slopes + d
        algebra.matvec(d, d, self.factor, z, x)
        algebra.add_scaled(d, x, 1, self.point, x)
        cdef double value = self.whole.log_prior(x, slopes, work)
        if count and isfinite(value):
            value += self.whole.batch(x, &self.chosen[0], NULL, count, part, NULL, NULL, work)
            algebra.add_scaled(d, slopes, 1, part, slopes)
        value += self.rest.logp(z, grad, part)
        if grad != NULL:
            algebra.matvec(d, d, self.transposed, slopes, part)
            algebra.add_scaled(d, grad, 1, part, grad)
        return value
