"""A GLM's log likelihood over chosen rows, read where they lie."""

import numpy as np

from fastmc._common.pages import empty_on_huge_pages

cimport cython
from libc.math cimport NAN, exp, log, log1p
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from fastmc._core.models.density cimport LOOKAHEAD, Density, RowDensity
from fastmc._core.models.gather cimport Gather, Source
from fastmc._core.models.glm cimport GAMMA, GAUSSIAN, NEGATIVE_BINOMIAL, Family, GLMVector, has_own_parameter
from fastmc._core.models.glm_base cimport Dispersion
from fastmc._core.models.rows cimport Rows
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef extern from *:
    void __builtin_prefetch(const void* address) nogil

cdef const GLMVector* vector = <GLMVector*> vector_table("models.glm_vector")
cdef const Gather* gather = <Gather*> vector_table("models.gather_vector")
cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

cdef enum:
    CHUNK = 32  # rows at a time; a multiple of every vector width
    AHEAD = CHUNK  # at most LOOKAHEAD

ctypedef struct Chunk:
    double[CHUNK] eta, y, weights, values, slopes, extra_slopes


@cython.final
cdef class GLMRows(RowDensity):
    # Scratch: a chunk of centred rows, the coefficients on those, their gradient, and what logp needs.
    cdef Rows rows
    cdef Source source
    cdef const uint8_t[::1] small_y  # y itself if bytes can hold it, since those stay in the cache; or None
    cdef Density prior
    cdef Dispersion unit  # of one row with y = 1
    cdef double constant

    def __init__(self, Rows rows not None, Density prior not None, double constant):
        """constant is the log likelihood that involves no parameter, for each unit of weight."""
        self.rows, self.prior, self.constant = rows, prior, constant
        self.unit = Dispersion(GAUSSIAN if rows.kind == GAUSSIAN else GAMMA, 0, 1, 0, [1.0], [1.0])
        self.dim, self.n_rows, self.has_gradient = prior.dim, rows.n_rows, True
        if rows.n_columns:  # otherwise it stays zeroed, and no column is read
            self.source = Source(
                &rows.x[0, 0], &rows.centre[0], rows.n_columns, rows.x.strides[0] // 8, rows.x.strides[1] // 8
            )
        # With room to spare, so that even a megabyte gets a huge page: the rows' reads crowd small ones out of the TLB.
        small_y = empty_on_huge_pages((max(self.n_rows, min(32 * self.n_rows, 1 << 22)),), np.uint8)[:self.n_rows]
        np.clip(rows.y, 0, 255, out=small_y, casting="unsafe")
        self.small_y = small_y if np.array_equal(small_y, rows.y) else None
        self.n_work = (CHUNK + 3) * self.dim + prior.n_work

    cdef double log_prior(self, const double* x, double* grad, double* work) except? -1 nogil:
        return self.prior.logp(x, grad, work)

    cdef double batch(self, const double* x, const int64_t* rows, const double* scales, Py_ssize_t m,
                      double* grad, double* grad_squares, double* values, double* work) except? -1 nogil:
        return self.sum_rows(x, rows, scales, m, m, grad, grad_squares, values, work)

    cdef double batch_ahead(self, const double* x, const int64_t* rows, Py_ssize_t m, double* grad,
                            double* work) except? -1 nogil:
        return self.sum_rows(x, rows, NULL, m, m + LOOKAHEAD, grad, NULL, NULL, work)

    cdef double sum_rows(self, const double* x, const int64_t* rows, const double* scales, Py_ssize_t m,
                         Py_ssize_t n_listed, double* grad, double* grad_squares, double* values,
                         double* work) except? -1 nogil:
        cdef Py_ssize_t p = self.rows.n_columns, lead = self.rows.intercept, first = 0, count, n_later, k, j
        cdef bint has_extra = self.dim > lead + p, has_dispersion = has_extra or self.constant != 0
        cdef bint is_plain = scales == NULL and self.rows.weights is None and values == NULL and not has_dispersion
        cdef Family family = Family(self.rows.kind, x[lead + p] if has_extra else 0)
        cdef const double* inverse_scale = &self.rows.inverse_scale[0] if self.rows.n_columns else NULL
        cdef const int64_t* later
        cdef double* beta = work + CHUNK * self.dim
        cdef double* sums = beta + self.dim  # the gradient, before its columns are scaled
        cdef double total = 0, unused = 0
        cdef Chunk chunk
        for j in range(p):
            beta[j] = x[lead + j] * inverse_scale[j]
        memset(sums, 0, self.dim * sizeof(double))
        if grad_squares != NULL:
            memset(grad_squares, 0, self.dim * sizeof(double))
        while first < m:
            count = min(CHUNK, m - first)
            later, n_later = rows + min(first + AHEAD, n_listed), min(count, n_listed - first - AHEAD)
            self.prefetch_responses(later, n_later)
            self.load(rows + first, count, x[0] if lead else 0, &chunk)
            gather.predict(&self.source, rows + first, count, beta, work, chunk.eta, later, n_later)
            if is_plain and count == CHUNK:
                total += vector.terms(&family, CHUNK, chunk.eta, chunk.y, NULL, NULL, chunk.slopes, NULL, &unused)
            else:
                self.weigh(rows + first, scales if scales == NULL else scales + first, count, &chunk)
                total += vector.terms(
                    &family, (count + 7) & -8, chunk.eta, chunk.y, chunk.weights, chunk.values,
                    chunk.slopes, NULL, &unused,
                )
            gather.accumulate(p, work, count, chunk.slopes, sums + lead)
            if has_dispersion:
                total += self.add_dispersion(&family, count, &chunk)
            if lead:
                sums[0] += add_up(count, chunk.slopes)
            if has_extra:
                sums[lead + p] += add_up(count, chunk.extra_slopes)
            if values != NULL:
                for k in range(count):
                    values[first + k] = chunk.values[k]
            if grad_squares != NULL:
                self.add_squares(&chunk, count, work, grad_squares)
            first += count
        if grad != NULL:
            memcpy(grad, sums, self.dim * sizeof(double))
            for j in range(p):
                grad[lead + j] *= inverse_scale[j]
        return total

    cdef inline void load(self, const int64_t* rows, Py_ssize_t count, double intercept, Chunk* chunk) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(CHUNK):
            chunk.eta[k] = intercept
        if self.small_y is None:
            for k in range(count):
                chunk.y[k] = self.rows.y[rows[k]]
        else:
            for k in range(count):
                chunk.y[k] = self.small_y[rows[k]]
        if self.rows.offset is not None:
            for k in range(count):
                chunk.eta[k] += self.rows.offset[rows[k]]

    cdef inline void weigh(self, const int64_t* rows, const double* scales, Py_ssize_t count,
                           Chunk* chunk) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(count):
            chunk.weights[k] = 1 if scales == NULL else scales[k]
        if self.rows.weights is not None:
            for k in range(count):
                chunk.weights[k] *= self.rows.weights[rows[k]]
        for k in range(count, CHUNK):
            chunk.eta[k], chunk.y[k], chunk.weights[k] = 0, 1, 0

    cdef void add_squares(self, const Chunk* chunk, Py_ssize_t count, const double* centred,
                          double* squares) noexcept nogil:
        cdef Py_ssize_t p = self.rows.n_columns, lead = self.rows.intercept, k, j
        cdef const double* inverse_scale = &self.rows.inverse_scale[0] if self.rows.n_columns else NULL
        cdef double term
        for k in range(count):
            for j in range(p):
                term = chunk.slopes[k] * centred[k * p + j] * inverse_scale[j]
                squares[lead + j] += term * term
        if lead:
            squares[0] += algebra.dot(count, chunk.slopes, chunk.slopes)
        if self.dim > lead + p:
            squares[lead + p] += algebra.dot(count, chunk.extra_slopes, chunk.extra_slopes)

    cdef double add_dispersion(self, const Family* family, Py_ssize_t count, Chunk* chunk) except? -1 nogil:
        # Adds each row's share of Dispersion to its value, and finds its whole slope in log_extra.
        cdef double t = family.log_extra, shape = exp(t), total = 0, unit_slope, shifted, shifted_slope
        cdef double unit = self.unit.logp(&t, &unit_slope, NULL), value, y, weight, ratio
        cdef Py_ssize_t k
        for k in range(count):
            y, weight, value = chunk.y[k], chunk.weights[k], NAN if has_own_parameter(family.kind) else 0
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
        cdef Py_ssize_t k
        for k in range(min(m, LOOKAHEAD)):
            __builtin_prefetch(self.source.x + rows[k] * self.source.row_step)
        self.prefetch_responses(rows, min(m, AHEAD))

    cdef inline void prefetch_responses(self, const int64_t* rows, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t k
        if self.small_y is None:
            for k in range(count):
                __builtin_prefetch(&self.rows.y[rows[k]])
        else:
            for k in range(count):
                __builtin_prefetch(&self.small_y[rows[k]])
        if self.rows.offset is not None:
            for k in range(count):
                __builtin_prefetch(&self.rows.offset[rows[k]])
        if self.rows.weights is not None:
            for k in range(count):
                __builtin_prefetch(&self.rows.weights[rows[k]])


cdef inline double add_up(Py_ssize_t count, const double* values) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t k
    for k in range(count):
        total += values[k]
    return total
