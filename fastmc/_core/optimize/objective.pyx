"""Noisy losses: minibatches of a model's rows, or a user's function."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t
from numpy.random cimport bitgen_t

from fastmc._core.memory cimport view
from fastmc._core.models.density cimport RowDensity
from fastmc._core.platform cimport seconds
from fastmc._core.random cimport index_below, stream_of

cdef double SECONDS_BETWEEN_SIGNALS = 0.05
cdef double DWARFS = 0.95  # a row's share of the variance of its batch's losses


cdef class Objective(Arena):
    cdef int evaluate(self, const double* x, Evaluation* out) except -1 nogil:
        with gil:
            raise NotImplementedError(f"{type(self).__name__} does not define evaluate.")

    def __call__(self, const double[::1] x):
        """One evaluation: the value, the gradient and their variances."""
        if len(x) != self.dim:
            raise ValueError(f"The point has {len(x)} values, but the objective needs {self.dim}.")
        arrays = np.zeros((2, self.dim))
        cdef double[:, ::1] room = arrays
        cdef Evaluation out = Evaluation(0, 0, &room[0, 0], &room[1, 0])
        with nogil:
            self.evaluate(&x[0], &out)
        return out.value, arrays[0], out.variance, arrays[1]


cdef class RowObjective(Objective):
    """Minus the log density at `units * x`, per row, from batches drawn with replacement.

    A batch as large as the data is the data, and has no noise. A row whose loss dwarfs the rest of its batch is pinned:
    it is read every time from then on, at its true weight, since rare sightings would never balance it.
    """

    cdef RowDensity density
    cdef object generator
    cdef bitgen_t* rng
    cdef Py_ssize_t batch_size, n_pinned
    cdef int64_t* rows  # the pinned ones first
    cdef double* units
    cdef double* point
    cdef double* values
    cdef double* prior_gradient
    cdef double* work
    cdef double next_look

    def __init__(self, RowDensity density, units, Py_ssize_t batch_size, generator):
        self.density, self.dim, self.units = density, density.dim, self.copy_of(units)
        self.generator, self.rng = generator, stream_of(generator)
        self.batch_size = min(batch_size, density.n_rows)
        self.rows = <int64_t*> self.reserve(self.batch_size * sizeof(int64_t))
        self.values, self.work = self.doubles(self.batch_size), self.doubles(density.n_work)
        self.point, self.prior_gradient = self.doubles(self.dim), self.doubles(self.dim)

    cdef int64_t draw_row(self) noexcept nogil:
        cdef Py_ssize_t k
        cdef int64_t row = index_below(self.rng, self.density.n_rows)
        for k in range(self.n_pinned):
            if self.rows[k] == row:
                return self.draw_row()
        return row

    cdef int evaluate(self, const double* x, Evaluation* out) except -1 nogil:
        cdef Py_ssize_t j, k, m = self.batch_size - self.n_pinned, n = self.density.n_rows, worst = 0
        cdef int64_t* rows = self.rows + self.n_pinned
        cdef bint is_sample = self.batch_size < n
        if seconds() > self.next_look:
            self.next_look = seconds() + SECONDS_BETWEEN_SIGNALS
            with gil:
                PyErr_CheckSignals()
        for k in range(m):
            rows[k] = self.draw_row() if is_sample else k
        self.density.prefetch_rows(rows, m)
        for j in range(self.dim):
            self.point[j] = self.units[j] * x[j]
        cdef double prior = self.density.log_prior(self.point, self.prior_gradient, self.work)
        if self.n_pinned:
            prior += self.density.batch(self.point, self.rows, NULL, self.n_pinned, out.gradient, NULL, NULL, self.work)
            for j in range(self.dim):
                self.prior_gradient[j] += out.gradient[j]
        cdef double mean = self.density.batch(
            self.point, rows, NULL, m, out.gradient, out.gradient_variance if is_sample else NULL, self.values,
            self.work,
        ) / m

        cdef double per_batch = 1.0 / m, per_row = 1.0 / n, share = 1 - self.n_pinned * per_row
        cdef double squares = 0, total, unit, to_variance = share * share * per_batch / (m - 1) if is_sample else 0
        for k in range(m):
            squares += (self.values[k] - mean) * (self.values[k] - mean)
            worst = k if self.values[k] < self.values[worst] else worst
        out.value, out.variance = -(share * mean + prior * per_row), squares * to_variance
        if is_sample and 4 * m > 3 * self.batch_size and m > 20 and (self.values[worst] - mean) ** 2 > DWARFS * squares:
            rows[0] = rows[worst]
            self.n_pinned += 1
        cdef double* gradient = out.gradient
        cdef double* variance = out.gradient_variance
        for j in range(self.dim):
            total, unit = gradient[j], self.units[j]
            squares = variance[j] - total * total * per_batch
            variance[j] = (0 if squares < 0 else squares) * to_variance * unit * unit
            gradient[j] = -(share * total * per_batch + self.prior_gradient[j] * per_row) * unit
        return 0


cdef class PythonObjective(Objective):
    """`function(x)` gets an array of its own, and returns four checked estimates."""

    cdef object function

    def __init__(self, function, Py_ssize_t dim):
        self.function, self.dim = function, dim

    cdef int evaluate(self, const double* x, Evaluation* out) except -1 nogil:
        with gil:
            out.value, gradient, out.variance, variance = self.function(view(<double*> x, self.dim).copy())
            view(out.gradient, self.dim)[:] = gradient
            view(out.gradient_variance, self.dim)[:] = variance
        return 0
