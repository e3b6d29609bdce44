"""The pass over one block of rows that follows the last Newton step."""

import numpy as np

from libc.stdint cimport uint8_t

from fastmc._core.memory cimport Arena
from fastmc._core.models.glm cimport Family, GLMVector, Tiles
from fastmc._core.models.rows cimport Rows
from fastmc._core.models.rows_table cimport RowsVector
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef const GLMVector* vector = <GLMVector*> vector_table("models.glm_vector")
cdef const RowsVector* passes = <RowsVector*> vector_table("models.rows_vector")
cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

cdef double NUDGE = 1e-4
cdef double SLIGHT = 1e-4  # sds, the most by which a tile of rows that may be skipped moves the mean
cdef Py_ssize_t SKIP = 8


def survey_block(Rows rows not None, Py_ssize_t start, Py_ssize_t stop, const double[::1] point,
                 const double[:, ::1] lower, bint with_derivatives=True):
    """Each row's predictor, norm |lower @ x| and weighted curvature f''; and the sum of f''' norm**2 x.

    Only the first two are found unless `with_derivatives`.
    The sum only steers proposals, so a finite difference will do for the third derivative, and one tile
    may stand for several that add little.
    """
    cdef Py_ssize_t p = rows.n_coefficients, n = stop - start, size = vector.tile_rows, done, i, j
    cdef Family family = Family(rows.kind, point[p] if point.shape[0] > p else 0)
    columns, skew = np.empty((3, n + size)), np.zeros(p)
    cdef double[:, ::1] out = columns
    cdef double[::1] total = skew
    cdef Tiles tiles = rows.layout(True, True)
    cdef Arena scratch = Arena()
    cdef double* data = scratch.doubles(tiles.stride)
    cdef double* nudged = scratch.doubles(size)
    cdef double* slopes = scratch.doubles(size)
    cdef double* third = scratch.doubles(size)
    cdef double* sums = scratch.doubles(p)
    cdef double* eta
    cdef double* norms
    cdef double* curvatures
    cdef const double* y = data + p * size
    cdef const double* weights
    cdef double unused = 0, times
    with nogil:
        for done from 0 <= done < n by size:
            eta, norms, curvatures = &out[0, done], &out[1, done], &out[2, done]
            rows.load(start + done, min(start + done + size, stop), &tiles, data)
            passes.predict(&tiles, &point[0], eta)
            passes.whitened_norms(&tiles, &lower[0, 0], norms)
            if not with_derivatives:
                continue
            weights = NULL if rows.weights is None and done + size <= n else y + size  # padding has weight zero
            vector.terms(&family, size, eta, y, weights, NULL, slopes, curvatures, &unused)
            for i in range(size):
                third[i] = norms[i] * norms[i] * norms[i]
            times = SKIP if algebra.dot(size, curvatures, third) < SLIGHT else 1
            if times > 1 and done // size % SKIP != SKIP // 2:
                continue
            for i in range(size):
                nudged[i] = eta[i] + NUDGE
            vector.terms(&family, size, nudged, y, weights, NULL, slopes, third, &unused)
            for i in range(size):
                third[i] = (third[i] - curvatures[i]) * norms[i] * norms[i]
            algebra.matvec(p, size, data, third, sums)
            for j in range(p):
                total[j] += times * sums[j]
    return columns[0, :n], columns[1, :n], columns[2, :n], skew / NUDGE


def accumulate(double[::1] bounds, const uint8_t[::1] exact):
    """Replace the bounds by the running sum of those of rows that are not exact. NumPy takes five times as long."""
    cdef double total = 0
    cdef Py_ssize_t i
    with nogil:
        for i in range(bounds.shape[0]):
            total += 0 if exact[i] else bounds[i]
            bounds[i] = total
    return bounds.base
