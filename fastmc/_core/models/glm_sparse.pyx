"""A GLM's log density over all rows, from a copy of their nonzero values alone."""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from fastmc._core.models.density cimport Density
from fastmc._core.models.glm cimport Family, GLMVector
from fastmc._core.models.glm_base cimport Dispersion, GLMPrior
from fastmc._core.models.rows cimport Rows
from fastmc._core.platform cimport vector_table

cdef const GLMVector* vector = <GLMVector*> vector_table("models.glm_vector")

cdef enum:
    CHUNK = 256  # rows at a time; a multiple of every vector's lanes


cdef class SparseGLM(Density):
    """A row's standardised columns are `common`, plus its own `values` in its own `columns`."""

    cdef GLMPrior prior
    cdef Dispersion dispersion
    cdef Rows rows  # for all but their X
    cdef const double[::1] common, values
    cdef const int32_t[::1] columns
    cdef const int64_t[::1] starts  # of each row among those, and then their end

    def __init__(self, Rows rows not None, common, starts, columns, values, GLMPrior prior not None,
                 Dispersion dispersion not None):
        self.rows, self.common, self.starts, self.columns, self.values = rows, common, starts, columns, values
        self.prior, self.dispersion = prior, dispersion
        self.dim, self.n_rows, self.has_gradient, self.n_work = prior.dim, rows.n_rows, True, 4 * CHUNK + prior.dim

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        cdef Py_ssize_t p = self.rows.n_coefficients, first, j
        cdef Family family = Family(self.rows.kind, x[p] if self.dim > p else 0)
        cdef double* sums = work + 4 * CHUNK  # the gradient from the rows' own values
        cdef double level = 0, total_slope = 0, own_slope = 0
        cdef double value = self.prior.logp(x, grad, NULL) + self.dispersion.logp(x + p, &own_slope, NULL)
        for j in range(p):
            level += self.common[j] * x[j]
        memset(sums, 0, p * sizeof(double))
        for first from 0 <= first < self.n_rows by <Py_ssize_t> CHUNK:
            value += self.chunk_sum(&family, first, x, level, &own_slope, work)
            if grad != NULL:
                total_slope += self.add_gradient(first, work + 3 * CHUNK, sums)
        if grad != NULL:
            for j in range(p):
                grad[j] += sums[j] + total_slope * self.common[j]
            if self.dim > p:
                grad[p] += own_slope
        return value

    cdef double chunk_sum(self, const Family* family, Py_ssize_t first, const double* x, double level,
                          double* own_slope, double* work) noexcept nogil:
        # Leaves the rows' slopes at work + 3 * CHUNK.
        cdef Py_ssize_t count = min(<Py_ssize_t> CHUNK, self.n_rows - first), padded = (count + 7) & -8, i, k
        cdef double* eta = work
        cdef double* y = work + CHUNK
        cdef double* weights = work + 2 * CHUNK
        cdef double total
        for i in range(count):
            total = level if self.rows.offset is None else level + self.rows.offset[first + i]
            for k in range(self.starts[first + i], self.starts[first + i + 1]):
                total += self.values[k] * x[self.columns[k]]
            eta[i], y[i] = total, self.rows.y[first + i]
            weights[i] = 1 if self.rows.weights is None else self.rows.weights[first + i]
        for i in range(count, padded):
            eta[i], y[i], weights[i] = eta[0], y[0], 0
        return vector.terms(family, padded, eta, y, weights, NULL, work + 3 * CHUNK, NULL, own_slope)

    cdef double add_gradient(self, Py_ssize_t first, const double* slopes, double* sums) noexcept nogil:
        # Returns the sum of the slopes.
        cdef double total = 0, slope
        cdef Py_ssize_t i, k
        for i in range(min(<Py_ssize_t> CHUNK, self.n_rows - first)):
            slope = slopes[i]
            total += slope
            for k in range(self.starts[first + i], self.starts[first + i + 1]):
                sums[self.columns[k]] += self.values[k] * slope
        return total
