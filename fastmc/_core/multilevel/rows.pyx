"""Passes over the rows of a multilevel model; rows.pxd states them."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals

from fastmc._core.memory cimport view
from fastmc._core.models.glm cimport Family, GLMVector
from fastmc._core.models.glm_base cimport as_scale_prior, scale_log_prior
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef const GLMVector* vector = <GLMVector*> vector_table("models.glm_vector")
cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")


cdef class GroupedRows(Arena):
    def __init__(self, model):
        design, response, groups = model.merged
        cdef Py_ssize_t n = len(response.y), p = design.n_coefficients, first, k
        cdef const int32_t[::1] codes
        self.n_rows, self.n_padded, self.n_terms = n, (n + CHUNK - 1) // CHUNK * CHUNK, len(groups)
        self.kind, self.dispersion, self.first_own, self.n_own = response.kind, model.dispersion, p, model.n_own
        if self.n_own:
            self.own_prior = as_scale_prior(model.priors.scales[0])
        order = np.arange(self.n_padded) % n
        weights = np.ones(n) if response.weights is None else response.weights
        self.y, self.weights = self.copy_of(response.y[order]), self.copy_of(np.pad(weights, (0, self.n_padded - n)))
        self.offset = NULL if response.offset is None else self.copy_of(response.offset[order])
        self.coded, self.kept = <Coded*> self.reserve(len(groups) * sizeof(Coded)), []
        places, bases = [np.arange(p)], []
        for k, (term, span) in enumerate(zip(groups, model.spans)):
            self.coded[k].place = span.start
            if term.codes is None:
                places.append(np.arange(span.start, span.stop))
                bases.append(term.values)
                continue
            codes = term.codes[order].astype(np.int32)
            self.kept.append(codes)
            self.coded[k].codes = &codes[0]
            if term.values is not None:
                self.coded[k].values = self.copy_of(term.values[order])
        self.dense_places = np.concatenate(places)
        self.n_dense = len(self.dense_places)
        self.columns = self.doubles(self.n_padded * self.n_dense)
        columns = view(self.columns, self.n_padded * self.n_dense).reshape(-1, self.n_dense, CHUNK)
        for first in range(0, len(columns), 64):
            PyErr_CheckSignals()
            rows = order[first * CHUNK:(first + 64) * CHUNK]
            block = np.hstack([design.standardised(rows)] + [basis[rows] for basis in bases])
            columns[first:first + 64] = block.reshape(-1, CHUNK, self.n_dense).transpose(0, 2, 1)

    cdef void predict(self, Py_ssize_t first, const double* x, double* eta, double* work) noexcept nogil:
        cdef Py_ssize_t i, k
        cdef Coded term
        for k in range(self.n_dense):
            work[k] = x[self.dense_places[k]]
        algebra.matvec_transposed(self.n_dense, CHUNK, self.columns + first * self.n_dense, work, eta)
        if self.offset != NULL:
            algebra.add_scaled(CHUNK, eta, 1, self.offset + first, eta)
        for k in range(self.n_terms):
            term = self.coded[k]
            if term.values != NULL:
                for i in range(CHUNK):
                    eta[i] += x[term.place + term.codes[first + i]] * term.values[first + i]
            elif term.codes != NULL:
                for i in range(CHUNK):
                    eta[i] += x[term.place + term.codes[first + i]]

    cdef double terms(self, Py_ssize_t first, const double* x, const double* eta, double* values, double* slopes,
                      double* curvatures) noexcept nogil:
        cdef Family family = Family(self.kind, x[self.first_own] if self.n_own else 0)
        cdef double unused = 0
        return vector.terms(
            &family, CHUNK, eta, self.y + first, self.weights + first, values, slopes, curvatures, &unused
        )

    cdef void values_of(self, const double* eta, const double* y, const double* weights, double* values) noexcept nogil:
        cdef Family family = Family(self.kind, 0)
        cdef double[CHUNK] unused
        vector.terms(&family, CHUNK, eta, y, weights, values, unused, NULL, unused)

    cdef double own_terms(self, const double* x) except? -1 nogil:
        cdef double unused
        x += self.first_own
        return self.dispersion.logp(x, NULL, NULL) + scale_log_prior(self.own_prior, x[0], &unused)

    def add_derivatives(self, const double[::1] x, double[:, ::1] sums):
        """Add each padded row's slope and curvature at x to the two rows of `sums`. Returns the sum of `terms`."""
        cdef double[::1] work = np.empty(3 * CHUNK + self.n_dense)
        cdef Py_ssize_t chunk, k
        cdef double total = 0
        cdef double* into
        with nogil:
            for chunk in range(self.n_padded // CHUNK):
                self.predict(chunk * CHUNK, &x[0], &work[2 * CHUNK], &work[3 * CHUNK])
                total += self.terms(chunk * CHUNK, &x[0], &work[2 * CHUNK], NULL, &work[0], &work[CHUNK])
                for k in range(2):
                    into = &sums[k, chunk * CHUNK]
                    algebra.add_scaled(CHUNK, into, 1, &work[k * CHUNK], into)
        return total
