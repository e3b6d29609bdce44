"""The matrices of a recipe, as constants or as users' functions of the state."""

import numpy as np

from libc.math cimport fabs, isfinite, sqrt
from libc.stdint cimport intptr_t
from libc.string cimport memcpy, memset

from fastmc._core.memory cimport view
from fastmc._core.models.callbacks cimport copy_point, describe, unwrap
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cimport numpy as cnp

cnp.import_array()

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")
cdef double ROUNDING = 1e-9

ctypedef int (*FieldFunction)(intptr_t n, double* z, double* value, void* user_data) noexcept nogil


cdef bint is_mirrored(const double* matrix, Py_ssize_t n, double sign) noexcept nogil:
    # Whether the transpose is sign times the matrix.
    cdef double largest = 0
    cdef Py_ssize_t i, j
    for i in range(n * n):
        largest = max(largest, fabs(matrix[i]))
    for i in range(n):
        for j in range(i + 1):
            if not fabs(matrix[i * n + j] - sign * matrix[j * n + i]) <= ROUNDING * largest:
                return False
    return True


cdef bint take_root(double* matrix, Py_ssize_t n, bint dense) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double* row
    cdef double diagonal, pivot
    if not dense:
        for i in range(n):
            if not matrix[i] >= 0:
                return False
            matrix[i] = sqrt(matrix[i])
        return True
    if not is_mirrored(matrix, n, 1):
        return False
    for i in range(n):
        row = matrix + i * n
        diagonal = row[i]
        for j in range(i):
            algebra.add_scaled(n - i, row + i, -matrix[j * n + i], matrix + j * n + i, row + i)
        pivot = row[i]
        if pivot > 1e-4 * ROUNDING * fabs(diagonal):
            pivot = 1 / sqrt(pivot)
        elif not pivot >= -ROUNDING * diagonal:
            return False
        else:  # a zero pivot is allowed only if the rest of its row is zero too
            pivot = 0
            for j in range(i + 1, n):
                if row[j] * row[j] > ROUNDING * diagonal * matrix[j * n + j]:
                    return False
        for j in range(n):
            row[j] = row[j] * pivot if j >= i else 0
    return True


cdef class Field(Arena):
    def __init__(self, str name, Py_ssize_t n, bint dense):
        self.name, self.n, self.dense, self.count = name, n, dense, n * n if dense else n
        self.n_work = 2 * n + self.count

    cdef int evaluate(self, const double* z, double* value, double* work) except -1 nogil:
        with gil:
            raise NotImplementedError(f"{type(self).__name__} does not define evaluate.")

    cdef int add_divergence(self, const double* z, double* out, double* work) except -1 nogil:
        cdef Py_ssize_t n = self.n, i, j
        cdef double* nudged = work + n
        cdef double* value = nudged + n
        cdef double step
        if self.constant:
            return 0
        memcpy(nudged, z, n * sizeof(double))
        for j in range(n):
            step = 1e-6 * max(fabs(z[j]), 1)
            for _ in range(2):
                nudged[j] = z[j] + step
                self.evaluate(nudged, value, work)
                if self.dense:
                    for i in range(n):
                        out[i] += value[i * n + j] / (2 * step)
                else:
                    out[j] += value[j] / (2 * step)
                step = -step
            nudged[j] = z[j]
        return 0

    cdef void multiply(self, const double* value, const double* x, double* out) noexcept nogil:
        cdef Py_ssize_t j
        if self.dense:
            algebra.matvec(self.n, self.n, value, x, out)
        else:
            for j in range(self.n):
                out[j] = value[j] * x[j]

    cdef int refuse(self, const double* z, const char* requirement) except -1 with gil:
        place = "" if self.constant else f", but is not at z = {describe(z, self.n)}"
        raise ValueError(f"{self.name} must be {requirement.decode()}{place}.")

    def at(self, const double[::1] z):
        """The value at one state, as a flat array."""
        cdef Arena scratch = Arena()
        cdef double* value = scratch.doubles(self.count)
        self.evaluate(&z[0], value, scratch.doubles(self.n_work))
        return view(value, self.count).copy()


cdef int require_finite(Field field, const double* z, const double* value) except -1 nogil:
    cdef Py_ssize_t i
    for i in range(field.count):
        if not isfinite(value[i]):
            field.refuse(z, "finite (if the chain has run away, use a smaller step_size)")
    return 0


cdef class ConstantField(Field):
    cdef double* value

    def __init__(self, str name, value):
        super().__init__(name, len(value), value.ndim == 2)
        self.value, self.constant = self.copy_of(value), True

    cdef int evaluate(self, const double* z, double* value, double* work) except -1 nogil:
        memcpy(value, self.value, self.count * sizeof(double))
        return 0


cdef class PythonField(Field):
    cdef object function

    def __init__(self, str name, Py_ssize_t n, bint dense, function):
        super().__init__(name, n, dense)
        self.function = function

    cdef int evaluate(self, const double* z, double* value, double* work) except -1 nogil:
        with gil:
            try:
                self.call(z, value)
            except Exception as error:
                error.add_note(f"fastmc was evaluating {self.name} at {describe(z, self.n)}.")
                raise
        return require_finite(self, z, value)

    cdef int call(self, const double* z, double* value) except -1:
        result = np.asarray(self.function(copy_point(z, self.n)))
        shape = tuple([self.n] * (1 + self.dense))
        if result.shape != shape and (self.dense or result.shape != ()):
            raise ValueError(f"{self.name} returned shape {result.shape}, not {shape}.")
        np.copyto(view(value, self.count).reshape(shape), result)
        return 0


cdef class CompiledField(Field):
    cdef FieldFunction function
    cdef void* user_data
    cdef object owner

    def __init__(self, str name, Py_ssize_t n, bint dense, callback):
        super().__init__(name, n, dense)
        self.function, self.owner = <FieldFunction> unwrap(callback, &self.user_data), callback

    cdef int evaluate(self, const double* z, double* value, double* work) except -1 nogil:
        memcpy(work, z, self.n * sizeof(double))  # the function may overwrite its argument
        memset(value, 0, self.count * sizeof(double))
        cdef int status = self.function(self.n, work, value, self.user_data)
        if status != 1:
            with gil:
                raise RuntimeError(
                    f"The compiled {self.name} returned {status} at {describe(z, self.n)}, not 1 for success."
                )
        return require_finite(self, z, value)


cdef class RootField(Field):
    # The upper triangular square root of another field.
    cdef Field inner

    def __init__(self, Field inner not None):
        super().__init__(inner.name, inner.n, inner.dense)
        self.inner, self.constant = inner, inner.constant

    cdef int evaluate(self, const double* z, double* value, double* work) except -1 nogil:
        self.inner.evaluate(z, value, work)
        if not take_root(value, self.n, self.dense):
            self.refuse(z, "symmetric and positive semidefinite")
        return 0
