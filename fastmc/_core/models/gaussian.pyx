"""Linear regression from sufficient statistics; fastmc/linear/gaussian.py derives them."""

from libc.math cimport exp, log

from fastmc._core.models.density cimport Density
from fastmc._core.models.glm_base cimport Dispersion, GLMPrior, ScalePrior, as_scale_prior, scale_log_prior
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")


cdef class GaussianGLM(Density):
    """The residual sum of squares at coefficients u is |root @ (u - origin) - target|^2."""

    cdef GLMPrior prior
    cdef Dispersion dispersion
    cdef Py_ssize_t rank
    cdef double* root
    cdef double* target
    cdef double* origin

    def __init__(self, root, target, origin, GLMPrior prior not None, Dispersion dispersion not None):
        self.prior, self.dispersion, self.rank = prior, dispersion, len(root)
        self.root, self.target, self.origin = self.copy_of(root), self.copy_of(target), self.copy_of(origin)
        self.dim, self.n_work, self.has_gradient = prior.dim, prior.dim + self.rank, True

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        cdef Py_ssize_t p = self.dim - 1
        cdef double* residual = work + p
        algebra.add_scaled(p, x, -1, self.origin, work)
        algebra.matvec(self.rank, p, self.root, work, residual)
        algebra.add_scaled(self.rank, self.target, -1, residual, residual)
        cdef double precision = exp(-2 * x[p]), slope = 0
        cdef double misfit = precision * algebra.dot(self.rank, residual, residual)
        cdef double value = self.prior.logp(x, grad, NULL) + self.dispersion.logp(x + p, &slope, NULL)
        if grad != NULL:
            algebra.matvec_transposed(self.rank, p, self.root, residual, work)
            algebra.add_scaled(p, grad, precision, work, grad)
            grad[p] += slope + misfit
        return value - 0.5 * misfit


cdef class DecoupledDensity(Density):
    """Independent standard normals, then log sigma with the coefficients integrated out."""

    cdef ScalePrior sigma
    cdef double total_weight, residual
    cdef double* data_precision
    cdef double* prior_precision
    cdef double* conflict

    def __init__(self, data_precision, prior_precision, conflict, double residual, double total_weight, sigma):
        self.total_weight, self.residual, self.sigma = total_weight, residual, as_scale_prior(sigma)
        self.data_precision = self.copy_of(data_precision)
        self.prior_precision, self.conflict = self.copy_of(prior_precision), self.copy_of(conflict)
        self.dim, self.has_gradient = len(conflict) + 1, True

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        cdef Py_ssize_t k, p = self.dim - 1
        cdef double slope, total, misfit, data_share
        cdef double value = scale_log_prior(self.sigma, x[p], &slope)
        cdef double gain = exp(2 * (log(self.sigma.scale) - x[p]))
        value -= self.total_weight * x[p] + 0.5 * gain * self.residual
        slope += gain * self.residual - self.total_weight
        for k in range(p):
            total = gain * self.data_precision[k] + self.prior_precision[k]
            data_share = gain * self.data_precision[k] / total
            misfit = gain * self.conflict[k] / total
            value -= 0.5 * (log(total) + misfit + x[k] * x[k])
            slope += data_share + misfit * self.prior_precision[k] / total
            if grad != NULL:
                grad[k] = -x[k]
        if grad != NULL:
            grad[p] = slope
        return value
