"""A chain of logistic regressions as a distribution over sets: drawing, scoring and fitting.

A tile has 2 n + 2 rows, each with one value for each of its sets: the items, the counts of members before
each item and in all, and ones.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, fabs, log
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy
from numpy.random cimport bitgen_t
from scipy.linalg.cython_lapack cimport dposv

from fastmc._core.memory cimport Arena
from fastmc._core.platform cimport vector_table
from fastmc._core.random cimport stream_of
from fastmc._core.subsets.logistic cimport LEVELS, MAX_PREDICTORS, SETS, Logistic, Regression

cdef const Logistic* logistic = <Logistic*> vector_table("subsets.logistic_vector")
cdef double RIDGE = 1e-4  # for each set; without it, a perfectly predicted item has no finite fit

TILE_SETS = SETS


cdef inline void add_count(double* tile, Py_ssize_t n, Py_ssize_t i) noexcept nogil:
    cdef double counts[SETS]
    cdef Py_ssize_t s
    for s in range(SETS):
        counts[s] = tile[(n + i) * SETS + s] + tile[i * SETS + s]
    memcpy(tile + (n + i + 1) * SETS, counts, sizeof(counts))


cdef void fill_tile(const uint8_t* masks, Py_ssize_t count, Py_ssize_t n, double* tile) noexcept nogil:
    cdef Py_ssize_t i, s
    for i in range(n):
        for s in range(count):
            tile[i * SETS + s] = masks[s * n + i]
        add_count(tile, n, i)


cdef empty_tiles(Py_ssize_t count, Py_ssize_t n):
    cdef Py_ssize_t size = count * (2 * n + 2) * SETS
    raw = (np.zeros if count == 1 else np.empty)(size + 8)  # only a lone tile may be left part full
    tiles = raw[-raw.ctypes.data % 64 // 8:][:size].reshape(count, 2 * n + 2, SETS)
    tiles[:, n], tiles[:, 2 * n + 1] = 0, 1
    return tiles


def spread_out(const uint8_t[:, ::1] masks):
    """Whole tiles of these sets."""
    cdef Py_ssize_t t, n = masks.shape[1]
    result = empty_tiles(masks.shape[0] // SETS, n)
    cdef double[:, :, ::1] tiles = result
    with nogil:
        for t in range(tiles.shape[0]):
            fill_tile(&masks[t * SETS, 0], SETS, n, &tiles[t, 0, 0])
    return result


@cython.final
cdef class Conditionals(Arena):
    cdef readonly object coefficients
    cdef Py_ssize_t n
    cdef double least
    cdef Regression* models

    def __init__(self, const int64_t[::1] starts, const int64_t[::1] predictors, coefficients):
        """Item i uses entries starts[i] to starts[i + 1]. Predictor n is the count, and n + 1 the constant."""
        cdef double[::1] values = coefficients
        cdef Py_ssize_t i, a, row, n = starts.shape[0] - 1
        self.n, self.coefficients = n, coefficients
        self.least = max(1, round(LEVELS * min(1e-3, 0.1 / n)))  # a value that no particle has can come back
        self.models = <Regression*> self.reserve(n * sizeof(Regression))
        for i in range(n):
            self.models[i].size, self.models[i].coefficients = starts[i + 1] - starts[i], &values[starts[i]]
            if self.models[i].size > MAX_PREDICTORS:
                raise ValueError(f"Item {i} has too many predictors.")
            for a in range(self.models[i].size):
                row = predictors[starts[i] + a]
                self.models[i].rows[a] = SETS * (row if row < n else n + i if row == n else 2 * n + 1)

    cdef void walk(self, double* tile, bitgen_t* rng, Py_ssize_t count, double* log_q) noexcept nogil:
        # Scores the tile's sets, drawing them on the way unless rng is NULL.
        cdef double product[SETS]
        cdef uint16_t bits[SETS]
        cdef uint64_t word
        cdef Py_ssize_t i, s
        for s in range(SETS):
            product[s] = 1
        for i in range(self.n):
            if rng != NULL:
                for s in range(SETS // 4):
                    word = rng.next_uint64(rng.state)
                    memcpy(bits + 4 * s, &word, 8)
            logistic.visit(self.models + i, tile, self.least, bits if rng != NULL else NULL, tile + i * SETS, product)
            if rng != NULL:
                add_count(tile, self.n, i)
            if i % 60 == 59 or i == self.n - 1:  # before the product can underflow
                for s in range(count):
                    log_q[s] += log(product[s])
                    product[s] = 1

    def draw(self, Py_ssize_t count, generator):
        """Masks, their sizes and their log probabilities."""
        result = np.empty((count, self.n), np.uint8), np.empty(count, np.int64), np.zeros(count)
        cdef uint8_t[:, ::1] masks = result[0]
        cdef int64_t[::1] sizes = result[1]
        cdef double[::1] log_q = result[2]
        cdef double[:, :, ::1] tiles = empty_tiles(1, self.n)
        cdef double* tile = &tiles[0, 0, 0]
        cdef uint8_t* mask
        cdef bitgen_t* rng = stream_of(generator)
        cdef Py_ssize_t t, first, filled, i, s, n = self.n
        with nogil:
            for t in range((count + SETS - 1) // SETS):
                first = t * SETS
                filled = min(count - first, <Py_ssize_t> SETS)
                self.walk(tile, rng, filled, &log_q[first])
                for s in range(filled):
                    mask, sizes[first + s] = &masks[first + s, 0], <int64_t> tile[2 * n * SETS + s]
                    for i in range(n):
                        mask[i] = <uint8_t> tile[i * SETS + s]
        return result

    def log_probabilities(self, const uint8_t[:, ::1] masks):
        result = np.zeros(masks.shape[0])
        cdef double[::1] log_q = result
        cdef double[:, :, ::1] tiles = empty_tiles(1, self.n)
        cdef Py_ssize_t t, first, filled
        with nogil:
            for t in range((masks.shape[0] + SETS - 1) // SETS):
                first = t * SETS
                filled = min(masks.shape[0] - first, <Py_ssize_t> SETS)
                fill_tile(&masks[first, 0], filled, self.n, &tiles[0, 0, 0])
                self.walk(&tiles[0, 0, 0], NULL, filled, &log_q[first])
        return result


cdef void fit_item(Regression* model, const double* tiles, Py_ssize_t n_tiles, Py_ssize_t n,
                   Py_ssize_t item) noexcept nogil:
    # Newton's method, halving any step that makes the fit worse. Any fit gives a valid proposal, so it stops early.
    cdef double gradient[MAX_PREDICTORS]
    cdef double step[MAX_PREDICTORS]
    cdef double hessian[MAX_PREDICTORS * MAX_PREDICTORS]
    cdef double* coefficients = <double*> model.coefficients
    cdef double objective, promise, longest, best = -INFINITY, ridge = RIDGE * n_tiles * SETS
    cdef int _, a, status, one = 1, size = model.size
    for _ in range(30):
        objective = logistic.expand(model, tiles, n_tiles, (2 * n + 2) * SETS, item * SETS, gradient, hessian)
        for a in range(size):
            objective -= 0.5 * ridge * coefficients[a] * coefficients[a]
        if objective < best:
            for a in range(size):
                step[a] /= 2
                coefficients[a] -= step[a]
            continue
        for a in range(size):
            step[a] = gradient[a] = gradient[a] - ridge * coefficients[a]
            hessian[a * size + a] += ridge
        dposv("U", &size, &one, hessian, &size, step, &size, &status)
        if status != 0:
            return
        best, promise, longest = objective, 0, 0
        for a in range(size):
            coefficients[a] += step[a]
            promise, longest = promise + gradient[a] * step[a], max(longest, fabs(step[a]))
        if promise < 0.02 * n_tiles * SETS and longest < 2:
            return


def fit_items(Conditionals conditionals not None, const double[:, :, ::1] tiles, const int64_t[::1] items):
    """Improve these items' coefficients in place."""
    cdef Py_ssize_t k
    with nogil:
        for k in range(items.shape[0]):
            fit_item(conditionals.models + items[k], &tiles[0, 0, 0], tiles.shape[0], conditionals.n, items[k])
