"""How tall-data kernels read rows; reader.pxd states the contract."""

cimport cython
from libc.math cimport fabs
from libc.string cimport memset

from fastmc._core.models.glm cimport GLMVector, has_own_parameter
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef extern from *:
    void __builtin_prefetch(const void* address) nogil

cdef const GLMVector* vector = <GLMVector*> vector_table("models.glm_vector")
cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

cdef double RELATIVE_ERROR = 1e-12  # of a family's terms, with room to spare


@cython.final
cdef class RowReader(Arena):
    def __init__(self, Rows rows not None):
        self.rows, self.tiles = rows, rows.layout(True, True)
        self.chosen = <int64_t*> self.reserve(BATCH * sizeof(int64_t))
        self.eta, self.y, self.weights = self.doubles(BATCH), self.doubles(BATCH), self.doubles(BATCH)
        self.moves[0], self.moves[1] = self.doubles(BATCH), self.doubles(BATCH)
        self.changes, self.rounding = self.doubles(BATCH), self.doubles(BATCH)
        self.row, self.terms = self.doubles(rows.n_coefficients), self.doubles(6 * BATCH)
        self.data = self.doubles(CHUNK // vector.tile_rows * self.tiles.stride)
        self.curvatures = self.doubles(CHUNK)
        self.work = self.doubles(3 * CHUNK + (rows.n_coefficients + 1) * vector.lanes)

    cdef void prefetch(self, const int64_t* chosen, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t per_line = 8 if self.rows.x.strides[1] == sizeof(double) else 1, k, j
        for k in range(count):
            j = self.rows.n_columns - 1
            __builtin_prefetch(&self.rows.y[chosen[k]])
            while j > -per_line:
                __builtin_prefetch(&self.rows.x[chosen[k], max(j, 0)])
                j -= per_line

    cdef void fetch(self, Py_ssize_t count, const double* centre, const double* before,
                    const double* after) noexcept nogil:
        cdef Py_ssize_t p = self.rows.n_coefficients, n_columns = self.rows.n_columns, k, j
        cdef double* columns = self.row + self.rows.intercept
        cdef int64_t i
        self.prefetch(self.chosen, count)
        self.count = count
        self.row[0] = 1
        for k in range(count):
            i = self.chosen[k]
            for j in range(n_columns):
                columns[j] = (self.rows.x[i, j] - self.rows.centre[j]) * self.rows.inverse_scale[j]
            self.eta[k] = algebra.dot(p, self.row, centre) + (0 if self.rows.offset is None else self.rows.offset[i])
            self.moves[0][k], self.moves[1][k] = algebra.dot(p, self.row, before), algebra.dot(p, self.row, after)
            self.y[k], self.weights[k] = self.rows.y[i], 1 if self.rows.weights is None else self.rows.weights[i]

    cdef void remainders(self, const Family* family, double scale_before, double scale_after) noexcept nogil:
        # Subtracting loses digits, but over all rows no more than a full pass loses.
        cdef Py_ssize_t padded = (self.count + vector.lanes - 1) // vector.lanes * vector.lanes, k, side
        cdef double* values = self.terms
        cdef double* slopes = self.terms + BATCH
        cdef double* curvatures = self.terms + 2 * BATCH
        cdef double* moved = self.terms + 3 * BATCH
        cdef double* moved_values = self.terms + 4 * BATCH
        cdef double unused = 0, t, scale, size
        vector.terms(family, padded, self.eta, self.y, self.weights, values, slopes, curvatures, &unused)
        for k in range(self.count):
            self.changes[k] = self.rounding[k] = 0
        for side in range(2):
            scale = scale_after if side else -scale_before
            for k in range(self.count):
                moved[k] = self.eta[k] + self.moves[side][k]
            vector.terms(
                family, padded, moved, self.y, self.weights, moved_values, self.terms + 5 * BATCH, NULL, &unused
            )
            for k in range(self.count):
                t = self.moves[side][k]
                self.changes[k] += scale * (values[k] - moved_values[k] + t * (slopes[k] - 0.5 * t * curvatures[k]))
                size = (fabs(slopes[k]) + curvatures[k]) * (1 + fabs(self.eta[k]) + t * t)
                self.rounding[k] += RELATIVE_ERROR * fabs(scale) * (size + fabs(values[k]) + fabs(moved_values[k]))

    cdef double change(self, Py_ssize_t start, Py_ssize_t stop, const double* before,
                       const double* after) noexcept nogil:
        cdef Py_ssize_t p = self.rows.n_coefficients
        cdef bint has_extra = has_own_parameter(self.rows.kind)
        cdef Family old = Family(self.rows.kind, before[p] if has_extra else 0)
        cdef Family new = Family(self.rows.kind, after[p] if has_extra else 0)
        cdef double total = 0, unused = 0
        while start < stop:
            self.rows.load(start, min(start + CHUNK, stop), &self.tiles, self.data)
            total += (
                vector.tile_sum(&new, &self.tiles, after, NULL, &unused, NULL, self.work)
                - vector.tile_sum(&old, &self.tiles, before, NULL, &unused, NULL, self.work)
            )
            start += CHUNK
        return total

    cdef double expand(self, const Family* family, const double* coefficients, double* gradient,
                       double* hessian) noexcept nogil:
        cdef Py_ssize_t p = self.rows.n_coefficients, start = 0, i, j
        cdef double total = 0, unused = 0
        memset(gradient, 0, p * sizeof(double))
        memset(hessian, 0, p * p * sizeof(double))
        while start < self.rows.n_rows:
            self.rows.load(start, min(start + CHUNK, self.rows.n_rows), &self.tiles, self.data)
            total += vector.tile_sum(family, &self.tiles, coefficients, gradient, &unused, self.curvatures, self.work)
            vector.add_hessian(&self.tiles, self.curvatures, hessian, self.work)
            start += CHUNK
        for i in range(p):
            for j in range(i):
                hessian[j * p + i] = hessian[i * p + j]
        return total
