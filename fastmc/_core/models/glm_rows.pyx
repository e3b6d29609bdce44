"""A GLM's log likelihood over chosen rows, read where they lie."""

from libc.math cimport exp, log, log1p
from libc.stdint cimport int64_t
from libc.string cimport memset

from fastmc._core.models.density cimport Density, RowDensity
from fastmc._core.models.glm cimport GAMMA, GAUSSIAN, NEGATIVE_BINOMIAL, Family, GLMVector
from fastmc._core.models.glm_base cimport Dispersion
from fastmc._core.models.rows cimport Rows
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef extern from *:
    void __builtin_prefetch(const void* address) nogil

cdef const GLMVector* vector = <GLMVector*> vector_table("models.glm_vector")
cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

cdef enum:
    CHUNK = 32  # rows at a time; a multiple of every vector width
    PASS = 256  # rows in each batch of a full pass

ctypedef struct Chunk:
    double[CHUNK] eta, y, weights, values, slopes, extra_slopes


cdef class GLMRows(RowDensity):
    # Scratch: a chunk of centred rows, the coefficients on those, and three vectors of dim.
    cdef Rows rows
    cdef Density prior
    cdef Dispersion unit  # of one row with y = 1
    cdef double constant

    def __init__(self, Rows rows not None, Density prior not None, double constant):
        """constant is the log likelihood that involves no parameter, for each unit of weight."""
        self.rows, self.prior, self.constant = rows, prior, constant
        self.unit = Dispersion(GAUSSIAN if rows.kind == GAUSSIAN else GAMMA, 0, 1)
        self.dim, self.n_rows, self.has_gradient = prior.dim, rows.n_rows, True
        self.n_work = (CHUNK + 4) * self.dim + prior.n_work

    cdef double log_prior(self, const double* x, double* grad, double* work) except? -1 nogil:
        return self.prior.logp(x, grad, work)

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        cdef int64_t[PASS] rows
        cdef double* part = work + (CHUNK + 3) * self.dim
        cdef double total = self.prior.logp(x, grad, work)
        cdef Py_ssize_t first = 0, count, k
        while first < self.n_rows:
            count = min(PASS, self.n_rows - first)
            for k in range(count):
                rows[k] = first + k
            total += self.batch(x, rows, NULL, count, part if grad != NULL else NULL, NULL, NULL, work)
            if grad != NULL:
                algebra.add_scaled(self.dim, grad, 1, part, grad)
            first += count
        return total

    cdef double batch(self, const double* x, const int64_t* rows, const double* scales, Py_ssize_t m,
                      double* grad, double* grad_squares, double* values, double* work) except? -1 nogil:
        cdef Py_ssize_t p = self.rows.n_columns, lead = self.rows.intercept, first = 0, count, k, j
        cdef bint has_extra = self.dim > lead + p
        cdef Family family = Family(self.rows.kind, x[lead + p] if has_extra else 0)
        cdef const double* inverse_scale = &self.rows.inverse_scale[0]
        cdef double* beta = work + CHUNK * self.dim
        cdef double* part = beta + self.dim
        cdef double total = 0, unused = 0, term
        cdef Chunk chunk
        for j in range(p):
            beta[j] = x[lead + j] * inverse_scale[j]
        if grad != NULL:
            memset(grad, 0, self.dim * sizeof(double))
        if grad_squares != NULL:
            memset(grad_squares, 0, self.dim * sizeof(double))
        while first < m:
            count = min(CHUNK, m - first)
            self.prefetch_rows(rows + first + count, m - first - count)
            self.gather(rows + first, scales if scales == NULL else scales + first, count, x, beta, &chunk, work)
            total += vector.terms(
                &family, count + (CHUNK - count) % vector.lanes, chunk.eta, chunk.y, chunk.weights, chunk.values,
                chunk.slopes, NULL, &unused,
            )
            if has_extra or self.constant != 0:
                total += self.add_dispersion(&family, count, &chunk)
            if values != NULL:
                for k in range(count):
                    values[first + k] = chunk.values[k]
            if grad != NULL:
                algebra.matvec_transposed(count, p, work, chunk.slopes, part)
                for j in range(p):
                    grad[lead + j] += part[j] * inverse_scale[j]
                if lead:
                    grad[0] += add_up(count, chunk.slopes)
                if has_extra:
                    grad[lead + p] += add_up(count, chunk.extra_slopes)
            if grad_squares != NULL:
                for k in range(count):
                    for j in range(p):
                        term = chunk.slopes[k] * work[k * p + j] * inverse_scale[j]
                        grad_squares[lead + j] += term * term
                if lead:
                    grad_squares[0] += algebra.dot(count, chunk.slopes, chunk.slopes)
                if has_extra:
                    grad_squares[lead + p] += algebra.dot(count, chunk.extra_slopes, chunk.extra_slopes)
            first += count
        return total

    cdef void gather(self, const int64_t* rows, const double* scales, Py_ssize_t count, const double* x,
                     const double* beta, Chunk* chunk, double* centred) noexcept nogil:
        cdef Py_ssize_t p = self.rows.n_columns, step = self.rows.x.strides[1] // 8, k, j
        cdef const double* centre = &self.rows.centre[0]
        cdef const double* row
        for k in range(count):
            row = &self.rows.x[rows[k], 0]
            for j in range(p):
                centred[k * p + j] = row[j * step] - centre[j]
            chunk.y[k] = self.rows.y[rows[k]]
            chunk.weights[k] = 1 if scales == NULL else scales[k]
        algebra.matvec(count, p, centred, beta, chunk.eta)
        for k in range(count):
            if self.rows.intercept:
                chunk.eta[k] += x[0]
            if self.rows.offset is not None:
                chunk.eta[k] += self.rows.offset[rows[k]]
            if self.rows.weights is not None:
                chunk.weights[k] *= self.rows.weights[rows[k]]
        for k in range(count, CHUNK):
            chunk.eta[k], chunk.y[k], chunk.weights[k] = 0, 1, 0

    cdef double add_dispersion(self, const Family* family, Py_ssize_t count, Chunk* chunk) except? -1 nogil:
        # Adds each row's share of Dispersion to its value, and finds its whole slope in log_extra.
        cdef double t = family.log_extra, shape = exp(t), total = 0, unit_slope, shifted, shifted_slope
        cdef double unit = self.unit.logp(&t, &unit_slope, NULL), value, y, weight, ratio
        cdef Py_ssize_t k
        for k in range(count):
            y, weight, value = chunk.y[k], chunk.weights[k], 0
            if family.kind == GAUSSIAN:
                value = unit
                chunk.extra_slopes[k] = weight * unit_slope - 2 * chunk.values[k]
            elif family.kind == GAMMA:
                ratio = log(y)
                value = unit + (shape - 1) * ratio
                chunk.extra_slopes[k] = chunk.values[k] + weight * (unit_slope + shape * ratio)
            elif family.kind == NEGATIVE_BINOMIAL:  # the gamma's term is s log s - s - log Gamma(s), kept accurate
                ratio = log1p(y / shape)
                shifted = t + ratio
                value = (y + shape) * ratio - y + unit - self.unit.logp(&shifted, &shifted_slope, NULL)
                chunk.extra_slopes[k] = (
                    weight * (shape * ratio + unit_slope) - chunk.slopes[k]
                    - shape / (y + shape) * (weight * (y * chunk.eta[k] + shifted_slope) - chunk.values[k])
                )
            value = weight * (value + self.constant)
            chunk.values[k] += value
            total += value
        return total

    cdef void prefetch_rows(self, const int64_t* rows, Py_ssize_t m) noexcept nogil:
        cdef Py_ssize_t step = self.rows.x.strides[1] // 8, k, j
        cdef const double* row
        for k in range(min(m, CHUNK)):
            row, j = &self.rows.x[rows[k], 0], self.rows.n_columns - 1
            __builtin_prefetch(row)
            while j > 0:
                __builtin_prefetch(row + j * step)
                j -= 8 if step == 1 else 1
            __builtin_prefetch(&self.rows.y[rows[k]])
            if self.rows.offset is not None:
                __builtin_prefetch(&self.rows.offset[rows[k]])
            if self.rows.weights is not None:
                __builtin_prefetch(&self.rows.weights[rows[k]])


cdef inline double add_up(Py_ssize_t count, const double* values) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t k
    for k in range(count):
        total += values[k]
    return total
