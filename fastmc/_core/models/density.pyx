"""The contracts between models and methods; density.pxd states them."""

import numpy as np

cimport numpy as cnp
from libc.math cimport isfinite

cnp.import_array()

cdef enum:
    PASS = 8192  # rows in each batch of a full pass; enough to hide the cost of a Python call


cdef class Density(Arena):
    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        with gil:
            raise NotImplementedError(f"{type(self).__name__} does not define logp.")

    cdef int logp_several(self, Py_ssize_t count, const double* x, double* values, double* grads,
                          double* work) except -1 nogil:
        cdef Py_ssize_t k
        for k in range(count):
            values[k] = self.logp(x + k * self.dim, grads + k * self.dim if grads != NULL else NULL, work)
        return 0

    def evaluate(self, point):
        """The log density at one point, and its gradient or None."""
        cdef cnp.ndarray x = as_point(point, self.dim), gradient = np.zeros(self.dim)  # dim may be 0
        cdef double* grad = <double*> cnp.PyArray_DATA(gradient) if self.has_gradient else NULL
        cdef Arena scratch = Arena()
        cdef double* work = scratch.doubles(self.n_work)
        cdef double value
        with nogil:
            value = self.logp(<double*> cnp.PyArray_DATA(x), grad, work)
        return value, gradient if self.has_gradient else None


cdef class RowDensity(Density):
    cdef double logp(self, const double* x, double* grad, double* work) except? -1 nogil:
        # A subclass that keeps this leaves the last dim doubles of scratch to it.
        cdef int64_t[PASS] rows
        cdef double* part = work + self.n_work - self.dim
        cdef double total = self.log_prior(x, grad, work)
        cdef Py_ssize_t first = 0, count, k
        while first < self.n_rows and isfinite(total):
            count = min(PASS, self.n_rows - first)
            for k in range(count):
                rows[k] = first + k
            total += self.batch(x, rows, NULL, count, part if grad != NULL else NULL, NULL, NULL, work)
            if grad != NULL:
                for k in range(self.dim):
                    grad[k] += part[k]
            first += count
        return total

    cdef double log_prior(self, const double* x, double* grad, double* work) except? -1 nogil:
        with gil:
            raise NotImplementedError(f"{type(self).__name__} does not define log_prior.")

    cdef double batch(self, const double* x, const int64_t* rows, const double* scales, Py_ssize_t m,
                      double* grad, double* grad_squares, double* values, double* work) except? -1 nogil:
        with gil:
            raise NotImplementedError(f"{type(self).__name__} does not define batch.")

    cdef int each_row(self, const double* x, const int64_t* rows, Py_ssize_t m, double* values,
                      double* gradients, double* work) except -1 nogil:
        cdef Py_ssize_t k
        for k in range(m):
            values[k] = self.batch(x, rows + k, NULL, 1, gradients + k * self.dim, NULL, NULL, work)
        return 0

    cdef void prefetch_rows(self, const int64_t* rows, Py_ssize_t m) noexcept nogil:
        pass

    cdef double batch_ahead(self, const double* x, const int64_t* rows, Py_ssize_t m, double* grad,
                            double* work) except? -1 nogil:
        cdef double total = self.batch(x, rows, NULL, m, grad, NULL, NULL, work)
        self.prefetch_rows(rows + m, min(m, LOOKAHEAD))
        return total

    def evaluate_prior(self, point):
        """The log prior at one point, and its gradient."""
        cdef const double[::1] x = as_point(point, self.dim)
        gradient = np.zeros(self.dim)
        cdef double[::1] grad = gradient
        cdef Arena scratch = Arena()
        return self.log_prior(&x[0], &grad[0], scratch.doubles(self.n_work)), gradient

    def evaluate_batch(self, point, rows, scales=None):
        """The rows' scaled log likelihoods, the sum of their gradients, and the sum of the squares of those."""
        cdef const double[::1] x = as_point(point, self.dim)
        cdef const int64_t[::1] chosen = as_rows(rows, self.n_rows)
        cdef const double[::1] factors = None if scales is None else as_point(scales, chosen.shape[0])
        outputs = np.zeros(chosen.shape[0]), np.zeros(self.dim), np.zeros(self.dim)
        if chosen.shape[0] == 0:
            return outputs
        cdef double[::1] values = outputs[0], grad = outputs[1], squares = outputs[2]
        cdef Arena scratch = Arena()
        cdef double* work = scratch.doubles(self.n_work)
        cdef const double* first_factor = NULL
        if scales is not None:
            first_factor = &factors[0]
        with nogil:
            self.batch(&x[0], &chosen[0], first_factor, chosen.shape[0], &grad[0], &squares[0], &values[0], work)
        return outputs

    def evaluate_rows(self, point, rows):
        """The rows' log likelihoods alone."""
        cdef const double[::1] x = as_point(point, self.dim)
        cdef const int64_t[::1] chosen = as_rows(rows, self.n_rows)
        cdef double[::1] values = np.zeros(len(chosen))
        cdef Arena scratch = Arena()
        cdef double* work = scratch.doubles(self.n_work)
        with nogil:
            self.batch(&x[0], &chosen[0], NULL, chosen.shape[0], NULL, NULL, &values[0], work)
        return np.asarray(values)

    def evaluate_each(self, point, rows):
        """Each row's log likelihood, and its gradient as a row of a matrix."""
        cdef const double[::1] x = as_point(point, self.dim)
        cdef const int64_t[::1] chosen = as_rows(rows, self.n_rows)
        outputs = np.zeros(chosen.shape[0]), np.zeros((chosen.shape[0], self.dim))
        if chosen.shape[0] == 0:
            return outputs
        cdef double[::1] values = outputs[0]
        cdef double[:, ::1] gradients = outputs[1]
        cdef Arena scratch = Arena()
        cdef double* work = scratch.doubles(self.n_work)
        with nogil:
            self.each_row(&x[0], &chosen[0], chosen.shape[0], &values[0], &gradients[0, 0], work)
        return outputs


cdef as_rows(rows, Py_ssize_t n_rows):
    rows = np.ascontiguousarray(rows, np.int64)
    if rows.size and not 0 <= rows.min() <= rows.max() < n_rows:
        raise ValueError(f"Row numbers must lie from 0 to {n_rows - 1}.")
    return rows


cdef as_point(point, Py_ssize_t dim):
    point = np.ascontiguousarray(point, np.float64)
    if point.shape != (dim,):
        raise ValueError(f"The point has shape {point.shape}, but the density needs ({dim},).")
    return point
