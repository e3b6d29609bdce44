"""A compiled graph, as a function of arrays and as a density."""

from libc.math cimport INFINITY, NAN, isfinite
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from fastmc._core.graph.instructions cimport CHUNK, Batch, Code, Instruction, Interpreter, Scalar
from fastmc._core.memory cimport Arena
from fastmc._core.models.density cimport Density, RowDensity
from fastmc._core.platform cimport vector_table

cdef const Interpreter* interpreter = <Interpreter*> vector_table("graph.interpreter_vector")


cdef class Routine:
    """The scratch begins with the `dim` inputs and then the constants. `tables` are what the instructions point to."""

    cdef readonly Py_ssize_t dim, n_work, width
    cdef Py_ssize_t result, n_constants
    cdef const double* constants
    cdef Code code
    cdef object kept

    def __init__(self, const int64_t[:, ::1] instructions, const int32_t[:, ::1] scalars, const double[::1] constants,
                 tables, Py_ssize_t dim, Py_ssize_t n_work, Py_ssize_t result, Py_ssize_t width):
        self.kept = instructions, scalars, constants, tables
        self.code = Code(<const Instruction*> &instructions[0, 0], len(instructions), <const Scalar*> &scalars[0, 0])
        self.constants, self.n_constants = &constants[0], len(constants)
        self.dim, self.n_work, self.result, self.width = dim, n_work, result, width

    cdef inline const double* run(self, const double* x, double* work, const Batch* batch) noexcept nogil:
        memcpy(work, x, self.dim * sizeof(double))
        memcpy(work + self.dim, self.constants, self.n_constants * sizeof(double))
        interpreter.run(&self.code, work, batch)
        return work + self.result

    def map(self, const double[:, ::1] points, Py_ssize_t first, double[:, ::1] out):
        """Write each point's results, from the `first` on, to a row of `out`."""
        if points.shape[1] != self.dim or len(out) != len(points) or not 0 <= first <= self.width - out.shape[1]:
            raise ValueError(f"The points need {self.dim} columns, and give {self.width}.")
        cdef Arena scratch = Arena()
        cdef double* work = scratch.doubles(self.n_work)
        cdef Py_ssize_t i
        with nogil:
            for i in range(points.shape[0]):
                memcpy(&out[i, 0], self.run(&points[i, 0], work, NULL) + first, out.shape[1] * sizeof(double))


cdef inline double value_and_gradient(const double* results, double* grad, Py_ssize_t dim) noexcept nogil:
    if grad != NULL:
        memcpy(grad, results + 1, dim * sizeof(double))
    return NAN if results[0] == INFINITY else results[0]  # on a log scale, only rounding gives +inf


cdef class TracedDensity(Density):
    """The routine gives the value, and then the gradient."""

    cdef Routine routine
    cdef readonly Py_ssize_t longest  # of the vectors that it computes

    def __init__(self, Routine routine not None, Py_ssize_t longest):
        self.longest = longest
        self.routine, self.dim, self.n_work, self.has_gradient = routine, routine.dim, routine.n_work, True

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        return value_and_gradient(self.routine.run(x, work, NULL), grad, self.dim)


cdef class TracedRows(RowDensity):
    """`on_batch` gives the sum of the rows' scaled terms and its gradient, and leaves the terms at `terms`."""

    cdef Density whole, prior
    cdef Routine on_batch
    cdef Py_ssize_t terms

    def __init__(self, Density whole not None, Density prior not None, Routine on_batch not None, Py_ssize_t terms,
                 Py_ssize_t n_rows):
        self.whole, self.prior, self.on_batch, self.terms = whole, prior, on_batch, terms
        self.dim, self.n_rows, self.has_gradient = whole.dim, n_rows, True
        self.n_work = max(whole.n_work, prior.n_work, on_batch.n_work + CHUNK + 16)

    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        return self.whole.logp(x, grad, work)

    cdef double log_prior(self, const double* x, double* grad, double* work) except? -1 nogil:
        return self.prior.logp(x, grad, work)

    cdef double batch(self, const double* x, const int64_t* rows, const double* scales, Py_ssize_t m,
                      double* grad, double* grad_squares, double* values, double* work) except? -1 nogil:
        cdef double* own_scales = work + self.on_batch.n_work
        cdef const double* results
        cdef double total = 0
        cdef Py_ssize_t first = 0, j
        cdef Batch part
        if grad != NULL:
            memset(grad, 0, self.dim * sizeof(double))
        if grad_squares != NULL:
            memset(grad_squares, 0, self.dim * sizeof(double))
        while first < m:
            # Squares need each row's own gradient.
            part = Batch(rows + first, own_scales, 1 if grad_squares != NULL else min(<Py_ssize_t> CHUNK, m - first))
            for j in range(part.count if scales != NULL or first == 0 else 0):  # ones serve every part
                own_scales[j] = scales[first + j] if scales != NULL else 1
            results = self.on_batch.run(x, work, &part)
            total += results[0]
            if values != NULL:
                memcpy(values + first, work + self.terms, part.count * sizeof(double))
            if grad != NULL and isfinite(results[0]):
                for j in range(self.dim):
                    grad[j] += results[1 + j]
            if grad_squares != NULL:
                for j in range(self.dim):
                    grad_squares[j] += results[1 + j] * results[1 + j]
            first += part.count
        return total
