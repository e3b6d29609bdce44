"""Row densities that call a user's log likelihood, in Python or compiled."""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int64_t, intptr_t
from libc.string cimport memcpy, memset

from fastmc._core.memory cimport view
from fastmc._core.models.callbacks cimport copy_point, describe, report_failure, unwrap
from fastmc._core.models.density cimport Density, RowDensity
from fastmc._core.platform cimport vector_table
from fastmc._core.simd.algebra cimport Algebra

cdef extern from *:
    void __builtin_prefetch(const void* address) nogil

cnp.import_array()

cdef const Algebra* algebra = <Algebra*> vector_table("simd.algebra_vector")

ctypedef int (*RowFunction)(intptr_t dim, double* theta, double* row, double* value, double* gradient,
                            void* user_data) noexcept nogil

ctypedef struct Table:  # one of the user's arrays; steps count doubles
    const double* data
    Py_ssize_t width, row_step, column_step

cdef enum:
    AHEAD = 16  # rows


cdef class UserRows(RowDensity):
    # Sums over a subclass's each_row, `chunk` rows at a time. The first n_own doubles of scratch are
    # for each_row and the prior.
    cdef Density prior
    cdef Py_ssize_t chunk, n_own
    cdef const double* ones

    cdef lay_out(self, Density prior, Py_ssize_t n_rows, Py_ssize_t chunk, Py_ssize_t n_own):
        self.prior, self.chunk, self.n_own = prior, chunk, max(n_own, prior.n_work)
        self.dim, self.n_rows, self.has_gradient = prior.dim, n_rows, True
        self.n_work = self.n_own + (chunk + 2) * self.dim + chunk
        self.ones = self.copy_of(np.ones(chunk))

    cdef double log_prior(self, const double* x, double* grad, double* work) except? -1 nogil:
        return self.prior.logp(x, grad, work)

    cdef double batch(self, const double* x, const int64_t* rows, const double* scales, Py_ssize_t m,
                      double* grad, double* grad_squares, double* values, double* work) except? -1 nogil:
        cdef Py_ssize_t dim = self.dim, first = 0, count, k, j
        cdef double* gradients = work + self.n_own
        cdef double* part = gradients + self.chunk * dim
        cdef double* row_values = part + dim
        cdef const double* factors
        cdef double total = 0, term
        if grad != NULL:
            memset(grad, 0, dim * sizeof(double))
        if grad_squares != NULL:
            memset(grad_squares, 0, dim * sizeof(double))
        while first < m:
            count = min(self.chunk, m - first)
            factors = self.ones if scales == NULL else scales + first
            self.prefetch_rows(rows + first + count, min(AHEAD, m - first - count))
            self.each_row(x, rows + first, count, row_values, gradients, work)
            total += algebra.dot(count, factors, row_values)
            if values != NULL:
                for k in range(count):
                    values[first + k] = factors[k] * row_values[k]
            if grad != NULL:
                algebra.matvec_transposed(count, dim, gradients, factors, part)
                algebra.add_scaled(dim, grad, 1, part, grad)
            if grad_squares != NULL:
                for k in range(count):
                    for j in range(dim):
                        term = factors[k] * gradients[k * dim + j]
                        grad_squares[j] += term * term
            first += count
        return total


cdef int copy_output(str what, output, double* target, tuple shape) except -1:
    array = np.asarray(output)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"loglik's {what} must be real numbers, not {output!r}.")
    if array.shape != shape and not (shape[1:] == (1,) and array.shape == shape[:1]):
        raise ValueError(
            f"Given {shape[0]} rows, loglik returned {what} of shape {array.shape}, not {shape}. "
            "It must return one value and one gradient for each row, without summing them."
        )
    view(target, array.size).reshape(array.shape)[...] = array
    return 0


cdef class PythonRows(UserRows):
    cdef object function
    cdef tuple data

    def __init__(self, function, tuple data, Density prior not None):
        self.function, self.data, self.calls_python = function, data, True
        self.lay_out(prior, len(data[0]), min(max((1 << 17) // prior.dim, 16), 8192), 0)

    cdef int each_row(self, const double* x, const int64_t* rows, Py_ssize_t m, double* values,
                      double* gradients, double* work) except -1 nogil:
        with gil:
            try:
                return self.call(x, rows, m, values, gradients)
            except Exception as error:
                error.add_note(f"fastmc was evaluating loglik at {describe(x, self.dim)}.")
                raise

    cdef int call(self, const double* x, const int64_t* rows, cnp.npy_intp m, double* values,
                  double* gradients) except -1:
        chosen = cnp.PyArray_SimpleNewFromData(1, &m, cnp.NPY_INT64, <void*> rows)
        # The function gets copies, which it may overwrite. take is faster, but copies all of a strided array.
        batch = [array.take(chosen, 0) if array.flags.c_contiguous else array[chosen] for array in self.data]
        result = self.function(copy_point(x, self.dim), *batch)
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise ValueError(f"loglik must return a pair (values, gradients), not a {type(result).__name__}.")
        copy_output("values", result[0], values, (m,))
        return copy_output("gradients", result[1], gradients, (m, self.dim))


cdef class CompiledRows(UserRows):
    cdef RowFunction function
    cdef void* user_data
    cdef object owners
    cdef Table* tables
    cdef Py_ssize_t n_tables

    def __init__(self, callback, tuple data, Density prior not None):
        """callback is a checked scipy.LowLevelCallable, and data holds float64 matrices."""
        self.function, self.owners = <RowFunction> unwrap(callback, &self.user_data), (callback, data)
        self.n_tables, self.tables = len(data), <Table*> self.reserve(len(data) * sizeof(Table))
        cdef const double[:, :] matrix
        cdef Py_ssize_t t
        for t, matrix in enumerate(data):
            self.tables[t] = Table(&matrix[0, 0], matrix.shape[1], matrix.strides[0] // 8, matrix.strides[1] // 8)
        self.lay_out(prior, len(data[0]), AHEAD, prior.dim + sum([array.shape[1] for array in data]))
        self.calls_python = prior.calls_python

    cdef int each_row(self, const double* x, const int64_t* rows, Py_ssize_t m, double* values,
                      double* gradients, double* work) except -1 nogil:
        cdef Py_ssize_t k, t, j, dim = self.dim
        cdef Table table
        cdef double* entry
        cdef int status
        memset(gradients, 0, m * dim * sizeof(double))
        for k in range(m):
            memcpy(work, x, dim * sizeof(double))  # the function may overwrite its arguments
            entry = work + dim
            for t in range(self.n_tables):
                table = self.tables[t]
                for j in range(table.width):
                    entry[j] = table.data[rows[k] * table.row_step + j * table.column_step]
                entry += table.width
            status = self.function(dim, work, work + dim, values + k, gradients + k * dim, self.user_data)
            if status != 1:
                report_failure(status, x, dim)
        return 0

    cdef void prefetch_rows(self, const int64_t* rows, Py_ssize_t m) noexcept nogil:
        cdef Py_ssize_t k, t, j
        cdef Table table
        for t in range(self.n_tables):
            table = self.tables[t]
            for k in range(min(m, AHEAD)):
                j = table.width - 1
                while j > 0:
                    __builtin_prefetch(table.data + rows[k] * table.row_step + j * table.column_step)
                    j -= 8 if table.column_step == 1 else 1
                __builtin_prefetch(table.data + rows[k] * table.row_step)
