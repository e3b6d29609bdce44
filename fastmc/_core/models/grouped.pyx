"""The log density of a multilevel GLM."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from fastmc._core.memory cimport view
from fastmc._core.models.density cimport Density
from fastmc._core.models.glm cimport Family, GLMVector
from fastmc._core.models.glm_base cimport Dispersion
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef const GLMVector* vector = <GLMVector*> vector_table("models.glm_vector")
cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

cdef enum:
    PACK = 8  # rows that share one effect where they can; a multiple of every vector width
    CHUNK = 16 * PACK  # rows at a time


cdef object order_rows(codes, sizes):
    # Tables often come sorted by group. Scrambling keeps each addition to an effect's gradient from waiting for the
    # one before. Then the finest grouping with large enough levels gets as many whole packs as it can fill.
    n = codes.shape[1]
    order = np.argsort(np.arange(n) * 0.6180339887498949 % 1, kind="stable")
    sizes = np.where(2 * PACK * np.array(sizes) <= n, sizes, 0)
    if not sizes.any():
        return order
    levels = codes[sizes.argmax(), order]
    by_level, counts = np.argsort(levels, kind="stable"), np.bincount(levels)
    fits = np.arange(n) < np.repeat(np.cumsum(counts) - counts % PACK, counts)
    return order[np.concatenate([by_level[fits], np.sort(by_level[~fits])])]


cdef inline void add_effects(Py_ssize_t size, const int64_t* places, bint is_packed, const double* x,
                             double* eta) noexcept nogil:
    cdef Py_ssize_t pack, i
    cdef double effect
    if not is_packed:
        for i in range(size):
            eta[i] += x[places[i]]
        return
    for pack in range(size // PACK):
        effect = x[places[pack * PACK]]
        for i in range(PACK):
            eta[pack * PACK + i] += effect


cdef inline void add_slopes(Py_ssize_t size, const int64_t* places, bint is_packed, const double* slopes,
                            double* grad) noexcept nogil:
    cdef Py_ssize_t pack, i
    cdef const double* s
    if not is_packed:
        for i in range(size):
            grad[places[i]] += slopes[i]
        return
    for pack in range(size // PACK):
        s = slopes + pack * PACK
        grad[places[pack * PACK]] += ((s[0] + s[2]) + (s[4] + s[6])) + ((s[1] + s[3]) + (s[5] + s[7]))


cdef class GroupedGLM(Density):
    """Parameters: standardised coefficients, the log of the family's own, the terms' scales, their effects."""

    cdef Density prior
    cdef Dispersion dispersion
    cdef int kind
    cdef Py_ssize_t p, n_groupings, n_padded
    cdef bint weighted
    cdef const int64_t[:, ::1] places  # (grouping, row): the place in x of the row's effect
    cdef const unsigned char[:, ::1] is_packed  # (grouping, chunk): each of its packs has one level
    cdef double* columns  # (chunk, coefficient, row)
    cdef double* y
    cdef double* weights
    cdef double* offset
    cdef const int64_t[::1] row_starts  # of the terms that are not varying intercepts, by compressed rows; or None
    cdef const int32_t[::1] entry_places
    cdef const double[::1] entries

    def __init__(self, design, response, intercepts, others, Density prior not None, Dispersion dispersion not None):
        """`intercepts` has each varying intercept's codes and span. `others` is sparse (row, parameter), or None."""
        cdef Py_ssize_t n = len(response.y), p = design.n_coefficients, first
        self.prior, self.dispersion, self.kind, self.p = prior, dispersion, response.kind, p
        codes = np.array([own for own, _ in intercepts], np.int64).reshape(-1, n)
        edges, stops = np.array([(span.start, span.stop) for _, span in intercepts], np.int64).reshape(-1, 2).T
        sizes = stops - edges
        self.dim, self.n_groupings, self.n_rows, self.has_gradient = prior.dim, len(sizes), n, True
        self.n_work = max(2 * CHUNK + p, prior.n_work)

        # Padding repeats a row, with weight zero.
        self.n_padded, self.weighted = (n + PACK - 1) // PACK * PACK, response.weights is not None
        padding = (0, self.n_padded - n)
        order = np.pad(order_rows(codes, sizes), padding)
        weights = response.weights[order[:n]] if self.weighted else np.ones(n)
        self.weights, self.y = self.copy_of(np.pad(weights, padding)), self.copy_of(response.y[order])
        self.offset = NULL if response.offset is None else self.copy_of(response.offset[order])
        places = np.ascontiguousarray(codes[:, order] + edges[:, None])
        is_mixed = np.ptp(places.reshape(len(sizes), self.n_padded // PACK, PACK), axis=2) > 0
        is_mixed = np.logical_or.reduceat(is_mixed, np.arange(0, is_mixed.shape[1], CHUNK // PACK), axis=1)
        self.places, self.is_packed = places, np.ascontiguousarray(~is_mixed, np.uint8)
        self.row_starts = None
        if others is not None:
            others = others[order]
            self.row_starts, self.entry_places = others.indptr.astype(np.int64), others.indices.astype(np.int32)
            self.entries = others.data
        self.columns = self.doubles(self.n_padded * p)
        columns = view(self.columns, self.n_padded * p)
        for first in range(0, self.n_padded, CHUNK):
            PyErr_CheckSignals()
            columns[first * p:(first + CHUNK) * p] = design.standardised(order[first:first + CHUNK]).T.ravel()

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        cdef Py_ssize_t p = self.p, chunk, first, size, k, e
        cdef bint has_extra = self.dispersion.dim, is_padded
        cdef Family family = Family(self.kind, x[p] if has_extra else 0)
        cdef double* eta = work
        cdef double* slopes = work + CHUNK
        cdef double* partial = work + 2 * CHUNK
        cdef double extra_slope = 0
        cdef double value = self.prior.logp(x, grad, work) + self.dispersion.logp(x + p, &extra_slope, NULL)
        for chunk in range(self.is_packed.shape[1]):
            first = chunk * CHUNK
            size = min(<Py_ssize_t> CHUNK, self.n_padded - first)
            algebra.matvec_transposed(p, size, self.columns + first * p, x, eta)
            if self.offset != NULL:
                algebra.add_scaled(size, eta, 1, self.offset + first, eta)
            for k in range(self.n_groupings):
                add_effects(size, &self.places[k, first], self.is_packed[k, chunk], x, eta)
            for k in range(0 if self.row_starts is None else size):
                for e in range(self.row_starts[first + k], self.row_starts[first + k + 1]):
                    eta[k] += self.entries[e] * x[self.entry_places[e]]
            is_padded = first + size > self.n_rows
            value += vector.terms(
                &family, size, eta, self.y + first, self.weights + first if self.weighted or is_padded else NULL,
                NULL, slopes, NULL, &extra_slope,
            )
            if grad == NULL:
                continue
            algebra.matvec(p, size, self.columns + first * p, slopes, partial)
            algebra.add_scaled(p, grad, 1, partial, grad)
            for k in range(self.n_groupings):
                add_slopes(size, &self.places[k, first], self.is_packed[k, chunk], slopes, grad)
            for k in range(0 if self.row_starts is None else size):
                for e in range(self.row_starts[first + k], self.row_starts[first + k + 1]):
                    grad[self.entry_places[e]] += self.entries[e] * slopes[k]
        if grad != NULL and has_extra:
            grad[p] += extra_slope
        return value


cdef class SumOfParts(Density):
    """A sum of densities, each of some of the parameters."""

    cdef Density first, second
    cdef const int64_t[::1] first_places, second_places

    def __init__(self, Py_ssize_t dim, Density first not None, first_places, Density second not None, second_places):
        self.first, self.first_places, self.second, self.second_places = first, first_places, second, second_places
        self.dim, self.has_gradient, self.n_work = dim, True, max(first.n_work, second.n_work) + 2 * dim

    cdef double add(self, Density part, const int64_t* places, const double* x, double* grad,
                    double* work) except? -1 nogil:
        cdef double* point = work + self.n_work - 2 * self.dim
        cdef Py_ssize_t i
        for i in range(part.dim):
            point[i] = x[places[i]]
        cdef double value = part.logp(point, point + self.dim, work)
        for i in range(0 if grad == NULL else part.dim):
            grad[places[i]] += point[self.dim + i]
        return value

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        if grad != NULL:
            memset(grad, 0, self.dim * sizeof(double))
        cdef double value = self.add(self.first, &self.first_places[0], x, grad, work)
        return value + self.add(self.second, &self.second_places[0], x, grad, work)


cdef class Mapped(Density):
    """The density of x, where `base` is that of T(x). `pairing` is v'T(x) + log |T'(x)| as a function of x and v.

    Its gradient in v is the map, and in x the chain rule, so tracing gives both.
    """

    cdef Density base, pairing

    def __init__(self, Density base not None, Density pairing not None):
        self.base, self.pairing, self.dim, self.n_rows, self.has_gradient = base, pairing, base.dim, base.n_rows, True
        self.n_work = max(base.n_work, pairing.n_work) + 4 * base.dim

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        cdef Py_ssize_t d = self.dim
        cdef double* both = work + self.n_work - 4 * d
        memcpy(both, x, d * sizeof(double))
        memset(both + d, 0, d * sizeof(double))
        cdef double value = self.pairing.logp(both, both + 2 * d, work)
        value += self.base.logp(both + 3 * d, both + d, work)
        if grad != NULL:
            self.pairing.logp(both, both + 2 * d, work)
            memcpy(grad, both + 2 * d, d * sizeof(double))
        return value


def row_curvatures(int kind, double log_extra, const double[::1] eta, const double[::1] y):
    """Minus the second derivative in eta of each row's log likelihood, at unit weight."""
    cdef Family family = Family(kind, log_extra)
    cdef Py_ssize_t n = eta.shape[0], chunk, size
    cdef double[:, ::1] work = np.zeros((3, CHUNK))
    curvatures = np.empty(n + CHUNK)
    cdef double[::1] out = curvatures
    cdef double unused = 0
    with nogil:
        for chunk in range((n + CHUNK - 1) // CHUNK):
            size = min(CHUNK, n - chunk * CHUNK) * sizeof(double)
            memcpy(&work[0, 0], &eta[chunk * CHUNK], size)
            memcpy(&work[1, 0], &y[chunk * CHUNK], size)
            vector.terms(
                &family, CHUNK, &work[0, 0], &work[1, 0], NULL, NULL, &work[2, 0], &out[chunk * CHUNK], &unused
            )
    return curvatures[:n]
